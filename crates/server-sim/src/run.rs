//! Runs seeds, each on a runtime of its own.

use std::cell::RefCell;
use std::sync::Once;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;

use crate::dice::Dice;
use crate::disk::Image;
use crate::fault::Fault;
use crate::judge::Verdict;
use crate::plan::Plan;
use crate::play::play;
use crate::summary::{Run, Summary};
use crate::world::{World, paused_runtime};

thread_local! {
    /// tokio keeps a task's panic to itself, and the server would only start the task again.
    static PANIC: RefCell<Option<String>> = const { RefCell::new(None) };
}

pub struct Simulator {
    empty_journal: Image,
    threads: usize,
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

    pub fn plans(seed: u64, fault: Fault) -> bool {
        Plan::draw(&Dice::new(seed)).has(fault)
    }

    /// An error is the simulator's own. What the server gets wrong is in the run's violations.
    pub fn run(&self, seed: u64) -> Result<Run> {
        paused_runtime()?.block_on(async {
            let world = World::new(seed, &self.empty_journal)?;
            let error = play(&world).await.err().map(|error| format!("{error:#}"));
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

    /// Stops early once `max_failures` seeds have shown a violation that has no excuse.
    pub fn run_all(&self, seeds: impl Iterator<Item = u64> + Send, max_failures: usize) -> Result<Summary> {
        let seeds = Mutex::new(seeds);
        let summary = Mutex::new(Summary::default());
        let work = || -> Result<()> {
            while summary.lock().failures.len() < max_failures {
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
