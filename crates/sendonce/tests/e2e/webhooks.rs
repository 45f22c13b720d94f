//! Webhooks, as a receiver that uses the `standardwebhooks` library sees them.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::SeqCst;

use axum::body::Bytes;
use axum::http::{HeaderMap, StatusCode};
use parking_lot::Mutex;
use sendonce_core::step::Event;
use sendonce_sandbox::{B256, ETHER, Mining, Options, Orphans, OutsideTx, Sandbox, address_of};
use sendonce_testkit::{Anvil, Port, Server, ServerBuilder, Wallet, ether, eventually, recipient};
use serde_json::{Value, json};
use standardwebhooks::Webhook;
use tokio::net::TcpListener;
use tokio::task::JoinSet;

use crate::rig::{AMOUNT, assert_balances, key, server};

pub const SECRET: &str = "whsec_YSBzZWNyZXQgb25seSBmb3IgdGhlc2UgdGVzdHMu";

#[derive(Default)]
struct Inbox {
    refusing: AtomicBool,
    /// Each try's id and body, and whether it was taken.
    tries: Mutex<Vec<(String, Value, bool)>>,
    unverified: AtomicBool,
}

pub struct Receiver {
    pub url: String,
    inbox: Arc<Inbox>,
    _serving: JoinSet<std::io::Result<()>>,
}

impl Receiver {
    pub async fn start() -> Self {
        let (listener, inbox) = (TcpListener::bind("127.0.0.1:0").await.unwrap(), Arc::<Inbox>::default());
        let (url, shared) = (format!("http://{}/hook", listener.local_addr().unwrap()), inbox.clone());
        let receive = async move |headers: HeaderMap, body: Bytes| {
            shared.unverified.fetch_or(Webhook::new(SECRET).unwrap().verify(&body, &headers).is_err(), SeqCst);
            let (id, taken) = (headers["webhook-id"].to_str().unwrap().into(), !shared.refusing.load(SeqCst));
            shared.tries.lock().push((id, serde_json::from_slice(&body).unwrap(), taken));
            if taken { StatusCode::NO_CONTENT } else { StatusCode::INTERNAL_SERVER_ERROR }
        };
        let mut serving = JoinSet::new();
        serving.spawn(
            axum::serve(listener, axum::Router::new().route("/hook", axum::routing::post(receive))).into_future(),
        );
        Self { url, inbox, _serving: serving }
    }

    /// The bodies that were taken, by id.
    fn taken(&self) -> BTreeMap<String, Value> {
        assert!(!self.inbox.unverified.load(SeqCst), "the library refused a signature");
        let tries = self.inbox.tries.lock();
        tries.iter().filter(|(.., taken)| *taken).map(|(id, body, _)| (id.clone(), body.clone())).collect()
    }

    pub fn of_type(&self, event: &str) -> Vec<Value> {
        self.taken().into_values().filter(|body| body["type"] == event).map(|body| body["data"].clone()).collect()
    }

    pub async fn expect(&self, event: &str, id: &str) -> Value {
        let find = || self.of_type(event).into_iter().find(|data| data["executionId"] == id || data["wallet"] == id);
        eventually(&format!("{event} for {id}"), async || find().is_some()).await;
        find().unwrap()
    }
}

pub fn hooked(builder: ServerBuilder, name: &str, url: &str, more: &str) -> ServerBuilder {
    builder
        .env("HOOK_SECRET", SECRET)
        .config(&format!("[webhooks.{name}]\nurl = '{url}'\nsecret_env = 'HOOK_SECRET'\n{more}"))
}

async fn pay(server: &Server, index: usize) -> String {
    server.pay_until_accepted(&key(index), recipient(index), AMOUNT).await
}

