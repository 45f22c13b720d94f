//! A real node's receipts are late, unreadable, early or stale.

use std::time::Duration;

use sendonce_testkit::{Action, Answer, B256, Fault, eventually, recipient};
use serde_json::{Value, json};

use super::stage::{Proxied, Stage, hide_receipts, is_receipt_read};
use crate::rig::{AMOUNT, key};

#[tokio::test]
async fn a_receipt_error_after_a_send_causes_no_second_send() {
    let stage = Stage::anvil(&[], "").await;
    let proxy = &stage.chain.proxy;
    let failure = || Action::Answer(Answer::error("internal error"));
    proxy.set_rule(move |call| if is_receipt_read(call) { failure() } else { Action::Forward });
    let id = stage.pay(0).await;
    stage.waits_for(&id, "a readable receipt").await;
    assert_eq!(stage.pay(0).await, id);
    proxy.heal();
    assert_eq!(stage.transfer(&key(0), recipient(0), AMOUNT).await.id(), id);
    stage.finish([0]).await;
}

#[tokio::test]
async fn a_mined_transaction_without_a_receipt_is_not_replaced_when_a_bump_is_due() {
    let stage = Stage::anvil(&[], "").await;
    stage.chain.proxy.set_rule(hide_receipts);
    let id = stage.pay(0).await;
    stage.waits_for(&id, "a readable receipt").await;
    let signed = stage.count_entries(&id, "signed").await;
    assert!(signed > 0);
    // A bump is due after five blocks and five seconds.
    stage.chain.node.mine(6).await;
    tokio::time::sleep(Duration::from_secs(6)).await;
    assert_eq!(stage.count_entries(&id, "signed").await, signed);
    stage.chain.proxy.heal();
    stage.finish([0]).await;
}

#[tokio::test]
async fn lagging_receipts_and_nonce_too_low_fail_none_of_26_mined_payments() {
    let stage = Stage::anvil(&["--block-time", "0.25"], "").await;
    stage.chain.proxy.set_rule(|call| match call.is_send() {
        true => Action::ForwardThenAnswer(Answer::error("nonce too low")),
        false => hide_receipts(call),
    });
    for id in stage.pay_at_once(0..26).await {
        assert_ne!(stage.waits_for(&id, "a readable receipt").await["status"], "failed");
    }
    stage.chain.proxy.heal();
    stage.finish(0..26).await;
}

#[tokio::test]
async fn a_receipt_that_is_unreadable_past_every_deadline_is_unconfirmed_with_its_hash() {
    let stage = Stage::anvil(&[], "[chains.local]\noverdue_after = '2s'\nevidence_deadline = '1s'").await;
    stage.chain.proxy.set_rule(hide_receipts);
    let id = stage.pay(0).await;
    stage.waits_for(&id, "a readable receipt").await;
    let overdue = stage.wait_for(&id, |status| status["status"] == "unconfirmed").await;
    let receipt = &overdue["receipts"][0];
    assert_eq!((&receipt["receiptStatus"], &receipt["verified"]), (&json!("not_found"), &json!(false)));
    stage.chain.proxy.heal();
    assert_eq!(stage.wait_for_state(&id, "confirmed").await["transactionHash"], overdue["transactionHash"]);
    stage.finish([0]).await;
}

/// Sends a payment, and has it mined in a block that is taken back before the server can look. Leaves the proxy down.
async fn orphaned_receipt(stage: &Stage<Proxied>) -> (String, Value) {
    let (node, proxy) = (&stage.chain.node, &stage.chain.proxy);
    node.set_automine(false).await;
    let id = stage.pay_sent(0).await;
    proxy.set_fault(Fault::Down);
    stage.waits_for(&id, "a provider").await;
    let snapshot = node.rpc("evm_snapshot", json!([])).await;
    node.mine(1).await;
    let receipt = node.rpc("eth_getBlockReceipts", json!(["latest"])).await[0].take();
    assert_eq!(receipt["status"], "0x1");
    node.rpc("evm_revert", json!([snapshot])).await;
    node.rpc("anvil_dropAllTransactions", json!([])).await;
    (id, receipt)
}

#[tokio::test]
async fn a_receipt_from_an_orphaned_block_is_not_believed() {
    let stage = Stage::anvil(&["--slots-in-an-epoch", "1"], "").await;
    let (node, proxy) = (&stage.chain.node, &stage.chain.proxy);
    let (id, receipt) = orphaned_receipt(&stage).await;
    node.impersonate(stage.wallet.address).await;
    node.submit(json!({ "from": stage.wallet.address, "to": node.account(1) })).await;
    node.mine(3).await;
    proxy.heal();
    proxy.on_method("eth_getTransactionReceipt", move |_| Action::Answer(Answer::Result(receipt.clone())));

    stage.uncertain(&id, "foreign_transaction", "can no longer land").await;
    stage.allow(&id, "resolve not_executed").await;
    proxy.heal();
    node.set_automine(true).await;
    stage.finish([]).await;
}

#[tokio::test]
async fn a_receipt_that_comes_before_its_block_is_not_believed() {
    let stage = Stage::anvil(&[], "").await;
    let (node, proxy) = (&stage.chain.node, &stage.chain.proxy);
    let (id, mut receipt) = orphaned_receipt(&stage).await;
    proxy.heal();
    // Chains that confirm early give no hash, or one that the block at that height turns out not to have.
    let promised = receipt["blockHash"].clone();
    for (hash, blocks) in [(promised.clone(), 0), (json!(B256::ZERO), 1), (promised, 0)] {
        receipt["blockHash"] = hash;
        let early = receipt.clone();
        proxy.set_rule(move |call| match call.method.as_str() {
            "eth_getTransactionReceipt" => Action::Answer(Answer::Result(early.clone())),
            "eth_getTransactionCount" => Action::Answer(Answer::Result(json!("0x1"))),
            "eth_sendRawTransaction" => Action::Answer(Answer::error("already known")),
            _ => Action::Forward,
        });
        node.mine(blocks).await;
        let asked = proxy.count("eth_getTransactionReceipt");
        eventually("a few looks", async || proxy.count("eth_getTransactionReceipt") > asked + 3).await;
        assert_eq!(stage.waits_for(&id, "evidence of which transaction").await["state"], "sent_unmined");
    }
    proxy.heal();
    node.set_automine(true).await;
    node.mine(1).await;
    stage.finish([0]).await;
}
