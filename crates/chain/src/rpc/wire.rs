//! JSON-RPC as bytes: writing requests, and telling what a reply means. No I/O.

use std::borrow::Cow;
use std::fmt::Write;
use std::time::Duration;

use reqwest::StatusCode;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

use super::endpoint::Endpoint;
use super::{Call, NodeError, Reply, RpcError};

const DEFAULT_RETRY_AFTER: Duration = Duration::from_secs(1);
const MAX_RETRY_AFTER: Duration = Duration::from_secs(300);
/// Longer error data is dropped.
const MAX_ERROR_DATA_BYTES: usize = 64 << 10;
/// Providers use these for throttling, but nodes use some for other things (Besu: -32005 for too much gas).
const RATE_LIMIT_CODES: [i64; 6] = [-32001, -32005, -32007, -32016, -32029, -32090];
const RATE_LIMIT_PHRASES: [&str; 7] =
    ["rate limit", "usage limit", "quota", "request rate", "too many req", "request limit", "request count"];
const INVALID_REQUEST: i64 = -32600;

pub enum Outcome {
    /// One for each call, in the order asked.
    Replies(Vec<Reply>),
    /// The node takes fewer calls at once: at most this many, as far as can be told.
    BatchRefused(usize),
    /// The batch failed as a whole and the node did not say why. Its size or one of its calls may be the reason.
    BatchFailed,
    /// A gateway turned a lone call away, for its method or for the credentials.
    Forbidden(RpcError),
    Failed(RpcError),
}

#[derive(Deserialize)]
struct Entry<'a> {
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    #[serde(borrow, default, deserialize_with = "even_if_null")]
    result: Option<&'a RawValue>,
    #[serde(borrow)]
    error: Option<ErrorObject<'a>>,
}

#[derive(Deserialize)]
struct ErrorObject<'a> {
    code: i64,
    #[serde(borrow, default)]
    message: Cow<'a, str>,
    #[serde(borrow)]
    data: Option<&'a RawValue>,
}

fn even_if_null<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<&'de RawValue>, D::Error> {
    Deserialize::deserialize(deserializer).map(Some)
}

/// Numbers the calls from `first_id`. A lone call is not put in a batch, which some nodes refuse altogether.
pub fn encode(calls: &[Call], first_id: u64) -> String {
    let (open, close) = if calls.len() == 1 { ("", "") } else { ("[", "]") };
    let mut body = String::with_capacity(calls.iter().map(|call| call.params.len() + 96).sum());
    for (id, Call { method, params, .. }) in (first_id..).zip(calls) {
        let before = if id == first_id { open } else { "," };
        let _ = write!(body, r#"{before}{{"jsonrpc":"2.0","id":{id},"method":"{method}","params":{params}}}"#);
    }
    body + close
}

pub fn rate_limited(retry_after: Option<Duration>) -> RpcError {
    RpcError::RateLimited { retry_after: retry_after.unwrap_or(DEFAULT_RETRY_AFTER).min(MAX_RETRY_AFTER) }
}

/// Whether a gateway spoke, and not the node behind it.
pub fn is_from_gateway(status: StatusCode) -> bool {
    matches!(status.as_u16(), 401..=403 | 502..=504)
}

/// A reply, with what is needed to read it.
pub struct Received<'a> {
    pub endpoint: &'a Endpoint,
    pub calls: &'a [Call],
    pub first_id: u64,
    pub status: StatusCode,
    pub retry_after: Option<Duration>,
    pub body: &'a [u8],
}

