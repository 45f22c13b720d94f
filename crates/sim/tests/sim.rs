use std::fs;
use std::path::Path;

use sendonce_sim::{explore, run, run_all};

#[test]
fn ten_thousand_seeds_keep_every_invariant_and_reach_everything() {
    let (counts, failures) = run_all(0..10_000, 1);
    if let Some((seed, broken)) = failures.first() {
        panic!("seed {seed} {broken}\nreplay it: cargo run -p sendonce-sim -- --seed {seed} --trace");
    }
    assert_eq!(counts.unreached(), Vec::<String>::new());
}

#[test]
fn every_ordering_of_a_small_case_pays_both_intents_once() {
    let explored = explore(1).unwrap_or_else(|broken| panic!("an ordering {broken}"));
    assert!(explored.ends > 1_000, "{explored:?}");
}

#[test]
fn a_seed_replays_exactly_whether_or_not_it_is_traced() {
    for seed in 0..20 {
        let (traced, plain) = (run(seed, true), run(seed, false));
        assert_eq!(traced.trace, run(seed, true).trace);
        assert_eq!((traced.reached.steps, traced.reached.lines()), (plain.reached.steps, plain.reached.lines()));
    }
}

#[test]
fn every_plant_still_applies() {
    let here = Path::new(env!("CARGO_MANIFEST_DIR"));
    let plants: Vec<_> = fs::read_dir(here.join("plants")).unwrap().map(|entry| entry.unwrap().path()).collect();
    assert!(plants.len() >= 19);
    for plant in plants {
        let patch = fs::read_to_string(&plant).unwrap();
        let target = patch.lines().find_map(|line| line.strip_prefix("--- a/")).unwrap();
        let hunk = patch.lines().skip_while(|line| !line.starts_with("@@")).skip(1);
        let old: String = hunk.filter_map(|line| line.strip_prefix([' ', '-'])).flat_map(|line| [line, "\n"]).collect();
        let source = fs::read_to_string(here.join("../..").join(target)).unwrap();
        assert_eq!(source.matches(&format!("\n{old}")).count(), 1, "{} no longer fits {target}", plant.display());
    }
}
