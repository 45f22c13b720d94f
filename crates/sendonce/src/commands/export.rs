//! `ex export`: executions as CSV or JSON Lines, a page at a time.

use anyhow::Result;
use sendonce_client::spreadsheet::executions_to_csv;
use sendonce_client::wire::MAX_LIST_LIMIT;

use super::look_up::Filter;
use crate::session::Session;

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
    let mut is_first = true;
    let mut pages = client.pages(filter.query(MAX_LIST_LIMIT, None));
    while let Some(page) = pages.next_page().await? {
        match format {
            Format::Csv => terminal.write(&executions_to_csv(&page, std::mem::take(&mut is_first))?)?,
            Format::Jsonl => page.iter().try_for_each(|execution| terminal.json(&serde_json::to_string(execution)?))?,
        }
    }
    Ok(())
}
