//! Which slots to search for spenders, and what follows when a search finds none.
//!
//! It owns how long each slot has looked spent. The order of calls is `on_account`, `query` and `on_search`.

use std::collections::BTreeMap;

use super::blocks::{BlockChecks, newest_settled_height};
use crate::entry::SlotFact;
use crate::lane::context::{Context, Output};
use crate::lane::evidence;
use crate::model::Standing;
use crate::port::{Finding, SpendersQuery, Topic, Watched};
use crate::rules::SECOND;
use crate::slot::{Phase, Slot};
use crate::states::Reason;
use crate::time::Instant;
use crate::{Millis, Position};

/// The most slots in one query. Slots are mined lowest first, so the rest can wait for the next.
const MAX_WATCHED: usize = 16_384;
/// A slot must look spent for this long before that is worth an entry: its receipt is usually a moment behind.
const BRIEF_LAG: Millis = 2 * SECOND;
/// After this many searches that did not find the oldest slot, reading the account is the cheaper way to wait.
const MISSES_TO_BE_LATE: u8 = 2;

#[derive(Clone, Debug, Default)]
pub(super) struct Search {
    watches: BTreeMap<Position, Watch>,
    /// Whether the search that is being weighed has found a spender that was not known.
    has_found: bool,
    /// The highest slot that the last search looked for before it showed as spent.
    hoped_for: Option<Position>,
    /// The oldest unmined slot, and how many searches have not found it.
    missed: Option<(Position, u8)>,
}

#[derive(Clone, Debug, Default)]
struct Watch {
    free_at: Option<u64>,
    spent_since: Option<Instant>,
}

impl Search {
    pub fn on_fact(&mut self, position: Position, fact: &SlotFact) {
        match fact {
            SlotFact::Mined { .. } => self.has_found = true,
            SlotFact::Orphaned { .. } => self.missed = None,
            SlotFact::Resumed { .. } | SlotFact::Final => {}
            _ => return,
        }
        self.watches.remove(&position);
    }

    /// Every slot whose spender or receipt is still wanted.
    pub fn watched(&self, cx: &Context) -> Vec<Watched> {
        cx.ledger.slots().filter(|slot| is_unread(slot)).take(MAX_WATCHED).map(|slot| self.describe(cx, slot)).collect()
    }

    pub fn query(&mut self, cx: &Context, blocks: &BlockChecks) -> Option<SpendersQuery> {
        let is_late = self.is_late(cx);
        let is_worth_asking = |slot: &&Slot| match cx.model.standing(slot) {
            _ if slot.spend.is_some() || is_claimed(cx, slot) || blocks.is_contested(slot) => true,
            Standing::Spent => true,
            Standing::Free { .. } => !is_late && slot.phase() != Phase::Bound,
            Standing::Unknown => slot.phase() != Phase::Bound,
        };
        let slots = cx.ledger.slots().filter(|slot| is_unread(slot)).filter(is_worth_asking).take(MAX_WATCHED);
        let watched: Vec<Watched> = slots.map(|slot| self.describe(cx, slot)).collect();
        self.hoped_for = watched.iter().rev().find(|slot| !slot.looks_spent && !is_late).map(|slot| slot.position);
        // With one confirmation, a slot settles in this very answer, and so the block before it is checked here too.
        let heights = newest_settled_height(cx).filter(|_| cx.rules.confirmations == 1).into_iter().collect();
        (!watched.is_empty()).then_some(SpendersQuery { watched, heights })
    }

    fn describe(&self, cx: &Context, slot: &Slot) -> Watched {
        // Twice the blocks that the time since then would hold reaches back far enough.
        let by_age = || cx.chain.head.saturating_sub(cx.now.wall.saturating_sub(slot.bound.at) / cx.pace().block * 2);
        let bound_at = cx.chain.credible(slot.bound.height).unwrap_or_else(by_age);
        Watched {
            position: slot.position,
            intents: cx.ledger.intents_of(slot),
            places: Vec::new(),
            attempts: slot.candidates().collect(),
            inputs: slot.inputs.iter().map(|coin| coin.outpoint).collect(),
            bound_at,
            free_at: self.watches.get(&slot.position).and_then(|watch| watch.free_at).unwrap_or(bound_at),
            looks_spent: slot.spend.is_some() || is_claimed(cx, slot) || cx.model.standing(slot) == Standing::Spent,
        }
    }

    /// Follows which slots look spent, and has their spenders searched for.
    pub fn on_account(&mut self, cx: &Context, out: &mut Output) {
        let Some((provider, height)) = cx.chain.account.clone() else { return };
        let mut has_spent = false;
        for slot in cx.ledger.slots().filter(|slot| is_unread(slot)) {
            has_spent |= is_claimed(cx, slot);
            match cx.model.standing(slot) {
                _ if slot.spend.is_some() => has_spent = true,
                // A provider that is behind the one that showed it spent says nothing new.
                Standing::Free { .. }
                    if slot.seen_spent.is_none_or(|seen| Some(height) >= cx.chain.credible(seen.height)) =>
                {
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
        if has_spent && !cx.finds_spenders_with_account() {
            out.need(Topic::Spenders);
        }
    }

    /// Deals with the slots that a search did not find. That only ever leads to `uncertain`.
    pub fn on_search(&mut self, cx: &Context, cut_short: bool, blocks: &BlockChecks, out: &mut Output) {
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
            // A reorg may have freed the slot since the account was read.
            let still_spent_after = cx.chain.last(&Topic::Account).map_or(0, |reading| reading.asked_at.since(since));
            let is_overdue = waited.min(still_spent_after) >= cx.pace().evidence;
            // With its spender unknown, only a later slot that is final shows that no reorg can free this one.
            let is_over = slot.position < cx.ledger.lane.final_below && !cx.ledger.may_be_wanted(slot);
            match slot.seen_spent {
                None if waited >= BRIEF_LAG => {
                    out.record_slot(slot.position, SlotFact::SeenSpent { provider: provider.clone(), height });
                }
                Some(_) if is_over => out.record_slot(slot.position, SlotFact::Final),
                // A search that a rate limit or a silent provider cut short has not shown that there is nothing to
                // find.
                Some(seen) if !cut_short && !blocks.is_contested(slot) && is_overdue => {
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

    pub fn is_late(&self, cx: &Context) -> bool {
        self.missed.is_some_and(|(position, misses)| {
            let is_unmined = |slot: &Slot| slot.spend.is_none() && cx.is_free(slot);
            misses >= MISSES_TO_BE_LATE && cx.ledger.slot(position).is_some_and(is_unmined)
        })
    }

    pub fn has_missed_once(&self, slot: &Slot) -> bool {
        self.missed == Some((slot.position, 1))
    }
}

/// Whether some provider shows the slot as spent. Its spender counts if the others turn out to have its block.
fn is_claimed(cx: &Context, slot: &Slot) -> bool {
    slot.position < cx.chain.claimed_below
}

pub(super) fn is_unread(slot: &Slot) -> bool {
    !slot.is_final && slot.spender().is_none_or(|spend| spend.finding == Finding::Unreadable)
}
