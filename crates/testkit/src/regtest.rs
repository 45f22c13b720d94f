//! A real Bitcoin regtest node, with no wallet and no index.
//!
//! Litecoin's node stands in where Bitcoin Core is not installed. It has Bitcoin's transactions and RPC but other
//! address prefixes, so everything here talks to the node in scripts and descriptors.

use std::ops::Deref;
use std::process::Command;

use alloy_primitives::keccak256;
use bdk_wallet::bitcoin::absolute::LockTime;
use bdk_wallet::bitcoin::consensus::encode::serialize_hex;
use bdk_wallet::bitcoin::secp256k1::Secp256k1;
use bdk_wallet::bitcoin::transaction::Version;
use bdk_wallet::bitcoin::{
    Address, Amount, BlockHash, CompressedPublicKey, Network, OutPoint, PrivateKey, Script, ScriptBuf, Transaction,
    TxIn, TxOut, Txid, Witness,
};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::process::Process;
use crate::rpc::{Rpc, parse};
use crate::{Port, tools};

const OP_TRUE: &[u8] = &[0x51];
const COINBASE_MATURITY: u64 = 100;
const BLOCK_REWARD: Amount = Amount::from_int_btc(50);
/// Far above the relay fee of either node.
const FAUCET_FEE: Amount = Amount::from_sat(100_000);

/// An address that holds nothing on a fresh chain. The same index gives the same address.
pub fn bitcoin_recipient(index: usize) -> Address {
    Address::p2wsh(Script::from_bytes(keccak256(format!("recipient {index}")).as_slice()), Network::Regtest)
}

/// A new wallet of one key.
pub struct BitcoinWallet {
    /// `wpkh(…)`, with the private key.
    pub descriptor: String,
    pub key: PrivateKey,
    pub script: ScriptBuf,
}

impl BitcoinWallet {
    pub fn random() -> Self {
        let secret = secp256k1::SecretKey::new(&mut secp256k1::rand::rng()).secret_bytes();
        let key = PrivateKey::from_slice(&secret, Network::Regtest).expect("a valid key");
        let public = CompressedPublicKey::from_private_key(&Secp256k1::signing_only(), &key).expect("a compressed key");
        Self { descriptor: format!("wpkh({key})"), key, script: ScriptBuf::new_p2wpkh(&public.wpubkey_hash()) }
    }
}

/// A confirmed, unspent output.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Utxo {
    pub outpoint: OutPoint,
    pub sats: u64,
}

/// [`Rpc`] gives it `url` (with the credentials), `rpc`, `try_rpc` and `batch`.
pub struct Regtest {
    rpc: Rpc,
    /// The coin that `fund` spends next.
    faucet: tokio::sync::Mutex<(OutPoint, Amount)>,
    /// The node runs one scan at a time.
    scanning: tokio::sync::Mutex<()>,
    _process: Process,
    _port: Port,
    _folder: TempDir,
}

impl Regtest {
    /// A node at height 101, whose first reward can be spent.
    pub async fn start() -> Self {
        Self::with_args(&[]).await
    }

    pub async fn with_args(args: &[&str]) -> Self {
        let (port, folder) = (Port::reserve(), TempDir::new().expect("a temporary folder"));
        let bitcoind = tools::on_path("bitcoind");
        let mut command = Command::new(bitcoind.as_deref().unwrap_or("litecoind".as_ref()));
        if bitcoind.is_none() {
            command.args(["-mempoolreplacement=1", "-vbparams=mweb:-2:0"]);
        }
        command.args(["-regtest", "-listen=0", "-connect=0", "-dnsseed=0", "-disablewallet", "-rpcworkqueue=256"]);
        command.args(["-rpcbind=127.0.0.1", "-rpcallowip=127.0.0.1", "-rpcuser=user", "-rpcpassword=password"]);
        command.arg(format!("-rpcport={}", port.number())).arg(format!("-datadir={}", folder.path().display()));
        // Debian's launcher makes a folder in the home directory, and fails if another node gets there first.
        command.env("HOME", folder.path());
        let process = Process::spawn(command.args(args), &folder.path().join("log"), Signal::SIGKILL);
        let rpc = Rpc::new(&format!("http://user:password@{}", port.address()));
        process.ready(|| async { rpc.try_rpc("getblockcount", json!([])).await.is_ok() }).await;

        let blocks = rpc.rpc("generatetodescriptor", json!([COINBASE_MATURITY + 1, raw(&faucet_script())])).await;
        let coinbase = parse(&rpc.rpc("getblock", json!([blocks[0]])).await["tx"][0]);
        let faucet = (OutPoint::new(coinbase, 0), BLOCK_REWARD).into();
        Self { rpc, faucet, scanning: Default::default(), _process: process, _port: port, _folder: folder }
    }

    pub async fn height(&self) -> u64 {
        self.rpc("getblockcount", json!([])).await.as_u64().expect("a height")
    }

    pub async fn mempool(&self) -> Vec<Txid> {
        list(&self.rpc("getrawmempool", json!([])).await).iter().map(parse).collect()
    }

