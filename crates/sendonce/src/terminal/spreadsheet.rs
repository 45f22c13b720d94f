//! CSV that a spreadsheet shows as text, whatever the cells hold.

use anyhow::Result;

use super::text::harmless;

pub fn to_csv<Row: IntoIterator<Item: AsRef<str>>>(rows: impl IntoIterator<Item = Row>) -> Result<Vec<u8>> {
    // Quoted throughout, so that a spreadsheet that splits on semicolons finds no new cell inside a text.
    let mut writer = csv::WriterBuilder::new().quote_style(csv::QuoteStyle::NonNumeric).from_writer(Vec::new());
    for row in rows {
        writer.write_record(row.into_iter().map(|cell| inert(cell.as_ref())))?;
    }
    Ok(writer.into_inner()?)
}

fn inert(cell: &str) -> String {
    let cell = harmless(cell);
    if cell.trim_start().starts_with(['=', '+', '-', '@', '＝', '＋', '－', '＠']) {
        format!("'{cell}")
    } else {
        cell
    }
}
