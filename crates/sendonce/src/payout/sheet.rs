//! Reads a sheet as people save it. What could be read two ways is a fault, never a guess.

use std::io::Read;

use sendonce_client::wire::Chain;

use super::assets::{Asset, AssetReader, token_spoken_of};
use super::columns::{self, Columns};
use super::numerals::{Readings, is_digits, looks_rounded};
use super::record::{Record, quoted};
use super::{Amount, DecimalMark, Fault, Row, address, plain_list};

pub const MAX_SHEET_BYTES: usize = 32 << 20;
/// Empty rows count towards neither. Titles and the header count towards both.
const MAX_SHEET_ROWS: usize = 250_000;
const MAX_SHEET_CELLS: usize = 5_000_000;
const DELIMITERS: [u8; 3] = *b",;\t";
const TOTAL_LABELS: [&str; 5] = ["total", "totals", "subtotal", "grandtotal", "sum"];
const UNCLOSED_QUOTE: &str = "a quoted cell runs on over lines that look like payments: close or remove its quote";
/// A sheet may be paid only if it has no faults. The good rows of a faulty one serve to find more faults.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Sheet {
    pub rows: Vec<Row>,
    pub faults: Vec<Fault>,
    /// The lines whose amount is zero, and which are passed over.
    pub zero_lines: Vec<usize>,
}

/// What the command line says of a sheet that does not show it.
#[derive(Clone, Debug, Default)]
pub struct Stated {
    pub decimal_mark: Option<DecimalMark>,
    pub asset: Option<Asset>,
}

/// Reads the payments on `chain` from a file's bytes.
pub fn parse(bytes: &[u8], chain: &Chain, stated: &Stated) -> Sheet {
    read_sheet(bytes, chain, stated).unwrap_or_else(|fault| Sheet { faults: vec![fault], ..Sheet::default() })
}

fn read_sheet(bytes: &[u8], chain: &Chain, stated: &Stated) -> Result<Sheet, Fault> {
    let text = decode(bytes)?;
    let with_header = |delimiter: u8| {
        let records = split(&text, delimiter)?;
        let header = columns::find_header(&records, chain);
        Ok(header.map(|header| (delimiter, records, header)))
    };
    let found = DELIMITERS.into_iter().map(with_header).find_map(Result::transpose).transpose()?;
    let as_list = || {
        let delimiter = if text.contains([';', '\t']) { b';' } else { b',' };
        Some(plain_list::read(&text)?.map(|records| (delimiter, records, 0)))
    };
    let found = found.map(Ok).or_else(as_list).transpose()?;
    let (delimiter, mut above, header) = found.ok_or_else(|| {
        Fault::of_sheet(
            "no header row names both a recipient (recipient, address or to) and an amount (amount). Add one, and \
             save the sheet as CSV, in UTF-8 or in UTF-16 with a byte-order mark",
        )
    })?;
    let mut records = above.split_off(header);
    let header = records.remove(0);
    let header_names = columns::names(&header);
    records.retain(|record| !is_total(record) && columns::names(record) != header_names);
    let columns = Columns::find(&header, &records, chain).map_err(|message| Fault::at(header.line, message))?;

    let marks: Vec<DecimalMark> =
        records.iter().filter_map(|record| Readings::of(record.cell(columns.amount)).evidence()).collect();
    let hint_above = above.iter().chain([&header]).find_map(|title| {
        let token = title.cells.iter().find_map(|cell| token_spoken_of(cell, chain))?;
        Some(format!("line {} speaks of {token}", title.line))
    });
    let assets = AssetReader { chain, header: &header, columns: &columns, stated: stated.asset.as_ref(), hint_above };
    let reader = RowReader {
        chain,
        header: &header,
        columns: &columns,
        assets,
        delimiter,
        stated_mark: stated.decimal_mark,
        marks: ProvenMarks::from(&marks),
    };

    let mut sheet = Sheet::default();
    for title in &above {
        let recipient = title.cell(reader.columns.recipient);
        if title.swallows_rows() || (address::appears_in(recipient) && !recipient.contains(' ')) {
            sheet.faults.push(Fault::at(title.line, "this looks like a payment, but is above the header row"));
        }
    }
    if header.swallows_rows() {
        sheet.faults.push(Fault::at(header.line, UNCLOSED_QUOTE));
    }
    for record in &records {
        match reader.row(record) {
            Ok(row) if row.amount.is_zero() => sheet.zero_lines.push(row.line),
            Ok(row) => sheet.rows.push(row),
            Err(messages) => sheet.faults.extend(messages.into_iter().map(|message| Fault::at(record.line, message))),
        }
    }
    if sheet.rows.is_empty() && sheet.faults.is_empty() {
        return Err(Fault::at(header.line, "there are no rows to pay under this header"));
    }
    Ok(sheet)
}

