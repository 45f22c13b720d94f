//! The providers, what can be wrong with each, and how the follower weighs them: who answers, and who is left out.

use sendonce_core::Millis;
use sendonce_core::port::{BlocksQuery, ProviderTip};
use sendonce_core::quorum::{self, WAIT};

use crate::chain::{BlockId, FINALITY, hash_of};
use crate::dice::Fault;
use crate::world::World;

const NAMES: [&str; 3] = ["a", "b", "c"];
/// As in the follower: two misses that are further apart begin a new wait.
const LONGEST_GAP_IN_A_WAIT: Millis = 20_000;
/// As in the follower: once it is left out, a time in which nobody asked counts as no more than this.
const MOST_FOR_A_GAP: Millis = 120_000;
/// The follower drops a head that is far too high, so only a small overstatement can reach a lane.
const OVERSTATED_BY: u64 = 3;

#[derive(Clone, Debug, Default)]
pub struct Provider {
    /// The block that it shows in place of the chain's head, and until when.
    pub stuck: Option<(BlockId, Millis)>,
    /// The one way in which it is wrong, and until when.
    pub flaw: Option<(Fault, Millis)>,
    pub away_until: Millis,
    /// For how long the follower has found it silent or behind, and when it last did.
    pub absence: Option<(Millis, Millis)>,
}

/// One configured provider at one moment.
#[derive(Clone, Copy, Debug)]
pub struct Voter {
    pub name: &'static str,
    /// None if it does not answer.
    pub tip: Option<BlockId>,
    pub flaw: Option<Fault>,
    pub absent_for: Millis,
}

impl Voter {
    pub fn counts(&self) -> bool {
        self.absent_for < WAIT
    }

    pub fn has(&self, flaw: Fault) -> bool {
        self.flaw == Some(flaw)
    }
}

/// Those that answer, each with its newest block.
pub fn answering(voters: &[Voter]) -> impl Iterator<Item = (&Voter, BlockId)> {
    voters.iter().filter_map(|voter| Some((voter, voter.tip?)))
}

/// What a majority of those that count have reached. None while a silent provider is still waited for.
pub fn agreed(voters: &[Voter], value: impl Fn(&Voter, BlockId) -> u64) -> Option<u64> {
    let values = answering(voters).filter(|(voter, _)| voter.counts()).map(|(voter, tip)| value(voter, tip));
    quorum::reached_by_majority(values, voters.iter().filter(|voter| voter.counts()).count())
}

impl Provider {
    fn miss(&mut self, now: Millis) {
        let length = match self.absence {
            Some((length, at)) if length >= WAIT => length + (now - at).min(MOST_FOR_A_GAP),
            Some((length, at)) if now <= at + LONGEST_GAP_IN_A_WAIT => length + (now - at),
            _ => 0,
        };
        self.absence = Some((length, now));
    }
}

impl World {
    /// Every configured provider, and whether a call would reach it now.
    pub fn reach_providers(&mut self) -> Vec<Voter> {
        let now = self.dice.now;
        let reach = |(name, provider): (&'static str, &Provider)| {
            let is_silent = self.dice.holds(Fault::Outage)
                || now < provider.away_until
                || self.dice.strikes(Fault::ProviderSilent, 8);
            let tip = provider.stuck.filter(|(_, until)| now < *until).map_or(self.chain.head, |(tip, _)| tip);
            let flaw = provider.flaw.filter(|(_, until)| now < *until).map(|(flaw, _)| flaw);
            let flaw = flaw.or((self.chain.blocks[tip].deepest == 0).then_some(Fault::OwnChain));
            Voter { name, tip: (!is_silent).then_some(tip), flaw, absent_for: 0 }
        };
        NAMES.into_iter().zip(&self.providers).map(reach).collect()
    }

