//! An operator's decisions, about one execution or many.

use std::collections::{BTreeSet, HashSet};

use anyhow::{Context, Result, bail};
use futures_util::{StreamExt, TryStreamExt, stream};
use sendonce_client::wire::{
    Batch, BatchDecision, BatchQuery, Decision, DecisionRequest, Execution, ListQuery, MAX_LIST_LIMIT, Resolution,
};
use sendonce_client::{Client, Error, Prefer};
use serde::Serialize;

use super::{show, show_batch};
use crate::exit::{Exit, is_refusal};
use crate::session::Session;
use crate::terminal::text::{Text, count};

const CONCURRENT_REQUESTS: usize = 16;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Give work up. If it is sent already, a cancel races it and the chain decides
    #[command(after_help = "Example:\n  sendonce cancel --state decided_unsent --note 'wrong sheet' --dry-run")]
    Cancel(Selection),
    /// Raise the fee cap of work that waits for fees, and let it pass its key's fee budget
    #[command(after_help = "Example:\n  sendonce bump ID --max-fee 800 --note 'due today'")]
    Bump {
        #[command(flatten)]
        selection: Selection,
        /// The new cap, in gwei, or on Bitcoin in sat/vB
        #[arg(long, value_name = "FEE")]
        max_fee: Option<String>,
        /// On Bitcoin, the fee rate to offer next
        #[arg(long, value_name = "SAT/VB")]
        fee_rate: Option<String>,
    },
    /// Drive an uncertain execution again, on the same slot
    Resume(Selection),
    /// Record what you found out about an uncertain execution
    #[command(after_help = "Example:\n  sendonce resolve ID --outcome executed --note 'seen in the explorer'")]
    Resolve {
        #[command(flatten)]
        selection: Selection,
        /// Whether the work was done
        #[arg(long)]
        outcome: Finding,
        /// Record it even if the evidence says otherwise. --yes does not do this
        #[arg(long)]
        confirm: bool,
    },
    /// Do failed work again, as one new linked execution
    #[command(after_help = "Example:\n  sendonce retry --state abandoned --note 'the wallet is funded now'")]
    Retry(Selection),
    /// Forbid a retry for good, before you refund or pay another way
    Close(Selection),
    /// Let work go that awaits approval. It shows the work first
    #[command(after_help = "Example:\n  sendonce approve --batch payroll-2027-01 --note 'matches the ledger'")]
    Approve(Selection),
    /// Give up work that awaits approval
    Reject(Selection),
}

#[derive(Clone, Copy, clap::ValueEnum)]
pub enum Finding {
    Executed,
    #[value(name = "not_executed", alias = "not-executed")]
    NotExecuted,
}

#[derive(clap::Args)]
pub struct Selection {
    #[arg(value_name = "ID", required_unless_present_any = ["state", "batch"], conflicts_with_all = ["state", "batch", "wallet", "key_prefix"])]
    ids: Vec<String>,
    /// In place of ids: every execution in this state
    #[arg(long)]
    state: Option<String>,
    /// In place of ids: the rows of this payout batch
    #[arg(long, value_name = "NAME")]
    batch: Option<String>,
    /// With --batch: only on this chain
    #[arg(long, requires = "batch")]
    chain: Option<String>,
    /// With --state: only of this wallet
    #[arg(long, value_name = "NAME")]
    wallet: Option<String>,
    /// With --state: only those whose idempotency key begins with this
    #[arg(long, value_name = "TEXT")]
    key_prefix: Option<String>,
    /// Why, for the journal
    #[arg(long, value_name = "TEXT")]
    note: Option<String>,
    /// Only show what would be decided
    #[arg(long)]
    dry_run: bool,
}

impl Selection {
    fn whole_batch(&self) -> Option<&str> {
        self.batch.as_deref().filter(|_| self.state.is_none() && self.wallet.is_none() && self.key_prefix.is_none())
    }
}

/// What became of a decision about several executions.
#[derive(Default, Serialize)]
#[serde(rename_all = "camelCase")]
struct Summary {
    dry_run: bool,
    /// The server's replies; on a dry run, the executions that allow the decision.
    executions: Vec<Execution>,
    not_allowed: Vec<String>,
    errors: Vec<Failure>,
}

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Failure {
    execution_id: String,
    error: String,
    /// False if the server may have recorded the decision all the same.
    refused: bool,
}

