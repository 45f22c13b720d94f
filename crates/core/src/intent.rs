//! The immutable record of one piece of work.

use std::collections::BTreeMap;

use alloy_primitives::{B128, B256, Bytes, Keccak256};
use serde::{Deserialize, Serialize};
use serde_json::value::RawValue;

use crate::amount::{U256, units};
use crate::{Millis, State, is_default};

pub type ExecutionId = uuid::Uuid;

/// Names something by its parts, so that equal things can be told from different ones.
pub type Digest = B128;

/// The chain's own coin. Every other asset is named by its lower-case token address.
pub const NATIVE: &str = "native";

/// Hashes parts so that no two different lists give the same input.
pub fn hash_parts(parts: &[&[u8]]) -> B256 {
    let mut hasher = Keccak256::new();
    for part in parts {
        hasher.update((part.len() as u64).to_be_bytes());
        hasher.update(part);
    }
    hasher.finalize()
}

pub fn digest(parts: &[&[u8]]) -> Digest {
    Digest::from_slice(&hash_parts(parts)[..16])
}

/// What `"$workId"` stands for. It depends on nothing that a retry or a lost journal could change.
pub fn work_id(org: &str, key: &str) -> B256 {
    hash_parts(&[b"sendonce work id", org.as_bytes(), key.as_bytes()])
}

/// What a payment is recognised by, whoever signed it. `to` is in its canonical spelling.
pub fn action_digest(to: &str, value: U256, data: &[u8]) -> Digest {
    digest(&[to.as_bytes(), &value.to_be_bytes::<32>(), data])
}

/// One address on one chain.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct LaneId {
    /// The chain's identity, which no configuration can rename: a decimal chain id, or `bitcoin:NETWORK`.
    pub chain: String,
    pub address: String,
}

impl std::fmt::Display for LaneId {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{}/{}", self.chain, self.address)
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Route {
    #[default]
    Transfer,
    ContractCall,
    CheckAndExecute,
    Deploy,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Intent {
    pub id: ExecutionId,
    pub org: String,
    /// The idempotency key. A retry, and work from a keyless credential, has none.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key: Option<String>,
    /// What the request meant, however it was spelled.
    pub fingerprint: Digest,
    pub wallet: String,
    pub lane: LaneId,
    pub action: Action,
    pub permission: Permission,
    pub observed: Observed,
    pub created_at: Millis,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub expires_at: Option<Millis>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reference: Option<String>,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub metadata: BTreeMap<String, String>,
    /// For a row that was accepted with its whole sheet, its line there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub line: Option<u32>,
    /// An execution that must succeed first.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub after: Option<ExecutionId>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub retry_of: Option<ExecutionId>,
    /// For a retry, the idempotency key of the work that it repeats.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub original_key: Option<String>,
    /// It gets no slot until another key than its own has approved it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub needs_approval: bool,
    /// It is from format 1, whose totals count it for a day from its acceptance, with the fee that it expected then.
    #[serde(default, skip_serializing)]
    pub counts_from_acceptance: bool,
}

impl Intent {
    pub fn opening_state(&self) -> State {
        if self.needs_approval && !self.observed.unchecked { State::AwaitingApproval } else { State::DecidedUnsent }
    }

    /// Whether its lane reserves its fees against a budget, and dates what it has spent.
    pub fn is_budgeted(&self) -> bool {
        self.permission.capped && !self.counts_from_acceptance && !self.observed.unchecked
    }

    /// The key that names the work, through all of its retries.
    pub fn work_key(&self) -> Option<&str> {
        self.key.as_deref().or(self.original_key.as_deref())
    }
}

/// Exactly what is sent.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Action {
    #[serde(default, skip_serializing_if = "is_default")]
    pub route: Route,
    /// The address that the transaction goes to, in canonical spelling (lower case on EVM). Empty for a deployment.
    pub to: String,
    #[serde(with = "units")]
    pub value: U256,
    /// Calldata on EVM; the output's script on Bitcoin.
    #[serde(default, skip_serializing_if = "is_default")]
    pub data: Bytes,
    /// Set when `data` moves or approves a token, by whichever route it was asked for.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub token: Option<Box<TokenMovement>>,
    /// The called function's signature, for people.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// The tip that the caller asked for, in place of the market's. Where there is one price, it is that price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tip: Option<u64>,
    /// The work id that the called contract's guard records.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub guard: Option<B256>,
    /// Has a condition that must still hold when it is signed.
    #[serde(default, skip_serializing_if = "is_default")]
    pub conditional: bool,
    /// Has on-chain permissions that must hold until it is mined.
    #[serde(default, skip_serializing_if = "is_default")]
    pub requires: bool,
    /// Whatever else the chain's adapter needs to simulate and verify it.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub detail: Option<Box<RawValue>>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct TokenMovement {
    /// The token, if it is not the contract that is called.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub address: Option<String>,
    /// Who receives the tokens, or the right to spend them.
    pub recipient: String,
    #[serde(with = "units")]
    pub amount: U256,
    /// False for an approval, and for a move out of someone else's balance.
    pub from_wallet: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub decimals: Option<u8>,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub symbol: Option<String>,
}

impl Action {
    pub fn digest(&self) -> Digest {
        action_digest(&self.to, self.value, &self.data)
    }

