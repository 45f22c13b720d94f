//! `report`: what has been paid in each asset, and in fees.

use anyhow::Result;
use sendonce_client::wire::{MAX_LIST_LIMIT, Report};

use super::look_up::Filter;
use crate::session::Session;
use crate::terminal::text::{Text, count};

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  sendonce report --since 2027-01-01 --until 2027-01-31\n  sendonce report --batch payroll-2027-01 --json"
)]
pub struct Args {
    #[command(flatten)]
    filter: Filter,
}

pub async fn run(Args { filter }: Args, Session { client, terminal }: &Session) -> Result<()> {
    let report = client.report(&filter.query(MAX_LIST_LIMIT, None)).await?;
    if let Some(warning) = report.warning() {
        terminal.note(&warning);
    }
    terminal.show(&report, || text(&report))
}

fn text(report: &Report) -> Text {
    let groups = [("paid", &report.totals), ("failed", &report.failed), ("not settled", &report.unsettled)];
    let mut rows = Vec::new();
    for (outcome, totals) in groups {
        for total in totals {
            rows.push([
                outcome.into(),
                total.chain.clone(),
                total.count.to_string(),
                total.amount.clone(),
                total.unit().into(),
            ]);
        }
    }
    rows.extend(
        report
            .fees
            .iter()
            .map(|fee| ["fees".into(), fee.chain.clone(), String::new(), fee.amount.clone(), fee.symbol.clone()]),
    );
    let since = report.since.as_ref().map(|time| format!(", accepted from {time}")).unwrap_or_default();
    let until = report.until.as_ref().map(|time| format!(", before {time}")).unwrap_or_default();
    let text = Text::default().line(format!("{}{since}{until}", count(report.executions as usize, "execution")));
    if rows.is_empty() { text } else { text.line("").table(["outcome", "chain", "count", "amount", "asset"], rows) }
}
