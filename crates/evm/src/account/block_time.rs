//! Learns the time between blocks.
//!
//! Timestamps give it on a chain that keeps a pace. On one that mines on demand they show only how often it is used,
//! so the estimate is also held to how long the wallet has really had to wait for a block.

use std::collections::VecDeque;

use sendonce_core::Millis;
use sendonce_core::rules::SECOND;

const SHORTEST: Millis = 100;
/// A longer gap is a chain at rest.
const LONGEST: Millis = 30 * SECOND;
const WAITS_KEPT: usize = 5;
const WAITS_NEEDED: usize = 3;
const GAPS_WANTED: usize = 3;

#[derive(Default)]
pub struct Waits {
    head: u64,
    /// Since when a transaction has been waiting for the block after `head`.
    since: Option<Millis>,
    recent: VecDeque<Millis>,
}

impl Waits {
    pub fn sent(&mut self, now: Millis) {
        self.since.get_or_insert(now);
    }

    /// `waiting` is whether a watched slot is still unspent.
    pub fn looked(&mut self, now: Millis, head: u64, waiting: bool) {
        if let Some(since) = self.since.take_if(|_| head > self.head) {
            self.recent.push_front(now.saturating_sub(since));
            self.recent.truncate(WAITS_KEPT);
        }
        self.head = head;
        self.since = self.since.or(Some(now)).filter(|_| waiting);
    }

    /// The headers to read for their timestamps, while too few are known.
    pub fn heights_to_sample(&self, gaps: &[Millis]) -> Vec<u64> {
        let heights = (1..=self.head).rev().step_by(2).take(GAPS_WANTED + 1);
        if gaps.len() < GAPS_WANTED { heights.collect() } else { Vec::new() }
    }

    pub fn block_time(&self, mut gaps: Vec<Millis>) -> Option<Millis> {
        gaps.sort_unstable();
        let median = gaps.get(gaps.len().saturating_sub(1) / 2).copied();
        // A wait begins at any point between two blocks, so it is half the block time on average.
        let longest_wait = self.recent.iter().max().filter(|_| self.recent.len() >= WAITS_NEEDED);
        let estimates = median.into_iter().chain(longest_wait.map(|wait| wait.saturating_mul(2)));
        estimates.min().filter(|time| *time <= LONGEST).map(|time| time.max(SHORTEST))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Payments a minute apart, each seen in a block after its wait.
    fn after_payments(waits: &[Millis]) -> Waits {
        let mut seen = Waits::default();
        for (head, wait) in (0..).zip(waits) {
            seen.sent(head * 60_000);
            seen.looked(head * 60_000 + wait, head + 1, false);
        }
        seen
    }

    #[test]
    fn a_steady_chain_is_believed_through_a_missed_block_and_lucky_payments() {
        let gaps = vec![12_000, 24_000, 12_000, 12_000];
        assert_eq!(after_payments(&[300]).block_time(gaps.clone()), Some(12_000));
        assert_eq!(after_payments(&[300, 9_000, 2_000]).block_time(gaps), Some(12_000));
    }

    #[test]
    fn a_chain_that_mines_on_demand_does_not_look_slow() {
        assert_eq!(Waits::default().block_time(vec![3_600_000; 3]), None);
        assert_eq!(after_payments(&[10, 20, 10]).block_time(vec![15_000; 3]), Some(SHORTEST));
    }
}
