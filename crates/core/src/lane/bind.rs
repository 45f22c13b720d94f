//! From the queue to a slot. Work that cannot go now takes none, so it leaves no gap and blocks nobody.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Lane;
use crate::Millis;
use crate::amount::U256;
use crate::entry::{ExecutionFact, SlotFact};
use crate::intent::{ExecutionId, Intent, Observed};
use crate::ledger::{Execution, Ledger};
use crate::model::{Purse, Scene, Standing};
use crate::port::{Check, Checked};
use crate::rules::SECOND;
use crate::step::Effect;
use crate::words::{Reason, Wait};

const MAX_CHECKS: usize = 1_024;
/// A capped credential's fee budget was charged for the first simulation, and allows this many times its gas.
const GAS_GROWTH: u64 = 2;

#[derive(Clone, Debug, Default)]
pub(super) struct Queue {
    /// Why the last pass bound nothing, where that holds for the whole queue.
    pub hold: Option<Wait>,
    /// By order of admission. Those that have left it are removed when a pass meets them.
    waiting: BTreeMap<u64, ExecutionId>,
    admitted: u64,
    /// Those before this place have been considered since anything last changed.
    considered: u64,
    /// What is left for new work, and how many slots are unmined. Worked out once for each view.
    budget: Option<(Purse, usize)>,
    checking: Vec<(ExecutionId, bool)>,
    /// Those whose last check said "not yet", and when to ask again.
    put_off: BTreeMap<ExecutionId, Millis>,
    requires_read_at: Option<u64>,
}

/// What one pass over the queue found.
#[derive(Default)]
struct Pass {
    ready: Vec<(ExecutionId, U256)>,
    checks: Vec<Check>,
    waits: Vec<(ExecutionId, Wait)>,
    lapsed: Vec<(ExecutionId, Reason, &'static str)>,
    gone: Vec<u64>,
    /// The first place that it did not get to.
    stopped_at: Option<u64>,
}

impl Queue {
    pub fn push(&mut self, id: ExecutionId) {
        self.waiting.insert(self.admitted, id);
        self.admitted += 1;
    }

    fn clear(&mut self) {
        self.waiting.clear();
        self.put_off.clear();
        self.hold = None;
    }

    pub fn reconsider(&mut self) {
        (self.considered, self.budget) = (0, None);
    }

    fn unsent<'a>(&'a self, ledger: &'a Ledger) -> impl DoubleEndedIterator<Item = &'a Execution> {
        self.waiting.values().filter_map(|id| ledger.execution(*id)).filter(|execution| execution.is_unsent())
    }

    pub fn has_work(&self, ledger: &Ledger) -> bool {
        // Those that have left are mostly at the front.
        self.unsent(ledger).next_back().is_some()
    }

    pub fn tokens(&self, ledger: &Ledger) -> Vec<String> {
        let unmined = ledger.executions().filter(|execution| ledger.share(execution).holding);
        let paying = unmined
            .map(|execution| &execution.intent.action)
            .filter(|action| action.token.as_ref().is_some_and(|token| token.from_wallet));
        paying.map(|action| action.to.as_str()).collect::<BTreeSet<_>>().into_iter().map(String::from).collect()
    }
}

impl Lane {
    pub(super) fn admitted(&mut self, intent: Arc<Intent>) {
        if self.ledger.execution(intent.id).is_none() {
            self.queue.push(intent.id);
            self.ledger.admit(intent);
            self.looks.changed_at = self.now;
            self.lapses.due |= self.is_paused_behind_chain();
        }
    }

    pub(super) fn bind(&mut self) {
        self.check_requires();
        if self.queue.waiting.range(self.queue.considered..).next().is_none() {
            return;
        }
        if !self.queue.has_work(&self.ledger) {
            return self.queue.clear();
        }
        let hold = match self.gate() {
            Ok(true) => self.bind_ready().err(),
            Ok(false) => return,
            Err(wait) => Some(wait),
        };
        self.report.summary_due |= hold != self.queue.hold;
        self.queue.hold = hold;
    }

    /// Whether slots may be bound now, or after the look that is on its way. An error says why not at all.
    fn gate(&mut self) -> Result<bool, Wait> {
        let lane = &self.ledger.lane;
        if lane.pause.is_some() {
            return Err(Wait::Unpause);
        }
        if !self.looks.require_fresh(self.now, self.pace) {
            return if self.looks.failed { Err(Wait::Provider) } else { Ok(false) };
        }
        match (&self.flight.blocker, self.scene()) {
            _ if self.compared.is_none() || self.is_ahead_of_chain() => Err(Wait::ChainBehindJournal),
            _ if lane.survey.is_some() => Err(Wait::Survey),
            (Some(execution), _) => Err(Wait::Operator { execution: *execution }),
            (_, Some(scene)) if scene.market.base > self.rules.fee_cap && self.model.key_window().is_none() => {
                Err(Wait::FeeCap)
            }
            _ => Ok(true),
        }
    }

