use sendonce_testkit::{BitcoinWallet, Proxy, Regtest, Rpc, Utxo, bitcoin_recipient};
use serde_json::json;

#[tokio::test]
async fn a_payment_leaves_the_utxo_set_with_its_block_and_returns() {
    let node = Regtest::start().await;
    let script = bitcoin_recipient(0).script_pubkey();
    let outpoint = node.fund(&script, 12_345_678).await;
    assert_eq!(node.utxos(&script).await, [Utxo { outpoint, sats: 12_345_678 }]);

    let tip = node.rpc("getbestblockhash", json!([])).await;
    node.invalidate_block(tip.as_str().unwrap().parse().unwrap()).await;
    node.mine_empty().await;
    assert_eq!((node.utxos(&script).await, node.mempool().await), (vec![], vec![outpoint.txid]));
    node.mine(1).await;
    assert_eq!((node.utxos(&script).await.len(), node.height().await), (1, 103));
}

#[tokio::test]
async fn a_wallet_s_script_is_that_of_its_descriptor() {
    let (node, wallet) = (Regtest::start().await, BitcoinWallet::random());
    node.mine_to(&wallet.descriptor, 1).await;
    node.fund(&wallet.script, 50_000).await;
    assert_eq!(node.utxos(&wallet.script).await.len(), 2);
}

#[tokio::test]
async fn the_proxy_passes_credentials_on_and_adds_none() {
    let node = Regtest::start().await;
    let proxy = Proxy::start(node.url()).await;
    assert_eq!(Rpc::new(proxy.url()).rpc("getblockcount", json!([])).await, 101);
    let anonymous = Rpc::new(&proxy.url().replace("user:password@", ""));
    assert!(anonymous.try_rpc("getblockcount", json!([])).await.is_err());
}
