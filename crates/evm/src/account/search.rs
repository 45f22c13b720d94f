//! Finds what spent a slot when no receipt of ours shows, by reading the block that holds it.
//!
//! The block is found by a sender-and-nonce look-up, else by bisecting the nonce over heights, else by a sweep that
//! reads one block after another and may take many queries.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use alloy_primitives::{B256, U64};
use sendonce_chain::rpc::Provider;
use sendonce_core::Position;
use sendonce_core::port::{BlockRef, Finding, Spend, Watched};
use serde_json::json;
use tokio::time::Instant;

use super::archive::{Archive, BLOCKS_AT_ONCE, Halt, Nonces, Place, REORG_MARGIN_BLOCKS};
use super::observer::Observer;
use super::receipts::{Found, MAX_RECEIPTS_A_QUERY, Open};
use crate::node::Block;

/// For finding blocks, and as much again for their receipts.
const CALLS_A_QUERY: usize = 96;
const TIME_A_QUERY: Duration = Duration::from_secs(3);
/// After a search that found nothing. It doubles each time.
const FIRST_REST: Duration = Duration::from_millis(250);
const LONGEST_REST: Duration = Duration::from_secs(600);

/// What earlier queries found out about the slots that are still open.
#[derive(Default)]
pub struct Trails {
    slots: BTreeMap<Position, Trail>,
    /// The heights that the sweep under way has read.
    swept: Option<Range<u64>>,
    /// What the bisection under way has read.
    nonces: Nonces,
}

struct Trail {
    /// The head when the slot was first seen spent.
    spent_by: u64,
    /// Its spender, if that is foreign or has no readable receipt.
    spend: Option<Spend>,
    due_at: Instant,
    rest: Duration,
}

impl Trail {
    fn is_due(&self) -> bool {
        self.due_at <= Instant::now()
    }

    fn put_off(&mut self) {
        self.due_at = Instant::now() + self.rest;
        self.rest = LONGEST_REST.min(self.rest * 2);
    }
}

impl Trails {
    /// Takes the spends whose blocks have been checked, and forgets any other.
    pub fn remember(&mut self, spends: &BTreeMap<Position, Spend>) {
        for (position, trail) in &mut self.slots {
            let spend = spends.get(position).filter(|spend| !matches!(spend.finding, Finding::Receipt(_))).cloned();
            if trail.spend.is_some() && spend.is_none() {
                trail.due_at = Instant::now();
                trail.rest = FIRST_REST;
            }
            trail.spend = spend;
        }
    }

    fn put_off(&mut self, position: Position) {
        self.slots.entry(position).and_modify(Trail::put_off);
    }
}

struct Search<'a> {
    archive: Archive<'a>,
    open: &'a Open<'a>,
    head: u64,
    sought: BTreeMap<Position, &'a Watched>,
    found: BTreeMap<Position, Spend>,
}

/// Also says whether it had to stop before it was done.
pub async fn search(
    observer: &Observer,
    providers: &[Provider],
    open: &Open<'_>,
    head: u64,
    trails: &mut Trails,
) -> (Vec<Found>, bool) {
    // The reading that showed a slot as spent may be newer than the head that the follower remembers.
    let has_new_slot = open.slots().iter().any(|slot| !trails.slots.contains_key(&slot.position));
    let newest = if has_new_slot { observer.network.follower.newest_height().await } else { None };
    let head = newest.unwrap_or(head);
    let budget = || Archive::new(observer, providers, CALLS_A_QUERY, TIME_A_QUERY);
    let mut search = Search { archive: budget(), open, head, sought: BTreeMap::new(), found: BTreeMap::new() };
    let mut earlier = std::mem::take(&mut trails.slots);
    for slot in open.slots() {
        let fresh = || Trail { spent_by: head, spend: None, due_at: Instant::now(), rest: FIRST_REST };
        let trail = earlier.remove(&slot.position).unwrap_or_else(fresh);
        match trail.spend.clone() {
            // An attempt may have been made after the query that first saw it began.
            Some(spend) if open.is_ours(spend.tx.to_hash()) => {
                _ = search.found.insert(slot.position, Spend { finding: Finding::Unreadable, ..spend })
            }
            Some(spend) => _ = search.found.insert(slot.position, spend),
            None if trail.is_due() => _ = search.sought.insert(slot.position, slot),
            None => {}
        }
        trails.slots.insert(slot.position, trail);
    }
    search.archive.nonces = std::mem::take(&mut trails.nonces);
    let halted = search.find_blocks(trails).await.is_err();
    let used = std::mem::replace(&mut search.archive, budget());
    // What a halt cuts short, the next query takes up.
    if halted {
        trails.nonces = used.nonces;
    }
    let has_more_receipts = search.read_receipts(trails).await.is_err();
    (search.found.into_iter().collect(), halted || has_more_receipts)
}

