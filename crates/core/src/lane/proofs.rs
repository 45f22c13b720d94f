//! Settles work by a transaction that is not in its own slot, and watches that transaction's block until it is final.
//!
//! That is a guard's event, or an outside transaction that has the work's tag. These functions own nothing.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::context::{Context, Output};
use super::reconciler;
use super::timers::Timer;
use crate::entry::{ExecutionFact, Fact, Match};
use crate::intent::Intent;
use crate::ledger::{End, Execution, Ledger};
use crate::port::{
    BlockRef, Finding, GuardEvents, ProviderTip, Purpose, Spend, SpendersQuery, Spends, Topic, Verdict, Watched,
};
use crate::quorum::{Canon, canon};
use crate::slot::{Slot, WorkDone};
use crate::states::{Outcome, Reason, State};
use crate::{Position, TxId};

/// The rest wait for the next query.
const MAX_MATCHES_A_QUERY: usize = 4_096;

/// The intents that a guard's event could settle.
pub(super) fn uncertain_guarded(ledger: &Ledger) -> Vec<Arc<Intent>> {
    let is_wanted =
        |execution: &&Execution| execution.intent.action.guard.is_some() && ledger.state(execution) == State::Uncertain;
    ledger.executions().filter(is_wanted).map(|execution| execution.intent.clone()).collect()
}

pub(super) fn weigh_guard_events(cx: &Context, events: &GuardEvents, out: &mut Output) {
    for &(id, tx, block) in &events.found {
        let is_uncertain = cx.ledger.execution(id).is_some_and(|one| cx.ledger.state(one) == State::Uncertain);
        // The event says that the call ran. A receipt that has been read knows more: it may lack another effect.
        let fell_short = |slot: &Slot| {
            slot.spender().is_some_and(|spend| spend.tx == tx)
                && slot.receipt().is_some()
                && cx.ledger.members(slot).any(|member| member.work_done(slot) != Some(WorkDone::Yes))
        };
        let is_deep =
            matches!(canon(&events.tips, block), Canon::Canonical { depth, .. } if depth >= cx.rules.confirmations);
        if is_uncertain && is_deep && !cx.ledger.slots().any(fell_short) {
            out.record_execution(id, ExecutionFact::GuardSeen { tx, block });
        }
    }
}

pub(super) fn on_fact(fact: &Fact, out: &mut Output) {
    if matches!(fact, Fact::Execution(_, ExecutionFact::Matched { .. } | ExecutionFact::RecoveryOrphaned)) {
        out.need(Topic::Matches);
    }
}

fn open_matches(ledger: &Ledger) -> impl Iterator<Item = (&Execution, &Match)> {
    ledger.executions().filter_map(|execution| Some((execution, execution.open_match()?)))
}

impl Match {
    /// It is looked for as the only attempt of a slot would be.
    pub fn watched(&self, intent: &Arc<Intent>) -> Watched {
        Watched {
            position: self.position,
            intents: vec![intent.clone()],
            places: self.place.into_iter().collect(),
            attempts: vec![(self.tx, self.purpose)],
            inputs: Vec::new(),
            bound_at: self.height,
            free_at: self.height.saturating_sub(1),
            looks_spent: true,
        }
    }
}

pub(super) fn matches_query(cx: &Context) -> Option<SpendersQuery> {
    // A position is searched once, so a transaction that has been judged gives way to its rivals.
    let is_unjudged = |(execution, _): &(&Execution, &Match)| execution.match_judged_in.is_none();
    let unjudged = open_matches(&cx.ledger).filter(is_unjudged);
    let wanted: BTreeMap<Position, TxId> =
        open_matches(&cx.ledger).chain(unjudged).map(|(_, with)| (with.position, with.tx)).collect();
    let matches = open_matches(&cx.ledger).take(MAX_MATCHES_A_QUERY);
    let matches = matches.filter(|(_, with)| wanted.get(&with.position) == Some(&with.tx));
    let watched = Watched::join_rows(matches.map(|(execution, with)| with.watched(&execution.intent)).collect());
    (!watched.is_empty()).then(|| SpendersQuery { watched, ..SpendersQuery::default() })
}

