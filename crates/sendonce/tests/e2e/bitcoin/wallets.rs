//! Several wallets on one node.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use super::*;

#[tokio::test]
async fn two_wallets_on_one_node_read_each_block_once() {
    let (node, wallets) = (node().await, [BitcoinWallet::random(), BitcoinWallet::random()]);
    for wallet in &wallets {
        node.fund(&wallet.script, COIN).await;
    }
    let proxy = Proxy::start(node.url()).await;
    let reads = Arc::new(Mutex::new(BTreeMap::<String, usize>::new()));
    let counted = reads.clone();
    proxy.on_method("getblock", move |call| {
        *counted.lock().unwrap().entry(call.params[0].as_str().unwrap().into()).or_default() += 1;
        Action::Forward
    });
    let builder = server().bitcoin(proxy.url(), &wallets[0].descriptor).config(NO_BUMPS);
    let server = builder.env("SECOND", &wallets[1].descriptor).config("wallets.second.descriptor_env = 'SECOND'");
    let server = server.start().await;

    let mut ids = Vec::new();
    for (index, wallet) in ["btc", "second"].into_iter().enumerate() {
        let to = bitcoin_recipient(index).to_string();
        let body = json!({ "network": "btc", "wallet": wallet, "recipientAddress": to, "amount": AMOUNT });
        ids.push(server.write_until_accepted(TRANSFER, &key(index), &body).await);
    }
    eventually("both payments are in the mempool", async || node.mempool().await.len() == 2).await;
    let blocks = node.mine(5).await;
    for id in &ids {
        server.wait_for_state(id, "confirmed").await;
    }
    assert_outputs(&node, 0..2, &[SATS]).await;
    let reads = reads.lock().unwrap();
    assert!(reads.contains_key(&blocks[0].to_string()) && reads.values().all(|count| *count == 1), "{reads:?}");
}

#[tokio::test]
async fn a_wallet_of_many_coins_is_emptied_in_one_transaction() {
    let rig = Rig::with(&[COIN / 10; 6], NO_BUMPS).await;
    let coins = async || rig.server.get("/api/wallets/btc/coins").await.json["coins"].as_array().map(Vec::len);
    eventually("its coins are found", async || coins().await == Some(6)).await;
    let to = bitcoin_recipient(0);
    let flags = ["wallet", "empty", "btc", "--to", &to.to_string(), "--yes"];
    let mining = async {
        eventually("it is sent", async || !rig.node.mempool().await.is_empty()).await;
        rig.node.mine(1).await;
        std::future::pending().await
    };
    tokio::select! {
        output = rig.server.cli(&flags) => drop(output.success()),
        () = mining => {}
    }
    let paid = rig.node.utxos(&to.script_pubkey()).await;
    assert!(paid.len() == 1 && paid[0].sats > COIN * 6 / 10 - 5_000, "{paid:?}");
}
