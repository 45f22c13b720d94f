//! Runs the classifier over a folder of status replies in KeeperHub's fixture format, and exits non-zero if it
//! disagrees with one: `cargo run -p sendonce-client --example classify -- FOLDER`.

use std::error::Error;
use std::path::Path;

use sendonce_client::{Outcome, Proof, classify_reply};
use serde::Deserialize;
use serde_json::Value;

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Sample {
    http_status: u16,
    #[serde(default)]
    require_chain_evidence: bool,
    expect: String,
    #[serde(default)]
    response: Value,
    response_raw: Option<String>,
}

#[cfg(not(test))]
fn main() -> Result<(), Box<dyn Error>> {
    check(Path::new(&std::env::args_os().nth(1).ok_or("give the folder of fixtures")?))
}

pub fn check(folder: &Path) -> Result<(), Box<dyn Error>> {
    let mut paths = std::fs::read_dir(folder)?.map(|entry| Ok(entry?.path())).collect::<std::io::Result<Vec<_>>>()?;
    paths.retain(|path| path.extension().is_some_and(|extension| extension == "json"));
    paths.sort();

    let (mut checked, mut disagreements) = (0, 0);
    for path in &paths {
        for sample in samples(path).map_err(|error| format!("{}: {error}", path.display()))? {
            let found = classified(&sample);
            checked += 1;
            if found != sample.expect {
                disagreements += 1;
                println!("{}: expected {}, classified as {found}", path.display(), sample.expect);
            }
        }
    }
    println!("{checked} replies in {} files, {disagreements} disagreements", paths.len());
    match (checked, disagreements) {
        (0, _) => Err("the folder holds no fixtures".into()),
        (_, 0) => Ok(()),
        _ => Err("the classifier disagrees".into()),
    }
}

/// A file holds one reply, or several under `steps`.
fn samples(path: &Path) -> Result<Vec<Sample>, Box<dyn Error>> {
    let fixture: Value = serde_json::from_slice(&std::fs::read(path)?)?;
    if fixture["version"] != 1 {
        return Err("only version 1 is known".into());
    }
    Ok(match fixture.get("steps") {
        Some(steps) => Vec::deserialize(steps)?,
        None => vec![Sample::deserialize(&fixture)?],
    })
}

fn classified(sample: &Sample) -> &'static str {
    let body = sample.response_raw.clone().unwrap_or_else(|| sample.response.to_string());
    let proof = if sample.require_chain_evidence { Proof::VerifiedReceipts } else { Proof::Status };
    match classify_reply(sample.http_status, body.as_bytes(), proof) {
        Outcome::Pending => "pending",
        Outcome::Success => "success",
        Outcome::Failure(_) => "failure",
        Outcome::Unconfirmed => "unconfirmed",
        Outcome::RateLimited => "rate_limited",
        Outcome::Malformed(_) => "malformed",
        Outcome::Unrecognized(_) => "unrecognized",
    }
}
