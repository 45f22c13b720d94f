//! sendonce's HTTP API as any outside client sees it.

use std::fmt::Display;

use reqwest::header::HeaderMap;
use reqwest::{Method, RequestBuilder};
use serde_json::{Value, json};

use crate::wait::Wait;

const TRANSFER: &str = "/api/execute/transfer";

#[derive(Debug)]
pub struct Reply {
    pub status: u16,
    pub headers: HeaderMap,
    /// Null where the body is not JSON.
    pub json: Value,
    pub text: String,
}

impl Reply {
    /// Sends a request, such as one from [`Api::request`].
    pub async fn to(request: RequestBuilder) -> reqwest::Result<Self> {
        let response = request.send().await?;
        let (status, headers) = (response.status().as_u16(), response.headers().clone());
        let text = response.text().await?;
        Ok(Self { status, headers, json: serde_json::from_str(&text).unwrap_or_default(), text })
    }

    /// The JSON body, after checking the status.
    #[track_caller]
    pub fn expect_status(self, status: u16) -> Value {
        assert_eq!(self.status, status, "unexpected reply: {}", self.text);
        self.json
    }

    /// The `executionId`.
    #[track_caller]
    pub fn id(&self) -> String {
        match self.json["executionId"].as_str() {
            Some(id) => id.into(),
            None => panic!("no executionId in the {} reply: {}", self.status, self.text),
        }
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name)?.to_str().ok()
    }

    fn asks_for_a_retry(&self) -> bool {
        matches!(self.status, 429 | 503) || (self.status == 409 && self.json["code"] == "idempotency_in_progress")
    }
}

/// A client of one host with one credential. It is cheap to clone into a task.
#[derive(Clone)]
pub struct Api {
    url: String,
    credential: String,
    network: String,
    client: reqwest::Client,
}

impl Api {
    /// `network` is the chain that transfers name.
    pub fn new(url: &str, credential: &str, network: &str) -> Self {
        Self { url: url.into(), credential: credential.into(), network: network.into(), client: crate::http::client() }
    }

    pub fn url(&self) -> &str {
        &self.url
    }

    pub fn with_credential(&self, credential: &str) -> Self {
        Self { credential: credential.into(), ..self.clone() }
    }

    /// The same client by way of another host, such as a [`crate::LossyHttp`].
    pub fn through(&self, url: &str) -> Self {
        Self { url: url.into(), ..self.clone() }
    }

    /// A request to shape further and give to [`Reply::to`]. It carries the credential, unless that is empty.
    pub fn request(&self, method: Method, path: &str) -> RequestBuilder {
        let request = self.client.request(method, format!("{}{path}", self.url));
        if self.credential.is_empty() { request } else { request.bearer_auth(&self.credential) }
    }

    pub async fn get(&self, path: &str) -> Reply {
        answered(self.request(Method::GET, path)).await
    }

    /// A POST without an idempotency key.
    pub async fn post(&self, path: &str, body: &Value) -> Reply {
        answered(self.request(Method::POST, path).json(body)).await
    }

    /// A POST under an idempotency key. The server waits for the outcome, as it does by default.
    pub async fn write(&self, path: &str, key: &str, body: &Value) -> Reply {
        answered(self.write_request(path, key, body)).await
    }

    fn write_request(&self, path: &str, key: &str, body: &Value) -> RequestBuilder {
        self.request(Method::POST, path).header("Idempotency-Key", key).json(body)
    }

    pub fn transfer_body(&self, to: impl Display, amount: &str) -> Value {
        json!({ "network": self.network, "recipientAddress": to.to_string(), "amount": amount })
    }

    /// One request, for which the server waits for the outcome.
    pub async fn transfer(&self, key: &str, to: impl Display, amount: &str) -> Reply {
        self.write(TRANSFER, key, &self.transfer_body(to, amount)).await
    }

    /// [`Self::write_until_accepted`] for a transfer.
    pub async fn pay_until_accepted(&self, key: &str, to: impl Display, amount: &str) -> String {
        self.write_until_accepted(TRANSFER, key, &self.transfer_body(to, amount)).await
    }

    /// Repeats one key, as a careful client does, through broken connections, 503, 429 and "in progress". Gives the
    /// `executionId` as soon as the work is durable, and fails the test on a refusal.
    pub async fn write_until_accepted(&self, path: &str, key: &str, body: &Value) -> String {
        let mut wait = Wait::new();
        loop {
            match Reply::to(self.write_request(path, key, body).header("Prefer", "respond-async")).await {
                Ok(reply) if reply.status == 202 => return reply.id(),
                Ok(reply) if !reply.asks_for_a_retry() => panic!("{key} got {}: {}", reply.status, reply.text),
                last => wait.pause(&format!("{key} to be accepted; last: {:?}", last.map(|reply| reply.text))).await,
            }
        }
    }

    pub async fn status(&self, id: &str) -> Value {
        self.get(&status_path(id)).await.expect_status(200)
    }

    /// Polls, through restarts, until the execution's status satisfies `wanted`, and gives that status.
    pub async fn wait_for(&self, id: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let mut wait = Wait::new();
        loop {
            match Reply::to(self.request(Method::GET, &status_path(id))).await {
                Ok(reply) if reply.status == 200 && wanted(&reply.json) => return reply.json,
                Ok(reply) if reply.status != 200 && !reply.asks_for_a_retry() => {
                    panic!("the status of {id} got {}: {}", reply.status, reply.text)
                }
                last => wait.pause(&format!("a change in {id}; last: {:?}", last.map(|reply| reply.text))).await,
            }
        }
    }

    /// Waits for a `state`, such as `confirmed`.
    pub async fn wait_for_state(&self, id: &str, state: &str) -> Value {
        self.wait_for(id, |status| status["state"] == state).await
    }
}

fn status_path(id: &str) -> String {
    format!("/api/execute/{id}/status")
}

async fn answered(request: RequestBuilder) -> Reply {
    Reply::to(request).await.unwrap_or_else(|error| panic!("the server did not answer: {error:?}"))
}
