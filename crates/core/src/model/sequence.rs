//! Slots that are an account's nonces, which are spent in order.

use std::ops::RangeInclusive;

use super::interface::{Claimed, Gap, OutsideUse, PoolEdge, PricingContext, SlotModel, Standing, WRONG_STATES};
use crate::amount::U256;
use crate::impossible::Impossible;
use crate::intent::{Action, NATIVE};
use crate::ledger::{LaneState, Ledger};
use crate::outside::Work;
use crate::port::{Envelope, HistoryScan, Price, Purpose, Sequence, SlotStates, Terms};
use crate::slot::Slot;
use crate::states::Wait;
use crate::tags::Room;
use crate::{Position, fees};

/// An unmarked transaction's price varies with its intent, by up to this part of it.
const SALT_PARTS: u64 = 256;
const LATER_SLOTS: usize = 16;

#[derive(Clone, Debug, Default)]
pub(super) struct Nonces {
    /// None until a provider has answered.
    seen: Option<Sequence>,
    pool_is_shown: bool,
    /// Only the readings at the start look for these.
    queued_to: Position,
}

impl SlotModel for Nonces {
    fn observe(&mut self, states: SlotStates, lane: &LaneState) -> Result<Option<OutsideUse>, Impossible> {
        let SlotStates::Sequence(sequence) = states else { return Err(WRONG_STATES) };
        self.seen = Some(sequence);
        self.pool_is_shown |= sequence.pending > sequence.next;
        self.queued_to = self.queued_to.max(sequence.queued_to.unwrap_or(0));
        let pooled = sequence.next.max(sequence.pending).max(sequence.queued_to.unwrap_or(0));
        let is_beyond = pooled.max(sequence.highest) > lane.next_position;
        let claimed = Claimed { mined: sequence.next, pooled, is_listed: sequence.queued_to.is_some() };
        Ok(is_beyond.then_some(OutsideUse::Positions(claimed)))
    }

    fn note_mined(&mut self, position: Position) {
        if let Some(seen) = &mut self.seen {
            seen.next = seen.next.max(position.saturating_add(1));
            seen.pending = seen.pending.max(seen.next);
        }
    }

    fn standing(&self, slot: &Slot) -> Standing {
        match self.seen {
            Some(seen) if slot.position < seen.next => Standing::Spent,
            Some(seen) => Standing::Free { pooled: slot.position < seen.pending },
            None => Standing::Unknown,
        }
    }

    fn lacks_final_slots(&self, lane: &LaneState, _: u64) -> bool {
        self.seen.is_some_and(|seen| seen.next < lane.final_below)
    }

    fn is_ordered(&self) -> bool {
        true
    }

    fn places_ahead(&self, position: Position) -> u64 {
        self.seen.map_or(0, |seen| position.saturating_sub(seen.next))
    }

    fn pool_edge(&self) -> PoolEdge {
        PoolEdge { position: self.seen.map_or(0, |seen| seen.pending), pool_is_shown: self.pool_is_shown }
    }

    fn expected_next(&self, lane: &LaneState) -> RangeInclusive<Position> {
        self.seen.map_or(lane.next_position, |seen| seen.next.min(lane.next_position))..=lane.next_position
    }

    fn outside_gap(&self, ledger: &Ledger) -> Option<Gap> {
        let Sequence { next, pending, .. } = self.seen?;
        let is_outside = next >= ledger.lane.final_below && ledger.lane.outside.iter().any(|run| run.contains(&next));
        (is_outside && ledger.slot(next).is_none()).then_some(Gap { position: next, pooled: pending > next })
    }

    fn has_queued_transactions(&self) -> bool {
        self.seen.is_some_and(|seen| seen.next < self.queued_to)
    }

    /// One for each run of outside positions, since our own lie between them.
    fn history_scans_of_the_past(&self, lane: &LaneState, since_height: u64) -> Vec<HistoryScan> {
        lane.outside.iter().map(|run| HistoryScan::new(Some((run.start, run.end)), since_height)).collect()
    }

    /// A no-op of ours among the positions has to be final. Until then, a reorg could put the transaction that
    /// vanished, which nobody has read, in its place.
    fn can_scan_history(&self, history_scan: &HistoryScan, ledger: &Ledger) -> bool {
        let Some((from, to)) = history_scan.positions else { return true };
        self.seen.is_some_and(|seen| seen.next >= to)
            && ledger.slots_in(from..to).all(|slot| slot.is_final || !slot.intents.is_empty())
    }

    fn cancels_on_expiry(&self) -> bool {
        true
    }

    fn terms(&self, pricing: &PricingContext, slot: &Slot, purpose: Purpose) -> Result<Terms, Wait> {
        // What the transaction takes from the wallet beside its gas, with the highest tip that was asked for.
        let mut whole = Action::default();
        let mut units = if purpose == Purpose::Pay { 0 } else { pricing.cancel_units };
        for member in pricing.ledger.members(slot).filter(|_| purpose == Purpose::Pay) {
            let (_, observed) = member.observed();
            units = units.saturating_add(observed.units);
            whole.value = whole.value.saturating_add(member.intent.action.value);
            whole.value = whole.value.saturating_add(U256::from(observed.surcharge));
            whole.tip = whole.tip.max(member.intent.action.tip);
        }
        let highest = slot
            .rivals()
            .map(|attempt| attempt.terms.price)
            .reduce(|one, other| Price { max: one.max.max(other.max), tip: one.tip.max(other.tip) });
        let price_under = |cap: u64| {
            let wanted = fees::opening(&pricing.market, whole.tip, cap);
            match highest {
                Some(highest) => fees::replacement(highest, wanted, cap),
                None => (wanted.max >= pricing.market.base).then_some(wanted),
            }
        };
        let cap = pricing.cap(slot, purpose);
        price_under(cap).ok_or(Wait::FeeCap)?;

        let affordable = pricing.balances.left_for_fee(&whole).map(|left| left / U256::from(units.max(1)));
        let price = affordable.and_then(|most| price_under(cap.min(most.saturating_to())));
        let price = price.ok_or_else(|| Wait::Funds { asset: NATIVE.into() })?;
        let room = Room {
            base_fee: pricing.market.base,
            lowest_cap: highest.map_or(0, |highest| fees::least_replacement(highest.max)),
            highest_cap: cap,
            affordable: (U256::from(units) * U256::from(price.max)).saturating_add(pricing.spare),
        };
        let (price, units) = named(pricing, slot, purpose, (price, units), room);
        Ok(Terms { purpose, price, units, inputs: Vec::new(), change: Vec::new(), fee: 0 })
    }
}

/// Has the price and the gas limit name the slot's work, where there is room for that.
fn named(pricing: &PricingContext, slot: &Slot, purpose: Purpose, plain: (Price, u64), room: Room) -> (Price, u64) {
    let (price, units) = plain;
    let Some(intent) = pricing.ledger.members(slot).next().map(|member| &member.intent) else { return plain };
    let marked = pricing.rules.tagging.as_ref().zip(intent.work_key()).and_then(|(tagging, key)| {
        let action = Work::of(intent).digest(purpose);
        let envelope =
            Envelope { position: slot.position, price, units, action, reverted: None, block: None, tag: None };
        let mark = |room| tagging.mark(tagging.tag(key), &envelope, room);
        // What later slots are to pay out is still in the wallet when this one is mined.
        mark(room).or_else(|| {
            mark(Room { affordable: room.affordable.saturating_add(held_for_later(pricing, slot)), ..room })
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
