//! The input is a workbook, or the XML of its cells: an Excel worksheet or OpenDocument's content. Whatever is read
//! from it is in order, and pays the same when it is written plainly.

use std::io::{Cursor, Write};

use sendonce_sheet::Stated;
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipWriter};

use super::sheets::{ethereum, pays_the_same_when_written_plainly};

const ROOT: &str = r#"<Relationships><Relationship Id="r" Target="xl/workbook.xml"
    Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/officeDocument"/></Relationships>"#;
const LINKS: &str = r#"<Relationships><Relationship Id="r" Target="worksheets/1.xml"
    Type="http://schemas.openxmlformats.org/officeDocument/2006/relationships/worksheet"/></Relationships>"#;
const SHEETS: &str = r#"<workbook xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/relationships">
    <sheets><sheet name="Pay" sheetId="1" r:id="r"/></sheets></workbook>"#;
const TEXTS: &str = "<sst><si><t>recipient</t></si><si><t>amount</t></si></sst>";

pub fn check(input: &[u8]) {
    let sheet = sendonce_sheet::parse(&workbook(input), &ethereum(), &Stated::default());
    assert!(!sheet.rows.is_empty() || !sheet.faults.is_empty());
    assert!(sheet.rows.is_sorted_by(|above, below| above.line < below.line));
    if !sheet.rows.is_empty() {
        pays_the_same_when_written_plainly(&sheet.rows, &ethereum());
    }
}

fn workbook(input: &[u8]) -> Vec<u8> {
    let parts: &[(&str, &[u8])] = match input {
        [b'P', b'K', ..] => return input.into(),
        [b'<', b'o', ..] => &[
            ("mimetype", b"application/vnd.oasis.opendocument.spreadsheet"),
            ("META-INF/manifest.xml", b"<manifest:manifest/>"),
            ("content.xml", input),
        ],
        _ => &[
            ("_rels/.rels", ROOT.as_bytes()),
            ("xl/_rels/workbook.xml.rels", LINKS.as_bytes()),
            ("xl/workbook.xml", SHEETS.as_bytes()),
            ("xl/sharedStrings.xml", TEXTS.as_bytes()),
            ("xl/worksheets/1.xml", input),
        ],
    };
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, bytes) in parts {
        let stored = SimpleFileOptions::default().compression_method(CompressionMethod::Stored);
        archive.start_file(name, stored).expect("a part");
        archive.write_all(bytes).expect("a part's bytes");
    }
    archive.finish().expect("an archive").into_inner()
}
