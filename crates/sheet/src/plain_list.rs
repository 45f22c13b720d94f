//! A list with no header, as Disperse and wallets have it: an address and an amount on each line.

use crate::record::Record;
use crate::{Fault, address};

const SEPARATORS: [char; 5] = [',', ';', '\t', ' ', '='];

/// A header and the records. None if the text does not begin with an address.
pub(super) fn read(text: &str) -> Option<Result<Vec<Record>, Fault>> {
    let filled = (1..).zip(text.lines()).map(|(line, text)| (line, text.trim_matches(is_padding)));
    let mut lines = filled.filter(|(_, text)| !text.is_empty()).peekable();
    let (first, text) = *lines.peek()?;

    let begins_with_address = text.split(SEPARATORS).next().is_some_and(address::appears_in);
    begins_with_address.then(|| std::iter::once(Ok(header(first))).chain(lines.map(record)).collect())
}

pub(super) fn header(line: usize) -> Record {
    Record { line, cells: vec!["recipient".into(), "amount".into()], ..Record::default() }
}

fn is_padding(character: char) -> bool {
    character.is_whitespace() || SEPARATORS.contains(&character) || character == '\u{feff}'
}

fn record((line, text): (usize, &str)) -> Result<Record, Fault> {
    let (recipient, rest) = text.split_at(text.find(SEPARATORS).unwrap_or(text.len()));
    let amount = rest.trim_start_matches(SEPARATORS);
    let quoted = amount.strip_prefix('"').and_then(|open| open.strip_suffix('"')).filter(|inner| !inner.contains('"'));
    // A comma is a decimal mark only on a line that is parted by something that no number holds.
    let is_separator = |mark: char| SEPARATORS.contains(&mark) && (mark != ',' || !rest.starts_with([';', '\t']));
    if quoted.is_none() && amount.contains(is_separator) {
        return Err(Fault::at(
            line,
            "there is more than an address and an amount here: add a header row that names each column",
        ));
    }
    Ok(Record {
        line,
        cells: vec![recipient.trim_matches('"').into(), quoted.unwrap_or(amount).into()],
        ..Record::default()
    })
}
