//! `wallet list`, `wallet pause` and `wallet unpause`.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use sendonce_client::wire::{Wallet, WalletDecision, WalletList};

use crate::exit::Exit;
use crate::session::Session;
use crate::terminal::text::Text;

const WALLET_POLL: Duration = Duration::from_millis(500);
/// A long reading is also reported in lines, which a log keeps.
const NOTE_PROGRESS_EVERY: Duration = Duration::from_secs(10);
/// How long `unpause` waits for a wallet that has just started.
const COMPARISON_WITHIN: Duration = Duration::from_secs(30);

#[derive(clap::Subcommand)]
pub enum Command {
    /// Show each wallet's balance, queue and providers
    #[command(visible_alias = "ls")]
    List,
    /// Refuse new work and sign nothing new. What is sent already goes on
    Pause(Target),
    /// Show what the wallet sent that the journal does not explain, and take work again
    Unpause(Unpause),
}

#[derive(clap::Args)]
pub struct Target {
    name: String,
    /// Only on this chain, by name or id [default: all of the wallet's chains]
    #[arg(long)]
    chain: Option<String>,
    /// Why, for the journal
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
}

#[derive(clap::Args)]
#[command(after_help = "\
Each unexplained payment holds the first new request for the same payment as uncertain, in case a client is coming
back with a key that the journal lost. Dismiss those that no client will ask for again.

Examples:
  sendonce wallet unpause main
  sendonce wallet unpause main --chain base --since-block 21000000 --dismiss 0xHASH --yes")]
pub struct Unpause {
    #[command(flatten)]
    target: Target,
    /// First read the wallet's transactions back to this block
    #[arg(long, value_name = "NUMBER")]
    since_block: Option<u64>,
    /// An unexplained transaction that no client will ask for again (repeatable)
    #[arg(long, value_name = "HASH")]
    dismiss: Vec<String>,
    /// Dismiss every unexplained transaction
    #[arg(long, conflicts_with = "dismiss")]
    dismiss_all: bool,
    /// Go on without reading the rest of the wallet's past. A payment that was not read can be made again
    #[arg(long, conflicts_with = "since_block")]
    waive_reading: bool,
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let list = match command {
        Command::List => session.client.wallets().await?,
        Command::Pause(target) => session.client.pause_wallet(&target.name, &target.decision()).await?,
        Command::Unpause(flags) => unpause(flags, session).await?,
    };
    session.terminal.show(&list, || overview(&list))
}

async fn unpause(flags: Unpause, session: &Session) -> Result<WalletList> {
    let Unpause { target, since_block, dismiss, dismiss_all, waive_reading } = flags;
    let Session { client, terminal } = session;
    if since_block.is_some() {
        if target.wallets(session).await?.len() > 1 {
            bail!(Exit::Usage(format!("{} serves several chains, so --since-block needs --chain", target.name)));
        }
        // Asked for with a pause, so that the operator sees what is found before anything is sent.
        client.pause_wallet(&target.name, &WalletDecision { since_block, ..target.decision() }).await?;
    }
    let mut wallets = target.compared_wallets(session).await?;
    let mut noted_at = Instant::now();
    while let Some(wallet) = wallets.iter().find(|wallet| wallet.surveying && !waive_reading) {
        let progress =
            wallet.survey_progress.clone().unwrap_or_else(|| format!("{} so far.", wallet.unexplained_count));
        let (name, chain) = (&wallet.name, &wallet.chain);
        let message = format!("reading what {name} sent on {chain}: {progress}");
        terminal.progress.waiting(&message);
        if noted_at.elapsed() >= NOTE_PROGRESS_EVERY {
            noted_at = Instant::now();
            terminal.progress.trouble(&format!("{message} To go on without the rest, use --waive-reading."));
        }
        tokio::time::sleep(WALLET_POLL).await;
        wallets = target.wallets(session).await?;
    }

    let dismisses = dismiss_all || !dismiss.is_empty();
    if !dismisses && !waive_reading && !wallets.iter().any(|wallet| wallet.paused) {
        if let Some(Wallet { name, chain, .. }) = wallets.iter().find(|wallet| wallet.comparing) {
            bail!(
                "{name} has not yet compared its journal with {chain}, and may still pause: see `sendonce wallet list`"
            );
        }
        terminal.note(&format!("{} is not paused.", target.name));
        return Ok(WalletList { wallets, ..Default::default() });
    }
    terminal.preview(&wallets.iter().fold(Text::default(), findings))?;
    let dismissal = match (dismiss_all, dismiss.len()) {
        (true, _) => " and dismiss all unexplained transactions".into(),
        (false, 0) => String::new(),
        (false, number) => format!(" and dismiss {number} of the unexplained transactions"),
    };
    let has_unread = waive_reading || wallets.iter().any(|wallet| wallet.survey_gap.is_some());
    let waiver = if has_unread { ", although a payment that has not been read could then be made again" } else { "" };
    terminal.confirm(&format!("Unpause {}{dismissal}{waiver}?", target.name))?;
    let decision = WalletDecision { dismiss, dismiss_all, waive_reading, ..target.decision() };
    let list = client.unpause_wallet(&target.name, &decision).await?;
    if let Some(wallet) = list.wallets.iter().find(|wallet| target.names(wallet) && wallet.paused) {
        let reason = wallet.pause_reason.as_deref().unwrap_or("the server gave no reason");
        bail!("{} is still paused on {}: {reason}", wallet.name, wallet.chain);
    }
    Ok(list)
}

