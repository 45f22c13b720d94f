//! The OpenAPI document, generated from the handlers and the wire types.

use std::sync::LazyLock;

use axum::http::header;
use axum::response::IntoResponse;
use sendonce_client::wire::{ConditionNotMet, Execution, ReadReply, Refusal, Simulation};
use utoipa::OpenApi;
use utoipa::openapi::security::{HttpAuthScheme, HttpBuilder, SecurityScheme};

use super::{administer, batches, execute, keeperhub, keys, metrics};

#[derive(OpenApi)]
#[openapi(
    info(title = "sendonce", description = "Sends blockchain transactions at most once, and never guesses their status."),
    paths(
        execute::transfer, execute::contract_call, execute::check_and_execute, execute::status, execute::history,
        execute::list, execute::decide, administer::chains, administer::wallets, administer::pause,
        administer::unpause, keys::limits, keys::keys, keys::create_key, keys::revoke_key, keys::key_work,
        keys::update_key, keys::rotate_key, keys::key_log, administer::healthz,
        execute::report, execute::attention, administer::coins, administer::readyz, keeperhub::abi, keeperhub::user, keeperhub::projects,
        metrics::scrape, batches::preview, batches::submit, batches::batch, batches::progress, batches::approve,
        batches::reject,
    ),
    components(schemas(Execution, ReadReply, ConditionNotMet, Simulation, Refusal)),
    security(("key" = [])),
)]
struct Api;

pub async fn document() -> impl IntoResponse {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| {
        let mut api = Api::openapi();
        let bearer = SecurityScheme::Http(HttpBuilder::new().scheme(HttpAuthScheme::Bearer).build());
        api.components.get_or_insert_default().add_security_scheme("key", bearer);
        api.to_json().unwrap_or_default()
    });
    ([(header::CONTENT_TYPE, "application/json")], DOCUMENT.as_str())
}
