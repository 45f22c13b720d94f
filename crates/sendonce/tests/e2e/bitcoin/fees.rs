//! Fee budgets, and rates that a caller or an operator names.

use bdk_wallet::bitcoin::Transaction;
use sendonce_testkit::{Reply, bitcoin_recipient, eventually};
use serde_json::json;

use super::{COIN, Rig, assert_outputs, pays, script, waits_for};
use crate::faults::stage::assert_says;
use crate::permissions::Key;
use crate::rig::{AMOUNT, TRANSFER, key, with};

/// In whole sat/vB, for a transaction that spends one [`COIN`].
fn rate(tx: &Transaction) -> u64 {
    (COIN - tx.output.iter().map(|output| output.value.to_sat()).sum::<u64>()) / tx.vsize() as u64
}

#[tokio::test]
async fn a_payment_that_needs_many_small_coins_is_not_sent_past_the_fee_budget() {
    let rig = Rig::with(&[], "chains.btc.min_fee_sat_vb = 50").await;
    rig.node.fund_many(&rig.wallet.script, 200_000, 1_500).await;
    let cap = |amount: &str| json!([{ "chain": "btc", "asset": "native", "amount": amount }]);
    let agent = Key::create(&rig.server, json!({ "dailyCaps": cap("3"), "feeBudgets": cap("0.0001") })).await;
    let large = agent.pay_until_accepted("large", bitcoin_recipient(1), "2.5").await;
    let status = rig
        .server
        .wait_for(&large, |status| waits_for(status, "fee budget") || status["state"] == "sent_unmined")
        .await;
    rig.node.mine(1).await;
    assert_outputs(&rig.node, 1..2, &[]).await;
    assert_says(&status["waitingFor"], "of 0.0001 BTC a day");

    rig.mine_until(&agent.pay_until_accepted(&key(0), bitcoin_recipient(0), AMOUNT).await, "confirmed").await;
    rig.assert_paid_once(0..1).await;
    let left: u64 = rig.node.utxos(&rig.wallet.script).await.iter().map(|coin| coin.sats).sum();
    assert!(3 * COIN - super::SATS - left <= 10_000, "{left} sat are left");
    rig.server.cli(&["audit"]).await.success();
}

#[tokio::test]
async fn a_payment_a_sheet_and_a_bump_can_each_name_a_fee_rate() {
    let rig = Rig::with(&[COIN, COIN], "").await;
    let at = |rate: &str| with(&rig.server.transfer_body(bitcoin_recipient(0), AMOUNT), json!({ "feeRate": rate }));
    for wrong in ["0.5", "201"] {
        let refusal = rig.server.write(TRANSFER, &key(0), &at(wrong)).await.expect_status(400);
        assert_says(&refusal["error"], "from 1 sat/vB to the fee cap of 200 sat/vB");
    }
    let id = rig.server.write_until_accepted(TRANSFER, &key(0), &at("12")).await;
    rig.pooled(|tx| pays(tx, &script(0))).await;
    assert_eq!(rate(&rig.offered()[0]), 12);

    let bump = async |rate: &str| -> Reply {
        rig.server.post(&format!("/api/execute/{id}/bump"), &json!({ "feeRate": rate })).await
    };
    assert_says(&bump("401").await.expect_status(400)["error"], "400 sat/vB");
    assert_says(&bump("5").await.expect_status(409)["error"], "that it offers now");
    rig.server.cli(&["bump", &id, "--fee-rate", "77"]).await.success();
    let bumped = rig.pooled(|tx| rate(tx) > 12).await;
    // The fee is for the largest size that its signature could have had.
    assert!((77..=78).contains(&rate(&bumped)), "{}", rate(&bumped));

    std::fs::write(
        rig.server.folder().join("sheet.csv"),
        format!("recipient,amount\n{},{AMOUNT}\n", bitcoin_recipient(1)),
    )
    .unwrap();
    let pay = rig.server.cli(&["pay", "sheet.csv", "--chain", "btc", "--batch", "wages", "--fee-rate", "33", "--yes"]);
    let mine = async {
        rig.pooled(|tx| pays(tx, &script(1))).await;
        rig.node.mine(1).await;
    };
    tokio::join!(pay, mine).0.success();
    assert_eq!(rig.offered().iter().find(|tx| pays(tx, &script(1))).map(rate), Some(33));
    eventually("the first payment", async || rig.server.status(&id).await["state"] == "confirmed").await;
    rig.assert_paid_once(0..2).await;
}
