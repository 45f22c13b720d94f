//! One look at the chain: catch up, read the mempool, ask every provider, and say what was found.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use bdk_wallet::bitcoin::{OutPoint, Txid};
use sendonce_core::intent::Digest;
use sendonce_core::port::{Look, Sight, View, Watched};
use sendonce_core::{NATIVE, U256};

use crate::follow::Follower;
use crate::node::{Halt, Head, Node, heads};
use crate::pool::Pool;
use crate::state::Known;
use crate::transaction::{Payments, native_outpoint, shown, txid};
use crate::wallet::Shared;

/// How far past finality blocks can still be undone without a scan.
const SPARE_BLOCKS: u64 = 24;

pub struct Looker {
    pub follower: Follower,
    pub pool: Pool,
    /// The coins of `pool.untraced` as the last view had them.
    pub untraced: BTreeSet<OutPoint>,
    pub descriptor: Digest,
}

fn attempts(slot: &Watched) -> impl Iterator<Item = Txid> {
    slot.attempts.iter().map(|(hash, _)| txid(*hash))
}

impl Looker {
    /// Whatever is reported only once is taken after the last wait, so a look that fails or is dropped loses nothing.
    pub async fn look(&mut self, look: &Look, shared: &Shared) -> Result<View, Halt> {
        let (chain, keys) = (self.follower.chain.clone(), self.follower.keys.clone());
        let confirmations = chain.config.info.confirmations;
        let nodes = heads(&chain).await?;
        let (node, head) = nodes.first().ok_or(Halt::Moved)?;
        self.learn_attempts(&look.watched, shared);
        self.follower.catch_up(node, head, &look.watched).await?;
        let coins: Vec<_> = self.follower.state.unspent().collect();
        let likely: Vec<_> = look.watched.iter().flat_map(attempts).collect();
        let free = self.pool.refresh(node, &keys, &coins, likely.into_iter()).await?;
        // An attempt may have been signed and sent while those were being read.
        self.learn_attempts(&look.watched, shared);

        let state = &self.follower.state;
        let mut view = View { block_time: Some(chain.config.info.block_time), ..View::default() };
        for slot in &look.watched {
            match state.spend(slot, node.0.name()) {
                Some(spend) => view.spends.push((slot.position, spend)),
                None if state.is_spent_unread(slot) => drop(view.spent_unread.insert(slot.position)),
                None => view.losses.extend(state.losses(slot, confirmations)),
            }
        }
        let pooled = self.pool.transactions.keys().filter_map(|txid| Some((state.slot_of(txid)?, shown(*txid))));
        view.pooled =
            pooled.filter(|(position, _)| look.watched.iter().any(|slot| slot.position == *position)).collect();
        view.coins = state.wallet_coins(&free, confirmations);
        view.balances.insert(NATIVE.into(), view.coins.iter().map(|held| U256::from(held.coin.value)).sum());
        view.market = Some(chain.quotes.current(&chain.providers, &chain.config).await?.1);
        let heights = look.heights.iter().copied().chain(view.spends.iter().map(|(_, spend)| spend.block.height));
        view.sights = self.sights(&nodes, heights.collect()).await?;

        let reserved = look.watched.iter().flat_map(|slot| &slot.inputs).map(|input| native_outpoint(*input)).collect();
        view.sent_outside = self.take_outside(&reserved);
        // The lane may have reserved any coin of the last view since it made this look, so only older news is dropped.
        let kept_blocks = chain.config.finality_depth + SPARE_BLOCKS;
        self.follower.state.forget_below(self.follower.shown_height.saturating_sub(kept_blocks), &reserved);
        self.follower.state.keep_newest_blocks(kept_blocks);
        self.follower.shown_height = self.follower.state.height();
        if let Some((memo, recorded)) = shared.recorded().advance(&self.follower.state, self.descriptor) {
            *shared.recorded.lock() = Arc::new(recorded);
            view.memo = Some(memo);
        }
        Ok(view)
    }

