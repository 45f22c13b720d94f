//! Twenty payments through one fault, on one-second blocks with default settings and no operator.
//!
//! With `--nocapture`, each prints how long the last payment took from the end of the fault.

use std::time::{Duration, Instant};

use sendonce_testkit::{Action, Answer, eventually};
use serde_json::json;
use tokio::time::sleep;

use super::stage::{Proxied, Stage, hide_receipts};

const PAYMENTS: usize = 20;
const SPELL: Duration = Duration::from_secs(3);

/// `fault` makes the payments, and gives their ids as it ends.
async fn ride_out(name: &str, fault: impl AsyncFnOnce(&Stage<Proxied>) -> Vec<String>) {
    let stage = Stage::anvil(&["--block-time", "1"], "").await;
    let ids = fault(&stage).await;
    stage.chain.proxy.heal();
    let ended = Instant::now();
    // Reading a status makes the lane look, so the chain is asked first.
    eventually("all are mined", async || stage.chain.node.nonce(stage.wallet.address).await == PAYMENTS as u64).await;
    stage.all_reach(&ids, "confirmed").await;
    println!("{name}: {PAYMENTS} of {PAYMENTS} completed {:.1?} after the fault", ended.elapsed());
    stage.finish(0..PAYMENTS).await;
}

async fn pay_for(stage: &Stage<Proxied>, spell: Duration) -> Vec<String> {
    let ids = stage.pay_at_once(0..PAYMENTS).await;
    sleep(spell).await;
    ids
}

/// Does `deed` while all the payments but the first are in the pool.
async fn between_blocks(stage: &Stage<Proxied>, deed: impl AsyncFnOnce()) -> Vec<String> {
    let node = &stage.chain.node;
    // A lane that has yet to see a new block sends only one transaction.
    stage.wait_for_state(&stage.pay(0).await, "confirmed").await;
    node.rpc("evm_setIntervalMining", json!([0])).await;
    let ids = stage.pay_at_once(1..PAYMENTS).await;
    stage.all_reach(&ids, "sent_unmined").await;
    deed().await;
    node.rpc("evm_setIntervalMining", json!([1])).await;
    ids
}

#[tokio::test]
async fn lost_acknowledgements() {
    ride_out("lost acknowledgements", async |stage| {
        stage.chain.proxy.on_send(|_| Action::ForwardThenDrop);
        pay_for(stage, SPELL).await
    })
    .await;
}

#[tokio::test]
async fn false_errors() {
    const ERRORS: [&str; 5] =
        ["nonce too low", "replacement transaction underpriced", "insufficient funds", "txpool is full", "timeout"];
    ride_out("false errors", async |stage| {
        let mut errors = ERRORS.into_iter().cycle();
        stage.chain.proxy.on_send(move |_| Action::ForwardThenAnswer(Answer::error(errors.next().unwrap())));
        pay_for(stage, SPELL).await
    })
    .await;
}

#[tokio::test]
async fn evictions() {
    ride_out("evictions", async |stage| {
        between_blocks(stage, async || {
            for _ in 0..3 {
                sleep(SPELL / 3).await;
                stage.chain.node.rpc("anvil_dropAllTransactions", json!([])).await;
            }
        })
        .await
    })
    .await;
}

#[tokio::test]
async fn fifteen_seconds_of_lagging_receipts() {
    ride_out("lagging receipts", async |stage| {
        stage.chain.proxy.set_rule(hide_receipts);
        pay_for(stage, Duration::from_secs(15)).await
    })
    .await;
}

#[tokio::test]
async fn a_shallow_reorg() {
    ride_out("a shallow reorg", async |stage| {
        let node = &stage.chain.node;
        let before = node.block_number().await;
        let ids = stage.pay_at_once(0..PAYMENTS).await;
        stage.all_reach(&ids, "confirmed").await;
        node.rpc("anvil_reorg", json!([node.block_number().await - before, []])).await;
        ids
    })
    .await;
}

#[tokio::test]
async fn a_twentyfold_fee_jump() {
    ride_out("a 20-fold fee jump", async |stage| {
        // anvil starts at 1 gwei.
        let jump = stage.chain.node.rpc("anvil_setNextBlockBaseFeePerGas", json!([20_000_000_000u64]));
        between_blocks(stage, async || drop(jump.await)).await
    })
    .await;
}
