//! The wall clock, and times as the API writes them.

use std::cell::Cell;
use std::time::{Duration, SystemTime, UNIX_EPOCH};

use sendonce_core::Millis;
use tokio::time::Instant;

use crate::refusal::Refusal;

/// The end of the year 9999, past which RFC 3339 has no spelling.
const LAST_WRITABLE: Millis = 253_402_300_799_999;

thread_local! {
    /// A time, and when by tokio's clock it was that time.
    static SIMULATED: Cell<Option<(SystemTime, Instant)>> = const { Cell::new(None) };
}

/// For a simulator: on this thread it is now `start`, and from here on the time follows tokio's clock.
pub fn simulate_from(start: SystemTime) {
    SIMULATED.set(Some((start, Instant::now())));
}

pub fn now() -> Millis {
    let time = SIMULATED.get().map_or_else(SystemTime::now, |(start, since)| start + since.elapsed());
    let elapsed = time.duration_since(UNIX_EPOCH).unwrap_or_default();
    elapsed.as_millis().try_into().unwrap_or(Millis::MAX)
}

pub fn show(time: Millis) -> String {
    humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(time.min(LAST_WRITABLE))).to_string()
}

/// Reads an RFC 3339 time. One before 1970 counts as the start of that year.
pub(crate) fn parse(field: &str, text: &str) -> Result<Millis, Refusal> {
    let time: jiff::Timestamp =
        text.parse().map_err(|_| Refusal::invalid(field, "must be an RFC 3339 time such as 2030-01-31T12:00:00Z"))?;
    Ok(time.as_millisecond().try_into().unwrap_or(0))
}

/// Reads an RFC 3339 time that lies ahead.
pub(crate) fn parse_future(field: &str, text: &str) -> Result<Millis, Refusal> {
    Some(parse(field, text)?).filter(|time| *time > now()).ok_or_else(|| Refusal::invalid(field, "is in the past"))
}
