//! What an operator may decide, and when.

use serde::{Deserialize, Serialize};

use crate::intent::ExecutionId;
use crate::ledger::{End, Execution, Ledger};
use crate::port::TxId;
use crate::revision::Revision;
use crate::slot::{Slot, WorkDone};
use crate::states::{Decider, Decision, Reason, State};

/// A decision that the lane's single writer has to carry out. `retry` and `close` need no lane: they follow a final
/// failure, and a constraint in the journal lets only one of them happen.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Command {
    pub order: Order,
    pub by: Decider,
    /// The revision of the execution, or else of the lane, that it was decided on. Under any other it is refused.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub seen: Option<Revision>,
}

impl Order {
    pub(crate) fn execution(&self) -> Option<ExecutionId> {
        match *self {
            Self::Cancel(id)
            | Self::Withdraw(id)
            | Self::Bump(id, _)
            | Self::BumpTo(id, ..)
            | Self::Resume(id)
            | Self::Approve(id)
            | Self::Reject(id)
            | Self::Resolve(id, _)
            | Self::ResolveAnyway(id, _) => Some(id),
            Self::ApproveAll(_)
            | Self::RejectAll(_)
            | Self::Pause
            | Self::HistoryScan(_)
            | Self::WaiveHistoryScan
            | Self::ReplacePending
            | Self::Refresh
            | Self::Unpause { .. } => None,
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Order {
    Cancel(ExecutionId),
    /// A caller's cancel of its own work, which may not take the rest of a batch with it.
    Withdraw(ExecutionId),
    /// With no price, to twice the configured cap.
    Bump(ExecutionId, Option<u64>),
    /// The same, with the price of the next attempt.
    BumpTo(ExecutionId, Option<u64>, u64),
    Resume(ExecutionId),
    Approve(ExecutionId),
    Reject(ExecutionId),
    /// Refused as a whole unless each of them still awaits approval.
    ApproveAll(Vec<ExecutionId>),
    RejectAll(Vec<ExecutionId>),
    Resolve(ExecutionId, bool),
    /// The same, whatever the evidence says.
    ResolveAnyway(ExecutionId, bool),
    Pause,
    /// Read the wallet's unexplained transactions back to this block.
    #[serde(rename = "survey")]
    HistoryScan(u64),
    /// Go on without reading the rest of them.
    WaiveHistoryScan,
    /// Replace the outside transactions that wait in a pool with no-ops.
    ReplacePending,
    /// Look at the chain soon, for a reader on another instance.
    Refresh,
    Unpause {
        dismiss: Vec<TxId>,
        dismiss_all: bool,
        /// `dismiss_all` leaves the transactions that have our mark.
        #[serde(default)]
        keep_marked: bool,
    },
}

/// Whether a decision changes anything, or why it is not allowed.
pub type Ruling = Result<Needed, &'static str>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Needed {
    Yes,
    /// It has been made before, and repeating it is harmless.
    AlreadyDone,
}

fn unless(done: bool) -> Ruling {
    Ok(if done { Needed::AlreadyDone } else { Needed::Yes })
}

pub(crate) const MAY_HAVE_BEEN_PAID: &str = "it may have been paid before, and has no slot to cancel; resolve it";
/// A lane's refusal of a `resolve` begins with this if confirming it would get it through.
pub const CONTRADICTED: &str = "the evidence says otherwise: ";
pub const STILL_READING: &str =
    "the wallet is still comparing its journal with the chain, so it may have been paid; try again";
const MATCHED: &str = "a transaction on the chain has its tag, and is being verified";
const RELAYED: &str = "it has been handed to a relay, which alone controls it";
const SETTLED: &str = "it has already settled";

impl Ledger {
    pub fn may_cancel(&self, execution: &Execution) -> Ruling {
        match (self.state(execution), self.slot_of(execution)) {
            (State::Abandoned | State::Cancelled, _) => Ok(Needed::AlreadyDone),
            (State::Confirmed | State::Reverted | State::Resolved, _) => Err(SETTLED),
            _ if execution.matched.is_some() => Err(MATCHED),
            (State::Uncertain, None) => Err(MAY_HAVE_BEEN_PAID),
            (_, None) => Ok(Needed::Yes),
            (_, Some(slot)) if slot.handoff.is_some() => Err(RELAYED),
            (State::Uncertain, Some(slot)) if slot.is_spent() => Err("its slot is already spent; resolve it"),
            (State::Uncertain, Some(_)) => Ok(Needed::Yes),
            (_, Some(slot)) => unless(slot.cancel.is_some()),
        }
    }

    pub fn may_bump(&self, execution: &Execution) -> Ruling {
        match self.state(execution) {
            State::Uncertain => Err("it is uncertain; resume it first"),
            State::AwaitingApproval => Err("it has not been approved"),
            State::DecidedUnsent => Ok(Needed::Yes),
            _ => self.unspent_slot(execution).map(|_| Needed::Yes),
        }
    }

    pub fn may_resume(&self, execution: &Execution) -> Ruling {
        match self.unspent_slot(execution)? {
            slot if slot.doubt.is_some() => Ok(Needed::Yes),
            slot if slot.resumed => Ok(Needed::AlreadyDone),
            _ => Err("it is not uncertain"),
        }
    }

    fn unspent_slot(&self, execution: &Execution) -> Result<&Slot, &'static str> {
        match self.slot_of(execution) {
            _ if self.executed(execution).is_some() => Err(SETTLED),
            _ if execution.matched.is_some() => Err(MATCHED),
            None => Err("it has no slot"),
            Some(slot) if slot.handoff.is_some() => Err(RELAYED),
            Some(slot) if slot.is_spent() => Err("its slot is already spent"),
            Some(slot) => Ok(slot),
        }
    }

    pub fn may_resolve(&self, execution: &Execution, executed: bool) -> Ruling {
        match (self.state(execution), self.slot_of(execution)) {
            (State::Resolved, _) if self.executed(execution) == Some(executed) => Ok(Needed::AlreadyDone),
            (State::Resolved, _) => Err("it has been resolved the other way"),
            (State::Uncertain, _) if !executed && execution.matched.is_some() && !execution.is_match_refuted() => {
                Err("a transaction has its tag, and no final block shows yet that it did not do the work")
            }
            (State::Uncertain, None) => Ok(Needed::Yes),
            (State::Uncertain, Some(slot)) if slot.handoff.is_some() && slot.spend.is_none() => Ok(Needed::Yes),
            (State::Uncertain, Some(slot)) if !slot.is_spent() => {
                Err("its slot is unspent, so it can still be mined; cancel or resume it")
            }
            (State::Uncertain, Some(slot)) => {
                if !executed {
                    allows_not_executed(execution, slot)?;
                }
                match slot.is_final || slot.seen_final {
                    true => Ok(Needed::Yes),
                    false => Err("the block that spent its slot is not final yet"),
                }
            }
            _ => Err("it is not uncertain"),
        }
    }

    /// How the evidence speaks against resolving it this way. It needs the lane's own entries in the ledger.
    pub(crate) fn contradiction(&self, execution: &Execution, executed: bool) -> Option<&'static str> {
        let (lane, outside) = (&self.lane, &self.lane.unexplained);
        let has_read_all = lane.history_scan.is_none() && lane.survey_gap.is_none();
        let has_payment = outside.was_given_to(execution.intent.id)
            || outside.unmarked(execution.intent.action.digest()).next().is_some();
        match (executed, execution.open_match(), self.slot_of(execution)) {
            // The work was there first, and then the wallet made this very payment while the journal was lost.
            (false, None, None)
                if has_payment
                    && execution.doubt.as_ref().is_some_and(|doubt| doubt.reason == Reason::JournalBehindChain) =>
            {
                Some(
                    "a transaction that the journal has lost made this very payment, and no other execution has been given it",
                )
            }
            (false, ..) => None,
            (true, Some(_), _) => {
                let is_gone = execution.doubt.as_ref().is_some_and(|doubt| doubt.reason != Reason::EffectNotObserved);
                (is_gone && execution.match_judged_in.is_some())
                    .then_some("the transaction with its tag failed, or was replaced")
            }
            (true, None, Some(slot)) => (execution.work_done(slot) == Some(WorkDone::No) && !has_payment)
                .then_some("the transaction that spent its slot did not do this work"),
            (true, None, None) => (has_read_all && !has_payment)
                .then_some("none of the wallet's transactions that are still unexplained did this action"),
        }
    }

