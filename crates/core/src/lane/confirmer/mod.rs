//! What has to be read next to settle each slot, and when? It asks for nothing while nothing can have changed.
//!
//! It owns the height that the lane waits for, and how long each slot has looked spent or disputed. A new block
//! (`on_head`) or a timer makes it ask. For an answer the lane calls `recheck`, `on_found`, and then `on_account`,
//! `on_search` or `on_blocks`. It always ends with `after_answer`, which plans the next reading.

mod finality;

use std::collections::{BTreeMap, BTreeSet};

use self::finality::FinalityWatch;
use super::context::{Context, Output};
use super::evidence::{self, Canon, canon};
use super::timers::Timer;
use crate::entry::{ExecutionFact, Fact, SlotFact};
use crate::model::Standing;
use crate::port::{BlocksQuery, Finding, ProviderTip, Spend, SpendersQuery, Topic, Watched};
use crate::rules::SECOND;
use crate::slot::{Phase, Slot};
use crate::time::Instant;
use crate::words::Reason;
use crate::{Millis, Position};

/// The most slots in one query. Slots are mined lowest first, so the rest can wait for the next.
const MAX_WATCHED: usize = 16_384;
/// A slot must look spent for this long before that is worth an entry: its receipt is usually a moment behind.
const BRIEF_LAG: Millis = 2 * SECOND;
/// After this many searches that did not find the oldest slot, reading the account is the cheaper way to wait.
const MISSES_TO_BE_LATE: u8 = 2;

#[derive(Clone, Debug)]
pub(super) struct Confirmer {
    watches: BTreeMap<Position, Watch>,
    has_read_account: bool,
    wanted_height: Option<u64>,
    /// The first block that no search has been made for.
    next_block: u64,
    /// When a head was last reported.
    head_at: Instant,
    /// Whether the search that is being weighed has found a spender that was not known.
    has_found: bool,
    /// The highest slot that the last search looked for before it showed as spent.
    hoped_for: Option<Position>,
    /// The oldest unmined slot, and how many searches have not found it.
    missed: Option<(Position, u8)>,
    /// What the next query for blocks has to cover, and what the one that is out does.
    scope: Scope,
    asked: Option<BlocksQuery>,
    finality: FinalityWatch,
    /// When evidence last moved.
    quiet_since: Instant,
}

#[derive(Clone, Debug, Default)]
struct Watch {
    free_at: Option<u64>,
    spent_since: Option<Instant>,
    disputed_since: Option<Instant>,
}

/// How many of the recorded blocks to check. A reorg of any block changes all above it, so the newest stands for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
enum Scope {
    None,
    /// Those of unsettled slots, and the newest settled one.
    Newest,
    /// A reorg has been seen, and nobody knows how deep it goes.
    All,
}

impl Confirmer {
    pub fn new(now: Instant) -> Self {
        Self {
            watches: BTreeMap::new(),
            has_read_account: false,
            wanted_height: None,
            next_block: 0,
            head_at: now,
            has_found: false,
            hoped_for: None,
            missed: None,
            scope: Scope::Newest,
            asked: None,
            finality: FinalityWatch::new(now),
            quiet_since: now,
        }
    }

    pub fn wanted_height(&self) -> Option<u64> {
        self.wanted_height
    }

