//! Reads a wallet's past for an audit. It sends nothing.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use alloy_consensus::{Transaction, TxEnvelope};
use alloy_eips::Decodable2718;
use alloy_primitives::Address;
use async_trait::async_trait;
use sendonce_chain::rpc::{Call, decode};
use sendonce_chain::{AuditReader, Claim, Recheck, Rechecked};
use sendonce_core::Position;
use sendonce_core::intent::Digest;
use sendonce_core::port::{Finding, HistoryScan, HistoryScanRound, Spend, SpendersQuery, TxId, Verdict, Watched};

use super::guard::GuardSearch;
use super::observer::Observer;
use super::outside::{actions, actions_of};
use super::spenders::Spenders;
use super::{history_scan, receipts};
use crate::network::Network;
use crate::node::{self, Receipt};

struct EvmAuditReader {
    observer: Observer,
    relayed: bool,
    spenders: Spenders,
    guards: GuardSearch,
}

pub(crate) fn audit_reader(network: Arc<Network>, address: Address, relayed: bool) -> Box<dyn AuditReader> {
    let observer = Observer::new(network, address);
    Box::new(EvmAuditReader { observer, relayed, spenders: Spenders::default(), guards: GuardSearch::default() })
}

#[async_trait]
impl AuditReader for EvmAuditReader {
    async fn recheck(&self, recheck: &Recheck) -> Option<Rechecked> {
        let mut spends = self.spends(&recheck.watched).await?;
        // A receipt does not say who was paid what. The bytes that hash to its transaction do.
        let lost = self.lost_payments(&recheck.claims).await?;
        // The rows of a batch share its bytes.
        let mut signed = BTreeMap::new();
        for claim in &recheck.claims {
            let is_its_action = match &claim.payment {
                Some(bytes) => Some(
                    *signed
                        .entry(claim.tx)
                        .or_insert_with(|| read_signed(bytes, claim, self.observer.address))
                        .get(claim.index)
                        .unwrap_or(&Digest::ZERO)
                        == claim.intent.action.digest(),
                ),
                None if claim.is_lost_payment => lost.get(&claim.tx).map(|read| self.carries_out(read, claim)),
                None => continue,
            };
            let Some((_, spend)) = spends.iter_mut().find(|(_, spend)| spend.tx == claim.tx) else { continue };
            match (is_its_action, &mut spend.finding) {
                (Some(false), Finding::Receipt(receipt)) => {
                    let verdict = Verdict::EffectNotObserved("the transaction is not the recorded action".into());
                    receipt.exceptions.insert(0, (claim.index, verdict));
                }
                (None, finding) => *finding = Finding::Unreadable,
                _ => {}
            }
        }
        let guards = match recheck.guarded.is_empty() {
            true => Vec::new(),
            false => self.guards.find(&self.observer, &recheck.guarded).await?.found,
        };
        let superseded = self.every_receipt(&Watched::join_rows(recheck.superseded.clone())).await?;
        let found_at = spends.iter().chain(&superseded).map(|(_, spend)| spend.block.height);
        let found_at = found_at.chain(guards.iter().map(|guard| guard.2.height));
        let mut tips = self.observer.tips_at(recheck.heights.iter().copied().chain(found_at).collect()).await;
        // An audit asks once, and does not wait for a provider that is silent.
        tips.retain(|tip| !tip.is_silent());
        // A chain that has only its first block looks silent too, but then no outcome names a height.
        (!tips.is_empty() || recheck.heights.is_empty()).then_some(Rechecked { tips, spends, superseded, guards })
    }

    async fn first_unused_position(&self) -> Option<Option<Position>> {
        Some(Some(self.observer.nonces().await?.2.pending))
    }

    async fn history_scan(&self, history_scan: &HistoryScan) -> Option<HistoryScanRound> {
        history_scan::history_scan(&self.observer, history_scan).await
    }
}

impl EvmAuditReader {
    /// Those that some provider still has.
    async fn lost_payments(&self, claims: &[Claim]) -> Option<BTreeMap<TxId, node::Transaction>> {
        let mut wanted: Vec<TxId> = claims.iter().filter(|claim| claim.is_lost_payment).map(|claim| claim.tx).collect();
        let mut found = BTreeMap::new();
        if wanted.is_empty() {
            return Some(found);
        }
        for provider in self.observer.providers().await?.0 {
            let calls: Vec<_> = wanted.iter().map(|tx| Call::new("eth_getTransactionByHash", [tx])).collect();
            let replies = provider.batch(&calls).await;
            let read = replies.iter().filter_map(|reply| decode::<node::Transaction>(reply).ok());
            found.extend(read.map(|transaction| (transaction.hash.into(), transaction)));
            wanted.retain(|tx| !found.contains_key(tx));
        }
        Some(found)
    }

    fn carries_out(&self, read: &node::Transaction, claim: &Claim) -> bool {
        read.nonce_of(self.observer.address) == Some(claim.position)
            && actions(read).get(claim.index) == Some(&claim.intent.action.digest())
    }

    /// Asks every provider for the receipt of every attempt. None if some attempt got no answer from any.
    async fn every_receipt(&self, slots: &[Watched]) -> Option<Vec<(Position, Spend)>> {
        let attempts: Vec<_> =
            slots.iter().flat_map(|slot| slot.attempts.iter().map(move |(tx, _)| (slot, tx.to_hash()))).collect();
        if attempts.is_empty() {
            return Some(Vec::new());
        }
        let calls: Vec<_> = attempts.iter().map(|(_, hash)| Call::new("eth_getTransactionReceipt", [hash])).collect();
        let (mut found, mut answered) = (Vec::new(), BTreeSet::new());
        for provider in self.observer.providers().await?.0 {
            for (reply, (slot, hash)) in provider.batch(&calls).await.iter().zip(&attempts) {
                let Ok(receipt) = decode::<Option<Receipt>>(reply) else { continue };
                answered.insert(hash);
                let Some(receipt) = receipt.filter(|receipt| receipt.transaction_hash == *hash) else { continue };
                let spend = receipts::payment(slot, self.observer.address, &receipt, &provider);
                found.extend(spend.map(|spend| (slot.position, spend)));
            }
        }
        attempts.iter().all(|(_, hash)| answered.contains(hash)).then_some(found)
    }

    async fn spends(&self, watched: &[Watched]) -> Option<Vec<(Position, Spend)>> {
        let mut query = SpendersQuery { watched: Watched::join_rows(watched.to_vec()), heights: Vec::new() };
        if self.relayed {
            return Some(Spenders::find_relayed(&self.observer, &query).await?.found);
        }
        let next = self.observer.nonces().await?.2.next;
        query.watched.retain(|slot| slot.position < next);
        let mut all = Vec::new();
        loop {
            let spends = self.spenders.find(&self.observer, &query).await?;
            let found: BTreeSet<Position> = spends.found.iter().map(|(position, _)| *position).collect();
            all.extend(spends.found);
            query.watched.retain(|slot| !found.contains(&slot.position));
            if !spends.cut_short || found.is_empty() {
                return Some(all);
            }
        }
    }
}

/// What the bytes ask for, if they are the claim's transaction.
fn read_signed(bytes: &[u8], claim: &Claim, wallet: Address) -> Vec<Digest> {
    let signed = TxEnvelope::decode_2718_exact(bytes).ok();
    let signed = signed.filter(|signed| ((*signed.tx_hash()).into(), signed.nonce()) == (claim.tx, claim.position));
    signed.map(|signed| actions_of(wallet, signed.to(), signed.value(), signed.input())).unwrap_or_default()
}
