//! Reorgs that reach further than one batch.

use super::*;

impl Rig {
    /// Takes back the block that holds this execution's transaction, and all after it.
    async fn invalidate_block_of(&self, status: &Value) {
        let hash = self.node.rpc("getblockhash", json!([status["receipts"][0]["blockNumber"]])).await;
        self.node.invalidate_block(serde_json::from_value(hash).unwrap()).await;
    }
}

#[tokio::test]
async fn an_earlier_attempt_that_a_reorg_puts_in_the_place_of_its_bump_is_known_as_ours() {
    let rig = Rig::with(&[COIN], "chains.btc.finality_depth = 20").await;
    let first = rig.pay(0).await;
    let original = rig.pooled(|_| true).await;
    decide(&rig.server, &first, "bump").await.expect_status(200);
    rig.pooled(|tx| *tx != original).await;
    rig.node.mine(1).await;
    let bumped = rig.server.wait_for_state(&first, "confirmed").await;
    // The next batch has only the bump's change to spend.
    let next = rig.pay(1).await;
    rig.pooled(|tx| pays(tx, &script(1))).await;

    rig.invalidate_block_of(&bumped).await;
    rig.node.rpc("generateblock", json!(["raw(51)", [serialize_hex(&original)]])).await;
    let status =
        rig.mine_until_it(&next, |status| status["final"] == true || status["reason"] == "foreign_transaction").await;
    assert_eq!((&status["state"], &status["reason"]), (&json!("cancelled"), &json!("reorged")), "{status}");
    assert_eq!(outpoint(&rig.server.wait_for_state(&first, "confirmed").await).txid, original.compute_txid());
    assert_eq!(rig.wallet_info().await["paused"], false);

    let retry = decide(&rig.server, &next, "retry").await.id();
    rig.mine_until(&retry, "confirmed").await;
    assert_outputs(&rig.node, 0..2, &[SATS]).await;
}

#[tokio::test]
async fn a_payment_whose_final_block_is_replaced_is_taken_back_and_made_again() {
    let rig = Rig::with(&[COIN, COIN], NO_BUMPS).await;
    let id = rig.pay(0).await;
    let paid = rig.mine_until_it(&id, |status| status["final"] == true).await;
    let height = rig.node.height().await;
    rig.invalidate_block_of(&paid).await;
    while rig.node.height().await <= height {
        rig.node.mine_empty().await;
    }
    assert_outputs(&rig.node, 0..1, &[]).await;

    eventually("the wallet is paused", async || rig.wallet_info().await["paused"] == true).await;
    assert!(rig.wallet_info().await["pauseReason"].as_str().unwrap().starts_with("final_block_replaced"));
    let status = rig.server.status(&id).await;
    assert_eq!((&status["state"], &status["final"]), (&json!("sent_unmined"), &json!(false)));

    rig.server.restart().await;
    assert_eq!(outpoint(&rig.mine_until(&id, "confirmed").await), outpoint(&paid));
    rig.server.cli(&["wallet", "unpause", "btc", "--yes"]).await.success();
    rig.mine_until(&rig.pay(1).await, "confirmed").await;
    rig.assert_paid_once(0..2).await;
    rig.server.cli(&["audit"]).await.success();
}
