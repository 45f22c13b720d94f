//! Writes the smallest Excel workbooks.

use std::io::{Cursor, Write};

use zip::ZipWriter;
use zip::write::SimpleFileOptions;

/// Each worksheet is a name and its rows, with `|` between cells. A cell that begins with `#` is a number. One that
/// begins with `=` is a formula, with its stored value after a second `=` if it has one.
pub fn workbook(worksheets: &[(&str, &str)]) -> Vec<u8> {
    let (mut sheets, mut links, mut parts) = (String::new(), String::new(), Vec::new());
    let relation = "http://schemas.openxmlformats.org/officeDocument/2006/relationships";
    for (number, (name, rows)) in (1..).zip(worksheets) {
        sheets += &format!(r#"<sheet name="{name}" sheetId="{number}" r:id="r{number}"/>"#);
        links +=
            &format!(r#"<Relationship Id="r{number}" Type="{relation}/worksheet" Target="worksheets/{number}.xml"/>"#);
        let rows: String = (1..).zip(rows.lines()).map(row).collect();
        parts.push((
            format!("xl/worksheets/{number}.xml"),
            format!("<worksheet><sheetData>{rows}</sheetData></worksheet>"),
        ));
    }
    let root = format!(r#"<Relationship Id="r" Type="{relation}/officeDocument" Target="xl/workbook.xml"/>"#);
    parts.push(("_rels/.rels".into(), format!("<Relationships>{root}</Relationships>")));
    parts.push(("xl/_rels/workbook.xml.rels".into(), format!("<Relationships>{links}</Relationships>")));
    parts.push((
        "xl/workbook.xml".into(),
        format!(r#"<workbook xmlns:r="{relation}"><sheets>{sheets}</sheets></workbook>"#),
    ));
    zipped(&parts)
}

pub fn zipped(parts: &[(String, String)]) -> Vec<u8> {
    let mut archive = ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in parts {
        archive.start_file(name, SimpleFileOptions::default()).expect("a part");
        archive.write_all(text.as_bytes()).expect("a part's text");
    }
    archive.finish().expect("an archive").into_inner()
}

fn row((line, text): (usize, &str)) -> String {
    let cell = |(column, text): (char, &str)| match (text.strip_prefix('#'), text.strip_prefix('=')) {
        (Some(number), _) => format!(r#"<c r="{column}{line}"><v>{number}</v></c>"#),
        (_, Some(formula)) => {
            let (formula, value) = formula.split_once('=').unwrap_or((formula, ""));
            format!(r#"<c r="{column}{line}"><f>{formula}</f><v>{value}</v></c>"#)
        }
        _ => format!(r#"<c r="{column}{line}" t="inlineStr"><is><t>{}</t></is></c>"#, text.replace('<', "&lt;")),
    };
    format!(r#"<row r="{line}">{}</row>"#, ('A'..).zip(text.split('|')).map(cell).collect::<String>())
}
