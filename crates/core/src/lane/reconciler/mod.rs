//! Does the journal explain the chain? Only this part issues the [`Permit`] that binding a slot requires.
//!
//! It owns how far the comparison at the start has come. [`claims`] weighs nonces that no transaction backs yet,
//! [`history_scan`] reads the transactions, [`outside_txs`] journals and announces them, [`paid_before`] matches them
//! with work, [`read_blocks`] watches their blocks, and [`gaps`] deals with those that vanish. [`trial`] guards the
//! first slot after a start. [`gate`] and [`giving_up`] draw the conclusions: may work be bound, and may it fail?
//!
//! The lane calls
//! `on_account` with each reading of the account, `after_answer` after every answer, `on_fact` for every fact, `gate`
//! before it binds, and `flush` at the end of a step. Work that another part gives up goes through `give_up`, since
//! only this part knows whether "unsent" means "not paid".

mod claims;
mod gaps;
mod gate;
mod giving_up;
mod held_cancels;
mod history_scan;
mod outside_txs;
mod paid_before;
mod read_blocks;
mod trial;

use self::claims::Claims;
use self::gaps::Gaps;
pub(super) use self::gate::{Gate, Permit};
pub(super) use self::giving_up::GivenUp;
use self::history_scan::HistoryScanRun;
pub(super) use self::history_scan::{runnable_history_scan, scan_history_back_to};
pub(super) use self::outside_txs::{accept_tag_secret, announce, note_lost_work, note_spender, pause_behind_chain};
pub(super) use self::paid_before::{
    attribute, check_if_paid_before, equal_unmarked, give_the_rest, lost_retry, match_next, suspects,
};
use self::read_blocks::ReadBlocks;
pub(super) use self::read_blocks::may_yet_be_paid;
use self::trial::Trial;
use super::context::{Context, Output};
use super::timers::Timer;
use crate::Position;
use crate::entry::{ExecutionFact, Fact, LaneFact, SlotFact};
use crate::impossible::Impossible;
use crate::model::{Claimed, OutsideUse, Standing};
use crate::port::{BlocksQuery, Finding, HistoryScan, HistoryScanRound, ProviderTip, Rejection, Spend, Topic, Vouch};
use crate::rules::DAY;
use crate::slot::Slot;
use crate::states::Wait;
use crate::time::Instant;

/// How far back a new journal reads the wallet's transactions, unless the operator asks for more.
const LOOK_BACK: u64 = 7 * DAY;
/// A reorg can put a transaction this far under the last block that the journal mentions.
const REORG_MARGIN: u64 = 128;
/// One order replaces this many pooled transactions.
const MAX_REPLACED: u64 = 64;

#[derive(Clone, Debug)]
pub(super) struct Reconciler {
    comparison: Comparison,
    history_scan: HistoryScanRun,
    /// Since when the chain has kept the lane waiting.
    held_since: Option<Instant>,
    claims: Claims,
    gaps: Gaps,
    read_blocks: ReadBlocks,
    trial: Trial,
    /// The journal has lost commits, and none of our transactions has been mined since.
    is_after_loss: bool,
    has_probe_out: bool,
    /// The highest slot that a provider has shown a stranger in, in a block that was not agreed on.
    contested: Option<Position>,
    /// The highest slot whose first attempt met a stranger in a node's pool.
    rivalled: Option<Position>,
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
        height: u64,
    },
}

impl Reconciler {
    pub fn new(now: Instant) -> Self {
        Self {
            comparison: Comparison::Due,
            history_scan: HistoryScanRun::default(),
            held_since: Some(now),
            claims: Claims::default(),
            gaps: Gaps::default(),
            read_blocks: ReadBlocks::default(),
            trial: Trial::default(),
            is_after_loss: false,
            has_probe_out: false,
            contested: None,
            rivalled: None,
        }
    }

    #[cfg(test)]
    pub fn skip_trial(&mut self) {
        self.trial = Trial::default();
    }

    pub fn has_compared(&self) -> bool {
        matches!(self.comparison, Comparison::Done { .. })
    }

    pub fn awaits_first_reading(&self, cx: &Context) -> bool {
        let is_unread = cx.chain.account.is_none() || (!self.has_compared() && self.claims.awaits_second_reading());
        (is_unread && !cx.chain.is_failing(&Topic::Account)) || self.comparison == Comparison::AwaitingSpenders
    }

    pub fn stall(&self, cx: &Context) -> Option<Wait> {
        let is_long = |since: Instant| cx.since(since) >= cx.pace().overdue;
        match (cx.model.outside_gap(&cx.ledger), self.claims.pooled()) {
            _ if self.awaits_first_reading(cx) => None,
            _ if self.is_chain_behind(cx) => Some(Wait::ChainBehindJournal),
            (Some(gap), _) if gap.pooled && self.held_since.is_some_and(is_long) => {
                Some(Wait::OutsidePending { position: gap.position })
            }
            (_, Some((_, since))) if is_long(since) => self.claims.wait(cx),
            _ => gaps::wait(cx),
        }
    }

