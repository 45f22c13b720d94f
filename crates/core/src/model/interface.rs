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
use crate::tags::Tagging;
use crate::{Millis, Position, fees};

/// A transaction that is not mined at this many times the going price is not waiting for a higher fee.
const TIMES_THE_GOING_PRICE: u64 = 10;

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

    /// What it adds to the fees of many.
    fn part_of_fee(&self, price: u64, units: u64, surcharge: u64) -> U256 {
        self.fee(price, units, surcharge)
    }

    /// The fee to set aside for an action: the most that its first attempt can cost, and a quarter more for bumps.
    fn reserve(&self, market: &Market, cap: u64, action: &Action, units: u64, surcharge: u64) -> U256 {
        let fee = self.fee(fees::opening(market, action.tip, cap).max, units, surcharge);
        fee + fee / U256::from(4)
    }

    /// What a unit would cost in the next block, with the tip or the price that was asked for.
    fn going_price(&self, market: &Market, asked: Option<u64>) -> u64 {
        fees::going(market, asked)
    }

    /// What its first attempt is sure to need of a fee budget.
    fn quote(&self, pricing: &PricingContext, execution: &Execution) -> Quote {
        let (market, (_, observed)) = (&pricing.market, execution.observed());
        let (asked, cap) = (execution.asked_price(), execution.fee_cap(pricing.rules.fee_cap));
        let fee = |price: u64, units| self.fee(price.min(cap), units, with_margin(observed.surcharge));
        let plain = fees::opening(market, asked, cap);
        let marked = pricing.rules.tagging.as_ref().and_then(|_| Tagging::most(plain, observed.units, market.base));
        let (max, units) = marked.unwrap_or((plain.max, observed.units));
        Quote {
            wanted: [fee(max, units), fee(plain.max, observed.units)],
            least: fee(self.going_price(market, asked), observed.units),
        }
    }

    /// Gives slots to as many of these as can have one now. An error says why none can.
    fn bind(&self, pricing: &PricingContext, ready: &[&Execution], reserve: Reserve) -> Result<Vec<Binding>, Wait> {
        let bind = |execution: &&Execution| {
            let shares = match execution.intent.is_budgeted() {
                true => vec![reserve(execution, self.quote(pricing, execution))?],
                false => Vec::new(),
            };
            Some(Binding { intents: vec![execution.intent.id], inputs: Vec::new(), shares })
        };
        Ok(ready.iter().filter_map(bind).collect())
    }

    /// The most that the slot costs if this attempt is mined.
    fn cost(&self, ledger: &Ledger, slot: &Slot, terms: &Terms) -> U256 {
        self.fee(terms.price.max, terms.units, with_margin(surcharge_of(ledger, slot)))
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
#[derive(Default)]
pub(crate) struct Binding {
    pub intents: Vec<ExecutionId>,
    pub inputs: Vec<Coin>,
    /// What each intent reserves. Empty if none is budgeted.
    pub shares: Vec<U256>,
}

/// What an intent adds to the most that its slot's first attempt can cost.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Quote {
    /// With room for its mark or for a rise in fees, and then with less of that.
    pub wanted: [U256; 2],
    /// With no room at all.
    pub least: U256,
}

/// Sets aside an intent's fee, and says how much. None if it has to wait.
pub(crate) type Reserve<'a> = &'a mut dyn FnMut(&Execution, Quote) -> Option<U256>;

/// No transaction can cap its L1 fee, so twice the quote is reserved.
pub(crate) fn with_margin(surcharge: u64) -> u64 {
    surcharge.saturating_mul(2)
}

pub(super) fn surcharge_of(ledger: &Ledger, slot: &Slot) -> u64 {
    ledger.members(slot).map(|member| member.observed().1.surcharge).fold(0, u64::saturating_add)
}

/// What a model prices from, beside its own states.
#[derive(Clone, Copy)]
pub(crate) struct PricingContext<'a> {
    pub rules: &'a Rules,
    pub ledger: &'a Ledger,
    pub market: Market,
    pub balances: &'a Funds,
    pub cancel_units: u64,
    /// The coin that is left once every unmined slot has what it needs.
    pub spare: U256,
    /// The most that the attempt may cost.
    pub max_cost: U256,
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

    pub fn over_cap(&self, cap: u64) -> Wait {
        self.rules.over_cap(cap, self.market.base.max(self.market.least))
    }

    /// The most that a bump may pay for a unit. None if a node has asked for more, or an operator has allowed it.
    pub fn bump_ceiling(&self, slot: &Slot, purpose: Purpose, going: u64) -> Option<u64> {
        let current = slot.attempts.get(slot.current(purpose)?)?;
        let is_lifted = slot.raised_cap.is_some() || current.was_refused_for_its_price();
        (!is_lifted).then(|| going.saturating_mul(TIMES_THE_GOING_PRICE))
    }

    pub fn over_ceiling(&self, going: u64) -> Wait {
        Wait::GoingPrice { price: self.rules.notation.price(going) }
    }
}
