//! The flags that `key create` and `key update` share.

use std::time::SystemTime;

use anyhow::{Context, Result};
use sendonce_client::wire::{Cap, KeySetting, KeyUpdate};

#[derive(clap::Args)]
pub struct Settings {
    /// The most that it may move in any 24 hours (repeatable)
    #[arg(long, value_name = "CHAIN:ASSET=AMOUNT", value_parser = cap)]
    daily_cap: Vec<Cap>,
    /// The most that it may move in one transaction (repeatable)
    #[arg(long, value_name = "CHAIN:ASSET=AMOUNT", value_parser = cap)]
    tx_cap: Vec<Cap>,
    /// The most that it may spend on fees in any 24 hours, in whole coins (repeatable)
    #[arg(long, value_name = "CHAIN=AMOUNT", value_parser = fee_budget)]
    fee_budget: Vec<Cap>,
    /// What it may move in any 24 hours with nobody's approval. Work past that waits for a person (repeatable)
    #[arg(long, value_name = "CHAIN:ASSET=AMOUNT", value_parser = cap)]
    approval_above: Vec<Cap>,
    /// Let it move any amount of anything
    #[arg(long, conflicts_with_all = ["daily_cap", "tx_cap"])]
    no_cap: bool,
    /// A contract that it may call. Caps cannot see what such a call moves (repeatable)
    #[arg(long, value_name = "ADDRESS[:FUNCTION]")]
    allow: Vec<String>,
    /// Let it deploy contracts, although it has caps or allow-lists
    #[arg(long)]
    allow_deploy: bool,
    /// Let it pay only these addresses (repeatable)
    #[arg(long, value_name = "ADDRESS")]
    allow_recipient: Vec<String>,
    /// Let it send only from this wallet (repeatable)
    #[arg(long, value_name = "NAME")]
    wallet: Vec<String>,
    /// Let it use only idempotency keys that begin with this
    #[arg(long, value_name = "TEXT")]
    key_prefix: Option<String>,
    /// Let a write key see the work of other keys
    #[arg(long)]
    read_all: bool,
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

impl Settings {
    pub fn request(self) -> KeyUpdate {
        KeyUpdate {
            daily_caps: self.daily_cap,
            tx_caps: self.tx_cap,
            fee_budgets: self.fee_budget,
            approval_above: self.approval_above,
            no_cap: self.no_cap,
            allow: self.allow,
            allow_deploy: self.allow_deploy,
            allow_recipients: self.allow_recipient,
            wallets: self.wallet,
            key_prefix: self.key_prefix,
            read_all: self.read_all,
            allow_keyless: self.allow_keyless,
            expires_at: self.expires,
            rate_limit: self.rate_limit,
            wait_seconds: self.wait,
            ..KeyUpdate::default()
        }
    }
}

/// The settings that can be removed, by the names of their flags.
const FLAGS: [(&str, KeySetting); 14] = [
    ("daily-cap", KeySetting::DailyCaps),
    ("tx-cap", KeySetting::TxCaps),
    ("fee-budget", KeySetting::FeeBudgets),
    ("approval-above", KeySetting::ApprovalAbove),
    ("allow", KeySetting::Allow),
    ("allow-deploy", KeySetting::AllowDeploy),
    ("allow-recipient", KeySetting::AllowRecipients),
    ("wallet", KeySetting::Wallets),
    ("key-prefix", KeySetting::KeyPrefix),
    ("read-all", KeySetting::ReadAll),
    ("allow-keyless", KeySetting::AllowKeyless),
    ("expires", KeySetting::ExpiresAt),
    ("rate-limit", KeySetting::RateLimit),
    ("wait", KeySetting::WaitSeconds),
];

pub fn flag(text: &str) -> Result<KeySetting> {
    let found = FLAGS.into_iter().find(|(name, _)| *name == text).map(|(_, setting)| setting);
    found.with_context(|| format!("name one of {}", FLAGS.map(|(name, _)| name).join(", ")))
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

pub fn whole_seconds(text: &str) -> Result<u32> {
    let duration = humantime::parse_duration(text).ok().filter(|duration| duration.subsec_nanos() == 0);
    let seconds = duration.context("write it in whole seconds or minutes, such as 90s or 2m")?.as_secs();
    // The server refuses a time that is too long, and names its limit.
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
