//! The input is one byte that picks the HTTP status and the number of calls, and then a node's reply to them.

use alloy_primitives::{Address, B256, U256, keccak256};
use reqwest::StatusCode;
use sendonce_chain::rpc::wire::{Outcome, Received};
use sendonce_chain::rpc::{Call, Endpoint, NodeError, Reply, RpcError, decode};
use sendonce_core::Action;
use sendonce_core::intent::Route;
use sendonce_core::port::{Answer, Verdict};
use sendonce_evm::node::{self, Block, CallFailure, Head, Receipt, Transaction};
use serde_json::Value;

const SECRET: &str = "s3cr3tk3y";
const FIRST_ID: u64 = 7;
const STATUSES: [u16; 8] = [200, 400, 401, 404, 413, 429, 500, 503];
const WALLET: Address = Address::repeat_byte(0x11);
const TOKEN: Address = Address::repeat_byte(0x22);
const PAYEE: Address = Address::repeat_byte(0x33);
const HASH: B256 = B256::repeat_byte(0x44);

pub fn check(input: &[u8]) {
    let Some((choice, body)) = input.split_first() else { return };
    let calls = vec![Call::new("eth_call", ()); 1 + usize::from(choice % 4)];
    let status = StatusCode::from_u16(STATUSES[usize::from(choice / 4 % 8)]).expect("a status");
    let endpoint = Endpoint::parse(&format!("http://127.0.0.1/{SECRET}"), None).expect("a URL");
    let received = Received { endpoint: &endpoint, calls: &calls, first_id: FIRST_ID, status, retry_after: None, body };
    match received.outcome() {
        Outcome::BatchRefused(limit) => assert!((1..calls.len()).contains(&limit)),
        Outcome::BatchFailed => assert!(calls.len() > 1),
        Outcome::Failed(error) | Outcome::Forbidden(error) => assert!(error.is_no_answer()),
        Outcome::Replies(replies) => {
            assert_eq!(replies.len(), calls.len());
            for (id, reply) in (FIRST_ID..).zip(&replies) {
                is_what_the_node_said(id, reply, body);
                read_as_each_type(reply);
            }
        }
    }
}

fn is_what_the_node_said(id: u64, reply: &Reply, body: &[u8]) {
    let entries = match serde_json::from_slice(body) {
        _ if reply.as_ref().is_err_and(RpcError::is_no_answer) => return,
        Ok(Value::Array(entries)) => entries,
        Ok(entry) => vec![entry],
        // Such as a number that no float holds.
        Err(_) => return,
    };
    let own: Vec<_> = entries.iter().filter(|entry| entry["id"] == id).collect();
    let [entry] = own[..] else { panic!("{} entries have the id {id}", own.len()) };
    match reply {
        Ok(result) => {
            assert_eq!(serde_json::from_str(result.get()).ok().as_ref(), entry.get("result"));
            assert!(entry["error"].is_null());
        }
        Err(error) => {
            assert_eq!(error.node().map(|error| error.code), entry["error"]["code"].as_i64());
            assert!(entry["result"].is_null());
        }
    }
}

fn read_as_each_type(reply: &Reply) {
    let answer = node::send_answer(reply, HASH);
    match reply {
        Err(RpcError::Node(error)) => read_error(error),
        _ => assert_eq!(matches!(answer, Answer::Accepted), decode::<B256>(reply).is_ok_and(|hash| hash == HASH)),
    }
    if let (Ok(head), Ok(block)) = (decode::<Head>(reply), decode::<Block>(reply)) {
        assert!(head.number != block.number || head.hash == block.hash);
    }
    if let Ok(transaction) = decode::<Transaction>(reply) {
        assert!(transaction.block().is_none_or(|block| !block.hash.is_zero()));
        if let Some(nonce) = transaction.nonce_of(WALLET) {
            assert_eq!((transaction.from, transaction.nonce), (WALLET, Some(U256::from(nonce))));
        }
    }
    if let Ok(receipt) = decode::<Receipt>(reply) {
        verify(&receipt);
    }
}

fn token_transfer() -> Action {
    let selector = &keccak256("transfer(address,uint256)")[..4];
    let data = [selector, &PAYEE.into_word()[..], &B256::with_last_byte(5)[..]].concat();
    Action { route: Route::ContractCall, to: TOKEN.to_string(), data: data.into(), ..Action::default() }
}

fn read_error(error: &NodeError) {
    let is_one_short_line = |text: &str| text.chars().count() <= 1_000 && !text.contains(char::is_control);
    assert!(is_one_short_line(&error.message));
    assert!(!error.message.contains(SECRET) && error.data.as_ref().is_none_or(|data| !data.get().contains(SECRET)));
    let reason = sendonce_evm::revert_reason(&token_transfer(), error);
    assert_eq!(reason.is_some(), matches!(CallFailure::of(error), Some(CallFailure::Reverted(_))));
    assert!(reason.as_deref().is_none_or(is_one_short_line), "{reason:?}");
}

/// A token transfer succeeds only by the token's own log of it.
fn verify(receipt: &Receipt) {
    let (verdict, _) = sendonce_evm::verify(&token_transfer(), WALLET, receipt);
    assert_eq!(matches!(verdict, Verdict::Reverted(_)), receipt.status != 1);
    let wanted = [keccak256("Transfer(address,address,uint256)"), WALLET.into_word(), PAYEE.into_word()].concat();
    let mut own_logs = receipt.logs.iter().filter(|log| log.address == TOKEN);
    let is_logged = own_logs.any(|log| [&log.topics.concat()[..], &log.data[..]].concat().starts_with(&wanted));
    assert!(is_logged || !matches!(verdict, Verdict::Success));
}
