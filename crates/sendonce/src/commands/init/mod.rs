//! `init`: a configuration, a new or an adopted wallet, and a journal that holds a first admin key.

mod adopt;
mod key;
mod staging;
mod template;

use std::ffi::OsStr;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use sendonce_server::config::PASSWORD_VARIABLE;
use sendonce_server::{Config, create_first_key};
use serde::Serialize;

use self::adopt::Adopted;
use self::key::Key;
use self::staging::Staging;
use super::playground::leave_signal;
use super::serve::{ConfigFile, DEFAULT_CONFIG};
use super::wallet::Reading;
use crate::exit::Exit;
use crate::session::DEFAULT_HOST;
use crate::terminal::Terminal;
use crate::terminal::text::{Text, shell_word};

const WALLET: &str = "main";
const KEYSTORE: &str = "keystore.json";
const PASSWORD_FILE: &str = "keystore.password";
const JOURNAL: &str = "journal.db";
/// A log left by another database of this name would be replayed into the new one.
const JOURNAL_LOG: &str = "journal.db-wal";

#[derive(clap::Args)]
#[command(mut_arg("since_block", |flag| flag.requires("adopted")))]
#[command(mut_arg("waive_reading", |flag| flag.requires("adopted")))]
#[command(after_help = "\
The keystore's password comes from SENDONCE_KEYSTORE_PASSWORD, or is asked for on a terminal. With neither, one is
generated and written to a file beside the keystore. Nothing is ever overwritten.

--keystore and --private-key-env adopt a wallet that is in use, or take one up again after its journal was lost. init
reads what the wallet has sent, shows it, and asks whether to dismiss what has no mark of sendonce. It never dismisses
a marked transaction: a client that repeats its key gets that payment back.

Examples:
  sendonce init
  sendonce init --chain-id 8453 --rpc https://mainnet.base.org --config /etc/sendonce/sendonce.toml
  sendonce init --chain-id 8453 --rpc https://mainnet.base.org --keystore hot-wallet.json
  sendonce init --bitcoin signet --cookie-file /var/lib/bitcoind/signet/.cookie")]
