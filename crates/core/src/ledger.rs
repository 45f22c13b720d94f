//! The fold. Live operation, recovery, status look-ups and the audit all get their state from [`Ledger::apply`].

use std::collections::BTreeMap;
use std::ops::RangeBounds;
use std::sync::Arc;

use crate::entry::{Entry, ExecutionFact, Fact, Match, SlotFact};
use crate::impossible::Impossible;
use crate::intent::{ExecutionId, Intent, Observed};
pub use crate::lane_state::LaneState;
use crate::port::{BlockRef, Finding, Spend, TxId};
use crate::revision::Revision;
use crate::slot::{Doubt, Slot, WorkDone};
use crate::states::{Decider, Outcome, Reason, Wait};
use crate::{Millis, Position, State};

/// Some of one lane's executions and slots, and what is known of the lane itself.
#[derive(Clone, Debug, Default)]
pub struct Ledger {
    executions: BTreeMap<ExecutionId, Box<Execution>>,
    slots: BTreeMap<Position, Box<Slot>>,
    pub lane: LaneState,
}

#[derive(Clone, Debug)]
pub struct Execution {
    pub intent: Arc<Intent>,
    pub position: Option<Position>,
    /// Its place among the slot's intents.
    pub index: usize,
    pub approved: Option<Box<(Millis, Decider)>>,
    pub checked: Option<Box<(Millis, Observed)>>,
    pub waiting: Option<Box<Wait>>,
    /// The fee cap, and any rate, that an operator gave it while it had no slot.
    pub bumped: Option<Box<(u64, Option<u64>)>>,
    /// The chain time from which it counts against its key's limits for a day.
    pub dated: Option<Millis>,
    /// The outside transaction that has its tag, and when it was given it. That decides its outcome, and no slot does.
    pub matched: Option<Box<(Millis, Match)>>,
    /// The block that speaks against that transaction, and whether it is final.
    pub match_judged_in: Option<Box<(BlockRef, bool)>>,
    /// Only for one that has no slot, or is matched. Otherwise the doubt is the slot's.
    pub doubt: Option<Box<Doubt>>,
    pub end: Option<Box<(Millis, End)>>,
    pub retried_as: Option<ExecutionId>,
    pub closed: bool,
    pub decisions: Revision,
}

/// An ending that does not come from the execution's own slot.
#[derive(Clone, Debug, PartialEq)]
pub enum End {
    Abandoned {
        reason: Reason,
        detail: String,
    },
    Resolved {
        executed: bool,
        by: Decider,
    },
    Guarded {
        tx: TxId,
        block: BlockRef,
        is_final: bool,
    },
    /// The transaction that it was matched with has been verified.
    Recovered {
        spend: Box<Spend>,
        outcome: Outcome,
        is_final: bool,
    },
}