impl Target {
    fn decision(&self) -> WalletDecision {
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

fn findings(text: Text, wallet: &Wallet) -> Text {
    let standing = if wallet.paused { "paused" } else { "not paused" };
    let reason = wallet.pause_reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let mut text = text
        .line(format!("{} on {} is {standing}{reason}", wallet.name, wallet.chain))
        .line(format!("Transactions that the journal does not explain: {}", wallet.unexplained_count));
    if !wallet.unexplained.is_empty() {
        let rows = wallet.unexplained.iter().map(|transaction| {
            let block = transaction.block_number.map_or("not mined".into(), |number| number.to_string());
            [transaction.transaction_hash.clone(), block, transaction.summary.clone()]
        });
        text = text.table(["transaction", "block", "what it did"], rows);
    }
    let not_shown = wallet.unexplained_count.saturating_sub(wallet.unexplained.len() as u64);
    let not_shown = (not_shown > 0).then(|| not_shown.to_string());
    let reading = ("Still reading:", wallet.survey_progress.clone());
    text.fields([("Not shown:", not_shown), reading, ("Not read:", wallet.survey_gap.clone())]).line("")
}

fn overview(WalletList { wallets, stranded }: &WalletList) -> Text {
    let rows = wallets.iter().map(|wallet| {
        let healthy = wallet.providers.iter().filter(|provider| provider.healthy).count();
        let state = match wallet {
            Wallet { stopped_by: Some(_), .. } => "stopped",
            Wallet { paused: true, .. } => "paused",
            _ => "active",
        };
        [
            wallet.name.clone(),
            wallet.chain.clone(),
            wallet.address.clone(),
            wallet.balance.as_ref().map_or("unknown".into(), |balance| format!("{balance} {}", wallet.symbol)),
            state.into(),
            wallet.queued.to_string(),
            wallet.in_flight.to_string(),
            wallet.uncertain.to_string(),
            format!("{healthy} of {} up", wallet.providers.len()),
        ]
    });
    let header = ["wallet", "chain", "address", "balance", "state", "queued", "in flight", "uncertain", "providers"];
    let stranded = stranded.iter().map(|work| format!("Stranded: {}. {}", work.summary(), work.next_step));
    let text = wallets.iter().flat_map(remarks).chain(stranded).fold(Text::default().table(header, rows), Text::line);
    with_providers(text, wallets)
}

/// The wallets of one chain share its providers, so each chain is listed once.
fn with_providers(text: Text, wallets: &[Wallet]) -> Text {
    let by_chain: BTreeMap<_, _> = wallets.iter().map(|wallet| (&wallet.chain, &wallet.providers)).collect();
    let shared = by_chain.into_iter().map(|(chain, providers)| (chain.clone(), providers));
    let private = wallets
        .iter()
        .map(|wallet| (format!("{}, private to {}", wallet.chain, wallet.name), &wallet.private_providers));
    let mut rows = Vec::new();
    for (chain, providers) in shared.chain(private) {
        for provider in providers {
            rows.push([
                provider.name.clone(),
                chain.clone(),
                provider.calls.to_string(),
                provider.throttled_calls.to_string(),
                provider.waiting_calls.to_string(),
                provider.calls_per_second.map_or("none known".into(), |rate| format!("{rate} a second")),
            ]);
        }
    }
    if rows.is_empty() {
        return text;
    }
    text.line("").table(["provider", "chain", "calls", "throttled", "waiting", "rate limit"], rows)
}

fn remarks(wallet: &Wallet) -> impl Iterator<Item = String> {
    let provider_faults =
        wallet.providers.iter().chain(&wallet.private_providers).filter(|provider| !provider.healthy).map(|provider| {
            format!("provider {}: {}", provider.name, provider.error.as_deref().unwrap_or("unhealthy"))
        });
    let remarks = [
        wallet.deposit_address.as_ref().map(|address| format!("deposit to {address}")),
        wallet.stopped_by.as_ref().map(|error| format!("stopped by an internal error: {error}")),
        wallet.pause_reason.clone(),
        wallet.blocked_by.as_ref().map(|id| format!("held up by the uncertain execution {id}")),
        wallet.survey_progress.as_ref().map(|progress| format!("reading its past: {progress}")),
        wallet.survey_gap.as_ref().map(|gap| format!("not read of its past: {gap}")),
        wallet.next_step.clone(),
    ];
    let remarks = remarks.into_iter().flatten().chain(provider_faults);
    remarks.map(|remark| format!("{} on {}: {remark}", wallet.name, wallet.chain))
}
