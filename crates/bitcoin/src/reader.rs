//! One reading of the wallet's account: catch up, read the mempool, and say what was found.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::RangeInclusive;
use std::sync::Arc;

use bdk_wallet::bitcoin::{OutPoint, Txid};
use parking_lot::Mutex;
use sendonce_core::intent::Digest;
use sendonce_core::port::{
    AccountQuery, AccountState, Checkpoint, CoinSet, Observation, ProviderTip, SlotStates, Spends, Vouch, Watched,
};
use sendonce_core::{NATIVE, U256};

use crate::agreement::{Agreement, agreed_height};
use crate::block_reader::{BlockReader, MAX_BLOCKS_BEHIND};
use crate::node::{Halt, Head, Node, Unspent};
use crate::pool::{Pool, Pooled, find_spenders};
use crate::saved_state::SavedState;
use crate::state::Known;
use crate::transaction::{Payments, native_outpoint, shown, shown_txid, txid};

/// How far past finality blocks can still be undone without a scan.
const SPARE_BLOCKS: u64 = 24;

pub struct AccountReader {
    blocks: BlockReader,
    agreement: Agreement,
    pool: Pool,
    /// The coins of `pool.untraced` as the last answer had them.
    untraced: BTreeSet<OutPoint>,
    descriptor: Digest,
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
        if tip.provider == self.provider && !tip.is_silent() {
            let above_head = self.heights.clone().filter(|height| *height > tip.head);
            tip.hashes.extend(above_head.map(|height| (height, ProviderTip::NO_BLOCK)));
        }
    }
}

/// What a reading tells the lane.
pub struct Answer {
    pub observations: Vec<Observation>,
    /// Why the coins cannot be shown. The answer then holds only what blocks show of the slots.
    pub trouble: Option<Halt>,
}

/// What a reading found beside the blocks.
struct Holdings {
    /// The newest block that the nodes agree on.
    height: u64,
    /// The coins that nothing in the mempool spends.
    free: BTreeMap<OutPoint, Unspent>,
    /// What spends those coins in the mempools of the other nodes.
    pooled_elsewhere: BTreeMap<Txid, Pooled>,
    vouch: Vouch,
}

fn attempts(slot: &Watched) -> impl Iterator<Item = Txid> {
    slot.attempts.iter().map(|(hash, _)| txid(*hash))
}

impl AccountReader {
    pub fn new(blocks: BlockReader, descriptor: Digest) -> Self {
        Self { blocks, agreement: Agreement::default(), pool: Pool::default(), untraced: BTreeSet::new(), descriptor }
    }

    pub async fn read(&mut self, query: &AccountQuery, shared: &Shared, is_last_try: bool) -> Result<Answer, Halt> {
        let (node, head) = self.blocks.chain.headers.choose(&mut self.agreement, self.blocks.state.tip()).await?;
        let answer = self.read_from(&node, &head, query, shared, is_last_try).await;
        let halt = answer.as_ref().map_or_else(Some, |answer| answer.trouble.as_ref());
        // A chain that moves is no fault of the node, unless it does so at every try.
        let has_failed = matches!(halt, Some(Halt::Rpc(_))) || (is_last_try && matches!(halt, Some(Halt::Moved)));
        self.agreement.failing = has_failed.then(|| node.0.name().into());
        answer
    }

    /// Whatever is reported only once is taken after the last wait, so a reading that fails or is dropped loses
    /// nothing.
    async fn read_from(
        &mut self,
        node: &Node,
        head: &Head,
        query: &AccountQuery,
        shared: &Shared,
        is_last_try: bool,
    ) -> Result<Answer, Halt> {
        let watched = &query.watched[..];
        self.learn_attempts(watched, shared);
        self.blocks.catch_up(node, head, watched).await?;
        let holdings = match self.holdings(node, head, query).await {
            Err(Halt::Moved) if !is_last_try => return Err(Halt::Moved),
            // The lane scans from its newest block on, so it must hear of outside use before it records a later one.
            Err(halt) if query.comparing && self.blocks.state.has_mined_outside_use() => return Err(halt),
            read => read,
        };
        // An attempt may have been signed and sent while those were being read.
        self.learn_attempts(watched, shared);
        let is_agreed = match &holdings {
            Ok(holdings) => holdings.height == self.blocks.state.height(),
            Err(_) => !self.has_several_nodes(),
        };
        let spends = self.spends(node, head, watched, is_agreed).await?;

        *shared.dropped.lock() = self.dropped(node);
        self.blocks.undone = None;
        let (account, balance, trouble) = match holdings {
            Ok(holdings) => {
                let coins = self.take_coins(&holdings, watched);
                let amount = coins.coins.iter().map(|held| U256::from(held.coin.value)).sum();
                let (provider, Holdings { height, vouch, .. }) = (node.0.name().into(), holdings);
                let account = AccountState { provider, height, slots: SlotStates::Coins(coins), vouch };
                (Some(Observation::Account(account)), Some(Observation::Balance { asset: NATIVE.into(), amount }), None)
            }
            // Outside use stays in the state, and so in the checkpoint, until an answer can report it.
            Err(halt) => (None, None, Some(halt)),
        };
        let checkpoint = self.take_checkpoint(shared).map(Observation::Checkpoint);
        let observations =
            [checkpoint, account, Some(Observation::Spends(spends)), balance].into_iter().flatten().collect();
        Ok(Answer { observations, trouble })
    }

