//! One wallet on one EVM chain: signs, broadcasts, and reports what providers show.
//!
//! A look (`look`) takes each provider's sight of the chain (`observer`). For the slots that turn out to be spent
//! it reads receipts (`receipts`), and where those fail it searches the blocks (`search`, through `archive`).

mod archive;
mod block_time;
mod guard;
mod headers;
mod look;
mod observer;
mod outside;
mod queued;
mod receipts;
mod relay;
mod search;
mod survey;
#[cfg(test)]
mod tests;
mod witness;

use std::sync::Arc;

use alloy_consensus::{TxEip1559, TxLegacy, TypedTransaction};
use alloy_primitives::{Address, Bytes, U256};
use async_trait::async_trait;
use parking_lot::Mutex;
pub use relay::Relay;
use secrecy::SecretString;
use sendonce_chain::rpc::{Call, Provider, Providers, Reply};
use sendonce_chain::{Account, SettingsError, Wallet};
use sendonce_core::port::{
    Answers, Draft, Journaled, Look, Memo, Purpose, RelayAnswer, RelayCall, Signed, Survey, Surveyed, View,
};
use sendonce_core::rules::SlotKind;
use tokio::time::Instant;

pub(crate) use self::witness::witness;
use self::{block_time::Waits, look::CancelGas, observer::Observer, search::Trails};
use crate::Network;
use crate::network::providers_of;
use crate::node::send_answer;
use crate::signer::Signer;

/// How far a reorg is expected to move a transaction from where it was looked for.
const REORG_MARGIN_BLOCKS: u64 = 64;

#[derive(Clone)]
pub struct EvmWallet {
    network: Arc<Network>,
    address: Address,
    sender: Sender,
}

#[derive(Clone)]
enum Sender {
    /// `outlets` are the only providers that see signed bytes.
    Own {
        signer: Signer,
        outlets: Providers,
    },
    Relay(Relay),
    /// An audit, which sends nothing.
    Onlooker {
        relayed: bool,
    },
}

impl EvmWallet {
    /// Sends through `private_rpc` alone, or through the chain's providers if that is empty. Does no I/O.
    pub fn new(network: Arc<Network>, signer: Signer, private_rpc: Vec<SecretString>) -> Result<Self, SettingsError> {
        let outlets = match private_rpc.is_empty() {
            true => network.providers.clone(),
            false => {
                providers_of(network.chain_id, &private_rpc).map_err(|why| SettingsError::new("private_rpc", why))?
            }
        };
        Ok(Self { network, address: signer.address(), sender: Sender::Own { signer, outlets } })
    }

    /// `address` is the one that the relay acts for.
    pub fn relayed(network: Arc<Network>, address: Address, relay: Relay) -> Self {
        Self { network, address, sender: Sender::Relay(relay) }
    }

    fn account(&self) -> EvmAccount {
        EvmAccount {
            observer: Arc::new(Observer::new(self.network.clone(), self.address)),
            sender: self.sender.clone(),
            opened_at: Instant::now(),
            trails: Mutex::default(),
            waits: Mutex::default(),
            cancel_gas: Mutex::default(),
        }
    }
}

impl Wallet for EvmWallet {
    fn address(&self) -> String {
        format!("{:#x}", self.address)
    }

    fn slot_kind(&self) -> SlotKind {
        match &self.sender {
            Sender::Own { .. } | Sender::Onlooker { .. } => SlotKind::Sequence,
            Sender::Relay(relay) => SlotKind::Relay { key_window: relay.key_window },
        }
    }

    fn open(&self, _memos: &[Memo]) -> Result<Arc<dyn Account>, String> {
        Ok(Arc::new(self.account()))
    }
}

/// All that it remembers only saves calls, so it has no memo.
struct EvmAccount {
    observer: Arc<Observer>,
    sender: Sender,
    opened_at: Instant,
    trails: Mutex<Trails>,
    waits: Mutex<Waits>,
    cancel_gas: Mutex<CancelGas>,
}

#[async_trait]
impl Account for EvmAccount {
    async fn look(&self, look: Look) -> Option<View> {
        self.view(&look).await
    }

    async fn sign(&self, drafts: Vec<Draft>) -> Vec<Result<Signed, String>> {
        let Sender::Own { signer, .. } = &self.sender else {
            return vec![Err("a wallet with a relay signs nothing".into()); drafts.len()];
        };
        let built: Vec<_> = drafts.iter().map(|draft| self.build(draft)).collect();
        let mut signed = signer.sign(built.iter().flatten().cloned().collect()).await.into_iter();
        let mut take_signed = |_| match signed.next() {
            Some(Ok(signed)) => Ok(Signed { hash: signed.hash, bytes: signed.raw }),
            Some(Err(error)) => Err(error.to_string()),
            None => Err("the signer gave no result".into()),
        };
        built.into_iter().map(|transaction| transaction.and_then(&mut take_signed)).collect()
    }

    async fn broadcast(&self, transactions: Vec<Journaled>) -> Vec<Answers> {
        self.send(&transactions.iter().map(Journaled::signed).collect::<Vec<_>>()).await
    }

    async fn survey(&self, survey: Survey) -> Option<Surveyed> {
        survey::survey(&self.observer, &survey).await
    }

    async fn relay(&self, call: RelayCall) -> RelayAnswer {
        match (&self.sender, &call.request_id) {
            (Sender::Relay(relay), Some(request_id)) => relay.poll(request_id).await,
            (Sender::Relay(relay), None) => {
                relay.hand_over(&self.observer.network, &call.intent.action, &call.key).await
            }
            (Sender::Own { .. } | Sender::Onlooker { .. }, _) => RelayAnswer::Unknown,
        }
    }
}

impl EvmAccount {
    fn build(&self, Draft { position, intents, terms }: &Draft) -> Result<TypedTransaction, String> {
        let (to, value, input) = match (terms.purpose, intents.as_slice()) {
            (Purpose::Pay, [intent]) => {
                let action = &intent.action;
                let to = action.to.parse::<Address>().map_err(|_| format!("{:?} is not an address", action.to))?;
                (to, action.value, action.data.clone())
            }
            (Purpose::Cancel, _) => (self.observer.address, U256::ZERO, Bytes::new()),
            _ => return Err("an EVM transaction carries out one intent, or cancels".into()),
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
        let Sender::Own { outlets, .. } = &self.sender else { return Vec::new() };
        self.waits.lock().sent(self.millis());
        let calls: Vec<_> = transactions.iter().map(|tx| Call::new("eth_sendRawTransaction", [&tx.bytes])).collect();
        let read = |(provider, replies): (Provider, Vec<Reply>)| Answers {
            provider: provider.name().into(),
            answers: replies.iter().zip(transactions).map(|(reply, tx)| send_answer(reply, tx.hash)).collect(),
        };
        outlets.all_in_order(&calls).await.into_iter().map(read).collect()
    }
}
