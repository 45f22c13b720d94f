//! What many runs came to.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use crate::fault::Fault;
use crate::known::{KNOWN_FAILURES, KnownFailure};
use crate::run::Run;
use crate::violation::{Kind, Violation};

#[derive(Default)]
pub struct Summary {
    pub runs: u64,
    /// The runs whose faults make up no known failure, so that nothing can be excused.
    pub strict_runs: u64,
    /// The first violation that is not known, by seed.
    pub failures: BTreeMap<u64, Violation>,
    /// The seeds that showed each known failure, by the kind of violation.
    pub known: BTreeMap<(&'static KnownFailure, Kind), BTreeMap<u64, Violation>>,
    /// In how many runs each fault struck.
    pub struck: BTreeMap<Fault, u64>,
    /// In how many runs clients saw each state and reason.
    pub reached: BTreeMap<String, u64>,
    works: u64,
    calls: u64,
    lasted: Duration,
}

impl Summary {
    pub fn shows(&self, known: &'static KnownFailure) -> bool {
        self.known.contains_key(&(known, known.kind))
    }

    pub fn add(&mut self, run: Run) {
        self.runs += 1;
        let may_excuse = |known: &KnownFailure| known.after.iter().all(|fault| run.struck.contains(fault));
        self.strict_runs += u64::from(!KNOWN_FAILURES.iter().any(may_excuse));
        self.works += run.works;
        self.calls += run.calls;
        self.lasted += run.lasted;
        for fault in run.struck {
            *self.struck.entry(fault).or_default() += 1;
        }
        for words in run.reached {
            *self.reached.entry(words).or_default() += 1;
        }
        for violation in run.violations {
            if let Some(known) = KNOWN_FAILURES.iter().find(|known| known.explains(&violation)) {
                self.known.entry((known, violation.kind)).or_default().insert(run.seed, violation);
            } else {
                self.failures.entry(run.seed).or_insert(violation);
            }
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
        for ((KnownFailure { after, .. }, kind), seeds) in &self.known {
            let first: Vec<_> = seeds.keys().take(3).collect();
            writeln!(out, "{:>8}  known failure: {kind:?} after {after:?}, as in seeds {first:?}", seeds.len())?;
        }
        let Self { runs, strict_runs, works, calls, .. } = self;
        let minutes = self.lasted.as_secs() / 60;
        write!(out, "{runs} seeds, {strict_runs} of them strict; {works} payments, {calls} calls, {minutes} minutes")
    }
}
