//! The adapter against a real regtest node, driven as a lane would drive it.
//!
//! These are inside the crate because only a journal's commit can make what `Account::broadcast` takes.

mod input;
mod outside;
mod paying;
mod providers;
mod reorgs;
mod restarts;

use std::sync::Arc;

use bdk_wallet::bitcoin::consensus::deserialize;
use bdk_wallet::bitcoin::secp256k1::rand::random;
use bdk_wallet::bitcoin::{Address, BlockHash, Network, PrivateKey, ScriptBuf, Transaction};
use secrecy::{ExposeSecret, SecretString};
use sendonce_chain::{Account, Chain, Problem, Request, Wallet, Work};
use sendonce_client::wire::TransferRequest;
use sendonce_core::port::{
    Answer, Coin, Draft, Finding, Look, Memo, Price, Purpose, Signed, Spend, Survey, Surveyed, Terms, View, Watched,
};
use sendonce_core::{Action, Intent, LaneId};
use sendonce_testkit::{PATIENCE, Regtest, bitcoin_recipient};
use serde_json::json;

use crate::keys::{Keys, Place};
use crate::transaction::{shown_outpoint, txid};
use crate::{BitcoinChain, BitcoinSettings, BitcoinWallet, generate_descriptor};

const COIN: u64 = 10_000_000;
const PAYMENT: u64 = 100_000;
const FEE: u64 = 10_000;

fn settings(network: &str, urls: &[&str]) -> BitcoinSettings {
    let rpc = urls.iter().map(|url| SecretString::from(*url)).collect();
    BitcoinSettings { name: "btc".into(), network: network.into(), rpc, confirmations: Some(2), ..Default::default() }
}

/// Litecoin's node has other limits for dust unless it is told Bitcoin's.
async fn node() -> Arc<Regtest> {
    Arc::new(Regtest::with_args(&["-dustrelayfee=0.00003", "-minrelaytxfee=0.00001"]).await)
}

fn one_key(kind: &str) -> String {
    format!("{kind}({})", PrivateKey::from_slice(&random::<[u8; 32]>(), Network::Regtest).unwrap())
}

fn two_branches(kind: &str) -> String {
    generate_descriptor("regtest").unwrap().expose_secret().replacen("wpkh", kind, 1)
}

fn one_branch(kind: &str) -> String {
    two_branches(kind).replace("<0;1>", "0")
}

fn transfer(to: &str, amount: &str) -> TransferRequest {
    TransferRequest { recipient_address: to.into(), amount: amount.into(), ..Default::default() }
}

async fn action(chain: &Arc<BitcoinChain>, request: TransferRequest) -> Result<Action, Problem> {
    match chain.clone().parse(&Request::Transfer(Box::new(request)), None)?.resolve("").await? {
        Work::Write(action) => Ok(*action),
        Work::Read { .. } => panic!("a transfer is a write"),
    }
}

fn decoded(signed: &Signed) -> Transaction {
    deserialize(&signed.bytes).unwrap()
}

/// A wallet with what its lane would keep: the memos, and the slots that it watches.
struct Rig {
    node: Arc<Regtest>,
    descriptor: String,
    chain: Arc<BitcoinChain>,
    wallet: BitcoinWallet,
    account: Arc<dyn Account>,
    memos: Vec<Memo>,
    watched: Vec<Watched>,
}

impl Rig {
    fn through(node: &Arc<Regtest>, urls: &[&str], descriptor: &str) -> Self {
        let chain = BitcoinChain::new(settings("regtest", urls)).unwrap();
        let wallet = BitcoinWallet::new(chain.clone(), descriptor.into()).unwrap();
        let account = wallet.open(&[]).unwrap();
        Self {
            node: node.clone(),
            descriptor: descriptor.into(),
            chain,
            wallet,
            account,
            memos: vec![],
            watched: vec![],
        }
    }

    fn new(node: &Arc<Regtest>, descriptor: &str) -> Self {
        Self::through(node, &[node.url()], descriptor)
    }

    /// A wallet of one key, that has seen its coins at confirmed depth.
    async fn funded<const N: usize>() -> (Self, [Coin; N]) {
        let mut rig = Self::new(&node().await, &one_key("wpkh"));
        let coins = rig.fund().await;
        (rig, coins)
    }

    async fn fund<const N: usize>(&mut self) -> [Coin; N] {
        let mut coins = Vec::new();
        for _ in 0..N {
            coins.push(self.deposit(0).await);
        }
        self.node.mine(1).await;
        assert!(!self.look().await.sent_outside);
        coins.try_into().unwrap()
    }

    fn script(&self, index: u32) -> ScriptBuf {
        let keys = Keys::parse(&self.descriptor.as_str().into(), Network::Regtest).unwrap();
        keys.script(Place { branch: 0, index }).unwrap()
    }

    async fn deposit(&self, index: u32) -> Coin {
        Coin { outpoint: shown_outpoint(self.node.fund(&self.script(index), COIN).await), value: COIN }
    }

    /// The same keys in someone else's hands, or under a journal that is later lost.
    async fn twin(&self) -> Self {
        let mut twin = Self::new(&self.node, &self.descriptor);
        twin.look().await;
        twin
    }

    fn restart(&mut self) {
        self.wallet = BitcoinWallet::new(self.chain.clone(), self.descriptor.as_str().into()).unwrap();
        self.account = self.wallet.open(&self.memos).unwrap();
    }

