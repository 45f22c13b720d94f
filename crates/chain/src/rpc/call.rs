use std::ops::Deref;
use std::sync::Arc;
use std::time::Duration;

use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use super::RpcError;
use super::error::shorten;

/// What became of one call. A `null` result is `Ok`.
pub type Reply = Result<Box<RawValue>, RpcError>;

/// A [`Reply`] that several callers hold.
pub type SharedReply = Result<Arc<RawValue>, RpcError>;

type ShapeCheck = fn(&RawValue) -> serde_json::Result<()>;

/// Whose calls go first when a provider cannot take them all at once. None starves.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Priority {
    /// Sending and confirming what has been accepted.
    #[default]
    Work,
    /// Checking a new request.
    Request,
    /// Reading a wallet's past, and audits.
    History,
}

/// A method with its parameters, serialised once and cheap to clone.
#[derive(Clone, Debug)]
pub struct Call {
    pub(super) method: &'static str,
    pub(super) params: Arc<str>,
    pub(super) shape: Option<ShapeCheck>,
    pub(super) is_optional: bool,
    pub(super) timeout: Option<Duration>,
}

impl Call {
    /// `params` is a tuple or an array, such as `(address, "latest")` or `[hash]`, or `()` for none.
    pub fn new(method: &'static str, params: impl Serialize) -> Self {
        let params = match serde_json::to_string(&params) {
            Ok(json) if json == "null" => "[]".into(),
            Ok(json) => json.into(),
            // Only a map whose keys are not text gets here. No node takes this for parameters.
            Err(_) => "false".into(),
        };
        Self { method, params, shape: None, is_optional: false, timeout: None }
    }

    /// Makes a result that is not a `T` count as garbage, so that its provider is rested and another is asked.
    /// This costs one more parse of the result.
    #[must_use]
    pub fn expecting<T: DeserializeOwned>(mut self) -> Self {
        self.shape = Some(|result| serde_json::from_str::<T>(result.get()).map(drop));
        self
    }

    /// Marks a call that has a fallback and may cost more than the provider's plan ever allows. When it is throttled
    /// it soon ends as [`RpcError::RateLimited`], and does not lower the learnt rate.
    #[must_use]
    pub fn optional(mut self) -> Self {
        self.is_optional = true;
        self
    }

    /// Gives a call that is slow by nature longer than the provider's [`Limits::timeout`](super::Limits).
    #[must_use]
    pub fn with_timeout(mut self, timeout: Duration) -> Self {
        self.timeout = Some(timeout);
        self
    }

    pub fn method(&self) -> &'static str {
        self.method
    }
}

/// Reads a [`Reply`] or a [`SharedReply`] as a `T`. Use an `Option` where the result may be `null`.
pub fn decode<'a, T: Deserialize<'a>>(
    reply: &'a Result<impl Deref<Target = RawValue>, RpcError>,
) -> Result<T, RpcError> {
    let result = reply.as_ref().map_err(RpcError::clone)?;
    serde_json::from_str(result.get()).map_err(|error| misshapen::<T>(&error))
}

/// Leaves out the parser's own message, which quotes the node and so could hold a secret.
fn misshapen<T>(error: &serde_json::Error) -> RpcError {
    let expected = std::any::type_name::<T>();
    RpcError::Garbage(shorten(&format!("the result is not a {expected} (column {})", error.column())))
}

/// The reply to a batch of one.
pub fn only(mut replies: Vec<Reply>) -> Reply {
    replies.pop().unwrap_or_else(|| Err(RpcError::Garbage("the call got no reply".into())))
}

pub fn is_answer(reply: &Reply) -> bool {
    !reply.as_ref().is_err_and(RpcError::is_no_answer)
}
