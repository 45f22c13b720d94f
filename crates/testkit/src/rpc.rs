//! A JSON-RPC client that fails the test on any surprise.

use serde_json::{Value, json};

const CALLS_PER_BATCH: usize = 500;

#[derive(Clone)]
pub struct Rpc {
    url: String,
    client: reqwest::Client,
}

impl Rpc {
    /// A user and password in the URL are sent as basic authentication.
    pub fn new(url: &str) -> Self {
        Self { url: url.into(), client: crate::http::client() }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    /// The result of a call that must succeed.
    pub async fn rpc(&self, method: &str, params: Value) -> Value {
        self.try_rpc(method, params).await.unwrap_or_else(|error| panic!("{method} failed: {error}"))
    }

    /// The result, or the node's error object, or a string that says why there was no answer.
    pub async fn try_rpc(&self, method: &str, params: Value) -> Result<Value, Value> {
        outcome(self.post(&request(0, method, &params)).await?)
    }

    /// The results of one call for each of `params`, in their order.
    pub async fn batch(&self, method: &str, params: &[Value]) -> Vec<Value> {
        let mut results = Vec::new();
        for chunk in params.chunks(CALLS_PER_BATCH) {
            let requests = chunk.iter().enumerate().map(|(id, params)| request(id, method, params)).collect();
            let mut replies = match self.post(&requests).await {
                Ok(Value::Array(replies)) if replies.len() == chunk.len() => replies,
                other => panic!("a batch of {method} failed: {other:?}"),
            };
            replies.sort_by_key(|reply| reply["id"].as_u64());
            let outcomes = replies.into_iter().map(outcome);
            results.extend(outcomes.map(|result| result.unwrap_or_else(|error| panic!("{method} failed: {error}"))));
        }
        results
    }

    async fn post(&self, body: &Value) -> Result<Value, Value> {
        let answer = async { self.client.post(&self.url).json(body).send().await?.json().await };
        answer.await.map_err(|error| format!("{error:?}").into())
    }
}

fn request(id: usize, method: &str, params: &Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": id, "method": method, "params": params })
}

fn outcome(mut reply: Value) -> Result<Value, Value> {
    if reply["error"].is_null() { Ok(reply["result"].take()) } else { Err(reply["error"].take()) }
}

/// Reads a JSON string as a `T`.
#[track_caller]
pub(crate) fn parse<T: std::str::FromStr>(value: &Value) -> T {
    let parsed = value.as_str().and_then(|text| text.parse().ok());
    parsed.unwrap_or_else(|| panic!("{value} is no {}", std::any::type_name::<T>()))
}
