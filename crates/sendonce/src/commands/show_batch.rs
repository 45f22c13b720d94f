//! How a payout batch is shown, before and after it is paid.

use anyhow::Result;
use sendonce_client::wire::{Batch, BatchRow, RowResult};

use crate::terminal::Terminal;
use crate::terminal::text::{Text, count, shell_word};

/// A dry run shows every row.
const ROWS_SHOWN: usize = 50;

pub fn preview(batch: &Batch, terminal: &Terminal) -> Result<()> {
    let shown = if batch.dry_run { batch.rows.len() } else { ROWS_SHOWN };
    let header = ["line", "recipient", "amount", "asset", "so far"].into_iter();
    let header = header.chain(batch.columns.iter().map(String::as_str)).collect();
    let rows = batch.rows.iter().take(shown).map(|row| {
        let own = [line(row), row.recipient.clone(), row.amount.clone(), batch.asset_of(row).into(), standing(row)];
        [&own[..], &row.cells].concat()
    });
    let mut text = Text::default().wide_table(header, rows);
    if batch.rows.len() > shown {
        text = text.line(format!("and {} more; --dry-run shows them all", batch.rows.len() - shown));
    }
    let totals = batch.totals.iter().map(|total| {
        let asset = [&total.symbol, &total.token].into_iter().flatten().cloned().collect::<Vec<_>>().join(" ");
        let [awaiting, balance] =
            [&total.awaiting_approval, &total.balance].map(|cell| cell.clone().unwrap_or_default());
        [asset, total.total.clone(), total.paid.clone(), total.unsent.clone(), awaiting, balance]
    });
    let fees = format!("about {} {}", batch.estimated_fees, batch.fee_symbol.as_deref().unwrap_or_default());
    let others = format!("{} of this batch, not in this sheet", count(batch.not_in_sheet, "payment"));
    let facts = [
        ("Batch", Some(format!("{} on {}", batch.batch, batch.chain))),
        ("From", batch.from.clone()),
        ("Asked by", Some(batch.asked_by.join(", ")).filter(|names| !names.is_empty())),
        ("Fees", (batch.estimated_fees != "0").then_some(fees)),
        ("Rows", Some(batch.tally())),
        ("Also", (batch.not_in_sheet > 0).then_some(others)),
    ];
    let header = ["asset", "total", "already paid", "to pay", "to approve", "balance"];
    terminal.preview(&text.line("").table(header, totals).line("").fields(facts).line(""))?;
    for note in &batch.notes {
        terminal.note(note);
    }
    if batch.needs_approval && batch.asked_by.is_empty() {
        terminal.note(&format!(
            "Rows will wait for approval, as with: sendonce approve --batch {}",
            shell_word(&batch.batch)
        ));
    }
    Ok(())
}

pub fn conclusion(batch: &Batch) -> Text {
    if batch.dry_run {
        return Text::default().line("Dry run: the sheet has no faults, and nothing was sent.");
    }
    let is_unpaid = |row: &&BatchRow| row.shortfall.is_some() || row.result != RowResult::Paid;
    let unpaid: Vec<&BatchRow> = batch.rows.iter().filter(is_unpaid).collect();
    let mut text = Text::default();
    if !unpaid.is_empty() {
        let rows = unpaid.iter().take(ROWS_SHOWN).map(|row| {
            let [id, detail] = [&row.execution_id, &row.detail].map(|cell| cell.clone().unwrap_or_default());
            [line(row), row.recipient.clone(), row.result.as_str().into(), id, detail]
        });
        text = text.table(["line", "recipient", "result", "execution", "why"], rows);
    }
    if unpaid.len() > ROWS_SHOWN {
        text = text.line(format!("and {} more; --out and --json list them all", unpaid.len() - ROWS_SHOWN));
    }
    text.line(format!("{}: {}", count(batch.rows.len(), "row"), batch.tally()))
}

fn line(row: &BatchRow) -> String {
    row.line.map(|line| line.to_string()).unwrap_or_default()
}

fn standing(row: &BatchRow) -> String {
    let result = if row.awaits_approval { "awaits approval" } else { row.result.as_str() };
    match (&row.resembles, row.new_recipient) {
        (Some(_), _) => format!("{result}; LOOK-ALIKE address"),
        (None, true) => format!("{result}; NEW recipient"),
        (None, false) => result.into(),
    }
}
