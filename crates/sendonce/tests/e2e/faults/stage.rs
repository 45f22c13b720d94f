//! A server on a chain that misbehaves, what clients and operators do to it, and the verdict on how it ended.

use std::ops::{Deref, Range};
use std::time::Duration;

use futures_util::future::join_all;
use sendonce_sandbox::{GWEI, Mining, Options, OutsideTx, Sandbox};
use sendonce_testkit::{
    Action, Address, Answer, Anvil, B256, Call, Proxy, Reply, Rpc, Server, ServerBuilder, U256, Wallet, ether,
    eventually, recipient,
};
use serde_json::{Value, json};

use crate::rig::{AMOUNT, Rig, key, server};

pub const BLOCKS: Mining = Mining::Interval(Duration::from_millis(250));
/// A finality depth that no test outlasts.
pub const NEVER_FINAL: u64 = 1_000_000;
/// Tests pay recipients below this one, which gets the request that comes after the fault.
const NEXT: usize = 64;

pub struct Stage<Chain> {
    pub server: Server,
    pub chain: Chain,
    pub wallet: Wallet,
    /// The chain, past every fault.
    truth: Rpc,
}

pub struct Proxied {
    pub node: Anvil,
    pub proxy: Proxy,
}

impl Stage<Proxied> {
    /// anvil, behind a proxy.
    pub async fn anvil(args: &[&str], config: &str) -> Self {
        let Rig { server, proxy, node, wallet } = Rig::with(args, config).await;
        Self { server, wallet, truth: Rpc::new(node.url()), chain: Proxied { node, proxy } }
    }
}

impl Stage<Sandbox> {
    /// The built-in chain, whose pool is strict, with four blocks a second.
    pub async fn sandbox(config: &str) -> Self {
        Self::on(sandbox(|_| {}), config).await
    }

    pub async fn on(chain: Sandbox, config: &str) -> Self {
        let stage = Self::prepare(chain, server(), config).await;
        stage.restart().await;
        stage
    }

    pub async fn prepare(chain: Sandbox, builder: ServerBuilder, config: &str) -> Self {
        let wallet = Wallet::random();
        chain.fund(wallet.address, ether("1000").to());
        let server = builder.evm(&chain.url(), &wallet).config(config).prepare().await;
        Self::new(server, chain.add_endpoint().unwrap().url(), chain, wallet)
    }

    pub fn private_key(&self) -> B256 {
        self.wallet.private_key.parse().unwrap()
    }

    /// Someone else who holds the key spends the next nonce.
    pub fn spend_from_outside(&self, transaction: OutsideTx) -> String {
        self.chain.transact(self.private_key(), transaction).unwrap().hash.to_string()
    }

    /// Accepts work that takes no slot until [`Self::let_fees_fall`].
    pub async fn pay_unsent(&self, recipients: Range<usize>) -> Vec<String> {
        self.raise_fees_over_the_cap().await;
        let ids = self.pay_each(recipients).await;
        for id in &ids {
            assert_eq!(self.waits_for(id, "fees to fall").await["state"], "decided_unsent");
        }
        ids
    }

    pub async fn raise_fees_over_the_cap(&self) {
        self.chain.set_base_fee(600 * GWEI);
        self.chain.mine(1);
        // A lane with work in hand may still send on the look before.
        self.restart().await;
    }

    pub fn let_fees_fall(&self) {
        self.chain.set_base_fee(GWEI);
    }

    /// Has one payment wait in the pool while blocks pass, until `hold(false)`.
    pub async fn pay_held(&self, index: usize) -> String {
        self.chain.hold(true);
        self.pay_sent(index).await
    }

    /// Waits until something else has taken the place of what the pool holds now.
    pub async fn replaced(&self, pooled: &[B256]) {
        let is_new = async || self.chain.pooled().first().is_some_and(|hash| !pooled.contains(hash));
        eventually("a replacement in the pool", is_new).await;
    }
}

pub fn sandbox(change: impl FnOnce(&mut Options)) -> Sandbox {
    let mut options = Options { mining: BLOCKS, finality_depth: 2, ..Options::default() };
    change(&mut options);
    Sandbox::start(options).unwrap()
}

/// A payment that no request asks for.
pub fn unrelated() -> OutsideTx {
    OutsideTx::pay(recipient(NEXT + 1), 1)
}

pub fn is_receipt_read(call: &Call) -> bool {
    matches!(call.method.as_str(), "eth_getTransactionReceipt" | "eth_getBlockReceipts")
}

pub fn hide_receipts(call: &Call) -> Action {
    if is_receipt_read(call) { Action::Answer(Answer::Result(Value::Null)) } else { Action::Forward }
}

pub fn says(text: &Value, words: &str) -> bool {
    text.to_string().contains(words)
}

#[track_caller]
pub fn assert_says(text: &Value, words: &str) {
    assert!(says(text, words), "{text} does not say {words:?}");
}

impl<Chain> Stage<Chain> {
    pub fn new(server: Server, truth_url: String, chain: Chain, wallet: Wallet) -> Self {
        Self { server, chain, wallet, truth: Rpc::new(&truth_url) }
    }

    pub async fn pay(&self, index: usize) -> String {
        self.pay_until_accepted(&key(index), recipient(index), AMOUNT).await
    }

    /// One after another, so that their nonces are in this order.
    pub async fn pay_each(&self, recipients: Range<usize>) -> Vec<String> {
        let mut ids = Vec::new();
        for index in recipients {
            ids.push(self.pay(index).await);
        }
        ids
    }

