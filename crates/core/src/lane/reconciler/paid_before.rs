//! Gives work the outside transaction that has its tag, and holds back work that one may have paid.

use super::held_cancels;
use super::held_cancels::is_held;
use crate::entry::{ExecutionFact, LaneFact, Match, SlotFact};
use crate::intent::ExecutionId;
use crate::lane::context::{Context, Output};
use crate::lane::timers::Timer;
use crate::ledger::{End, Execution};
use crate::outside::{Precedent, Work};
use crate::port::{Envelope, OutsideTx, Purpose, TxId};
use crate::slot::{Slot, WorkDone};
use crate::states::{Outcome, PauseCause, Reason};
use crate::tags::sheet_row;
use crate::token_batch;

/// The evidence names no more transactions than this.
const NAMED: usize = 5;

/// The executions to check, oldest first.
pub(in crate::lane) fn suspects(cx: &Context) -> Vec<ExecutionId> {
    let lane = &cx.ledger.lane;
    let is_suspect = |execution: &&Execution| {
        lane.is_paused_behind_chain() || !lane.unexplained.is_empty() || execution.intent.observed.unchecked
    };
    cx.ledger.executions().filter(is_suspect).map(|execution| execution.intent.id).collect()
}

/// Says whether an outside transaction has paid the work, or may have.
pub(in crate::lane) fn check_if_paid_before(cx: &Context, id: ExecutionId, out: &mut Output) -> bool {
    let Some(execution) = cx.ledger.execution(id) else { return false };
    if execution.end.is_some() {
        return lost_retry(cx, execution).is_some() && match_next(cx, execution, out);
    }
    // The newest transactions are read first, so until all are, a failure may hide a success.
    let precedent = precedent(cx, execution).filter(|_| cx.ledger.lane.history_scan.is_none());
    match (precedent, cx.ledger.slot_of(execution)) {
        (Some(Precedent::Payment(payment, others)), _) if replaces_match(cx, execution, payment) => {
            give(execution, payment, &others, out);
        }
        _ if execution.matched.is_some() => {}
        (precedent, Some(slot)) => return check_bound(cx, execution, slot, precedent, out),
        (Some(Precedent::Payment(latest, others) | Precedent::Failure(latest, others)), None) => {
            give(execution, latest, &others, out);
        }
        (precedent, None) => return hold(cx, execution, precedent, out),
    }
    true
}

/// A payment with its tag that was read after it had been given a lost failure, which is not final yet.
pub(in crate::lane) fn lost_retry<'a>(cx: &'a Context, execution: &Execution) -> Option<&'a OutsideTx> {
    let End::Recovered { outcome: Outcome::Reverted | Outcome::Cancelled, is_final: false, .. } = execution.ending()?
    else {
        return None;
    };
    let Precedent::Payment(payment, _) = precedent(cx, execution)? else { return None };
    let tagged = cx.ledger.lane.unexplained.tagged(cx.rules.tagging.as_ref(), Work::of(&execution.intent));
    tagged.contains(&payment).then_some(payment)
}

fn precedent<'a>(cx: &'a Context, execution: &Execution) -> Option<Precedent<'a>> {
    cx.ledger.lane.unexplained.precedent(cx.rules.tagging.as_ref(), Work::of(&execution.intent))
}

/// After a failure, matches the execution with another transaction that may have succeeded. Says whether there is one.
pub(in crate::lane) fn match_next(cx: &Context, execution: &Execution, out: &mut Output) -> bool {
    let Some(Precedent::Payment(payment, failures)) = precedent(cx, execution) else { return false };
    give(execution, payment, &failures, out);
    true
}

/// An unmarked transaction that may be its payment, such as an outside speed-up of a lost retry.
pub(in crate::lane) fn equal_unmarked(cx: &Context, execution: &Execution) -> Option<TxId> {
    let Some(Precedent::SameAction(payments)) = precedent(cx, execution) else { return None };
    payments.first().map(|payment| payment.tx)
}

/// Once an execution has ended, no other is to be matched with its remaining transactions.
pub(in crate::lane) fn give_the_rest(cx: &Context, execution: &Execution, out: &mut Output) {
    let mut rest = cx.ledger.lane.unexplained.tagged(cx.rules.tagging.as_ref(), Work::of(&execution.intent));
    // Under a row's number there may also be the payment of an equal row, from a run that numbered them otherwise.
    let is_row = execution.intent.work_key().and_then(sheet_row).is_some();
    rest.retain(|outside| !is_row && purpose_of(execution, outside).is_some());
    mark_as_given(execution, &rest, out);
}

