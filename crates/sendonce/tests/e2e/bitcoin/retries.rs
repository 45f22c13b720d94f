//! Failed broadcasts, lost replies and crashes. The usual double payment is a retry that picks fresh coins, so these
//! wallets have coins to spare.

use futures_util::future::join_all;
use sendonce_testkit::LossyHttp;

use super::*;

#[tokio::test]
async fn a_failed_broadcast_shows_no_txid_and_a_retry_under_the_same_key_pays_once() {
    let rig = Rig::with(&[COIN, COIN], NO_BUMPS).await;
    rig.refuse_sends();
    let id = rig.pay(0).await;
    let status = rig.server.wait_for(&id, |status| waits_for(status, "the node is busy")).await;
    assert_eq!((&status["state"], &status["status"]), (&json!("submission_prepared"), &json!("running")));
    assert!(status["transactionHash"].is_null() && rig.node.mempool().await.is_empty());

    assert_eq!(rig.pay(0).await, id);
    rig.proxy.heal();
    rig.mine_until(&id, "confirmed").await;
    assert_eq!(rig.offered().len(), 1);
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn after_a_lost_response_the_same_key_gives_the_original_txid_and_no_broadcast() {
    let rig = Rig::with(&[COIN, COIN], NO_BUMPS).await;
    let lossy = LossyHttp::start(rig.server.url()).await;
    lossy.drop_next_posts(1);
    let id = rig.server.through(lossy.url()).pay_until_accepted(&key(0), bitcoin_recipient(0), AMOUNT).await;
    let txid = rig.pooled(|_| true).await.compute_txid().to_string();
    assert_eq!(rig.server.wait_for_state(&id, "sent_unmined").await["transactionHash"], txid);
    rig.mine_until(&id, "confirmed").await;

    let broadcasts = rig.proxy.count("sendrawtransaction");
    rig.server.restart().await;
    let replay = rig.server.transfer(&key(0), bitcoin_recipient(0), "0.00100").await.expect_status(202);
    assert_eq!((&replay["transactionHash"], &replay["idempotentReplay"]), (&json!(txid), &json!(true)));
    let found = rig.server.get(&format!("/api/execute?idempotencyKey={}", key(0))).await.json;
    assert_eq!(found["executions"][0]["transactionHash"], txid);
    rig.server.transfer(&key(0), bitcoin_recipient(1), AMOUNT).await.expect_status(409);
    assert_eq!((lossy.dropped(), rig.proxy.count("sendrawtransaction")), (1, broadcasts));
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn false_broadcast_errors_and_a_fee_bump_pay_once() {
    let rig = Rig::with(&[COIN, COIN], "").await;
    let mut errors =
        [(-25, "bad-txns-inputs-missingorspent"), (-26, "txn-mempool-conflict"), (-1, "timeout")].into_iter().cycle();
    rig.proxy.on_send(move |_| {
        let (code, message) = errors.next().unwrap();
        Action::ForwardThenAnswer(Answer::Error(code, message.into()))
    });
    let id = rig.pay(0).await;
    let first = rig.pooled(|_| true).await;
    decide(&rig.server, &id, "retry").await.expect_status(409);
    decide(&rig.server, &id, "bump").await.expect_status(200);
    rig.pooled(|tx| *tx != first && pays(tx, &script(0))).await;

    // A miner may still have an earlier version.
    rig.node.rpc("generateblock", json!(["raw(51)", [serialize_hex(&first)]])).await;
    let status = rig.server.wait_for_state(&id, "confirmed").await;
    assert_eq!(outpoint(&status).txid, first.compute_txid());
    rig.node.mine(1).await;
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn a_worker_and_a_person_racing_on_one_payout_pay_once() {
    let rig = Rig::with(&[COIN; 4], "").await;
    let (to, key) = (bitcoin_recipient(0).to_string(), key(0));
    let flags =
        ["ex", "transfer", "--chain", "btc", "--to", &to, "--amount", AMOUNT, "--idempotency-key", &key, "--json"];
    let worker = async {
        let ids = join_all((0..8).map(|_| rig.pay(0))).await;
        join_all(["bump", "resume", "retry"].map(|decision| decide(&rig.server, &ids[0], decision))).await;
        rig.mine_until(&ids[0], "confirmed").await;
        ids
    };
    let (ids, person) = tokio::join!(worker, rig.server.cli(&flags));
    assert!(ids.iter().all(|id| person.json()["executionId"] == *id));
    rig.node.mine(1).await;
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn a_crash_after_the_broadcast_takes_no_fresh_coins() {
    let rig = Rig::with(&[COIN, COIN], "").await;
    for (index, mined_meanwhile) in [(0, 0), (1, 1)] {
        rig.proxy.on_send(|_| Action::ForwardThenHold);
        let id = rig.pay(index).await;
        rig.pooled(|tx| pays(tx, &script(index))).await;
        rig.server.kill();
        rig.proxy.heal();
        rig.node.mine(mined_meanwhile).await;
        rig.server.restart().await;
        assert_eq!(rig.pay(index).await, id);
        rig.mine_until(&id, "confirmed").await;
        assert_eq!(rig.wallet_info().await["paused"], false);
    }
    rig.assert_paid_once(0..2).await;
}

#[tokio::test]
async fn two_hundred_payments_through_lost_replies_kills_a_bump_and_a_reorg_are_each_made_once() {
    let rig = Rig::with(&[COIN; 3], "chains.btc = { confirmations = 2, finality_depth = 1000 }").await;
    rig.proxy.on_send(|_| Action::ForwardThenDrop);
    let pay = async |recipients: Range<usize>| join_all(recipients.map(|index| rig.pay(index))).await;
    let confirm = async |ids: &[String]| {
        for id in ids {
            rig.mine_until(id, "confirmed").await;
        }
    };

    let kill = async {
        for _ in 0..3 {
            let sent = rig.proxy.count("sendrawtransaction");
            eventually("another broadcast", async || rig.proxy.count("sendrawtransaction") > sent).await;
            rig.server.restart().await;
            rig.server.pay_until_accepted(&format!("extra-{sent}"), bitcoin_recipient(200), AMOUNT).await;
            rig.node.mine(2).await;
        }
    };
    let (mut ids, ()) = tokio::join!(pay(0..70), kill);
    confirm(&ids).await;

    ids.extend(pay(70..140).await);
    let overdue = rig.pooled(|tx| (70..140).any(|index| pays(tx, &script(index)))).await;
    for _ in 0..5 {
        rig.node.mine_empty().await;
    }
    rig.pooled(|tx| *tx != overdue && !inputs(tx).is_disjoint(&inputs(&overdue))).await;
    rig.server.restart().await;
    confirm(&ids[70..]).await;

    let fork = rig.node.height().await + 1;
    ids.extend(pay(140..200).await);
    confirm(&ids[140..]).await;
    rig.node.invalidate_block(serde_json::from_value(rig.node.rpc("getblockhash", json!([fork])).await).unwrap()).await;
    assert_outputs(&rig.node, 140..200, &[]).await;
    rig.server.wait_for(&ids[199], |status| status["state"] != "confirmed").await;
    rig.server.restart().await;
    rig.node.mine(2).await;
    confirm(&ids).await;

    rig.assert_paid_once(0..200).await;
    let held = rig.node.utxos_of_each(&(0..200).map(script).collect::<Vec<_>>()).await;
    for (id, utxos) in ids.iter().zip(held) {
        assert_eq!(outpoint(&rig.server.status(id).await), utxos[0].outpoint);
    }
}
