//! `sendonce serve` as a process of its own, to be killed.

use std::fs::{self, File};
use std::net::{Ipv4Addr, SocketAddr};
use std::path::PathBuf;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, bail};
use serde::Deserialize;
use tokio::process::{Child, Command};

use super::POLL;
use crate::commands::playground::Playground;

const LOG_LINES_SHOWN: usize = 10;

pub struct Process {
    command: Command,
    log: PathBuf,
    child: Option<Child>,
}

#[derive(Deserialize)]
struct LogLine {
    message: String,
    address: SocketAddr,
}

impl Process {
    pub fn new(playground: &Playground) -> Result<Self> {
        let (config, _) = playground.configure((Ipv4Addr::LOCALHOST, 0).into())?;
        let mut command = Command::new(std::env::current_exe().context("cannot find this program's own file")?);
        command.args(["serve", "--log", "info", "--config"]).arg(config).envs(playground.environment());
        command.stdin(Stdio::null()).stdout(Stdio::null()).kill_on_drop(true);
        Ok(Self { command, log: playground.path("server.log"), child: None })
    }

    /// Gives the address that it has picked.
    pub async fn start(&mut self) -> Result<SocketAddr> {
        let child = self.command.stderr(File::create(&self.log)?).spawn().context("cannot start the server")?;
        let child = self.child.insert(child);
        loop {
            let log = fs::read_to_string(&self.log)?;
            let mut lines = log.lines().filter_map(|line| serde_json::from_str::<LogLine>(line).ok());
            if let Some(line) = lines.find(|line| line.message == "listening") {
                return Ok(line.address);
            }
            if let Some(status) = child.try_wait()? {
                bail!("the server ended while starting ({status})");
            }
            tokio::time::sleep(POLL).await;
        }
    }

    /// Sends SIGKILL, and waits until it is gone.
    pub async fn kill(&mut self) -> Result<()> {
        if let Some(child) = &mut self.child
            && child.try_wait()?.is_none()
        {
            child.kill().await?;
        }
        Ok(())
    }

    /// The log is about to be removed, so its end goes into the error.
    pub fn with_log(&self, error: anyhow::Error) -> anyhow::Error {
        if error.is::<std::io::Error>() {
            return error;
        }
        let log = fs::read_to_string(&self.log).unwrap_or_default();
        let last: Vec<_> = log.lines().skip(log.lines().count().saturating_sub(LOG_LINES_SHOWN)).collect();
        anyhow!("{error:#}\nThe server's log ends:\n{}", last.join("\n"))
    }
}
