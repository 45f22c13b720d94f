//! Reads the receipts of our own attempts: by hash where they are few or spread out, else a block at a time.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::ops::RangeInclusive;
use std::time::Duration;

use alloy_primitives::{Address, B256, U64};
use sendonce_chain::rpc::{Call, Provider, RpcError, decode};
use sendonce_core::port::{self, Finding, Purpose, Spend, Verdict, Watched};
use sendonce_core::token_batch::Place;
use sendonce_core::{Action, Position};
use serde_json::Value;

use super::observer::Observer;
use crate::node::{BLOCK_RECEIPTS, BLOCKS_KEPT, Receipt};
use crate::request::{Trial, revert_reason, verify, verify_deployment, verify_rows};

/// A query stops at the end of the block in which it reaches this many.
pub const MAX_RECEIPTS_A_QUERY: usize = 4_096;
/// Under a rate limit, a query asks for no more by hash, so that the first are not kept back for the last.
const MAX_LIMITED_BY_HASH: usize = 16;
/// From this many of our transactions to a block, its receipts cost a node less than asking for each.
const WORTH_A_BLOCK: usize = 32;
/// The same for a provider that counts calls, and may count that one as several.
const WORTH_A_LIMITED_BLOCK: usize = 3;
/// How many slots are asked for by hash to learn where the rest lie, or whether any has been mined.
const PROBES: usize = 4;
const MAX_REPLAYS_A_QUERY: usize = 16;

/// What one provider says spent a slot. Its block has yet to be checked.
pub type Found = (Position, Spend);

/// The slots whose spender is still wanted.
pub struct Open<'a> {
    slots: BTreeMap<Position, &'a Watched>,
    attempts: HashMap<B256, (&'a Watched, Purpose)>,
}

impl<'a> Open<'a> {
    pub fn new(watched: impl Iterator<Item = &'a Watched>) -> Self {
        let slots: BTreeMap<_, _> = watched.map(|slot| (slot.position, slot)).collect();
        let attempts_of = |slot: &&'a Watched| {
            let slot = *slot;
            slot.attempts.iter().map(move |&(hash, purpose)| (hash.to_hash(), (slot, purpose)))
        };
        Self { attempts: slots.values().flat_map(attempts_of).collect(), slots }
    }

    pub fn is_empty(&self) -> bool {
        self.slots.is_empty()
    }

    pub fn slots(&self) -> Vec<&'a Watched> {
        self.slots.values().copied().collect()
    }

    /// False if the slot was not open.
    pub fn close(&mut self, position: Position) -> bool {
        self.slots.remove(&position).is_some()
    }

    pub fn slot(&self, position: Position) -> Option<&'a Watched> {
        self.slots.get(&position).copied()
    }

    pub fn is_ours(&self, hash: B256) -> bool {
        self.attempts.contains_key(&hash)
    }

    pub fn keep_only_spent(&mut self) {
        self.slots.retain(|_, slot| slot.looks_spent);
    }

    /// The action that a transaction of ours carries out, if it is one and no more.
    fn lone_action_of(&self, hash: B256) -> Option<&'a Action> {
        match self.attempts.get(&hash)? {
            (Watched { intents, .. }, Purpose::Pay) if let [intent] = intents.as_slice() => Some(&intent.action),
            _ => None,
        }
    }

    /// None unless it is the receipt of an attempt for an open slot, from the wallet, in a block.
    fn judge(&self, receipt: &Receipt, wallet: Address, provider: &Provider) -> Option<Found> {
        let (slot, purpose) = self.attempts.get(&receipt.transaction_hash)?;
        if receipt.from != wallet || !self.slots.contains_key(&slot.position) {
            return None;
        }
        let spend = match purpose {
            Purpose::Pay => payment(slot, wallet, receipt, provider),
            _ if receipt.succeeded() => spend(receipt, (Verdict::Success, None), provider),
            _ => spend(receipt, (Verdict::Reverted("the account's code refused the no-op".into()), None), provider),
        };
        Some((slot.position, spend?))
    }
}

