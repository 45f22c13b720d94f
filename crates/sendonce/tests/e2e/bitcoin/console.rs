//! What the console and the command line tell an operator of coins, batches and fees.

use bdk_wallet::bitcoin::Txid;
use sendonce_testkit::{BitcoinWallet, Utxo, eventually};
use serde_json::json;

use super::{COIN, NO_BUMPS, Rig, outpoint, spend};
use crate::incidents::browse;

#[tokio::test]
async fn coins_and_deposits_are_listed_and_a_cancel_names_its_whole_batch() {
    let rig = Rig::with(&[COIN], "").await;
    let stranger = BitcoinWallet::random();
    let gift = Utxo { outpoint: rig.node.fund(&stranger.script, COIN / 4 + 500).await, sats: COIN / 4 + 500 };
    let ids = rig.in_one_batch(futures_util::future::join_all((0..20).map(|index| rig.pay(index)))).await;
    rig.server.wait_for_state(&ids[0], "sent_unmined").await;
    let deposit: Txid = spend(&rig.node, &stranger, &gift, &rig.wallet.script, 500).await.unwrap();

    let coins = async || rig.server.cli(&["wallet", "coins", "btc", "--json"]).await.success().json()["coins"].take();
    let listed = coins().await;
    let mut states: Vec<_> = listed.as_array().unwrap().iter().map(|coin| coin["state"].as_str().unwrap()).collect();
    states.sort_unstable();
    states.dedup();
    assert_eq!(states, ["in_use", "pending_change", "pending_deposit"]);
    browse(&rig.server, "aBatchIsCancelledKnowingly", json!({ "id": ids[0] })).await;
    let figures = r"Cap now\s+\d+ sat/vB\s+Market price\s+[\d.]+ sat/vB\s+Suggested cap\s+\d+ sat/vB";
    browse(&rig.server, "theFeeForm", json!({ "id": ids[0], "figures": figures })).await;

    for flags in [&["--dry-run"][..], &[]] {
        let preview = rig.server.cli(&[&["cancel", &ids[0]], flags].concat()).await.success().stdout;
        assert!(ids.iter().all(|id| preview.contains(id)), "{preview}");
    }
    rig.node.mine(1).await;
    let listed = coins().await;
    let mined = listed.as_array().unwrap().iter().find(|coin| coin["transactionHash"] == deposit.to_string()).unwrap();
    assert_eq!((&mined["amount"], &mined["confirmations"]), (&json!("0.25"), &json!(1)));
}

#[tokio::test]
async fn after_a_restore_the_matching_transaction_is_beside_the_payment() {
    let rig = Rig::with(&[COIN, COIN], NO_BUMPS).await;
    let (id, snapshot) = rig.in_one_batch(async { (rig.pay(0).await, rig.server.snapshot_journal().await) }).await;
    let hash = outpoint(&rig.mine_until(&id, "confirmed").await).txid.to_string();
    rig.server.restore_journal(&snapshot).await;
    rig.server.restart().await;
    rig.server.wait_for(&id, |status| status["evidence"].to_string().contains(&hash)).await;
    eventually("the reading", async || rig.wallet_info().await["surveying"] == false).await;

    browse(&rig.server, "afterARestore", json!({ "hash": hash })).await;
    rig.assert_paid_once(0..1).await;
}
