//! The fee that an OP-stack chain charges beside the gas, for posting a transaction to its parent chain.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use alloy_primitives::{B256, Bytes, U256, keccak256};
use alloy_sol_types::{SolCall, sol};
use hashlink::LruCache;
use parking_lot::Mutex;
use sendonce_chain::Cached;
use sendonce_chain::rpc::RpcError;

use super::transaction::{Trial, number_at};
use crate::abi::WORD;
use crate::network::{L1_FEE_ORACLE, Network};

/// A transaction's fields other than its calldata and signature.
const ENVELOPE_BYTES: usize = 96;
const SIZES_KEPT: usize = 64;
pub const NO_ORACLE: &str = "has no L1 fee oracle, although its id or its settings say that it is an OP-stack chain. \
    Set `l1_fee = false` for it in the server's configuration, or give it a provider of the real chain";

sol! {
    function getL1Fee(bytes transaction);
}

/// The oracle's latest quotes, by the size of the transaction in words.
pub struct L1Fees {
    quotes: Mutex<LruCache<usize, Arc<Cached<Option<u64>>>>>,
    has_warned: AtomicBool,
}

impl Default for L1Fees {
    fn default() -> Self {
        Self { quotes: Mutex::new(LruCache::new(SIZES_KEPT)), has_warned: AtomicBool::new(false) }
    }
}

impl L1Fees {
    /// Zero on a chain that charges none. None if the chain should have an oracle, and has not.
    pub async fn quote(&self, network: &Network, calldata_bytes: usize) -> Result<Option<u64>, RpcError> {
        if !network.charges_l1_fee().await? {
            return Ok(Some(0));
        }
        let words = (calldata_bytes + ENVELOPE_BYTES).div_ceil(WORD);
        let cached = self.quotes.lock().entry(words).or_insert_with(Arc::default).clone();
        let read = async || {
            let returned: Bytes = network.providers.call(trial(words).call()).await?;
            Ok(number_at(&returned, 0).map(|fee| fee.saturating_to()))
        };
        let fee = cached.get(network.follower.shelf_life(), read).await?;
        if fee.is_none() && !self.has_warned.swap(true, Relaxed) {
            tracing::error!(chain = network.info.listing.id, "the chain {NO_ORACLE}");
        }
        Ok(fee)
    }
}

/// Prices bytes that do not compress, so it is an upper bound, and the same call for all transactions of a size.
fn trial(words: usize) -> Trial {
    let transaction: Vec<u8> = (0..words).flat_map(|index| keccak256(B256::from(U256::from(index))).0).collect();
    Trial::view(L1_FEE_ORACLE, getL1FeeCall { transaction: transaction.into() }.abi_encode())
}
