//! Keeps work that comes after another execution out of the queue until that has succeeded. It asks only the journal.
//!
//! It owns the parked work. The order of calls is `park`, `flush` to ask, and `on_states` with the answer.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::turns::Place;
use crate::Millis;
use crate::amount::U256;
use crate::impossible::{Impossible, pair_up};
use crate::intent::{ExecutionId, Intent};
use crate::lane::context::{Context, Output};
use crate::lane::timers::Timer;
use crate::port::{Dependency, Topic};
use crate::rules::SECOND;
use crate::states::{Reason, Wait};
use crate::step::Effect;
use crate::time::Instant;

/// The news that an outcome has changed can be lost between instances.
const READ_AT_LEAST_EVERY: Millis = 15 * SECOND;
/// The rest between two readings, for each execution that is waited for, which bounds the load on the journal.
const REST_FOR_EACH: Millis = 2;

#[derive(Clone, Debug, Default)]
pub(super) struct Dependencies {
    /// By the execution that they wait for, with their places in the queue.
    parked: BTreeMap<ExecutionId, Vec<(Place, Arc<Intent>)>>,
    to_read: BTreeSet<ExecutionId>,
    reading: Vec<ExecutionId>,
    read_at: Instant,
    /// For released work: the block from which its chain shows what it comes after.
    done_at: BTreeMap<ExecutionId, u64>,
}

impl Dependencies {
    /// None if what it comes after has to be read first.
    pub fn done_at(&self, intent: &Intent) -> Option<u64> {
        if intent.after.is_none() { Some(0) } else { self.done_at.get(&intent.id).copied() }
    }

    pub fn forget(&mut self, id: ExecutionId) {
        self.done_at.remove(&id);
    }

    /// Released work has to wait for something else, and meanwhile a reorg may take back what it comes after.
    pub fn forget_all(&mut self) {
        self.done_at.clear();
    }

    pub fn park(&mut self, cx: &Context, place: Place, intent: &Arc<Intent>, out: &mut Output) {
        if let Some(dependency) = intent.after {
            self.parked.entry(dependency).or_default().push((place, intent.clone()));
            self.to_read.insert(dependency);
            out.wake_by(Timer::Dependencies, cx.after(READ_AT_LEAST_EVERY));
        }
    }

    pub fn has_parked_work(&self) -> bool {
        !self.parked.is_empty()
    }

    pub fn read_soon(&self, cx: &Context, out: &mut Output) {
        if !self.parked.is_empty() {
            let rested_at = self.read_at.plus(REST_FOR_EACH.saturating_mul(self.parked.len() as u64));
            out.wake_by(Timer::Dependencies, rested_at.max(cx.now.instant));
        }
    }

    pub fn read_all(&mut self) {
        self.to_read.extend(self.parked.keys());
    }

    pub fn flush(&mut self, cx: &Context, out: &mut Output) {
        if !self.reading.is_empty() {
            return;
        }
        let mut dependents = Vec::new();
        for dependency in std::mem::take(&mut self.to_read) {
            if let Some((_, intent)) = self.parked.get(&dependency).and_then(|parked| parked.first()) {
                self.reading.push(dependency);
                dependents.push(intent.clone());
            }
        }
        if !dependents.is_empty() {
            self.read_at = cx.now.instant;
            out.effects.push(Effect::ReadDependencies(dependents));
        }
    }

    /// Gives the work that may return to the queue, with its places.
    pub fn on_states(
        &mut self,
        cx: &Context,
        states: Vec<Dependency>,
        out: &mut Output,
    ) -> Result<Vec<(Place, ExecutionId)>, Impossible> {
        let mut released = Vec::new();
        for (dependency, state) in pair_up("dependencies", std::mem::take(&mut self.reading), states)? {
            for (place, intent) in self.parked.remove(&dependency).unwrap_or_default() {
                let Some(execution) = cx.ledger.execution(intent.id).filter(|one| one.is_unsent()) else { continue };
                match &state {
                    Dependency::Done { chain, height } => {
                        self.done_at.insert(intent.id, height.filter(|_| *chain == intent.lane.chain).unwrap_or(0));
                        released.push((place, intent.id));
                        // The step before may have brought the funds, or taken them.
                        out.needs_afresh
                            .extend(intent.action.needs(U256::ZERO).map(|(asset, _)| Topic::Balance(asset.into())));
                        continue;
                    }
                    Dependency::Open => out.note_wait(execution, Wait::Dependency { execution: dependency }),
                    // It stays parked, because it cannot be given up while the journal is in doubt.
                    Dependency::Failed => {
                        out.give_up(intent.id, Reason::DependencyFailed, "the execution that it comes after failed");
                    }
                    Dependency::Unread => {}
                }
                self.parked.entry(dependency).or_default().push((place, intent));
            }
            if self.parked.contains_key(&dependency) {
                let delay = if state == Dependency::Open { READ_AT_LEAST_EVERY } else { SECOND };
                out.wake_by(Timer::Dependencies, cx.after(delay));
            }
        }
        Ok(released)
    }
}
