//! Does the journal explain the chain? Only this part issues the [`Permit`] that binding a slot requires.
//!
//! It owns how far the comparison at the start has come, and the history scan that is under way. The lane calls
//! `on_account` with each reading of the account, `after_answer` after every answer, `on_fact` for every fact, `gate`
//! before it binds, and `flush` at the end of a step. Work that another part gives up goes through `give_up`, since
//! only this part knows whether "unsent" means "not paid".

mod history_scan;
mod paid_before;

use self::history_scan::HistoryScanRun;
pub(super) use self::history_scan::{runnable_history_scan, scan_history_back_to};
pub(super) use self::paid_before::{doubt_if_paid_before, doubt_unsent_work};
use super::chain_view::Readiness;
use super::context::{Context, GiveUp, Output};
use super::timers::Timer;
use crate::Position;
use crate::entry::{ExecutionFact, Fact, LaneFact, SlotFact};
use crate::impossible::Impossible;
use crate::intent::NATIVE;
use crate::model::{Binding, OutsideUse, Standing};
use crate::port::{Finding, HistoryScan, HistoryScanRound, Topic};
use crate::rules::DAY;
use crate::slot::Slot;
use crate::states::{PauseCause, Wait};
use crate::time::Instant;

/// How far back a new journal reads the wallet's transactions, unless the operator asks for more.
const LOOK_BACK: u64 = 7 * DAY;
/// A reorg can put a transaction this far under the last block that the journal mentions.
const REORG_MARGIN: u64 = 128;

#[derive(Clone, Debug)]
pub(super) struct Reconciler {
    comparison: Comparison,
    history_scan: HistoryScanRun,
    /// Since when the chain has kept the lane waiting.
    held_since: Option<Instant>,
    /// Since when no pool has held the outside transaction that our slots wait behind.
    gap_since: Option<Instant>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Comparison {
    /// No provider that has reached the journal's own blocks has shown the account yet.
    Due,
    /// Some of our slots were spent while the lane was down, and it has yet to ask by what.
    AwaitingSpenders,
    /// It has asked, and the search was cut short. One of those spenders may be a payment that the journal has lost.
    SearchingAgain,
    Done {
        at: Instant,
        height: u64,
    },
}

/// Shows that the journal explained the chain a moment ago.
#[derive(Debug)]
pub(super) struct Permit {
    next: Position,
    height: u64,
}

#[derive(Debug)]
pub(super) enum Gate {
    Open(Permit),
    /// The facts that binding needs are being read.
    Reading,
    Closed(Wait),
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum GivenUp {
    Yes,
    /// It is uncertain instead.
    MayHaveBeenPaid,
    /// "Unsent" is not yet known to mean "not paid", so calling it failed would be a guess.
    NotYet,
}

impl Permit {
    pub fn bind(&mut self, Binding { intents, inputs }: Binding, out: &mut Output) {
        out.record_slot(self.next, SlotFact::Bound { intents, inputs, height: self.height });
        self.next = self.next.saturating_add(1);
    }
}

impl Gate {
    pub fn wait(&self) -> Option<Wait> {
        if let Self::Closed(wait) = self { Some(wait.clone()) } else { None }
    }
}

impl Reconciler {
    pub fn new(now: Instant) -> Self {
        Self {
            comparison: Comparison::Due,
            history_scan: HistoryScanRun::default(),
            held_since: Some(now),
            gap_since: None,
        }
    }

    pub fn has_compared(&self) -> bool {
        matches!(self.comparison, Comparison::Done { .. })
    }

    pub fn awaits_first_reading(&self, cx: &Context) -> bool {
        let is_unread = cx.chain.account.is_none() && !cx.chain.is_failing(&Topic::Account);
        is_unread || self.comparison == Comparison::AwaitingSpenders
    }

    /// `other` is a reason of the lane's own not to bind, which saves reading anything.
    pub fn gate(&self, cx: &Context, other: Option<Wait>, waiting_since: Option<Instant>, out: &mut Output) -> Gate {
        let lane = &cx.ledger.lane;
        if lane.pause.is_some() {
            return Gate::Closed(Wait::Unpause);
        }
        if self.awaits_first_reading(cx) {
            return Gate::Reading;
        }
        let closed = match () {
            () if cx.chain.account.is_none() => Some(Wait::Provider),
            () if self.is_chain_behind(cx) => Some(Wait::ChainBehindJournal),
            () if self.comparison == Comparison::SearchingAgain => Some(Wait::Provider),
            () if lane.history_scan.is_some() => Some(Wait::HistoryScan),
            () => other,
        };
        if let Some(wait) = closed {
            return Gate::Closed(wait);
        }
        match cx.require(&[Topic::OutsideUse, Topic::Fees, Topic::Balance(NATIVE.into())], waiting_since, out) {
            Readiness::Ready => Gate::Open(Permit { next: lane.next_position, height: cx.chain.head }),
            Readiness::Reading => Gate::Reading,
            Readiness::Failing => Gate::Closed(Wait::Provider),
        }
    }

