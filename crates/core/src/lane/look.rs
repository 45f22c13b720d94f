//! When to look at the chain, and what to ask.

use std::collections::BTreeSet;

use super::Lane;
use crate::entry::LaneFact;
use crate::ledger::End;
use crate::port::{Finding, Look, View, Watched};
use crate::rules::{Pace, SECOND};
use crate::slot::Slot;
use crate::step::Effect;
use crate::words::State;
use crate::{Millis, Position};

/// The most slots that one look follows. Slots are mined lowest first, so the rest can wait for the next.
const MAX_WATCHED: usize = 16_384;
/// While the lane binds this many slots between looks, the node's time goes to taking them, and receipts wait…
const BURST: u64 = 128;
/// …but no longer than this.
const RECEIPTS_WAIT: Millis = 3 * SECOND;
/// How long a look may take before the one before it no longer counts as fresh.
const SLOW_LOOK: Millis = 5 * SECOND;
/// A block's hash is asked for from this many blocks before it can reach confirmed depth.
const DEPTH_LOOKAHEAD: u64 = 2;

#[derive(Clone, Debug, Default)]
pub(super) struct Looks {
    pub subscribed: bool,
    /// When the lane last recorded anything. The longer ago, the less often it looks.
    pub changed_at: Millis,
    /// Whether any look has ended in this run, and whether the last one failed.
    pub tried: bool,
    pub failed: bool,
    /// When the latest look began.
    pub began_at: Millis,
    /// A reorg was seen, so every recorded block is to be checked.
    pub check_all: bool,
    /// Something could be concluded from another look at once.
    pub again: bool,
    /// The latest look asked about no slot, because of a burst.
    pub put_off: bool,
    put_off_since: Millis,
    /// The next position when the latest look began.
    bound_to: Position,
    out: bool,
    /// A look has ended since the last step.
    just_ended: bool,
    due_at: Millis,
    fresh_until: Option<Millis>,
    busy: bool,
    wants_all: bool,
    finality_only: bool,
    head: u64,
    finalized: Option<u64>,
}

impl Looks {
    pub fn new(now: Millis) -> Self {
        Self { changed_at: now, check_all: true, wants_all: true, ..Self::default() }
    }

    pub fn wake_at(&self) -> Option<Millis> {
        (!self.out).then_some(self.due_at)
    }

    pub fn by(&mut self, time: Millis) {
        self.due_at = self.due_at.min(time);
    }

    pub fn new_head(&mut self) {
        if self.busy {
            self.by(0);
        }
    }

    pub fn refresh(&mut self, pace: Pace) {
        self.wants_all = true;
        self.by(self.began_at.saturating_add(pace.poll.max(SECOND / 2)));
    }

    /// Whether the last view may be sent on. If not, asks for a new one.
    pub fn require_fresh(&mut self, now: Millis, pace: Pace) -> bool {
        let fresh = self.fresh_until.is_some_and(|until| now <= until);
        let on_its_way = self.out && !self.finality_only;
        if !fresh && !on_its_way {
            self.wants_all = true;
            self.by(if self.failed { self.began_at.saturating_add(pace.poll) } else { 0 });
        }
        fresh
    }
}

