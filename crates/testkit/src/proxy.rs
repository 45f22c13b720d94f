//! A JSON-RPC proxy over HTTP that lies, loses and stalls on demand, in front of an EVM or a Bitcoin node.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alloy_consensus::{Transaction, TxEnvelope};
use alloy_eips::Decodable2718;
use axum::body::Bytes;
use axum::http::header::CONTENT_TYPE;
use axum::http::{Request, Response, StatusCode};
use parking_lot::Mutex;
use reqwest::Url;
use serde_json::value::RawValue;
use serde_json::{Value, json};
use tokio::sync::watch;

use crate::http::{self, Listener};

/// One call, alone or from a batch.
pub struct Call {
    pub method: String,
    pub params: Value,
    id: Value,
}

impl Call {
    /// The gas limit of the EVM transaction that it broadcasts.
    pub fn gas_limit(&self) -> Option<u64> {
        let raw: alloy_primitives::Bytes = self.params[0].as_str()?.parse().ok()?;
        Some(TxEnvelope::decode_2718_exact(&raw).ok()?.gas_limit())
    }

    /// Whether it broadcasts a transaction, on either kind of chain.
    pub fn is_send(&self) -> bool {
        matches!(self.method.as_str(), "eth_sendRawTransaction" | "eth_sendRawTransactionSync" | "sendrawtransaction")
    }
}

/// What the proxy says in place of the node.
#[derive(Clone)]
pub enum Answer {
    Result(Value),
    Error(i64, String),
}

impl Answer {
    /// An error with the code that geth gives to most.
    pub fn error(message: &str) -> Self {
        Self::Error(-32_000, message.into())
    }

    fn reply_to(&self, call: &Call) -> String {
        let reply = match self {
            Self::Result(result) => json!({ "jsonrpc": "2.0", "id": call.id, "result": result }),
            Self::Error(code, message) => {
                json!({ "jsonrpc": "2.0", "id": call.id, "error": { "code": code, "message": message } })
            }
        };
        reply.to_string()
    }
}

/// What happens to one call. Dropping and holding befall the whole batch that the call is in.
pub enum Action {
    Forward,
    /// The node never sees the call.
    Answer(Answer),
    ForwardThenAnswer(Answer),
    /// Closes the connection in place of the reply.
    ForwardThenDrop,
    /// Keeps the reply back until [`Proxy::release`].
    ForwardThenHold,
    /// Changes the node's result. An error passes as it is.
    Rewrite(Box<dyn FnOnce(Value) -> Value + Send>),
}

impl Action {
    pub fn rewrite(change: impl FnOnce(Value) -> Value + Send + 'static) -> Self {
        Self::Rewrite(Box::new(change))
    }
}

/// What happens to every request, before the rule sees its calls.
#[derive(Clone)]
pub enum Fault {
    /// Closes the connection.
    Down,
    Delay(Duration),
    /// Keeps the request from the node until [`Proxy::release`].
    Stall,
    /// Answers with this HTTP status and body.
    Respond(u16, String),
}

type Rule = Box<dyn FnMut(&Call) -> Action + Send>;

#[derive(Default)]
struct Seen {
    counts: BTreeMap<String, usize>,
    raw_transactions: Vec<String>,
    held: usize,
}

struct Shared {
    upstream: Url,
    client: reqwest::Client,
    rule: Mutex<Option<Rule>>,
    fault: Mutex<Option<Fault>>,
    seen: Mutex<Seen>,
    releases: watch::Sender<()>,
}

pub struct Proxy {
    url: String,
    shared: Arc<Shared>,
    _listener: Listener,
}

impl Proxy {
    /// Forwards everything to the node at `upstream` until told otherwise.
    pub async fn start(upstream: &str) -> Self {
        let shared = Arc::new(Shared {
            upstream: http::without_credentials(upstream),
            client: http::client(),
            rule: Mutex::default(),
            fault: Mutex::default(),
            seen: Mutex::default(),
            releases: watch::Sender::new(()),
        });
        let handler = shared.clone();
        let listener = Listener::http(move |request| handler.clone().handle(request)).await;
        Self { url: listener.in_place_of(upstream), shared, _listener: listener }
    }

    /// The node's URL, credentials included, with the proxy's address in it.
    pub fn url(&self) -> &str {
        &self.url
    }

    /// Replaces the rule that decides each call's fate.
    pub fn set_rule(&self, rule: impl FnMut(&Call) -> Action + Send + 'static) {
        *self.shared.rule.lock() = Some(Box::new(rule));
    }

    /// Replaces the rule with one that decides for broadcasts, and forwards the rest.
    pub fn on_send(&self, mut rule: impl FnMut(&Call) -> Action + Send + 'static) {
        self.set_rule(move |call| if call.is_send() { rule(call) } else { Action::Forward });
    }

    /// Replaces the rule with one that decides for one method, and forwards the rest.
    pub fn on_method(&self, method: &'static str, mut rule: impl FnMut(&Call) -> Action + Send + 'static) {
        self.set_rule(move |call| if call.method == method { rule(call) } else { Action::Forward });
    }

    pub fn set_fault(&self, fault: Fault) {
        *self.shared.fault.lock() = Some(fault);
    }

    /// Lets go of the requests that have been stalled or held so far.
    pub fn release(&self) {
        self.shared.releases.send_replace(());
    }