    pub fn is_deployment(&self) -> bool {
        self.route == Route::Deploy
    }

    pub fn recipient(&self) -> &str {
        self.token.as_ref().map_or(&self.to, |token| &token.recipient)
    }

    pub fn token_address(&self) -> Option<&String> {
        self.token.as_ref().map(|token| token.address.as_ref().unwrap_or(&self.to))
    }

    /// The token that it takes out of the wallet, with its address. An approval takes none.
    pub fn token_paid(&self) -> Option<(&str, &TokenMovement)> {
        Some((self.token_address()?, self.token.as_deref().filter(|token| token.from_wallet)?))
    }

    /// Whether its recipient gets coin or tokens out of the wallet.
    pub fn is_payment(&self) -> bool {
        self.token_paid().is_some() || (self.token.is_none() && !self.value.is_zero() && !self.is_deployment())
    }

    /// What counts against a credential's caps.
    pub fn movements(&self) -> impl Iterator<Item = (&str, U256)> {
        let coin = Some((NATIVE, self.value)).filter(|(_, value)| !value.is_zero());
        let token = self.token_address().zip(self.token.as_ref());
        coin.into_iter().chain(token.map(|(address, token)| (address.as_str(), token.amount)))
    }

    /// What the wallet must hold to send it for this fee.
    pub fn needs(&self, fee: U256) -> impl Iterator<Item = (&str, U256)> {
        let token = self.token.as_ref().filter(|token| token.from_wallet);
        token
            .map(|token| (self.to.as_str(), token.amount))
            .into_iter()
            .chain([(NATIVE, self.value.saturating_add(fee))])
    }
}

/// The permission state that the decision was made under.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Permission {
    pub credential: String,
    pub policy_version: String,
    /// Whether the credential has caps or a fee budget that this counts against.
    #[serde(default, skip_serializing_if = "is_default")]
    pub capped: bool,
    /// When the credential expires.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub until: Option<Millis>,
}

/// What the chain showed when the work was simulated.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Observed {
    pub block: u64,
    /// The gas limit on EVM; the output's size in virtual bytes on Bitcoin.
    pub units: u64,
    /// How much of that is a margin over the estimate.
    #[serde(default, skip_serializing_if = "is_default")]
    pub margin: u64,
    /// A fee outside the unit price, such as an L1 data fee.
    #[serde(default, skip_serializing_if = "is_default")]
    pub surcharge: u64,
    /// The fee set aside, with room for bumps.
    #[serde(with = "units")]
    pub fee: U256,
    /// The step waits for another, so `units` is an allowance and not a simulation's result.
    #[serde(default, skip_serializing_if = "is_default")]
    pub deferred: bool,
    /// It was made so long before the work was accepted that the lane repeats it.
    #[serde(default, skip_serializing_if = "is_default")]
    pub aged: bool,
    /// An outside transaction answered for the work, so no policy or simulation was applied. It never gets a slot.
    #[serde(default, skip_serializing_if = "is_default")]
    pub unchecked: bool,
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub condition: Option<Box<Reading>>,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<Reading>,
}

/// One view call's value, compared with what the request asked of it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Reading {
    pub function: String,
    pub observed: String,
    pub operator: String,
    pub target: String,
    pub met: bool,
}

impl std::fmt::Display for Reading {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(out, "{} gave {}, and had to be {} {}", self.function, self.observed, self.operator, self.target)
    }
}