impl Lane {
    pub(super) fn look(&mut self) {
        // An idle wallet may be used by someone else at any moment, so new work waits for a new look. The step that
        // follows a look still has its view, or whatever asked for that look would ask again.
        if std::mem::take(&mut self.looks.just_ended) && !self.has_unmined_work() {
            self.looks.fresh_until = None;
        }
        // A time further off than any interval means that the clock was set back.
        let due = self.now >= self.looks.due_at || self.looks.due_at - self.now > Pace::IDLE;
        if self.looks.out || !due {
            return;
        }
        let unread =
            |slot: &&Slot| !slot.is_final && slot.spender().is_none_or(|spend| spend.finding == Finding::Unreadable);
        let most = if self.puts_off_receipts() { 0 } else { MAX_WATCHED };
        let watched: Vec<Watched> =
            self.ledger.slots().filter(unread).take(most).map(|slot| self.watched(slot)).collect();
        let guarded = self.ledger.executions().filter(|execution| {
            execution.intent.action.guard.is_some() && self.ledger.state(execution) == State::Uncertain
        });
        let tokens = self.queue.tokens(&self.ledger);
        let busy = self.is_busy();
        let only_finality =
            !busy && !self.looks.wants_all && watched.is_empty() && self.ledger.slots().next().is_some();
        let look = Look {
            heights: self.heights(),
            guarded: guarded.map(|execution| execution.intent.clone()).collect(),
            watched,
            tokens,
            finality_only: only_finality,
            comparing: self.compared.is_none(),
        };
        let looks = &mut self.looks;
        let fresh = looks.fresh_until.is_some_and(|until| self.now <= until);
        looks.fresh_until = fresh.then(|| self.now.saturating_add(SLOW_LOOK));
        (looks.out, looks.busy, looks.began_at, looks.due_at) = (true, busy, self.now, Millis::MAX);
        (looks.wants_all, looks.check_all, looks.finality_only) = (false, false, only_finality);
        self.effects.push(Effect::Look(look));
    }

    fn puts_off_receipts(&mut self) -> bool {
        let (next, now, looks) = (self.ledger.lane.next_position, self.now, &mut self.looks);
        let bound = next.saturating_sub(std::mem::replace(&mut looks.bound_to, next));
        let bursting = self.compared.is_some() && bound >= BURST;
        if !(bursting && looks.put_off) {
            looks.put_off_since = now;
        }
        looks.put_off = bursting && now.saturating_sub(looks.put_off_since) < RECEIPTS_WAIT;
        looks.put_off
    }

    fn watched(&self, slot: &Slot) -> Watched {
        Watched {
            position: slot.position,
            intents: self.intents(slot),
            attempts: slot.candidates().collect(),
            inputs: slot.inputs.iter().map(|coin| coin.outpoint).collect(),
            bound_at: slot.bound.height,
            free_at: self.hints.get(&slot.position).and_then(|hints| hints.free_at).unwrap_or(slot.bound.height),
        }
    }

    /// Every conclusion needs its block's hash from the same view. The newest block is asked for as well, because a
    /// reorg of any other changes that one too.
    fn heights(&self) -> Vec<u64> {
        let looks = &self.looks;
        let near_depth = looks.head.saturating_add(DEPTH_LOOKAHEAD + 1).saturating_sub(self.rules.confirmations);
        let (mut heights, mut newest) = (BTreeSet::new(), None);
        for slot in self.ledger.slots().filter(|slot| !slot.is_final) {
            let Some(height) = slot.spender().map(|spend| spend.block.height) else { continue };
            let disputed = self.hints.get(&slot.position).is_some_and(|hints| hints.disputed_since.is_some());
            let undecided = slot.outcome.is_none() || slot.doubt.is_some();
            if looks.check_all || disputed || Some(height) <= looks.finalized || (undecided && height <= near_depth) {
                heights.insert(height);
            }
            newest = newest.max(Some(height));
        }
        let guards = self.ledger.executions().filter_map(|execution| match execution.ending()? {
            End::Guarded { block, is_final: false, .. } => Some(block.height),
            _ => None,
        });
        heights.extend(guards.chain(newest));
        heights.into_iter().collect()
    }

    pub(super) fn looked(&mut self, view: Option<Box<View>>) {
        let view = view.filter(|view| !view.sights.is_empty());
        let looks = &mut self.looks;
        (looks.out, looks.tried, looks.failed, looks.fresh_until) = (false, true, view.is_none(), None);
        looks.check_all |= view.is_none();
        self.report.summary_due = true;
        self.lapses.due = true;
        if let Some(view) = view {
            self.take_in(view);
        }
        let (busy, interval) = (self.is_busy(), self.interval());
        (self.looks.busy, self.looks.just_ended) = (busy, true);
        self.looks.by(self.now.saturating_add(interval));
        if std::mem::take(&mut self.looks.again) {
            self.looks.by(0);
        }
    }

