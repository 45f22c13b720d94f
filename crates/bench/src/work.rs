//! The payments of a run, on a fresh node.

use std::ops::Range;
use std::time::Duration;

use futures_util::{StreamExt, stream};
use sendonce_testkit::{Address, Anvil, Api, Contract, Method, Node, Reply, U256, Wallet, recipient};
use serde_json::{Value, json};

/// Clients at once. Each waits only until its payment is durable.
const CLIENTS: usize = 512;
/// 0.001 of a coin or of the token.
pub const AMOUNT: &str = "0.001";
pub const UNITS: u64 = 1_000_000_000_000_000;

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Coin,
    Token,
    /// The token's `mint`, by name, with the whole ABI in each request.
    Call,
}

pub struct Work {
    pub node: Anvil,
    pub wallet: Wallet,
    pub kind: Kind,
    pub token: Contract,
    abi: String,
}

/// A block a second, with room for every transaction.
pub async fn node(chain_id: u64) -> Anvil {
    Anvil::with_args(&["--block-time", "1", "--gas-limit", "2000000000", "--chain-id", &chain_id.to_string()]).await
}

impl Work {
    pub async fn new(kind: Kind) -> Self {
        let node = node(sendonce_testkit::CHAIN_ID).await;
        let (wallet, token) = (node.funded_wallet().await, node.deploy("Token", &[&18]).await);
        if kind == Kind::Token {
            node.send(&token, "mint", &[&wallet.address, &U256::from(u128::MAX)]).await;
        }
        Self { abi: token.abi_json(), node, wallet, kind, token }
    }

    pub fn request(&self, index: usize) -> (&'static str, Value) {
        let mut body = transfer("local", index);
        match self.kind {
            Kind::Coin => {}
            Kind::Token => body["tokenAddress"] = json!(self.token.address),
            Kind::Call => {
                let arguments = json!([recipient(index), UNITS.to_string()]).to_string();
                let call = json!({ "network": "local", "contractAddress": self.token.address, "functionName": "mint", "functionArgs": arguments, "abi": self.abi });
                return ("/api/execute/contract-call", call);
            }
        }
        (TRANSFER, body)
    }

    /// Returns just after a block, so that every run meets the same phase of the block time.
    pub async fn next_block(&self) {
        let height = self.node.block_number().await;
        while self.node.block_number().await == height {
            tokio::time::sleep(Duration::from_millis(5)).await;
        }
    }

    pub async fn audit(&self, payments: usize) {
        match self.kind {
            Kind::Coin => audit(&self.node, 0..payments).await,
            _ => assert_paid_once(self.node.token_balances(&self.token, &recipients(0..payments)).await),
        }
    }
}

pub const TRANSFER: &str = "/api/execute/transfer";

pub fn transfer(network: &str, index: usize) -> Value {
    json!({ "network": network, "recipientAddress": recipient(index), "amount": AMOUNT })
}

pub fn key(index: usize) -> String {
    format!("invoice-2027-{index:08}")
}

/// A write that waits only until it is durable.
pub async fn write(api: &Api, path: &str, index: usize, body: &Value) -> Reply {
    let request =
        api.request(Method::POST, path).header("Idempotency-Key", key(index)).header("Prefer", "respond-async");
    Reply::to(request.json(body)).await.unwrap()
}

/// A write that must be accepted at the first try.
pub async fn submit(api: &Api, path: &str, index: usize, body: &Value) -> Reply {
    let reply = write(api, path, index, body).await;
    assert_eq!(reply.status, 202, "{}", reply.text);
    reply
}

pub async fn call_tool(api: &Api, name: &str, arguments: Value, prefer: &str) -> String {
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": name, "arguments": arguments } });
    let request = api.request(Method::POST, "/mcp").header("Accept", "application/json, text/event-stream");
    let reply = Reply::to(request.header("Prefer", prefer).json(&call)).await.unwrap();
    assert!(reply.json["result"].is_object() && reply.json["result"]["isError"] != true, "{}", reply.text);
    reply.text
}

pub async fn for_each(indices: Range<usize>, send: impl AsyncFn(usize)) {
    stream::iter(indices).for_each_concurrent(CLIENTS, |index| send(index)).await;
}

pub async fn until_mined(node: &Node, sender: Address, count: usize) {
    while node.nonce(sender).await < count as u64 {
        tokio::time::sleep(Duration::from_millis(20)).await;
    }
}

/// Waits until no wallet has unsettled work, and then checks that nothing has ended in any other way than success.
pub async fn until_settled(api: &Api) {
    let none_in = async |state: &str| {
        api.get(&format!("/api/execute?state={state}&limit=1")).await.json["executions"] == json!([])
    };
    for state in ["decided_unsent", "submission_prepared", "sent_unmined"] {
        sendonce_testkit::eventually(state, async || none_in(state).await).await;
    }
    for state in ["reverted", "abandoned", "cancelled", "uncertain"] {
        assert!(none_in(state).await, "a payment is {state}");
    }
}

pub fn recipients(indices: Range<usize>) -> Vec<Address> {
    indices.map(recipient).collect()
}

pub async fn audit(node: &Node, indices: Range<usize>) {
    assert_paid_once(node.balances(&recipients(indices)).await);
}

pub fn assert_paid_once(balances: Vec<U256>) {
    let wrong = balances.iter().filter(|balance| **balance != U256::from(UNITS)).count();
    assert_eq!(wrong, 0, "recipients who were not paid exactly once");
}
