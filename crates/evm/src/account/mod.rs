//! One wallet on one EVM chain: signs, broadcasts, and reports what providers show.
//!
//! Nonces are read by `observer`. Spenders are found by `spenders`, through our own `receipts`, and where those fail
//! by a `search` of the blocks, through `archive`. Blocks, fees and balances are shared with the chain's other wallets.

mod archive;
mod audit_reader;
mod bounds;
mod cancel_gas;
mod failures;
mod guard;
mod history_scan;
mod observer;
mod outside;
mod pooled;
mod queued;
mod receipts;
mod relay;
mod search;
mod spenders;
#[cfg(test)]
mod tests;
mod vouch;

use std::sync::Arc;
use std::time::Duration;

use alloy_consensus::{TxEip1559, TxLegacy, TypedTransaction};
use alloy_primitives::{Address, Bytes, U256};
use async_trait::async_trait;
pub use relay::Relay;
use secrecy::SecretString;
use sendonce_chain::rpc::{Call, Provider, ProviderOptions, Providers, Reply};
use sendonce_chain::{Account, SettingsError, Wallet};
use sendonce_core::port::{
    AccountQuery, AccountState, Answers, Checkpoint, Draft, HistoryScan, HistoryScanRound, Journaled, Observation,
    Purpose, Query, RelayAnswer, RelayCall, Signed, SlotStates, Vouch,
};
use sendonce_core::rules::SlotKind;
use sendonce_core::tags::Tag;
use sendonce_core::{Intent, NATIVE};

pub(crate) use self::audit_reader::audit_reader;
use self::bounds::Bounds;
use self::guard::GuardSearch;
use self::observer::Observer;
pub(crate) use self::pooled::pooled;
use self::spenders::Spenders;
use crate::Network;
use crate::network::providers_of;
use crate::node::send_answer;
use crate::request::destination;
use crate::signer::Signer;
use crate::token_batch::{self, Payment};

/// How long a starting wallet goes on asking for its pool while that gets no answer.
const WAIT_FOR_POOL: Duration = Duration::from_secs(15);

#[derive(Clone)]
pub struct EvmWallet {
    network: Arc<Network>,
    address: Address,
    sender: Sender,
}

#[derive(Clone)]
enum Sender {
    /// Where there are `private` providers, no others see signed bytes.
    Own {
        signer: Signer,
        private: Option<Providers>,
    },
    Relay(Relay),
}

impl EvmWallet {
    /// Sends through `private_rpc` alone, or through the chain's providers if that is empty. Does no I/O.
    pub fn new(network: Arc<Network>, signer: Signer, private_rpc: Vec<SecretString>) -> Result<Self, SettingsError> {
        let private = (!private_rpc.is_empty())
            .then(|| providers_of(network.chain_id, &private_rpc, ProviderOptions::default()))
            .transpose()
            .map_err(|why| SettingsError::new("private_rpc", why))?;
        Ok(Self { network, address: signer.address(), sender: Sender::Own { signer, private } })
    }

    /// `address` is the one that the relay acts for.
    pub fn relayed(network: Arc<Network>, address: Address, relay: Relay) -> Self {
        Self { network, address, sender: Sender::Relay(relay) }
    }

    fn account(&self) -> EvmAccount {
        EvmAccount {
            observer: Observer::new(self.network.clone(), self.address),
            sender: self.sender.clone(),
            spenders: Spenders::default(),
            matches: Spenders::default(),
            opened_at: tokio::time::Instant::now(),
            guards: GuardSearch::default(),
            bounds: Bounds::default(),
        }
    }
}

#[async_trait]
impl Wallet for EvmWallet {
    fn address(&self) -> String {
        format!("{:#x}", self.address)
    }

    fn slot_kind(&self) -> SlotKind {
        match &self.sender {
            Sender::Own { .. } => SlotKind::Sequence,
            Sender::Relay(relay) => SlotKind::Relay { key_window: relay.key_window },
        }
    }

    async fn try_signer(&self) -> Result<(), String> {
        match &self.sender {
            Sender::Own { signer, .. } => {
                // It has no gas, so no chain would ever take it.
                let unusable =
                    TxEip1559 { chain_id: self.network.chain_id, to: self.address.into(), ..Default::default() };
                let signed = signer.sign(vec![unusable.into()]).await;
                signed.into_iter().try_for_each(|signed| signed.map(drop)).map_err(|error| error.to_string())
            }
            Sender::Relay(relay) => relay.try_key().await,
        }
    }

