//! The routes for keys.

use axum::Json;
use sendonce_client::wire::{CreatedKey, KeyInfo, KeyList, KeyLog, KeyRotation, KeyUpdate, KeyWork, NewKey};

use super::extract::{Body, PathParams};
use super::openapi_parts::Refusals;
use super::{Reply, Shared};
use crate::service::Caller;

/// Read the calling key's settings, and what is left of its limits.
#[utoipa::path(get, path = "/api/limits", tag = "keys", responses((status = 200, description = "The key.", body = KeyInfo), Refusals))]
pub async fn limits(service: Shared, caller: Caller) -> Reply<KeyInfo> {
    service.limits(&caller).await.map(Json)
}

/// List keys, with their use of each cap.
#[utoipa::path(get, path = "/api/keys", tag = "keys", responses((status = 200, description = "The keys.", body = KeyList), Refusals))]
pub async fn keys(service: Shared, caller: Caller) -> Reply<KeyList> {
    service.keys(&caller).await.map(Json)
}

/// Create a key.
#[utoipa::path(post, path = "/api/keys", tag = "keys", request_body = NewKey, responses((status = 200, description = "The key, with its secret.", body = CreatedKey), Refusals))]
pub async fn create_key(service: Shared, caller: Caller, Body(body): Body<NewKey>) -> Reply<CreatedKey> {
    service.create_key(&caller, body).await.map(Json)
}

/// Revoke a key. Its unsent work is abandoned, and its unmined work cancelled.
#[utoipa::path(post, path = "/api/keys/{id}/revoke", tag = "keys", params(("id" = String, Path)), responses((status = 200, description = "The key.", body = KeyInfo), Refusals))]
pub async fn revoke_key(service: Shared, caller: Caller, PathParams(id): PathParams<String>) -> Reply<KeyInfo> {
    service.revoke_key(&caller, &id).await.map(Json)
}

/// List the work that revoking a key would give up now.
#[utoipa::path(get, path = "/api/keys/{id}/work", tag = "keys", params(("id" = String, Path)), responses((status = 200, description = "The work.", body = KeyWork), Refusals))]
pub async fn key_work(service: Shared, caller: Caller, PathParams(id): PathParams<String>) -> Reply<KeyWork> {
    service.key_work(&caller, &id).await.map(Json)
}

/// Change a key's settings. What it has used stays counted.
#[utoipa::path(post, path = "/api/keys/{id}/update", tag = "keys", request_body = KeyUpdate, params(("id" = String, Path)), responses((status = 200, description = "The key.", body = KeyInfo), Refusals))]
pub async fn update_key(
    service: Shared,
    caller: Caller,
    PathParams(id): PathParams<String>,
    Body(body): Body<KeyUpdate>,
) -> Reply<KeyInfo> {
    service.update_key(&caller, &id, &body).await.map(Json)
}

/// Give a key a new secret. Its work goes on.
#[utoipa::path(post, path = "/api/keys/{id}/rotate", tag = "keys", request_body = Option<KeyRotation>, params(("id" = String, Path)), responses((status = 200, description = "The key, with its new secret.", body = CreatedKey), Refusals))]
pub async fn rotate_key(
    service: Shared,
    caller: Caller,
    PathParams(id): PathParams<String>,
    Body(body): Body<KeyRotation>,
) -> Reply<CreatedKey> {
    service.rotate_key(&caller, &id, &body).await.map(Json)
}

/// List who made, changed or revoked each key, and who paused or unpaused each wallet.
#[utoipa::path(get, path = "/api/keys/log", tag = "keys", responses((status = 200, description = "The log.", body = KeyLog), Refusals))]
pub async fn key_log(service: Shared, caller: Caller) -> Reply<KeyLog> {
    service.key_log(&caller).await.map(Json)
}
