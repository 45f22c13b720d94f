//! The forms that make a decision: how they are shown, and how they are read.

use axum::extract::Request;
use maud::{Markup, html};

use crate::http::connections::SMALL_BODY_BYTES;
use crate::http::extract::read_body;
use crate::refusal::Refusal;
use crate::service::MAX_TEXT_BYTES;

pub struct Form(Vec<(String, String)>);

impl Form {
    /// Anyone may post the sign-in form, so no form draws on the budget for large bodies.
    pub async fn read(request: Request) -> Result<Self, Refusal> {
        Ok(Self(url::form_urlencoded::parse(&read_body(request, SMALL_BODY_BYTES).await?).into_owned().collect()))
    }

    /// Blank values count as left out.
    pub fn all(&self, name: &str) -> impl Iterator<Item = String> {
        let values = self.0.iter().filter(move |(given, _)| given == name).map(|(_, value)| value.trim());
        values.filter(|value| !value.is_empty()).map(Into::into)
    }

    pub fn optional(&self, name: &str) -> Option<String> {
        self.all(name).next()
    }

    pub fn required(&self, name: &str) -> Result<String, Refusal> {
        self.optional(name).ok_or_else(|| Refusal::invalid(name, "must be filled in"))
    }
}

/// A decision, folded away until it is chosen. A live update knows it by `id`, so that must never name another.
pub fn decision(id: &str, action: &str, title: &str, effect: &str, fields: Markup) -> Markup {
    html! {
        details.decision id=(id) {
            summary { strong { (title) } span { (effect) } }
            form method="post" action=(action) {
                div.fields { (fields) }
                label {
                    "Note" span.hint { "Say why. The journal keeps it with your key's name." }
                    textarea name="note" rows="2" required maxlength=(MAX_TEXT_BYTES) {}
                }
                button.primary { (title) }
            }
        }
    }
}
