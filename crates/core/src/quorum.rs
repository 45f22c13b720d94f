//! What do a chain's providers agree on? One provider never outweighs another.
//!
//! These are pure functions of one answer, which has a [`ProviderTip`] for every configured provider. A majority
//! decides, so of two providers both must agree. One that is silent or behind keeps its vote for [`WAIT`], and is then
//! left out until it is back.

use crate::Millis;
use crate::port::{BlockRef, ProviderTip};
use crate::rules::{MINUTE, SECOND};

/// How long a provider that is silent or behind is waited for.
pub const WAIT: Millis = 15 * SECOND;
/// The same for finality, which cannot be taken back.
pub const WAIT_FOR_FINALITY: Millis = 10 * MINUTE;

/// What the providers say of a block.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Canon {
    Canonical {
        depth: u64,
        is_final: bool,
    },
    Orphaned,
    /// Some show it and some show another chain, and neither side is a majority.
    Disputed,
    /// Too few have said anything.
    Unknown,
}

pub fn canon(tips: &[ProviderTip], block: BlockRef) -> Canon {
    let showing = || tips.iter().filter(|tip| tip.shows(block));
    // A provider that has not reached the block is against it if its own blocks are on another chain.
    let is_against = |tip: &ProviderTip| match tip.hashes.get(&block.height) {
        Some(hash) => *hash != block.hash,
        None => showing().any(|other| tip.parts_from(other).is_some_and(|height| height < block.height)),
    };
    let against = tips.iter().filter(|tip| is_against(tip)).count();
    let voters = tips.iter().filter(|tip| !tip.is_left_out() || is_against(tip)).count();
    let heads = showing().filter(|tip| !tip.is_left_out()).map(|tip| tip.head);
    match reached_by_majority(heads, voters) {
        Some(head) => {
            let final_votes = showing().filter(|tip| tip.finalized >= Some(block.height)).count();
            let final_voters = tips.iter().filter(|tip| tip.absent_for < WAIT_FOR_FINALITY || is_against(tip)).count();
            Canon::Canonical {
                depth: head.saturating_add(1).saturating_sub(block.height),
                is_final: is_majority(final_votes, final_voters),
            }
        }
        None if is_majority(against, voters) => Canon::Orphaned,
        None if against > 0 && showing().next().is_some() => Canon::Disputed,
        None => Canon::Unknown,
    }
}

/// Whether the chain is final up to this height, whichever block is there.
pub fn is_final(tips: &[ProviderTip], height: u64) -> bool {
    let voters = tips.iter().filter(|tip| tip.absent_for < WAIT_FOR_FINALITY).count();
    conflict(tips).is_none() && is_majority(tips.iter().filter(|tip| tip.finalized >= Some(height)).count(), voters)
}

pub fn is_majority(votes: usize, voters: usize) -> bool {
    votes > voters / 2
}

/// The highest value that a majority of the voters have reached. A voter that gave no value has reached none.
pub fn reached_by_majority(values: impl IntoIterator<Item = u64>, voters: usize) -> Option<u64> {
    let mut values: Vec<u64> = values.into_iter().collect();
    values.sort_unstable();
    values.into_iter().rev().nth(voters / 2)
}

/// The median; of two, the lower.
pub fn median(values: impl IntoIterator<Item = u64>) -> Option<u64> {
    let values: Vec<u64> = values.into_iter().collect();
    let voters = values.len();
    reached_by_majority(values, voters)
}

/// The head of the providers that answered and count.
pub fn head(tips: &[ProviderTip]) -> Option<u64> {
    median(tips.iter().filter(|tip| !tip.is_silent() && !tip.is_left_out()).map(|tip| tip.head))
}

/// The lowest height at which two providers show different blocks, and every provider that contradicts another.
/// None if there is no such height, or if a majority of the configured providers outvotes the rest.
pub fn conflict(tips: &[ProviderTip]) -> Option<(u64, Vec<&str>)> {
    let parting = |tip: &ProviderTip| tips.iter().filter_map(|other| tip.parts_from(other)).min();
    let height = tips.iter().filter_map(parting).min()?;
    let others: Vec<&ProviderTip> = tips.iter().filter(|tip| !is_outvoted(tips, tip)).collect();
    let is_unsettled = others.iter().any(|tip| others.iter().any(|other| tip.parts_from(other).is_some()));
    let parties = tips.iter().filter(|tip| parting(tip).is_some()).map(|tip| tip.provider.as_str());
    is_unsettled.then(|| (height, parties.collect()))
}

