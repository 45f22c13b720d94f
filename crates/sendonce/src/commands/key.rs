//! `key create`, `key list` and `key revoke`.

use std::time::SystemTime;

use anyhow::{Context, Result};
use sendonce_client::wire::{Cap, CapUse, KeyInfo, NewKey, Scope};

use crate::session::Session;
use crate::terminal::text::Text;

#[derive(clap::Subcommand)]
pub enum Command {
    /// Create a key. Its secret is shown only this once
    Create(Box<Create>),
    /// List keys with their limits and use
    #[command(visible_alias = "ls")]
    List,
    /// Revoke a key. Work that it asked for and that is not mined is given up
    Revoke { id: String },
}

#[derive(clap::Args)]
#[command(after_help = "\
ASSET is `native` or a token's address. A key that can send states its caps, or --no-cap.

Examples:
  sendonce key create --name agent --scope write --daily-cap base:native=0.5 --expires 30d
  sendonce key create --name on-call --scope operator")]
pub struct Create {
    /// Who or what will hold the key
    #[arg(long)]
    name: String,
    /// read looks; write also sends; operator decides but sends no new work; admin does everything
    #[arg(long, value_name = "read|write|operator|admin", value_parser = scope)]
    scope: Scope,
    /// The organisation that the key belongs to [default: yours]
    #[arg(long)]
    org: Option<String>,
    /// The most that it may move in any 24 hours (repeatable)
    #[arg(long, value_name = "CHAIN:ASSET=AMOUNT", value_parser = cap)]
    daily_cap: Vec<Cap>,
    /// The most that it may move in one transaction (repeatable)
    #[arg(long, value_name = "CHAIN:ASSET=AMOUNT", value_parser = cap)]
    tx_cap: Vec<Cap>,
    /// The most that it may spend on fees in any 24 hours, in whole coins (repeatable)
    #[arg(long, value_name = "CHAIN=AMOUNT", value_parser = fee_budget)]
    fee_budget: Vec<Cap>,
    /// Let it move any amount of anything
    #[arg(long, conflicts_with_all = ["daily_cap", "tx_cap"])]
    no_cap: bool,
    /// A contract that it may call. Caps cannot see what such a call moves (repeatable)
    #[arg(long, value_name = "ADDRESS[:FUNCTION]")]
    allow: Vec<String>,
    /// Let it pay only these addresses (repeatable)
    #[arg(long, value_name = "ADDRESS")]
    allow_recipient: Vec<String>,
    /// Let it write without an Idempotency-Key. Such a write is sent again each time it is repeated
    #[arg(long)]
    allow_keyless: bool,
    /// When it stops working: after a time such as 30d, or at one such as 2027-03-01T12:00:00Z
    #[arg(long, value_name = "WHEN", value_parser = expiry)]
    expires: Option<String>,
    /// The most requests a second
    #[arg(long, value_name = "N")]
    rate_limit: Option<u32>,
    /// How long its writes wait for their outcome, up to 5m. For clients that do not poll [default: 25s]
    #[arg(long, value_name = "DURATION", value_parser = whole_seconds)]
    wait: Option<u32>,
}

pub async fn run(command: Command, Session { client, terminal }: &Session) -> Result<()> {
    match command {
        Command::Create(flags) => {
            let created = client.create_key(&flags.request()).await?;
            let fields = [("Id", Some(created.id.clone())), ("Key", Some(created.key.clone()))];
            terminal
                .show(&created, || Text::default().fields(fields).line("Store the key now: it is not shown again."))?;
            if let Some(notice) = &created.notice {
                terminal.note(notice);
            }
            Ok(())
        }
        Command::List => {
            let list = client.keys().await?;
            terminal.show(&list, || table(&list.keys))
        }
        Command::Revoke { id } => {
            let key = client.revoke_key(&id).await?;
            terminal.show(&key, || table(std::slice::from_ref(&key)))
        }
    }
}

