//! A thousand waiting payments in one transaction.

use std::time::Duration;

use sendonce_testkit::{BitcoinWallet, Regtest, bitcoin_recipient};
use serde_json::json;

use crate::meter::timed;
use crate::server;
use crate::work::{AMOUNT, TRANSFER, for_each, submit, until_settled};

const PAYMENTS: usize = 1_000;

pub async fn one_batch() {
    let (node, wallet) = (Regtest::start().await, BitcoinWallet::random());
    node.fund(&wallet.script, 1_000_000_000).await;
    // They gather behind an interval that never ends, and go when the server starts without it.
    let builder = server().bitcoin(node.url(), &wallet.descriptor).config("chains.btc.batch_interval = '1h'");
    let server = builder.sqlite().start().await;
    let pay = async |index: usize| {
        let body =
            json!({ "network": "btc", "recipientAddress": bitcoin_recipient(index).to_string(), "amount": AMOUNT });
        submit(&server, TRANSFER, index, &body).await;
    };
    let (accepted, ()) = timed(for_each(0..PAYMENTS, pay)).await;
    server.terminate().await;
    server.reconfigure("chains.btc.batch_interval = '0s'");
    let (sent, ()) = timed(async {
        server.restart().await;
        while node.mempool().await.is_empty() {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    })
    .await;
    node.mine(1).await;
    until_settled(&server).await;

    let scripts: Vec<_> = (0..PAYMENTS).map(|index| bitcoin_recipient(index).script_pubkey()).collect();
    let held = node.utxos_of_each(&scripts).await;
    assert!(held.iter().all(
        |coins| matches!(&coins[..], [coin] if coin.sats == 100_000 && coin.outpoint.txid == held[0][0].outpoint.txid)
    ));
    println!(
        "  {PAYMENTS} payments accepted in {accepted:.2?}; from the server's start to one transaction in the mempool: {sent:.2?}"
    );
}