/// Whether it shows another block than a majority of the configured providers does.
pub fn is_outvoted(tips: &[ProviderTip], tip: &ProviderTip) -> bool {
    tip.hashes.iter().any(|(height, hash)| agreed_block(tips, *height).is_some_and(|block| block.hash != *hash))
}

/// The block that a majority of the configured providers show at this height.
pub fn agreed_block(tips: &[ProviderTip], height: u64) -> Option<BlockRef> {
    let mut shown = tips.iter().filter_map(|tip| Some(BlockRef { height, hash: *tip.hashes.get(&height)? }));
    shown.find(|block| is_majority(tips.iter().filter(|tip| tip.shows(*block)).count(), tips.len()))
}

#[cfg(test)]
mod tests {
    use alloy_primitives::B256;

    use super::*;

    const BLOCK: BlockRef = BlockRef { height: 10, hash: B256::repeat_byte(1) };

    /// A provider whose blocks from 8 up to its head are those of this fork. `BLOCK` is on fork 1.
    fn on(fork: u8, head: u64) -> ProviderTip {
        let hashes = (8..=head.min(20)).map(|height| (height, B256::repeat_byte(fork))).collect();
        ProviderTip { provider: format!("fork {fork}"), head, hashes, ..ProviderTip::default() }
    }

    fn silent(absent_for: Millis) -> ProviderTip {
        ProviderTip { absent_for, ..ProviderTip::default() }
    }

    fn finalized() -> ProviderTip {
        ProviderTip { finalized: Some(10), ..on(1, 12) }
    }

    fn deep(depth: u64) -> Canon {
        Canon::Canonical { depth, is_final: false }
    }

    #[test]
    fn depth_is_what_a_majority_has_reached() {
        assert_eq!(canon(&[on(1, 12)], BLOCK), deep(3));
        assert_eq!(canon(&[on(1, 1_000_000), on(1, 11)], BLOCK), deep(2));
        assert_eq!(canon(&[on(1, 1_000_000), on(1, 12), on(1, 10)], BLOCK), deep(3));
    }

    #[test]
    fn a_provider_that_is_silent_or_behind_is_waited_for_and_then_left_out() {
        for absent in [silent(0), on(1, 9)] {
            let after = |absent_for| ProviderTip { absent_for, ..absent.clone() };
            assert_eq!(canon(&[on(1, 12), after(WAIT - 1)], BLOCK), Canon::Unknown);
            assert_eq!(canon(&[on(1, 12), after(WAIT)], BLOCK), deep(3));
            assert_eq!(canon(&[on(1, 12), on(1, 12), after(0)], BLOCK), deep(3));
        }
        assert_eq!(canon(&[on(2, 12), silent(0)], BLOCK), Canon::Unknown);
        assert_eq!(canon(&[on(2, 12), silent(WAIT)], BLOCK), Canon::Orphaned);
    }

    #[test]
    fn a_provider_on_another_chain_disputes_however_low_or_late_it_is_unless_it_is_outvoted() {
        for other in [on(2, 12), on(2, 9), ProviderTip { absent_for: WAIT_FOR_FINALITY, ..on(2, 9) }] {
            assert_eq!(canon(&[on(1, 12), other.clone()], BLOCK), Canon::Disputed);
            assert_eq!(conflict(&[on(1, 12), other.clone(), silent(WAIT)]), Some((8, vec!["fork 1", "fork 2"])));
            let three = [on(1, 12), other, on(1, 12)];
            assert_eq!((canon(&three, BLOCK), conflict(&three)), (deep(3), None));
        }
        assert_eq!(canon(&[on(1, 99), on(2, 12), on(2, 9)], BLOCK), Canon::Orphaned);
    }

    #[test]
    fn finality_needs_a_majority_of_the_configured_providers_for_ten_minutes() {
        let is_final = |tips: &[ProviderTip]| matches!(canon(tips, BLOCK), Canon::Canonical { is_final: true, .. });
        assert!(!is_final(&[finalized(), on(1, 12)]));
        assert!(!is_final(&[finalized(), silent(WAIT_FOR_FINALITY - 1)]));
        assert!(!is_final(&[finalized(), silent(WAIT_FOR_FINALITY), silent(WAIT)]));
        assert!(is_final(&[finalized(), silent(WAIT_FOR_FINALITY)]));
        assert!(is_final(&[finalized(), finalized(), on(2, 12)]));
    }
}
