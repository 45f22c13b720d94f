//! The JSON-RPC methods, as one endpoint with its faults answers them.

use std::collections::BTreeMap;
use std::sync::Arc;

use alloy_eips::{BlockId, BlockNumberOrTag as Tag};
use alloy_primitives::{Address, B256, Bytes, U64, keccak256};
use revm::state::AccountInfo;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::{Value, json};

use crate::call::Call;
use crate::chain::{Block, Chain, Place};
use crate::error::{Result, refuse_if};
use crate::evm::{self, Checks};
use crate::render::{self, quantity};
use crate::{Error, Faults};

pub(crate) const SEND: &str = "eth_sendRawTransaction";
const MAX_FEE_HISTORY_BLOCKS: u64 = 1024;

pub(crate) struct Rpc<'a> {
    pub chain: &'a mut Chain,
    pub faults: &'a mut Faults,
    pub rng: &'a mut fastrand::Rng,
    pub counts: &'a mut Counts,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Showing {
    Nothing,
    InPendingNonce,
    InBlock,
}

#[derive(Default)]
pub(crate) struct Counts {
    pub calls: BTreeMap<String, u64>,
    pub sends: BTreeMap<B256, u64>,
}

#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct LogFilter {
    from_block: Option<Tag>,
    to_block: Option<Tag>,
    block_hash: Option<B256>,
    address: Option<AnyOf<Address>>,
    topics: Option<Vec<Option<AnyOf<B256>>>>,
}

#[derive(Deserialize)]
#[serde(untagged)]
enum AnyOf<T> {
    One(T),
    Many(Vec<T>),
}

fn allows<T: PartialEq>(wanted: &Option<AnyOf<T>>, found: &T) -> bool {
    match wanted {
        None => true,
        Some(AnyOf::One(one)) => one == found,
        Some(AnyOf::Many(many)) => many.is_empty() || many.contains(found),
    }
}

fn arg<T: DeserializeOwned>(params: &Value, index: usize) -> Result<T> {
    T::deserialize(&params[index]).map_err(|error| Error::new(-32602, format!("invalid argument {index}: {error}")))
}

/// The tips that a block paid at these percentiles of its gas. An empty block paid zero.
fn rewards(block: &Block, percentiles: &[f64]) -> Value {
    let base_fee = u128::from(block.header.base_fee_per_gas.unwrap_or(0));
    let mut tips: Vec<_> =
        block.txs.iter().map(|(_, it)| (it.gas_price.saturating_sub(base_fee), it.gas_used)).collect();
    tips.sort_unstable();
    let tip_at = |percentile: &f64| {
        #[expect(clippy::float_arithmetic, reason = "the request's format has a fraction, and it is not money")]
        let threshold = (block.header.gas_used as f64 * percentile / 100.0) as u64;
        let mut gas_so_far = 0;
        let reached = tips.iter().find(|(_, gas)| {
            gas_so_far += gas;
            gas_so_far >= threshold
        });
        quantity(reached.map_or(0, |(tip, _)| *tip))
    };
    percentiles.iter().map(tip_at).collect()
}

