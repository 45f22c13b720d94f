//! The forms that make a decision: how they are shown, how they are read, and what is said when one is refused.

use axum::extract::Request;
use maud::{Markup, html};

use super::show;
use crate::http::connections::SMALL_BODY_BYTES;
use crate::http::extract::read_body;
use crate::refusal::{Refusal, RefusalKind};
use crate::service::MAX_TEXT_BYTES;

/// What the API calls each field, and what its label does.
const LABELS: [(&str, &str); 8] = [
    ("maxFee", "the new fee cap"),
    ("feeRate", "the fee rate"),
    ("sinceBlock", "the block"),
    ("note:", "the note"),
    ("since:", "the first day"),
    ("until:", "the last day"),
    ("token:", "the asset"),
    ("chain:", "the chain"),
];

#[derive(Default)]
pub struct Form {
    values: Vec<(String, String)>,
    /// It was refused for something that can be put right, so it is shown unfolded.
    is_to_correct: bool,
}

impl Form {
    /// Anyone may post the sign-in form, so no form draws on the budget for large bodies.
    pub async fn read(request: Request) -> Result<Self, Refusal> {
        Ok(Self::of(url::form_urlencoded::parse(&read_body(request, SMALL_BODY_BYTES).await?).into_owned().collect()))
    }

    pub fn of(values: Vec<(String, String)>) -> Self {
        Self { values, is_to_correct: false }
    }

    /// Blank values count as left out.
    pub fn all(&self, name: &str) -> impl Iterator<Item = String> {
        let values = self.values.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.trim());
        values.filter(|value| !value.is_empty()).map(Into::into)
    }

    pub fn optional(&self, name: &str) -> Option<String> {
        self.all(name).next()
    }

    pub fn required(&self, name: &str) -> Result<String, Refusal> {
        self.optional(name).ok_or_else(|| Refusal::invalid(name, "must be filled in"))
    }

    pub fn number<T: std::str::FromStr>(&self, name: &str) -> Result<Option<T>, Refusal> {
        self.optional(name)
            .map(|text| text.parse())
            .transpose()
            .map_err(|_| Refusal::invalid(name, "must be a whole number"))
    }

    /// Turns it into the draft for a page that is shown again, and gives the notice for the top of that page.
    pub fn refused(self, refusal: &Refusal) -> (Self, Markup) {
        let notice = html! {
            div #refusal .notice.bad role="alert" {
                p { bdi { (in_plain_words(refusal)) } }
                @if let Some(note) = self.optional("note") { p { "Your note: " q { bdi { (note) } } } }
            }
        };
        let names_a_field = LABELS.iter().any(|(field, _)| refusal.body.error.contains(field));
        (Self { is_to_correct: refusal.kind != RefusalKind::Conflict || names_a_field, ..self }, notice)
    }

    pub fn note_field(&self) -> Markup {
        html! {
            label {
                "Note" span.hint { "Say why. The journal keeps it with your key's name." }
                textarea name="note" rows="2" required maxlength=(MAX_TEXT_BYTES) { (self.optional("note").unwrap_or_default()) }
            }
        }
    }

    /// A decision, folded away until it is chosen. A live update knows it by `id`, so that must never name another.
    pub fn decision(&self, id: &str, action: &str, title: &str, effect: &str, fields: Markup) -> Markup {
        html! {
            details.decision id=(id) open[self.is_to_correct && self.optional("form").as_deref() == Some(id)] {
                summary { strong { (title) } span { (effect) } }
                form method="post" action=(action) {
                    input type="hidden" name="form" value=(id);
                    div.fields { (fields) }
                    (self.note_field())
                    button.primary { (title) }
                }
            }
        }
    }
}

/// The revision that the page showed. A live update leaves it alone once its form is unfolded.
pub fn seen(revision: u32) -> Markup {
    html! { input type="hidden" name="seen" value=(revision) data-seen; }
}

pub fn in_plain_words(refusal: &Refusal) -> String {
    let mut words = refusal.body.error.clone();
    // Any other refusal may quote what people have written.
    if refusal.kind == RefusalKind::Invalid || words.starts_with("Cannot bump") {
        for (field, label) in LABELS {
            words = words.replacen(&format!("{}:", field.trim_end_matches(':')), label, 1).replacen(field, label, 1);
        }
    }
    show::sentence(&words)
}
