//! HTTP and WebSocket, on one loopback port.

use std::io;
use std::net::{Ipv4Addr, TcpListener};
use std::sync::Arc;

use alloy_primitives::B256;
use axum::Router;
use axum::body::{Body, Bytes};
use axum::extract::ws::{Message, WebSocket};
use axum::extract::{DefaultBodyLimit, State, WebSocketUpgrade};
use axum::http::{StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::post;
use axum::serve::ListenerExt;
use futures_util::stream;
use serde_json::{Value, json};
use tokio::runtime::Handle;

use crate::endpoint::Node;
use crate::reply::envelope;
use crate::{Endpoint, Reply, render};

/// geth's limit.
const MAX_REQUEST_BYTES: usize = 5 * 1024 * 1024;
/// A connection has at most one subscription.
const SUBSCRIPTION: &str = "0x1";
const JSON: [(header::HeaderName, &str); 1] = [(header::CONTENT_TYPE, "application/json")];

pub(crate) fn listen(runtime: &Handle, node: Arc<Node>, port: u16) -> io::Result<Endpoint> {
    let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, port))?;
    listener.set_nonblocking(true)?;
    let endpoint = Endpoint::new(listener.local_addr()?, node);
    let _inside = runtime.enter();
    // Without it a reply can only be slower.
    let listener = tokio::net::TcpListener::from_std(listener)?.tap_io(|socket| drop(socket.set_nodelay(true)));
    // Any path, since providers' URLs often end in a key.
    let routes = Router::new().fallback(post(http).get(upgrade)).layer(DefaultBodyLimit::max(MAX_REQUEST_BYTES));
    runtime.spawn(axum::serve(listener, routes.with_state(endpoint.clone())).into_future());
    Ok(endpoint)
}

async fn http(State(endpoint): State<Endpoint>, request: Bytes) -> Response {
    let body = match endpoint.answer(&request).await {
        Reply::Http { status, retry_after_secs, body } => {
            let status = StatusCode::from_u16(status).unwrap_or(StatusCode::BAD_GATEWAY);
            let wait = retry_after_secs.map(|seconds| [(header::RETRY_AFTER, seconds.to_string())]);
            return (status, wait, JSON, body).into_response();
        }
        Reply::Endless => {
            let spaces = Bytes::from(vec![b' '; 64 * 1024]);
            Body::from_stream(stream::repeat_with(move || io::Result::Ok(spaces.clone())))
        }
        // A body that fails makes the server close the connection.
        Reply::Broken => Body::from_stream(stream::iter([io::Result::<Bytes>::Err(io::ErrorKind::BrokenPipe.into())])),
    };
    (JSON, body).into_response()
}

async fn upgrade(State(endpoint): State<Endpoint>, upgrade: WebSocketUpgrade) -> Response {
    if endpoint.faults(|faults| faults.down) {
        return StatusCode::SERVICE_UNAVAILABLE.into_response();
    }
    upgrade.on_upgrade(|socket| async move {
        converse(&endpoint, socket).await;
    })
}

/// Serves a socket until either side ends it. Faults that only HTTP can express end it too.
async fn converse(endpoint: &Endpoint, mut socket: WebSocket) -> Option<()> {
    let mut head = endpoint.node.head.subscribe();
    // The last header announced, while there is a subscription.
    let mut announced = None;
    loop {
        let texts = tokio::select! {
            message = socket.recv() => match message?.ok()? {
                Message::Text(text) => vec![answer_text(endpoint, &text, &mut announced).await?],
                _ => Vec::new(),
            },
            _ = head.changed() => announced.as_mut().map(|last| new_heads(endpoint, last)).unwrap_or_default(),
        };
        if endpoint.faults(|faults| faults.down) {
            return None;
        }
        for text in texts {
            socket.send(text.into()).await.ok()?;
        }
    }
}

async fn answer_text(endpoint: &Endpoint, text: &str, announced: &mut Option<(u64, B256)>) -> Option<String> {
    let call: Value = serde_json::from_str(text).unwrap_or_default();
    let result = match call["method"].as_str() {
        Some("eth_subscribe") if call["params"][0] == "newHeads" => {
            *announced = endpoint.with_rpc(|rpc| rpc.chain.block(rpc.height()).map(|it| (it.header.number, it.hash)));
            json!(SUBSCRIPTION)
        }
        Some("eth_unsubscribe") => json!(announced.take().is_some()),
        _ => {
            let Reply::Http { status, body, .. } = endpoint.answer(text.as_bytes()).await else { return None };
            return (status == 200 || body.starts_with(['{', '['])).then_some(body);
        }
    };
    Some(envelope(&call["id"], Ok(result)).to_string())
}

/// Announces the blocks since the last one, or the new head alone if a reorg left the height as it was.
fn new_heads(endpoint: &Endpoint, last: &mut (u64, B256)) -> Vec<String> {
    endpoint.with_rpc(|rpc| {
        let (height, (last_number, last_hash)) = (rpc.height(), *last);
        let blocks = ((last_number + 1).min(height)..=height).filter_map(|number| rpc.chain.block(number));
        let notices = blocks.filter(|block| block.hash != last_hash).map(|block| {
            *last = (block.header.number, block.hash);
            let params = json!({"subscription": SUBSCRIPTION, "result": render::header(block)});
            json!({"jsonrpc": "2.0", "method": "eth_subscription", "params": params}).to_string()
        });
        notices.collect()
    })
}
