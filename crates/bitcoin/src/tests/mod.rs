//! The adapter against a real regtest node, driven as a lane would drive it.
//!
//! These are inside the crate because only a journal's commit can make what `Account::broadcast` takes.

mod agreement;
mod history_scans;
mod input;
mod outside;
mod paying;
mod providers;
mod reorgs;
mod restarts;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use bdk_wallet::bitcoin::consensus::deserialize;
use bdk_wallet::bitcoin::secp256k1::rand::random;
use bdk_wallet::bitcoin::{Address, BlockHash, Network, PrivateKey, ScriptBuf, Transaction};
use secrecy::{ExposeSecret, SecretString};
use sendonce_chain::{Account, Chain, Problem, Request, Wallet, Work};
use sendonce_client::wire::TransferRequest;
use sendonce_core::port::{
    AccountQuery, Answer, BlocksQuery, Checkpoint, Coin, Draft, Finding, HistoryScan, HistoryScanEnd, HistoryScanRound,
    Loss, Observation, OutsideTx, Price, ProviderTip, Purpose, Query, Signed, SlotStates, Spend, Terms, TxId, Vouch,
    WalletCoin, Watched,
};
use sendonce_core::{Action, Intent, LaneId, NATIVE, Position};
use sendonce_testkit::{PATIENCE, Proxy, Regtest, bitcoin_recipient};
use serde_json::json;

use crate::keys::{Keys, Place};
use crate::transaction::{shown_outpoint, txid};
use crate::{BitcoinChain, BitcoinSettings, BitcoinWallet, generate_descriptor};

const COIN: u64 = 10_000_000;
const PAYMENT: u64 = 100_000;
const FEE: u64 = 10_000;
/// The follower uses a head again for this long, and a test must see the block that it has just mined.
const HEAD_LIFE: Duration = Duration::from_millis(50);

fn settings(network: &str, urls: &[&str]) -> BitcoinSettings {
    let rpc = urls.iter().map(|url| SecretString::from(*url)).collect();
    BitcoinSettings { name: "btc".into(), network: network.into(), rpc, confirmations: Some(2), ..Default::default() }
}

/// Litecoin's node has other limits for dust unless it is told Bitcoin's.
async fn node() -> Arc<Regtest> {
    Arc::new(Regtest::with_args(&["-dustrelayfee=0.00003", "-minrelaytxfee=0.00001"]).await)
}

