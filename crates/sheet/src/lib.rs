//! Payout sheets: [`parse`] reads one, and [`plan`] finds which of its rows a batch has not paid yet.

mod address;
mod amount;
mod assets;
mod columns;
mod number_formats;
mod numerals;
mod packing;
mod plain_list;
mod plan;
mod record;
mod sheet;
mod status_marks;
#[cfg(test)]
mod tests;
mod text;
mod workbook;

pub use amount::Amount;
pub use assets::Asset;
pub use plan::{Batch, Plan, PlannedRow, plan};
pub use sendonce_client::wire::{DecimalMark, Fault};
pub use sheet::{MAX_SHEET_BYTES, Sheet, Stated, parse, too_large};

/// One payment, in canonical form: two rows that pay the same are equal in `recipient`, `amount` and `token`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Row {
    /// The line of the file on which the row begins, or its row in a workbook, counted from 1.
    pub line: usize,
    pub recipient: String,
    pub amount: Amount,
    /// The token's address, or `None` for the chain's coin.
    pub token: Option<String>,
    /// Whether the server has a name for that token.
    pub has_named_token: bool,
    /// The symbol that the sheet gives the token, where the server has no such name. It must be the token's own.
    pub claimed_symbol: Option<String>,
    /// The header of a column which says that the row has been paid, or must not be.
    pub marked_paid: Option<String>,
    pub reference: Option<String>,
    /// One for each of the sheet's other columns.
    pub cells: Vec<String>,
}

impl Row {
    /// Its other cells that are not empty, each with its column's header.
    pub fn named_cells<'a>(&'a self, columns: &'a [String]) -> impl Iterator<Item = (&'a str, &'a str)> {
        let all = columns.iter().zip(&self.cells).map(|(name, cell)| (name.as_str(), cell.as_str()));
        all.filter(|(_, cell)| !cell.is_empty())
    }
}
