//! `mcp`: serves a host that speaks MCP on standard input and output, by passing each message to the server.

use std::io::BufRead;

use anyhow::Result;
use futures_util::{StreamExt, TryStreamExt, stream};
use sendonce_client::Error;
use serde::Deserialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::mpsc;

use crate::session::Session;

/// A write may wait long for its outcome, and must not hold up the messages behind it.
const CONCURRENT_MESSAGES: usize = 64;
/// One byte past what the server takes, so that it refuses a longer message.
const MAX_MESSAGE_BYTES: u64 = (1 << 20) + 1;
const INTERNAL_ERROR: i32 = -32_603;

/// All that is read of a message. The rest stays text, so that no amount is rounded on its way.
#[derive(Default, Deserialize)]
struct Head {
    id: Option<Box<RawValue>>,
    #[serde(default)]
    params: Params,
}

#[derive(Default, Deserialize)]
struct Params {
    #[serde(rename = "_meta", default)]
    meta: Value,
}

/// It ends when the host has closed standard input, and every message has been answered.
pub async fn run(session: &Session) -> Result<()> {
    let (sender, mut messages) = mpsc::channel(1);
    std::thread::spawn(move || {
        while let Some(message) = read_line(&mut std::io::stdin().lock())
            && sender.blocking_send(message).is_ok()
        {}
    });
    stream::poll_fn(|context| messages.poll_recv(context))
        .filter(|message| std::future::ready(!message.trim_ascii().is_empty()))
        .map(Ok)
        .try_for_each_concurrent(CONCURRENT_MESSAGES, |message| pass_on(message, session))
        .await
}

fn read_line(input: &mut impl BufRead) -> Option<Vec<u8>> {
    let mut line = Vec::new();
    std::io::Read::take(&mut *input, MAX_MESSAGE_BYTES).read_until(b'\n', &mut line).ok().filter(|read| *read > 0)?;
    if !line.ends_with(b"\n") {
        input.skip_until(b'\n').ok()?;
    }
    Some(line)
}

async fn pass_on(message: Vec<u8>, Session { client, terminal }: &Session) -> Result<()> {
    let head = serde_json::from_slice::<Head>(&message).ok();
    let is_notification = head.as_ref().is_some_and(|head| head.id.is_none());
    let Head { id, params } = head.unwrap_or_default();
    let version = params.meta["io.modelcontextprotocol/protocolVersion"].as_str();
    let mut reply = match client.mcp(message, version).await {
        _ if is_notification => return Ok(()),
        Ok(reply) => reply,
        Err(error) => {
            let id = id.as_deref().map_or("null", RawValue::get);
            let error = json!({ "code": INTERNAL_ERROR, "message": explain(&error) });
            format!(r#"{{"jsonrpc":"2.0","id":{id},"error":{error}}}"#).into()
        }
    };
    reply.push(b'\n');
    terminal.write(&reply)
}

fn explain(error: &Error) -> String {
    format!("{error}. An error does not mean that nothing was paid: repeat a write only with the same idempotency_key.")
}
