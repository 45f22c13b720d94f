//! The two traits that make a kind of chain usable: [`Chain`] for requests, and [`Account`] for a lane's effects.

use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::B256;
use async_trait::async_trait;
use futures_util::future::join_all;
use sendonce_client::wire::{
    self, CheckAndExecuteRequest, ContractCallRequest, DeployRequest, SharedFields, TransferRequest,
};
use sendonce_core::intent::{Digest, Reading};
use sendonce_core::policy::ContractRule;
use sendonce_core::port::{
    Answers, Checkpoint, Draft, HistoryScan, HistoryScanRound, Journaled, Market, Observation, OutsideTx, Query,
    RelayAnswer, RelayCall, Signed, TxId,
};
use sendonce_core::rules::{Notation, SlotKind};
use sendonce_core::token_batch::TokenBatches;
use sendonce_core::{Action, Decimal, Millis, NATIVE, U256};
use serde_json::Value;

use crate::audit_reader::AuditReader;
use crate::follower::Follower;
use crate::rpc::Providers;

/// A chain's settings, with its defaults filled in.
#[derive(Clone, Debug)]
pub struct ChainInfo {
    /// As in [`LaneId::chain`](sendonce_core::LaneId).
    pub identity: String,
    /// As `/api/chains` lists it. `id` is its name in the configuration.
    pub listing: wire::Chain,
    pub decimals: u8,
    pub confirmations: u64,
    /// In the units of [`Market`].
    pub fee_cap: u64,
    /// The least tip, or the least of the one price, that is ever offered.
    pub least_price: u64,
    /// Whether a payment and a `bump` can name a `feeRate`.
    pub takes_fee_rate: bool,
    /// The decimal places between the price that people write (gwei, sat/vB) and those units.
    pub price_decimals: u8,
    /// The unit that people write prices in.
    pub price_unit: &'static str,
    pub has_contracts: bool,
    pub block_time: Millis,
    pub unsent_lifetime: Millis,
    /// What a capped credential may spend on fees in a day, unless it says otherwise.
    pub default_fee_budget: U256,
    /// What goes before a transaction hash's hex digits.
    pub hash_prefix: &'static str,
    pub tokens: Vec<NamedToken>,
    pub token_batches: TokenBatches,
}

/// A token that the configuration names.
#[derive(Clone, Debug)]
pub struct NamedToken {
    pub name: String,
    /// In canonical spelling.
    pub address: String,
    pub low_balance: Option<Decimal>,
    /// Its transfers may share a transaction.
    pub batch: bool,
}

impl ChainInfo {
    /// In any letter case.
    pub fn token_named(&self, name: &str) -> Option<&NamedToken> {
        self.tokens.iter().find(|token| token.name.eq_ignore_ascii_case(name.trim()))
    }

    pub fn token_at(&self, canonical: &str) -> Option<&NamedToken> {
        self.tokens.iter().find(|token| token.address == canonical)
    }

    /// Whether the text is `native` or the coin's symbol.
    pub fn is_coin(&self, text: &str) -> bool {
        [NATIVE, &self.listing.symbol].iter().any(|name| name.eq_ignore_ascii_case(text.trim()))
    }

    pub fn notation(&self) -> Notation {
        let Self { decimals, price_unit, price_decimals, .. } = *self;
        Notation { symbol: self.listing.symbol.clone(), decimals, price_unit, price_decimals }
    }

    /// For a tip or a fee rate that someone has named.
    pub fn check_price(&self, field: &str, price: u64, cap: u64) -> Result<u64, Problem> {
        let least = self.least_price.max(1);
        if (least..=cap).contains(&price) {
            return Ok(price);
        }
        let [least, cap] = [least, cap].map(|price| self.notation().price(price));
        Err(Problem::invalid(
            field,
            format!("must be from {least} to the fee cap of {cap}; leave it out for the going rate"),
        ))
    }
}

#[derive(Clone, Debug)]
pub enum Request {
    Transfer(Box<TransferRequest>),
    ContractCall(Box<ContractCallRequest>),
    CheckAndExecute(Box<CheckAndExecuteRequest>),
    Deploy(Box<DeployRequest>),
}

impl Request {
    pub fn shared(&self) -> SharedFields<'_> {
        match self {
            Self::Transfer(request) => request.shared(),
            Self::ContractCall(request) => request.shared(),
            Self::CheckAndExecute(request) => request.shared(),
            Self::Deploy(request) => request.shared(),
        }
    }
}

