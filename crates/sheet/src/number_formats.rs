//! The units that a workbook shows beside its numbers. They are in its formats, and in no cell's value.

use std::io::{BufReader, Cursor};

use quick_xml::events::Event;
use sendonce_client::wire::Chain;
use zip::ZipArchive;

use crate::assets::token_spoken_of;
use crate::record::quoted;

const CURRENCY_SIGNS: [char; 3] = ['$', '€', '£'];
/// Excel's own formats for the reader's currency, which a workbook names only by number.
const BUILT_IN_CURRENCY: [&str; 6] = ["5", "6", "7", "8", "42", "44"];

/// Says which format shows a token or a currency, if any does. The workbook's size must have been checked.
pub(super) fn hint(bytes: &[u8], chain: &Chain) -> Option<String> {
    let mut archive = ZipArchive::new(Cursor::new(bytes)).ok()?;
    let name = ["xl/styles.xml", "content.xml"].into_iter().find(|name| archive.index_for_name(name).is_some())?;
    let (mut reader, mut buffer) =
        (quick_xml::Reader::from_reader(BufReader::new(archive.by_name(name).ok()?)), Vec::new());
    let (mut is_in_format, mut is_in_cell_formats) = (false, false);
    loop {
        buffer.clear();
        let shown = match reader.read_event_into(&mut buffer).ok()? {
            Event::Eof => return None,
            Event::Start(tag) | Event::Empty(tag) => {
                let attribute = |name| Some(tag.try_get_attribute(name).ok()??.value.to_string());
                is_in_format = matches!(tag.name().as_ref(), "number:text" | "number:currency-symbol");
                is_in_cell_formats |= tag.name().as_ref() == "cellXfs";
                match tag.name().as_ref() {
                    "office:body" => return None,
                    "numFmt" => attribute("formatCode"),
                    "xf" if is_in_cell_formats => {
                        attribute("numFmtId").filter(|id| BUILT_IN_CURRENCY.contains(&id.as_str())).map(|_| "$".into())
                    }
                    _ => None,
                }
            }
            Event::Text(text) if is_in_format => Some(text.to_string()),
            _ => None,
        };
        // `[$` opens a locale, as in the format of a date, and a backslash makes the next letter plain.
        let shown = shown.unwrap_or_default().replace("[$", " ").replace('\\', "");
        if let Some(unit) = token_spoken_of(&shown, chain).or_else(|| shown.matches(CURRENCY_SIGNS).next()) {
            return Some(format!("a number format shows {}", quoted(unit)));
        }
    }
}
