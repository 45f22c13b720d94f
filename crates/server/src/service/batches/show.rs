//! A batch as people read it: its rows, its totals, and what they should know.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;

use sendonce_chain::Chain;
use sendonce_client::wire::{Batch, BatchQuery, BatchRow, BatchTotal, RowResult};
use sendonce_core::{Decimal, Funds, Intent, NATIVE};
use sendonce_journal::Acquaintance;
use sendonce_sheet::{Amount, Plan, PlannedRow, Sheet};

use super::Submission;
use super::accept::{Mode, Taken};
use super::decide::name_awaiting;
use crate::refusal::Refusal;
use crate::service::{Caller, Service};

/// No more notes of one kind than this name their lines.
const LINES_NAMED: usize = 20;

impl Submission<'_> {
    pub(super) fn show(&self, plan: Plan, sheet: Sheet, taken: Taken) -> Batch {
        let chain = self.chain.as_ref();
        let intents = &taken.candidate.intents;
        let mut recipients: HashMap<&str, Acquaintance> =
            intents.iter().filter_map(|intent| intent.key.as_deref()).zip(taken.recipients).collect();
        let shown = |PlannedRow { row, key, execution }: PlannedRow| {
            let shown = BatchRow {
                line: Some(row.line),
                recipient: row.recipient,
                amount: row.amount.to_string(),
                token: row.token,
                cells: row.cells,
                ..execution.unwrap_or_default()
            };
            introduce(shown, recipients.remove(key.as_str()), chain)
        };
        let mut rows: Vec<BatchRow> = plan.payees.into_iter().flatten().map(shown).collect();
        rows.sort_by_key(|row| row.line);

        let mut batch = summed_up(&self.query.batch, chain, rows, intents, &taken.funds);
        let zero_rows = sheet.zero_lines.iter().take(LINES_NAMED);
        batch.notes.extend(zero_rows.map(|line| format!("line {line}: the amount is zero, so the row is passed over")));
        if let Some(more @ 1..) = sheet.zero_lines.len().checked_sub(LINES_NAMED) {
            batch.notes.push(format!("The same goes for {}.", count(more, "other row")));
        }
        if taken.paid_before > 0 {
            let rows = count(taken.paid_before, "row");
            batch
                .notes
                .push(format!("The chain shows payments for {rows} that the journal lacks. Those are not sent again."));
        }
        Batch {
            dry_run: self.mode == Mode::Preview,
            from: taken.from,
            estimated_fees: Decimal::from_units(taken.candidate.fees, chain.info().decimals).to_string(),
            not_in_sheet: plan.not_in_sheet,
            needs_approval: batch.needs_approval || taken.candidate.needs_approval(),
            seen: taken.seen,
            columns: sheet.columns,
            ..batch
        }
    }
}

impl Service {
    pub async fn batch(&self, caller: &Caller, query: &BatchQuery) -> Result<Batch, Refusal> {
        let chain = self.chain_of_batch(caller, query).await?;
        let held = self.held_rows(caller, &query.batch, chain).await?;
        let intents: Vec<Arc<Intent>> = held.iter().map(|row| row.intent.clone()).collect();
        let awaiting: Vec<Arc<Intent>> =
            held.iter().filter(|row| row.shown.awaits_approval).map(|row| row.intent.clone()).collect();
        let mut recipients = self.acquaintances(caller, &awaiting).await?.into_iter();
        let columns: BTreeSet<&String> = intents.iter().flat_map(|intent| intent.metadata.keys()).collect();
        let rows = held.into_iter().map(|row| {
            let cells =
                columns.iter().map(|name| row.intent.metadata.get(*name).cloned().unwrap_or_default()).collect();
            let recipient = row.shown.awaits_approval.then(|| recipients.next()).flatten();
            introduce(BatchRow { cells, ..row.shown }, recipient, chain)
        });
        let askers: BTreeSet<&str> = awaiting.iter().map(|intent| intent.permission.credential.as_str()).collect();
        let wallets: BTreeSet<&str> = intents.iter().map(|intent| intent.lane.address.as_str()).collect();
        let batch = summed_up(query.batch.trim(), chain, rows.collect(), &intents, &Funds::default());
        Ok(Batch {
            from: wallets.first().filter(|_| wallets.len() == 1).map(|address| chain.display_address(address)),
            asked_by: askers.into_iter().map(|id| self.keyring.name_of(id)).collect(),
            seen: name_awaiting(&awaiting),
            columns: columns.into_iter().cloned().collect(),
            ..batch
        })
    }

