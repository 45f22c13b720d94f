//! Tries an action against the head of the chain.
//!
//! Only the estimate, and the call where its return value matters, differ between a wallet's payments. Fees and
//! balances are read beside them, once for everybody.

use std::time::Duration;

use alloy_primitives::{Address, Bytes, U64, U256};
use futures_util::future::{join, join3};
use sendonce_chain::rpc::{Call, Coalescer, SharedReply};
use sendonce_chain::{Depth, Problem, Simulated};
use sendonce_client::wire::Simulation;
use sendonce_core::intent::{Reading, Route, TokenMovement};
use sendonce_core::{Action, Decimal, Funds, NATIVE, fees};
use serde_json::Value;
use tokio::time::sleep;

use super::condition::ViewCondition;
use super::detail::Detail;
use super::fields::{contract_field, function_field};
use super::l1_fee::NO_ORACLE;
use super::operator_fee::OperatorFee;
use super::revert::{self, WOULD_REVERT, fails, refuse};
use super::token::TokenCall;
use super::transaction::{Failed, Trial, number_at, outcome, rehearsal};
use super::{EvmChain, ample_run, gas, safe, unavailable};
use crate::Network;
use crate::abi::{self, Sort};
use crate::node::decode_at;

/// So many sends in a second are a stream.
const BUSY_SENDS: usize = 16;
/// The rest before a provider that lacks the wallet's last outcome is asked again.
const CATCH_UP: Duration = Duration::from_millis(250);

pub async fn simulate(chain: &EvmChain, wallet: &str, action: &Action, depth: Depth) -> Result<Simulated, Problem> {
    let (network, from) = (chain.network.as_ref(), chain.address("wallet", wallet)?);
    let detail = Detail::of(action).map_err(Problem::Unavailable)?;
    let trial = Trial::of(action, from).map_err(|why| Problem::invalid("to", why))?;
    let run = Run { network, chain, wallet, from, action, detail, trial, depth };
    if matches!(depth, Depth::Requires { .. }) { run.requires_only().await } else { run.whole().await }
}

struct Run<'a> {
    network: &'a Network,
    chain: &'a EvmChain,
    wallet: &'a str,
    from: Address,
    action: &'a Action,
    detail: Detail,
    trial: Trial,
    depth: Depth,
}

/// The calls of one round trip. Each one added is known by its position.
struct Batch(Vec<Call>);

impl Batch {
    fn add(&mut self, call: Call) -> usize {
        self.0.push(call);
        self.0.len() - 1
    }

    fn add_checks(&mut self, checks: &[ViewCondition], from: Address) -> Vec<usize> {
        checks.iter().map(|check| self.add(check.trial(from).call())).collect()
    }
}

