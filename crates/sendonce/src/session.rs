//! The options that all client commands share, and the connection that they make.

use std::time::Duration;

use anyhow::Result;
use sendonce_client::Client;

use crate::exit::Exit;
use crate::terminal::{Terminal, jq};

pub const DEFAULT_HOST: &str = "http://127.0.0.1:8420";
/// How long a command with no `--timeout` goes on trying through temporary faults.
const PATIENCE: Duration = Duration::from_secs(5);

#[derive(clap::Args)]
#[command(next_help_heading = "Global options")]
pub struct GlobalOptions {
    /// The server [default: $SENDONCE_HOST, else http://127.0.0.1:8420]
    #[arg(short = 'H', long, global = true, value_name = "URL")]
    pub host: Option<String>,
    /// Print JSON
    #[arg(long, global = true)]
    pub json: bool,
    /// Print JSON through a jq filter
    #[arg(long, global = true, value_name = "FILTER", value_parser = jq::checked)]
    pub jq: Option<String>,
    /// Go ahead without asking
    #[arg(short, long, global = true)]
    pub yes: bool,
    /// Print no colours
    #[arg(long, global = true)]
    pub no_color: bool,
}

pub struct Session {
    pub client: Client,
    pub terminal: Terminal,
}

impl Session {
    pub fn open(options: &GlobalOptions, terminal: &Terminal) -> Result<Self> {
        // Host and key are taken as a pair, so that a key for one service is never sent to the other.
        let (host, api_key) = match (variable("SENDONCE_HOST"), variable("SENDONCE_API_KEY")) {
            (None, None) => (variable("KH_HOST"), variable("KH_API_KEY")),
            ours => ours,
        };
        let api_key = api_key.ok_or_else(|| {
            Exit::Usage("no API key: set SENDONCE_API_KEY (`sendonce init` and `sendonce dev` print one)".into())
        })?;
        let host = options.host.as_deref().or(host.as_deref()).unwrap_or(DEFAULT_HOST);
        let progress = terminal.progress.clone();
        let client = Client::new(host, &api_key)?
            .retry_for(PATIENCE)
            .on_retry(move |fault| progress.trouble(&format!("{fault}; trying again")));
        Ok(Self { client, terminal: terminal.clone() })
    }
}

pub fn variable(name: &str) -> Option<String> {
    std::env::var(name).ok().filter(|value| !value.trim().is_empty())
}
