//! Wallets that hand their work to another service.

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use axum::Json;
use axum::http::StatusCode;
use sendonce_testkit::{ADMIN_KEY, Anvil, LossyHttp, Rpc, Server, U256, ether, eventually, recipient};

use super::*;
use crate::rig::{AMOUNT, assert_balances, key, token_transfer};

async fn relaying(rpc_url: &str, relay_url: &str, api_key: &str, address: Address, more: &str) -> Server {
    let relay = format!("relay = {{ url = '{relay_url}', api_key_env = 'RELAY_KEY', address = '{address}' }}");
    server_with_wallet(rpc_url, &relay).env("RELAY_KEY", api_key).config(more).start().await
}

#[tokio::test]
async fn with_another_sendonce_as_the_relay_and_a_window_lost_replies_pay_once() {
    let relay = Rig::start().await;
    let (token, lossy) = (relay.token().await, LossyHttp::start(relay.server.url()).await);
    let window = "wallets.main.relay.key_window = '1h'";
    let server = relaying(relay.node.url(), lossy.url(), ADMIN_KEY, relay.wallet.address, window).await;

    lossy.drop_next_posts(2);
    let status = confirm(&server, TRANSFER, &key(0), &server.transfer_body(recipient(0), AMOUNT)).await;
    assert!(lossy.dropped() == 2 && status["guarantee"].as_str().unwrap().contains("relay"), "{status}");
    assert_eq!(status["receipts"][0]["verified"], true);

    // No reply gets through before a crash.
    lossy.drop_replies(|_| true);
    let coin = server.pay_until_accepted(&key(1), recipient(1), AMOUNT).await;
    eventually("it is paid", async || relay.node.nonce(relay.wallet.address).await == 2).await;
    decide(&server, &coin, "cancel").await.expect_status(409);
    server.restart().await;
    lossy.drop_next_posts(1);
    server.wait_for_state(&coin, "confirmed").await;

    lossy.drop_next_posts(1);
    confirm(&server, TRANSFER, "token", &token_transfer(&token, recipient(0), "1")).await;
    lossy.drop_next_posts(1);
    confirm(&server, CALL, "call", &call(&token, "mint(address,uint256)", json!([recipient(0), 5]))).await;
    relay.assert_paid_once(0..2).await;
    assert_eq!(relay.node.token_balance(&token, recipient(0)).await, U256::from(1_000_005));
    assert_eq!(relay.node.nonce(relay.wallet.address).await, 4);
}

#[tokio::test]
async fn a_relays_refusal_fails_the_work_with_nothing_paid() {
    let relay = Rig::start().await;
    let capped = Key::create(&relay.server, json!({ "dailyCaps": [cap("native", AMOUNT)] })).await;
    let server = relaying(relay.node.url(), relay.server.url(), &capped.secret, relay.wallet.address, "").await;
    let refused = server.pay_until_accepted(&key(0), recipient(0), "1").await;
    assert_eq!(server.wait_for_state(&refused, "abandoned").await["reason"], "relay_refused");
    confirm(&server, TRANSFER, &key(1), &server.transfer_body(recipient(1), AMOUNT)).await;
    assert_eq!(relay.node.balances(&[recipient(0), recipient(1)]).await, [U256::ZERO, ether(AMOUNT)]);
}

/// A relay that pays for every request, whatever its key. Gives its URL and how often it has been called.
async fn forgetful_relay(node: &Anvil) -> (String, Arc<AtomicUsize>) {
    let (rpc, from, calls) = (Rpc::new(node.url()), node.account(0), Arc::new(AtomicUsize::new(0)));
    let counter = calls.clone();
    let pay = async move |Json(body): Json<Value>| {
        let id = counter.fetch_add(1, Ordering::SeqCst).to_string();
        let payment =
            json!({ "from": from, "to": body["recipientAddress"], "value": ether(body["amount"].as_str().unwrap()) });
        let hash = rpc.rpc("eth_sendTransaction", json!([payment])).await;
        (StatusCode::ACCEPTED, Json(json!({ "executionId": id, "status": "completed", "transactionHash": hash })))
    };
    let listener = tokio::net::TcpListener::bind("127.0.0.1:0").await.unwrap();
    let url = format!("http://{}", listener.local_addr().unwrap());
    tokio::spawn(axum::serve(listener, axum::Router::new().route(TRANSFER, axum::routing::post(pay))).into_future());
    (url, calls)
}

#[tokio::test]
async fn by_default_a_lost_reply_is_uncertain_and_never_sent_again() {
    let node = Anvil::start().await;
    let (url, calls) = forgetful_relay(&node).await;
    let lossy = LossyHttp::start(&url).await;
    let server = relaying(node.url(), lossy.url(), "kh_relay", node.account(0), "").await;
    lossy.drop_next_posts(1);
    let id = server.pay_until_accepted(&key(0), recipient(0), AMOUNT).await;
    let status = server.wait_for_state(&id, "uncertain").await;
    assert_eq!((&status["status"], &status["reason"]), (&json!("unconfirmed"), &json!("relay_outcome_unknown")));
    assert!(status["guarantee"].is_string());

    for decision in ["cancel", "bump", "resume", "retry", "close"] {
        decide(&server, &id, decision).await.expect_status(409);
    }
    // A window that is configured afterwards does not wake it either.
    server.reconfigure("wallets.main.relay.key_window = '1h'");
    server.restart().await;
    assert_eq!(server.pay_until_accepted(&key(0), recipient(0), AMOUNT).await, id);
    confirm(&server, TRANSFER, &key(1), &server.transfer_body(recipient(1), AMOUNT)).await;
    assert_eq!(server.status(&id).await["state"], "uncertain");
    assert_eq!(resolve(&server, &id, "executed").await.expect_status(200)["status"], "completed");
    assert_eq!(calls.load(Ordering::SeqCst), 2);
    assert_balances(&node, 0..2, ether(AMOUNT)).await;
}
