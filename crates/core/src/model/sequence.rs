//! Slots that are an account's nonces: one intent each, spent in order.

use super::{Model, Scene, Standing};
use crate::amount::U256;
use crate::fees;
use crate::intent::NATIVE;
use crate::port::{Price, Purpose, Terms, View};
use crate::slot::Slot;
use crate::words::Wait;

#[derive(Debug)]
pub(super) struct Sequence;

impl Model for Sequence {
    fn suffices(&self, view: &View) -> bool {
        view.market.is_some() && view.sequence.is_some()
    }

    fn cancels_on_lapse(&self) -> bool {
        true
    }

    fn standing(&self, view: &View, slot: &Slot) -> Standing {
        match view.sequence {
            Some(sequence) if slot.position < sequence.next => Standing::Spent,
            Some(sequence) => Standing::Free { pooled: slot.position < sequence.pending },
            None => Standing::Unknown,
        }
    }

    fn terms(&self, scene: &Scene, slot: &Slot, purpose: Purpose) -> Result<Terms, Wait> {
        let (units, tip, beside_gas) = match scene.ledger.members(slot).next() {
            Some(execution) if purpose == Purpose::Pay => {
                let (action, (_, observed)) = (&execution.intent.action, execution.observed());
                (observed.units, action.tip, action.value.saturating_add(U256::from(observed.surcharge)))
            }
            _ => (scene.market.cancel_units, None, U256::ZERO),
        };
        let highest = slot
            .rivals()
            .map(|attempt| attempt.terms.price)
            .reduce(|one, other| Price { max: one.max.max(other.max), tip: one.tip.max(other.tip) });
        let price_under = |cap: u64| {
            let wanted = fees::opening(&scene.market, tip, cap);
            match highest {
                Some(highest) => fees::replacement(highest, wanted, cap),
                None => (wanted.max >= scene.market.base).then_some(wanted),
            }
        };
        let cap = scene.cap(slot, purpose);
        price_under(cap).ok_or(Wait::FeeCap)?;

        let balance = scene.view.balances.get(NATIVE).copied().unwrap_or_default();
        let affordable = balance.checked_sub(beside_gas).map(|left| (left / U256::from(units.max(1))).saturating_to());
        let price = affordable.and_then(|most: u64| price_under(cap.min(most)));
        let price = price.ok_or_else(|| Wait::Funds { asset: NATIVE.into() })?;
        Ok(Terms { purpose, price, units, inputs: Vec::new(), change: Vec::new(), fee: 0 })
    }
}
