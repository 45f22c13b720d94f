//! `ex export`: executions as CSV or JSON Lines, a page at a time.

use anyhow::Result;
use sendonce_client::wire::{Execution, MAX_LIST_LIMIT};

use super::look_up::Filter;
use crate::session::Session;
use crate::terminal::spreadsheet::to_csv;

type Column = (&'static str, fn(&Execution) -> Option<String>);

const COLUMNS: &[Column] = &[
    ("executionId", |e| Some(e.execution_id.clone())),
    ("createdAt", |e| e.created_at.clone()),
    ("completedAt", |e| e.completed_at.clone()),
    ("status", |e| Some(e.status.clone())),
    ("state", |e| e.state.clone()),
    ("final", |e| e.is_final.map(|is_final| is_final.to_string())),
    ("type", |e| e.kind.clone()),
    ("network", |e| e.network.clone()),
    ("wallet", |e| e.wallet.clone()),
    ("from", |e| e.from.clone()),
    ("to", |e| Some(e.action.as_ref()?.to.clone())),
    ("amount", |e| e.action.as_ref()?.amount.clone()),
    ("symbol", |e| e.action.as_ref()?.symbol.clone()),
    ("tokenAddress", |e| e.action.as_ref()?.token_address.clone()),
    ("function", |e| e.action.as_ref()?.function.clone()),
    ("transactionHash", |e| e.transaction_hash.clone()),
    ("outputIndex", |e| e.output_index.map(|index| index.to_string())),
    ("blockNumber", |e| e.receipts.first()?.block_number.map(|number| number.to_string())),
    ("gasUsedWei", |e| e.gas_used_wei.clone()),
    ("idempotencyKey", |e| e.idempotency_key.clone()),
    ("reference", |e| e.reference.clone()),
    ("reason", |e| e.reason.clone()),
    ("error", |e| e.error.clone()),
    ("retryOf", |e| e.retry_of.clone()),
    ("retriedAs", |e| e.retried_as.clone()),
];

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sendonce ex export --format csv --state confirmed > payments.csv")]
pub struct Args {
    /// [default: csv, or jsonl with --json or --jq]
    #[arg(long)]
    format: Option<Format>,
    #[command(flatten)]
    filter: Filter,
}

#[derive(Clone, Copy, PartialEq, clap::ValueEnum)]
enum Format {
    Csv,
    Jsonl,
}

pub async fn run(Args { format, filter }: Args, Session { client, terminal }: &Session) -> Result<()> {
    let format = format.unwrap_or(if terminal.wants_json() { Format::Jsonl } else { Format::Csv });
    let mut header = Some(COLUMNS.iter().map(|(name, _)| name.to_string()).collect::<Vec<_>>());
    let mut pages = client.pages(filter.query(MAX_LIST_LIMIT, None));
    while let Some(page) = pages.next_page().await? {
        match format {
            Format::Csv => terminal.write(&to_csv(header.take().into_iter().chain(page.iter().map(cells)))?)?,
            Format::Jsonl => page.iter().try_for_each(|execution| terminal.json(&serde_json::to_string(execution)?))?,
        }
    }
    Ok(())
}

fn cells(execution: &Execution) -> Vec<String> {
    COLUMNS.iter().map(|(_, cell)| cell(execution).unwrap_or_default()).collect()
}
