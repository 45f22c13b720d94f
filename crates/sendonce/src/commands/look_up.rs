//! `ex status`, `ex list` and `ex history`.

use std::time::{Duration, UNIX_EPOCH};

use anyhow::Result;
use sendonce_client::Proof;
use sendonce_client::wire::{Execution, ListQuery, MAX_LIST_LIMIT};
use serde_json::Value;

use super::show;
use crate::session::Session;
use crate::terminal::text::Text;

/// The last millisecond of the year 9999, past which RFC 3339 has no form.
const LAST_PRINTABLE_MS: u64 = 253_402_300_799_999;

#[derive(clap::Args)]
#[command(after_help = "Example:\n  sendonce ex status ID --watch --require-verified && ./ship-the-order")]
pub struct Status {
    id: String,
    /// Wait, with no deadline, until it is completed, failed or unconfirmed
    #[arg(long)]
    watch: bool,
    /// Exit non-zero unless it completed with receipts that are all verified successes
    #[arg(long)]
    require_verified: bool,
}

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  sendonce ex list --state uncertain\n  sendonce ex list --search 0xADDRESS")]
pub struct List {
    #[command(flatten)]
    filter: Filter,
    /// The most executions to show
    #[arg(long, default_value_t = 50, value_parser = clap::value_parser!(u32).range(1..=i64::from(MAX_LIST_LIMIT)))]
    limit: u32,
    /// Go on from where an earlier list stopped
    #[arg(long)]
    cursor: Option<String>,
}

#[derive(clap::Args)]
pub struct Filter {
    /// Only in this state, such as uncertain
    #[arg(long)]
    state: Option<String>,
    /// Only of this wallet
    #[arg(long, value_name = "NAME")]
    wallet: Option<String>,
    /// Only the execution with this key, and its retries
    #[arg(long, value_name = "KEY")]
    idempotency_key: Option<String>,
    /// Only those whose key begins with this
    #[arg(long, value_name = "TEXT")]
    key_prefix: Option<String>,
    /// Only those with this id, hash or recipient, or with this in their key, reference or batch's name
    #[arg(long, value_name = "TEXT")]
    search: Option<String>,
    /// Only those accepted from this date (in UTC) or RFC 3339 time on
    #[arg(long, value_name = "WHEN")]
    since: Option<String>,
    /// Only those accepted by the end of this date (in UTC), or before this RFC 3339 time
    #[arg(long, value_name = "WHEN")]
    until: Option<String>,
    /// Only on this chain, by name or id
    #[arg(long)]
    chain: Option<String>,
    /// Only those that move this: native, or a token's name or address
    #[arg(long, value_name = "ASSET")]
    token: Option<String>,
    /// Only the rows of this payout batch
    #[arg(long, value_name = "NAME")]
    batch: Option<String>,
    /// Only those with exactly this reference
    #[arg(long, value_name = "TEXT")]
    reference: Option<String>,
}

impl Filter {
    pub fn query(self, limit: u32, cursor: Option<String>) -> ListQuery {
        let Self { state, wallet, idempotency_key, key_prefix, search, since, until, chain, token, batch, reference } =
            self;
        ListQuery {
            idempotency_key,
            idempotency_key_prefix: key_prefix,
            state,
            wallet,
            batch,
            chain,
            token,
            reference,
            since,
            until,
            sent_with: None,
            search,
            cursor,
            limit: Some(limit),
        }
    }
}

pub async fn status(Status { id, watch, require_verified }: Status, session: &Session) -> Result<()> {
    let Session { client, terminal } = session;
    let execution = if watch {
        let observe = |execution: &Execution| terminal.progress.waiting(&show::progress_line(execution));
        client.clone().retry_for(Duration::MAX).watch(&id, observe).await?
    } else {
        client.latest(&id).await?
    };
    show::execution(&id, &execution, terminal)?;
    show::judge(&execution, if require_verified { Proof::VerifiedReceipts } else { Proof::Status }, terminal)
}

pub async fn list(List { filter, limit, cursor }: List, Session { client, terminal }: &Session) -> Result<()> {
    let list = client.list(&filter.query(limit, cursor)).await?;
    terminal.show(&list, || {
        if list.executions.is_empty() {
            return Text::default().line("No executions match.");
        }
        let rows = list.executions.iter().map(|execution| {
            [
                execution.execution_id.clone(),
                execution.created_at.clone().unwrap_or_default(),
                execution.status.clone(),
                execution.state.clone().unwrap_or_default(),
                execution.action.as_ref().map(show::action).unwrap_or_default(),
                show::why(execution),
            ]
        });
        Text::default().table(["execution", "created", "status", "state", "action", "why"], rows)
    })?;
    if let Some(cursor) = list.next_cursor.as_ref().filter(|_| !terminal.wants_json()) {
        terminal.note(&format!("There are more: add --cursor {cursor}"));
    }
    Ok(())
}

pub async fn history(id: &str, Session { client, terminal }: &Session) -> Result<()> {
    let history = client.history(id).await?;
    terminal.show(&history, || {
        let intent = known_fields(&history.intent).map(|(name, value)| (name, Some(value)));
        let entries = history.entries.iter().map(|entry| {
            let details = known_fields(entry).filter(|(name, _)| !matches!(*name, "at" | "kind"));
            let details: Vec<String> = details.map(|(name, value)| format!("{name}={value}")).collect();
            [time(&entry["at"]), show::plain(&entry["kind"]), details.join(" ")]
        });
        Text::default().fields(intent).line("").table(["time", "entry", "details"], entries)
    })
}

fn known_fields(object: &Value) -> impl Iterator<Item = (&str, String)> {
    let fields = object.as_object().into_iter().flatten().filter(|(_, value)| !value.is_null());
    fields.map(|(name, value)| (name.as_str(), show::plain(value)))
}

fn time(at: &Value) -> String {
    match at.as_u64() {
        Some(ms @ ..=LAST_PRINTABLE_MS) => {
            humantime::format_rfc3339_millis(UNIX_EPOCH + Duration::from_millis(ms)).to_string()
        }
        _ => show::plain(at),
    }
}
