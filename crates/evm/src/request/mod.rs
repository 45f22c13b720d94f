//! From a request to an [`Action`], its simulation, and the verdict on its receipt.

mod ample_run;
mod call;
mod condition;
mod contracts;
mod deployment;
mod detail;
mod fields;
mod gas;
mod l1_fee;
mod operator_fee;
mod parse;
mod permit2;
mod resolve;
mod revert;
mod rule;
mod safe;
mod simulate;
mod together;
mod token;
mod transaction;
mod verify;

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{Address, B256, U64, U256};
use async_trait::async_trait;
pub(crate) use contracts::{Contracts, TokenFacts};
pub(crate) use detail::Detail;
pub use revert::revert_reason;
use sendonce_chain::rpc::{Call, Providers};
use sendonce_chain::{
    Asset, AuditReader, Chain, ChainInfo, Depth, Follower, NamedToken, Parsed, Problem, Request, SettingsError,
    Simulated,
};
use sendonce_core::policy::ContractRule;
use sendonce_core::port::{Market, OutsideTx};
use sendonce_core::{Action, NATIVE};
pub(crate) use token::{Logged, TokenCall, Verb, transfer_data};
pub(crate) use transaction::{Trial, destination, number_at};
pub use verify::verify;
pub(crate) use verify::{WorkDone, verify_deployment, verify_rows};

use self::l1_fee::L1Fees;
use self::operator_fee::OperatorFees;
use crate::abi::{self, Abi, Item, Sort};
use crate::node::decode_at;
use crate::{Network, tokens};

/// One EVM chain, as requests see it.
pub struct EvmChain {
    network: Arc<Network>,
    registered: BTreeMap<Address, Arc<Abi>>,
    l1_fees: L1Fees,
    operator_fees: OperatorFees,
}

impl EvmChain {
    /// Does no I/O. Fails if a registered ABI cannot be read.
    pub fn new(network: Arc<Network>) -> Result<Arc<Self>, SettingsError> {
        let parse = |(address, json): (&Address, &String)| match Abi::parse(json) {
            Ok(abi) => Ok((*address, Arc::new(abi))),
            Err(why) => Err(SettingsError::new("abis", format!("the ABI of {address}: {why}"))),
        };
        let registered = network.abis.iter().map(parse).collect::<Result<_, _>>()?;
        Ok(Arc::new(Self { l1_fees: L1Fees::default(), operator_fees: OperatorFees::default(), registered, network }))
    }

    fn address(&self, field: &str, text: &str) -> Result<Address, Problem> {
        abi::address(text, self.network.chain_id).map_err(|why| Problem::invalid(field, why))
    }

    /// An address, or a token's name. The error reads well after the name of a field.
    fn contract(&self, text: &str) -> Result<Address, String> {
        let info = self.info();
        match info.token_named(text) {
            Some(token) => abi::address(&token.address, self.network.chain_id),
            None if tokens::looks_like_address(text) => abi::address(text, self.network.chain_id),
            None => {
                let names: Vec<&str> = info.tokens.iter().map(|token| token.name.as_str()).collect();
                let known = if names.is_empty() { "none".into() } else { names.join(", ") };
                Err(format!(
                    "must be an address, or a token's name in the configuration of {}, which has {known}",
                    info.listing.id
                ))
            }
        }
    }
}

#[async_trait]
impl Chain for EvmChain {
    fn info(&self) -> &ChainInfo {
        &self.network.info
    }

    fn providers(&self) -> &Providers {
        &self.network.providers
    }

    fn follower(&self) -> &Follower {
        &self.network.follower
    }

    fn parse(self: Arc<Self>, request: &Request, work_id: Option<B256>) -> Result<Box<dyn Parsed>, Problem> {
        Ok(Box::new(parse::parse(self, request, work_id)?))
    }

    async fn simulate(&self, from: &str, action: &Action, depth: Depth) -> Result<Simulated, Problem> {
        simulate::simulate(self, from, action, depth).await
    }

    async fn simulate_all(&self, from: &str, actions: &[&Action], depth: Depth) -> Vec<Result<Simulated, Problem>> {
        together::simulate(self, from, actions, depth).await
    }

