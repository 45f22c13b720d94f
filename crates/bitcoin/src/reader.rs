//! One reading of the wallet's account: catch up, read the mempool, and say what was found.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use bdk_wallet::bitcoin::{OutPoint, Txid};
use parking_lot::Mutex;
use sendonce_core::intent::Digest;
use sendonce_core::port::{
    AccountQuery, AccountState, BlocksQuery, Checkpoint, CoinSet, Observation, ProviderTip, SlotStates, Spends, Watched,
};
use sendonce_core::{NATIVE, U256};

use crate::block_reader::BlockReader;
use crate::node::{Halt, Node, Unspent};
use crate::pool::Pool;
use crate::saved_state::SavedState;
use crate::state::Known;
use crate::transaction::{Payments, native_outpoint, shown, shown_txid, txid};

/// How far past finality blocks can still be undone without a scan.
const SPARE_BLOCKS: u64 = 24;

pub struct AccountReader {
    pub blocks: BlockReader,
    pub pool: Pool,
    /// The coins of `pool.untraced` as the last answer had them.
    pub untraced: BTreeSet<OutPoint>,
    pub descriptor: Digest,
}

/// What passes between a reading of the account and the other calls, which must not wait for it to end.
pub struct Shared {
    /// It has every coin that the lane has been shown.
    pub saved_state: Mutex<Arc<SavedState>>,
    /// Attempts that no reading has taken note of yet.
    pub signed: Mutex<Vec<(Txid, Known)>>,
    pub dropped: Mutex<Option<Dropped>>,
}

impl Shared {
    pub fn saved_state(&self) -> Arc<SavedState> {
        self.saved_state.lock().clone()
    }
}

/// The heights at which a node has dropped the blocks that the wallet had read, with no others in their place yet.
#[derive(Clone)]
pub struct Dropped {
    provider: String,
    heights: RangeInclusive<u64>,
}

impl Dropped {
    /// Shows that the node is not merely behind those blocks.
    pub fn mark(&self, tip: &mut ProviderTip) {
        if tip.provider == self.provider {
            let above_head = self.heights.clone().filter(|height| *height > tip.head);
            tip.hashes.extend(above_head.map(|height| (height, ProviderTip::NO_BLOCK)));
        }
    }
}

/// What a reading tells the lane.
pub struct Answer {
    pub observations: Vec<Observation>,
    /// Why the mempool could not be read. The answer then holds only what blocks show.
    pub mempool_trouble: Option<Halt>,
}

fn attempts(slot: &Watched) -> impl Iterator<Item = Txid> {
    slot.attempts.iter().map(|(hash, _)| txid(*hash))
}

impl AccountReader {
    /// Whatever is reported only once is taken after the last wait, so a reading that fails or is dropped loses
    /// nothing.
    pub async fn read(&mut self, query: &AccountQuery, shared: &Shared, is_last_try: bool) -> Result<Answer, Halt> {
        let watched = &query.watched[..];
        let (node, head) = self.blocks.chain.headers.highest().await?;
        self.learn_attempts(watched, shared);
        self.blocks.catch_up(&node, &head, watched).await?;
        let likely: Vec<_> = watched.iter().flat_map(attempts).collect();
        let mempool = match self.pool.refresh(&node, &self.blocks.keys, &self.blocks.state, likely.into_iter()).await {
            Err(Halt::Moved) if !is_last_try => return Err(Halt::Moved),
            // The lane scans from its newest block on, so it must hear of outside use before it records a later one.
            Err(halt) if query.comparing && self.has_mined_outside_use() => return Err(halt),
            read => read,
        };
        // An attempt may have been signed and sent while those were being read.
        self.learn_attempts(watched, shared);
        let spends = self.spends(&node, watched).await?;

        *shared.dropped.lock() = self.dropped(&node);
        self.blocks.lowest_undone = None;
        let (account, balance, mempool_trouble) = match mempool {
            Ok(free) => {
                let coins = self.take_coins(&free, watched);
                let amount = coins.coins.iter().map(|held| U256::from(held.coin.value)).sum();
                let (provider, height) = (node.0.name().into(), self.blocks.state.height());
                let account = Observation::Account(AccountState {
                    provider,
                    height,
                    slots: SlotStates::Coins(coins),
                    vouch: sendonce_core::port::Vouch::Yes,
                });
                (Some(account), Some(Observation::Balance { asset: NATIVE.into(), amount }), None)
            }
            // Outside use stays in the state, and so in the checkpoint, until an answer can report it.
            Err(halt) => (None, None, Some(halt)),
        };
        let checkpoint = self.take_checkpoint(shared).map(Observation::Checkpoint);
        let observations =
            [checkpoint, account, Some(Observation::Spends(spends)), balance].into_iter().flatten().collect();
        Ok(Answer { observations, mempool_trouble })
    }

    fn learn_attempts(&mut self, watched: &[Watched], shared: &Shared) {
        let known = &mut self.blocks.state.known;
        known.extend(shared.signed.lock().drain(..));
        for slot in watched {
            let Some(pinned) = slot.inputs.first() else { continue };
            let attempt = Known { anchor: native_outpoint(*pinned), slot: Some(slot.position), cost: None };
            for txid in attempts(slot) {
                known.entry(txid).or_insert(attempt).slot = attempt.slot;
            }
        }
    }

