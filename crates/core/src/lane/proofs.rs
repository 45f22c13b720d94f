//! Settles work by a transaction that is not in its own slot, and watches that transaction's block until it is final.
//!
//! These are pure functions of the ledger and one answer.

use std::sync::Arc;

use super::context::{Context, Output};
use crate::entry::ExecutionFact;
use crate::intent::Intent;
use crate::ledger::{End, Execution, Ledger};
use crate::port::{BlockRef, GuardEvents, ProviderTip};
use crate::quorum::{Canon, canon};
use crate::slot::{Slot, WorkDone};
use crate::states::State;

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

/// The executions that rest on a guard's event whose block is not final yet.
pub(super) fn unfinal_blocks(ledger: &Ledger) -> impl Iterator<Item = (&Execution, BlockRef)> {
    ledger.executions().filter_map(|execution| match execution.ending()? {
        End::Guarded { block, is_final: false, .. } => Some((execution, *block)),
        _ => None,
    })
}

pub(super) fn recheck(cx: &Context, tips: &[ProviderTip], out: &mut Output) {
    for (execution, block) in unfinal_blocks(&cx.ledger) {
        let id = execution.intent.id;
        match canon(tips, block) {
            Canon::Canonical { is_final: true, .. } => out.record_execution(id, ExecutionFact::GuardFinal),
            Canon::Orphaned => out.record_execution(id, ExecutionFact::GuardOrphaned),
            _ => {}
        }
    }
}
