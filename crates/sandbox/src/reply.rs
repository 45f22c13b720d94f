//! What a caller gets back for one request.

use serde_json::{Value, json};

use crate::Error;
use crate::error::Result;

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Reply {
    Http {
        status: u16,
        /// The `Retry-After` header.
        retry_after_secs: Option<u64>,
        body: String,
    },
    /// Status 200, and a body that never ends.
    Endless,
    /// The connection breaks. The request may or may not have been served.
    Broken,
}

impl Reply {
    pub(crate) fn new(status: u16, body: impl ToString) -> Self {
        Self::Http { status, retry_after_secs: None, body: body.to_string() }
    }

    pub(crate) fn ok(body: impl ToString) -> Self {
        Self::new(200, body)
    }

    /// One error for the whole request.
    pub(crate) fn error(status: u16, error: Error) -> Self {
        Self::new(status, envelope(&Value::Null, Err(error)))
    }
}

pub(crate) fn envelope(id: &Value, result: Result<Value>) -> Value {
    let mut json = json!({"jsonrpc": "2.0", "id": id});
    match result {
        Ok(result) => json["result"] = result,
        Err(error) => json["error"] = json!(error),
    }
    json
}
