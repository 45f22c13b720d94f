//! What differs between kinds of slot: how one is chosen, how its attempts are priced, and how it shows as spent.

mod coins;
mod relay;
mod sequence;

use std::collections::BTreeMap;
use std::sync::Arc;

use crate::amount::U256;
use crate::fees;
use crate::intent::{Action, ExecutionId};
use crate::ledger::{Execution, Ledger};
use crate::port::{Coin, Market, Purpose, Terms, TxHash, View};
use crate::rules::{Rules, SlotKind};
use crate::slot::Slot;
use crate::words::Wait;
use crate::{Millis, Position};

/// All that a model decides from.
pub(crate) struct Scene<'a> {
    pub rules: &'a Rules,
    pub ledger: &'a Ledger,
    pub view: &'a View,
    pub market: Market,
    /// Attempts that are with the signer, and so not yet in the ledger.
    pub signing: &'a [(Position, Terms)],
    pub now: Millis,
}

/// How a view shows a slot. It is a hint about where to look and whether to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Free { pooled: bool },
    Spent,
    Unknown,
}

/// A slot to bind.
pub(crate) struct Binding {
    pub intents: Vec<ExecutionId>,
    pub inputs: Vec<Coin>,
}

pub(crate) trait Model: Send + Sync + std::fmt::Debug {
    /// Whether the view has all that sending needs.
    fn suffices(&self, view: &View) -> bool {
        view.market.is_some()
    }

    /// Whether a slot is cancelled when its intent expires or loses its permission.
    fn cancels_on_lapse(&self) -> bool {
        false
    }

    /// How many intents can be bound now, with room for this many more slots.
    fn capacity(&self, room: usize) -> usize {
        room
    }

    /// For how long the same key may be handed to a relay. None where we sign for ourselves.
    fn key_window(&self) -> Option<Millis> {
        None
    }

    /// A hash as the chain's nodes and explorers take it.
    fn spell(&self, tx: TxHash) -> String {
        tx.to_string()
    }

    fn standing(&self, view: &View, slot: &Slot) -> Standing;

    /// The fee of an action that is sent alone at this price.
    fn fee(&self, price: u64, units: u64, surcharge: u64) -> U256 {
        U256::from(units) * U256::from(price) + U256::from(surcharge)
    }

    /// The fee to set aside for an action: the most that its first attempt can cost, and a quarter more for bumps.
    fn reserve(&self, market: &Market, cap: u64, action: &Action, units: u64, surcharge: u64) -> U256 {
        let fee = self.fee(fees::opening(market, action.tip, cap).max, units, surcharge);
        fee + fee / U256::from(4)
    }

    /// Gives slots to as many of these as can have one now. An error says why none can.
    fn bind(&self, _scene: &Scene, ready: &[&Execution]) -> Result<Vec<Binding>, Wait> {
        Ok(ready.iter().map(|execution| Binding { intents: vec![execution.intent.id], inputs: Vec::new() }).collect())
    }

    /// The slot's next attempt, which outbids all its earlier ones.
    fn terms(&self, scene: &Scene, slot: &Slot, purpose: Purpose) -> Result<Terms, Wait>;
}

impl Rules {
    pub(crate) fn model(&self) -> Arc<dyn Model> {
        match self.slots {
            SlotKind::Sequence => Arc::new(sequence::Sequence),
            SlotKind::Coins(sizes) => Arc::new(coins::Coins(sizes)),
            SlotKind::Relay { key_window } => Arc::new(relay::Relay { key_window }),
        }
    }

    /// The fee to set aside for an action. Admission and the lane use this one sum, so what is admitted is affordable.
    pub fn reserve(&self, market: &Market, action: &Action, units: u64, surcharge: u64) -> U256 {
        self.model().reserve(market, self.fee_cap, action, units, surcharge)
    }

    /// What an action would cost if it were mined now, for dry runs.
    pub fn expected_fee(&self, market: &Market, action: &Action, units: u64, surcharge: u64) -> U256 {
        let going = market.base.saturating_add(if market.one_price { 0 } else { action.tip.unwrap_or(market.tip) });
        self.model().fee(going, units, surcharge)
    }
}

impl Scene<'_> {
    fn cap(&self, slot: &Slot, purpose: Purpose) -> u64 {
        let cap = slot.raised_cap.unwrap_or(0).max(self.rules.fee_cap);
        if purpose == Purpose::Cancel { Rules::cancel_cap(cap) } else { cap }
    }
}

/// What the wallet holds beyond what its slots need, by asset.
#[derive(Clone, Debug, Default)]
pub(crate) struct Purse(pub BTreeMap<String, U256>);

impl Purse {
    /// The first asset that it is short of.
    pub fn lacks<'a>(&self, action: &'a Action, fee: U256) -> Option<&'a str> {
        let has = |asset: &str| self.0.get(asset).copied().unwrap_or_default();
        action.needs(fee).find(|(asset, amount)| has(asset) < *amount).map(|(asset, _)| asset)
    }

    pub fn take(&mut self, action: &Action, fee: U256) {
        for (asset, amount) in action.needs(fee) {
            self.0.get_mut(asset).into_iter().for_each(|left| *left = left.saturating_sub(amount));
        }
    }
}
