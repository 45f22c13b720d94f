//! A scripted node that takes calls over HTTP and WebSocket, on any path.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::to_bytes;
use axum::extract::ws::{Message, WebSocket};
use axum::extract::{State, WebSocketUpgrade};
use axum::http::HeaderMap;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Json, Router};
use sendonce_chain::rpc::{Call, Identity, Provider, ProviderOptions, Reply, decode};
use serde_json::{Value, json};
use tokio::net::TcpListener;
use tokio::sync::{broadcast, watch};

type Script = Arc<dyn Fn(&Value) -> Response + Send + Sync>;

#[derive(Clone)]
pub struct Node(Arc<Shared>);

struct Shared {
    authority: String,
    script: Mutex<Script>,
    login: Mutex<Option<String>>,
    requests: Mutex<Vec<Value>>,
    held: watch::Sender<bool>,
    /// `None` closes every connection.
    heads: broadcast::Sender<Option<u64>>,
}

impl Node {
    /// Starts out honest.
    pub async fn start() -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let node = Self(Arc::new(Shared {
            authority: listener.local_addr().unwrap().to_string(),
            script: Mutex::new(Arc::new(honest)),
            login: Mutex::default(),
            requests: Mutex::default(),
            held: watch::Sender::default(),
            heads: broadcast::Sender::new(16),
        }));
        let router = Router::new().fallback(get(upgrade).post(post)).with_state(node.clone());
        tokio::spawn(async { axum::serve(listener, router).await });
        node
    }

    pub async fn scripted(script: impl Fn(&Value) -> Response + Send + Sync + 'static) -> Self {
        let node = Self::start().await;
        node.script(script);
        node
    }

    pub fn script(&self, script: impl Fn(&Value) -> Response + Send + Sync + 'static) {
        *self.0.script.lock().unwrap() = Arc::new(script);
    }

    pub fn require_authorization(&self, header: &str) {
        *self.0.login.lock().unwrap() = Some(header.into());
    }

    pub fn hold_replies(&self, held: bool) {
        self.0.held.send_replace(held);
    }

    pub fn announce(&self, height: u64) {
        self.0.heads.send(Some(height)).unwrap();
    }

    pub fn close_sockets(&self) {
        self.0.heads.send(None).unwrap();
    }

    pub fn authority(&self) -> &str {
        &self.0.authority
    }

    pub fn url(&self, scheme: &str) -> String {
        format!("{scheme}://{}", self.authority())
    }

    /// Over HTTP, with no identity check.
    pub fn provider(&self) -> Provider {
        Provider::new(1, &self.url("http"), ProviderOptions::default()).unwrap()
    }

    pub fn requests(&self) -> Vec<Value> {
        self.0.requests.lock().unwrap().clone()
    }

    /// Every call of `method` received, in order.
    pub fn calls_of(&self, method: &str) -> Vec<Value> {
        self.requests().iter().flat_map(calls_in).filter(|call| call["method"] == method).cloned().collect()
    }

    fn admits(&self, headers: &HeaderMap) -> bool {
        let login = self.0.login.lock().unwrap();
        login.as_ref().is_none_or(|login| headers.get("authorization").is_some_and(|given| given == login))
    }

    async fn answer(&self, request: Value) -> Response {
        self.0.requests.lock().unwrap().push(request.clone());
        self.0.held.subscribe().wait_for(|held| !held).await.unwrap();
        let script = self.0.script.lock().unwrap().clone();
        script(&request)
    }
}

async fn post(State(node): State<Node>, headers: HeaderMap, Json(request): Json<Value>) -> Response {
    if node.admits(&headers) { node.answer(request).await } else { status(401) }
}

async fn upgrade(State(node): State<Node>, headers: HeaderMap, upgrade: WebSocketUpgrade) -> Response {
    if node.admits(&headers) { upgrade.on_upgrade(|socket| converse(node, socket)) } else { status(401) }
}

async fn converse(node: Node, mut socket: WebSocket) {
    let mut heads = node.0.heads.subscribe();
    let mut subscribed = false;
    loop {
        let text = tokio::select! {
            message = socket.recv() => {
                let Some(Ok(Message::Text(text))) = message else { return };
                let request: Value = serde_json::from_str(&text).unwrap();
                subscribed |= request["method"] == "eth_subscribe";
                let body = to_bytes(node.answer(request).await.into_body(), usize::MAX).await.unwrap();
                String::from_utf8(body.into()).unwrap()
            }
            head = heads.recv() => match head {
                Ok(Some(height)) if subscribed => {
                    let params = json!({ "subscription": "0x1", "result": { "number": format!("{height:#x}") } });
                    json!({ "jsonrpc": "2.0", "method": "eth_subscription", "params": params }).to_string()
                }
                Ok(Some(_)) => continue,
                _ => return,
            },
        };
        if socket.send(Message::text(text)).await.is_err() {
            return;
        }
    }
}

pub fn calls_in(request: &Value) -> &[Value] {
    request.as_array().map_or(std::slice::from_ref(request), Vec::as_slice)
}

pub fn result(call: &Value, result: impl Into<Value>) -> Value {
    json!({ "jsonrpc": "2.0", "id": call["id"], "result": result.into() })
}

pub fn error(call: &Value, code: i64, message: &str) -> Value {
    json!({ "jsonrpc": "2.0", "id": call["id"], "error": { "code": code, "message": message } })
}

/// Answers a batch backwards, as nodes may.
pub fn each(request: &Value, reply: impl Fn(&Value) -> Value) -> Json<Value> {
    Json(match request.as_array() {
        Some(calls) => calls.iter().rev().map(reply).collect(),
        None => reply(request),
    })
}

pub fn on_chain(chain: u64, request: &Value) -> Response {
    let value = |call: &Value| if call["method"] == "chain" { chain.into() } else { call["params"][0].clone() };
    each(request, |call| result(call, value(call))).into_response()
}

/// Serves chain 1, and echoes the first parameter of any other call.
pub fn honest(request: &Value) -> Response {
    on_chain(1, request)
}

pub fn status(code: u16) -> Response {
    axum::http::StatusCode::from_u16(code).unwrap().into_response()
}

pub fn expecting_chain_1() -> ProviderOptions {
    let verify = |result: &serde_json::value::RawValue| match result.get() {
        "1" => Ok(()),
        other => Err(format!("serves chain {other}, not chain 1")),
    };
    ProviderOptions { identity: Some(Identity::new(Call::new("chain", ()), verify)), ..ProviderOptions::default() }
}

pub fn echo(number: u64) -> Call {
    Call::new("echo", [number])
}

pub fn echoes(count: u64) -> Vec<Call> {
    (0..count).map(echo).collect()
}

pub fn assert_echoed(replies: &[Reply], count: u64) {
    let numbers: Vec<u64> = replies.iter().map(|reply| decode(reply).unwrap()).collect();
    assert_eq!(numbers, (0..count).collect::<Vec<_>>());
}

pub async fn eventually(mut condition: impl AsyncFnMut() -> bool) {
    let met = async {
        while !condition().await {
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
    };
    soon(met).await;
}

/// Fails a test that would otherwise hang.
pub async fn soon<T>(future: impl Future<Output = T>) -> T {
    tokio::time::timeout(Duration::from_secs(60), future).await.unwrap()
}
