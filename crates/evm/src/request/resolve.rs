//! What a parsed request means, and the action or the reading that it comes to.

use alloy_primitives::{Address, Bytes, U256};
use async_trait::async_trait;
use sendonce_chain::{Parsed, Problem, Work};
use sendonce_core::intent::{Digest, TokenMovement, digest};
use sendonce_core::{Action, Decimal};

use super::call::Encoded;
use super::condition::ViewCondition;
use super::contracts::{TokenFacts, short_symbol};
use super::deployment::Deployment;
use super::fields::{contract_field, function_field};
use super::parse::{Effect, Plan, TokenConfig};
use super::permit2::Permit2Call;
use super::simulate::read_condition;
use super::token::{TokenCall, transfer_data};
use super::transaction::{Trial, outcome};
use super::{canonical, revert};
use crate::abi::{self, Item, MAX_RETURN_BYTES};

#[async_trait]
impl Parsed for Plan {
    fn meaning(&self) -> Option<Digest> {
        if self.view().is_some() {
            return None;
        }
        let effect = match &self.effect {
            Effect::Coin { to, value } => digest(&[to.as_slice(), &value.to_be_bytes::<32>()]),
            Effect::Call { call, value } => digest(&[call.to.as_slice(), &value.to_be_bytes::<32>(), &call.data]),
            Effect::Deploy(Deployment { code, value, .. }) => digest(&[&[], &value.to_be_bytes::<32>(), code]),
            // For a token that states no decimals, the request's decide how much is paid.
            Effect::Token { token, to, amount, config } => {
                digest(&[token.as_slice(), to.as_slice(), amount.to_string().as_bytes(), config.decimals.as_slice()])
            }
        };
        let detail = &self.detail;
        let mut requires: Vec<_> = detail.requires.iter().map(|check| check.meaning().0).collect();
        requires.sort_unstable();
        requires.dedup();
        let events = detail.events.iter().flat_map(|event| event.address.into_iter().chain(event.topic));
        Some(digest(&[
            self.chain.network.info.identity.as_bytes(),
            effect.as_slice(),
            detail.condition.as_ref().map(ViewCondition::meaning).unwrap_or_default().as_slice(),
            requires.as_flattened(),
            &events.collect::<Vec<_>>(),
            detail.safe.unwrap_or_default().as_slice(),
            self.guard.unwrap_or_default().as_slice(),
        ]))
    }

    async fn resolve(self: Box<Self>, from: &str) -> Result<Work, Problem> {
        let from = self.chain.address("wallet", from)?;
        self.check_for_new_work()?;
        self.chain.network.contracts.require_code(&self.contracts()).await?;
        if let Some((call, function)) = self.view() {
            return self.read(from, call, function).await;
        }
        let action = match &self.effect {
            Effect::Coin { to, value } => Action { to: canonical(*to), value: *value, ..Action::default() },
            Effect::Token { token, to, amount, config } => token_payment(
                *token,
                self.chain.network.contracts.token("tokenAddress", *token).await?,
                *to,
                amount,
                config,
            )?,
            Effect::Call { call, value } => Action {
                to: canonical(call.to),
                value: *value,
                data: call.data.clone(),
                token: self.movement(from, call).await?.map(Box::new),
                function: call.function.as_ref().map(|function| function.signature.clone()),
                ..Action::default()
            },
            Effect::Deploy(Deployment { code, value, constructor, .. }) => {
                Action { value: *value, data: code.clone(), function: constructor.clone(), ..Action::default() }
            }
        };
        let Self { route, detail, tip, guard, .. } = *self;
        let (conditional, requires) = (detail.condition.is_some(), !detail.requires.is_empty());
        Ok(Work::Write(Box::new(Action { route, tip, guard, conditional, requires, detail: detail.store(), ..action })))
    }
}

impl Plan {
    fn view(&self) -> Option<(&Encoded, &Item)> {
        let Effect::Call { call, .. } = &self.effect else { return None };
        Some((call, call.function.as_deref().filter(|function| function.is_view)?))
    }

    /// Not in `parse`: a known key must be answered even after the settings or the rules have changed.
    fn check_for_new_work(&self) -> Result<(), Problem> {
        let info = &self.chain.network.info;
        self.tip.map(|tip| info.check_price("priorityFeeGwei", tip, info.fee_cap)).transpose()?;
        if matches!(self.effect, Effect::Token { token, to, .. } if token == to) {
            let message = "is the token's own contract, from which nothing can be recovered";
            return Err(Problem::invalid("recipientAddress", message));
        }
        Ok(())
    }

