//! A sheet's new rows, which are accepted all together or not at all.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Balance, OverLimit};
use crate::tally::{self, Limit, LimitRule, Tallies};
use crate::{Intent, NATIVE, U256};

#[derive(Clone, Debug, Default)]
pub struct SheetCandidate {
    pub intents: Vec<Arc<Intent>>,
    /// By name.
    key_limits: BTreeMap<String, Limit>,
    /// What they are expected to cost in all.
    pub fees: U256,
    /// The most that any one of them needs of a fee budget, and of the balance beyond its own `observed.fee`.
    least_fee: U256,
    top_up: U256,
    share: Tallies,
}

impl SheetCandidate {
    /// Rows are sent a few at a time, so each holds only what it is expected to cost, with a margin. The whole reservation
    /// that `observed.fee` comes with has to be there for one at a time.
    pub fn add(&mut self, mut intent: Intent, key_limits: Vec<Limit>, expected_fee: U256, least_fee: U256) {
        let held = expected_fee.saturating_add(expected_fee / U256::from(4)).min(intent.observed.fee);
        self.top_up = self.top_up.max(intent.observed.fee - held);
        self.least_fee = self.least_fee.max(least_fee);
        self.fees = self.fees.saturating_add(expected_fee);
        intent.observed.fee = held;
        for limit in key_limits {
            self.key_limits.entry(limit.name.clone()).or_insert(limit);
        }
        self.push(intent);
    }

    /// Adds a row as it is.
    pub fn push(&mut self, intent: Intent) {
        tally::Share::opening(&intent).add_to(&intent, &mut self.share);
        self.intents.push(Arc::new(intent));
    }

    pub fn needs_approval(&self) -> bool {
        self.intents.iter().any(|intent| intent.needs_approval)
    }

    /// In the order of a [`Candidate`](super::Candidate)'s. The queue needs room only for the first row.
    pub fn limits(&self, balance: &Balance, max_queued: u64) -> Vec<Limit> {
        let mut sendable = self.intents.iter().filter(|intent| !intent.observed.unchecked);
        let Some(first) = sendable.next() else { return Vec::new() };
        let (thresholds, mut limits): (Vec<_>, Vec<_>) =
            self.key_limits.values().cloned().partition(Limit::is_threshold);
        if !self.needs_approval() {
            limits.extend(balance.funds().iter().map(|(asset, held)| Limit::balance(&first.lane, asset, held)));
        }
        limits.push(Limit::of_keys_queue(first, max_queued.saturating_add(sendable.count() as u64)));
        limits.extend(thresholds.into_iter().filter(|_| !self.needs_approval()));
        // The fees of a capped key's unsent work are not held.
        let unheld = self.intents.iter().filter(|intent| intent.is_budgeted()).map(|intent| intent.observed.fee);
        let unheld = unheld.fold(self.top_up, U256::saturating_add);
        for limit in &mut limits {
            limit.beyond_share = match &limit.rule {
                LimitRule::FeeBudget => self.fees.max(self.least_fee),
                LimitRule::Balance { asset } if asset == NATIVE => unheld,
                _ => U256::ZERO,
            };
        }
        limits
    }

    pub fn fits(&self, limit: &Limit, used: U256) -> bool {
        used.saturating_add(limit.needed(&self.share)) <= limit.max
    }

    pub fn over(&self, limit: Limit, used: U256, balance: &Balance) -> Box<OverLimit> {
        let simulated_at = self.intents.iter().map(|intent| intent.observed.block).max().unwrap_or(0);
        Box::new(OverLimit {
            needed: limit.needed(&self.share),
            limit,
            used,
            freshness: balance.freshness(simulated_at),
        })
    }

    /// The same rows, once they have been found to pass an approval threshold together. All of them then wait.
    pub fn for_approval(mut self) -> Self {
        for intent in &mut self.intents {
            Arc::make_mut(intent).needs_approval = true;
        }
        Self { share: tally::of_new(&self.intents), ..self }
    }
}
