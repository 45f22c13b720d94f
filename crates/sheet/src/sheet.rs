//! Reads a sheet as people save it. What could be read two ways is a fault, never a guess.

use sendonce_client::wire::Chain;

use crate::assets::{AssetReader, currency_spoken_of, token_spoken_of};
use crate::columns::{self, Columns};
use crate::numerals::{Readings, is_digits, looks_rounded};
use crate::record::{Kind, Record, Source, Table, quoted};
use crate::{Amount, Asset, DecimalMark, Fault, Row, address, text, workbook};

pub const MAX_SHEET_BYTES: usize = 32 << 20;
const ZIP_ARCHIVE: &[u8] = b"PK\x03\x04";
const COMPOUND_FILE: &[u8] = b"\xd0\xcf\x11\xe0";
/// The most of another column's cell that is kept.
const KEPT_CHARS: usize = 500;
const TOTAL_LABELS: [&str; 5] = ["total", "totals", "subtotal", "grandtotal", "sum"];
const UNCLOSED_QUOTE: &str = "a quoted cell runs on over lines that look like payments: close or remove its quote";
/// A sheet may be paid only if it has no faults. The good rows of a faulty one serve to find more faults.
#[derive(Debug, Default, PartialEq, Eq)]
pub struct Sheet {
    pub rows: Vec<Row>,
    pub faults: Vec<Fault>,
    /// The lines whose amount is zero, and which are passed over.
    pub zero_lines: Vec<usize>,
    /// The headers of the columns that say nothing about what is paid. They differ from each other.
    pub columns: Vec<String>,
}

/// What the payer says of a sheet that does not show it.
#[derive(Clone, Debug, Default)]
pub struct Stated {
    pub decimal_mark: Option<DecimalMark>,
    pub asset: Option<Asset>,
    pub worksheet: Option<String>,
}

/// Reads the payments on `chain` from a file's bytes.
pub fn parse(bytes: &[u8], chain: &Chain, stated: &Stated) -> Sheet {
    read_sheet(bytes, chain, stated).unwrap_or_else(|fault| Sheet { faults: vec![fault], ..Sheet::default() })
}

pub fn too_large() -> Fault {
    Fault::of_sheet(format!("the sheet is larger than {} MiB: split it", MAX_SHEET_BYTES >> 20))
}

