//! The input is what a Bitcoin node gives as the result of every call: JSON, or after a zero byte, bytes to give in hex.

use std::sync::Arc;

use async_trait::async_trait;
use bdk_wallet::bitcoin::constants::genesis_block;
use bdk_wallet::bitcoin::{Network, OutPoint};
use sendonce_bitcoin::Node;
use sendonce_chain::rpc::{Provider, ProviderOptions, RpcError, Transport, TransportReply};
use serde_json::Value;

struct Parrot(String);

#[async_trait]
impl Transport for Parrot {
    async fn post(&self, _url: &str, body: String) -> Result<TransportReply, RpcError> {
        let call: Value = serde_json::from_str(&body).expect("a call");
        let body = format!(r#"{{"id":{},"result":{}}}"#, call["id"], self.0).into();
        Ok(TransportReply { status: 200, retry_after: None, body })
    }
}

pub fn check(input: &[u8]) {
    let result = match input {
        [0, bytes @ ..] => format!("\"{}\"", alloy_primitives::hex::encode(bytes)),
        json => String::from_utf8_lossy(json).into(),
    };
    let transport: Option<Arc<dyn Transport>> = Some(Arc::new(Parrot(result.clone())));
    // A provider rests after a reply that cannot be used, so each call gets a new one.
    let node = || {
        let options = ProviderOptions { transport: transport.clone(), ..ProviderOptions::default() };
        Node(Provider::new(1, "http://127.0.0.1", options).expect("a URL"))
    };
    let runtime = tokio::runtime::Builder::new_current_thread().enable_time().start_paused(true).build();
    runtime.expect("a runtime").block_on(read_as_each_type(node, &result));
}

async fn read_as_each_type(node: impl Fn() -> Node, result: &str) {
    let genesis = genesis_block(Network::Regtest);
    let (hash, txid) = (genesis.block_hash(), genesis.txdata[0].compute_txid());
    let coin = OutPoint::new(txid, 0);
    if let Ok(Some(block)) = node().block(hash).await {
        assert!(block.header == genesis.header && block.txdata.iter().map(|tx| tx.compute_txid()).eq([txid]));
    }
    // Only a null says that a coin is spent.
    if node().spent([coin]).await.is_ok_and(|spent| !spent.is_empty()) {
        assert!(result.contains("null") || result.contains("error"));
    }
    if node().scan(&[]).await.is_ok() {
        assert!(result.contains("true"));
    }
    drop((node().header(hash).await, node().hash(0).await, node().best_hash().await, node().mempool().await));
    drop((node().mined_transaction(txid, hash).await, node().spent_scripts(txid, hash).await));
    drop((node().pooled_spenders(&[coin]).await, node().untouched_in_mempool(&[coin]).await));
}
