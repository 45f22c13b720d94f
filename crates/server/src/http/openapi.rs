//! The OpenAPI document, generated from the handlers and the wire types.

use std::sync::LazyLock;

use axum::http::header;
use axum::response::IntoResponse;
use sendonce_client::wire::{ConditionNotMet, Execution, ReadReply, Refusal, Simulation, WalletEvent};
use sendonce_core::step::Event;
use serde_json::{Value, json};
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
        batches::reject, execute::deploy, keeperhub::balances, keeperhub::health,
    ),
    components(schemas(Execution, ReadReply, ConditionNotMet, Simulation, Refusal, WalletEvent)),
    security(("key" = [])),
)]
struct Api;

pub async fn document() -> impl IntoResponse {
    static DOCUMENT: LazyLock<String> = LazyLock::new(|| {
        let mut api = Api::openapi();
        let bearer = SecurityScheme::Http(HttpBuilder::new().scheme(HttpAuthScheme::Bearer).build());
        api.components.get_or_insert_default().add_security_scheme("key", bearer);
        let mut document = json!(api);
        document["webhooks"] = Event::ALL.iter().map(|event| (event.to_string(), webhook(*event))).collect();
        document.to_string()
    });
    ([(header::CONTENT_TYPE, "application/json")], DOCUMENT.as_str())
}

/// utoipa has no type for the webhooks of OpenAPI 3.1.
fn webhook(event: Event) -> Value {
    let data = if event.as_str().starts_with("execution.") { "Execution" } else { "WalletEvent" };
    let body = json!({
        "type": "object",
        "required": ["type", "timestamp", "data"],
        "properties": {
            "type": { "const": event },
            "timestamp": { "type": "string", "format": "date-time" },
            "data": { "$ref": format!("#/components/schemas/{data}") },
        },
    });
    let headers = [
        ("webhook-id", "The same on every repeat of a delivery."),
        ("webhook-timestamp", "When this try was made, in seconds since 1970."),
        ("webhook-signature", "As Standard Webhooks defines it."),
    ];
    let header = |(name, about)| json!({ "name": name, "in": "header", "required": true, "description": about, "schema": { "type": "string" } });
    json!({ "post": {
        "security": [],
        "parameters": headers.map(header),
        "requestBody": { "required": true, "content": { "application/json": { "schema": body } } },
        "responses": { "2XX": { "description": "It was taken. After any other answer it is sent again." } },
    } })
}