impl Rpc<'_> {
    pub fn call(&mut self, method: &str, params: &Value) -> Result<Value> {
        *self.counts.calls.entry(method.to_owned()).or_default() += 1;
        let options = &self.chain.options;
        let tip = self.faults.false_tip.unwrap_or(options.suggested_tip);
        Ok(match method {
            "eth_chainId" => quantity(options.chain_id),
            "net_version" => options.chain_id.to_string().into(),
            "eth_blockNumber" => quantity(self.stated_height()),
            "eth_gasPrice" => quantity(tip.saturating_add(options.base_fee.into())),
            "eth_maxPriorityFeePerGas" if !options.legacy_only => quantity(tip),
            "eth_feeHistory" if !options.legacy_only => {
                self.fee_history(arg::<U64>(params, 0)?.to(), arg(params, 1)?, arg(params, 2)?)?
            }
            "eth_getBlockByNumber" => self.block_json(BlockId::Number(arg(params, 0)?), arg(params, 1)?)?,
            "eth_getBlockByHash" => self.block_json(BlockId::hash(arg(params, 0)?), arg(params, 1)?)?,
            "eth_getBalance" => json!(self.account(params)?.balance),
            "eth_getCode" => json!(self.account(params)?.code.unwrap_or_default().original_bytes()),
            "eth_getTransactionCount" if params[1] == "pending" => quantity(self.pending_nonce(params)?),
            "eth_getTransactionCount" => quantity(self.account(params)?.nonce),
            "eth_call" | "eth_estimateGas" => self.simulate(method, params)?,
            SEND => json!(self.send(&arg(params, 0)?)?),
            "eth_getTransactionByHash" => self.transaction(arg(params, 0)?),
            "eth_getTransactionBySenderAndNonce" if options.sender_nonce_lookup => {
                self.transaction_by_nonce(arg(params, 0)?, arg::<U64>(params, 1)?.to())?
            }
            "eth_getTransactionReceipt" => self.receipt(arg(params, 0)?)?,
            "eth_getBlockReceipts" if !self.faults.no_block_receipts => self.block_receipts(arg(params, 0)?)?,
            "eth_getLogs" => self.logs(&arg(params, 0)?)?,
            _ => return Err(Error::new(-32601, format!("the method {method} does not exist/is not available"))),
        })
    }

    /// The head, as far as this endpoint knows.
    pub fn height(&self) -> u64 {
        self.chain.height().saturating_sub(self.faults.lag_blocks)
    }

    pub fn showing(&self, hash: B256) -> Showing {
        match (self.chain.mined.get(&hash), self.chain.pool.get(&hash)) {
            (Some((block, _)), _) if block.header.number <= self.height() => Showing::InBlock,
            (_, Some(tx)) if self.shows_pending() && tx.nonce() < self.chain.pending_nonce(tx.sender) => {
                Showing::InPendingNonce
            }
            _ => Showing::Nothing,
        }
    }

    fn stated_height(&self) -> u64 {
        self.height().saturating_add(self.faults.head_ahead)
    }

    fn shows_pending(&self) -> bool {
        self.faults.lag_blocks == 0 && !self.faults.hides_pool
    }

    fn pending_nonce(&self, params: &Value) -> Result<u64> {
        let nonce =
            if self.shows_pending() { self.chain.pending_nonce(arg(params, 0)?) } else { self.account(params)?.nonce };
        Ok(nonce.saturating_add(self.faults.pending_nonce_ahead))
    }

    fn number(&self, tag: Tag) -> Result<u64> {
        let depth = if self.faults.finalizes_head { 0 } else { self.chain.options.finality_depth };
        refuse_if!(self.faults.no_finality_tags && (tag.is_safe() || tag.is_finalized()), "{tag} block not found");
        Ok(match tag {
            Tag::Latest | Tag::Pending => self.height(),
            Tag::Safe => self.height().saturating_sub(depth / 2),
            Tag::Finalized => self.height().saturating_sub(depth),
            Tag::Earliest => 0,
            Tag::Number(number) => number,
        })
    }

    pub fn block(&self, id: BlockId) -> Result<Option<Arc<Block>>> {
        let block = match id {
            BlockId::Number(tag) => self.chain.block(self.number(tag)?),
            BlockId::Hash(hash) => self.chain.blocks_by_hash.get(&hash.block_hash),
        };
        let Some(block) = block.filter(|block| block.header.number <= self.height()) else { return Ok(None) };
        let must_be_canonical = matches!(id, BlockId::Hash(hash) if hash.require_canonical == Some(true));
        refuse_if!(must_be_canonical && !self.is_canonical(block), "hash is not currently canonical");
        Ok(Some(block.clone()))
    }

    fn is_canonical(&self, block: &Block) -> bool {
        self.chain.block(block.header.number).is_some_and(|canonical| canonical.hash == block.hash)
    }

    fn is_pruned(&self, block: &Block, keep: Option<u64>) -> bool {
        keep.is_some_and(|keep| self.height().saturating_sub(block.header.number) > keep)
    }

    fn block_with_state(&self, id: Option<BlockId>) -> Result<Arc<Block>> {
        let id = id.unwrap_or_default();
        let missing = if id.is_hash() { "header for hash not found" } else { "header not found" };
        let block = self.block(id)?.ok_or_else(|| Error::node(missing))?;
        let is_gone = !self.is_canonical(&block) || self.is_pruned(&block, self.faults.keep_state);
        refuse_if!(is_gone, "historical state {:x} is not available", block.hash);
        Ok(block)
    }

    fn account(&self, params: &Value) -> Result<AccountInfo> {
        Ok(self.chain.state.accounts.get(&arg(params, 0)?, self.block_with_state(arg(params, 1)?)?.header.number))
    }

    fn simulate(&self, method: &str, params: &Value) -> Result<Value> {
        if !params[2].is_null() {
            return Err(Error::new(-32602, "too many arguments, want at most 2"));
        }
        let (call, block) = (arg::<Call>(params, 0)?, self.block_with_state(arg(params, 1)?)?);
        match method {
            "eth_call" => call.output(self.chain, &block.header).map(|output| json!(output)),
            _ => call.estimate_gas(self.chain, &block.header).map(quantity),
        }
    }

    fn block_json(&self, id: BlockId, full: bool) -> Result<Value> {
        if id.is_pending() && self.shows_pending() {
            let ready = self.chain.pool.iter().filter(|tx| tx.nonce() < self.chain.pending_nonce(tx.sender));
            let txs = ready.map(|tx| if full { render::pooled_tx(tx) } else { json!(tx.hash) });
            let mut json = render::block(&self.chain.next_block(), txs.collect());
            json["hash"] = Value::Null;
            return Ok(json);
        }
        let Some(block) = self.block(id)? else { return Ok(Value::Null) };
        let txs = block.txs.iter().enumerate();
        let txs = txs.map(|(index, (tx, _))| if full { render::mined_tx(&block, index) } else { json!(tx.hash) });
        let mut json = render::block(&block, txs.collect());
        if id.is_latest() {
            json["number"] = quantity(self.stated_height());
        }
        Ok(json)
    }

    fn fee_history(&self, count: u64, newest: Tag, percentiles: Option<Vec<f64>>) -> Result<Value> {
        let percentiles = percentiles.unwrap_or_default();
        refuse_if!(percentiles.len() > 100, "invalid reward percentile: over the query limit 100");
        let is_valid = percentiles.is_sorted() && percentiles.iter().all(|it| (0.0..=100.0).contains(it));
        refuse_if!(!is_valid, "invalid reward percentile: {percentiles:?}");
        if count == 0 {
            return Ok(json!({"oldestBlock": "0x0", "gasUsedRatio": null}));
        }
        let (newest, head) = (self.number(newest)?, self.height());
        refuse_if!(newest > head, "request beyond head block: requested {newest}, head {head}");
        let oldest = (newest + 1).saturating_sub(count.min(MAX_FEE_HISTORY_BLOCKS));
        let blocks = (oldest..=newest).filter_map(|number| self.chain.block(number));
        let base_fee = |number| self.chain.block(number).and_then(|block| block.header.base_fee_per_gas);
        let base_fees = (oldest..=newest + 1).map(|it| quantity(base_fee(it).unwrap_or(self.chain.options.base_fee)));
        #[expect(clippy::float_arithmetic, reason = "the reply's format has a fraction, and it is not money")]
        let ratios =
            blocks.clone().map(|it| it.header.gas_used as f64 / it.header.gas_limit as f64).collect::<Vec<_>>();
        let mut json = json!({"oldestBlock": quantity(oldest), "baseFeePerGas": base_fees.collect::<Value>(), "gasUsedRatio": ratios});
        if !percentiles.is_empty() {
            let shown = |block: &Arc<Block>| match self.faults.false_tip {
                Some(tip) => vec![quantity(tip); percentiles.len()].into(),
                None => rewards(block, &percentiles),
            };
            json["reward"] = blocks.map(shown).collect();
        }
        Ok(json)
    }

    fn send(&mut self, raw: &Bytes) -> Result<B256> {
        let hash = keccak256(raw);
        *self.counts.sends.entry(hash).or_default() += 1;
        let error = Error::node(self.faults.send_error.as_deref().unwrap_or("internal error"));
        if self.faults.refuse_sends.strikes(self.rng) {
            return Err(error);
        }
        if self.faults.swallow_sends.strikes(self.rng) {
            return Ok(hash);
        }
        let answer = self.chain.submit(raw);
        if self.faults.false_send_error.strikes(self.rng) { Err(error) } else { answer }
    }

    fn indexed(&self, hash: B256) -> Option<&Place> {
        self.chain
            .mined
            .get(&hash)
            .filter(|(block, _)| !self.faults.no_tx_index && block.header.number <= self.height())
    }

    fn transaction(&self, hash: B256) -> Value {
        let mined = self.indexed(hash).map(|(block, index)| render::mined_tx(block, *index));
        let pooled = self.chain.pool.get(&hash).filter(|_| !self.faults.hides_pool);
        mined.or_else(|| pooled.map(|tx| render::pooled_tx(tx))).into()
    }

    fn transaction_by_nonce(&self, sender: Address, nonce: u64) -> Result<Value> {
        if let Some(tx) = self.chain.pool.at(sender, nonce).filter(|_| !self.faults.hides_pool) {
            return Ok(render::pooled_tx(tx));
        }
        let spent_in = self.chain.state.accounts.first_height(&sender, |account| account.nonce > nonce);
        let Some(number) = spent_in.filter(|number| *number <= self.height()) else { return Ok(Value::Null) };
        // reth searches old state for the block, so pruning defeats it.
        let block = self.block_with_state(Some(number.into()))?;
        let index = block.txs.iter().position(|(tx, _)| tx.sender == sender && tx.nonce() == nonce);
        Ok(index.map(|index| render::mined_tx(&block, index)).into())
    }

    fn hides_receipts(&mut self) -> Result<bool> {
        refuse_if!(self.faults.failing_receipts.strikes(self.rng), "transaction indexing is in progress");
        Ok(self.faults.null_receipts.strikes(self.rng))
    }

    fn receipt(&mut self, hash: B256) -> Result<Value> {
        if self.hides_receipts()? {
            return Ok(Value::Null);
        }
        if let Some((block, index)) = self.chain.orphaned.get(&hash)
            && self.faults.stale_receipts.strikes(self.rng)
        {
            return Ok(render::receipt(block, *index));
        }
        if let Some(tx) = self.chain.pool.get(&hash)
            && self.faults.early_receipts.strikes(self.rng)
        {
            let mut block = self.chain.next_block();
            let Ok(outcome) = self.chain.execute(&block.header, evm::tx_env(tx), Checks::Simulation) else {
                return Ok(Value::Null);
            };
            block.txs.push((tx.clone(), self.chain.receipt(&block, tx, outcome.result)));
            return Ok(render::receipt(&block, 0));
        }
        let place = self.indexed(hash).filter(|(block, _)| !self.is_pruned(block, self.faults.keep_receipts));
        Ok(place.map(|(block, index)| render::receipt(block, *index)).into())
    }

    fn block_with_receipts(&self, id: BlockId) -> Result<Option<Arc<Block>>> {
        match self.block(id)? {
            Some(block) if self.is_pruned(&block, self.faults.keep_receipts) => {
                Err(Error::new(4444, "pruned history unavailable"))
            }
            block => Ok(block),
        }
    }

    fn block_receipts(&mut self, id: BlockId) -> Result<Value> {
        let block = if self.hides_receipts()? { None } else { self.block_with_receipts(id)? };
        Ok(block.map_or(Value::Null, |block| (0..block.txs.len()).map(|it| render::receipt(&block, it)).collect()))
    }

    fn logs(&self, filter: &LogFilter) -> Result<Value> {
        if filter.block_hash.is_some() && (filter.from_block.is_some() || filter.to_block.is_some()) {
            return Err(Error::new(
                -32602,
                "cannot specify both BlockHash and FromBlock/ToBlock, choose one or the other",
            ));
        }
        let from = self.number(filter.from_block.unwrap_or_default())?;
        let to = self.number(filter.to_block.unwrap_or_default())?;
        refuse_if!(from > to, "invalid block range params");
        refuse_if!(to > self.height(), "block range extends beyond current head block");
        let ids = filter.block_hash.map_or_else(|| (from..=to).map(BlockId::from).collect(), |it| vec![it.into()]);
        let topics = filter.topics.as_deref().unwrap_or_default();
        let mut found = Vec::new();
        for id in ids {
            let block = self.block_with_receipts(id)?.ok_or_else(|| Error::node("unknown block"))?;
            for (index, (_, receipt)) in block.txs.iter().enumerate() {
                let matching = receipt.logs.iter().enumerate().filter(|(_, log)| {
                    allows(&filter.address, &log.address)
                        && topics.len() <= log.topics().len()
                        && topics.iter().zip(log.topics()).all(|(wanted, topic)| allows(wanted, topic))
                });
                found.extend(matching.map(|(nth, _)| render::log(&block, index, nth)));
            }
        }
        Ok(found.into())
    }
}