    /// Every configured provider, with the best one to read from first. None if none answers.
    pub fn roll_call(&mut self) -> Option<Vec<Voter>> {
        let mut voters = self.reach_providers();
        let leader = answering(&voters).map(|(_, tip)| tip).max_by_key(|tip| self.chain.blocks[*tip].height)?;
        for (voter, provider) in voters.iter_mut().zip(&mut self.providers) {
            if voter.tip.is_none_or(|tip| tip != leader && self.chain.is_under(tip, leader)) {
                provider.miss(self.dice.now);
            } else {
                provider.absence = None;
            }
            voter.absent_for = provider.absence.map_or(0, |(length, _)| length);
        }
        self.was_misled |= voters.iter().filter(|voter| voter.counts()).all(|voter| voter.flaw.is_some());
        if voters.len() > 1 && !self.keeps_order {
            let first = self.dice.below(voters.len() as u64) as usize;
            voters.swap(0, first);
        }
        if voters.iter().any(|voter| voter.tip != Some(leader)) {
            let (all, agreed_height) = (voters.clone(), self.agreed_height(&voters));
            voters.sort_by_key(|voter| {
                let height = voter.tip.map_or(0, |tip| self.chain.blocks[tip].height);
                let differing = all.iter().filter(|other| other.tip != voter.tip).count();
                (voter.tip.is_none(), height < agreed_height, differing, height.abs_diff(agreed_height))
            });
        }
        Some(voters)
    }

    pub fn stated_height(&self, voter: &Voter, tip: BlockId) -> u64 {
        self.chain.blocks[tip].height + if voter.has(Fault::HeadOverstated) { OVERSTATED_BY } else { 0 }
    }

    /// The median head of those that answer and count. One that answers alone has to show its head by height.
    pub fn agreed_height(&self, voters: &[Voter]) -> u64 {
        let counted = || answering(voters).filter(|(voter, _)| voter.counts());
        let stated = quorum::median(counted().map(|(voter, tip)| self.stated_height(voter, tip)));
        stated.min(counted().map(|(_, tip)| self.chain.blocks[tip].height).max()).unwrap_or(0)
    }

    /// A tip for every configured provider. As the follower does, it reads heads only if they are wanted or would
    /// explain a difference.
    pub fn tips(&mut self, query: &BlocksQuery, voters: &[Voter]) -> Vec<ProviderTip> {
        self.note_false_witnesses(voters);
        if !query.head {
            let tips: Vec<ProviderTip> = voters.iter().map(|voter| self.tip(query, voter)).collect();
            if tips.windows(2).all(|pair| !pair[0].is_silent() && pair[0].hashes == pair[1].hashes) {
                return tips;
            }
        }
        let mut query = BlocksQuery { head: true, ..query.clone() };
        if voters.len() > 1 {
            query.heights.extend(answering(voters).map(|(_, tip)| self.chain.blocks[tip].height));
            query.heights.sort_unstable();
            query.heights.dedup();
        }
        voters.iter().map(|voter| self.tip(&query, voter)).collect()
    }

    pub fn tips_at(&mut self, heights: Vec<u64>, voters: &[Voter]) -> Vec<ProviderTip> {
        self.tips(&BlocksQuery { heights, head: true, ..BlocksQuery::default() }, voters)
    }

    /// It shows no more than was asked for.
    fn tip(&mut self, query: &BlocksQuery, voter: &Voter) -> ProviderTip {
        let mut shown =
            ProviderTip { provider: voter.name.into(), absent_for: voter.absent_for, ..ProviderTip::default() };
        let Some(tip) = voter.tip else { return shown };
        let lag = if voter.has(Fault::FinalTooEarly) { 0 } else { FINALITY };
        let finalized = self.chain.blocks[tip].height.checked_sub(lag).filter(|_| !query.awaiting_finality.is_empty());
        let final_heights = query.awaiting_finality.iter().filter(|height| Some(**height) <= finalized);
        for &height in query.heights.iter().chain(final_heights) {
            let block = self.chain.ancestor(tip, height).filter(|_| !self.dice.strikes(Fault::HashMissing, 6));
            shown.hashes.extend(block.map(|block| (height, hash_of(block))));
        }
        let highest_shown = finalized.max(shown.hashes.keys().next_back().copied()).unwrap_or(0);
        shown.head = if query.head { self.stated_height(voter, tip) } else { highest_shown };
        shown.finalized = finalized;
        shown
    }
}
