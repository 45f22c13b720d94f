//! The keys of `sendonce.toml`. An unknown one is refused.

use std::collections::BTreeMap;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::time::Duration;

use secrecy::SecretString;
use sendonce_core::step::Event;
use sendonce_core::{Decimal, Millis};
use serde::de::Error;
use serde::{Deserialize, Deserializer};

#[derive(Deserialize)]
pub struct VersionOnly {
    pub version: Option<u32>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct File {
    #[serde(rename = "version")]
    _version: Option<u32>,
    #[serde(default = "default_listen")]
    pub listen: SocketAddr,
    #[serde(default = "default_database")]
    pub database: SecretString,
    pub lease: Option<TextDuration>,
    #[serde(default)]
    pub chains: BTreeMap<String, ChainTable>,
    #[serde(default)]
    pub wallets: BTreeMap<String, WalletTable>,
    #[serde(default)]
    pub webhooks: BTreeMap<String, WebhookTable>,
}

fn default_listen() -> SocketAddr {
    ([127, 0, 0, 1], 8420).into()
}

fn default_database() -> SecretString {
    "sqlite://journal.db".into()
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct ChainTable {
    pub rpc: Vec<SecretString>,
    pub max_calls_per_second: Option<u32>,
    pub confirmations: Option<u64>,
    pub finality_depth: Option<u64>,
    pub min_finality_depth: Option<u64>,
    pub explorer_url: Option<String>,
    pub max_in_flight: Option<std::num::NonZeroUsize>,
    pub max_queued: Option<std::num::NonZeroU64>,
    pub unsent_lifetime: Option<TextDuration>,
    pub overdue_after: Option<TextDuration>,
    pub evidence_deadline: Option<TextDuration>,

    pub chain_id: Option<u64>,
    pub max_fee_gwei: Option<Number>,
    pub min_tip_gwei: Option<Number>,
    pub legacy_fees: Option<bool>,
    pub max_gas: Option<u64>,
    pub l1_fee: Option<bool>,
    pub symbol: Option<String>,
    /// ABI files by contract address.
    pub abis: Option<BTreeMap<String, PathBuf>>,
    pub tokens: Option<BTreeMap<String, TokenTable>>,

    pub bitcoin: Option<String>,
    pub cookie_file: Option<PathBuf>,
    pub max_fee_sat_vb: Option<Number>,
    pub min_fee_sat_vb: Option<Number>,
    pub confirmation_target: Option<u64>,
    pub batch_interval: Option<TextDuration>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields, expecting = "a table such as { address = \"0x…\" }")]
pub struct TokenTable {
    pub address: String,
    pub low_balance: Option<Number>,
    #[serde(default)]
    pub batch: bool,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WalletTable {
    /// It serves the requests that name no wallet.
    #[serde(default)]
    pub default: bool,
    pub org: Option<String>,
    /// Lets the wallet move from that organisation to `org`, with the idempotency keys that were used on it.
    pub moved_from_org: Option<String>,
    pub chains: Option<Vec<String>>,
    pub low_balance: Option<Number>,
    /// Lets an instance that lacks the signer take requests for the wallet.
    pub address: Option<String>,
    /// Endpoints that alone get this wallet's transactions, by chain.
    #[serde(default)]
    pub private_rpc: BTreeMap<String, Vec<SecretString>>,

    /// Holds the secret for work tags, in place of the one that follows from a local key.
    pub tag_secret_env: Option<String>,
    #[serde(default)]
    pub pause_on_outside_transaction: bool,

    pub private_key_env: Option<String>,
    pub keystore: Option<PathBuf>,
    pub aws_kms: Option<KmsTable>,
    pub web3signer: Option<Web3SignerTable>,
    pub relay: Option<RelayTable>,
    pub descriptor_env: Option<String>,
    pub descriptor_keystore: Option<PathBuf>,
    pub password_env: Option<String>,
    pub password_file: Option<PathBuf>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct KmsTable {
    pub key_id: String,
    pub region: String,
    pub address: alloy_primitives::Address,
    pub endpoint: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct Web3SignerTable {
    pub url: SecretString,
    pub address: alloy_primitives::Address,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct RelayTable {
    pub url: SecretString,
    pub api_key_env: String,
    pub address: alloy_primitives::Address,
    pub key_window: Option<TextDuration>,
    pub network: Option<String>,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub struct WebhookTable {
    pub url: SecretString,
    pub secret_env: String,
    pub org: Option<String>,
    pub events: Option<Vec<Event>>,
}

/// A duration such as `"90s"` or `"1h 30m"`.
#[derive(Clone, Copy)]
pub struct TextDuration(pub Duration);

impl TextDuration {
    pub fn millis(self) -> Millis {
        self.0.as_millis().try_into().unwrap_or(Millis::MAX)
    }
}

impl<'de> Deserialize<'de> for TextDuration {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = String::deserialize(deserializer).ok();
        let span = text.and_then(|text| humantime::parse_duration(&text).ok());
        span.map(Self).ok_or_else(|| D::Error::custom("expected a duration in quotes, such as '90s' or '24h'"))
    }
}

/// A whole number, or a decimal in quotes. A bare TOML float is refused, since it is not exact.
#[derive(Clone)]
pub struct Number(pub Decimal);

impl<'de> Deserialize<'de> for Number {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::Integer(number) => number.to_string(),
            toml::Value::String(text) => text,
            _ => return Err(D::Error::custom("expected a whole number, or a decimal in quotes such as '0.5'")),
        };
        Decimal::parse(&text).map(Self).map_err(D::Error::custom)
    }
}