    pub(super) fn is_ahead_of_chain(&self) -> bool {
        let lane = &self.ledger.lane;
        self.view.as_ref().is_some_and(|view| match view.sequence {
            Some(sequence) => sequence.next < lane.final_below,
            // It would show the coins of closed slots as free.
            None => Some(view.head()) < lane.final_height,
        })
    }

    fn bind_ready(&mut self) -> Result<(), Wait> {
        if self.queue.budget.is_none() {
            self.queue.budget = self.scene().map(|scene| self.budget(&scene));
        }
        let (Some(scene), Some((purse, in_flight))) = (self.scene(), &self.queue.budget) else { return Ok(()) };
        let capacity = self.model.capacity(self.flight.window.saturating_sub(*in_flight));
        if capacity == 0 {
            return Err(Wait::PoolRoom);
        }
        let Pass { mut ready, checks, waits, lapsed, gone, stopped_at } = self.pass(&scene, purse.clone(), capacity);

        self.queue.considered = stopped_at.unwrap_or(self.queue.admitted);
        for place in gone {
            self.queue.waiting.remove(&place).map(|id| self.queue.put_off.remove(&id));
        }
        lapsed.into_iter().for_each(|(id, reason, detail)| self.give_up(id, reason, detail.into(), None));
        waits.into_iter().for_each(|(id, wait)| self.note_wait(id, wait));
        self.check(checks);
        ready.retain(|(id, _)| !self.doubt_if_paid_before(*id));
        if ready.is_empty() { Ok(()) } else { self.give_slots(&ready) }
    }

    fn budget(&self, scene: &Scene) -> (Purse, usize) {
        let (mut purse, mut in_flight) = (Purse(scene.view.balances.clone()), 0);
        for slot in self.ledger.slots().filter(|slot| self.standing(slot) != Standing::Spent && !slot.is_final) {
            in_flight += usize::from(slot.doubt.is_none());
            for execution in self.ledger.members(slot).filter(|execution| execution.end.is_none()) {
                purse.take(&execution.intent.action, execution.observed().1.fee.max(self.reserve(scene, execution)));
            }
        }
        (purse, in_flight)
    }

    fn reserve(&self, scene: &Scene, execution: &Execution) -> U256 {
        let (_, observed) = execution.observed();
        self.model.reserve(
            &scene.market,
            self.rules.fee_cap,
            &execution.intent.action,
            observed.units,
            observed.surcharge,
        )
    }

    fn pass(&self, scene: &Scene, mut purse: Purse, mut capacity: usize) -> Pass {
        let mut pass = Pass::default();
        // Fresh work does not overtake older work whose check is out.
        let mut overtaking = false;
        for (place, id) in self.queue.waiting.range(self.queue.considered..) {
            let Some(execution) = self.ledger.execution(*id).filter(|execution| execution.is_unsent()) else {
                pass.gone.push(*place);
                continue;
            };
            if let Some((reason, detail)) = self.lapse_of(execution) {
                pass.lapsed.push((*id, reason, detail));
                continue;
            }
            let (action, fee) = (&execution.intent.action, self.reserve(scene, execution));
            let unread = action.needs(fee).any(|(asset, _)| !purse.0.contains_key(asset));
            let check = Check { intent: execution.intent.clone(), requires_only: false };
            match (purse.lacks(action, fee), self.queue.put_off.get(id)) {
                (_, Some(at)) if self.now < *at => {}
                _ if execution.observed().1.deferred => pass.checks.push(check),
                // The next look reads this token's balance.
                _ if unread => {}
                (Some(asset), _) => pass.waits.push((*id, Wait::Funds { asset: asset.into() })),
                (None, Some(_)) => pass.checks.push(check),
                _ if capacity == 0 => {
                    pass.stopped_at.get_or_insert(*place);
                    break;
                }
                (None, None) => {
                    purse.take(action, fee);
                    capacity -= 1;
                    let stale = self.is_stale(execution);
                    overtaking |= stale;
                    if overtaking {
                        pass.stopped_at.get_or_insert(*place);
                    }
                    match (stale, overtaking) {
                        (true, _) => pass.checks.push(check),
                        (false, false) => pass.ready.push((*id, fee)),
                        (false, true) => {}
                    }
                }
            }
            if overtaking && !self.queue.checking.is_empty() {
                break;
            }
        }
        pass
    }

    fn is_stale(&self, execution: &Execution) -> bool {
        let (action, (at, observed)) = (&execution.intent.action, execution.observed());
        // A condition can flip with any block; a second's grace lets a check finish on a chain of faster ones.
        let may_have_flipped = (action.conditional || action.requires) && self.moment().height > observed.block;
        let grace = if execution.checked.is_some() { SECOND } else { 0 };
        self.since(at) >= if may_have_flipped { grace } else { self.pace.stale }
    }

