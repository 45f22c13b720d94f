//! The records of a sheet, as cells of text.

use crate::{Fault, address};

/// The most of a cell that a message repeats.
const QUOTED_CHARS: usize = 100;

/// Empty rows count towards neither. Titles and the header count towards both.
const MAX_ROWS: usize = 250_000;
pub(super) const MAX_CELLS: usize = 5_000_000;

#[derive(Default)]
pub(super) struct Record {
    pub line: usize,
    pub cells: Vec<String>,
    /// In a workbook, the columns that hold something other than text.
    pub kinds: Vec<(usize, Kind)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    /// Its text has a decimal point, and no groups.
    Number,
    /// It has more digits than a spreadsheet keeps.
    RoundedNumber,
    FormulaWithoutValue,
}

/// A sheet's records, and which of them is the header.
pub(super) struct Table {
    pub records: Vec<Record>,
    pub header: usize,
    pub source: Source,
    /// A token that the file speaks of outside these records, and where.
    pub hint_outside: Option<String>,
}

impl Table {
    pub fn new(records: Vec<Record>, header: usize, source: Source) -> Self {
        Self { records, header, source, hint_outside: None }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Source {
    Text { delimiter: u8 },
    Workbook,
}

pub(super) fn check_size(rows: usize, cells: usize) -> Result<(), Fault> {
    if rows > MAX_ROWS || cells > MAX_CELLS {
        return Err(Fault::of_sheet(format!(
            "the sheet is over the limit of {MAX_ROWS} rows or {MAX_CELLS} cells: split it"
        )));
    }
    Ok(())
}

pub(super) fn is_padding(character: char) -> bool {
    character.is_whitespace() || matches!(character, '\u{200b}' | '\u{feff}')
}

impl Record {
    pub fn cell(&self, column: usize) -> &str {
        self.cells.get(column).map_or("", String::as_str)
    }

    pub fn kind(&self, column: usize) -> Option<Kind> {
        self.kinds.iter().find(|(at, _)| *at == column).map(|(_, kind)| *kind)
    }

    /// As a spreadsheet names it, such as `C5`.
    pub fn cell_name(&self, column: usize) -> String {
        let places = std::iter::successors(Some(column), |place| (place / 26).checked_sub(1));
        let letters: Vec<char> = places.filter_map(|place| ('A'..='Z').nth(place % 26)).collect();
        format!("{}{}", letters.iter().rev().collect::<String>(), self.line)
    }

    /// A quote that is not closed where it should be takes the rows below it into one cell.
    pub fn swallows_rows(&self) -> bool {
        self.cells.iter().filter_map(|cell| cell.split_once('\n')).any(|(_, below)| address::appears_in(below))
    }
}

pub(super) fn quoted(text: &str) -> String {
    format!("{:?}", text.chars().take(QUOTED_CHARS).collect::<String>())
}
