//! Volume and time to confirm, over time.
//!
//! The drawings stretch to any width, so their labels are outside them.

use maud::{Markup, html};
use sendonce_core::Millis;
use sendonce_core::rules::{DAY, HOUR, MINUTE, SECOND};
use sendonce_journal::Activity;

use super::show;
use crate::clock;

/// One bucket's width, and the height of a drawing.
const STEP: usize = 10;
const HEIGHT: u64 = 200;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Span {
    Hour,
    Day,
    Week,
    Month,
}

const SPANS: [Span; 4] = [Span::Hour, Span::Day, Span::Week, Span::Month];

impl Span {
    /// A day, unless the name is another's.
    pub fn named(name: Option<&str>) -> Self {
        SPANS.into_iter().find(|span| span.words().0.strip_prefix("/?span=") == name).unwrap_or(Self::Day)
    }

    /// How long a bucket is, and how many there are.
    pub fn buckets(self) -> (Millis, u64) {
        match self {
            Self::Hour => (MINUTE, 60),
            Self::Day => (30 * MINUTE, 48),
            Self::Week => (3 * HOUR, 56),
            Self::Month => (DAY, 30),
        }
    }

    /// Its link, its name, and its bucket's name.
    fn words(self) -> (&'static str, &'static str, &'static str) {
        match self {
            Self::Hour => ("/?span=hour", "1 hour", "minute"),
            Self::Day => ("/?span=day", "24 hours", "half hour"),
            Self::Week => ("/?span=week", "7 days", "three hours"),
            Self::Month => ("/?span=month", "30 days", "day"),
        }
    }
}

/// The top of an axis: the least round number that holds `most` and can be halved.
fn ceiling(most: u64) -> u64 {
    let mut round = (0..u64::MAX.ilog10()).flat_map(|power| [2, 4, 6, 10].map(|digit| digit * 10u64.pow(power)));
    round.find(|top| *top >= most).unwrap_or(most)
}

/// Round in the unit that it is shown in.
fn time_ceiling(most: Millis) -> Millis {
    let unit = [HOUR, MINUTE, SECOND].into_iter().find(|unit| most > 2 * unit).unwrap_or(1);
    ceiling(most.div_ceil(unit)).saturating_mul(unit)
}

/// Rounded up, so that the least activity shows.
fn height(value: u64, top: u64) -> u64 {
    value.saturating_mul(HEIGHT).div_ceil(top).min(HEIGHT)
}

pub fn plot(activity: &[Activity], span: Span) -> Markup {
    let sum = |part: fn(&Activity) -> u64| activity.iter().map(part).fold(0, u64::saturating_add);
    let accepted = sum(|bucket| bucket.accepted);
    let confirmed = sum(|bucket| bucket.confirmed);
    let waited = sum(|bucket| bucket.mean_confirm_ms.unwrap_or(0).saturating_mul(bucket.confirmed));
    let (_, name, bucket_name) = span.words();
    html! {
        section #activity .card {
            header {
                h2 { "Activity" }
                nav.switch aria-label="Time shown" {
                    @for other in SPANS {
                        @let (link, name, _) = other.words();
                        a href=(link) aria-current=[(other == span).then_some("true")] { (name) }
                    }
                }
            }
            @if accepted == 0 && confirmed == 0 {
                p.empty { "No executions in the last " (name.trim_start_matches("1 ")) "." }
            } @else {
                div.plots {
                    figure {
                        figcaption {
                            strong { (show::number(accepted)) } span.key.accepted { "accepted" }
                            strong { (show::number(confirmed)) } span.key.confirmed { "confirmed" }
                        }
                        (volume(activity, span, &format!("Executions in each {bucket_name}")))
                    }
                    figure {
                        figcaption {
                            strong { (waited.checked_div(confirmed).map_or("–".into(), show::duration)) }
                            span { "mean time to confirm" }
                        }
                        (times(activity, span, &format!("Mean time to confirm in each {bucket_name}")))
                    }
                }
                (figures(activity))
            }
        }
    }
}

