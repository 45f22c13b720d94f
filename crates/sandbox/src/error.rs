//! A refusal, as a node would word it.

use alloy_primitives::Bytes;
use serde::Serialize;

/// A JSON-RPC error. The handle's methods fail with the same errors as the calls that they stand for.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub code: i32,
    pub message: String,
    /// What a reverted call returned.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<Bytes>,
}

impl Error {
    pub(crate) fn new(code: i32, message: impl ToString) -> Self {
        Self { code, message: message.to_string(), data: None }
    }

    /// geth gives nearly every refusal the same code.
    pub(crate) fn node(message: impl ToString) -> Self {
        Self::new(-32000, message)
    }
}

pub(crate) type Result<T> = std::result::Result<T, Error>;

/// Returns a node's refusal with the formatted message if the condition holds.
macro_rules! refuse_if {
    ($condition:expr, $($message:tt)+) => {
        if $condition {
            return Err($crate::Error::node(format!($($message)+)));
        }
    };
}
pub(crate) use refuse_if;