pub async fn run(command: Command, session: &Session) -> Result<()> {
    let confirm = matches!(command, Command::Resolve { confirm: true, .. });
    let (decision, selection, outcome, prices) = match command {
        Command::Cancel(selection) => (Decision::Cancel, selection, None, None),
        Command::Bump { selection, max_fee, fee_rate } => (Decision::Bump, selection, None, Some((max_fee, fee_rate))),
        Command::Resume(selection) => (Decision::Resume, selection, None, None),
        Command::Resolve { selection, outcome, .. } => (Decision::Resolve, selection, Some(outcome), None),
        Command::Retry(selection) => (Decision::Retry, selection, None, None),
        Command::Approve(selection) => (Decision::Approve, selection, None, None),
        Command::Reject(selection) => (Decision::Reject, selection, None, None),
        Command::Close(selection) => (Decision::Close, selection, None, None),
    };
    let (max_fee, fee_rate) = prices.unwrap_or_default();
    let body = DecisionRequest {
        note: selection.note.clone().unwrap_or_default(),
        outcome: outcome.map(|finding| match finding {
            Finding::Executed => Resolution::Executed,
            Finding::NotExecuted => Resolution::NotExecuted,
        }),
        max_fee: max_fee.map(Into::into),
        fee_rate: fee_rate.map(Into::into),
        confirm,
        seen: None,
    };
    if let (Decision::Approve | Decision::Reject, Some(batch)) = (decision, selection.whole_batch()) {
        return decide_on_batch(decision, batch, &selection, session).await;
    }
    match selection.ids.as_slice() {
        // The server knows best why a decision is not allowed, so a single one goes straight to it.
        [id] if !selection.dry_run => {
            let seen = match decision {
                Decision::Approve => review(id, session).await.map(|()| None)?,
                Decision::Cancel => review_cancel(id, session).await?,
                _ => None,
            };
            let body = DecisionRequest { seen, ..body };
            let execution = match session.client.decide(id, decision, &body).await {
                Err(error) if is_contradicted(&error) => bail!(explain(&error)),
                decided => decided?,
            };
            session.terminal.show(&execution, || show::details(&execution))
        }
        _ => decide_many(decision, &body, &selection, session).await,
    }
}

/// One decision for all the rows that await approval, which holds only if they are still those that were shown.
async fn decide_on_batch(decision: Decision, name: &str, selection: &Selection, session: &Session) -> Result<()> {
    let Session { client, terminal } = session;
    let word = decision.as_str();
    let batch = client.batch(&BatchQuery { batch: name.into(), chain: selection.chain.clone() }).await?;
    let batch = Batch { dry_run: selection.dry_run, ..batch };
    show_batch::preview(&batch, terminal)?;
    let rows = count(batch.rows.iter().filter(|row| row.awaits_approval).count(), "row");
    let Some(seen) = batch.seen.clone() else { bail!("no row of the batch {name} awaits approval") };
    if selection.dry_run {
        return terminal.show(&batch, || Text::default().line(format!("Dry run: {word} would apply to {rows}.")));
    }
    terminal.confirm(&format!("Apply {word} to {rows}?"))?;
    let note = selection.note.clone().unwrap_or_default();
    let body = BatchDecision { batch: batch.batch, chain: Some(batch.chain), seen, note };
    let progress = client.decide_on_batch(decision, &body).await?;
    terminal.show(&progress, || Text::default().line(format!("Applied {word} to {rows}.")))
}

/// An id names exactly one piece of work, so a script that gives one is not asked.
async fn review(id: &str, Session { client, terminal }: &Session) -> Result<()> {
    let execution = client.status(id).await?;
    if allows(&execution, Decision::Approve) {
        terminal.preview(&show::details(&execution).line(""))?;
        terminal.confirm_if_attended("Approve it?")?;
    }
    Ok(())
}

/// Gives the revision that was shown, if the cancel would take other payments too.
async fn review_cancel(id: &str, Session { client, terminal }: &Session) -> Result<Option<u32>> {
    let execution = client.status(id).await?;
    let revision = execution.revision;
    let all = with_batches(vec![execution], client).await?;
    if all.len() == 1 {
        return Ok(None);
    }
    terminal.preview(&preview(Decision::Cancel, &all))?;
    terminal.confirm_if_attended(&format!("They share one transaction. Cancel all {}?", all.len()))?;
    Ok(revision)
}

/// Adds the payments that a cancel of these would take with them.
async fn with_batches(mut selected: Vec<Execution>, client: &Client) -> Result<Vec<Execution>> {
    let mut listed: HashSet<String> = selected.iter().map(|execution| execution.execution_id.clone()).collect();
    let in_batches = selected.iter().filter(|one| one.shared_with.is_some() && allows(one, Decision::Cancel));
    let mut unread: BTreeSet<String> = in_batches.map(|execution| execution.execution_id.clone()).collect();
    while let Some(id) = unread.pop_first() {
        let query = ListQuery { sent_with: Some(id), limit: Some(MAX_LIST_LIMIT), ..ListQuery::default() };
        for other in client.pages(query).collect().await?.into_iter().rev() {
            unread.remove(&other.execution_id);
            if listed.insert(other.execution_id.clone()) {
                selected.push(other);
            }
        }
    }
    Ok(selected)
}

fn allows(execution: &Execution, decision: Decision) -> bool {
    execution.allowed_decisions.iter().any(|allowed| allowed == decision.as_str())
}

fn preview(decision: Decision, selected: &[Execution]) -> Text {
    let word = decision.as_str();
    let rows = selected.iter().map(|execution| {
        let is_allowed = allows(execution, decision);
        let plan = if is_allowed { word.into() } else { format!("skip: {word} is not allowed") };
        let action = execution.action.as_ref().map(show::action).unwrap_or_default();
        let review = execution.approval.as_deref().filter(|_| is_allowed).map(show::approval_in_brief);
        [execution.execution_id.clone(), show::standing(execution).into(), action, plan + &review.unwrap_or_default()]
    });
    Text::default().table(["execution", "state", "action", "decision"], rows)
}