/// Why a chain turns a request away. Nothing has been recorded.
#[derive(Clone, Debug, thiserror::Error)]
pub enum Problem {
    /// The message says what to do, and reads well after the field's name.
    #[error("{field}: {message}")]
    Invalid { field: String, message: String },
    /// The call was tried and fails. `error`, `code`, `field` and `failure_kind` are set, and whatever else is known.
    #[error("{}", .0.error.as_deref().unwrap_or_default())]
    Fails(Box<wire::Simulation>),
    #[error("{0}")]
    Unavailable(String),
}

impl Problem {
    /// The codes of a failure that more funds would cure.
    pub const SHORT_OF_COIN: &str = "insufficient_balance";
    pub const SHORT_OF_TOKEN: &str = "insufficient_token_balance";

    pub fn invalid(field: impl Into<String>, message: impl ToString) -> Self {
        Self::Invalid { field: field.into(), message: message.to_string() }
    }

    pub fn is_lack_of_funds(&self) -> bool {
        matches!(self, Self::Fails(failure) if matches!(failure.code.as_deref(), Some(Self::SHORT_OF_COIN | Self::SHORT_OF_TOKEN)))
    }
}

/// A request that is well formed, before anything has been asked of a node.
#[async_trait]
pub trait Parsed: Send {
    /// The same for two requests exactly when they ask for the same effect, under the same conditions, on this chain.
    /// Spelling, free text, gas and tip options, and the fields that the service reads (`wallet`, `after`, `expiresAt`)
    /// play no part. None for a read, which binds no key.
    fn meaning(&self) -> Option<Digest>;

    /// Does a read, or fills in what a write needs from the chain, such as a token's decimals.
    async fn resolve(self: Box<Self>, from: &str) -> Result<Work, Problem>;
}

#[derive(Clone, Debug)]
pub enum Work {
    /// A view function's decoded result. With a condition that is not met there is none.
    Read {
        result: Option<Value>,
        condition: Option<Reading>,
    },
    Write(Box<Action>),
}

/// How much of a simulation is wanted.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Depth {
    /// All that deciding to send needs, in as few calls as can be.
    Decide,
    /// As `Decide`, for work that has been accepted. A provider that lacks this block is not believed.
    Repeat { not_before: u64 },
    /// The return value too.
    DryRun,
    /// The step waits for another, so nothing is run: `units` is a generous allowance, and there are no readings.
    Deferred,
    /// Only `block` and `requires`, from a provider that has this block.
    Requires { not_before: u64 },
}

#[derive(Clone, Debug, Default)]
pub struct Simulated {
    pub block: u64,
    pub market: Market,
    /// The sender's balance of each asset that the action needs. Empty where only its lane knows them.
    pub balances: Vec<(String, U256)>,
    /// A reading that is not met is reported here whether or not the call would work, and is no error.
    pub condition: Option<Reading>,
    pub requires: Vec<Reading>,
    /// What it is expected to use.
    pub estimate: u64,
    /// The gas limit to send it with; on Bitcoin, its output's virtual bytes.
    pub units: u64,
    /// What it used when it was tried as a row of a token batch.
    pub units_in_a_batch: Option<u64>,
    pub surcharge: u64,
    pub returned: Value,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Asset {
    /// [`NATIVE`], or the token's address in canonical spelling.
    pub id: String,
    pub decimals: u8,
}

#[async_trait]
pub trait Chain: Send + Sync {
    fn info(&self) -> &ChainInfo;

    fn providers(&self) -> &Providers;

    fn follower(&self) -> &Follower;

    /// Asks nothing of any node, so that a known key is answered whatever state the nodes are in. `work_id` is there
    /// when the request has a key.
    fn parse(self: Arc<Self>, request: &Request, work_id: Option<B256>) -> Result<Box<dyn Parsed>, Problem>;

    /// Concurrent calls share round trips.
    async fn simulate(&self, from: &str, action: &Action, depth: Depth) -> Result<Simulated, Problem>;

    /// One result for each action, in order. A chain may try many of them in one call.
    async fn simulate_all(&self, from: &str, actions: &[&Action], depth: Depth) -> Vec<Result<Simulated, Problem>> {
        join_all(actions.iter().map(|action| self.simulate(from, action, depth))).await
    }

    /// What the wallet has to send next before it can send batches of this token. None once it can.
    async fn next_batch_set_up(&self, _wallet: &str, _token: &str) -> Result<Option<Action>, Problem> {
        Err(Problem::invalid("batch", "is not for this chain"))
    }

