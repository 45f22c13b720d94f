//! The routes outside direct execution that KeeperHub's clients call on their way to it.

use axum::Json;
use sendonce_client::wire::{AbiQuery, Profile, RegisteredAbi, WalletBalances};
use serde_json::{Value, json};

use super::Shared;
use super::extract::{PathParams, Query};
use super::openapi_parts::Refusals;
use crate::refusal::Refusal;
use crate::service::Caller;

/// Read the ABI that the configuration registers for a contract. No block explorer is asked.
#[utoipa::path(get, path = "/api/chains/{chain}/abi", tag = "chains", params(("chain" = String, Path), AbiQuery), responses((status = 200, description = "The ABI.", body = RegisteredAbi), Refusals))]
pub async fn abi(
    service: Shared,
    _: Caller,
    PathParams(chain): PathParams<String>,
    Query(query): Query<AbiQuery>,
) -> Result<Json<RegisteredAbi>, Refusal> {
    service.registered_abi(&chain, &query.address).map(Json)
}

/// Describe the calling key, and the address that it sends from.
#[utoipa::path(get, path = "/api/user", tag = "keys", responses((status = 200, description = "The caller.", body = Profile), Refusals))]
pub async fn user(service: Shared, caller: Caller) -> Json<Profile> {
    Json(service.profile(&caller))
}

/// Check a key, as `kh auth` does. sendonce has no projects, so the list is empty.
#[utoipa::path(get, path = "/api/projects", tag = "keys", responses((status = 200, description = "The key is good.", body = Vec<Object>), Refusals))]
pub async fn projects(_: Caller) -> Json<[(); 0]> {
    Json([])
}

/// Give the balances of the address that `/api/user` names, as `kh wallet balance` asks for them.
#[utoipa::path(get, path = "/api/user/wallet/balances", tag = "wallets", responses((status = 200, description = "The balances.", body = WalletBalances), Refusals))]
pub async fn balances(service: Shared, caller: Caller) -> Result<Json<WalletBalances>, Refusal> {
    service.profile_balances(&caller).await.map(Json)
}

/// The same test as `/readyz`, where `kh doctor` looks for it.
#[utoipa::path(get, path = "/api/health", tag = "health", security(()), responses((status = 200, description = "It is ready.", body = Object), Refusals))]
pub async fn health(service: Shared) -> Result<Json<Value>, Refusal> {
    service.readiness().await.map(|()| Json(json!({ "status": "ok" })))
}
