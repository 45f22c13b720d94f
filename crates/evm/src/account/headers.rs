//! The headers that have been read. A header names its parent, so one fresh hash vouches for the run of blocks below.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::B256;
use sendonce_core::Millis;
use sendonce_core::rules::SECOND;

use crate::node::Head;

const MAX_HEADERS: usize = 4_096;
const GAPS_FOR_BLOCK_TIME: usize = 9;

#[derive(Default)]
pub struct Headers(BTreeMap<u64, Head>);

impl Headers {
    pub fn learn(&mut self, head: Head) {
        self.0.insert(head.number, head);
        if self.0.len() > MAX_HEADERS {
            self.0.pop_first();
        }
    }

    /// The heights whose hash will not follow from the hash above them.
    pub fn worth_asking(&self, heights: &BTreeSet<u64>) -> Vec<u64> {
        let follows = |above: u64| heights.contains(&above) && self.0.contains_key(&above);
        heights.iter().copied().filter(|height| !height.checked_add(1).is_some_and(follows)).collect()
    }

    /// Adds the hashes that follow from those in `hashes`.
    pub fn derive(&self, heights: &BTreeSet<u64>, hashes: &mut BTreeMap<u64, B256>) {
        for &height in heights.iter().rev() {
            let child = height.checked_add(1).and_then(|above| self.0.get(&above));
            // Hardhat leaves the parent out of blocks that it mines in bulk.
            if let Some(child) = child.filter(|child| !child.parent_hash.is_zero())
                && hashes.get(&child.number) == Some(&child.hash)
            {
                hashes.entry(height).or_insert(child.parent_hash);
            }
        }
    }

    /// The time for one block between each two of the newest headers. The genesis block's time means nothing.
    pub fn gaps(&self) -> Vec<Millis> {
        let newest = || self.0.range(1..).rev().map(|(_, head)| head);
        let gap = |(newer, older): (&Head, &Head)| {
            newer
                .timestamp
                .checked_sub(older.timestamp)?
                .saturating_mul(SECOND)
                .checked_div(newer.number - older.number)
        };
        newest().zip(newest().skip(1)).filter_map(gap).take(GAPS_FOR_BLOCK_TIME).collect()
    }
}
