//! The fold. Live operation, recovery, status look-ups and the audit all get their state from [`Ledger::apply`].

use std::collections::{BTreeMap, VecDeque};
use std::ops::{Range, RangeBounds};
use std::sync::Arc;

use crate::entry::{Entry, ExecutionFact, Fact, LaneFact, Match, SlotFact};
use crate::impossible::Impossible;
use crate::intent::{Digest, ExecutionId, Intent, Observed};
use crate::outside::OutsideTxs;
use crate::port::{BlockRef, Dispute, Finding, HistoryScan, Spend, TxId};
use crate::slot::{Doubt, Slot, WorkDone};
use crate::states::{Decider, Outcome, PauseCause, Reason, Wait};
use crate::{Millis, Position};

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
    pub checked: Option<Box<(Millis, Observed)>>,
    pub waiting: Option<Box<Wait>>,
    /// The outside transaction that has its tag, and when it was given it. That decides its outcome, and no slot does.
    pub matched: Option<Box<(Millis, Match)>>,
    /// Only for one that has no slot, or is matched. Otherwise the doubt is the slot's.
    pub doubt: Option<Box<Doubt>>,
    pub end: Option<Box<(Millis, End)>>,
    pub retried_as: Option<ExecutionId>,
    pub closed: bool,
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