    async fn spends(&self, node: &Node, watched: &[Watched]) -> Result<Spends, Halt> {
        let (state, mut spends) = (&self.blocks.state, Spends::default());
        for slot in watched {
            match state.spend(slot, node.0.name()) {
                Some(spend) => spends.found.push((slot.position, spend)),
                None if state.is_spent_unread(slot) => {}
                None => spends.losses.extend(state.losses(slot, self.blocks.chain.config.info.confirmations)),
            }
        }
        if !spends.found.is_empty() || self.blocks.lowest_undone.is_some() {
            spends.tips = self.tips(node, &spends).await?;
        }
        Ok(spends)
    }

    /// The followed node comes first, and its head is given as the block that the coins are from. The tips also show
    /// what has become of blocks that were undone, so that the lane learns of a reorg together with the checkpoint.
    async fn tips(&self, node: &Node, spends: &Spends) -> Result<Vec<ProviderTip>, Halt> {
        let (chain, state) = (&self.blocks.chain, &self.blocks.state);
        let (height, hash) = state.tip().ok_or(Halt::Moved)?;
        let mut followed = chain.headers.tip_at(node.0.name(), height);
        if let Some(lowest) = self.blocks.lowest_undone {
            let replaced = state.blocks.range(lowest..).take_while(|(at, _)| **at <= self.blocks.highest_undone);
            followed.hashes.extend(replaced.map(|(at, hash)| (*at, shown(*hash))));
        }
        followed.hashes.extend(spends.found.iter().map(|(_, spend)| (spend.block.height, spend.block.hash)));

        let mut others = Vec::new();
        if chain.providers.list().len() > 1 {
            let query = BlocksQuery { heights: followed.hashes.keys().copied().collect(), ..BlocksQuery::default() };
            others = chain.headers.tips(&query).await;
            others.retain(|tip| tip.provider != followed.provider);
        }
        if node.hash(height).await? != Some(hash) {
            return Err(Halt::Moved);
        }
        if let Some(dropped) = self.dropped(node) {
            dropped.mark(&mut followed);
        }
        let no_higher = |tip: ProviderTip| ProviderTip {
            hashes: tip.hashes,
            ..chain.headers.tip_at(&tip.provider, tip.head.min(height))
        };
        Ok([followed].into_iter().chain(others.into_iter().map(no_higher)).collect())
    }

    fn dropped(&self, node: &Node) -> Option<Dropped> {
        let heights = self.blocks.state.height().saturating_add(1)..=self.blocks.highest_undone;
        (!heights.is_empty()).then(|| Dropped { provider: node.0.name().into(), heights })
    }

    /// `free` holds the coins that nothing in the mempool spends. What has been reported may then be forgotten.
    fn take_coins(&mut self, free: &BTreeMap<OutPoint, Unspent>, watched: &[Watched]) -> CoinSet {
        let reserved = watched.iter().flat_map(|slot| &slot.inputs).map(|input| native_outpoint(*input)).collect();
        let sent_outside = self.take_outside(&reserved);
        let kept_blocks = self.kept_blocks();
        let state = &mut self.blocks.state;
        let pooled = self.pool.transactions.keys().filter_map(|txid| Some((state.slot_of(txid)?, shown_txid(*txid))));
        let coins = CoinSet {
            coins: state.wallet_coins(free, self.blocks.chain.config.info.confirmations),
            pooled: pooled.filter(|(position, _)| watched.iter().any(|slot| slot.position == *position)).collect(),
            spent_unread: watched.iter().filter(|slot| state.is_spent_unread(slot)).map(|slot| slot.position).collect(),
            sent_outside,
        };
        // The lane may have reserved any coin of the last answer since it asked, so only older news is dropped.
        state.forget_below(self.blocks.shown_height.saturating_sub(kept_blocks), &reserved);
        self.blocks.shown_height = state.height();
        coins
    }

    fn kept_blocks(&self) -> u64 {
        self.blocks.chain.config.finality_depth + SPARE_BLOCKS
    }

    fn has_mined_outside_use(&self) -> bool {
        let state = &self.blocks.state;
        state.has_unreported_use || state.mined_spenders().any(|(txid, _)| !state.known.contains_key(&txid))
    }

    /// Whether anything has spent from the wallet that is neither the journal's nor already reported.
    fn take_outside(&mut self, reserved: &BTreeSet<OutPoint>) -> bool {
        let state = &mut self.blocks.state;
        let pooled =
            self.pool.transactions.iter().filter(|(_, pooled)| !pooled.is_child).filter_map(|(txid, pooled)| {
                Some((*txid, *pooled.inputs.iter().find(|input| state.coins.contains_key(input))?))
            });
        let outside: Vec<_> =
            state.mined_spenders().chain(pooled).filter(|(txid, _)| !state.known.contains_key(txid)).collect();
        let untraced = self.pool.untraced.difference(&self.untraced).any(|coin| !reserved.contains(coin));
        let found = std::mem::take(&mut state.has_unreported_use) || untraced || !outside.is_empty();

        self.untraced.clone_from(&self.pool.untraced);
        state.known.extend(outside.into_iter().map(|(txid, anchor)| (txid, Known { anchor, slot: None, cost: None })));
        found
    }

    fn take_checkpoint(&mut self, shared: &Shared) -> Option<Checkpoint> {
        let kept_blocks = self.kept_blocks();
        let state = &mut self.blocks.state;
        state.keep_newest_blocks(kept_blocks);
        for (txid, spender) in &mut state.spenders {
            // The journal has the payments of its own transactions, and a checkpoint need not repeat a thousand of
            // them.
            if state.known.get(txid).is_some_and(|known| known.slot.is_some()) {
                spender.payments = Payments::default();
            }
        }
        let (checkpoint, saved_state) = shared.saved_state().advance(state, self.descriptor)?;
        *shared.saved_state.lock() = Arc::new(saved_state);
        Some(checkpoint)
    }
}