/// A payment counts before a failure, and before a transaction whose place it has taken.
fn replaces_match(cx: &Context, execution: &Execution, payment: &OutsideTx) -> bool {
    execution.open_match().is_some_and(|with| {
        let given = cx.ledger.lane.unexplained.part((with.tx, with.place.map(|place| place.index)));
        // A batch can hold a payee's equal rows side by side, and each is another execution's.
        let is_same_row = with.place.or(payment.place()).is_none() || given.and_then(OutsideTx::tag) == payment.tag();
        (Some(with.position) == payment.position() && is_same_row)
            || with.purpose == Purpose::Cancel
            || given.and_then(OutsideTx::reverted) == Some(true)
    })
}

fn check_bound(cx: &Context, execution: &Execution, slot: &Slot, found: Option<Precedent>, out: &mut Output) -> bool {
    let tagged = cx.ledger.lane.unexplained.tagged(cx.rules.tagging.as_ref(), Work::of(&execution.intent));
    let is_spender = |outside: &&OutsideTx| {
        let is_attempt = |envelope: &Envelope| token_batch::has_rows_of(&cx.rules, &cx.ledger, slot, envelope);
        slot.spender().is_some_and(|spend| spend.tx == outside.tx)
            && outside.place().is_none_or(|place| place.index == execution.index)
            && cx
                .ledger
                .lane
                .unexplained
                .get(outside.tx)
                .and_then(|whole| whole.envelope.as_deref())
                .is_some_and(is_attempt)
    };
    let payment = if let Some(Precedent::Payment(payment, _)) = found { Some(payment) } else { None };
    let is_own = |outside: &&OutsideTx| purpose_of(execution, outside).is_some();
    if let Some(own) = tagged.iter().copied().chain(payment).filter(is_own).find(is_spender) {
        let purpose = purpose_of(execution, own).unwrap_or(Purpose::Pay);
        mark_as_given(execution, &[own], out);
        if !slot.recognised.contains(&(own.tx, purpose)) {
            out.record_slot(slot.position, SlotFact::Recognised { hash: own.tx, purpose });
        }
        // It may have failed there, and have been paid by a retry.
        out.wake_by(Timer::Suspects, cx.now.instant);
        return true;
    }
    let is_unsent = slot.attempts.is_empty() && slot.handoff.is_none() && !slot.is_spent();
    let is_decided = slot.doubt.is_some() || slot.cancel.is_some() || slot.resumed;
    if let Some(Precedent::SameAction(payments)) = found.as_ref().filter(|_| is_unsent && !is_decided) {
        let describe = |outside: &&OutsideTx| {
            let tx = cx.model.format_hash(outside.tx.as_slice());
            format!("Transaction {tx}, which the journal does not hold, did the same action: {}", outside.summary)
        };
        let evidence = payments.iter().take(NAMED).map(describe).collect();
        out.record_slot(slot.position, SlotFact::Uncertain { reason: Reason::PossiblyPaidBefore, evidence });
        return true;
    }
    let Some(payment) = payment else { return false };
    match (execution.work_done(slot), slot.spender()) {
        (Some(WorkDone::Yes), Some(spend)) if tagged.contains(&payment) => {
            mark_as_given(execution, &[payment], out);
            out.record_lane(LaneFact::Duplicate { execution: execution.intent.id, txs: [payment.tx, spend.tx] });
        }
        (Some(WorkDone::Yes | WorkDone::Unread), _) => return false,
        _ if tagged.contains(&payment) => give(execution, payment, &[], out),
        // A payment under another number may be an equal row's. Only a row that was numbered since can have had it.
        (Some(WorkDone::No), _) => give(execution, payment, &[], out),
        (None, _) if slot.position >= cx.bound_at_start && cx.is_free(slot) => give(execution, payment, &[], out),
        _ => return false,
    }
    true
}

/// Whether the transaction is the execution's payment or its cancel.
fn purpose_of(execution: &Execution, outside: &OutsideTx) -> Option<Purpose> {
    let work = Work::of(&execution.intent);
    [Purpose::Pay, Purpose::Cancel].into_iter().find(|purpose| outside.asked_for(work.digest(*purpose)))
}

fn give(execution: &Execution, deciding: &OutsideTx, others: &[&OutsideTx], out: &mut Output) {
    let Some((position, purpose)) = deciding.position().zip(purpose_of(execution, deciding)) else { return };
    mark_as_given(execution, &[others, &[deciding]].concat(), out);
    let with =
        Match { tx: deciding.tx, position, purpose, height: deciding.height.unwrap_or(0), place: deciding.place() };
    out.record_execution(execution.intent.id, ExecutionFact::Matched { with });
}