    fn give_slots(&mut self, ready: &[(ExecutionId, U256)]) -> Result<(), Wait> {
        let Some(scene) = self.scene() else { return Ok(()) };
        let executions: Vec<&Execution> = ready.iter().filter_map(|(id, _)| self.ledger.execution(*id)).collect();
        let height = scene.view.head();
        let oldest = executions.iter().map(|execution| execution.intent.created_at).min().unwrap_or(self.now);
        let batch_due = oldest.saturating_add(self.rules.batch_interval);
        let bindings = self.model.bind(&scene, &executions).inspect_err(|wait| {
            self.queue.considered = 0;
            if *wait == Wait::Batch {
                self.looks.by(batch_due);
            }
        })?;
        for binding in bindings {
            let position = self.ledger.lane.next_position;
            self.record_slot(position, SlotFact::Bound { intents: binding.intents, inputs: binding.inputs, height });
            self.queue.budget.iter_mut().for_each(|(_, in_flight)| *in_flight += 1);
            match self.model.key_window() {
                Some(_) => self.hand_over(position),
                None => drop(self.flight.to_sign.insert(position)),
            }
        }
        for (id, fee) in ready {
            match (self.ledger.execution(*id).filter(|execution| execution.position.is_some()), &mut self.queue.budget)
            {
                (Some(execution), Some((purse, _))) => purse.take(&execution.intent.action, *fee),
                // Left out of a batch: it belongs in the next, with whatever comes after it.
                _ => self.queue.considered = 0,
            }
        }
        Ok(())
    }

    fn note_wait(&mut self, id: ExecutionId, wait: Wait) {
        if self.ledger.execution(id).is_some_and(|execution| execution.waiting.as_deref() != Some(&wait)) {
            self.record_execution(id, ExecutionFact::Waiting { wait });
        }
    }

    /// Reads the on-chain permissions of unmined slots, once a block.
    fn check_requires(&mut self) {
        let head = self.view.as_ref().map(|view| view.head());
        if self.queue.checking.is_empty() && head != self.queue.requires_read_at {
            self.queue.requires_read_at = head;
            let free = |execution: &Execution| {
                self.ledger.slot_of(execution).is_some_and(|slot| self.standing(slot) != Standing::Spent)
            };
            let watched = self
                .ledger
                .executions()
                .filter(|execution| execution.intent.action.requires && free(execution) && self.can_lapse(execution));
            self.check(
                watched.map(|execution| Check { intent: execution.intent.clone(), requires_only: true }).collect(),
            );
        }
    }

    fn check(&mut self, mut checks: Vec<Check>) {
        if self.queue.checking.is_empty() && !checks.is_empty() {
            // Those that were never asked about, and then those asked about longest ago.
            checks.sort_by_key(|check| self.queue.put_off.get(&check.intent.id).copied());
            checks.truncate(MAX_CHECKS);
            self.queue.checking = checks.iter().map(|check| (check.intent.id, check.requires_only)).collect();
            self.effects.push(Effect::Check(checks));
        }
    }

    pub(super) fn checked(&mut self, results: Vec<Checked>) {
        self.queue.considered = 0;
        for ((id, requires_only), result) in std::mem::take(&mut self.queue.checking).into_iter().zip(results) {
            let still_open =
                |execution: &&Execution| self.can_lapse(execution) && execution.is_unsent() != requires_only;
            let Some(intent) = self.ledger.execution(id).filter(still_open).map(|execution| execution.intent.clone())
            else {
                continue;
            };
            self.queue.put_off.remove(&id);
            let (reason, detail) = match result {
                Checked::PermissionLost(reading) => (Reason::PermissionLost, reading.to_string()),
                _ if requires_only => continue,
                Checked::Passed(observed) if outgrew_budget(&intent, &observed) => (
                    Reason::FeeBudget,
                    "it now needs far more gas than its credential's fee budget was charged for".into(),
                ),
                Checked::Passed(observed) => {
                    self.record_execution(id, ExecutionFact::Checked { observed: Box::new(observed) });
                    continue;
                }
                Checked::NotYet | Checked::DependencyOpen => {
                    self.queue.put_off.insert(id, self.now.saturating_add(self.pace.poll));
                    let dependency = intent.after.filter(|_| result == Checked::DependencyOpen);
                    self.note_wait(id, dependency.map_or(Wait::Provider, |execution| Wait::Dependency { execution }));
                    continue;
                }
                Checked::DependencyFailed => {
                    (Reason::DependencyFailed, "the execution that it comes after failed".into())
                }
                Checked::Reverts(why) => (Reason::SimulationReverted, why),
                Checked::ConditionNotMet(reading) => (Reason::ConditionNotMet, reading.to_string()),
            };
            self.give_up(id, reason, detail, None);
        }
    }
}

fn outgrew_budget(intent: &Intent, observed: &Observed) -> bool {
    intent.permission.capped && observed.units > intent.observed.units.saturating_mul(GAS_GROWTH)
}
