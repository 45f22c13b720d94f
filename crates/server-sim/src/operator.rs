//! An operator who sees the true chain, and says only what is so.

use axum::http::Request;
use sendonce_client::wire::{Execution, WalletList};
use serde_json::{Value, json};

use crate::api::{self, Failure};
use crate::approvals;
use crate::judge::is_uncertain;
use crate::machine::ADMIN_KEY;
use crate::plan::{Work, wallet_name};
use crate::world::World;

/// Does, though not always at once, what an execution's status asks of an operator.
pub async fn attend(world: &World, work: &Work, execution: &Execution) {
    if world.plan.is_unattended || world.dice.percent(30) {
        return;
    }
    if execution.state.as_deref() == Some("awaiting_approval") {
        return approvals::review(world, work, execution).await;
    }
    let waits_for_unpause = execution.waiting_for.as_ref().is_some_and(|wait| wait.contains("unpause"));
    if waits_for_unpause || is_uncertain(execution) {
        unpause(world, work.wallet).await;
    }
    if execution.waiting_for.as_ref().is_some_and(|wait| wait.contains("bump")) && world.dice.percent(10) {
        api::decide(world, ADMIN_KEY, &execution.execution_id, "bump", &json!({})).await;
    }
    if !is_uncertain(execution) {
        return;
    }
    let allows = |decision: &str| execution.allowed_decisions.iter().any(|allowed| allowed == decision);
    // An operator who is sure confirms what the evidence contradicts, though seldom at the first try.
    let confirm = world.dice.percent(40);
    let (decision, body) = if world.chain.is_paid_for_good(work) {
        ("resolve", json!({"outcome": "executed", "confirm": confirm}))
    } else if world.chain.is_unpaid_for_good(work) && allows("resolve") {
        ("resolve", json!({"outcome": "not_executed", "confirm": confirm}))
    } else {
        (world.dice.one_of(["resume", "cancel"]), json!({}))
    };
    if allows(decision) {
        api::decide(world, ADMIN_KEY, &execution.execution_id, decision, &body).await;
    }
}

pub async fn attend_refusal(world: &World, work: &Work, failure: &Failure) {
    if !world.plan.is_unattended && matches!(failure, Failure::Refused(code) if code == "wallet_paused") {
        unpause(world, work.wallet).await;
    }
}

/// Waits, as the manual says, until the wallet has read the transactions that its journal lacks.
pub async fn unpause(world: &World, wallet: usize) {
    let Ok(WalletList { wallets, .. }) = api::get(world, "/api/wallets").await else { return };
    if let Some(gap) = wallets.iter().find_map(|shown| shown.survey_gap.as_ref()) {
        world.judge.saw_gap(gap);
    }
    if wallets.iter().any(|shown| shown.name == wallet_name(wallet) && shown.paused && !shown.surveying) {
        order(world, wallet, "unpause").await;
    }
}

pub async fn order(world: &World, wallet: usize, order: &str) {
    let request = Request::post(format!("/api/wallets/{}/{order}", wallet_name(wallet)));
    let failure = api::post::<Value>(world, request, &json!({})).await.err();
    tracing::info!(wallet, ?failure, "{order}");
}
