//! Token balances, the assets that a wallet is short of, and a Bitcoin wallet's coins.

use std::collections::BTreeSet;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_util::future::join_all;
use sendonce_chain::NamedToken;
use sendonce_client::wire::{ChainBalances, CoinList, Shortage, SymbolBalance, TokenBalance, Wallet, WalletBalances};
use sendonce_core::rules::SlotKind;
use sendonce_core::step::{Event, Notice};
use sendonce_core::{Decimal, NATIVE, Summary};
use tokio::time::{sleep, timeout};

use super::{Caller, Service};
use crate::catalog::{Holding, LaneSetup};
use crate::refusal::Refusal;

/// A list of wallets is wanted most when providers are down, so it waits only this long for one.
pub(super) const NODE_WITHIN: Duration = Duration::from_secs(2);
const SHOWN_AGE: Duration = Duration::from_secs(2);
/// A payment of the wallet's own outdates a reading at once, so these ages matter only for deposits.
const WATCHED_AGE: Duration = Duration::from_secs(1_800);
const WATCHED_AGE_WHILE_LOW: Duration = Duration::from_secs(60);
const WATCH_PAUSE: Duration = Duration::from_secs(2);
const SPARING_PAUSE: Duration = Duration::from_secs(30);

fn whole(Holding { units, decimals }: Holding) -> String {
    Decimal::from_units(units, decimals).to_string()
}

impl LaneSetup {
    async fn read_token(&self, token: &str, max_age: Duration) -> Option<Holding> {
        let units = self.chain.token_balance(&self.id.address, token, max_age).await.ok()?;
        let decimals = match self.last_reading(token) {
            Some(last) => last.decimals,
            None => self.chain.asset(token).await.ok()?.decimals,
        };
        let holding = Holding { units, decimals };
        if self.chain.info().token_at(token).is_some() {
            self.holdings.lock().insert(token.into(), holding);
        }
        Some(holding)
    }

    fn last_reading(&self, token: &str) -> Option<Holding> {
        self.holdings.lock().get(token).copied()
    }

    pub(crate) fn last_balance(&self, token: &NamedToken) -> Option<String> {
        self.last_reading(&token.address).map(whole)
    }

    /// The figures, if the token was under its `low_balance` when it was last read.
    pub(crate) fn under_mark(&self, token: &NamedToken) -> Option<Shortage> {
        let (held, mark) = self.last_reading(&token.address).zip(token.low_balance.as_ref())?;
        (held.units < mark.to_units(held.decimals).ok()?).then(|| Shortage {
            symbol: token.name.clone(),
            token_address: Some(self.chain.display_address(&token.address)),
            held: whole(held),
            needed: None,
            mark: Some(mark.to_string()),
        })
    }

    pub(super) async fn token_balances(&self, caller: &Caller) -> Vec<TokenBalance> {
        let info = self.chain.info();
        let caps = caller.policy.daily_caps.iter().chain(&caller.policy.approval_thresholds);
        let capped = caps.filter(|cap| cap.chain == info.identity && cap.asset != NATIVE).map(|cap| &cap.asset);
        let unnamed: BTreeSet<&String> = capped.filter(|token| info.token_at(token).is_none()).collect();
        let mut reads = Vec::new();
        for token in info.tokens.iter().map(|token| &token.address).chain(unnamed) {
            reads.push(async move {
                let read = timeout(NODE_WITHIN, self.read_token(token, SHOWN_AGE)).await.ok().flatten();
                TokenBalance {
                    name: info.token_at(token).map(|named| named.name.clone()),
                    address: self.chain.display_address(token),
                    balance: read.or_else(|| self.last_reading(token)).map(whole),
                }
            });
        }
        join_all(reads).await
    }

