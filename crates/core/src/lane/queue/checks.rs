//! Repeats simulations that have grown old, and reads the on-chain permissions of unmined work once a block.
//!
//! It owns the one set of checks that is out: `start` or `read_permissions` asks, and `on_results` takes the answer.

use std::collections::BTreeMap;

use crate::entry::ExecutionFact;
use crate::impossible::{Impossible, pair_up};
use crate::intent::{ExecutionId, Observed};
use crate::lane::context::{Context, Output};
use crate::lane::expiry::can_be_stopped;
use crate::lane::timers::Timer;
use crate::ledger::Execution;
use crate::model::Standing;
use crate::port::{Check, Checked};
use crate::rules::SECOND;
use crate::states::{Reason, Wait};
use crate::step::Effect;
use crate::time::Instant;

const MAX_CHECKS: usize = 1_024;
/// Under a rate limit, so few that the first are still fresh when the last are answered.
const MAX_LIMITED_CHECKS: usize = 16;
#[derive(Clone, Debug, Default)]
pub(super) struct Checks {
    out: Vec<Check>,
    /// The work whose last check said "not yet", and when to ask again.
    put_off: BTreeMap<ExecutionId, Instant>,
    permissions_read_at: u64,
}

pub(super) fn is_stale(cx: &Context, execution: &Execution) -> bool {
    let (action, (at, observed)) = (&execution.intent.action, execution.observed());
    if observed.aged || (execution.approved.is_some() && execution.checked.is_none()) {
        return true;
    }
    // A condition can flip with any block. A second's grace lets a check finish on a chain of faster ones.
    let may_have_flipped =
        (action.conditional || action.requires) && Some(cx.chain.head) > cx.chain.credible(observed.block);
    let grace = if execution.checked.is_some() { SECOND } else { 0 };
    cx.now.wall.saturating_sub(at) >= if may_have_flipped { grace } else { cx.pace().stale }
}

impl Checks {
    pub fn are_out(&self) -> bool {
        !self.out.is_empty()
    }

    pub fn put_off_until(&self, id: ExecutionId) -> Option<Instant> {
        self.put_off.get(&id).copied()
    }

    pub fn forget(&mut self, id: ExecutionId) {
        self.put_off.remove(&id);
    }

    /// While other checks are out, these are dropped. The pass that follows their answer finds them again.
    pub fn start(&mut self, cx: &Context, mut checks: Vec<Check>, out: &mut Output) {
        if self.are_out() || checks.is_empty() {
            return;
        }
        // The work that was never asked about comes first, and then what was asked about longest ago.
        checks.sort_by_key(|check| self.put_off_until(check.intent.id));
        checks.truncate(MAX_CHECKS);
        if cx.chain.conditions.limited {
            // Many transfers of a token that is sent in batches are simulated in one call.
            let mut calls = 0;
            checks.retain(|check| {
                calls += usize::from(cx.rules.token_batches.token_of(&check.intent.action).is_none());
                calls <= MAX_LIMITED_CHECKS
            });
        }
        for check in checks.iter_mut().filter(|check| check.not_before == check.intent.observed.block) {
            check.not_before = cx.chain.credible(check.not_before).unwrap_or(cx.chain.head);
        }
        self.out.clone_from(&checks);
        out.effects.push(Effect::Check(checks));
    }

    pub fn read_permissions(&mut self, cx: &Context, out: &mut Output) {
        if self.are_out() || self.permissions_read_at == cx.chain.head {
            return;
        }
        self.permissions_read_at = cx.chain.head;
        let is_unmined = |execution: &&Execution| {
            execution.intent.action.requires
                && cx.ledger.slot_of(execution).is_some_and(|slot| cx.model.standing(slot) != Standing::Spent)
                && can_be_stopped(cx, execution)
        };
        let check = |execution: &Execution| Check {
            intent: execution.intent.clone(),
            requires_only: true,
            not_before: execution.intent.observed.block,
        };
        self.start(cx, cx.ledger.executions().filter(is_unmined).map(check).collect(), out);
    }

    /// Gives the work that has passed.
    pub fn on_results(
        &mut self,
        cx: &Context,
        results: Vec<Checked>,
        out: &mut Output,
    ) -> Result<Vec<ExecutionId>, Impossible> {
        let mut passed = Vec::new();
        for (Check { intent, requires_only, .. }, result) in pair_up("checks", std::mem::take(&mut self.out), results)?
        {
            let is_as_asked =
                |execution: &&Execution| can_be_stopped(cx, execution) && execution.is_unsent() != requires_only;
            let Some(execution) = cx.ledger.execution(intent.id).filter(is_as_asked) else { continue };
            let id = intent.id;
            self.put_off.remove(&id);
            match result {
                Checked::Simulated(observed) => match objection(&observed, requires_only) {
                    Some((reason, detail)) => out.give_up(id, reason, detail),
                    None if requires_only => {}
                    None => {
                        out.record_execution(id, ExecutionFact::Checked { observed: Box::new(observed) });
                        passed.push(id);
                    }
                },
                _ if requires_only => {}
                Checked::Reverts(why) => out.give_up(id, Reason::SimulationReverted, why),
                Checked::NotYet => {
                    let until = cx.after(cx.pace().back_off(cx.now.wall.saturating_sub(execution.ready_since())));
                    self.put_off.insert(id, until);
                    out.wake_by(Timer::Queue, until);
                    out.note_wait(execution, Wait::Provider);
                }
            }
        }
        Ok(passed)
    }
}

/// Why work that was simulated like this may not be sent.
fn objection(observed: &Observed, requires_only: bool) -> Option<(Reason, String)> {
    if let Some(lost) = observed.requires.iter().find(|reading| !reading.met) {
        return Some((Reason::PermissionLost, lost.to_string()));
    }
    if requires_only {
        return None;
    }
    let unmet = observed.condition.as_ref().filter(|reading| !reading.met)?;
    Some((Reason::ConditionNotMet, unmet.to_string()))
}
