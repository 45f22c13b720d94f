//! Puts the API, MCP and the console on one router.

use std::sync::Arc;

use axum::Router;
use axum::http::{HeaderMap, Uri};
use axum::routing::post;

use crate::refusal::{Refusal, RefusalKind};
use crate::service::Service;
use crate::{console, http, mcp};

pub(crate) fn router(service: Arc<Service>) -> Router {
    http::router()
        .route("/mcp", post(mcp::post))
        .merge(console::router())
        .fallback(async |uri: Uri, headers: HeaderMap| console::turn_away(&uri, &headers, Refusal::not_found("Route")))
        .method_not_allowed_fallback(async |uri: Uri, headers: HeaderMap| {
            console::turn_away(
                &uri,
                &headers,
                Refusal::new(RefusalKind::MethodNotAllowed, "method_not_allowed", "Method not allowed"),
            )
        })
        .layer(axum::middleware::from_fn_with_state(service.clone(), http::count_request))
        .with_state(service)
}
