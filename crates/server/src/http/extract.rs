//! Reads the parts of a request, with refusals that name what is wrong.

use std::sync::Arc;
use std::time::Duration;

use axum::body::BodyDataStream;
use axum::extract::{FromRequest, FromRequestParts, Request};
use axum::http::request::Parts;
use axum::http::{HeaderMap, header};
use futures_util::StreamExt;
use serde::de::DeserializeOwned;

use super::connections::{BODY_BUDGET_BYTES, Connection};
use crate::refusal::{Refusal, RefusalKind};
use crate::service::{Arrival, Caller, Service};

pub const MAX_BODY_BYTES: usize = 1 << 20;
/// The deepest ABI that is taken fits with room to spare.
const MAX_JSON_DEPTH: usize = 64;
const BODY_WITHIN: Duration = Duration::from_secs(15);
const FILE_WITHIN: Duration = Duration::from_secs(120);
const KEY_HEADER: &str = "Idempotency-Key";

pub fn bearer(headers: &HeaderMap) -> Option<&str> {
    let (scheme, secret) = headers.get(header::AUTHORIZATION)?.to_str().ok()?.split_once(' ')?;
    scheme.eq_ignore_ascii_case("bearer").then_some(secret.trim())
}

impl FromRequestParts<Arc<Service>> for Caller {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, service: &Arc<Service>) -> Result<Self, Refusal> {
        service.authenticate(bearer(&parts.headers)).await
    }
}

/// The headers that a write reads. They are taken before the body is, so the wait includes the time that it takes.
pub struct WriteHeaders {
    pub key: Option<String>,
    pub arrival: Arrival,
}

impl<S: Sync> FromRequestParts<S> for WriteHeaders {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        // `?simulate=true` must not be mistaken for a dry run, and then move money.
        if parts.uri.query().is_some_and(|query| !query.is_empty() && !query.eq_ignore_ascii_case("simulate=false")) {
            let error = "This route takes no query parameters. For a dry run, put \"simulate\": true in the body";
            return Err(Refusal::new(RefusalKind::Invalid, "unsupported_param", error));
        }
        let mut keys = parts.headers.get_all(KEY_HEADER).iter().map(|value| std::str::from_utf8(value.as_bytes()));
        let key = match (keys.next(), keys.next()) {
            (None, _) => None,
            (Some(Ok(key)), None) => Some(bare_key(key)),
            _ => return Err(Refusal::invalid(KEY_HEADER, "must be given once, as text")),
        };
        Ok(Self { key, arrival: Arrival::now(preferred_wait(&parts.headers)) })
    }
}

/// The IETF draft writes the key as a quoted string, and KeeperHub's clients write it bare.
pub fn bare_key(key: &str) -> String {
    serde_json::from_str(key).unwrap_or_else(|_| key.trim().into())
}

/// A preference that is not understood is ignored, as RFC 7240 asks.
fn preferred_wait(headers: &HeaderMap) -> Option<Duration> {
    let values = headers.get_all("prefer").iter().filter_map(|value| value.to_str().ok());
    let mut wait = None;
    for preference in values.flat_map(|value| value.split([',', ';'])) {
        let (name, value) = preference.split_once('=').unwrap_or((preference, ""));
        if name.trim().eq_ignore_ascii_case("wait") {
            wait = value.trim().trim_matches('"').parse().ok().map(Duration::from_secs).or(wait);
        } else if name.trim().eq_ignore_ascii_case("respond-async") {
            wait.get_or_insert(Duration::ZERO);
        }
    }
    wait
}

pub async fn read_body(request: Request, max_bytes: usize) -> Result<Vec<u8>, Refusal> {
    let connection = request.extensions().get::<Arc<Connection>>().cloned();
    let chunks = request.into_body().into_data_stream();
    if let Some(connection) = &connection {
        connection.mark_idle();
    }
    let within = if max_bytes > MAX_BODY_BYTES { FILE_WITHIN } else { BODY_WITHIN };
    let body = tokio::time::timeout(within, collect(chunks, max_bytes, connection.as_deref())).await;
    if let Some(connection) = &connection {
        connection.mark_busy();
    }
    body.unwrap_or_else(|_| {
        let error = format!("The body did not arrive within the limit of {} seconds", within.as_secs());
        Err(Refusal::new(RefusalKind::BodyTooSlow, "body_too_slow", error))
    })
}

