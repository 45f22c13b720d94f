//! Whether a receipt shows that an action had its effect.

use alloy_primitives::Address;
use alloy_sol_types::{SolEvent, sol};
use sendonce_core::intent::Route;
use sendonce_core::port::Verdict;
use sendonce_core::token_batch::Place;
use sendonce_core::{Action, Decimal};
use serde_json::{Map, Value, json};

use super::detail::Detail;
use super::safe;
use super::token::{Logged, TokenCall};
use crate::abi::{self, Sort};
use crate::node::{Log, Receipt};
use crate::token_batch::{self, RowLogs};

const MAX_RESULT_EVENTS: usize = 32;
/// Of the events' JSON.
const MAX_RESULT_BYTES: usize = 8 << 10;

sol! {
    event WorkDone(address indexed sender, bytes32 indexed workId);
}

/// The verdict, and what the caller is shown. Whether the block is canonical and deep enough is the lane's to judge.
pub fn verify(action: &Action, wallet: Address, receipt: &Receipt) -> (Verdict, Option<Box<Value>>) {
    if !receipt.succeeded() {
        return (Verdict::Reverted("the transaction reverted".into()), None);
    }
    let (detail, to) = match Detail::of(action)
        .and_then(|detail| Ok((detail, action.to.parse::<Address>().map_err(|why| why.to_string())?)))
    {
        Ok(read) => read,
        Err(why) => return (Verdict::EffectNotObserved(why), None),
    };
    let logs = &receipt.logs[..];
    let mut result = Map::new();
    if action.route != Route::Transfer || !detail.events.is_empty() {
        list_events(&detail, logs, &mut result);
    }
    let verdict = safe::failure(to, &action.data, detail.safe, logs).unwrap_or_else(|| {
        let effect = token_effect(action, to, wallet, logs, &mut result)
            .and_then(|()| guard_effect(action, to, wallet, logs))
            .and_then(|()| expected_events(&detail, logs));
        effect.map_or_else(Verdict::EffectNotObserved, |()| Verdict::Success)
    });
    (verdict, (!result.is_empty()).then(|| Box::new(result.into())))
}

/// As [`verify`], for a deployment with this nonce. The address follows from the nonce, so it rests on no provider's word.
pub fn verify_deployment(
    action: &Action,
    wallet: Address,
    nonce: u64,
    receipt: &Receipt,
) -> (Verdict, Option<Box<Value>>) {
    let address = wallet.create(nonce);
    match Detail::of(action) {
        _ if !receipt.succeeded() => (Verdict::Reverted("the transaction reverted".into()), None),
        _ if receipt.contract_address != Some(address) => {
            let why = format!("the transaction succeeded, but its receipt names no contract at {address}");
            (Verdict::EffectNotObserved(why), None)
        }
        Ok(detail) => {
            let name = sendonce_core::port::Receipt::CONTRACT_ADDRESS;
            let mut result = Map::from_iter([(name.into(), address.to_string().into())]);
            list_events(&detail, &receipt.logs, &mut result);
            (Verdict::Success, Some(Box::new(result.into())))
        }
        Err(why) => (Verdict::EffectNotObserved(why), None),
    }
}

/// As [`verify`], for these rows of a token batch. Each is judged by the logs of its own call.
pub fn verify_rows<'a>(
    rows: impl Iterator<Item = (Place, &'a Action)>,
    wallet: Address,
    receipt: &Receipt,
) -> Vec<(Verdict, Option<String>)> {
    let logs = token_batch::split_by_row(&receipt.logs, wallet);
    let verify = |(place, action): (Place, &Action)| match logs.get(place.index).filter(|_| logs.len() == place.rows) {
        _ if !receipt.succeeded() => (Verdict::Reverted("the transaction reverted".into()), None),
        Some(RowLogs::Reverted) => (Verdict::Reverted("the token reverted this transfer, in a batch".into()), None),
        Some(RowLogs::Ran(logs)) => {
            let mut result = Map::new();
            match token_effect(action, action.to.parse().unwrap_or_default(), wallet, logs, &mut result) {
                Ok(()) => (Verdict::Success, other_amount(action, &result)),
                Err(why) => (Verdict::EffectNotObserved(why), None),
            }
        }
        None => (Verdict::EffectNotObserved("the batch contract did not log each of its rows".into()), None),
    };
    rows.map(verify).collect()
}

fn other_amount(action: &Action, result: &Map<String, Value>) -> Option<String> {
    let (logged, token) = (result.get(sendonce_core::port::Receipt::LOGGED_AMOUNT)?.as_str()?, action.token.as_ref()?);
    (logged != Decimal::from_units(token.amount, token.decimals.unwrap_or(0)).to_string()).then(|| logged.into())
}

fn token_effect(
    action: &Action,
    token: Address,
    wallet: Address,
    logs: &[Log],
    result: &mut Map<String, Value>,
) -> Result<(), String> {
    let Some(call) = TokenCall::decode(&action.data)? else { return Ok(()) };
    let decimals = action.token.as_ref().and_then(|movement| movement.decimals).unwrap_or(0);
    let (name, value) = match call.logged(token, wallet, logs) {
        Some(Logged::Amount(units)) => {
            (sendonce_core::port::Receipt::LOGGED_AMOUNT, Decimal::from_units(units, decimals).to_string())
        }
        Some(Logged::Nft(id)) => ("tokenId", id.to_string()),
        None => {
            let event = if call.is_approval() { "Approval" } else { "Transfer" };
            let (from, to) = (call.owner(wallet), call.recipient);
            return Err(format!(
                "the transaction succeeded, but {token} logged no {event} of anything from {from} to {to}"
            ));
        }
    };
    result.insert(name.into(), value.into());
    Ok(())
}

fn guard_effect(action: &Action, guard: Address, wallet: Address, logs: &[Log]) -> Result<(), String> {
    let Some(work_id) = action.guard else { return Ok(()) };
    let topics = [WorkDone::SIGNATURE_HASH, wallet.into_word(), work_id];
    if logs.iter().any(|log| log.address == guard && log.topics == topics) {
        return Ok(());
    }
    Err(format!("the transaction succeeded, but {guard} logged no WorkDone for the work id {work_id}"))
}

fn expected_events(detail: &Detail, logs: &[Log]) -> Result<(), String> {
    for expected in &detail.events {
        if !logs.iter().any(|log| log.address == expected.address && log.topics.first() == Some(&expected.topic)) {
            return Err(format!("the transaction succeeded, but {} logged no {}", expected.address, expected.event));
        }
    }
    Ok(())
}

fn list_events(detail: &Detail, logs: &[Log], result: &mut Map<String, Value>) {
    let abis = detail.abis();
    let decode = |log: &Log| {
        abis.iter().flat_map(|abi| abi.all(Sort::Event)).find_map(|event| {
            let args = abi::decode_log(event, &log.topics, &log.data)?;
            Some(json!({ "address": log.address.to_string(), "event": event.name, "args": args }))
        })
    };
    let mut bytes_left = MAX_RESULT_BYTES;
    let fits = |event: &Value| bytes_left.checked_sub(event.to_string().len()).map(|left| bytes_left = left).is_some();
    let small = logs.iter().filter(|log| log.data.len() <= MAX_RESULT_BYTES);
    let events: Vec<_> = small.filter_map(decode).filter(fits).take(MAX_RESULT_EVENTS).collect();
    if events.len() < logs.len() {
        result.insert("otherLogs".into(), (logs.len() - events.len()).into());
    }
    result.insert("events".into(), events.into());
}
