//! Work that depends on a value on the chain, or on other work.

use sendonce_testkit::{Action, Answer, Contract, U256, eventually, recipient};
use serde_json::{Value, json};

use crate::rig::{CHECK_AND_EXECUTE, CONTRACT_CALL, Rig, call, with};

/// Increments the counter only while it is zero.
pub fn increment_if_zero(counter: &Contract) -> Value {
    let action = json!({ "contractAddress": counter.address, "functionName": "increment", "abi": counter.abi_json() });
    with(
        &call(counter, "count", json!([])),
        json!({ "condition": { "operator": "eq", "value": "0" }, "action": action }),
    )
}

#[tokio::test]
async fn a_met_condition_is_recorded_and_an_unmet_one_sends_nothing() {
    let rig = Rig::start().await;
    let counter = rig.node.deploy("Counter", &[]).await;
    let body = increment_if_zero(&counter);
    let met = rig.server.write(CHECK_AND_EXECUTE, "met", &body).await;
    let seen = json!({ "met": true, "observedValue": "0", "targetValue": "0", "operator": "eq" });
    assert_eq!((met.status, &met.json["executed"], &met.json["conditionResult"]), (202, &json!(true), &seen));
    rig.server.wait_for_state(&met.id(), "confirmed").await;
    let history = rig.server.get(&format!("/api/execute/{}/history", met.id())).await.json;
    assert_eq!(history["intent"]["observed"]["condition"]["observed"], "0", "{history}");

    // The condition no longer holds, but a known key is answered from the journal.
    assert_eq!(rig.server.write(CHECK_AND_EXECUTE, "met", &body).await.id(), met.id());
    let unmet = rig.server.write(CHECK_AND_EXECUTE, "unmet", &body).await.expect_status(200);
    assert_eq!(
        unmet,
        json!({ "executed": false, "conditionResult": with(&seen, json!({ "met": false, "observedValue": "1" })) })
    );
    assert_eq!(rig.server.get("/api/execute?idempotencyKey=unmet").await.json["executions"], json!([]));
    assert_eq!(rig.node.call_number(&counter, "count", &[]).await, U256::ONE);
}

#[tokio::test]
async fn a_condition_that_stops_holding_before_signing_abandons_the_work() {
    let rig = Rig::with(&[], "chains.local.max_in_flight = 1").await;
    let counter = rig.node.deploy("Counter", &[]).await;
    rig.node.set_automine(false).await;
    rig.server.wait_for_state(&rig.pay(0).await, "sent_unmined").await;
    let id = rig.server.write_until_accepted(CHECK_AND_EXECUTE, "stale", &increment_if_zero(&counter)).await;

    rig.node.submit(counter.transaction("increment", &[])).await;
    rig.node.mine(1).await;
    let status = rig.server.wait_for(&id, |status| status["status"] != "pending").await;
    assert_eq!((&status["state"], &status["reason"]), (&json!("abandoned"), &json!("condition_not_met")));
    assert_eq!(rig.node.pending_nonce(rig.wallet.address).await, 1);
}

/// The wallet allows itself five units, and then spends that allowance.
async fn approve_then_pull(rig: &Rig, token: &Contract) -> (String, String) {
    let approve = call(token, "approve", json!([rig.wallet.address, 5]));
    let first = rig.server.write_until_accepted(CONTRACT_CALL, "approve", &approve).await;
    let pull = call(token, "transferFrom", json!([rig.wallet.address, recipient(0), 5]));
    rig.server.write(CONTRACT_CALL, "pull", &pull).await.expect_status(400);
    let second = rig.server.write_until_accepted(CONTRACT_CALL, "pull", &with(&pull, json!({ "after": first }))).await;
    (first, second)
}

#[tokio::test]
async fn a_step_waits_for_the_one_before_it_also_across_a_restart() {
    let rig = Rig::start().await;
    let token = rig.token().await;
    rig.node.set_automine(false).await;
    let (first, second) = approve_then_pull(&rig, &token).await;
    rig.server.wait_for_state(&first, "sent_unmined").await;
    rig.server.restart().await;
    let waiting = rig.server.wait_for(&second, |status| status["waitingFor"].to_string().contains(&first)).await;
    assert_eq!(waiting["status"], "pending");

    rig.node.set_automine(true).await;
    rig.node.mine(1).await;
    rig.server.wait_for_state(&second, "confirmed").await;
    assert_eq!(rig.node.token_balance(&token, recipient(0)).await, U256::from(5));
    assert_eq!(rig.node.nonce(rig.wallet.address).await, 2);
}

#[tokio::test]
async fn a_step_is_abandoned_when_the_one_before_it_fails() {
    let rig = Rig::start().await;
    let counter = rig.node.deploy("Counter", &[]).await;
    rig.proxy.on_send(|_| Action::Answer(Answer::error("not now")));
    let first = rig.server.write_until_accepted(CONTRACT_CALL, "first", &call(&counter, "increment", json!([]))).await;
    let payment = with(&rig.server.transfer_body(recipient(0), "1"), json!({ "after": first }));
    let second = rig.server.write_until_accepted(crate::rig::TRANSFER, "second", &payment).await;
    eventually("the first has been signed", async || !rig.proxy.raw_transactions().is_empty()).await;
    rig.node.send(&counter, "setReverts", &[&true]).await;
    rig.proxy.heal();

    let status = rig.server.wait_for(&second, |status| status["status"] != "pending").await;
    assert_eq!((&status["state"], &status["reason"]), (&json!("abandoned"), &json!("dependency_failed")));
    assert_eq!(rig.node.balance(recipient(0)).await, U256::ZERO);
    assert_eq!(rig.node.pending_nonce(rig.wallet.address).await, 1);
}
