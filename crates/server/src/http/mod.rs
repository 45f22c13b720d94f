//! The HTTP API: routes, and the translation of requests and refusals.

mod administer;
mod batches;
pub(crate) mod connections;
mod execute;
pub(crate) mod extract;
mod keeperhub;
mod keys;
mod listen;
mod metrics;
mod openapi;
mod openapi_parts;

use std::sync::Arc;

use axum::http::{HeaderValue, StatusCode, header};
use axum::response::{IntoResponse, Response};
use axum::routing::{get, post};
use axum::{Json, Router};

pub(crate) use self::listen::{bind, serve};
pub(crate) use self::metrics::count_request;
use crate::refusal::{Refusal, RefusalKind};
use crate::service::Service;

pub(crate) type Shared = axum::extract::State<Arc<Service>>;

type Reply<T> = Result<Json<T>, Refusal>;

pub(crate) fn router() -> Router<Arc<Service>> {
    Router::new()
        .route("/api/execute", get(execute::list))
        .route("/api/execute/transfer", post(execute::transfer))
        .route("/api/execute/contract-call", post(execute::contract_call))
        .route("/api/execute/check-and-execute", post(execute::check_and_execute))
        .route("/api/execute/deploy", post(execute::deploy))
        .route("/api/execute/{id}/status", get(execute::status))
        .route("/api/execute/{id}/history", get(execute::history))
        .route("/api/execute/{id}/{decision}", post(execute::decide))
        .route("/api/batches", get(batches::batch).post(batches::submit))
        .route("/api/batches/preview", post(batches::preview))
        .route("/api/batches/progress", get(batches::progress))
        .route("/api/batches/approve", post(batches::approve))
        .route("/api/batches/reject", post(batches::reject))
        .route("/api/report", get(execute::report))
        .route("/api/attention", get(execute::attention))
        .route("/api/wallets/{name}/coins", get(administer::coins))
        .route("/api/chains", get(administer::chains))
        .route("/api/chains/{chain}/abi", get(keeperhub::abi))
        .route("/api/user", get(keeperhub::user))
        .route("/api/user/wallet/balances", get(keeperhub::balances))
        .route("/api/health", get(keeperhub::health))
        .route("/api/projects", get(keeperhub::projects))
        .route("/api/wallets", get(administer::wallets))
        .route("/api/wallets/{name}/pause", post(administer::pause))
        .route("/api/wallets/{name}/unpause", post(administer::unpause))
        .route("/api/limits", get(keys::limits))
        .route("/api/keys", get(keys::keys).post(keys::create_key))
        .route("/api/keys/log", get(keys::key_log))
        .route("/api/keys/{id}/work", get(keys::key_work))
        .route("/api/keys/{id}/update", post(keys::update_key))
        .route("/api/keys/{id}/rotate", post(keys::rotate_key))
        .route("/api/keys/{id}/revoke", post(keys::revoke_key))
        .route("/healthz", get(administer::healthz))
        .route("/readyz", get(administer::readyz))
        .route("/metrics", get(metrics::scrape))
        .route("/openapi.json", get(openapi::document))
}

pub(crate) fn status_of(kind: RefusalKind) -> StatusCode {
    match kind {
        RefusalKind::Invalid => StatusCode::BAD_REQUEST,
        RefusalKind::Unauthenticated => StatusCode::UNAUTHORIZED,
        RefusalKind::Forbidden => StatusCode::FORBIDDEN,
        RefusalKind::NotFound => StatusCode::NOT_FOUND,
        RefusalKind::Conflict => StatusCode::CONFLICT,
        RefusalKind::TooMany => StatusCode::TOO_MANY_REQUESTS,
        RefusalKind::Unavailable => StatusCode::SERVICE_UNAVAILABLE,
        RefusalKind::MethodNotAllowed => StatusCode::METHOD_NOT_ALLOWED,
        RefusalKind::BodyTooSlow => StatusCode::REQUEST_TIMEOUT,
        RefusalKind::BodyTooLarge => StatusCode::PAYLOAD_TOO_LARGE,
    }
}

impl IntoResponse for Refusal {
    fn into_response(self) -> Response {
        let status = status_of(self.kind);
        let mut response = match self.simulation {
            Some(simulation) => (status, Json(simulation)).into_response(),
            None => (status, Json(self.body)).into_response(),
        };
        let headers = response.headers_mut();
        if let Some(seconds) = self.retry_after_seconds {
            headers.insert(header::RETRY_AFTER, HeaderValue::from(seconds));
        }
        if self.kind == RefusalKind::Unauthenticated {
            headers.insert(header::WWW_AUTHENTICATE, HeaderValue::from_static("Bearer"));
        }
        response
    }
}
