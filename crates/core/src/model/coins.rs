//! Slots that are pinned outpoints: all waiting payments share one, and its attempts keep every earlier input.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, VecDeque};

use super::interface::{Binding, OutsideUse, PricingContext, SlotModel, Standing, WRONG_STATES};
use super::{Quote, Reserve};
use crate::amount::U256;
use crate::impossible::Impossible;
use crate::intent::NATIVE;
use crate::ledger::{Execution, LaneState, Ledger};
use crate::port::{Coin, CoinSet, Market, Outpoint, Price, Purpose, Rejection, SlotStates, Terms, Topic};
use crate::rules::CoinSizes;
use crate::slot::{Attempt, Slot};
use crate::states::Wait;

/// A wallet with fewer free coins than this splits its change, so that later batches need not wait for it.
const ENOUGH_COINS: usize = 8;
const MAX_CHANGE_OUTPUTS: u64 = 4;
/// Change is not split into pieces under this many times the dust limit.
const SMALLEST_PIECE: u64 = 200;
/// A new batch leaves this many inputs' worth of room under the size limit, for bumps to add to.
const SPARE_INPUTS: u64 = 20;
const MAX_SPENT_PINS: usize = 1_024;

#[derive(Clone, Debug)]
pub(super) struct Coins {
    sizes: CoinSizes,
    seen: CoinSet,
    /// The pinned outpoints of the latest final slots. A node on a fork may still show them, and nothing else reserves
    /// them.
    spent_pins: VecDeque<Outpoint>,
}

/// What a transaction pays to others.
#[derive(Clone, Copy, Default)]
struct Outputs {
    value: u64,
    size: u64,
}

impl Outputs {
    fn with(self, execution: &Execution) -> Self {
        Self {
            value: self.value.saturating_add(execution.intent.action.value.saturating_to()),
            size: self.size.saturating_add(execution.intent.observed.units),
        }
    }
}

fn fee_at(rate: u64, size: u64) -> u64 {
    rate.saturating_mul(size).div_ceil(1_000)
}

fn total(coins: &[Coin]) -> u64 {
    coins.iter().fold(0, |sum, coin| sum.saturating_add(coin.value))
}

impl Coins {
    pub fn new(sizes: CoinSizes) -> Self {
        Self { sizes, seen: CoinSet::default(), spent_pins: VecDeque::new() }
    }

    fn is_unspent(&self, coin: &Coin) -> bool {
        self.seen.coins.iter().any(|held| held.coin == *coin)
    }

    /// Usable coins that no slot has reserved, largest first.
    fn free_coins(&self, pricing: &PricingContext) -> Vec<Coin> {
        let bound = pricing.ledger.slots().flat_map(|slot| &slot.inputs);
        let drafted = pricing.signing.iter().flat_map(|(_, terms)| &terms.inputs);
        let reserved: BTreeSet<Outpoint> =
            bound.chain(drafted).map(|coin| coin.outpoint).chain(self.spent_pins.iter().copied()).collect();
        let usable = self.seen.coins.iter().filter(|held| held.usable && !reserved.contains(&held.coin.outpoint));
        let mut free: Vec<Coin> = usable.map(|held| held.coin).collect();
        free.sort_by_key(|coin| (Reverse(coin.value), coin.outpoint));
        free
    }

    fn size(&self, inputs: usize, outputs: Outputs, change: u64) -> u64 {
        (self.sizes.overhead + inputs as u64 * self.sizes.input + change * self.sizes.change)
            .saturating_add(outputs.size)
    }

