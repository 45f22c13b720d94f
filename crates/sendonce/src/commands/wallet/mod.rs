//! `wallet list`, `wallet coins`, `wallet pause`, `wallet unpause` and `wallet empty`.

mod empty;
mod show;

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use sendonce_client::Client;
use sendonce_client::wire::{Wallet, WalletDecision, WalletList};

use self::show::overview;
pub use self::show::{findings, troubles};
use crate::exit::Exit;
use crate::session::Session;
use crate::terminal::text::Text;

const WALLET_POLL: Duration = Duration::from_millis(500);
/// A long reading is also reported in lines, which a log keeps.
const NOTE_PROGRESS_EVERY: Duration = Duration::from_secs(10);
/// How long `unpause` waits for a wallet that has just started.
const COMPARISON_WITHIN: Duration = Duration::from_secs(30);
/// Ends the question whether to unpause.
pub const ALTHOUGH_UNREAD: &str = ", although a payment that has not been read could then be made again";

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each wallet's balance, queue, outside transactions and providers
    #[command(visible_alias = "ls")]
    List,
    /// Show a Bitcoin wallet's coins and pending deposits
    Coins { name: String },
    /// Refuse new work and sign nothing new. What is sent already goes on
    Pause(Target),
    /// Show what the wallet sent that the journal does not explain, and take work again
    Unpause(Unpause),
    /// Send all of its named tokens, and then its coin, to one address
    Empty(empty::Args),
}

#[derive(clap::Args)]
pub struct Target {
    pub name: String,
    /// Only on this chain, by name or id [default: all of the wallet's chains]
    #[arg(long)]
    pub chain: Option<String>,
    /// Why, for the journal
    #[arg(long, value_name = "TEXT")]
    pub note: Option<String>,
}

#[derive(clap::Args)]
#[command(after_help = "\
A transaction with our mark is work that the journal has lost, and its idempotency key gets it back. One with no mark
holds every request for the same payment as uncertain, in case a client is coming back with a lost key. Dismiss those
that no client will ask for again. The flags also work on a wallet that is not paused.

Examples:
  sendonce wallet unpause main
  sendonce wallet unpause main --chain base --since-block 21000000 --dismiss 0xHASH --yes")]
pub struct Unpause {
    #[command(flatten)]
    target: Target,
    #[command(flatten)]
    reading: Reading,
    /// An unexplained transaction that no client will ask for again (repeatable)
    #[arg(long, value_name = "HASH")]
    dismiss: Vec<String>,
    /// Dismiss every unexplained transaction. One with our mark still goes back to its key
    #[arg(long, conflicts_with = "dismiss")]
    dismiss_all: bool,
    /// Replace the outside transactions that wait in a pool with no-ops. The chain decides which wins
    #[arg(long)]
    replace_pending: bool,
}

/// How much of a wallet's past is read.
#[derive(clap::Args)]
pub struct Reading {
    /// First read the wallet's transactions back to this block
    #[arg(long, value_name = "NUMBER")]
    pub since_block: Option<u64>,
    /// Go on without reading the rest of the wallet's past. A payment that was not read can be made again
    #[arg(long, conflicts_with = "since_block")]
    pub waive_reading: bool,
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let list = match command {
        Command::List => session.client.wallets().await?,
        Command::Coins { name } => {
            let coins = session.client.coins(&name).await?;
            return session.terminal.show(&coins, || show::coins(&coins));
        }
        Command::Empty(args) => return empty::run(args, session).await,
        Command::Pause(target) => session.client.pause_wallet(&target.name, &target.decision()).await?,
        Command::Unpause(flags) => unpause(flags, session).await?,
    };
    session.terminal.show(&list, || overview(&list))
}

async fn unpause(flags: Unpause, session: &Session) -> Result<WalletList> {
    let Unpause { target, reading, dismiss, dismiss_all, replace_pending } = flags;
    let Session { client, terminal } = session;
    let waive_reading = reading.waive_reading;
    // A reading waits for pending transactions, so it would not end before they are replaced.
    let wallets = target.read_past(reading.since_block, !waive_reading && !replace_pending, session).await?;

    let has_order = dismiss_all || !dismiss.is_empty() || waive_reading || replace_pending;
    if !has_order && !wallets.iter().any(|wallet| wallet.paused) {
        if let Some(Wallet { name, chain, .. }) = wallets.iter().find(|wallet| wallet.comparing) {
            bail!(
                "{name} has not yet compared its journal with {chain}, and may still pause: see `sendonce wallet list`"
            );
        }
        terminal.note(&format!("{} is not paused.", target.name));
        if wallets.iter().any(|wallet| wallet.unexplained_count > 0) {
            terminal.note("It has outside transactions. `--dismiss HASH` stops one from holding equal payments.");
        }
        return Ok(WalletList { wallets, ..Default::default() });
    }
    terminal.preview(&wallets.iter().fold(Text::default(), findings))?;
    let mut question = format!("Unpause {}", target.name);
    match (dismiss_all, dismiss.len()) {
        (true, _) => question += " and dismiss all unexplained transactions",
        (false, 0) => {}
        (false, number) => question += &format!(" and dismiss {number} of the unexplained transactions"),
    }
    if replace_pending {
        question += " and race its pending outside transactions with no-ops, which cost a fee";
    }
    if waive_reading || wallets.iter().any(|wallet| wallet.survey_gap.is_some()) {
        question += ALTHOUGH_UNREAD;
    }
    terminal.confirm(&format!("{question}?"))?;
    let seen = wallets.iter().map(|wallet| (wallet.chain.clone(), wallet.revision)).collect();
    target
        .unpause(
            WalletDecision { seen, dismiss, dismiss_all, waive_reading, replace_pending, ..target.decision() },
            client,
        )
        .await
}

