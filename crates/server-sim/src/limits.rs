//! Runs in which some clients share one capped key, while days pass on the chain.

use std::collections::BTreeSet;
use std::time::Duration;

use alloy_consensus::Transaction;
use axum::http::Request;
use sendonce_client::wire::ExecutionList;
use sendonce_core::{Decimal, U256};
use sendonce_sandbox::{GWEI, TOKEN};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::api;
use crate::chain::CHAIN_ID;
use crate::dice::Dice;
use crate::plan::wallet_name;
use crate::world::World;

const DAY_SECONDS: u64 = 24 * 60 * 60;
const BETWEEN_LEAPS: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// Payments a day, of the coin and again of the token.
    pub cap: usize,
    /// In wei.
    pub fee_budget: u128,
}

/// One slot of the capped key's work, as the journal has it.
struct Slot {
    wallet: String,
    nonce: u64,
    /// The journal says that the wallet may pay beyond the budget.
    is_excepted: bool,
    /// A reorg took back an outcome that had been reported, after its totals were corrected.
    was_taken_back: bool,
}

impl Limits {
    /// A coin payment usually costs 42,000 gwei, and a token payment reserves up to 600,000.
    pub fn draw(dice: &Dice) -> Self {
        Self { cap: dice.one_of([1, 2, 8]), fee_budget: dice.one_of([400_000, 700_000, 3_000_000]) * GWEI }
    }
}

/// Makes the key, and then never ends.
pub async fn let_days_pass(world: &World, limits: Limits) {
    let rule = |asset: String, amount: String| json!({"chain": CHAIN_ID, "asset": asset, "amount": amount});
    let caps = ["native".into(), TOKEN.to_string()].map(|asset| rule(asset, limits.cap.to_string()));
    let budget = rule("native".into(), Decimal::from_units(U256::from(limits.fee_budget), 18).to_string());
    let key = json!({"name": "agent", "scope": "write", "dailyCaps": caps, "feeBudgets": [budget]});
    loop {
        if let Ok(created) = api::post::<Value>(world, Request::post("/api/keys"), &key).await {
            world.capped_key.get_or_init(|| created["key"].as_str().unwrap_or_default().into());
            break;
        }
        sleep(Duration::from_millis(200)).await;
    }
    loop {
        sleep(BETWEEN_LEAPS).await;
        let hours = if world.calm.is_cancelled() { 25 } else { world.dice.one_of([0, 9, 20]) };
        tracing::info!(hours, "the chain's clock leaps");
        world.chain.sandbox.advance_time(Duration::from_hours(hours));
    }
}

/// What the key moved and paid in fees, in each day of the true chain's time. Says what went over, if anything did.
pub async fn excess(world: &World, limits: Limits) -> Option<String> {
    let slots = loop {
        match slots(world).await {
            Some(slots) => break slots,
            None => sleep(Duration::from_secs(1)).await,
        }
    };
    let (chain, mut mined) = (&world.chain, Vec::new());
    for signed in chain.signed() {
        let Some(receipt) = chain.sandbox.receipt(*signed.tx.tx_hash()) else { continue };
        let is_its_slot = |slot: &&Slot| {
            slot.nonce == signed.tx.nonce() && chain.wallet_of(&signed).map(wallet_name).as_ref() == Some(&slot.wallet)
        };
        let slot = slots.iter().find(is_its_slot);
        if slot.is_some_and(|slot| slot.was_taken_back) {
            continue;
        }
        let is_charged = slot.is_some_and(|slot| !slot.is_excepted);
        let fee = if is_charged { u128::from(receipt.gas_used) * receipt.gas_price } else { 0 };
        let paid_in_token = signed.pays.filter(|work| work.is_capped && receipt.success).map(|work| work.in_token);
        mined.push((chain.sandbox.timestamp_at(receipt.block_number)?, fee, paid_in_token));
    }
    mined.iter().find_map(|(end, ..)| {
        let day = || mined.iter().filter(|(time, ..)| (end - DAY_SECONDS..=*end).contains(time));
        let fees: u128 = day().map(|(_, fee, _)| fee).sum();
        let moved = [false, true].map(|in_token| day().filter(|(.., paid)| *paid == Some(in_token)).count());
        let is_over = fees > limits.fee_budget || moved.iter().any(|count| *count > limits.cap);
        is_over.then(|| format!("{moved:?} payments and {fees} wei in the day to {end}, under {limits:?}"))
    })
}

async fn slots(world: &World) -> Option<Vec<Slot>> {
    let list: ExecutionList = api::get(world, "/api/execute?limit=1000").await.ok()?;
    let mut slots = Vec::new();
    for execution in list.executions {
        let history: Value = api::get(world, &format!("/api/execute/{}/history", execution.execution_id)).await.ok()?;
        let (permission, entries) = (&history["intent"]["permission"], history["entries"].as_array()?);
        let Some(nonce) = entries.iter().find_map(|entry| entry["slot"].as_u64()) else { continue };
        let kinds: Vec<&str> = entries.iter().filter_map(|entry| entry["kind"].as_str()).collect();
        let is_operators =
            |entry: &Value| entry["by"].is_object() && entry["by"]["credential"] != permission["credential"];
        let by_operator: BTreeSet<&str> =
            entries.iter().filter(|entry| is_operators(entry)).filter_map(|entry| entry["kind"].as_str()).collect();
        let is_excepted = kinds.contains(&"wallet_pays")
            || ["bumped", "cap_raised", "cancel_wanted"].iter().any(|kind| by_operator.contains(kind));
        let was_taken_back = kinds.iter().skip_while(|kind| **kind != "settled").any(|kind| *kind == "orphaned");
        if permission["capped"] == true {
            slots.push(Slot { wallet: execution.wallet?, nonce, is_excepted, was_taken_back });
        }
    }
    Some(slots)
}
