//! `serve`, and what the other commands that run a server share with it.

use std::io::IsTerminal;
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::PathBuf;

use anyhow::Result;
use futures_util::{StreamExt, stream};
use sendonce_server::{Config, Server};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

pub const DEFAULT_CONFIG: &str = "sendonce.toml";

#[derive(clap::Args)]
pub struct ConfigFile {
    /// The configuration file
    #[arg(long, short, value_name = "FILE", env = "SENDONCE_CONFIG", default_value = DEFAULT_CONFIG)]
    pub config: PathBuf,
}

#[derive(clap::Args)]
#[command(
    after_help = "Example:\n  SENDONCE_KEYSTORE_PASSWORD=… sendonce serve --config /etc/sendonce/sendonce.toml\n\nSIGHUP reloads the configuration."
)]
pub struct Args {
    #[command(flatten)]
    file: ConfigFile,
    /// The least that is logged: error, warn, info or debug (which adds each payment)
    #[arg(long, value_name = "LEVEL", env = "SENDONCE_LOG", default_value = "info")]
    log: LevelFilter,
}

pub async fn run(args: Args) -> Result<()> {
    log_to_stderr(args.log);
    let stop = stop_signal()?;
    let mut hang_ups = signal(SignalKind::hangup())?;
    let path = args.file.config;
    let server = Server::start(Config::load(&path)?).await?;
    let reloads = stream::poll_fn(move |context| hang_ups.poll_recv(context)).map(move |()| Config::load(&path));
    server.reloading(reloads).run(stop).await;
    Ok(())
}

/// Where a program on this machine reaches a server that listens at `address`.
pub fn url_of(mut address: SocketAddr) -> String {
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() { Ipv4Addr::LOCALHOST.into() } else { Ipv6Addr::LOCALHOST.into() });
    }
    format!("http://{address}")
}

/// Text on a terminal, JSON lines elsewhere. Libraries stay silent, since they would log URLs with keys in them.
pub fn log_to_stderr(level: LevelFilter) {
    let ours = tracing_subscriber::registry().with(Targets::new().with_target("sendonce", level));
    let format =
        tracing_subscriber::fmt::layer().with_writer(std::io::stderr).with_target(false).log_internal_errors(false);
    if std::io::stderr().is_terminal() {
        ours.with(format).init();
    } else {
        ours.with(format.json().flatten_event(true)).init();
    }
}

/// Ends on SIGTERM or Ctrl-C. Both are caught from this call on.
pub fn stop_signal() -> Result<impl Future<Output = ()> + use<>> {
    let mut terminate = signal(SignalKind::terminate())?;
    let mut interrupt = signal(SignalKind::interrupt())?;
    Ok(async move {
        tokio::select! {
            _ = terminate.recv() => {}
            _ = interrupt.recv() => {}
        }
    })
}