impl Target {
    /// Has the server compare its journal with the chain. If `waits`, it also waits for the reading of the wallet's
    /// past, and shows its progress.
    pub async fn read_past(&self, since_block: Option<u64>, waits: bool, session: &Session) -> Result<Vec<Wallet>> {
        let Session { client, terminal } = session;
        let mut wallets = self.compared_wallets(session).await?;
        if since_block.is_some() {
            if wallets.len() > 1 {
                bail!(Exit::Usage(format!("{} serves several chains, so --since-block needs --chain", self.name)));
            }
            // Asked for with a pause, so that the operator sees what is found before anything is sent.
            client.pause_wallet(&self.name, &WalletDecision { since_block, ..self.decision() }).await?;
            wallets = self.wallets(session).await?;
        }
        let mut noted_at = Instant::now();
        while let Some(wallet) = wallets.iter().find(|wallet| wallet.surveying && waits) {
            let progress = match (wallet.pending_outside_nonce, &wallet.survey_progress) {
                (Some(nonce), _) => format!("its transaction with nonce {nonce} has yet to be mined."),
                (None, Some(progress)) => progress.clone(),
                (None, None) => format!("{} so far.", wallet.unexplained_count),
            };
            let (name, chain) = (&wallet.name, &wallet.chain);
            let message = format!("reading what {name} sent on {chain}: {progress}");
            terminal.progress.waiting(&message);
            if noted_at.elapsed() >= NOTE_PROGRESS_EVERY {
                noted_at = Instant::now();
                terminal.progress.trouble(&format!("{message} To go on without the rest, use --waive-reading."));
            }
            tokio::time::sleep(WALLET_POLL).await;
            wallets = self.wallets(session).await?;
        }
        Ok(wallets)
    }

    pub async fn unpause(&self, decision: WalletDecision, client: &Client) -> Result<WalletList> {
        let list = client.unpause_wallet(&self.name, &decision).await?;
        if let Some(wallet) = list.wallets.iter().find(|wallet| self.names(wallet) && wallet.paused) {
            let reason = wallet.pause_reason.as_deref().unwrap_or("the server gave no reason");
            bail!("{} is still paused on {}: {reason}", wallet.name, wallet.chain);
        }
        Ok(list)
    }

    pub fn decision(&self) -> WalletDecision {
        WalletDecision { note: self.note.clone(), chain: self.chain.clone().map(Into::into), ..Default::default() }
    }

    fn names(&self, wallet: &Wallet) -> bool {
        let is_its_chain = |chain: &String| {
            wallet.chain.eq_ignore_ascii_case(chain) || wallet.chain_id.is_some_and(|id| chain.parse() == Ok(id))
        };
        wallet.name == self.name && self.chain.as_ref().is_none_or(is_its_chain)
    }

    /// Right after a restore, a wallet that is about to pause does not show it yet.
    async fn compared_wallets(&self, session: &Session) -> Result<Vec<Wallet>> {
        let began = Instant::now();
        loop {
            let wallets = self.wallets(session).await?;
            let comparing = wallets.iter().find(|wallet| wallet.comparing);
            let Some(wallet) = comparing.filter(|_| began.elapsed() < COMPARISON_WITHIN) else { return Ok(wallets) };
            session.terminal.progress.waiting(&format!("comparing the journal with {}", wallet.chain));
            tokio::time::sleep(WALLET_POLL).await;
        }
    }

    async fn wallets(&self, session: &Session) -> Result<Vec<Wallet>> {
        let mut wallets = session.client.wallets().await?.wallets;
        wallets.retain(|wallet| self.names(wallet));
        if wallets.is_empty() {
            let chain = self.chain.as_ref().map(|chain| format!(" on {chain}")).unwrap_or_default();
            bail!("there is no wallet {}{chain}: `sendonce wallet list` shows those there are", self.name);
        }
        Ok(wallets)
    }
}
