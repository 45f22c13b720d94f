//! `pay`: checks a whole payout sheet, then pays the rows that its batch has not paid yet.

mod check;
mod concurrency;
mod follow;
mod paid_before;
mod payment;
mod report;
mod send;

use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail};
use sendonce::payout::{self, Asset, Batch, DecimalMark, Fault, MAX_SHEET_BYTES, Stated};
use sendonce_client::Client;
use sendonce_client::wire::{Chain, TransferRequest};
use serde_json::json;

use self::payment::{Payment, RowStatus};
use self::report::{Report, ResultSheet};
use crate::exit::Exit;
use crate::session::Session;
use crate::terminal::Terminal;
use crate::terminal::text::count;

const EVM_PATIENCE: Duration = Duration::from_secs(15 * 60);
const BITCOIN_PATIENCE: Duration = Duration::from_secs(4 * 60 * 60);

#[derive(clap::Args)]
#[command(after_help = "\
The sheet is CSV with the columns recipient, amount and, for tokens, token (its name or address). Running the command again
with the same batch name pays only the rows that are new.

Examples:
  sendonce pay january.csv --chain base --batch payroll-2027-01 --dry-run
  sendonce pay january.csv --chain base --batch payroll-2027-01 --out results.csv")]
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
    /// On Bitcoin, the fee rate to offer [default: the going rate]
    #[arg(long, value_name = "SAT/VB")]
    fee_rate: Option<String>,
    /// Pay each of several rows that have the same recipient, amount and token
    #[arg(long)]
    allow_duplicates: bool,
    /// How to read an amount such as 1,000 where the sheet does not show it
    #[arg(long, value_name = "MARK")]
    decimal_mark: Option<DecimalMark>,
    /// Write what became of each row to this CSV file
    #[arg(long, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Stop waiting after this long without progress [default: 15m, on Bitcoin 4h]
    #[arg(long, value_name = "DURATION", value_parser = humantime::parse_duration)]
    timeout: Option<Duration>,
}

/// What every step of a run needs.
struct Run<'a> {
    client: Client,
    terminal: &'a Terminal,
    chain: Chain,
    batch: Batch,
    wallet: Option<String>,
    fee_rate: Option<String>,
    patience: Duration,
}

pub async fn run(args: Args, Session { client, terminal }: &Session) -> Result<()> {
    let bytes = read(&args.file).map_err(|error| Exit::Usage(format!("{}: {error}", args.file.display())))?;
    let result_sheet = args.out.as_deref().map(|path| ResultSheet::prepare(path, &args.file)).transpose()?;
    let chain = find_chain(client, &args.chain).await?;
    let patience =
        args.timeout.unwrap_or(if chain.bitcoin_network.is_some() { BITCOIN_PATIENCE } else { EVM_PATIENCE });
    let batch = Batch::new(&args.batch, &chain).map_err(Exit::Usage)?;
    let (wallet, fee_rate) = (args.wallet.clone(), args.fee_rate.clone());
    let mut run = Run { client: client.clone(), terminal, chain, batch, wallet, fee_rate, patience };

    let read_asset =
        |text: &String| Asset::named(text, &run.chain).map_err(|why| Exit::Usage(format!("the token {text:?} {why}")));
    let asset = args.token.as_ref().or(args.token_address.as_ref()).map(read_asset).transpose()?;
    let sheet = payout::parse(&bytes, &run.chain, &Stated { decimal_mark: args.decimal_mark, asset });
    for line in &sheet.zero_lines {
        terminal.note(&format!("line {line}: the amount is zero, so the row is passed over"));
    }
    let plan = payout::plan(sheet.rows, &run.batch, run.executions_by_key().await?, args.allow_duplicates);
    let mut payees: Vec<Vec<Payment>> =
        plan.payees.into_iter().map(|rows| rows.into_iter().map(Payment::from).collect()).collect();
    let checked = run.check(&payees).await.context("nothing was sent, as the sheet could not be checked")?;
    refuse_faults([sheet.faults, plan.faults, checked.faults].concat(), terminal)?;

    let report = |payees: &[Vec<Payment>]| Report::new(&args, payees, &checked.funds, plan.not_in_sheet);
    let before = report(&payees);
    terminal.preview(&before.preview())?;
    if checked.paid_before > 0 {
        let rows = count(checked.paid_before, "row");
        terminal
            .note(&format!("The chain shows payments for {rows} that the journal lacks. Those are not sent again."));
    }
    if checked.needs_approval {
        terminal.note(&format!("Rows will wait for approval, as with: sendonce approve --batch {:?}", args.batch));
    }
    if !args.dry_run {
        let new_rows = before.count(RowStatus::New);
        if new_rows > 0 {
            terminal.confirm(&format!("Pay {} on {}?", count(new_rows, "row"), run.chain.id))?;
        }
        run.client = run.client.retry_for(patience);
        run.send(&mut payees).await;
        if let Err(error) = run.follow(&mut payees).await {
            terminal.note(&format!("Stopped waiting: {error}"));
        }
    }

    let after = report(&payees);
    terminal.show(&after, || after.conclusion())?;
    if let Some(sheet) = result_sheet {
        sheet.write(&after)?;
    }
    after.verdict()
}

impl Run<'_> {
    fn request(&self, payment: &Payment) -> TransferRequest {
        TransferRequest {
            chain_id: self.chain.chain_id.map(Into::into),
            network: self.chain.chain_id.is_none().then(|| self.chain.id.as_str().into()),
            recipient_address: payment.row.recipient.clone(),
            amount: payment.row.amount.to_string().into(),
            token_address: payment.row.token.clone(),
            wallet: self.wallet.clone(),
            fee_rate: self.fee_rate.clone().map(Into::into),
            reference: payment.row.reference.clone(),
            ..TransferRequest::default()
        }
    }
}

/// One byte past the limit is enough for the parser to refuse the file.
fn read(path: &Path) -> std::io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    File::open(path)?.take(MAX_SHEET_BYTES as u64 + 1).read_to_end(&mut bytes)?;
    Ok(bytes)
}

async fn find_chain(client: &Client, name: &str) -> Result<Chain> {
    let chains = client.chains().await?;
    // A configured name wins over another chain's alias.
    let found =
        chains.iter().find(|chain| chain.id == name).or_else(|| chains.iter().find(|chain| chain.is_called(name)));
    let names = || chains.iter().map(|chain| chain.id.as_str()).collect::<Vec<_>>().join(", ");
    Ok(found.cloned().ok_or_else(|| Exit::Usage(format!("the server has no chain {name}; it has: {}", names())))?)
}

fn refuse_faults(mut faults: Vec<Fault>, terminal: &Terminal) -> Result<()> {
    if faults.is_empty() {
        return Ok(());
    }
    faults.sort();
    for fault in &faults {
        terminal.note(&fault.to_string());
    }
    terminal.show(&json!({ "faults": faults }), Default::default)?;
    bail!("nothing was sent, as the sheet has {}", count(faults.len(), "fault"))
}
