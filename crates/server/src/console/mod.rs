//! The operators' console: pages rendered on the server, thin over [`Service`].
//!
//! Every page works without script. `assets/console.js` only keeps an open page current, by fetching it again.

mod approval;
mod attention;
mod decisions;
mod execution;
mod executions;
mod form;
mod guard;
mod keys;
mod on_chain;
mod outside;
mod page;
mod plot;
mod reasons;
mod session;
mod show;
mod timeline;
mod wallets;

use std::sync::Arc;

use axum::Router;
use axum::http::header::CONTENT_TYPE;
use axum::routing::{MethodRouter, get, post};

use crate::service::Service;

pub(crate) fn router() -> Router<Arc<Service>> {
    Router::new()
        .route("/", get(attention::front_page))
        .route("/sign-in", post(session::sign_in))
        .route("/sign-out", post(session::sign_out))
        .route("/executions", get(executions::page))
        .route("/executions/{id}", get(execution::page))
        .route("/executions/{id}/{decision}", post(decisions::decide))
        .route("/wallets", get(wallets::page).post(wallets::decide))
        .route("/keys", get(keys::page))
        .route("/assets/console.css", asset("text/css; charset=utf-8", include_str!("assets/console.css")))
        .route("/assets/console.js", asset("text/javascript; charset=utf-8", include_str!("assets/console.js")))
        .route("/assets/icon.svg", asset("image/svg+xml", include_str!("assets/icon.svg")))
        .route_layer(axum::middleware::from_fn(guard::protect))
}

fn asset(kind: &'static str, text: &'static str) -> MethodRouter<Arc<Service>> {
    get(move || async move { ([(CONTENT_TYPE, kind)], text) })
}
