//! Work that has no outcome, and whose wallet no instance has in its configuration any more.
//!
//! Nothing can sign for such work or follow it, so every interface says so until the wallet is back.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use parking_lot::Mutex;
use sendonce_client::wire::{StrandedWork, WalletEvent};
use sendonce_core::LaneId;
use sendonce_core::step::Event;
use sendonce_journal::{Journal, JournalError, KnownWallet};
use serde_json::json;

use super::Service;

pub(crate) const STRANDED_NEXT_STEP: &str = "Put the wallet back into the configuration, with the key and the chain \
    that it had, until its work has ended. What was signed may still be mined, so do not pay it another way.";

#[derive(Default)]
pub(super) struct StrandedLanes(Mutex<BTreeMap<LaneId, Stranded>>);

#[derive(Clone)]
struct Stranded {
    org: String,
    work: StrandedWork,
}

/// The lanes that some live instance on this journal can sign for. An instance that is alone announces none.
pub(crate) async fn lanes_of_live_instances(journal: &Journal) -> Result<BTreeSet<LaneId>, JournalError> {
    let placements = journal.placement().await?.into_iter();
    Ok(placements.filter(|placement| !placement.candidates.is_empty()).map(|placement| placement.lane).collect())
}

impl Service {
    /// An instance that is alone looks once, since nothing can change before it restarts. Among several, work must be
    /// found twice running, so that another instance's restart raises no alarm.
    pub(crate) async fn watch_for_stranded_work(&self, period: Duration) {
        let is_alone = !self.journal.is_shared();
        let mut suspects = BTreeSet::new();
        loop {
            if let Ok(mut found) = self.find_stranded().await {
                let earlier = std::mem::replace(&mut suspects, found.keys().cloned().collect());
                found.retain(|lane, _| is_alone || earlier.contains(lane));
                if self.publish_stranded(found).await.is_ok() && is_alone {
                    return;
                }
            }
            tokio::time::sleep(period).await;
        }
    }

    async fn find_stranded(&self) -> Result<BTreeMap<LaneId, Stranded>, JournalError> {
        let mut wallets = self.journal.wallets().await?;
        wallets.retain(|wallet| self.catalog.lane(&wallet.lane).is_none());
        let mut found = BTreeMap::new();
        if wallets.is_empty() {
            return Ok(found);
        }
        let served_elsewhere = lanes_of_live_instances(&self.journal).await?;
        for KnownWallet { lane, name, org, .. } in wallets {
            let Some(org) = org.filter(|_| !served_elsewhere.contains(&lane)) else { continue };
            let executions = self.journal.count_unsettled(&lane).await?;
            if executions == 0 {
                continue;
            }
            let chain = self.catalog.chain(&lane.chain);
            let work = StrandedWork {
                wallet: name.unwrap_or_default(),
                chain: chain.map_or(&lane.chain, |chain| &chain.info().listing.id).clone(),
                address: chain.map_or(lane.address.clone(), |chain| chain.display_address(&lane.address)),
                executions,
                next_step: STRANDED_NEXT_STEP.into(),
            };
            found.insert(lane, Stranded { org, work });
        }
        Ok(found)
    }

    /// Announces the lanes that were not known to be stranded.
    async fn publish_stranded(&self, found: BTreeMap<LaneId, Stranded>) -> Result<(), JournalError> {
        let known = self.stranded.0.lock().clone();
        let mut deliveries = Vec::new();
        for (_, Stranded { org, work }) in found.iter().filter(|(lane, _)| !known.contains_key(lane)) {
            let StrandedWork { wallet, chain, address, executions, next_step } = work.clone();
            let detail = work.summary();
            tracing::error!(wallet, chain, address, executions, "work is stranded: {detail}. {next_step}");
            let data = json!(WalletEvent { wallet, chain, address, detail, next_step });
            deliveries.extend(self.deliveries_of(org, Event::Stopped, || data.clone()));
        }
        if !deliveries.is_empty() {
            self.journal.queue_deliveries(&deliveries).await?;
        }
        *self.stranded.0.lock() = found;
        Ok(())
    }

    pub(super) fn is_stranded(&self, lane: &LaneId) -> bool {
        self.catalog.lane(lane).is_none() && self.stranded.0.lock().contains_key(lane)
    }

    /// That of one organisation, or of all.
    pub(crate) fn stranded_work(&self, org: Option<&str>) -> Vec<StrandedWork> {
        let lanes = self.stranded.0.lock();
        let seen = lanes.values().filter(|stranded| org.is_none_or(|org| org == stranded.org));
        seen.map(|stranded| stranded.work.clone()).collect()
    }
}