fn mark_as_given(execution: &Execution, transactions: &[&OutsideTx], out: &mut Output) {
    for OutsideTx { tx, envelope, .. } in transactions {
        if let Some(envelope) = envelope {
            out.record_lane(LaneFact::Matched {
                tx: *tx,
                execution: execution.intent.id,
                action: envelope.action,
                row: envelope.place.map(|place| place.index),
            });
        }
    }
}

/// Makes work with no slot uncertain if it may have been paid, and keeps the evidence of such work up to date.
fn hold(cx: &Context, execution: &Execution, precedent: Option<Precedent>, out: &mut Output) -> bool {
    let lane = &cx.ledger.lane;
    let mut evidence = Vec::new();
    let reason = match (&execution.doubt, &lane.pause) {
        (Some(doubt), _) if precedent.is_none() && (doubt.reason == Reason::Reorged || is_held(execution)) => {
            return true;
        }
        (Some(doubt), _) => {
            let keeps_first = doubt.reason == Reason::JournalBehindChain || held_cancels::is_held(execution);
            evidence.extend(doubt.evidence.first().filter(|_| keeps_first).cloned());
            doubt.reason
        }
        (None, Some((PauseCause::JournalBehindChain, detail))) if cx.unsent_at_start.contains(&execution.intent.id) => {
            evidence.push(format!("It looks unsent, but may have been paid: {detail}."));
            Reason::JournalBehindChain
        }
        _ if precedent.is_some() => Reason::PossiblyPaidBefore,
        _ if execution.intent.observed.unchecked && lane.history_scan.is_none() => Reason::PossiblyPaidBefore,
        _ => return false,
    };
    let mut name = |transactions: &[&OutsideTx], relation: &str| {
        for OutsideTx { tx, summary, .. } in transactions.iter().take(NAMED) {
            let tx = cx.model.format_hash(tx.as_slice());
            evidence.push(format!("Transaction {tx}, which the journal does not hold, {relation}: {summary}"));
        }
    };
    match &precedent {
        Some(Precedent::SameKey(transactions)) => name(transactions, "was sent under the same key"),
        Some(Precedent::SameAction(transactions)) => {
            name(transactions, "did the same action");
            let count = transactions.len();
            evidence.push(format!("That is {count} payment(s) in all, and each is proof for only one execution."));
        }
        _ if lane.history_scan.is_some() || lane.unexplained.was_given_to(execution.intent.id) => {
            evidence = execution.doubt.as_ref().map_or(evidence, |doubt| doubt.evidence.clone());
        }
        _ if lane.survey_gap.is_some() => evidence.push("Some of the wallet's transactions have not been read.".into()),
        _ => evidence.push("None of the wallet's transactions that are still unexplained did this action.".into()),
    }
    if execution.doubt.as_ref().is_none_or(|doubt| doubt.evidence != evidence) {
        out.record_execution(execution.intent.id, ExecutionFact::Uncertain { reason, evidence });
    }
    true
}

/// An operator's word on held work is also a word on the transactions that held it.
pub(in crate::lane) fn attribute(cx: &Context, execution: &Execution, executed: bool, out: &mut Output) {
    let (id, action) = (execution.intent.id, execution.intent.action.digest());
    let outside = &cx.ledger.lane.unexplained;
    if executed {
        let is_explained = outside.was_given_to(id)
            || cx.ledger.slot_of(execution).is_some_and(|slot| execution.work_done(slot) != Some(WorkDone::No));
        if let Some(payment) = outside.unmarked(action).next().filter(|_| !is_explained) {
            out.record_lane(LaneFact::Matched { tx: payment.tx, execution: id, action, row: None });
            out.wake_by(Timer::Suspects, cx.now.instant);
        }
    } else if execution.position.is_none()
        && cx.ledger.lane.history_scan.is_none()
        && let Some(Precedent::SameKey(held_by) | Precedent::SameAction(held_by)) = precedent(cx, execution)
    {
        let earlier = execution.intent.retry_of.map_or(&[][..], |original| outside.ruled_out_for(original));
        let txs: Vec<TxId> = held_by.iter().map(|outside| outside.tx).chain(earlier.iter().copied()).collect();
        out.record_lane(LaneFact::RuledOut { execution: id, txs });
    }
}

/// Tells of a matched execution whose own slot has paid as well.
pub(super) fn note_duplicates(cx: &Context, slot: &Slot, out: &mut Output) {
    for execution in cx.ledger.members(slot).filter(|member| member.work_done(slot) == Some(WorkDone::Yes)) {
        if let Some(((_, with), spend)) = execution.matched.as_deref().zip(slot.spender()) {
            out.record_lane(LaneFact::Duplicate { execution: execution.intent.id, txs: [with.tx, spend.tx] });
        }
    }
}
