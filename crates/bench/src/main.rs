//! Measures the release binary against what the node can take, and audits the balances after every run.

// A run that goes wrong has no figure to give.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod bitcoin;
mod burst;
mod ceiling;
mod latency;
mod meter;
mod size;
mod soak;
mod tap;
mod wallets;
mod work;

use std::time::Duration;

use clap::{Parser, ValueEnum};
use sendonce_testkit::{Server, ServerBuilder};

use crate::burst::{Burst, Interface};
use crate::work::Kind;

#[derive(Parser)]
struct Args {
    /// The parts to run [default: all but idle, size and soak, which are long]
    parts: Vec<Part>,
    /// Payments in each burst
    #[arg(long, default_value_t = 10_000)]
    payments: usize,
    /// How often each burst and its ceiling are run. The median is reported
    #[arg(long, default_value_t = 3)]
    runs: usize,
    /// The length of the soak
    #[arg(long, default_value_t = 30)]
    minutes: u64,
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
    Idle,
    Size,
    Soak,
}

/// The binary beside this one.
pub fn server() -> ServerBuilder {
    Server::builder(std::env::current_exe().unwrap().with_file_name("sendonce"))
}

#[tokio::main]
async fn main() {
    let Args { mut parts, payments, runs, minutes } = Args::parse();
    if parts.is_empty() {
        parts = Part::value_variants().iter().copied().take_while(|part| *part != Part::Idle).collect();
    }
    let coin = Burst { payments, kind: Kind::Coin, interface: Interface::Http, postgres: false, added: Duration::ZERO };
    for part in parts {
        println!("\n{}", part.to_possible_value().unwrap().get_name());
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
            Part::Wallets => wallets::many(payments).await,
            Part::Takeover => wallets::takeover().await,
            Part::Bitcoin => bitcoin::one_batch().await,
            Part::Idle => latency::idle().await,
            Part::Size => size::grow().await,
            Part::Soak => soak::run(Duration::from_secs(60 * minutes)).await,
        }
    }
}
