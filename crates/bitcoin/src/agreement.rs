//! With several nodes: whose blocks does a wallet read, and how far do the others bear them out? No I/O.
//!
//! A wallet reads the best chain that is not outvoted, so that no lagging node hides a transaction from it. The lane is
//! shown the coins as they were at the newest block that the nodes agree on.

use std::collections::BTreeMap;

use bdk_wallet::bitcoin::BlockHash;
use sendonce_core::port::{BlockRef, ProviderTip, Vouch};
use sendonce_core::{Canon, canon, quorum};

use crate::node::{Head, Node};
use crate::transaction::shown;

/// What a wallet remembers of the nodes from one reading to the next.
#[derive(Default)]
pub struct Agreement {
    /// Nodes have shown different chains, and not all have answered alike since.
    is_disputed: bool,
    /// The node that the last reading failed on. Another is tried first.
    pub failing: Option<String>,
}

fn block(height: u64, hash: BlockHash) -> BlockRef {
    BlockRef { height, hash: shown(hash) }
}

impl Agreement {
    pub fn is_disputed(&self) -> bool {
        self.is_disputed
    }

    /// One side's silence does not end a dispute, so nobody is left out during one.
    pub fn weigh(&mut self, mut tips: Vec<ProviderTip>) -> Vec<ProviderTip> {
        self.is_disputed =
            quorum::conflict(&tips).is_some() || (self.is_disputed && tips.iter().any(ProviderTip::is_silent));
        for tip in tips.iter_mut().filter(|_| self.is_disputed) {
            tip.absent_for = 0;
        }
        tips
    }

    /// `read` is the newest block that the wallet has read. In a dispute the wallet stays on that block's side, and
    /// a longer chain wins nothing.
    pub fn choose(
        &self,
        heads: Vec<(Node, Head)>,
        tips: &[ProviderTip],
        read: Option<(u64, BlockHash)>,
    ) -> Option<(Node, Head)> {
        heads.into_iter().min_by_key(|(node, head)| {
            let verdict = canon(tips, block(head.height, head.hash));
            let tip = tips.iter().find(|tip| tip.provider == node.0.name());
            let has_read = tip.zip(read).is_some_and(|(tip, (height, hash))| tip.shows(block(height, hash)));
            let is_failing = self.failing.as_deref() == Some(node.0.name());
            let is_disputed = verdict == Canon::Disputed;
            let rank = if is_disputed { head.height } else { u64::MAX - head.height };
            (verdict == Canon::Orphaned, is_failing, !has_read, is_disputed, rank)
        })
    }

    /// Whether these nodes can vouch that the wallet has sent nothing beyond the blocks up to this height.
    pub fn vouch(&self, heads: &[Head], all_answered: bool, height: u64) -> Vouch {
        let caught_up = heads.iter().filter(|head| head.newest_header <= height).count();
        if !quorum::is_majority(caught_up, heads.len()) {
            Vouch::No
        } else if caught_up < heads.len() || !all_answered || self.is_disputed {
            Vouch::Unsure
        } else {
            Vouch::Yes
        }
    }
}

/// The highest of these blocks that the tips bear out.
pub fn agreed_height(blocks: &BTreeMap<u64, BlockHash>, tips: &[ProviderTip]) -> Option<u64> {
    let is_agreed =
        |(height, hash): &(&u64, &BlockHash)| matches!(canon(tips, block(**height, **hash)), Canon::Canonical { .. });
    blocks.iter().rev().find(is_agreed).map(|(height, _)| *height)
}
