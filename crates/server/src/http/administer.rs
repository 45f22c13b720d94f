//! The routes for chains, wallets and health.

use axum::Json;
use axum::http::StatusCode;
use sendonce_client::wire::{Chain, CoinList, WalletDecision, WalletList};

use super::extract::{Body, PathParams};
use super::openapi_parts::Refusals;
use super::{Reply, Shared};
use crate::refusal::Refusal;
use crate::service::Caller;

/// List the chains that this server sends on.
#[utoipa::path(get, path = "/api/chains", tag = "chains", security(()), responses((status = 200, description = "The chains.", body = Vec<Chain>)))]
pub async fn chains(service: Shared) -> Json<Vec<Chain>> {
    Json(service.chains())
}

/// List the organisation's wallets.
#[utoipa::path(get, path = "/api/wallets", tag = "wallets", responses((status = 200, description = "The wallets.", body = WalletList), Refusals))]
pub async fn wallets(service: Shared, caller: Caller) -> Reply<WalletList> {
    service.wallets(&caller).await.map(Json)
}

/// List a Bitcoin wallet's coins and pending deposits.
#[utoipa::path(get, path = "/api/wallets/{name}/coins", tag = "wallets", params(("name" = String, Path)), responses((status = 200, description = "The coins.", body = CoinList), Refusals))]
pub async fn coins(service: Shared, caller: Caller, PathParams(name): PathParams<String>) -> Reply<CoinList> {
    service.coins(&caller, &name).await.map(Json)
}

/// Pause a wallet: it takes no new work and binds no new slot.
#[utoipa::path(post, path = "/api/wallets/{name}/pause", tag = "wallets", request_body = Option<WalletDecision>, params(("name" = String, Path)), responses((status = 200, description = "The wallet.", body = WalletList), Refusals))]
pub async fn pause(
    service: Shared,
    caller: Caller,
    PathParams(name): PathParams<String>,
    Body(body): Body<WalletDecision>,
) -> Reply<WalletList> {
    service.set_paused(&caller, &name, true, &body).await.map(Json)
}

/// Unpause a wallet.
#[utoipa::path(post, path = "/api/wallets/{name}/unpause", tag = "wallets", request_body = Option<WalletDecision>, params(("name" = String, Path)), responses((status = 200, description = "The wallet.", body = WalletList), Refusals))]
pub async fn unpause(
    service: Shared,
    caller: Caller,
    PathParams(name): PathParams<String>,
    Body(body): Body<WalletDecision>,
) -> Reply<WalletList> {
    service.set_paused(&caller, &name, false, &body).await.map(Json)
}

/// Whether the process is alive.
#[utoipa::path(get, path = "/healthz", tag = "health", security(()), responses((status = 200, description = "It is.", body = String)))]
pub async fn healthz() -> &'static str {
    "ok"
}

/// Whether this instance can reach its journal, and is not stopping.
#[utoipa::path(get, path = "/readyz", tag = "health", security(()), responses((status = 200, description = "It can.", body = String), Refusals))]
pub async fn readyz(service: Shared) -> Result<(StatusCode, &'static str), Refusal> {
    service.readiness().await.map(|()| (StatusCode::OK, "ok"))
}
