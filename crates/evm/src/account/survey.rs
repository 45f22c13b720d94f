//! Reads the wallet's past transactions, newest first, for a lane whose journal is behind the chain.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::U64;
use sendonce_core::Position;
use sendonce_core::port::{OutsideTx, Survey, Surveyed};

use super::archive::{Archive, BLOCKS_AT_ONCE, Halt, Place};
use super::observer::{Observer, Questions};
use crate::node::{Block, decode_at};

const MAX_CALLS: usize = 20_000;
const MAX_TIME: Duration = Duration::from_secs(60);
const MAX_TRANSACTIONS: usize = 100_000;
/// How far apart the nodes behind one provider may be.
const MAX_LAG_BLOCKS: u64 = 8;
/// With a transaction for every few blocks, reading them all is cheaper than finding each.
const BLOCKS_WORTH_A_SEARCH: u64 = 3;

struct Surveying<'a> {
    archive: Archive<'a>,
    wanted: Range<Position>,
    found: BTreeMap<Position, OutsideTx>,
    /// Positions that were spent by something other than a transaction of the wallet.
    passed_over: u64,
    met_pruned_block: bool,
}

pub async fn survey(observer: &Arc<Observer>, survey: &Survey) -> Option<Surveyed> {
    let mut seen =
        observer.ask_all(Questions { calls: vec![observer.nonce_call("latest")], ..Questions::default() }).await;
    seen.sort_by_key(|seen| Reverse(seen.head));
    let (head, next) = seen.iter().find_map(|seen| Some((seen.head, decode_at::<U64>(&seen.replies, 0).ok()?.to())))?;
    let wanted = survey.positions.map_or(0..next, |(from, to)| from..to);
    // A lane asks only for positions that it has seen mined, so these providers are behind.
    if wanted.end > next {
        return None;
    }
    let providers: Vec<_> = seen.into_iter().map(|seen| seen.provider).collect();
    let archive = Archive::new(observer, &providers, MAX_CALLS, MAX_TIME);
    let count = wanted.end.saturating_sub(wanted.start);
    let mut surveying = Surveying { archive, wanted, found: BTreeMap::new(), passed_over: 0, met_pruned_block: false };
    let why = match surveying.read_blocks(survey.since_height, head).await {
        Err(Halt::Silence) => return None,
        Err(Halt::Budget) => "the search reached its limit".into(),
        Ok(()) if surveying.met_pruned_block => "no provider has all the blocks".into(),
        Ok(()) => format!("they are in no block from {} on", survey.since_height),
    };
    let unread = count.saturating_sub(surveying.found.len() as u64 + surveying.passed_over);
    let gap = (unread > 0).then(|| format!("{unread} of the wallet's transactions were not read: {why}."));
    Some(Surveyed { transactions: surveying.found.into_values().collect(), gap })
}

impl Surveying<'_> {
    async fn read_blocks(&mut self, since: u64, head: u64) -> Result<(), Halt> {
        // What is left to find, and where it can be. Both shrink from the top.
        let mut positions = self.wanted.clone();
        let mut heights = since..head.saturating_add(1);
        let mut can_search = true;
        while !positions.is_empty() && !heights.is_empty() {
            if self.found.len() >= MAX_TRANSACTIONS {
                return Err(Halt::Budget);
            }
            let is_sparse = (heights.end - heights.start) / BLOCKS_WORTH_A_SEARCH > positions.end - positions.start;
            let mut at_once = BLOCKS_AT_ONCE;
            let mut spent_here = None;
            if can_search && is_sparse {
                match self.place(positions.end - 1, &heights).await? {
                    Place::At(height) => (heights.end, at_once, spent_here) = (height + 1, 1, Some(positions.end - 1)),
                    Place::AtOrBelow(height) => (heights.end, can_search) = (height + 1, false),
                    Place::BelowTheRange => break,
                }
            }
            let some: Vec<_> = heights.clone().rev().take(at_once).collect();
            for (&height, read) in some.iter().zip(self.archive.blocks(&some).await) {
                let Some((block, _)) = read? else {
                    // Nodes prune from the bottom, so a block is missing from the top only while one lags.
                    if height >= head.saturating_sub(MAX_LAG_BLOCKS) {
                        return Err(Halt::Silence);
                    }
                    self.met_pruned_block = true;
                    return Ok(());
                };
                positions.end = positions.end.min(self.take_block(&block, spent_here).unwrap_or(Position::MAX));
                heights.end = height;
            }
        }
        Ok(())
    }

    async fn place(&mut self, position: Position, heights: &Range<u64>) -> Result<Place, Halt> {
        match self.archive.look_up(position).await?.and_then(|transaction| transaction.block()) {
            Some(block) if heights.contains(&block.height) => Ok(Place::At(block.height)),
            _ => self.archive.bisect(position, heights.start, heights.end - 1).await,
        }
    }

    /// The lowest position that the block is known to have spent.
    fn take_block(&mut self, block: &Block, spent_here: Option<Position>) -> Option<Position> {
        let observer = self.archive.observer;
        for transaction in &block.transactions {
            if let Some(position) = transaction.nonce_of(observer.address).filter(|nonce| self.wanted.contains(nonce)) {
                self.found.insert(position, observer.outside(transaction, block.number));
            }
        }
        if let Some(position) = spent_here.filter(|position| !self.found.contains_key(position)) {
            let authorised =
                block.transactions.iter().any(|transaction| observer.is_authorised_in(transaction, position));
            self.passed_over += u64::from(authorised);
        }
        block
            .transactions
            .iter()
            .filter_map(|transaction| transaction.nonce_of(observer.address))
            .chain(spent_here)
            .min()
    }
}
