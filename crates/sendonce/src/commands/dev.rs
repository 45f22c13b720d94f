//! `dev`: a server on the built-in chain, to build against.

use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Result, anyhow};
use clap::builder::{PossibleValue, PossibleValuesParser, TypedValueParser};
use sendonce_sandbox::{Faults, Profile, TOKEN};
use sendonce_server::{Config, Server, StartError};
use serde::Serialize;
use tracing::level_filters::LevelFilter;

use super::playground::{CHAIN, COINS, Playground, TOKENS, leave_signal};
use super::serve::{log_to_stderr, url_of};
use crate::secret::random;
use crate::terminal::Terminal;
use crate::terminal::text::{Text, shell_word};

const BLOCK_TIME: Duration = Duration::from_secs(1);
const EXAMPLE_RECIPIENT: &str = "0x1111111111111111111111111111111111111111";

#[derive(clap::Args)]
#[command(after_help = "\
Nothing is kept: the chain, the wallet and the journal end with the command.

Examples:
  sendonce dev
  sendonce dev --provider public
  sendonce dev --chaos --listen 127.0.0.1:0 --json")]
pub struct Args {
    /// Make the node lose replies, drop transactions and lie about them
    #[arg(long)]
    chaos: bool,
    /// Reach the chain through the limits of a hosted provider
    #[arg(long, value_name = "PROFILE", value_parser = profile_parser())]
    provider: Option<Profile>,
    /// The address to serve on. Port 0 picks a free one
    #[arg(long, value_name = "ADDRESS", default_value = "127.0.0.1:8420")]
    listen: SocketAddr,
    /// The least that is logged: error, warn, info or debug (which adds each payment)
    #[arg(long, value_name = "LEVEL", env = "SENDONCE_LOG", default_value = "warn")]
    log: LevelFilter,
}

fn profile_parser() -> impl TypedValueParser<Value = Profile> {
    let values = Profile::ALL.map(|profile| PossibleValue::new(profile.name()).help(profile.description()));
    PossibleValuesParser::new(values).try_map(|name| name.parse::<Profile>())
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Running {
    host: String,
    key: String,
    chain: &'static str,
    chain_id: u64,
    rpc: String,
    wallet: String,
    token: String,
    config: PathBuf,
    command: String,
}

pub async fn run(args: Args, terminal: &Terminal) -> Result<()> {
    log_to_stderr(args.log);
    let stop = leave_signal()?;
    let playground = Playground::new(BLOCK_TIME)?;
    if let Some(profile) = args.provider {
        playground.chain.gateway().set_policy(profile.policy());
    }
    let ((path, text), variables) = (playground.configure(args.listen)?, playground.environment());
    let environment = move |name: &str| Some(variables.iter().find(|(known, _)| *known == name)?.1.as_str().into());
    let server =
        Server::start(Config::parse(text, &path, Box::new(environment))?).await.map_err(|error| match error {
            StartError::Listen(..) => anyhow!("{error}; choose another address with --listen"),
            other => other.into(),
        })?;

    // People's own tools get an endpoint that tells the truth and has no limits, whatever the server's does.
    let rpc = playground.chain.add_endpoint()?.url();
    if args.chaos {
        let seed = u64::from_le_bytes(random()?);
        playground.chain.faults(|faults| *faults = Faults::chaos(seed));
    }
    let (host, key) = (url_of(server.address()), playground.api_key.clone());
    // By its path, since it may not be installed.
    let program = std::env::current_exe()?;
    let command = format!(
        "SENDONCE_HOST={} SENDONCE_API_KEY={key} {} ex transfer --chain {CHAIN} --to {EXAMPLE_RECIPIENT} --amount 0.1 --wait",
        shell_word(&host),
        shell_word(&program.to_string_lossy()),
    );
    let (wallet, token, chain_id) = (playground.wallet.to_string(), TOKEN.to_string(), playground.chain.chain_id());
    let running = Running { host, key, chain: CHAIN, chain_id, rpc, wallet, token, config: path, command };
    let shown = terminal.show(&running, || running.text(args.chaos, args.provider));
    // A server that could not say where it is stops at once, and in order.
    let failed = shown.is_err();
    server
        .run(async {
            if !failed {
                stop.await
            }
        })
        .await;
    shown
}

impl Running {
    fn text(&self, chaos: bool, provider: Option<Profile>) -> Text {
        let heading = match chaos {
            true => "sendonce is running on the built-in chain, through a node that loses replies and lies.",
            false => "sendonce is running on the built-in chain.",
        };
        let fields = [
            ("Console", format!("{}/", self.host)),
            ("API key", self.key.clone()),
            ("Chain", format!("{CHAIN}, id {}, a block each second", self.chain_id)),
            ("Its RPC URL", self.rpc.clone()),
            ("Wallet", format!("{}, with {COINS} ETH and {TOKENS} TEST", self.wallet)),
            ("TEST token", self.token.clone()),
        ];
        let provider = ("Provider", provider.map(|profile| format!("like {}", profile.description())));
        Text::default()
            .line(heading)
            .line("")
            .fields(fields.map(|(name, value)| (name, Some(value))).into_iter().chain([provider]))
            .line("")
            .line("Paste this into another terminal to make a payment:")
            .line("")
            .line(format!("  {}", self.command))
            .line("")
            .line("Ctrl-C stops it. Nothing is kept.")
    }
}
