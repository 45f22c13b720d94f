//! The gas limit and the price of an account's next attempt, inside every bound that holds for it.

use super::{PricingContext, surcharge_of, with_margin};
use crate::intent::{Action, NATIVE};
use crate::outside::Work;
use crate::port::{Envelope, Price, Purpose, Rejection, Terms};
use crate::slot::{Attempt, Slot};
use crate::states::Wait;
use crate::tags::Room;
use crate::{U256, fees, token_batch};

/// An unmarked transaction's price varies with its intent, by up to this part of it.
const SALT_PARTS: u64 = 256;
const LATER_SLOTS: usize = 16;
const MOST_TIMES_THE_ESTIMATE: u64 = 4;
/// On a cheap chain a mark alone takes the fee cap, which is not paid, past the ceiling for bumps. The fee cap may then
/// still grow to this many times the first attempt's.
const GROWTH_OF_A_MARKED_CAP: u64 = 4;

pub(super) fn next(pricing: &PricingContext, slot: &Slot, purpose: Purpose) -> Result<Terms, Wait> {
    let market = &pricing.market;
    // What the transaction takes from the wallet beside its gas, with the highest tip that was asked for.
    let mut whole = Action::default();
    for member in pricing.ledger.members(slot).filter(|_| purpose == Purpose::Pay) {
        whole.value = whole.value.saturating_add(member.intent.action.value);
        whole.value = whole.value.saturating_add(U256::from(member.observed().1.surcharge));
        whole.tip = whole.tip.max(member.intent.action.tip);
    }
    let (units, max_units) = gas_limit(pricing, slot, purpose);
    let may_be_pooled = |attempt: &&Attempt| attempt.terms.purpose != purpose || !attempt.is_out_of_bounds();
    let prices = slot.rivals().filter(may_be_pooled).map(|attempt| attempt.terms.price);
    let highest = prices.reduce(|one, other| Price { max: one.max.max(other.max), tip: one.tip.max(other.tip) });
    // A low tip is only the caller's opening offer.
    let tip = if highest.is_some() { whole.tip.max(Some(market.tip)) } else { whole.tip };
    let price_under = |cap: u64| {
        let wanted = fees::opening(market, tip, cap);
        match highest {
            Some(highest) => fees::replacement(highest, wanted, cap),
            None => (wanted.max >= market.base).then_some(wanted),
        }
    };

    let mut cap = pricing.cap(slot, purpose);
    price_under(cap).ok_or_else(|| pricing.over_cap(cap))?;

    let going = fees::going(market, tip);
    if let Some(ceiling) = highest.and(pricing.bump_ceiling(slot, purpose, going)) {
        let first = slot.rivals().find(|first| first.terms.purpose == purpose && first.terms.price.tip.is_some());
        cap =
            cap.min(ceiling.max(first.map_or(0, |first| first.terms.price.max.saturating_mul(GROWTH_OF_A_MARKED_CAP))));
        let paid = |price: &Price| price.tip.map_or(price.max, |tip| market.base.saturating_add(tip));
        price_under(cap).filter(|price| paid(price) <= ceiling).ok_or_else(|| pricing.over_ceiling(going))?;
    }

    let for_each_unit = |total: U256| (total / U256::from(units.max(1))).saturating_to::<u64>();
    let budgeted = pricing.max_cost.saturating_sub(U256::from(with_margin(surcharge_of(pricing.ledger, slot))));
    let most = market.max_fee.map_or(budgeted, |max_fee| budgeted.min(U256::from(max_fee)));
    cap = cap.min(for_each_unit(most));
    price_under(cap).ok_or_else(|| pricing.over_cap(cap))?;

    let price = pricing.balances.left_for_fee(&whole).and_then(|left| price_under(cap.min(for_each_unit(left))));
    let price = price.ok_or_else(|| Wait::Funds { asset: NATIVE.into(), figures: None })?;
    let room = Room {
        base_fee: market.base,
        lowest_cap: highest.map_or(0, |highest| fees::least_replacement(highest.max)),
        highest_cap: cap,
        max_units,
        affordable: (U256::from(units) * U256::from(price.max)).saturating_add(pricing.spare).min(most),
    };
    let (price, units) = named(pricing, slot, purpose, (price, units), room, most);
    Ok(Terms { purpose, price, units, inputs: Vec::new(), change: Vec::new(), fee: 0 })
}

