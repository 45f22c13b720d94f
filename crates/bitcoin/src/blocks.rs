//! The blocks that were read last, so that each is fetched once for all of a chain's wallets.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use bdk_wallet::bitcoin::{Block, BlockHash};
use parking_lot::Mutex;
use sendonce_chain::Cached;
use sendonce_chain::rpc::RpcError;

use crate::node::Node;

const MAX_BLOCKS: usize = 256;
/// About eight full blocks.
const MAX_BYTES: usize = 16 << 20;

/// Oldest first.
#[derive(Default)]
pub struct BlockCache(Mutex<VecDeque<Entry>>);

struct Entry {
    hash: BlockHash,
    bytes: usize,
    block: Arc<Cached<Option<Arc<Block>>>>,
}

impl BlockCache {
    /// None if the node does not hold it.
    pub async fn get(&self, node: &Node, hash: BlockHash) -> Result<Option<Arc<Block>>, RpcError> {
        let cached = self.entry(hash);
        let read = async || {
            let block = node.block(hash).await?;
            self.make_room(hash, block.as_ref().map_or(0, Block::total_size));
            Ok(block.map(Arc::new))
        };
        let block = cached.get(Duration::MAX, read).await?;
        if block.is_none() {
            // Another node may hold it.
            cached.outdate();
        }
        Ok(block)
    }

    fn entry(&self, hash: BlockHash) -> Arc<Cached<Option<Arc<Block>>>> {
        let mut entries = self.0.lock();
        if let Some(entry) = entries.iter().find(|entry| entry.hash == hash) {
            return entry.block.clone();
        }
        if entries.len() >= MAX_BLOCKS {
            entries.pop_front();
        }
        let block = Arc::<Cached<_>>::default();
        entries.push_back(Entry { hash, bytes: 0, block: block.clone() });
        block
    }

    fn make_room(&self, hash: BlockHash, bytes: usize) {
        let mut entries = self.0.lock();
        if let Some(entry) = entries.iter_mut().find(|entry| entry.hash == hash) {
            entry.bytes = bytes;
        }
        while entries.iter().map(|entry| entry.bytes).sum::<usize>() > MAX_BYTES {
            entries.pop_front();
        }
    }
}
