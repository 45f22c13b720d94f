//! Providers that fail, fall behind, forget or must not see a transaction.

use std::time::Duration;

use sendonce_sandbox::{BatchLimit, Faults, Mining, When};
use sendonce_testkit::recipient;
use serde_json::Value;

use super::stage::{BLOCKS, Stage, sandbox};
use crate::rig::{AMOUNT, key};

type Fault = fn(&mut Faults);

const NONSENSE: [(&str, Fault); 3] = [
    ("garbage", |faults| faults.garbage = When::Always),
    ("truncated", |faults| faults.truncated = When::Always),
    ("endless", |faults| faults.endless = When::Always),
];

fn first_is(healthy: bool) -> impl Fn(&Value) -> bool {
    move |wallet| wallet["providers"][0]["healthy"] == healthy
}

/// The first of two providers goes wrong, with payments in flight and more to come.
async fn fails_over(fault: Fault) {
    let chain = sandbox(|_| {});
    let rpc = [chain.url(), chain.add_endpoint().unwrap().url()];
    let stage = Stage::on(chain, &format!("chains.local.rpc = {rpc:?}")).await;
    stage.chain.mine(10);
    stage.pay_held(0).await;
    stage.chain.faults(fault);
    stage.chain.hold(false);
    stage.pay_at_once(1..5).await;
    stage.finish(0..5).await;
    let wallet = stage.wallet_where("it is noticed", first_is(false)).await;
    assert_eq!(wallet["providers"][1]["healthy"], true);
}

#[tokio::test]
async fn a_dead_provider_is_passed_over() {
    fails_over(|faults| faults.down = true).await;
}

#[tokio::test]
async fn a_lagging_provider_is_passed_over() {
    fails_over(|faults| faults.lag_blocks = 8).await;
}

#[tokio::test]
async fn a_hanging_provider_is_passed_over() {
    fails_over(|faults| faults.delay = Duration::from_secs(3_600)).await;
}

#[tokio::test]
async fn a_rate_limited_provider_is_passed_over() {
    fails_over(|faults| (faults.rate_limit, faults.retry_after_secs) = (When::Always, 30)).await;
}

#[tokio::test]
async fn a_provider_that_talks_nonsense_is_passed_over() {
    fails_over(|faults| faults.garbage = When::Always).await;
}

#[tokio::test]
async fn a_provider_that_was_cut_off_before_the_wallet_was_funded_refuses_nothing() {
    let chain = sandbox(|_| {});
    let healthy = chain.add_endpoint().unwrap();
    let rpc = [chain.url(), healthy.url()];
    chain.endpoint().freeze();
    chain.mine(10);
    // So that the first request comes before the lane has learnt who is ahead.
    healthy.faults(|faults| faults.delay = Duration::from_millis(200));
    let stage = Stage::on(chain, &format!("chains.local.rpc = {rpc:?}")).await;
    stage.pay_at_once(0..5).await;
    stage.finish(0..5).await;
}

#[tokio::test]
async fn nonsense_from_the_only_provider_marks_it_unhealthy_and_changes_no_state() {
    let stage = Stage::sandbox("").await;
    for (index, (name, fault)) in NONSENSE.into_iter().enumerate() {
        let id = stage.pay_held(index).await;
        stage.chain.faults(fault);
        stage.waits_for(&id, "a provider of this chain").await;
        let history = stage.history(&id).await;
        stage.chain.hold(false);
        stage.chain.mine(1);
        let refusal = stage.transfer(&key(index + 1), recipient(index + 1), AMOUNT).await.expect_status(503);
        assert_eq!(refusal["code"], "chain_unavailable", "{name}");
        stage.wallet_where(name, first_is(false)).await;
        assert_eq!(stage.history(&id).await, history, "{name}");
        stage.chain.heal();
        stage.wait_for_state(&id, "confirmed").await;
        stage.wallet_where("it recovers", first_is(true)).await;
    }
    stage.finish(0..NONSENSE.len()).await;
}

#[tokio::test]
async fn batch_limits_are_learnt_and_replies_taken_in_any_order() {
    for limit in [BatchLimit::Geth(3), BatchLimit::Base(10)] {
        let chain = sandbox(|_| {});
        chain.faults(|faults| (faults.batch_limit, faults.shuffle_batches) = (Some(limit), true));
        let stage = Stage::on(chain, "").await;
        stage.pay_at_once(0..30).await;
        stage.finish(0..30).await;
    }
}