    /// One for each of these intents, which are of one chain.
    pub(super) async fn acquaintances(
        &self,
        caller: &Caller,
        intents: &[Arc<Intent>],
    ) -> Result<Vec<Acquaintance>, Refusal> {
        let Some(first) = intents.first() else { return Ok(Vec::new()) };
        let addresses: Vec<&str> = intents.iter().map(|intent| intent.action.recipient()).collect();
        let credential = caller.view().credential;
        Ok(self.journal.acquaintances(&caller.org, credential.as_deref(), &first.lane.chain, &addresses).await?)
    }
}

fn introduce(row: BatchRow, recipient: Option<Acquaintance>, chain: &dyn Chain) -> BatchRow {
    match recipient {
        None | Some(Acquaintance::PaidBefore) => row,
        Some(Acquaintance::New) => BatchRow { new_recipient: true, ..row },
        Some(Acquaintance::Resembles(other)) => {
            BatchRow { new_recipient: true, resembles: Some(chain.display_address(&other)), ..row }
        }
    }
}

/// `intents` tell the symbols and decimals of the tokens.
fn summed_up(name: &str, chain: &dyn Chain, rows: Vec<BatchRow>, intents: &[Arc<Intent>], funds: &Funds) -> Batch {
    let mut counts = BTreeMap::new();
    let mut by_asset: BTreeMap<&Option<String>, Vec<&BatchRow>> = BTreeMap::new();
    for row in &rows {
        *counts.entry(row.result).or_default() += 1;
        by_asset.entry(&row.token).or_default().push(row);
    }
    Batch {
        batch: name.into(),
        chain: chain.info().listing.id.clone(),
        counts,
        totals: by_asset.into_iter().map(|(token, rows)| total(token, &rows, chain, intents, funds)).collect(),
        estimated_fees: "0".into(),
        fee_symbol: Some(chain.info().listing.symbol.clone()),
        notes: notes_on_recipients(&rows),
        needs_approval: rows.iter().any(|row| row.awaits_approval),
        rows,
        ..Batch::default()
    }
}

fn total(
    token: &Option<String>,
    rows: &[&BatchRow],
    chain: &dyn Chain,
    intents: &[Arc<Intent>],
    funds: &Funds,
) -> BatchTotal {
    let info = chain.info();
    let canonical = token.as_deref().and_then(|token| chain.canonical_address(token));
    let (symbol, decimals) = match &canonical {
        None => (Some(info.listing.symbol.clone()), Some(info.decimals)),
        Some(address) => {
            let moving = intents.iter().find(|intent| intent.action.token_address() == Some(address));
            let moved = moving.and_then(|intent| intent.action.token.as_deref());
            let name = info.token_at(address).map(|named| named.name.clone());
            (name.or_else(|| moved?.symbol.clone()), moved.and_then(|moved| moved.decimals))
        }
    };
    let sum = |figure: fn(&BatchRow) -> Option<&String>| -> Amount {
        rows.iter().filter_map(|row| Amount::parse(figure(row)?).ok()).sum()
    };
    let if_any = |sum: Amount| (!sum.is_zero()).then(|| sum.to_string());
    let balance = funds.get(canonical.as_deref().unwrap_or(NATIVE)).zip(decimals);
    BatchTotal {
        token: token.clone(),
        symbol,
        total: sum(|row| Some(&row.amount)).to_string(),
        paid: sum(|row| (row.result == RowResult::Paid).then_some(&row.amount)).to_string(),
        unsent: sum(|row| (row.result == RowResult::Unsent).then_some(&row.amount)).to_string(),
        awaiting_approval: if_any(sum(|row| row.awaits_approval.then_some(&row.amount))),
        shortfall: if_any(sum(|row| row.shortfall.as_ref())),
        balance: balance.map(|(units, decimals)| Decimal::from_units(units, decimals).to_string()),
    }
}

fn notes_on_recipients(rows: &[BatchRow]) -> Vec<String> {
    let look_alike = |row: &BatchRow| {
        let (recipient, other) = (&row.recipient, row.resembles.as_ref()?);
        let line = row.line.map(|line| format!("line {line}: ")).unwrap_or_default();
        Some(format!("{line}{recipient} has never been paid, and looks like {other}, which has. Check every digit"))
    };
    let new = rows.iter().filter(|row| row.new_recipient).count();
    let new = (new > 0).then(|| format!("New recipients, never paid on this chain: {}.", count(new, "row")));
    new.into_iter().chain(rows.iter().filter_map(look_alike).take(LINES_NAMED)).collect()
}

/// Such as "1 row" and "2 rows".
pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