/// Another node with the same chain, which has to be longer than a new node's.
async fn copy_of(original: &Regtest) -> Arc<Regtest> {
    let copy = node().await;
    copy.copy_blocks(original).await;
    copy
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

/// A whole answer about the account.
struct Shown {
    checkpoint: Option<Checkpoint>,
    height: u64,
    vouch: Vouch,
    coins: Vec<WalletCoin>,
    pooled: BTreeMap<Position, TxId>,
    spent_unread: BTreeSet<Position>,
    sent_outside: bool,
    spends: Vec<(Position, Spend)>,
    losses: Vec<Loss>,
    tips: Vec<ProviderTip>,
    balance: u64,
}

impl Shown {
    /// None unless it has every part, in the order in which a lane must take them.
    fn of(observations: &[Observation]) -> Option<Self> {
        let (checkpoint, rest) = match observations {
            [Observation::Checkpoint(checkpoint), rest @ ..] => (Some(checkpoint.clone()), rest),
            rest => (None, rest),
        };
        let [Observation::Account(account), Observation::Spends(spends), Observation::Balance { asset, amount }] = rest
        else {
            return None;
        };
        let (SlotStates::Coins(set), spends) = (account.slots.clone(), spends.clone()) else { panic!("{account:?}") };
        assert_eq!(asset, NATIVE);
        Some(Self {
            checkpoint,
            height: account.height,
            vouch: account.vouch,
            coins: set.coins,
            pooled: set.pooled,
            spent_unread: set.spent_unread,
            sent_outside: set.sent_outside,
            spends: spends.found,
            losses: spends.losses,
            tips: spends.tips,
            balance: amount.to(),
        })
    }
}

/// What all the rounds of a history scan found.
struct Findings {
    transactions: Vec<OutsideTx>,
    gap: Option<String>,
}

async fn proxied(descriptor: &str) -> (Rig, Proxy) {
    let node = node().await;
    let proxy = Proxy::start(node.url()).await;
    (Rig::through(&node, &[proxy.url()], descriptor), proxy)
}

/// A wallet with what its lane would keep: the checkpoints, and the slots that it watches.
struct Rig {
    node: Arc<Regtest>,
    descriptor: String,
    chain: Arc<BitcoinChain>,
    wallet: BitcoinWallet,
    account: Arc<dyn Account>,
    checkpoints: Vec<Checkpoint>,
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
            checkpoints: vec![],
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
        assert!(!self.read().await.sent_outside);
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
        twin.read().await;
        twin
    }

    fn restart(&mut self) {
        self.wallet = BitcoinWallet::new(self.chain.clone(), self.descriptor.as_str().into()).unwrap();
        self.account = self.wallet.open(&self.checkpoints).unwrap();
    }

    /// Asks about the account, and journals the checkpoint.
    async fn ask(&mut self, comparing: bool) -> Vec<Observation> {
        tokio::time::sleep(HEAD_LIFE).await;
        let query = AccountQuery { comparing, now: 0, watched: self.watched.clone() };
        let observations = self.account.ask(Query::Account(query)).await;
        if let Some(Observation::Checkpoint(checkpoint)) = observations.first() {
            self.checkpoints.push(serde_json::from_str(&json!(checkpoint).to_string()).unwrap());
        }
        observations
    }

    async fn try_read(&mut self) -> Option<Shown> {
        Shown::of(&self.ask(false).await)
    }

    async fn tips(&self, heights: &[u64]) -> Vec<ProviderTip> {
        tokio::time::sleep(HEAD_LIFE).await;
        let query = BlocksQuery { heights: heights.into(), head: true, ..BlocksQuery::default() };
        match self.account.ask(Query::Blocks(query)).await.pop() {
            Some(Observation::Blocks(tips)) => tips,
            _ => Vec::new(),
        }
    }

    async fn read(&mut self) -> Shown {
        let reading = async {
            loop {
                if let Some(seen) = self.try_read().await {
                    return seen;
                }
            }
        };
        tokio::time::timeout(PATIENCE, reading).await.expect("a whole answer")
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
            metadata: Default::default(),
            after: None,
            retry_of: None,
            original_key: None,
            needs_approval: false,
            counts_from_acceptance: false,
            line: None,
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
        Draft { position: slot.unwrap_or(self.watched.len()) as u64, intents, terms, rows: Vec::new() }
    }

    /// Signs it, and watches it as a lane would.
    async fn sign(&mut self, draft: Draft) -> Signed {
        let signed = self.account.sign(vec![draft.clone()]).await.remove(0).unwrap();
        if draft.terms.purpose != Purpose::Child {
            let Draft { position, intents, terms, .. } = draft;
            if position == self.watched.len() as u64 {
                let (attempts, inputs) = Default::default();
                self.watched.push(Watched {
                    position,
                    intents,
                    attempts,
                    inputs,
                    bound_at: 0,
                    free_at: 0,
                    looks_spent: false,
                    places: Default::default(),
                });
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

    /// One round. It leaves in `history_scan` what the journal would hold.
    async fn history_scan_round(&self, history_scan: &mut HistoryScan) -> Option<HistoryScanRound> {
        tokio::time::sleep(HEAD_LIFE).await;
        let round = self.account.history_scan(history_scan.clone()).await?;
        if let HistoryScanEnd::Unfinished(progress) = &round.end {
            history_scan.progress = Some(serde_json::from_str(&json!(progress).to_string()).unwrap());
        }
        Some(round)
    }

    async fn finish_history_scan(&self, mut history_scan: HistoryScan) -> Findings {
        let mut transactions = Vec::new();
        loop {
            let round = self.history_scan_round(&mut history_scan).await.unwrap();
            transactions.extend(round.transactions);
            if let HistoryScanEnd::Finished { gap } = round.end {
                return Findings { transactions, gap };
            }
        }
    }

    async fn history_scan(&self, since_height: u64) -> Findings {
        self.finish_history_scan(HistoryScan::new(None, since_height)).await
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

fn coins(seen: &Shown) -> Vec<Coin> {
    seen.coins.iter().map(|held| held.coin).collect()
}

fn usable(seen: &Shown) -> Vec<Coin> {
    seen.coins.iter().filter(|held| held.usable).map(|held| held.coin).collect()
}

/// The answer's one spend, whose block its first provider must show as canonical.
fn only_spend(seen: &Shown) -> &Spend {
    let [(_, spend)] = &seen.spends[..] else { panic!("not one spend: {:?}", seen.spends) };
    assert_eq!(seen.tips[0].hashes[&spend.block.height], spend.block.hash);
    spend
}

fn assert_receipt(seen: &Shown, signed: &Signed, fee: u64) {
    let spend = only_spend(seen);
    let Finding::Receipt(receipt) = &spend.finding else { panic!("no receipt: {spend:?}") };
    let vbytes = decoded(signed).vsize() as u64;
    assert_eq!((spend.tx, receipt.fee.to::<u64>(), receipt.units), (signed.hash, fee, vbytes));
    assert_eq!(receipt.price, fee * 1_000 / vbytes);
}
