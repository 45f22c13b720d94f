//! Which unsent work may go now, and why does the rest wait? Work that cannot go takes no slot, so it blocks nobody.
//!
//! It owns the order of the waiting work, the funds that are left for it, and the checks that are out. `push` adds
//! work. In a step the lane calls `has_work_to_consider`, `room`, `on_gate`, `select` and `bind`, and at the end
//! `flush`.

mod allowances;
mod batches;
mod checks;
mod dependencies;
mod purse;
mod turns;

use std::collections::{BTreeMap, BTreeSet};

use self::allowances::{Allowances, Allowed};
use self::batches::Batches;
use self::checks::Checks;
use self::dependencies::Dependencies;
use self::purse::{Afford, Purse};
use self::turns::{Place, Turns};
use super::budgets;
use super::context::{Context, Output};
use super::expiry::Expiry;
use super::reconciler::{Gate, Permit, may_yet_be_paid};
use super::strategy::DeliveryStatus;
use super::timers::Timer;
use crate::Position;
use crate::entry::{ExecutionFact, Fact, SlotFact};
use crate::impossible::Impossible;
use crate::intent::{ExecutionId, NATIVE};
use crate::ledger::{Execution, Ledger};
use crate::model::{Delivery, Standing};
use crate::port::{Check, Checked, Dependency, Terms, Topic};
use crate::states::Wait;
use crate::time::Instant;
use crate::token_batch::{MAX_ROWS, Preparation};

#[derive(Clone, Debug, Default)]
pub(super) struct Queue {
    /// Work that has left is removed when a pass meets it.
    waiting: BTreeMap<Place, ExecutionId>,
    turns: Turns,
    /// The work before this place has been considered since anything last changed.
    considered: Place,
    /// The work that an operator has bumped.
    bumped: BTreeSet<ExecutionId>,
    /// Why nothing was bound, where that holds for the whole queue.
    hold: Option<Wait>,
    was_over_fee_cap: bool,
    /// How many slots are unmined, once they have been counted.
    unmined: Option<usize>,
    /// Since when work has been waiting only for facts, balances and checks to be read. What has been read does not age
    /// during that wait, or on a slow provider each answer would be stale by the time that the next had come.
    waiting_since: Option<Instant>,
    /// How many slots the last pass had room for.
    room: usize,
    batches: Batches,
    purse: Purse,
    allowances: Allowances,
    checks: Checks,
    dependencies: Dependencies,
}

/// What one pass makes of one piece of work.
enum Verdict {
    Go,
    /// It would go, but its simulation is too old.
    Stale,
    /// It cannot be priced before it has been checked.
    Check,
    /// A balance that it needs is being read.
    Reading,
    Wait,
}

impl Queue {
    pub fn push(&mut self, cx: &Context, id: ExecutionId, out: &mut Output) {
        let Some(execution) = cx.ledger.execution(id) else { return };
        self.batches.on_pushed(execution);
        if !execution.is_queued() {
            return;
        }
        let place = self.turns.place_for(&execution.intent.permission.credential);
        self.bumped.extend(execution.bumped.as_ref().map(|_| id));
        if execution.observed().1.deferred && execution.intent.after.is_some() {
            self.dependencies.park(cx, place, &execution.intent, out);
        } else {
            self.waiting.insert(place, id);
            self.considered = self.considered.min(place);
        }
    }

    pub fn hold(&self) -> Option<&Wait> {
        self.hold.as_ref()
    }

    pub fn short_budgets(&self) -> &BTreeMap<String, String> {
        &self.allowances.short
    }

    /// The coin that no unmined slot needs.
    pub fn spare_coin(&self) -> crate::U256 {
        self.purse.coin_left()
    }

    pub fn on_gate(&mut self, cx: &Context, gate: &Gate) {
        // While the market is read again, work still waits for it to fall.
        if !(matches!(gate, Gate::Reading) && self.was_over_fee_cap) {
            self.hold = gate.wait();
        }
        match gate {
            Gate::Open(_) => {}
            Gate::Reading => self.waiting_since = self.waiting_since.or(Some(cx.now.instant)),
            Gate::Closed(_) => {
                self.waiting_since = None;
                self.dependencies.forget_all();
            }
        }
    }

    pub fn reconsider(&mut self) {
        self.considered = Place::FIRST;
        self.unmined = None;
    }

