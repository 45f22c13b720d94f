//! JSON that is held as text. A parsed value takes many times the memory, and a burst holds one for each call.

use serde::{Deserialize, Serialize};
use serde_json::Value;

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(from = "Value", into = "Value")]
pub struct CompactJson(Box<str>);

impl CompactJson {
    pub fn value(&self) -> Value {
        serde_json::from_str(&self.0).unwrap_or_default()
    }

    pub fn text_at(&self, field: &str) -> Option<String> {
        Some(self.value().get(field)?.as_str()?.to_owned())
    }
}

impl From<Value> for CompactJson {
    fn from(value: Value) -> Self {
        Self(value.to_string().into())
    }
}

impl From<CompactJson> for Value {
    fn from(json: CompactJson) -> Self {
        json.value()
    }
}
