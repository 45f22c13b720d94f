//! Reads the receipts of our own attempts: by hash where they are few or spread out, else a block at a time.

use std::collections::{BTreeMap, HashMap, HashSet};

use alloy_primitives::{Address, U64, U256};
use futures_util::future::join_all;
use sendonce_chain::rpc::{Call, Provider, ProviderStatus, decode};
use sendonce_core::port::{self, Finding, Purpose, Spend, TxId, Verdict, Watched};
use sendonce_core::{Action, Position};
use serde::Serialize;
use serde_json::value::RawValue;
use serde_json::{Value, json};

use super::observer::{BLOCK_RECEIPTS, Observer};
use crate::node::Receipt;
use crate::{revert_reason, verify};

/// A look stops at the end of the block in which it reaches this many.
pub const MAX_RECEIPTS_A_LOOK: usize = 4_096;
/// From this many slots to a block, it is cheaper to read the block's receipts than to ask for each.
const SLOTS_WORTH_A_BLOCK: usize = 32;
/// How many slots are asked for by hash to learn where the rest lie.
const PROBES: usize = 4;
const MAX_BLOCKS_AT_ONCE: usize = 8;
const MAX_REPLAYS_A_LOOK: usize = 16;

/// What one provider says spent a slot. Its block has yet to be checked.
pub type Found = (Position, Spend);

/// The slots whose spender is still wanted.
pub struct Open<'a> {
    slots: BTreeMap<Position, &'a Watched>,
    attempts: HashMap<TxId, (&'a Watched, Purpose)>,
}

impl<'a> Open<'a> {
    pub fn new(watched: impl Iterator<Item = &'a Watched>) -> Self {
        let slots: BTreeMap<_, _> = watched.map(|slot| (slot.position, slot)).collect();
        let attempts_of = |slot: &&'a Watched| {
            let slot = *slot;
            slot.attempts.iter().map(move |&(hash, purpose)| (hash, (slot, purpose)))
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

    pub fn is_ours(&self, hash: TxId) -> bool {
        self.attempts.contains_key(&hash)
    }

    /// What a transaction of ours carries out. A cancel has no action.
    fn action_of(&self, hash: TxId) -> Option<&'a Action> {
        let (slot, purpose) = self.attempts.get(&hash)?;
        slot.intents.first().filter(|_| *purpose == Purpose::Pay).map(|intent| &intent.action)
    }

    /// None unless it is the receipt of an attempt for an open slot, from the wallet, in a block.
    fn judge(&self, receipt: &Receipt, wallet: Address, provider: &Provider) -> Option<Found> {
        let (slot, purpose) = self.attempts.get(&receipt.transaction_hash)?;
        if receipt.from != wallet || !self.slots.contains_key(&slot.position) {
            return None;
        }
        let outcome = match purpose {
            Purpose::Pay => verify(self.action_of(receipt.transaction_hash)?, wallet, receipt),
            _ if receipt.succeeded() => (Verdict::Success, None),
            _ => (Verdict::Reverted("the account's code refused the no-op".into()), None),
        };
        Some((slot.position, spend(receipt, outcome, provider)?))
    }
}

pub fn spend(
    receipt: &Receipt,
    (verdict, result): (Verdict, Option<Box<Value>>),
    provider: &Provider,
) -> Option<Spend> {
    let price = receipt.effective_gas_price.unwrap_or_default();
    let fee = price.saturating_mul(U256::from(receipt.gas_used)).saturating_add(receipt.l1_fee.unwrap_or_default());
    let verified = port::Receipt { verdict, units: receipt.gas_used, price: price.saturating_to(), fee, result };
    let (tx, block) = (receipt.transaction_hash, receipt.block()?);
    Some(Spend { tx, block, provider: provider.name().into(), finding: Finding::Receipt(verified) })
}

impl Observer {
    /// Costs a few calls when the provider has no receipts, however many slots are open.
    pub async fn receipts(&self, provider: &Provider, open: &Open<'_>) -> Vec<Found> {
        let mut slots = open.slots();
        if slots.len() < SLOTS_WORTH_A_BLOCK {
            return self.receipts_by_hash(provider, open, &slots).await;
        }
        let probes: Vec<_> =
            (0..PROBES).filter_map(|n| slots.get((slots.len() - 1) * n / (PROBES - 1)).copied()).collect();
        let mut found = self.receipts_by_hash(provider, open, &probes).await;
        let heights = || found.iter().map(|(_, spend)| spend.block.height);
        let (Some(low), Some(high)) = (heights().min(), heights().max()) else { return found };

        let slots_a_block = slots.len() / usize::try_from(high - low).unwrap_or(usize::MAX).saturating_add(1);
        if slots_a_block >= SLOTS_WORTH_A_BLOCK {
            let heights: Vec<_> = (low..=high).map(U64::from).collect();
            for some in heights.chunks((MAX_RECEIPTS_A_LOOK / slots_a_block).clamp(1, MAX_BLOCKS_AT_ONCE)) {
                let reads: Vec<_> = some.iter().map(|&height| self.receipts_of_block(provider, open, height)).collect();
                found.extend(join_all(reads).await.into_iter().flatten());
                // A node that has not coped with a block is not given thousands of calls on top.
                if found.len() >= MAX_RECEIPTS_A_LOOK || provider.health().status != ProviderStatus::Healthy {
                    return found;
                }
            }
        }
        let answered: HashSet<_> = found.iter().map(|(position, _)| *position).collect();
        slots.retain(|slot| !answered.contains(&slot.position));
        slots.truncate(MAX_RECEIPTS_A_LOOK.saturating_sub(answered.len()));
        found.extend(self.receipts_by_hash(provider, open, &slots).await);
        found
    }

    async fn receipts_by_hash(&self, provider: &Provider, open: &Open<'_>, slots: &[&Watched]) -> Vec<Found> {
        let hashes: Vec<_> = slots.iter().flat_map(|slot| &slot.attempts).map(|(hash, _)| *hash).collect();
        let calls: Vec<_> = hashes.iter().map(|hash| Call::new("eth_getTransactionReceipt", [hash])).collect();
        let replies = provider.batch(&calls).await;
        let receipts = replies.iter().zip(hashes).filter_map(|(reply, hash)| {
            decode::<Receipt>(reply).ok().filter(|receipt| receipt.transaction_hash == hash)
        });
        receipts.filter_map(|receipt| open.judge(&receipt, self.address, provider)).collect()
    }

    /// Reads the receipts one by one, so that an odd one of someone else's spoils nothing.
    pub async fn receipts_of_block(&self, provider: &Provider, open: &Open<'_>, block: impl Serialize) -> Vec<Found> {
        let call = Call::new(BLOCK_RECEIPTS, [block]);
        let Some(reply) = self.ask(provider, call).await else { return Vec::new() };
        let receipts = decode::<Vec<&RawValue>>(&reply).unwrap_or_default().into_iter();
        let receipts = receipts.filter_map(|receipt| serde_json::from_str::<Receipt>(receipt.get()).ok());
        receipts.filter_map(|receipt| open.judge(&receipt, self.address, provider)).collect()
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
                && reverts.len() < MAX_REPLAYS_A_LOOK
                && let Some(action) = open.action_of(spend.tx)
            {
                let call = json!({ "from": self.address, "to": action.to, "value": action.value, "data": action.data });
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
