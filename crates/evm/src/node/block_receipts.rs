//! Reads a block's receipts once for all the wallets of a chain, and keeps each wallet's until it takes them.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ops::RangeInclusive;
use std::sync::Arc;

use alloy_primitives::{Address, B256, U64};
use parking_lot::Mutex;
use sendonce_chain::rpc::{Call, Provider, decode};
use serde::Serialize;
use serde_json::value::RawValue;

use super::methods::Methods;
use super::replies::Receipt;

pub const BLOCK_RECEIPTS: &str = "eth_getBlockReceipts";
/// How many blocks of one provider are remembered.
pub const BLOCKS_KEPT: u64 = 128;

/// The receipts that nobody has taken, by sender and hash. None until the block has been read.
type Unclaimed = Option<HashMap<Address, HashMap<B256, Receipt>>>;
type ByHeight = BTreeMap<u64, Arc<tokio::sync::Mutex<Unclaimed>>>;

pub struct BlockReceipts {
    methods: Arc<Methods>,
    wallets: Mutex<BTreeSet<Address>>,
    /// By provider.
    blocks: Mutex<BTreeMap<String, ByHeight>>,
}

impl BlockReceipts {
    pub fn new(methods: Arc<Methods>) -> Self {
        Self { methods, wallets: Mutex::default(), blocks: Mutex::default() }
    }

    /// Only the receipts of these wallets are kept.
    pub fn add_wallet(&self, wallet: Address) {
        self.wallets.lock().insert(wallet);
    }

    /// How many of these blocks no wallet has asked for yet.
    pub fn count_unread(&self, provider: &Provider, heights: RangeInclusive<u64>) -> usize {
        let blocks = self.blocks.lock();
        let asked = blocks.get(provider.name());
        heights.filter(|height| asked.is_none_or(|asked| !asked.contains_key(height))).count()
    }

    /// Whether the block of this receipt has been read, and it is not among those that are kept. It has then been taken
    /// before, or a reorg has replaced the block.
    pub fn lacks(&self, provider: &Provider, height: u64, wallet: Address, hash: B256) -> bool {
        let block = self.blocks.lock().get(provider.name()).and_then(|blocks| blocks.get(&height).cloned());
        let Some(unclaimed) = block.as_ref().and_then(|block| block.try_lock().ok()) else { return false };
        unclaimed.as_ref().is_some_and(|by_wallet| by_wallet.get(&wallet).is_none_or(|own| !own.contains_key(&hash)))
    }

    /// Has these blocks read again when they are next wanted.
    pub fn forget(&self, provider: &Provider, heights: &RangeInclusive<u64>) {
        if let Some(blocks) = self.blocks.lock().get_mut(provider.name()) {
            blocks.retain(|height, _| !heights.contains(height));
        }
    }

    /// Takes the wallet's receipts that are wanted. None if the provider does not give the block's. After a reorg they
    /// may be those of an orphaned block, as any receipt may.
    pub async fn take(
        &self,
        provider: &Provider,
        height: u64,
        wallet: Address,
        is_wanted: impl Fn(&B256) -> bool,
    ) -> Option<Vec<Receipt>> {
        let block = {
            let mut blocks = self.blocks.lock();
            let blocks = blocks.entry(provider.name().into()).or_default();
            if blocks.len() as u64 > BLOCKS_KEPT {
                blocks.retain(|other, _| other.abs_diff(height) < BLOCKS_KEPT / 2);
            }
            blocks.entry(height).or_default().clone()
        };
        let mut unclaimed = block.lock().await;
        if unclaimed.is_none() {
            let mut by_wallet: HashMap<_, HashMap<_, _>> = HashMap::new();
            for receipt in self.read(provider, U64::from(height)).await? {
                by_wallet.entry(receipt.from).or_default().insert(receipt.transaction_hash, receipt);
            }
            *unclaimed = Some(by_wallet);
        }
        let Some(own) = unclaimed.as_mut()?.get_mut(&wallet) else { return Some(Vec::new()) };
        let taken = own.extract_if(|hash, _| is_wanted(hash)).map(|(_, receipt)| receipt).collect();
        own.shrink_to_fit();
        Some(taken)
    }

    /// Our wallets' receipts in a block that is named by height or hash, read afresh.
    pub async fn read(&self, provider: &Provider, block: impl Serialize) -> Option<Vec<Receipt>> {
        let reply = self.methods.ask(provider, Call::new(BLOCK_RECEIPTS, [block])).await?;
        // They are decoded one by one, so that an odd one of someone else's spoils nothing.
        let receipts = decode::<Vec<&RawValue>>(&reply).ok()?.into_iter();
        let receipts = receipts.filter_map(|receipt| serde_json::from_str::<Receipt>(receipt.get()).ok());
        let wallets = self.wallets.lock().clone();
        Some(receipts.filter(|receipt| wallets.contains(&receipt.from)).collect())
    }
}