    pub fn on_fact(&mut self, fact: &Fact) {
        match fact {
            Fact::Lane(_) => self.reconsider(),
            Fact::Execution(id, ExecutionFact::Bumped { .. }) => drop(self.bumped.insert(*id)),
            Fact::Slot(_, SlotFact::Bound { .. }) => self.unmined = self.unmined.map(|count| count + 1),
            _ => {}
        }
    }

    pub fn on_timer(&mut self, out: &mut Output) {
        self.purse.read_again(out);
        self.reconsider();
    }

    pub fn on_balance(&mut self, cx: &Context, asset: &str) {
        self.purse.refill(cx, asset);
    }

    pub fn on_checked(&mut self, cx: &Context, results: Vec<Checked>, out: &mut Output) -> Result<(), Impossible> {
        self.considered = Place::FIRST;
        let passed = self.checks.on_results(cx, results, out)?;
        if passed.is_empty() {
            self.waiting_since = None;
        }
        for id in passed {
            self.dependencies.forget(id);
        }
        Ok(())
    }

    pub fn on_prepared(&mut self, cx: &Context, preparation: Preparation) -> Result<(), Impossible> {
        self.reconsider();
        self.batches.on_prepared(cx, preparation)
    }

    pub fn awaits_outcomes(&self) -> bool {
        self.dependencies.has_parked_work()
    }

    pub fn on_outcome_changed(&self, cx: &Context, out: &mut Output) {
        self.dependencies.read_soon(cx, out);
    }

    pub fn read_all_dependencies(&mut self) {
        self.dependencies.read_all();
    }

    pub fn on_dependencies(
        &mut self,
        cx: &Context,
        states: Vec<Dependency>,
        out: &mut Output,
    ) -> Result<(), Impossible> {
        for (place, id) in self.dependencies.on_states(cx, states, out)? {
            self.waiting.insert(place, id);
            self.considered = self.considered.min(place);
        }
        Ok(())
    }

    pub fn flush(&mut self, cx: &Context, out: &mut Output) {
        self.batches.flush(cx, out);
        self.checks.read_permissions(cx, out);
        self.dependencies.flush(cx, out);
    }

    pub fn waiting_since(&self) -> Option<Instant> {
        self.waiting_since
    }

    pub fn has_work(&self, ledger: &Ledger) -> bool {
        // The work that has left is mostly at the front.
        self.waiting.values().rev().any(|id| ledger.execution(*id).is_some_and(Execution::is_unsent))
    }

    pub fn has_work_to_consider(&mut self, ledger: &Ledger) -> bool {
        if self.waiting.range(self.considered..).next().is_none() {
            return false;
        }
        let has_work = self.has_work(ledger);
        if !has_work {
            for id in std::mem::take(&mut self.waiting).into_values() {
                self.forget(id);
            }
            self.hold = None;
            self.waiting_since = None;
            self.purse.keep_shortages(&BTreeSet::new());
            self.allowances.short.clear();
        }
        has_work
    }

    /// How many intents can be bound now.
    pub fn room(&mut self, cx: &Context, delivery: &DeliveryStatus) -> Result<usize, Wait> {
        if let Some(execution) = delivery.blocker {
            return Err(Wait::Operator { execution });
        }
        let unmined = *self.unmined.get_or_insert_with(|| {
            let open = cx.ledger.slots().filter(|slot| !slot.is_final && slot.doubt.is_none());
            open.filter(|slot| cx.model.standing(slot) != Standing::Spent).count()
        });
        Some(cx.model.capacity(delivery.window.saturating_sub(unmined))).filter(|room| *room > 0).ok_or(Wait::PoolRoom)
    }