pub struct Args {
    #[command(flatten)]
    file: ConfigFile,
    /// The EVM chain to send on [default: 31337, a development node on this machine]
    #[arg(long, value_name = "ID", requires = "rpc", group = "chain")]
    chain_id: Option<u64>,
    /// Send bitcoin, on this network
    #[arg(long, value_name = "NETWORK", value_parser = ["mainnet", "testnet4", "signet", "regtest"], group = "chain")]
    bitcoin: Option<String>,
    /// A node's URL, or env:NAME for a variable that holds it (repeatable)
    #[arg(long, value_name = "URL", requires = "chain")]
    rpc: Vec<String>,
    /// Bitcoin Core's cookie file
    #[arg(long, value_name = "FILE", requires = "bitcoin", conflicts_with = "chain_id")]
    cookie_file: Option<PathBuf>,
    /// Adopt the key in this keystore, which stays where it is
    #[arg(long, value_name = "FILE", group = "adopted")]
    keystore: Option<PathBuf>,
    /// Adopt the EVM private key that this environment variable holds
    #[arg(long, value_name = "NAME", group = "adopted", conflicts_with = "bitcoin")]
    private_key_env: Option<String>,
    #[command(flatten)]
    reading: Reading,
    /// Dismiss none of the adopted wallet's transactions, so that each holds requests for the same payment
    #[arg(long, requires = "adopted")]
    dismiss_none: bool,
    /// The address to serve on
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8420")]
    listen: SocketAddr,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Created {
    config: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    keystore: Option<PathBuf>,
    #[serde(skip_serializing_if = "Option::is_none")]
    password_file: Option<PathBuf>,
    journal: PathBuf,
    chain: String,
    address: String,
    key_id: String,
    key: String,
    next_command: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    adopted: Option<Adopted>,
}

pub async fn run(args: Args, terminal: &Terminal) -> Result<()> {
    let path = &args.file.config;
    let is_folder = path.is_dir() || path.to_string_lossy().ends_with('/');
    let Some((folder, name)) = path.parent().zip(path.file_name()).filter(|_| !is_folder) else {
        bail!(Exit::Usage(format!("--config must name a file, such as {}", path.join(DEFAULT_CONFIG).display())));
    };
    if [KEYSTORE, JOURNAL, JOURNAL_LOG, PASSWORD_FILE].iter().any(|other| name == *other) {
        bail!(Exit::Usage(format!("init needs the name {} for another file; choose another --config", name.display())));
    }
    let key = Key::of(&args)?;
    let new_files = || key.new_files().iter().chain(&[JOURNAL, JOURNAL_LOG]).map(OsStr::new).chain([name]);
    if let Some(taken) = new_files().rev().map(|name| folder.join(name)).find(|file| file.symlink_metadata().is_ok()) {
        bail!("{} exists, and init never overwrites: use --config to name a file in another folder", taken.display());
    }
    let password = key.password()?;

    // From here on a signal can end only an adoption, and leaves nothing behind.
    let stop = leave_signal()?;
    let staging = Staging::new(folder).with_context(|| format!("cannot write beside {}", path.display()))?;
    let (chain, text) = template::write(&args, &key)?;
    key.create(&staging, args.bitcoin.as_deref(), password.as_ref())?;
    staging.write(name, &text)?;

    // Read back as `serve` will read it, so that what is left behind is known to work.
    let environment = move |name: &str| match name {
        PASSWORD_VARIABLE => password.clone(),
        _ => std::env::var(name).ok().map(Into::into),
    };
    let config = Config::parse(text, &staging.path(name), Box::new(environment))?;
    let addresses =
        config.addresses().map_err(|error| Exit::Usage(format!("{}; nothing was written", error.message)))?;
    let journal = config.open_journal().await?;
    let created = create_first_key(&journal).await;
    journal.close().await;
    let created = created?;
    let adopted = match key {
        Key::New { .. } => None,
        _ => Some(adopt::adopt(config, &created.key, &args, terminal, stop).await.context("nothing was written")?),
    };
    staging.publish(new_files())?;

    let (keystore, password_file) = key.paths(folder);
    let serve = match path == Path::new(DEFAULT_CONFIG) {
        true => "sendonce serve".into(),
        false => format!("sendonce serve --config {}", shell_word(&path.to_string_lossy())),
    };
    let made = Created {
        config: path.clone(),
        keystore,
        password_file,
        journal: folder.join(JOURNAL),
        chain,
        address: addresses.concat(),
        key_id: created.id,
        key: created.key,
        next_command: serve,
        adopted,
    };
    terminal.show(&made, || made.text(&key, args.listen))
}

impl Created {
    fn text(&self, key: &Key, listen: SocketAddr) -> Text {
        let shown = |path: &PathBuf| path.display().to_string();
        let mut text = Text::default().fields([
            ("Configuration", Some(shown(&self.config))),
            ("Keystore", self.keystore.as_ref().map(shown)),
            ("Its password", self.password_file.as_ref().map(shown)),
            ("Journal", Some(shown(&self.journal))),
        ]);
        text = text.line("");
        if self.keystore.is_some() {
            text = text.line("Back up the keystore and its password: without both, the wallet's funds are lost.");
        }
        text = text.line(match (key, &self.password_file) {
            (Key::Variable(name), _) => format!("The server reads the wallet's key from {name}."),
            (_, None) => format!("The server reads the password from {PASSWORD_VARIABLE}."),
            (Key::Keystore { .. }, Some(_)) => "Whoever can read both files can spend the funds.".into(),
            (Key::New { .. }, Some(_)) => {
                "No password was given, so one was generated. Whoever can read both files can spend the funds.".into()
            }
        });
        text = text.line("").line("Your admin key. It is shown only this once:");
        text = text.line(format!("  export SENDONCE_API_KEY={}", self.key));
        let host = super::serve::url_of(listen);
        if host != DEFAULT_HOST {
            text = text.line(format!("  export SENDONCE_HOST={}", shell_word(&host)));
        }
        text = match &self.adopted {
            Some(adopted) => adopted.text(text.line("").line(format!("Adopted {} on {}.", self.address, self.chain))),
            None => {
                text.line("").line(format!("Fund this address on {}:", self.chain)).line(format!("  {}", self.address))
            }
        };
        text.line("Then start the server:").line(format!("  {}", self.next_command))
    }
}
