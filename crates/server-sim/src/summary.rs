//! What many runs came to.

use std::collections::{BTreeMap, BTreeSet};
use std::fmt;
use std::time::Duration;

use crate::fault::Fault;
use crate::violation::{Excuse, Kind, Violation};

#[derive(Debug, PartialEq, Eq)]
pub struct Run {
    pub seed: u64,
    pub struck: BTreeSet<Fault>,
    /// The states and reasons that clients saw.
    pub reached: BTreeSet<String>,
    pub violations: Vec<Violation>,
    pub works: u64,
    pub calls: u64,
    pub lasted: Duration,
    /// Of every call to a provider and its time.
    pub digest: u64,
}

#[derive(Default)]
pub struct Summary {
    pub runs: u64,
    /// The worst violation that has no excuse, by seed.
    pub failures: BTreeMap<u64, Violation>,
    pub excused: BTreeMap<(Excuse, Kind), BTreeSet<u64>>,
    /// In how many runs each fault struck.
    pub struck: BTreeMap<Fault, u64>,
    /// In how many runs clients saw each state and reason.
    pub reached: BTreeMap<String, u64>,
    works: u64,
    calls: u64,
    lasted: Duration,
}

impl Summary {
    pub fn excused_runs(&self) -> u64 {
        self.excused.values().flatten().collect::<BTreeSet<_>>().len() as u64
    }

    pub fn add(&mut self, run: Run) {
        self.runs += 1;
        self.works += run.works;
        self.calls += run.calls;
        self.lasted += run.lasted;
        for fault in run.struck {
            *self.struck.entry(fault).or_default() += 1;
        }
        for words in run.reached {
            *self.reached.entry(words).or_default() += 1;
        }
        for violation in &run.violations {
            if let Some(excuse) = violation.excuse {
                self.excused.entry((excuse, violation.kind)).or_default().insert(run.seed);
            }
        }
        let unexcused = run.violations.into_iter().filter(|violation| violation.excuse.is_none());
        if let Some(worst) = unexcused.min_by_key(|violation| violation.kind) {
            self.failures.insert(run.seed, worst);
        }
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (fault, runs) in &self.struck {
            writeln!(out, "{runs:>8}  struck by {fault:?}")?;
        }
        for (words, runs) in &self.reached {
            writeln!(out, "{runs:>8}  saw {words}")?;
        }
        for ((excuse, kind), seeds) in &self.excused {
            let first: Vec<_> = seeds.iter().take(3).collect();
            writeln!(out, "{:>8}  excused: {kind:?} as {excuse:?}, as in seeds {first:?}", seeds.len())?;
        }
        let mut failed = BTreeMap::<Kind, Vec<u64>>::new();
        for (seed, violation) in &self.failures {
            failed.entry(violation.kind).or_default().push(*seed);
        }
        for (kind, seeds) in failed {
            writeln!(out, "{:>8}  FAILED: {kind:?}, in seeds {seeds:?}", seeds.len())?;
        }
        let Self { runs, works, calls, .. } = self;
        let (failed, excused, minutes) = (self.failures.len(), self.excused_runs(), self.lasted.as_secs() / 60);
        write!(
            out,
            "{runs} seeds, {failed} failed, {excused} excused; {works} payments, {calls} calls, {minutes} minutes"
        )
    }
}
