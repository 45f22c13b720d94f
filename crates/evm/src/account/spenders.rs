//! Finds what spent the watched slots: by our own receipts first, and where those fail by searching the blocks.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use parking_lot::Mutex;
use sendonce_chain::rpc::Provider;
use sendonce_core::port::{BlockRef, BlocksQuery, ProviderTip, Spend, SpendersQuery, Spends};
use sendonce_core::{Canon, Position, canon};
use tokio::time::{Instant, sleep, timeout_at};

use super::observer::Observer;
use super::receipts::{Found, Open};
use super::relay;
use super::search::{self, Trails};
use crate::network::Network;

/// During a burst the node's time goes to taking transactions, and receipts wait for up to this long.
const RECEIPTS_WAIT_AT_MOST: Duration = Duration::from_secs(5);
/// Within that, they wait this long for the block that follows the burst.
const LAST_BLOCK_WAIT: Duration = Duration::from_secs(1);
const BURST_POLL: Duration = Duration::from_millis(50);

/// What one search leaves for the next. All of it only saves calls.
#[derive(Default)]
pub struct Spenders {
    trails: Mutex<Trails>,
    /// Since when receipts have been waiting for a burst to end.
    put_off_since: Mutex<Option<Instant>>,
}

/// One search under way.
struct Findings<'a> {
    observer: &'a Observer,
    open: Open<'a>,
    heights: BTreeSet<u64>,
    spends: BTreeMap<Position, Spend>,
    tips: Vec<ProviderTip>,
    cut_short: bool,
}

impl Spenders {
    /// None if no provider answered.
    pub async fn find(&self, observer: &Observer, query: &SpendersQuery) -> Option<Spends> {
        self.wait_out_burst(observer).await;
        let (providers, head) = observer.providers().await?;
        let mut findings = Findings::new(observer, query);
        let mut has_more = false;
        for provider in &providers {
            if !has_more && !findings.open.is_empty() {
                let read = observer.receipts(provider, &findings.open, head).await;
                findings.cut_short |= read.has_more || read.was_silent;
                let before = findings.spends.len();
                findings.accept_checked(&providers, read.found).await;
                // After nothing but orphans, the next query would stop at the same ones.
                has_more = read.has_more && findings.spends.len() > before;
                // Whether a slot has been mined is asked of one provider. Only a spent one is worth asking the others.
                findings.open.keep_only_spent();
            }
        }
        // Blocks are not searched for a spender that only waits for the other providers.
        for position in findings.spends.keys() {
            findings.open.close(*position);
        }
        if !has_more {
            self.search(&mut findings, &providers, head).await;
            *self.put_off_since.lock() = None;
        }
        observer.explain_reverts(&providers, &findings.open, &mut findings.spends).await;
        // The lane should learn of a dispute before one side falls silent, and before either has mined anything of ours.
        if findings.tips.is_empty() && observer.network.follower.is_split() {
            findings.tips = observer.tips_at(Vec::new()).await;
        }
        Some(findings.finish())
    }

    /// For the transactions that a relay has named.
    pub async fn find_relayed(observer: &Observer, query: &SpendersQuery) -> Option<Spends> {
        let mut findings = Findings::new(observer, query);
        let mut was_answered = false;
        for provider in observer.providers().await?.0 {
            if let Some(found) = relay::receipts(observer, &provider, &findings.open).await {
                was_answered = true;
                findings.accept(found).await;
            }
        }
        findings.cut_short |= !was_answered;
        Some(findings.finish())
    }

    async fn wait_out_burst(&self, observer: &Observer) {
        let Network { traffic, follower, .. } = observer.network.as_ref();
        while traffic.is_bursting() {
            let deadline = *self.put_off_since.lock().get_or_insert_with(Instant::now) + RECEIPTS_WAIT_AT_MOST;
            if Instant::now() >= deadline {
                return;
            }
            sleep(BURST_POLL).await;
            if !traffic.is_bursting() {
                // A node that makes the blocks itself holds that block back while it serves thousands of receipts.
                let last_block = follower.reach(Some(follower.known_head().saturating_add(1)));
                let _ = timeout_at(deadline.min(Instant::now() + LAST_BLOCK_WAIT), last_block).await;
            }
        }
    }

    async fn search(&self, findings: &mut Findings<'_>, providers: &[Provider], head: u64) {
        // Searches do not overlap, so nobody misses the trails meanwhile.
        let mut trails = std::mem::take(&mut *self.trails.lock());
        let (found, halted) = search::search(findings.observer, providers, &findings.open, head, &mut trails).await;
        findings.cut_short |= halted;
        findings.accept_checked(providers, found).await;
        if let Some(provider) = providers.first() {
            findings.observer.discount_reverted(provider, &mut findings.spends).await;
        }
        trails.remember(&findings.spends);
        *self.trails.lock() = trails;
    }
}

impl<'a> Findings<'a> {
    fn new(observer: &'a Observer, query: &'a SpendersQuery) -> Self {
        let (open, heights) = (Open::new(query.watched.iter()), query.heights.iter().copied().collect());
        Self { observer, open, heights, spends: BTreeMap::new(), tips: Vec::new(), cut_short: false }
    }

    /// As [`Self::accept`], for the wallet's own nonces, where a failed receipt has to be borne out.
    async fn accept_checked(&mut self, providers: &[Provider], found: Vec<Found>) {
        let (found, halted) = self.observer.check_failures(providers, &self.open, found).await;
        self.cut_short |= halted;
        self.accept(found).await;
    }

    /// Keeps what is in a block that some provider shows and no majority denies. A slot stays open for other means
    /// until its block is canonical.
    async fn accept(&mut self, found: Vec<Found>) {
        if found.is_empty() {
            return;
        }
        self.heights.extend(found.iter().map(|(_, spend)| spend.block.height));
        let tips = self.observer.tips_at(self.heights.iter().copied().collect()).await;
        // The earlier tips still vouch for what has been accepted.
        if tips.is_empty() {
            self.cut_short = true;
            return;
        }
        self.tips = tips;
        for (position, spend) in found {
            let is_canonical = matches!(canon(&self.tips, spend.block), Canon::Canonical { .. });
            if is_canonical && self.open.close(position) {
                self.spends.insert(position, spend);
            } else if holds(&self.tips, &spend.block) && self.open.slot(position).is_some() {
                self.spends.entry(position).or_insert(spend);
            }
        }
    }

    fn finish(self) -> Spends {
        if !self.spends.is_empty() {
            self.observer.network.balances.outdate(self.observer.address);
        }
        Spends {
            found: self.spends.into_iter().collect(),
            losses: Vec::new(),
            tips: self.tips,
            cut_short: self.cut_short,
        }
    }
}

impl Observer {
    /// Each provider's head and its hashes at these heights.
    pub async fn tips_at(&self, heights: Vec<u64>) -> Vec<ProviderTip> {
        self.network.follower.tips(&BlocksQuery { heights, head: true, ..BlocksQuery::default() }).await
    }
}

/// Whether some provider shows this block, and no majority shows another.
pub fn holds(tips: &[ProviderTip], block: &BlockRef) -> bool {
    tips.iter().any(|tip| tip.shows(*block)) && canon(tips, *block) != Canon::Orphaned
}
