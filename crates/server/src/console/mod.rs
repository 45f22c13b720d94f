//! The operators' console: pages rendered on the server, thin over [`Service`].
//!
//! Every page works without script. `assets/console.js` only keeps an open page current, by fetching it again.

mod approval;
mod attention;
mod batch;
mod bulk;
mod coins;
mod decisions;
mod execution;
mod executions;
mod form;
mod guard;
mod keys;
mod on_chain;
mod outside;
mod page;
mod pausing;
mod plot;
mod reasons;
mod session;
mod show;
mod table;
mod timeline;
mod upload;
mod wallets;

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, Uri};
use axum::response::{IntoResponse, Redirect, Response};
use axum::routing::{MethodRouter, get, post};
use sendonce_core::Decision;

use crate::refusal::Refusal;
use crate::service::Service;

pub(crate) fn router() -> Router<Arc<Service>> {
    Router::new()
        .route("/", get(attention::front_page))
        .route("/sign-in", get(async || Redirect::to("/")).post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/executions", get(executions::page))
        .route("/executions/", get(async || Redirect::to("/executions")))
        .route("/export", get(executions::export))
        .route("/decisions", post(bulk::decide))
        .route("/batches", get(batch::list).post(upload::submit))
        .route("/batches/preview", get(async || Redirect::to("/batches")).post(upload::preview))
        .route("/batch", get(batch::page))
        .route("/batch/results", get(batch::results))
        .route("/batch/approve", post(|viewer, request| batch::decide(viewer, request, Decision::Approve)))
        .route("/batch/reject", post(|viewer, request| batch::decide(viewer, request, Decision::Reject)))
        .route("/coins", get(coins::page))
        .route("/executions/{id}", get(execution::page))
        .route("/executions/{id}/{decision}", post(decisions::decide))
        .route("/wallets", get(wallets::page).post(pausing::decide))
        .route("/keys", get(keys::page))
        .route("/assets/console.css", asset("text/css; charset=utf-8", include_str!("assets/console.css")))
        .route("/assets/console.js", asset("text/javascript; charset=utf-8", include_str!("assets/console.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .route_layer(axum::middleware::from_fn(guard::protect))
}

/// For an address that no route takes. A browser gets a page, and a program the API's refusal.
pub(crate) fn turn_away(uri: &Uri, headers: &HeaderMap, refusal: Refusal) -> Response {
    let wants_page = guard::header(headers, "accept").is_some_and(|accept| accept.contains("text/html"));
    match uri.path() {
        path if !wants_page || path.starts_with("/api/") => refusal.into_response(),
        path if path.len() > 1 && path.ends_with('/') => {
            Redirect::to(session::local(Some(path.trim_end_matches('/')))).into_response()
        }
        _ => {
            guard::with_headers(page::refused(None, &Refusal { kind: refusal.kind, ..Refusal::not_found("Page") }, "/"))
        }
    }
}

fn asset(kind: &'static str, text: &'static str) -> MethodRouter<Arc<Service>> {
    get(move || async move { ([(CONTENT_TYPE, kind)], text) })
}
