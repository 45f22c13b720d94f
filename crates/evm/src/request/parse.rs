//! Checks all of a request that can be checked without a node.

use std::sync::Arc;

use alloy_primitives::{Address, B256, U256};
use sendonce_chain::{Problem, Request};
use sendonce_client::wire::{
    CheckAndExecuteRequest, ContractCallRequest, EmbeddedJson, ExpectedEvent, Literal, Requirement, TransferRequest,
};
use sendonce_core::Decimal;
use sendonce_core::intent::Route;
use serde::Deserialize;

use super::call::{Encoded, Fields, find_event, text};
use super::condition::ViewCondition;
use super::deployment::{self, Deployment};
use super::detail::{Detail, Expected};
use super::fields::units;
use super::token::TokenCall;
use super::{EvmChain, gas};
use crate::abi::{self, Abi, Item, Sort, WORK_ID, excerpt};

const MAX_REQUIRES: usize = 8;
const MAX_EXPECTED_EVENTS: usize = 16;
const MAX_ERROR_ABIS: usize = 4;
const MAX_ERROR_ABI_BYTES: usize = 16 << 10;
/// A dry run needs no key, so it tries the guard with an id that no work has.
const DRY_RUN_WORK_ID: B256 = B256::repeat_byte(0xd7);

pub struct Plan {
    pub chain: Arc<EvmChain>,
    pub route: Route,
    pub effect: Effect,
    pub detail: Detail,
    pub tip: Option<u64>,
    pub guard: Option<B256>,
}

pub enum Effect {
    Coin { to: Address, value: U256 },
    Token { token: Address, to: Address, amount: Decimal, config: TokenConfig },
    Call { call: Encoded, value: U256 },
    Deploy(Deployment),
}

#[derive(Default)]
pub struct TokenConfig {
    pub decimals: Option<u8>,
    pub symbol: Option<String>,
}

pub fn parse(chain: Arc<EvmChain>, request: &Request, work_id: Option<B256>) -> Result<Plan, Problem> {
    let shared = request.shared();
    let guard = match work_id.or(shared.simulate.then_some(DRY_RUN_WORK_ID)) {
        None if shared.guard => {
            return Err(Problem::invalid("guard", "needs an Idempotency-Key, which the work id comes from"));
        }
        work_id => work_id.filter(|_| shared.guard),
    };
    let mut detail = Detail {
        requires: requires(&chain, shared.requires, guard)?,
        safe: shared.safe.map(|safe| chain.address("safe", safe)).transpose()?,
        gas_millionths: gas::multiplier("gasLimitMultiplier", shared.gas_limit_multiplier)?,
        ..Detail::default()
    };
    let (route, effect) = match request {
        Request::Transfer(request) => (Route::Transfer, transfer(&chain, request)?),
        Request::ContractCall(request) => (Route::ContractCall, contract_call(&chain, request, guard)?),
        Request::CheckAndExecute(request) => {
            (Route::CheckAndExecute, conditional(&chain, request, guard, &mut detail)?)
        }
        Request::Deploy(request) => (Route::Deploy, Effect::Deploy(deployment::parse(&chain, request)?)),
    };
    let (to, call) = match &effect {
        Effect::Coin { to, .. } | Effect::Token { token: to, .. } => (*to, None),
        Effect::Call { call, .. } => (call.to, Some(call)),
        Effect::Deploy(_) => (Address::ZERO, None),
    };
    if guard.is_some() && !call.is_some_and(|call| call.uses_work_id) {
        return Err(Problem::invalid("guard", format!("needs a contract call with \"{WORK_ID}\" among its arguments")));
    }
    let abis = match &effect {
        Effect::Call { call, .. } => call.abis.clone(),
        Effect::Deploy(deployment) => deployment.abi.iter().cloned().collect(),
        Effect::Coin { .. } | Effect::Token { .. } => chain.registered.get(&to).cloned().into_iter().collect(),
    };
    let expected = expected_events(&chain, shared.expect_events, to, &abis)?;
    let error_abis = error_abis(shared.error_abis)?;
    // A plain transfer keeps nothing, whatever is registered for its token.
    let own = if route == Route::Transfer { &[] } else { &abis[..] };
    let function = call.and_then(|call| call.function.as_ref()).filter(|function| !function.outputs.is_empty());
    let errors = own.iter().chain(&error_abis).flat_map(|abi| abi.all(Sort::Error));
    let events = own.iter().flat_map(|abi| abi.all(Sort::Event));
    detail.keep(function.into_iter().chain(expected.iter().map(|(_, event)| event)).chain(errors).chain(events));
    let expect = |(address, event): &(Address, Arc<Item>)| Expected {
        address: *address,
        topic: event.hash,
        event: event.signature.clone(),
    };
    detail.events = expected.iter().map(expect).collect();
    detail.events.sort();
    detail.events.dedup();
    let tip = shared.priority_fee_gwei.map(|gwei| units("priorityFeeGwei", gwei, chain.network.info.price_decimals));
    let tip = tip.transpose()?.map(|wei| wei.saturating_to());
    if tip == Some(0) {
        // No settings allow this one. Any other is checked only for new work.
        chain.network.info.check_price("priorityFeeGwei", 0, chain.network.info.fee_cap)?;
    }
    Ok(Plan { chain, route, effect, detail, tip, guard })
}

