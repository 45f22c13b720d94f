//! Measures the release binary against what the node can take, and audits the balances after every run.

// A run that goes wrong has no figure to give.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod bitcoin;
mod burst;
mod ceiling;
mod features;
mod hosted;
mod latency;
mod lone;
mod meter;
mod sheets;
mod size;
mod soak;
mod tap;
mod wallets;
mod work;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, ValueEnum};
use parking_lot::Mutex;
use sendonce_testkit::{Server, ServerBuilder};

use crate::burst::{Burst, Interface};
use crate::work::Kind;

#[derive(Parser)]
struct Args {
    /// The parts to run [default: all but idle, lone, size and soak, which are long]
    parts: Vec<Part>,
    /// Payments in each burst
    #[arg(long, default_value_t = 40_000)]
    payments: usize,
    /// Rows in the large sheet of `sheets`
    #[arg(long, default_value_t = 50_000)]
    rows: usize,
    /// How often each burst, its ceiling and each case of `wallets` are run. The median is reported
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// The length of the soak
    #[arg(long, default_value_t = 30)]
    minutes: u64,
    /// In `lone`, how soon blocks become final [default: as on each chain, up to 20 minutes]
    #[arg(long, value_name = "SECONDS", value_parser = clap::value_parser!(u64).range(36..))]
    finality: Option<u64>,
    /// The build to measure [default: the one beside this program]. Repeat it to run each part on several
    #[arg(long = "binary", value_name = "PATH")]
    binaries: Vec<PathBuf>,
}

#[derive(Clone, Copy, PartialEq, ValueEnum)]
enum Part {
    Coin,
    Distant,
    Postgres,
    Token,
    Call,
    Pay,
    Mcp,
    Memory,
    Latency,
    Wallets,
    Takeover,
    Bitcoin,
    Hosted,
    Sheets,
    Features,
    Idle,
    Lone,
    Size,
    Soak,
}

/// The build that is being measured.
static BINARY: Mutex<PathBuf> = Mutex::new(PathBuf::new());

pub fn server() -> ServerBuilder {
    Server::builder(BINARY.lock().clone())
}

#[tokio::main]
async fn main() {
    let mut args = Args::parse();
    if args.parts.is_empty() {
        args.parts = Part::value_variants().iter().copied().take_while(|part| *part != Part::Idle).collect();
    }
    if args.binaries.is_empty() {
        args.binaries.push(std::env::current_exe().unwrap().with_file_name("sendonce"));
    }
    // Servers run in folders of their own, where a relative path would mean something else.
    let find =
        |path: &PathBuf| path.canonicalize().unwrap_or_else(|error| panic!("cannot find {}: {error}", path.display()));
    let binaries: Vec<PathBuf> = args.binaries.iter().map(find).collect();
    for part in &args.parts {
        for binary in &binaries {
            let of_binary = if binaries.len() > 1 { format!(", {}", binary.display()) } else { String::new() };
            println!("\n{}{of_binary}", part.to_possible_value().unwrap().get_name());
            *BINARY.lock() = binary.clone();
            run(*part, &args).await;
        }
    }
}

async fn run(part: Part, args: &Args) {
    let Args { payments, rows, runs, minutes, finality, .. } = *args;
    let coin = Burst { payments, kind: Kind::Coin, interface: Interface::Http, postgres: false, added: Duration::ZERO };
    match part {
        Part::Coin => coin.report(runs).await,
        Part::Distant => Burst { added: Duration::from_millis(50), ..coin }.report(runs).await,
        Part::Postgres => Burst { postgres: true, ..coin }.report(runs).await,
        Part::Token => Burst { kind: Kind::Token, ..coin }.report(runs).await,
        Part::Call => Burst { kind: Kind::Call, ..coin }.report(runs).await,
        Part::Pay => Burst { interface: Interface::Sheet, ..coin }.report(runs).await,
        Part::Mcp => Burst { interface: Interface::Mcp, ..coin }.report(runs).await,
        Part::Memory => burst::memory().await,
        Part::Latency => latency::lone_payment().await,
        Part::Wallets => wallets::many(payments, runs).await,
        Part::Takeover => wallets::takeover().await,
        Part::Bitcoin => bitcoin::one_batch().await,
        Part::Hosted => hosted::report().await,
        Part::Sheets => sheets::report(rows).await,
        Part::Features => features::report().await,
        Part::Idle => latency::idle().await,
        Part::Lone => lone::report(finality.map(Duration::from_secs)).await,
        Part::Size => size::grow().await,
        Part::Soak => soak::run(Duration::from_secs(60 * minutes)).await,
    }
}