    fn learn_attempts(&mut self, watched: &[Watched], shared: &Shared) {
        let known = &mut self.follower.state.known;
        known.extend(shared.signed.lock().drain(..));
        for slot in watched {
            let Some(pinned) = slot.inputs.first() else { continue };
            let attempt = Known { anchor: native_outpoint(*pinned), slot: Some(slot.position), cost: None };
            for txid in attempts(slot) {
                known.entry(txid).or_insert(attempt).slot = attempt.slot;
            }
        }
    }

    /// Whether anything has spent from the wallet that is neither the journal's nor already reported.
    fn take_outside(&mut self, reserved: &BTreeSet<OutPoint>) -> bool {
        let state = &mut self.follower.state;
        let mined = state.spenders.iter().filter_map(|(txid, spender)| Some((*txid, spender.anchor?)));
        let pooled =
            self.pool.transactions.iter().filter(|(_, pooled)| !pooled.is_child).filter_map(|(txid, pooled)| {
                Some((*txid, *pooled.inputs.iter().find(|input| state.coins.contains_key(input))?))
            });
        let outside: Vec<_> = mined.chain(pooled).filter(|(txid, _)| !state.known.contains_key(txid)).collect();
        let untraced = self.pool.untraced.difference(&self.untraced).any(|coin| !reserved.contains(coin));
        let found = std::mem::take(&mut self.follower.sent_outside) || untraced || !outside.is_empty();

        self.untraced.clone_from(&self.pool.untraced);
        state.known.extend(outside.into_iter().map(|(txid, anchor)| (txid, Known { anchor, slot: None, cost: None })));
        for (txid, spender) in &mut state.spenders {
            // The journal has the payments of its own transactions, and a memo need not repeat a thousand of them.
            if state.known.get(txid).is_some_and(|known| known.slot.is_some()) {
                spender.payments = Payments::default();
            }
        }
        found
    }

    /// The first node is the one that was followed. Its head is given as the block that the coins are from.
    async fn sights(&self, nodes: &[(Node, Head)], mut heights: BTreeSet<u64>) -> Result<Vec<Sight>, Halt> {
        let chain = &self.follower.chain;
        let (tip, tip_hash) = self.follower.state.tip().ok_or(Halt::Moved)?;
        heights.insert(tip);
        let (heights, above): (Vec<u64>, Vec<u64>) = heights.into_iter().partition(|height| *height <= tip);
        let heights: Arc<[u64]> = heights.into();
        let ask = |provider| {
            let heights = heights.clone();
            async move { Node(provider).hashes(&heights).await }
        };
        let answers = chain.providers.all_with(ask).await;
        let mut sights = Vec::new();
        for (rank, (node, head)) in nodes.iter().enumerate() {
            let answer = answers.iter().find(|(provider, _)| provider.name() == node.0.name());
            let told = answer.and_then(|(_, told)| told.as_ref().ok());
            let pairs = heights.iter().zip(told.into_iter().flatten());
            let hashes: BTreeMap<_, _> = pairs.filter_map(|(height, hash)| Some((*height, shown((*hash)?)))).collect();
            if rank == 0 && hashes.get(&tip) != Some(&shown(tip_hash)) {
                return Err(Halt::Moved);
            }
            let head = if rank == 0 { tip } else { head.height.min(tip) };
            let finalized = head.checked_sub(chain.config.finality_depth - 1);
            sights.push(Sight { provider: node.0.name().into(), head, finalized, hashes });
        }
        // A node that has dropped a block is not merely behind it, though no other has taken its place yet.
        let dropped = above.into_iter().filter(|height| *height <= self.follower.undone_height);
        if let Some(followed) = sights.first_mut() {
            followed.hashes.extend(dropped.map(|height| (height, Sight::NO_BLOCK)));
        }
        Ok(sights)
    }
}
