//! What has to be read next to settle each slot, and when? It asks for nothing while nothing can have changed.
//!
//! It owns the height that the lane waits for. [`search`] owns how long each slot has looked spent, and [`blocks`] how
//! long each has been disputed. `on_fact` sees every fact. A new block (`on_head`), a timer or a reader makes it
//! ask. For an answer the lane calls `recheck`,
//! `on_found`, and then `on_account`, `on_search` or `on_blocks`. It always ends with `after_answer`, which plans the
//! next reading.

mod blocks;
pub(super) mod dispute;
mod finality;
mod search;

use self::blocks::{BlockChecks, Scope, awaits_only_finality, deep_at};
use self::search::{Search, is_unread};
use super::context::{Context, Output};
use super::proofs;
use super::timers::Timer;
use crate::Position;
use crate::entry::{ExecutionFact, Fact, SlotFact};
use crate::model::Standing;
use crate::port::{BlocksQuery, Finding, ProviderTip, Spend, SpendersQuery, Topic, Watched};
use crate::rules::SECOND;
use crate::slot::{Phase, Slot};
use crate::time::Instant;

#[derive(Clone, Debug)]
pub(super) struct Confirmer {
    search: Search,
    blocks: BlockChecks,
    has_read_account: bool,
    wanted_height: Option<u64>,
    /// The first block that no search has been made for.
    next_block: u64,
    /// When a head was last reported.
    head_at: Instant,
    /// When evidence last moved.
    quiet_since: Instant,
}

impl Confirmer {
    pub fn new(now: Instant) -> Self {
        Self {
            search: Search::default(),
            blocks: BlockChecks::new(now),
            has_read_account: false,
            wanted_height: None,
            next_block: 0,
            head_at: now,
            quiet_since: now,
        }
    }

    pub fn wanted_height(&self) -> Option<u64> {
        self.wanted_height
    }

    pub fn on_fact(&mut self, cx: &Context, fact: &Fact, out: &mut Output) {
        if let Fact::Slot(position, fact) = fact {
            self.search.on_fact(*position, fact);
            self.blocks.on_fact(cx, *position, fact, out);
        }
        match fact {
            Fact::Slot(_, SlotFact::Signed { .. }) => self.expect_next_block(cx),
            Fact::Slot(_, SlotFact::RelayAnswered { hash: Some(_), .. }) => {
                self.expect_next_block(cx);
                out.need(Topic::Spenders);
            }
            Fact::Slot(_, SlotFact::Mined { .. } | SlotFact::Resumed { .. } | SlotFact::Final) => {}
            Fact::Slot(_, SlotFact::Orphaned { .. } | SlotFact::Recognised { .. }) => out.need(Topic::Spenders),
            Fact::Slot(position, SlotFact::Settled { .. }) => {
                self.blocks.finality.on_outcome(cx, out);
                // The report goes first. The new balance is only for show.
                let is_known =
                    cx.chain.conditions.steady && cx.ledger.slot(*position).is_some_and(|slot| cx.can_deduct(slot));
                if !cx.finds_spenders_with_account() && !is_known {
                    out.wake_by(Timer::Balance, cx.after(if cx.chain.conditions.steady { SECOND } else { 0 }));
                }
            }
            Fact::Slot(_, SlotFact::Uncertain { .. })
            | Fact::Execution(
                _,
                ExecutionFact::Uncertain { .. }
                | ExecutionFact::Resolved { .. }
                | ExecutionFact::GuardSeen { .. }
                | ExecutionFact::Recovered { .. }
                | ExecutionFact::MatchJudged { .. }
                | ExecutionFact::GuardOrphaned,
            ) => {
                self.blocks.finality.on_outcome(cx, out);
                out.wake_by(Timer::Confirm, cx.after(cx.pace().retry));
            }
            _ => return,
        }
        self.quiet_since = cx.now.instant;
    }

