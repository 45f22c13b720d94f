//! Runs seeds, each on a runtime of its own.

use std::cell::RefCell;
use std::collections::BTreeSet;
use std::ops::Range;
use std::sync::Once;
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;

use crate::dice::Dice;
use crate::disk::Image;
use crate::fault::Fault;
use crate::judge::Verdict;
use crate::known::KnownFailure;
use crate::plan::Plan;
use crate::summary::Summary;
use crate::violation::Violation;
use crate::world::{World, paused_runtime};

thread_local! {
    /// tokio keeps a task's panic to itself, and the server would only start the task again.
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub struct Simulator {
    empty_journal: Image,
    threads: usize,
}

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

impl Simulator {
    /// Many seeds are run on this many threads, or by default on one for each core.
    pub fn new(threads: Option<usize>) -> Result<Self> {
        static HOOK: Once = Once::new();
        HOOK.call_once(|| {
            let print = std::panic::take_hook();
            std::panic::set_hook(Box::new(move |panic| {
                PANIC.set(Some(panic.to_string()));
                print(panic);
            }));
        });
        let threads = threads.unwrap_or_else(|| std::thread::available_parallelism().map_or(1, usize::from));
        Ok(Self { empty_journal: Image::empty()?, threads })
    }

    /// An error is the simulator's own. What the server gets wrong is in the run's violations.
    pub fn run(&self, seed: u64) -> Result<Run> {
        paused_runtime()?.block_on(async {
            let world = World::new(seed, &self.empty_journal)?;
            let error = world.play().await.err().map(|error| format!("{error:#}"));
            if let Some(detail) = PANIC.take().or(error) {
                world.judge.crashed(detail);
            }
            let Verdict { struck, reached, violations } = world.judge.verdict(&world.plan.works);
            Ok(Run {
                seed,
                struck,
                reached,
                violations,
                works: world.plan.works.len() as u64,
                calls: world.network.calls(),
                lasted: world.started.elapsed(),
                digest: world.network.digest(),
            })
        })
    }

    /// Stops early once `max_failures` seeds have shown a violation that is not known.
    pub fn run_all(&self, seeds: Range<u64>, max_failures: usize) -> Result<Summary> {
        self.run_until(seeds, |summary| summary.failures.len() >= max_failures)
    }

    /// Whether this failure shows in up to `runs` seeds, from `first` on, whose plans have its faults.
    pub fn finds(&self, known: &'static KnownFailure, first: u64, runs: usize) -> Result<bool> {
        let has_its_faults = |seed: &u64| {
            let plan = Plan::draw(&Dice::new(*seed));
            known.after.iter().all(|fault| plan.has(*fault))
        };
        let seeds = (first..).filter(has_its_faults).take(runs);
        Ok(self.run_until(seeds, |summary| summary.shows(known))?.shows(known))
    }

    fn run_until(
        &self,
        seeds: impl Iterator<Item = u64> + Send,
        is_done: impl Fn(&Summary) -> bool + Sync,
    ) -> Result<Summary> {
        let seeds = Mutex::new(seeds);
        let summary = Mutex::new(Summary::default());
        let work = || -> Result<()> {
            while !is_done(&summary.lock()) {
                let Some(seed) = seeds.lock().next() else { break };
                let run = self.run(seed)?;
                summary.lock().add(run);
            }
            Ok(())
        };
        std::thread::scope(|scope| {
            let workers: Vec<_> = (0..self.threads).map(|_| scope.spawn(work)).collect();
            workers.into_iter().try_for_each(|worker| worker.join().map_err(|_| anyhow!("a run panicked"))?)
        })?;
        Ok(summary.into_inner())
    }
}
