//! A descriptor wallet, and one run of its lane.

use std::sync::Arc;

use async_trait::async_trait;
use bdk_wallet::bitcoin::consensus::serialize;
use bdk_wallet::bitcoin::{Address, OutPoint, ScriptBuf, TxOut, Txid};
use parking_lot::Mutex;
use secrecy::SecretString;
use sendonce_chain::{Account, Wallet};
use sendonce_core::port::{Answers, Draft, Journaled, Look, Memo, Purpose, Signed, Survey, Surveyed, View};
use sendonce_core::rules::{CoinSizes, SlotKind};

use crate::broadcast::broadcast;
use crate::chain::BitcoinChain;
use crate::follow::Follower;
use crate::keys::{DescriptorError, Keys, Place};
use crate::look::Looker;
use crate::memo::Recorded;
use crate::node::{Halt, Node};
use crate::resync::Resync;
use crate::sign::{ChangeRing, sign};
use crate::state::{Cost, Known};
use crate::survey::Surveyor;
use crate::transaction::{native_outpoint, received, shown};

/// The version, the lock time, the witness marker, and the counts of more than 252 inputs and outputs.
const OVERHEAD_VBYTES: u64 = 15;
const WPKH_INPUT_VBYTES: u64 = 68;
const TAPROOT_INPUT_VBYTES: u64 = 58;
const MAX_STANDARD_VBYTES: u64 = 100_000;
/// How often a look starts over when the chain moves under it.
const LOOK_TRIES: usize = 3;

pub struct BitcoinWallet {
    chain: Arc<BitcoinChain>,
    keys: Arc<Keys>,
    address: Address,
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
        Ok(Self { chain, address: keys.first_address().ok_or(DescriptorError::Unreadable)?, keys })
    }
}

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

    fn open(&self, memos: &[Memo]) -> Result<Arc<dyn Account>, String> {
        let opened = Arc::new(Recorded::restore(memos)?);
        self.keys.watch_past(opened.state.addresses.highest);
        let descriptor = self.keys.fingerprint();
        let follower = Follower {
            chain: self.chain.clone(),
            keys: self.keys.clone(),
            state: opened.state.clone(),
            undone_height: 0,
            resync: (opened.descriptor != Some(descriptor)).then_some(Resync::Due),
            shown_height: opened.state.height(),
            sent_outside: false,
        };
        let looker = Looker { follower, pool: Default::default(), untraced: Default::default(), descriptor };
        Ok(Arc::new(BitcoinAccount {
            chain: self.chain.clone(),
            keys: self.keys.clone(),
            looker: looker.into(),
            shared: Shared { recorded: opened.clone().into(), signed: Mutex::default() },
            opened,
            last_change: Mutex::default(),
            last_complaint: Mutex::default(),
        }))
    }
}

/// What passes between looking and the other calls, which must not wait for a look to end.
pub struct Shared {
    /// It has every coin that a view has shown.
    pub recorded: Mutex<Arc<Recorded>>,
    /// Attempts that no look has taken note of yet.
    pub signed: Mutex<Vec<(Txid, Known)>>,
}

impl Shared {
    pub fn recorded(&self) -> Arc<Recorded> {
        self.recorded.lock().clone()
    }
}

struct BitcoinAccount {
    chain: Arc<BitcoinChain>,
    keys: Arc<Keys>,
    looker: tokio::sync::Mutex<Looker>,
    shared: Shared,
    opened: Arc<Recorded>,
    last_change: Mutex<ChangeRing>,
    last_complaint: Mutex<String>,
}

impl BitcoinAccount {
    async fn sign_one(&self, draft: Draft) -> Result<Signed, String> {
        let recorded = self.shared.recorded();
        let inputs: Vec<_> = draft.terms.inputs.iter().map(|coin| native_outpoint(coin.outpoint)).collect();
        let mut spent = Vec::new();
        for input in &inputs {
            spent.push(match recorded.state.coins.get(input) {
                Some(held) => held.output.clone(),
                None => self.pooled_output(*input).await.ok_or(format!("{input} is not a coin of the wallet"))?,
            });
        }
        let change = draft.terms.change.iter().map(|_| self.change_script(&recorded)).collect::<Option<_>>();
        let change = change.ok_or("a change address cannot be derived")?;
        let slot = (draft.terms.purpose != Purpose::Child).then_some(draft.position);
        let (keys, fee) = (self.keys.clone(), draft.terms.fee);
        let signing = tokio::task::spawn_blocking(move || sign(&keys, &draft, spent, change));
        let tx = signing.await.map_err(|_| "signing was cut short")??;
        let txid = tx.compute_txid();
        if let (Some(_), Some(&anchor)) = (slot, inputs.first()) {
            self.shared.signed.lock().push((txid, Known { anchor, slot, cost: Some(Cost::of(&tx, fee)) }));
        }
        Ok(Signed { hash: shown(txid), bytes: serialize(&tx).into() })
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

    fn change_script(&self, recorded: &Recorded) -> Option<ScriptBuf> {
        let index = self.last_change.lock().next(recorded.state.addresses.change);
        self.keys.script(Place { branch: self.keys.change_branch(), index })
    }

    /// Logs each reason once, since looks come every few seconds.
    fn complain(&self, halt: &Halt) {
        let reason = halt.to_string();
        if std::mem::replace(&mut *self.last_complaint.lock(), reason.clone()) != reason {
            tracing::warn!(chain = self.chain.config.info.listing.id, reason, "the wallet has no view of the chain");
        }
    }
}

#[async_trait]
impl Account for BitcoinAccount {
    async fn look(&self, look: Look) -> Option<View> {
        let mut looker = self.looker.lock().await;
        let mut seen = Err(Halt::Moved);
        for _ in 0..LOOK_TRIES {
            if matches!(seen, Err(Halt::Moved)) {
                seen = looker.look(&look, &self.shared).await;
            }
        }
        seen.inspect(|_| self.last_complaint.lock().clear()).inspect_err(|halt| self.complain(halt)).ok()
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

    async fn survey(&self, survey: Survey) -> Option<Surveyed> {
        let recorded = self.shared.recorded();
        let surveyor = Surveyor::new(&self.keys, [&self.opened.state, &recorded.state]);
        surveyor.survey(&self.chain, survey.since_height).await.inspect_err(|halt| self.complain(halt)).ok()
    }
}