    pub fn on_fact(&mut self, cx: &Context, fact: &Fact, out: &mut Output) {
        match fact {
            Fact::Slot(_, SlotFact::Signed { .. }) => self.expect_next_block(cx),
            Fact::Slot(_, SlotFact::RelayAnswered { hash: Some(_), .. }) => {
                self.expect_next_block(cx);
                out.need(Topic::Spenders);
            }
            Fact::Slot(position, SlotFact::Mined { .. }) => {
                self.has_found = true;
                self.watches.remove(position);
                if cx.ledger.slot(*position).is_some_and(|slot| awaits_only_finality(cx, slot)) {
                    self.finality.on_outcome(cx, out);
                }
            }
            Fact::Slot(position, SlotFact::Resumed { .. } | SlotFact::Final) => {
                self.watches.remove(position);
            }
            Fact::Slot(position, SlotFact::Orphaned { .. }) => {
                self.watches.remove(position);
                self.missed = None;
                self.check_blocks(Scope::All, out);
                out.need(Topic::Spenders);
            }
            Fact::Slot(_, SlotFact::Settled { .. }) => {
                self.finality.on_outcome(cx, out);
                // The report goes first. The new balance is only for show.
                if !cx.finds_spenders_with_account() {
                    out.wake_by(Timer::Balance, cx.after(if cx.chain.conditions.steady { SECOND } else { 0 }));
                }
            }
            Fact::Slot(_, SlotFact::Uncertain { .. })
            | Fact::Execution(
                _,
                ExecutionFact::Uncertain { .. }
                | ExecutionFact::Resolved { .. }
                | ExecutionFact::GuardSeen { .. }
                | ExecutionFact::GuardOrphaned,
            ) => {
                self.finality.on_outcome(cx, out);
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
        if is_unforeseen || (has_unmined && (self.is_late(cx) || receipts_lag)) {
            out.need(Topic::Account);
        }
        if has_unmined {
            out.need(Topic::Spenders);
        }
        if is_unforeseen || cx.ledger.slots().any(|slot| self.is_block_due(cx, slot)) {
            self.check_blocks(Scope::Newest, out);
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
                None => out.need(Topic::Account),
                Some(Finding::Unreadable) => {
                    out.need(Topic::Spenders);
                    self.check_blocks(Scope::Newest, out);
                }
                Some(_) => self.check_blocks(Scope::Newest, out),
            }
        }
        out.need(Topic::Guards);
        self.plan(cx, out);
    }

    pub fn on_finality_timer(&mut self, cx: &Context, out: &mut Output) {
        if self.finality.begin_check(cx) {
            self.scope = self.scope.max(Scope::Newest);
        }
        out.need(Topic::Blocks);
        // Nobody waits for these any more, but they stay open until their spender is found or can no longer change.
        if cx.ledger.slots().any(|slot| slot.spend.is_none() && awaits_only_finality(cx, slot)) {
            out.need(Topic::Account);
            self.finality.schedule(cx, out);
        }
    }

    fn check_blocks(&mut self, scope: Scope, out: &mut Output) {
        self.scope = self.scope.max(scope);
        out.need(Topic::Blocks);
    }

    /// Every slot whose spender or receipt is still wanted.
    pub fn watched(&self, cx: &Context) -> Vec<Watched> {
        cx.ledger.slots().filter(|slot| is_unread(slot)).take(MAX_WATCHED).map(|slot| self.describe(cx, slot)).collect()
    }

    pub fn spenders_query(&mut self, cx: &Context) -> Option<SpendersQuery> {
        let is_late = self.is_late(cx);
        let is_worth_asking = |slot: &&Slot| match cx.model.standing(slot) {
            _ if slot.spend.is_some() => true,
            Standing::Spent => true,
            Standing::Free { .. } => !is_late && slot.phase() != Phase::Bound,
            Standing::Unknown => slot.phase() != Phase::Bound,
        };
        let slots = cx.ledger.slots().filter(|slot| is_unread(slot)).filter(is_worth_asking).take(MAX_WATCHED);
        let watched: Vec<Watched> = slots.map(|slot| self.describe(cx, slot)).collect();
        self.hoped_for = watched.iter().rev().find(|slot| !slot.looks_spent).map(|slot| slot.position);
        // With one confirmation, a slot settles in this very answer, and so the block before it is checked here too.
        let heights = newest_settled_height(cx).filter(|_| cx.rules.confirmations == 1).into_iter().collect();
        (!watched.is_empty()).then_some(SpendersQuery { watched, heights })
    }

    fn describe(&self, cx: &Context, slot: &Slot) -> Watched {
        Watched {
            position: slot.position,
            intents: cx.ledger.intents_of(slot),
            attempts: slot.candidates().collect(),
            inputs: slot.inputs.iter().map(|coin| coin.outpoint).collect(),
            bound_at: slot.bound.height,
            free_at: self.watches.get(&slot.position).and_then(|watch| watch.free_at).unwrap_or(slot.bound.height),
            looks_spent: slot.spend.is_some() || cx.model.standing(slot) == Standing::Spent,
        }
    }

    pub fn blocks_query(&mut self, cx: &Context) -> Option<BlocksQuery> {
        let scope = std::mem::replace(&mut self.scope, Scope::None);
        let wants_finality = self.finality.take_due();
        let (mut heights, mut awaiting_finality, mut head) = (BTreeSet::new(), BTreeSet::new(), false);
        for slot in cx.ledger.slots().filter(|slot| !slot.is_final) {
            let Some(height) = slot.spender().map(|spend| spend.block.height) else { continue };
            let is_undecided = slot.outcome.is_none() || slot.doubt.is_some();
            let is_checked = match scope {
                Scope::None => false,
                Scope::Newest => slot.doubt.is_some() || self.is_block_due(cx, slot),
                Scope::All => true,
            };
            head |= is_undecided && (is_checked || wants_finality);
            heights.extend(is_checked.then_some(height));
            awaiting_finality.extend(wants_finality.then_some(height));
        }
        for (_, block) in evidence::guarded_blocks(&cx.ledger) {
            heights.extend((scope != Scope::None).then_some(block.height));
            awaiting_finality.extend(wants_finality.then_some(block.height));
        }
        heights.extend(newest_settled_height(cx).filter(|_| scope != Scope::None));
        if heights.is_empty() && awaiting_finality.is_empty() {
            return None;
        }
        let query = BlocksQuery {
            heights: heights.into_iter().collect(),
            head,
            awaiting_finality: awaiting_finality.into_iter().collect(),
        };
        self.asked = Some(query.clone());
        Some(query)
    }

    /// Checks that a recorded spender's block is still canonical.
    pub fn recheck(&mut self, cx: &Context, position: Position, tips: &[ProviderTip], out: &mut Output) {
        let Some((slot, spend)) = cx.ledger.slot(position).and_then(|slot| Some((slot, slot.spender()?))) else {
            return;
        };
        match canon(tips, spend.block) {
            Canon::Orphaned => out.record_slot(position, SlotFact::Orphaned { block: spend.block }),
            Canon::Disputed => self.on_dispute(cx, slot, spend, tips, out),
            Canon::Canonical { .. } => drop(self.watches.remove(&position)),
            Canon::Unknown => {}
        }
    }

    pub fn on_found(
        &mut self,
        cx: &Context,
        position: Position,
        mut spend: Spend,
        tips: &[ProviderTip],
        out: &mut Output,
    ) {
        let Some(slot) = cx.ledger.slot(position).filter(|slot| !slot.is_final) else { return };
        // The search may have begun before this attempt was signed.
        if slot.purpose_of(spend.tx).is_some() && matches!(spend.finding, Finding::Foreign { .. }) {
            spend.finding = Finding::Unreadable;
        }
        let is_news = slot.spender().is_none_or(|known| {
            (known.tx, known.block) == (spend.tx, spend.block)
                && known.finding == Finding::Unreadable
                && spend.finding != Finding::Unreadable
        });
        if !is_news || !cx.model.accepts_spender(&cx.ledger, slot, &spend) {
            return;
        }
        match canon(tips, spend.block) {
            Canon::Canonical { .. } => out.record_slot(position, SlotFact::Mined { spend }),
            Canon::Disputed => self.on_dispute(cx, slot, &spend, tips, out),
            Canon::Orphaned | Canon::Unknown => {}
        }
    }

    fn on_dispute(&mut self, cx: &Context, slot: &Slot, spend: &Spend, tips: &[ProviderTip], out: &mut Output) {
        let since = *self.watches.entry(slot.position).or_default().disputed_since.get_or_insert(cx.now.instant);
        if cx.since(since) >= cx.pace().evidence {
            let evidence = evidence::describe_dispute(cx, spend, tips);
            evidence::doubt_once(cx, slot, Reason::ProvidersDisagree, evidence, out);
        }
    }

    /// Follows which slots look spent, and has their spenders searched for.
    pub fn on_account(&mut self, cx: &Context, out: &mut Output) {
        let Some((provider, height)) = cx.chain.account.clone() else { return };
        if !std::mem::replace(&mut self.has_read_account, true) {
            out.wake_by(Timer::Finality, cx.now.instant);
            out.need(Topic::Guards);
            self.next_block = height.saturating_add(1);
        }
        // A height that was too high must not keep the lane waiting for it. One that has only just been reported stands,
        // or a provider that lags would have it reported again and again.
        if cx.since(self.head_at) >= cx.pace().recheck {
            self.next_block = self.next_block.min(height.saturating_add(1));
        }
        let mut has_spent = false;
        for slot in cx.ledger.slots().filter(|slot| is_unread(slot)) {
            match cx.model.standing(slot) {
                _ if slot.spend.is_some() => has_spent = true,
                // A provider that is behind the one that showed it spent says nothing new.
                Standing::Free { .. } if slot.seen_spent.is_none_or(|seen| height >= seen.height) => {
                    let watch = self.watches.entry(slot.position).or_default();
                    watch.free_at = Some(height);
                    watch.spent_since = None;
                    if slot.seen_spent.is_some() {
                        out.record_slot(slot.position, SlotFact::SeenFree { provider: provider.clone(), height });
                    }
                }
                Standing::Spent => {
                    self.watches.entry(slot.position).or_default().spent_since.get_or_insert(cx.now.instant);
                    has_spent = true;
                }
                Standing::Free { .. } => {}
                Standing::Unknown => has_spent |= slot.phase() == Phase::Sent,
            }
        }
        // Either the provider lags, or a reorg has taken the spender back.
        if cx.ledger.slots().any(|slot| slot.spend.is_some() && !slot.is_final && cx.is_free(slot)) {
            self.scope = self.scope.max(Scope::Newest);
            out.wake_by(Timer::Finality, cx.after(cx.pace().recheck));
        }
        if has_spent && !cx.finds_spenders_with_account() {
            out.need(Topic::Spenders);
        }
    }

    /// Deals with the slots that a search did not find. That only ever leads to `uncertain`.
    pub fn on_search(&mut self, cx: &Context, cut_short: bool, out: &mut Output) {
        self.count_miss(cx, out);
        if std::mem::take(&mut self.has_found) && cut_short {
            return out.need(Topic::Spenders);
        }
        let Some((provider, height)) = cx.chain.account.clone() else { return };
        let asked_at = cx.chain.last(&cx.model.source(Topic::Spenders)).map(|reading| reading.asked_at);
        for slot in cx.ledger.slots().filter(|slot| slot.spend.is_none() && !slot.is_final) {
            if cx.model.standing(slot) != Standing::Spent {
                continue;
            }
            let watch = self.watches.entry(slot.position).or_default();
            let since = *watch.spent_since.get_or_insert(cx.now.instant);
            // Only a search that began after the slot had looked spent for so long counts.
            let waited = asked_at.map_or(0, |at| at.since(since));
            // With its spender unknown, only a later slot that is final shows that no reorg can free this one.
            let is_over = slot.position < cx.ledger.lane.final_below && !cx.ledger.may_be_wanted(slot);
            match slot.seen_spent {
                None if waited >= BRIEF_LAG => {
                    out.record_slot(slot.position, SlotFact::SeenSpent { provider: provider.clone(), height });
                }
                Some(_) if is_over => out.record_slot(slot.position, SlotFact::Final),
                // A search that a rate limit or a silent provider cut short has not shown that there is nothing to find.
                Some(seen) if !cut_short && watch.disputed_since.is_none() && waited >= cx.pace().evidence => {
                    let by = seen.height;
                    let evidence =
                        format!("{provider} shows the slot as spent by block {by}, but no provider shows by what.");
                    evidence::doubt_once(cx, slot, Reason::SlotSpentByUnknown, vec![evidence], out);
                }
                _ => {}
            }
        }
    }

    fn count_miss(&mut self, cx: &Context, out: &mut Output) {
        let Some(hoped_for) = self.hoped_for.take() else { return };
        let oldest = cx.ledger.slots_in(..=hoped_for).find(|slot| slot.phase() == Phase::Sent && cx.is_free(slot));
        self.missed = oldest.map(|slot| match self.missed {
            Some((position, misses)) if position == slot.position => (position, misses.saturating_add(1)),
            _ => (slot.position, 1),
        });
        if self.is_late(cx) {
            out.need(Topic::Account);
        }
    }

    pub fn on_blocks(&mut self, cx: &Context, tips: &[ProviderTip], out: &mut Output) {
        let Some(asked) = self.asked.take_if(|_| !tips.is_empty()) else { return };
        // A block may have been dropped with no other in its place yet, which the account would show.
        if asked.heights.iter().any(|height| tips.iter().all(|tip| !tip.hashes.contains_key(height))) {
            out.need(Topic::Account);
        }
        if !asked.awaiting_finality.is_empty() {
            let has_moved = self.finality.on_answer(cx, tips, out);
            if !has_moved && asked.heights.is_empty() {
                self.check_blocks(Scope::Newest, out);
            }
        }
    }

    pub fn after_answer(&mut self, cx: &Context, topic: &Topic, out: &mut Output) {
        match topic {
            // It failed, and is asked again.
            Topic::Blocks if let Some(asked) = self.asked.take() => {
                self.scope = self.scope.max(Scope::Newest);
                if !asked.awaiting_finality.is_empty() {
                    self.finality.begin_check(cx);
                }
            }
            Topic::Fees | Topic::CancelUnits | Topic::Balance(_) => return,
            _ => {}
        }
        self.plan(cx, out);
    }

    /// Works out which block to wait for, and whether anything has to be polled for meanwhile.
    fn plan(&mut self, cx: &Context, out: &mut Output) {
        let heights = cx.ledger.slots().filter_map(|slot| match slot.phase() {
            _ if is_in_flight(cx, slot) => Some(self.next_block),
            Phase::Mined if awaits_only_finality(cx, slot) => None,
            // On a steady chain nothing has to be read until the block is deep enough.
            Phase::Mined if cx.chain.conditions.steady => Some(self.next_block.max(deep_at(cx, slot)?)),
            Phase::Mined => Some(self.next_block),
            _ => None,
        });
        self.wanted_height = heights.min();
        if cx.ledger.slots().any(|slot| awaits_only_finality(cx, slot)) {
            self.finality.schedule(cx, out);
        }
        let has_guards = || !evidence::uncertain_guarded(&cx.ledger).is_empty();
        if cx.ledger.slots().any(|slot| self.needs_polling(cx, slot)) || has_guards() {
            out.wake_by(Timer::Confirm, cx.after(cx.pace().back_off(cx.since(self.quiet_since))));
        }
    }

    /// Whether the slot waits for something that no new block would announce.
    fn needs_polling(&self, cx: &Context, slot: &Slot) -> bool {
        let is_disputed = self.watches.get(&slot.position).is_some_and(|watch| watch.disputed_since.is_some());
        match slot.phase() {
            Phase::Final => false,
            _ if is_disputed => true,
            Phase::Settled => slot.doubt.is_some(),
            _ if !cx.ledger.may_be_wanted(slot) => false,
            _ if slot.doubt.is_some() => slot.phase() != Phase::Bound || slot.handoff.is_none(),
            Phase::Mined => is_unread(slot) || deep_at(cx, slot).is_some_and(|height| height < self.next_block),
            Phase::Bound | Phase::Sent | Phase::SeenSpent => match cx.model.standing(slot) {
                Standing::Spent => true,
                // A chain that mines on demand makes no further block, and its receipt can be a moment behind.
                Standing::Free { .. } => !cx.chain.conditions.steady && self.missed == Some((slot.position, 1)),
                Standing::Unknown if slot.phase() == Phase::Bound => false,
                // Its coin is gone, and the reading that showed this did not show why.
                Standing::Unknown if cx.finds_spenders_with_account() => true,
                Standing::Unknown => !cx.chain.conditions.steady,
            },
        }
    }

    /// Whether a mined slot's block has to be checked now.
    fn is_block_due(&self, cx: &Context, slot: &Slot) -> bool {
        let is_disputed = self.watches.get(&slot.position).is_some_and(|watch| watch.disputed_since.is_some());
        match slot.phase() {
            Phase::Mined => is_disputed || !cx.chain.conditions.steady || deep_at(cx, slot) <= Some(cx.chain.head),
            Phase::Settled => is_disputed,
            _ => false,
        }
    }

    fn is_late(&self, cx: &Context) -> bool {
        self.missed.is_some_and(|(position, misses)| {
            let is_unmined = |slot: &Slot| slot.spend.is_none() && cx.is_free(slot);
            misses >= MISSES_TO_BE_LATE && cx.ledger.slot(position).is_some_and(is_unmined)
        })
    }
}

fn is_unread(slot: &Slot) -> bool {
    !slot.is_final && slot.spender().is_none_or(|spend| spend.finding == Finding::Unreadable)
}

/// Whether the next block may hold one of the slot's transactions.
fn is_in_flight(cx: &Context, slot: &Slot) -> bool {
    slot.phase() == Phase::Sent && (slot.doubt.is_none() || !cx.ledger.is_wanted(slot))
}

/// Whether no outcome will be reported for the slot, which is what has its finality checked otherwise.
fn awaits_only_finality(cx: &Context, slot: &Slot) -> bool {
    !slot.is_final && (!cx.ledger.is_wanted(slot) || (slot.spend.is_some() && slot.doubt.is_some()))
}

/// The head at which the slot's spender is at confirmed depth.
fn deep_at(cx: &Context, slot: &Slot) -> Option<u64> {
    Some(slot.spender()?.block.height.saturating_add(cx.rules.confirmations).saturating_sub(1))
}

fn newest_settled_height(cx: &Context) -> Option<u64> {
    let settled = cx.ledger.slots().filter(|slot| slot.phase() == Phase::Settled);
    settled.filter_map(|slot| Some(slot.spender()?.block.height)).max()
}
