use std::time::Duration;

use serde_json::value::RawValue;

/// The most characters kept of any text that came from outside.
const MAX_TEXT_CHARS: usize = 400;

/// Why a call has no result. Its text holds no part of the provider's URL.
#[derive(Clone, Debug, thiserror::Error)]
pub enum RpcError {
    /// The node answered this very call with an error. Every other variant is no answer.
    #[error(transparent)]
    Node(NodeError),
    #[error("no answer: {0}")]
    Transport(String),
    #[error("no answer in time")]
    Timeout,
    #[error("unusable reply: {0}")]
    Garbage(String),
    #[error("the provider's rate limit was reached; try again in {} s", .retry_after.as_secs().max(1))]
    RateLimited { retry_after: Duration },
    /// The call was not sent, because the provider is resting or serves another chain.
    #[error("not asked: {0}")]
    Unavailable(String),
}

impl RpcError {
    /// The node's own error, or `None` if there was no answer.
    pub fn node(&self) -> Option<&NodeError> {
        match self {
            Self::Node(error) => Some(error),
            _ => None,
        }
    }

    pub fn is_no_answer(&self) -> bool {
        self.node().is_none()
    }
}

/// A JSON-RPC error object.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{message} (code {code})")]
pub struct NodeError {
    pub code: i64,
    pub message: String,
    pub data: Option<Box<RawValue>>,
}

/// A URL that cannot name a provider. The text does not repeat the URL.
#[derive(Clone, Debug, thiserror::Error)]
#[error("{0}")]
pub struct InvalidUrl(pub(super) String);

/// Cuts outside text to one bounded line.
pub fn shorten(text: &str) -> String {
    text.chars().take(MAX_TEXT_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}