    async fn next_batch_set_up(&self, wallet: &str, token: &str) -> Result<Option<Action>, Problem> {
        self.network.next_batch_set_up(self.address("wallet", wallet)?, self.address("token", token)?).await
    }

    async fn next_nonce(&self, wallet: &str) -> Result<Option<u64>, Problem> {
        let call = Call::new("eth_getTransactionCount", (self.address("wallet", wallet)?, "latest"));
        let nonce: U64 = decode_at(&self.network.coalescer.ask(vec![call]).await, 0).map_err(unavailable)?;
        Ok(Some(nonce.to()))
    }

    fn note_outcome(&self, wallet: &str, height: u64) {
        self.network.outcomes.note(wallet, height);
    }

    async fn market(&self) -> Result<Market, Problem> {
        Ok(self.network.fees.current().await.map_err(unavailable)?.1)
    }

    async fn token_balance(&self, wallet: &str, token: &str, max_age: Duration) -> Result<U256, Problem> {
        let (wallet, token) = (self.address("wallet", wallet)?, self.address("token", token)?);
        let units = self.network.balances.of(wallet, Some(token), max_age).await.map_err(unavailable)?;
        units.ok_or_else(|| Problem::invalid("token", "does not answer balanceOf"))
    }

    async fn check_token(&self, token: &NamedToken) -> Result<(), Problem> {
        self.network.check_token(token, self.address(&token.name, &token.address)?).await
    }

    async fn pooled(&self, wallet: &str) -> Vec<OutsideTx> {
        let Ok(wallet) = wallet.parse() else { return Vec::new() };
        crate::account::pooled(self.network.clone(), wallet).await
    }

    /// A token without decimals is counted in base units, and an NFT by the piece.
    async fn asset(&self, text: &str) -> Result<Asset, Problem> {
        if self.info().is_coin(text) {
            return Ok(Asset { id: NATIVE.into(), decimals: self.info().decimals });
        }
        let token =
            self.contract(text).map_err(|why| Problem::invalid("asset", format!("is not \"{NATIVE}\", so {why}")))?;
        Ok(Asset {
            id: canonical(token),
            decimals: self.network.contracts.token("asset", token).await?.decimals.unwrap_or(0),
        })
    }

    fn canonical_address(&self, text: &str) -> Option<String> {
        abi::address(text, self.network.chain_id).ok().map(canonical)
    }

    fn display_address(&self, canonical: &str) -> String {
        canonical.parse::<Address>().map_or_else(|_| canonical.into(), |address| address.to_string())
    }

    fn decode_call(&self, action: &Action) -> Option<(String, Vec<serde_json::Value>)> {
        // The operator's ABI comes before the asker's word on what the selector means.
        let mut trusted = self.registered.get(&action.to.parse::<Address>().ok()?).into_iter().chain([&*abi::TOKEN]);
        let function = match trusted.find_map(|abi| abi.by_selector(Sort::Function, &action.data)) {
            Some(function) => function.clone(),
            None => Arc::new(Item::parse(Sort::Function, action.function.as_deref()?).ok()?),
        };
        let arguments = abi::decode(&function.inputs, action.data.get(4..)?)?;
        let encoded =
            abi::encode_call(&function, &serde_json::to_string(&arguments).ok()?, None, self.network.chain_id);
        (encoded.ok()?.bytes == action.data).then(|| (function.signature.clone(), arguments))
    }

    fn contract_rule(&self, text: &str) -> Result<ContractRule, Problem> {
        rule::parse(self, text)
    }

    fn registered_abi(&self, address: &str) -> Option<Vec<serde_json::Value>> {
        serde_json::from_str(self.network.abis.get(&address.parse::<Address>().ok()?)?).ok()
    }

    fn audit_reader(self: Arc<Self>, wallet: &str, relayed: bool) -> Result<Box<dyn AuditReader>, Problem> {
        Ok(crate::account::audit_reader(self.network.clone(), self.address("wallet", wallet)?, relayed))
    }
}

fn canonical(address: Address) -> String {
    format!("{address:#x}")
}

fn unavailable(error: impl std::fmt::Display) -> Problem {
    Problem::Unavailable(format!("the chain could not be asked: {error}"))
}
