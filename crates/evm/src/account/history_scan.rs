//! Reads the wallet's past transactions, newest first, in rounds that each go on from where the last one stopped.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::time::Duration;

use alloy_primitives::B256;
use sendonce_chain::rpc::{Priority, Provider};
use sendonce_core::Position;
use sendonce_core::port::{HistoryScan, HistoryScanEnd, HistoryScanProgress, HistoryScanRound, OutsideTx};
use serde::{Deserialize, Serialize};

use super::archive::{Archive, BLOCKS_AT_ONCE, Halt, Place};
use super::observer::Observer;
use crate::node::Block;

const CALLS_A_ROUND: usize = 5_000;
const TIME_A_ROUND: Duration = Duration::from_secs(3);
/// A lane keeps each of them in memory.
const MAX_TRANSACTIONS: u64 = 100_000;
/// How far apart the nodes behind one provider may be.
const MAX_LAG_BLOCKS: u64 = 8;
/// How many times in a row an old block must be missing while a new one is served.
const MISSES_TO_BE_PRUNED: usize = 8;
/// With a transaction for every few blocks, reading them all is cheaper than finding each.
const BLOCKS_WORTH_A_SEARCH: u64 = 3;

/// How far a history scan has come. It is stored in the journal.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Cursor {
    wanted: Range<Position>,
    /// What is left to find, and where it can be. Both shrink from the top.
    positions: Range<Position>,
    heights: Range<u64>,
    /// The positions that have been found, or that something other than a transaction of the wallet spent.
    accounted_for: u64,
    /// Those of `positions` that a block has had an EIP-7702 authorisation for.
    #[serde(default)]
    authorised: BTreeSet<Position>,
    /// False below the oldest state that any provider has.
    can_search: bool,
    /// The nonces by height that have been read and can still narrow a search.
    nonces: Vec<(u64, Option<Position>)>,
    /// The head that it began at, unless it reads only older blocks.
    #[serde(default)]
    top: Option<(u64, B256)>,
}

struct Round<'a> {
    archive: Archive<'a>,
    cursor: Cursor,
    head: u64,
    found: BTreeMap<Position, OutsideTx>,
}

pub async fn history_scan(observer: &Observer, history_scan: &HistoryScan) -> Option<HistoryScanRound> {
    let (providers, head) = observer.providers().await?;
    let stored = history_scan.progress.as_ref().and_then(|progress| Cursor::deserialize(&progress.cursor).ok());
    // One that began at a head that a provider made up would wait for that block for ever.
    let is_unreal =
        |cursor: &Cursor| cursor.accounted_for == 0 && cursor.heights.end > head.saturating_add(MAX_LAG_BLOCKS);
    let began_at = match stored.filter(|cursor| !is_unreal(cursor)) {
        Some(cursor) => cursor,
        None => Cursor::first(observer, history_scan).await?,
    };
    let providers: Vec<Provider> = providers.iter().map(|provider| provider.with_priority(Priority::History)).collect();
    let mut archive = Archive::new(observer, &providers, CALLS_A_ROUND, TIME_A_ROUND);
    archive.nonces = began_at.nonces.iter().copied().collect();
    let mut round = Round { archive, cursor: began_at.clone(), head, found: BTreeMap::new() };
    let stopped = round.read_blocks().await;

    let Round { archive, mut cursor, found, .. } = round;
    cursor.nonces = archive.nonces.range(..cursor.heights.end).map(|(height, nonce)| (*height, *nonce)).collect();
    let unread = (cursor.wanted.end.saturating_sub(cursor.wanted.start)).saturating_sub(cursor.accounted_for);
    let end = match stopped {
        Ok(_) if unread > 0 && !cursor.began_above_all(observer, &providers).await? => {
            let again = Cursor::first(observer, history_scan).await.filter(|again| again.top != cursor.top)?;
            HistoryScanEnd::Unfinished(again.progress(again.wanted.end.saturating_sub(again.wanted.start))?)
        }
        Ok(why) => {
            let gap = (unread > 0).then(|| format!("{unread} of the wallet's transactions were not read: {why}."));
            HistoryScanEnd::Finished { gap }
        }
        Err(_) if cursor == began_at => return None,
        Err(_) => HistoryScanEnd::Unfinished(cursor.progress(unread)?),
    };
    Some(HistoryScanRound { transactions: found.into_values().collect(), end })
}

impl Cursor {
    async fn first(observer: &Observer, history_scan: &HistoryScan) -> Option<Self> {
        let (_, _, sequence) = observer.nonces().await?;
        let wanted = history_scan.positions.map_or(0..sequence.next, |(from, to)| from..to);
        // A lane asks only for positions that it has seen mined, so these providers are behind.
        if wanted.end > sequence.next {
            return None;
        }
        // The head is read after the nonce, so that no wanted transaction is above it.
        let follower = &observer.network.follower;
        follower.newest_height().await?;
        let (heads, _) = follower.ranked_heads().await?;
        let (_, head) = heads.first()?;
        // A bound above the head was reckoned from a head that a provider made up.
        let below_height =
            history_scan.below_height.filter(|below| *below <= head.height.saturating_add(MAX_LAG_BLOCKS));
        let heights = history_scan.since_height..below_height.unwrap_or(head.height.saturating_add(1));
        Some(Self {
            positions: wanted.clone(),
            wanted,
            heights,
            accounted_for: 0,
            authorised: BTreeSet::new(),
            can_search: true,
            nonces: Vec::new(),
            top: below_height.is_none().then_some((head.height, head.hash)),
        })
    }

