//! Slots that are an account's nonces, which are spent in order.

use std::ops::RangeInclusive;

use super::interface::{Claimed, Gap, OutsideUse, PoolEdge, PricingContext, SlotModel, Standing, WRONG_STATES};
use crate::Position;
use crate::impossible::Impossible;
use crate::ledger::{LaneState, Ledger};
use crate::port::{HistoryScan, Purpose, Sequence, SlotStates, Terms};
use crate::slot::Slot;
use crate::states::Wait;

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
        super::gas_terms::next(pricing, slot, purpose)
    }
}