    fn take_in(&mut self, mut view: Box<View>) {
        self.pace = self.rules.pace(view.block_time);
        if let Some(memo) = view.memo.take() {
            self.record_lane(LaneFact::Memo { memo });
        }
        let head = view.sights.iter().map(|sight| sight.head).max().unwrap_or(0);
        let finalized = view.sights.iter().filter_map(|sight| sight.finalized).max();
        // Before this view adds to the blocks that the journal mentions.
        self.note_sent_outside(&view);
        self.weigh(&mut view);
        let moved = (head, finalized) != (self.looks.head, self.looks.finalized);
        self.looks.again |= moved && self.could_conclude(&view, head, finalized);
        (self.looks.head, self.looks.finalized) = (head, finalized);

        if !self.model.suffices(&view) {
            self.looks.failed = !self.looks.finality_only;
            return;
        }
        self.flight.note_pool(self.view.as_deref(), &view, self.now);
        self.view = Some(view);
        self.looks.fresh_until = Some(self.now.saturating_add(2 * self.pace.poll));
        self.compare();
        if !self.looks.put_off {
            self.note_standings();
        }
        // Before anything is queued for sending, so that lapsed work is not.
        self.lapse();
        self.fill_gap();
        self.survey();
        self.drive();
        self.drive_relay();
        self.queue.reconsider();
    }

    /// Whether a recorded block has become deep enough or final, but was not among those asked for.
    fn could_conclude(&self, view: &View, head: u64, finalized: Option<u64>) -> bool {
        self.ledger.slots().filter(|slot| !slot.is_final).any(|slot| {
            slot.spender().map(|spend| spend.block.height).is_some_and(|height| {
                let deep = height.saturating_add(self.rules.confirmations) <= head.saturating_add(1);
                let unasked = view.sights.iter().all(|sight| !sight.hashes.contains_key(&height));
                unasked && deep && (slot.outcome.is_none() || Some(height) <= finalized)
            })
        })
    }

    fn has_unmined_work(&self) -> bool {
        self.queue.has_work(&self.ledger)
            || self.ledger.slots().any(|slot| slot.spend.is_none() && slot.doubt.is_none())
    }

    /// Whether something is expected to happen within a few blocks.
    fn is_busy(&self) -> bool {
        let undecided = |slot: &Slot| {
            slot.outcome.is_none() && slot.doubt.is_none() && (!slot.is_spent() || self.ledger.is_wanted(slot))
        };
        self.compared.is_none()
            || self.ledger.lane.survey.is_some()
            || (self.ledger.lane.pause.is_none() && self.queue.has_work(&self.ledger))
            || self.ledger.slots().any(undecided)
    }

    fn interval(&self) -> Millis {
        let (pace, quiet) = (self.pace, self.since(self.looks.changed_at));
        let block = pace.block.clamp(pace.poll, 15 * SECOND);
        let uncertain = || self.ledger.executions().any(|execution| self.ledger.state(execution) == State::Uncertain);
        let interval = match self.is_busy() {
            true if self.looks.subscribed && !self.looks.failed => (2 * block).max(SECOND / 2),
            true => (quiet / 16).clamp(pace.poll, block),
            false if uncertain() => (quiet / 4).clamp(pace.poll, 30 * SECOND),
            false if self.ledger.executions().next().is_some() => quiet.clamp(block.max(SECOND / 2), Pace::IDLE),
            false => Pace::IDLE,
        };
        interval.min(self.lapses.next_at.map_or(interval, |at| at.saturating_sub(self.now).max(pace.poll)))
    }
}