    fn expect_next_block(&mut self, cx: &Context) {
        if self.wanted_height != Some(self.next_block) {
            self.next_block = cx.chain.head.saturating_add(1);
            self.wanted_height = Some(self.next_block);
        }
    }

    pub fn on_head(&mut self, cx: &Context, height: u64, out: &mut Output) {
        let is_unforeseen = self.wanted_height.is_none_or(|wanted| height < wanted);
        self.head_at = cx.now.instant;
        self.next_block = height.saturating_add(1);
        let has_unmined = cx.ledger.slots().any(|slot| is_in_flight(cx, slot));
        // While receipts are slow to come, the account still shows what has left the pool.
        let receipts_lag = cx.chain.is_out(&Topic::Spenders) && !cx.chain.conditions.backlogged;
        if is_unforeseen || (has_unmined && (self.search.is_late(cx) || receipts_lag)) {
            out.need(Topic::Account);
        }
        if has_unmined {
            out.need(Topic::Spenders);
        }
        if is_unforeseen || cx.ledger.slots().any(|slot| self.blocks.is_due(cx, slot)) {
            self.blocks.check(Scope::Newest, out);
        }
        self.plan(cx, out);
    }

    /// Asks again for whatever was missing or disputed.
    pub fn on_timer(&mut self, cx: &Context, out: &mut Output) {
        let polled: Vec<&Slot> = cx.ledger.slots().filter(|slot| self.needs_polling(cx, slot)).collect();
        for slot in polled {
            match slot.spender().map(|spend| &spend.finding) {
                None if slot.handoff.is_some() => out.need(Topic::Spenders),
                None if slot.doubt.is_none() && cx.is_free(slot) => out.need(Topic::Spenders),
                None if self.blocks.is_contested(slot) => {
                    out.need(Topic::Account);
                    out.need(Topic::Spenders);
                }
                None => out.need(Topic::Account),
                Some(Finding::Unreadable) => {
                    out.need(Topic::Spenders);
                    self.blocks.check(Scope::Newest, out);
                }
                Some(_) => self.blocks.check(Scope::Newest, out),
            }
        }
        if cx.ledger.lane.dispute.is_some() {
            self.blocks.check(Scope::Newest, out);
        }
        out.need(Topic::Guards);
        self.plan(cx, out);
    }

    pub fn on_finality_timer(&mut self, cx: &Context, out: &mut Output) {
        self.blocks.on_finality_timer(cx, out);
    }

    pub fn on_status_read(&mut self, cx: &Context, out: &mut Output) {
        if self.blocks.finality.begin_check_for_reader(cx) {
            self.blocks.check(Scope::Newest, out);
        }
    }

    pub fn watched(&self, cx: &Context) -> Vec<Watched> {
        self.search.watched(cx)
    }

    pub fn spenders_query(&mut self, cx: &Context) -> Option<SpendersQuery> {
        self.search.query(cx, &self.blocks)
    }

    pub fn blocks_query(&mut self, cx: &Context) -> Option<BlocksQuery> {
        self.blocks.query(cx)
    }

    pub fn recheck(&mut self, cx: &Context, position: Position, tips: &[ProviderTip], out: &mut Output) {
        self.blocks.recheck(cx, position, tips, out);
    }

    pub fn on_found(&mut self, cx: &Context, position: Position, spend: Spend, tips: &[ProviderTip], out: &mut Output) {
        self.blocks.on_found(cx, position, spend, tips, out);
    }

    pub fn on_account(&mut self, cx: &Context, out: &mut Output) {
        let Some((_, height)) = cx.chain.account else { return };
        if !std::mem::replace(&mut self.has_read_account, true) {
            out.wake_by(Timer::Finality, cx.now.instant);
            out.need(Topic::Guards);
            self.next_block = height.saturating_add(1);
        }
        self.search.on_account(cx, out);
        self.blocks.on_account(cx, out);
    }