    async fn try_look(&mut self) -> Option<View> {
        let view = self.account.look(Look { watched: self.watched.clone(), ..Look::default() }).await?;
        if let Some(memo) = &view.memo {
            self.memos.push(serde_json::from_str(&json!(memo).to_string()).unwrap());
        }
        Some(view)
    }

    async fn look(&mut self) -> View {
        let looking = async {
            loop {
                match self.try_look().await {
                    Some(view) => return view,
                    None => tokio::time::sleep(std::time::Duration::from_millis(50)).await,
                }
            }
        };
        tokio::time::timeout(PATIENCE, looking).await.expect("a view")
    }

    async fn intent(&self, to: &Address) -> Arc<Intent> {
        Arc::new(Intent {
            id: Default::default(),
            org: String::new(),
            key: None,
            fingerprint: Default::default(),
            wallet: String::new(),
            lane: LaneId { chain: String::new(), address: String::new() },
            action: action(&self.chain, transfer(&to.to_string(), "0.001")).await.unwrap(),
            permission: Default::default(),
            observed: Default::default(),
            created_at: 0,
            expires_at: None,
            reference: None,
            after: None,
            retry_of: None,
        })
    }

    /// Whatever the payments and the fee leave goes to one change output.
    async fn draft(&self, purpose: Purpose, inputs: &[Coin], to: &[Address], fee: u64) -> Draft {
        let mut intents = Vec::new();
        for to in to {
            intents.push(self.intent(to).await);
        }
        let paid = if purpose == Purpose::Pay { PAYMENT * to.len() as u64 } else { 0 };
        let change = vec![inputs.iter().map(|coin| coin.value).sum::<u64>() - paid - fee];
        let terms = Terms { purpose, price: Price::default(), units: 0, inputs: inputs.into(), change, fee };
        let slot = self.watched.iter().position(|slot| slot.inputs[0] == inputs[0].outpoint);
        Draft { position: slot.unwrap_or(self.watched.len()) as u64, intents, terms }
    }

    /// Signs it, and watches it as a lane would.
    async fn sign(&mut self, draft: Draft) -> Signed {
        let signed = self.account.sign(vec![draft.clone()]).await.remove(0).unwrap();
        if draft.terms.purpose != Purpose::Child {
            let Draft { position, intents, terms } = draft;
            if position == self.watched.len() as u64 {
                let (attempts, inputs) = Default::default();
                self.watched.push(Watched { position, intents, attempts, inputs, bound_at: 0, free_at: 0 });
            }
            let slot = &mut self.watched[position as usize];
            slot.attempts.push((signed.hash, terms.purpose));
            slot.inputs = terms.inputs.iter().map(|coin| coin.outpoint).collect();
        }
        signed
    }

    async fn offer(&self, signed: &Signed) -> Answer {
        crate::broadcast::broadcast(self.chain.providers(), &[signed]).await.remove(0).answers.remove(0)
    }

    async fn send(&mut self, draft: Draft) -> Signed {
        let signed = self.sign(draft).await;
        assert_eq!(self.offer(&signed).await, Answer::Accepted);
        signed
    }

    async fn pay(&mut self, inputs: &[Coin], recipient: usize, fee: u64) -> Signed {
        self.send(self.draft(Purpose::Pay, inputs, &[bitcoin_recipient(recipient)], fee).await).await
    }

    async fn survey(&self, since_height: u64) -> Surveyed {
        self.account.survey(Survey { positions: None, since_height }).await.unwrap()
    }

    /// How many payments the UTXO set holds for a recipient.
    async fn payments_to(&self, recipient: usize) -> usize {
        self.node.utxos(&bitcoin_recipient(recipient).script_pubkey()).await.len()
    }

    async fn block_of(&self, coin: &Coin) -> BlockHash {
        let depth = self.node.rpc("gettxout", json!([txid(coin.outpoint.tx), coin.outpoint.index, false])).await;
        let height = self.node.height().await + 1 - depth["confirmations"].as_u64().unwrap();
        serde_json::from_value(self.node.rpc("getblockhash", json!([height])).await).unwrap()
    }
}

fn change_of(signed: &Signed) -> Coin {
    let outputs = decoded(signed).output;
    let outpoint = sendonce_core::port::Outpoint { tx: signed.hash, index: outputs.len() as u32 - 1 };
    Coin { outpoint, value: outputs.last().unwrap().value.to_sat() }
}

fn coins(view: &View) -> Vec<Coin> {
    view.coins.iter().map(|held| held.coin).collect()
}

fn usable(view: &View) -> Vec<Coin> {
    view.coins.iter().filter(|held| held.usable).map(|held| held.coin).collect()
}

/// The view's one spend, whose block its first provider must show as canonical.
fn only_spend(view: &View) -> &Spend {
    let [(_, spend)] = &view.spends[..] else { panic!("not one spend: {:?}", view.spends) };
    assert_eq!(view.sights[0].hashes[&spend.block.height], spend.block.hash);
    spend
}

fn assert_receipt(view: &View, signed: &Signed, fee: u64) {
    let spend = only_spend(view);
    let Finding::Receipt(receipt) = &spend.finding else { panic!("no receipt: {spend:?}") };
    let vbytes = decoded(signed).vsize() as u64;
    assert_eq!((spend.tx, receipt.fee.to::<u64>(), receipt.units), (signed.hash, fee, vbytes));
    assert_eq!(receipt.price, fee * 1_000 / vbytes);
}