#[derive(Clone, Debug, Default, PartialEq)]
pub struct LaneState {
    /// The lane never binds below this, but to fill a gap.
    pub next_position: Position,
    /// Where slots are spent in order, all below this are spent for good.
    pub final_below: Position,
    /// The highest block that the journal mentions. One provider's word may have put it there.
    pub height: Option<u64>,
    /// The highest of them that was checked to hold a slot's spender.
    pub mined_height: Option<u64>,
    /// The highest of them that it knows to be final.
    pub final_height: Option<u64>,
    pub pause: Option<(PauseCause, String)>,
    pub dispute: Option<Dispute>,
    pub outside: Vec<Range<Position>>,
    /// The head when the last of those was seen.
    pub outside_height: Option<u64>,
    /// Unexplained transactions that are yet to be read. No slot is bound before they are.
    pub history_scan: Option<HistoryScan>,
    /// What is to be read after that.
    pub later_history_scans: VecDeque<HistoryScan>,
    pub survey_gap: Option<String>,
    /// The blocks in which outside transactions were read and that may yet be replaced, with what to read then.
    pub read_blocks: Vec<(BlockRef, HistoryScan)>,
    pub unexplained: OutsideTxs,
    /// The fingerprint of the secret that its transactions are marked with.
    pub tag_secret: Option<Digest>,
    /// Each of these is one past the highest position that the lane has bound, that one of its own transactions has
    /// been mined at, that an outside transaction has been read at, and that a marked one has.
    pub bound_below: Position,
    pub mined_below: Position,
    pub read_below: Position,
    pub lost_below: Position,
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
                checked: None,
                waiting: None,
                matched: None,
                doubt: None,
                end: None,
                retried_as: None,
                closed: false,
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
        let slot = self.slots.get_mut(&position).ok_or(Impossible::UnknownSlot(position))?;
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
        for (index, id) in intents.iter().enumerate() {
            let Some(execution) = self.executions.get_mut(id) else { continue };
            if execution.position.replace(position).is_some() {
                return Err(Impossible::IntentBoundTwice(*id));
            }
            execution.index = index;
            execution.waiting = None;
        }
        self.slots.insert(position, Box::new(Slot { position, ..Slot::default() }));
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
        let mut end = |end: End| self.end = Some(Box::new((at, end)));
        match fact {
            ExecutionFact::Checked { observed } => self.checked = Some(Box::new((at, (**observed).clone()))),
            ExecutionFact::Waiting { wait } => self.waiting = Some(Box::new(wait.clone())),
            ExecutionFact::Abandoned { reason, detail, .. } => {
                end(End::Abandoned { reason: *reason, detail: detail.clone() });
            }
            ExecutionFact::Uncertain { reason, evidence } => {
                self.doubt = Some(Box::new(Doubt { reason: *reason, evidence: evidence.clone() }));
            }
            ExecutionFact::Resolved { executed, by } => end(End::Resolved { executed: *executed, by: by.clone() }),
            ExecutionFact::GuardSeen { tx, block } => end(End::Guarded { tx: *tx, block: *block, is_final: false }),
            ExecutionFact::Matched { with } => {
                self.matched = Some(Box::new((at, *with)));
                self.doubt = None;
            }
            ExecutionFact::Recovered { spend, outcome } => {
                end(End::Recovered { spend: spend.clone(), outcome: *outcome, is_final: false });
                self.doubt = None;
            }
            ExecutionFact::GuardOrphaned => self.end = None,
            ExecutionFact::RecoveryOrphaned => {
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

    /// The latest simulation, and when it was made.
    pub fn observed(&self) -> (Millis, &Observed) {
        self.checked.as_deref().map_or((self.intent.created_at, &self.intent.observed), |(at, seen)| (*at, seen))
    }

    /// Whether the transaction that spent its slot did this work. None while no spender has been read.
    pub fn work_done(&self, slot: &Slot) -> Option<WorkDone> {
        Some(slot.work_done_by(slot.spender()?, self.index, &self.intent.action))
    }

    pub fn is_unsent(&self) -> bool {
        self.position.is_none() && self.end.is_none() && self.doubt.is_none() && self.matched.is_none()
    }
}

impl LaneState {
    pub fn is_paused_behind_chain(&self) -> bool {
        matches!(self.pause, Some((PauseCause::JournalBehindChain, _)))
    }

    /// The reorg may also have removed the outside transactions just before this slot, and nobody knows its depth.
    fn take_back_finality(&mut self, position: Position) {
        let first = self.outside.iter().find(|run| run.end == position).map_or(position, |run| run.start);
        self.final_below = self.final_below.min(first);
        self.final_height = None;
    }

    fn withdraw_outside(&mut self, from: Position) {
        self.next_position = from;
        self.outside.retain_mut(|run| {
            run.end = run.end.min(from);
            !run.is_empty()
        });
        let mut wanted: VecDeque<_> =
            self.history_scan.take().into_iter().chain(self.later_history_scans.drain(..)).collect();
        wanted.retain_mut(|history_scan| match &mut history_scan.positions {
            Some((first, end)) if *end > from => {
                *end = from;
                history_scan.progress = None;
                *first < from
            }
            _ => true,
        });
        self.history_scan = wanted.pop_front();
        self.later_history_scans = wanted;
    }

    pub fn apply(&mut self, fact: &LaneFact) {
        match fact {
            LaneFact::Paused { cause, detail, .. } => self.pause = Some((*cause, detail.clone())),
            LaneFact::Unpaused { .. } => {
                let was_behind_chain = self.is_paused_behind_chain();
                for history_scan in self.history_scan.iter_mut().chain(&mut self.later_history_scans) {
                    history_scan.is_news &= !was_behind_chain;
                }
                self.pause = None;
            }
            LaneFact::Outside { from, to, height } => {
                self.outside_height = Some(*height);
                match self.outside.last_mut() {
                    Some(last) if last.end == *from => last.end = *to,
                    _ => self.outside.push(*from..*to),
                }
                self.next_position = self.next_position.max(*to);
            }
            LaneFact::HistoryScanWanted { history_scan } => {
                self.history_scan = Some(history_scan.clone());
                self.survey_gap = None;
            }
            LaneFact::HistoryScanQueued { history_scan } => self.later_history_scans.push_back(history_scan.clone()),
            LaneFact::HistoryScanAdvanced { progress } => {
                if let Some(history_scan) = &mut self.history_scan {
                    history_scan.progress = Some(progress.clone());
                }
            }
            LaneFact::HistoryScanned { gap } => {
                self.history_scan = self.later_history_scans.pop_front();
                self.survey_gap = gap.clone().or(self.survey_gap.take());
            }
            LaneFact::HistoryScanWaived { by } => {
                self.history_scan = None;
                self.later_history_scans.clear();
                self.read_blocks.clear();
                self.survey_gap = Some(format!("{}.", by.did("waived the rest of the reading").trim_end_matches('.')));
            }
            LaneFact::Unexplained { transaction } => {
                let end = transaction.position().map_or(0, |position| position.saturating_add(1));
                self.read_below = self.read_below.max(end);
                if transaction.tag().is_some() {
                    self.lost_below = self.lost_below.max(end);
                }
                self.unexplained.add(transaction);
            }
            LaneFact::OutsideRead { block, again } => {
                let read = (*block, again.clone());
                if !self.read_blocks.contains(&read) {
                    self.read_blocks.push(read);
                }
            }
            LaneFact::OutsideChecked { block, .. } => self.read_blocks.retain(|(read, _)| read != block),
            LaneFact::Announced { .. } => self.unexplained.note_announced(),
            LaneFact::Matched { tx, execution, action } => self.unexplained.give(*tx, *execution, *action),
            LaneFact::RuledOut { execution, txs } => self.unexplained.rule_out(*execution, txs),
            LaneFact::Dismissed { txs, .. } => {
                for tx in txs {
                    self.unexplained.dismiss(*tx);
                }
            }
            LaneFact::Disputed { dispute } => self.dispute = Some(dispute.clone()),
            LaneFact::DisputeEnded => self.dispute = None,
            LaneFact::OutsideWithdrawn { from } => self.withdraw_outside(*from),
            LaneFact::TagSecret { fingerprint } => {
                self.tag_secret = *fingerprint;
                self.unexplained.forget_tags();
            }
            LaneFact::PendingReplaced { .. } | LaneFact::Duplicate { .. } | LaneFact::Checkpoint { .. } => {}
        }
    }
}
