//! The one trait that a kind of slot implements. Its defaults are those of slots that are independent of each other.

use std::ops::RangeInclusive;

use dyn_clone::DynClone;

use crate::amount::U256;
use crate::funds::Funds;
use crate::impossible::Impossible;
use crate::intent::{Action, ExecutionId};
use crate::ledger::{Execution, LaneState, Ledger};
use crate::port::{Coin, HistoryScan, Market, Purpose, SlotStates, Spend, Terms, Topic};
use crate::rules::Rules;
use crate::slot::Slot;
use crate::states::Wait;
use crate::{Millis, Position, fees};

pub(crate) trait SlotModel: DynClone + Send + Sync + std::fmt::Debug {
    // What the chain shows.

    /// The query that tells of a topic. One reading of a wallet can answer several.
    fn source(&self, topic: Topic) -> Topic {
        topic
    }

    /// Takes the latest states, and says what they show beyond the journal.
    fn observe(&mut self, states: SlotStates, lane: &LaneState) -> Result<Option<OutsideUse>, Impossible>;

    /// A spender of this slot has been found, which may be newer than the latest states.
    fn note_mined(&mut self, _position: Position) {}

    /// The slot is spent for good, whatever the latest states show, and the ledger is about to forget it.
    fn note_final(&mut self, _slot: &Slot) {}

    fn standing(&self, slot: &Slot) -> Standing;

    /// Whether a provider at this height lacks what the journal knows to be final.
    fn lacks_final_slots(&self, lane: &LaneState, height: u64) -> bool {
        Some(height) < lane.final_height
    }

    /// Whether this transaction may be taken as the slot's spender.
    fn accepts_spender(&self, _ledger: &Ledger, _slot: &Slot, _spend: &Spend) -> bool {
        true
    }

    /// An id or a hash as the chain's nodes and explorers take it.
    fn format_hash(&self, hash: &[u8]) -> String {
        alloy_primitives::hex::encode_prefixed(hash)
    }

    // The order of slots.

    /// Whether an unspent slot holds up those after it.
    fn is_ordered(&self) -> bool {
        false
    }

    /// How many unspent positions have to be mined before this one can be.
    fn places_ahead(&self, _position: Position) -> u64 {
        0
    }

    fn pool_edge(&self) -> PoolEdge {
        PoolEdge::default()
    }

    /// Where the first position that no block or pool holds may be, if only this lane has used the wallet.
    fn expected_next(&self, lane: &LaneState) -> RangeInclusive<Position> {
        lane.next_position..=lane.next_position
    }

    /// An unspent position that holds up the lane's, and that an outside transaction took.
    fn outside_gap(&self, _ledger: &Ledger) -> Option<Gap> {
        None
    }

    /// Whether a pool has shown transactions of the wallet that wait behind a gap.
    fn has_queued_transactions(&self) -> bool {
        false
    }

    // The wallet's past.

    /// What to read for the transactions that the journal does not hold.
    fn history_scans_of_the_past(&self, _lane: &LaneState, since_height: u64) -> Vec<HistoryScan> {
        vec![HistoryScan::new(None, since_height)]
    }

    /// Whether all that a history scan is to read is in blocks.
    fn can_scan_history(&self, _history_scan: &HistoryScan, _ledger: &Ledger) -> bool {
        true
    }

    // Sending.

    fn delivery(&self) -> Delivery {
        Delivery::Signer
    }

    /// Whether a slot is cancelled when one of its intents expires or loses its permission.
    fn cancels_on_expiry(&self) -> bool {
        false
    }

    /// How many intents can be bound now, with room for this many more slots.
    fn capacity(&self, room: usize) -> usize {
        room
    }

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
    fn bind(&self, _pricing: &PricingContext, ready: &[&Execution]) -> Result<Vec<Binding>, Wait> {
        Ok(ready.iter().map(|execution| Binding { intents: vec![execution.intent.id], inputs: Vec::new() }).collect())
    }

    /// The slot's next attempt, which outbids all its earlier ones.
    fn terms(&self, pricing: &PricingContext, slot: &Slot, purpose: Purpose) -> Result<Terms, Wait>;
}

dyn_clone::clone_trait_object!(SlotModel);

/// The answer of an adapter for another kind of slot.
pub(crate) const WRONG_STATES: Impossible = Impossible::UnaskedReply("the states of another kind of slot");

/// Who signs and sends.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Delivery {
    Signer,
    /// The same key may be handed to the relay for this long.
    Relay {
        key_window: Millis,
    },
}

/// How the providers show a slot. It is a hint about where to look and whether to send.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Standing {
    Free { pooled: bool },
    Spent,
    Unknown,
}

/// A sign that the wallet's key has signed something that the journal does not hold.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum OutsideUse {
    Positions(Claimed),
    /// Transactions that take no position from the lane.
    Transactions,
}

/// Where the wallet's used positions end. At least one of these is past the lane's own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Claimed {
    /// In blocks, as the providers agree.
    pub mined: Position,
    /// In blocks and pools, as they agree.
    pub pooled: Position,
    /// A pool has listed transactions behind a gap, which says more than a count does.
    pub is_listed: bool,
}

/// How far the wallet's unbroken run of transactions reaches, in blocks and pools.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct PoolEdge {
    pub position: Position,
    /// Some nodes never show their pool.
    pub pool_is_shown: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Gap {
    pub position: Position,
    /// A pool still holds the transaction that took it.
    pub pooled: bool,
}

/// A slot to bind.
pub(crate) struct Binding {
    pub intents: Vec<ExecutionId>,
    pub inputs: Vec<Coin>,
}

/// What a model prices from, beside its own states.
pub(crate) struct PricingContext<'a> {
    pub rules: &'a Rules,
    pub ledger: &'a Ledger,
    pub market: Market,
    pub balances: &'a Funds,
    pub cancel_units: u64,
    /// The coin that is left once every unmined slot has what it needs.
    pub spare: U256,
    /// Attempts that are with the signer, and so not yet in the ledger.
    pub signing: &'a [(Position, Terms)],
    /// By the wall clock.
    pub now: Millis,
}

impl PricingContext<'_> {
    pub fn cap(&self, slot: &Slot, purpose: Purpose) -> u64 {
        let cap = slot.raised_cap.unwrap_or(0).max(self.rules.fee_cap);
        if purpose == Purpose::Cancel { Rules::cancel_cap(cap) } else { cap }
    }
}
