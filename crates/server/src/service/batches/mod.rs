//! Payout batches. A batch is the executions whose keys hold its name, so it has no record of its own to lose.

mod accept;
mod decide;
mod held;
mod new_rows;
mod show;
mod trials;

use std::collections::HashMap;
use std::sync::Arc;

use alloy_primitives::Bytes;
use sendonce_chain::Chain;
use sendonce_client::wire::{Batch, BatchRow, Fault, SheetQuery};
use sendonce_core::ExecutionId;
use sendonce_sheet::{Asset, Plan, Sheet, Stated};
use tokio::sync::Semaphore;

use self::accept::{Mode, Verdict};
use self::trials::UnfinishedChecks;
use super::{Caller, Service};
use crate::clock::now;
use crate::refusal::{Refusal, RefusalKind};

/// A sheet takes many times its size in memory, so others wait their turn.
const SHEETS_AT_ONCE: usize = 2;
/// How often a sheet is matched anew, when other requests take its keys meanwhile.
const MOST_PLANS: usize = 4;

pub(super) struct Sheets {
    turns: Arc<Semaphore>,
    unfinished: UnfinishedChecks,
}

impl Default for Sheets {
    fn default() -> Self {
        Self { turns: Arc::new(Semaphore::new(SHEETS_AT_ONCE)), unfinished: UnfinishedChecks::default() }
    }
}

/// One request with a sheet.
struct Submission<'a> {
    service: &'a Service,
    caller: &'a Caller,
    query: &'a SheetQuery,
    chain: &'a Arc<dyn Chain>,
    keys: sendonce_sheet::Batch,
    mode: Mode,
}

impl Service {
    pub async fn preview_sheet(&self, caller: &Caller, query: &SheetQuery, file: Bytes) -> Result<Batch, Refusal> {
        Submission::new(self, caller, query, Mode::Preview)?.run(file).await
    }

    /// Accepts all of the sheet's new rows, or none. The reply shows the rows as they were before.
    pub async fn submit_sheet(&self, caller: &Caller, query: &SheetQuery, file: Bytes) -> Result<Batch, Refusal> {
        caller.require(caller.scope.may_pay(), "send transactions")?;
        Submission::new(self, caller, query, Mode::Submit)?.run(file).await
    }
}

impl<'a> Submission<'a> {
    fn new(service: &'a Service, caller: &'a Caller, query: &'a SheetQuery, mode: Mode) -> Result<Self, Refusal> {
        let chain = service.catalog.chain_named("chain", Some(&query.chain))?;
        let keys = sendonce_sheet::Batch::new(&query.batch, &chain.info().listing);
        Ok(Self { service, caller, query, chain, keys: keys.map_err(|why| Refusal::invalid("batch", why))?, mode })
    }

    async fn run(&self, file: Bytes) -> Result<Batch, Refusal> {
        self.service.check_batch_is_visible(self.caller, self.keys.key_prefix()).await?;
        let (sheet, _turn) = self.read(file).await?;
        for _ in 0..MOST_PLANS {
            let mut plan = self.plan(&sheet).await?;
            plan.faults.extend(sheet.faults.iter().cloned());
            match self.take_new_rows(&plan, &sheet.columns).await? {
                Verdict::Taken(taken) => return Ok(self.show(plan, sheet, *taken)),
                // The same sheet, accepted meanwhile, may be the very reason for the faults.
                Verdict::Faults(faults) if self.taken_keys(&plan).await?.is_empty() => return Err(refuse(faults)),
                Verdict::Faults(_) | Verdict::KeyTaken => {}
            }
        }
        Err(Refusal::unavailable("batch_busy", "Other requests keep adding to this batch. Send the sheet again"))
    }

    /// The turn goes along to the thread, which cannot be stopped when the request is dropped.
    async fn read(&self, file: Bytes) -> Result<(Sheet, impl Send + use<>), Refusal> {
        let listing = self.chain.info().listing.clone();
        let asset = self.query.token.as_deref().map(|text| {
            Asset::named(text.trim(), &listing).map_err(|why| Refusal::invalid("token", format!("{text:?} {why}")))
        });
        let SheetQuery { decimal_mark, worksheet, .. } = self.query.clone();
        let stated = Stated { decimal_mark, worksheet, asset: asset.transpose()? };
        let turn = self.service.sheets.turns.clone().acquire_owned().await;
        let read = tokio::task::spawn_blocking(move || (sendonce_sheet::parse(&file, &listing, &stated), turn));
        read.await.map_err(|_| refuse(vec![Fault::of_sheet("the file is damaged: save it again")]))
    }

    async fn plan(&self, sheet: &Sheet) -> Result<Plan, Refusal> {
        let Self { service, caller, .. } = *self;
        let held = service.held_rows(caller, &self.query.batch, self.chain.as_ref()).await?;
        let mut by_key: HashMap<String, BatchRow> = held.into_iter().map(|row| (row.key, row.shown)).collect();
        loop {
            let plan = sendonce_sheet::plan(&sheet.rows, &self.keys, &by_key, self.query.allow_duplicates);
            plan.new_rows().try_for_each(|planned| self.check_prefix(&planned.key))?;
            // Keys that came with a wallet from another organisation are in no list.
            let taken = self.taken_keys(&plan).await?;
            if taken.is_empty() {
                return Ok(plan);
            }
            for (key, id) in taken {
                let first = service.visible_record(caller, id).await?.ok_or_else(super::access::batch_not_visible)?;
                let latest = service.latest(caller, id).await?.unwrap_or_else(|| first.status(now()));
                by_key.insert(key.into(), service.row_of(self.chain.as_ref(), &latest));
            }
        }
    }

    /// Those keys of the new rows that are bound after all.
    async fn taken_keys<'p>(&self, plan: &'p Plan) -> Result<Vec<(&'p str, ExecutionId)>, Refusal> {
        let keys: Vec<&str> = plan.new_rows().map(|planned| planned.key.as_str()).collect();
        let owners = self.service.journal.find_keys(&self.caller.org, &keys).await?;
        Ok(keys.into_iter().zip(owners).filter_map(|(key, id)| Some((key, id?))).collect())
    }

    fn check_prefix(&self, key: &str) -> Result<(), Refusal> {
        self.caller.policy.check_idempotency_key(key).map_err(|mut denied| {
            denied.message += ". The keys of a sheet's rows begin with pay:BATCH:, so use a key whose prefix fits that";
            denied.into()
        })
    }
}

fn refuse(mut faults: Vec<Fault>) -> Refusal {
    faults.sort();
    let error = format!("Nothing was sent, as the sheet has {}", show::count(faults.len(), "fault"));
    let mut refusal = Refusal::new(RefusalKind::Invalid, "sheet_has_faults", error);
    refusal.body.faults = faults;
    refusal
}
