//! Bitcoin, on a real regtest node. Every payment is judged by the UTXO set.

mod batches;
mod books;
mod console;
mod fees;
mod input;
mod journals;
mod mempool;
mod nodes;
mod reorgs;
mod retries;
mod wallets;

use std::collections::BTreeSet;
use std::ops::Range;

use bdk_wallet::bitcoin::absolute::LockTime;
use bdk_wallet::bitcoin::consensus::encode::{deserialize_hex, serialize_hex};
use bdk_wallet::bitcoin::secp256k1::Secp256k1;
use bdk_wallet::bitcoin::sighash::SighashCache;
use bdk_wallet::bitcoin::transaction::Version;
use bdk_wallet::bitcoin::{
    Amount, EcdsaSighashType, OutPoint, Script, ScriptBuf, Transaction, TxIn, TxOut, Txid, Witness, ecdsa,
};
use sendonce_testkit::{Action, Answer, BitcoinWallet, Proxy, Regtest, Server, Utxo, bitcoin_recipient, eventually};
use serde_json::{Value, json};

use crate::permissions::{Key, assert_refused_by, decide, resolve};
use crate::rig::{AMOUNT, TRANSFER, key, server, with};

/// [`AMOUNT`] in satoshis.
const SATS: u64 = 100_000;
const COIN: u64 = 100_000_000;
/// With the cap at the floor nothing is ever bumped, so a payment keeps its txid however slow the machine is.
const NO_BUMPS: &str = "chains.btc.max_fee_sat_vb = 1";

/// Litecoin's node has other limits for dust and fees unless it is told Bitcoin's.
async fn node() -> Regtest {
    Regtest::with_args(&["-dustrelayfee=0.00003", "-minrelaytxfee=0.00001"]).await
}

/// A server that pays from a wallet of one key, through a proxy that can be made to misbehave.
struct Rig {
    server: Server,
    proxy: Proxy,
    node: Regtest,
    wallet: BitcoinWallet,
    coins: Vec<Utxo>,
}

impl Rig {
    /// The wallet holds coins of these sizes, at a depth of two or more, before the server first starts.
    async fn with(sizes: &[u64], config: &str) -> Self {
        let (node, wallet, mut coins) = (node().await, BitcoinWallet::random(), Vec::new());
        for sats in sizes {
            coins.push(Utxo { outpoint: node.fund(&wallet.script, *sats).await, sats: *sats });
        }
        node.mine(1).await;
        let proxy = Proxy::start(node.url()).await;
        let server = server().bitcoin(proxy.url(), &wallet.descriptor).config(config).start().await;
        Self { server, proxy, node, wallet, coins }
    }

    async fn pay(&self, index: usize) -> String {
        self.server.pay_until_accepted(&key(index), bitcoin_recipient(index), AMOUNT).await
    }

    /// Mines until the execution is in this state.
    async fn mine_until(&self, id: &str, state: &str) -> Value {
        self.mine_until_it(id, |status| status["state"] == state).await
    }

    async fn mine_until_it(&self, id: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        mine_until(&self.node, &self.server, id, wanted).await
    }

    /// Accepts `work` while nothing is bound, so that it all shares one batch.
    async fn in_one_batch<T>(&self, work: impl Future<Output = T>) -> T {
        self.restart_with("chains.btc.batch_interval = '1h'").await;
        let accepted = work.await;
        self.restart_with("chains.btc.batch_interval = '0s'").await;
        accepted
    }

    async fn restart_with(&self, config: &str) {
        self.server.reconfigure(config);
        self.server.restart().await;
    }

    /// Another node with the same chain, which gets no further block by itself.
    async fn second_node(&self) -> Regtest {
        let copy = node().await;
        copy.copy_blocks(&self.node).await;
        copy
    }

    fn use_nodes(&self, urls: &[&str]) {
        self.server.reconfigure(&format!("chains.btc.rpc = {urls:?}"));
    }

    fn refuse_sends(&self) {
        self.proxy.on_send(|_| Action::Answer(Answer::Error(-1, "the node is busy".into())));
    }

    /// Each different transaction that has been offered to the node, oldest first.
    fn offered(&self) -> Vec<Transaction> {
        let (mut raw, mut seen) = (self.proxy.raw_transactions(), BTreeSet::new());
        raw.retain(|hex| seen.insert(hex.clone()));
        raw.iter().map(|hex| deserialize_hex(hex).unwrap()).collect()
    }

