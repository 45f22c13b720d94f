//! One key cannot starve the others.

use futures_util::future::join_all;
use sendonce_sandbox::GWEI;
use sendonce_testkit::{U256, ether, eventually, recipient};
use serde_json::json;

use super::{budgeted, cap};
use crate::faults::stage::{Stage, assert_says};
use crate::permissions::{Key, assert_refused_by};
use crate::rig::{AMOUNT, CONTRACT_CALL, TRANSFER, key, with};

#[tokio::test]
async fn a_huge_payment_that_waits_for_another_keeps_no_funds_from_other_work() {
    let stage = Stage::sandbox("").await;
    let first = stage.pay_held(0).await;
    let huge = with(&stage.transfer_body(recipient(1), "1000000"), json!({ "after": first }));
    let huge = stage.write_until_accepted(TRANSFER, "huge", &huge).await;
    stage.pay(2).await;
    stage.chain.hold(false);
    stage.waits_for(&huge, "funds").await;
    stage.wait_for_state(&stage.pay(3).await, "confirmed").await;
    stage.allow(&huge, "cancel").await;
    stage.finish([0, 2, 3]).await;
}

#[tokio::test]
async fn the_wallet_pays_to_move_what_holds_up_another_key_and_says_so() {
    let stage = Stage::sandbox("").await;
    let target = recipient(100);
    stage.chain.set_code(target, [0x00]);
    let limits =
        json!({ "dailyCaps": [cap("native", "1")], "feeBudgets": [cap("native", "0.002")], "allow": [target] });
    let agent = Key::create(&stage, limits).await;
    stage.chain.hold(true);
    let small = agent.pay_until_accepted(&key(0), recipient(0), AMOUNT).await;
    let data = format!("0x{}", "ff".repeat(5_000));
    let large = json!({ "network": "local", "contractAddress": target, "data": data });
    let large = agent.write_until_accepted(CONTRACT_CALL, "large", &large).await;
    stage.wait_for_state(&large, "sent_unmined").await;
    stage.chain.set_base_fee(100 * GWEI);
    stage.chain.hold(false);
    stage.waits_for(&small, "fee budget").await;
    assert_eq!(stage.fees_paid(1), U256::ZERO);

    stage.wait_for_state(&stage.pay(1).await, "confirmed").await;
    assert_eq!(stage.wait_for_state(&large, "cancelled").await["reason"], "fee_budget");
    for id in [&small, &large] {
        assert_eq!(stage.count_entries(id, "wallet_pays").await, 1);
    }
    assert!(stage.logs().contains("wallet.over_budget"));
    // It cannot bring that about again today.
    assert!(ether(&agent.used(&stage, "feeBudgets").await) > ether("0.002"));
    assert_refused_by(agent.write(TRANSFER, &key(2), &stage.transfer_body(recipient(2), AMOUNT)).await, "fee_budget");
    stage.finish(0..2).await;
}

#[tokio::test]
async fn a_key_that_fills_its_queue_neither_keeps_another_out_nor_makes_it_wait() {
    const QUEUE: usize = 30;
    let stage = Stage::sandbox(&format!("chains.local = {{ max_queued = {QUEUE}, max_in_flight = 1 }}")).await;
    let agent = budgeted(&stage, "1").await;
    stage.chain.hold(true);
    join_all((0..QUEUE).map(async |index| agent.pay_until_accepted(&key(index), recipient(index), AMOUNT).await)).await;
    let refusal = agent.transfer("more", recipient(QUEUE + 1), AMOUNT).await.expect_status(429);
    assert_says(&refusal["error"], "for one key");

    let other = stage.pay(QUEUE).await;
    stage.chain.hold(false);
    stage.wait_for_state(&other, "confirmed").await;
    assert!(stage.history(&other).await.iter().any(|entry| entry["slot"].as_u64().is_some_and(|nonce| nonce <= 2)));
    eventually("every payment", async || stage.count_paid(QUEUE + 2) == QUEUE + 1).await;
}
