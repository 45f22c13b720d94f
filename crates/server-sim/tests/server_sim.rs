use std::fs;
use std::path::Path;
use std::process::Command;

use sendonce_server_sim::{Fault, Simulator};

const SEEDS: u64 = 500;

#[test]
fn random_seeds_break_nothing() {
    let summary = Simulator::new(None).unwrap().run_all(0..SEEDS, usize::MAX).unwrap();
    if let Some((seed, violation)) = summary.failures.first_key_value() {
        panic!("{summary}\nseed {seed} {violation}\nreplay it: cargo run -p sendonce-server-sim -- --seed {seed}");
    }
    assert!(summary.excused_runs() <= SEEDS / 10, "{summary}");
    assert!(Fault::all().all(|fault| summary.struck.contains_key(&fault)), "{summary}");
    for state in [
        "a token batch",
        "awaiting_approval",
        "abandoned, rejected",
        "confirmed",
        "reverted",
        "abandoned",
        "cancelled",
        "uncertain",
        "resolved",
    ] {
        assert!(summary.reached.keys().any(|words| words.starts_with(state)), "nothing was {state}:\n{summary}");
    }
}

/// It fails once the server depends on chance of its own. `docs/simulator.md` lists the usual causes.
#[test]
fn a_seed_replays_exactly() {
    let simulator = Simulator::new(None).unwrap();
    for seed in 0..16 {
        assert_eq!(simulator.run(seed).unwrap(), simulator.run(seed).unwrap());
    }
}

#[test]
fn every_plant_still_applies() {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let plants: Vec<_> = fs::read_dir(here.join("plants")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(plants.len() >= 5);
    for plant in plants {
        let mut git = Command::new("git");
        git.current_dir(here.join("../..")).args(["apply", "--check", "--unidiff-zero"]).arg(&plant);
        assert!(git.status().unwrap().success(), "{} no longer fits", plant.display());
    }
}
