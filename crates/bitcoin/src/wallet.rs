//! A descriptor wallet, and one run of its lane.

use std::sync::Arc;

use async_trait::async_trait;
use bdk_wallet::bitcoin::consensus::serialize;
use bdk_wallet::bitcoin::{Address, OutPoint, ScriptBuf, TxOut};
use parking_lot::Mutex;
use secrecy::SecretString;
use sendonce_chain::{Account, Problem, Wallet};
use sendonce_client::wire::CoinList;
use sendonce_core::port::{
    AccountQuery, Answers, BlocksQuery, Checkpoint, Draft, HistoryScan, HistoryScanRound, Journaled, Observation,
    Purpose, Query, Signed,
};
use sendonce_core::rules::{CoinSizes, SlotKind};

use crate::block_reader::{BlockReader, Resync};
use crate::broadcast::broadcast;
use crate::chain::BitcoinChain;
use crate::coin_list::{self, PooledOutputs};
use crate::history_scan::{self, States};
use crate::keys::{DescriptorError, Keys, Place};
use crate::node::{Halt, Node};
use crate::reader::{AccountReader, Answer, Shared};
use crate::saved_state::SavedState;
use crate::sign::{ChangeRing, sign};
use crate::state::{Cost, Known};
use crate::transaction::{native_outpoint, received, shown_txid};

/// The version, the lock time, the witness marker, and the counts of more than 252 inputs and outputs.
const OVERHEAD_VBYTES: u64 = 15;
const WPKH_INPUT_VBYTES: u64 = 68;
const TAPROOT_INPUT_VBYTES: u64 = 58;
const MAX_STANDARD_VBYTES: u64 = 100_000;
/// How often a reading starts over when the chain moves under it.
const TRIES: usize = 3;

pub struct BitcoinWallet {
    chain: Arc<BitcoinChain>,
    keys: Arc<Keys>,
    address: Address,
    pooled: PooledOutputs,
}

impl BitcoinWallet {
    /// Bounds for any wallet, for an instance that takes requests without holding the descriptor.
    pub const LARGEST_SIZES: CoinSizes = CoinSizes {
        overhead: OVERHEAD_VBYTES,
        input: WPKH_INPUT_VBYTES,
        change: 43,
        max_transaction: MAX_STANDARD_VBYTES,
        dust: 330,
    };

    /// Does no I/O.
    pub fn new(chain: Arc<BitcoinChain>, descriptor: SecretString) -> Result<Self, DescriptorError> {
        let keys = Arc::new(Keys::parse(&descriptor, chain.config.network)?);
        Ok(Self {
            chain,
            address: keys.first_address().ok_or(DescriptorError::Unreadable)?,
            keys,
            pooled: PooledOutputs::default(),
        })
    }
}

#[async_trait]
impl Wallet for BitcoinWallet {
    fn address(&self) -> String {
        self.address.to_string()
    }

    fn slot_kind(&self) -> SlotKind {
        let smallest = TxOut::minimal_non_dust(self.address.script_pubkey());
        SlotKind::Coins(CoinSizes {
            overhead: OVERHEAD_VBYTES,
            input: if self.keys.is_taproot { TAPROOT_INPUT_VBYTES } else { WPKH_INPUT_VBYTES },
            change: smallest.weight().to_vbytes_ceil(),
            max_transaction: MAX_STANDARD_VBYTES,
            dust: smallest.value.to_sat(),
        })
    }

    async fn coins(&self, checkpoints: &[Checkpoint]) -> Result<CoinList, Problem> {
        let state = SavedState::restore(checkpoints).map_err(Problem::Unavailable)?.state;
        self.keys.watch_past(state.addresses.highest);
        let listed = coin_list::list(&self.chain, &self.keys, state, &self.pooled).await;
        listed.map_err(|_| Problem::Unavailable("no Bitcoin node has answered".into()))
    }

    fn open(&self, checkpoints: &[Checkpoint]) -> Result<Arc<dyn Account>, String> {
        let opened = Arc::new(SavedState::restore(checkpoints)?);
        self.keys.watch_past(opened.state.addresses.highest);
        let descriptor = self.keys.fingerprint();
        let blocks = BlockReader {
            chain: self.chain.clone(),
            keys: self.keys.clone(),
            state: opened.state.clone(),
            undone: None,
            dropped: None,
            resync: (opened.descriptor != Some(descriptor)).then_some(Resync::Due),
            shown_height: opened.state.height(),
        };
        let reader = AccountReader::new(blocks, descriptor);
        Ok(Arc::new(BitcoinAccount {
            chain: self.chain.clone(),
            keys: self.keys.clone(),
            reader: reader.into(),
            shared: Shared { saved_state: opened.clone().into(), signed: Mutex::default(), dropped: Mutex::default() },
            opened,
            last_change: Mutex::default(),
            last_complaint: Mutex::default(),
        }))
    }
}

struct BitcoinAccount {
    chain: Arc<BitcoinChain>,
    keys: Arc<Keys>,
    reader: tokio::sync::Mutex<AccountReader>,
    shared: Shared,
    opened: Arc<SavedState>,
    last_change: Mutex<ChangeRing>,
    last_complaint: Mutex<String>,
}