pub(super) fn ask_again(cx: &Context, out: &mut Output) {
    let waits = cx.ledger.executions().filter(|execution| execution.end.is_none()).filter_map(|one| waited(cx, one));
    if let Some(shortest) = waits.min() {
        out.wake_by(Timer::Matches, cx.after(cx.pace().back_off(shortest)));
    }
}

/// For how long it has been matched.
fn waited(cx: &Context, execution: &Execution) -> Option<crate::Millis> {
    execution.matched.as_deref().map(|(at, _)| cx.now.wall.saturating_sub(*at))
}

/// While a transaction `may_be_unread`, no failure is reported: that transaction may be a retry that paid.
pub(super) fn weigh_matches(cx: &Context, spends: &Spends, may_be_unread: bool, out: &mut Output) {
    let found: BTreeMap<_, _> = spends.found.iter().map(|(position, spend)| (*position, spend)).collect();
    for (execution, with) in open_matches(&cx.ledger).take(MAX_MATCHES_A_QUERY) {
        let tx = cx.model.format_hash(with.tx.as_slice());
        let spend = found.get(&with.position).and_then(|spend| as_read_for(execution, with, spend));
        let spend = spend.as_ref().filter(|one| one.finding != Finding::Unreadable || with.purpose == Purpose::Cancel);
        let is_failure = |spend: &Spend| {
            let verdict = spend.receipt().map(|receipt| &receipt.verdict);
            with.purpose == Purpose::Cancel || verdict.and_then(Verdict::outcome) == Some(Outcome::Reverted)
        };
        match spend.map(|spend| (spend, canon(&spends.tips, spend.block))) {
            Some((spend, _)) if is_failure(spend) && (may_be_unread || cx.ledger.lane.history_scan.is_some()) => {}
            Some((spend, Canon::Canonical { depth, .. })) if depth >= cx.rules.confirmations => {
                weigh_match(cx, execution, with, spend, out);
            }
            Some((_, Canon::Canonical { .. })) => {}
            _ if spends.cut_short || waited(cx, execution) < Some(cx.pace().evidence) => {}
            _ => {
                let evidence = format!("Transaction {tx} has its tag, but no agreed block shows its receipt now.");
                doubt(execution, Reason::PossiblyPaidBefore, evidence, out);
            }
        }
    }
}

/// The spend with this execution's own receipt. None if its row was not among those that were asked about.
fn as_read_for(execution: &Execution, with: &Match, spend: &Spend) -> Option<Spend> {
    let is_payment = spend.tx == with.tx && with.purpose == Purpose::Pay;
    let Some((place, receipt)) = with.place.zip(spend.receipt()).filter(|_| is_payment) else {
        return Some(spend.clone());
    };
    receipt.exceptions.iter().find(|(index, _)| *index == place.index)?;
    let finding = Finding::Receipt(receipt.of_intent(place.index, &execution.intent.action));
    Some(Spend { finding, provider: spend.provider.clone(), ..*spend })
}