impl Ledger {
    /// Folds intents, and then their entries in the journal's order.
    pub fn replay<'a>(
        intents: impl IntoIterator<Item = Arc<Intent>>,
        entries: impl IntoIterator<Item = &'a Entry>,
    ) -> Result<Self, Impossible> {
        let mut ledger = Self::default();
        for intent in intents {
            ledger.admit(intent);
        }
        for entry in entries {
            ledger.apply(entry)?;
        }
        Ok(ledger)
    }

    pub fn admit(&mut self, intent: Arc<Intent>) {
        self.executions.entry(intent.id).or_insert_with(|| {
            Box::new(Execution {
                intent,
                position: None,
                index: 0,
                approved: None,
                checked: None,
                waiting: None,
                bumped: None,
                dated: None,
                matched: None,
                match_judged_in: None,
                doubt: None,
                end: None,
                retried_as: None,
                closed: false,
                decisions: 0,
            })
        });
    }

    /// A ledger may hold only some of a slot's intents. Anything else that an entry names must be in it.
    pub fn apply(&mut self, entry: &Entry) -> Result<(), Impossible> {
        match &entry.fact {
            Fact::Execution(id, fact) => {
                self.executions.get_mut(id).ok_or(Impossible::UnknownExecution(*id))?.apply(entry.at, fact);
            }
            Fact::Slot(position, fact) => self.apply_to_slot(*position, entry.at, fact)?,
            Fact::Lane(fact) => self.lane.apply(fact),
        }
        Ok(())
    }

    fn apply_to_slot(&mut self, position: Position, at: Millis, fact: &SlotFact) -> Result<(), Impossible> {
        if let SlotFact::Bound { intents, height, .. } = fact {
            self.bind(position, intents, *height)?;
        }
        let is_owed = matches!(fact, SlotFact::Orphaned { .. })
            && self.slot(position).is_some_and(|slot| self.did_resolved_work(slot));
        let is_operators_cancel = matches!(fact, SlotFact::CancelWanted { by: Some(by), .. }
        if self.slot(position).is_some_and(|slot| {
            self.members(slot).any(|member| member.intent.permission.credential != by.credential)
        }));
        let slot = self.slots.get_mut(&position).ok_or(Impossible::UnknownSlot(position))?;
        slot.may_pass_budget |= is_operators_cancel;
        if is_owed {
            slot.owed = true;
            slot.cancel = None;
        }
        if slot.is_final && matches!(fact, SlotFact::Orphaned { .. }) {
            self.lane.take_back_finality(position);
        }
        slot.apply(at, fact)?;
        match fact {
            SlotFact::Mined { spend } => {
                self.lane.mined_height = self.lane.mined_height.max(Some(spend.block.height));
                self.lane.height = self.lane.height.max(self.lane.mined_height);
                if !matches!(spend.finding, Finding::Foreign { .. }) {
                    self.lane.mined_below = self.lane.mined_below.max(position.saturating_add(1));
                }
            }
            SlotFact::Final => {
                self.lane.final_height = self.lane.final_height.max(slot.spender().map(|spend| spend.block.height));
                self.lane.final_below = self.lane.final_below.max(position.saturating_add(1));
            }
            _ => {}
        }
        Ok(())
    }

    fn bind(&mut self, position: Position, intents: &[ExecutionId], height: u64) -> Result<(), Impossible> {
        if self.slots.contains_key(&position) {
            return Err(Impossible::SlotBoundTwice(position));
        }
        let mut slot = Slot { position, ..Slot::default() };
        for (index, id) in intents.iter().enumerate() {
            let Some(execution) = self.executions.get_mut(id) else { continue };
            if execution.lacks_approval() {
                return Err(Impossible::Unapproved(*id));
            }
            if execution.position.replace(position).is_some() {
                return Err(Impossible::IntentBoundTwice(*id));
            }
            execution.index = index;
            execution.waiting = None;
            if let Some(&(cap, rate)) = execution.bumped.as_deref() {
                slot.raise(cap, rate);
            }
        }
        self.slots.insert(position, Box::new(slot));
        self.lane.next_position = self.lane.next_position.max(position.saturating_add(1));
        self.lane.bound_below = self.lane.bound_below.max(position.saturating_add(1));
        self.lane.height = self.lane.height.max(Some(height));
        Ok(())
    }

    /// Whether the slot's own spender is what bears out `executed`. If it is not, the work was done another way.
    fn did_resolved_work(&self, slot: &Slot) -> bool {
        let is_borne_out = |id: &ExecutionId| {
            self.execution(*id).is_some_and(|execution| {
                matches!(execution.ending(), Some(End::Resolved { executed: true, .. }))
                    && execution.work_done(slot).is_some_and(|done| done != WorkDone::No)
            })
        };
        let told_failed = slot.reported.is_some_and(|outcome| outcome != Outcome::Confirmed);
        !told_failed && !slot.intents.is_empty() && slot.intents.iter().all(is_borne_out)
    }

    /// Drops a closed slot and its executions from memory.
    pub(crate) fn forget_slot(&mut self, position: Position) {
        for id in self.slots.remove(&position).into_iter().flat_map(|slot| slot.intents) {
            self.executions.remove(&id);
        }
    }

    /// Undoes [`Self::forget_slot`], with the slot as the journal holds it. A slot that is in memory stays as it is.
    pub(crate) fn recall_slot(&mut self, position: Position, journal: &mut Self) {
        let Some(slot) = journal.slots.remove(&position).filter(|_| self.slot(position).is_none()) else { return };
        self.executions.extend(slot.intents.iter().filter_map(|id| journal.executions.remove_entry(id)));
        self.slots.insert(position, slot);
    }

    pub(crate) fn forget_execution(&mut self, id: ExecutionId) {
        self.executions.remove(&id);
    }

    pub(crate) fn slots_in(&self, positions: impl RangeBounds<Position>) -> impl Iterator<Item = &Slot> {
        self.slots.range(positions).map(|(_, slot)| slot.as_ref())
    }

    pub fn execution(&self, id: ExecutionId) -> Option<&Execution> {
        self.executions.get(&id).map(AsRef::as_ref)
    }

    pub fn executions(&self) -> impl Iterator<Item = &Execution> {
        self.executions.values().map(AsRef::as_ref)
    }

    pub fn slot(&self, position: Position) -> Option<&Slot> {
        self.slots.get(&position).map(AsRef::as_ref)
    }

    pub fn slots(&self) -> impl Iterator<Item = &Slot> {
        self.slots.values().map(AsRef::as_ref)
    }

    pub(crate) fn slot_count(&self) -> usize {
        self.slots.len()
    }

    pub fn intents_of(&self, slot: &Slot) -> Vec<Arc<Intent>> {
        self.members(slot).map(|execution| execution.intent.clone()).collect()
    }

    pub fn slot_of(&self, execution: &Execution) -> Option<&Slot> {
        self.slot(execution.position?)
    }

    pub fn members<'a>(&'a self, slot: &'a Slot) -> impl Iterator<Item = &'a Execution> {
        slot.intents.iter().filter_map(|id| self.execution(*id))
    }

    /// Whether any of the slot's intents still depends on what happens to it.
    pub fn is_wanted(&self, slot: &Slot) -> bool {
        self.members(slot).any(|execution| execution.end.is_none() && execution.matched.is_none())
    }

    /// Whether any of them does, or would again after a reorg.
    pub fn may_be_wanted(&self, slot: &Slot) -> bool {
        self.members(slot).any(|execution| !self.is_final(execution))
    }

    /// Whether the lane still has anything to do or watch for the slot.
    pub fn slot_is_open(&self, slot: &Slot) -> bool {
        let needs_no_evidence = slot.handoff.is_some() && !self.is_wanted(slot);
        !(slot.is_final || needs_no_evidence) || self.may_be_wanted(slot)
    }

    pub fn is_open(&self, execution: &Execution) -> bool {
        self.slot_of(execution).map_or_else(|| !self.is_final(execution), |slot| self.slot_is_open(slot))
    }
}

