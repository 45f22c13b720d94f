//! When work is given up for its age.

use crate::ledger::Execution;
use crate::rules::{DAY, Rules, SECOND, SlotKind};
use crate::states::Outcome;
use crate::{Intent, Ledger, Millis, Slot, State, Status, Wait};

const APPROVAL_LIFETIME: Millis = 7 * DAY;

/// How far work has come, for what that does to its deadline.
#[derive(Clone, Copy)]
enum Stage {
    AwaitingApproval,
    Unsent { since: Millis },
    Bound,
}

impl Execution {
    /// When it is given up if it has not moved on, and why.
    pub fn expiry(&self, rules: &Rules) -> Option<(Millis, &'static str)> {
        let stage = match self.position {
            Some(_) => Stage::Bound,
            None if self.awaits_approval() => Stage::AwaitingApproval,
            None => Stage::Unsent { since: self.ready_since() },
        };
        expiry(&self.intent, stage, rules)
    }
}

impl Ledger {
    /// Whether an expiry or a lost permission would abandon it or, where `cancels_slots`, cancel it.
    pub fn can_be_stopped(&self, execution: &Execution, cancels_slots: bool) -> bool {
        // A success that a reorg took back was delivered as far as its caller knows, so it is driven again.
        let can_cancel = |slot: &Slot| {
            !slot.is_token_batch()
                && slot.spend.is_none()
                && slot.doubt.is_none()
                && slot.cancel.is_none()
                && slot.reported != Some(Outcome::Confirmed)
        };
        let is_open = execution.end.is_none() && execution.matched.is_none();
        execution.is_unsent() || (is_open && cancels_slots && self.slot_of(execution).is_some_and(can_cancel))
    }
}

impl Status {
    /// The same time, for work that an expiry can still stop.
    pub fn expiry(&self, rules: &Rules) -> Option<Millis> {
        let is_beyond_expiry = !matches!(rules.slots, SlotKind::Sequence)
            || matches!(self.waiting_for, Some(Wait::Confirmations | Wait::Receipt | Wait::Evidence));
        let stage = match self.state {
            State::AwaitingApproval => Stage::AwaitingApproval,
            State::DecidedUnsent => {
                Stage::Unsent { since: self.approved.as_ref().map_or(self.intent.created_at, |(at, _)| *at) }
            }
            State::SubmissionPrepared | State::SentUnmined if !is_beyond_expiry => Stage::Bound,
            _ => return None,
        };
        expiry(&self.intent, stage, rules).map(|(at, _)| at)
    }
}

fn expiry(intent: &Intent, stage: Stage, rules: &Rules) -> Option<(Millis, &'static str)> {
    let named = intent.expires_at.map(|at| (at, "it reached its expiresAt"));
    match stage {
        Stage::Bound => named,
        Stage::AwaitingApproval => {
            let at = intent.expires_at.unwrap_or(intent.created_at.saturating_add(APPROVAL_LIFETIME));
            Some((at, "nobody approved it in time"))
        }
        Stage::Unsent { since } => {
            let may_be_saved_up = intent.permission.capped && intent.counts_from_acceptance;
            let too_late = "it could not be sent in the time that unsent work is given";
            // A sheet is accepted whole, and its later rows must not expire for waiting their turn.
            let turn = intent.line.map_or(0, |line| Millis::from(line) * SECOND);
            let lifetime = lifetime(rules.unsent_lifetime.saturating_add(turn), intent.expires_at, may_be_saved_up);
            lifetime.map(|time| (since.saturating_add(time), too_late)).into_iter().chain(named).min()
        }
    }
}

/// Work that counts against a cap from its acceptance could be saved up, if it could wait for over a day.
fn lifetime(configured: Millis, expires_at: Option<Millis>, may_be_saved_up: bool) -> Option<Millis> {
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
        assert_eq!(lifetime(HOUR, Some(Millis::MAX), true), Some(DAY));
        assert_eq!(lifetime(HOUR, Some(Millis::MAX), false), None);
        assert_eq!(lifetime(HOUR, None, true), Some(HOUR));
    }
}
