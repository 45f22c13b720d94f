//! Small values as people read them.

use maud::{Markup, html};
use sendonce_client::wire::Execution;
use sendonce_core::rules::{DAY, HOUR, MINUTE, SECOND};
use sendonce_core::{Millis, State, WireStatus};

use crate::clock;

/// Of a long fraction, the places past these are shown fainter. None is ever dropped.
const STRONG_PLACES: usize = 6;
/// No word is this long, and every address and hash is longer.
const LONGEST_WORD: usize = 25;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Tone {
    Plain,
    Busy,
    Good,
    Warn,
    Bad,
}

impl Tone {
    pub fn class(self) -> &'static str {
        match self {
            Self::Plain => "plain",
            Self::Busy => "busy",
            Self::Good => "good",
            Self::Warn => "warn",
            Self::Bad => "bad",
        }
    }
}

pub fn badge(tone: Tone, text: &str) -> Markup {
    html! { span class={ "badge " (tone.class()) } { (text) } }
}

pub fn state_name(state: State) -> (Tone, &'static str) {
    match state {
        State::AwaitingApproval => (Tone::Warn, "Awaits approval"),
        State::DecidedUnsent => (Tone::Plain, "Queued"),
        State::SubmissionPrepared => (Tone::Busy, "Sending"),
        State::SentUnmined => (Tone::Busy, "Sent"),
        State::Confirmed => (Tone::Good, "Confirmed"),
        State::Reverted => (Tone::Bad, "Reverted"),
        State::Abandoned => (Tone::Plain, "Abandoned"),
        State::Cancelled => (Tone::Plain, "Cancelled"),
        State::Uncertain => (Tone::Warn, "Uncertain"),
        State::Resolved => (Tone::Plain, "Resolved"),
    }
}

/// Work that has been retried is told by its latest outcome.
pub fn state(execution: &Execution) -> Markup {
    if let Some(latest) = &execution.latest {
        return match WireStatus::parse(&latest.status) {
            Some(WireStatus::Completed) if execution.action.as_ref().is_some_and(|action| action.amount.is_some()) => {
                badge(Tone::Good, "Paid, by its retry")
            }
            Some(WireStatus::Completed) => badge(Tone::Good, "Done, by its retry"),
            Some(WireStatus::Failed) => badge(Tone::Plain, "Failed, as did its retry"),
            _ => badge(Tone::Busy, "Being retried"),
        };
    }
    let (tone, name) = match (execution.state.as_deref().and_then(State::parse), WireStatus::parse(&execution.status)) {
        (Some(State::Resolved), Some(WireStatus::Completed)) => (Tone::Good, "Resolved: executed"),
        (Some(State::Resolved), _) => (Tone::Plain, "Resolved: not executed"),
        (Some(State::SubmissionPrepared | State::SentUnmined), Some(WireStatus::Unconfirmed)) => {
            (Tone::Warn, "Overdue")
        }
        (Some(State::Confirmed), _) if execution.shortfall.is_some() => (Tone::Warn, "Confirmed, but short"),
        (Some(state), _) => state_name(state),
        (None, _) => (Tone::Plain, execution.status.as_str()),
    };
    badge(tone, name)
}

/// What an execution does. A token picks its own symbol, so it is marked to keep it from passing for the coin.
pub fn action(execution: &Execution) -> Markup {
    let Some(action) = &execution.action else { return html! {} };
    let is_transfer = execution.kind.as_deref() == Some("transfer");
    let function = action.function.as_deref().and_then(|signature| signature.split('(').next());
    html! {
        @if !is_transfer {
            @if action.destination().is_some() { "Call " bdi { (function.unwrap_or("a contract")) } } @else { "Deploy a contract" }
            @if action.amount.is_some() { " · " }
        }
        @match &action.amount {
            Some(figure) => (amount(figure, action.token.as_deref().or(action.symbol.as_deref()).unwrap_or_default())),
            None if is_transfer => "Transfer",
            None => {}
        }
        @if action.token_address.is_some() { " " span.tag { "token" } }
        @if let (Some(address), None, None) = (&action.token_address, &action.token, &action.symbol) { " " (brief(address)) }
    }
}

/// What people know the work by.
pub fn label(execution: &Execution) -> &str {
    [&execution.reference, &execution.batch, &execution.idempotency_key]
        .into_iter()
        .find_map(Option::as_deref)
        .unwrap_or_default()
}