    pub async fn pay_at_once(&self, recipients: Range<usize>) -> Vec<String> {
        join_all(recipients.map(|index| self.pay(index))).await
    }

    pub async fn pay_sent(&self, index: usize) -> String {
        let id = self.pay(index).await;
        self.wait_for_state(&id, "sent_unmined").await;
        id
    }

    pub async fn all_reach(&self, ids: &[String], state: &str) {
        for id in ids {
            self.wait_for_state(id, state).await;
        }
    }

    /// Waits until `waitingFor` has these words.
    pub async fn waits_for(&self, id: &str, words: &str) -> Value {
        self.wait_for(id, |status| says(&status["waitingFor"], words)).await
    }

    /// Waits until it is uncertain for this reason, with evidence that has these words.
    pub async fn uncertain(&self, id: &str, reason: &str, evidence: &str) -> Value {
        let status =
            self.wait_for(id, |status| status["reason"] == reason && says(&status["evidence"], evidence)).await;
        assert_eq!((&status["state"], &status["status"]), (&json!("uncertain"), &json!("unconfirmed")));
        assert!(status["nextStep"].is_string(), "{status}");
        assert_says(&status["waitingFor"], "an operator's decision");
        status
    }

    /// `resolve` is written with its outcome: `resolve executed`.
    pub async fn decide(&self, id: &str, decision: &str) -> Reply {
        let (route, body) = match decision.split_once(' ') {
            Some((route, outcome)) => (route, json!({ "note": "looked", "outcome": outcome })),
            None => (decision, json!({ "note": "looked" })),
        };
        self.post(&format!("/api/execute/{id}/{route}"), &body).await
    }

    pub async fn allow(&self, id: &str, decision: &str) -> Value {
        self.decide(id, decision).await.expect_status(if decision == "retry" { 202 } else { 200 })
    }

    pub async fn refuse(&self, id: &str, decision: &str, why: &str) {
        assert_says(&self.decide(id, decision).await.expect_status(409)["error"], why);
    }

    pub async fn history(&self, id: &str) -> Vec<Value> {
        let history = self.get(&format!("/api/execute/{id}/history")).await.expect_status(200);
        history["entries"].as_array().unwrap().clone()
    }

    pub async fn count_entries(&self, id: &str, kind: &str) -> usize {
        self.history(id).await.iter().filter(|entry| entry["kind"] == kind).count()
    }

    /// Waits until the wallet, as the API lists it, satisfies `wanted`.
    pub async fn wallet_where(&self, what: &str, wanted: impl Fn(&Value) -> bool) -> Value {
        let read = async || self.get("/api/wallets").await.json["wallets"][0].take();
        eventually(what, async || wanted(&read().await)).await;
        read().await
    }

    pub async fn unpause(&self) {
        self.cli(&["wallet", "unpause", "main", "--yes"]).await.success();
    }

    /// Checks that the next request goes through, that just these recipients were paid, once for each time that they
    /// are named, and that the server reports the same.
    pub async fn finish(&self, paid: impl IntoIterator<Item = usize>) {
        self.wait_for_state(&self.pay(NEXT).await, "confirmed").await;
        let list = self.get("/api/execute?limit=1000").await.expect_status(200);
        let mut reported: Vec<Address> = Vec::new();
        for execution in list["executions"].as_array().unwrap() {
            let id = execution["executionId"].as_str().unwrap();
            let status = self.wait_for(id, |status| status["pollIntervalHint"] == 0).await;
            self.check_receipt(&status).await;
            if status["status"] == "completed" && status["action"]["tokenAddress"].is_null() {
                reported.push(status["action"]["to"].as_str().unwrap().parse().unwrap());
            }
        }
        let paid: Vec<usize> = paid.into_iter().chain([NEXT]).collect();
        let accounts: Vec<Value> = (0..=NEXT).map(|index| json!([recipient(index), "latest"])).collect();
        for (index, balance) in self.truth.batch("eth_getBalance", &accounts).await.iter().enumerate() {
            let times = paid.iter().filter(|paid| **paid == index).count();
            assert_eq!(number(balance), ether(AMOUNT) * U256::from(times), "the balance of recipient {index}");
            let completed = reported.iter().filter(|to| **to == recipient(index)).count();
            assert_eq!(completed, times, "the completed payments to recipient {index}");
        }
    }

    async fn check_receipt(&self, status: &Value) {
        let outcome = match status["state"].as_str() {
            Some("confirmed") => "0x1",
            Some("reverted") => "0x0",
            _ => return assert_eq!((&status["receipts"], &status["transactionHash"]), (&json!([]), &Value::Null)),
        };
        let receipt = self.truth.rpc("eth_getTransactionReceipt", json!([status["transactionHash"]])).await;
        assert_eq!(receipt["status"], outcome, "{status}");
        let block = json!(number(&receipt["blockNumber"]).to::<u64>());
        // After a reorg, the block is put right at the next look.
        self.wait_for(status["executionId"].as_str().unwrap(), |now| now["receipts"][0]["blockNumber"] == block).await;
    }
}

fn number(hex: &Value) -> U256 {
    hex.as_str().unwrap().parse().unwrap()
}

impl<Chain> Deref for Stage<Chain> {
    type Target = Server;

    fn deref(&self) -> &Server {
        &self.server
    }
}
