//! One key, one intent, for ever.

use futures_util::future::join_all;
use sendonce_testkit::{Action, Answer, LossyHttp, Method, Reply, U256, ether, eventually, recipient};
use serde_json::json;

use crate::rig::{AMOUNT, Rig, TRANSFER, key, token_transfer, with};

#[tokio::test]
async fn a_refusal_leaves_the_key_usable() {
    let rig = Rig::start().await;
    rig.node.set_balance(rig.wallet.address, U256::ZERO).await;
    rig.server.transfer("later", recipient(0), AMOUNT).await.expect_status(400);
    rig.node.set_balance(rig.wallet.address, ether("1")).await;
    let reply = rig.server.transfer("later", recipient(0), AMOUNT).await.expect_status(202);
    assert_eq!((&reply["status"], reply.get("idempotentReplay")), (&json!("completed"), None));
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn a_failed_broadcast_is_not_shown_as_sent_and_the_same_key_finishes_it() {
    let rig = Rig::start().await;
    rig.proxy.on_send(|_| Action::Answer(Answer::error("internal error")));
    let id = rig.pay(0).await;
    let status = rig.server.wait_for(&id, |status| status["waitingFor"].to_string().contains("internal error")).await;
    assert_eq!((&status["state"], &status["transactionHash"]), (&json!("submission_prepared"), &json!(null)));

    rig.proxy.heal();
    let replay = rig.server.transfer(&key(0), recipient(0), AMOUNT).await;
    assert_eq!((replay.id(), &replay.json["status"]), (id, &json!("completed")));
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn a_lost_reply_returns_the_original_hash_with_no_second_broadcast_also_after_a_restart() {
    let rig = Rig::start().await;
    let lossy = LossyHttp::start(rig.server.url()).await;
    lossy.drop_next_posts(1);
    let request = rig.server.through(lossy.url()).request(Method::POST, TRANSFER).header("Idempotency-Key", "lost");
    assert!(Reply::to(request.json(&rig.server.transfer_body(recipient(0), AMOUNT))).await.is_err());
    let sent = rig.proxy.raw_transactions();
    let hash = alloy_primitives::keccak256(alloy_primitives::hex::decode(&sent[0]).unwrap());

    let looked_up = rig.server.get("/api/execute?idempotencyKey=lost").await.expect_status(200);
    for _ in 0..2 {
        let replay = rig.server.transfer("lost", recipient(0), AMOUNT).await.expect_status(202);
        assert_eq!((&replay["transactionHash"], &replay["idempotentReplay"]), (&json!(hash), &json!(true)));
        assert_eq!(rig.server.get("/api/execute?idempotencyKey=lost").await.json, looked_up);
        rig.server.restart().await;
    }
    rig.server.wait_for_state(&rig.pay(1).await, "confirmed").await;
    assert_eq!(rig.proxy.raw_transactions().iter().filter(|raw| **raw == sent[0]).count(), sent.len());
    rig.assert_paid_once(0..2).await;
}

#[tokio::test]
async fn fifty_simultaneous_requests_with_one_key_pay_once() {
    let rig = Rig::start().await;
    let replies = join_all((0..50).map(|_| rig.server.transfer("same", recipient(0), AMOUNT))).await;
    assert!(replies.iter().all(|reply| reply.id() == replies[0].id() && reply.json["status"] == "completed"));
    assert_eq!(replies.iter().filter(|reply| reply.json.get("idempotentReplay").is_none()).count(), 1);
    assert_eq!(rig.node.nonce(rig.wallet.address).await, 1);
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn requests_that_mean_the_same_replay_and_all_others_conflict() {
    let rig = Rig::start().await;
    let (token, body) = (rig.token().await, rig.server.transfer_body(recipient(0), "0.001"));
    let id = rig.server.write(TRANSFER, "work", &body).await.id();
    let respelled = json!({
        "chainId": 31_337, "recipientAddress": recipient(0).to_string().to_lowercase(), "amount": "00.0010",
        "reference": "reworded", "wallet": "main",
    });
    assert_eq!(rig.server.write(TRANSFER, "\"work\"", &respelled).await.id(), id);

    for change in [
        json!({ "amount": "0.002" }),
        json!({ "recipientAddress": recipient(1) }),
        json!({ "tokenAddress": token.address }),
    ] {
        let conflict = rig.server.write(TRANSFER, "work", &with(&body, change)).await.expect_status(409);
        assert_eq!((&conflict["code"], &conflict["originalExecutionId"]), (&json!("idempotency_conflict"), &json!(id)));
    }
    rig.server.write(TRANSFER, &"k".repeat(256), &body).await.expect_status(400);
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn a_mined_revert_is_failed_and_keeps_its_key() {
    let rig = Rig::start().await;
    let token = rig.token().await;
    let body = token_transfer(&token, recipient(0), "1");
    rig.proxy.on_send(|_| Action::Answer(Answer::error("not now")));
    let id = rig.server.write_until_accepted(TRANSFER, "reverts", &body).await;
    eventually("it has been signed", async || !rig.proxy.raw_transactions().is_empty()).await;
    rig.node.send(&token, "setReverts", &[&true]).await;
    rig.proxy.heal();
    let status = rig.server.wait_for_state(&id, "reverted").await;
    assert_eq!((&status["status"], &status["receipts"][0]["receiptStatus"]), (&json!("failed"), &json!("reverted")));

    rig.node.send(&token, "setReverts", &[&false]).await;
    let replay = rig.server.write(TRANSFER, "reverts", &body).await;
    assert_eq!((replay.id(), &replay.json["status"]), (id, &json!("failed")));
    assert_eq!(rig.node.token_balance(&token, recipient(0)).await, U256::ZERO);
}
