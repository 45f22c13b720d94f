//! Real EVM nodes, and what tests read from them and do to them.

use std::ops::Deref;
use std::process::Command;

use alloy_dyn_abi::DynSolValue;
use alloy_primitives::{Address, B256, Bytes, U256, keccak256};
use nix::sys::signal::Signal;
use serde_json::{Value, json};
use tempfile::TempDir;

use crate::contracts::{Args, Artifact, Contract};
use crate::process::Process;
use crate::rpc::{Rpc, parse};
use crate::wait::Wait;
use crate::{Port, tools};

/// The chain id of both nodes, unless anvil's arguments give another.
pub const CHAIN_ID: u64 = 31_337;

/// An amount of whole coins, such as "0.1", in wei.
pub fn ether(amount: &str) -> U256 {
    alloy_primitives::utils::parse_ether(amount).expect("a decimal amount")
}

/// An address that holds nothing on a fresh chain. The same index gives the same address.
pub fn recipient(index: usize) -> Address {
    Address::from_word(keccak256(format!("recipient {index}")))
}

/// An account that has never sent anything.
#[derive(Clone, Debug)]
pub struct Wallet {
    pub address: Address,
    /// In hex, after `0x`.
    pub private_key: String,
}

impl Wallet {
    pub fn random() -> Self {
        let (secret, public) = secp256k1::generate_keypair(&mut secp256k1::rand::rng());
        let address = Address::from_raw_public_key(&public.serialize_uncompressed()[1..]);
        Self { address, private_key: B256::from(secret.secret_bytes()).to_string() }
    }
}

/// Foundry's anvil. Its methods are those of [`Node`].
pub struct Anvil(Node);

impl Anvil {
    /// A node that mines a block for each transaction.
    pub async fn start() -> Self {
        Self::with_args(&[]).await
    }

    /// For example `&["--block-time", "1", "--slots-in-an-epoch", "1"]`.
    pub async fn with_args(args: &[&str]) -> Self {
        let folder = TempDir::new().expect("a temporary folder");
        let mut command = Command::new(tools::anvil());
        command.args(["--quiet", "--host", "127.0.0.1", "--cache-path"]).arg(folder.path()).args(args);
        Self(Node::start(command, folder).await)
    }
}

/// Hardhat's node, a second opinion beside anvil. Its methods are those of [`Node`].
pub struct Hardhat(Node);

impl Hardhat {
    pub async fn start() -> Self {
        // Like a public node, it takes a transaction that will fail, and mines it.
        const CONFIG: &str =
            "module.exports = { networks: { hardhat: { gas: 'auto', throwOnTransactionFailures: false } } };";
        let folder = TempDir::new().expect("a temporary folder");
        std::fs::write(folder.path().join("hardhat.config.js"), CONFIG).expect("the folder is writable");
        // Hardhat runs only in a project that has it installed.
        std::os::unix::fs::symlink(tools::node_modules(), folder.path().join("node_modules")).expect("a link");
        let mut command = Command::new(tools::node_program("hardhat"));
        command.args(["node", "--hostname", "127.0.0.1"]).current_dir(&folder);
        command.env("CI", "true").env("HARDHAT_DISABLE_TELEMETRY_PROMPT", "true");
        Self(Node::start(command, folder).await)
    }
}

/// A running development node. [`Rpc`] gives it `url`, `rpc`, `try_rpc` and `batch`.
pub struct Node {
    rpc: Rpc,
    accounts: Vec<Address>,
    /// The node picks the nonce of an unlocked account, and could pick one twice for simultaneous sends.
    sending: tokio::sync::Mutex<()>,
    process: Process,
    port: Port,
    _folder: TempDir,
}

impl Node {
    async fn start(mut command: Command, folder: TempDir) -> Self {
        let port = Port::reserve();
        command.args(["--port", &port.number().to_string()]);
        let process = Process::spawn(&mut command, &folder.path().join("log"), Signal::SIGKILL);
        let rpc = Rpc::new(&format!("http://{}", port.address()));
        process.ready(|| async { rpc.try_rpc("eth_chainId", json!([])).await.is_ok() }).await;
        let accounts = rpc.rpc("eth_accounts", json!([])).await;
        let accounts = accounts.as_array().expect("a list of accounts").iter().map(parse).collect();
        Self { rpc, accounts, sending: Default::default(), process, port, _folder: folder }
    }

    pub fn ws_url(&self) -> String {
        format!("ws://{}", self.port.address())
    }

    pub fn process_id(&self) -> u32 {
        self.process.id()
    }

    /// One of the node's own rich, unlocked accounts. Account 0 deploys and sends unless another is named.
    pub fn account(&self, index: usize) -> Address {
        self.accounts[index]
    }

    /// A new wallet with nonce 0 and 1,000 coins.
    pub async fn funded_wallet(&self) -> Wallet {
        let wallet = Wallet::random();
        self.set_balance(wallet.address, ether("1000")).await;
        wallet
    }

    pub async fn set_balance(&self, address: Address, wei: U256) {
        // anvil answers to Hardhat's method names too.
        self.rpc("hardhat_setBalance", json!([address, wei])).await;
    }