    /// Removes the rule and the fault, and releases.
    pub fn heal(&self) {
        *self.shared.rule.lock() = None;
        *self.shared.fault.lock() = None;
        self.release();
    }

    /// How many requests are stalled, or held with the node's reply in hand, right now.
    pub fn held(&self) -> usize {
        self.shared.seen.lock().held
    }

    /// How many calls of this method have arrived, whatever became of them.
    pub fn count(&self, method: &str) -> usize {
        self.counts().get(method).copied().unwrap_or(0)
    }

    pub fn counts(&self) -> BTreeMap<String, usize> {
        self.shared.seen.lock().counts.clone()
    }

    /// The hex of each broadcast that has arrived, whatever became of it, in order and with repeats.
    pub fn raw_transactions(&self) -> Vec<String> {
        self.shared.seen.lock().raw_transactions.clone()
    }
}

impl Shared {
    async fn handle(self: Arc<Self>, request: Request<Bytes>) -> Option<Response<Bytes>> {
        let (head, body) = request.into_parts();
        let (texts, is_batch) = split(&body).expect("the proxy takes JSON-RPC only");
        let calls: Vec<Call> = texts.iter().map(|text| self.note(text)).collect();

        // Subscribing before a fault or rule is read means that no `heal` can slip in unnoticed.
        let releases = self.releases.subscribe();
        let fault = self.fault.lock().clone();
        match fault {
            Some(Fault::Down) => return None,
            Some(Fault::Delay(delay)) => tokio::time::sleep(delay).await,
            Some(Fault::Stall) => self.hold(releases).await,
            Some(Fault::Respond(status, body)) => return Some(response(status, body)),
            None => {}
        }

        let releases = self.releases.subscribe();
        let actions: Vec<Action> = match self.rule.lock().as_mut() {
            Some(rule) => calls.iter().map(rule).collect(),
            None => calls.iter().map(|_| Action::Forward).collect(),
        };
        let forwarded = texts.iter().zip(&actions).filter(|(_, action)| !matches!(action, Action::Answer(_)));
        let forwarded: Vec<String> = forwarded.map(|(text, _)| text.clone()).collect();
        let upstream = if forwarded.is_empty() {
            response(200, "[]".into())
        } else {
            let request = Request::from_parts(head, join(&forwarded, is_batch).into());
            http::forward(&self.client, self.upstream.as_str(), request).await?
        };

        if actions.iter().any(|action| matches!(action, Action::ForwardThenHold)) {
            self.hold(releases).await;
        }
        if actions.iter().any(|action| matches!(action, Action::ForwardThenDrop)) {
            return None;
        }
        if actions.iter().all(|action| matches!(action, Action::Forward | Action::ForwardThenHold)) {
            return Some(upstream);
        }
        // What is not JSON, such as a refusal of the credentials, passes as it is.
        let Some((replies, _)) = split(upstream.body()) else { return Some(upstream) };
        Some(response(200, join(&edit(replies, &calls, actions), is_batch)))
    }

    fn note(&self, text: &str) -> Call {
        let mut json = read(text);
        let method = json["method"].as_str().unwrap_or_default().to_owned();
        let call = Call { method, params: json["params"].take(), id: json["id"].take() };
        let mut seen = self.seen.lock();
        *seen.counts.entry(call.method.clone()).or_default() += 1;
        if call.is_send() {
            seen.raw_transactions.extend(call.params[0].as_str().map(String::from));
        }
        call
    }

    async fn hold(&self, mut releases: watch::Receiver<()>) {
        self.seen.lock().held += 1;
        releases.changed().await.expect("the sender lives as long as the proxy's state");
        self.seen.lock().held -= 1;
    }
}

/// The reply to each call, given the node's replies to those that were forwarded.
fn edit(replies: Vec<String>, calls: &[Call], actions: Vec<Action>) -> Vec<String> {
    let mut by_id: BTreeMap<_, _> = replies.into_iter().map(|text| (read(&text)["id"].to_string(), text)).collect();
    let reply = |(call, action): (&Call, Action)| match (action, by_id.remove(&call.id.to_string())) {
        (Action::Answer(answer) | Action::ForwardThenAnswer(answer), _) => Some(answer.reply_to(call)),
        (Action::Rewrite(change), Some(text)) if read(&text)["error"].is_null() => {
            Some(Answer::Result(change(read(&text)["result"].take())).reply_to(call))
        }
        (_, text) => text,
    };
    calls.iter().zip(actions).filter_map(reply).collect()
}

/// The items of a body, and whether it is a batch. They stay text, so that Bitcoin's amounts keep their digits.
fn split(body: &[u8]) -> Option<(Vec<String>, bool)> {
    match serde_json::from_slice::<Vec<&RawValue>>(body) {
        Ok(items) => Some((items.iter().map(ToString::to_string).collect(), true)),
        Err(_) => Some((vec![serde_json::from_slice::<&RawValue>(body).ok()?.to_string()], false)),
    }
}

fn join(items: &[String], is_batch: bool) -> String {
    if is_batch { format!("[{}]", items.join(",")) } else { items.concat() }
}

fn read(text: &str) -> Value {
    serde_json::from_str(text).expect("`split` gives JSON")
}

pub(crate) fn response(status: u16, body: String) -> Response<Bytes> {
    let status = StatusCode::from_u16(status).expect("an HTTP status");
    Response::builder().status(status).header(CONTENT_TYPE, "application/json").body(body.into()).expect("a response")
}