    fn has_several_nodes(&self) -> bool {
        self.blocks.chain.headers.follower.has_several_providers()
    }

    async fn holdings(&mut self, node: &Node, head: &Head, query: &AccountQuery) -> Result<Holdings, Halt> {
        let height = self.agreed_height().await?;
        let state = &self.blocks.state;
        // A reorg puts back into the mempool an attempt that the lane has stopped watching.
        let is_unmined = |known: &Known| state.coins.get(&known.anchor).is_some_and(|held| held.ended_by.is_none());
        let likely = state.known.iter().filter(|(_, known)| known.slot.is_some() && is_unmined(known));
        let likely: Vec<Txid> = likely.map(|(txid, _)| *txid).collect();
        let free = self.pool.refresh(node, &self.blocks.keys, state, likely.into_iter()).await?;
        let mut holdings = Holdings { height, free, pooled_elsewhere: BTreeMap::new(), vouch: Vouch::Yes };
        if query.comparing {
            self.ask_other_nodes(node, head, &mut holdings).await?;
        }
        Ok(holdings)
    }

    async fn agreed_height(&mut self) -> Result<u64, Halt> {
        let (headers, state) = (&self.blocks.chain.headers, &self.blocks.state);
        if !self.has_several_nodes() {
            return Ok(state.height());
        }
        let mut tips = self.agreement.weigh(headers.tips_at([state.height()]).await);
        // These hold every node's head, which is enough unless the nodes have parted further down.
        if self.agreement.is_disputed() {
            tips = self.agreement.weigh(headers.tips_at(state.blocks.keys().copied()).await);
        }
        let height = agreed_height(&state.blocks, &tips);
        height.ok_or(Halt::Waiting("too few nodes show the blocks that the wallet has read"))
    }

