//! A node that has only just stalled looks current, and may hide what a journal has lost. So after a start, the first
//! slot goes alone until a node has taken it, and on a steady chain until the head has moved.
//!
//! It owns both of those. The reconciler calls `begin` once it has compared, and then `on_fact` and `after_answer`.

use crate::Position;
use crate::entry::SlotFact;
use crate::lane::context::{Context, Output};
use crate::lane::timers::Timer;
use crate::port::{Rejection, Topic};
use crate::rules::SECOND;
use crate::time::Instant;

#[derive(Clone, Debug, Default)]
pub(super) struct Trial {
    first_slot: FirstSlot,
    /// The head at the comparison, until a higher one has been seen.
    head: Option<u64>,
    /// A stalled node soon makes the chain look unsteady, which must not end the wait.
    was_steady: bool,
}

#[derive(Clone, Copy, Debug, Default)]
enum FirstSlot {
    Unbound,
    /// No node has answered. Until then, the wait is too short to be worth a word.
    Out(Position, Instant),
    Refused(Position),
    #[default]
    Answered,
}

impl Trial {
    pub fn begin(&mut self, cx: &Context, height: u64) {
        if cx.model.is_ordered() {
            self.first_slot = FirstSlot::Unbound;
            self.head = Some(height);
            self.was_steady = cx.chain.conditions.steady;
        }
    }

    /// Whether the next slot has to go alone.
    pub fn is_due(&self) -> bool {
        matches!(self.first_slot, FirstSlot::Unbound)
    }

    pub fn is_out(&self, cx: &Context) -> bool {
        matches!(self.first_slot, FirstSlot::Out(_, until) if cx.now.instant < until)
    }

    /// A lost reply may have said that its position is taken.
    pub fn is_unanswered(&self) -> bool {
        matches!(self.first_slot, FirstSlot::Out(..))
    }

    pub fn awaits_a_block(&self, cx: &Context) -> bool {
        self.head.is_some() && (self.was_steady || cx.chain.conditions.steady)
    }

    /// Says whether a node has found the slot's position taken.
    pub fn on_fact(&mut self, cx: &Context, position: Position, fact: &SlotFact, out: &mut Output) -> bool {
        match (self.first_slot, fact) {
            (FirstSlot::Unbound, SlotFact::Bound { .. }) => {
                let until = cx.after(if cx.chain.conditions.limited { 15 * SECOND } else { 3 * SECOND });
                self.first_slot = FirstSlot::Out(position, until);
                out.wake_by(Timer::Queue, until);
            }
            (FirstSlot::Out(first, _) | FirstSlot::Refused(first), SlotFact::Refused { rejection, .. })
                if first == position =>
            {
                self.first_slot = FirstSlot::Refused(first);
                return matches!(rejection, Rejection::SlotUsed | Rejection::ReplacementUnderpriced);
            }
            (
                FirstSlot::Out(first, _) | FirstSlot::Refused(first),
                SlotFact::Acknowledged { .. } | SlotFact::Mined { .. } | SlotFact::Final,
            ) if first == position => {
                self.first_slot = FirstSlot::Answered;
            }
            _ => {}
        }
        false
    }

    pub fn after_answer(&mut self, cx: &Context, topic: &Topic, out: &mut Output) {
        self.was_steady |= cx.chain.conditions.steady;
        if self.head.take_if(|head| cx.chain.head > *head).is_some() {
            // The node may have caught up since the nonce was read.
            let asked_at = |topic| cx.chain.last(topic).map(|reading| reading.asked_at);
            if asked_at(&Topic::OutsideUse).is_some_and(|at| Some(at) < asked_at(topic)) {
                out.needs_afresh.push(Topic::OutsideUse);
            }
        }
    }
}
