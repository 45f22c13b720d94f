//! Permissions that vanish between deciding and sending.

use std::time::{Duration, SystemTime};

use sendonce_testkit::{U256, ether, eventually, recipient};

use super::*;
use crate::rig::{AMOUNT, assert_balances};

async fn assert_lost(rig: &Rig, id: &str, state: &str) {
    let status =
        rig.server.wait_for(id, |status| status["status"] == "failed" || status["status"] == "completed").await;
    assert_eq!((&status["state"], &status["reason"]), (&json!(state), &json!("permission_lost")), "{status}");
    assert!(status["transactionHash"].is_null());
}

/// Recipient 0's payment is signed and refused by the node. Recipient 1's waits behind it, unsent.
async fn one_signed_and_one_unsent(rig: &Rig, agent: &Api) -> [String; 2] {
    let payment = agent.transfer_body(recipient(0), AMOUNT);
    let signed = hold_back(rig, agent, TRANSFER, "signed", &payment, recipient(0)).await;
    [signed, agent.pay_until_accepted("unsent", recipient(1), AMOUNT).await]
}

async fn assert_unpaid_and_the_lane_goes_on(rig: &Rig, [signed, unsent]: [String; 2]) {
    assert_lost(rig, &signed, "cancelled").await;
    assert_lost(rig, &unsent, "abandoned").await;
    rig.proxy.heal();
    rig.server.wait_for_state(&rig.pay(2).await, "confirmed").await;
    assert_balances(&rig.node, 0..2, U256::ZERO).await;
    rig.assert_paid_once(2..3).await;
}

#[tokio::test]
async fn a_key_revoked_while_its_broadcast_is_refused_pays_nothing() {
    let rig = Rig::with(&[], "chains.local.max_in_flight = 1").await;
    let agent = Key::create(&rig.server, json!({ "dailyCaps": [cap("native", "1")] })).await;
    let ids = one_signed_and_one_unsent(&rig, &agent).await;
    let intent = &rig.server.get(&format!("/api/execute/{}/history", ids[0])).await.json["intent"];
    assert!(intent["permission"]["credential"] == agent.id && intent["permission"]["policyVersion"].is_string());

    rig.server.cli(&["key", "revoke", &agent.id, "--yes"]).await.success();
    agent.transfer("signed", recipient(0), AMOUNT).await.expect_status(401);
    agent.transfer(&crate::rig::key(2), recipient(3), AMOUNT).await.expect_status(401);
    assert_unpaid_and_the_lane_goes_on(&rig, ids).await;
}

#[tokio::test]
async fn a_revocation_holds_when_every_broadcast_is_refused_and_the_server_is_killed() {
    let rig = Rig::with(&[], "chains.local.max_in_flight = 1").await;
    let agent = Key::create(&rig.server, json!({ "noCap": true })).await;
    let ids = one_signed_and_one_unsent(&rig, &agent).await;
    rig.proxy.on_send(|_| Action::Answer(Answer::error("the node is busy")));
    agent.revoke(&rig.server).await;
    rig.server.kill();
    // By the time that a server has started, the proxy has refused whatever the last one had sent.
    rig.server.restart().await;
    rig.proxy.heal();
    agent.get("/api/wallets").await.expect_status(401);
    assert_unpaid_and_the_lane_goes_on(&rig, ids).await;
}

#[tokio::test]
async fn a_key_that_expires_takes_its_unmined_work_with_it() {
    let rig = Rig::with(&[], "chains.local.max_in_flight = 1").await;
    rig.server.wait_for_state(&rig.pay(9).await, "confirmed").await;
    let expiry = humantime::format_rfc3339_millis(SystemTime::now() + Duration::from_secs(8)).to_string();
    let agent = Key::create(&rig.server, json!({ "noCap": true, "expiresAt": expiry })).await;
    let ids = one_signed_and_one_unsent(&rig, &agent).await;
    eventually("the key has expired", async || agent.get("/api/execute").await.status == 401).await;
    assert_unpaid_and_the_lane_goes_on(&rig, ids).await;
}

#[tokio::test]
async fn a_permission_lost_on_the_chain_cancels_signed_work_and_abandons_unsigned() {
    let rig = Rig::with(&[], "chains.local.max_in_flight = 1").await;
    let token = rig.token().await;
    let requires = json!({ "requires": [{
        "contractAddress": token.address,
        "functionName": "allowance",
        "functionArgs": [rig.node.account(0), rig.wallet.address],
        "condition": { "operator": "gte", "value": "5" },
    }] });
    let payment = |index| with(&rig.server.transfer_body(recipient(index), AMOUNT), requires.clone());
    let refusal = rig.server.write(TRANSFER, "held", &payment(3)).await.expect_status(400);
    assert_eq!((&refusal["code"], &refusal["field"]), (&json!("requirement_not_met"), &json!("requires[0]")));

    rig.node.send(&token, "approve", &[&rig.wallet.address, &7]).await;
    let held = confirm(&rig.server, TRANSFER, "held", &payment(3)).await;
    let history = rig.server.get(&format!("/api/execute/{}/history", held["executionId"].as_str().unwrap())).await;
    assert_eq!(history.json["intent"]["observed"]["requires"][0]["observed"], "7");

    let signed = hold_back(&rig, &rig.server, TRANSFER, "signed", &payment(0), recipient(0)).await;
    let unsent = rig.server.write_until_accepted(TRANSFER, "unsent", &payment(1)).await;
    rig.node.send(&token, "approve", &[&rig.wallet.address, &4]).await;
    assert_unpaid_and_the_lane_goes_on(&rig, [signed, unsent]).await;
    assert_eq!(rig.node.balance(recipient(3)).await, ether(AMOUNT));
}
