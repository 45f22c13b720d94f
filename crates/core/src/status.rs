//! What an execution's entries say about it, and what may be decided on it.

use std::sync::Arc;

use crate::intent::{ExecutionId, Intent};
use crate::ledger::{End, Execution, Ledger};
use crate::port::{BlockRef, Dependency, Finding, Purpose, Receipt, TxId, Verdict};
use crate::revision::Revision;
use crate::slot::{Doubt, LOST_CANCEL, Slot};
use crate::states::{Decision, Outcome, Reason, State, Wait, WireStatus};
use crate::summary::Summary;
use crate::{Booking, Decider, Decimal, Millis};

#[derive(Clone, Debug)]
pub struct Status {
    pub intent: Arc<Intent>,
    pub state: State,
    pub wire: WireStatus,
    pub is_final: bool,
    pub reason: Option<Reason>,
    /// A sentence on why it failed, or the operator's word.
    pub detail: Option<String>,
    pub evidence: Vec<String>,
    pub waiting_for: Option<Wait>,
    /// Never a cancel's, and none before a node has acknowledged it or it is overdue.
    pub hash: Option<TxId>,
    /// The block of the transaction that decides the outcome, with its receipt unless a guard's event decided it.
    pub proof: Option<(BlockRef, Option<Receipt>)>,
    /// Its place among the outputs, where it shares a transaction.
    pub output_index: Option<usize>,
    /// How many times it was signed again at a higher fee.
    pub bumps: usize,
    /// The fee cap that an operator has given it.
    pub raised_cap: Option<u64>,
    pub relayed: bool,
    pub approved: Option<(Millis, Decider)>,
    pub booking: Booking,
    pub settled_at: Option<Millis>,
    pub retried_as: Option<ExecutionId>,
    pub closed: bool,
    pub allowed: Vec<Decision>,
    pub revision: Revision,
    /// How many other executions its transaction carries.
    pub shared_with: usize,
}

impl Status {
    /// How much less the token logged than a transfer asked for.
    pub fn shortfall(&self) -> Option<Decimal> {
        let token = self.intent.action.token.as_ref().filter(|token| token.from_wallet)?;
        let decimals = token.decimals.unwrap_or(0);
        let logged = self.proof.as_ref()?.1.as_ref()?.result.as_ref()?.text_at(Receipt::LOGGED_AMOUNT)?;
        let missing = token.amount.saturating_sub(Decimal::parse(&logged).ok()?.to_units(decimals).ok()?);
        (!missing.is_zero()).then(|| Decimal::from_units(missing, decimals))
    }
}

impl Ledger {
    pub fn state(&self, execution: &Execution) -> State {
        match (execution.ending(), self.slot_of(execution)) {
            (Some(End::Abandoned { .. }), _) => State::Abandoned,
            (Some(End::Resolved { .. }), _) => State::Resolved,
            (Some(End::Guarded { .. }), _) => State::Confirmed,
            (Some(End::Recovered { outcome, .. }), _) => State::from(*outcome),
            (None, _) if execution.matched.is_some() && execution.doubt.is_some() => State::Uncertain,
            (None, _) if execution.matched.is_some() => State::SentUnmined,
            (None, None) if execution.doubt.is_some() => State::Uncertain,
            (None, None) if execution.awaits_approval() => State::AwaitingApproval,
            (None, None) => State::DecidedUnsent,
            (None, Some(slot)) if slot.doubt.is_some() => State::Uncertain,
            (None, Some(slot)) => match slot.outcome_of(execution.index) {
                Some(outcome) => State::from(outcome),
                None if slot.outcome.is_some() => State::Uncertain,
                None if has_left(slot) => State::SentUnmined,
                None => State::SubmissionPrepared,
            },
        }
    }

    /// Whether the work was done, once that is settled.
    pub fn executed(&self, execution: &Execution) -> Option<bool> {
        match (self.state(execution), execution.ending()) {
            (_, Some(End::Resolved { executed, .. })) => Some(*executed),
            (State::Confirmed, _) => Some(true),
            (State::Reverted | State::Abandoned | State::Cancelled, _) => Some(false),
            _ => None,
        }
    }

    pub fn is_final(&self, execution: &Execution) -> bool {
        match execution.ending() {
            Some(End::Guarded { is_final, .. } | End::Recovered { is_final, .. }) => *is_final,
            Some(_) => true,
            None if execution.matched.is_some() => false,
            None => {
                self.slot_of(execution).is_some_and(|slot| slot.is_final) && self.state(execution) != State::Uncertain
            }
        }
    }

