//! Values that keep the text they were written in, so that no JSON number passes through a float.

use std::fmt;

use serde::de::Error;
use serde::{Deserialize, Deserializer, Serialize};
use serde_json::value::RawValue;
use utoipa::openapi::RefOr;
use utoipa::openapi::schema::{ObjectBuilder, Schema, SchemaType, Type};
use utoipa::{PartialSchema, ToSchema};

/// A JSON string or number, as its literal text: `"0.1"` and `0.1` both give `0.1`. Always written as a string.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct Literal(String);

/// JSON, or JSON inside a string, as its raw text: `"[1]"` and `[1]` both give `[1]`. Always written as a string.
///
/// The content of a string is not checked here: whoever parses it can name the field in the error.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
pub struct EmbeddedJson(String);

macro_rules! exact_text {
    ($name:ident, starts_with: $first:pat, expected: $expected:literal, types: $types:expr) => {
        impl $name {
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<String> for $name {
            fn from(text: String) -> Self {
                Self(text)
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.to_owned())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                self.0.fmt(formatter)
            }
        }

        impl<'de> Deserialize<'de> for $name {
            fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
                let raw = Box::<RawValue>::deserialize(deserializer)?;
                match raw.get().bytes().next() {
                    Some(b'"') => serde_json::from_str(raw.get()).map(Self).map_err(D::Error::custom),
                    Some($first) => Ok(Self(raw.get().to_owned())),
                    _ => Err(D::Error::custom(concat!("expected ", $expected))),
                }
            }
        }

        impl PartialSchema for $name {
            fn schema() -> RefOr<Schema> {
                ObjectBuilder::new()
                    .schema_type(SchemaType::from_iter($types))
                    .description(Some(concat!("Read exactly as written: ", $expected, ".")))
                    .into()
            }
        }

        impl ToSchema for $name {}
    };
}

exact_text!(
    Literal,
    starts_with: b'-' | b'0'..=b'9',
    expected: "a string or a number",
    types: [Type::String, Type::Number]
);
exact_text!(
    EmbeddedJson,
    starts_with: b'[' | b'{',
    expected: "a JSON array or object, or a string that holds one",
    types: [Type::String, Type::Array, Type::Object]
);

impl From<u64> for Literal {
    fn from(number: u64) -> Self {
        Self(number.to_string())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_number_keeps_every_digit() {
        for json in ["0.100000000000000001", r#""0.100000000000000001""#] {
            assert_eq!(serde_json::from_str::<Literal>(json).unwrap().as_str(), "0.100000000000000001");
        }
    }

    #[test]
    fn embedded_json_is_the_same_bare_or_in_a_string() {
        for json in ["[100000000000000000001]", r#""[100000000000000000001]""#] {
            assert_eq!(serde_json::from_str::<EmbeddedJson>(json).unwrap().as_str(), "[100000000000000000001]");
        }
    }

    #[test]
    fn other_kinds_of_value_are_refused() {
        assert!(serde_json::from_str::<Literal>("[1]").is_err());
        assert!(serde_json::from_str::<Literal>("true").is_err());
        assert!(serde_json::from_str::<EmbeddedJson>("1").is_err());
    }
}
