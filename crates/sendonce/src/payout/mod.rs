//! Payout sheets: [`parse`] reads one, and [`plan`] finds which of its rows a batch has not paid yet.

mod address;
mod amount;
mod assets;
mod columns;
mod numerals;
mod plain_list;
mod plan;
mod record;
mod sheet;
#[cfg(test)]
mod tests;

pub use amount::Amount;
pub use assets::Asset;
pub use numerals::DecimalMark;
pub use plan::{Batch, Plan, PlannedRow, plan};
pub use sheet::{MAX_SHEET_BYTES, Sheet, Stated, parse};

/// One payment, in canonical form: two rows that pay the same are equal in `recipient`, `amount` and `token`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The line of the file on which the row begins, counted from 1.
    pub line: usize,
    pub recipient: String,
    pub amount: Amount,
    /// The token's address, or `None` for the chain's coin.
    pub token: Option<String>,
    /// Whether the server has a name for that token.
    pub has_named_token: bool,
    /// The symbol that the sheet gives the token, where the server has no such name. It must be the token's own.
    pub claimed_symbol: Option<String>,
    /// The header of a column which says that the row has been paid.
    pub marked_paid: Option<String>,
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