    /// The wallet's next nonce, in the newest block. None on a chain that has no nonces.
    async fn next_nonce(&self, _wallet: &str) -> Result<Option<u64>, Problem> {
        Ok(None)
    }

    /// An outcome of this wallet, in this block, is being reported. Its caller's next request may build on it.
    fn note_outcome(&self, _wallet: &str, _height: u64) {}

    /// The going prices.
    async fn market(&self) -> Result<Market, Problem>;

    /// The wallet's balance of the token at this canonical address, from a reading no older than `max_age`.
    async fn token_balance(&self, _wallet: &str, _token: &str, _max_age: Duration) -> Result<U256, Problem> {
        Err(Problem::invalid("token", "is not on this chain"))
    }

    /// Compares a named token with the chain. `Invalid` means that the providers agree that it is no token.
    async fn check_token(&self, _token: &NamedToken) -> Result<(), Problem> {
        Ok(())
    }

    /// The wallet's transactions that a provider shows in its pool, lowest nonce first.
    async fn pooled(&self, _wallet: &str) -> Vec<OutsideTx> {
        Vec::new()
    }

    /// `native`, or a token's name or address, as an operator wrote it.
    async fn asset(&self, text: &str) -> Result<Asset, Problem>;

    /// The spelling that [`Action::to`] has, if the text is an address of this chain.
    fn canonical_address(&self, text: &str) -> Option<String>;

    /// The spelling that people are shown.
    fn display_address(&self, canonical: &str) -> String;

    /// The signature and arguments of the action's call, if they account for every byte of its calldata.
    fn decode_call(&self, _action: &Action) -> Option<(String, Vec<Value>)> {
        None
    }

    /// Reads `ADDRESS[:FUNCTION]`.
    fn contract_rule(&self, text: &str) -> Result<ContractRule, Problem>;

    /// The entries of the ABI that the configuration has for this canonical address.
    fn registered_abi(&self, _address: &str) -> Option<Vec<Value>> {
        None
    }

    /// For an audit of the wallet at this address. With `relayed`, its slots are a relay's.
    fn audit_reader(self: Arc<Self>, address: &str, relayed: bool) -> Result<Box<dyn AuditReader>, Problem>;

    fn display_hash(&self, hash: TxId) -> String {
        format!("{}{hash:x}", self.info().hash_prefix)
    }
}

/// One wallet on one chain.
#[async_trait]
pub trait Wallet: Send + Sync {
    /// As in [`LaneId::address`](sendonce_core::LaneId). For a range of addresses, the first.
    fn address(&self) -> String;

    fn slot_kind(&self) -> SlotKind;

    /// Asks its signer or relay for something that can move nothing. The error says what went wrong.
    async fn try_signer(&self) -> Result<(), String> {
        Ok(())
    }

    /// The providers that it sends through, if they are not its chain's.
    fn private_providers(&self) -> Option<&Providers> {
        None
    }

    /// Its coins as a node shows them now, read on from the checkpoints in its journal.
    async fn coins(&self, _checkpoints: &[Checkpoint]) -> Result<wire::CoinList, Problem> {
        Err(Problem::invalid("name", "is a wallet with no coins: only those on Bitcoin have them"))
    }

    /// Begins one run of the lane from the checkpoints in its journal. An account whose commit failed is thrown away
    /// with its lane, so it may keep in memory whatever it has put in an [`Observation`].
    fn open(&self, checkpoints: &[Checkpoint]) -> Result<Arc<dyn Account>, String>;
}

/// Carries out a lane's effects. Each call ends in bounded time. Calls of different kinds, and queries on different
/// topics, run at once. Two of one kind or topic do not, but for `relay`.
#[async_trait]
pub trait Account: Send + Sync {
    /// Whatever was learnt, in the order in which the lane is to take it. Empty if no provider gave a usable answer.
    async fn ask(&self, query: Query) -> Vec<Observation>;

    /// One result for each draft, in order.
    async fn sign(&self, drafts: Vec<Draft>) -> Vec<Result<Signed, String>>;

    /// One `Answers` for each provider that this wallet sends through.
    async fn broadcast(&self, transactions: Vec<Journaled>) -> Vec<Answers>;

    /// One round of a few seconds, from the history scan's progress on. None if it came nowhere, and should be tried
    /// again.
    async fn history_scan(&self, history_scan: HistoryScan) -> Option<HistoryScanRound>;

    /// Only a wallet whose slots are [`SlotKind::Relay`] is asked.
    async fn relay(&self, _call: RelayCall) -> RelayAnswer {
        RelayAnswer::Unknown
    }
}
