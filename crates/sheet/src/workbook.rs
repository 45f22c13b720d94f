//! A sheet in an Excel or OpenDocument workbook. Cells are read by their stored values, whatever their format shows.

use std::collections::BTreeMap;
use std::io::Cursor;
use std::panic::catch_unwind;

use calamine::{Data, Ods, Reader, SheetType, SheetVisible, Xlsx};
use sendonce_client::wire::Chain;

use crate::assets::token_spoken_of;
use crate::packing::{self, Format, MAX_UNPACKED_BYTES, too_large, unreadable};
use crate::record::{Kind, Record, Source, Table, check_size, is_padding, quoted};
use crate::{Fault, address, columns, number_formats, plain_list};

/// A spreadsheet keeps no more digits of a number.
const KEPT_DIGITS: usize = 15;

type Worksheet = (String, Vec<Record>);

pub(super) fn read(bytes: &[u8], chain: &Chain, wanted: Option<&str>) -> Result<Table, Fault> {
    let format = packing::check(bytes)?;
    let read = catch_unwind(|| match format {
        Format::Excel => excel(bytes),
        Format::OpenDocument => open_document(bytes),
    });
    let mut worksheets = read.map_err(|_| unreadable("it is damaged"))??;
    let names = worksheets.iter().map(|(name, _)| quoted(name)).collect::<Vec<_>>().join(", ");
    let hints: Vec<(String, String)> = worksheets.iter().filter_map(|sheet| hint_in(sheet, chain)).collect();
    if let Some(wanted) = wanted {
        worksheets.retain(|(name, _)| name.trim().to_lowercase() == wanted.trim().to_lowercase());
        if worksheets.is_empty() {
            return Err(Fault::of_sheet(format!("the workbook has no visible sheet {}, only {names}", quoted(wanted))));
        }
    }
    let mut likely: Vec<_> =
        worksheets.into_iter().filter_map(|(name, records)| Some((name, table(records, chain)?))).collect();
    if likely.len() > 1 {
        likely.retain(|(_, table)| first_address(table).is_some());
    }
    if likely.len() > 1 {
        let place = |(name, table): &(String, Table)| {
            format!("{} (from cell {})", quoted(name), first_address(table).unwrap_or_default())
        };
        let places = likely.iter().map(place).collect::<Vec<_>>().join(" and ");
        return Err(Fault::of_sheet(format!(
            "the sheets {places} look like payments: choose one, as with --worksheet"
        )));
    }
    let (name, table) = likely.pop().ok_or_else(|| {
        Fault::of_sheet(format!(
            "no sheet of the workbook ({names}) has addresses under a header row that names both a recipient (recipient, \
             address or to) and an amount (amount)"
        ))
    })?;
    let in_name = token_spoken_of(&name, chain).map(|token| format!("the name of its sheet speaks of {token}"));
    let in_others = || hints.into_iter().find(|(other, _)| *other != name).map(|(_, hint)| hint);
    let hint_outside = in_name.or_else(in_others).or_else(|| number_formats::hint(bytes, chain));
    Ok(Table { hint_outside, ..table })
}

/// Gives the worksheet's name too.
fn hint_in((name, records): &Worksheet, chain: &Chain) -> Option<(String, String)> {
    let token = records.iter().flat_map(|record| &record.cells).find_map(|cell| token_spoken_of(cell, chain))?;
    Some((name.clone(), format!("the sheet {} speaks of {token}", quoted(name))))
}

fn table(mut records: Vec<Record>, chain: &Chain) -> Option<Table> {
    if let Some(header) = columns::find_header(&records, chain) {
        return Some(Table::new(records, header, Source::Workbook));
    }
    let first = records.first().filter(|first| address::appears_in(first.cell(0)) && first.cells.len() == 2)?;
    records.insert(0, plain_list::header(first.line));
    Some(Table::new(records, 0, Source::Workbook))
}

fn first_address(Table { records, header, .. }: &Table) -> Option<String> {
    let find =
        |record: &Record| Some(record.cell_name(record.cells.iter().position(|cell| address::appears_in(cell))?));
    records.iter().skip(header + 1).find_map(find)
}

