//! The few things that no design can see. A run is excused one only if the facts of that run show it, and is counted.

use sendonce_core::port::{Purpose, TxId};
use sendonce_core::{Position, Slot};

use crate::chain::{BlockId, TxNumber, Work, id_of, number_of, work_of};
use crate::roll_call::Voter;
use crate::world::World;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Excuse {
    /// No provider had shown a lost payment when its repeat was signed. The run ends there.
    RepeatOfUnseenPayment,
    /// No provider had shown a lost payment when its work was given up for good. The run ends there.
    FailureBesideUnseenPayment,
    /// The work was given up in the time that a journal lost, and no mark says so. So its key pays.
    GivenUpInLostTime,
    /// Every provider that counted was wrong about an outcome's block. The outcome is not final.
    EveryProviderWrong,
}

impl Excuse {
    pub const ALL: [Self; 4] = [
        Self::RepeatOfUnseenPayment,
        Self::FailureBesideUnseenPayment,
        Self::GivenUpInLostTime,
        Self::EveryProviderWrong,
    ];
}

impl World {
    pub fn excuse(&mut self, excuse: Excuse) {
        self.dice.say(|| format!("EXCUSED {excuse:?}"));
        self.reached.excuses[excuse as usize] = 1;
    }

    /// Notes the tips that are about to be weighed, if no provider that counts is right.
    pub fn note_false_witnesses(&mut self, voters: &[Voter]) {
        let counted = || voters.iter().filter(|voter| voter.counts());
        if counted().all(|voter| voter.flaw.is_some() && voter.tip.is_some()) {
            self.false_tips.extend(counted().filter_map(|voter| voter.tip));
        }
    }

    pub fn had_only_false_witnesses(&self, block: BlockId) -> bool {
        self.false_tips.iter().any(|tip| self.chain.is_under(block, *tip))
    }

    /// Notes the lost transactions that the answer which is being put together shows.
    pub fn note_shown(&mut self, is_shown: impl Fn(&Self, TxNumber) -> bool) {
        for id in 0..self.chain.txs.len() {
            if self.chain.txs[id].lost && is_shown(self, id) {
                self.showing.push(id);
            }
        }
    }

    /// Whether it is lost, and neither the journal nor the lane that was shown these knows of it or of its bumps.
    pub fn is_unseen(&self, id: TxNumber, shown: &[TxNumber]) -> bool {
        let (chain, tx) = (&self.chain, &self.chain.txs[id]);
        let is_same_payment = |other: &TxNumber| {
            chain.txs[*other].works == tx.works && (*other == id || chain.conflict(tx, &chain.txs[*other]))
        };
        let is_seen =
            |other| shown.contains(&other) || self.journal.ledger.lane.unexplained.get(id_of(other)).is_some();
        tx.lost && !(0..chain.txs.len()).filter(is_same_payment).any(is_seen)
    }

    /// Keeps the lost payments that were unseen when this slot was bound.
    pub fn note_bound(&mut self, position: Position, shown: &[TxNumber]) {
        let ledger = &self.journal.ledger;
        for member in ledger.slot(position).into_iter().flat_map(|slot| ledger.members(slot)) {
            for id in 0..self.chain.txs.len() {
                if self.is_unseen(id, shown) && self.chain.txs[id].works.contains(&work_of(&member.intent)) {
                    self.bound_beside.push((member.intent.id, id));
                }
            }
        }
    }

    /// Keeps with a new attempt the lost payments that were unseen when its slot's first payment was signed.
    pub fn note_signed(&mut self, position: Position, hash: TxId, shown: &[TxNumber]) {
        let id = number_of(hash);
        self.chain.txs[id].lost = false;
        let first_payment = |slot: &Slot| slot.candidates().find(|(_, purpose)| *purpose == Purpose::Pay);
        self.chain.txs[id].signed_beside = match self.journal.ledger.slot(position).and_then(first_payment) {
            Some((first, _)) => self.chain.txs[number_of(first)].signed_beside.clone(),
            None => (0..self.chain.txs.len()).filter(|other| self.is_unseen(*other, shown)).collect(),
        };
    }

    /// Whether one of the two was signed while the other, or a version of it, was unseen.
    pub fn is_repeat_of_unseen(&self, work: Work, one: TxNumber, other: TxNumber) -> bool {
        let txs = &self.chain.txs;
        let repeats = |repeat: TxNumber, payment: TxNumber| {
            let mut unseen = txs[repeat].signed_beside.iter().map(|id| &txs[*id]);
            unseen.any(|unseen| unseen.works.contains(&work) && self.chain.conflict(unseen, &txs[payment]))
        };
        repeats(one, other) || repeats(other, one)
    }
}