    /// One pass over the work that has not been considered. It gives the work that may go, oldest first.
    pub fn select(&mut self, cx: &Context, expiry: &Expiry, room: usize, out: &mut Output) -> Vec<ExecutionId> {
        self.room = room;
        let mut places = room.saturating_mul(MAX_ROWS);
        let waiting_since = self.waiting_since.take();
        let base = cx.chain.market.filter(|_| cx.model.delivery() == Delivery::Signer).map_or(0, |market| market.base);
        let is_under_cap = |execution: &Execution| base <= execution.fee_cap(cx.rules.fee_cap);
        if base > cx.rules.fee_cap {
            self.was_over_fee_cap = true;
            self.bumped.retain(|id| cx.ledger.execution(*id).is_some_and(Execution::is_unsent));
            self.wait_as_a_whole(cx, cx.rules.over_cap(cx.rules.fee_cap, base), out);
            if !self.bumped.iter().filter_map(|id| cx.ledger.execution(*id)).any(is_under_cap) {
                self.dependencies.forget_all();
                return Vec::new();
            }
        } else if std::mem::take(&mut self.was_over_fee_cap) {
            // Work that has waited goes on a balance from after the wait.
            out.needs_afresh.push(Topic::Balance(NATIVE.into()));
            return Vec::new();
        }
        let is_whole_pass = self.considered == Place::FIRST;
        let was_short = if is_whole_pass { std::mem::take(&mut self.allowances.short) } else { BTreeMap::new() };
        let mut spending = (self.purse.begin_pass(waiting_since), budgets::Pass::default());
        let (mut ready, mut checks, mut gone) = (Vec::new(), Vec::new(), Vec::new());
        // Fresh work does not overtake older work that only waits for its check.
        let mut first_stale = None;
        let mut stopped_at = None;
        let waiting = std::mem::take(&mut self.waiting);
        for (&place, &id) in waiting.range(self.considered..) {
            if places == 0 || (first_stale.is_some() && self.checks.are_out()) {
                stopped_at = Some(place);
                break;
            }
            let Some(execution) = cx.ledger.execution(id).filter(|execution| execution.is_unsent()) else {
                gone.push(place);
                continue;
            };
            if let Some((reason, detail)) = expiry.reason_to_stop(cx, execution) {
                out.give_up(id, reason, detail);
                continue;
            }
            let Some(share) = self.batches.share_of(cx, execution) else { continue };
            let verdict =
                if is_under_cap(execution) { self.judge(cx, execution, &mut spending, out) } else { Verdict::Wait };
            if matches!(verdict, Verdict::Go | Verdict::Stale) {
                places = places.saturating_sub(share);
            }
            if matches!(verdict, Verdict::Stale) {
                first_stale.get_or_insert(place);
            }
            match (verdict, self.dependencies.done_at(&execution.intent)) {
                (Verdict::Go, _) if first_stale.is_none() => {
                    self.turns.note_served(place);
                    ready.push(id);
                }
                (Verdict::Go | Verdict::Reading, _) => {}
                (Verdict::Wait, _) => self.dependencies.forget(id),
                (Verdict::Stale | Verdict::Check, Some(done_at)) => {
                    let last_outcome = cx.ledger.lane.mined_height.unwrap_or(0).min(cx.chain.head);
                    let not_before = done_at.max(execution.intent.observed.block).max(last_outcome);
                    checks.push(Check { intent: execution.intent.clone(), requires_only: false, not_before });
                }
                (Verdict::Stale | Verdict::Check, None) => {
                    self.dependencies.park(cx, place, &execution.intent, out);
                    gone.push(place);
                }
            }
        }
        self.waiting = waiting;
        let (funds, budgets) = spending;
        if funds.awaits_a_balance() || budgets.awaits_a_reading() {
            self.allowances.short = was_short.into_iter().chain(std::mem::take(&mut self.allowances.short)).collect();
        }
        if funds.awaits_a_balance() || budgets.awaits_a_reading() || !checks.is_empty() {
            // Once some work has gone, the rest begins a wait of its own.
            self.waiting_since = waiting_since.filter(|_| ready.is_empty()).or(Some(cx.now.instant));
        }
        self.purse.end_pass(cx, funds, is_whole_pass && stopped_at.is_none(), out);
        self.considered = first_stale.or(stopped_at).unwrap_or(Place::LAST);
        for place in gone {
            if let Some(id) = self.waiting.remove(&place) {
                self.forget(id);
            }
        }
        self.checks.start(cx, checks, out);
        ready
    }

