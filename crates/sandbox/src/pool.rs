//! The transaction pool. Its checks, their order and their wording follow geth, except where a rule names reth.

use std::collections::BTreeMap;
use std::sync::Arc;

use alloy_consensus::Transaction;
use alloy_primitives::map::HashMap;
use alloy_primitives::{Address, B256, U256};
use revm::context_interface::cfg::gas::calculate_initial_tx_gas;
use revm::state::AccountInfo;

use crate::error::{Result, refuse_if};
use crate::evm::{SPEC, TX_GAS_CAP};
use crate::tx::Tx;
use crate::{ETHER, Error, Options, PoolRules, SenderLimit};

const MAX_TX_BYTES: usize = 128 * 1024;
const MAX_GAPPED_PER_SENDER: usize = 64;
const RETH_SENDER_SLOTS: usize = 16;
const REPLACEMENT_PERCENT: u128 = 110;

/// Holds no transaction whose nonce is spent: the chain calls [`Pool::drop_spent`] when a nonce moves.
#[derive(Clone, Default)]
pub(crate) struct Pool {
    queues: BTreeMap<Address, Queue>,
    by_hash: HashMap<B256, Arc<Tx>>,
}

#[derive(Clone, Default)]
struct Queue {
    /// By nonce, each with its cost when it came in.
    txs: BTreeMap<u64, (Arc<Tx>, U256)>,
    cost: U256,
}

impl Pool {
    pub fn get(&self, hash: &B256) -> Option<&Arc<Tx>> {
        self.by_hash.get(hash)
    }

    pub fn at(&self, sender: Address, nonce: u64) -> Option<&Arc<Tx>> {
        self.queues.get(&sender)?.txs.get(&nonce).map(|(tx, _)| tx)
    }

    pub fn senders(&self) -> impl Iterator<Item = Address> {
        self.queues.keys().copied()
    }

    /// By sender, then nonce.
    pub fn iter(&self) -> impl Iterator<Item = &Arc<Tx>> {
        self.queues.values().flat_map(|queue| queue.txs.values().map(|(tx, _)| tx))
    }

    /// The first nonce that is neither spent nor pooled.
    pub fn next_nonce(&self, sender: Address, account_nonce: u64) -> u64 {
        self.queues.get(&sender).map_or(account_nonce, |queue| queue.next_nonce(account_nonce))
    }

    pub fn admit(&mut self, tx: Arc<Tx>, account: &AccountInfo, options: &Options) -> Result<()> {
        refuse_if!(self.by_hash.contains_key(&tx.hash), "already known");
        check_form(&tx, options)?;
        check_gas(&tx, options)?;
        let (sender, nonce) = (tx.sender, tx.nonce());
        refuse_if!(nonce < account.nonce, "nonce too low: next nonce {}, tx nonce {nonce}", account.nonce);
        let empty = Queue::default();
        let queue = self.queues.get(&sender).unwrap_or(&empty);
        queue.check_funds(nonce, tx.cost(options), account.balance)?;
        queue.check_room(&tx, account.nonce, &options.pool)?;
        if let Some((old, _)) = queue.txs.get(&nonce) {
            let pays_enough = outbids(tx.max_fee(), old.max_fee()) && outbids(tx.tip(), old.tip());
            refuse_if!(!pays_enough, "replacement transaction underpriced");
        }
        self.insert(tx, options);
        // geth answers with the hash, and then drops the highest of too many gapped nonces.
        let gapped = self.queues.get(&sender).map(|queue| queue.txs.range(queue.next_nonce(account.nonce)..));
        if let Some((&highest, _)) = gapped.and_then(|gapped| gapped.skip(MAX_GAPPED_PER_SENDER).last()) {
            self.remove(sender, highest);
        }
        Ok(())
    }

    /// Pools a transaction with no checks, in place of any other on its nonce.
    pub fn insert(&mut self, tx: Arc<Tx>, options: &Options) {
        self.remove(tx.sender, tx.nonce());
        self.by_hash.insert(tx.hash, tx.clone());
        let (queue, cost) = (self.queues.entry(tx.sender).or_default(), tx.cost(options));
        queue.cost = queue.cost.saturating_add(cost);
        queue.txs.insert(tx.nonce(), (tx, cost));
    }

    pub fn remove(&mut self, sender: Address, nonce: u64) {
        let Some(queue) = self.queues.get_mut(&sender) else { return };
        if let Some((tx, cost)) = queue.txs.remove(&nonce) {
            queue.cost = queue.cost.saturating_sub(cost);
            self.by_hash.remove(&tx.hash);
        }
        if queue.txs.is_empty() {
            self.queues.remove(&sender);
        }
    }

    pub fn drop_spent(&mut self, sender: Address, account_nonce: u64) {
        while let Some((&nonce, _)) = self.queues.get(&sender).and_then(|it| it.txs.range(..account_nonce).next()) {
            self.remove(sender, nonce);
        }
    }
}

