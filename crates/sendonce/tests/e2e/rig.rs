//! A server that pays from a fresh wallet on anvil, through a proxy that can be made to misbehave.

use std::ffi::OsStr;
use std::ops::Range;
use std::process::Command;

use sendonce_testkit::{
    Address, Anvil, Contract, Node, Proxy, Server, ServerBuilder, U256, Wallet, ether, eventually, recipient,
};
use serde_json::{Value, json};

pub const TRANSFER: &str = "/api/execute/transfer";
pub const CONTRACT_CALL: &str = "/api/execute/contract-call";
pub const CHECK_AND_EXECUTE: &str = "/api/execute/check-and-execute";
/// What [`Rig::pay`] pays.
pub const AMOUNT: &str = "0.001";

pub fn server() -> ServerBuilder {
    Server::builder(env!("CARGO_BIN_EXE_sendonce"))
}

pub struct Rig {
    pub server: Server,
    pub proxy: Proxy,
    pub node: Anvil,
    pub wallet: Wallet,
}

impl Rig {
    /// anvil mines each transaction as it comes.
    pub async fn start() -> Self {
        Self::with(&[], "").await
    }

    /// With anvil's arguments, and TOML to merge into the smallest configuration.
    pub async fn with(anvil_args: &[&str], config: &str) -> Self {
        let node = Anvil::with_args(anvil_args).await;
        let (wallet, proxy) = (node.funded_wallet().await, Proxy::start(node.url()).await);
        Self { server: server().evm(proxy.url(), &wallet).config(config).start().await, proxy, node, wallet }
    }

    /// Has recipient `index` paid under a key of its own, and gives the id without waiting for the outcome.
    pub async fn pay(&self, index: usize) -> String {
        self.server.pay_until_accepted(&key(index), recipient(index), AMOUNT).await
    }

    /// A token of six decimals, of which the wallet holds 1,000.
    pub async fn token(&self) -> Contract {
        let token = self.node.deploy("Token", &[&6]).await;
        self.node.send(&token, "mint", &[&self.wallet.address, &1_000_000_000u64]).await;
        token
    }

    /// Puts the contract's ABI into the configuration, and restarts.
    pub async fn register_abi(&self, contract: &Contract) {
        std::fs::write(self.server.folder().join("abi.json"), contract.abi_json()).unwrap();
        self.server.reconfigure(&format!("chains.local.abis.'{}' = 'abi.json'", contract.address));
        self.server.restart().await;
    }

    /// The secret of a new API key with these fields.
    pub async fn credential(&self, fields: Value) -> String {
        let created = self.server.post("/api/keys", &with(&json!({ "name": "test" }), fields)).await;
        created.expect_status(200)["key"].as_str().unwrap().into()
    }

    /// Another program as a client of the server, without the developer's own credentials and proxies.
    pub fn client(&self, program: impl AsRef<OsStr>, api_key: &str) -> Command {
        let mut command = Command::new(program);
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "PATH"));
        command.env("HOME", self.server.folder()).current_dir(self.server.folder());
        command.env("SENDONCE_HOST", self.server.url()).env("SENDONCE_API_KEY", api_key);
        command
    }

    pub async fn assert_paid_once(&self, recipients: Range<usize>) {
        assert_balances(&self.node, recipients, ether(AMOUNT)).await;
    }
}

pub fn key(index: usize) -> String {
    format!("payment-{index}")
}

pub fn token_transfer(token: &Contract, to: Address, amount: &str) -> Value {
    json!({ "network": "local", "recipientAddress": to, "amount": amount, "tokenAddress": token.address })
}

/// A contract call with the contract's ABI.
pub fn call(contract: &Contract, function: &str, arguments: Value) -> Value {
    json!({
        "network": "local", "contractAddress": contract.address, "abi": contract.abi_json(),
        "functionName": function, "functionArgs": arguments,
    })
}

/// `body`, with some fields added or replaced.
pub fn with(body: &Value, fields: Value) -> Value {
    let mut body = body.clone();
    body.as_object_mut().unwrap().extend(fields.as_object().unwrap().clone());
    body
}

pub async fn assert_balances(node: &Node, recipients: Range<usize>, each: U256) {
    let addresses: Vec<Address> = recipients.clone().map(recipient).collect();
    let wrong: Vec<_> = recipients.zip(node.balances(&addresses).await).filter(|(_, held)| *held != each).collect();
    assert!(wrong.is_empty(), "each should hold {each}, but by index: {wrong:?}");
}

/// Deletes the journal, and unpauses this wallet once it has found that out.
pub async fn lose_the_journal(server: &Server, wallet: &str) {
    server.delete_journal().await;
    server.restart().await;
    eventually("the pause", async || listed(server, wallet).await["paused"] == true).await;
    server.cli(&["wallet", "unpause", wallet, "--yes"]).await.success();
}

/// The wallet's first entry in the list of wallets.
pub async fn listed(server: &Server, wallet: &str) -> Value {
    let list = server.get("/api/wallets").await.expect_status(200);
    list["wallets"].as_array().unwrap().iter().find(|entry| entry["name"] == wallet).cloned().unwrap_or_default()
}

/// The status of every execution, newest first, as `ex export` gives them.
pub async fn exported(server: &Server) -> Vec<Value> {
    let lines = server.cli(&["ex", "export", "--format", "jsonl"]).await.success().stdout;
    lines.lines().map(|line| serde_json::from_str(line).unwrap()).collect()
}
