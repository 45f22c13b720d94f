//! An amount counts until a day after it is mined, by the chain's clock.

use std::time::Duration;

use sendonce_testkit::{U256, WallClock, ether, eventually, recipient};
use serde_json::json;

use super::cap;
use crate::faults::stage::{Stage, sandbox};
use crate::permissions::{Key, assert_refused_by};
use crate::rig::{CONTRACT_CALL, Rig, call, key, server};

const MORE_THAN_A_DAY: u64 = 25;

#[tokio::test]
async fn a_cap_cannot_be_saved_up_behind_a_stuck_payment() {
    let (clock, builder) = WallClock::of(server());
    let stage = Stage::prepare(sandbox(|_| {}), builder, "").await;
    stage.restart().await;
    let agent = Key::create(&stage, json!({ "dailyCaps": [cap("native", "1")] })).await;
    stage.chain.hold(true);
    let stuck = agent.pay_until_accepted(&key(0), recipient(0), "0.01").await;
    let behind = agent.pay_until_accepted(&key(1), recipient(1), "0.99").await;
    stage.wait_for_state(&behind, "sent_unmined").await;

    clock.set_hours_ahead(MORE_THAN_A_DAY);
    stage.chain.advance_time(Duration::from_hours(MORE_THAN_A_DAY));
    stage.let_blocks_pass(12).await;
    let body = agent.transfer_body(recipient(2), "0.99");
    let request = agent.request(sendonce_testkit::Method::POST, crate::rig::TRANSFER).header("Prefer", "respond-async");
    let next_day = sendonce_testkit::Reply::to(request.header("Idempotency-Key", key(2)).json(&body)).await.unwrap();
    stage.allow(&stuck, "cancel").await;
    stage.chain.hold(false);
    stage.wait_for_state(&behind, "confirmed").await;
    stage.let_blocks_pass(4).await;
    let moved: U256 = (0..3).map(|index| stage.chain.balance(recipient(index))).sum();
    assert!(moved <= ether("1"), "{moved} wei moved at once");
    assert_refused_by(next_day, "daily_cap");
    assert_refused_by(agent.transfer(&key(2), recipient(2), "0.99").await, "daily_cap");
}

#[tokio::test]
async fn only_the_chains_clock_frees_an_allowance() {
    let (clock, builder) = WallClock::of(server());
    let stage = Stage::prepare(sandbox(|_| {}), builder, "").await;
    stage.restart().await;
    let agent = Key::create(&stage, json!({ "dailyCaps": [cap("native", "1")] })).await;
    stage.wait_for_state(&agent.pay_until_accepted(&key(0), recipient(0), "1").await, "confirmed").await;
    let second = async || agent.transfer(&key(1), recipient(1), "1").await;

    clock.set_hours_ahead(MORE_THAN_A_DAY);
    assert_refused_by(second().await, "daily_cap");
    stage.chain.advance_time(Duration::from_hours(23));
    stage.let_blocks_pass(12).await;
    assert_refused_by(second().await, "daily_cap");
    assert_eq!(stage.chain.balance(recipient(1)), U256::ZERO);

    stage.chain.advance_time(Duration::from_hours(2));
    eventually("the next day", async || second().await.status == 202).await;
    eventually("the payment", async || stage.chain.balance(recipient(1)) == ether("1")).await;
}

#[tokio::test]
async fn an_approval_through_permit2_counts_like_the_tokens_own() {
    let rig = Rig::start().await;
    let (token, permit2) = (rig.token().await, rig.node.deploy("AllowanceKeeper", &[]).await);
    let agent =
        Key::create(&rig.server, json!({ "dailyCaps": [cap(token.address, "10")], "allow": [permit2.address] })).await;
    let approve = async |index: usize, units: &str| {
        let body = call(&permit2, "approve", json!([token.address, recipient(index), units, 0]));
        agent.write(CONTRACT_CALL, &key(index), &body).await
    };
    let allowed = async |index: usize| {
        rig.node.call_number(&permit2, "allowance", &[&rig.wallet.address, &token.address, &recipient(index)]).await
    };
    let million = approve(0, "1000000000000").await;
    assert_eq!(allowed(0).await, U256::ZERO);
    assert_refused_by(million, "daily_cap");

    let status = approve(1, "6000000").await.expect_status(202);
    assert_eq!(
        (&status["status"], &status["action"]["tokenAddress"]),
        (&json!("completed"), &json!(token.address.to_string()))
    );
    assert_refused_by(approve(2, "6000000").await, "daily_cap");
    assert_eq!([allowed(1).await, allowed(2).await], [U256::from(6_000_000), U256::ZERO]);
}
