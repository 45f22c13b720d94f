//! Lists the wallet's coins and pending deposits for a person. No decision rests on this.

use std::collections::{HashMap, HashSet};

use bdk_wallet::bitcoin::{Address, OutPoint, TxOut, Txid};
use sendonce_client::wire::{Coin, CoinList, CoinState};
use sendonce_core::{Decimal, U256};
use tokio::sync::Mutex;

use crate::chain::BitcoinChain;
use crate::keys::Keys;
use crate::node::{Halt, Node};
use crate::pool::{MAX_MEMPOOL_READ, TRANSACTIONS_A_READ};
use crate::settings::DECIMALS;
use crate::state::State;
use crate::transaction::{inputs, received};

/// A lane that is further behind than this is still catching up.
const MAX_BLOCKS_READ: u64 = 24;
const COINBASE_DEPTH: u64 = 101;

/// What each transaction of the mempool pays the wallet, so that none is read twice.
#[derive(Default)]
pub struct PooledOutputs(Mutex<HashMap<Txid, Vec<PooledOutput>>>);

#[derive(Clone)]
struct PooledOutput {
    outpoint: OutPoint,
    output: TxOut,
    is_change: bool,
}

pub async fn list(
    chain: &BitcoinChain,
    keys: &Keys,
    mut state: State,
    pooled: &PooledOutputs,
) -> Result<CoinList, Halt> {
    let heads = chain.headers.heads().await?;
    let Some((node, head)) = heads.iter().max_by_key(|(_, head)| head.height) else { return Ok(CoinList::default()) };
    // The mempool comes first, so that a deposit that is mined meanwhile is in one reading or the other.
    let (mut pending, has_read_pool) = pooled.read(node, keys, &state).await?;
    let has_read_blocks = read_on(node, keys, &mut state).await?;
    pending.retain(|pooled| !state.coins.contains_key(&pooled.outpoint));
    let tip = head.height.max(state.height());

    let coin = |outpoint: &OutPoint, output: &TxOut, confirmations, state| Coin {
        transaction_hash: outpoint.txid.to_string(),
        output_index: outpoint.vout,
        address: Address::from_script(&output.script_pubkey, keys.network).map(|to| to.to_string()).unwrap_or_default(),
        amount: Decimal::from_units(U256::from(output.value.to_sat()), DECIMALS).to_string(),
        confirmations,
        state,
    };
    let mined: Vec<_> = state.coins.iter().filter_map(|(at, held)| Some((*at, held, held.unspent_since()?))).collect();
    let outpoints: Vec<OutPoint> = mined.iter().map(|(outpoint, ..)| *outpoint).collect();
    let mut coins = Vec::new();
    for ((outpoint, held, height), unspent) in mined.iter().zip(node.unspent(&outpoints).await?) {
        let depth = tip.saturating_add(1).saturating_sub(*height);
        let standing = match unspent {
            None => CoinState::InUse,
            Some(unspent) if unspent.coinbase && depth < COINBASE_DEPTH => CoinState::Confirming,
            Some(_) if depth < chain.config.info.confirmations => CoinState::Confirming,
            Some(_) => CoinState::Spendable,
        };
        coins.push(coin(outpoint, &held.output, depth, standing));
    }
    for PooledOutput { outpoint, output, is_change } in &pending {
        coins.push(coin(
            outpoint,
            output,
            0,
            if *is_change { CoinState::PendingChange } else { CoinState::PendingDeposit },
        ));
    }
    coins.sort_by_key(|coin| coin.confirmations);
    Ok(CoinList { coins, complete: has_read_pool && has_read_blocks })
}

/// Brings a copy of the state up to the node's head, and says whether it got there.
async fn read_on(node: &Node, keys: &Keys, state: &mut State) -> Result<bool, Halt> {
    for _ in 0..=MAX_BLOCKS_READ {
        let Some((height, parent)) = state.tip() else { break };
        let Some(hash) = node.hash(height + 1).await? else { return Ok(true) };
        let Some(block) = node.block(hash).await?.filter(|block| block.header.prev_blockhash == parent) else { break };
        state.apply(height + 1, &block, keys);
    }
    Ok(false)
}

impl PooledOutputs {
    /// Also says whether all of the mempool has been read.
    async fn read(&self, node: &Node, keys: &Keys, state: &State) -> Result<(Vec<PooledOutput>, bool), Halt> {
        let mut known = self.0.lock().await;
        let mempool: HashSet<Txid> = node.mempool().await?.into_iter().collect();
        known.retain(|txid, _| mempool.contains(txid));
        let unread: Vec<Txid> = mempool.into_iter().filter(|txid| !known.contains_key(txid)).collect();
        for txids in unread.chunks(TRANSACTIONS_A_READ).take(MAX_MEMPOOL_READ / TRANSACTIONS_A_READ) {
            for tx in node.pooled_transactions(txids).await? {
                let txid = tx.compute_txid();
                let is_change =
                    state.known.contains_key(&txid) || inputs(&tx).any(|input| state.coins.contains_key(&input));
                let paid = received(&tx, keys).map(|(outpoint, output)| PooledOutput {
                    outpoint,
                    output: output.clone(),
                    is_change,
                });
                known.insert(txid, paid.collect());
            }
        }
        Ok((known.values().flatten().cloned().collect(), unread.len() <= MAX_MEMPOOL_READ))
    }
}
