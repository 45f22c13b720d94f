//! Reads the wallet's past transactions, for a journal that is behind the chain.

use std::collections::BTreeSet;

use bdk_wallet::bitcoin::{Block, OutPoint, Transaction};
use sendonce_core::port::{HistoryScan, HistoryScanEnd, HistoryScanRound, OutsideTx};
use serde::{Deserialize, Serialize};
use tokio::time::Instant;

use crate::authorship::{Author, author};
use crate::chain::BitcoinChain;
use crate::history::{BlockWalk, HISTORY_ROUND_TIME, MAX_HISTORY_BLOCKS, cursor_of, history_node};
use crate::keys::Keys;
use crate::node::{Halt, Head, Node};
use crate::pool::{MAX_MEMPOOL_READ, find_spenders};
use crate::state::State;
use crate::transaction::{Payments, inputs, is_child, received, shown_txid};

/// The longest chain of unconfirmed transactions that nodes keep.
const MAX_GENERATIONS: usize = 64;
/// A coin that was spent this near the head is remembered, since a reorg may give it another spender.
const REORG_DEPTH: u64 = 144;
const PRUNED: &str = "the node has pruned them";

/// What one round hands to the next. It leaves out the coins that the wallet's state has as unspent.
#[derive(Serialize, Deserialize)]
struct Cursor {
    walk: BlockWalk,
    /// Coins that the blocks so far have made and not spent.
    unspent: BTreeSet<OutPoint>,
    /// Coins that are spent, by a transaction that may have yet to be read. Only a `tr` wallet needs them.
    spent: BTreeSet<OutPoint>,
    gaps: Vec<String>,
}

/// The wallet's state when its lane started, and now.
#[derive(Clone, Copy)]
pub struct States<'a> {
    pub opened: &'a State,
    pub now: &'a State,
}

struct Round<'a> {
    chain: &'a BitcoinChain,
    keys: &'a Keys,
    states: States<'a>,
    node: Node,
    head: Head,
    cursor: Cursor,
    transactions: Vec<OutsideTx>,
}

/// One round. It fails only if it came nowhere.
pub async fn history_scan(
    chain: &BitcoinChain,
    keys: &Keys,
    states: States<'_>,
    history_scan: &HistoryScan,
) -> Result<HistoryScanRound, Halt> {
    let (node, head) = history_node(chain, states.now).await?;
    let cursor = cursor_of(history_scan).unwrap_or_else(|| Cursor::new(keys, states, &head, history_scan.since_height));
    let began = cursor.walk;
    let mut round = Round { chain, keys, states, node, head, cursor, transactions: Vec::new() };
    round.recall_spent_coins();
    let end = match round.read().await {
        Ok(Some(end)) => end,
        Err(halt) if round.cursor.walk == began => return Err(halt),
        Ok(None) | Err(_) => round.unfinished(),
    };
    Ok(HistoryScanRound { transactions: round.transactions, end })
}

fn unread(from: u64, until: u64, why: &str) -> String {
    format!("Blocks {from} to {} were not read: {why}.", until - 1)
}

impl States<'_> {
    fn both(&self) -> impl Iterator<Item = &State> {
        [self.opened, self.now].into_iter()
    }

    fn is_unspent(&self, coin: &OutPoint) -> bool {
        self.now.coins.get(coin).is_some_and(|held| held.unspent_since().is_some())
    }
}

impl Cursor {
    fn new(keys: &Keys, states: States, head: &Head, since: u64) -> Self {
        let since = since.max(1);
        let first = since.max(head.oldest).max(head.height.saturating_sub(MAX_HISTORY_BLOCKS - 1));
        let mut gaps = Vec::new();
        if first > since {
            let too_old = format!("a history scan reads the newest {MAX_HISTORY_BLOCKS}");
            gaps.push(unread(since, first, if first == head.oldest { PRUNED } else { &too_old }));
        }
        let knows_coins = |state: &State| state.blocks.first_key_value().is_some_and(|(height, _)| *height < first);
        if keys.is_taproot && first > 1 && !states.both().any(knows_coins) {
            gaps.push(format!(
                "A transaction that left no change, and spent only coins from before block {first}, was not recognised."
            ));
        }
        Self { walk: BlockWalk::from(first), unspent: BTreeSet::new(), spent: BTreeSet::new(), gaps }
    }
}

