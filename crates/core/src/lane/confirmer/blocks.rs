//! Which blocks to check, and what follows when a spender's block is canonical, disputed or gone.
//!
//! It owns what the next query covers. The order of calls is `check`, `query`, `recheck` for each slot, `on_blocks` and
//! `after_answer`.

use std::collections::{BTreeMap, BTreeSet};

use super::finality::{FinalityWatch, spent_unread_by};
use crate::Position;
use crate::entry::SlotFact;
use crate::lane::context::{Context, Output};
use crate::lane::timers::Timer;
use crate::lane::{evidence, proofs};
use crate::model::Standing;
use crate::port::{BlocksQuery, Finding, ProviderTip, Spend, Topic};
use crate::quorum::{self, Canon, canon};
use crate::slot::{Phase, Slot};
use crate::states::Reason;
use crate::time::Instant;

#[derive(Clone, Debug)]
pub(super) struct BlockChecks {
    pub finality: FinalityWatch,
    /// What the next query has to cover, and what the one that is out does.
    scope: Scope,
    asked: Option<(Scope, BlocksQuery)>,
    contests: BTreeMap<Position, Contest>,
}

/// The providers have yet to agree on the block of a slot's spender.
#[derive(Clone, Copy, Debug)]
struct Contest {
    seen_at: Instant,
    /// Since when every answer has shown two blocks at that height. None while some provider is only awaited.
    disputed_since: Option<Instant>,
}

/// How many of the recorded blocks to check. A reorg of any block changes all above it, so the newest stands for all.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Scope {
    None,
    /// Those of unsettled slots, and the newest settled one.
    Newest,
    /// A reorg has been seen, and nobody knows how deep it goes.
    All,
}

impl BlockChecks {
    pub fn new(now: Instant) -> Self {
        Self { finality: FinalityWatch::new(now), scope: Scope::Newest, asked: None, contests: BTreeMap::new() }
    }

    pub fn on_fact(&mut self, cx: &Context, position: Position, fact: &SlotFact, out: &mut Output) {
        match fact {
            SlotFact::Mined { .. } if cx.ledger.slot(position).is_some_and(|slot| awaits_only_finality(cx, slot)) => {
                self.finality.on_outcome(cx, out);
            }
            SlotFact::Orphaned { .. } => self.check(Scope::All, out),
            SlotFact::Mined { .. } | SlotFact::Resumed { .. } | SlotFact::Final => {}
            _ => return,
        }
        self.contests.remove(&position);
    }

