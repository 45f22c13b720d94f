//! What others can do to a batch that is not mined yet.

use std::time::{Duration, SystemTime, UNIX_EPOCH};

use bdk_wallet::bitcoin::{Address, Network};

use super::*;

#[tokio::test]
async fn a_batch_that_its_recipient_has_pinned_gets_a_child() {
    let (rig, pinner) = (Rig::with(&[COIN], "").await, BitcoinWallet::random());
    let to = Address::from_script(&pinner.script, Network::Regtest).unwrap();
    let id = rig.server.pay_until_accepted("pinned", to, AMOUNT).await;
    // A replacement would have to pay more than this child does.
    let pin = async || {
        let outpoint = OutPoint::new(rig.pooled(|_| true).await.compute_txid(), 0);
        spend(&rig.node, &pinner, &Utxo { outpoint, sats: SATS }, &script(0), SATS / 2).await.is_ok()
    };
    eventually("the batch is pinned", pin).await;
    let batch = rig.pooled(|tx| pays(tx, &pinner.script)).await.compute_txid();
    decide(&rig.server, &id, "bump").await.expect_status(200);
    for _ in 0..5 {
        rig.node.mine_empty().await;
    }

    let child = rig.pooled(|tx| tx.input[0].previous_output.txid == batch).await;
    assert!(child.output.iter().all(|output| output.script_pubkey == rig.wallet.script));
    assert_eq!(outpoint(&rig.mine_until(&id, "confirmed").await).txid, batch);
    rig.server.restart().await;
    rig.mine_until(&rig.pay(1).await, "confirmed").await;
    assert_eq!(rig.node.utxos(&pinner.script).await, []);
    assert_outputs(&rig.node, 0..1, &[SATS / 2]).await;
    rig.assert_paid_once(1..2).await;
}

#[tokio::test]
async fn an_evicted_batch_is_sent_again_as_the_same_bytes() {
    let rig = Rig::with(&[COIN, COIN], NO_BUMPS).await;
    let id = rig.pay(0).await;
    rig.server.wait_for_state(&id, "sent_unmined").await;
    rig.refuse_sends();
    // A node drops what has waited for two weeks when it next takes a transaction.
    let later = SystemTime::now().duration_since(UNIX_EPOCH).unwrap() + Duration::from_secs(15 * 24 * 60 * 60);
    rig.node.rpc("setmocktime", json!([later.as_secs()])).await;
    rig.node.fund(&script(1), SATS).await;
    assert_eq!(rig.node.mempool().await, []);
    assert_outputs(&rig.node, 0..1, &[]).await;

    rig.proxy.heal();
    rig.mine_until(&id, "confirmed").await;
    assert_eq!(rig.offered().len(), 1);
    rig.assert_paid_once(0..1).await;
}

/// A payment that takes the two largest coins, and that the node does not get before one is spent from outside.
async fn robbed_of(coin: usize) -> (Rig, String) {
    let rig = Rig::with(&[70_000, 60_000, 55_000, 54_000], "").await;
    rig.refuse_sends();
    let id = rig.pay(0).await;
    rig.server.wait_for(&id, |status| waits_for(status, "the node is busy")).await;
    let foreign = spend(&rig.node, &rig.wallet, &rig.coins[coin], &script(1), 1_000).await.unwrap();
    rig.node.mine(1).await;
    let status = rig.server.wait_for_state(&id, "uncertain").await;
    assert_eq!((&status["status"], &status["reason"]), (&json!("unconfirmed"), &json!("foreign_transaction")));
    assert!(status["evidence"].to_string().contains(&foreign.to_string()), "{status}");
    rig.proxy.heal();
    (rig, id)
}

#[tokio::test]
async fn a_foreign_spend_of_the_pinned_coin_is_uncertain_until_an_operator_resolves_it() {
    let (rig, id) = robbed_of(0).await;
    for decision in ["resume", "cancel", "retry"] {
        decide(&rig.server, &id, decision).await.expect_status(409);
    }
    resolve(&rig.server, &id, "not_executed").await.expect_status(409);
    rig.node.mine(5).await;
    eventually("the block is final", async || resolve(&rig.server, &id, "not_executed").await.status == 200).await;
    assert_outputs(&rig.node, 0..1, &[]).await;
    assert_eq!(rig.wallet_info().await["paused"], true);
    rig.server.cli(&["wallet", "unpause", "btc", "--yes"]).await.success();
    rig.mine_until(&decide(&rig.server, &id, "retry").await.id(), "confirmed").await;
    assert_outputs(&rig.node, 0..1, &[SATS]).await;
}

#[tokio::test]
async fn a_foreign_spend_of_another_input_is_uncertain_and_resumes_on_the_pinned_coin() {
    let (rig, id) = robbed_of(1).await;
    resolve(&rig.server, &id, "not_executed").await.expect_status(409);
    decide(&rig.server, &id, "resume").await.expect_status(200);
    rig.mine_until(&id, "confirmed").await;
    rig.assert_paid_once(0..1).await;
}
