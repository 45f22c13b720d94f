//! Text for people: lines, tables and lists of fields, with nothing in them that a terminal would obey.

use clap::builder::styling::{AnsiColor, Style};
use sendonce_client::harmless;

/// Lines of padded cells.
#[derive(Default)]
pub struct Text(Vec<Vec<String>>);

impl Text {
    pub fn line(mut self, line: impl AsRef<str>) -> Self {
        self.0.push(vec![harmless(line.as_ref())]);
        self
    }

    /// Names beside their values. A field with no value is left out.
    pub fn fields<'a>(self, fields: impl IntoIterator<Item = (&'a str, Option<String>)>) -> Self {
        self.aligned(fields.into_iter().filter_map(|(name, value)| Some(vec![name.to_owned(), value?])))
    }

    pub fn table<const N: usize>(self, header: [&str; N], rows: impl IntoIterator<Item = [String; N]>) -> Self {
        self.wide_table(header.into(), rows.into_iter().map(Vec::from))
    }

    /// For columns that are not known in advance.
    pub fn wide_table(self, header: Vec<&str>, rows: impl Iterator<Item = Vec<String>>) -> Self {
        self.aligned(std::iter::once(header.into_iter().map(str::to_uppercase).collect()).chain(rows))
    }

    fn aligned(mut self, rows: impl Iterator<Item = Vec<String>>) -> Self {
        /// One long cell does not push the whole column out.
        const MAX_WIDTH: usize = 70;
        let rows: Vec<Vec<String>> = rows.map(|row| row.iter().map(|cell| harmless(cell)).collect()).collect();
        let width = |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
        let widths: Vec<usize> = (0..).map_while(|column| Some(width(column)?.min(MAX_WIDTH))).collect();
        let pad = |row: &Vec<String>| row.iter().zip(&widths).map(|(cell, width)| format!("{cell:width$}")).collect();
        self.0.extend(rows.iter().map(pad));
        self
    }

    pub fn render(&self, color: bool) -> String {
        let paint = |cell: &String| {
            let style = if color { style_of(cell.trim_end()) } else { Style::new() };
            format!("{style}{cell}{style:#}")
        };
        let render_line = |cells: &Vec<String>| cells.iter().map(paint).collect::<Vec<_>>().join("  ");
        self.0.iter().map(|cells| format!("{}\n", render_line(cells).trim_end())).collect()
    }
}

fn style_of(word: &str) -> Style {
    match word {
        "completed" | "confirmed" | "paid" => AnsiColor::Green.on_default(),
        "failed" | "reverted" | "refused" => AnsiColor::Red.on_default(),
        "unconfirmed" | "uncertain" | "paused" => AnsiColor::Yellow.on_default(),
        _ => Style::new(),
    }
}

/// As one word of a shell command. Only a NUL cannot be quoted, and no path or URL holds one.
pub fn shell_word(text: &str) -> String {
    shlex::try_quote(text).unwrap_or_default().into_owned()
}

/// Such as "1 row" and "2 rows".
pub fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
