//! The chain as one provider shows it. No I/O.
//!
//! A header names its parent, so one hash that the provider has just shown vouches for the run of known blocks below
//! it. Following each block therefore costs no further call for the hashes under the head.

use std::collections::BTreeMap;
use std::time::Duration;

use alloy_primitives::B256;
use tokio::time::Instant;

use super::source::Header;

const MAX_HEADERS: usize = 4_096;

#[derive(Default)]
pub struct Branch {
    /// None while the provider does not answer.
    pub head: Option<u64>,
    /// The last header that was read at each height. It need not be canonical.
    headers: BTreeMap<u64, Header>,
    /// What the provider has shown since its head last changed, and when.
    shown: BTreeMap<u64, (B256, Instant)>,
}

impl Branch {
    /// Says whether the new head contradicts a block that was read before.
    pub fn set_head(&mut self, head: Header) -> bool {
        let differs = |height, hash| self.headers.get(&height).is_some_and(|known| known.hash != hash);
        let parent = head.height.checked_sub(1).zip(head.parent);
        let is_reorg = differs(head.height, head.hash) || parent.is_some_and(|(height, hash)| differs(height, hash));
        if is_reorg || self.head != Some(head.height) {
            self.shown.clear();
        }
        if is_reorg {
            // Each reorg is reported once.
            self.headers.split_off(&head.height.saturating_sub(1));
        }
        self.head = Some(head.height);
        self.show(head);
        is_reorg
    }

    /// What was shown before may be from a branch that lost, and must not be taken for final.
    pub fn set_finalized(&mut self, finalized: Header) {
        self.shown = self.shown.split_off(&finalized.height);
        self.show(finalized);
    }

    pub fn show(&mut self, header: Header) {
        self.shown.insert(header.height, (header.hash, Instant::now()));
        self.headers.insert(header.height, header);
        if self.headers.len() > MAX_HEADERS {
            self.headers.pop_first();
        }
        if self.shown.len() > MAX_HEADERS {
            self.shown.pop_first();
        }
    }

    /// The hash at this height, if it follows from the nearest one above it that was shown lately.
    pub fn hash_at(&self, height: u64, max_age: Duration) -> Option<B256> {
        let (&top, &(mut hash, shown_at)) = self.shown.range(height..).next()?;
        if shown_at.elapsed() > max_age {
            return None;
        }
        for above in (height.checked_add(1)?..=top).rev() {
            hash = self.headers.get(&above).filter(|header| header.hash == hash)?.parent?;
        }
        Some(hash)
    }

    /// Of these rising heights, the ones whose hash is not expected to follow from the next of them.
    pub fn worth_reading(&self, heights: &[u64]) -> Vec<u64> {
        let links = |low: u64, high: u64| {
            (low + 1..=high).all(|height| self.headers.get(&height).is_some_and(|header| header.parent.is_some()))
        };
        let unlinked = heights.windows(2).filter(|pair| !links(pair[0], pair[1])).map(|pair| pair[0]);
        unlinked.chain(heights.last().copied()).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const FRESH: Duration = Duration::from_secs(1);

    fn hash(fork: u8, height: u64) -> B256 {
        B256::left_padding_from(&[fork, height as u8])
    }

    fn header(fork: u8, height: u64) -> Header {
        Header {
            height,
            hash: hash(fork, height),
            parent: Some(hash(fork, height - 1)),
            timestamp: None,
            is_empty: true,
        }
    }

    fn followed_to(height: u64) -> Branch {
        let mut branch = Branch::default();
        assert!((1..=height).all(|height| !branch.set_head(header(0, height))));
        branch
    }

    #[tokio::test(start_paused = true)]
    async fn the_head_vouches_for_the_run_below_it_until_it_is_old() {
        let mut branch = followed_to(5);
        assert_eq!(branch.hash_at(2, FRESH), Some(hash(0, 2)));
        branch.set_head(header(0, 8));
        assert_eq!((branch.hash_at(7, FRESH), branch.hash_at(5, FRESH)), (Some(hash(0, 7)), None));
        assert_eq!(branch.worth_reading(&[2, 5, 6]), [5, 6]);
        tokio::time::sleep(2 * FRESH).await;
        assert_eq!(branch.hash_at(8, FRESH), None);
    }

    #[tokio::test(start_paused = true)]
    async fn no_hash_of_an_orphaned_branch_is_given_after_a_reorg() {
        let mut branch = followed_to(5);
        assert!(branch.set_head(header(1, 6)));
        assert_eq!((branch.hash_at(5, FRESH), branch.hash_at(4, FRESH)), (Some(hash(1, 5)), None));
    }

    #[tokio::test(start_paused = true)]
    async fn a_head_that_is_older_than_the_final_block_vouches_for_nothing_under_it() {
        let mut branch = followed_to(5);
        branch.set_finalized(header(1, 4));
        assert_eq!((branch.hash_at(3, FRESH), branch.hash_at(2, FRESH)), (Some(hash(1, 3)), None));
    }
}
