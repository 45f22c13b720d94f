//! The calls that read from one Bitcoin Core node.

use std::collections::BTreeSet;
use std::time::Duration;

use bdk_wallet::bitcoin::amount::serde::as_btc;
use bdk_wallet::bitcoin::consensus::Decodable;
use bdk_wallet::bitcoin::consensus::encode::deserialize_hex;
use bdk_wallet::bitcoin::{Amount, Block, BlockHash, OutPoint, ScriptBuf, Transaction, Txid};
use sendonce_chain::rpc::{Call, Provider, RpcError, decode};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

/// A pruned block, an unknown hash, and a height past the head.
const NOT_HELD: [i64; 3] = [-1, -5, -8];
const METHOD_NOT_FOUND: i64 = -32601;
/// Reading mainnet's whole UTXO set takes minutes.
const SCAN_TIMEOUT: Duration = Duration::from_secs(3_600);
const OUTPUTS_A_CALL: usize = 1_000;

/// Why a reading of the chain stopped short. The next one goes on from where it got to.
#[derive(Debug, thiserror::Error)]
pub enum Halt {
    #[error(transparent)]
    Rpc(#[from] RpcError),
    #[error("{0}")]
    Waiting(&'static str),
    #[error("the chain or the mempool changed while it was being read")]
    Moved,
}

#[derive(Clone, Copy, Debug)]
pub struct Head {
    pub height: u64,
    pub hash: BlockHash,
    /// The lowest block that the node still holds.
    pub oldest: u64,
    /// The highest block that it has heard of.
    pub newest_header: u64,
}

#[derive(Deserialize)]
pub struct Header {
    #[serde(rename = "previousblockhash")]
    pub parent: Option<BlockHash>,
    /// Zero if the node has never had more than the header.
    #[serde(rename = "nTx")]
    pub transactions: u64,
    pub time: u64,
}

#[derive(Clone, Copy, Deserialize)]
pub struct Unspent {
    pub coinbase: bool,
}

/// The outputs that some scripts hold at one block.
#[derive(Deserialize)]
pub struct Scan {
    success: bool,
    pub height: u64,
    #[serde(rename = "bestblock")]
    pub hash: BlockHash,
    pub unspents: Vec<Scanned>,
}

#[derive(Deserialize)]
pub struct Scanned {
    pub txid: Txid,
    pub vout: u32,
    #[serde(rename = "scriptPubKey")]
    pub script: ScriptBuf,
    #[serde(with = "as_btc")]
    pub amount: Amount,
    pub height: u64,
}

impl Scanned {
    pub fn outpoint(&self) -> OutPoint {
        OutPoint::new(self.txid, self.vout)
    }
}

#[derive(Clone)]
pub struct Node(pub Provider);

fn spending_call(outpoints: &[OutPoint]) -> Call {
    let asked: Vec<_> =
        outpoints.iter().map(|outpoint| json!({"txid": outpoint.txid, "vout": outpoint.vout})).collect();
    Call::new("gettxspendingprevout", [asked])
}

impl Node {
    /// One result for each call: None where the node does not hold the thing.
    async fn each<T: DeserializeOwned>(&self, calls: impl Iterator<Item = Call>) -> Result<Vec<Option<T>>, RpcError> {
        let calls: Vec<_> = calls.collect();
        let read = |reply| match decode(reply) {
            Err(RpcError::Node(error)) if NOT_HELD.contains(&error.code) => Ok(None),
            other => other,
        };
        self.0.batch(&calls).await.iter().map(read).collect()
    }

    async fn one<T: DeserializeOwned>(&self, call: Call) -> Result<Option<T>, RpcError> {
        Ok(self.each(std::iter::once(call)).await?.pop().flatten())
    }

    fn unpack<T: Decodable>(&self, hex: Option<String>) -> Result<Option<T>, RpcError> {
        const WHY: &str = "a block or transaction is not in Bitcoin's encoding";
        hex.map(|hex| deserialize_hex(&hex)).transpose().map_err(|_| self.garbage(WHY))
    }

    fn garbage(&self, why: &str) -> RpcError {
        self.0.report_garbage(why);
        RpcError::Garbage(why.into())
    }

    pub async fn hashes(&self, heights: &[u64]) -> Result<Vec<Option<BlockHash>>, RpcError> {
        self.each(heights.iter().map(|height| Call::new("getblockhash", [height]))).await
    }

    pub async fn hash(&self, height: u64) -> Result<Option<BlockHash>, RpcError> {
        Ok(self.hashes(&[height]).await?.pop().flatten())
    }

    pub async fn header(&self, hash: BlockHash) -> Result<Option<Header>, RpcError> {
        self.one(Call::new("getblockheader", [hash])).await
    }

    /// The block is checked against its hash, since it is kept for wallets that may follow another node.
    pub async fn block(&self, hash: BlockHash) -> Result<Option<Block>, RpcError> {
        match self.unpack::<Block>(self.one(Call::new("getblock", (hash, 0))).await?)? {
            Some(block) if block.block_hash() != hash || !block.check_merkle_root() => {
                Err(self.garbage("a block does not match its hash"))
            }
            block => Ok(block),
        }
    }

    pub async fn mined_transaction(&self, txid: Txid, block: BlockHash) -> Result<Option<Transaction>, RpcError> {
        self.unpack(self.one(Call::new("getrawtransaction", (txid, 0, block))).await?)
    }

    /// The scripts that a mined transaction spends from. Bitcoin Core tells them from version 25 on.
    pub async fn spent_scripts(&self, txid: Txid, block: BlockHash) -> Result<Option<Vec<ScriptBuf>>, RpcError> {
        let script =
            |input: &serde_json::Value| ScriptBuf::deserialize(input.pointer("/prevout/scriptPubKey/hex")?).ok();
        let told: Option<serde_json::Value> = self.one(Call::new("getrawtransaction", (txid, 2, block))).await?;
        Ok(told.and_then(|told| told.get("vin")?.as_array()?.iter().map(script).collect()))
    }

    /// Those of them that are in the mempool.
    pub async fn pooled_transactions(&self, txids: &[Txid]) -> Result<Vec<Transaction>, RpcError> {
        let found = self.each(txids.iter().map(|txid| Call::new("getrawtransaction", [txid]))).await?;
        found.into_iter().filter_map(|hex| self.unpack(hex).transpose()).collect()
    }

    /// Those of them that are in the mempool.
    pub async fn pooled(&self, txids: &[Txid]) -> Result<Vec<Txid>, RpcError> {
        let entries = self.each::<IgnoredAny>(txids.iter().map(|txid| Call::new("getmempoolentry", [txid]))).await?;
        Ok(txids.iter().zip(entries).filter_map(|(txid, entry)| entry.map(|_| *txid)).collect())
    }

    pub async fn mempool(&self) -> Result<Vec<Txid>, RpcError> {
        self.0.call(Call::new("getrawmempool", ())).await
    }

    /// None for each output that a block or the mempool spends.
    pub async fn unspent(&self, outpoints: &[OutPoint]) -> Result<Vec<Option<Unspent>>, RpcError> {
        self.each(outpoints.iter().map(|outpoint| Call::new("gettxout", (outpoint.txid, outpoint.vout, true)))).await
    }

    /// Those of them that a block or the mempool spends.
    pub async fn spent(&self, outpoints: impl IntoIterator<Item = OutPoint>) -> Result<BTreeSet<OutPoint>, RpcError> {
        let outpoints = Vec::from_iter(outpoints);
        let answers = self.unspent(&outpoints).await?;
        Ok(outpoints.into_iter().zip(answers).filter_map(|(coin, free)| free.is_none().then_some(coin)).collect())
    }

    /// Those of them that the node says nothing in its mempool spends. A node before version 24 names none.
    pub async fn untouched_in_mempool(&self, outpoints: &[OutPoint]) -> BTreeSet<OutPoint> {
        #[derive(Deserialize)]
        struct Spending {
            txid: Txid,
            vout: u32,
            spendingtxid: Option<Txid>,
        }
        let calls: Vec<_> = outpoints.chunks(OUTPUTS_A_CALL).map(|chunk| spending_call(chunk).optional()).collect();
        let replies = self.0.batch(&calls).await;
        let told = replies.iter().filter_map(|reply| decode::<Vec<Spending>>(reply).ok()).flatten();
        told.filter(|told| told.spendingtxid.is_none()).map(|told| OutPoint::new(told.txid, told.vout)).collect()
    }

    pub async fn best_hash(&self) -> Result<BlockHash, RpcError> {
        self.0.call(Call::new("getbestblockhash", ())).await
    }

    /// What spends these outputs in the mempool. None from a node before version 24, which cannot say.
    pub async fn pooled_spenders(&self, outpoints: &[OutPoint]) -> Result<Option<Vec<Txid>>, RpcError> {
        #[derive(Deserialize)]
        struct Spending {
            spendingtxid: Option<Txid>,
        }
        match self.0.call::<Vec<Spending>>(spending_call(outpoints)).await {
            Ok(told) => Ok(Some(told.into_iter().filter_map(|spending| spending.spendingtxid).collect())),
            Err(RpcError::Node(error)) if error.code == METHOD_NOT_FOUND => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Asks by script, which every version understands and which shows the node no extended key.
    pub async fn scan(&self, scripts: &[ScriptBuf]) -> Result<Scan, Halt> {
        let wanted: Vec<_> = scripts.iter().map(|script| format!("raw({})", script.to_hex_string())).collect();
        let scan: Scan = self.0.call(Call::new("scantxoutset", ("start", wanted)).with_timeout(SCAN_TIMEOUT)).await?;
        if scan.success { Ok(scan) } else { Err(Halt::Waiting("the scan for the wallet's coins was aborted")) }
    }
}