    /// Lets the node send as this address, the way someone else who holds its key could.
    pub async fn impersonate(&self, address: Address) {
        self.rpc("hardhat_impersonateAccount", json!([address])).await;
    }

    pub async fn balance(&self, address: Address) -> U256 {
        self.balances(&[address]).await[0]
    }

    pub async fn balances(&self, addresses: &[Address]) -> Vec<U256> {
        let params: Vec<_> = addresses.iter().map(|address| json!([address, "latest"])).collect();
        self.batch("eth_getBalance", &params).await.iter().map(parse).collect()
    }

    pub async fn token_balance(&self, token: &Contract, owner: Address) -> U256 {
        self.token_balances(token, &[owner]).await[0]
    }

    pub async fn token_balances(&self, token: &Contract, owners: &[Address]) -> Vec<U256> {
        let call = |owner: &Address| json!([token.transaction("balanceOf", &[owner]), "latest"]);
        self.batch("eth_call", &owners.iter().map(call).collect::<Vec<_>>()).await.iter().map(parse).collect()
    }

    /// How many transactions of this address are mined.
    pub async fn nonce(&self, address: Address) -> u64 {
        self.number("eth_getTransactionCount", json!([address, "latest"])).await
    }

    /// The nonce after those that wait in the pool.
    pub async fn pending_nonce(&self, address: Address) -> u64 {
        self.number("eth_getTransactionCount", json!([address, "pending"])).await
    }

    pub async fn block_number(&self) -> u64 {
        self.number("eth_blockNumber", json!([])).await
    }

    async fn number(&self, method: &str, params: Value) -> u64 {
        parse::<U256>(&self.rpc(method, params).await).to()
    }

    pub async fn mine(&self, blocks: u64) {
        for _ in 0..blocks {
            self.rpc("evm_mine", json!([])).await;
        }
    }

    pub async fn set_automine(&self, on: bool) {
        self.rpc("evm_setAutomine", json!([on])).await;
    }

    /// Moves the chain's clock on, and mines a block at the new time.
    pub async fn advance_time(&self, seconds: u64) {
        self.rpc("evm_increaseTime", json!([seconds])).await;
        self.mine(1).await;
    }

    /// Puts an `eth_sendTransaction` object into the pool, and does not wait for a block.
    pub async fn submit(&self, mut transaction: Value) -> B256 {
        if transaction["from"].is_null() {
            transaction["from"] = json!(self.account(0));
        }
        let _turn = self.sending.lock().await;
        parse(&self.rpc("eth_sendTransaction", json!([transaction])).await)
    }

    /// Waits until the transaction is mined.
    pub async fn receipt(&self, hash: B256) -> Value {
        let mut wait = Wait::new();
        loop {
            match self.rpc("eth_getTransactionReceipt", json!([hash])).await {
                Value::Null => wait.pause(&format!("the receipt of {hash} (is mining on?)")).await,
                receipt => return receipt,
            }
        }
    }

    /// Submits a transaction that must succeed, and waits for its receipt.
    pub async fn transact(&self, transaction: Value) -> Value {
        let receipt = self.receipt(self.submit(transaction).await).await;
        assert_eq!(receipt["status"], "0x1", "the transaction failed: {receipt}");
        receipt
    }

    /// Deploys a contract from `contracts/`, by its name: `deploy("Token", &[&6])`.
    pub async fn deploy(&self, name: &str, args: Args<'_>) -> Contract {
        self.deploy_artifact(Artifact::compiled(name), args).await
    }

    pub async fn deploy_artifact(&self, artifact: Artifact, args: Args<'_>) -> Contract {
        let receipt = self.transact(json!({ "data": artifact.creation_code(args) })).await;
        Contract { address: parse(&receipt["contractAddress"]), abi: artifact.abi }
    }

    /// Calls a function that must succeed, and waits for its receipt: `send(&token, "mint", &[&owner, &100])`.
    pub async fn send(&self, contract: &Contract, function: &str, args: Args<'_>) -> Value {
        self.send_from(self.account(0), contract, function, args).await
    }

    pub async fn send_from(&self, from: Address, contract: &Contract, function: &str, args: Args<'_>) -> Value {
        let mut transaction = contract.transaction(function, args);
        transaction["from"] = json!(from);
        self.transact(transaction).await
    }

    /// What a view function returns.
    pub async fn call(&self, contract: &Contract, function: &str, args: Args<'_>) -> Vec<DynSolValue> {
        let output: Bytes = parse(&self.rpc("eth_call", json!([contract.transaction(function, args), "latest"])).await);
        contract.decode_output(function, &output)
    }

    /// What a view function returns, where that is an unsigned number.
    pub async fn call_number(&self, contract: &Contract, function: &str, args: Args<'_>) -> U256 {
        self.call(contract, function, args).await[0].as_uint().expect("an unsigned number").0
    }
}

impl Deref for Node {
    type Target = Rpc;

    fn deref(&self) -> &Rpc {
        &self.rpc
    }
}

impl Deref for Anvil {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}

impl Deref for Hardhat {
    type Target = Node;

    fn deref(&self) -> &Node {
        &self.0
    }
}
