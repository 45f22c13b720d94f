//! Reads the rows that the journal holds of a batch, and how far they have come.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use sendonce_chain::Chain;
use sendonce_client::wire::{BatchProgress, BatchQuery, BatchRow, RowResult};
use sendonce_core::{Action, Decimal, Intent, State, Status, WireStatus};
use sendonce_journal::Filter;

use crate::clock::now;
use crate::refusal::Refusal;
use crate::service::send::MAX_KEY_CHARS;
use crate::service::{Caller, Service, plain_name};

/// Each record has its own copy of its slot, so a longer page only takes more memory.
const PAGE: usize = 1_000;

/// A key's execution, or the last retry of that.
pub(super) struct HeldRow {
    pub key: String,
    pub intent: Arc<Intent>,
    pub shown: BatchRow,
}

impl Service {
    /// Oldest first.
    pub(super) async fn held_rows(
        &self,
        caller: &Caller,
        batch: &str,
        chain: &dyn Chain,
    ) -> Result<Vec<HeldRow>, Refusal> {
        let mut filter = Filter { limit: PAGE, ..rows_of(caller, batch, chain) };
        let mut rows: Vec<HeldRow> = Vec::new();
        let mut retries: HashMap<String, HeldRow> = HashMap::new();
        loop {
            let page = self.journal.list(&caller.org, &filter).await?;
            for record in page.records {
                let Some(key) = self.work_key(caller, &record.intent).await? else { continue };
                let newest = retries.remove(&key).unwrap_or_else(|| {
                    let shown = self.row_of(chain, &record.status(now()));
                    HeldRow { key, intent: record.intent.clone(), shown }
                });
                // The list has the newest first, so a retry takes the place and the line of its original.
                if record.intent.retry_of.is_some() {
                    retries.insert(newest.key.clone(), newest);
                } else {
                    let line = record.intent.line.map(|line| line as usize);
                    rows.push(HeldRow { shown: BatchRow { line, ..newest.shown }, ..newest });
                }
            }
            filter.cursor = page.next_cursor;
            if filter.cursor.is_none() {
                return Ok(rows.into_iter().rev().chain(retries.into_values()).collect());
            }
        }
    }

    pub(super) fn row_of(&self, chain: &dyn Chain, status: &Status) -> BatchRow {
        let Intent { id, action, lane, .. } = status.intent.as_ref();
        // A retry that is newer than the list may be paying it.
        let is_done = status.wire == WireStatus::Completed;
        let is_over = status.wire == WireStatus::Failed && status.retried_as.is_none();
        let result = result_of(status.state, (is_done || is_over).then_some(is_done));
        let shortfall = status.shortfall().map(|missing| missing.to_string());
        let detail = match result {
            RowResult::Paid => {
                shortfall.as_ref().map(|missing| format!("short by {missing}: the token logged less than the amount"))
            }
            _ => self.why_unpaid(status, result),
        };
        if let Some((block, _)) = status.proof.as_ref().filter(|_| !status.is_final) {
            chain.note_outcome(&lane.address, block.height);
        }
        BatchRow {
            recipient: chain.display_address(action.recipient()),
            amount: amount_of(action, chain).to_string(),
            token: action.token_address().map(|token| chain.display_address(token)),
            result,
            awaits_approval: status.state == State::AwaitingApproval,
            closed: status.closed,
            shortfall,
            execution_id: Some(id.to_string()),
            transaction_hash: status.hash.map(|hash| chain.display_hash(hash)),
            detail,
            ..BatchRow::default()
        }
    }

    fn why_unpaid(&self, status: &Status, result: RowResult) -> Option<String> {
        let execution = self.present(status);
        match result {
            RowResult::Uncertain => {
                let parts = [&execution.reason, &execution.reason_detail, &execution.next_step];
                Some(parts.into_iter().flatten().map(|part| part.trim_end_matches('.')).collect::<Vec<_>>().join(". "))
            }
            RowResult::Failed if execution.closed => Some(format!("{}; closed for good", execution.error?)),
            RowResult::Failed => Some(format!("{}; to pay it: sendonce retry {}", execution.error?, status.intent.id)),
            _ => Some(format!("waits for {}", execution.waiting_for?)),
        }
    }

    pub async fn batch_progress(&self, caller: &Caller, query: &BatchQuery) -> Result<BatchProgress, Refusal> {
        let chain = self.chain_of_batch(caller, query).await?;
        let filter = rows_of(caller, &query.batch, chain);
        let (mut counts, mut pending) = (BTreeMap::new(), None);
        for (state, executed, rows) in self.journal.count_states(&caller.org, &filter).await? {
            let result = result_of(state, executed);
            *counts.entry(result).or_default() += rows as usize;
            pending = pending.or((result == RowResult::Pending).then_some(state));
        }
        let Some(state) = pending else { return Ok(BatchProgress { counts, waiting_for: None }) };
        let one = self.journal.list(&caller.org, &Filter { state: Some(state), limit: 1, ..filter }).await?.records;
        let waiting_for = one.first().and_then(|record| self.present(&record.status(now())).waiting_for);
        Ok(BatchProgress { counts, waiting_for })
    }

    /// A batch that the caller can see no row of is not found.
    pub(super) async fn chain_of_batch(&self, caller: &Caller, query: &BatchQuery) -> Result<&dyn Chain, Refusal> {
        let name = plain_name("batch", query.batch.trim(), MAX_KEY_CHARS)?;
        let named = query.chain.as_deref().map(|name| self.catalog.chain_named("chain", Some(name))).transpose()?;
        let mut found = Vec::new();
        for chain in named.map_or(self.catalog.chains(), std::slice::from_ref) {
            let filter = Filter { limit: 1, ..rows_of(caller, &name, chain.as_ref()) };
            if !self.journal.list(&caller.org, &filter).await?.records.is_empty() {
                found.push(chain.as_ref());
            }
        }
        match found.as_slice() {
            [] => Err(Refusal::not_found("Batch")),
            [only] => Ok(*only),
            several => {
                let names: Vec<&str> = several.iter().map(|chain| chain.info().listing.id.as_str()).collect();
                Err(Refusal::invalid("chain", format!("must be named, as the batch is on {}", names.join(" and "))))
            }
        }
    }
}

fn rows_of(caller: &Caller, batch: &str, chain: &dyn Chain) -> Filter {
    Filter { batch: Some(batch.into()), chain: Some(chain.info().identity.clone()), ..caller.view() }
}

fn result_of(state: State, executed: Option<bool>) -> RowResult {
    match executed {
        Some(true) => RowResult::Paid,
        Some(false) => RowResult::Failed,
        None if state == State::Uncertain => RowResult::Uncertain,
        None => RowResult::Pending,
    }
}

fn amount_of(action: &Action, chain: &dyn Chain) -> Decimal {
    match &action.token {
        Some(token) => Decimal::from_units(token.amount, token.decimals.unwrap_or(0)),
        None => Decimal::from_units(action.value, chain.info().decimals),
    }
}
