//! A chain gives a failed receipt for a transaction that it turned away, and leaves the nonce unspent, as Hedera does.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use sendonce_testkit::{Action, Answer, Proxy, Rpc, eventually};
use serde_json::{Value, json};
use tokio::time::sleep;

use super::*;
use crate::faults::stage::{is_receipt_read, sandbox};

#[tokio::test]
async fn a_failed_receipt_that_leaves_the_nonce_unspent_is_followed_by_a_bump_that_pays() {
    let chain = sandbox(|_| {});
    let (proxy, node) = (Proxy::start(&chain.url()).await, Rpc::new(&chain.url()));
    let stage = Stage::on(chain, &format!("chains.local.rpc = ['{}']", proxy.url())).await;
    let id = stage.pay_held(0).await;
    let (first, bytes) = (stage.chain.pooled()[0], proxy.raw_transactions().remove(0));
    stage.chain.mine(1);
    let block = node.rpc("eth_getBlockByNumber", json!(["latest", false])).await;
    let receipt = json!({
        "transactionHash": first, "blockHash": block["hash"], "blockNumber": block["number"], "status": "0x0",
        "from": stage.wallet.address, "to": recipient(0), "gasUsed": "0x0", "effectiveGasPrice": "0x0", "logs": [],
    });
    let hides_the_bump = Arc::new(AtomicBool::new(true));
    let hides = hides_the_bump.clone();
    proxy.set_rule(move |call| match call.method.as_str() {
        "eth_getTransactionReceipt" if call.params[0] == json!(first) => {
            Action::Answer(Answer::Result(receipt.clone()))
        }
        "eth_sendRawTransaction" if call.params[0] == bytes => Action::Answer(Answer::Result(json!(first))),
        _ if is_receipt_read(call) && hides.load(Relaxed) => Action::Answer(Answer::Result(Value::Null)),
        _ => Action::Forward,
    });
    stage.chain.evict_all();
    stage.chain.hold(false);

    let is_running = async || assert_ne!(stage.status(&id).await["status"], "failed");
    eventually("the bump pays", async || {
        is_running().await;
        times_paid(&stage, 0) == 1
    })
    .await;
    // The nonce is spent now, and the only receipt that shows is the failed one.
    sleep(A_FEW_READINGS).await;
    is_running().await;
    hides_the_bump.store(false, Relaxed);
    stage.finish([0]).await;
}