    pub fn status(&self, execution: &Execution, lane: &Summary, now: Millis) -> Status {
        let (state, executed) = (self.state(execution), self.executed(execution));
        // The slot of a matched execution only has to be got rid of, and says nothing of its outcome.
        let slot = self.slot_of(execution).filter(|_| execution.matched.is_none());
        let since = execution.matched.as_deref().map(|(at, _)| *at).or(slot.map(|slot| waiting_since(slot, lane)));
        let overdue = since.is_some_and(|since| now.saturating_sub(since) >= lane.overdue_after);
        let wire = match (executed, state) {
            (Some(true), _) => WireStatus::Completed,
            (Some(false), _) => WireStatus::Failed,
            (None, State::AwaitingApproval | State::DecidedUnsent) => WireStatus::Pending,
            (None, _) if overdue || state == State::Uncertain => WireStatus::Unconfirmed,
            (None, _) => WireStatus::Running,
        };
        let doubt = if state == State::Uncertain { doubt_of(execution, slot) } else { None };
        let (reason, detail) =
            doubt.as_ref().map_or_else(|| explanation(execution, slot), |doubt| (Some(doubt.reason), None));
        let (hash, proof) = match (execution.ending(), slot) {
            (Some(End::Guarded { tx, block, .. }), _) => (Some(*tx), Some((*block, None))),
            (Some(End::Recovered { spend, .. }), _) if state != State::Cancelled => {
                (Some(spend.tx), Some((spend.block, spend.receipt().cloned())))
            }
            (None, _) if let Some(with) = execution.open_match() => {
                (Some(with.tx).filter(|_| with.purpose == Purpose::Pay), None)
            }
            (None, Some(slot)) if state != State::Cancelled => {
                let decided = slot.spender().zip(slot.receipt()).filter(|_| executed.is_some());
                let proof = decided.map(|(spend, receipt)| {
                    (spend.block, Some(receipt.of_intent(execution.index, &execution.intent.action)))
                });
                (shown_hash(slot, wire == WireStatus::Unconfirmed), proof)
            }
            _ => (None, None),
        };
        let waiting_for = executed.is_none().then(|| waiting_for(execution, slot, state, lane));
        let mut allowed = self.allowed(execution);
        // Any unsent work may be bumped, but that changes nothing unless it waits for fees.
        if state == State::DecidedUnsent && !waiting_for.as_ref().is_some_and(Wait::is_for_fees) {
            allowed.retain(|decision| *decision != Decision::Bump);
        }
        let paying = slot.map_or(0, |slot| slot.candidates().filter(|(_, purpose)| *purpose == Purpose::Pay).count());
        let settled_at = execution.end.as_deref().map(|(at, _)| *at).or(slot.and_then(|slot| Some(slot.outcome?.0)));
        Status {
            intent: execution.intent.clone(),
            state,
            wire,
            is_final: self.is_final(execution),
            reason,
            detail,
            evidence: doubt.map(|doubt| doubt.evidence).unwrap_or_default(),
            waiting_for,
            hash,
            proof,
            output_index: slot.filter(|slot| hash.is_some() && !slot.inputs.is_empty()).map(|_| execution.index),
            bumps: paying.saturating_sub(1),
            raised_cap: slot.and_then(|slot| slot.raised_cap).or(execution.bumped.as_deref().map(|(cap, _)| *cap)),
            relayed: slot.is_some_and(|slot| slot.handoff.is_some()),
            approved: execution.approved.as_deref().cloned(),
            booking: self.booking(execution),
            settled_at: settled_at.filter(|_| executed.is_some()),
            retried_as: execution.retried_as,
            closed: execution.closed,
            allowed,
            revision: self.revision(execution),
            shared_with: slot.map_or(0, |slot| slot.intents.len().saturating_sub(1)),
        }
    }
}

impl From<Outcome> for State {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Confirmed => Self::Confirmed,
            Outcome::Reverted => Self::Reverted,
            Outcome::Cancelled => Self::Cancelled,
        }
    }
}

impl Dependency {
    /// What an execution with this status means for work that comes after it.
    pub fn of(status: Option<&Status>) -> Self {
        match status {
            Some(status) if status.wire == WireStatus::Completed => Self::Done {
                chain: status.intent.lane.chain.clone(),
                height: status.proof.as_ref().map(|(block, _)| block.height),
            },
            Some(status) if status.wire != WireStatus::Failed => Self::Open,
            _ => Self::Failed,
        }
    }
}

/// Why an uncertain execution is so. One payment of a batch can be, while the others have settled.
fn doubt_of(execution: &Execution, slot: Option<&Slot>) -> Option<Doubt> {
    let Some(slot) = slot else { return execution.doubt.as_deref().cloned() };
    match (&slot.doubt, slot.verdict_of(execution.index)) {
        (None, Some(Verdict::EffectNotObserved(what))) => {
            Some(Doubt { reason: Reason::EffectNotObserved, evidence: vec![what.clone()] })
        }
        (doubt, _) => doubt.as_deref().cloned(),
    }
}