fn transfer(chain: &EvmChain, request: &TransferRequest) -> Result<Effect, Problem> {
    if request.fee_rate.is_some() {
        return Err(Problem::invalid("feeRate", "is for Bitcoin only: on this chain, name a tip as priorityFeeGwei"));
    }
    let to = chain.address("recipientAddress", &request.recipient_address)?;
    if to.is_zero() {
        return Err(Problem::invalid("recipientAddress", "is the zero address, from which nothing can be recovered"));
    }
    let amount = Decimal::parse(request.amount.as_str()).map_err(|why| Problem::invalid("amount", why))?;
    if amount.is_zero() {
        return Err(Problem::invalid("amount", "must be above zero"));
    }
    match (token(chain, request)?, text(request.token_config.as_ref())) {
        (Some(token), config) => {
            let config = config.map(token_config).transpose()?.unwrap_or_default();
            Ok(Effect::Token { token, to, amount, config })
        }
        (None, Some(_)) => {
            Err(Problem::invalid("tokenAddress", "is needed with tokenConfig; without it, coin would be paid"))
        }
        (None, None) => {
            Ok(Effect::Coin { to, value: units("amount", request.amount.as_str(), chain.network.info.decimals)? })
        }
    }
}

/// None for the coin.
fn token(chain: &EvmChain, request: &TransferRequest) -> Result<Option<Address>, Problem> {
    let read = |field: &str, text: &str| chain.contract(text).map_err(|why| Problem::invalid(field, why));
    let by_address = request.token_address.as_deref().map(|text| read("tokenAddress", text)).transpose()?;
    let Some(name) = request.token.as_deref() else { return Ok(by_address) };
    let by_name = (!chain.network.info.is_coin(name)).then(|| read("token", name)).transpose()?;
    if by_address.is_some() && by_address != by_name {
        return Err(Problem::invalid("token", "names another asset than tokenAddress does: give one of them"));
    }
    Ok(by_name)
}

fn token_config(json: &str) -> Result<TokenConfig, Problem> {
    #[derive(Deserialize)]
    #[serde(deny_unknown_fields)]
    struct Written {
        decimals: Option<Literal>,
        symbol: Option<String>,
    }
    let read = serde_json::from_str(json).ok().and_then(|Written { decimals, symbol }| {
        Some(TokenConfig { decimals: decimals.map(|decimals| decimals.as_str().parse()).transpose().ok()?, symbol })
    });
    let message = r#"may hold only decimals (0 to 255) and symbol, such as {"decimals":6,"symbol":"USDC"}"#;
    read.ok_or_else(|| Problem::invalid("tokenConfig", message))
}

fn contract_call(chain: &EvmChain, request: &ContractCallRequest, work_id: Option<B256>) -> Result<Effect, Problem> {
    let name = match (request.function_name.as_deref(), request.abi_function.as_deref()) {
        (Some(name), Some(alias)) if name.trim() != alias.trim() => {
            let message = format!("is \"{}\", but functionName is \"{}\": give one", excerpt(alias), excerpt(name));
            return Err(Problem::invalid("abiFunction", message));
        }
        (name, alias) => name.or(alias),
    };
    let (arguments, abi) = (request.function_args.as_ref(), request.abi.as_ref());
    let fields = Fields { prefix: "", contract: &request.contract_address, arguments, abi };
    let call = match (name, &request.data) {
        (Some(name), None) => fields.encode(chain, name, work_id)?,
        (None, Some(data)) if text(arguments).is_none() => fields.raw(chain, data)?,
        (_, Some(_)) => {
            return Err(Problem::invalid("data", "describes the whole call: leave out functionName and functionArgs"));
        }
        (None, None) => {
            return Err(Problem::invalid("functionName", "is required, unless raw calldata is given as `data`"));
        }
    };
    let value = request.value.as_ref().map(|value| units("value", value.as_str(), chain.network.info.decimals));
    let value = value.transpose()?.unwrap_or_default();
    if let Some(function) = call.function.as_ref().filter(|function| function.is_view || function.refuses_coin)
        && !value.is_zero()
    {
        return Err(Problem::invalid("value", format!("must be left out, as {} is not payable", function.name)));
    }
    call_effect(call, value, if name.is_some() { "functionArgs" } else { "data" })
}

