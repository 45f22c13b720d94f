//! `init`: a configuration, an encrypted key and a journal that holds a first admin key.

mod staging;
mod template;

use std::io::IsTerminal;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, anyhow, bail};
use secrecy::{ExposeSecret, SecretString};
use sendonce_evm::signer::LocalKey;
use sendonce_server::config::PASSWORD_VARIABLE;
use sendonce_server::{Config, create_first_key};
use serde::Serialize;

use self::staging::Staging;
use super::serve::{ConfigFile, DEFAULT_CONFIG, stop_signal};
use crate::exit::Exit;
use crate::secret::random_hex;
use crate::session::DEFAULT_HOST;
use crate::terminal::Terminal;
use crate::terminal::text::{Text, shell_word};

const KEYSTORE: &str = "keystore.json";
const PASSWORD_FILE: &str = "keystore.password";
const JOURNAL: &str = "journal.db";
/// A log left by another database of this name would be replayed into the new one.
const JOURNAL_LOG: &str = "journal.db-wal";

#[derive(clap::Args)]
#[command(after_help = "\
The keystore's password comes from SENDONCE_KEYSTORE_PASSWORD, or is asked for on a terminal. With neither, one is
generated and written to a file beside the keystore. Nothing is ever overwritten.

Examples:
  sendonce init
  sendonce init --chain-id 8453 --rpc https://mainnet.base.org --config /etc/sendonce/sendonce.toml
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
    /// The address to serve on
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8420")]
    listen: SocketAddr,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Created {
    config: PathBuf,
    keystore: PathBuf,
    #[serde(skip_serializing_if = "Option::is_none")]
    password_file: Option<PathBuf>,
    journal: PathBuf,
    chain: String,
    address: String,
    key_id: String,
    key: String,
    next_command: String,
}

pub async fn run(args: Args, terminal: &Terminal) -> Result<()> {
    let path = &args.file.config;
    let is_folder = path.is_dir() || path.to_string_lossy().ends_with('/');
    let Some((folder, name)) = path.parent().zip(path.file_name()).filter(|_| !is_folder) else {
        bail!(Exit::Usage(format!("--config must name a file, such as {}", path.join(DEFAULT_CONFIG).display())));
    };
    let given = std::env::var_os(PASSWORD_VARIABLE).filter(|password| !password.is_empty());
    let generates = given.is_none() && !std::io::stdin().is_terminal();
    let beside = [KEYSTORE, JOURNAL, JOURNAL_LOG, PASSWORD_FILE].map(|name| folder.join(name));
    if beside.contains(path) {
        bail!(Exit::Usage(format!("init needs the name {} for another file; choose another --config", name.display())));
    }
    let mut wanted = [path].into_iter().chain(beside.iter().filter(|file| generates || !file.ends_with(PASSWORD_FILE)));
    if let Some(taken) = wanted.find(|file| file.symlink_metadata().is_ok()) {
        bail!("{} exists, and init never overwrites: use --config to name a file in another folder", taken.display());
    }
    let password = match given.map(|password| password.into_string()) {
        Some(password) => password.map_err(|_| anyhow!("{PASSWORD_VARIABLE} must be UTF-8"))?.into(),
        None if generates => random_hex::<24>()?.into(),
        None => ask_for_password()?,
    };

    // The rest takes a moment, and is finished whatever signal comes.
    let _caught = stop_signal()?;
    let staging = Staging::new(folder).with_context(|| format!("cannot write beside {}", path.display()))?;
    let (chain, text) = template::write(&args, generates)?;
    write_keystore(&staging.path(KEYSTORE), args.bitcoin.as_deref(), &password)?;
    if generates {
        staging.write(PASSWORD_FILE, &format!("{}\n", password.expose_secret()))?;
    }
    staging.write(name, &text)?;

    // Read back as `serve` will read it, so that what is left behind is known to work.
    let environment = move |name: &str| match name {
        PASSWORD_VARIABLE => Some(password.clone()),
        _ => std::env::var(name).ok().map(Into::into),
    };
    let config = Config::parse(text, &staging.path(name), Box::new(environment))?;
    let addresses =
        config.addresses().map_err(|error| Exit::Usage(format!("{}; nothing was written", error.message)))?;
    let journal = config.open_journal().await?;
    let created = create_first_key(&journal).await;
    journal.close().await;
    let created = created?;
    staging.publish([KEYSTORE, PASSWORD_FILE, JOURNAL, JOURNAL_LOG].map(AsRef::as_ref).into_iter().chain([name]))?;

    let serve = match path == Path::new(DEFAULT_CONFIG) {
        true => "sendonce serve".into(),
        false => format!("sendonce serve --config {}", shell_word(&path.to_string_lossy())),
    };
    let made = Created {
        config: path.clone(),
        keystore: folder.join(KEYSTORE),
        password_file: generates.then(|| folder.join(PASSWORD_FILE)),
        journal: folder.join(JOURNAL),
        chain,
        address: addresses.concat(),
        key_id: created.id,
        key: created.key,
        next_command: serve,
    };
    terminal.show(&made, || made.text(args.listen))
}

fn ask_for_password() -> Result<SecretString> {
    let first = SecretString::from(rpassword::prompt_password("A password for the new keystore: ")?);
    if first.expose_secret().is_empty() {
        bail!(Exit::Usage("the password is empty; nothing was written".into()));
    }
    let second = SecretString::from(rpassword::prompt_password("The same again: ")?);
    if first.expose_secret() != second.expose_secret() {
        bail!(Exit::Usage("the two passwords differ; nothing was written".into()));
    }
    Ok(first)
}

fn write_keystore(path: &Path, bitcoin: Option<&str>, password: &SecretString) -> Result<()> {
    match bitcoin {
        Some(network) => {
            let descriptor = sendonce_bitcoin::generate_descriptor(network)?;
            Ok(sendonce_chain::keystore::write(path, descriptor.expose_secret().as_bytes(), password)?)
        }
        None => Ok(LocalKey::generate().write_keystore(path, password)?),
    }
}

impl Created {
    fn text(&self, listen: SocketAddr) -> Text {
        let shown = |path: &PathBuf| path.display().to_string();
        let mut text = Text::default().fields([
            ("Configuration", Some(shown(&self.config))),
            ("Keystore", Some(shown(&self.keystore))),
            ("Its password", self.password_file.as_ref().map(shown)),
            ("Journal", Some(shown(&self.journal))),
        ]);
        text = text.line("").line("Back up the keystore and its password: without both, the wallet's funds are lost.");
        text = text.line(match self.password_file {
            Some(_) => {
                "No password was given, so one was generated. Whoever can read both files can spend the funds.".into()
            }
            None => format!("The server reads the password from {PASSWORD_VARIABLE}."),
        });
        text = text.line("").line("Your admin key. It is shown only this once:");
        text = text.line(format!("  export SENDONCE_API_KEY={}", self.key));
        let host = super::serve::url_of(listen);
        if host != DEFAULT_HOST {
            text = text.line(format!("  export SENDONCE_HOST={}", shell_word(&host)));
        }
        text.line("")
            .line(format!("Fund this address on {}:", self.chain))
            .line(format!("  {}", self.address))
            .line("Then start the server:")
            .line(format!("  {}", self.next_command))
    }
}
