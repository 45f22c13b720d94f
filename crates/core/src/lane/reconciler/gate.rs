//! Whether a slot may be bound now. Nothing else can make a [`Permit`].

use super::{Comparison, Reconciler, gaps};
use crate::Position;
use crate::entry::SlotFact;
use crate::intent::NATIVE;
use crate::lane::chain_view::Readiness;
use crate::lane::context::{Context, Output};
use crate::lane::timers::Timer;
use crate::model::{Binding, Delivery};
use crate::port::Topic;
use crate::slot::Slot;
use crate::states::Wait;
use crate::time::Instant;

/// Shows that the journal explained the chain a moment ago.
#[derive(Debug)]
pub(in crate::lane) struct Permit {
    next: Position,
    height: u64,
    is_probe: bool,
}

#[derive(Debug)]
pub(in crate::lane) enum Gate {
    Open(Permit),
    /// The facts that binding needs are being read.
    Reading,
    Closed(Wait),
}

impl Permit {
    /// How many of this many intents it is for.
    pub fn limit(&self, room: usize) -> usize {
        if self.is_probe { room.min(1) } else { room }
    }

    pub fn is_probe(&self) -> bool {
        self.is_probe
    }

    pub fn is_for(&self, position: Position) -> bool {
        self.next == position
    }

    pub fn bind(&mut self, Binding { intents, inputs, shares }: Binding, out: &mut Output) {
        out.record_slot(self.next, SlotFact::Bound { intents, inputs, height: self.height });
        if !shares.is_empty() {
            out.record_slot(self.next, SlotFact::Reserved { shares });
        }
        self.next = self.next.saturating_add(1);
    }
}

impl Gate {
    pub fn wait(&self) -> Option<Wait> {
        if let Self::Closed(wait) = self { Some(wait.clone()) } else { None }
    }
}

impl Reconciler {
    /// `other` is a reason of the lane's own not to bind, which saves reading anything.
    pub fn gate(&self, cx: &Context, other: Option<Wait>, waiting_since: Option<Instant>, out: &mut Output) -> Gate {
        let lane = &cx.ledger.lane;
        if lane.pause.is_some() {
            return Gate::Closed(Wait::Unpause);
        }
        if self.awaits_first_reading(cx) {
            return Gate::Reading;
        }
        let closed = match () {
            () if cx.chain.account.is_none() => Some(Wait::Provider),
            () if self.is_chain_behind(cx) => Some(Wait::ChainBehindJournal),
            () if self.comparison == Comparison::SearchingAgain => Some(Wait::Provider),
            () if lane.history_scan.is_some() => Some(Wait::HistoryScan),
            () if other.is_none() && self.has_contested_slot(cx) => Some(Wait::Provider),
            () => other.or_else(|| gaps::wait(cx)).or_else(|| self.claims.wait(cx)),
        };
        if let Some(wait) = closed {
            if matches!(wait, Wait::Gap { .. } | Wait::OutsidePending { .. }) && self.held_since.is_none() {
                out.wake_by(Timer::Reconcile, cx.after(cx.pace().retry));
            }
            return Gate::Closed(wait);
        }
        let is_probing = self.claims.is_probing(cx) || self.trial.awaits_a_block(cx);
        if self.trial.is_out(cx) {
            return Gate::Reading;
        }
        if (is_probing || self.trial.is_unanswered()) && cx.ledger.slots().any(|slot| awaits_mining(cx, slot)) {
            return Gate::Closed(Wait::FirstSlot);
        }
        let is_probe = is_probing || self.trial.is_due();
        let topics = [Topic::OutsideUse, Topic::Fees, Topic::Balance(NATIVE.into()), Topic::Blocks];
        let needed = if lane.read_blocks.is_empty() { &topics[..3] } else { &topics[..] };
        match cx.require(needed, waiting_since, out) {
            Readiness::Ready if self.read_blocks.are_in_doubt(cx) => {
                out.wake_by(Timer::Reconcile, cx.after(cx.pace().recheck));
                Gate::Closed(Wait::Provider)
            }
            Readiness::Ready => Gate::Open(Permit { next: lane.next_position, height: binding_height(cx), is_probe }),
            Readiness::Reading => Gate::Reading,
            Readiness::Failing => Gate::Closed(Wait::Provider),
        }
    }
}

/// A relay's transaction counts only above this height, so it has to be one that the providers have agreed on.
fn binding_height(cx: &Context) -> u64 {
    let agreed = cx.chain.account.as_ref().filter(|_| cx.model.delivery() != Delivery::Signer);
    agreed.map_or(cx.chain.head, |(_, height)| *height)
}

/// One that has long looked spent by something unknown holds nothing up.
pub(super) fn awaits_mining(cx: &Context, slot: &Slot) -> bool {
    slot.spend.is_none() && !slot.is_final && (cx.is_free(slot) || slot.seen_spent.is_none())
}
