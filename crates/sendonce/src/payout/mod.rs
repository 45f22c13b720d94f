//! Payout sheets: [`parse`] reads one, and [`plan`] finds which of its rows a batch has not paid yet.

mod address;
mod amount;
mod columns;
mod numerals;
mod plan;
mod record;
mod sheet;
#[cfg(test)]
mod tests;

pub use amount::Amount;
pub use numerals::DecimalMark;
pub use plan::{Batch, Plan, PlannedRow, plan};
pub use sheet::{MAX_SHEET_BYTES, Sheet, parse};

/// One payment, in canonical form: two rows that pay the same are equal in `recipient`, `amount` and `token`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The line of the file on which the row begins, counted from 1.
    pub line: usize,
    pub recipient: String,
    pub amount: Amount,
    /// The token's address, or `None` for the chain's coin.
    pub token: Option<String>,
    pub reference: Option<String>,
}

/// Something that stops the whole sheet from being paid.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, serde::Serialize)]
pub struct Fault {
    /// `None` for a fault of the sheet as a whole.
    pub line: Option<usize>,
    pub message: String,
}

impl Fault {
    pub fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), message: message.into() }
    }

    pub fn of_sheet(message: impl Into<String>) -> Self {
        Self { line: None, message: message.into() }
    }
}

impl std::fmt::Display for Fault {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        match self.line {
            Some(line) => write!(out, "line {line}: {}", self.message),
            None => out.write_str(&self.message),
        }
    }
}
