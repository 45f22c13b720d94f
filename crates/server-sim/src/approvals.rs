//! Runs in which some clients share a key whose every payment needs approval.

use std::collections::BTreeMap;
use std::time::Duration;

use axum::http::Request;
use futures_util::future::join;
use parking_lot::Mutex;
use sendonce_client::wire::Execution;
use sendonce_core::Millis;
use sendonce_sandbox::TOKEN;
use sendonce_server::clock;
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::api::{self, Failure};
use crate::chain::CHAIN_ID;
use crate::machine::ADMIN_KEY;
use crate::plan::Work;
use crate::world::World;

#[derive(Default)]
pub struct Approvals {
    pub key: Mutex<String>,
    /// By the number of the work, when the approver first said yes to it.
    first_yes: Mutex<BTreeMap<usize, Millis>>,
}

/// It never ends. A rollback can take the key away, and then another is made.
pub async fn keep_key(world: &World) {
    let zero = |asset: String| json!({"chain": CHAIN_ID, "asset": asset, "amount": "0"});
    let thresholds = ["native".into(), TOKEN.to_string()].map(zero);
    let budget = json!({"chain": CHAIN_ID, "asset": "native", "amount": "1000"});
    let settings = json!({
        "name": "clerk", "scope": "write", "noCap": true, "approvalAbove": thresholds, "feeBudgets": [budget],
    });
    loop {
        let probe = api::signed_in(Request::post("/api/keys"), &world.approvals.key.lock().clone());
        let is_gone =
            api::post::<Value>(world, probe, &json!({})).await == Err(Failure::Refused("unauthorized".into()));
        if is_gone && let Ok(created) = api::post::<Value>(world, Request::post("/api/keys"), &settings).await {
            *world.approvals.key.lock() = created["key"].as_str().unwrap_or_default().into();
        }
        sleep(Duration::from_secs(2)).await;
    }
}

/// The asker tries to approve its own work too, and some approvals race a rejection.
pub async fn review(world: &World, work: &Work, execution: &Execution) {
    let (id, body) = (&execution.execution_id, &json!({}));
    let approve = async {
        world.approvals.first_yes.lock().entry(work.number).or_insert_with(clock::now);
        api::decide(world, ADMIN_KEY, id, "approve", body).await
    };
    match world.dice.number(1..=10) {
        1 => _ = api::decide(world, &world.key_of(work), id, "approve", body).await,
        2 | 3 => _ = api::decide(world, ADMIN_KEY, id, "reject", body).await,
        4 | 5 => {
            let asked_at = clock::now();
            if join(api::decide(world, ADMIN_KEY, id, "reject", body), approve).await == (None, None) {
                world.judge.saw_two_winners(work, asked_at);
            }
        }
        _ => _ = approve.await,
    }
}

/// Holds everything that was ever signed against what the approver had said by then.
pub fn judge(world: &World) {
    for signed in world.chain.signed().iter().filter(|signed| signed.is_marked) {
        let Some(work) = signed.pays.filter(|work| work.needs_approval) else { continue };
        if world.approvals.first_yes.lock().get(&work.number).is_none_or(|at| *at > signed.sent_at) {
            world.judge.saw_unapproved(&work);
        }
    }
}