    pub fn stall(&self, cx: &Context) -> Option<Wait> {
        match cx.model.outside_gap(&cx.ledger) {
            _ if self.is_chain_behind(cx) => Some(Wait::ChainBehindJournal),
            gap => gap.map(|gap| Wait::Gap { position: gap.position }),
        }
    }

    fn is_chain_behind(&self, cx: &Context) -> bool {
        cx.chain.account.as_ref().is_some_and(|(_, height)| {
            self.comparison == Comparison::Due || cx.model.lacks_final_slots(&cx.ledger.lane, *height)
        })
    }

    /// Journals what the chain shows beyond the journal. At the start, that may be our own lost work.
    pub fn on_account(&mut self, cx: &Context, outside: Option<OutsideUse>, height: u64, out: &mut Output) {
        match outside {
            Some(outside) => self.on_outside_use(cx, outside, height, out),
            None => self.fill_gap(cx, out),
        }
        // A provider that has not reached the journal's own blocks cannot show what came after them.
        if !self.has_compared() && Some(height) >= cx.ledger.lane.height {
            if !cx.ledger.slots().any(|slot| is_spent_by_unknown(cx, slot)) {
                self.comparison = Comparison::Done { at: cx.now.instant, height };
            } else if self.comparison == Comparison::Due {
                self.comparison = Comparison::AwaitingSpenders;
            }
        }
    }

    fn on_outside_use(&self, cx: &Context, outside: OutsideUse, height: u64, out: &mut Output) {
        let lane = &cx.ledger.lane;
        let is_suspect = !self.has_compared() || cx.ledger.lane.is_paused_behind_chain();
        // No transaction that was made after the journal's last entry can be in a lower block.
        let far_back = height.saturating_sub(LOOK_BACK / cx.pace().block);
        let since_height = lane.height.map_or(far_back, |height| height.saturating_sub(REORG_MARGIN));
        match outside {
            OutsideUse::Positions { taken, all_mined } => {
                let (from, to) = (taken.start, taken.end);
                out.record_lane(LaneFact::Outside { from, to, height });
                // Soon after the start, the first provider to answer may have been behind.
                let is_early =
                    matches!(self.comparison, Comparison::Done { at, .. } if cx.since(at) < cx.pace().evidence);
                if is_suspect || (is_early && all_mined) {
                    history_scan::want(cx, HistoryScan::new(Some((from, to)), since_height), out);
                }
                if is_suspect {
                    let count = to - from;
                    Self::pause(
                        cx,
                        format!("the wallet has sent {count} transaction(s) that the journal does not hold"),
                        out,
                    );
                }
            }
            OutsideUse::Transactions if is_suspect => {
                // With no positions to go by, our own closed slots would be taken for someone else's.
                let above_final = lane.final_height.map_or(0, |height| height.saturating_add(1));
                history_scan::want(cx, HistoryScan::new(None, since_height.max(above_final)), out);
                Self::pause(cx, "the wallet has sent transactions that the journal does not hold".into(), out);
            }
            OutsideUse::Transactions => {}
        }
    }

    /// Binds a no-op where an outside transaction has vanished and something of ours waits behind it.
    fn fill_gap(&mut self, cx: &Context, out: &mut Output) {
        let Some(gap) = cx.model.outside_gap(&cx.ledger).filter(|gap| !gap.pooled) else {
            self.gap_since = None;
            return;
        };
        let since = *self.gap_since.get_or_insert(cx.now.instant);
        if gap_holds_up_work(cx, gap.position) && cx.since(since) >= cx.pace().stuck {
            self.gap_since = None;
            let no_op = SlotFact::Bound { intents: Vec::new(), inputs: Vec::new(), height: cx.chain.head };
            out.record_slot(gap.position, no_op);
        }
    }

    pub fn after_answer(&mut self, cx: &Context, topic: &Topic, is_complete: bool, out: &mut Output) {
        let is_searching = matches!(self.comparison, Comparison::AwaitingSpenders | Comparison::SearchingAgain);
        if is_searching && *topic == cx.model.source(Topic::Spenders) {
            let is_open = |slot: &Slot| is_spent_by_unknown(cx, slot) && cx.ledger.is_wanted(slot);
            self.comparison = match is_complete || !cx.ledger.slots().any(is_open) {
                true => Comparison::Done { at: cx.now.instant, height: cx.chain.head },
                false => Comparison::SearchingAgain,
            };
        }
        self.follow_chain(cx, out);
    }