impl BitcoinAccount {
    async fn sign_one(&self, draft: Draft) -> Result<Signed, String> {
        let saved_state = self.shared.saved_state();
        let inputs: Vec<_> = draft.terms.inputs.iter().map(|coin| native_outpoint(coin.outpoint)).collect();
        let mut spent = Vec::new();
        for input in &inputs {
            spent.push(match saved_state.state.coins.get(input) {
                Some(held) => held.output.clone(),
                None => self.pooled_output(*input).await.ok_or(format!("{input} is not a coin of the wallet"))?,
            });
        }
        let change = draft.terms.change.iter().map(|_| self.change_script(&saved_state)).collect::<Option<_>>();
        let change = change.ok_or("a change address cannot be derived")?;
        let slot = (draft.terms.purpose != Purpose::Child).then_some(draft.position);
        let (keys, fee) = (self.keys.clone(), draft.terms.fee);
        let signing = tokio::task::spawn_blocking(move || sign(&keys, &draft, spent, change));
        let tx = signing.await.map_err(|_| "signing was cut short")??;
        let txid = tx.compute_txid();
        if let (Some(_), Some(&anchor)) = (slot, inputs.first()) {
            self.shared.signed.lock().push((txid, Known { anchor, slot, cost: Some(Cost::of(&tx, fee)) }));
        }
        Ok(Signed { hash: shown_txid(txid), bytes: serialize(&tx).into() })
    }

    /// The change that a child spends. A child is of no use unless some node holds its parent.
    async fn pooled_output(&self, outpoint: OutPoint) -> Option<TxOut> {
        for provider in self.chain.providers.best() {
            let parents = Node(provider).pooled_transactions(&[outpoint.txid]).await.unwrap_or_default();
            let mut outputs = parents.iter().flat_map(|parent| received(parent, &self.keys));
            if let Some((_, output)) = outputs.find(|(made, _)| *made == outpoint) {
                return Some(output.clone());
            }
        }
        None
    }

    fn change_script(&self, saved_state: &SavedState) -> Option<ScriptBuf> {
        let index = self.last_change.lock().next(saved_state.state.addresses.change);
        self.keys.script(Place { branch: self.keys.change_branch(), index })
    }

    async fn read_account(&self, query: &AccountQuery) -> Vec<Observation> {
        let mut reader = self.reader.lock().await;
        for tries_left in (0..TRIES).rev() {
            match reader.read(query, &self.shared, tries_left == 0).await {
                Ok(Answer { observations, trouble }) => {
                    match trouble {
                        Some(halt) => self.complain(&halt),
                        None => self.last_complaint.lock().clear(),
                    }
                    return observations;
                }
                Err(Halt::Moved) if tries_left > 0 => tokio::time::sleep(self.chain.headers.follower.head_life()).await,
                Err(halt) => {
                    self.complain(&halt);
                    break;
                }
            }
        }
        Vec::new()
    }

    async fn read_blocks(&self, query: &BlocksQuery) -> Vec<Observation> {
        let mut tips = self.chain.headers.tips(query).await;
        if let Some(dropped) = &*self.shared.dropped.lock() {
            for tip in &mut tips {
                dropped.mark(tip);
            }
        }
        if tips.is_empty() { Vec::new() } else { vec![Observation::Blocks(tips)] }
    }

    /// Logs each reason once, since a query that fails is soon asked again.
    fn complain(&self, halt: &Halt) {
        let reason = halt.to_string();
        if std::mem::replace(&mut *self.last_complaint.lock(), reason.clone()) != reason {
            tracing::warn!(chain = self.chain.config.info.listing.id, reason, "the wallet has no view of the chain");
        }
    }
}

#[async_trait]
impl Account for BitcoinAccount {
    async fn ask(&self, query: Query) -> Vec<Observation> {
        match query {
            Query::Account(query) => self.read_account(&query).await,
            Query::Blocks(query) => self.read_blocks(&query).await,
            Query::Fees => match self.chain.quote().await {
                Ok((height, market)) => vec![Observation::Fees { height, market }],
                Err(_) => Vec::new(),
            },
            // A lane whose slots are coins learns the first four from the account, and Bitcoin has no guards.
            Query::OutsideUse { .. }
            | Query::CancelUnits
            | Query::Balance { .. }
            | Query::Spenders(_)
            | Query::Matches(_)
            | Query::Guards(_) => Vec::new(),
        }
    }

    async fn sign(&self, drafts: Vec<Draft>) -> Vec<Result<Signed, String>> {
        let mut signed = Vec::new();
        for draft in drafts {
            signed.push(self.sign_one(draft).await);
        }
        signed
    }

    async fn broadcast(&self, transactions: Vec<Journaled>) -> Vec<Answers> {
        broadcast(&self.chain.providers, &transactions.iter().map(Journaled::signed).collect::<Vec<_>>()).await
    }

    async fn history_scan(&self, history_scan: HistoryScan) -> Option<HistoryScanRound> {
        let saved_state = self.shared.saved_state();
        let states = States { opened: &self.opened.state, now: &saved_state.state };
        history_scan::history_scan(&self.chain, &self.keys, states, &history_scan)
            .await
            .inspect_err(|halt| self.complain(halt))
            .ok()
    }
}