    fn is_chain_behind(&self, cx: &Context) -> bool {
        cx.chain.account.as_ref().is_some_and(|(_, height)| {
            self.comparison == Comparison::Due || cx.model.lacks_final_slots(&cx.ledger.lane, *height)
        })
    }

    /// Journals what the chain shows beyond the journal. At the start, that may be our own lost work.
    pub fn on_account(
        &mut self,
        cx: &Context,
        outside: Option<OutsideUse>,
        height: u64,
        vouch: Vouch,
        out: &mut Output,
    ) {
        let lane = &cx.ledger.lane;
        if !self.has_compared() {
            outside_txs::check_tag_secret(cx, out);
        }
        let claimed = if let Some(OutsideUse::Positions(claimed)) = outside { Some(claimed) } else { None };
        match self.claims.on_reading(cx, claimed) {
            Some(claimed) => self.on_outside_positions(cx, claimed, height, out),
            None if self.claims.awaits_second_reading() => return out.need(Topic::Account),
            None if outside == Some(OutsideUse::Transactions) => Self::on_outside_transactions(cx, height, out),
            None => {
                if let Some(next) = self.gaps.on_account(cx, out) {
                    self.claims = Claims::default();
                    self.claims.probe(next);
                }
            }
        }
        // A provider that has not reached the journal's own blocks cannot show what came after them.
        if self.has_compared() || vouch == Vouch::No || Some(height) < lane.mined_height {
            return;
        }
        if self.comparison == Comparison::Due {
            self.trial.begin(cx, height);
        }
        if vouch == Vouch::Unsure || Some(height) < lane.height {
            self.claims.probe(lane.next_position);
        }
        // Only some providers show this slot as spent, and perhaps by lost work.
        let claimed =
            cx.ledger.slots_in(..cx.chain.claimed_below).filter(|slot| slot.spend.is_none() && cx.is_free(slot));
        if let Some(slot) = claimed.last() {
            self.claims.probe(slot.position);
        }
        if !cx.ledger.slots().any(|slot| is_spent_by_unknown(cx, slot)) {
            self.comparison = Comparison::Done { height };
        } else if self.comparison == Comparison::Due {
            self.comparison = Comparison::AwaitingSpenders;
        }
    }

    pub fn on_no_outside_use(&mut self, cx: &Context) {
        self.claims.on_reading(cx, None);
    }

    /// What was sent while the lane was not running pauses it unread. Anything else is read first, once it is mined.
    fn on_outside_positions(&mut self, cx: &Context, claimed: Claimed, height: u64, out: &mut Output) {
        let is_suspect = !self.has_compared() || cx.ledger.lane.is_paused_behind_chain();
        let (from, to) = (cx.ledger.lane.next_position, if is_suspect { claimed.pooled } else { claimed.mined });
        if to <= from {
            return;
        }
        self.claims.settle_below(to);
        // One provider may show more than was agreed on.
        out.need(Topic::Account);
        out.record_lane(LaneFact::Outside { from, to, height });
        let history_scan = HistoryScan::new(Some((from, to)), oldest_to_read(cx, height));
        history_scan::want(cx, HistoryScan { is_news: !is_suspect, ..history_scan }, out);
        if is_suspect {
            let detail = format!("the wallet has sent {} transaction(s) that the journal does not hold", to - from);
            pause_behind_chain(cx, detail, out);
        }
    }

    /// They can carry no mark, so any of them may be our own lost work.
    fn on_outside_transactions(cx: &Context, height: u64, out: &mut Output) {
        // With no positions to go by, our own closed slots would be taken for someone else's.
        let above_final = cx.ledger.lane.final_height.map_or(0, |height| height.saturating_add(1));
        history_scan::want(cx, HistoryScan::new(None, oldest_to_read(cx, height).max(above_final)), out);
        pause_behind_chain(cx, "the wallet has sent transactions that the journal does not hold".into(), out);
    }

    /// Binds no-ops over the outside transactions that wait in a pool. Says whether there are any.
    pub fn replace_pending(&mut self, cx: &Context, out: &mut Output) -> bool {
        let next = cx.ledger.lane.next_position;
        let positions = match (cx.model.outside_gap(&cx.ledger), self.claims.pooled()) {
            (Some(gap), _) if gap.pooled => gap.position..gap.position.saturating_add(1),
            (_, Some((to, _))) => next..to.min(next.saturating_add(MAX_REPLACED)),
            _ => return false,
        };
        // Until the no-ops are mined, the transactions that nobody has read may still win.
        self.claims.probe(positions.end.saturating_sub(1));
        self.claims.settle_below(positions.end);
        gaps::bind_no_ops(cx, positions, out);
        true
    }

