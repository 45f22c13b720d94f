//! Wallets, and the decisions to pause and unpause them.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Literal, Shortage, TokenBalance};

/// Wallets, one entry for each wallet and chain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WalletList {
    #[schema(required = true)]
    pub wallets: Vec<Wallet>,
    /// Work whose wallet has left the configuration.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub stranded: Vec<StrandedWork>,
}

/// Executions with no outcome, of an address that no instance has on that chain any more. Nothing follows them.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct StrandedWork {
    /// The name that the wallet last had.
    pub wallet: String,
    /// The chain's name, or its id if the chain has left the configuration too.
    pub chain: String,
    /// The address that was to send them.
    pub address: String,
    /// How many there are.
    pub executions: u64,
    /// What a person should do next.
    pub next_step: String,
}

impl StrandedWork {
    pub fn summary(&self) -> String {
        let Self { wallet, chain, address, executions, .. } = self;
        format!(
            "no configured wallet has the address {address} on chain {chain}, which was {wallet}, so nothing follows \
             its unsettled executions ({executions})"
        )
    }
}

/// One wallet on one chain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Wallet {
    /// The wallet's name in the configuration.
    pub name: String,
    /// Whether it serves the requests that name no wallet.
    #[serde(rename = "default", skip_serializing_if = "std::ops::Not::not")]
    pub is_default: bool,
    /// The chain's name in the configuration.
    pub chain: String,
    /// The EVM chain's id.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chain_id: Option<u64>,
    /// The address that sends.
    pub address: String,
    /// Where to send funds, if that differs from `address`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub deposit_address: Option<String>,
    /// The symbol of the chain's coin.
    pub symbol: String,
    /// The balance in whole coins. Absent until the chain has been read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balance: Option<String>,
    /// The tokens that the configuration names, and those that the calling key has a cap for.
    pub tokens: Vec<TokenBalance>,
    /// Whether any balance is under its configured mark, or too low for work that waits.
    pub low_balance: bool,
    /// Which assets those are.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shortages: Vec<Shortage>,
    /// It changes with each pause and unpause. Pass it in an unpause's `seen`.
    pub revision: u32,
    /// Whether the wallet refuses new work.
    pub paused: bool,
    /// Why it is paused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pause_reason: Option<String>,
    /// The internal error that has stopped the wallet. It then sends nothing and refuses new work.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub stopped_by: Option<String>,
    /// What a person should do next.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub next_step: Option<String>,
    /// The uncertain execution that holds up the others.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub blocked_by: Option<String>,
    /// The nonce of an outside transaction that waits in a pool, and holds up the wallet.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub pending_outside_nonce: Option<u64>,
    /// The outside transactions that wait in a pool, as far as a provider shows them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub pending_outside: Vec<UnexplainedTransaction>,
    /// Executions that wait for a person's approval.
    pub awaiting_approval: u64,
    /// Executions that are accepted but not signed.
    pub queued: u64,
    /// Executions that are signed but have no outcome.
    pub in_flight: u64,
    /// Executions that need an operator.
    pub uncertain: u64,
    /// Whether it has yet to compare its journal with the chain, which may pause it. It takes no new key until then.
    pub comparing: bool,
    /// Whether unexplained transactions are still being read from the chain.
    pub surveying: bool,
    /// How far that reading has come, and how long the rest may take.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub survey_progress: Option<String>,
    /// Transactions from this wallet that the journal does not explain, lowest nonce first. A long list keeps its end.
    pub unexplained: Vec<UnexplainedTransaction>,
    /// How many there are in all.
    pub unexplained_count: u64,
    /// How many of them have this wallet's mark.
    pub marked_count: u64,
    /// What could not be read while looking for them.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub survey_gap: Option<String>,
    /// The chain's RPC providers.
    pub providers: Vec<ProviderHealth>,
    /// The wallet's `private_rpc` providers, which alone get its transactions.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub private_providers: Vec<ProviderHealth>,
}

impl Wallet {
    pub fn unmarked_count(&self) -> u64 {
        self.unexplained_count.saturating_sub(self.marked_count)
    }
}

/// A transaction from the wallet that the journal does not explain. One with no mark holds every request for the
/// same action as `possibly_paid_before`, until an operator gives it to one execution or dismisses it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct UnexplainedTransaction {
    /// The transaction's hash.
    pub transaction_hash: String,
    /// The block that holds it. Absent while it is not mined.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub block_number: Option<u64>,
    /// Its nonce, on an EVM chain.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub nonce: Option<u64>,
    /// Whether it has this wallet's mark. It is then work that the journal has lost, and its key gets it back.
    pub marked: bool,
    /// What it did, in words.
    pub summary: String,
}

/// How one RPC provider is doing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ProviderHealth {
    /// A name for the provider that gives away no secret of its URL.
    pub name: String,
    /// Whether it answers and keeps up.
    pub healthy: bool,
    /// The newest block that it has shown.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub height: Option<u64>,
    /// What last went wrong.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// The calls that this instance has sent it since starting, for all wallets. Each call of a batch counts.
    pub calls: u64,
    /// How many of those it refused for its rate limit.
    pub throttled_calls: u64,
    /// Its rate limit, learnt or configured. Absent while none is known.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub calls_per_second: Option<u32>,
    /// The most calls that are sent to it in one request.
    pub batch_size: u64,
    /// The calls that are waiting for their turn.
    pub waiting_calls: u64,
}

/// A decision to pause or unpause a wallet. The reply lists that wallet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct WalletDecision {
    /// Why, for the journal.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub note: Option<String>,
    /// Only on this chain, by name or id. By default, on all of the wallet's chains.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub chain: Option<Literal>,
    /// Read the wallet's unexplained transactions back to this block.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since_block: Option<u64>,
    /// Hashes of unexplained transactions that no client will ask for again.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub dismiss: Vec<String>,
    /// Dismiss every unexplained transaction.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub dismiss_all: bool,
    /// With `dismissAll`: leave those that have this wallet's mark.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub keep_marked: bool,
    /// Go on without reading the rest of the wallet's past. A payment that was not read can then be made again.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub waive_reading: bool,
    /// Replace the outside transactions that wait in a pool with no-ops. The chain decides which wins.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub replace_pending: bool,
    /// For an unpause: the wallet's `revision` on each chain when you looked. If that has changed, it is refused.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub seen: BTreeMap<String, u32>,
}

/// The `data` of a webhook about a wallet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase")]
pub struct WalletEvent {
    /// The wallet's name in the configuration.
    pub wallet: String,
    /// The chain's name in the configuration.
    pub chain: String,
    pub address: String,
    /// What has happened, in words.
    pub detail: String,
    /// What a person should do next.
    pub next_step: String,
}
