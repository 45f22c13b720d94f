//! The calls that read from one Bitcoin Core node.

use bdk_wallet::bitcoin::amount::serde::as_btc;
use bdk_wallet::bitcoin::consensus::Decodable;
use bdk_wallet::bitcoin::consensus::encode::deserialize_hex;
use bdk_wallet::bitcoin::{Amount, Block, BlockHash, Network, OutPoint, ScriptBuf, Transaction, Txid};
use sendonce_chain::rpc::{Call, Provider, RpcError, decode};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny};
use serde_json::json;

use crate::chain::BitcoinChain;

/// A pruned block, an unknown hash, and a height past the head.
const NOT_HELD: [i64; 3] = [-1, -5, -8];
const METHOD_NOT_FOUND: i64 = -32601;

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

#[derive(Clone, Copy, Debug, Deserialize)]
pub struct Head {
    #[serde(rename = "blocks")]
    pub height: u64,
    #[serde(rename = "bestblockhash")]
    pub hash: BlockHash,
    /// The lowest block that the node still holds.
    #[serde(default, rename = "pruneheight")]
    pub oldest: u64,
    #[serde(rename = "initialblockdownload")]
    syncing: bool,
}

#[derive(Deserialize)]
pub struct Header {
    #[serde(rename = "previousblockhash")]
    pub parent: Option<BlockHash>,
    /// Zero if the node has never had more than the header.
    #[serde(rename = "nTx")]
    pub transactions: u64,
}

#[derive(Deserialize)]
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

/// Every node that answers and has caught up with its network, the highest first.
pub async fn heads(chain: &BitcoinChain) -> Result<Vec<(Node, Head)>, Halt> {
    let ask = |provider: Provider| async move { provider.call::<Head>(Call::new("getblockchaininfo", ())).await };
    let (mut heads, mut trouble) = (Vec::new(), Halt::Waiting("the node is still downloading the chain"));
    for (provider, head) in chain.providers.all_with(ask).await {
        match head {
            // A regtest node says the same whenever its newest block is a day old.
            Ok(head) if head.syncing && chain.config.network != Network::Regtest => {}
            Ok(head) => {
                provider.report_height(head.height);
                heads.push((Node(provider), head));
            }
            Err(error) => trouble = error.into(),
        }
    }
    heads.sort_by_key(|(_, head)| std::cmp::Reverse(head.height));
    if heads.is_empty() { Err(trouble) } else { Ok(heads) }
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
        hex.map(|hex| deserialize_hex(&hex)).transpose().map_err(|_| {
            self.0.report_garbage(WHY);
            RpcError::Garbage(WHY.into())
        })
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

    pub async fn block(&self, hash: BlockHash) -> Result<Option<Block>, RpcError> {
        self.unpack(self.one(Call::new("getblock", (hash, 0))).await?)
    }

    /// For a height that the node has just said it holds.
    pub async fn block_at(&self, height: u64) -> Result<Block, Halt> {
        self.block(self.hash(height).await?.ok_or(Halt::Moved)?).await?.ok_or(Halt::Moved)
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

    /// What spends these outputs in the mempool. None from a node before version 24, which cannot say.
    pub async fn pooled_spenders(&self, outpoints: &[OutPoint]) -> Result<Option<Vec<Txid>>, RpcError> {
        #[derive(Deserialize)]
        struct Spending {
            spendingtxid: Option<Txid>,
        }
        let asked: Vec<_> =
            outpoints.iter().map(|outpoint| json!({"txid": outpoint.txid, "vout": outpoint.vout})).collect();
        match self.0.call::<Vec<Spending>>(Call::new("gettxspendingprevout", [asked])).await {
            Ok(told) => Ok(Some(told.into_iter().filter_map(|spending| spending.spendingtxid).collect())),
            Err(RpcError::Node(error)) if error.code == METHOD_NOT_FOUND => Ok(None),
            Err(error) => Err(error),
        }
    }

    /// Asks by script, which every version understands and which shows the node no extended key.
    pub async fn scan(&self, scripts: &[ScriptBuf]) -> Result<Scan, Halt> {
        let wanted: Vec<_> = scripts.iter().map(|script| format!("raw({})", script.to_hex_string())).collect();
        let scan: Scan = self.0.call(Call::new("scantxoutset", ("start", wanted))).await?;
        if scan.success { Ok(scan) } else { Err(Halt::Waiting("the scan for the wallet's coins was aborted")) }
    }
}
