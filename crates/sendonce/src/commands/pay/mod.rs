//! `pay`: hands a payout sheet to the server, and waits until its rows have ended.

mod result_sheet;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow, bail};
use sendonce_client::wire::{Batch, BatchProgress, BatchQuery, DecimalMark, Fault, RowResult, SheetQuery};
use sendonce_client::{Client, Error, WriteError};
use sendonce_sheet::MAX_SHEET_BYTES;
use serde_json::json;

use self::result_sheet::ResultSheet;
use super::show_batch;
use crate::exit::Exit;
use crate::session::Session;
use crate::terminal::Terminal;
use crate::terminal::text::count;

const EVM_PATIENCE: Duration = Duration::from_secs(15 * 60);
const BITCOIN_PATIENCE: Duration = Duration::from_secs(4 * 60 * 60);
const SHORTEST_PAUSE: Duration = Duration::from_millis(100);
const LONGEST_IDLE_PAUSE: Duration = Duration::from_secs(10);
const RUN_AGAIN: &str = "Run the same command again to go on: it pays nobody twice.";

#[derive(clap::Args)]
#[command(after_help = "\
The sheet is CSV or an .xlsx workbook, with the columns recipient, amount and, for tokens, token (its name or address).
Its new rows are accepted together or not at all. Running the command again with the same batch name pays only the rows that
are new.

Examples:
  sendonce pay january.xlsx --chain base --batch payroll-2027-01 --dry-run
  sendonce pay january.xlsx --chain base --batch payroll-2027-01 --out results.csv")]
pub struct Args {
    file: PathBuf,
    /// The chain's name or id
    #[arg(long)]
    chain: String,
    /// Names this round of payments. Under another name, everybody is paid again
    #[arg(long, value_name = "NAME")]
    batch: String,
    /// Check the sheet and show what would be paid
    #[arg(long)]
    dry_run: bool,
    /// The wallet to pay from, where several serve the chain
    #[arg(long, value_name = "NAME")]
    wallet: Option<String>,
    /// For a sheet that names no asset: a token's name in the server's configuration, or native
    #[arg(long, value_name = "NAME")]
    token: Option<String>,
    /// The same, by the token's address
    #[arg(long, value_name = "ADDRESS", conflicts_with = "token")]
    token_address: Option<String>,
    /// Which of a workbook's sheets to pay, where several look like payments
    #[arg(long, value_name = "NAME")]
    worksheet: Option<String>,
    /// On Bitcoin, the fee rate to offer [default: the going rate]
    #[arg(long, value_name = "SAT/VB")]
    fee_rate: Option<String>,
    /// Pay each of several rows that have the same recipient, amount and token
    #[arg(long)]
    allow_duplicates: bool,
    /// How to read an amount such as 1,000 where the sheet does not show it
    #[arg(long, value_name = "MARK")]
    decimal_mark: Option<Mark>,
    /// Write what became of each row to this CSV file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Stop waiting after this long without progress [default: 15m, on Bitcoin 4h]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum Mark {
    Point,
    Comma,
}

struct Run<'a> {
    client: Client,
    terminal: &'a Terminal,
    query: SheetQuery,
    sheet: Vec<u8>,
    patience: Duration,
}

pub async fn run(args: Args, Session { client, terminal }: &Session) -> Result<()> {
    let sheet = read(&args.file).map_err(|error| Exit::Usage(format!("{}: {error}", args.file.display())))?;
    let result_sheet = args.out.as_deref().map(|path| ResultSheet::prepare(path, &args.file)).transpose()?;
    if sheet.len() > MAX_SHEET_BYTES {
        return Err(list_faults(&[sendonce_sheet::too_large()], terminal));
    }
    let is_bitcoin = is_bitcoin(client, &args.chain).await?;
    let patience = args.timeout.unwrap_or(if is_bitcoin { BITCOIN_PATIENCE } else { EVM_PATIENCE });
    let query = SheetQuery {
        batch: args.batch,
        chain: args.chain,
        wallet: args.wallet,
        token: args.token.or(args.token_address),
        worksheet: args.worksheet,
        decimal_mark: args.decimal_mark.map(|mark| match mark {
            Mark::Point => DecimalMark::Point,
            Mark::Comma => DecimalMark::Comma,
        }),
        allow_duplicates: args.allow_duplicates,
        fee_rate: args.fee_rate,
        seen: None,
    };
    let run = Run { client: client.clone().retry_for(patience), terminal, query, sheet, patience };
    let batch = if args.dry_run { run.preview().await? } else { run.finish(run.submit().await?).await? };
    terminal.show(&batch, || show_batch::conclusion(&batch))?;
    if let Some(sheet) = result_sheet {
        sheet.write(&batch)?;
    }
    verdict(&batch)
}