impl Execution {
    fn apply(&mut self, at: Millis, fact: &ExecutionFact) {
        self.decisions = self.decisions.saturating_add(fact.is_revision().into());
        let mut end = |end: End| self.end = Some(Box::new((at, end)));
        match fact {
            ExecutionFact::Approved { by } => self.approved = Some(Box::new((at, by.clone()))),
            ExecutionFact::Checked { observed } => self.checked = Some(Box::new((at, (**observed).clone()))),
            ExecutionFact::Waiting { wait } => self.waiting = Some(Box::new(wait.clone())),
            ExecutionFact::Bumped { cap, rate, .. } => self.bumped = Some(Box::new((*cap, *rate))),
            ExecutionFact::Dated { chain_time } => self.dated = Some(*chain_time),
            ExecutionFact::Abandoned { reason, detail, .. } => {
                end(End::Abandoned { reason: *reason, detail: detail.clone() });
            }
            ExecutionFact::Uncertain { reason, evidence } => {
                self.doubt = Some(Box::new(Doubt { reason: *reason, evidence: evidence.clone() }));
            }
            ExecutionFact::Resolved { executed, by } => end(End::Resolved { executed: *executed, by: by.clone() }),
            ExecutionFact::GuardSeen { tx, block } => end(End::Guarded { tx: *tx, block: *block, is_final: false }),
            ExecutionFact::Matched { with } => {
                // A payment counts before the failure that it was given first.
                self.end.take_if(|end| matches!(end.1, End::Recovered { is_final: false, .. }));
                self.matched = Some(Box::new((at, *with)));
                self.match_judged_in = None;
                self.doubt = None;
            }
            ExecutionFact::Recovered { spend, outcome } => {
                end(End::Recovered { spend: spend.clone(), outcome: *outcome, is_final: false });
                self.doubt = None;
            }
            ExecutionFact::GuardOrphaned => self.end = None,
            ExecutionFact::MatchJudged { block } => self.match_judged_in = Some(Box::new((*block, false))),
            ExecutionFact::RecoveryFinal if self.end.is_none() => {
                if let Some((_, is_final)) = self.match_judged_in.as_deref_mut() {
                    *is_final = true;
                }
            }
            ExecutionFact::RecoveryOrphaned => {
                self.match_judged_in = None;
                self.end = None;
                if let Some((matched_at, _)) = self.matched.as_deref_mut() {
                    *matched_at = at;
                }
            }
            ExecutionFact::GuardFinal | ExecutionFact::RecoveryFinal => {
                if let Some((_, End::Guarded { is_final, .. } | End::Recovered { is_final, .. })) =
                    self.end.as_deref_mut()
                {
                    *is_final = true;
                }
            }
            ExecutionFact::Retried { retried_as, .. } => self.retried_as = Some(*retried_as),
            ExecutionFact::Closed { .. } => self.closed = true,
        }
    }

