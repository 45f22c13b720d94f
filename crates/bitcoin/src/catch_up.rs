//! Brings the wallet's state up to a node's head, one block at a time.

use bdk_wallet::bitcoin::BlockHash;
use sendonce_core::port::Watched;
use tokio::time::Instant;

use crate::block_reader::{BlockReader, MAX_BLOCKS_BEHIND, ROUND_TIME};
use crate::node::{Halt, Head, Node};

const MAX_BLOCKS_A_ROUND: usize = 500;

impl BlockReader {
    /// A round that runs out of time fails, and the next goes on from where it stopped.
    pub async fn catch_up(&mut self, node: &Node, head: &Head, watched: &[Watched]) -> Result<(), Halt> {
        let started = Instant::now();
        for _ in (0..MAX_BLOCKS_A_ROUND).take_while(|_| started.elapsed() < ROUND_TIME) {
            let tip = self.state.tip();
            if let Some((height, hash)) = tip
                && self.chain.headers.hash(node, head, height).await? != Some(hash)
                // The head may be older than the block.
                && node.hash(height).await? != Some(hash)
            {
                self.undo(node, head, height, hash).await?;
                continue;
            }
            let (height, next) = (self.state.height(), self.state.height().saturating_add(1));
            if tip.is_none() || next < head.oldest || head.height.saturating_sub(height) > MAX_BLOCKS_BEHIND {
                self.resync.get_or_insert_default();
            }
            if self.resync.is_some() {
                self.resync_step(node, head, watched).await?;
            } else if height < head.height {
                self.read(node, head, next).await?;
            } else {
                return Ok(());
            }
        }
        Err(Halt::Waiting("the wallet is still reading blocks"))
    }

    /// Reads the next block or, in a resync, one further on.
    pub async fn read(&mut self, node: &Node, head: &Head, height: u64) -> Result<(), Halt> {
        let hash = self.chain.headers.hash(node, head, height).await?.ok_or(Halt::Moved)?;
        let block = self.chain.blocks.get(node, hash).await?.ok_or(Halt::Moved)?;
        match self.state.blocks.get(&height.saturating_sub(1)) {
            Some(parent) if *parent != block.header.prev_blockhash => return Err(Halt::Moved),
            Some(_) => {}
            None => self.state.blocks.clear(),
        }
        self.state.apply(height, &block, &self.keys);
        Ok(())
    }

    async fn undo(&mut self, node: &Node, head: &Head, height: u64, hash: BlockHash) -> Result<(), Halt> {
        let header = node.header(hash).await?;
        let has_had_block = header.as_ref().is_some_and(|header| header.transactions > 0);
        let is_on_another_chain = self.state.blocks.get(&head.height).is_some_and(|read| *read != head.hash);
        // Any other node with a head under ours has yet to get the block.
        if head.height < height && !has_had_block && !is_on_another_chain {
            return Err(Halt::Waiting("the node is behind blocks that the wallet has already read"));
        }
        let block = self.chain.blocks.get(node, hash).await?;
        self.state.undo(height, block.as_deref(), head.height);
        if self.state.blocks.is_empty() {
            // Coins that this block spent were never known, or have been forgotten.
            self.resync.get_or_insert_default();
            self.state.blocks.extend(height.checked_sub(1).zip(header.and_then(|header| header.parent)));
        }
        self.shown_height = self.shown_height.min(height.saturating_sub(1));
        self.undone = Some(match &self.undone {
            Some(undone) => height.min(*undone.start())..=height.max(*undone.end()),
            None => height..=height,
        });
        if has_had_block {
            let earlier = self.dropped.take().filter(|(name, _)| name == node.0.name());
            self.dropped = Some((node.0.name().into(), earlier.map_or(height, |(_, highest)| highest.max(height))));
        }
        Ok(())
    }
}
