//! A hosted provider: the sandbox's gateway on loopback, in front of an EVM or a Bitcoin node.

use std::ops::Deref;

use axum::body::Bytes;
use axum::http::header::RETRY_AFTER;
use axum::http::request::Parts;
use axum::http::{Request, Response};
use reqwest::Url;
use sendonce_sandbox::{BlockId, Gateway, Policy, Reply, Upstream};
use serde_json::{Value, json};

use crate::http::{self, Listener};
use crate::proxy::response;

/// It has the [`Gateway`]'s methods, which change the policy and give the usage.
pub struct Hosted {
    url: String,
    gateway: Gateway,
    _listener: Listener,
}

impl Hosted {
    pub async fn start(upstream: &str, policy: Policy) -> Self {
        let gateway = Gateway::new(policy);
        let (shared, client, url) = (gateway.clone(), http::client(), http::without_credentials(upstream));
        let listener = Listener::http(move |request| {
            let (head, body) = request.into_parts();
            handle(shared.clone(), Node { client: client.clone(), url: url.clone(), head }, body)
        })
        .await;
        Self { url: listener.in_place_of(upstream), gateway, _listener: listener }
    }

    /// The node's URL, credentials included, with the gateway's address in it.
    pub fn url(&self) -> &str {
        &self.url
    }
}

impl Deref for Hosted {
    type Target = Gateway;

    fn deref(&self) -> &Gateway {
        &self.gateway
    }
}

async fn handle(gateway: Gateway, node: Node, body: Bytes) -> Option<Response<Bytes>> {
    let Reply::Http { status, retry_after_secs, body } = gateway.answer(&body, &node).await else { return None };
    let mut response = response(status, body);
    if let Some(seconds) = retry_after_secs {
        response.headers_mut().insert(RETRY_AFTER, seconds.into());
    }
    Some(response)
}

/// The node, as it is asked with the headers of one request.
struct Node {
    client: reqwest::Client,
    url: Url,
    head: Parts,
}

impl Upstream for Node {
    async fn forward(&self, body: &[u8]) -> Reply {
        let request = Request::from_parts(self.head.clone(), Bytes::copy_from_slice(body));
        let Some(response) = http::forward(&self.client, self.url.as_str(), request).await else {
            return Reply::Broken;
        };
        Reply::Http {
            status: response.status().as_u16(),
            retry_after_secs: response.headers().get(RETRY_AFTER).and_then(|value| value.to_str().ok()?.parse().ok()),
            body: String::from_utf8_lossy(response.body()).into(),
        }
    }

    async fn block_number(&self, block: BlockId) -> Option<u64> {
        let (method, block) = match block {
            BlockId::Hash(hash) => ("eth_getBlockByHash", json!(hash.block_hash)),
            BlockId::Number(tag) => ("eth_getBlockByNumber", json!(tag)),
        };
        let call = json!({ "jsonrpc": "2.0", "id": 0, "method": method, "params": [block, false] });
        let Reply::Http { body, .. } = self.forward(call.to_string().as_bytes()).await else { return None };
        let reply: Value = serde_json::from_str(&body).ok()?;
        u64::from_str_radix(reply["result"]["number"].as_str()?.strip_prefix("0x")?, 16).ok()
    }
}