    /// Mines blocks that take in the mempool.
    pub async fn mine(&self, blocks: u64) -> Vec<BlockHash> {
        self.mine_to(&throwaway_descriptor(), blocks).await
    }

    pub async fn mine_to(&self, descriptor: &str, blocks: u64) -> Vec<BlockHash> {
        list(&self.rpc("generatetodescriptor", json!([blocks, descriptor])).await).iter().map(parse).collect()
    }

    /// Mines one block that leaves the mempool waiting.
    pub async fn mine_empty(&self) -> BlockHash {
        parse(&self.rpc("generateblock", json!([throwaway_descriptor(), []])).await["hash"])
    }

    /// Takes this block and those after it off the chain. Their transactions return to the mempool.
    pub async fn invalidate_block(&self, hash: BlockHash) {
        self.rpc("invalidateblock", json!([hash.to_string()])).await;
    }

    /// Hands this node the blocks of another's chain that it lacks. It switches to that chain if it is the longer.
    pub async fn copy_blocks(&self, from: &Self) {
        self.copy(from, "getblock", "submitblock").await;
    }

    /// The same for their headers alone, as when a node has heard of blocks and has yet to fetch them.
    pub async fn copy_headers(&self, from: &Self) {
        self.copy(from, "getblockheader", "submitheader").await;
    }

    async fn copy(&self, from: &Self, read: &str, submit: &str) {
        let (theirs, ours) = (from.block_hashes().await, self.block_hashes().await);
        let lacking: Vec<_> =
            theirs.iter().filter(|hash| !ours.contains(hash)).map(|hash| json!([hash, false])).collect();
        for hex in from.batch(read, &lacking).await {
            self.rpc(submit, json!([hex])).await;
        }
    }

    async fn block_hashes(&self) -> Vec<Value> {
        let heights: Vec<_> = (0..=self.height().await).map(|height| json!([height])).collect();
        self.batch("getblockhash", &heights).await
    }

    /// Pays `sats` to `script`, and mines one block. There are 50 coins to give out.
    pub async fn fund(&self, script: &Script, sats: u64) -> OutPoint {
        self.fund_many(script, sats, 1).await
    }

    /// The same with this many coins, of which it gives the first.
    pub async fn fund_many(&self, script: &Script, sats: u64, coins: u32) -> OutPoint {
        let mut faucet = self.faucet.lock().await;
        let (coin, held) = *faucet;
        let value = Amount::from_sat(sats);
        let change = held.checked_sub((value + FAUCET_FEE) * u64::from(coins)).expect("the faucet holds enough");
        let transaction = Transaction {
            version: Version::TWO,
            lock_time: LockTime::ZERO,
            input: vec![TxIn { previous_output: coin, witness: Witness::from_slice(&[OP_TRUE]), ..TxIn::default() }],
            output: (0..coins)
                .map(|_| TxOut { value, script_pubkey: script.into() })
                .chain([TxOut { value: change, script_pubkey: faucet_script() }])
                .collect(),
        };
        let txid = parse(&self.rpc("sendrawtransaction", json!([serialize_hex(&transaction)])).await);
        *faucet = (OutPoint::new(txid, coins), change);
        self.mine(1).await;
        OutPoint::new(txid, 0)
    }

    pub async fn utxos(&self, script: &Script) -> Vec<Utxo> {
        self.utxos_of_each(&[script.into()]).await.remove(0)
    }

    /// What the UTXO set holds for each script, from one scan.
    pub async fn utxos_of_each(&self, scripts: &[ScriptBuf]) -> Vec<Vec<Utxo>> {
        let descriptors: Vec<_> = scripts.iter().map(|script| raw(script)).collect();
        let _turn = self.scanning.lock().await;
        let scan = self.rpc("scantxoutset", json!(["start", descriptors])).await;
        let held_by = |script: &ScriptBuf| {
            let hex = script.to_hex_string();
            list(&scan["unspents"]).iter().filter(|found| found["scriptPubKey"] == hex).map(utxo).collect()
        };
        scripts.iter().map(held_by).collect()
    }
}

impl Deref for Regtest {
    type Target = Rpc;

    fn deref(&self) -> &Rpc {
        &self.rpc
    }
}

fn utxo(found: &Value) -> Utxo {
    let vout = found["vout"].as_u64().and_then(|vout| vout.try_into().ok()).expect("an output's index");
    // Exact: every amount of eight decimals has its own double, and this conversion goes through its text.
    let amount = found["amount"].as_f64().and_then(|coins| Amount::from_btc(coins).ok()).expect("an amount");
    Utxo { outpoint: OutPoint::new(parse(&found["txid"]), vout), sats: amount.to_sat() }
}

/// Anyone can spend it, so the faucet needs no key.
fn faucet_script() -> ScriptBuf {
    Script::from_bytes(OP_TRUE).to_p2wsh()
}

/// A new one each time, or a block mined in place of an invalidated one could be the very same block.
fn throwaway_descriptor() -> String {
    raw(&Script::from_bytes(&fastrand::u128(..).to_le_bytes()).to_p2wsh())
}

fn raw(script: &Script) -> String {
    format!("raw({})", script.to_hex_string())
}

fn list(value: &Value) -> &[Value] {
    value.as_array().expect("a list")
}