/// The same as the drawings, for a keyboard or a screen reader.
fn figures(activity: &[Activity]) -> Markup {
    html! {
        details #figures .decision {
            summary { strong { "Show the figures" } }
            table.sums {
                thead { tr { @for name in ["From", "Accepted", "Confirmed", "Mean time"] { th scope="col" { (name) } } } }
                tbody {
                    @for bucket in activity.iter().rev().filter(|bucket| bucket.accepted + bucket.confirmed > 0) {
                        tr {
                            td { (show::time(&clock::show(bucket.start))) }
                            td { (show::number(bucket.accepted)) }
                            td { (show::number(bucket.confirmed)) }
                            td { (bucket.mean_confirm_ms.map_or("–".into(), show::duration)) }
                        }
                    }
                }
            }
        }
    }
}

fn volume(activity: &[Activity], span: Span, label: &str) -> Markup {
    let top = ceiling(activity.iter().map(|bucket| bucket.accepted.max(bucket.confirmed)).max().unwrap_or(0));
    let marks = html! {
        @for (index, bucket) in activity.iter().enumerate() {
            @for (class, count) in [("accepted", bucket.accepted), ("confirmed", bucket.confirmed)] {
                @let height = height(count, top);
                rect class=(class) x=(index * STEP + 1) y=(HEIGHT - height) width=(STEP - 2) height=(height) {}
            }
        }
    };
    drawing(activity, span, label, [top, top / 2].map(show::number), marks)
}

fn times(activity: &[Activity], span: Span, label: &str) -> Markup {
    let top = time_ceiling(activity.iter().filter_map(|bucket| bucket.mean_confirm_ms).max().unwrap_or(0));
    let mut line = String::new();
    let mut dots = String::new();
    let mut joined = false;
    for (index, bucket) in activity.iter().enumerate() {
        if let Some(mean) = bucket.mean_confirm_ms {
            let point = format!("{} {}", index * STEP + STEP / 2, HEIGHT - height(mean, top));
            line += &format!("{}{point}", if joined { 'L' } else { 'M' });
            dots += &format!("M{point}h0");
        }
        joined = bucket.mean_confirm_ms.is_some();
    }
    let marks = html! { path.line d=(line) {} path.dots d=(dots) {} };
    drawing(activity, span, label, [top, top / 2].map(show::duration), marks)
}

fn drawing(activity: &[Activity], span: Span, label: &str, levels: [String; 2], marks: Markup) -> Markup {
    let width = activity.len() * STEP;
    html! {
        div.drawing {
            div.levels aria-hidden="true" { @for level in &levels { span { (level) } } span { "0" } }
            svg viewBox={ "0 0 " (width) " " (HEIGHT) } preserveAspectRatio="none" role="img" aria-label=(label) {
                @for y in [0, HEIGHT / 2, HEIGHT] { path.rule d={ "M0 " (y) "h" (width) } {} }
                g { (marks) }
                @for (index, bucket) in activity.iter().enumerate() {
                    rect.bucket x=(index * STEP) width=(STEP) height=(HEIGHT) { title { (tooltip(bucket)) } }
                }
            }
            div.span aria-hidden="true" { span { (span.words().1) " ago" } span { "now" } }
        }
    }
}

fn tooltip(bucket: &Activity) -> String {
    let start = clock::show(bucket.start).get(..16).unwrap_or_default().replace('T', " ");
    let mean = bucket.mean_confirm_ms.map(|mean| format!(" in {} on average", show::duration(mean)));
    format!("From {start}: {} accepted, {} confirmed{}", bucket.accepted, bucket.confirmed, mean.unwrap_or_default())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_axis_ends_on_a_round_number_and_holds_every_value() {
        assert_eq!([0, 2, 3, 7, 61, 1_001].map(ceiling), [2, 2, 4, 10, 100, 2_000]);
        assert_eq!([130, 2_001, 5 * MINUTE].map(time_ceiling), [200, 4 * SECOND, 6 * MINUTE]);
        assert_eq!([0, 1, 50_000].map(|value| height(value, 100_000)), [0, 1, HEIGHT / 2]);
        assert!(height(u64::MAX, time_ceiling(u64::MAX)) <= HEIGHT);
    }
}
