//! Shows, pauses and unpauses wallets.

use futures_util::future::try_join_all;
use sendonce_chain::rpc::{Health, ProviderStatus};
use sendonce_client::wire::{ProviderHealth, UnexplainedTransaction, Wallet, WalletDecision, WalletList};
use sendonce_core::decision::{Command, Order};
use sendonce_core::port::OutsideTx;
use sendonce_core::revision::DECIDED_SINCE;
use sendonce_core::rules::SlotKind;
use sendonce_core::step::Event;
use sendonce_core::{Decimal, Summary, Wait};
use tokio::time::timeout;

use super::balances::NODE_WITHIN;
use super::rivals::decided_since;
use super::{Caller, Service};
use crate::catalog::LaneSetup;
use crate::refusal::Refusal;

const MOST_POOLED: usize = 100;

pub(crate) fn wallet_next_step(event: Event, wallet: &str) -> String {
    match event {
        Event::Paused => format!(
            "Run `sendonce wallet unpause {wallet}`. It shows what the journal does not explain before it asks."
        ),
        Event::Stopped => "Run `sendonce audit`, and report the error. The wallet is tried again every 30 s.".into(),
        Event::OverBudget => {
            "If that key needs more for fees, raise its budget with `sendonce key update ID --fee-budget`.".into()
        }
        Event::Blocked => format!(
            "If it waits for fees, `sendonce bump` the execution or let them fall. Resume or cancel an uncertain \
             execution that holds the wallet up. If an outside transaction does, wait \
             for it or run `sendonce wallet unpause {wallet} --replace-pending`."
        ),
        Event::OutsideTransaction => format!(
            "If neither a lost journal nor a tool of yours sent it, the key is stolen: move the funds. Otherwise \
             `sendonce wallet unpause {wallet}` shows what it holds back."
        ),
        Event::Duplicate => "Ask the recipient to send one of the payments back. sendonce never does so itself.".into(),
        _ => "Fund the wallet. Work that waits for funds then goes on by itself.".into(),
    }
}

impl Service {
    pub async fn wallets(&self, caller: &Caller) -> Result<WalletList, Refusal> {
        let lanes = self.catalog.lanes().iter().map(AsRef::as_ref).filter(|lane| caller.has_wallet(lane));
        let mut list = self.describe(caller, lanes.collect()).await?;
        if caller.own_work_only {
            for wallet in &mut list.wallets {
                // These tell of the payments of others.
                wallet.unexplained.clear();
                wallet.pending_outside.clear();
                wallet.shortages.clear();
                wallet.blocked_by = None;
                wallet.pause_reason = None;
                wallet.next_step = None;
            }
        } else {
            list.stranded = self.stranded_work(Some(&caller.org));
        }
        Ok(list)
    }

    pub async fn set_paused(
        &self,
        caller: &Caller,
        name: &str,
        paused: bool,
        request: &WalletDecision,
    ) -> Result<WalletList, Refusal> {
        let action = if paused { "pause" } else { "unpause" };
        caller.require(caller.scope.may_operate(), &format!("{action} a wallet"))?;
        let by = caller.deciding(request.note.as_deref().unwrap_or_default())?;
        let chain =
            request.chain.as_ref().map(|chain| self.catalog.chain_named("chain", Some(chain.as_str()))).transpose()?;
        let named = |lane: &&LaneSetup| {
            lane.org == caller.org
                && lane.wallet == name
                && chain.is_none_or(|chain| chain.info().identity == lane.id.chain)
        };
        let lanes: Vec<&LaneSetup> = self.catalog.lanes().iter().map(AsRef::as_ref).filter(named).collect();
        if lanes.is_empty() {
            return Err(Refusal::not_found("Wallet"));
        }
        if request.since_block.is_some() && lanes.len() > 1 {
            return Err(Refusal::invalid("chain", "is needed with sinceBlock, since this wallet serves several"));
        }
        if paused && (request.dismiss_all || !request.dismiss.is_empty()) {
            return Err(Refusal::invalid("dismiss", "is only for unpause"));
        }
        if paused && request.waive_reading {
            return Err(Refusal::invalid("waiveReading", "is only for unpause"));
        }
        if paused && request.replace_pending {
            return Err(Refusal::invalid("replacePending", "is only for unpause"));
        }
        if request.seen.keys().any(|chain| lanes.iter().all(|lane| lane.chain_name() != chain)) {
            return Err(Refusal::invalid("seen", "must name each chain as the list of wallets does"));
        }
        let hash = |(index, text): (usize, &String)| {
            text.parse().map_err(|_| Refusal::invalid(&format!("dismiss[{index}]"), "is not a transaction hash"))
        };
        let dismiss = request.dismiss.iter().enumerate().map(hash).collect::<Result<_, _>>()?;
        let order = if paused {
            Order::Pause
        } else {
            Order::Unpause { dismiss, dismiss_all: request.dismiss_all, keep_marked: request.keep_marked }
        };
        let send_orders = async |lane: &LaneSetup| {
            let first = [
                request.since_block.map(Order::HistoryScan),
                request.waive_reading.then_some(Order::WaiveHistoryScan),
                request.replace_pending.then_some(Order::ReplacePending),
            ];
            // A pause is safe whatever has happened meanwhile.
            let seen = request.seen.get(lane.chain_name()).copied().filter(|_| !paused);
            for order in first.into_iter().flatten().chain([order.clone()]) {
                match self.command(&lane.id, Command { order, by: by.clone(), seen }).await? {
                    Ok(()) => {}
                    Err(why) if why == DECIDED_SINCE => return Err(self.changed_since(lane).await),
                    Err(why) => {
                        return Err(Refusal::not_allowed(format!("{action} {name} on {}", lane.chain_name()), &why));
                    }
                }
            }
            Ok::<(), Refusal>(())
        };
        // The lanes are asked together, so that a dead chain does not keep the wallet running on the others.
        let mut orders = Vec::new();
        for lane in &lanes {
            orders.push(send_orders(lane));
        }
        futures_util::future::join_all(orders).await.into_iter().collect::<Result<(), _>>()?;
        self.describe(caller, lanes).await
    }

