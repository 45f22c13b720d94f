//! Checks that a failed transaction is what spent its nonce. Hedera gives a failed receipt for one that it turned away,
//! and leaves the nonce to another attempt.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;
use std::time::Duration;

use sendonce_chain::rpc::Provider;
use sendonce_core::port::{Finding, Spend, Verdict};

use super::archive::{Archive, Halt};
use super::observer::Observer;
use super::receipts::{Found, Open, Read};
use crate::node::Block;

const CALLS_A_QUERY: usize = 96;
const TIME_A_QUERY: Duration = Duration::from_secs(3);

impl Observer {
    /// Adds the receipts of the other attempts of each slot that has failed, and leaves out the failures that did not
    /// spend their slot. Successes come first. Also says whether some failure could not be checked.
    pub async fn check_failures(
        &self,
        providers: &[Provider],
        open: &Open<'_>,
        found: Vec<Found>,
    ) -> (Vec<Found>, bool) {
        let failed = found.iter().filter(|(_, spend)| has_failed(spend));
        let mut bumped: Vec<_> = failed.filter_map(|(position, _)| open.slot(*position)).collect();
        bumped.retain(|slot| slot.attempts.len() > 1);
        bumped.dedup_by_key(|slot| slot.position);
        let mut read = Read { found, ..Read::default() };
        for provider in providers.iter().filter(|_| !bumped.is_empty()) {
            self.by_hash(provider, open, &bumped, &mut read).await;
        }
        let (failures, mut kept): (Vec<_>, Vec<_>) = read.found.into_iter().partition(|(_, spend)| has_failed(spend));

        let archive = Archive::new(self, providers, CALLS_A_QUERY, TIME_A_QUERY);
        let mut check = Check { archive, failures: &failures, blocks: BTreeMap::new() };
        let mut halted = false;
        for failure in &failures {
            match check.spent_its_slot(failure).await {
                Ok(true) => kept.push(failure.clone()),
                Ok(false) => {}
                Err(_) => halted = true,
            }
        }
        (kept, halted)
    }
}

fn has_failed(spend: &Spend) -> bool {
    matches!(&spend.finding, Finding::Receipt(receipt) if matches!(receipt.verdict, Verdict::Reverted(_)))
}

struct Check<'a> {
    archive: Archive<'a>,
    failures: &'a [Found],
    blocks: BTreeMap<u64, Option<Block>>,
}

impl Check<'_> {
    /// The nonce has to pass the slot in the failure's own block, with no other transaction there to account for that.
    async fn spent_its_slot(&mut self, (position, spend): &Found) -> Result<bool, Halt> {
        let (observer, height) = (self.archive.observer, spend.block.height);
        let after = match self.archive.nonce_at(height).await? {
            Some(nonce) => nonce,
            // That state is pruned everywhere, so the newest has to do.
            None => self.archive.latest_nonce().await?.unwrap_or(0),
        };
        if after <= *position || self.archive.nonce_at(height.saturating_sub(1)).await? > Some(*position) {
            return Ok(false);
        }
        let block = match self.blocks.entry(height) {
            Entry::Occupied(known) => known.into_mut(),
            Entry::Vacant(unread) => unread.insert(self.archive.block(height).await?.map(|(block, _)| block)),
        };
        let transactions = block.iter().flat_map(|block| &block.transactions);
        let mut rivals = transactions.filter(|transaction| transaction.nonce_of(observer.address) == Some(*position));
        Ok(rivals.all(|rival| self.failures.iter().any(|(_, failure)| failure.tx.to_hash() == rival.hash)))
    }
}