    pub fn may_retry(&self, execution: &Execution) -> Ruling {
        // A guard turns a duplicate into a revert.
        let guarded = execution.intent.action.guard.is_some() && self.state(execution) == State::Uncertain;
        let ran = self.slot_of(execution).and_then(|slot| execution.work_done(slot)) == Some(WorkDone::NotObserved);
        match () {
            () if execution.retried_as.is_some() => Ok(Needed::AlreadyDone),
            () if execution.closed => Err("it has been closed"),
            () if execution.open_match().is_some() => Err(MATCHED),
            () if guarded && ran => Err("a transaction was mined for it, and its guard may not work; resolve it first"),
            () if guarded => Ok(Needed::Yes),
            () => self.failed_for_good(execution),
        }
    }

    pub fn may_close(&self, execution: &Execution) -> Ruling {
        match () {
            () if execution.closed => Ok(Needed::AlreadyDone),
            () if execution.retried_as.is_some() => Err("it has been retried"),
            () => self.failed_for_good(execution),
        }
    }

    pub fn may_approve(&self, execution: &Execution) -> Ruling {
        if execution.approved.is_some() { Ok(Needed::AlreadyDone) } else { while_awaiting_approval(execution) }
    }

    pub fn may_reject(&self, execution: &Execution) -> Ruling {
        match execution.ending() {
            Some(End::Abandoned { reason: Reason::Rejected, .. }) => Ok(Needed::AlreadyDone),
            _ if execution.approved.is_some() => Err("it has been approved; a cancel may still stop it"),
            _ => while_awaiting_approval(execution),
        }
    }