fn weigh_match(cx: &Context, execution: &Execution, with: &Match, spend: &Spend, out: &mut Output) {
    let (id, tx) = (execution.intent.id, cx.model.format_hash(with.tx.as_slice()));
    let outcome = match spend.receipt().map(|receipt| &receipt.verdict) {
        _ if spend.tx != with.tx => {
            // A reorg can put a bump in its place. That has the same tag, and is matched once it has been noted.
            if matches!(&spend.finding, Finding::Foreign { envelope: Some(envelope), .. } if envelope.tag.is_some())
                && with.position >= cx.ledger.lane.bound_below
            {
                reconciler::note_spender(cx, spend, &[], out);
            }
            let other = cx.model.format_hash(spend.tx.as_slice());
            Err((
                Reason::PossiblyPaidBefore,
                format!("Transaction {tx} had its tag, and a reorg has put {other} in its place."),
            ))
        }
        _ if with.purpose == Purpose::Cancel => Ok(Outcome::Cancelled),
        Some(Verdict::Success) => Ok(Outcome::Confirmed),
        Some(Verdict::EffectNotObserved(what)) => {
            Err((Reason::EffectNotObserved, format!("Transaction {tx} has its tag: {what}")))
        }
        Some(_) if reconciler::match_next(cx, execution, out) => return,
        // Its own slot may have done the work, so this failure is not the last word.
        Some(_) if execution.position.is_some() => Err((
            Reason::PossiblyPaidBefore,
            format!("Transaction {tx} has its tag, and failed. Check what spent its own slot."),
        )),
        Some(_) if let Some(other) = reconciler::equal_unmarked(cx, execution) => {
            let other = cx.model.format_hash(other.as_slice());
            let evidence =
                format!("Transaction {tx} has its tag, and failed. But {other} has no mark, and did the same action.");
            Err((Reason::PossiblyPaidBefore, evidence))
        }
        Some(_) => Ok(Outcome::Reverted),
        None => return,
    };
    match outcome {
        Ok(outcome) => {
            reconciler::give_the_rest(cx, execution, out);
            out.record_execution(id, ExecutionFact::Recovered { spend: Box::new(spend.clone()), outcome });
        }
        Err((reason, evidence)) => {
            if execution.match_judged_in.as_deref().is_none_or(|(block, _)| *block != spend.block) {
                out.record_execution(id, ExecutionFact::MatchJudged { block: spend.block });
            }
            doubt(execution, reason, evidence, out);
        }
    }
}

fn doubt(execution: &Execution, reason: Reason, evidence: String, out: &mut Output) {
    if execution.doubt.as_ref().is_none_or(|doubt| !doubt.evidence.contains(&evidence)) {
        out.record_execution(execution.intent.id, ExecutionFact::Uncertain { reason, evidence: vec![evidence] });
    }
}

/// The executions that rest on such a transaction, whose block is not final yet.
pub(super) fn unfinal_blocks(ledger: &Ledger) -> impl Iterator<Item = (&Execution, BlockRef)> {
    ledger.executions().filter_map(|execution| match execution.ending() {
        Some(End::Guarded { block, is_final: false, .. }) => Some((execution, *block)),
        Some(End::Recovered { spend, is_final: false, .. }) => Some((execution, spend.block)),
        None if let Some((block, false)) = execution.match_judged_in.as_deref() => Some((execution, *block)),
        _ => None,
    })
}

/// While a transaction `may_be_unread`, no failure becomes final either.
pub(super) fn recheck(cx: &Context, tips: &[ProviderTip], may_be_unread: bool, out: &mut Output) {
    for (execution, block) in unfinal_blocks(&cx.ledger) {
        let id = execution.intent.id;
        let (made_final, orphaned) = match execution.ending() {
            Some(End::Guarded { .. }) => (ExecutionFact::GuardFinal, ExecutionFact::GuardOrphaned),
            _ => (ExecutionFact::RecoveryFinal, ExecutionFact::RecoveryOrphaned),
        };
        let has_failed =
            matches!(execution.ending(), Some(End::Recovered { outcome, .. }) if *outcome != Outcome::Confirmed);
        match canon(tips, block) {
            Canon::Canonical { .. } if has_failed && (may_be_unread || cx.ledger.lane.history_scan.is_some()) => {}
            Canon::Canonical { .. } if reconciler::lost_retry(cx, execution).is_some() => {}
            Canon::Canonical { is_final: true, .. } => out.record_execution(id, made_final),
            Canon::Orphaned => out.record_execution(id, orphaned),
            _ => {}
        }
    }
}
