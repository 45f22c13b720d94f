//! Turns an operator's decision into facts, or says why it is refused. It has no state.
//!
//! What may be decided on an execution is in [`crate::decision`], which the status uses too.

use super::context::{Context, GiveUp, Output};
use super::expiry::Expiry;
use super::reconciler::{self, GivenUp, Reconciler};
use super::refresh;
use crate::Position;
use crate::decision::{CONTRADICTED, Command, MAY_HAVE_BEEN_PAID, Needed, Order, Ruling, STILL_READING};
use crate::entry::{ExecutionFact, LaneFact, SlotFact};
use crate::intent::ExecutionId;
use crate::ledger::{Execution, Ledger};
use crate::port::{OutsideTx, TxId};
use crate::revision::DECIDED_SINCE;
use crate::slot::Slot;
use crate::states::{Decider, PauseCause, Reason};

pub(super) type Answer = Result<(), String>;

pub(super) fn apply(
    cx: &Context,
    reconciler: &mut Reconciler,
    expiry: &Expiry,
    Command { order, by, seen }: Command,
    out: &mut Output,
) -> Answer {
    let revision = match order.execution() {
        Some(id) => cx.ledger.execution(id).map(|execution| cx.ledger.revision(execution)),
        None => Some(cx.ledger.lane.revision),
    };
    if seen.zip(revision).is_some_and(|(seen, revision)| seen != revision) {
        return Err(DECIDED_SINCE.into());
    }
    match order {
        Order::Cancel(id) => cancel(cx, reconciler, id, by, out)?,
        Order::Withdraw(id) => {
            let slot = ruled(cx, id, Ledger::may_cancel)?.and_then(|execution| cx.ledger.slot_of(execution));
            if slot.is_some_and(|slot| slot.is_token_batch() || !cx.model.cancels_on_expiry()) {
                return Err("it is part of a batch, which only an operator can cancel".into());
            }
            cancel(cx, reconciler, id, by, out)?;
        }
        Order::Bump(id, cap) => bump(cx, id, cap, None, &by, out)?,
        Order::BumpTo(id, cap, rate) => bump(cx, id, cap, Some(rate), &by, out)?,
        Order::Resume(id) => {
            if let Some(position) = ruled(cx, id, Ledger::may_resume)?.and_then(|execution| execution.position) {
                out.record_slot(position, SlotFact::Resumed { by });
            }
        }
        Order::Approve(id) => approve(cx, expiry, ruled(cx, id, Ledger::may_approve)?.as_slice(), &by, out)?,
        Order::Reject(id) => reject(cx, reconciler, ruled(cx, id, Ledger::may_reject)?.as_slice(), &by, out)?,
        Order::ApproveAll(ids) => approve(cx, expiry, &awaiting_approval(cx, &ids)?, &by, out)?,
        Order::RejectAll(ids) => reject(cx, reconciler, &awaiting_approval(cx, &ids)?, &by, out)?,
        Order::Resolve(id, executed) | Order::ResolveAnyway(id, executed) => {
            if let Some(execution) = ruled(cx, id, |ledger, execution| ledger.may_resolve(execution, executed))? {
                if (!executed || execution.position.is_none()) && reconciler.may_find_payments(cx) {
                    return Err(STILL_READING.into());
                }
                if let (Order::Resolve(..), Some(why)) = (order, cx.ledger.contradiction(execution, executed)) {
                    return Err(format!("{CONTRADICTED}{why}"));
                }
                reconciler::attribute(cx, execution, executed, out);
                out.record_execution(id, ExecutionFact::Resolved { executed, by });
            }
        }
        Order::ReplacePending => {
            if reconciler.replace_pending(cx, out) {
                out.record_lane(LaneFact::PendingReplaced { by });
            }
        }
        Order::Pause if let Some((_, first)) = &cx.ledger.lane.pause => {
            if *cx.ledger.lane.paused_again.as_ref().unwrap_or(first) != by.did("paused it") {
                out.record_lane(LaneFact::PausedAgain { by });
            }
        }
        Order::Pause => {
            let detail = by.did("paused it");
            out.record_lane(LaneFact::Paused { cause: PauseCause::Operator, detail, by: Some(by) });
        }
        Order::HistoryScan(_) if cx.chain.account.is_none() => {
            return Err("no provider has answered yet; try again".into());
        }
        Order::HistoryScan(since_height) => reconciler::scan_history_back_to(cx, since_height, out),
        Order::WaiveHistoryScan if cx.ledger.lane.history_scan.is_none() => {}
        Order::WaiveHistoryScan => out.record_lane(LaneFact::HistoryScanWaived { by }),
        Order::Refresh => refresh::soon(cx, out),
        Order::Unpause { dismiss, dismiss_all, keep_marked } => {
            let is_dismissed = |outside: &OutsideTx| {
                dismiss.contains(&outside.tx) || (dismiss_all && !(keep_marked && outside.tag().is_some()))
            };
            unpause(cx, reconciler, is_dismissed, by, out)?;
        }
    }
    Ok(())
}

/// The execution, if the decision is allowed and has not been made already.
fn ruled(
    cx: &Context,
    id: ExecutionId,
    rule: impl Fn(&Ledger, &Execution) -> Ruling,
) -> Result<Option<&Execution>, &'static str> {
    let execution = cx.ledger.execution(id).ok_or("it has already settled")?;
    Ok((rule(&cx.ledger, execution)? == Needed::Yes).then_some(execution))
}