    fn private_providers(&self) -> Option<&Providers> {
        match &self.sender {
            Sender::Own { private, .. } => private.as_ref(),
            Sender::Relay(_) => None,
        }
    }

    fn open(&self, _checkpoints: &[Checkpoint]) -> Result<Arc<dyn Account>, String> {
        Ok(Arc::new(self.account()))
    }
}

/// All that it remembers only saves calls, so it has no checkpoint.
struct EvmAccount {
    observer: Observer,
    sender: Sender,
    spenders: Spenders,
    /// Searches for the transactions that executions have been matched with.
    matches: Spenders,
    opened_at: tokio::time::Instant,
    guards: GuardSearch,
    bounds: Bounds,
}

#[async_trait]
impl Account for EvmAccount {
    async fn ask(&self, query: Query) -> Vec<Observation> {
        self.observe(query).await.into_iter().collect()
    }

    async fn sign(&self, drafts: Vec<Draft>) -> Vec<Result<Signed, String>> {
        let Sender::Own { signer, .. } = &self.sender else {
            return vec![Err("a wallet with a relay signs nothing".into()); drafts.len()];
        };
        let built: Vec<_> = drafts.iter().map(|draft| self.build(draft)).collect();
        let mut signed = signer.sign(built.iter().flatten().cloned().collect()).await.into_iter();
        let mut take_signed = |_| match signed.next() {
            Some(Ok(signed)) => Ok(Signed { hash: signed.hash.into(), bytes: signed.raw }),
            Some(Err(error)) => Err(error.to_string()),
            None => Err("the signer gave no result".into()),
        };
        built.into_iter().map(|transaction| transaction.and_then(&mut take_signed)).collect()
    }

    async fn broadcast(&self, transactions: Vec<Journaled>) -> Vec<Answers> {
        self.send(&transactions.iter().map(Journaled::signed).collect::<Vec<_>>()).await
    }

    async fn history_scan(&self, history_scan: HistoryScan) -> Option<HistoryScanRound> {
        history_scan::history_scan(&self.observer, &history_scan).await
    }

    async fn relay(&self, call: RelayCall) -> RelayAnswer {
        match (&self.sender, &call.request_id) {
            (Sender::Relay(relay), Some(request_id)) => relay.poll(request_id).await,
            (Sender::Relay(relay), None) => {
                relay.hand_over(&self.observer.network, &call.intent.action, &call.key).await
            }
            (Sender::Own { .. }, _) => RelayAnswer::Unknown,
        }
    }
}

impl EvmAccount {
    async fn observe(&self, query: Query) -> Option<Observation> {
        let (observer, network) = (&self.observer, &self.observer.network);
        let is_relayed = matches!(self.sender, Sender::Relay(_));
        Some(match query {
            Query::Account(_) | Query::OutsideUse { .. } if is_relayed => {
                Observation::Account(observer.head_only().await?)
            }
            Query::Account(query) => Observation::Account(self.account(&query).await?),
            Query::OutsideUse { expected } => match observer.is_pending_within(&expected).await? {
                true => Observation::NoOutsideUse,
                false => Observation::Account(self.account(&AccountQuery::default()).await?),
            },
            Query::Fees => {
                let (height, market) = network.fees.current().await.ok()?;
                Observation::Fees { height, market: self.bounds.apply(market) }
            }
            Query::CancelUnits => Observation::CancelUnits(observer.cancel_gas().await),
            Query::Balance { asset, afresh } => {
                let max_age = if afresh { Duration::ZERO } else { network.follower.shelf_life() };
                let token = if asset == NATIVE { None } else { Some(asset.parse().ok()?) };
                let amount = network.balances.of(observer.address, token, max_age).await.ok()??;
                Observation::Balance { asset, amount }
            }
            Query::Spenders(query) if is_relayed => {
                Observation::Spends(Spenders::find_relayed(observer, &query).await?)
            }
            Query::Spenders(query) => Observation::Spends(self.spenders.find(observer, &query).await?),
            Query::Matches(query) => Observation::Matches(self.matches.find(observer, &query).await?),
            Query::Blocks(query) => Observation::Blocks(network.follower.tips(&query).await),
            Query::Guards(intents) => Observation::Guards(self.guards.find(observer, &intents).await?),
        })
    }