    /// As many of these as the free coins and their keys' budgets cover. Each reserves what it adds to the fee.
    fn batch(&self, payments: &[&Execution], going: u64, free: &[Coin], reserve: Reserve) -> Option<Binding> {
        let rate = going.saturating_add(going / 4);
        let limit = self
            .sizes
            .max_transaction
            .saturating_sub(SPARE_INPUTS * self.sizes.input + MAX_CHANGE_OUTPUTS * self.sizes.change);
        let (mut batch, mut outputs, mut taken, mut held) = (Binding::default(), Outputs::default(), 0, 0);
        for execution in payments {
            let grown = outputs.with(execution);
            let mut count = taken;
            let mut value = held;
            let covers = |count: usize, value: u64| {
                value >= grown.value.saturating_add(fee_at(rate, self.size(count, grown, 1)))
            };
            while let Some(coin) = free.get(count).filter(|_| !covers(count, value)) {
                count += 1;
                value = value.saturating_add(coin.value);
            }
            let added = |rate: u64, change: u64| match taken {
                // Change that is too small to keep goes to the fee.
                0 => fee_at(rate, self.size(count, grown, change)).saturating_add(self.sizes.dust),
                _ => fee_at(rate, self.size(count, grown, 0) - self.size(taken, outputs, 0)),
            };
            let [wanted, least] = [added(rate, MAX_CHANGE_OUTPUTS), added(going, 1)].map(U256::from);
            // One that cannot be covered waits, and blocks nobody.
            if covers(count, value)
                && self.size(count, grown, 1) <= limit
                && let Some(share) = reserve(execution, Quote { wanted: [wanted, least], least })
            {
                batch.intents.push(execution.intent.id);
                batch.shares.push(share);
                outputs = grown;
                taken = count;
                held = value;
            }
        }
        if !payments.iter().any(|execution| execution.intent.is_budgeted()) {
            batch.shares.clear();
        }
        batch.inputs = free.iter().copied().take(taken).collect();
        (!batch.intents.is_empty()).then_some(batch)
    }

    /// A child that spends the change of the attempt in the pool, when that cannot be replaced.
    fn child(&self, pricing: &PricingContext, slot: &Slot, cap: u64) -> Option<Terms> {
        let pooled = self.seen.pooled.get(&slot.position)?;
        let parent = slot.rivals().find(|attempt| attempt.signed.hash == *pooled)?;
        let newest = slot.rivals().next_back()?;
        let outbid = newest.was_refused_as(Rejection::ReplacementUnderpriced);
        if !outbid || newest.acknowledged || newest.signed.hash == *pooled || parent.terms.purpose != Purpose::Pay {
            return None;
        }
        let index = u32::try_from(slot.intents.len()).ok()?;
        let input = Coin { outpoint: Outpoint { tx: *pooled, index }, value: *parent.terms.change.first()? };
        let units = self.size(1, Outputs::default(), 1);
        let both = units.saturating_add(parent.terms.units);
        let rate = next_rate(pricing, slot, slot.attempts.iter(), cap);

        let fee = fee_at(rate, both)
            .saturating_sub(parent.terms.fee)
            .max(slot.child_fee(*pooled).saturating_add(fee_at(pricing.market.tip, units)));
        let change = input.value.checked_sub(fee).filter(|change| *change >= self.sizes.dust)?;
        let price = Price { max: rate, tip: None };
        (fee.saturating_add(parent.terms.fee) <= fee_at(cap, both)).then(|| Terms {
            purpose: Purpose::Child,
            price,
            units,
            inputs: vec![input],
            change: vec![change],
            fee,
        })
    }
}

/// A rate that was asked for, the market's, or a quarter over the highest so far.
fn next_rate<'a>(pricing: &PricingContext, slot: &Slot, earlier: impl Iterator<Item = &'a Attempt>, cap: u64) -> u64 {
    let market = &pricing.market;
    let rate = match earlier.map(|attempt| attempt.terms.price.max).max() {
        None => slot.asked_rate.or_else(|| pricing.ledger.members(slot).next()?.asked_price()).unwrap_or(market.base),
        Some(highest) if let Some(asked) = slot.asked_rate.filter(|asked| *asked > highest) => asked,
        Some(highest) => highest.saturating_add((highest / 4).max(market.tip).max(1)).max(market.base),
    };
    rate.max(market.least).min(cap)
}

impl SlotModel for Coins {
    /// Following the blocks gives the coins, their sum and their spenders at once.
    fn source(&self, topic: Topic) -> Topic {
        match topic {
            Topic::OutsideUse | Topic::Balance(_) | Topic::Spenders | Topic::CancelUnits => Topic::Account,
            other => other,
        }
    }