impl Round<'_> {
    /// The wallet's state forgets spent coins, so after a restart only the cursor may know them.
    fn recall_spent_coins(&mut self) {
        if self.keys.is_taproot {
            let known = self.states.both().flat_map(|state| state.coins.keys());
            self.cursor.spent.extend(known.filter(|coin| !self.states.is_unspent(coin)));
        }
    }

    fn unfinished(&mut self) -> HistoryScanEnd {
        self.cursor.unspent.retain(|coin| !self.states.is_unspent(coin));
        self.cursor.walk.unfinished(&self.cursor, self.head.height)
    }

    /// None if the round's time ran out.
    async fn read(&mut self) -> Result<Option<HistoryScanEnd>, Halt> {
        let started = Instant::now();
        self.cursor.walk.rewind(&self.node).await?;
        if self.cursor.walk.next < self.head.oldest {
            self.cursor.gaps.push(unread(self.cursor.walk.next, self.head.oldest, PRUNED));
            self.cursor.walk.skip_to(self.head.oldest);
        }
        while self.cursor.walk.next <= self.head.height {
            let block = self.cursor.walk.peek(self.chain, &self.node).await?.ok_or(Halt::Moved)?;
            self.read_block(&block).await?;
            if started.elapsed() >= HISTORY_ROUND_TIME {
                return Ok(None);
            }
        }
        // The rest counts only if one round does it all, so that no transaction slips between the mempool and a block.
        let mempool_gap = self.read_mempool().await?;
        self.cursor.walk.rewind(&self.node).await?;
        for _ in 0..MAX_HISTORY_BLOCKS {
            let Some(block) = self.cursor.walk.peek(self.chain, &self.node).await? else { break };
            self.read_block(&block).await?;
        }
        let is_listed = |reported: &OutsideTx| self.transactions.iter().any(|listed| listed.tx == reported.tx);
        let missed = self.states.now.reported_outside_of(self.cursor.walk.first).filter(|one| !is_listed(one));
        self.transactions.extend(missed.collect::<Vec<_>>());
        let gaps: Vec<_> = self.cursor.gaps.iter().cloned().chain(mempool_gap).collect();
        Ok(Some(HistoryScanEnd::Finished { gap: (!gaps.is_empty()).then(|| gaps.join(" ")) }))
    }

    async fn read_block(&mut self, block: &Block) -> Result<(), Halt> {
        let (height, hash) = (self.cursor.walk.next, block.block_hash());
        let may_be_undone = self.head.height.saturating_sub(height) < REORG_DEPTH;
        // A `wpkh` input shows whose it is, so that wallet needs only the coins that its state has yet to learn of.
        let keeps_coins = self.keys.is_taproot || height > self.states.now.height();
        for tx in &block.txdata {
            let ours: Vec<_> = inputs(tx).filter(|input| self.is_ours(input)).collect();
            let author = if ours.is_empty() { author(&self.node, tx, hash, self.keys).await? } else { Author::Wallet };
            self.list(tx, Some(height), author);
            for coin in ours {
                self.cursor.unspent.remove(&coin);
                if self.keys.is_taproot && may_be_undone {
                    self.cursor.spent.insert(coin);
                } else {
                    self.cursor.spent.remove(&coin);
                }
            }
            if keeps_coins {
                self.cursor.unspent.extend(received(tx, self.keys).map(|(outpoint, _)| outpoint));
            }
        }
        self.cursor.walk.pass(block);
        Ok(())
    }

    fn is_ours(&self, coin: &OutPoint) -> bool {
        self.cursor.unspent.contains(coin) || self.cursor.spent.contains(coin) || self.states.is_unspent(coin)
    }

    /// Gives a sentence if part of it was left unread.
    async fn read_mempool(&mut self) -> Result<Option<String>, Halt> {
        let mut coins: BTreeSet<_> = self.states.now.unspent().chain(self.cursor.unspent.iter().copied()).collect();
        for _ in 0..MAX_GENERATIONS {
            let search = find_spenders(&self.node, &self.node.spent(coins).await?).await?;
            for tx in &search.found {
                self.list(tx, None, Author::Wallet);
            }
            coins = search.found.iter().flat_map(|tx| received(tx, self.keys)).map(|(outpoint, _)| outpoint).collect();
            self.cursor.unspent.extend(&coins);
            if !search.complete {
                return Ok(Some(format!("Only {MAX_MEMPOOL_READ} transactions of the mempool were read.")));
            }
            if coins.is_empty() {
                break;
            }
        }
        Ok(None)
    }

    fn list(&mut self, tx: &Transaction, height: Option<u64>, author: Author) {
        if author == Author::Other || is_child(tx, self.keys) {
            return;
        }
        let txid = tx.compute_txid();
        if self.states.both().any(|state| state.slot_of(&txid).is_some()) {
            return;
        }
        let Payments { actions, mut summary } = Payments::of(tx, self.keys);
        if author == Author::Unknown {
            summary.push_str(" (it may be a deposit: the node cannot say whose coins it spent)");
        }
        self.transactions.retain(|listed| listed.tx != shown_txid(txid));
        self.transactions.push(OutsideTx { tx: shown_txid(txid), height, actions, summary, envelope: None });
    }
}
