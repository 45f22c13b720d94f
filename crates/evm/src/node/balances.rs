//! The wallets' balances, shared by admission and the lanes.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{Address, Bytes, U256};
use alloy_sol_types::{SolCall, SolValue, sol};
use parking_lot::Mutex;
use sendonce_chain::Cached;
use sendonce_chain::rpc::{Call, Providers, RpcError};
use serde_json::json;

use super::failure::CallFailure;

/// Callers choose the tokens, so a wallet's are forgotten past this many.
const MAX_ASSETS: usize = 256;

sol! {
    function balanceOf(address owner);
}

/// By token, or None for the coin.
type Assets = BTreeMap<Option<Address>, Arc<Cached<Option<U256>>>>;

pub struct Balances {
    providers: Providers,
    by_wallet: Mutex<BTreeMap<Address, Assets>>,
}

impl Balances {
    pub fn new(providers: Providers) -> Self {
        Self { providers, by_wallet: Mutex::default() }
    }

    /// The coin's, or a token's. None if that contract does not answer `balanceOf`.
    pub async fn of(
        &self,
        wallet: Address,
        token: Option<Address>,
        max_age: Duration,
    ) -> Result<Option<U256>, RpcError> {
        let cached = {
            let mut by_wallet = self.by_wallet.lock();
            let assets = by_wallet.entry(wallet).or_default();
            if assets.len() > MAX_ASSETS {
                assets.clear();
            }
            assets.entry(token).or_default().clone()
        };
        cached.get(max_age, || self.read(wallet, token)).await
    }

    /// A transaction of the wallet has been mined.
    pub fn outdate(&self, wallet: Address) {
        for cached in self.by_wallet.lock().get(&wallet).into_iter().flat_map(Assets::values) {
            cached.outdate();
        }
    }

    async fn read(&self, wallet: Address, token: Option<Address>) -> Result<Option<U256>, RpcError> {
        let Some(token) = token else {
            return self.providers.call(Call::new("eth_getBalance", (wallet, "latest"))).await.map(Some);
        };
        let data = Bytes::from(balanceOfCall { owner: wallet }.abi_encode());
        match self
            .providers
            .call::<Bytes>(Call::new("eth_call", (json!({ "to": token, "data": data }), "latest")))
            .await
        {
            Ok(returned) => Ok(U256::abi_decode(&returned).ok()),
            Err(RpcError::Node(error)) if CallFailure::of(&error).is_some() => Ok(None),
            Err(error) => Err(error),
        }
    }
}