    fn observe(&mut self, states: SlotStates, _: &LaneState) -> Result<Option<OutsideUse>, Impossible> {
        let SlotStates::Coins(seen) = states else { return Err(WRONG_STATES) };
        self.seen = seen;
        Ok(self.seen.sent_outside.then_some(OutsideUse::Transactions))
    }

    fn note_final(&mut self, slot: &Slot) {
        self.spent_pins.truncate(MAX_SPENT_PINS);
        if let Some(pinned) = slot.inputs.first() {
            self.spent_pins.push_front(pinned.outpoint);
        }
    }

    fn capacity(&self, room: usize) -> usize {
        if room == 0 { 0 } else { usize::MAX }
    }

    fn format_hash(&self, hash: &[u8]) -> String {
        alloy_primitives::hex::encode(hash)
    }

    fn standing(&self, slot: &Slot) -> Standing {
        match slot.inputs.first() {
            _ if slot.spend.is_some() || self.seen.spent_unread.contains(&slot.position) => Standing::Spent,
            Some(pinned) if self.is_unspent(pinned) => {
                Standing::Free { pooled: self.seen.pooled.contains_key(&slot.position) }
            }
            _ => Standing::Unknown,
        }
    }

    fn fee(&self, price: u64, units: u64, _: u64) -> U256 {
        U256::from(fee_at(price, self.size(1, Outputs { value: 0, size: units }, 1)))
    }

    fn part_of_fee(&self, price: u64, units: u64, _: u64) -> U256 {
        U256::from(fee_at(price, units))
    }

    fn going_price(&self, market: &Market, asked: Option<u64>) -> u64 {
        asked.map_or(market.base, |rate| rate.max(market.least))
    }

    /// Only its own output is sure to be its cost. The rest shows when the batch is put together.
    fn quote(&self, pricing: &PricingContext, execution: &Execution) -> Quote {
        let rate = self.going_price(&pricing.market, execution.asked_price());
        let least = U256::from(fee_at(rate, execution.intent.observed.units));
        Quote { wanted: [least; 2], least }
    }

    /// A batch has one rate, so payments that ask for another, or that an operator has bumped, go by themselves.
    fn bind(&self, pricing: &PricingContext, ready: &[&Execution], reserve: Reserve) -> Result<Vec<Binding>, Wait> {
        let oldest = ready.iter().map(|execution| execution.intent.created_at).min().unwrap_or(pricing.now);
        let is_urgent = ready.iter().any(|execution| execution.bumped.is_some());
        if pricing.now.saturating_sub(oldest) < pricing.rules.batch_interval && !is_urgent {
            return Err(Wait::Batch);
        }
        let mut groups: BTreeMap<_, Vec<&Execution>> = BTreeMap::new();
        for execution in ready {
            let rate = self.going_price(&pricing.market, execution.asked_price());
            let group = (execution.bumped.is_none(), Reverse(rate), execution.asked_price().is_some());
            groups.entry(group).or_default().push(execution);
        }
        let free = self.free_coins(pricing);
        let batch = groups.iter().find_map(|((_, Reverse(rate), _), group)| self.batch(group, *rate, &free, reserve));
        batch.map(|batch| vec![batch]).ok_or(Wait::Coins)
    }

    fn cost(&self, _: &Ledger, slot: &Slot, terms: &Terms) -> U256 {
        let is_parent = |rival: &&Attempt| terms.inputs.iter().any(|coin| coin.outpoint.tx == rival.signed.hash);
        U256::from(terms.fee.saturating_add(slot.rivals().find(is_parent).map_or(0, |parent| parent.terms.fee)))
    }

