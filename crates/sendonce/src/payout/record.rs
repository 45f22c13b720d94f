//! One record of a sheet, as cells of text.

use super::address;

/// The most of a cell that a message repeats.
const QUOTED_CHARS: usize = 100;

pub(super) struct Record {
    pub line: usize,
    pub cells: Vec<String>,
}

impl Record {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    /// A quote that is not closed where it should be takes the rows below it into one cell.
    pub fn swallows_rows(&self) -> bool {
        self.cells.iter().filter_map(|cell| cell.split_once('\n')).any(|(_, below)| address::appears_in(below))
    }
}

pub(super) fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(QUOTED_CHARS).collect::<String>())
}