    /// The addresses that must have code, by the fields that name them.
    fn contracts(&self) -> Vec<(String, Address)> {
        let mut contracts = Vec::new();
        contracts.extend(self.detail.condition.as_ref().map(|check| ("contractAddress".into(), check.to)));
        if let Effect::Call { call, .. } = &self.effect {
            contracts.push((contract_field(self.route).into(), call.to));
        }
        let requires = self.detail.requires.iter().enumerate();
        contracts.extend(requires.map(|(index, check)| (format!("requires[{index}].contractAddress"), check.to)));
        contracts.extend(self.detail.safe.map(|safe| ("safe".into(), safe)));
        contracts
    }

    async fn read(&self, from: Address, call: &Encoded, function: &Item) -> Result<Work, Problem> {
        let trial = Trial::view(call.to, call.data.clone()).by(from);
        let check = self.detail.condition.as_ref();
        let calls = [trial.call()].into_iter().chain(check.map(|check| check.trial(from).call()));
        let replies = self.chain.network.coalescer.ask(calls.collect()).await;
        let condition = check.map(|check| read_condition(check, &self.detail, outcome(&replies, 1)?)).transpose()?;
        if condition.as_ref().is_some_and(|reading| !reading.met) {
            return Ok(Work::Read { result: None, condition });
        }
        let field = function_field(self.route);
        let returned: Bytes = outcome(&replies, 0)?.map_err(|failed| revert::refusal(field, &self.detail, &failed))?;
        let result = abi::decode_result(&function.outputs, &returned).ok_or_else(|| {
            let size = returned.len();
            let limits = format!("{MAX_RETURN_BYTES} bytes and {} values", abi::MAX_DECODED_VALUES);
            Problem::invalid(
                field,
                format!("returned {size} bytes that do not fit its ABI, or pass the limits of {limits}"),
            )
        })?;
        Ok(Work::Read { result: Some(result), condition })
    }

    async fn movement(&self, wallet: Address, call: &Encoded) -> Result<Option<TokenMovement>, Problem> {
        let field = contract_field(self.route);
        if let Some(moved) = Permit2Call::decode(&call.data).map_err(|why| Problem::invalid(field, why))? {
            let TokenFacts { decimals, symbol, .. } = self.chain.network.contracts.token(field, moved.token).await?;
            let (address, recipient) = (Some(canonical(moved.token)), canonical(moved.recipient));
            return Ok(Some(TokenMovement {
                address,
                recipient,
                amount: moved.amount,
                from_wallet: false,
                decimals,
                symbol,
            }));
        }
        let Some(moved) = TokenCall::decode(&call.data).map_err(|why| Problem::invalid(field, why))? else {
            return Ok(None);
        };
        let TokenFacts { decimals, symbol, is_nft } = self.chain.network.contracts.token(field, call.to).await?;
        // An NFT's id is no amount. It counts as one, as it does in `balanceOf`.
        let (amount, decimals) =
            if is_nft && moved.is_shared_with_erc721() { (U256::ONE, Some(0)) } else { (moved.amount, decimals) };
        let from_wallet = !moved.is_approval() && moved.owner(wallet) == wallet;
        Ok(Some(TokenMovement {
            address: None,
            recipient: canonical(moved.recipient),
            amount,
            from_wallet,
            decimals,
            symbol,
        }))
    }
}

fn token_payment(
    token: Address,
    facts: TokenFacts,
    to: Address,
    amount: &Decimal,
    config: &TokenConfig,
) -> Result<Action, Problem> {
    let decimals = match (facts.decimals, config.decimals) {
        _ if facts.is_nft => Err(Problem::invalid("tokenAddress", "is an NFT: move it with a contract call")),
        (Some(stated), Some(given)) if stated != given => {
            Err(Problem::invalid("tokenConfig", format!("gives {given} decimals, but the token has {stated}")))
        }
        (Some(decimals), _) | (None, Some(decimals)) => Ok(decimals),
        (None, None) => {
            Err(Problem::invalid("tokenAddress", "states no decimals. If it is a token, give them in tokenConfig"))
        }
    }?;
    let amount = amount.to_units(decimals).map_err(|why| Problem::invalid("amount", why))?;
    let symbol = facts.symbol.or_else(|| short_symbol(config.symbol.as_deref()?));
    let movement = TokenMovement {
        address: None,
        recipient: canonical(to),
        amount,
        from_wallet: true,
        decimals: Some(decimals),
        symbol,
    };
    Ok(Action {
        to: canonical(token),
        data: transfer_data(to, amount),
        token: Some(Box::new(movement)),
        ..Action::default()
    })
}