    fn judge(
        &mut self,
        cx: &Context,
        execution: &Execution,
        (funds, budgets): &mut (purse::Pass, budgets::Pass),
        out: &mut Output,
    ) -> Verdict {
        let put_off_until = self.checks.put_off_until(execution.intent.id);
        if let Some(until) = put_off_until.filter(|until| cx.now.instant < *until) {
            out.wake_by(Timer::Queue, until);
            return Verdict::Wait;
        }
        if may_yet_be_paid(cx, execution) {
            out.note_wait(execution, Wait::HistoryScan);
            out.wake_by(Timer::Queue, cx.after(cx.pace().stuck));
            return Verdict::Wait;
        }
        match self.purse.afford(cx, execution, funds, self.unmined.unwrap_or(0), out) {
            Afford::Yes(_) if put_off_until.is_some() || execution.observed().1.deferred => Verdict::Check,
            Afford::Yes(fee) => {
                if let Some(pricing) = cx.pricing(&[]).filter(|_| execution.intent.is_budgeted()) {
                    match self.allowances.reserve(cx, execution, cx.model.quote(&pricing, execution), budgets, out) {
                        Allowed::Yes(_) => {}
                        Allowed::Unknown => return Verdict::Reading,
                        Allowed::No => return Verdict::Wait,
                    }
                }
                funds.take(execution, fee);
                if checks::is_stale(cx, execution) { Verdict::Stale } else { Verdict::Go }
            }
            Afford::Unknown => Verdict::Reading,
            Afford::No(wait) => {
                out.note_wait(execution, wait);
                Verdict::Wait
            }
        }
    }

    pub fn bind(
        &mut self,
        cx: &Context,
        mut permit: Permit,
        ready: &[ExecutionId],
        signing: &[(Position, Terms)],
        out: &mut Output,
    ) {
        let mut ready: Vec<&Execution> = ready.iter().filter_map(|id| cx.ledger.execution(*id)).collect();
        // A slot that tests the nonce puts only one payment at stake.
        let is_cut_short = permit.is_probe() && ready.len() > 1;
        if is_cut_short {
            ready.truncate(1);
        }
        let wanted = ready.len();
        self.batches.hold_back(cx, &mut ready);
        if is_cut_short || ready.len() < wanted {
            self.considered = Place::FIRST;
            out.wake_by(Timer::Queue, cx.now.instant);
        }
        let Some(pricing) = cx.pricing(signing).filter(|_| !ready.is_empty()) else { return };
        let (mut budgets, mut over_budget) = (budgets::Pass::default(), 0);
        let mut reserve = |execution: &Execution, quote| {
            let Allowed::Yes(share) = self.allowances.reserve(cx, execution, quote, &mut budgets, out) else {
                over_budget += 1;
                return None;
            };
            Some(share)
        };
        let bindings = match cx.model.bind(&pricing, &ready, &mut reserve) {
            Ok(bindings) => bindings,
            Err(_) if over_budget == ready.len() => Vec::new(),
            Err(wait) => {
                self.dependencies.forget_all();
                return self.wait_as_a_whole(cx, wait, out);
            }
        };
        let mut bound = 0;
        for binding in self.batches.join(cx, &pricing, bindings).into_iter().take(self.room) {
            for execution in binding.intents.iter().filter_map(|id| cx.ledger.execution(*id)) {
                self.purse.spend(cx, execution);
                bound += 1;
            }
            permit.bind(binding, out);
        }
        // What was left out of a batch belongs in the next, with whatever comes after it.
        if bound + over_budget < ready.len() {
            self.considered = Place::FIRST;
            out.wake_by(Timer::Queue, cx.after(cx.pace().retry));
        }
    }

    fn wait_as_a_whole(&mut self, cx: &Context, wait: Wait, out: &mut Output) {
        let unsent = self.waiting.values().filter_map(|id| cx.ledger.execution(*id)).filter(|one| one.is_unsent());
        let waited = |execution: &Execution| cx.now.wall.saturating_sub(execution.ready_since());
        let delay = match wait {
            Wait::Batch => {
                let left = unsent.map(|execution| cx.rules.batch_interval.saturating_sub(waited(execution)));
                left.filter(|left| *left > 0).min().unwrap_or(cx.pace().retry)
            }
            _ => cx.pace().reread(unsent.map(waited).next_back().unwrap_or(0)),
        };
        out.wake_by(Timer::Queue, cx.after(delay));
        self.considered = Place::FIRST;
        self.hold = Some(wait);
    }

    fn forget(&mut self, id: ExecutionId) {
        self.checks.forget(id);
        self.dependencies.forget(id);
    }
}
