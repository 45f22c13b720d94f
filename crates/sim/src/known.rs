//! The faults that the lane is known to have. A run that fails in exactly one of these ways is counted, and passes.
//!
//! All of them need a journal that has lost a signed payment, and providers that do not show that payment when the lane
//! compares the journal with the chain. The lane then takes the work for unpaid.

use sendonce_core::Slot;

use crate::chain::{BlockId, Tx, TxNumber, work_of};
use crate::check::{AT_MOST_ONCE, Broken, FAILED_FOR_GOOD};
use crate::dice::Fault;
use crate::world::World;

/// Why a lost payment was not seen.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Hidden {
    /// It was mined, but the provider that answered was behind or on a fork.
    ByLag,
    /// It was in no block, and no pool showed it.
    InNoPool,
}

#[derive(Clone, Copy, Debug)]
pub struct KnownFault {
    pub name: &'static str,
    invariant: &'static str,
    /// How a lost payment of the very work that the invariant is about was hidden.
    hidden: &'static [Hidden],
}

pub const KNOWN_FAULTS: [KnownFault; 3] = [
    KnownFault { name: "paid_again_behind_a_lagging_provider", invariant: AT_MOST_ONCE, hidden: &[Hidden::ByLag] },
    KnownFault {
        name: "paid_again_beside_an_unseen_transaction",
        invariant: AT_MOST_ONCE,
        hidden: &[Hidden::InNoPool],
    },
    KnownFault {
        name: "failed_despite_a_lost_transaction",
        invariant: FAILED_FOR_GOOD,
        hidden: &[Hidden::ByLag, Hidden::InNoPool],
    },
];

impl World {
    /// The place in [`KNOWN_FAULTS`] of the one that explains this failure.
    pub fn known_fault(&self, broken: &Broken) -> Option<usize> {
        let work = broken.work.filter(|_| self.has_lost_journal())?;
        let has_lagged = self.dice.any_struck(&[Fault::ProviderStuck, Fault::Fork]);
        let payments = || self.chain.txs.iter().filter(|tx| tx.left && tx.works.contains(&work));
        let hidden = || payments().filter_map(|tx| tx.hidden).filter(|hidden| has_lagged || *hidden != Hidden::ByLag);
        KNOWN_FAULTS
            .iter()
            .position(|known| known.invariant == broken.invariant && hidden().any(|how| known.hidden.contains(&how)))
    }

    /// Notes the lost payments that an answer from this tip leaves out, unless a slot in the journal rules them out.
    pub fn note_hidden(&mut self, tip: BlockId, is_left_out: impl Fn(TxNumber, &Tx) -> bool) {
        for id in 0..self.chain.txs.len() {
            let tx = &self.chain.txs[id];
            if tx.lost && tx.hidden.is_none() && is_left_out(id, tx) && !self.has_slot_for(tx) {
                let is_lag = tip != self.chain.head && self.chain.ruled_out(self.chain.head, id).is_some();
                let hidden = if is_lag { Hidden::ByLag } else { Hidden::InNoPool };
                self.chain.txs[id].hidden = Some(hidden);
                self.dice.say(|| format!("lost transaction #{id} is hidden: {hidden:?}"));
            }
        }
    }

    pub fn has_slot_for(&self, tx: &Tx) -> bool {
        let ledger = &self.journal.ledger;
        let holds_its_work = |slot: &&Slot| {
            slot.intents.is_empty()
                || ledger.members(slot).map(|member| work_of(&member.intent)).eq(tx.works.iter().copied())
        };
        ledger.slots().filter(holds_its_work).any(|slot| match slot.inputs.first() {
            Some(pinned) => tx.spends(pinned.outpoint),
            None => slot.position == tx.nonce,
        })
    }
}
