//! Two operators in the console at once, each on an instance of their own.

use sendonce_testkit::{Action, Answer, U256, ether, eventually, recipient};
use serde_json::json;

use super::Cluster;
use crate::incidents::browse_as_two;

#[tokio::test]
async fn a_raise_after_a_cancel_and_an_unpause_after_a_pause_are_refused() {
    let cluster = Cluster::start(2, &["--no-mining"], "").await;
    let (first, second) = (&cluster.instances[0], &cluster.instances[1]);
    let id = first.pay(0).await;
    first.wait_for_state(&id, "sent_unmined").await;
    browse_as_two(first, second, "aRaiseAfterACancel", json!({ "id": id })).await;
    assert!(!first.get(&format!("/api/execute/{id}/history")).await.text.contains("cap_raised"));

    browse_as_two(first, second, "anUnpauseAfterAPause", json!({})).await;
    assert_eq!(second.get("/api/wallets").await.json["wallets"][0]["paused"], true);
}

#[tokio::test]
async fn the_second_to_resolve_or_close_is_told_who_was_first() {
    let cluster = Cluster::start(2, &["--slots-in-an-epoch", "1"], "").await;
    let (first, second, node) = (&cluster.instances[0], &cluster.instances[1], &cluster.node);
    for instance in &cluster.instances {
        instance.proxy.on_send(|_| Action::Answer(Answer::error("the pool is closed today")));
    }
    let id = first.pay(0).await;
    let history = async || first.get(&format!("/api/execute/{id}/history")).await.text;
    eventually("the refusal", async || history().await.contains("closed today")).await;
    node.impersonate(cluster.wallet.address).await;
    node.transact(json!({ "from": cluster.wallet.address, "to": recipient(9), "value": ether("1") })).await;
    node.mine(3).await;
    first.wait_for(&id, |status| status["evidence"].to_string().contains("is final")).await;

    browse_as_two(first, second, "theSecondIsToldWhoWasFirst", json!({ "id": id })).await;
    let third = second.cli(&["close", &id]).await;
    assert!(third.code == Some(1) && third.stderr.contains("Ann closed it"), "{}", third.stderr);
    assert_eq!(node.balance(recipient(0)).await, U256::ZERO);
}

#[tokio::test]
async fn of_two_closes_that_race_only_one_succeeds() {
    let cluster = Cluster::start(2, &[], "").await;
    let first = &cluster.instances[0];
    let mut operators = Vec::new();
    for instance in &cluster.instances {
        let created =
            first.post("/api/keys", &json!({ "name": "on call", "scope": "operator" })).await.expect_status(200);
        operators.push(instance.with_credential(created["key"].as_str().unwrap()));
    }
    let settings = json!({ "name": "clerk", "scope": "write", "noCap": true, "approvalAbove": [{ "chain": "local", "asset": "native", "amount": "0" }] });
    let clerk =
        first.with_credential(first.post("/api/keys", &settings).await.expect_status(200)["key"].as_str().unwrap());
    for round in 0..10 {
        let id = clerk.pay_until_accepted(&format!("round-{round}"), recipient(0), "1").await;
        first.post(&format!("/api/execute/{id}/reject"), &json!({})).await.expect_status(200);
        let (path, body) = (format!("/api/execute/{id}/close"), json!({}));
        let replies = tokio::join!(operators[0].post(&path, &body), operators[1].post(&path, &body));
        let (winner, loser) = if replies.0.status == 200 { (0, replies.1) } else { (1, replies.0) };
        assert_eq!(loser.expect_status(409)["code"], "already_decided");
        assert_eq!(operators[winner].post(&path, &body).await.expect_status(200)["alreadyDecided"]["did"], "closed");
    }
}