    pub fn after_answer(&mut self, cx: &Context, topic: &Topic, is_complete: bool, out: &mut Output) {
        self.trial.after_answer(cx, topic, out);
        self.is_after_loss |= cx.ledger.lane.is_paused_behind_chain();
        let is_searching = matches!(self.comparison, Comparison::AwaitingSpenders | Comparison::SearchingAgain);
        if is_searching && *topic == cx.model.source(Topic::Spenders) {
            let is_open = |slot: &Slot| is_spent_by_unknown(cx, slot) && cx.ledger.is_wanted(slot);
            self.comparison = match is_complete || !cx.ledger.slots().any(is_open) {
                true => Comparison::Done { height: cx.chain.head },
                false => Comparison::SearchingAgain,
            };
        }
        let has_read_all = self.has_compared() && cx.ledger.lane.history_scan.is_none() && !self.claims.is_open(cx);
        if matches!(topic, Topic::Account | Topic::OutsideUse) && is_complete && has_read_all && !self.may_be_unread(cx)
        {
            held_cancels::carry_out(cx, out);
        }
        self.follow_chain(cx, out);
    }

    pub fn on_timer(&mut self, cx: &Context, out: &mut Output) {
        if self.waits_for_chain(cx) {
            out.need(Topic::Account);
        }
        if self.is_blind_after_loss(cx) && self.waits_for_chain(cx) {
            out.need(Topic::OutsideUse);
        }
        if !cx.ledger.lane.read_blocks.is_empty() && has_waiting_work(cx) {
            out.need(Topic::Blocks);
        }
    }

    pub fn extend_query(&mut self, cx: &Context, query: Option<BlocksQuery>) -> Option<BlocksQuery> {
        self.read_blocks.extend_query(cx, query)
    }

