//! Wallets, and the transactions that their journal does not explain, as text.

use std::collections::BTreeMap;

use sendonce_client::wire::{CoinList, UnexplainedTransaction, Wallet, WalletList};

use crate::terminal::text::Text;

/// `wallet list` shows the newest this many outside transactions of each wallet.
const LISTED: usize = 10;

/// What an operator reads before deciding about a wallet.
pub fn findings(text: Text, wallet: &Wallet) -> Text {
    let standing = if wallet.paused { "paused" } else { "not paused" };
    let reason = wallet.pause_reason.as_ref().map(|reason| format!(": {reason}")).unwrap_or_default();
    let text = text.line(format!("{} on {} is {standing}{reason}", wallet.name, wallet.chain));
    let reading = ("Still reading:", wallet.survey_progress.clone());
    outside(text, wallet, usize::MAX).fields([reading, ("Not read:", wallet.survey_gap.clone())]).line("")
}

/// The newest `most` of them, lowest nonce first.
fn outside(mut text: Text, wallet: &Wallet, most: usize) -> Text {
    text = text.line(format!("Transactions that the journal does not explain: {}", wallet.unexplained_count));
    let shown: Vec<_> = wallet.unexplained.iter().skip(wallet.unexplained.len().saturating_sub(most)).collect();
    for pending in &wallet.pending_outside {
        text = text.line(format!("Pending, {}: {}", pending.transaction_hash, pending.summary));
    }
    if !shown.is_empty() {
        let row = |transaction: &&UnexplainedTransaction| {
            [
                transaction.transaction_hash.clone(),
                transaction.block_number.map_or("not mined".into(), |number| number.to_string()),
                if transaction.marked { "ours" } else { "none" }.into(),
                transaction.summary.clone(),
            ]
        };
        text = text.table(["transaction", "block", "mark", "what it did"], shown.iter().map(row));
    }
    let about = |count: u64, meaning: &str| (count > 0).then(|| format!("{count}. {meaning}"));
    text.fields([
        ("Not shown:", about(wallet.unexplained_count.saturating_sub(shown.len() as u64), "They are older.")),
        ("With our mark:", about(wallet.marked_count, "This is lost work of ours, which its keys get back.")),
        ("With no mark:", about(wallet.unmarked_count(), "Each holds every request for the same payment.")),
    ])
}

pub fn overview(list @ WalletList { wallets, .. }: &WalletList) -> Text {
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
    let text =
        wallets.iter().flat_map(holdings).chain(troubles(list)).fold(Text::default().table(header, rows), Text::line);
    let with_outside = |text: Text, wallet: &Wallet| {
        outside(text.line("").line(format!("{} on {}", wallet.name, wallet.chain)), wallet, LISTED)
    };
    let text = wallets
        .iter()
        .filter(|wallet| wallet.unexplained_count > 0 || !wallet.pending_outside.is_empty())
        .fold(text, with_outside);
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

fn holdings(wallet: &Wallet) -> impl Iterator<Item = String> {
    let tokens = wallet.tokens.iter().map(|token| {
        format!("{} {}", token.balance.as_deref().unwrap_or("unknown"), token.name.as_ref().unwrap_or(&token.address))
    });
    let deposit = wallet.deposit_address.as_ref().map(|address| format!("deposit to {address}"));
    tokens.chain(deposit).map(|line| format!("{} on {}: {line}", wallet.name, wallet.chain))
}

pub fn troubles(WalletList { wallets, stranded }: &WalletList) -> impl Iterator<Item = String> {
    let stranded = stranded.iter().map(|work| format!("Stranded: {}. {}", work.summary(), work.next_step));
    wallets.iter().flat_map(remarks).chain(stranded)
}

pub fn coins(CoinList { coins, complete }: &CoinList) -> Text {
    let rows = coins.iter().map(|coin| {
        let output = format!("{}:{}", coin.transaction_hash, coin.output_index);
        [
            output,
            coin.amount.clone(),
            coin.confirmations.to_string(),
            coin.state.in_words().into(),
            coin.address.clone(),
        ]
    });
    let text = Text::default().table(["output", "amount", "confirmations", "state", "address"], rows);
    if *complete {
        text
    } else {
        text.line("Not all of the mempool or of the newest blocks has been read. Run this again for more.")
    }
}

fn remarks(wallet: &Wallet) -> impl Iterator<Item = String> {
    let provider_faults =
        wallet.providers.iter().chain(&wallet.private_providers).filter(|provider| !provider.healthy).map(|provider| {
            format!("provider {}: {}", provider.name, provider.error.as_deref().unwrap_or("unhealthy"))
        });
    let remarks = [
        wallet.stopped_by.as_ref().map(|error| format!("stopped by an internal error: {error}")),
        wallet.pause_reason.clone(),
        wallet.blocked_by.as_ref().map(|id| format!("held up by the uncertain execution {id}")),
        wallet.survey_progress.as_ref().map(|progress| format!("reading its past: {progress}")),
        wallet.survey_gap.as_ref().map(|gap| format!("not read of its past: {gap}")),
        wallet.next_step.clone(),
    ];
    let remarks =
        wallet.shortages.iter().map(ToString::to_string).chain(remarks.into_iter().flatten()).chain(provider_faults);
    remarks.map(|remark| format!("{} on {}: {remark}", wallet.name, wallet.chain))
}