impl Queue {
    fn next_nonce(&self, account_nonce: u64) -> u64 {
        // A queue without a gap, which may hold thousands, needs no walk.
        let end = account_nonce.saturating_add(self.txs.len() as u64);
        if self.txs.last_key_value().is_none_or(|(last, _)| *last < end) {
            return end;
        }
        (account_nonce..end).find(|nonce| !self.txs.contains_key(nonce)).unwrap_or(end)
    }

    fn check_funds(&self, nonce: u64, cost: U256, balance: U256) -> Result<()> {
        const SHORT: &str = "insufficient funds for gas * price + value";
        refuse_if!(cost > balance, "{SHORT}: balance {balance}, tx cost {cost}, overshot {}", cost - balance);
        let (label, added) = match self.txs.get(&nonce) {
            Some((_, old_cost)) => ("tx bumped", cost.saturating_sub(*old_cost)),
            None => ("tx cost", cost),
        };
        let (queued, over) = (self.cost, self.cost.saturating_add(added).saturating_sub(balance));
        refuse_if!(
            !over.is_zero(),
            "{SHORT}: balance {balance}, queued cost {queued}, {label} {added}, overshot {over}"
        );
        Ok(())
    }

    fn check_room(&self, tx: &Tx, account_nonce: u64, rules: &PoolRules) -> Result<()> {
        let (nonce, next) = (tx.nonce(), self.next_nonce(account_nonce));
        match rules.sender_limit {
            SenderLimit::Reth if self.txs.len() >= RETH_SENDER_SLOTS && nonce > account_nonce => {
                return Err(Error::new(-32003, "txpool is full"));
            }
            SenderLimit::Delegated if nonce > account_nonce && !self.txs.contains_key(&nonce) => {
                refuse_if!(next == account_nonce, "gapped-nonce tx from delegated accounts");
                return Err(Error::node("in-flight transaction limit reached for delegated accounts"));
            }
            _ => {}
        }
        refuse_if!(
            rules.refuse_gaps && nonce > next,
            "nonce too high: address {}, tx: {nonce} state: {next}",
            tx.sender
        );
        Ok(())
    }
}

fn outbids(new: u128, old: u128) -> bool {
    new > old && U256::from(new) >= U256::from(old) * U256::from(REPLACEMENT_PERCENT) / U256::from(100)
}

fn check_form(tx: &Tx, options: &Options) -> Result<()> {
    let (fee, cap) = (tx.max_gas_cost(), U256::from(options.pool.fee_cap));
    refuse_if!(fee > cap, "tx fee ({} ether) exceeds the configured cap ({} ether)", in_ether(fee), in_ether(cap));
    let Some(chain_id) = tx.signed.chain_id() else {
        return Err(Error::node("only replay-protected (EIP-155) transactions allowed over RPC"));
    };
    let newest_type = if options.legacy_only { 1 } else { 2 };
    refuse_if!(tx.signed.tx_type() as u8 > newest_type, "transaction type not supported");
    refuse_if!(tx.size > MAX_TX_BYTES, "oversized data: transaction size {}, limit {MAX_TX_BYTES}", tx.size);
    refuse_if!(tx.tip() > tx.max_fee(), "max priority fee per gas higher than max fee per gas");
    let wanted = options.chain_id;
    refuse_if!(chain_id != wanted, "invalid sender: invalid chain id for signer: have {chain_id} want {wanted}");
    Ok(())
}

fn check_gas(tx: &Tx, options: &Options) -> Result<()> {
    let gas = tx.signed.gas_limit();
    refuse_if!(gas > TX_GAS_CAP, "transaction gas limit too high (cap: {TX_GAS_CAP}, tx: {gas})");
    refuse_if!(gas > options.block_gas_limit, "exceeds block gas limit");
    let listed = tx.signed.access_list().map_or(&[][..], |list| list.as_slice());
    let (accounts, slots) = (listed.len() as u64, listed.iter().map(|item| item.storage_keys.len() as u64).sum());
    let needed = calculate_initial_tx_gas(SPEC, tx.signed.input(), tx.signed.is_create(), accounts, slots, 0, None);
    let (intrinsic, floor) = (needed.initial_total_gas(), needed.floor_gas());
    refuse_if!(gas < intrinsic, "intrinsic gas too low: gas {gas}, minimum needed {intrinsic}");
    refuse_if!(gas < floor, "insufficient gas for floor data gas cost: gas {gas}, minimum needed {floor}");
    let (tip, min_tip) = (tx.tip(), options.pool.min_tip);
    refuse_if!(tip < min_tip, "transaction gas price below minimum: gas tip cap {tip}, minimum needed {min_tip}");
    Ok(())
}

/// Rounded to two places.
fn in_ether(wei: U256) -> String {
    let hundredths: u128 = ((wei + U256::from(ETHER / 200)) / U256::from(ETHER / 100)).saturating_to();
    format!("{}.{:02}", hundredths / 100, hundredths % 100)
}