    fn failed_for_good(&self, execution: &Execution) -> Ruling {
        match self.executed(execution) {
            Some(false) if self.is_final(execution) => Ok(Needed::Yes),
            Some(false) => Err("its failure is not final yet, so a reorg could still carry it out"),
            _ => Err("it has not failed"),
        }
    }

    /// `executed` is for `resolve`.
    pub fn ruling(&self, execution: &Execution, decision: Decision, executed: bool) -> Ruling {
        match decision {
            Decision::Cancel => self.may_cancel(execution),
            Decision::Bump => self.may_bump(execution),
            Decision::Resume => self.may_resume(execution),
            Decision::Resolve => self.may_resolve(execution, executed),
            Decision::Retry => self.may_retry(execution),
            Decision::Close => self.may_close(execution),
            Decision::Approve => self.may_approve(execution),
            Decision::Reject => self.may_reject(execution),
        }
    }

    /// The decisions that would change something now.
    pub fn allowed(&self, execution: &Execution) -> Vec<Decision> {
        let changes = |decision: &Decision| self.ruling(execution, *decision, true) == Ok(Needed::Yes);
        Decision::ALL.iter().copied().filter(changes).collect()
    }
}

fn while_awaiting_approval(execution: &Execution) -> Ruling {
    match execution.ending() {
        _ if execution.awaits_approval() => Ok(Needed::Yes),
        _ if !execution.intent.needs_approval => Err("it needs no approval"),
        Some(End::Abandoned { reason: Reason::Rejected, .. }) => Err("it has been rejected"),
        Some(End::Abandoned { reason: Reason::Expired, .. }) => Err("it has expired"),
        Some(End::Abandoned { reason: Reason::PermissionLost, .. }) => Err("the key that asked for it no longer holds"),
        Some(_) => Err(SETTLED),
        None => Err("it may have been paid before, so it awaits approval no longer"),
    }
}

fn allows_not_executed(execution: &Execution, slot: &Slot) -> Result<(), &'static str> {
    match execution.work_done(slot) {
        None => Err("the transaction that spent its slot has not been read, and may be its own"),
        Some(WorkDone::Yes | WorkDone::Unread) => Err("the transaction that spent its slot did this very action"),
        Some(WorkDone::No | WorkDone::NotObserved) => Ok(()),
    }
}
