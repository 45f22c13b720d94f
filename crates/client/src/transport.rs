//! Sends one request, and repeats the same bytes through temporary faults.

use std::time::Duration;

use reqwest::header::{AUTHORIZATION, HeaderMap, RETRY_AFTER};
use reqwest::{Method, RequestBuilder};
use tokio::time::{Instant, sleep, timeout};

use crate::classify::{decode, decode_execution};
use crate::wire::Execution;
use crate::{Client, Error, host};

const FIRST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_PAUSE: Duration = Duration::from_secs(10);
/// A longer `Retry-After` is cut to this, so that a server cannot stall the client.
const LONGEST_RETRY_AFTER: Duration = Duration::from_secs(120);
/// A try that starts just before the deadline still gets this long.
const SHORTEST_TRY: Duration = Duration::from_secs(2);
/// Each silence doubles the time that the next try gets, up to this.
const LONGEST_DOUBLED_TRY: Duration = Duration::from_secs(120);
/// The rows of the largest sheet fit.
const MAX_REPLY_BYTES: usize = 256 << 20;
/// A shorter key is no secret, and could be any word of a refusal.
const MIN_SECRET_BYTES: usize = 12;

pub(crate) struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    pub body: Vec<u8>,
}

impl Reply {
    pub fn decode<T: serde::de::DeserializeOwned>(&self) -> Result<T, Error> {
        decode(self.status, &self.body)
    }

    pub fn execution(&self) -> Result<Execution, Error> {
        let execution = decode_execution(self.status, &self.body)?;
        let poll_interval_hint = execution.poll_interval_hint.or_else(|| self.number_in_header("x-poll-interval-hint"));
        Ok(Execution { poll_interval_hint, ..execution })
    }

    fn number_in_header(&self, name: &str) -> Option<u64> {
        self.headers.get(name)?.to_str().ok()?.trim().parse().ok()
    }
}

/// The last try of a call, and what the tries before it may have done.
pub(crate) struct Exchange {
    pub last: Result<Reply, Error>,
    pub earlier_try_may_have_been_accepted: bool,
}

/// Pauses that double, with jitter so that many clients do not come back together.
pub(crate) struct Backoff(Duration);

impl Backoff {
    pub fn new() -> Self {
        Self(FIRST_PAUSE)
    }

    pub fn next_pause(&mut self) -> Duration {
        let pause = self.0 * fastrand::u32(75..=100) / 100;
        self.0 = LONGEST_PAUSE.min(self.0 * 2);
        pause
    }
}

impl Client {
    pub(crate) fn request(&self, method: Method, path: &[&str]) -> Result<RequestBuilder, Error> {
        Ok(self.http.request(method, host::join(&self.base, path)?).headers(HeaderMap::clone(&self.headers)))
    }

    /// `hold` is how long the server may keep the reply back on purpose.
    pub(crate) async fn exchange(&self, request: RequestBuilder, hold: Duration) -> Exchange {
        let started = Instant::now();
        let mut backoff = Backoff::new();
        let mut limit = self.silence.saturating_add(hold);
        let mut earlier_try_may_have_been_accepted = false;
        loop {
            let last = self.try_once(&request, limit.min(self.time_left().max(SHORTEST_TRY))).await;
            let (refusal, retry_after) = match &last {
                Ok(reply) if reply.status >= 400 => {
                    (Some(Error::from_reply(reply.status, &reply.body)), reply.number_in_header(RETRY_AFTER.as_str()))
                }
                _ => (None, None),
            };
            let fault = refusal.as_ref().or(last.as_ref().err()).filter(|fault| fault.is_temporary());
            let asked_pause = Duration::from_secs(retry_after.unwrap_or(0)).min(LONGEST_RETRY_AFTER);
            let time_left = self.time_left().min(self.patience.saturating_sub(started.elapsed()));
            let Some(fault) = fault.filter(|_| asked_pause < time_left) else {
                return Exchange { last, earlier_try_may_have_been_accepted };
            };
            earlier_try_may_have_been_accepted |= fault.may_have_been_accepted();
            if matches!(fault, Error::NoAnswer(_)) {
                limit = limit.max(limit.saturating_mul(2).min(LONGEST_DOUBLED_TRY));
            }
            if let Some(observer) = &self.on_retry {
                observer(fault);
            }
            sleep(backoff.next_pause().max(asked_pause).min(time_left)).await;
        }
    }

    async fn try_once(&self, request: &RequestBuilder, limit: Duration) -> Result<Reply, Error> {
        let request = request.try_clone().ok_or_else(|| Error::Invalid("the request cannot be built".into()))?;
        let read_reply = async {
            let mut response = request.send().await.map_err(|error| self.transport_error(error))?;
            let mut body = Vec::new();
            while let Some(chunk) = response.chunk().await.map_err(|error| self.transport_error(error))? {
                if body.len() + chunk.len() > MAX_REPLY_BYTES {
                    return Err(Error::Malformed(format!("it is longer than {MAX_REPLY_BYTES} bytes")));
                }
                body.extend_from_slice(&chunk);
            }
            let body = if response.status().is_success() { body } else { self.without_key(body) };
            Ok(Reply { status: response.status().as_u16(), headers: std::mem::take(response.headers_mut()), body })
        };
        let silent = |_| Err(Error::NoAnswer(format!("{} in {} s", self.origin(), limit.as_secs())));
        timeout(limit, read_reply).await.unwrap_or_else(silent)
    }

    /// A refusal may quote the credential, and its text goes on into logs, statuses and journals.
    fn without_key(&self, body: Vec<u8>) -> Vec<u8> {
        let key = self.headers.get(AUTHORIZATION).and_then(|value| value.to_str().ok()?.strip_prefix("Bearer "));
        match key.filter(|key| key.len() >= MIN_SECRET_BYTES) {
            Some(key) => String::from_utf8_lossy(&body).replace(key, "[redacted]").into(),
            None => body,
        }
    }

    fn transport_error(&self, error: reqwest::Error) -> Error {
        let error = error.without_url();
        let mut root: &dyn std::error::Error = &error;
        while let Some(source) = root.source() {
            root = source;
        }
        let description = format!("{}: {root}", self.origin());
        if error.is_connect() { Error::Unreachable(description) } else { Error::NoAnswer(description) }
    }

    fn origin(&self) -> String {
        self.base.origin().ascii_serialization()
    }
}