    async fn describe(&self, caller: &Caller, lanes: Vec<&LaneSetup>) -> Result<WalletList, Refusal> {
        let mut wallets = Vec::new();
        for lane in lanes {
            wallets.push(self.wallet(caller, lane));
        }
        Ok(WalletList { wallets: try_join_all(wallets).await?, ..Default::default() })
    }

    async fn wallet(&self, caller: &Caller, lane: &LaneSetup) -> Result<Wallet, Refusal> {
        lane.bells.wallet_read.notify_one();
        let tokens = lane.token_balances(caller).await;
        let mut wallet = Wallet { tokens, ..describe(lane, self.journal.summary(&lane.id).await?.unwrap_or_default()) };
        if wallet.pending_outside_nonce.is_some() {
            let pooled = timeout(NODE_WITHIN, lane.chain.pooled(&lane.id.address)).await.unwrap_or_default();
            for transaction in pooled.into_iter().take(MOST_POOLED) {
                if !self.journal.knows_hash(&lane.id, transaction.tx).await? {
                    wallet.pending_outside.push(describe_outside(lane, transaction));
                }
            }
        }
        Ok(wallet)
    }

    async fn changed_since(&self, lane: &LaneSetup) -> Refusal {
        let pause = self.journal.summary(&lane.id).await.ok().flatten().and_then(|summary| summary.pause);
        decided_since(
            &pause.map_or("it has been unpaused".into(), |(_, detail)| format!("it is paused, since {detail}")),
        )
    }
}

fn describe_outside(lane: &LaneSetup, outside: OutsideTx) -> UnexplainedTransaction {
    UnexplainedTransaction {
        transaction_hash: lane.chain.display_hash(outside.tx),
        block_number: outside.height,
        nonce: outside.position(),
        marked: outside.tag().is_some(),
        summary: outside.summary,
    }
}

fn describe(lane: &LaneSetup, summary: Summary) -> Wallet {
    let chain = &lane.chain;
    let info = lane.chain.info();
    let blocked_by = match summary.stall {
        Some(Wait::Operator { execution }) => Some(execution.to_string()),
        _ => None,
    };
    let stopped_by = match &summary.stall {
        Some(Wait::Repair { error }) => Some(error.clone()),
        _ => None,
    };
    let pending_outside_nonce = [&summary.stall, &summary.hold].into_iter().find_map(|wait| match wait {
        Some(Wait::OutsidePending { position }) => Some(*position),
        _ => None,
    });
    let shortages = lane.shortages(&summary);
    let low_balance = summary.low_balance || !shortages.is_empty();
    let trouble = [
        (stopped_by.is_some(), Event::Stopped),
        (summary.pause.is_some(), Event::Paused),
        (blocked_by.is_some() || matches!(summary.stall, Some(Wait::OutsidePending { .. })), Event::Blocked),
        (low_balance, Event::LowBalance),
    ];
    let next_step = trouble.into_iter().find(|(has, _)| *has).map(|(_, event)| wallet_next_step(event, &lane.wallet));
    let unexplained = summary.unexplained.into_iter().map(|outside| describe_outside(lane, outside));
    let address = chain.display_address(&lane.id.address);
    // Coins may sit on a whole range of addresses, so such a wallet names the one to fund.
    let holds_coins = matches!(lane.rules.slots, SlotKind::Coins(_));
    Wallet {
        name: lane.wallet.clone(),
        is_default: lane.is_default,
        chain: lane.chain_name().into(),
        chain_id: info.listing.chain_id,
        deposit_address: holds_coins.then(|| address.clone()),
        address,
        symbol: info.listing.symbol.clone(),
        balance: summary.balance.map(|units| Decimal::from_units(units, info.decimals).to_string()),
        tokens: Vec::new(),
        low_balance,
        shortages,
        revision: summary.revision,
        pending_outside: Vec::new(),
        paused: summary.pause.is_some(),
        pause_reason: summary.pause.map(|(cause, detail)| format!("{cause}: {detail}")),
        next_step: next_step.or(summary.stall.map(|wait| format!("It waits for {wait}."))),
        stopped_by,
        blocked_by,
        pending_outside_nonce,
        awaiting_approval: summary.awaiting_approval as u64,
        queued: summary.unsent as u64,
        in_flight: summary.in_flight as u64,
        uncertain: summary.uncertain as u64,
        comparing: !summary.compared,
        surveying: summary.surveying,
        unexplained: unexplained.collect(),
        unexplained_count: summary.unexplained_count as u64,
        marked_count: summary.marked_count as u64,
        survey_progress: summary.survey_progress,
        survey_gap: summary.survey_gap,
        providers: chain.providers().health().into_iter().map(describe_provider).collect(),
        private_providers: lane.private_health().into_iter().map(describe_provider).collect(),
    }
}

fn describe_provider(health: Health) -> ProviderHealth {
    ProviderHealth {
        healthy: health.is_healthy(),
        error: health
            .last_error
            .filter(|_| health.status != ProviderStatus::Healthy)
            .or(health.lagging.then(|| "it is behind the other providers, or on a fork".into())),
        name: health.name,
        height: health.height,
        calls: health.calls,
        throttled_calls: health.throttled,
        calls_per_second: health.calls_per_second,
        batch_size: health.batch_size as u64,
        waiting_calls: health.waiting as u64,
    }
}
