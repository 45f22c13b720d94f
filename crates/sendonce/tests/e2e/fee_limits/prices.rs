//! Prices meet what nodes ask for, and rise for no other reason than the market.

use sendonce_sandbox::{ETHER, GWEI, When};
use sendonce_testkit::{U256, Wallet, ether, eventually, recipient};
use serde_json::json;

use super::budgeted;
use crate::faults::stage::{Stage, assert_says, sandbox};
use crate::rig::{AMOUNT, TRANSFER, key, server, with};

/// The base fee and the tip, for a plain transfer, with a hundredth more for its mark.
fn going_fee(gwei: u128) -> U256 {
    U256::from(21_000 * gwei * GWEI / 100 * 101)
}

#[tokio::test]
async fn a_tip_under_polygons_minimum_is_refused_with_the_range_and_holds_nobody_up() {
    let (chain, wallet) =
        (sandbox(|options| (options.chain_id, options.pool.min_tip) = (137, 25 * GWEI)), Wallet::random());
    chain.fund(wallet.address, ETHER);
    let server = server().chain(137, &chain.url()).wallet("main", &wallet).start().await;
    let agent = budgeted(&server, "1").await;
    for tip in ["0.001", "0", "5001"] {
        let body = with(&agent.transfer_body(recipient(0), AMOUNT), json!({ "priorityFeeGwei": tip }));
        let refusal = agent.write(TRANSFER, &key(0), &body).await.expect_status(400);
        assert_eq!(refusal["field"], "priorityFeeGwei");
        assert_says(&refusal["error"], "from 30 gwei to the fee cap of 5000 gwei");
    }
    server.wait_for_state(&server.pay_until_accepted(&key(1), recipient(1), AMOUNT).await, "confirmed").await;
    assert_eq!([0, 1].map(|index| chain.balance(recipient(index))), [U256::ZERO, ether(AMOUNT)]);
}

#[tokio::test]
async fn payments_that_no_node_would_take_for_a_while_go_at_the_going_price() {
    let stage = Stage::sandbox("").await;
    stage.chain.faults(|faults| {
        (faults.refuse_sends, faults.send_error) = (When::Always, Some("temporarily unavailable".into()))
    });
    let ids = stage.pay_at_once(0..60).await;
    stage.let_blocks_pass(60).await;
    stage.chain.heal();
    stage.all_reach(&ids, "confirmed").await;
    assert!(stage.fees_paid(60) <= going_fee(2) * U256::from(60), "{} wei in fees", stage.fees_paid(60));
    stage.finish(0..60).await;
}

#[tokio::test]
async fn a_minimum_tip_that_the_node_names_is_met_in_one_step_and_remembered() {
    let stage = Stage::on(sandbox(|options| options.pool.min_tip = 25 * GWEI), "").await;
    let first = stage.pay(0).await;
    stage.let_blocks_pass(16).await;
    for (id, attempts) in [(first, 2), (stage.pay(1).await, 1)] {
        eventually("the attempts", async || stage.count_entries(&id, "signed").await >= attempts).await;
        stage.wait_for(&id, |status| status["state"] == "confirmed" || status["status"] == "unconfirmed").await;
        assert_eq!(stage.count_entries(&id, "signed").await, attempts);
    }
    assert!(stage.fees_paid(2) <= going_fee(26) * U256::from(2));
    stage.finish(0..2).await;
}

#[tokio::test]
async fn an_offer_over_the_nodes_cap_is_made_again_under_it() {
    // It costs 0.63 coins, and the usual offer is twice that.
    let chain = sandbox(|options| options.base_fee = 30_000 * GWEI as u64);
    let stage = Stage::on(chain, "chains.local.max_fee_gwei = '100000'").await;
    let id = stage.pay(0).await;
    assert_eq!(stage.wait_for(&id, |status| status["pollIntervalHint"] == 0).await["state"], "confirmed");
    stage.finish([0]).await;
}

#[tokio::test]
async fn an_operator_can_send_work_that_waits_for_fees_and_has_no_slot() {
    let stage = Stage::sandbox("").await;
    let ids = stage.pay_unsent(0..2).await;
    assert_says(&stage.status(&ids[1]).await["waitingFor"], "the cap is 500 gwei, and the market is at 600 gwei");
    stage.cli(&["bump", &ids[1], "--note", "due today"]).await.success();
    stage.wait_for_state(&ids[1], "confirmed").await;
    assert_eq!(stage.chain.balance(recipient(0)), U256::ZERO);
    stage.let_fees_fall();
    stage.finish(0..2).await;
}