fn read_sheet(bytes: &[u8], chain: &Chain, stated: &Stated) -> Result<Sheet, Fault> {
    let Table { records: mut above, header, source, hint_outside } = read_table(bytes, chain, stated)?;
    let mut records = above.split_off(header);
    let header = records.remove(0);
    let header_names = columns::names(&header);
    records.retain(|record| !is_total(record) && columns::names(record) != header_names);
    let columns = Columns::find(&header, &records, chain).map_err(|message| Fault::at(header.line, message))?;

    let marks: Vec<DecimalMark> = records
        .iter()
        .filter(|record| record.kind(columns.amount).is_none())
        .filter_map(|record| Readings::of(record.cell(columns.amount)).evidence())
        .collect();
    let hint_above = above.iter().chain([&header]).find_map(|title| {
        let currency = |cell| currency_spoken_of(cell).filter(|_| title.line < header.line);
        let token = title.cells.iter().find_map(|cell| token_spoken_of(cell, chain).or_else(|| currency(cell)))?;
        Some(format!("line {} speaks of {token}", title.line))
    });
    let mut assets =
        AssetReader { chain, header: &header, columns: &columns, stated: stated.asset.as_ref(), hint_elsewhere: None };
    assets.hint_elsewhere =
        hint_above.or(hint_outside).or_else(|| records.iter().find_map(|record| assets.hint_from(record, source)));
    let reader = RowReader {
        chain,
        header: &header,
        columns: &columns,
        assets,
        source,
        stated_mark: stated.decimal_mark,
        marks: ProvenMarks::from(&marks),
    };

    let mut sheet =
        Sheet { columns: columns.others.iter().map(|(_, name)| name.clone()).collect(), ..Sheet::default() };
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

fn read_table(bytes: &[u8], chain: &Chain, stated: &Stated) -> Result<Table, Fault> {
    if bytes.len() > MAX_SHEET_BYTES {
        return Err(too_large());
    }
    if bytes.starts_with(COMPOUND_FILE) {
        return Err(Fault::of_sheet("this is an .xls workbook, or one with a password: save it as .xlsx with none"));
    }
    if bytes.starts_with(ZIP_ARCHIVE) {
        return workbook::read(bytes, chain, stated.worksheet.as_deref());
    }
    text::read(bytes, chain)
}

fn is_total(record: &Record) -> bool {
    let label = record.cells.iter().find(|cell| !cell.is_empty()).map(|cell| columns::simplified(cell));
    label.is_some_and(|label| TOTAL_LABELS.contains(&label.as_str()))
        && !record.cells.iter().any(|cell| address::appears_in(cell))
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
    source: Source,
    stated_mark: Option<DecimalMark>,
    marks: ProvenMarks,
}

impl RowReader<'_> {
    fn row(&self, record: &Record) -> Result<Row, Vec<String>> {
        self.check_shape(record).map_err(|message| vec![message])?;
        let recipient = self.field("recipient", record, self.columns.recipient, address::canonical);
        let token = self.assets.read(record);
        let is_coin = matches!(token, Ok((Asset::Coin, _)));
        let amount = self.field("amount", record, self.columns.amount, |_, _| self.amount(record, is_coin));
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
                    cells: self
                        .columns
                        .others
                        .iter()
                        .map(|(column, _)| record.cell(*column).chars().take(KEPT_CHARS).collect())
                        .collect(),
                })
            }
            (recipient, amount, token, chain) => {
                Err([recipient.err(), amount.err(), token.err(), chain.err()].into_iter().flatten().collect())
            }
        }
    }

    fn field<T>(
        &self,
        name: &str,
        record: &Record,
        column: usize,
        read: impl Fn(&str, &Chain) -> Result<T, String>,
    ) -> Result<T, String> {
        let place = || {
            if self.source == Source::Workbook {
                format!(" in cell {}", record.cell_name(column))
            } else {
                String::new()
            }
        };
        match record.cell(column) {
            "" => Err(format!("the {name}{} is missing", place())),
            text => {
                read(text, self.chain).map_err(|problem| format!("the {name} {}{} {problem}", quoted(text), place()))
            }
        }
    }

    fn check_shape(&self, record: &Record) -> Result<(), String> {
        if let Some((column, _)) = record.kinds.iter().find(|(_, kind)| *kind == Kind::FormulaWithoutValue) {
            let cell = record.cell_name(*column);
            return Err(format!(
                "cell {cell} is a formula with no stored value: open the workbook in a spreadsheet, and save it"
            ));
        }
        // A workbook's cells are what they seem, whatever they hold.
        let Source::Text { delimiter } = self.source else { return self.check_width(record) };
        if record.swallows_rows() {
            return Err(UNCLOSED_QUOTE.into());
        }
        let amount = record.cell(self.columns.amount);
        let next = record.cell(self.columns.amount + 1);
        let has_room_to_spill =
            record.cells.len() > self.header.cells.len() || self.header.cell(self.columns.amount + 1).is_empty();
        let continues_a_number = !next.is_empty() && is_digits(&next.replacen('.', "", 1));
        // A note is seldom a number, and three digits are just what a thousands separator would leave there.
        let spills_into_a_note = self.columns.is_free_text(self.columns.amount + 1)
            && is_digits(amount)
            && amount.len() <= 3
            && next.split('.').next().is_some_and(|group| group.len() == 3);
        if delimiter == b',' && (has_room_to_spill || spills_into_a_note) && continues_a_number {
            return Err(format!(
                "the amount may be {}, split at its comma: put it in quotes",
                quoted(&format!("{amount},{next}"))
            ));
        }
        self.check_width(record)
    }

    fn check_width(&self, record: &Record) -> Result<(), String> {
        // A spreadsheet pads the header with empty cells to the width of its longest row.
        let named = self.header.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1);
        if record.cells.iter().skip(named).any(|cell| !cell.is_empty()) {
            return Err(
                "the row has more cells than the header: name each column, and quote text with a separator".into()
            );
        }
        Ok(())
    }

    fn amount(&self, record: &Record, is_coin: bool) -> Result<Amount, String> {
        let (text, kind) = (record.cell(self.columns.amount), record.kind(self.columns.amount));
        if looks_rounded(text) || kind == Some(Kind::RoundedNumber) {
            return Err(
                "may have been rounded by the spreadsheet: write it in full in a cell of text, or round it with ROUND"
                    .into(),
            );
        }
        let stated_mark = if kind == Some(Kind::Number) { Some(DecimalMark::Point) } else { self.stated_mark };
        let likely_mark = match self.marks {
            ProvenMarks { point: true, comma: false } => Some(DecimalMark::Point),
            ProvenMarks { point: false, comma: true } => Some(DecimalMark::Comma),
            // Between commas, 1.125 is how programs write a fraction. "1,125" could be anything.
            ProvenMarks { point: false, comma: false }
                if self.source == (Source::Text { delimiter: b',' }) && !text.contains(',') =>
            {
                Some(DecimalMark::Point)
            }
            _ => None,
        };
        let mut amount = Readings::of(text).amount(stated_mark, likely_mark)?;
        if self.assets.is_in_satoshis(record) {
            amount = amount.of_satoshis().map_err(|_| "is no whole number of satoshis")?;
        }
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