fn cancel(cx: &Context, reconciler: &Reconciler, id: ExecutionId, by: Decider, out: &mut Output) -> Answer {
    if ruled(cx, id, Ledger::may_cancel)?.is_none() {
        return Ok(());
    }
    let detail = by.did("cancelled it");
    give_up(cx, reconciler, GiveUp { id, reason: Reason::Requested, detail, by: Some(by) }, out)
}

fn awaiting_approval<'a>(cx: &'a Context, ids: &[ExecutionId]) -> Result<Vec<&'a Execution>, &'static str> {
    let awaiting = |id: &ExecutionId| cx.ledger.execution(*id).filter(|execution| execution.awaits_approval());
    ids.iter().map(awaiting).collect::<Option<_>>().ok_or(DECIDED_SINCE)
}

fn approve(cx: &Context, expiry: &Expiry, executions: &[&Execution], by: &Decider, out: &mut Output) -> Answer {
    for execution in executions {
        require_another_key(execution, by)?;
        // Such work is not given up while the journal is in doubt, so it can still look alive.
        if let Some((_, why)) = expiry.reason_to_stop(cx, execution) {
            return Err(why.into());
        }
    }
    for execution in executions {
        out.record_execution(execution.intent.id, ExecutionFact::Approved { by: by.clone() });
    }
    Ok(())
}

/// One that may have been paid does not keep the others waiting.
fn reject(cx: &Context, reconciler: &Reconciler, executions: &[&Execution], by: &Decider, out: &mut Output) -> Answer {
    executions.iter().try_for_each(|execution| require_another_key(execution, by))?;
    let mut answer = Ok(());
    for execution in executions {
        let (id, detail) = (execution.intent.id, by.did("rejected it"));
        answer = answer.and(give_up(
            cx,
            reconciler,
            GiveUp { id, reason: Reason::Rejected, detail, by: Some(by.clone()) },
            out,
        ));
    }
    answer
}

fn require_another_key(execution: &Execution, by: &Decider) -> Result<(), &'static str> {
    if by.credential == execution.intent.permission.credential { Err("it is this key's own work") } else { Ok(()) }
}

fn give_up(cx: &Context, reconciler: &Reconciler, give_up: GiveUp, out: &mut Output) -> Answer {
    match reconciler.give_up(cx, give_up, out) {
        GivenUp::Yes => Ok(()),
        GivenUp::MayHaveBeenPaid => Err(MAY_HAVE_BEEN_PAID.into()),
        GivenUp::NotYet => Err(STILL_READING.into()),
    }
}

fn bump(cx: &Context, id: ExecutionId, cap: Option<u64>, rate: Option<u64>, by: &Decider, out: &mut Output) -> Answer {
    let Some(execution) = ruled(cx, id, Ledger::may_bump)? else { return Ok(()) };
    if cap.is_some_and(|cap| cap <= cx.rules.fee_cap) {
        let cap = cx.rules.notation.price(cx.rules.fee_cap);
        return Err(format!("maxFee must be above the chain's configured fee cap of {cap}"));
    }
    let cap = cap.unwrap_or(cx.rules.bumped_cap());
    let slot = cx.ledger.slot_of(execution);
    if let Some((slot, rate)) = slot.zip(rate).filter(|(slot, rate)| slot.asked_rate != Some(*rate)) {
        let offered = slot.attempts.iter().map(|attempt| attempt.terms.price.max).max().max(slot.asked_rate);
        if let Some(offered) = offered.filter(|offered| rate <= *offered) {
            return Err(format!("feeRate must be above the {} that it offers now", cx.rules.notation.price(offered)));
        }
    }
    if slot.is_none() {
        let (earlier_cap, earlier_rate) = execution.bumped.as_deref().copied().unwrap_or_default();
        let bumped = (cap.max(earlier_cap), rate.or(earlier_rate));
        if execution.bumped.as_deref() != Some(&bumped) {
            out.record_execution(id, ExecutionFact::Bumped { cap: bumped.0, rate: bumped.1, by: by.clone() });
        }
    }
    // Where slots are mined in order, it can go no sooner than those before it.
    let last = execution.position.unwrap_or(Position::MAX);
    let first = if cx.model.is_ordered() { 0 } else { last };
    let is_raised = |slot: &&Slot| {
        !slot.is_spent() && slot.doubt.is_none() && (slot.raised_cap < Some(cap) || slot.asked_rate < rate)
    };
    for slot in cx.ledger.slots_in(first..=last).filter(is_raised) {
        out.record_slot(slot.position, SlotFact::CapRaised { cap, rate, by: by.clone() });
    }
    Ok(())
}

fn unpause(
    cx: &Context,
    reconciler: &Reconciler,
    is_dismissed: impl Fn(&OutsideTx) -> bool,
    by: Decider,
    out: &mut Output,
) -> Answer {
    if cx.ledger.lane.is_paused_behind_chain() && !reconciler.has_compared() {
        return Err(
            "the wallet has not yet compared its journal with the chain; try again once a provider answers".into()
        );
    }
    let lane = &cx.ledger.lane;
    let txs: Vec<TxId> =
        lane.unexplained.open().filter(|outside| is_dismissed(outside)).map(|outside| outside.tx).collect();
    if !txs.is_empty() {
        out.record_lane(LaneFact::Dismissed { txs, by: by.clone() });
    }
    if lane.pause.is_some() {
        if matches!(lane.pause, Some((PauseCause::TagSecretChanged, _))) {
            reconciler::accept_tag_secret(cx, out);
        }
        out.record_lane(LaneFact::Unpaused { by });
    }
    Ok(())
}
