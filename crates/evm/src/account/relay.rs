//! Hands work to a KeeperHub-compatible service, and checks what it says against our own providers.

use std::time::Duration;

use alloy_json_abi::{Function, StateMutability};
use alloy_primitives::{Address, U256};
use sendonce_chain::rpc::{Call, Provider, RpcError};
use sendonce_client::wire::{ContractCallRequest, Execution, Literal, TransferRequest};
use sendonce_client::{Client, Prefer, WriteError, WriteReply};
use sendonce_core::intent::Route;
use sendonce_core::port::{RelayAnswer, Verdict};
use sendonce_core::{Action, Decimal, Millis};
use serde_json::Value;

use super::observer::Observer;
use super::receipts::{Found, Open, spend};
use crate::node::{Receipt, Transaction, decode_at};
use crate::request::{Detail, Logged, TokenCall};
use crate::{Network, verify};

/// KeeperHub answers only once it has sent, which can take three minutes. A reply given up on is an unknown outcome.
const HAND_OVER_PATIENCE: Duration = Duration::from_secs(200);
const MAX_REQUEST_ID_BYTES: usize = 255;
const MAX_REFUSAL_CHARS: usize = 400;

#[derive(Clone)]
pub struct Relay {
    /// Its retries are switched off here, whatever it was set to.
    pub client: Client,
    /// How long the service honours an idempotency key. Zero if it is not known to.
    pub key_window: Millis,
    /// The service's name for the chain, to send in place of the chain's id.
    pub network: Option<String>,
}

impl Relay {
    /// One request, whose body follows from the action alone, so that a repeat is the same request.
    pub(super) async fn hand_over(&self, network: &Network, action: &Action, key: &str) -> RelayAnswer {
        let client =
            self.client.clone().without_retries().prefer(Prefer::RespondAsync).allow_silence(HAND_OVER_PATIENCE);
        let name = self.network.as_deref().map(Literal::from);
        let chain_id = name.is_none().then(|| Literal::from(network.chain_id));
        let reply = match transfer(network, action) {
            Some(transfer) => client.send(&TransferRequest { chain_id, network: name, ..transfer }, key).await,
            None => client.send(&ContractCallRequest { chain_id, network: name, ..call(network, action) }, key).await,
        };
        match reply {
            Ok(WriteReply::Accepted(execution)) => status(*execution),
            Ok(WriteReply::Read(_)) => RelayAnswer::NotSent("the relay read the function and sent nothing".into()),
            Err(WriteError::Refused(refusal)) => RelayAnswer::NotSent(one_line(&refusal)),
            Err(error) => {
                tracing::warn!(error = one_line(&error), "the relay did not say whether it took the work");
                RelayAnswer::Unknown
            }
            Ok(WriteReply::ConditionNotMet(_)) => RelayAnswer::Unknown,
        }
    }

    /// Only a relay that takes the key says that it has no such execution.
    pub(super) async fn try_key(&self) -> Result<(), String> {
        match self.client.clone().without_retries().status(&sendonce_core::ExecutionId::nil().to_string()).await {
            Err(error) if !error.is_not_found() => Err(format!("its relay cannot be used: {}", one_line(&error))),
            _ => Ok(()),
        }
    }

    pub(super) async fn poll(&self, request_id: &str) -> RelayAnswer {
        match self.client.clone().without_retries().status(request_id).await {
            Ok(execution) if execution.execution_id == request_id => status(execution),
            _ => RelayAnswer::Unknown,
        }
    }
}

fn one_line(error: &impl ToString) -> String {
    error.to_string().chars().take(MAX_REFUSAL_CHARS).map(|c| if c.is_control() { ' ' } else { c }).collect()
}

fn decimal(units: U256, decimals: u8) -> Literal {
    Decimal::from_units(units, decimals).to_string().into()
}

fn transfer(network: &Network, action: &Action) -> Option<TransferRequest> {
    let (amount, token_address) = match &action.token {
        _ if action.data.is_empty() => (decimal(action.value, network.info.decimals), None),
        Some(token) if action.route == Route::Transfer => {
            (decimal(token.amount, token.decimals?), Some(action.to.clone()))
        }
        _ => return None,
    };
    Some(TransferRequest { recipient_address: action.recipient().into(), amount, token_address, ..Default::default() })
}

