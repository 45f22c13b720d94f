//! Requests to the HTTP API, through the server's own router and no socket.

use std::time::Duration;

use axum::body::{Body, to_bytes};
use axum::http::Request;
use axum::http::request::Builder;
use sendonce_client::wire::Execution;
use serde::de::DeserializeOwned;
use serde_json::Value;
use tower_service::Service;

use crate::machine::{ADMIN_KEY, Process};
use crate::world::World;

const CLIENT_TIMEOUT: Duration = Duration::from_secs(30);

#[derive(Debug, PartialEq, Eq)]
pub enum Failure {
    NoReply,
    /// With the error's code.
    Refused(String),
}

pub async fn get<T: DeserializeOwned>(world: &World, path: &str) -> Result<T, Failure> {
    send(world, Request::get(path), Body::empty()).await
}

pub async fn status(world: &World, id: &str) -> Result<Execution, Failure> {
    get(world, &format!("/api/execute/{id}/status")).await
}

pub async fn post<T: DeserializeOwned>(world: &World, request: Builder, body: &Value) -> Result<T, Failure> {
    send(world, request.header("content-type", "application/json"), body.to_string().into()).await
}

/// Gives only a failure, as the execution's status shows what came of a success.
pub async fn decide(world: &World, key: &str, id: &str, decision: &str, body: &Value) -> Option<Failure> {
    let request = signed_in(Request::post(format!("/api/execute/{id}/{decision}")), key).header("prefer", "wait=0");
    let failure = post::<Value>(world, request, body).await.err();
    tracing::info!(?failure, "{decision} {id} {body}");
    failure
}

pub fn signed_in(request: Builder, key: &str) -> Builder {
    request.header("authorization", format!("Bearer {key}"))
}

/// Goes to any instance, as through a load balancer, and with the admin's key unless it has one.
async fn send<T: DeserializeOwned>(world: &World, request: Builder, body: Body) -> Result<T, Failure> {
    let Process { link, router, .. } = world.any_machine().process();
    let exchange = async {
        let has_key = request.headers_ref()?.contains_key("authorization");
        let request = if has_key { request } else { signed_in(request, ADMIN_KEY) }.body(body).ok()?;
        let Ok(response) = router?.call(request).await;
        Some((response.status(), to_bytes(response.into_body(), usize::MAX).await.ok()?))
    };
    let reply = tokio::select! {
        biased;
        () = link.killed.cancelled() => None,
        () = tokio::time::sleep(CLIENT_TIMEOUT) => None,
        reply = exchange => reply,
    };
    let (status, body) = reply.ok_or(Failure::NoReply)?;
    if status.is_success() {
        return serde_json::from_slice(&body).map_err(|_| Failure::NoReply);
    }
    let error: Value = serde_json::from_slice(&body).unwrap_or_default();
    tracing::debug!("{status} {error}");
    Err(Failure::Refused(error["code"].as_str().unwrap_or_default().into()))
}