    fn terms(&self, pricing: &PricingContext, slot: &Slot, purpose: Purpose) -> Result<Terms, Wait> {
        let cap = pricing.cap(slot, purpose);
        if purpose == Purpose::Pay
            && let Some(child) = self.child(pricing, slot, cap)
        {
            return Ok(child);
        }
        // Were an input dropped, two attempts could end up sharing none, and both be mined.
        let (mut inputs, missing): (Vec<Coin>, Vec<Coin>) = slot.inputs.iter().partition(|coin| self.is_unspent(coin));
        if inputs.first() != slot.inputs.first()
            || missing.iter().any(|coin| !slot.lost_inputs.contains(&coin.outpoint))
        {
            return Err(Wait::Coins);
        }
        let batch = pricing.ledger.members(slot).fold(Outputs::default(), Outputs::with);
        let outputs = if purpose == Purpose::Pay { batch } else { Outputs::default() };
        let smallest = self.size(inputs.len(), outputs, 1);
        let budgeted = pricing.max_cost.saturating_to::<u64>().saturating_sub(self.sizes.dust);
        let rate = next_rate(pricing, slot, slot.rivals(), cap.min(budgeted.saturating_mul(1_000) / smallest));
        let asked = pricing.ledger.members(slot).next().and_then(Execution::asked_price);
        let going = pricing.market.base.max(asked.unwrap_or(0));
        // An attempt that has lost an input can never be mined, so its replacement cannot wait for the market.
        let is_needed =
            slot.rivals().next_back().is_some_and(|last| last.terms.inputs.iter().any(|coin| missing.contains(coin)));
        if !is_needed && pricing.bump_ceiling(slot, purpose, going).is_some_and(|ceiling| rate > ceiling) {
            return Err(pricing.over_ceiling(going));
        }
        // A replacement pays for all that it evicts, and for its own relay on top. Attempts that lost an input are in
        // no pool.
        let evictable = slot.rivals().filter(|attempt| attempt.terms.inputs.iter().all(|coin| inputs.contains(coin)));
        let evicted =
            evictable.map(|attempt| attempt.terms.fee.saturating_add(slot.child_fee(attempt.signed.hash))).max();
        let fee_for = |size: u64| {
            fee_at(rate, size).max(evicted.map_or(0, |fee| fee.saturating_add(fee_at(pricing.market.tip.max(1), size))))
        };

        let mut spare = self.free_coins(pricing).into_iter();
        // A cancel has only its change to pay to, so that must be more than dust.
        let least_change = if purpose == Purpose::Pay { 0 } else { self.sizes.dust };
        let left_over = |inputs: &[Coin], pieces: u64| {
            total(inputs).checked_sub(outputs.value.saturating_add(fee_for(self.size(inputs.len(), outputs, pieces))))
        };
        while left_over(&inputs, 1).is_none_or(|left| left < least_change) {
            inputs.push(spare.next().ok_or_else(|| Wait::Funds { asset: NATIVE.into(), figures: None })?);
        }
        let may_split = purpose == Purpose::Pay && pricing.max_cost == U256::MAX;
        let most_pieces = if may_split && spare.len() < ENOUGH_COINS { MAX_CHANGE_OUTPUTS } else { 1 };
        let worth_splitting = |pieces: &u64| {
            left_over(&inputs, *pieces).is_some_and(|left| left / pieces >= SMALLEST_PIECE * self.sizes.dust)
        };
        let pieces = (2..=most_pieces).rev().find(worth_splitting).unwrap_or(1);
        let left = left_over(&inputs, pieces).unwrap_or(0);
        let units = self.size(inputs.len(), outputs, pieces);

        // A cancel is small, but has to outbid the whole batch, so its ceiling is the batch's.
        let ceiling = fee_at(
            cap,
            units.max(self.size(inputs.len(), batch, MAX_CHANGE_OUTPUTS * u64::from(purpose == Purpose::Cancel))),
        );
        if fee_for(units) > ceiling {
            return Err(pricing.over_cap(cap));
        }
        if units > self.sizes.max_transaction {
            return Err(Wait::Coins);
        }
        let piece = |index: u64| left / pieces + if index == 0 { left % pieces } else { 0 };
        let change: Vec<u64> = (0..pieces).map(piece).filter(|value| *value >= self.sizes.dust).collect();
        let fee = total(&inputs) - outputs.value - change.iter().sum::<u64>();
        Ok(Terms { purpose, price: Price { max: rate, tip: None }, units, inputs, change, fee })
    }
}

#[cfg(test)]
mod tests;