pub fn amount(figure: &str, symbol: &str) -> Markup {
    let cut = figure.find('.').and_then(|point| figure.split_at_checked(point + 1 + STRONG_PLACES));
    let (strong, faint) = cut.filter(|(_, rest)| rest.len() > 3).unwrap_or((figure, ""));
    html! { span.amount { (strong) @if !faint.is_empty() { small { (faint) } } " " bdi { (symbol) } } }
}

/// The two ends of a long address or hash. The whole is in its tooltip.
pub fn brief(text: &str) -> Markup {
    let ends = text.get(..8).zip(text.get(text.len().saturating_sub(6)..)).filter(|_| text.len() > 16);
    html! { code title=(text) { @if let Some((start, end)) = ends { (start) "…" (end) } @else { (text) } } }
}

/// Sentences from the journal, with their addresses and hashes set as code.
pub fn prose(text: &str) -> Markup {
    html! {
        bdi {
            @for word in text.split_inclusive(' ') {
                @let name = word.trim_end_matches([' ', '.', ',', ':']);
                @if name.len() > LONGEST_WORD { code { (name) } (word.trim_start_matches(name)) } @else { (word) }
            }
        }
    }
}

pub fn duration(millis: Millis) -> String {
    match millis {
        0..SECOND => format!("{millis} ms"),
        SECOND..10_000 => format!("{}.{} s", millis / SECOND, millis % SECOND / 100),
        _ if millis < 2 * MINUTE => format!("{} s", millis / SECOND),
        _ if millis < 2 * HOUR => format!("{} min", millis / MINUTE),
        _ if millis < 2 * DAY => format!("{} h", millis / HOUR),
        _ => format!("{} days", millis / DAY),
    }
}

/// An RFC 3339 time of ours, to the second.
pub fn time(rfc3339: &str) -> Markup {
    html! { time datetime=(rfc3339) { (rfc3339.get(..19).unwrap_or(rfc3339).replace('T', " ")) } }
}

pub fn age(rfc3339: &str) -> Markup {
    let then = rfc3339.parse::<jiff::Timestamp>().ok().and_then(|then| Millis::try_from(then.as_millisecond()).ok());
    let age = then.map(|then| clock::now().saturating_sub(then)).filter(|age| *age >= 10 * SECOND);
    let words = age.map_or("just now".into(), |age| format!("{} ago", duration(age)));
    html! { time datetime=(rfc3339) title=(rfc3339) { (words) } }
}

/// With its thousands set apart.
pub fn number(number: u64) -> String {
    match number {
        0..1_000 => number.to_string(),
        _ => format!("{},{:03}", self::number(number / 1_000), number % 1_000),
    }
}

/// Text from elsewhere in the product, given a capital and a full stop.
pub fn sentence(text: &str) -> String {
    let mut characters = text.trim_end_matches('.').chars();
    characters.next().map(|first| format!("{}{}.", first.to_ascii_uppercase(), characters.as_str())).unwrap_or_default()
}

/// A path of the console, with those of its parameters that are not empty.
pub fn url(path: &str, parameters: &[(&str, &str)]) -> String {
    let given = parameters.iter().filter(|(_, value)| !value.is_empty());
    let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
    if query.is_empty() { path.into() } else { format!("{path}?{query}") }
}

pub fn execution_path(id: impl std::fmt::Display) -> String {
    format!("/executions/{id}")
}

pub fn execution_link(id: impl std::fmt::Display) -> Markup {
    html! { a href=(execution_path(&id)) { (brief(&id.to_string())) } }
}

/// One row of a list of facts. Without a value there is no row.
pub fn fact(name: &str, value: Option<impl maud::Render>) -> Markup {
    html! { @if let Some(value) = value { div { dt { (name) } dd { (value) } } } }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn figures_are_short_and_exact() {
        let spans = [999, 1_250, 119_999, 2 * MINUTE, 47 * HOUR, 3 * DAY].map(duration);
        assert_eq!(spans, ["999 ms", "1.2 s", "119 s", "2 min", "47 h", "3 days"]);
        assert_eq!([0, 1_005, 12_000_340].map(number), ["0", "1,005", "12,000,340"]);
        assert!(amount("0.1234567891", "ETH").into_string().contains("0.123456<small>7891</small>"));
    }
}
