//! Runs many seeds and reports what they reached, or replays one.

use std::process::ExitCode;

use sendonce_sim::{explore, run, run_all};

const USAGE: &str =
    "usage: sendonce-sim --seeds N [--from SEED] [--failures N] | --seed SEED [--trace] | --explore BLOCKS";

#[derive(Default)]
struct Options {
    seeds: Option<u64>,
    from: u64,
    failures: u64,
    seed: Option<u64>,
    trace: bool,
    explore: Option<u64>,
}

fn options() -> Option<Options> {
    let (mut options, mut words) = (Options::default(), std::env::args().skip(1));
    while let Some(flag) = words.next() {
        let mut number = || words.next()?.parse().ok();
        match flag.as_str() {
            "--seeds" => options.seeds = Some(number()?),
            "--from" => options.from = number()?,
            "--failures" => options.failures = number()?,
            "--seed" => options.seed = Some(number()?),
            "--trace" => options.trace = true,
            "--explore" => options.explore = Some(number()?),
            _ => return None,
        }
    }
    Some(options)
}

fn replay(seed: u64, traced: bool) -> Result<(), String> {
    let run = run(seed, traced);
    run.trace.iter().for_each(|line| println!("{line}"));
    run.verdict.map_err(|broken| format!("seed {seed} {broken}"))?;
    let excused = run.reached.lines().into_iter().filter(|(name, runs)| name.starts_with("excused") && *runs > 0);
    for (name, _) in excused {
        println!("seed {seed} is {name}");
    }
    println!("seed {seed} passes");
    Ok(())
}

fn report(from: u64, seeds: u64, max_failures: u64) -> Result<(), String> {
    let (counts, failures) = run_all(from..from.saturating_add(seeds), max_failures.max(1) as usize);
    if !failures.is_empty() {
        return Err(failures
            .iter()
            .map(|(seed, broken)| format!("seed {seed} {broken}"))
            .collect::<Vec<_>>()
            .join("\n"));
    }
    counts.lines().iter().for_each(|(name, runs)| println!("{runs:>10}  {name}"));
    println!("{} seeds from {from}, {} steps, no invariant broken but as excused above", counts.runs, counts.steps);
    match counts.unreached() {
        unreached if unreached.is_empty() => Ok(()),
        unreached => Err(format!("never reached: {}", unreached.join(", "))),
    }
}

fn main() -> ExitCode {
    let outcome = match options() {
        Some(Options { seed: Some(seed), seeds: None, trace, .. }) => replay(seed, trace),
        Some(Options { seeds: Some(seeds), seed: None, trace: false, from, failures, .. }) => {
            report(from, seeds, failures)
        }
        Some(Options { explore: Some(blocks), .. }) => explore(blocks)
            .map(|explored| println!("{} states, {} ends, no invariant broken", explored.states, explored.ends))
            .map_err(|broken| format!("an ordering {broken}")),
        _ => Err(USAGE.into()),
    };
    outcome.map_or_else(
        |problem| {
            eprintln!("{problem}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}
