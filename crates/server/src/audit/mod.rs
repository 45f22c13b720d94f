//! Checks the journal against itself and against the chains. It only reads, and needs no wallet's secret.
//!
//! A server may be writing meanwhile. Whatever it sends is in the journal first, so the chain is read before the
//! journal is asked to explain it; and an outcome that differs is read again from both before it is reported.

mod outcomes;
mod report;
mod stranded;
mod wallets;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use sendonce_chain::{AuditReader, Chain};
use sendonce_core::port::{OutsideTx, TxId};
use sendonce_core::{ExecutionId, LaneId};
use sendonce_journal::{Journal, JournalError, Record};

pub use self::report::{Findings, Report};
use self::stranded::Unsettled;
use crate::catalog::Catalog;
use crate::config::Config;
use crate::server::StartError;

/// How many executions are in memory at once.
const PAGE: usize = 500;
const TRIES: u32 = 3;
const BETWEEN_TRIES: Duration = Duration::from_secs(1);

/// One lane, and what the audit has learnt of it so far.
struct Subject {
    id: LaneId,
    chain: Arc<dyn Chain>,
    /// As its newest execution names it.
    wallet: Option<String>,
    /// For its own slots, and for a relay's.
    audit_readers: [Box<dyn AuditReader>; 2],
    relayed: bool,
    /// No provider answered, so none is waited for again.
    unreachable: bool,
    /// Transactions of the wallet that the journal may not hold.
    strangers: BTreeMap<TxId, OutsideTx>,
    /// The execution that each lost transaction was given to.
    recovered: BTreeMap<(TxId, usize), ExecutionId>,
}

impl Subject {
    fn new(id: &LaneId, catalog: &Catalog, config: &Config) -> Option<Self> {
        let chain = catalog.chain(&id.chain)?.clone();
        let audit_reader = |relayed| chain.clone().audit_reader(&id.address, relayed).ok();
        let mut relays = config.file.wallets.values().filter_map(|wallet| wallet.relay.as_ref());
        Some(Self {
            id: id.clone(),
            wallet: None,
            audit_readers: [audit_reader(false)?, audit_reader(true)?],
            relayed: relays.any(|relay| id.address.parse() == Ok(relay.address)),
            unreachable: false,
            strangers: BTreeMap::new(),
            recovered: BTreeMap::new(),
            chain,
        })
    }
}

impl std::fmt::Display for Subject {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let wallet = self.wallet.clone().unwrap_or_else(|| self.chain.display_address(&self.id.address));
        write!(out, "{wallet} on {}", self.chain.info().listing.id)
    }
}

/// `progress` is told what is being checked.
pub async fn audit(config: &Config, progress: impl Fn(&str)) -> Result<Report, StartError> {
    let (catalog, journal) = (config.catalog(false)?, config.read_journal().await?);
    let mut report = Report::default();
    let checked = check(config, &catalog, &journal, &mut report, progress).await;
    journal.close().await;
    match checked {
        Err(StartError::Journal(JournalError::Damaged(why))) => {
            report.differences.add(format!("the audit stopped early, as the journal is damaged: {why}"));
        }
        other => other?,
    }
    Ok(report)
}

async fn check(
    config: &Config,
    catalog: &Catalog,
    journal: &Journal,
    report: &mut Report,
    progress: impl Fn(&str),
) -> Result<(), StartError> {
    progress("checking the journal's rows and look-up tables");
    for difference in journal.verify().await? {
        report.differences.add(difference);
    }

    let mut subjects = BTreeMap::new();
    let mut unconfigured = BTreeSet::new();
    for (id, _) in journal.lanes().await? {
        match Subject::new(&id, catalog, config) {
            Some(subject) => drop(subjects.insert(id, subject)),
            None => drop(unconfigured.insert(id)),
        }
    }

    if subjects.is_empty() && unconfigured.is_empty() {
        report.notes.add("no server has run a wallet on this journal yet, so no chain was read".into());
    }

    let mut unsettled = Unsettled::default();
    let mut cursor = None;
    loop {
        progress(&format!("checking outcomes against the chain: {} executions so far", report.executions));
        let page = journal.scan(cursor, PAGE).await?;
        report.executions += page.records.len() as u64;
        page.records.iter().for_each(|record| unsettled.note(record));
        for lane in page.records.iter().map(|record| &record.intent.lane).collect::<BTreeSet<_>>() {
            // A lane with no work is no fault. A mistyped chain id leaves one behind.
            if unconfigured.remove(lane) {
                report.unchecked.add(format!("wallet {lane}: its chain is not in the configuration"));
            }
            let Some(subject) = subjects.get_mut(lane) else { continue };
            let records: Vec<&Record> = page.records.iter().filter(|record| record.intent.lane == *lane).collect();
            outcomes::check(journal, subject, &records, report).await?;
        }
        cursor = page.next_cursor;
        if cursor.is_none() {
            break;
        }
    }

    unsettled.check(config, journal, report).await?;

    for subject in subjects.values_mut() {
        progress(&format!("reading what {subject} has sent"));
        wallets::check(journal, subject, report).await?;
        report.wallets += 1;
    }
    Ok(())
}

/// Providers stumble, so silence is believed only after a few tries.
async fn patiently<T, F: Future<Output = Option<T>>>(ask: impl Fn() -> F) -> Option<T> {
    for _ in 1..TRIES {
        match ask().await {
            None => tokio::time::sleep(BETWEEN_TRIES).await,
            answer => return answer,
        }
    }
    ask().await
}
