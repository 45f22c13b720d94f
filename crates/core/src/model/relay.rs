//! Work handed to a relay. Its slot is only a place in the journal: nothing on the chain backs it.

use super::interface::{Delivery, OutsideUse, PricingContext, SlotModel, Standing, WRONG_STATES};
use crate::Millis;
use crate::impossible::Impossible;
use crate::ledger::{LaneState, Ledger};
use crate::port::{Purpose, SlotStates, Spend, Terms, Topic};
use crate::slot::{Slot, WorkDone};
use crate::states::Wait;

#[derive(Clone, Debug)]
pub(super) struct Relay {
    pub key_window: Millis,
}

impl SlotModel for Relay {
    /// The account's reading gives the height at which a slot is bound, and no spender may be older than that.
    fn source(&self, topic: Topic) -> Topic {
        if topic == Topic::OutsideUse { Topic::Account } else { topic }
    }

    fn observe(&mut self, states: SlotStates, _: &LaneState) -> Result<Option<OutsideUse>, Impossible> {
        if matches!(states, SlotStates::Relay) { Ok(None) } else { Err(WRONG_STATES) }
    }

    fn standing(&self, slot: &Slot) -> Standing {
        if slot.spend.is_some() { Standing::Spent } else { Standing::Unknown }
    }

    /// A relay could name another payment's transaction, or one that failed while it goes on trying.
    fn accepts_spender(&self, ledger: &Ledger, slot: &Slot, spend: &Spend) -> bool {
        let mut members = ledger.members(slot);
        let succeeded =
            members.all(|member| slot.work_done_by(spend, member.index, &member.intent.action) == WorkDone::Yes);
        let is_last_word = slot.handoff.as_ref().is_some_and(|handoff| handoff.ended && handoff.hash == Some(spend.tx));
        let claims_it = |other: &Slot| {
            other.position != slot.position && other.spender().is_some_and(|theirs| theirs.tx == spend.tx)
        };
        (succeeded || is_last_word) && spend.block.height > slot.bound.height && !ledger.slots().any(claims_it)
    }

    fn delivery(&self) -> Delivery {
        Delivery::Relay { key_window: self.key_window }
    }

    fn terms(&self, _: &PricingContext, _: &Slot, _: Purpose) -> Result<Terms, Wait> {
        Err(Wait::Relay)
    }
}
