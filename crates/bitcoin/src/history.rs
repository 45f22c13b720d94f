//! Walks through past blocks in rounds, for a history scan or an audit.

use std::sync::Arc;
use std::time::Duration;

use bdk_wallet::bitcoin::{Block, BlockHash};
use sendonce_chain::rpc::Priority;
use sendonce_core::port::{HistoryScan, HistoryScanEnd, HistoryScanProgress};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};

use crate::agreement::Agreement;
use crate::chain::BitcoinChain;
use crate::node::{Halt, Head, Node};
use crate::state::State;

/// Two weeks.
pub const MAX_HISTORY_BLOCKS: u64 = 2_016;
/// A round starts no further block after this long.
pub const HISTORY_ROUND_TIME: Duration = Duration::from_secs(3);

/// How far a walk has come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockWalk {
    pub first: u64,
    pub next: u64,
    /// The hash of the block before `next`, if that was read.
    last: Option<BlockHash>,
}

/// The node to read from, for calls that give way to payments.
pub async fn history_node(chain: &BitcoinChain, state: &State) -> Result<(Node, Head), Halt> {
    let (node, head) = chain.headers.choose(&mut Agreement::default(), state.tip()).await?;
    Ok((node.for_history(), head))
}

impl Node {
    pub fn for_history(&self) -> Self {
        Self(self.0.with_priority(Priority::History))
    }
}

/// None before the first round. A cursor that cannot be read counts as none, so the history scan starts over.
pub fn cursor_of<Cursor: DeserializeOwned>(history_scan: &HistoryScan) -> Option<Cursor> {
    Cursor::deserialize(&history_scan.progress.as_ref()?.cursor).ok()
}

impl BlockWalk {
    pub fn from(first: u64) -> Self {
        Self { first, next: first, last: None }
    }

    /// Goes back until all that was read is on the node's chain.
    pub async fn rewind(&mut self, node: &Node) -> Result<(), Halt> {
        while let Some((height, last)) = self.next.checked_sub(1).zip(self.last) {
            let canonical = node.hash(height).await?;
            if canonical == Some(last) {
                break;
            }
            match node.header(last).await? {
                Some(header) if height > self.first => {
                    self.next = height;
                    self.last = header.parent;
                }
                None if canonical.is_none() => return Err(Halt::Waiting("the node is behind blocks that were read")),
                _ => *self = Self::from(self.first),
            }
        }
        Ok(())
    }

    /// Leaves out the blocks under this height.
    pub fn skip_to(&mut self, height: u64) {
        self.next = height;
        self.last = None;
    }

    /// The block at `next`. None if the node has no block there yet.
    pub async fn peek(&self, chain: &BitcoinChain, node: &Node) -> Result<Option<Arc<Block>>, Halt> {
        let Some(hash) = node.hash(self.next).await? else { return Ok(None) };
        let block = chain.blocks.get(node, hash).await?.ok_or(Halt::Moved)?;
        if self.last.is_some_and(|last| last != block.header.prev_blockhash) {
            return Err(Halt::Moved);
        }
        Ok(Some(block))
    }

    pub fn pass(&mut self, block: &Block) {
        self.next = self.next.saturating_add(1);
        self.last = Some(block.block_hash());
    }

    /// The end of a round that has yet to reach the block at `end`. `cursor` holds this walk.
    pub fn unfinished(&self, cursor: &impl Serialize, end: u64) -> HistoryScanEnd {
        let (read, left) = (self.next.saturating_sub(self.first), end.saturating_add(1).saturating_sub(self.next));
        let note = format!("{read} block(s) from block {} on have been read, and {left} are left.", self.first);
        HistoryScanEnd::Unfinished(HistoryScanProgress { cursor: serde_json::json!(cursor), note, steps_left: left })
    }
}
