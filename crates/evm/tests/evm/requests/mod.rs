//! Requests, from their JSON to the verdict on their receipt. The node signs for the wallet.

mod calls;
mod conditions;
mod parsing;
mod receipts;
mod safes;
mod transfers;

use std::sync::Arc;

use alloy_primitives::{Address, B256, U64};
use sendonce_chain::{Chain, Depth, Parsed, Problem, Request, Simulated, Work};
use sendonce_client::wire::Simulation;
use sendonce_core::Action;
use sendonce_core::port::Verdict;
use sendonce_evm::{EvmChain, EvmSettings, Network, verify};
use sendonce_testkit::{Anvil, CHAIN_ID, Contract, Proxy};
use serde_json::{Value, json};

const WORK_ID: B256 = B256::repeat_byte(7);

fn chain(url: &str, settings: EvmSettings) -> Arc<EvmChain> {
    let settings = EvmSettings { name: "local".into(), chain_id: CHAIN_ID, rpc: vec![url.into()], ..settings };
    EvmChain::new(Network::new(settings).unwrap()).unwrap()
}

/// The route is told from the body's fields.
fn request(body: &Value) -> Request {
    let json = &body.to_string();
    match (body.get("recipientAddress"), body.get("action")) {
        (Some(_), _) => Request::Transfer(serde_json::from_str(json).unwrap()),
        (_, Some(_)) => Request::CheckAndExecute(serde_json::from_str(json).unwrap()),
        _ => Request::ContractCall(serde_json::from_str(json).unwrap()),
    }
}

fn parse(chain: &Arc<EvmChain>, body: &Value) -> Result<Box<dyn Parsed>, Problem> {
    chain.clone().parse(&request(body), Some(WORK_ID))
}

fn with(body: &Value, more: Value) -> Value {
    Value::Object(body.as_object().unwrap().clone().into_iter().chain(more.as_object().unwrap().clone()).collect())
}

fn call(contract: &Contract, function: &str, arguments: Value) -> Value {
    json!({ "contractAddress": contract.address, "abi": contract.abi_json(), "functionName": function, "functionArgs": arguments })
}

/// The field and the message.
fn invalid<T>(result: Result<T, Problem>) -> (String, String) {
    match result.err() {
        Some(Problem::Invalid { field, message }) => (field, message),
        other => panic!("not refused as invalid: {other:?}"),
    }
}

struct Bench {
    node: Anvil,
    proxy: Proxy,
    chain: Arc<EvmChain>,
    wallet: Address,
}

impl Bench {
    async fn start() -> Self {
        let node = Anvil::start().await;
        let proxy = Proxy::start(node.url()).await;
        Self { chain: chain(proxy.url(), EvmSettings::default()), wallet: node.account(1), node, proxy }
    }

    /// A token with 6 decimals, of which the wallet holds 100.
    async fn token(&self, name: &str) -> Contract {
        let token = self.node.deploy(name, &[&6]).await;
        self.node.send(&token, "mint", &[&self.wallet, &100_000_000]).await;
        token
    }

    async fn resolve(&self, body: &Value) -> Result<Work, Problem> {
        parse(&self.chain, body)?.resolve(&self.wallet.to_string()).await
    }

    async fn read(&self, body: &Value) -> Value {
        let Work::Read { result, .. } = self.resolve(body).await.unwrap() else { panic!("not a read") };
        result.unwrap()
    }

    /// As it comes back from the journal.
    async fn action(&self, body: &Value) -> Action {
        let Work::Write(action) = self.resolve(body).await.unwrap() else { panic!("not a write") };
        serde_json::from_str(&serde_json::to_string(&action).unwrap()).unwrap()
    }

    async fn simulate(&self, action: &Action, depth: Depth) -> Result<Simulated, Problem> {
        self.chain.simulate(&self.wallet.to_string(), action, depth).await
    }

    async fn failure(&self, body: &Value) -> Simulation {
        match self.simulate(&self.action(body).await, Depth::Decide).await {
            Err(Problem::Fails(failure)) => *failure,
            other => panic!("not refused as failing: {other:?}"),
        }
    }

    /// The action, and the gas limit that its simulation gives.
    async fn accept(&self, body: &Value) -> (Action, u64) {
        let action = self.action(body).await;
        let units = self.simulate(&action, Depth::Decide).await.unwrap().units;
        (action, units)
    }

    async fn mine(&self, (action, units): &(Action, u64)) -> (Verdict, Value) {
        let transaction = json!({ "from": self.wallet, "to": action.to, "value": action.value, "data": action.data, "gas": U64::from(*units) });
        let receipt = self.node.receipt(self.node.submit(transaction).await).await;
        let (verdict, result) = verify(action, self.wallet, &serde_json::from_value(receipt).unwrap());
        (verdict, result.map(|result| *result).unwrap_or_default())
    }

    /// The result of a request that must succeed.
    async fn execute(&self, body: &Value) -> Value {
        let (verdict, result) = self.mine(&self.accept(body).await).await;
        assert_eq!(verdict, Verdict::Success);
        result
    }
}