    pub fn on_blocks(&mut self, cx: &Context, tips: &[ProviderTip], out: &mut Output) {
        self.read_blocks.on_blocks(cx, tips, out);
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

    /// A lost transaction may have turned up since the nonce was last read.
    fn is_blind_after_loss(&self, cx: &Context) -> bool {
        self.is_after_loss && cx.chain.is_failing(&cx.model.source(Topic::OutsideUse))
    }

    fn waits_for_chain(&self, cx: &Context) -> bool {
        self.is_chain_behind(cx)
            || self.comparison == Comparison::SearchingAgain
            || (cx.ledger.lane.history_scan.is_some() && runnable_history_scan(cx).is_none())
            || self.claims.is_open(cx)
            || gaps::is_open(cx)
            || held_cancels::are_waiting(cx)
            || (self.may_be_unread(cx) && has_waiting_work(cx))
    }

    pub fn on_fact(&mut self, cx: &Context, fact: &Fact, out: &mut Output) {
        if let Fact::Slot(position, fact) = fact
            && self.trial.on_fact(cx, *position, fact, out)
        {
            self.claims.probe(*position);
        }
        match fact {
            Fact::Slot(_, SlotFact::Bound { .. }) => self.has_probe_out |= self.claims.is_probing(cx),
            Fact::Slot(
                position,
                SlotFact::Refused { attempt: 0, rejection: Rejection::ReplacementUnderpriced, .. },
            ) if cx.model.is_ordered() => {
                self.rivalled = self.rivalled.max(Some(*position));
            }
            Fact::Slot(position, SlotFact::Mined { spend }) => {
                self.is_after_loss &= spend.receipt().is_none();
                self.on_mined(cx, *position, spend, out);
            }
            Fact::Slot(position, SlotFact::Settled { .. }) if let Some(slot) = cx.ledger.slot(*position) => {
                paid_before::note_duplicates(cx, slot, out);
            }
            Fact::Lane(LaneFact::Unexplained { transaction }) => {
                let lane = &cx.ledger.lane;
                // A history scan that began with a pause, or by an operator's order, brings no news.
                let is_expected = |history_scan: &HistoryScan| {
                    let covers = |(from, to)| transaction.position().is_none_or(|at| (from..to).contains(&at));
                    !history_scan.is_news && history_scan.positions.is_none_or(covers)
                };
                if !lane.history_scan.iter().chain(&lane.later_history_scans).any(is_expected) {
                    outside_txs::pause_if_called_for(cx, transaction, out);
                }
                out.wake_by(Timer::Suspects, cx.now.instant);
            }
            Fact::Lane(
                LaneFact::Paused { .. }
                | LaneFact::Dismissed { .. }
                | LaneFact::TagSecret { .. }
                | LaneFact::HistoryScanned { .. }
                | LaneFact::HistoryScanWaived { .. }
                | LaneFact::OutsideWithdrawn { .. },
            ) => {
                out.wake_by(Timer::Suspects, cx.now.instant);
                self.follow_chain(cx, out);
            }
            Fact::Execution(_, ExecutionFact::Uncertain { .. }) => self.follow_chain(cx, out),
            Fact::Lane(LaneFact::HistoryScanWanted { .. }) => {
                self.history_scan.on_wanted();
                self.follow_chain(cx, out);
            }
            Fact::Lane(LaneFact::OutsideRead { .. }) => out.needs_afresh.push(Topic::Blocks),
            Fact::Execution(_, ExecutionFact::Matched { .. }) => self.follow_chain(cx, out),
            // The provider that is read may still be on the old chain.
            Fact::Lane(LaneFact::OutsideChecked { is_final: false, .. }) => self.history_scan.rest(cx, out),
            // The pause may have had another cause, and have hidden this one.
            Fact::Lane(LaneFact::Unpaused { .. }) => {
                outside_txs::check_tag_secret(cx, out);
                self.follow_chain(cx, out);
            }
            _ => {}
        }
    }

    fn on_mined(&mut self, cx: &Context, position: Position, spend: &Spend, out: &mut Output) {
        let Some(slot) = cx.ledger.slot(position) else { return };
        let is_foreign = matches!(spend.finding, Finding::Foreign { .. });
        // Whatever waited behind this position may have been mined with it.
        if is_foreign || std::mem::take(&mut self.has_probe_out) {
            out.needs_afresh.push(Topic::OutsideUse);
        }
        if !is_foreign {
            // A receipt that was being read has kept its execution from being matched.
            if !slot.recognised.is_empty() {
                out.wake_by(Timer::Suspects, cx.now.instant);
            }
            return;
        }
        let while_down = match self.comparison {
            Comparison::Done { height } => spend.block.height <= height,
            Comparison::Due | Comparison::AwaitingSpenders | Comparison::SearchingAgain => true,
        };
        if while_down && cx.ledger.is_wanted(slot) {
            let tx = cx.model.format_hash(spend.tx.as_slice());
            pause_behind_chain(cx, format!("slot {position} was spent by {tx}, which the journal does not hold"), out);
        }
        let own: Vec<_> = cx.ledger.members(slot).map(|member| member.intent.action.digest()).collect();
        note_spender(cx, spend, &own, out);
    }

    /// For every spender that a search finds, whatever the providers make of its block.
    pub fn on_found(&mut self, cx: &Context, position: Position, spend: &Spend, out: &mut Output) {
        let Some(slot) = cx.ledger.slot(position).filter(|slot| slot.purpose_of(spend.tx).is_none()) else { return };
        if cx.model.is_ordered() && slot.spend.is_none() {
            self.contested = self.contested.max(Some(position));
        }
        note_lost_work(cx, position, spend, out);
    }

    /// Until that slot's spender is known, it may be an outside transaction that has not been read.
    fn has_contested_slot(&self, cx: &Context) -> bool {
        let is_untaken = |slot: &&Slot| !slot.attempts.iter().any(|attempt| attempt.acknowledged);
        let rivalled = self.rivalled.and_then(|position| cx.ledger.slot(position)).filter(is_untaken);
        let contested = self.contested.and_then(|position| cx.ledger.slot(position));
        contested.into_iter().chain(rivalled).any(|slot| slot.spend.is_none() && !slot.is_final)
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

    /// Whether there may be outside transactions that are still to be read.
    pub fn may_find_payments(&self, cx: &Context) -> bool {
        let is_claimed = self.claims.awaits_second_reading() || self.claims.pooled().is_some();
        !self.has_compared() || cx.ledger.lane.history_scan.is_some() || is_claimed
    }

    /// Whether there is a sign of a transaction that cannot be read yet.
    pub fn may_be_unread(&self, cx: &Context) -> bool {
        let is_racing = |slot: &Slot| slot.intents.is_empty() && slot.spend.is_none() && !slot.is_final;
        self.claims.is_undecided(cx)
            || self.is_blind_after_loss(cx)
            || self.has_contested_slot(cx)
            || self.read_blocks.are_in_doubt(cx)
            || cx.ledger.slots().any(is_racing)
    }
}

fn has_waiting_work(cx: &Context) -> bool {
    cx.ledger
        .executions()
        .any(|execution| execution.is_unsent() || execution.open_match().is_some() || held_cancels::is_held(execution))
}

fn is_spent_by_unknown(cx: &Context, slot: &Slot) -> bool {
    !slot.is_final && slot.spend.is_none() && cx.model.standing(slot) == Standing::Spent
}

/// No transaction that was made after the journal's last entry can be in a lower block.
fn oldest_to_read(cx: &Context, head: u64) -> u64 {
    let far_back = head.saturating_sub(LOOK_BACK / cx.pace().block);
    cx.ledger.lane.mined_height.map_or(far_back, |height| height.saturating_sub(REORG_MARGIN))
}