/// KeeperHub takes raw calldata only with an ABI that it can decode it by.
fn call(network: &Network, action: &Action) -> ContractCallRequest {
    let pays = !action.value.is_zero();
    let state_mutability = if pays { StateMutability::Payable } else { StateMutability::NonPayable };
    let function = action.function.as_deref().and_then(|signature| Function::parse(signature).ok());
    let abi = function.and_then(|function| serde_json::to_string(&[Function { state_mutability, ..function }]).ok());
    ContractCallRequest {
        contract_address: action.to.clone(),
        data: Some(action.data.to_string()),
        abi: abi.map(Into::into),
        value: pays.then(|| decimal(action.value, network.info.decimals)),
        priority_fee_gwei: action
            .tip
            .filter(|tip| *tip > 0)
            .map(|tip| decimal(U256::from(tip), network.info.price_decimals)),
        ..Default::default()
    }
}

fn status(execution: Execution) -> RelayAnswer {
    if execution.execution_id.len() > MAX_REQUEST_ID_BYTES {
        return RelayAnswer::Unknown;
    }
    let mut hashes = execution.transaction_hash.iter().chain(execution.receipts.iter().map(|receipt| &receipt.hash));
    let hash = hashes.find_map(|hash| hash.parse().ok());
    let ended = matches!(execution.status.as_str(), "completed" | "failed");
    RelayAnswer::Status { request_id: execution.execution_id, hash, ended }
}

/// What one provider shows of the transactions that the relay has named. None if it did not answer.
pub async fn receipts(observer: &Observer, provider: &Provider, open: &Open<'_>) -> Option<Vec<Found>> {
    let slots = open.slots();
    let named: Vec<_> =
        slots.iter().flat_map(|slot| slot.attempts.iter().map(move |(hash, _)| (slot, hash.to_hash()))).collect();
    let methods = ["eth_getTransactionReceipt", "eth_getTransactionByHash"];
    let calls: Vec<_> = named.iter().flat_map(|(_, hash)| methods.map(|method| Call::new(method, [hash]))).collect();
    let replies = provider.batch(&calls).await;
    if replies.iter().any(|reply| reply.as_ref().is_err_and(RpcError::is_no_answer)) {
        return None;
    }
    let found = named.into_iter().zip(replies.chunks(methods.len())).filter_map(|((slot, hash), replies)| {
        let receipt = decode_at::<Receipt>(replies, 0).ok().filter(|receipt| receipt.transaction_hash == hash)?;
        let transaction = decode_at::<Transaction>(replies, 1).ok().filter(|transaction| transaction.hash == hash)?;
        let outcome = judge(&slot.intents.first()?.action, observer.address, &transaction, &receipt);
        Some((slot.position, spend(&receipt, outcome, provider)?))
    });
    Some(found.collect())
}

fn judge(
    action: &Action,
    wallet: Address,
    transaction: &Transaction,
    receipt: &Receipt,
) -> (Verdict, Option<Box<Value>>) {
    let is_the_action = transaction.from == wallet
        && transaction.to.is_some_and(|to| action.to.parse() == Ok(to))
        && (transaction.value, &transaction.input) == (action.value, &action.data);
    if is_the_action || (receipt.succeeded() && can_show_through_a_sponsor(action, wallet, receipt)) {
        return verify(action, wallet, receipt);
    }
    let why = "the relay named a transaction that is not this action, and whose logs do not show that it was done";
    (Verdict::EffectNotObserved(why.into()), None)
}

/// Whether there is a log that [`verify`] will insist on. A token's must be for the very amount.
fn can_show_through_a_sponsor(action: &Action, wallet: Address, receipt: &Receipt) -> bool {
    match (TokenCall::decode(&action.data), action.to.parse()) {
        (Ok(Some(call)), Ok(token)) => {
            let logged = call.logged(token, wallet, &receipt.logs);
            !call.amount.is_zero()
                && matches!(logged, Some(Logged::Amount(units) | Logged::Nft(units)) if units == call.amount)
        }
        _ => action.guard.is_some() || Detail::of(action).is_ok_and(|detail| !detail.events.is_empty()),
    }
}
