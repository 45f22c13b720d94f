//! Deals with positions that the journal gave to outside transactions, and that no block or pool holds.
//!
//! It owns how long the lowest of them has been empty.

use crate::Position;
use crate::entry::{LaneFact, SlotFact};
use crate::lane::context::{Context, Output};
use crate::states::Wait;
use crate::time::Instant;

/// A no-op costs a fee, so no more than this many are sent to reach our own slots.
const MAX_NO_OPS: u64 = 2_048;
/// Lost payments that have vanished are shut out with no-ops, if they are no more than this many.
const MAX_VANISHED: u64 = 64;

#[derive(Clone, Debug, Default)]
pub(super) struct Gaps {
    empty_since: Option<Instant>,
}

impl Gaps {
    /// Gives the lane's next position, if that has been lowered.
    pub fn on_account(&mut self, cx: &Context, out: &mut Output) -> Option<Position> {
        let Some(gap) = cx.model.outside_gap(&cx.ledger).filter(|gap| !gap.pooled) else {
            self.empty_since = None;
            return None;
        };
        let patience = if is_current(cx) { cx.pace().stuck } else { cx.pace().evidence };
        if cx.since(*self.empty_since.get_or_insert(cx.now.instant)) < patience {
            return None;
        }
        let (lane, from) = (&cx.ledger.lane, gap.position);
        if is_unfounded(cx, from) {
            self.empty_since = None;
            out.record_lane(LaneFact::OutsideWithdrawn { from });
            return Some(from);
        }
        // Behind a gap a pool may hold lost payments, which the first no-op sets free.
        let may_fill_itself = lane.history_scan.is_some() || from < lane.read_below || !is_current(cx);
        let end = if may_fill_itself { from.saturating_add(1) } else { end_of_gap(cx, from) };
        if holds_up_work(cx, from) && end - from <= MAX_NO_OPS {
            self.empty_since = None;
            bind_no_ops(cx, from..end, out);
        }
        None
    }
}

pub(super) fn bind_no_ops(cx: &Context, positions: std::ops::Range<Position>, out: &mut Output) {
    for position in positions.filter(|position| cx.ledger.slot(*position).is_none()) {
        out.record_slot(position, SlotFact::Bound { intents: Vec::new(), inputs: Vec::new(), height: cx.chain.head });
    }
}

/// Whether only a provider's word stands behind the positions from this one on.
fn is_unfounded(cx: &Context, from: Position) -> bool {
    let lane = &cx.ledger.lane;
    let may_be_lost_work = lane.history_scan.is_some()
        && (lane.next_position - from <= MAX_VANISHED || cx.model.has_queued_transactions());
    is_current(cx) && !may_be_lost_work && from >= lane.bound_below.max(lane.read_below)
}

/// A provider that lags shows a gap where there is none.
fn is_current(cx: &Context) -> bool {
    let lane = &cx.ledger.lane;
    cx.chain.account.as_ref().is_some_and(|(_, height)| Some(*height) >= lane.mined_height.max(lane.outside_height))
}

fn end_of_gap(cx: &Context, from: Position) -> Position {
    let run = cx.ledger.lane.outside.iter().find(|run| run.contains(&from));
    run.map_or(from, |run| run.end)
}

fn holds_up_work(cx: &Context, position: Position) -> bool {
    let lane = &cx.ledger.lane;
    let would_bind = || {
        lane.history_scan.is_some() || cx.ledger.executions().any(|one| one.is_unsent() || one.open_match().is_some())
    };
    cx.ledger.slots_in(position..).next().is_some() || (lane.pause.is_none() && would_bind())
}

/// Whether the account has to be read until the gap has closed.
pub(super) fn is_open(cx: &Context) -> bool {
    cx.model
        .outside_gap(&cx.ledger)
        .is_some_and(|gap| holds_up_work(cx, gap.position) || is_unfounded(cx, gap.position))
}

/// Why no slot may be bound: it would wait behind positions that may be about to be taken back, or never be reached.
pub(super) fn wait(cx: &Context) -> Option<Wait> {
    let position = cx.model.outside_gap(&cx.ledger)?.position;
    Some(match end_of_gap(cx, position) - position > MAX_NO_OPS && !is_unfounded(cx, position) {
        true => Wait::Stranded { position },
        false => Wait::Gap { position },
    })
}
