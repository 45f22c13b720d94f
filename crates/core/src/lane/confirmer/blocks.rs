//! Which blocks to check, and what follows when a spender's block is canonical, disputed or gone.
//!
//! It owns what the next query covers. The order of calls is `check`, `query`, `recheck` for each slot, `on_blocks` and
//! `after_answer`.

use std::collections::{BTreeMap, BTreeSet};

use super::finality::FinalityWatch;
use crate::Position;
use crate::entry::SlotFact;
use crate::lane::context::{Context, Output};
use crate::lane::evidence::{self, Canon, canon};
use crate::lane::proofs;
use crate::lane::timers::Timer;
use crate::port::{BlocksQuery, Finding, ProviderTip, Spend, Topic};
use crate::slot::{Phase, Slot};
use crate::states::Reason;
use crate::time::Instant;

#[derive(Clone, Debug)]
pub(super) struct BlockChecks {
    pub finality: FinalityWatch,
    /// What the next query has to cover, and what the one that is out does.
    scope: Scope,
    asked: Option<(Scope, BlocksQuery)>,
    disputed_since: BTreeMap<Position, Instant>,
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
        Self { finality: FinalityWatch::new(now), scope: Scope::Newest, asked: None, disputed_since: BTreeMap::new() }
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
        self.disputed_since.remove(&position);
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
        for (_, block) in proofs::unfinal_blocks(&cx.ledger) {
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
            Canon::Disputed => self.on_dispute(cx, slot, spend, tips, out),
            Canon::Canonical { .. } => drop(self.disputed_since.remove(&position)),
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
        let since = *self.disputed_since.entry(slot.position).or_insert(cx.now.instant);
        if cx.since(since) >= cx.pace().evidence {
            let evidence = evidence::describe_dispute(cx, spend, tips);
            evidence::doubt_once(cx, slot, Reason::ProvidersDisagree, evidence, out);
        }
    }

    pub fn on_blocks(&mut self, cx: &Context, tips: &[ProviderTip], out: &mut Output) {
        let Some((_, asked)) = self.asked.take_if(|_| !tips.is_empty()) else { return };
        // A block may have been dropped with no other in its place yet, which the account would show.
        if asked.heights.iter().any(|height| tips.iter().all(|tip| !tip.hashes.contains_key(height))) {
            out.need(Topic::Account);
        }
        if !asked.awaiting_finality.is_empty() {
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
                self.is_disputed(slot) || !cx.chain.conditions.steady || deep_at(cx, slot) <= Some(cx.chain.head)
            }
            Phase::Settled => self.is_disputed(slot),
            _ => false,
        }
    }

    pub fn is_disputed(&self, slot: &Slot) -> bool {
        self.disputed_since.contains_key(&slot.position)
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
