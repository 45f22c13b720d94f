//! Measures what a workbook would unpack to, before any of it is held in memory.

use std::io::{self, BufReader, Cursor, Read};

use quick_xml::events::{BytesStart, Event};
use zip::ZipArchive;

use crate::Fault;
use crate::record::MAX_CELLS;

pub(super) const MAX_UNPACKED_BYTES: u64 = 128 << 20;
/// Texts, styles and the like are held whole, while the cells of a sheet are read one by one.
const MAX_OTHER_PARTS_BYTES: u64 = 32 << 20;
const OPEN_DOCUMENT_CELLS: &str = "content.xml";

pub(super) enum Format {
    Excel,
    OpenDocument,
}

pub(super) fn check(bytes: &[u8]) -> Result<Format, Fault> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).map_err(unreadable)?;
    let (mut left, mut left_for_others) = (MAX_UNPACKED_BYTES, MAX_OTHER_PARTS_BYTES);
    for index in 0..archive.len() {
        let part = archive.by_index(index).map_err(unreadable)?;
        let has_cells =
            part.name_raw().starts_with(b"xl/worksheets/") || part.name_raw() == OPEN_DOCUMENT_CELLS.as_bytes();
        let allowed = if has_cells { left } else { left.min(left_for_others) };
        // The size that a part states may be false.
        let size = match part.size() {
            stated if stated > allowed => stated,
            _ => io::copy(&mut part.take(allowed + 1), &mut io::sink()).map_err(unreadable)?,
        };
        if size > allowed {
            return Err(too_large());
        }
        left -= size;
        left_for_others -= if has_cells { 0 } else { size };
    }
    match archive.by_name(OPEN_DOCUMENT_CELLS) {
        Ok(content) => check_repeats(content).map(|()| Format::OpenDocument),
        Err(_) => Ok(Format::Excel),
    }
}

pub(super) fn unreadable(error: impl std::fmt::Display) -> Fault {
    Fault::of_sheet(format!("the workbook cannot be read ({error}): save it again as .xlsx, .ods or CSV"))
}

pub(super) fn too_large() -> Fault {
    let (all, others) = (MAX_UNPACKED_BYTES >> 20, MAX_OTHER_PARTS_BYTES >> 20);
    Fault::of_sheet(format!(
        "the workbook unpacks past the limit of {all} MiB, {others} MiB of it beside the cells, or {MAX_CELLS} cells: \
         save only the sheet with the payments"
    ))
}

/// OpenDocument states a run of equal cells, rows or spaces once. They are all made, with the empty ones between.
fn check_repeats(content: impl Read) -> Result<(), Fault> {
    let (mut reader, mut buffer) = (quick_xml::Reader::from_reader(BufReader::new(content)), Vec::new());
    let (mut earlier_cells, mut bytes) = (0u64, 0u64);
    // Of the table so far, and of the rectangle that holds its filled cells.
    let ((mut rows, mut columns), (mut height, mut width)) = ((0u64, 0u64), (0u64, 0u64));
    let (mut row_repeats, mut copies) = (1, 1);
    loop {
        buffer.clear();
        let event = reader.read_event_into(&mut buffer).map_err(unreadable)?;
        let mut size = event.len() as u64;
        match &event {
            Event::Eof => return Ok(()),
            Event::Start(tag) | Event::Empty(tag) => match tag.name().as_ref() {
                "table:table" => {
                    earlier_cells += height * width;
                    (rows, height, width) = (0, 0, 0);
                }
                "table:table-row" => {
                    row_repeats = count(tag, "table:number-rows-repeated");
                    (rows, columns, copies) = (rows.saturating_add(row_repeats), 0, 1);
                }
                "table:table-cell" | "table:covered-table-cell" => {
                    let repeats = count(tag, "table:number-columns-repeated");
                    columns = columns.saturating_add(repeats);
                    let is_filled = tag.contains("value") || tag.contains("formula");
                    copies = if is_filled { repeats.saturating_mul(row_repeats) } else { 1 };
                    if is_filled {
                        (height, width) = (rows, width.max(columns));
                    }
                }
                "text:s" => size = count(tag, "text:c"),
                _ => {}
            },
            Event::End(_) => size = 0,
            _ => {}
        }
        bytes = bytes.saturating_add(size.saturating_mul(copies));
        if bytes > MAX_UNPACKED_BYTES || earlier_cells.saturating_add(height.saturating_mul(width)) > MAX_CELLS as u64 {
            return Err(too_large());
        }
    }
}

/// A count that cannot be read is taken as too many.
fn count(tag: &BytesStart, name: &str) -> u64 {
    match tag.try_get_attribute(name) {
        Ok(None) => 1,
        Ok(Some(attribute)) => attribute.value.parse().unwrap_or(u64::MAX).max(1),
        Err(_) => u64::MAX,
    }
}