fn decode(bytes: &[u8]) -> Result<String, Fault> {
    if bytes.len() > MAX_SHEET_BYTES {
        return Err(Fault::of_sheet(format!("the sheet is larger than {} MiB: split it", MAX_SHEET_BYTES >> 20)));
    }
    if bytes.starts_with(b"PK\x03\x04") {
        return Err(Fault::of_sheet("this is a workbook: save the sheet with the payments as CSV"));
    }
    let mut utf8 = Vec::new();
    let decoded = encoding_rs_io::DecodeReaderBytes::new(bytes).read_to_end(&mut utf8);
    decoded.map_err(|error| Fault::of_sheet(format!("the sheet is not text: {error}")))?;
    // Addresses and amounts are ASCII, so bytes of another encoding in a name do no harm.
    Ok(String::from_utf8_lossy(&utf8).replace("\r\n", "\n").replace('\r', "\n"))
}

fn is_total(record: &Record) -> bool {
    let label = record.cells.iter().find(|cell| !cell.is_empty()).map(|cell| columns::simplified(cell));
    label.is_some_and(|label| TOTAL_LABELS.contains(&label.as_str()))
        && !record.cells.iter().any(|cell| address::appears_in(cell))
}

/// The records that are not empty, with their cells trimmed.
fn split(text: &str, delimiter: u8) -> Result<Vec<Record>, Fault> {
    let is_padding = |character: char| character.is_whitespace() || matches!(character, '\u{200b}' | '\u{feff}');
    let mut reader =
        csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    // Text in memory, read with no fixed number of cells, gives no errors.
    let filled = reader.records().map_while(Result::ok).filter(|record| !record.as_slice().chars().all(is_padding));
    let mut cells_read = 0;
    let records = filled.enumerate().map(|(index, record)| {
        cells_read += record.len();
        if index >= MAX_SHEET_ROWS || cells_read > MAX_SHEET_CELLS {
            let limit = format!("{MAX_SHEET_ROWS} rows or {MAX_SHEET_CELLS} cells");
            return Err(Fault::of_sheet(format!("the sheet is over the limit of {limit}: split it")));
        }
        // The reader places a record where the one before it ended, which is above any blank lines.
        let (line, byte) = record.position().map_or((1, 0), |at| (at.line() as usize, at.byte() as usize));
        let blank_lines = text.bytes().skip(byte).take_while(|byte| *byte == b'\n').count();
        let cells = record.iter().map(|cell| cell.trim_matches(is_padding).to_owned()).collect();
        Ok(Record { line: line + blank_lines, cells })
    });
    records.collect()
}

/// Which decimal marks the sheet's amounts prove to be in use.
struct ProvenMarks {
    point: bool,
    comma: bool,
}

impl ProvenMarks {
    fn from(evidence: &[DecimalMark]) -> Self {
        Self { point: evidence.contains(&DecimalMark::Point), comma: evidence.contains(&DecimalMark::Comma) }
    }
}

struct RowReader<'a> {
    chain: &'a Chain,
    header: &'a Record,
    columns: &'a Columns,
    assets: AssetReader<'a>,
    delimiter: u8,
    stated_mark: Option<DecimalMark>,
    marks: ProvenMarks,
}