impl Received<'_> {
    /// The body counts for more than the status: Bitcoin Core sends its errors with 404 and 500, and gateways
    /// theirs with 403.
    pub fn outcome(&self) -> Outcome {
        let entries = if self.body.trim_ascii_start().starts_with(b"[") {
            serde_json::from_slice(self.body)
        } else {
            serde_json::from_slice(self.body).map(|entry: Entry| vec![entry])
        };
        let is_json_rpc = entries.is_ok();
        let entries = entries.unwrap_or_default();
        if self.is_throttled() {
            let has_results = entries.iter().any(|entry| entry.result.is_some() && self.position(entry).is_some());
            let throttled = || rate_limited(self.retry_after);
            if !has_results {
                return Outcome::Failed(throttled());
            }
            let replies = self.match_up(&entries).into_iter();
            return Outcome::Replies(replies.map(|reply| reply.map_err(|_| throttled())).collect());
        }
        let is_batch = self.calls.len() > 1;
        let first_error = entries.first().and_then(|entry| entry.error.as_ref());
        let about_the_whole = is_batch && entries.len() == 1;
        let has_replies = !about_the_whole && entries.iter().any(|entry| self.position(entry).is_some());
        if !has_replies && first_error.is_some_and(ErrorObject::is_rate_limit) {
            return Outcome::Failed(rate_limited(self.retry_after));
        }
        if is_batch && let Some(limit) = self.batch_limit(&entries) {
            return Outcome::BatchRefused(limit);
        }
        if is_batch && (!has_replies || self.fails_every_call(&entries)) {
            return Outcome::BatchFailed;
        }
        if has_replies && !self.status.is_redirection() {
            return Outcome::Replies(self.match_up(&entries));
        }
        let error = match first_error {
            Some(error) => {
                RpcError::Transport(format!("the request was refused: {}", self.endpoint.scrub(&error.message)))
            }
            None if self.is_forbidden() => RpcError::Transport(format!(
                "HTTP {}: check the provider's credentials, and that its plan allows {}",
                self.status,
                self.calls.first().map_or("the call", Call::method)
            )),
            None if !self.status.is_success() => RpcError::Transport(format!("HTTP {}", self.status)),
            None if is_json_rpc => RpcError::Garbage("it does not answer what was asked".into()),
            None => RpcError::Garbage("it is not JSON-RPC".into()),
        };
        if self.is_forbidden() && !is_batch { Outcome::Forbidden(error) } else { Outcome::Failed(error) }
    }

    fn is_throttled(&self) -> bool {
        self.status == StatusCode::TOO_MANY_REQUESTS
            || (self.status == StatusCode::SERVICE_UNAVAILABLE && self.retry_after.is_some())
    }

    fn is_forbidden(&self) -> bool {
        matches!(self.status.as_u16(), 401..=403)
    }

    /// Whether the errors in a batch's reply are about the batch, though each has the id of a call.
    fn fails_every_call(&self, entries: &[Entry]) -> bool {
        let errors = || entries.iter().filter_map(|entry| entry.error.as_ref());
        let blames_request =
            |error: &&ErrorObject| error.code == INVALID_REQUEST || matches!(self.status.as_u16(), 400 | 413 | 500);
        // geth gives this for every call past its limit on the size of a reply.
        errors().any(|error| error.message == "response too large")
            || errors().filter(|error| !error.is_rate_limit()).filter(blames_request).count() == entries.len()
    }

    /// The limit, if the reply says that the batch is too large.
    fn batch_limit(&self, entries: &[Entry]) -> Option<usize> {
        let asked = self.calls.len();
        let mut errors = entries.iter().filter_map(|entry| entry.error.as_ref());
        let all_refused = entries.len() == 1 || (!self.status.is_success() && errors.clone().count() == entries.len());
        let error =
            errors.next().filter(|error| all_refused && error.message.to_ascii_lowercase().contains("batch"))?;
        let stated = error.message.split(|c: char| !c.is_ascii_digit()).filter_map(|word| word.parse().ok());
        Some(stated.filter(|limit| (1..asked).contains(limit)).max().unwrap_or(asked / 2))
    }

    fn position(&self, entry: &Entry) -> Option<usize> {
        let id: u64 = entry.id?.get().parse().ok()?;
        usize::try_from(id.checked_sub(self.first_id)?).ok().filter(|position| *position < self.calls.len())
    }

    fn match_up(&self, entries: &[Entry]) -> Vec<Reply> {
        let mut replies: Vec<Option<Reply>> = vec![None; self.calls.len()];
        for entry in entries {
            let Some(position) = self.position(entry) else { continue };
            if let (Some(reply), Some(call)) = (replies.get_mut(position), self.calls.get(position)) {
                *reply = Some(if reply.is_none() { self.reply(call, entry) } else { garbage(call, "two replies") });
            }
        }
        let pairs = replies.into_iter().zip(self.calls);
        pairs.map(|(reply, call)| reply.unwrap_or_else(|| garbage(call, "no reply"))).collect()
    }

    fn reply(&self, call: &Call, entry: &Entry) -> Reply {
        match (entry.result, &entry.error) {
            (Some(result), Some(_)) if result.get() != "null" => garbage(call, "both a result and an error"),
            (_, Some(error)) if error.is_rate_limit() => Err(rate_limited(self.retry_after)),
            (_, Some(error)) => Err(RpcError::Node(NodeError {
                code: error.code,
                message: self.endpoint.scrub(&error.message),
                data: error
                    .data
                    .filter(|data| data.get().len() <= MAX_ERROR_DATA_BYTES)
                    .and_then(|data| RawValue::from_string(self.endpoint.redact(data.get())).ok()),
            })),
            (Some(result), None) => match call.shape.map_or(Ok(()), |check| check(result)) {
                Ok(()) => Ok(result.to_owned()),
                Err(error) => garbage(call, &self.endpoint.scrub(&format!("a result of the wrong form ({error})"))),
            },
            (None, None) => garbage(call, "neither a result nor an error"),
        }
    }
}

fn garbage(call: &Call, what: &str) -> Reply {
    Err(RpcError::Garbage(format!("{} got {what}", call.method)))
}

impl ErrorObject<'_> {
    /// The text alone never decides, since a contract chooses the text of its revert.
    fn is_rate_limit(&self) -> bool {
        self.code == 429
            || RATE_LIMIT_CODES.contains(&self.code) && {
                let message = self.message.to_ascii_lowercase();
                message == "limit exceeded" || RATE_LIMIT_PHRASES.iter().any(|phrase| message.contains(phrase))
            }
    }
}