/// For the receipt of an attempt that carries out the slot's intents.
pub fn payment(slot: &Watched, wallet: Address, receipt: &Receipt, provider: &Provider) -> Option<Spend> {
    let rows = slot.intents.len();
    let places: Vec<Place> = match slot.intents.as_slice() {
        _ if !slot.places.is_empty() => slot.places.clone(),
        [intent] if intent.action.is_deployment() => {
            return spend(receipt, verify_deployment(&intent.action, wallet, slot.position, receipt), provider);
        }
        [intent] => return spend(receipt, verify(&intent.action, wallet, receipt), provider),
        _ => (0..rows).map(|index| Place { index, rows }).collect(),
    };
    let actions = slot.intents.iter().map(|intent| &intent.action);
    let (verdicts, logged): (Vec<_>, Vec<_>) =
        verify_rows(places.iter().copied().zip(actions), wallet, receipt).into_iter().unzip();
    // The slot settles by this one, so a row whose effect is missing leaves only itself in doubt.
    let most_settled =
        verdicts.iter().min_by_key(|verdict| (verdict.outcome().is_none(), **verdict != Verdict::Success));
    let usual = match slot.places.is_empty() {
        true => most_settled?.clone(),
        false => Verdict::EffectNotObserved("its row was not read".into()),
    };
    let indices = || places.iter().map(|place| place.index);
    let verified = port::Receipt {
        exceptions: indices().zip(verdicts).filter(|(_, own)| *own != usual).collect(),
        logged: indices().zip(logged).filter_map(|(index, amount)| Some((index, amount?))).collect(),
        ..verified(receipt, (usual, None))
    };
    found_in(receipt, verified, provider)
}

/// For the receipt of a transaction that does one thing, with that thing's verdict and result.
pub fn spend(receipt: &Receipt, outcome: (Verdict, Option<Box<Value>>), provider: &Provider) -> Option<Spend> {
    found_in(receipt, verified(receipt, outcome), provider)
}

fn verified(receipt: &Receipt, (verdict, result): (Verdict, Option<Box<Value>>)) -> port::Receipt {
    let (units, price) = (receipt.gas_used, receipt.effective_gas_price.unwrap_or_default().saturating_to());
    let result = result.map(|value| (*value).into());
    port::Receipt { verdict, exceptions: Vec::new(), units, price, fee: receipt.fee(), result, logged: Vec::new() }
}

fn found_in(receipt: &Receipt, verified: port::Receipt, provider: &Provider) -> Option<Spend> {
    let (tx, block) = (receipt.transaction_hash.into(), receipt.block()?);
    Some(Spend { tx, block, provider: provider.name().into(), finding: Finding::Receipt(verified) })
}

/// What one provider gave.
#[derive(Default)]
pub struct Read {
    pub found: Vec<Found>,
    /// It stopped at a limit of ours.
    pub has_more: bool,
    /// Some call got no answer.
    pub was_silent: bool,
}

impl Read {
    fn leave_out_found(&self, slots: &mut Vec<&Watched>) {
        let found: HashSet<Position> = self.found.iter().map(|(position, _)| *position).collect();
        slots.retain(|slot| !found.contains(&slot.position));
    }
}

impl Observer {
    /// Costs a few calls when the provider has no receipts, however many slots are open.
    pub async fn receipts(&self, provider: &Provider, open: &Open<'_>, head: u64) -> Read {
        let (mut slots, mut read) = (open.slots(), Read::default());
        let worth_a_block = if provider.is_limited() { WORTH_A_LIMITED_BLOCK } else { WORTH_A_BLOCK };
        let is_dense = |heights: &RangeInclusive<u64>, ours: usize| {
            heights.end().saturating_sub(*heights.start()) < BLOCKS_KEPT / 2
                && !self.network.methods.avoids(provider, BLOCK_RECEIPTS)
                && ours >= worth_a_block * self.network.block_receipts.count_unread(provider, heights.clone()).max(1)
        };

        // The other wallets' transactions are in the same blocks, and one reading serves them all.
        let block_time = Duration::from_millis(self.network.follower.conditions().block_time.unwrap_or(0));
        let ours = slots.len().max(self.network.traffic.sent_within((2 * block_time).max(Duration::from_secs(2))));
        let since_free = slots.iter().map(|slot| slot.free_at).min().unwrap_or(head).saturating_add(1)..=head;
        if is_dense(&since_free, ours) && self.by_block(provider, open, since_free, &mut read).await {
            slots.retain(|slot| slot.looks_spent);
        }
        read.leave_out_found(&mut slots);

        let (mut spent, maybe_mined): (Vec<_>, Vec<_>) = slots.into_iter().partition(|slot| slot.looks_spent);
        if !read.has_more && spent.len() >= worth_a_block.max(2 * PROBES) {
            let Some(heights) = self.probe(provider, open, &spent, &mut read).await else { return read };
            if is_dense(&heights, spent.len()) {
                self.by_block(provider, open, heights, &mut read).await;
            }
            read.leave_out_found(&mut spent);
        }
        if !read.has_more {
            self.by_hash_in_order(provider, open, &spent, &maybe_mined, &mut read).await;
        }
        read
    }