    async fn account(&self, query: &AccountQuery) -> Option<AccountState> {
        let (provider, height, mut sequence) = self.observer.nonces().await?;
        // This shows up an outvoted provider, which is then not asked for simulations and balances.
        let network = &self.observer.network;
        if network.providers.list().len() > 2 && (query.comparing || network.follower.is_split()) {
            self.observer.tips_at(Vec::new()).await;
        }
        let mut vouch = Vouch::Yes;
        if query.comparing {
            // Asked now, it does not add to the first payment's wait.
            let network = self.observer.network.clone();
            tokio::spawn(async move { network.charges_l1_fee().await });
            vouch = vouch::vouch(&self.observer.network, query.now).await;
            match self.observer.queued_to(sequence.pending).await {
                Ok(queued_to) => sequence.queued_to = queued_to,
                Err(_) if self.is_waiting_for_pool() => return None,
                Err(_) => vouch = vouch.min(Vouch::Unsure),
            }
        }
        Some(AccountState { provider: provider.name().into(), height, slots: SlotStates::Sequence(sequence), vouch })
    }

    /// A method that never answers must not keep the wallet from starting.
    fn is_waiting_for_pool(&self) -> bool {
        self.opened_at.elapsed() < WAIT_FOR_POOL
    }

    fn build(&self, Draft { position, intents, rows, terms }: &Draft) -> Result<TypedTransaction, String> {
        let (to, value, input) = match (terms.purpose, intents.as_slice()) {
            (Purpose::Pay, [intent]) => (destination(&intent.action)?, intent.action.value, intent.action.data.clone()),
            (Purpose::Pay, _) => {
                let data = batch_data(intents, rows).ok_or("only transfers of one token can share a transaction")?;
                (Some(*token_batch::ADDRESS), U256::ZERO, data)
            }
            (Purpose::Cancel, _) if rows.is_empty() => (Some(self.observer.address), U256::ZERO, Bytes::new()),
            (Purpose::Cancel, _) => {
                (Some(self.observer.address), U256::ZERO, token_batch::cancel_data(rows.iter().map(|(tag, _)| *tag)))
            }
            (Purpose::Child, _) => return Err("an EVM transaction has no child".into()),
        };
        let (chain_id, nonce, gas_limit, to) = (self.observer.network.chain_id, *position, terms.units, to.into());
        let max = terms.price.max.into();
        Ok(match terms.price.tip {
            None => TxLegacy { chain_id: Some(chain_id), nonce, gas_price: max, gas_limit, to, value, input }.into(),
            Some(tip) => TypedTransaction::Eip1559(TxEip1559 {
                chain_id,
                nonce,
                gas_limit,
                max_fee_per_gas: max,
                max_priority_fee_per_gas: tip.into(),
                to,
                value,
                access_list: Default::default(),
                input,
            }),
        })
    }

    async fn send(&self, transactions: &[&Signed]) -> Vec<Answers> {
        let Sender::Own { private, .. } = &self.sender else { return Vec::new() };
        let network = &self.observer.network;
        let _sending = network.traffic.begin_send(transactions.len());
        let calls: Vec<_> = transactions.iter().map(|tx| Call::new("eth_sendRawTransaction", [&tx.bytes])).collect();
        let read = |(provider, replies): (Provider, Vec<Reply>)| Answers {
            provider: provider.name().into(),
            answers: replies
                .iter()
                .zip(transactions)
                .map(|(reply, tx)| send_answer(reply, tx.hash.to_hash()))
                .collect(),
        };
        let replies = private.as_ref().unwrap_or(&network.providers).all_in_order(&calls).await;
        network.follower.note_sent();
        let counts = |(provider, _): &(Provider, _)| private.is_some() || !network.follower.is_left_out(provider);
        let counted: Vec<bool> = replies.iter().map(counts).collect();
        let providers: Vec<Answers> = replies.into_iter().map(read).collect();
        for index in 0..transactions.len() {
            let voices = providers.iter().zip(&counted).filter(|(_, counts)| **counts);
            self.bounds.learn(&voices.filter_map(|(provider, _)| provider.answers.get(index)).collect::<Vec<_>>());
        }
        providers
    }
}

fn batch_data(intents: &[Arc<Intent>], rows: &[(Tag, u64)]) -> Option<Bytes> {
    let token = &intents.first().filter(|_| intents.len() == rows.len())?.action.to;
    let payment = |(intent, (tag, units)): (&Arc<Intent>, &(Tag, u64))| {
        Payment::of(&intent.action, *tag, *units).filter(|_| intent.action.to == *token)
    };
    let payments: Vec<Payment> = intents.iter().zip(rows).map(payment).collect::<Option<_>>()?;
    Some(token_batch::pay_data(token.parse().ok()?, &payments))
}
