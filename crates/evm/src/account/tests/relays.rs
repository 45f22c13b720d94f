use axum::extract::Request;
use axum::http::StatusCode;
use sendonce_client::Client;
use sendonce_core::intent::{Route, TokenMovement};
use sendonce_core::port::{RelayAnswer, SlotStates};

use super::*;
use crate::Relay;

/// A relay that gives one answer to everything, and what it was asked.
async fn relay(status: u16, reply: Value) -> (Relay, Arc<Mutex<Vec<Value>>>) {
    let asked = Arc::new(Mutex::new(Vec::new()));
    let record = asked.clone();
    let app = axum::Router::new().fallback(move |request: Request| async move {
        let (head, body) = request.into_parts();
        let body: Option<Value> = serde_json::from_slice(&axum::body::to_bytes(body, usize::MAX).await.unwrap()).ok();
        let header = |name| head.headers.get(name).map(|value| value.to_str().unwrap().to_owned());
        let (key, prefer) = (header("idempotency-key"), header("prefer"));
        record.lock().push(json!({ "path": head.uri.path(), "key": key, "prefer": prefer, "body": body }));
        (StatusCode::from_u16(status).unwrap(), axum::Json(reply))
    });
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let client = Client::new(&format!("http://{}", listener.local_addr().unwrap()), "kh_test").unwrap();
    tokio::spawn(axum::serve(listener, app).into_future());
    (Relay { client, key_window: 0, network: None }, asked)
}

#[tokio::test]
async fn a_transfer_goes_as_a_transfer_and_a_call_as_its_calldata() {
    let (relay, asked) = relay(202, json!({ "executionId": "r1", "status": "pending" })).await;
    let (network, to) = (network(&["http://127.0.0.1:1"]), format!("{:#x}", recipient(0)));
    let payee = format!("{:#x}", recipient(1));
    let movement = TokenMovement {
        address: None,
        recipient: payee.clone(),
        amount: U256::from(1_500_000),
        from_wallet: true,
        decimals: Some(6),
        symbol: None,
    };
    let token = Action { token: Some(Box::new(movement)), data: [1, 2, 3, 4].into(), ..pay(0) };
    let call = Action {
        route: Route::ContractCall,
        function: Some("f((uint8,bool)[])".into()),
        value: U256::from(1),
        ..token.clone()
    };
    for action in [pay(1), token, call] {
        let answer = relay.hand_over(&network, &action, "k").await;
        assert_eq!(answer, RelayAnswer::Status { request_id: "r1".into(), hash: None, ended: false });
    }
    let asked = asked.lock();
    assert!(asked.iter().all(|request| request["key"] == "k" && request["prefer"] == "respond-async"));
    assert_eq!(
        asked[0]["body"],
        json!({ "chainId": "31337", "recipientAddress": to, "amount": "0.000000000000000001" })
    );
    assert_eq!(
        asked[1]["body"],
        json!({ "chainId": "31337", "recipientAddress": payee, "amount": "1.5", "tokenAddress": to })
    );
    assert_eq!(
        (&asked[2]["path"], &asked[2]["body"]["data"]),
        (&json!("/api/execute/contract-call"), &json!("0x01020304"))
    );
    let abi: Vec<alloy_json_abi::Function> = serde_json::from_str(asked[2]["body"]["abi"].as_str().unwrap()).unwrap();
    assert_eq!((abi[0].signature().as_str(), abi[0].state_mutability.as_json_str()), ("f((uint8,bool)[])", "payable"));
}

#[tokio::test]
async fn only_a_refusal_means_not_sent_and_nothing_is_asked_twice() {
    for (status, not_sent) in [(400, true), (403, true), (409, false), (500, false), (503, false), (202, false)] {
        let (relay, asked) = relay(status, json!({ "error": "no", "originalExecutionId": "other" })).await;
        let answer = relay.hand_over(&network(&["http://127.0.0.1:1"]), &pay(1), "k").await;
        assert_eq!((matches!(answer, RelayAnswer::NotSent(_)), answer == RelayAnswer::Unknown), (not_sent, !not_sent));
        assert_eq!(relay.poll("r1").await, RelayAnswer::Unknown);
        assert_eq!(asked.lock().len(), 2);
    }
}

#[tokio::test]
async fn a_poll_follows_nothing_but_its_own_id() {
    let hash = B256::repeat_byte(7);
    let (relay, asked) =
        relay(200, json!({ "executionId": "r1", "status": "failed", "transactionHash": hash, "retriedAs": "r2" }))
            .await;
    assert_eq!(
        relay.poll("r1").await,
        RelayAnswer::Status { request_id: "r1".into(), hash: Some(hash.into()), ended: true }
    );
    assert_eq!(asked.lock().len(), 1);
    assert_eq!(relay.poll("r9").await, RelayAnswer::Unknown);
}

#[tokio::test]
async fn a_relayed_transaction_counts_only_if_it_is_the_action() {
    let bench = Bench::start().await;
    let (wallet, sponsor) = (bench.wallet.address, bench.node.account(1));
    let token = bench.deploy("Token", &[&6]).await;
    let account = EvmWallet::relayed(network(&[bench.node.url()]), wallet, relay(500, json!({})).await.0).account();
    let succeeds = async |action: Action, hash: TxId| {
        let slot = Watched { attempts: vec![(hash, Purpose::Pay)], ..slot(0, action, 0) };
        assert!(matches!(state(&account).await.unwrap().slots, SlotStates::Relay));
        match verdict(&spends(&account, &[slot]).await.unwrap().found[0].1) {
            Verdict::Success => true,
            Verdict::EffectNotObserved(_) => false,
            other => panic!("{other:?}"),
        }
    };
    let direct = bench.outside(recipient(0), 5).await;
    assert!(succeeds(pay(5), direct).await);
    assert!(!succeeds(pay(6), direct).await);
    assert!(!succeeds(Action { to: format!("{sponsor:#x}"), ..pay(5) }, direct).await);

    bench.node.set_automine(true).await;
    let hash = |receipt: Value| serde_json::from_value::<TxId>(receipt["transactionHash"].clone()).unwrap();
    let strangers = bench.node.transact(json!({ "to": recipient(0), "value": "0x5" })).await;
    assert!(!succeeds(pay(5), hash(strangers)).await);

    bench.node.send(&token, "mint", &[&wallet, &100]).await;
    bench.node.send_from(wallet, &token, "approve", &[&sponsor, &100]).await;
    let sponsored = hash(bench.node.send_from(sponsor, &token, "transferFrom", &[&wallet, &recipient(0), &40]).await);
    assert!(succeeds(call(&token, "transfer", &[&recipient(0), &40]), sponsored).await);
    assert!(!succeeds(call(&token, "transfer", &[&recipient(0), &41]), sponsored).await);
}
