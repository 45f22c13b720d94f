//! Work handed to a relay. Its slot is only a place in the journal: nothing on the chain backs it.

use super::{Model, Scene, Standing};
use crate::Millis;
use crate::amount::U256;
use crate::intent::Action;
use crate::port::{Market, Purpose, Terms, View};
use crate::slot::Slot;
use crate::words::Wait;

#[derive(Debug)]
pub(super) struct Relay {
    pub key_window: Millis,
}

impl Model for Relay {
    fn key_window(&self) -> Option<Millis> {
        Some(self.key_window)
    }

    fn standing(&self, _: &View, slot: &Slot) -> Standing {
        if slot.spend.is_some() { Standing::Spent } else { Standing::Unknown }
    }

    fn reserve(&self, market: &Market, cap: u64, action: &Action, units: u64, surcharge: u64) -> U256 {
        super::sequence::Sequence.reserve(market, cap, action, units, surcharge)
    }

    fn terms(&self, _: &Scene, _: &Slot, _: Purpose) -> Result<Terms, Wait> {
        Err(Wait::Relay)
    }
}