    pub fn on_account(&mut self, cx: &Context, out: &mut Output) {
        // Either the provider lags, or a reorg has taken the spender back.
        if cx.ledger.slots().any(|slot| slot.spend.is_some() && !slot.is_final && cx.is_free(slot)) {
            self.scope = self.scope.max(Scope::Newest);
            out.wake_by(Timer::Finality, cx.after(cx.pace().recheck));
        }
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

    pub fn check(&mut self, scope: Scope, out: &mut Output) {
        self.scope = self.scope.max(scope);
        out.need(Topic::Blocks);
    }

    pub fn query(&mut self, cx: &Context) -> Option<BlocksQuery> {
        let scope = std::mem::replace(&mut self.scope, Scope::None);
        let wants_finality = self.finality.take_due();
        let (mut heights, mut awaiting_finality, mut head) = (BTreeSet::new(), BTreeSet::new(), false);
        for slot in cx.ledger.slots().filter(|slot| !slot.is_final) {
            let Some(height) = slot.spender().map(|spend| spend.block.height) else { continue };
            let is_undecided = slot.outcome.is_none() || slot.doubt.is_some();
            let is_checked = match scope {
                Scope::None => false,
                Scope::Newest => slot.doubt.is_some() || self.is_due(cx, slot),
                Scope::All => true,
            };
            head |= is_undecided && (is_checked || wants_finality);
            heights.extend(is_checked.then_some(height));
            awaiting_finality.extend(wants_finality.then_some(height));
        }
        awaiting_finality.extend(cx.ledger.slots().filter_map(spent_unread_by).filter(|_| wants_finality));
        for (_, block) in proofs::unfinal_blocks(&cx.ledger) {
            heights.extend((scope != Scope::None).then_some(block.height));
            awaiting_finality.extend(wants_finality.then_some(block.height));
        }
        heights.extend(newest_settled_height(cx).filter(|_| scope != Scope::None));
        if let Some(dispute) = cx.ledger.lane.dispute.as_ref().filter(|_| scope != Scope::None) {
            heights.insert(dispute.height);
            head = true;
        }
        if heights.is_empty() && awaiting_finality.is_empty() {
            return None;
        }
        let query = BlocksQuery {
            afresh: None,
            heights: heights.into_iter().collect(),
            head,
            awaiting_finality: awaiting_finality.into_iter().collect(),
        };
        self.asked = Some((scope, query.clone()));
        Some(query)
    }

    /// Checks that a recorded spender's block is still canonical.
    pub fn recheck(&mut self, cx: &Context, position: Position, tips: &[ProviderTip], out: &mut Output) {
        let Some((slot, spend)) = cx.ledger.slot(position).and_then(|slot| Some((slot, slot.spender()?))) else {
            return;
        };
        match canon(tips, spend.block) {
            Canon::Orphaned => out.record_slot(position, SlotFact::Orphaned { block: spend.block }),
            Canon::Canonical { .. } => drop(self.contests.remove(&position)),
            // Providers that agree often show different heights, as their final blocks differ.
            Canon::Unknown if !tips.iter().any(|tip| tip.shows_another(spend.block)) => {
                if let Some(contest) = self.contests.get_mut(&position) {
                    contest.disputed_since = None;
                }
            }
            Canon::Disputed | Canon::Unknown => self.on_contest(cx, slot, spend, tips, out),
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
            Canon::Unknown if !tips.iter().any(|tip| tip.shows(spend.block)) => {}
            Canon::Disputed | Canon::Unknown => self.on_contest(cx, slot, &spend, tips, out),
            Canon::Orphaned => {}
        }
    }

    fn on_contest(&mut self, cx: &Context, slot: &Slot, spend: &Spend, tips: &[ProviderTip], out: &mut Output) {
        let is_disputed =
            tips.iter().any(|tip| tip.shows(spend.block)) && tips.iter().any(|tip| tip.shows_another(spend.block));
        let earlier = self.contests.get(&slot.position).and_then(|contest| contest.disputed_since);
        let disputed_since = is_disputed.then(|| earlier.unwrap_or(cx.now.instant));
        self.contests.insert(slot.position, Contest { seen_at: cx.now.instant, disputed_since });
        if disputed_since.is_some_and(|since| cx.since(since) >= cx.pace().evidence) {
            let evidence = evidence::describe_dispute(cx, spend, tips);
            evidence::doubt_once(cx, slot, Reason::ProvidersDisagree, evidence, out);
        }
    }

    /// A whole search has ended, so a spender that it did not bring up again is no longer claimed by anybody.
    pub fn forget_unclaimed(&mut self, cx: &Context) {
        let is_mined = |position: Position| cx.ledger.slot(position).is_some_and(|slot| slot.spend.is_some());
        self.contests.retain(|position, contest| contest.seen_at == cx.now.instant || is_mined(*position));
    }

    pub fn on_blocks(&mut self, cx: &Context, tips: &[ProviderTip], out: &mut Output) {
        let Some((_, asked)) = self.asked.take_if(|_| !tips.is_empty()) else { return };
        // A block may have been dropped with no other in its place yet, which the account would show.
        if asked.heights.iter().any(|height| tips.iter().all(|tip| !tip.hashes.contains_key(height))) {
            out.need(Topic::Account);
        }
        if !asked.awaiting_finality.is_empty() {
            let is_final = |slot: &&Slot| {
                cx.model.standing(slot) == Standing::Spent
                    && spent_unread_by(slot).is_some_and(|height| quorum::is_final(tips, height))
            };
            for slot in cx.ledger.slots().filter(is_final) {
                out.record_slot(slot.position, SlotFact::SeenFinal);
            }
            let has_moved = self.finality.on_answer(cx, tips, out);
            if !has_moved && asked.heights.is_empty() {
                self.check(Scope::Newest, out);
            }
        }
    }

    /// If the query that was out has not been answered, the next one covers the same.
    pub fn after_answer(&mut self, cx: &Context) {
        if let Some((scope, asked)) = self.asked.take() {
            self.scope = self.scope.max(scope).max(Scope::Newest);
            if !asked.awaiting_finality.is_empty() {
                self.finality.begin_check(cx);
            }
        }
    }

    /// Whether a mined slot's block has to be checked now.
    pub fn is_due(&self, cx: &Context, slot: &Slot) -> bool {
        match slot.phase() {
            Phase::Mined => {
                self.is_contested(slot) || !cx.chain.conditions.steady || deep_at(cx, slot) <= Some(cx.chain.head)
            }
            Phase::Settled => self.is_contested(slot),
            _ => false,
        }
    }

    pub fn is_contested(&self, slot: &Slot) -> bool {
        self.contests.contains_key(&slot.position)
    }
}

/// Whether no outcome will be reported for the slot, which is what has its finality checked otherwise.
pub(super) fn awaits_only_finality(cx: &Context, slot: &Slot) -> bool {
    !slot.is_final && (!cx.ledger.is_wanted(slot) || (slot.spend.is_some() && slot.doubt.is_some()))
}

/// The head at which the slot's spender is at confirmed depth.
pub(super) fn deep_at(cx: &Context, slot: &Slot) -> Option<u64> {
    Some(slot.spender()?.block.height.saturating_add(cx.rules.confirmations).saturating_sub(1))
}

pub(super) fn newest_settled_height(cx: &Context) -> Option<u64> {
    let settled = cx.ledger.slots().filter(|slot| slot.phase() == Phase::Settled);
    settled.filter_map(|slot| Some(slot.spender()?.block.height)).max()
}