fn has_left(slot: &Slot) -> bool {
    slot.spend.is_some()
        || slot.attempts.iter().any(|attempt| attempt.acknowledged)
        || slot.handoff.as_ref().is_some_and(|handoff| handoff.request_id.is_some())
}

/// A transaction behind others that are being mined is in a queue, and not late.
fn waiting_since(slot: &Slot, lane: &Summary) -> Millis {
    match (&slot.spend, slot.seen_spent) {
        (Some((at, _)), _) => *at,
        (None, Some(seen)) => seen.at,
        (None, None) => slot.bound.at.max(lane.progress_at),
    }
}

fn shown_hash(slot: &Slot, overdue: bool) -> Option<TxId> {
    let mined = slot.spender().map(|spend| spend.tx).filter(|tx| slot.purpose_of(*tx) == Some(Purpose::Pay));
    let paying = || slot.rivals().rev().filter(|attempt| attempt.terms.purpose == Purpose::Pay);
    let offered = paying().find(|attempt| attempt.acknowledged).or_else(|| paying().next().filter(|_| overdue));
    mined.or(offered.map(|attempt| attempt.signed.hash)).or(slot.handoff.as_ref().and_then(|handoff| handoff.hash))
}

fn explanation(execution: &Execution, slot: Option<&Slot>) -> (Option<Reason>, Option<String>) {
    let because = |reason: Reason, detail: &str| (Some(reason), Some(detail.to_owned()));
    match (execution.ending(), slot) {
        (Some(End::Abandoned { reason, detail }), _) => because(*reason, detail),
        (Some(End::Resolved { executed, by }), _) => {
            let word = if *executed { "executed" } else { "not executed" };
            (None, Some(by.did(&format!("resolved it as {word}"))))
        }
        (Some(End::Recovered { outcome: Outcome::Cancelled, .. }), _) => because(Reason::Requested, LOST_CANCEL),
        (Some(End::Recovered { spend, .. }), _) => match spend.receipt().map(|receipt| &receipt.verdict) {
            Some(Verdict::Reverted(why)) => because(Reason::Reverted, why),
            Some(Verdict::SafeInnerFailure(why)) => because(Reason::SafeInnerFailure, why),
            _ => (None, None),
        },
        (None, Some(slot)) => {
            match (slot.outcome_of(execution.index), slot.verdict_of(execution.index), &slot.cancel) {
                (Some(Outcome::Confirmed), ..) => (None, None),
                (Some(Outcome::Reverted), Some(Verdict::Reverted(why)), _) => because(Reason::Reverted, why),
                (Some(Outcome::Reverted), Some(Verdict::SafeInnerFailure(why)), _) => {
                    because(Reason::SafeInnerFailure, why)
                }
                (_, _, Some(cancel)) => because(cancel.0, &cancel.1),
                _ if slot.spender().is_some_and(|spend| spend.finding == Finding::Displaced) => because(
                    Reason::Reorged,
                    "a reorg brought back an earlier transaction of ours, which rules this out",
                ),
                _ if slot.reported.is_some() => because(Reason::Reorged, "a reorg took back the reported outcome"),
                _ => (None, None),
            }
        }
        _ => (None, None),
    }
}

fn waiting_for(execution: &Execution, slot: Option<&Slot>, state: State, lane: &Summary) -> Wait {
    if state == State::Uncertain {
        return Wait::Operator { execution: execution.intent.id };
    }
    if state == State::AwaitingApproval {
        return Wait::Approval;
    }
    if execution.matched.is_some() {
        // A lost failure is not reported while transactions are unread, and a pause can keep them so.
        return if lane.pause.is_some() { Wait::Unpause } else { Wait::Confirmations };
    }
    let Some(slot) = slot else {
        let limited = lane.stall.clone().filter(|stall| *stall == Wait::RateLimit);
        let mut own = execution.waiting.as_deref().cloned();
        if let Some(Wait::FeeBudget { key, figures, .. }) = &mut own {
            figures.clone_from(lane.short_budgets.get(key).unwrap_or(&figures.clone()));
        }
        if let Some(Wait::Funds { asset, figures }) = &mut own {
            *figures = lane.shortages.iter().find(|short| short.asset == *asset).map(ToString::to_string);
        }
        return lane.hold.clone().or(own).or(limited).unwrap_or(Wait::Turn);
    };
    match slot.spender().map(|spend| &spend.finding) {
        _ if let Some(stall @ (Wait::Provider | Wait::Repair { .. })) = &lane.stall => stall.clone(),
        Some(Finding::Unreadable) => Wait::Receipt,
        Some(_) => Wait::Confirmations,
        None if lane.stall == Some(Wait::RateLimit) => Wait::RateLimit,
        None if slot.seen_spent.is_some() => Wait::Evidence,
        None if slot.handoff.is_some() => Wait::Relay,
        None => lane.stall.clone().unwrap_or(if slot.cancel.is_some() { Wait::Cancellation } else { Wait::Inclusion }),
    }
}