    /// One for each asset that work waits for, or that is under its mark.
    pub(super) fn shortages(&self, summary: &Summary) -> Vec<Shortage> {
        let info = self.chain.info();
        let coins = |units| Decimal::from_units(units, info.decimals).to_string();
        let mark = self.rules.low_balance.filter(|mark| summary.balance.is_some_and(|balance| balance < *mark));
        // A transaction that has been signed can lack its fee, with nothing waiting in the queue.
        let is_coin_low = mark.is_some() || (summary.low_balance && summary.shortages.is_empty());
        let coin = summary.balance.filter(|_| is_coin_low).map(|balance| Shortage {
            symbol: info.listing.symbol.clone(),
            held: coins(balance),
            mark: mark.map(coins),
            ..Shortage::default()
        });
        let mut all: Vec<Shortage> =
            coin.into_iter().chain(info.tokens.iter().filter_map(|token| self.under_mark(token))).collect();
        for short in &summary.shortages {
            let token_address = (short.asset != NATIVE).then(|| self.chain.display_address(&short.asset));
            let known = all.iter().position(|low| low.token_address == token_address).map(|index| all.remove(index));
            all.push(Shortage {
                symbol: info.token_at(&short.asset).map_or(&short.symbol, |named| &named.name).clone(),
                token_address,
                held: short.held.clone(),
                needed: Some(short.needed.clone()),
                mark: known.and_then(|low| low.mark),
            });
        }
        all
    }
}

impl Service {
    /// While the lane runs here, this keeps the readings current and announces each token that falls under its mark.
    pub(crate) async fn watch_tokens(self: Arc<Self>, lane: Arc<LaneSetup>) {
        let mut announced = BTreeSet::new();
        loop {
            let mut is_unread = false;
            for token in lane.chain.info().tokens.iter().filter(|_| lane.bells.runs_here.load(Relaxed)) {
                let max_age = if announced.contains(&token.name) { WATCHED_AGE_WHILE_LOW } else { WATCHED_AGE };
                is_unread |= lane.read_token(&token.address, max_age).await.is_none();
                let Some(shortage) = lane.under_mark(token) else {
                    announced.remove(&token.name);
                    continue;
                };
                let notices = [Notice::Wallet(Event::LowBalance, shortage.to_string())];
                if !announced.contains(&token.name)
                    && self.journal.queue_deliveries(&self.deliveries(&lane, &notices)).await.is_ok()
                {
                    self.announce(&lane, &notices);
                    announced.insert(token.name.clone());
                }
            }
            // Under a rate limit, the calls are worth more to the payments.
            let is_sparing = is_unread || (lane.bells.runs_here.load(Relaxed) && lane.chain.providers().is_limited());
            sleep(if is_sparing { SPARING_PAUSE } else { WATCH_PAUSE }).await;
        }
    }

    /// Those of the one address that the caller's profile gives.
    pub async fn profile_balances(&self, caller: &Caller) -> Result<WalletBalances, Refusal> {
        let wallet_address = self.profile(caller).wallet_address.ok_or_else(|| Refusal::not_found("Default wallet"))?;
        let of_token = |token: TokenBalance| {
            Some(SymbolBalance { symbol: token.name.unwrap_or(token.address), balance: token.balance? })
        };
        let of_chain = |wallet: Wallet| {
            Some(ChainBalances {
                chain_id: wallet.chain_id.filter(|_| wallet.address == wallet_address)?,
                chain_name: wallet.chain,
                native_balance: wallet.balance?,
                tokens: wallet.tokens.into_iter().filter_map(of_token).collect(),
            })
        };
        let balances = self.wallets(caller).await?.wallets.into_iter().filter_map(of_chain).collect();
        Ok(WalletBalances { wallet_address, balances })
    }

    pub async fn coins(&self, caller: &Caller, name: &str) -> Result<CoinList, Refusal> {
        caller.require(!caller.own_work_only, "list coins without --read-all")?;
        let mut lanes: Vec<_> =
            self.catalog.lanes().iter().filter(|lane| caller.has_wallet(lane) && lane.wallet == name).collect();
        lanes.sort_by_key(|lane| matches!(lane.rules.slots, SlotKind::Coins(_)));
        let lane = lanes.pop().ok_or_else(|| Refusal::not_found("Wallet"))?;
        let elsewhere =
            || Refusal::unavailable("wallet_not_running", "This instance lacks the wallet's key: ask one that has it");
        let wallet = lane.signer.as_ref().ok_or_else(elsewhere)?;
        Ok(wallet.coins(&self.journal.current_checkpoints(&lane.id).await?).await?)
    }
}