impl RowReader<'_> {
    fn row(&self, record: &Record) -> Result<Row, Vec<String>> {
        self.check_shape(record).map_err(|message| vec![message])?;
        let recipient = self.field("recipient", record.cell(self.columns.recipient), address::canonical);
        let token = self.assets.read(record);
        let is_coin = matches!(token, Ok((Asset::Coin, _)));
        let amount = self.field("amount", record.cell(self.columns.amount), |text, _| self.amount(text, is_coin));
        match (recipient, amount, token, self.check_chain(record)) {
            (Ok(recipient), Ok(amount), Ok((asset, claimed_symbol)), Ok(())) => {
                let reference = self.columns.reference.map(|column| record.cell(column).to_owned());
                Ok(Row {
                    line: record.line,
                    recipient,
                    amount,
                    has_named_token: asset.name(self.chain).is_some(),
                    token: asset.into_token(),
                    claimed_symbol,
                    marked_paid: self.columns.marked_paid(record).map(|column| quoted(self.header.cell(column))),
                    reference: reference.filter(|text| !text.is_empty()),
                })
            }
            (recipient, amount, token, chain) => {
                Err([recipient.err(), amount.err(), token.err(), chain.err()].into_iter().flatten().collect())
            }
        }
    }

    fn field<T>(&self, name: &str, text: &str, read: impl Fn(&str, &Chain) -> Result<T, String>) -> Result<T, String> {
        if text.is_empty() {
            return Err(format!("the {name} is missing"));
        }
        read(text, self.chain).map_err(|problem| format!("the {name} {} {problem}", quoted(text)))
    }

    fn check_shape(&self, record: &Record) -> Result<(), String> {
        if record.swallows_rows() {
            return Err(UNCLOSED_QUOTE.into());
        }
        let amount = record.cell(self.columns.amount);
        let next = record.cell(self.columns.amount + 1);
        let has_room_to_spill =
            record.cells.len() > self.header.cells.len() || self.header.cell(self.columns.amount + 1).is_empty();
        let continues_a_number = !next.is_empty() && is_digits(&next.replacen('.', "", 1));
        if self.delimiter == b',' && has_room_to_spill && continues_a_number {
            return Err(format!(
                "the amount may be {}, split at its comma: put it in quotes",
                quoted(&format!("{amount},{next}"))
            ));
        }
        // A spreadsheet pads the header with empty cells to the width of its longest row.
        let named = self.header.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        if record.cells.iter().skip(named).any(|cell| !cell.is_empty()) {
            return Err(
                "the row has more cells than the header: name each column, and quote text with a separator".into()
            );
        }
        Ok(())
    }

    fn amount(&self, text: &str, is_coin: bool) -> Result<Amount, String> {
        if looks_rounded(text) {
            return Err("may have been rounded by the spreadsheet: write it in full, in a cell of text".into());
        }
        let likely_mark = match self.marks {
            ProvenMarks { point: true, comma: false } => Some(DecimalMark::Point),
            ProvenMarks { point: false, comma: true } => Some(DecimalMark::Comma),
            // Between commas, 1.125 is how programs write a fraction. "1,125" could be anything.
            ProvenMarks { point: false, comma: false } if self.delimiter == b',' && !text.contains(',') => {
                Some(DecimalMark::Point)
            }
            _ => None,
        };
        let amount = Readings::of(text).amount(self.stated_mark, likely_mark)?;
        if let Some(decimals) = self.chain.decimals.filter(|_| is_coin) {
            amount.fits(decimals).map_err(|error| error.to_string())?;
        }
        Ok(amount)
    }

    fn check_chain(&self, record: &Record) -> Result<(), String> {
        let mut cells = self.columns.chains.iter().map(|column| record.cell(*column));
        match cells.find(|cell| !cell.is_empty() && !self.chain.is_called(cell)) {
            Some(other) => {
                Err(format!("the row is for the chain {}, but this run pays on {}", quoted(other), self.chain.id))
            }
            None => Ok(()),
        }
    }
}
