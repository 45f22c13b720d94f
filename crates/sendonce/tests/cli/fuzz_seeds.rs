//! The fuzz targets' checks, run on their seeds. What fuzzing has found is among the seeds.

use std::fs;
use std::path::Path;

#[path = "../../../../fuzz/src/amounts.rs"]
mod amounts;
#[path = "../../../../fuzz/src/arguments.rs"]
mod arguments;
#[path = "../../../../fuzz/src/bitcoin_replies.rs"]
mod bitcoin_replies;
#[path = "../../../../fuzz/src/replies.rs"]
mod replies;
#[path = "../../../../fuzz/src/sheets.rs"]
mod sheets;
#[path = "../../../../fuzz/src/workbooks.rs"]
mod workbooks;

fn check_seeds(target: &str, check: fn(&[u8])) {
    let folder = Path::new(env!("CARGO_MANIFEST_DIR")).join("../../fuzz/seeds").join(target);
    for seed in fs::read_dir(folder).unwrap() {
        let path = seed.unwrap().path();
        println!("{}", path.display());
        check(&fs::read(path).unwrap());
    }
}

#[test]
fn every_seed_passes_its_targets_checks() {
    check_seeds("amounts", amounts::check);
    check_seeds("arguments", arguments::check);
    check_seeds("bitcoin_replies", bitcoin_replies::check);
    check_seeds("replies", replies::check);
    check_seeds("sheets", sheets::check);
    check_seeds("workbooks", workbooks::check);
}