#[tokio::test]
async fn a_provider_with_every_passing_fault_at_once_still_gets_all_paid() {
    let stage = Stage::sandbox("").await;
    stage.chain.faults(|faults| *faults = Faults::chaos(7));
    stage.pay_at_once(0..40).await;
    stage.finish(0..40).await;
}

#[tokio::test]
async fn a_websocket_provider_serves_again_after_its_socket_breaks() {
    let chain = sandbox(|_| {});
    let config = format!("chains.local.rpc = ['{}']", chain.ws_url());
    let stage = Stage::on(chain, &config).await;
    stage.wait_for_state(&stage.pay(0).await, "confirmed").await;
    let id = stage.pay_held(1).await;
    stage.chain.faults(|faults| faults.down = true);
    stage.waits_for(&id, "a provider of this chain").await;
    stage.chain.hold(false);
    stage.chain.heal();
    stage.finish(0..2).await;
}

#[tokio::test]
async fn bytes_for_a_private_endpoint_reach_no_other_provider_even_when_it_is_down() {
    let chain = sandbox(|_| {});
    let private = chain.add_endpoint().unwrap();
    let stage = Stage::on(chain, &format!("wallets.main.private_rpc.local = ['{}']", private.url())).await;
    private.faults(|faults| faults.down = true);
    let ids = stage.pay_each(0..2).await;
    stage.waits_for(&ids[0], "a node to accept it").await;
    stage.chain.hold(true);
    private.heal();
    stage.all_reach(&ids, "sent_unmined").await;
    let pooled = stage.chain.pooled();
    stage.allow(&ids[0], "cancel").await;
    stage.replaced(&pooled).await;
    stage.chain.hold(false);
    stage.finish([1]).await;
    assert!(stage.chain.sends().is_empty());
}

#[tokio::test]
async fn a_payment_mined_long_ago_is_found_without_a_transaction_index() {
    // By a sender-and-nonce look-up, by the nonce at past blocks, and with neither, by reading blocks.
    for (look_up, keep_state) in [(true, Some(2)), (false, None), (false, Some(2))] {
        let chain = sandbox(|options| (options.mining, options.sender_nonce_lookup) = (Mining::Manual, look_up));
        chain.faults(|faults| (faults.no_tx_index, faults.keep_state) = (true, keep_state));
        let stage = Stage::on(chain, "").await;
        stage.pay_held(0).await;
        stage.kill();
        stage.chain.mine(40);
        stage.chain.hold(false);
        stage.chain.mine(200);
        stage.chain.set_mining(BLOCKS);
        stage.restart().await;
        stage.finish([0]).await;
    }
}

#[tokio::test]
async fn a_pruned_receipt_is_waited_for_until_a_provider_with_history_is_added() {
    let stage = Stage::sandbox("").await;
    stage.chain.faults(|faults| (faults.keep_state, faults.keep_receipts) = (Some(8), Some(8)));
    let id = stage.pay_held(0).await;
    stage.kill();
    stage.chain.hold(false);
    stage.chain.mine(50);
    stage.restart().await;
    stage.waits_for(&id, "a readable receipt").await;

    let rpc = [stage.chain.url(), stage.chain.add_endpoint().unwrap().url()];
    stage.reconfigure(&format!("chains.local.rpc = {rpc:?}"));
    stage.restart().await;
    stage.finish([0]).await;
}

#[tokio::test]
async fn nothing_is_sent_on_the_word_of_a_provider_that_is_behind_the_journal() {
    let stage = Stage::sandbox("").await;
    let id = stage.pay(0).await;
    stage.wait_for(&id, |status| status["final"] == true).await;
    stage.chain.set_mining(Mining::Manual);
    let height = stage.chain.block_number();
    stage.chain.faults(|faults| faults.lag_blocks = height);
    let behind = stage.pay(1).await;
    assert_eq!(stage.waits_for(&behind, "the node to catch up").await["state"], "decided_unsent");
    assert_eq!(stage.status(&id).await["status"], "completed");
    stage.chain.heal();
    stage.chain.set_mining(BLOCKS);
    stage.finish(0..2).await;
}