    pub fn on_timer(&mut self, cx: &Context, out: &mut Output) {
        if self.waits_for_chain(cx) {
            out.need(Topic::Account);
        }
    }

    /// Has the account read again for as long as the chain keeps the lane waiting.
    fn follow_chain(&mut self, cx: &Context, out: &mut Output) {
        if self.waits_for_chain(cx) {
            let since = *self.held_since.get_or_insert(cx.now.instant);
            out.wake_by(Timer::Reconcile, cx.after(cx.pace().back_off(cx.since(since))));
        } else {
            self.held_since = None;
        }
    }

    fn waits_for_chain(&self, cx: &Context) -> bool {
        self.is_chain_behind(cx)
            || self.comparison == Comparison::SearchingAgain
            || (cx.ledger.lane.history_scan.is_some() && runnable_history_scan(cx).is_none())
            || cx.model.outside_gap(&cx.ledger).is_some_and(|gap| gap_holds_up_work(cx, gap.position))
    }

    pub fn on_fact(&mut self, cx: &Context, fact: &Fact, out: &mut Output) {
        match fact {
            Fact::Slot(position, SlotFact::Mined { spend }) if matches!(spend.finding, Finding::Foreign { .. }) => {
                let while_down = match self.comparison {
                    Comparison::Done { height, .. } => spend.block.height <= height,
                    Comparison::Due | Comparison::AwaitingSpenders | Comparison::SearchingAgain => true,
                };
                if while_down && cx.ledger.slot(*position).is_some_and(|slot| cx.ledger.is_wanted(slot)) {
                    let tx = cx.model.format_hash(spend.tx.as_slice());
                    Self::pause(cx, format!("slot {position} was spent by {tx}, which the journal does not hold"), out);
                }
            }
            Fact::Lane(LaneFact::Paused { .. }) => out.wake_by(Timer::Suspects, cx.now.instant),
            Fact::Lane(LaneFact::HistoryScanned { .. }) => {
                paid_before::point_at_likely_payments(cx, out);
                self.follow_chain(cx, out);
            }
            Fact::Lane(LaneFact::HistoryScanWanted { .. } | LaneFact::Unpaused { .. }) => self.follow_chain(cx, out),
            _ => {}
        }
    }

    pub fn on_admitted(cx: &Context, out: &mut Output) {
        if cx.ledger.lane.is_paused_behind_chain() {
            out.wake_by(Timer::Suspects, cx.now.instant);
        }
    }

    pub fn on_history_scanned(
        &mut self,
        cx: &Context,
        round: Option<HistoryScanRound>,
        out: &mut Output,
    ) -> Result<(), Impossible> {
        self.history_scan.on_round(cx, round, out)
    }

    pub fn resume_history_scan(&mut self) {
        self.history_scan.resume();
    }

    pub fn flush(&mut self, cx: &Context, out: &mut Output) {
        self.history_scan.start_round(cx, out);
    }

    pub fn survey_progress(&self, cx: &Context) -> Option<String> {
        self.history_scan.progress(cx)
    }

    /// Pauses the wallet because its journal may be behind the chain.
    pub fn pause(cx: &Context, detail: String, out: &mut Output) {
        if !cx.ledger.lane.is_paused_behind_chain() {
            out.record_lane(LaneFact::Paused { cause: PauseCause::JournalBehindChain, detail, by: None });
        }
    }

    /// Abandons work that has no slot, and races a cancel against work that has one.
    pub fn give_up(&self, cx: &Context, GiveUp { id, reason, detail, by }: GiveUp, out: &mut Output) -> GivenUp {
        match cx.ledger.execution(id).and_then(|execution| execution.position) {
            Some(position) => out.record_slot(position, SlotFact::CancelWanted { reason, detail, by }),
            None if !self.has_compared() || cx.ledger.lane.history_scan.is_some() => return GivenUp::NotYet,
            None if doubt_if_paid_before(cx, id, out) => return GivenUp::MayHaveBeenPaid,
            None => out.record_execution(id, ExecutionFact::Abandoned { reason, detail, by }),
        }
        GivenUp::Yes
    }
}

fn is_spent_by_unknown(cx: &Context, slot: &Slot) -> bool {
    !slot.is_final && slot.spend.is_none() && cx.model.standing(slot) == Standing::Spent
}

fn gap_holds_up_work(cx: &Context, position: Position) -> bool {
    let lane = &cx.ledger.lane;
    cx.ledger.slots_in(position..).next().is_some() || (lane.history_scan.is_some() && lane.pause.is_none())
}
