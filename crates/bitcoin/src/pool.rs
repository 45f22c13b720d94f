//! What the mempool is doing with the wallet's coins.

use std::collections::{BTreeMap, BTreeSet};

use bdk_wallet::bitcoin::{OutPoint, Transaction, Txid};
use sendonce_chain::rpc::RpcError;

use crate::keys::Keys;
use crate::node::{Halt, Node, Unspent};
use crate::state::State;
use crate::transaction::{Payments, inputs, is_child};

/// How much of its mempool is read from a node that cannot say what spends an output.
pub const MAX_MEMPOOL_READ: usize = 20_000;
pub const TRANSACTIONS_A_READ: usize = 200;
/// Up to this many coins are asked about one by one.
const FEW_COINS: usize = 4;

/// The transactions in a node's mempool that spend the wallet's coins.
#[derive(Default)]
pub struct Pool {
    pub transactions: BTreeMap<Txid, Pooled>,
    /// Coins that the mempool spends, by a transaction that a bounded search did not reach.
    pub untraced: BTreeSet<OutPoint>,
    /// The coins that nothing spent at the last reading.
    free: BTreeMap<OutPoint, Unspent>,
}

pub struct Pooled {
    pub inputs: Vec<OutPoint>,
    pub is_child: bool,
    pub payments: Payments,
}

pub struct Search {
    pub found: Vec<Transaction>,
    /// False if part of the mempool was left unread.
    pub complete: bool,
}

pub async fn find_spenders(node: &Node, coins: &BTreeSet<OutPoint>) -> Result<Search, RpcError> {
    let (mut found, mut open) = (Vec::new(), coins.clone());
    if coins.is_empty() {
        return Ok(Search { found, complete: true });
    }
    let mut txids = match node.pooled_spenders(&Vec::from_iter(coins.iter().copied())).await? {
        Some(spenders) => Vec::from_iter(BTreeSet::from_iter(spenders)),
        None => node.mempool().await?,
    };
    let all_read = txids.len() <= MAX_MEMPOOL_READ;
    txids.truncate(MAX_MEMPOOL_READ);
    for txids in txids.chunks(TRANSACTIONS_A_READ) {
        for tx in node.pooled_transactions(txids).await? {
            if inputs(&tx).filter(|input| open.remove(input)).count() > 0 {
                found.push(tx);
            }
        }
        if open.is_empty() {
            break;
        }
    }
    Ok(Search { found, complete: all_read || open.is_empty() })
}

impl Pooled {
    pub fn of(tx: &Transaction, keys: &Keys) -> (Txid, Self) {
        let payments = Payments::of(tx, keys);
        (tx.compute_txid(), Self { inputs: inputs(tx).collect(), is_child: is_child(tx, keys), payments })
    }
}

impl Pool {
    /// Finds what spends each of the unspent coins, trying the `attempts` first. Returns the coins that nothing spends.
    pub async fn refresh(
        &mut self,
        node: &Node,
        keys: &Keys,
        state: &State,
        attempts: impl Iterator<Item = Txid>,
    ) -> Result<BTreeMap<OutPoint, Unspent>, Halt> {
        let coins: Vec<_> = state.unspent().collect();
        let free = self.read_free(node, state, &coins).await?;
        let likely = Vec::from_iter(BTreeSet::from_iter(attempts.chain(self.transactions.keys().copied())));
        let mut pooled = node.pooled(&likely).await?;
        self.transactions.retain(|txid, _| pooled.contains(txid));
        pooled.retain(|txid| !self.transactions.contains_key(txid));
        self.add(node.pooled_transactions(&pooled).await?, keys);

        let mut taken: BTreeSet<_> = coins.iter().filter(|coin| !free.contains_key(coin)).copied().collect();
        self.untraced.retain(|coin| taken.remove(coin));
        self.drop_traced(&mut taken);
        let search = find_spenders(node, &taken).await?;
        self.add(search.found, keys);
        self.drop_traced(&mut taken);
        if search.complete && !taken.is_empty() {
            // Its spender has just been mined or replaced, and must not go unseen.
            return Err(Halt::Moved);
        }
        self.untraced.extend(taken);
        Ok(free)
    }

    /// One call shows which of the coins that were free still are, so that only the others cost a call each.
    async fn read_free(
        &mut self,
        node: &Node,
        state: &State,
        coins: &[OutPoint],
    ) -> Result<BTreeMap<OutPoint, Unspent>, Halt> {
        let mut free = BTreeMap::new();
        let were_free: Vec<_> = coins.iter().filter(|coin| self.free.contains_key(coin)).copied().collect();
        if were_free.len() > FEW_COINS {
            let untouched = node.untouched_in_mempool(&were_free).await;
            // That call says nothing of a block that the wallet has not read.
            if !untouched.is_empty() && Some(node.best_hash().await?) != state.tip().map(|(_, hash)| hash) {
                return Err(Halt::Moved);
            }
            let still_free = were_free.into_iter().filter(|coin| untouched.contains(coin));
            free.extend(still_free.filter_map(|coin| Some((coin, *self.free.get(&coin)?))));
        }
        let others: Vec<_> = coins.iter().filter(|coin| !free.contains_key(coin)).copied().collect();
        let answers = node.unspent(&others).await?;
        free.extend(others.into_iter().zip(answers).filter_map(|(coin, unspent)| Some((coin, unspent?))));
        self.free.clone_from(&free);
        Ok(free)
    }

    fn add(&mut self, transactions: Vec<Transaction>, keys: &Keys) {
        self.transactions.extend(transactions.iter().map(|tx| Pooled::of(tx, keys)));
    }

    fn drop_traced(&self, coins: &mut BTreeSet<OutPoint>) {
        for input in self.transactions.values().flat_map(|pooled| &pooled.inputs) {
            coins.remove(input);
        }
    }
}
