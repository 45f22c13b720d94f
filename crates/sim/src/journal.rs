//! A journal in memory, with the constraints of the real one.

use std::collections::BTreeSet;
use std::sync::Arc;

use sendonce_core::port::TxId;
use sendonce_core::step::ClosedSlots;
use sendonce_core::tally::{Share, Tallies};
use sendonce_core::{
    Commit, Entry, ExecutionFact, ExecutionId, Fact, Intent, LaneFact, Ledger, Position, SlotFact, State, Summary,
};

use crate::chain::TxNumber;
use crate::check::{Checked, require};

#[derive(Clone, Debug)]
pub struct Row {
    pub intent: Arc<Intent>,
    pub state: State,
    pub open: bool,
    /// What callers can see now: whether it was executed, and whether that is final.
    pub shown: (Option<bool>, bool),
    /// The last outcome that they were told, which a reorg does not make them forget.
    pub told: Option<bool>,
}

#[derive(Clone, Debug, Default)]
pub struct Journal {
    /// In the order of admission.
    pub rows: Vec<Row>,
    pub entries: Vec<Entry>,
    /// The fold of everything, which unlike a lane's never forgets or restarts.
    pub ledger: Ledger,
    pub closed_slots: BTreeSet<Position>,
    pub tallies: Tallies,
    pub summary: Summary,
    pub epoch: u64,
    /// It is a copy made by `backup`, on which no lane has committed yet.
    pub is_copy: bool,
    /// What its checkpoints hold.
    pub told_of: Vec<TxNumber>,
    /// An operator has let the wallet go on without reading its past.
    pub has_waiver: bool,
}

impl Journal {
    pub fn row(&self, id: ExecutionId) -> Option<&Row> {
        self.rows.iter().find(|row| row.intent.id == id)
    }

    pub fn holds(&self, hash: TxId) -> bool {
        self.ledger.slots().flat_map(|slot| &slot.attempts).any(|attempt| attempt.signed.hash == hash)
    }

    /// Whether a checkpoint says that a reading of the coins has reported this outside transaction.
    pub fn was_told_of(&self, id: TxNumber) -> bool {
        self.told_of.contains(&id)
    }

    /// Whether the nonce is one of its slots, or has been read.
    pub fn explains(&self, nonce: Position) -> bool {
        self.ledger.slot(nonce).is_some() || self.ledger.lane.unexplained.all().any(|one| one.position() == Some(nonce))
    }

    pub fn accepts_work(&self) -> bool {
        self.summary.compared && self.summary.pause.is_none()
    }

    /// Refuses a key that is already bound.
    pub fn admit(&mut self, intent: &Arc<Intent>) -> bool {
        let is_new = intent.key.is_none() || self.rows.iter().all(|row| row.intent.key != intent.key);
        if is_new {
            Share::opening(intent).add_to(intent, &mut self.tallies);
            self.ledger.admit(intent.clone());
            let (intent, state) = (intent.clone(), intent.opening_state());
            self.rows.push(Row { intent, state, open: true, shown: (None, false), told: None });
        }
        is_new
    }

    pub fn is_fenced(&self, epoch: u64) -> bool {
        epoch != self.epoch
    }

    pub fn write(&mut self, commit: Commit) -> Checked {
        commit.entries.into_iter().try_for_each(|entry| self.append(entry))?;
        for changed in commit.executions {
            for row in self.rows.iter_mut().filter(|row| row.intent.id == changed.id) {
                (row.state, row.open) = (changed.state, changed.open);
            }
        }
        self.closed_slots.extend(commit.closed_slots);
        commit.tallies.into_iter().for_each(|(key, change)| *self.tallies.entry(key).or_default() += change);
        commit.summary.into_iter().for_each(|summary| self.summary = summary);
        self.is_copy = false;
        Ok(())
    }

    /// The real journal would refuse what breaks a constraint. A lane that even tries is wrong.
    pub fn append(&mut self, entry: Entry) -> Checked {
        let ledger = &self.ledger;
        let allowed = match &entry.fact {
            Fact::Slot(position, SlotFact::Bound { intents, inputs, .. }) => {
                let is_unbound = |id| ledger.execution(id).is_some_and(|execution| execution.position.is_none());
                let shares_pin = !inputs.is_empty() && ledger.slots().any(|slot| slot.inputs.first() == inputs.first());
                ledger.slot(*position).is_none() && !shares_pin && intents.iter().copied().all(is_unbound)
            }
            Fact::Execution(id, ExecutionFact::Retried { .. } | ExecutionFact::Closed { .. }) => {
                ledger.execution(*id).is_some_and(|execution| execution.retried_as.is_none() && !execution.closed)
            }
            _ => true,
        };
        require!(allowed, "the journal's constraints hold", "{:?}", entry.fact);
        self.ledger.apply(&entry)?;
        match &entry.fact {
            Fact::Slot(position, SlotFact::Orphaned { .. }) => self.reopen(*position),
            Fact::Lane(LaneFact::Checkpoint { checkpoint }) => {
                let ids = checkpoint.body.as_array().into_iter().flatten().filter_map(|id| id.as_u64());
                self.told_of.extend(ids.map(|id| id as TxNumber));
            }
            Fact::Lane(LaneFact::HistoryScanWaived { .. }) => self.has_waiver = true,
            _ => {}
        }
        self.entries.push(entry);
        Ok(())
    }

    fn reopen(&mut self, position: Position) {
        self.closed_slots.remove(&position);
        let members = self.ledger.slot(position).map_or(&[][..], |slot| &slot.intents);
        for row in self.rows.iter_mut().filter(|row| members.contains(&row.intent.id)) {
            row.open = true;
        }
    }

    pub fn read_closed_slots(&self) -> ClosedSlots {
        let is_closed = |position: &Position| self.closed_slots.contains(position);
        let is_member = |id| self.ledger.execution(id).and_then(|one| one.position.as_ref()).is_some_and(is_closed);
        let is_loaded = |entry: &&Entry| match &entry.fact {
            Fact::Execution(id, _) => is_member(*id),
            Fact::Slot(position, _) => is_closed(position),
            Fact::Lane(_) => false,
        };
        let members = self.rows.iter().filter(|row| is_member(row.intent.id)).map(|row| row.intent.clone());
        let entries = self.entries.iter().filter(is_loaded).cloned().collect();
        ClosedSlots { intents: members.collect(), entries, chain_began_at: None }
    }

    /// What a starting lane is given: the open intents, and the entries of those, of the lane, of the open slots and
    /// of the highest closed one.
    pub fn recover(&self) -> (Vec<Arc<Intent>>, Vec<Entry>) {
        let is_loaded = |entry: &&Entry| match &entry.fact {
            Fact::Execution(id, _) => self.row(*id).is_some_and(|row| row.open),
            Fact::Slot(position, _) => {
                !self.closed_slots.contains(position) || self.closed_slots.last() == Some(position)
            }
            Fact::Lane(_) => true,
        };
        let open = self.rows.iter().filter(|row| row.open).map(|row| row.intent.clone());
        (open.collect(), self.entries.iter().filter(is_loaded).cloned().collect())
    }
}
