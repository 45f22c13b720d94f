//! The Model Context Protocol over HTTP: one JSON-RPC message in, one plain JSON reply out, and no state between.
//!
//! It is written out here because MCP libraries hand a tool its arguments as parsed JSON, in which a large or
//! fractional number has already been rounded to a float. Here arguments stay text until the wire types read them.

mod arguments;
mod origin;
mod tools;

use axum::Json;
use axum::extract::Request;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;
use serde_json::{Value, json};

use self::origin::OwnOrigin;
use crate::http::Shared;
use crate::http::extract::{MAX_BODY_BYTES, WriteHeaders, check_depth, read_body};
use crate::refusal::Refusal;
use crate::service::Caller;

/// The version that has no `initialize`: each request names it in a header.
const STATELESS_VERSION: &str = "2026-07-28";
/// Newest first.
const HANDSHAKE_VERSIONS: [&str; 4] = ["2025-11-25", "2025-06-18", "2025-03-26", "2024-11-05"];

const PARSE_ERROR: i32 = -32_700;
const INVALID_REQUEST: i32 = -32_600;
const METHOD_NOT_FOUND: i32 = -32_601;
const INVALID_PARAMS: i32 = -32_602;
const HEADER_MISMATCH: i32 = -32_020;
const UNSUPPORTED_VERSION: i32 = -32_022;

#[derive(Deserialize)]
struct Message<'a> {
    jsonrpc: String,
    #[serde(borrow)]
    id: Option<&'a RawValue>,
    method: String,
    #[serde(borrow)]
    params: Option<Params<'a>>,
}

/// What any of the methods reads.
#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Params<'a> {
    protocol_version: Option<String>,
    name: Option<String>,
    #[serde(borrow)]
    arguments: Option<&'a RawValue>,
}

#[derive(Serialize)]
struct Reply<'a> {
    jsonrpc: &'static str,
    id: Option<&'a RawValue>,
    #[serde(flatten)]
    answer: Answer,
}

#[derive(Serialize)]
#[serde(rename_all = "lowercase")]
enum Answer {
    Result(Value),
    Error(Value),
}

fn reply(status: StatusCode, id: Option<&RawValue>, answer: Answer) -> Response {
    (status, Json(Reply { jsonrpc: "2.0", id, answer })).into_response()
}

fn error(code: i32, message: impl Into<String>) -> Answer {
    Answer::Error(json!({ "code": code, "message": message.into() }))
}

pub(crate) async fn post(
    service: Shared,
    _: OwnOrigin,
    caller: Caller,
    WriteHeaders { arrival, .. }: WriteHeaders,
    mut request: Request,
) -> Result<Response, Refusal> {
    let headers = std::mem::take(request.headers_mut());
    let body = read_body(request, MAX_BODY_BYTES).await?;
    let message = match parse(&body) {
        Ok(message) => message,
        Err(answer) => return Ok(reply(StatusCode::BAD_REQUEST, None, answer)),
    };
    let id = message.id;
    let method = message.method.as_str();
    let params = message.params.unwrap_or_default();
    // A notification is never acted on: its sender would not learn the execution's id.
    if id.is_none() {
        return Ok(StatusCode::ACCEPTED.into_response());
    }
    if method == "initialize" {
        // Some clients insist on a session. Nothing is kept under it, so any instance takes the next request.
        let session = [("mcp-session-id", uuid::Uuid::new_v4().to_string())];
        return Ok((session, reply(StatusCode::OK, id, Answer::Result(initialized(&params)))).into_response());
    }
    let stateless = match check_headers(&headers, method, &params) {
        Ok(stateless) => stateless,
        Err(answer) => return Ok(reply(StatusCode::BAD_REQUEST, id, answer)),
    };
    let mut result = match method {
        "ping" => json!({}),
        "server/discover" => discovered(),
        "tools/list" if stateless => json!({ "tools": tools::listed(), "ttlMs": 0, "cacheScope": "private" }),
        "tools/list" => json!({ "tools": tools::listed() }),
        "tools/call" => {
            let Some(tool) = params.name.as_deref().and_then(tools::named) else {
                return Ok(reply(StatusCode::OK, id, error(INVALID_PARAMS, "Unknown tool: tools/list names them")));
            };
            let outcome = tool.call(&service, &caller, params.arguments.map_or("{}", RawValue::get), arrival).await;
            let (is_error, Ok(text) | Err(text)) = (outcome.is_err(), outcome);
            json!({ "content": [{ "type": "text", "text": text }], "isError": is_error })
        }
        _ => {
            let status = if stateless { StatusCode::NOT_FOUND } else { StatusCode::OK };
            return Ok(reply(status, id, error(METHOD_NOT_FOUND, "Method not found")));
        }
    };
    if stateless {
        result["resultType"] = "complete".into();
    }
    Ok(reply(StatusCode::OK, id, Answer::Result(result)))
}

fn parse(body: &[u8]) -> Result<Message<'_>, Answer> {
    if body.trim_ascii_start().starts_with(b"[") {
        return Err(error(INVALID_REQUEST, "Batches are not taken: send one message a request"));
    }
    check_depth(body).map_err(|why| error(PARSE_ERROR, why))?;
    let message: Message = serde_json::from_slice(body)
        .map_err(|why| error(if why.is_data() { INVALID_REQUEST } else { PARSE_ERROR }, why.to_string()))?;
    if message.jsonrpc == "2.0" { Ok(message) } else { Err(error(INVALID_REQUEST, "jsonrpc must be \"2.0\"")) }
}

/// Whether the request speaks [`STATELESS_VERSION`].
fn check_headers(headers: &HeaderMap, method: &str, params: &Params) -> Result<bool, Answer> {
    // A gateway may have allowed the request because of these headers, so they must match the body.
    for (header, in_body) in [("mcp-method", Some(method)), ("mcp-name", params.name.as_deref())] {
        if in_body.is_some_and(|in_body| headers.get_all(header).iter().any(|value| value != in_body)) {
            return Err(error(HEADER_MISMATCH, format!("The {header} header does not match the body")));
        }
    }
    match headers.get("mcp-protocol-version").map(|version| version.to_str().unwrap_or_default()) {
        Some(STATELESS_VERSION) => Ok(true),
        Some(version) if !HANDSHAKE_VERSIONS.contains(&version) => Err(Answer::Error(json!({
            "code": UNSUPPORTED_VERSION,
            "message": "Unsupported protocol version",
            "data": { "requested": version, "supported": versions() },
        }))),
        _ => Ok(false),
    }
}

fn versions() -> Vec<&'static str> {
    [STATELESS_VERSION].into_iter().chain(HANDSHAKE_VERSIONS).collect()
}

fn server_info() -> Value {
    json!({ "name": "sendonce", "version": env!("CARGO_PKG_VERSION") })
}

fn initialized(params: &Params) -> Value {
    let asked = params.protocol_version.as_deref().filter(|asked| HANDSHAKE_VERSIONS.contains(asked));
    json!({
        "protocolVersion": asked.unwrap_or(HANDSHAKE_VERSIONS[0]),
        "capabilities": { "tools": {} },
        "serverInfo": server_info(),
        "instructions": tools::INSTRUCTIONS,
    })
}

fn discovered() -> Value {
    json!({
        "supportedVersions": versions(),
        "capabilities": { "tools": {} },
        "instructions": tools::INSTRUCTIONS,
        "ttlMs": 0,
        "cacheScope": "private",
        "_meta": { "io.modelcontextprotocol/serverInfo": server_info() },
    })
}
