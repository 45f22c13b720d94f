//! Reads the wallet's past transactions, for a journal that is behind the chain.

use std::collections::BTreeSet;

use bdk_wallet::bitcoin::{OutPoint, Transaction};
use sendonce_core::port::{OutsideTx, Surveyed};

use crate::authorship::{Author, author};
use crate::chain::BitcoinChain;
use crate::keys::Keys;
use crate::node::{Halt, Node, heads};
use crate::pool::{MAX_MEMPOOL_READ, find_spenders};
use crate::state::State;
use crate::transaction::{Payments, inputs, is_child, received, shown};

/// Two weeks.
pub const MAX_SURVEY_BLOCKS: u64 = 2_016;
/// The longest chain of unconfirmed transactions that nodes keep.
const MAX_GENERATIONS: usize = 64;

pub struct Surveyor<'a> {
    keys: &'a Keys,
    /// The state when the lane started, and now.
    states: [&'a State; 2],
    coins: BTreeSet<OutPoint>,
    transactions: Vec<OutsideTx>,
    gaps: Vec<String>,
}

impl<'a> Surveyor<'a> {
    pub fn new(keys: &'a Keys, states: [&'a State; 2]) -> Self {
        let coins = states.iter().flat_map(|state| state.coins.keys().copied()).collect();
        Self { keys, states, coins, transactions: Vec::new(), gaps: Vec::new() }
    }

    pub async fn survey(mut self, chain: &BitcoinChain, since: u64) -> Result<Surveyed, Halt> {
        let (node, head) = heads(chain).await?.into_iter().next().ok_or(Halt::Moved)?;
        let since = since.max(1);
        let first = since.max(head.oldest).max(head.height.saturating_sub(MAX_SURVEY_BLOCKS - 1));
        if first > since {
            let why = if first == head.oldest {
                "the node has pruned them".into()
            } else {
                format!("a survey reads the newest {MAX_SURVEY_BLOCKS}")
            };
            self.gaps.push(format!("Blocks {since} to {} were not read: {why}.", first - 1));
        }
        let knows_coins = |state: &&State| state.blocks.first_key_value().is_some_and(|(height, _)| *height < first);
        if self.keys.is_taproot && first > 1 && !self.states.iter().any(knows_coins) {
            self.gaps.push(format!(
                "A transaction that left no change, and spent only coins from before block {first}, was not recognised."
            ));
        }
        for height in first..=head.height {
            self.read_block(&node, height).await?;
        }
        self.read_mempool(&node).await?;
        // What left the mempool meanwhile is in these.
        let mut height = head.height.saturating_add(1);
        while height - head.height <= MAX_SURVEY_BLOCKS && node.hash(height).await?.is_some() {
            self.read_block(&node, height).await?;
            height = height.saturating_add(1);
        }
        Ok(Surveyed { transactions: self.transactions, gap: (!self.gaps.is_empty()).then(|| self.gaps.join(" ")) })
    }

    async fn read_block(&mut self, node: &Node, height: u64) -> Result<(), Halt> {
        let block = node.block_at(height).await?;
        let hash = block.block_hash();
        for tx in &block.txdata {
            let spends_ours = inputs(tx).any(|input| self.coins.contains(&input));
            let author = if spends_ours { Author::Wallet } else { author(node, tx, hash, self.keys).await? };
            self.note(tx, Some(height), author);
        }
        Ok(())
    }

    async fn read_mempool(&mut self, node: &Node) -> Result<(), Halt> {
        let [_, now] = self.states;
        let mut coins: Vec<_> = now.unspent().collect();
        for _ in 0..MAX_GENERATIONS {
            let answers = node.unspent(&coins).await?;
            let taken = coins.iter().zip(answers).filter_map(|(coin, free)| free.is_none().then_some(*coin)).collect();
            let search = find_spenders(node, &taken).await?;
            if !search.complete {
                self.gaps.push(format!("Only {MAX_MEMPOOL_READ} transactions of the mempool were read."));
            }
            search.found.iter().for_each(|tx| self.note(tx, None, Author::Wallet));
            coins = search.found.iter().flat_map(|tx| received(tx, self.keys)).map(|(outpoint, _)| outpoint).collect();
            if coins.is_empty() || !search.complete {
                break;
            }
        }
        Ok(())
    }

    fn note(&mut self, tx: &Transaction, height: Option<u64>, author: Author) {
        self.coins.extend(received(tx, self.keys).map(|(outpoint, _)| outpoint));
        if author == Author::Other || is_child(tx, self.keys) {
            return;
        }
        let txid = tx.compute_txid();
        if self.states.iter().any(|state| state.slot_of(&txid).is_some()) {
            return;
        }
        let Payments { actions, mut summary } = Payments::of(tx, self.keys);
        if author == Author::Unknown {
            summary.push_str(" (it may be a deposit: the node cannot say whose coins it spent)");
        }
        self.transactions.retain(|listed| listed.tx != shown(txid));
        self.transactions.push(OutsideTx { tx: shown(txid), height, actions, summary });
    }
}
