//! Finds the work that may no longer be sent, because it has expired or lost its permission.
//!
//! It owns the revoked and changed credentials. `revoke` and the `on_` methods set its timer, and `sweep` runs when that
//! fires. The queue and an approval also ask `reason_to_stop`, since the wall clock may have jumped.

use std::collections::{BTreeMap, BTreeSet};

use super::context::{Context, Output};
use super::timers::Timer;
use crate::Millis;
use crate::entry::{Fact, SlotFact};
use crate::intent::ExecutionId;
use crate::ledger::Execution;
use crate::rules::{MINUTE, SECOND};
use crate::states::Reason;

/// Deadlines are on the wall clock and timers are not, so a jump of the wall clock is noticed after this long.
const LONGEST_SLEEP: Millis = MINUTE;

#[derive(Clone, Debug, Default)]
pub(super) struct Expiry {
    revoked: BTreeSet<String>,
    /// When each changed credential expires. That replaces what its intents recorded.
    changed: BTreeMap<String, Option<Millis>>,
}

impl Expiry {
    pub fn revoke(&mut self, cx: &Context, credential: String, out: &mut Output) {
        if self.revoked.insert(credential) {
            out.wake_by(Timer::Expiry, cx.now.instant);
        }
    }

    pub fn on_key_changed(&mut self, cx: &Context, credential: String, until: Option<Millis>, out: &mut Output) {
        if self.changed.insert(credential, until) != Some(until) {
            out.wake_by(Timer::Expiry, cx.now.instant);
        }
    }

    pub fn on_queued(&self, cx: &Context, id: ExecutionId, out: &mut Output) {
        if let Some((at, ..)) = cx.ledger.execution(id).and_then(|execution| self.deadline(cx, execution)) {
            wake_at_wall_time(cx, at, out);
        }
    }

    /// These facts can put work that was out of expiry's reach back into it.
    pub fn on_fact(cx: &Context, fact: &Fact, out: &mut Output) {
        if matches!(fact, Fact::Slot(_, SlotFact::Resumed { .. } | SlotFact::Orphaned { .. })) {
            out.wake_by(Timer::Expiry, cx.now.instant);
        }
    }

    pub fn sweep(&self, cx: &Context, out: &mut Output) {
        let mut next: Option<Millis> = None;
        for execution in cx.ledger.executions().filter(|execution| can_be_stopped(cx, execution)) {
            let Some((mut at, reason, detail)) = self.deadline(cx, execution) else { continue };
            if at <= cx.now.wall {
                out.give_up(execution.intent.id, reason, detail);
                // It cannot be given up while the journal is in doubt.
                at = cx.now.wall.saturating_add(SECOND);
            }
            next = Some(next.map_or(at, |next| next.min(at)));
        }
        if let Some(at) = next {
            wake_at_wall_time(cx, at, out);
        }
    }

    pub fn reason_to_stop(&self, cx: &Context, execution: &Execution) -> Option<(Reason, &'static str)> {
        let (at, reason, detail) = self.deadline(cx, execution)?;
        (at <= cx.now.wall).then_some((reason, detail))
    }

    fn deadline(&self, cx: &Context, execution: &Execution) -> Option<(Millis, Reason, &'static str)> {
        let intent = &execution.intent;
        if self.revoked.contains(&intent.permission.credential) {
            return Some((0, Reason::PermissionLost, "its credential was revoked"));
        }
        let until = self.changed.get(&intent.permission.credential).copied().unwrap_or(intent.permission.until);
        let expiry = execution.expiry(&cx.rules).map(|(at, detail)| (at, Reason::Expired, detail));
        expiry.into_iter().chain(until.map(|at| (at, Reason::PermissionLost, "its credential expired"))).min()
    }
}

/// Whether an expiry or a lost permission would abandon or cancel it.
pub(super) fn can_be_stopped(cx: &Context, execution: &Execution) -> bool {
    cx.ledger.can_be_stopped(execution, cx.model.cancels_on_expiry())
}

fn wake_at_wall_time(cx: &Context, at: Millis, out: &mut Output) {
    out.wake_by(Timer::Expiry, cx.after(at.saturating_sub(cx.now.wall).min(LONGEST_SLEEP)));
}
