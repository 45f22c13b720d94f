//! What differs between kinds of slot: how one is chosen, how its attempts are priced, and how it shows as spent.
//!
//! A model holds the latest [`SlotStates`](crate::port::SlotStates) of its own kind, and the lane reads them only
//! through [`SlotModel`].

mod coins;
mod gas_terms;
mod interface;
mod relay;
mod sequence;

pub(crate) use self::interface::*;
use crate::amount::U256;
use crate::intent::Action;
use crate::port::Market;
use crate::rules::{Rules, SlotKind};

impl Rules {
    pub(crate) fn model(&self) -> Box<dyn SlotModel> {
        match self.slots {
            SlotKind::Sequence => Box::new(sequence::Nonces::default()),
            SlotKind::Coins(sizes) => Box::new(coins::Coins::new(sizes)),
            SlotKind::Relay { key_window } => Box::new(relay::Relay { key_window }),
        }
    }

    /// The fee to set aside for an action. Admission and the lane use this one sum, so what is admitted is affordable.
    pub fn reserve(&self, market: &Market, action: &Action, units: u64, surcharge: u64) -> U256 {
        self.model().reserve(market, self.fee_cap, action, units, surcharge)
    }

    /// What an action would cost if it were mined now, for dry runs.
    pub fn expected_fee(&self, market: &Market, action: &Action, units: u64, surcharge: u64) -> U256 {
        let model = self.model();
        model.fee(model.going_price(market, action.tip), units, surcharge)
    }

    /// The same for one of many payments, which may share a transaction.
    pub fn expected_part_of_fee(&self, market: &Market, action: &Action, units: u64, surcharge: u64) -> U256 {
        let model = self.model();
        model.part_of_fee(model.going_price(market, action.tip), units, surcharge)
    }

    /// The smallest reservation with which an action could be sent now.
    pub fn least_fee(&self, market: &Market, action: &Action, units: u64, surcharge: u64) -> U256 {
        self.expected_fee(market, action, units, with_margin(surcharge))
    }
}