    /// The blocks that a few of the slots are in. None if the provider has none of their receipts.
    async fn probe(
        &self,
        provider: &Provider,
        open: &Open<'_>,
        slots: &[&Watched],
        read: &mut Read,
    ) -> Option<RangeInclusive<u64>> {
        let probes: Vec<_> =
            (0..PROBES).filter_map(|n| slots.get((slots.len() - 1) * n / (PROBES - 1)).copied()).collect();
        let before = read.found.len();
        self.by_hash(provider, open, &probes, read).await;
        let mut spends = read.found.iter().skip(before).map(|(_, spend)| spend);
        let heights = spends.clone().map(|spend| spend.block.height);
        let heights = heights.clone().min()?..=heights.max()?;
        let shared = &self.network.block_receipts;
        if spends.any(|spend| shared.lacks(provider, spend.block.height, self.address, spend.tx.to_hash())) {
            shared.forget(provider, &heights);
        }
        Some(heights)
    }

    /// Whether the provider gave every block's receipts.
    async fn by_block(
        &self,
        provider: &Provider,
        open: &Open<'_>,
        heights: RangeInclusive<u64>,
        read: &mut Read,
    ) -> bool {
        for height in heights {
            if read.found.len() >= MAX_RECEIPTS_A_QUERY {
                read.has_more = true;
                break;
            }
            let taken = self.network.block_receipts.take(provider, height, self.address, |hash| open.is_ours(*hash));
            let Some(receipts) = taken.await else { return false };
            read.found.extend(receipts.iter().filter_map(|receipt| open.judge(receipt, self.address, provider)));
        }
        true
    }

    /// Asks for the spent slots, and then for more and more of the others, for as long as they have been mined.
    async fn by_hash_in_order(
        &self,
        provider: &Provider,
        open: &Open<'_>,
        spent: &[&Watched],
        others: &[&Watched],
        read: &mut Read,
    ) {
        let most = if provider.is_limited() { MAX_LIMITED_BY_HASH } else { MAX_RECEIPTS_A_QUERY };
        let slots: Vec<&Watched> = spent.iter().chain(others).copied().take(most).collect();
        let before = read.found.len();
        let (mut asked, mut at_once) = (0, spent.len() + PROBES);
        while let Some(some @ [.., last]) = slots.get(asked..slots.len().min(asked + at_once)) {
            self.by_hash(provider, open, some, read).await;
            asked += some.len();
            at_once = asked;
            if !last.looks_spent && read.found.last().is_none_or(|(position, _)| *position != last.position) {
                return;
            }
        }
        read.has_more = slots.len() < spent.len() + others.len() && read.found.len() > before;
    }

    pub async fn by_hash(&self, provider: &Provider, open: &Open<'_>, slots: &[&Watched], read: &mut Read) {
        let hashes: Vec<_> = slots.iter().flat_map(|slot| &slot.attempts).map(|(id, _)| id.to_hash()).collect();
        let calls: Vec<_> = hashes.iter().map(|hash| Call::new("eth_getTransactionReceipt", [hash])).collect();
        for (reply, hash) in provider.batch(&calls).await.iter().zip(hashes) {
            read.was_silent |= reply.as_ref().is_err_and(RpcError::is_no_answer);
            let receipt = decode::<Receipt>(reply).ok().filter(|receipt| receipt.transaction_hash == hash);
            read.found.extend(receipt.and_then(|receipt| open.judge(&receipt, self.address, provider)));
        }
    }

    pub async fn receipts_of_block(&self, provider: &Provider, open: &Open<'_>, block: B256) -> Vec<Found> {
        let receipts = self.network.block_receipts.read(provider, block).await.unwrap_or_default();
        receipts.iter().filter_map(|receipt| open.judge(receipt, self.address, provider)).collect()
    }

    /// A receipt does not say why it reverted, so the call is run again on the state after its block and before it.
    pub async fn explain_reverts(
        &self,
        providers: &[Provider],
        open: &Open<'_>,
        spends: &mut BTreeMap<Position, Spend>,
    ) {
        let (mut calls, mut reverts) = (Vec::new(), Vec::new());
        for spend in spends.values_mut() {
            if let Finding::Receipt(port::Receipt { verdict: Verdict::Reverted(why), .. }) = &mut spend.finding
                && reverts.len() < MAX_REPLAYS_A_QUERY
                && let Some(action) = open.lone_action_of(spend.tx.to_hash())
                && let Ok(call) = Trial::of(action, self.address)
            {
                let heights = [spend.block.height, spend.block.height.saturating_sub(1)];
                calls.extend(heights.map(|height| Call::new("eth_call", (&call, U64::from(height)))));
                reverts.push((action, why));
            }
        }
        let Some(provider) = providers.first() else { return };
        let replies = provider.batch(&calls).await;
        for ((action, why), replies) in reverts.into_iter().zip(replies.chunks(2)) {
            let mut errors = replies.iter().filter_map(|reply| reply.as_ref().err()?.node());
            if let Some(reason) = errors.find_map(|error| revert_reason(action, error)) {
                *why = reason;
            }
        }
    }
}