    pub fn ending(&self) -> Option<&End> {
        self.end.as_deref().map(|(_, end)| end)
    }

    /// The transaction that it was matched with, until that or an operator has ended it.
    pub fn open_match(&self) -> Option<&Match> {
        self.matched.as_deref().filter(|_| self.end.is_none()).map(|(_, with)| with)
    }

    /// Whether a final block shows that the transaction that it was matched with did not do the work.
    pub fn is_match_refuted(&self) -> bool {
        self.match_judged_in.as_deref().is_some_and(|(_, is_final)| *is_final)
    }

    /// The latest simulation, and when it was made.
    pub fn observed(&self) -> (Millis, &Observed) {
        self.checked.as_deref().map_or((self.intent.created_at, &self.intent.observed), |(at, seen)| (*at, seen))
    }

    /// Whether the transaction that spent its slot did this work. None while no spender has been read.
    pub fn work_done(&self, slot: &Slot) -> Option<WorkDone> {
        Some(slot.work_done_by(slot.spender()?, self.index, &self.intent.action))
    }

    /// The tip, or the one price, that its first attempt is to offer in place of the market's.
    pub fn asked_price(&self) -> Option<u64> {
        self.bumped.as_deref().and_then(|(_, rate)| *rate).or(self.intent.action.tip)
    }

    /// For its first attempt.
    pub fn fee_cap(&self, configured: u64) -> u64 {
        self.bumped.as_deref().map_or(configured, |(cap, _)| configured.max(*cap))
    }

    /// Also true once it has been rejected, or has ended in some other way.
    pub fn lacks_approval(&self) -> bool {
        self.intent.needs_approval && self.approved.is_none()
    }

    pub fn awaits_approval(&self) -> bool {
        self.intent.opening_state() == State::AwaitingApproval && self.approved.is_none() && self.is_unsent()
    }

    /// Since when it has been allowed to go.
    pub fn ready_since(&self) -> Millis {
        self.approved.as_deref().map_or(self.intent.created_at, |(at, _)| *at)
    }

    /// Unsent, and waiting for nobody's approval.
    pub fn is_queued(&self) -> bool {
        self.is_unsent() && !self.awaits_approval()
    }

    pub fn is_unsent(&self) -> bool {
        self.position.is_none() && self.end.is_none() && self.doubt.is_none() && self.matched.is_none()
    }
}
