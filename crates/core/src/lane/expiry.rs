//! Finds the work that may no longer be sent, because it has expired or lost its permission.
//!
//! It owns the revoked credentials. `revoke`, `on_admitted` and `on_fact` set its timer, and `sweep` runs when that
//! fires. The queue also asks `reason_to_stop` just before it binds, since the wall clock may have jumped.

use std::collections::BTreeSet;

use super::context::{Context, Output};
use super::timers::Timer;
use crate::Millis;
use crate::entry::{Fact, SlotFact};
use crate::intent::ExecutionId;
use crate::ledger::Execution;
use crate::rules::{DAY, MINUTE, SECOND};
use crate::slot::Slot;
use crate::states::{Outcome, Reason};

/// Deadlines are on the wall clock and timers are not, so a jump of the wall clock is noticed after this long.
const LONGEST_SLEEP: Millis = MINUTE;

#[derive(Clone, Debug, Default)]
pub(super) struct Expiry {
    revoked: BTreeSet<String>,
}

impl Expiry {
    pub fn revoke(&mut self, cx: &Context, credential: String, out: &mut Output) {
        if self.revoked.insert(credential) {
            out.wake_by(Timer::Expiry, cx.now.instant);
        }
    }

    pub fn on_admitted(&self, cx: &Context, id: ExecutionId, out: &mut Output) {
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
        let may_be_saved_up = intent.permission.capped && intent.counts_from_acceptance;
        let lifetime = unsent_lifetime(cx.rules.unsent_lifetime, intent.expires_at, may_be_saved_up);
        let unsent =
            lifetime.filter(|_| execution.position.is_none()).map(|time| intent.created_at.saturating_add(time));
        unsent
            .map(|at| (at, Reason::Expired, "it could not be sent in the time that unsent work is given"))
            .into_iter()
            .chain(intent.expires_at.map(|at| (at, Reason::Expired, "it reached its expiresAt")))
            .chain(intent.permission.until.map(|at| (at, Reason::PermissionLost, "its credential expired")))
            .min()
    }
}

/// Whether an expiry or a lost permission would abandon or cancel it.
pub(super) fn can_be_stopped(cx: &Context, execution: &Execution) -> bool {
    // A success that a reorg took back was delivered as far as its caller knows, so it is driven again.
    let can_cancel = |slot: &Slot| {
        slot.spend.is_none()
            && slot.doubt.is_none()
            && slot.cancel.is_none()
            && slot.reported != Some(Outcome::Confirmed)
    };
    execution.is_unsent()
        || (execution.end.is_none()
            && execution.matched.is_none()
            && cx.model.cancels_on_expiry()
            && cx.ledger.slot_of(execution).is_some_and(can_cancel))
}

fn wake_at_wall_time(cx: &Context, at: Millis, out: &mut Output) {
    out.wake_by(Timer::Expiry, cx.after(at.saturating_sub(cx.now.wall).min(LONGEST_SLEEP)));
}

/// Work that counts against a cap from its acceptance could be saved up, if it could wait for over a day.
fn unsent_lifetime(configured: Millis, expires_at: Option<Millis>, may_be_saved_up: bool) -> Option<Millis> {
    match expires_at {
        None => Some(configured),
        Some(_) => may_be_saved_up.then_some(configured.max(DAY)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::HOUR;

    #[test]
    fn a_far_expiry_does_not_let_work_be_saved_up() {
        assert_eq!(unsent_lifetime(HOUR, Some(Millis::MAX), true), Some(DAY));
        assert_eq!(unsent_lifetime(HOUR, Some(Millis::MAX), false), None);
        assert_eq!(unsent_lifetime(HOUR, None, true), Some(HOUR));
    }
}
