//! Learns the time between blocks from their timestamps, and whether the chain keeps to it. No I/O.

use std::collections::BTreeMap;

use sendonce_core::Millis;
use sendonce_core::rules::SECOND;

use super::source::Header;

const POINTS_KEPT: usize = 12;
const SHORTEST: Millis = 100;
/// A longer gap is a chain at rest.
const LONGEST: Millis = 30 * SECOND;
/// So many blocks do not keep to one pace by chance.
const CONVINCING_BLOCKS: u64 = 16;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Estimate {
    pub block_time: Millis,
    pub is_regular: bool,
}

pub struct BlockTimes {
    /// What the chain is known to keep to, or a guess.
    usual: Millis,
    /// Timestamps by height.
    points: BTreeMap<u64, u64>,
    makes_empty_blocks: bool,
    estimate: Option<Estimate>,
}

impl BlockTimes {
    pub fn new(usual: Millis) -> Self {
        Self { usual, points: BTreeMap::new(), makes_empty_blocks: false, estimate: None }
    }

    pub fn estimate(&self) -> Option<Estimate> {
        self.estimate
    }

    pub fn learn(&mut self, header: &Header) {
        let Some(timestamp) = header.timestamp else { return };
        self.makes_empty_blocks |= header.is_empty && header.height > 0;
        self.points.insert(header.height, timestamp);
        if self.points.len() > POINTS_KEPT {
            self.points.pop_first();
        }
        self.estimate = self.work_out();
    }

    /// A height that was wrong, or that a reorg took back, would otherwise stay the newest point.
    pub fn forget_above(&mut self, height: u64) {
        self.points.split_off(&height.saturating_add(1));
    }

    fn work_out(&self) -> Option<Estimate> {
        let gap = |(low, earlier): (&u64, &u64), (high, later): (&u64, &u64)| {
            later.checked_sub(*earlier)?.saturating_mul(SECOND).checked_div(high - low)
        };
        let pairs = self.points.iter().zip(self.points.iter().skip(1));
        let mut gaps: Vec<Millis> =
            pairs.filter_map(|(low, high)| gap(low, high)).filter(|gap| *gap <= LONGEST).collect();
        gaps.sort_unstable();
        let median = *gaps.get(gaps.len().checked_sub(1)? / 2)?;
        let (first, last) = (self.points.first_key_value()?, self.points.last_key_value()?);
        let is_near = |one: Millis, other: Millis, percent: u64| one.abs_diff(other) * 100 <= other * percent;

        let on_time = gaps.iter().filter(|gap| is_near(**gap, median, 15)).count();
        let is_convincing = self.makes_empty_blocks || last.0 - first.0 >= CONVINCING_BLOCKS;
        if median >= SECOND && on_time * 3 >= gaps.len() * 2 && is_convincing {
            let block_time = if is_near(median, self.usual, 15) { self.usual } else { median };
            return Some(Estimate { block_time, is_regular: true });
        }
        // Timestamps are whole seconds, so a faster pace shows only over many blocks.
        if let Some(mean) = gap(first, last).filter(|mean| (SHORTEST + SHORTEST / 2..SECOND).contains(mean)) {
            if self.usual < SECOND && is_near(mean, self.usual, 50) {
                return Some(Estimate { block_time: self.usual, is_regular: true });
            }
            if self.makes_empty_blocks && last.1 - first.1 >= 2 {
                return Some(Estimate { block_time: mean, is_regular: true });
            }
        }
        // On a chain that mines on demand, the gaps show only how often it is used.
        let block_time = if self.makes_empty_blocks || is_convincing { median.max(SHORTEST) } else { SHORTEST };
        Some(Estimate { block_time, is_regular: false })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn estimate(usual: Millis, is_empty: bool, points: &[(u64, u64)]) -> Option<(Millis, bool)> {
        let mut times = BlockTimes::new(usual);
        for &(height, timestamp) in points {
            times.learn(&Header {
                height,
                hash: Default::default(),
                parent: None,
                timestamp: Some(timestamp),
                is_empty,
            });
        }
        times.estimate().map(|estimate| (estimate.block_time, estimate.is_regular))
    }

    #[test]
    fn a_steady_chain_is_believed_through_a_missed_block() {
        assert_eq!(estimate(12_000, false, &[(84, 0), (96, 144), (99, 180), (100, 204)]), Some((12_000, true)));
        assert_eq!(estimate(12_000, true, &[(0, 0), (1, 2)]), Some((2_000, true)));
    }

    #[test]
    fn a_pace_under_a_second_shows_over_many_blocks() {
        assert_eq!(estimate(250, false, &[(84, 0), (96, 3), (99, 4), (100, 5)]), Some((250, true)));
    }

    #[test]
    fn a_chain_that_mines_on_demand_does_not_look_slow() {
        assert_eq!(estimate(1_000, false, &[(1, 0), (2, 3_600)]), None);
        assert_eq!(estimate(1_000, false, &[(1, 0), (2, 15), (3, 30), (4, 45)]), Some((SHORTEST, false)));
    }
}
