//! Runs many seeds and reports what they reached, or replays one.

use std::process::ExitCode;

use anyhow::Result;
use clap::Parser;
use sendonce_server::clock;
use sendonce_server_sim::{Fault, START, Simulator};
use tracing::Level;
use tracing_subscriber::fmt::format::Writer;

#[derive(Parser)]
#[command(about)]
struct Options {
    /// How many seeds to run.
    #[arg(long, default_value_t = 500)]
    seeds: u64,
    /// The first of them.
    #[arg(long, default_value_t = 0)]
    from: u64,
    /// Stop once this many have failed.
    #[arg(long)]
    failures: Option<usize>,
    /// By default, one for each core.
    #[arg(long)]
    threads: Option<usize>,
    /// Skip the seeds that do not have this fault.
    #[arg(long)]
    with: Option<Fault>,
    /// Replay this one seed, with the server's log.
    #[arg(long, conflicts_with_all = ["seeds", "from"])]
    seed: Option<u64>,
    /// With --seed, show each call to a provider too.
    #[arg(long, requires = "seed")]
    calls: bool,
}

fn main() -> Result<ExitCode> {
    let options = Options::parse();
    let simulator = Simulator::new(options.threads)?;
    if options.seed.is_some() {
        show_log(if options.calls { Level::TRACE } else { Level::DEBUG });
    }
    let seeds = options.seed.map_or(options.from..options.from + options.seeds, |seed| seed..seed + 1);
    let seeds = seeds.filter(|seed| options.with.is_none_or(|fault| Simulator::plans(*seed, fault)));
    let summary = simulator.run_all(seeds, options.failures.unwrap_or(usize::MAX))?;
    println!("{summary}");
    for (seed, violation) in &summary.failures {
        eprintln!("seed {seed} {violation}");
    }
    Ok(if summary.failures.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
}

fn show_log(level: Level) {
    let since_start: fn(&mut Writer<'_>) -> std::fmt::Result = |out| {
        let millis = clock::now().saturating_sub(START.as_secs() * 1_000);
        write!(out, "{:>4}.{:03}", millis / 1_000, millis % 1_000)
    };
    tracing_subscriber::fmt().with_max_level(level).with_timer(since_start).with_ansi(false).with_target(false).init();
}