fn conditional(
    chain: &EvmChain,
    request: &CheckAndExecuteRequest,
    work_id: Option<B256>,
    detail: &mut Detail,
) -> Result<Effect, Problem> {
    let CheckAndExecuteRequest { contract_address, function_name, function_args, abi, condition, action, .. } = request;
    if action.simulate {
        return Err(Problem::invalid("action.simulate", "belongs at the top level of the request"));
    }
    let fields =
        Fields { prefix: "", contract: contract_address, arguments: function_args.as_ref(), abi: abi.as_ref() };
    detail.condition =
        Some(ViewCondition::new("", fields.encode(chain, function_name, work_id)?, condition, chain.network.chain_id)?);
    let multiplier = action.gas_limit_multiplier.as_ref().map(Literal::as_str);
    detail.gas_millionths = gas::multiplier("action.gasLimitMultiplier", multiplier)?.or(detail.gas_millionths);
    let (arguments, abi) = (action.function_args.as_ref(), action.abi.as_ref());
    let fields = Fields { prefix: "action.", contract: &action.contract_address, arguments, abi };
    call_effect(fields.encode(chain, &action.function_name, work_id)?, U256::ZERO, "action.functionArgs")
}

fn call_effect(call: Encoded, value: U256, field: &str) -> Result<Effect, Problem> {
    TokenCall::decode(&call.data).map_err(|why| Problem::invalid(field, why))?;
    Ok(Effect::Call { call, value })
}

fn requires(chain: &EvmChain, list: &[Requirement], work_id: Option<B256>) -> Result<Vec<ViewCondition>, Problem> {
    let check = |(index, requirement): (usize, &Requirement)| {
        let Requirement { contract_address, function_name, function_args, abi, condition } = requirement;
        let prefix = &format!("requires[{index}].");
        let fields =
            Fields { prefix, contract: contract_address, arguments: function_args.as_ref(), abi: abi.as_ref() };
        ViewCondition::new(prefix, fields.encode(chain, function_name, work_id)?, condition, chain.network.chain_id)
    };
    at_most("requires", list, MAX_REQUIRES)?.iter().enumerate().map(check).collect()
}

fn expected_events(
    chain: &EvmChain,
    list: &[ExpectedEvent],
    called: Address,
    abis: &[Arc<Abi>],
) -> Result<Vec<(Address, Arc<Item>)>, Problem> {
    let find = |(index, expected): (usize, &ExpectedEvent)| {
        let field = |name| format!("expectEvents[{index}].{name}");
        let emitter = expected.address.as_ref().map_or(Ok(called), |text| chain.address(&field("address"), text))?;
        let known = abis.iter().chain(chain.registered.get(&emitter)).chain([&*abi::COMMON]);
        let event = find_event(known, expected.event.trim()).map_err(|why| Problem::invalid(field("event"), why))?;
        let unknown = "is in no known ABI: write its signature, such as Paid(address,uint256)";
        Ok((emitter, event.ok_or_else(|| Problem::invalid(field("event"), unknown))?))
    };
    at_most("expectEvents", list, MAX_EXPECTED_EVENTS)?.iter().enumerate().map(find).collect()
}

fn error_abis(list: &[EmbeddedJson]) -> Result<Vec<Arc<Abi>>, Problem> {
    let read = |json: &str| {
        if json.len() > MAX_ERROR_ABI_BYTES {
            return Err(format!("is over the limit of {MAX_ERROR_ABI_BYTES} bytes"));
        }
        let abi = Abi::cached(json)?;
        if abi.all(Sort::Error).next().is_none() {
            return Err("declares no error".into());
        }
        Ok(abi)
    };
    let list = at_most("errorAbis", list, MAX_ERROR_ABIS)?.iter().enumerate();
    list.map(|(index, json)| read(json.as_str()).map_err(|why| Problem::invalid(format!("errorAbis[{index}]"), why)))
        .collect()
}

fn at_most<'a, T>(field: &str, list: &'a [T], limit: usize) -> Result<&'a [T], Problem> {
    if list.len() > limit {
        Err(Problem::invalid(field, format!("is over the limit of {limit} entries")))
    } else {
        Ok(list)
    }
}
