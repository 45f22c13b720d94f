//! The terms that an intent can be found by. They are part of the stored format.

use std::collections::BTreeSet;

use sendonce_core::{Intent, batch};

use crate::rows::name_hash;

/// So much of a reference, and of a key, can be searched.
const SEARCHED_CHARS: usize = 255;
const MAX_WORDS: usize = 16;

#[derive(Clone, Copy)]
pub enum Term<'a> {
    Credential(&'a str),
    Chain(&'a str),
    Asset(&'a str),
    Batch(&'a str),
    Reference(&'a str),
    /// Of a reference, in lower case.
    Word(&'a str),
    /// Of a payment: see [`shape`].
    Shape(&'a str),
}

impl Term<'_> {
    pub fn hash(self, org: &str) -> i64 {
        let (kind, text) = match self {
            Self::Credential(text) => ("credential", text),
            Self::Chain(text) => ("chain", text),
            Self::Asset(text) => ("asset", text),
            Self::Batch(text) => ("batch", text),
            Self::Reference(text) => ("reference", text),
            Self::Word(text) => ("word", text),
            Self::Shape(text) => ("shape", text),
        };
        name_hash(&[org, kind, text])
    }
}

pub fn of(intent: &Intent, work_key: Option<&str>) -> BTreeSet<i64> {
    let reference = intent.reference.as_deref();
    let searched = reference.map(searchable).unwrap_or_default();
    let batch = work_key.and_then(batch::of_row).map(|name| batch::name_in_keys(&name));
    let shape = intent.action.is_payment().then(|| shape(&intent.lane.chain, intent.action.recipient()));
    let terms = [Term::Credential(&intent.permission.credential), Term::Chain(&intent.lane.chain)]
        .into_iter()
        .chain(intent.action.movements().map(|(asset, _)| Term::Asset(asset)))
        .chain(batch.as_deref().map(Term::Batch))
        .chain(shape.as_deref().map(Term::Shape))
        .chain(reference.map(Term::Reference))
        .chain(words(&searched).map(Term::Word));
    terms.map(|term| term.hash(&intent.org)).collect()
}

/// What people compare of an address: four characters at each end, after those that all addresses begin with.
pub fn shape(chain: &str, address: &str) -> String {
    let start = if address.starts_with("0x") {
        2
    } else {
        address.find('1').filter(|at| (2..=4).contains(at) && address.starts_with(['b', 't'])).map_or(0, |at| at + 2)
    };
    let ends = [address.get(start..start + 4), address.get(address.len().saturating_sub(4)..)];
    format!("{chain} {}", ends.map(Option::unwrap_or_default).concat())
}

/// The text in which a search looks for a part: the reference and the key. Of a row's key, only the batch is a name.
pub fn label(intent: &Intent, work_key: Option<&str>) -> Option<String> {
    let name = work_key.map(|key| batch::of_row(key).unwrap_or_else(|| key.into()));
    let parts: Vec<String> = intent.reference.as_deref().into_iter().chain(name.as_deref()).map(searchable).collect();
    (!parts.is_empty()).then(|| parts.join("\n"))
}

/// PostgreSQL's text cannot hold every control character.
pub fn searchable(text: &str) -> String {
    let kept = text.chars().take(SEARCHED_CHARS).map(|letter| if letter.is_control() { ' ' } else { letter });
    kept.flat_map(char::to_lowercase).collect()
}

pub fn words(searchable: &str) -> impl Iterator<Item = &str> {
    searchable.split(|letter: char| !letter.is_alphanumeric()).filter(|word| !word.is_empty()).take(MAX_WORDS)
}
