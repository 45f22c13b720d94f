//! A contract that refuses a second call for the same work.

use sendonce_testkit::{U256, ether, eventually, recipient};

use super::*;

const WEI: u64 = 1_000;

async fn payout(rig: &Rig) -> (Contract, Value) {
    let payout = rig.node.deploy("GuardedPayout", &[&rig.wallet.address]).await;
    rig.node.set_balance(payout.address, ether("1")).await;
    let body = call(&payout, "pay(bytes32,address,uint256)", json!(["$workId", recipient(0), WEI]));
    (payout, with(&body, json!({ "guard": true })))
}

/// Someone else who holds the wallet's key takes the nonce of a guarded call that the node has not got.
async fn displaced(rig: &Rig, outside: impl FnOnce(&Value) -> Value) -> String {
    let (payout, body) = payout(rig).await;
    let id = hold_back(rig, &rig.server, CALL, "invoice", &body, payout.address).await;
    let action = &rig.server.get(&format!("/api/execute/{id}/history")).await.json["intent"]["action"];
    rig.node.impersonate(rig.wallet.address).await;
    rig.node.transact(with(&outside(action), json!({ "from": rig.wallet.address }))).await;
    rig.proxy.heal();
    id
}

async fn assert_took_effect_once(rig: &Rig) {
    assert_eq!(rig.node.balance(recipient(0)).await, U256::from(WEI));
}

#[tokio::test]
async fn a_retry_from_uncertain_takes_effect_once_and_its_event_settles_the_original() {
    let rig = Rig::start().await;
    let original = displaced(&rig, |_| json!({ "to": recipient(1) })).await;
    assert_eq!(rig.server.wait_for_state(&original, "uncertain").await["reason"], "foreign_transaction");

    let retry = decide(&rig.server, &original, "retry").await.id();
    let retried = rig.server.wait_for_state(&retry, "confirmed").await;
    let settled = rig.server.wait_for_state(&original, "confirmed").await;
    assert_eq!((&settled["transactionHash"], &settled["retriedAs"]), (&retried["transactionHash"], &json!(retry)));
    assert_eq!(decide(&rig.server, &original, "retry").await.id(), retry);
    assert_took_effect_once(&rig).await;
}

#[tokio::test]
async fn the_event_of_an_outside_transaction_settles_it_with_no_retry() {
    let rig = Rig::start().await;
    let id = displaced(&rig, |action| json!({ "to": action["to"], "data": action["data"] })).await;
    let hash = rig.server.wait_for_state(&id, "confirmed").await["transactionHash"].as_str().unwrap().parse().unwrap();
    assert_eq!(rig.node.receipt(hash).await["status"], "0x1");
    decide(&rig.server, &id, "retry").await.expect_status(409);
    assert_took_effect_once(&rig).await;
}

#[tokio::test]
async fn a_retry_of_uncertain_work_that_was_in_fact_done_does_nothing() {
    let rig = Rig::with(&[], "chains.local.evidence_deadline = '1s'").await;
    let (_, body) = payout(&rig).await;
    rig.proxy.set_rule(|call| {
        let shows_transactions = ["Receipt", "Logs", "TransactionBy"].iter().any(|part| call.method.contains(part));
        match shows_transactions || (call.method.starts_with("eth_getBlockBy") && call.params[1] == true) {
            true => Action::Answer(Answer::Result(Value::Null)),
            false => Action::Forward,
        }
    });
    let id = rig.server.write_until_accepted(CALL, "invoice", &body).await;
    assert_eq!(rig.server.wait_for_state(&id, "uncertain").await["reason"], "slot_spent_by_unknown");
    assert_eq!(decide(&rig.server, &id, "retry").await.expect_status(400)["code"], "work_already_done");
    rig.proxy.heal();
    rig.server.wait_for_state(&id, "confirmed").await;
    assert_took_effect_once(&rig).await;
}

#[tokio::test]
async fn the_same_key_sent_to_an_empty_journal_takes_effect_once() {
    // Such a transaction has no room for a work tag.
    let rig = Rig::with(&[], "chains.local.legacy_fees = true").await;
    let (_, body) = payout(&rig).await;
    confirm(&rig.server, CALL, "invoice", &body).await;
    rig.server.delete_journal().await;
    rig.server.restart().await;
    eventually("the wallet is paused", async || {
        rig.server.get("/api/wallets").await.json["wallets"][0]["paused"] == true
    })
    .await;
    // Dismissed, so that nothing but the contract stands in the way.
    rig.server.cli(&["wallet", "unpause", "main", "--dismiss-all", "--yes"]).await.success();
    assert_eq!(rig.server.write(CALL, "invoice", &body).await.expect_status(400)["code"], "work_already_done");
    assert_took_effect_once(&rig).await;

    confirm(&rig.server, CALL, "another invoice", &body).await;
    assert_eq!(rig.node.balance(recipient(0)).await, U256::from(2 * WEI));
}

#[tokio::test]
async fn a_daily_job_runs_once_a_day_whatever_its_key() {
    // Just after midnight, so that the day cannot change by itself.
    let rig = Rig::with(&["--timestamp", "1728000001"], "").await;
    let job = rig.node.deploy("OnceADay", &[&rig.wallet.address]).await;
    let run = with(&call(&job, "run()", json!([])), json!({ "expectEvents": [{ "event": "WorkDone" }] }));
    confirm(&rig.server, CALL, "first day", &run).await;
    assert_eq!(rig.server.write(CALL, "second day", &run).await.expect_status(400)["code"], "work_already_done");
    rig.node.advance_time(24 * 60 * 60).await;
    confirm(&rig.server, CALL, "second day", &run).await;
    assert_eq!(rig.node.call_number(&job, "runs", &[]).await, U256::from(2));
}

#[tokio::test]
async fn a_call_that_showed_the_guard_to_be_missing_is_not_retried() {
    let rig = Rig::start().await;
    plant_emitter(&rig, recipient(0), "Paid()").await;
    let body = json!({
        "network": "local", "contractAddress": recipient(0), "functionName": "pay(bytes32)",
        "functionArgs": ["$workId"], "value": "0.1", "guard": true,
    });
    let id = rig.server.write_until_accepted(CALL, "invoice", &body).await;
    assert_eq!(rig.server.wait_for_state(&id, "uncertain").await["reason"], "effect_not_observed");
    decide(&rig.server, &id, "retry").await.expect_status(409);
    assert_eq!(rig.node.balance(recipient(0)).await, ether("0.1"));
}

#[tokio::test]
async fn the_guards_event_does_not_stand_in_for_an_effect_that_its_receipt_lacks() {
    let rig = Rig::start().await;
    let (_, body) = payout(&rig).await;
    let body = with(&body, json!({ "expectEvents": [{ "event": "Shipped(uint256)" }] }));
    let id = rig.server.write_until_accepted(CALL, "invoice", &body).await;
    let settled = |status: &Value| status["state"] == "uncertain" || status["state"] == "confirmed";
    rig.server.wait_for(&id, settled).await;
    // Each of these takes further looks at the chain, which find the event.
    for index in 1..3 {
        rig.server.wait_for_state(&rig.pay(index).await, "confirmed").await;
    }
    assert_eq!(rig.server.wait_for(&id, settled).await["reason"], "effect_not_observed");
    assert_took_effect_once(&rig).await;
}
