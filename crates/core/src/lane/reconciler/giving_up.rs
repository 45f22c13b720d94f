//! Gives work up, but only once "unsent" is known to mean "not paid".

use super::{Gate, Reconciler, check_if_paid_before, held_cancels, may_yet_be_paid};
use crate::entry::{ExecutionFact, SlotFact};
use crate::intent::NATIVE;
use crate::lane::context::{Context, GiveUp, Output};
use crate::lane::timers::Timer;
use crate::model::Binding;
use crate::states::Wait;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::lane) enum GivenUp {
    Yes,
    /// It is uncertain instead.
    MayHaveBeenPaid,
    /// "Unsent" is not yet known to mean "not paid", so calling it failed would be a guess.
    NotYet,
}

impl Reconciler {
    /// Abandons work that has no slot, and races a cancel against work that has one.
    pub fn give_up(&self, cx: &Context, GiveUp { id, reason, detail, by }: GiveUp, out: &mut Output) -> GivenUp {
        match cx.ledger.execution(id).and_then(|execution| execution.position) {
            Some(position) => out.record_slot(position, SlotFact::CancelWanted { reason, detail, by }),
            None if !self.has_compared() || cx.ledger.lane.history_scan.is_some() => return GivenUp::NotYet,
            None if self.claims.is_open(cx) || self.claims.pooled().is_some() => return self.put_off(cx, out),
            None if check_if_paid_before(cx, id, out) => return GivenUp::MayHaveBeenPaid,
            None if self.may_be_unread(cx) || cx.ledger.execution(id).is_some_and(|one| may_yet_be_paid(cx, one)) => {
                if by.is_none() {
                    self.test_claim(cx, id, out);
                    return self.put_off(cx, out);
                }
                // This can last, and work that someone has cancelled must not be sent meanwhile.
                held_cancels::hold(id, out);
                return GivenUp::MayHaveBeenPaid;
            }
            None => out.record_execution(id, ExecutionFact::Abandoned { reason, detail, by }),
        }
        GivenUp::Yes
    }

    /// Work cannot fail while a claim stands, and only a mined slot refutes one. So a no-op goes in that work's place.
    fn test_claim(&self, cx: &Context, id: crate::ExecutionId, out: &mut Output) {
        let Some(execution) = cx.ledger.execution(id).filter(|_| self.claims.is_untested(cx)) else { return };
        // A no-op that the wallet cannot pay for would outlast the claim.
        let can_pay = cx.chain.balances.get(NATIVE).is_none_or(|held| held >= execution.observed().1.fee);
        match can_pay.then(|| self.gate(cx, None, None, out)) {
            Some(Gate::Open(mut permit)) => permit.bind(Binding::default(), out),
            None if execution.waiting.is_none() => out.note_wait(execution, Wait::Nonce),
            _ => {}
        }
    }

    fn put_off(&self, cx: &Context, out: &mut Output) -> GivenUp {
        if self.held_since.is_none() {
            out.wake_by(Timer::Reconcile, cx.after(cx.pace().recheck));
        }
        GivenUp::NotYet
    }
}
