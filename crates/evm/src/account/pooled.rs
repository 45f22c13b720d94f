//! Describes the wallet's pooled transactions to a person. No decision rests on this.

use std::collections::BTreeMap;
use std::sync::Arc;

use alloy_primitives::Address;
use sendonce_chain::rpc::{Call, Provider, decode};
use sendonce_core::port::OutsideTx;
use serde::Deserialize;

use super::observer::Observer;
use crate::network::Network;
use crate::node::Transaction;

#[derive(Deserialize)]
struct Pool {
    pending: BTreeMap<String, Transaction>,
    queued: BTreeMap<String, Transaction>,
}

#[derive(Deserialize)]
struct PendingBlock {
    transactions: Vec<Transaction>,
}

pub async fn pooled(network: Arc<Network>, wallet: Address) -> Vec<OutsideTx> {
    let observer = Observer::new(network, wallet);
    for provider in observer.network.providers.best() {
        let mut transactions = read(&observer, &provider).await.unwrap_or_default();
        transactions.retain(|transaction| transaction.from == wallet);
        transactions.sort_by_key(|transaction| transaction.nonce);
        if !transactions.is_empty() {
            observer.learn_tokens(&transactions).await;
            let describe = |transaction| OutsideTx { height: None, ..observer.outside(transaction, 0, None) };
            return transactions.iter().map(describe).collect();
        }
    }
    Vec::new()
}

/// Hosted providers hide their pool, and some of them show a pending block.
async fn read(observer: &Observer, provider: &Provider) -> Option<Vec<Transaction>> {
    let of_wallet = observer.network.methods.ask(provider, Call::new("txpool_contentFrom", [observer.address])).await;
    if let Some(Ok(Pool { pending, queued })) = of_wallet.as_ref().map(decode) {
        return Some(pending.into_values().chain(queued.into_values()).collect());
    }
    let block = Call::new("eth_getBlockByNumber", ("pending", true)).optional();
    Some(provider.call::<PendingBlock>(block).await.ok()?.transactions)
}
