//! A lane drains through strict pools, and beside someone else who uses its wallet.

use std::time::Duration;

use sendonce_sandbox::{Orphans, SenderLimit, When};
use sendonce_testkit::eventually;
use serde_json::Value;

use super::stage::{NEVER_FINAL, Stage, assert_says, sandbox, says, unrelated};

#[tokio::test]
async fn kills_during_a_burst_burn_no_nonce_on_a_node_that_refuses_gaps() {
    let stage = Stage::on(sandbox(|options| options.pool.refuse_gaps = true), "").await;
    let mut random = fastrand::Rng::with_seed(3);
    for round in 0..6 {
        let kill = async {
            tokio::time::sleep(Duration::from_millis(random.u64(0..150))).await;
            stage.restart().await;
        };
        tokio::join!(stage.pay_at_once(round * 8..(round + 1) * 8), kill);
    }
    stage.finish(0..48).await;
    assert_eq!(stage.chain.nonce(stage.wallet.address), 49);
}

#[tokio::test]
async fn silently_dropped_sends_are_made_up_for_on_a_node_that_refuses_gaps() {
    let stage = Stage::on(sandbox(|options| options.pool.refuse_gaps = true), "").await;
    stage.chain.faults(|faults| faults.swallow_sends = When::Next(2));
    stage.pay_at_once(0..10).await;
    stage.finish(0..10).await;
}

#[tokio::test]
async fn a_limit_on_transactions_in_flight_is_kept_to_and_costs_no_fee() {
    for (limit, room, payments) in [(SenderLimit::Delegated, 1, 10), (SenderLimit::Reth, 16, 50)] {
        let stage = Stage::on(sandbox(|options| options.pool.sender_limit = limit), "").await;
        stage.chain.hold(true);
        let mut ids = stage.pay_each(0..payments).await;
        eventually("a full pool", async || stage.chain.pooled().len() == room).await;
        // Work takes a nonce until the lane has heard the first refusal.
        let is_judged = |status: &Value| {
            status["state"] != "decided_unsent" || says(&status["waitingFor"], "room in the nodes' pools")
        };
        while stage.wait_for(&ids[ids.len() - 1], is_judged).await["state"] != "decided_unsent" {
            tokio::time::sleep(Duration::from_millis(200)).await;
            ids.push(stage.pay(ids.len()).await);
        }
        stage.chain.hold(false);
        stage.finish(0..ids.len()).await;
        assert_eq!(stage.count_entries(&ids[ids.len() - 1], "signed").await, 1, "{limit:?}");
    }
}

#[tokio::test]
async fn cancelling_a_queued_payment_strands_none_behind_it() {
    let stage = Stage::sandbox("").await;
    stage.chain.faults(|faults| faults.refuse_sends = When::Always);
    let ids = stage.pay_each(0..3).await;
    let blocked = stage.waits_for(&ids[0], "a node to accept it: internal error").await;
    assert!(blocked["transactionHash"].is_null());
    stage.allow(&ids[0], "cancel").await;
    eventually("the no-op", async || says(&stage.history(&ids[0]).await.into(), "\"cancel\"")).await;
    stage.chain.heal();
    stage.wait_for_state(&ids[0], "cancelled").await;
    stage.finish(1..3).await;
}

#[tokio::test]
async fn bytes_that_every_node_refuses_for_good_are_cancelled_and_can_be_retried() {
    let stage = Stage::sandbox("").await;
    stage.chain.faults(|faults| {
        faults.refuse_sends = When::Next(3);
        faults.send_error = Some("oversized data".into());
    });
    let id = stage.pay(0).await;
    let failed = stage.wait_for(&id, |status| status["final"] == true).await;
    assert_eq!(failed["reason"], "refused_by_nodes");
    assert_says(&failed["error"], "oversized data");
    stage.allow(&id, "retry").await;
    stage.finish([0]).await;
}

#[tokio::test]
async fn a_shared_wallet_pays_around_the_other_users_transactions() {
    let stage = Stage::sandbox("").await;
    for index in 0..3 {
        stage.wait_for_state(&stage.pay(index).await, "confirmed").await;
        stage.spend_from_outside(unrelated());
    }
    stage.finish(0..3).await;
    assert_eq!(stage.chain.nonce(stage.wallet.address), 7);
}

#[tokio::test]
async fn work_waits_for_a_pooled_outside_transaction_and_takes_its_nonce_if_it_vanishes() {
    let stage = Stage::sandbox("").await;
    stage.wait_for_state(&stage.pay(0).await, "confirmed").await;
    stage.chain.hold(true);
    let outside = stage.chain.send(stage.private_key(), unrelated()).unwrap();
    let id = stage.pay(1).await;
    assert_eq!(stage.waits_for(&id, "the outside transaction with nonce 1").await["state"], "decided_unsent");
    assert!(stage.chain.evict(outside));
    stage.chain.hold(false);
    stage.finish(0..2).await;
    assert_eq!(stage.chain.nonce(stage.wallet.address), 3);
}

#[tokio::test]
async fn a_no_op_fills_the_gap_that_a_reorg_of_an_outside_transaction_leaves() {
    let stage = Stage::on(sandbox(|options| options.finality_depth = NEVER_FINAL), "").await;
    stage.wait_for_state(&stage.pay(0).await, "confirmed").await;
    let before = stage.chain.block_number();
    stage.spend_from_outside(unrelated());
    stage.pay_held(1).await;
    stage.chain.reorg(stage.chain.block_number() - before, Orphans::Forget).unwrap();
    stage.chain.configure(|options| options.finality_depth = 2);
    stage.chain.hold(false);
    stage.finish(0..2).await;
    assert_eq!(stage.chain.nonce(stage.wallet.address), 4);
}
