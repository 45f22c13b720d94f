//! A payout batch's name, as the idempotency keys of its rows hold it: `pay:NAME:PAYEE:NUMBER`.

use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, percent_decode_str, utf8_percent_encode};

use crate::tags::sheet_row;

const ESCAPED: &AsciiSet = &NON_ALPHANUMERIC.remove(b'-').remove(b'_').remove(b'.');

/// Letter case and surrounding spaces do not make another batch. This form must never change.
pub fn name_in_keys(name: &str) -> String {
    utf8_percent_encode(&name.trim().to_lowercase(), ESCAPED).to_string().to_lowercase()
}

/// The name of the batch whose rows have keys that begin with this, and no others do.
pub fn of_prefix(prefix: &str) -> Option<String> {
    let escaped = prefix.strip_prefix("pay:")?.strip_suffix(':').filter(|name| !name.contains(':'))?;
    Some(percent_decode_str(escaped).decode_utf8().ok()?.into())
}

pub fn of_row(key: &str) -> Option<String> {
    of_prefix(sheet_row(key)?.0.trim_end_matches(|digit: char| digit.is_ascii_hexdigit()))
}
