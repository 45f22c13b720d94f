//! Work handed to a relay. Its slot is only a place in the journal: nothing on the chain backs it.

use super::{Model, Scene, Standing};
use crate::Millis;
use crate::port::{Purpose, Terms, View};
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

    fn terms(&self, _: &Scene, _: &Slot, _: Purpose) -> Result<Terms, Wait> {
        Err(Wait::Relay)
    }
}