impl Search<'_> {
    async fn find_blocks(&mut self, trails: &mut Trails) -> Result<(), Halt> {
        while let Some((_, &slot)) = self.sought.first_key_value() {
            if trails.swept.is_none() && self.locate(slot).await? {
                continue;
            }
            self.sweep(slot, trails).await?;
            std::mem::take(&mut self.sought).into_keys().for_each(|position| trails.put_off(position));
        }
        trails.swept = None;
        Ok(())
    }

    /// Whether the slot's spender was found.
    async fn locate(&mut self, slot: &Watched) -> Result<bool, Halt> {
        let position = slot.position;
        if let Some(block) = self.archive.look_up(position).await?.and_then(|transaction| transaction.block())
            && let Some((block, provider)) = self.archive.block(block.height).await?
        {
            self.take(&block, provider).await;
        }
        if self.sought.contains_key(&position) {
            // These two spare most of the bisection.
            for height in [slot.free_at.saturating_sub(1), slot.bound_at.saturating_sub(REORG_MARGIN_BLOCKS)] {
                if self.archive.nonce_at(height).await?.is_none_or(|nonce| nonce <= position) {
                    break;
                }
            }
            if let Place::At(height) = self.archive.bisect(position, 0, self.head).await?
                && let Some((block, provider)) = self.archive.block(height).await?
            {
                self.take(&block, provider).await;
                self.take_authorisation(&block, provider, position).await?;
            }
        }
        Ok(!self.sought.contains_key(&position))
    }

    /// Reads up from where the lowest slot was last free, then down to below where it was bound.
    async fn sweep(&mut self, lowest: &Watched, trails: &mut Trails) -> Result<(), Halt> {
        let spent_by =
            self.sought.keys().filter_map(|position| trails.slots.get(position)).map(|trail| trail.spent_by).max();
        let top = spent_by.unwrap_or(self.head).saturating_add(REORG_MARGIN_BLOCKS).min(self.head);
        let bottom = lowest.bound_at.saturating_sub(REORG_MARGIN_BLOCKS);
        let start = lowest.free_at.min(top);
        let swept = trails.swept.get_or_insert(start..start);
        while !self.sought.is_empty() {
            let heights: Vec<_> = (swept.end..=top).chain((bottom..swept.start).rev()).take(BLOCKS_AT_ONCE).collect();
            if heights.is_empty() {
                break;
            }
            for (&height, read) in heights.iter().zip(self.archive.blocks(&heights).await) {
                if let Some((block, provider)) = read? {
                    self.take(&block, provider).await;
                }
                *swept = swept.start.min(height)..swept.end.max(height.saturating_add(1));
            }
        }
        Ok(())
    }

    async fn take(&mut self, block: &Block, provider: &Provider) {
        let observer = self.archive.observer;
        for transaction in &block.transactions {
            if let Some(position) = transaction.nonce_of(observer.address)
                && self.sought.contains_key(&position)
            {
                let ours = self.open.is_ours(transaction.hash);
                if !ours {
                    observer.learn_tokens(std::slice::from_ref(transaction)).await;
                }
                let finding = if ours { Finding::Unreadable } else { observer.foreign(transaction) };
                self.record(position, transaction.hash, block, provider, finding);
            }
        }
    }

    /// An authorisation counts only if the nonce passed the position in this very block, and nothing sent by the
    /// wallet accounts for that.
    async fn take_authorisation(&mut self, block: &Block, provider: &Provider, position: Position) -> Result<(), Halt> {
        let observer = self.archive.observer;
        let carrier = block
            .transactions
            .iter()
            .find(|transaction| observer.authorised_in(transaction).any(|nonce| nonce == position));
        let Some(carrier) = carrier.filter(|_| self.sought.contains_key(&position)) else { return Ok(()) };
        let nonce_in = |hash: B256| observer.nonce_call(json!({ "blockHash": hash }));
        let before = self.archive.value::<U64>(nonce_in(block.parent_hash)).await?;
        let after = self.archive.value::<U64>(nonce_in(block.hash)).await?;
        if before.zip(after).is_some_and(|(before, after)| (before..after).contains(&U64::from(position))) {
            let summary = format!("nonce {position} was used by an EIP-7702 authorisation that {} sent.", carrier.from);
            let finding = Finding::Foreign { actions: Vec::new(), to_self: false, summary, envelope: None };
            self.record(position, carrier.hash, block, provider, finding);
        }
        Ok(())
    }

    fn record(&mut self, position: Position, tx: B256, block: &Block, provider: &Provider, finding: Finding) {
        let block = BlockRef { height: block.number, hash: block.hash };
        self.sought.remove(&position);
        self.found.insert(position, Spend { tx: tx.into(), block, provider: provider.name().into(), finding });
    }

    /// A block's receipts need no transaction index, so they may be there when a receipt by hash is not.
    async fn read_receipts(&mut self, trails: &mut Trails) -> Result<(), Halt> {
        let mut unread: BTreeMap<_, Vec<_>> = BTreeMap::new();
        for (position, spend) in &self.found {
            if spend.finding == Finding::Unreadable && trails.slots.get(position).is_some_and(Trail::is_due) {
                unread.entry((spend.block.height, spend.block.hash)).or_default().push(*position);
            }
        }
        let mut read = 0;
        for ((_, hash), positions) in unread {
            for provider in self.archive.providers {
                self.archive.spend_a_call()?;
                let mut receipts = self.archive.observer.receipts_of_block(provider, self.open, hash).await;
                receipts.retain(|(_, spend)| spend.block.hash == hash);
                if !receipts.is_empty() {
                    read += receipts.len();
                    self.found.extend(receipts);
                    break;
                }
            }
            for position in positions {
                trails.put_off(position);
            }
            if read >= MAX_RECEIPTS_A_QUERY {
                return Err(Halt::Budget);
            }
        }
        Ok(())
    }
}