    pub fn on_search(&mut self, cx: &Context, cut_short: bool, out: &mut Output) {
        if !cut_short {
            self.blocks.forget_unclaimed(cx);
        }
        self.search.on_search(cx, cut_short, &self.blocks, out);
    }

    pub fn on_blocks(&mut self, cx: &Context, tips: &[ProviderTip], out: &mut Output) {
        self.blocks.on_blocks(cx, tips, out);
    }

    pub fn after_answer(&mut self, cx: &Context, topic: &Topic, out: &mut Output) {
        match topic {
            Topic::Blocks => self.blocks.after_answer(cx),
            Topic::Fees | Topic::CancelUnits | Topic::Balance(_) => return,
            _ => {}
        }
        self.plan(cx, out);
    }

    /// Works out which block to wait for, and whether anything has to be polled for meanwhile.
    fn plan(&mut self, cx: &Context, out: &mut Output) {
        // A height that was too high must not keep the lane waiting for it. One that has only just been reported
        // stands, or a provider that lags would have it reported again and again.
        if cx.since(self.head_at) >= cx.pace().recheck {
            self.next_block = self.next_block.min(cx.chain.head.saturating_add(1));
        }
        let heights = cx.ledger.slots().filter_map(|slot| match slot.phase() {
            _ if is_in_flight(cx, slot) => Some(self.next_block),
            Phase::Mined if awaits_only_finality(cx, slot) => None,
            // On a steady chain nothing has to be read until the block is deep enough.
            Phase::Mined if cx.chain.conditions.steady => Some(self.next_block.max(deep_at(cx, slot)?)),
            Phase::Mined => Some(self.next_block),
            _ => None,
        });
        self.wanted_height = heights.min();
        if cx.ledger.slots().any(|slot| awaits_only_finality(cx, slot) || finality::spent_unread_by(slot).is_some()) {
            self.blocks.finality.schedule(cx, out);
        }
        let has_guards = || !proofs::uncertain_guarded(&cx.ledger).is_empty();
        let is_disputed = cx.ledger.lane.dispute.is_some();
        if is_disputed || cx.ledger.slots().any(|slot| self.needs_polling(cx, slot)) || has_guards() {
            let due = cx.after(cx.pace().back_off(cx.since(self.quiet_since)));
            out.wake_by(Timer::Confirm, due.max(cx.after_rest_from_slots()));
        }
    }

    /// Whether the slot waits for something that no new block would announce.
    fn needs_polling(&self, cx: &Context, slot: &Slot) -> bool {
        let lacks_evidence = match slot.phase() {
            Phase::Final => return false,
            _ if self.blocks.is_contested(slot) => return true,
            Phase::Settled => return slot.doubt.is_some(),
            _ if slot.doubt.is_some() => slot.phase() != Phase::Bound || slot.handoff.is_none(),
            Phase::Mined => is_unread(slot) || deep_at(cx, slot).is_some_and(|height| height < self.next_block),
            Phase::Bound | Phase::Sent | Phase::SeenSpent => match cx.model.standing(slot) {
                Standing::Spent => true,
                // A chain that mines on demand makes no further block, and its receipt can be a moment behind.
                Standing::Free { .. } => !cx.chain.conditions.steady && self.search.has_missed_once(slot),
                Standing::Unknown if slot.phase() == Phase::Bound => false,
                // Its coin is gone, and the reading that showed this did not show why.
                Standing::Unknown if cx.finds_spenders_with_account() => true,
                Standing::Unknown => !cx.chain.conditions.steady,
            },
        };
        // This comes last because it looks up the slot's executions, and a burst has thousands of slots.
        lacks_evidence && cx.ledger.may_be_wanted(slot)
    }
}

/// Whether the next block may hold one of the slot's transactions.
fn is_in_flight(cx: &Context, slot: &Slot) -> bool {
    slot.phase() == Phase::Sent && (slot.doubt.is_none() || !cx.ledger.is_wanted(slot))
}