fn visible<Source: std::io::Read + std::io::Seek>(workbook: &impl Reader<Source>) -> Vec<String> {
    let sheets = workbook.sheets_metadata().iter();
    let shown = sheets.filter(|sheet| sheet.visible == SheetVisible::Visible && sheet.typ == SheetType::WorkSheet);
    shown.map(|sheet| sheet.name.clone()).collect()
}

fn excel(bytes: &[u8]) -> Result<Vec<Worksheet>, Fault> {
    let mut workbook = Xlsx::new(Cursor::new(bytes)).map_err(unreadable)?;
    let (mut worksheets, mut cells) = (Vec::new(), Cells::default());
    for name in visible(&workbook) {
        let mut reader = workbook.worksheet_cells_reader(&name).map_err(unreadable)?;
        while let Some(cell) = reader.next_cell_with_formula_metadata().map_err(unreadable)? {
            cells.add(cell.pos, &cell.value.into(), cell.formula.is_some())?;
        }
        worksheets.push((name, cells.take()));
    }
    Ok(worksheets)
}

fn open_document(bytes: &[u8]) -> Result<Vec<Worksheet>, Fault> {
    let mut workbook = Ods::new(Cursor::new(bytes)).map_err(unreadable)?;
    let (mut worksheets, mut cells) = (Vec::new(), Cells::default());
    for name in visible(&workbook) {
        let values = workbook.worksheet_range(&name).map_err(unreadable)?;
        let formulas = workbook.worksheet_formula(&name).map_err(unreadable)?;
        let place = |start: Option<(u32, u32)>, row: usize, column: usize| {
            let (top, left) = start.unwrap_or_default();
            (top + row as u32, left + column as u32)
        };
        for (row, column, value) in values.used_cells() {
            cells.add(place(values.start(), row, column), value, false)?;
        }
        for at in formulas.used_cells().map(|(row, column, _)| place(formulas.start(), row, column)) {
            if values.get_value(at).is_none_or(|value| *value == Data::Empty) {
                cells.add(at, &Data::Empty, true)?;
            }
        }
        worksheets.push((name, cells.take()));
    }
    Ok(worksheets)
}

/// One worksheet's records so far, and the size of all that have been read.
#[derive(Default)]
struct Cells {
    rows: BTreeMap<u32, Record>,
    count: usize,
    bytes: u64,
}

impl Cells {
    fn add(&mut self, (row, column): (u32, u32), value: &Data, is_formula: bool) -> Result<(), Fault> {
        let (text, kind) = match value {
            Data::Empty => (String::new(), is_formula.then_some(Kind::FormulaWithoutValue)),
            Data::Int(_) | Data::Float(_) => number(value.to_string()),
            Data::DateTime(time) => {
                let (year, month, day, ..) = time.to_ymd_hms_milli();
                (format!("{year}-{month:02}-{day:02}"), None)
            }
            other => (other.to_string().trim_matches(is_padding).to_owned(), None),
        };
        if text.is_empty() && kind.is_none() {
            return Ok(());
        }
        let (column, rows) = (column as usize, self.rows.len() + 1);
        let record = self.rows.entry(row).or_insert_with(|| Record { line: row as usize + 1, ..Record::default() });
        self.count += (column + 1).saturating_sub(record.cells.len()).max(1);
        self.bytes += text.len() as u64;
        check_size(if record.cells.is_empty() { rows } else { 0 }, self.count)?;
        if self.bytes > MAX_UNPACKED_BYTES {
            return Err(too_large());
        }
        record.cells.resize(record.cells.len().max(column + 1), String::new());
        record.cells[column] = text;
        record.kinds.extend(kind.map(|kind| (column, kind)));
        Ok(())
    }

    fn take(&mut self) -> Vec<Record> {
        std::mem::take(&mut self.rows).into_values().collect()
    }
}

/// `text` is the shortest that gives the stored number back.
fn number(text: String) -> (String, Option<Kind>) {
    let digits = text.chars().filter(char::is_ascii_digit).skip_while(|digit| *digit == '0').count();
    (text, Some(if digits > KEPT_DIGITS { Kind::RoundedNumber } else { Kind::Number }))
}

#[cfg(test)]
mod tests;
