//! What `pay` shows before and after it pays, and the result sheet.

use std::collections::BTreeMap;
use std::io::Write;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use sendonce::payout::Amount;
use sendonce_client::spreadsheet::to_csv;
use serde::Serialize;
use tempfile::NamedTempFile;

use super::Args;
use super::check::WalletReadings;
use super::payment::{Payment, RowStatus};
use crate::exit::Exit;
use crate::terminal::text::{Text, count};

/// A dry run shows every row.
const ROWS_SHOWN: usize = 50;

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    batch: String,
    chain: String,
    dry_run: bool,
    from: Option<String>,
    counts: BTreeMap<RowStatus, usize>,
    totals: Vec<Total>,
    /// For the rows that were new, in the coin.
    estimated_fees: Amount,
    fee_symbol: Option<String>,
    not_in_sheet: usize,
    rows: Vec<RowReport>,
    #[serde(skip)]
    awaits_approval: bool,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Total {
    token: Option<String>,
    symbol: Option<String>,
    total: Amount,
    paid: Amount,
    unsent: Amount,
    /// How much less than `paid` the token logged.
    #[serde(skip_serializing_if = "Option::is_none")]
    shortfall: Option<Amount>,
    /// Before this run paid anything.
    balance: Option<Amount>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct RowReport {
    line: usize,
    recipient: String,
    amount: Amount,
    token: Option<String>,
    result: RowStatus,
    #[serde(skip_serializing_if = "Option::is_none")]
    shortfall: Option<Amount>,
    execution_id: Option<String>,
    transaction_hash: Option<String>,
    detail: Option<String>,
}

impl Report {
    pub fn new(args: &Args, payees: &[Vec<Payment>], funds: &WalletReadings, not_in_sheet: usize) -> Self {
        let mut rows: Vec<RowReport> = payees.iter().flatten().map(RowReport::from).collect();
        rows.sort_by_key(|row| row.line);
        let mut counts = BTreeMap::new();
        for row in &rows {
            *counts.entry(row.result).or_default() += 1;
        }
        let mut by_asset: BTreeMap<&Option<String>, Vec<&Payment>> = BTreeMap::new();
        for payment in payees.iter().flatten() {
            by_asset.entry(&payment.row.token).or_default().push(payment);
        }
        Self {
            batch: args.batch.clone(),
            chain: args.chain.clone(),
            dry_run: args.dry_run,
            from: funds.from.clone(),
            counts,
            totals: by_asset.into_iter().map(|(token, payments)| Total::new(token, &payments, funds)).collect(),
            estimated_fees: funds.fees,
            fee_symbol: funds.symbols.get(&None).cloned(),
            not_in_sheet,
            rows,
            awaits_approval: payees
                .iter()
                .flatten()
                .filter_map(Payment::execution)
                .any(|row| row.state.as_deref() == Some("awaiting_approval")),
        }
    }

    pub fn count(&self, standing: RowStatus) -> usize {
        self.counts.get(&standing).copied().unwrap_or(0)
    }

    pub fn preview(&self) -> Text {
        let shown = if self.dry_run { self.rows.len() } else { ROWS_SHOWN };
        let rows = self.rows.iter().take(shown).map(|row| {
            let symbol =
                self.totals.iter().find(|total| total.token == row.token).and_then(|total| total.symbol.as_ref());
            let asset = symbol.or(row.token.as_ref()).cloned().unwrap_or_default();
            [row.line.to_string(), row.recipient.clone(), row.amount.to_string(), asset, row.result.as_str().into()]
        });
        let mut text = Text::default().table(["line", "recipient", "amount", "asset", "so far"], rows);
        if self.rows.len() > shown {
            text = text.line(format!("and {} more; --dry-run shows them all", self.rows.len() - shown));
        }
        let totals = self.totals.iter().map(|total| {
            let asset = [&total.symbol, &total.token].into_iter().flatten().cloned().collect::<Vec<_>>().join(" ");
            let balance = total.balance.map(|balance| balance.to_string()).unwrap_or_default();
            [asset, total.total.to_string(), total.paid.to_string(), total.unsent.to_string(), balance]
        });
        let fees = format!("about {} {}", self.estimated_fees, self.fee_symbol.as_deref().unwrap_or_default());
        let others = format!("{} of this batch, not in this sheet", count(self.not_in_sheet, "payment"));
        let facts = [
            ("Batch", Some(format!("{} on {}", self.batch, self.chain))),
            ("From", self.from.clone()),
            ("Fees", (!self.estimated_fees.is_zero()).then_some(fees)),
            ("Rows", Some(self.tally())),
            ("Also", (self.not_in_sheet > 0).then_some(others)),
        ];
        text.line("")
            .table(["asset", "total", "already paid", "to pay", "balance"], totals)
            .line("")
            .fields(facts)
            .line("")
    }

    pub fn conclusion(&self) -> Text {
        if self.dry_run {
            return Text::default().line("Dry run: the sheet has no faults, and nothing was sent.");
        }
        let is_unpaid =
            |row: &&RowReport| row.shortfall.is_some() || !matches!(row.result, RowStatus::Paid | RowStatus::New);
        let unpaid: Vec<&RowReport> = self.rows.iter().filter(is_unpaid).collect();
        let mut text = Text::default();
        if !unpaid.is_empty() {
            let rows = unpaid.iter().take(ROWS_SHOWN).map(|row| {
                let [id, detail] = [&row.execution_id, &row.detail].map(|cell| cell.clone().unwrap_or_default());
                [row.line.to_string(), row.recipient.clone(), row.result.as_str().into(), id, detail]
            });
            text = text.table(["line", "recipient", "result", "execution", "why"], rows);
        }
        if unpaid.len() > ROWS_SHOWN {
            text = text.line(format!("and {} more; --out and --json list them all", unpaid.len() - ROWS_SHOWN));
        }
        text.line(format!("{}: {}", count(self.rows.len(), "row"), self.tally()))
    }

    pub fn verdict(&self) -> Result<()> {
        let unpaid = self.rows.len() - self.count(RowStatus::Paid);
        if self.dry_run || unpaid == 0 {
            return Ok(());
        }
        let advice = match self.count(RowStatus::Failed) {
            _ if self.awaits_approval => {
                "Have someone run `sendonce approve --batch` with this batch's name, and then run the same command again."
            }
            0 => "Run the same command again to go on: it pays nobody twice.",
            _ => "Running the same command again pays nobody twice, and does not resend a failed row.",
        };
        match [RowStatus::Pending, RowStatus::Uncertain, RowStatus::Unknown].map(|each| self.count(each)).iter().sum() {
            0 => bail!("{} not paid. {advice}", count(unpaid, "row")),
            open => bail!(Exit::Unknown(format!(
                "{} with no outcome yet: pay none of them another way. {advice}",
                count(open, "row")
            ))),
        }
    }

    fn tally(&self) -> String {
        let parts = self.counts.iter().map(|(standing, rows)| format!("{rows} {}", standing.as_str()));
        let short = self.rows.iter().filter(|row| row.shortfall.is_some()).count();
        parts.chain((short > 0).then(|| format!("{short} of the paid ones short"))).collect::<Vec<_>>().join(", ")
    }
}

impl Total {
    fn new(token: &Option<String>, payments: &[&Payment], funds: &WalletReadings) -> Self {
        let sum = |standing: Option<RowStatus>| {
            let counted = payments.iter().filter(|payment| standing.is_none_or(|only| payment.status() == only));
            counted.map(|payment| payment.row.amount).sum()
        };
        let recorded_symbol =
            || payments.iter().find_map(|payment| payment.execution()?.action.as_ref()?.symbol.clone());
        Self {
            token: token.clone(),
            symbol: funds.symbols.get(token).cloned().or_else(recorded_symbol),
            total: sum(None),
            paid: sum(Some(RowStatus::Paid)),
            unsent: sum(Some(RowStatus::New)),
            shortfall: Some(payments.iter().filter_map(|payment| payment.shortfall()).sum())
                .filter(|sum: &Amount| !sum.is_zero()),
            balance: funds.balances.get(token).copied(),
        }
    }
}

impl From<&Payment> for RowReport {
    fn from(payment: &Payment) -> Self {
        Self {
            line: payment.row.line,
            recipient: payment.row.recipient.clone(),
            amount: payment.row.amount,
            token: payment.row.token.clone(),
            result: payment.status(),
            shortfall: payment.shortfall(),
            execution_id: payment.execution().map(|execution| execution.execution_id.clone()),
            transaction_hash: payment.execution().and_then(|execution| execution.transaction_hash.clone()),
            detail: payment.detail(),
        }
    }
}

/// The file of `--out`. It is found to be writable before anything is sent, and appears whole or not at all.
pub struct ResultSheet {
    folder: PathBuf,
    path: PathBuf,
}

impl ResultSheet {
    pub fn prepare(path: &Path, sheet: &Path) -> Result<Self, Exit> {
        let unusable = |why: &dyn std::fmt::Display| Exit::Usage(format!("--out {}: {why}", path.display()));
        if path.is_dir() || path.canonicalize().is_ok_and(|out| sheet.canonicalize().is_ok_and(|sheet| sheet == out)) {
            return Err(unusable(&"name a file other than the sheet itself"));
        }
        // This one is removed at once: kept until the end, it would be left behind by a run that is killed.
        let folder = path.parent().unwrap_or(path);
        NamedTempFile::new_in(folder).map_err(|error| unusable(&error))?;
        Ok(Self { folder: folder.to_owned(), path: path.to_owned() })
    }

    pub fn write(self, report: &Report) -> Result<()> {
        let header = ["line", "recipient", "amount", "token", "result", "executionId", "transactionHash", "detail"];
        let rows = report.rows.iter().map(|row| {
            let [token, id, hash, detail] = [&row.token, &row.execution_id, &row.transaction_hash, &row.detail]
                .map(|cell| cell.clone().unwrap_or_default());
            let result = row.result.as_str().into();
            [row.line.to_string(), row.recipient.clone(), row.amount.to_string(), token, result, id, hash, detail]
        });
        let cannot_write = || format!("cannot write {}", self.path.display());
        let csv = to_csv(std::iter::once(header.map(String::from)).chain(rows))?;
        let mut draft = NamedTempFile::new_in(&self.folder).with_context(cannot_write)?;
        draft.write_all(&csv).with_context(cannot_write)?;
        draft.persist(&self.path).map(drop).with_context(cannot_write)
    }
}
