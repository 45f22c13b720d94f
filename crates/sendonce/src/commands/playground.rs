//! The built-in chain, a funded wallet and a throwaway folder: what `dev` and `demo` run a server on.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result};
use sendonce_sandbox::{Address, B256, ETHER, Mining, Options, Sandbox, TOKEN, TOKEN_DECIMALS, address_of};
use tempfile::TempDir;
use tokio::signal::unix::{SignalKind, signal};

use super::serve::{DEFAULT_CONFIG, stop_signal};
use crate::secret::{random, random_hex};

/// The chain's name in requests.
pub const CHAIN: &str = "local";
pub const WALLET: &str = "main";
pub const COINS: u128 = 1_000;
pub const TOKENS: u128 = 1_000_000;
const WALLET_VARIABLE: &str = "WALLET_KEY";

/// Dropping it stops the chain and removes the folder.
pub struct Playground {
    pub chain: Sandbox,
    pub wallet: Address,
    pub api_key: String,
    wallet_key: B256,
    folder: TempDir,
}

impl Playground {
    pub fn new(block_time: Duration) -> Result<Self> {
        let options = Options { mining: Mining::Interval(block_time), ..Options::default() };
        let chain = Sandbox::start(options).context("cannot start the built-in chain")?;
        let wallet_key = B256::from(random()?);
        let wallet = address_of(wallet_key)?;
        chain.fund(wallet, COINS * ETHER);
        chain.mint(wallet, TOKENS * 10u128.pow(TOKEN_DECIMALS.into()));
        let folder = TempDir::with_prefix("sendonce-").context("cannot make a temporary folder")?;
        Ok(Self { chain, wallet, api_key: format!("kh_{}", random_hex::<24>()?), wallet_key, folder })
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// Writes the configuration, and gives its path and its text.
    pub fn configure(&self, listen: SocketAddr) -> Result<(PathBuf, String)> {
        let (chain_id, rpc) = (self.chain.chain_id(), self.chain.url());
        let text = format!(
            "listen = '{listen}'\n\n[chains.{CHAIN}]\nchain_id = {chain_id}\nrpc = ['{rpc}']\n\n\
             [chains.{CHAIN}.tokens]\nTEST = {{ address = '{TOKEN}' }}\n\n\
             [wallets.{WALLET}]\nprivate_key_env = '{WALLET_VARIABLE}'\n"
        );
        let path = self.path(DEFAULT_CONFIG);
        std::fs::write(&path, &text).with_context(|| format!("cannot write {}", path.display()))?;
        Ok((path, text))
    }

    /// Removes the journal's files, as a lost disk would. No server may be running.
    pub fn delete_journal(&self) -> std::io::Result<()> {
        for file in std::fs::read_dir(self.folder.path())? {
            let file = file?;
            if file.file_name().to_string_lossy().starts_with("journal.db") {
                std::fs::remove_file(file.path())?;
            }
        }
        Ok(())
    }

    /// All the environment that the server needs.
    pub fn environment(&self) -> [(&'static str, String); 2] {
        [(WALLET_VARIABLE, self.wallet_key.to_string()), ("SENDONCE_ADMIN_KEY", self.api_key.clone())]
    }
}

/// As [`stop_signal`], and also when the terminal closes, since there is a folder to remove.
pub fn leave_signal() -> Result<impl Future<Output = ()> + use<>> {
    let (stop, mut hangup) = (stop_signal()?, signal(SignalKind::hangup())?);
    Ok(async move {
        tokio::select! {
            () = stop => {}
            _ = hangup.recv() => {}
        }
    })
}