    /// Whether the block that it began at still stands, and has all the wanted positions spent. If not, a reorg or a
    /// provider that lags has hidden what it did not find. None if no provider says.
    async fn began_above_all(&self, observer: &Observer, providers: &[Provider]) -> Option<bool> {
        let Some((height, hash)) = self.top else { return Some(true) };
        let mut archive = Archive::new(observer, providers, CALLS_A_ROUND, TIME_A_ROUND);
        let stands = archive.block(height).await.ok()?.is_some_and(|(block, _)| block.hash == hash);
        Some(stands && archive.nonce_at(height).await.ok()?.is_none_or(|nonce| nonce >= self.wanted.end))
    }

    fn progress(&self, unread: u64) -> Option<HistoryScanProgress> {
        let (found, blocks) = (self.accounted_for, self.heights.end.saturating_sub(self.heights.start));
        let all = found + unread;
        let note = format!("{found} of {all} transaction(s) have been read, and {blocks} block(s) are left to search.");
        Some(HistoryScanProgress { cursor: serde_json::to_value(self).ok()?, note, steps_left: blocks })
    }
}

impl Round<'_> {
    /// Once there is nothing more to read, it says why any transaction is still missing.
    async fn read_blocks(&mut self) -> Result<String, Halt> {
        while !self.cursor.positions.is_empty() && !self.cursor.heights.is_empty() {
            if self.cursor.accounted_for >= MAX_TRANSACTIONS {
                return Ok(format!("no more than {MAX_TRANSACTIONS} are read"));
            }
            let Cursor { positions, heights, can_search, .. } = self.cursor.clone();
            let is_sparse = (heights.end - heights.start) / BLOCKS_WORTH_A_SEARCH > positions.end - positions.start;
            let mut spent_here = None;
            if can_search && is_sparse {
                match self.place(positions.end - 1, &heights).await? {
                    Place::At(height) => {
                        self.cursor.heights.end = height + 1;
                        spent_here = Some(positions.end - 1);
                    }
                    Place::AtOrBelow(height) => {
                        self.cursor.heights.end = height + 1;
                        self.cursor.can_search = false;
                    }
                    Place::BelowTheRange => break,
                }
            }
            let at_once = if spent_here.is_some() { 1 } else { BLOCKS_AT_ONCE };
            let some: Vec<_> = self.cursor.heights.clone().rev().take(at_once).collect();
            for (&height, read) in some.iter().zip(self.archive.blocks(&some).await) {
                match read? {
                    Some((block, provider)) => self.take_block(&block, provider, spent_here).await,
                    // Nodes prune from the bottom, so a block is missing from the top only while one lags.
                    None if height >= self.head.saturating_sub(MAX_LAG_BLOCKS) => return Err(Halt::Silence),
                    None if self.is_pruned(height).await => return Ok("no provider has all the blocks".into()),
                    None => return Err(Halt::Silence),
                }
                self.cursor.heights.end = height;
            }
        }
        Ok(format!("they are in no block from {} on", self.cursor.heights.start))
    }

    /// A busy node and a balancer give the same errors and nulls as a pruned node does, but for any block and not
    /// every time.
    async fn is_pruned(&self, height: u64) -> bool {
        let archive = Archive::new(self.archive.observer, self.archive.providers, usize::MAX, Duration::from_hours(1));
        for _ in 0..MISSES_TO_BE_PRUNED {
            let reads = archive.blocks(&[height, self.head.saturating_sub(MAX_LAG_BLOCKS)]).await;
            if !matches!(reads[..], [Ok(None), Ok(Some(_))]) {
                return false;
            }
        }
        true
    }

    async fn place(&mut self, position: Position, heights: &Range<u64>) -> Result<Place, Halt> {
        match self.archive.look_up(position).await?.and_then(|transaction| transaction.block()) {
            Some(block) if heights.contains(&block.height) => Ok(Place::At(block.height)),
            _ => self.archive.bisect(position, heights.start, heights.end - 1).await,
        }
    }

    async fn take_block(&mut self, block: &Block, provider: &Provider, spent_here: Option<Position>) {
        let (observer, cursor) = (self.archive.observer, &mut self.cursor);
        let left = cursor.positions.clone();
        let mut wanted = BTreeMap::new();
        for transaction in &block.transactions {
            let Some(position) = transaction.nonce_of(observer.address) else { continue };
            cursor.positions.end = cursor.positions.end.min(position);
            wanted.extend(left.contains(&position).then_some((position, transaction)));
        }
        let hashes: Vec<_> = wanted.values().map(|transaction| transaction.hash).collect();
        let receipts = observer.receipts_in(provider, block, &hashes).await;
        for (position, transaction) in &wanted {
            self.found.insert(*position, observer.outside(transaction, block.number, receipts.get(&transaction.hash)));
            cursor.accounted_for += 1;
        }
        let authorised = block.transactions.iter().flat_map(|transaction| observer.authorised_in(transaction));
        cursor.authorised.extend(authorised.filter(|position| left.contains(position)));
        cursor.authorised.retain(|position| !wanted.contains_key(position));
        cursor.positions.end = cursor.positions.end.min(spent_here.unwrap_or(Position::MAX));
        // A void authorisation can be in a later block than the transaction that took its nonce.
        if cursor.positions.clone().next_back().is_some_and(|top| cursor.authorised.contains(&top))
            && let Ok(Some(before)) = self.archive.nonce_at(block.number.saturating_sub(1)).await
        {
            cursor.positions.end = cursor.positions.end.min(before.max(cursor.positions.start));
        }
        cursor.accounted_for += cursor.authorised.split_off(&cursor.positions.end).len() as u64;
    }
}