    /// Waits until a transaction that has been offered, and that `wanted` picks, is in the mempool.
    async fn pooled(&self, wanted: impl Fn(&Transaction) -> bool) -> Transaction {
        let find = async || {
            let pool = self.node.mempool().await;
            self.offered().into_iter().find(|tx| pool.contains(&tx.compute_txid()) && wanted(tx))
        };
        let found = std::cell::OnceCell::new();
        eventually("a transaction in the mempool", async || find().await.is_some_and(|tx| found.set(tx).is_ok())).await;
        found.into_inner().unwrap()
    }

    async fn wallet_info(&self) -> Value {
        self.server.get("/api/wallets").await.expect_status(200)["wallets"][0].take()
    }

    /// Besides the UTXO set, this checks that no two versions of a payment could both have been mined.
    async fn assert_paid_once(&self, recipients: Range<usize>) {
        assert_outputs(&self.node, recipients.clone(), &[SATS]).await;
        let offered = self.offered();
        for index in recipients {
            let script = script(index);
            let versions: Vec<_> = offered.iter().filter(|tx| pays(tx, &script)).map(inputs).collect();
            let keeps_inputs = versions.windows(2).all(|pair| !pair[0].is_disjoint(&pair[1]));
            let pinned = versions[0].iter().any(|coin| versions.iter().all(|version| version.contains(coin)));
            assert!(keeps_inputs && pinned, "the versions of payment {index} share no input: {versions:?}");
        }
    }
}

async fn mine_until(node: &Regtest, server: &Server, id: &str, wanted: impl Fn(&Value) -> bool) -> Value {
    let check = async || {
        let done = wanted(&server.status(id).await);
        if !done {
            node.mine(1).await;
        }
        done
    };
    eventually(&format!("a change in {id}"), check).await;
    server.status(id).await
}

fn script(recipient: usize) -> ScriptBuf {
    bitcoin_recipient(recipient).script_pubkey()
}

fn pays(tx: &Transaction, script: &Script) -> bool {
    tx.output.iter().any(|output| *output.script_pubkey == *script)
}

fn inputs(tx: &Transaction) -> BTreeSet<OutPoint> {
    tx.input.iter().map(|input| input.previous_output).collect()
}

fn waits_for(status: &Value, what: &str) -> bool {
    status["waitingFor"].as_str().is_some_and(|wait| wait.contains(what))
}

/// The output that a status names.
fn outpoint(status: &Value) -> OutPoint {
    format!("{}:{}", status["transactionHash"].as_str().unwrap(), status["outputIndex"]).parse().unwrap()
}

/// Each of the recipients holds exactly outputs of these sizes.
async fn assert_outputs(node: &Regtest, recipients: Range<usize>, sizes: &[u64]) {
    let held = node.utxos_of_each(&recipients.clone().map(script).collect::<Vec<_>>()).await;
    let is_wrong = |(_, utxos): &(usize, Vec<Utxo>)| !utxos.iter().map(|utxo| &utxo.sats).eq(sizes);
    let wrong: Vec<_> = recipients.zip(held).filter(is_wrong).collect();
    assert!(wrong.is_empty(), "each should hold {sizes:?}, but by index: {wrong:?}");
}

/// Spends one of `owner`'s coins as someone who holds the key would.
async fn spend(node: &Regtest, owner: &BitcoinWallet, coin: &Utxo, to: &Script, fee: u64) -> Result<Txid, Value> {
    let mut tx = Transaction {
        version: Version::TWO,
        lock_time: LockTime::ZERO,
        input: vec![TxIn { previous_output: coin.outpoint, ..TxIn::default() }],
        output: vec![TxOut { value: Amount::from_sat(coin.sats - fee), script_pubkey: to.into() }],
    };
    let (secp, value) = (Secp256k1::signing_only(), Amount::from_sat(coin.sats));
    let digest = SighashCache::new(&tx).p2wpkh_signature_hash(0, &owner.script, value, EcdsaSighashType::All).unwrap();
    let signature = ecdsa::Signature::sighash_all(secp.sign_ecdsa(&digest.into(), &owner.key.inner));
    tx.input[0].witness = Witness::p2wpkh(&signature, &owner.key.inner.public_key(&secp));
    node.try_rpc("sendrawtransaction", json!([serialize_hex(&tx), 0])).await.map(|_| tx.compute_txid())
}
