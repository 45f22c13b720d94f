//! API keys and the limits that they carry.

use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Literal;

/// What a key may do: `read` looks and dry-runs, `write` also sends, `operator` makes every decision but sends no new
/// work, and `admin` does everything, keys included.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Scope {
    #[default]
    Read,
    Write,
    Operator,
    Admin,
}

impl Scope {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Read => "read",
            Self::Write => "write",
            Self::Operator => "operator",
            Self::Admin => "admin",
        }
    }
}

/// A limit on one asset of one chain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct Cap {
    /// The chain's name or id.
    pub chain: Literal,
    /// `native`, or a token's address.
    pub asset: String,
    /// The limit, in whole coins or tokens.
    pub amount: Literal,
}

/// A limit, and how much of it is taken.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CapUse {
    /// The chain's name.
    pub chain: String,
    /// `native`, or a token's address.
    pub asset: String,
    /// The limit, in whole coins or tokens.
    pub amount: String,
    /// What was spent or reserved in the last 24 hours.
    pub used: String,
    /// What is left of the limit.
    pub remaining: String,
}

/// A new key. This is the only time that its secret is shown.
#[derive(Clone, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CreatedKey {
    /// Names the key in lists and when revoking it.
    pub id: String,
    /// The secret, to send as `Authorization: Bearer KEY`.
    pub key: String,
    /// Something that the creator should know, such as what the caps cannot see.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub notice: Option<String>,
}

impl fmt::Debug for CreatedKey {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        formatter.debug_struct("CreatedKey").field("id", &self.id).finish_non_exhaustive()
    }
}

/// The keys that the caller may manage.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct KeyList {
    #[schema(required = true)]
    pub keys: Vec<KeyInfo>,
}

/// A key's settings and use, without its secret.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct KeyInfo {
    /// Names the key when revoking it.
    pub id: String,
    /// Who or what holds the key.
    pub name: String,
    /// `read`, `write`, `operator` or `admin`.
    pub scope: String,
    /// The organisation that the key belongs to.
    pub org: String,
    /// The most that the key may move in any 24 hours.
    pub daily_caps: Vec<CapUse>,
    /// The most that the key may move in one transaction.
    pub tx_caps: Vec<Cap>,
    /// The most that the key may spend on fees in any 24 hours.
    pub fee_budgets: Vec<CapUse>,
    /// What the key may move in any 24 hours with nobody's approval.
    pub approval_above: Vec<CapUse>,
    /// Whether the key may move any amount of anything.
    pub no_cap: bool,
    /// The contracts that the key may call.
    pub allow: Vec<String>,
    /// Whether the key has been given leave to deploy contracts. One with no caps and no allow-lists needs none.
    pub allow_deploy: bool,
    /// If not empty, the only addresses that the key may pay.
    pub allow_recipients: Vec<String>,
    /// If not empty, the only wallets that the key may send from.
    pub wallets: Vec<String>,
    /// What the key's idempotency keys must begin with.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_prefix: Option<String>,
    /// Whether the key sees the work of other keys.
    pub read_all: bool,
    /// Whether the key may write without an `Idempotency-Key`.
    pub allow_keyless: bool,
    /// When the key stops working, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<String>,
    /// The most requests a second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub rate_limit: Option<u32>,
    /// How long the key's writes wait for their outcome when they have no `Prefer` header. Absent for the usual 25.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub wait_seconds: Option<u32>,
    /// When the key was created, in RFC 3339.
    pub created_at: String,
    /// When the key was revoked, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revoked_at: Option<String>,
}

impl KeyInfo {
    /// Its limits and settings, a phrase each. `with_use` adds what is taken of each daily limit.
    pub fn settings(&self, with_use: bool) -> Vec<String> {
        let daily = |cap: &CapUse| match with_use {
            true => format!("{} of {} a day", cap.used, cap.amount),
            false => format!("{} a day", cap.amount),
        };
        let of_asset = |cap: &CapUse| format!("{}:{} {}", cap.chain, cap.asset, daily(cap));
        let mut settings: Vec<String> = self.no_cap.then(|| "no cap".into()).into_iter().collect();
        settings.extend(self.daily_caps.iter().map(of_asset));
        settings.extend(self.approval_above.iter().map(|cap| format!("{} without approval", of_asset(cap))));
        settings
            .extend(self.tx_caps.iter().map(|cap| format!("{}:{} {} a transaction", cap.chain, cap.asset, cap.amount)));
        settings.extend(self.fee_budgets.iter().map(|cap| format!("{} fees {}", cap.chain, daily(cap))));
        settings.extend(self.allow.iter().map(|rule| format!("may call {rule}")));
        settings.extend(self.allow_deploy.then(|| "may deploy".into()));
        settings.extend(self.allow_recipients.iter().map(|address| format!("may pay {address}")));
        settings.extend(self.wallets.iter().map(|wallet| format!("sends from {wallet}")));
        settings.extend(self.key_prefix.iter().map(|prefix| format!("keys begin with {prefix}")));
        settings.extend((!self.read_all).then(|| "sees only its own work".into()));
        settings.extend(self.rate_limit.map(|limit| format!("{limit} requests a second")));
        settings.extend(self.wait_seconds.map(|seconds| format!("writes wait {seconds} s")));
        settings.extend(self.allow_keyless.then(|| "keyless writes".into()));
        settings
    }
}

/// The calling key, in the place of KeeperHub's user.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Profile {
    /// The key's id.
    pub id: String,
    /// Who or what holds the key.
    pub name: String,
    /// `read`, `write`, `operator` or `admin`.
    pub scope: String,
    /// The organisation that the key belongs to.
    pub organization_id: String,
    /// The organisation's EVM address. Null unless it has exactly one.
    pub wallet_address: Option<String>,
    /// All of the organisation's EVM addresses.
    pub wallet_addresses: Vec<String>,
}
