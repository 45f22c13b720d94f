//! The chains, the relay and the webhook endpoint that the stored journal talks about, as it last saw them.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::{SystemTime, UNIX_EPOCH};

use axum::extract::{Path, State};
use axum::http::{HeaderMap, StatusCode};
use axum::routing::{get, post};
use axum::{Json, Router};
use bdk_wallet::bitcoin;
use parking_lot::Mutex;
use sendonce_testkit::{Anvil, Regtest, Rpc, U256, ether};
use serde_json::json;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use super::*;
use crate::rig::TRANSFER;

pub struct World {
    evm: Anvil,
    bitcoin: Regtest,
    doubles: Arc<Doubles>,
    doubles_url: String,
    _serving: JoinSet<std::io::Result<()>>,
}

struct Doubles {
    evm: Rpc,
    /// The relay's answer to each key that it has taken. It pays for any other key.
    relay_answers: tokio::sync::Mutex<serde_json::Map<String, Value>>,
    /// The bodies of the webhooks that arrived, by id.
    webhooks: Mutex<BTreeMap<String, Value>>,
}

impl World {
    pub async fn replay() -> Self {
        let chains = read_json("chains.json");
        let (evm, bitcoin) = tokio::join!(replay_evm(&chains), replay_bitcoin(&chains));
        let relay_answers = RECORDED["relayAnswers"].as_object().unwrap().clone().into();
        let doubles = Arc::new(Doubles { evm: Rpc::new(evm.url()), relay_answers, webhooks: Mutex::default() });
        let routes = Router::new()
            .route(TRANSFER, post(relay_transfer))
            .route("/api/execute/{id}/status", get(relay_status))
            .route("/webhook", post(take_webhook))
            .with_state(doubles.clone());
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let doubles_url = format!("http://{}", listener.local_addr().unwrap());
        let mut serving = JoinSet::new();
        serving.spawn(axum::serve(listener, routes).into_future());
        Self { evm, bitcoin, doubles, doubles_url, _serving: serving }
    }

    pub fn urls(&self) -> Urls {
        Urls {
            evm: self.evm.url().into(),
            bitcoin: self.bitcoin.url().into(),
            relay: self.doubles_url.clone(),
            webhook: format!("{}/webhook", self.doubles_url),
        }
    }

    pub async fn mine(&self) {
        tokio::join!(self.evm.mine(1), self.bitcoin.mine(1));
    }

    pub fn webhook(&self, id: &str) -> Option<Value> {
        self.doubles.webhooks.lock().get(id).cloned()
    }

    /// What the recipient holds of `coin`, `token` or `bitcoin`, in its smallest unit.
    pub async fn balance(&self, asset: &str, recipient: &str) -> U256 {
        match asset {
            "coin" => self.evm.balance(recipient.parse().unwrap()).await,
            "token" => {
                let balance_of = format!("0x70a08231{:0>64}", recipient.trim_start_matches("0x"));
                let call = json!([{ "to": RECORDED["token"], "data": balance_of }, "latest"]);
                text(&self.evm.rpc("eth_call", call).await).parse().unwrap()
            }
            _ => {
                let script = recipient.parse::<bitcoin::Address<_>>().unwrap().assume_checked().script_pubkey();
                U256::from(self.bitcoin.utxos(&script).await.iter().map(|utxo| utxo.sats).sum::<u64>())
            }
        }
    }
}

/// The same transactions at the same times give the same block hashes.
async fn replay_evm(chains: &Value) -> Anvil {
    let genesis_time = chains["evmGenesisTime"].to_string();
    let settings = ["--no-mining", "--order=fifo", "--hardfork=prague", "--slots-in-an-epoch=1", "--timestamp"];
    let node = Anvil::with_args(&[settings.as_slice(), &[&genesis_time]].concat()).await;
    let submit = async |transactions: &Value| {
        for transaction in list(transactions) {
            node.rpc("eth_sendRawTransaction", json!([transaction])).await;
        }
    };
    for block in list(&chains["evmBlocks"]) {
        submit(&block["transactions"]).await;
        node.rpc("evm_mine", json!([block["time"]])).await;
        let mined = node.rpc("eth_getBlockByNumber", json!(["latest", false])).await;
        assert_eq!(mined["hash"], block["hash"], "this anvil builds other blocks than 1.7.1 did");
    }
    node.rpc("evm_setTime", json!([SystemTime::now().duration_since(UNIX_EPOCH).unwrap().as_secs()])).await;
    submit(&chains["evmPool"]).await;
    node
}

async fn replay_bitcoin(chains: &Value) -> Regtest {
    let node = Regtest::with_args(&["-dustrelayfee=0.00003", "-minrelaytxfee=0.00001"]).await;
    assert_eq!(
        node.rpc("getblockhash", json!([0])).await,
        chains["bitcoinGenesis"],
        "the stored blocks are litecoind's: install it, and run the formats:: tests without bitcoind on PATH"
    );
    node.invalidate_block(text(&node.rpc("getblockhash", json!([1])).await).parse().unwrap()).await;
    for block in list(&chains["bitcoinBlocks"]) {
        assert_eq!(node.rpc("submitblock", json!([block])).await, Value::Null);
    }
    for transaction in list(&chains["bitcoinPool"]) {
        node.rpc("sendrawtransaction", json!([transaction])).await;
    }
    node
}

async fn relay_transfer(
    State(doubles): State<Arc<Doubles>>,
    headers: HeaderMap,
    Json(request): Json<Value>,
) -> (StatusCode, Json<Value>) {
    let key = headers["idempotency-key"].to_str().unwrap();
    let mut answers = doubles.relay_answers.lock().await;
    if !answers.contains_key(key) {
        let wallet = list(&RECORDED["wallets"]).iter().find(|wallet| wallet["name"] == "hosted").unwrap();
        let value = ether(text(&request["amount"]));
        let payment = json!({ "from": wallet["address"], "to": request["recipientAddress"], "value": value });
        let hash = doubles.evm.rpc("eth_sendTransaction", json!([payment])).await;
        answers.insert(key.into(), json!({ "executionId": key, "status": "completed", "transactionHash": hash }));
    }
    (StatusCode::ACCEPTED, Json(answers[key].clone()))
}

async fn relay_status(State(doubles): State<Arc<Doubles>>, Path(id): Path<String>) -> Json<Value> {
    Json(doubles.relay_answers.lock().await.values().find(|answer| answer["executionId"] == id).unwrap().clone())
}

async fn take_webhook(State(doubles): State<Arc<Doubles>>, headers: HeaderMap, Json(body): Json<Value>) {
    doubles.webhooks.lock().insert(headers["webhook-id"].to_str().unwrap().into(), body);
}