/// The limit, and the most that a mark may make of it. Each refusal of too much gas takes most of the margin off.
fn gas_limit(pricing: &PricingContext, slot: &Slot, purpose: Purpose) -> (u64, u64) {
    let tags = if slot.is_token_batch() { slot.intents.len() as u64 * token_batch::CANCEL_UNITS_A_ROW } else { 0 };
    let (mut units, mut margin) =
        (if purpose == Purpose::Pay { 0 } else { pricing.cancel_units.saturating_add(tags) }, 0u64);
    for (_, observed) in pricing.ledger.members(slot).filter(|_| purpose == Purpose::Pay).map(|one| one.observed()) {
        units = units.saturating_add(observed.units);
        margin = margin.saturating_add(observed.margin);
    }
    let estimate = units.saturating_sub(margin);
    // Where a new estimate is no higher than what was refused as too low, only trying more can find what the nodes want.
    let too_low = |attempt: &&Attempt| {
        attempt.terms.purpose == purpose && attempt.is_out_of_bounds() && attempt.was_refused_as(Rejection::GasTooLow)
    };
    if let Some(refused) =
        slot.rivals().filter(too_low).map(|attempt| attempt.terms.units).max().filter(|most| *most >= units)
    {
        units = refused.saturating_add(refused / 2).min(units.saturating_mul(MOST_TIMES_THE_ESTIMATE));
    }
    let too_high =
        |attempt: &&Attempt| attempt.terms.purpose == purpose && attempt.was_refused_as(Rejection::GasTooHigh);
    match slot.rivals().filter(too_high).map(|attempt| attempt.terms.units.saturating_sub(estimate)).min() {
        Some(refused_margin) => (units.min(estimate + refused_margin / 4), estimate + refused_margin / 2),
        None => (units, u64::MAX),
    }
}

/// Has the price and the gas limit name the slot's work, where there is room for that and they come to at `most` this.
fn named(
    pricing: &PricingContext,
    slot: &Slot,
    purpose: Purpose,
    plain: (Price, u64),
    room: Room,
    most: U256,
) -> (Price, u64) {
    let (price, units) = plain;
    let Some(intent) = pricing.ledger.members(slot).next().map(|member| &member.intent) else { return plain };
    let marked = pricing.rules.tagging.as_ref().zip(intent.work_key()).and_then(|(tagging, key)| {
        let (tag, action) = match token_batch::rows(pricing.rules, pricing.ledger, slot, purpose).as_slice() {
            [] => (tagging.tag(key), Work::of(intent).digest(purpose)),
            rows => (token_batch::TAG, token_batch::digest(rows)),
        };
        let envelope = Envelope { position: slot.position, price, units, action, ..Envelope::default() };
        let mark = |room| tagging.mark(tag, &envelope, room);
        // What later slots are to pay out is still in the wallet when this one is mined.
        mark(room).or_else(|| {
            mark(Room { affordable: room.affordable.saturating_add(held_for_later(pricing, slot)).min(most), ..room })
        })
    });
    marked.unwrap_or_else(|| {
        // Two journals that share a wallet must not sign the same bytes for different work, and both call it theirs.
        let max = price.max.saturating_add(intent.id.as_u64_pair().1 % (price.max / SALT_PARTS + 1));
        let fits = max <= room.highest_cap && U256::from(units) * U256::from(max) <= room.affordable;
        if fits { (Price { max, ..price }, units) } else { plain }
    })
}

/// The coin that the next few slots will send, as far as the wallet is known to hold it.
fn held_for_later(pricing: &PricingContext, slot: &Slot) -> U256 {
    let later = pricing.ledger.slots_in(slot.position.saturating_add(1)..).take(LATER_SLOTS);
    let values = later.flat_map(|slot| pricing.ledger.members(slot)).map(|member| member.intent.action.value);
    values.fold(U256::ZERO, U256::saturating_add)
}
