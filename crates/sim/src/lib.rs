//! A deterministic simulator: the production [`Lane`](sendonce_core::Lane) on a fake clock, journal and network,
//! against model chains. A seed decides everything, so it replays a failure. See `docs/simulator.md`.

mod chain;
mod chaos;
mod check;
mod counts;
mod dice;
mod excuses;
mod explore;
mod follower;
mod history;
mod instance;
mod journal;
mod limits;
mod people;
mod pool;
mod providers;
mod relay;
mod roll_call;
mod token_batches;
mod trace;
mod world;

use chain::Kind;
pub use check::Broken;
pub use counts::Counts;
use dice::Dice;
pub use excuses::Excuse;
pub use explore::{Explored, explore};
use world::World;

pub struct Run {
    /// What no design can see is counted in `reached` instead.
    pub verdict: Result<(), Broken>,
    pub reached: Counts,
    /// Empty unless it was asked for.
    pub trace: Vec<String>,
}

pub fn run(seed: u64, traced: bool) -> Run {
    let mut dice = Dice::new(seed, 0);
    dice.trace = traced.then(Vec::new);
    let kind =
        [Kind::Account, Kind::Account, Kind::Account, Kind::Coins, Kind::Coins, Kind::Relay][dice.below(6) as usize];
    let mut world = World::new(kind, dice);
    let mut verdict = world.storm().and_then(|()| world.calm()).and_then(|()| world.idle());
    if let Err(broken @ Broken { excuse: Some(excuse), .. }) = &verdict {
        world.dice.say(|| format!("the run {broken}"));
        world.excuse(*excuse);
        verdict = Ok(());
    }
    let World { mut reached, dice, .. } = world;
    (reached.runs, reached.faults) = (1, dice.struck.map(|times| u64::from(times > 0)));
    Run { verdict, reached, trace: dice.trace.iter().flatten().map(|line| trace::shorten(line)).collect() }
}

/// Runs the seeds until that many have failed, and gives what they reached and which failed.
pub fn run_all(seeds: std::ops::Range<u64>, max_failures: usize) -> (Counts, Vec<(u64, Broken)>) {
    let (mut counts, mut failures) = (Counts::default(), Vec::new());
    for seed in seeds {
        let run = run(seed, false);
        counts.add(&run.reached);
        failures.extend(run.verdict.err().map(|broken| (seed, broken)));
        if failures.len() >= max_failures {
            break;
        }
    }
    (counts, failures)
}