impl Run<'_> {
    /// The block that the provider must have, for work that has been accepted.
    fn not_before(&self) -> Option<u64> {
        match self.depth {
            Depth::Repeat { not_before } | Depth::Requires { not_before } => Some(not_before),
            Depth::Decide | Depth::DryRun | Depth::Deferred => None,
        }
    }

    fn coalescer(&self) -> &Coalescer {
        if self.not_before().is_some() { &self.network.work_coalescer } else { &self.network.coalescer }
    }

    fn read_block(&self, replies: &[SharedReply], index: usize) -> Result<u64, Problem> {
        let block = decode_at::<U64>(replies, index).map_err(unavailable)?.to();
        if Some(block) < self.not_before() { Err(unavailable("the provider is behind")) } else { Ok(block) }
    }

    async fn requires_only(&self) -> Result<Simulated, Problem> {
        let mut batch = Batch(vec![Call::new("eth_blockNumber", ())]);
        let requires = batch.add_checks(&self.detail.requires, self.from);
        let replies = self.coalescer().ask(batch.0).await;
        let block = self.read_block(&replies, 0)?;
        Ok(Simulated { block, requires: self.read_requires(&replies, &requires)?, ..Simulated::default() })
    }

    async fn whole(&self) -> Result<Simulated, Problem> {
        let Self { network, from, action, ref detail, ref trial, depth, .. } = *self;
        if depth == Depth::Deferred {
            let units = gas::allowance(action, network.max_gas);
            return Ok(Simulated { estimate: units, units, ..self.shared_facts().await?.0 });
        }
        let mut batch = Batch(Vec::new());
        // A reading is tied to its block, so that the lane knows when it may have changed.
        let is_tied = self.not_before().is_some() || action.conditional || action.requires;
        let block = is_tied.then(|| batch.add(Call::new("eth_blockNumber", ())));
        let condition = detail.condition.as_ref().map(|check| (check, batch.add(check.trial(from).call())));
        let requires = batch.add_checks(&detail.requires, from);
        let estimate = batch.add(trial.estimate());
        let needs_return_value = depth == Depth::DryRun || self.reports_failure() || action.is_deployment();
        let call = needs_return_value.then(|| batch.add(trial.call()));
        let own = join(self.ask_after_last_outcome(batch.0), self.gas_used_with_plenty());
        // Under a rate limit a request may wait long for its turn, and the balance should be from after that wait.
        let ((replies, ample_use), shared) = match network.providers.is_backlogged() {
            true => (own.await, self.shared_facts().await),
            false => join(own, self.shared_facts()).await,
        };
        let (mut simulated, operator_fee) = shared?;
        if let Some(index) = block {
            let stated = self.read_block(&replies, index)?;
            // The block is journaled, so among several providers it is no higher than they agreed on for the fees.
            simulated.block =
                if network.follower.has_several_providers() { stated.min(simulated.block) } else { stated };
        }
        if let Some((check, index)) = condition {
            simulated.condition = Some(read_condition(check, detail, outcome(&replies, index)?)?);
        }
        simulated.requires = self.read_requires(&replies, &requires)?;
        if simulated.condition.iter().chain(&simulated.requires).any(|reading| !reading.met) {
            return Ok(simulated);
        }
        let judged = self.judge(&replies, estimate, call, ample_use).await;
        let units = judged.as_ref().ok().map(|(_, units, _)| *units);
        simulated.surcharge = simulated.surcharge.saturating_add(operator_fee.of(units.unwrap_or(0)));
        let funds = self.funds_for(&mut simulated, units).await?;
        if funds.left_for_fee(action).is_none() {
            return Err(self.short_of_coin(funds.get(NATIVE).unwrap_or_default()));
        }
        match (judged, self.spent_token().zip(funds.shortage(action, U256::ZERO))) {
            (Ok((estimate, units, returned)), _) => Ok(Simulated { estimate, units, returned, ..simulated }),
            (Err(Problem::Fails(failure)), Some((movement, short))) => {
                Err(self.short_of_token(movement, short.held, *failure))
            }
            (Err(problem), _) => Err(problem),
        }
    }

    /// A caller who was told `completed` builds on that, and a load balancer may hand the call to a node that lags.
    async fn ask_after_last_outcome(&self, mut calls: Vec<Call>) -> Vec<SharedReply> {
        let last_outcome = || self.network.outcomes.recent(self.wallet);
        // Under a backlog the call would be taken from a payment, and the wait for a turn lets the nodes catch up.
        if last_outcome().is_none() || self.network.providers.is_backlogged() {
            return self.coalescer().ask(calls).await;
        }
        let head = calls.len();
        calls.push(Call::new("eth_blockNumber", ()));
        loop {
            let replies = self.coalescer().ask(calls.clone()).await;
            if !decode_at::<U64>(&replies, head).is_ok_and(|head| Some(head.to()) < last_outcome()) {
                return replies;
            }
            sleep(CATCH_UP).await;
        }
    }

    /// A plain payment has no inner call, and a Safe's is tried with more and more gas.
    async fn gas_used_with_plenty(&self) -> Option<u64> {
        let data = &self.action.data;
        let is_plain = data.is_empty() || self.action.token.is_some() || safe::is_execution(data);
        if is_plain { None } else { Box::pin(ample_run::gas_used(self.network, self.coalescer(), &self.trial)).await }
    }

    /// The market, the balances and any L1 and operator fees, which other requests may have read a moment ago.
    async fn shared_facts(&self) -> Result<(Simulated, OperatorFee), Problem> {
        let network = self.network;
        // A balance is read for each request, unless that would take calls from a stream of others.
        let is_busy =
            network.providers.is_limited() || network.traffic.sent_within(Duration::from_secs(1)) >= BUSY_SENDS;
        let max_age = if is_busy { network.follower.shelf_life() } else { Duration::ZERO };
        let beside_gas =
            join(self.chain.l1_fees.quote(network, self.action.data.len()), self.chain.operator_fees.quote(network));
        let (fees, balances, (l1_fee, operator_fee)) =
            join3(network.fees.current(), self.balances(max_age), beside_gas).await;
        let (block, market) = fees.map_err(unavailable)?;
        let surcharge = l1_fee.map_err(unavailable)?.ok_or_else(|| match self.not_before() {
            // Work that has been accepted waits for the setting to be put right.
            Some(_) => unavailable(NO_ORACLE),
            None => Problem::invalid("network", NO_ORACLE),
        })?;
        let simulated = Simulated { block, market, balances: balances?, surcharge, ..Simulated::default() };
        Ok((simulated, operator_fee.map_err(unavailable)?))
    }

    async fn balances(&self, max_age: Duration) -> Result<Vec<(String, U256)>, Problem> {
        let of = async |token| self.network.balances.of(self.from, token, max_age).await.map_err(unavailable);
        let token = async {
            if self.spent_token().is_none() {
                return Ok(None);
            }
            let no_token =
                || Problem::invalid(contract_field(self.action.route), "is no token: it does not answer balanceOf");
            Ok::<_, Problem>(Some((self.action.to.clone(), of(self.trial.to).await?.ok_or_else(no_token)?)))
        };
        let (coin, token) = join(of(None), token).await;
        let coin = (NATIVE.to_owned(), coin?.unwrap_or_default());
        Ok(token?.into_iter().chain([coin]).collect())
    }

    /// Nothing is refused on an old balance: it is read again if the call fails, or if the funds come close to short.
    async fn funds_for(&self, simulated: &mut Simulated, units: Option<u64>) -> Result<Funds, Problem> {
        let price = fees::opening(&simulated.market, self.action.tip, self.network.info.fee_cap).max;
        let ample_fee =
            |units| (U256::from(units) * U256::from(price) + U256::from(simulated.surcharge)) * U256::from(2);
        let funds: Funds = simulated.balances.iter().cloned().collect();
        if units.is_some_and(|units| funds.shortage(self.action, ample_fee(units)).is_none()) {
            return Ok(funds);
        }
        simulated.balances = self.balances(Duration::ZERO).await?;
        Ok(simulated.balances.iter().cloned().collect())
    }

    /// The estimate, the gas limit and the return value of a call that works.
    async fn judge(
        &self,
        replies: &[SharedReply],
        estimate: usize,
        call: Option<usize>,
        ample_use: Option<u64>,
    ) -> Result<(u64, u64, Value), Problem> {
        let refusal = |failed| revert::refusal(self.field(), &self.detail, &failed);
        let returned: Bytes = call.map_or(Ok(Bytes::new()), |index| outcome(replies, index)?.map_err(refusal))?;
        let estimate: u64 = outcome::<U64>(replies, estimate)?.map_err(refusal)?.to();
        let max_gas = self.network.max_gas;
        if estimate > max_gas {
            let reason =
                format!("The call needs {estimate} gas, over this chain's limit of {max_gas} for a transaction.");
            return Err(refuse(self.field(), fails("validation", "gas_limit_exceeded", reason)));
        }
        if self.action.is_deployment() && returned.is_empty() {
            let reason = "It would leave no code at the new address. Give the creation code, not the deployed code.";
            return Err(refuse(self.field(), fails("validation", "no_code_deployed", reason.into())));
        }
        if self.reports_failure() && is_false(&returned) {
            self.excuse_false().await?;
        }
        let swallowed = ample_use.filter(|used| *used > estimate);
        let mut estimate = swallowed.map_or(estimate, |used| gas::before_refunds(used).min(max_gas));
        if safe::is_execution(&self.action.data) || self.detail.safe.is_some() {
            estimate = self.gas_for_safe(estimate).await?.unwrap_or(estimate);
        }
        let units = gas::limit(self.action, estimate, self.detail.gas_millionths, max_gas);
        Ok((estimate, units, self.decode_returned(&returned)))
    }

    /// Whether the callee may report a failure by returning false.
    fn reports_failure(&self) -> bool {
        self.action.token.is_some() || safe::is_execution(&self.action.data)
    }

    /// Tether Gold returns false from a transfer that worked. Only the token's own log may overrule that word.
    async fn excuse_false(&self) -> Result<(), Problem> {
        let Ok(Some(moved)) = TokenCall::decode(&self.action.data) else { return self.safe_would_fail() };
        let replies = self.coalescer().ask(vec![self.trial.rehearse()]).await;
        match rehearsal(&replies, 0)?.and_then(|tried| moved.logged(self.trial.to?, self.from, tried.logs()?)) {
            Some(_) => Ok(()),
            None => Err(refuse(
                self.field(),
                fails("revert", WOULD_REVERT, "The token returned false, so nothing would move.".into()),
            )),
        }
    }

    /// A node's estimate can settle where the Safe survives and only its inner call runs out of gas. This finds an
    /// amount with which that call succeeds too. None if the node cannot show what happens behind a module.
    async fn gas_for_safe(&self, estimate: u64) -> Result<Option<u64>, Problem> {
        let (Some(to), data) = (self.trial.to, &self.action.data) else { return Ok(None) };
        let is_direct = safe::is_execution(data);
        let ladder = gas::ladder(estimate, self.network.max_gas);
        let trials = ladder.iter().map(|gas| self.trial.with_gas(*gas));
        let calls = trials.map(|trial| if is_direct { trial.call() } else { trial.rehearse() });
        let replies = self.coalescer().ask(calls.collect()).await;
        for (index, gas) in ladder.into_iter().enumerate() {
            let works = if is_direct {
                outcome::<Bytes>(&replies, index)?.is_ok_and(|returned| !is_false(&returned))
            } else {
                let Some(tried) = rehearsal(&replies, index)? else { return Ok(None) };
                tried.logs().is_some_and(|logs| safe::failure(to, data, self.detail.safe, logs).is_none())
            };
            if works {
                return Ok(Some(gas));
            }
        }
        self.safe_would_fail().map(|()| None)
    }

    /// The Safe's own transaction is valid and uses up its nonce, which its owners may mean. So only a dry run fails.
    fn safe_would_fail(&self) -> Result<(), Problem> {
        let failure = fails("revert", "safe_inner_failure", "The Safe's inner call would fail.".into());
        if self.depth == Depth::DryRun { Err(refuse(self.field(), failure)) } else { Ok(()) }
    }

    fn decode_returned(&self, returned: &[u8]) -> Value {
        if returned.is_empty() || self.action.is_deployment() {
            return Value::Null;
        }
        let abis = self.detail.abis();
        let function = abis.iter().find_map(|abi| abi.by_selector(Sort::Function, &self.action.data));
        let decoded = function.and_then(|function| abi::decode_result(&function.outputs, returned));
        decoded.or_else(|| abi::decode_result(&[], returned)).unwrap_or_default()
    }

    /// A permission that cannot be read is not held.
    fn read_requires(&self, replies: &[SharedReply], positions: &[usize]) -> Result<Vec<Reading>, Problem> {
        let read = |(check, index): (&ViewCondition, &usize)| {
            Ok(match outcome::<Bytes>(replies, *index)? {
                Ok(returned) => check.read(&returned).unwrap_or_else(|| check.unmet("no value of its type".into())),
                Err(_) => check.unmet("a revert".into()),
            })
        };
        self.detail.requires.iter().zip(positions).map(read).collect()
    }

    fn spent_token(&self) -> Option<&TokenMovement> {
        self.action.token.as_deref().filter(|movement| movement.from_wallet)
    }

    fn short_of_coin(&self, held: U256) -> Problem {
        let (info, needed) = (&self.network.info, self.action.value);
        let simulation = Simulation {
            balance_wei: Some(held.to_string()),
            required_wei: Some(needed.to_string()),
            shortfall_wei: Some(needed.saturating_sub(held).to_string()),
            native_symbol: Some(info.listing.symbol.clone()),
            ..fails(
                "validation",
                Problem::SHORT_OF_COIN,
                self.shortage(&info.listing.symbol, info.decimals, held, needed),
            )
        };
        refuse(if self.action.route == Route::Transfer { "amount" } else { "value" }, simulation)
    }

    fn short_of_token(&self, movement: &TokenMovement, held: U256, failure: Simulation) -> Problem {
        let (symbol, decimals) = (movement.symbol.as_deref().unwrap_or("of the token"), movement.decimals.unwrap_or(0));
        let shortage = Some(self.shortage(symbol, decimals, held, movement.amount));
        let code = Some(Problem::SHORT_OF_TOKEN.into());
        let field = if self.action.route == Route::Transfer { "amount" } else { self.field() };
        refuse(field, Simulation { code, error: shortage.clone(), remediation: shortage, ..failure })
    }

    fn shortage(&self, symbol: &str, decimals: u8, held: U256, needed: U256) -> String {
        let [held, needed, missing] =
            [held, needed, needed.saturating_sub(held)].map(|units| Decimal::from_units(units, decimals));
        format!(
            "Insufficient balance: {} holds {held} {symbol} and needs {needed}. Fund it with {missing} or more.",
            self.from
        )
    }

    /// The field to blame when the call fails.
    fn field(&self) -> &'static str {
        match self.action.route {
            Route::Transfer if self.action.token.is_some() => "tokenAddress",
            Route::Transfer => "recipientAddress",
            Route::Deploy => "bytecode",
            _ if self.action.function.is_none() => "data",
            route => function_field(route),
        }
    }
}

pub fn read_condition(
    check: &ViewCondition,
    detail: &Detail,
    returned: Result<Bytes, Failed>,
) -> Result<Reading, Problem> {
    let returned = returned.map_err(|failed| revert::refusal("functionName", detail, &failed))?;
    check
        .read(&returned)
        .ok_or_else(|| Problem::invalid("functionName", "returned no value of the type that its ABI declares"))
}

/// Nothing at all is a success, as from USDT.
fn is_false(returned: &[u8]) -> bool {
    number_at(returned, 0).is_some_and(|word| word.is_zero())
}