impl Create {
    fn request(self) -> NewKey {
        NewKey {
            name: self.name,
            scope: self.scope,
            org: self.org,
            daily_caps: self.daily_cap,
            tx_caps: self.tx_cap,
            fee_budgets: self.fee_budget,
            no_cap: self.no_cap,
            allow: self.allow,
            allow_recipients: self.allow_recipient,
            allow_keyless: self.allow_keyless,
            expires_at: self.expires,
            rate_limit: self.rate_limit,
            wait_seconds: self.wait,
        }
    }
}

fn scope(text: &str) -> Result<Scope> {
    Ok(serde_json::from_value(text.into())?)
}

fn cap(text: &str) -> Result<Cap> {
    let parts = text.split_once('=').and_then(|(what, amount)| Some((what.split_once(':')?, amount)));
    let ((chain, asset), amount) = parts.context("write it as CHAIN:ASSET=AMOUNT, such as base:native=0.5")?;
    Ok(Cap { chain: chain.into(), asset: asset.into(), amount: amount.into() })
}

fn fee_budget(text: &str) -> Result<Cap> {
    let (chain, amount) = text.split_once('=').context("write it as CHAIN=AMOUNT, such as base=0.01")?;
    let (chain, asset) = chain.split_once(':').unwrap_or((chain, "native"));
    Ok(Cap { chain: chain.into(), asset: asset.into(), amount: amount.into() })
}

fn whole_seconds(text: &str) -> Result<u32> {
    let duration = humantime::parse_duration(text).ok().filter(|duration| duration.subsec_nanos() == 0);
    let seconds = duration.context("write it in whole seconds or minutes, such as 90s or 2m")?.as_secs();
    // The server refuses a wait that is too long, and names its limit.
    Ok(seconds.try_into().unwrap_or(u32::MAX))
}

/// A duration becomes a time. Anything else is left for the server to read.
fn expiry(text: &str) -> Result<String> {
    use std::fmt::Write;
    let Ok(duration) = humantime::parse_duration(text) else { return Ok(text.to_owned()) };
    let time = SystemTime::now().checked_add(duration).context("that is too far away")?;
    let mut written = String::new();
    write!(written, "{}", humantime::format_rfc3339_seconds(time)).context("that is too far away")?;
    Ok(written)
}

fn table(keys: &[KeyInfo]) -> Text {
    let rows = keys.iter().map(|key| {
        let validity = match (&key.revoked_at, &key.expires_at) {
            (Some(time), _) => format!("revoked {time}"),
            (None, Some(time)) => format!("until {time}"),
            (None, None) => "until revoked".into(),
        };
        [key.id.clone(), key.name.clone(), key.scope.clone(), key.org.clone(), validity, limits(key).join("; ")]
    });
    Text::default().table(["id", "name", "scope", "org", "valid", "limits"], rows)
}

fn limits(key: &KeyInfo) -> Vec<String> {
    let used = |cap: &CapUse| format!("{} of {} a day", cap.used, cap.amount);
    let mut limits: Vec<String> = key.no_cap.then(|| "no cap".into()).into_iter().collect();
    limits.extend(key.daily_caps.iter().map(|cap| format!("{}:{} {}", cap.chain, cap.asset, used(cap))));
    limits.extend(key.tx_caps.iter().map(|cap| format!("{}:{} {} a transaction", cap.chain, cap.asset, cap.amount)));
    limits.extend(key.fee_budgets.iter().map(|cap| format!("{} fees {}", cap.chain, used(cap))));
    limits.extend(key.allow.iter().map(|rule| format!("may call {rule}")));
    limits.extend(key.allow_recipients.iter().map(|address| format!("may pay {address}")));
    limits.extend(key.rate_limit.map(|limit| format!("{limit} requests a second")));
    limits.extend(key.wait_seconds.map(|seconds| format!("writes wait {seconds} s")));
    limits.extend(key.allow_keyless.then(|| "keyless writes".into()));
    limits
}
