//! Making, changing, rotating and revoking API keys, and the log of that.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Cap, Execution, Scope};

/// Adds a key's settings to a request. `serde(flatten)` would break `deny_unknown_fields` and exact numbers.
macro_rules! with_settings {
    ($(#[$doc:meta])* pub struct $name:ident { $($own_fields:tt)* }) => {
        $(#[$doc])*
        #[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
        #[serde(rename_all = "camelCase", deny_unknown_fields)]
        pub struct $name {
            $($own_fields)*
            /// The most that the key may move in any 24 hours. A capped key may move only the assets that it has a cap for.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub daily_caps: Vec<Cap>,
            /// The most that the key may move in one transaction.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub tx_caps: Vec<Cap>,
            /// The most that the key may spend on fees in any 24 hours. The asset is `native`.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub fee_budgets: Vec<Cap>,
            /// What the key may move in any 24 hours with nobody's approval. Work past that waits for a person.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub approval_above: Vec<Cap>,
            /// `true` lets the key move any amount of anything.
            #[serde(default, skip_serializing_if = "std::ops::Not::not")]
            pub no_cap: bool,
            /// The contracts that the key may call, each as `ADDRESS[:FUNCTION]`.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub allow: Vec<String>,
            /// `true` lets a key with caps or allow-lists deploy contracts.
            #[serde(default, skip_serializing_if = "std::ops::Not::not")]
            pub allow_deploy: bool,
            /// If not empty, the only addresses that the key may pay.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub allow_recipients: Vec<String>,
            /// If not empty, the only wallets that the key may send from.
            #[serde(default, skip_serializing_if = "Vec::is_empty")]
            pub wallets: Vec<String>,
            /// What the key's idempotency keys must begin with.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub key_prefix: Option<String>,
            /// `true` lets a write key see the work of other keys.
            #[serde(default, skip_serializing_if = "std::ops::Not::not")]
            pub read_all: bool,
            /// `true` lets the key write without an `Idempotency-Key`. Such a write is sent again each time it is repeated.
            #[serde(default, skip_serializing_if = "std::ops::Not::not")]
            pub allow_keyless: bool,
            /// When the key stops working, in RFC 3339.
            #[serde(skip_serializing_if = "Option::is_none")]
            pub expires_at: Option<String>,
            /// The most requests a second.
            #[schema(minimum = 1)]
            #[serde(skip_serializing_if = "Option::is_none")]
            pub rate_limit: Option<u32>,
            /// How long the key's writes wait for their outcome when they have no `Prefer` header. 25 by default.
            #[schema(maximum = 300)]
            #[serde(skip_serializing_if = "Option::is_none")]
            pub wait_seconds: Option<u32>,
        }
    };
}

with_settings! {
    /// A key to create. One that can send states its caps, or `noCap`.
    pub struct NewKey {
        /// Who or what will hold the key.
        pub name: String,
        pub scope: Scope,
        /// The organisation that the key belongs to. By default, the creator's.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub org: Option<String>,
    }
}

with_settings! {
    /// A change to a key. What is left out stays. A limit replaces the one for its chain and asset, and any other list
    /// replaces the whole list.
    pub struct KeyUpdate {
        /// Who or what holds the key.
        #[serde(skip_serializing_if = "Option::is_none")]
        pub name: Option<String>,
        /// The settings to remove, before the others are applied.
        #[serde(default, skip_serializing_if = "Vec::is_empty")]
        pub clear: Vec<KeySetting>,
    }
}

/// Copies the settings of one of the two requests into the other.
macro_rules! settings_of {
    ($from:ident as $to:ident { $($own:tt)* }) => {
        $to {
            $($own)*
            daily_caps: $from.daily_caps,
            tx_caps: $from.tx_caps,
            fee_budgets: $from.fee_budgets,
            approval_above: $from.approval_above,
            no_cap: $from.no_cap,
            allow: $from.allow,
            allow_deploy: $from.allow_deploy,
            allow_recipients: $from.allow_recipients,
            wallets: $from.wallets,
            key_prefix: $from.key_prefix,
            read_all: $from.read_all,
            allow_keyless: $from.allow_keyless,
            expires_at: $from.expires_at,
            rate_limit: $from.rate_limit,
            wait_seconds: $from.wait_seconds,
        }
    };
}

impl NewKey {
    pub fn with_settings(name: String, scope: Scope, org: Option<String>, settings: KeyUpdate) -> Self {
        settings_of!(settings as Self { name, scope, org, })
    }

    /// The change that makes this key of one with no settings.
    pub fn into_settings(self) -> KeyUpdate {
        settings_of!(self as KeyUpdate { name: Some(self.name), clear: Vec::new(), })
    }
}

/// A setting that a key can do without.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub enum KeySetting {
    DailyCaps,
    TxCaps,
    FeeBudgets,
    ApprovalAbove,
    Allow,
    AllowDeploy,
    AllowRecipients,
    Wallets,
    KeyPrefix,
    ReadAll,
    AllowKeyless,
    ExpiresAt,
    RateLimit,
    WaitSeconds,
}

/// A new secret for the same key.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct KeyRotation {
    /// How long its earlier secrets go on working. One hour by default.
    #[schema(maximum = 2_592_000)]
    #[serde(skip_serializing_if = "Option::is_none")]
    pub grace_seconds: Option<u32>,
}

/// The work that revoking a key would give up now.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct KeyWork {
    /// How many executions that is.
    pub count: u64,
    /// Whether there are too many to count, so that `count` is only the least.
    pub more: bool,
    /// The first few. Empty for a key of another organisation.
    pub executions: Vec<Execution>,
}

/// Who changed keys, and who paused or unpaused wallets.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct KeyLog {
    /// Oldest first.
    #[schema(required = true)]
    pub entries: Vec<KeyLogEntry>,
}

/// One change to a key or a wallet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct KeyLogEntry {
    /// When, in RFC 3339.
    pub at: String,
    /// `created`, `updated`, `rotated` or `revoked` for a key; `paused` or `unpaused` for a wallet.
    pub action: String,
    /// The id of the key that was changed.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// The name of that key, or the wallet and its chain.
    pub name: String,
    /// The name of the key that did it. Absent if sendonce did, or if that was not recorded.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by: Option<String>,
    /// That key's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub by_id: Option<String>,
    /// The settings that changed, or the reason.
    pub detail: String,
}
