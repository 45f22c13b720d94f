//! Runs in which an account's payments are of a token that is sent in batches, and each row has a fate of its own.

use sendonce_core::port::{Purpose, Verdict};
use sendonce_core::token_batch::{Place, Preparation, Row};
use sendonce_core::{Millis, Position, Reason, Slot, U256, action_digest};

use crate::chain::{Chain, Fate, Mined, TxNumber, Work};
use crate::dice::Fault;
use crate::people::Plan;
use crate::world::{Event, World};

pub const TOKEN: &str = "payee";

impl Chain {
    /// The fate of the payment at this place of the transaction.
    pub fn fate_at(&self, mined: &Mined, index: usize) -> Fate {
        match mined.odd_row {
            Some((odd, fate)) if odd == index => fate,
            _ => mined.fate,
        }
    }

    /// None if the transaction is not for this work.
    pub fn fate_of(&self, mined: &Mined, work: Work) -> Option<Fate> {
        Some(self.fate_at(mined, self.txs[mined.tx].works.iter().position(|paid| *paid == work)?))
    }

    /// What an adapter reads from a batch's calldata, and from its receipt if `read` is given.
    pub fn rows_of(&self, id: TxNumber, read: Option<Mined>) -> Vec<Row> {
        let tx = &self.txs[id];
        let row = |(index, tag): (usize, &_)| Row {
            tag: *tag,
            action: match tx.terms.purpose {
                Purpose::Pay => self.action_of(tx.works[index]).digest(),
                _ => action_digest("", U256::ZERO, &[]),
            },
            reverted: read.map(|mined| self.fate_at(&mined, index) == Fate::Reverted),
        };
        tx.row_tags.iter().enumerate().map(row).collect()
    }

    /// The usual verdict and the exceptions to it, for all of a transaction or for these places in it.
    pub fn verdicts(&self, mined: &Mined, places: &[Place]) -> (Verdict, Vec<(usize, Verdict)>) {
        let verdict = |fate| match fate {
            Fate::Done => Verdict::Success,
            Fate::Reverted => Verdict::Reverted("it reverted".into()),
            Fate::NoEffect => Verdict::EffectNotObserved("no transfer was logged".into()),
        };
        if places.is_empty() || self.txs[mined.tx].terms.purpose != Purpose::Pay {
            return (
                verdict(mined.fate),
                mined.odd_row.map(|(index, fate)| (index, verdict(fate))).into_iter().collect(),
            );
        }
        let asked = places.iter().map(|place| (place.index, verdict(self.fate_at(mined, place.index))));
        (Verdict::EffectNotObserved("its row was not read".into()), asked.collect())
    }
}

impl World {
    /// Adds plain payments that come in at one moment, and the faults that part a batch's rows.
    pub fn ask_together(&mut self, storm: Millis) {
        let delay = self.dice.below(storm / 3);
        for _ in 0..3 + self.dice.below(4) {
            let work = self.works.len();
            self.works.push(Plan::default());
            self.chain.twins.extend(
                (work % 2 == 1 && !self.chain.guarded.contains(&(work - 1)) && self.dice.one_in(4)).then_some(work),
            );
            self.limits.works.extend((self.dice.below(100) < self.limits.percent).then_some(work));
            self.schedule(delay, Event::Request(work));
        }
        for fault in [Fault::Revert, Fault::Reorg, Fault::Rollback, Fault::JournalDeleted] {
            if self.dice.one_in(2) {
                self.dice.enable(fault);
            }
        }
    }

    /// To resume a batch whose rows had ended differently is an operator's word that its failed rows may still be paid.
    pub fn note_resumed(&mut self, position: Position) {
        let is_mixed = |slot: &&Slot| {
            slot.is_token_batch() && slot.doubt.as_ref().is_some_and(|doubt| doubt.reason == Reason::Reorged)
        };
        let Some(slot) = self.journal.ledger.slot(position).filter(is_mixed) else { return };
        for row in self.journal.rows.iter_mut().filter(|row| slot.intents.contains(&row.intent.id)) {
            row.told = None;
        }
    }

    /// One piece of work stands for the deployment and the allowance. Most wallets have been set up before.
    pub fn prepare_batches(&mut self, may_set_up: bool) -> Preparation {
        let Some(tip) = self.roll_call().and_then(|voters| voters[0].tip) else { return Preparation::Unread };
        let is_paid = |work: &Work| self.chain.payments(tip, *work).next().is_some();
        if self.is_set_up || self.set_ups.iter().any(is_paid) {
            return Preparation::Ready;
        }
        if !may_set_up || !self.journal.accepts_work() {
            return Preparation::Unavailable;
        }
        Preparation::SettingUp(self.admit_set_up())
    }
}
