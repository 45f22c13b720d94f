//! Work that may no longer be sent: it has expired, or lost its permission.

use super::Lane;
use crate::Millis;
use crate::entry::{ExecutionFact, SlotFact};
use crate::intent::{ExecutionId, Permission};
use crate::ledger::Execution;
use crate::rules::DAY;
use crate::slot::Slot;
use crate::words::{Decider, Outcome, Reason};

#[derive(Clone, Debug, Default)]
pub(super) struct Lapses {
    pub due: bool,
    pub next_at: Option<Millis>,
}

impl Lane {
    pub(super) fn lapse(&mut self) {
        if !std::mem::take(&mut self.lapses.due) {
            return;
        }
        let behind = self.is_paused_behind_chain();
        let (mut lapsed, mut suspect, mut next_at) = (Vec::new(), Vec::new(), None::<Millis>);
        for execution in self.ledger.executions().filter(|execution| self.can_lapse(execution)) {
            match self.lapse_of(execution) {
                _ if behind && execution.is_unsent() => suspect.push(execution.intent.id),
                Some((reason, detail)) => lapsed.push((execution.intent.id, reason, detail)),
                None => next_at = next_at.into_iter().chain(self.deadline(execution).map(|(at, ..)| at)).min(),
            }
        }
        self.lapses.next_at = next_at;
        for id in suspect {
            self.doubt_if_paid_before(id);
        }
        for (id, reason, detail) in lapsed {
            self.give_up(id, reason, detail.into(), None);
        }
    }

    pub(super) fn can_lapse(&self, execution: &Execution) -> bool {
        let cancellable = |slot: &Slot| {
            // A success that a reorg took back was delivered as far as its caller knows, so it is driven again.
            slot.spend.is_none()
                && slot.doubt.is_none()
                && slot.cancel.is_none()
                && slot.reported != Some(Outcome::Confirmed)
        };
        execution.is_unsent()
            || (execution.end.is_none()
                && self.model.cancels_on_lapse()
                && self.ledger.slot_of(execution).is_some_and(cancellable))
    }

    fn deadline(&self, execution: &Execution) -> Option<(Millis, Reason, &'static str)> {
        let intent = &execution.intent;
        let lifetime = unsent_lifetime(self.rules.unsent_lifetime, intent.expires_at, &intent.permission);
        let unsent =
            lifetime.filter(|_| execution.position.is_none()).map(|time| intent.created_at.saturating_add(time));
        unsent
            .map(|at| (at, Reason::Expired, "it could not be sent in the time that unsent work is given"))
            .into_iter()
            .chain(intent.expires_at.map(|at| (at, Reason::Expired, "it reached its expiresAt")))
            .chain(intent.permission.until.map(|at| (at, Reason::PermissionLost, "its credential expired")))
            .min()
    }

    pub(super) fn lapse_of(&self, execution: &Execution) -> Option<(Reason, &'static str)> {
        if self.revoked.contains(&execution.intent.permission.credential) {
            return Some((Reason::PermissionLost, "its credential was revoked"));
        }
        self.deadline(execution).filter(|(at, ..)| self.now >= *at).map(|(_, reason, detail)| (reason, detail))
    }

    /// Whether "unsent" is known to mean "not paid". Until it is, calling such work failed would be a guess.
    pub(super) fn trusts_journal(&self) -> bool {
        self.compared.is_some() && self.ledger.lane.survey.is_none()
    }

    /// Abandons work that has no slot, and races a cancel against work that has one.
    pub(super) fn give_up(&mut self, id: ExecutionId, reason: Reason, detail: String, by: Option<Decider>) {
        match self.ledger.execution(id).and_then(|execution| execution.position) {
            Some(position) => {
                self.record_slot(position, SlotFact::CancelWanted { reason, detail, by });
                self.hints.remove(&position);
                self.flight.to_sign.insert(position);
            }
            None if !self.trusts_journal() || self.doubt_if_paid_before(id) => {}
            None => self.record_execution(id, ExecutionFact::Abandoned { reason, detail, by }),
        }
        self.report.summary_due = true;
    }
}

/// Work counts against a cap for a day. If it could wait for longer, many days' caps could be saved up and sent at once.
fn unsent_lifetime(configured: Millis, expires_at: Option<Millis>, permission: &Permission) -> Option<Millis> {
    match expires_at {
        None => Some(configured),
        Some(_) => permission.capped.then_some(configured.max(DAY)),
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::rules::HOUR;

    #[test]
    fn a_far_expiry_does_not_keep_capped_work_waiting_past_its_day() {
        let (uncapped, capped) = (Permission::default(), Permission { capped: true, ..Permission::default() });
        assert_eq!(unsent_lifetime(HOUR, Some(Millis::MAX), &capped), Some(DAY));
        assert_eq!(unsent_lifetime(HOUR, Some(Millis::MAX), &uncapped), None);
        assert_eq!(unsent_lifetime(HOUR, None, &capped), Some(HOUR));
    }
}
