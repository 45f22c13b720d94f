//! Fees move, and funds run out.

use sendonce_sandbox::{GWEI, When};
use sendonce_testkit::{U256, ether, eventually, recipient};
use serde_json::json;

use super::stage::{Stage, assert_says, sandbox, says};
use crate::rig::{AMOUNT, key};

/// The first price, twice the base fee and the tip, is already at this cap.
const LOW_CAP: &str = "chains.local.max_fee_gwei = '3'";

#[tokio::test]
async fn a_transaction_evicted_at_the_fee_cap_is_sent_again_as_it_was() {
    let stage = Stage::sandbox(LOW_CAP).await;
    let id = stage.pay_held(0).await;
    stage.chain.set_base_fee(10 * GWEI);
    stage.chain.hold(false);
    let hash = stage.waits_for(&id, "fees to fall").await["transactionHash"].take();
    stage.chain.evict_all();
    stage.let_fees_fall();
    assert_eq!(stage.wait_for_state(&id, "confirmed").await["transactionHash"], hash);
    stage.finish([0]).await;
}

#[tokio::test]
async fn a_bump_from_a_three_wei_tip_passes_the_pools_rule() {
    let stage = Stage::on(sandbox(|options| (options.suggested_tip, options.base_fee) = (3, 7)), "").await;
    let id = stage.pay_held(0).await;
    stage.replaced(&stage.chain.pooled()).await;
    stage.chain.hold(false);
    stage.finish([0]).await;
    assert_eq!(stage.count_entries(&id, "refused").await, 0);
}

#[tokio::test]
async fn a_lasting_spike_under_the_cap_is_outbid() {
    let stage = Stage::sandbox("").await;
    stage.chain.hold(true);
    stage.all_reach(&stage.pay_at_once(0..20).await, "sent_unmined").await;
    stage.chain.set_base_fee(20 * GWEI);
    stage.chain.hold(false);
    stage.finish(0..20).await;
}

#[tokio::test]
async fn a_spike_past_the_cap_is_waited_out_or_outbid_by_an_operator() {
    let stage = Stage::sandbox(LOW_CAP).await;
    let sent = stage.pay_held(0).await;
    let unsent = stage.pay_unsent(1..2).await;
    stage.chain.hold(false);
    let bump =
        async |max_fee: &str| stage.post(&format!("/api/execute/{sent}/bump"), &json!({ "maxFee": max_fee })).await;
    assert_says(&bump("2").await.expect_status(409)["error"], "above the chain's configured fee cap");
    bump("700").await.expect_status(200);
    stage.wait_for_state(&sent, "confirmed").await;
    assert_eq!(stage.status(&unsent[0]).await["state"], "decided_unsent");
    stage.let_fees_fall();
    stage.finish(0..2).await;
}

#[tokio::test]
async fn work_that_loses_its_funds_before_it_has_a_slot_waits_for_a_refill() {
    let stage = Stage::sandbox("").await;
    let ids = stage.pay_unsent(0..2).await;
    stage.chain.set_balance(stage.wallet.address, 0);
    stage.let_fees_fall();
    for id in &ids {
        assert_eq!(stage.waits_for(id, "funds").await["state"], "decided_unsent");
    }
    stage.wallet_where("a word on funding", |wallet| says(&wallet["nextStep"], "Fund the wallet")).await;
    stage.chain.fund(stage.wallet.address, ether("1").to());
    stage.finish(0..2).await;
}

#[tokio::test]
async fn work_that_loses_its_funds_at_the_send_leaves_no_gap() {
    let stage = Stage::sandbox("").await;
    stage.chain.faults(|faults| faults.refuse_sends = When::Always);
    let ids = stage.pay_each(0..2).await;
    eventually("both are signed", async || stage.chain.sends().len() >= 2).await;
    stage.chain.set_balance(stage.wallet.address, 0);
    stage.chain.heal();
    stage.waits_for(&ids[0], "funds").await;
    stage.chain.fund(stage.wallet.address, ether("1").to());
    stage.finish(0..2).await;
}

#[tokio::test]
async fn an_l1_data_fee_counts_against_the_balance_and_in_the_reported_fee() {
    // About 0.1 coins for a transfer, far more than its gas.
    let stage = Stage::on(sandbox(|options| options.l1_fee_per_byte = 10u64.pow(15)), "").await;
    stage.chain.set_balance(stage.wallet.address, ether("0.05").to());
    assert_says(&stage.transfer(&key(0), recipient(0), AMOUNT).await.expect_status(400)["error"], "Insufficient");

    stage.chain.set_balance(stage.wallet.address, ether("10").to());
    let status = stage.wait_for_state(&stage.pay(0).await, "confirmed").await;
    let fee: U256 = status["gasUsedWei"].as_str().unwrap().parse().unwrap();
    assert!(fee > ether("0.1"));
    assert_eq!(stage.chain.balance(stage.wallet.address), ether("10") - ether(AMOUNT) - fee);
    stage.finish([0]).await;
}