/// A body that is over the budget is still read to its end, or its sender might never see the refusal.
async fn collect(
    mut chunks: BodyDataStream,
    max_bytes: usize,
    connection: Option<&Connection>,
) -> Result<Vec<u8>, Refusal> {
    let mut kept = Some(Vec::new());
    let mut size = 0;
    while let Some(chunk) = chunks.next().await {
        let Some(chunk) = chunk.ok().filter(|chunk| size + chunk.len() <= max_bytes) else {
            let error = format!("The body was cut short, or is over the limit of {max_bytes} bytes");
            return Err(Refusal::new(RefusalKind::BodyTooLarge, "body_too_large", error));
        };
        size += chunk.len();
        kept = kept.filter(|_| connection.is_none_or(|connection| connection.hold_body(size)));
        if let Some(kept) = &mut kept {
            kept.extend_from_slice(&chunk);
        }
    }
    kept.ok_or_else(|| {
        let error = format!(
            "Large requests in progress are at their limit of {BODY_BUDGET_BYTES} bytes. Try again under the same key"
        );
        Refusal::unavailable("overloaded", error)
    })
}

/// The JSON parser limits the depth only of what it parses, and much of a request is kept as raw text.
pub fn check_depth(json: &[u8]) -> Result<(), String> {
    let mut bytes = json.iter();
    let mut depth = 0_usize;
    let mut in_string = false;
    while let Some(byte) = bytes.next() {
        match (byte, in_string) {
            (b'"', _) => in_string = !in_string,
            (b'\\', true) => _ = bytes.next(),
            (b'[' | b'{', false) if depth == MAX_JSON_DEPTH => {
                return Err(format!("It nests past the limit of {MAX_JSON_DEPTH} levels."));
            }
            (b'[' | b'{', false) => depth += 1,
            (b']' | b'}', false) => depth = depth.saturating_sub(1),
            _ => {}
        }
    }
    Ok(())
}

/// A JSON object, whatever the content type says. No body at all counts as an empty one.
pub struct Body<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequest<S> for Body<T> {
    type Rejection = Refusal;

    async fn from_request(request: Request, _: &S) -> Result<Self, Refusal> {
        let bytes = read_body(request, MAX_BODY_BYTES).await?;
        parse_object(if bytes.is_empty() { b"{}" } else { &bytes }).map(Self)
    }
}

pub fn parse_object<T: DeserializeOwned>(json: &[u8]) -> Result<T, Refusal> {
    let malformed = |details: String| {
        let mut refusal = Refusal::new(RefusalKind::Invalid, "invalid_json", "Invalid JSON body").at("body");
        refusal.body.details = Some(details);
        refusal
    };
    // Serde would fill a struct from an array, by position.
    if !json.trim_ascii_start().starts_with(b"{") {
        return Err(malformed("It must be a JSON object.".into()));
    }
    check_depth(json).map_err(malformed)?;
    let mut deserializer = serde_json::Deserializer::from_slice(json);
    let value = serde_path_to_error::deserialize(&mut deserializer).map_err(|error| {
        if !error.inner().is_data() {
            return malformed(error.inner().to_string());
        }
        let path = error.path().to_string();
        let message = error.inner().to_string();
        let message = message.rsplit_once(" at line ").map_or(message.as_str(), |(message, _)| message);
        // These errors are the enclosing object's, so their path stops short of the field.
        let named = ["missing field `", "duplicate field `"]
            .iter()
            .find_map(|start| message.strip_prefix(start)?.strip_suffix('`'));
        match (named, path.as_str()) {
            (Some(field), ".") => Refusal::invalid(field, message),
            (Some(field), parent) => Refusal::invalid(&format!("{parent}.{field}"), message),
            (None, field) => Refusal::invalid(field, message),
        }
    })?;
    deserializer.end().map_err(|error| malformed(error.to_string()))?;
    Ok(value)
}

/// Parameters from the path. If they cannot be parsed, the answer is 404.
pub struct PathParams<T>(pub T);

impl<T: DeserializeOwned + Send, S: Send + Sync> FromRequestParts<S> for PathParams<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, state: &S) -> Result<Self, Refusal> {
        let path = axum::extract::Path::from_request_parts(parts, state).await;
        path.map(|path| Self(path.0)).map_err(|_| Refusal::not_found("Route"))
    }
}

pub struct Query<T>(pub T);

impl<T: DeserializeOwned, S: Sync> FromRequestParts<S> for Query<T> {
    type Rejection = Refusal;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Refusal> {
        let given = url::form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes())
            .filter(|(_, value)| !value.is_empty());
        let query = url::form_urlencoded::Serializer::new(String::new()).extend_pairs(given).finish();
        let deserializer = serde_urlencoded::Deserializer::new(url::form_urlencoded::parse(query.as_bytes()));
        serde_path_to_error::deserialize(deserializer)
            .map(Self)
            .map_err(|error| Refusal::invalid(&error.path().to_string(), error.inner()))
    }
}