    /// A lost journal's transaction may have reached only one node, or be in a block that none has fetched yet.
    async fn ask_other_nodes(&self, node: &Node, head: &Head, holdings: &mut Holdings) -> Result<(), Halt> {
        let chain = &self.blocks.chain;
        let mut heads = vec![*head];
        let others = if self.has_several_nodes() { chain.headers.heads().await? } else { Vec::new() };
        for (other, head) in others.into_iter().filter(|(other, _)| other.0.name() != node.0.name()) {
            let search = async { find_spenders(&other, &other.spent(holdings.free.keys().copied()).await?).await };
            if let Ok(search) = search.await {
                holdings.pooled_elsewhere.extend(search.found.iter().map(|tx| Pooled::of(tx, &self.blocks.keys)));
                heads.push(head);
            }
        }
        let all_answered = heads.len() == chain.providers.list().len();
        holdings.vouch = self.agreement.vouch(&heads, all_answered, self.blocks.state.height());
        Ok(())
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

    /// The lane weighs a spend by its block. A loss names no block, so it waits until the nodes agree on the head.
    async fn spends(&self, node: &Node, head: &Head, watched: &[Watched], is_agreed: bool) -> Result<Spends, Halt> {
        let (state, mut spends) = (&self.blocks.state, Spends::default());
        for slot in watched {
            match state.spend(slot, node.0.name()) {
                Some(spend) => spends.found.push((slot.position, spend)),
                None if state.is_spent_unread(slot) || !is_agreed => {}
                None => spends.losses.extend(state.losses(slot, self.blocks.chain.config.info.confirmations)),
            }
        }
        if !spends.found.is_empty() || self.blocks.undone.is_some() || self.agreement.is_disputed() {
            spends.tips = self.tips(node, head, &spends).await?;
        }
        Ok(spends)
    }

    /// The followed node comes first, and its head is given as the newest block that was read. The tips also show
    /// what has become of blocks that were undone, so that the lane learns of a reorg together with the checkpoint.
    async fn tips(&self, node: &Node, head: &Head, spends: &Spends) -> Result<Vec<ProviderTip>, Halt> {
        let (headers, state) = (&self.blocks.chain.headers, &self.blocks.state);
        let (height, hash) = state.tip().ok_or(Halt::Moved)?;
        let mut followed = headers.tip_at(node.0.name(), height);
        let undone = self.blocks.undone.clone().into_iter().flatten().rev().take(MAX_BLOCKS_BEHIND as usize);
        let replaced = headers.under(node, head, &undone.collect()).await?;
        followed.hashes.extend(replaced.into_iter().map(|(at, hash)| (at, shown(hash))));
        followed.hashes.extend(spends.found.iter().map(|(_, spend)| (spend.block.height, spend.block.hash)));

        let mut others = Vec::new();
        if self.has_several_nodes() {
            others = headers.tips_at(followed.hashes.keys().copied()).await;
            let place = others.iter().position(|tip| tip.provider == followed.provider).ok_or(Halt::Moved)?;
            let own = others.remove(place);
            followed.absent_for = own.absent_for;
            followed.hashes = own.hashes.into_iter().chain(followed.hashes).collect();
        }
        if node.hash(height).await? != Some(hash) {
            return Err(Halt::Moved);
        }
        if let Some(dropped) = self.dropped(node) {
            dropped.mark(&mut followed);
        }
        let no_higher = |tip: ProviderTip| {
            let ProviderTip { head, finalized, .. } = headers.tip_at(&tip.provider, tip.head.min(height));
            ProviderTip { head, finalized, ..tip }
        };
        Ok([followed].into_iter().chain(others.into_iter().map(no_higher)).collect())
    }

    fn dropped(&self, node: &Node) -> Option<Dropped> {
        let (provider, highest) = self.blocks.dropped.clone().filter(|(name, _)| name == node.0.name())?;
        let heights = self.blocks.state.height().saturating_add(1)..=highest;
        (!heights.is_empty()).then_some(Dropped { provider, heights })
    }

    /// What has been reported may then be forgotten.
    fn take_coins(&mut self, holdings: &Holdings, watched: &[Watched]) -> CoinSet {
        let reserved = watched.iter().flat_map(|slot| &slot.inputs).map(|input| native_outpoint(*input)).collect();
        let sent_outside = self.take_outside(holdings, &reserved);
        let oldest_kept = self.oldest_kept();
        let state = &mut self.blocks.state;
        let pooled = self.pool.transactions.keys().filter_map(|txid| Some((state.slot_of(txid)?, shown_txid(*txid))));
        let coins = CoinSet {
            coins: state.wallet_coins(holdings.height, &holdings.free, self.blocks.chain.config.info.confirmations),
            pooled: pooled.filter(|(position, _)| watched.iter().any(|slot| slot.position == *position)).collect(),
            spent_unread: watched.iter().filter(|slot| state.is_spent_unread(slot)).map(|slot| slot.position).collect(),
            sent_outside,
        };
        // The lane may have reserved any coin of the last answer since it asked, so only older news is dropped.
        state.forget_below(oldest_kept, &reserved);
        self.blocks.shown_height = holdings.height;
        coins
    }

    /// It is counted from a block that the nodes agreed on, so that a fork of any length can be undone.
    fn oldest_kept(&self) -> u64 {
        self.blocks.shown_height.saturating_sub(self.blocks.chain.config.finality_depth + SPARE_BLOCKS)
    }

    /// Whether anything has spent from the wallet that is neither the journal's nor already reported.
    fn take_outside(&mut self, holdings: &Holdings, reserved: &BTreeSet<OutPoint>) -> bool {
        let untraced = self.pool.untraced.difference(&self.untraced).any(|coin| !reserved.contains(coin));
        self.untraced.clone_from(&self.pool.untraced);
        let pooled = self.pool.transactions.iter().chain(&holdings.pooled_elsewhere);
        self.blocks.state.note_outside_use(pooled) || untraced
    }

    fn take_checkpoint(&mut self, shared: &Shared) -> Option<Checkpoint> {
        let oldest_kept = self.oldest_kept();
        let state = &mut self.blocks.state;
        state.blocks = state.blocks.split_off(&oldest_kept);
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