impl Run<'_> {
    async fn preview(&self) -> Result<Batch> {
        self.terminal.progress.waiting("checking the sheet");
        let batch = self.client.preview_sheet(&self.query, &self.sheet).await.map_err(|error| self.refused(error))?;
        show_batch::preview(&batch, self.terminal)?;
        Ok(batch)
    }

    /// Gives the rows as they were before. With `--yes` nobody reads a preview, so the sheet is checked only once.
    async fn submit(&self) -> Result<Batch> {
        let mut query = self.query.clone();
        if !self.terminal.says_yes() {
            let shown = self.preview().await?;
            let Some(seen) = shown.seen.clone() else { return Ok(shown) };
            self.terminal.confirm(&format!(
                "Pay {} on {}?",
                count(shown.count(RowResult::Unsent), "row"),
                shown.chain
            ))?;
            query.seen = Some(seen);
        }
        self.terminal.progress.waiting("checking the sheet");
        let before = self.client.submit_sheet(&query, &self.sheet).await.map_err(|error| match error {
            // The server looks for faults after it has looked for an earlier try's rows.
            WriteError::OutcomeUnknown(error) if error.refusal().is_none_or(|refusal| refusal.faults.is_empty()) => {
                Exit::Unknown(format!("the rows may have been accepted: {error}. {RUN_AGAIN}")).into()
            }
            WriteError::Refused(error) | WriteError::NeverLeft(error) | WriteError::OutcomeUnknown(error) => {
                self.refused(error)
            }
        })?;
        if self.terminal.says_yes() {
            show_batch::preview(&before, self.terminal)?;
        }
        Ok(before)
    }

    /// The rows as they end, with the figures that were read before they were paid.
    async fn finish(&self, before: Batch) -> Result<Batch> {
        if before.count(RowResult::Unsent) + before.count(RowResult::Pending) == 0 {
            return Ok(Batch { dry_run: false, ..before });
        }
        if let Err(error) = self.follow(&before).await {
            self.terminal.note(&format!("Stopped waiting: {error}"));
        }
        let after = self.client.preview_sheet(&self.query, &self.sheet).await;
        let mut after =
            after.map_err(|error| Exit::Unknown(format!("the results cannot be read: {error}. {RUN_AGAIN}")))?;
        for (total, earlier) in after.totals.iter_mut().zip(before.totals) {
            total.balance = earlier.balance;
            total.symbol = total.symbol.take().or(earlier.symbol);
        }
        let Batch { from, estimated_fees, notes, .. } = before;
        Ok(Batch { dry_run: false, from, estimated_fees, notes, ..after })
    }

    /// Waits until no row is pending, or none has settled for too long.
    async fn follow(&self, before: &Batch) -> Result<(), Error> {
        let (mut last_progress, mut fewest_pending) = (Instant::now(), usize::MAX);
        loop {
            let asked = Instant::now();
            let BatchProgress { counts, waiting_for } = self.progress(before).await?;
            let Some(&pending) = counts.get(&RowResult::Pending) else { return Ok(()) };
            let total = counts.values().sum();
            let waiting_for = waiting_for.map_or("waiting for the chain".into(), |wait| format!("waits for {wait}"));
            self.terminal.progress.counting(&waiting_for, total - pending, total);
            if pending < fewest_pending {
                (last_progress, fewest_pending) = (Instant::now(), pending);
            }
            let Some(time_left) = self.patience.checked_sub(last_progress.elapsed()) else {
                return Err(Error::Timeout(format!(
                    "no row has settled in {}",
                    humantime::format_duration(self.patience)
                )));
            };
            // A long batch is read less often, so that reading it does not slow the server that pays it.
            let pause =
                (last_progress.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_IDLE_PAUSE).max(asked.elapsed() * 4);
            tokio::time::sleep(pause.min(time_left)).await;
        }
    }

    /// Rows of the batch that are not in this sheet are not waited for.
    async fn progress(&self, before: &Batch) -> Result<BatchProgress, Error> {
        if before.not_in_sheet > 0 {
            let counts = self.client.preview_sheet(&self.query, &self.sheet).await?.counts;
            return Ok(BatchProgress { counts, waiting_for: None });
        }
        self.client.batch_progress(&BatchQuery { batch: before.batch.clone(), chain: Some(before.chain.clone()) }).await
    }

    fn refused(&self, error: Error) -> anyhow::Error {
        match error.refusal() {
            Some(refusal) if !refusal.faults.is_empty() => list_faults(&refusal.faults, self.terminal),
            Some(refusal) if matches!(refusal.field.as_deref(), Some("batch" | "token")) => {
                Exit::Usage(format!("--{}", refusal.error)).into()
            }
            Some(refusal) if refusal.code == "wallet_paused" => anyhow!("nothing was sent: {error}"),
            _ => anyhow::Error::from(error).context("nothing was sent"),
        }
    }
}

/// One byte past the limit is enough to refuse the file.
fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_SHEET_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

async fn is_bitcoin(client: &Client, name: &str) -> Result<bool> {
    let chains = client.chains().await?;
    // A configured name wins over another chain's alias.
    let found =
        chains.iter().find(|chain| chain.id == name).or_else(|| chains.iter().find(|chain| chain.is_called(name)));
    let names = || chains.iter().map(|chain| chain.id.as_str()).collect::<Vec<_>>().join(", ");
    let chain = found.ok_or_else(|| Exit::Usage(format!("the server has no chain {name}; it has: {}", names())))?;
    Ok(chain.bitcoin_network.is_some())
}

fn list_faults(faults: &[Fault], terminal: &Terminal) -> anyhow::Error {
    for fault in faults {
        terminal.note(&fault.to_string());
    }
    let shown = terminal.show(&json!({ "faults": faults }), Default::default);
    shown.err().unwrap_or_else(|| anyhow!("nothing was sent, as the sheet has {}", count(faults.len(), "fault")))
}

fn verdict(batch: &Batch) -> Result<()> {
    let unpaid = batch.rows.len() - batch.count(RowResult::Paid);
    if batch.dry_run || unpaid == 0 {
        return Ok(());
    }
    let advice = match batch.count(RowResult::Failed) {
        _ if batch.needs_approval => {
            "Have someone run `sendonce approve --batch` with this batch's name, and then run the same command again."
        }
        0 => RUN_AGAIN,
        _ => "Running the same command again pays nobody twice, and does not resend a failed row.",
    };
    // A row that was accepted and is new again has been lost with the journal.
    match unpaid - batch.count(RowResult::Failed) {
        0 => bail!("{} not paid. {advice}", count(unpaid, "row")),
        open => bail!(Exit::Unknown(format!(
            "{} with no outcome yet: pay none of them another way. {advice}",
            count(open, "row")
        ))),
    }
}