fn is_contradicted(error: &Error) -> bool {
    matches!(error, Error::Http { refusal: Some(refusal), .. } if refusal.code == "evidence_contradicts")
}

fn explain(error: &Error) -> String {
    let hint = if is_contradicted(error) { ". To do so, run this again with --confirm" } else { "" };
    format!("{error}{hint}")
}

async fn decide_many(
    decision: Decision,
    body: &DecisionRequest,
    selection: &Selection,
    session: &Session,
) -> Result<()> {
    let Session { client, terminal } = session;
    let word = decision.as_str();
    let mut selected = select(selection, client).await?;
    if decision == Decision::Cancel {
        selected = with_batches(selected, client).await?;
    }
    if !selected.is_empty() {
        terminal.preview(&preview(decision, &selected))?;
    }
    if let Some(batch) = selection.batch.as_ref().filter(|_| selected.is_empty()) {
        bail!("no execution of the batch {batch} matches");
    }
    let (allowed, skipped): (Vec<_>, Vec<_>) = selected.into_iter().partition(|execution| allows(execution, decision));
    let not_allowed = skipped.into_iter().map(|execution| execution.execution_id).collect();
    let mut summary = Summary { dry_run: selection.dry_run, not_allowed, ..Summary::default() };
    if selection.dry_run {
        summary.executions = allowed;
    } else if !allowed.is_empty() {
        terminal.confirm(&format!("Apply {word} to {}?", count(allowed.len(), "execution")))?;
        apply(decision, body, &allowed, &mut summary, session).await;
    }
    terminal.show(&summary, || summary.text(word))?;

    if summary.errors.iter().any(|failure| !failure.refused) {
        bail!(Exit::Unknown("some decisions got no answer; running the command again is safe".into()));
    }
    // With --state it is normal that some do not allow the decision. Naming an id is asking for it.
    let undone = summary.errors.len() + if selection.ids.is_empty() { 0 } else { summary.not_allowed.len() };
    if undone > 0 {
        bail!("{word} is not allowed for {}", count(undone, "execution"));
    }
    Ok(())
}

/// In the order given, or oldest first.
async fn select(selection: &Selection, client: &Client) -> Result<Vec<Execution>> {
    if selection.ids.is_empty() {
        let query = ListQuery {
            state: selection.state.clone(),
            batch: selection.batch.clone(),
            chain: selection.chain.clone(),
            wallet: selection.wallet.clone(),
            idempotency_key_prefix: selection.key_prefix.clone(),
            limit: Some(MAX_LIST_LIMIT),
            ..ListQuery::default()
        };
        return Ok(client.pages(query).collect().await?.into_iter().rev().collect());
    }
    let mut seen = HashSet::new();
    stream::iter(selection.ids.iter().filter(|id| seen.insert(*id)))
        .map(async |id| client.status(id).await.with_context(|| format!("nothing was decided: {id}")))
        .buffered(CONCURRENT_REQUESTS)
        .try_collect()
        .await
}

async fn apply(decision: Decision, body: &DecisionRequest, to: &[Execution], summary: &mut Summary, session: &Session) {
    let client = session.client.clone().prefer(Prefer::RespondAsync);
    let mut replies = stream::iter(to)
        .map(async |execution| {
            // A bump also raises the transactions before its own, which changes their revisions.
            let body =
                DecisionRequest { seen: execution.revision.filter(|_| decision != Decision::Bump), ..body.clone() };
            (execution, client.decide(&execution.execution_id, decision, &body).await)
        })
        .buffered(CONCURRENT_REQUESTS)
        .enumerate();
    while let Some((index, (execution, reply))) = replies.next().await {
        session.terminal.progress.counting(decision.as_str(), index + 1, to.len());
        match reply {
            Ok(reply) => summary.executions.push(reply),
            Err(error) => summary.errors.push(Failure {
                execution_id: execution.execution_id.clone(),
                refused: is_refusal(&error),
                error: explain(&error),
            }),
        }
    }
}

impl Summary {
    fn text(&self, word: &str) -> Text {
        let done = count(self.executions.len(), "execution");
        let skipped = self.not_allowed.len();
        if self.dry_run {
            return Text::default().line(format!("Dry run: {word} would apply to {done}; {skipped} skipped."));
        }
        let replies = self.executions.iter().map(|execution| {
            let retry_of = execution.retry_of.as_ref().map(|id| format!(", retry of {id}")).unwrap_or_default();
            let first = execution.already_decided.as_ref().map(|first| format!("; {first}")).unwrap_or_default();
            (execution.execution_id.as_str(), Some(format!("{}{retry_of}{first}", show::standing(execution))))
        });
        let errors = self.errors.iter().map(|failure| (failure.execution_id.as_str(), Some(failure.error.clone())));
        let text = Text::default().line(format!("Applied {word} to {done}; {skipped} skipped."));
        text.fields(replies.chain(errors))
    }
}