#[tokio::test]
async fn every_kind_of_event_is_delivered_signed_and_only_to_those_who_may_and_want_to_hear() {
    let mining = Mining::Interval(std::time::Duration::from_millis(100));
    let chain = Sandbox::start(Options { mining, finality_depth: 1_000_000, ..Options::default() }).unwrap();
    let wallet = Wallet::random();
    let secret: B256 = wallet.private_key.parse().unwrap();
    chain.fund(address_of(secret).unwrap(), 10 * ETHER);
    let (all, few, others) = (Receiver::start().await, Receiver::start().await, Receiver::start().await);
    let builder = server().evm(&chain.url(), &wallet).config("wallets.main.low_balance = 100");
    let builder = hooked(hooked(builder, "all", &all.url, ""), "few", &few.url, "events = ['wallet.paused']");
    let server = hooked(builder, "others", &others.url, "org = 'other'").start().await;
    let decide = async |id: &str, decision: &str, body: Value| {
        let reply = server.post(&format!("/api/execute/{id}/{decision}"), &body).await;
        assert!(reply.status < 300, "{}", reply.text);
    };
    all.expect("wallet.low_balance", "main").await;

    let first = pay(&server, 0).await;
    let completed = all.expect("execution.completed", &first).await;
    assert_eq!(completed["transactionHash"], server.status(&first).await["transactionHash"]);
    chain.set_mining(Mining::Manual);
    let height = completed["receipts"][0]["blockNumber"].as_u64().unwrap();
    chain.reorg(chain.block_number() - height + 1, Orphans::Forget).unwrap();
    all.expect("execution.reorged", &first).await;
    chain.set_mining(mining);
    server.wait_for_state(&first, "confirmed").await;

    // Someone else takes the nonce of the second payment.
    chain.hold(true);
    let displaced = pay(&server, 1).await;
    server.wait_for_state(&displaced, "sent_unmined").await;
    chain.transact(secret, OutsideTx::pay(recipient(100), 1)).unwrap();
    chain.hold(false);
    assert_eq!(all.expect("execution.uncertain", &displaced).await["reason"], "foreign_transaction");
    chain.configure(|options| options.finality_depth = 1);
    all.expect("execution.final", &first).await;
    server.wait_for(&displaced, |status| status["evidence"].to_string().contains("is final")).await;
    decide(&displaced, "resolve", json!({ "outcome": "not_executed", "note": "test" })).await;
    all.expect("execution.failed", &displaced).await;
    decide(&displaced, "retry", json!({ "note": "test" })).await;
    let retry = all.expect("execution.retried", &displaced).await["retriedAs"].as_str().unwrap().to_owned();
    all.expect("execution.final", &retry).await;

    // The same again, but a reorg then frees the nonce, which the uncertain execution goes on holding.
    chain.configure(|options| options.finality_depth = 1_000_000);
    chain.hold(true);
    let holder = pay(&server, 2).await;
    server.wait_for_state(&holder, "sent_unmined").await;
    let before = chain.block_number();
    chain.transact(secret, OutsideTx::pay(recipient(101), 1)).unwrap();
    all.expect("execution.uncertain", &holder).await;
    chain.set_mining(Mining::Manual);
    chain.reorg(chain.block_number() - before, Orphans::Forget).unwrap();
    chain.set_mining(mining);
    let blocked = all.expect("wallet.blocked", "main").await;
    assert!(blocked["detail"].as_str().unwrap().contains(&holder), "{blocked}");

    server.post("/api/wallets/main/pause", &json!({})).await.expect_status(200);
    assert!(all.expect("wallet.paused", "main").await["nextStep"].as_str().unwrap().contains("unpause"));
    few.expect("wallet.paused", "main").await;
    let kinds = |receiver: &Receiver| {
        receiver.taken().into_values().map(|body| body["type"].to_string()).collect::<BTreeSet<_>>()
    };
    // These need a journal that is damaged or lost, a fee spike or a threshold, and have tests of their own.
    let expected = Event::ALL
        .iter()
        .filter(|event| ![Event::Stopped, Event::Duplicate, Event::OverBudget, Event::AwaitingApproval].contains(event))
        .count();
    assert_eq!([kinds(&all).len(), kinds(&few).len(), kinds(&others).len()], [expected, 1, 0]);

    let openapi = server.get("/openapi.json").await.json;
    for body in all.taken().values() {
        let described = &openapi["webhooks"][body["type"].as_str().unwrap()]["post"]["requestBody"]["content"];
        let reference = described["application/json"]["schema"]["properties"]["data"]["$ref"].as_str().unwrap();
        let schema = openapi.pointer(&reference[1..]).unwrap();
        let has_field = |name: &String| schema["properties"].get(name).is_some();
        assert!(body["data"].as_object().unwrap().keys().all(has_field), "{reference} does not describe {body}");
    }
}

#[tokio::test]
async fn none_is_lost_across_sigkill_and_each_keeps_its_id() {
    const PAYMENTS: usize = 40;
    let (node, receiver) = (Anvil::start().await, Receiver::start().await);
    let builder = server().evm(node.url(), &node.funded_wallet().await);
    let server = hooked(builder, "hook", &receiver.url, "events = ['execution.completed']").start().await;
    receiver.inbox.refusing.store(true, SeqCst);
    let mut ids = BTreeSet::new();
    for index in 0..PAYMENTS {
        ids.insert(pay(&server, index).await);
        if index % 10 == 9 {
            eventually("a first try", async || !receiver.inbox.tries.lock().is_empty()).await;
            receiver.inbox.refusing.store(index < 20, SeqCst);
            server.restart().await;
        }
    }
    let told = || receiver.of_type("execution.completed");
    let told_ids =
        || told().iter().map(|data| data["executionId"].as_str().unwrap().to_owned()).collect::<BTreeSet<_>>();
    eventually("every completion to be delivered", async || told_ids() == ids).await;
    let tried: BTreeSet<String> = receiver.inbox.tries.lock().iter().map(|(id, ..)| id.clone()).collect();
    assert_eq!((told().len(), tried.len()), (PAYMENTS, PAYMENTS), "an event came under two ids");
    assert_balances(&node, 0..PAYMENTS, ether(AMOUNT)).await;
}

#[tokio::test]
async fn endpoints_that_are_dead_or_hang_stop_neither_payments_nor_other_endpoints() {
    let (node, alive) = (Anvil::start().await, Receiver::start().await);
    let (closed, never_accepts) = (Port::reserve(), TcpListener::bind("127.0.0.1:0").await.unwrap());
    let mut builder = hooked(server().evm(node.url(), &node.funded_wallet().await), "alive", &alive.url, "");
    for (name, address) in [("closed", closed.address()), ("hangs", never_accepts.local_addr().unwrap())] {
        builder = hooked(builder, name, &format!("http://{address}/url-secret"), "events = ['execution.completed']");
    }
    let server = builder.start().await;
    for index in 0..5 {
        alive.expect("execution.completed", &pay(&server, index).await).await;
    }
    assert_balances(&node, 0..5, ether(AMOUNT)).await;
    let metrics = server.get("/metrics").await.text;
    for name in ["closed", "hangs"] {
        assert!(metrics.contains(&format!("sendonce_webhooks_pending{{endpoint=\"{name}\"}} 5\n")), "{metrics}");
    }
    eventually("a warning", async || server.logs().contains("will be sent again")).await;
    assert!(!server.logs().contains("url-secret"));
    assert!(server.terminate().await.success());
}
