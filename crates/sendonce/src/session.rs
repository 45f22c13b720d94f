//! What every client command works with: a connection to the server, and the terminal.

use std::time::Duration;

use anyhow::Result;
use sendonce_client::Client;

use crate::exit::Exit;
use crate::options::{GlobalOptions, variable};
use crate::terminal::Terminal;

pub const DEFAULT_HOST: &str = "http://127.0.0.1:8420";
/// How long a command with no `--timeout` goes on trying through temporary faults.
const PATIENCE: Duration = Duration::from_secs(5);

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
        Self::at(host, &api_key, terminal)
    }

    pub fn at(host: &str, api_key: &str, terminal: &Terminal) -> Result<Self> {
        let progress = terminal.progress.clone();
        let client = Client::new(host, api_key)?
            .retry_for(PATIENCE)
            .on_retry(move |fault| progress.trouble(&format!("{fault}; trying again")));
        Ok(Self { client, terminal: terminal.clone() })
    }
}
