//! A sheet that is saved as text: its encoding, its separator and its header.

use std::io::Read;

use sendonce_client::wire::Chain;

use crate::record::{Record, Source, Table, check_size, is_padding};
use crate::{Fault, columns, plain_list};

const DELIMITERS: [u8; 3] = *b",;\t";

pub(super) fn read(bytes: &[u8], chain: &Chain) -> Result<Table, Fault> {
    let text = decode(bytes)?;
    for delimiter in DELIMITERS {
        let records = split(&text, delimiter)?;
        if let Some(header) = columns::find_header(&records, chain) {
            return Ok(Table::new(records, header, Source::Text { delimiter }));
        }
    }
    let no_header = "no header row names both a recipient (recipient, address or to) and an amount (amount). Add one, and \
                     save the sheet as a workbook, or as CSV in UTF-8 or in UTF-16 with a byte-order mark";
    let records = plain_list::read(&text).ok_or_else(|| Fault::of_sheet(no_header))??;
    let delimiter = if text.contains([';', '\t']) { b';' } else { b',' };
    Ok(Table::new(records, 0, Source::Text { delimiter }))
}

fn decode(bytes: &[u8]) -> Result<String, Fault> {
    let mut utf8 = Vec::new();
    let decoded = encoding_rs_io::DecodeReaderBytes::new(bytes).read_to_end(&mut utf8);
    decoded.map_err(|error| Fault::of_sheet(format!("the sheet is not text: {error}")))?;
    // Addresses and amounts are ASCII, so bytes of another encoding in a name do no harm.
    Ok(String::from_utf8_lossy(&utf8).replace("\r\n", "\n").replace('\r', "\n"))
}

/// The records that are not empty, with their cells trimmed.
fn split(text: &str, delimiter: u8) -> Result<Vec<Record>, Fault> {
    let mut reader =
        csv::ReaderBuilder::new().delimiter(delimiter).has_headers(false).flexible(true).from_reader(text.as_bytes());
    // Text in memory, read with no fixed number of cells, gives no errors.
    let filled = reader.records().map_while(Result::ok).filter(|record| !record.as_slice().chars().all(is_padding));
    let mut cells_read = 0;
    let records = filled.enumerate().map(|(index, record)| {
        cells_read += record.len();
        check_size(index + 1, cells_read)?;
        // The reader places a record where the one before it ended, which is above any blank lines.
        let (line, byte) = record.position().map_or((1, 0), |at| (at.line() as usize, at.byte() as usize));
        let blank_lines = text.bytes().skip(byte).take_while(|byte| *byte == b'\n').count();
        let cells = record.iter().map(|cell| cell.trim_matches(is_padding).to_owned()).collect();
        Ok(Record { line: line + blank_lines, cells, ..Record::default() })
    });
    records.collect()
}
