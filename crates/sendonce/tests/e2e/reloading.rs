//! SIGHUP changes a running server, and a bad file changes nothing.

use std::cell::Cell;

use futures_util::future::join_all;
use sendonce_testkit::{Anvil, Fault, Method, Proxy, Reply, eventually, recipient};
use serde_json::json;

use crate::rig::{AMOUNT, Rig, TRANSFER, assert_balances, key, listed, server, with};
use crate::webhooks::{Receiver, SECRET};

const RELOADED: &str = "was reloaded";

#[tokio::test]
async fn new_chains_wallets_tokens_urls_and_webhooks_take_effect() {
    let (node, other_node) = (Anvil::start().await, Anvil::with_args(&["--chain-id", "777"]).await);
    let (wallet, second, proxy) =
        (node.funded_wallet().await, node.funded_wallet().await, Proxy::start(node.url()).await);
    other_node.set_balance(wallet.address, sendonce_testkit::ether("1")).await;
    let builder = server().evm(proxy.url(), &wallet).env("SECOND", &second.private_key).env("HOOK", SECRET);
    let rig = Rig { server: builder.start().await, proxy, node, wallet };
    let (server, token, receiver) = (&rig.server, rig.token().await, Receiver::start().await);
    server.reconfigure(&format!(
        "chains.local.rpc = ['{}']
         chains.local.tokens.USDC.address = '{}'
         chains.other = {{ chain_id = 777, rpc = ['{}'], confirmations = 1 }}
         wallets.main.default = true
         wallets.second = {{ private_key_env = 'SECOND', chains = ['local'] }}
         webhooks.books = {{ url = '{}', secret_env = 'HOOK' }}",
        rig.node.url(),
        token.address,
        other_node.url(),
        receiver.url
    ));
    assert!(server.reload().await.contains(RELOADED));
    rig.proxy.set_fault(Fault::Down);

    let changes = [json!({}), json!({ "wallet": "second" }), json!({ "network": "other" }), json!({ "token": "USDC" })];
    for (index, change) in changes.into_iter().enumerate() {
        let body = with(&server.transfer_body(recipient(index), AMOUNT), change);
        receiver.expect("execution.completed", &server.write_until_accepted(TRANSFER, &key(index), &body).await).await;
    }
    rig.assert_paid_once(0..2).await;
    assert_balances(&other_node, 2..3, sendonce_testkit::ether(AMOUNT)).await;
    assert_eq!(rig.node.token_balance(&token, recipient(3)).await, 1_000);
    assert_eq!((rig.node.nonce(rig.wallet.address).await, rig.node.nonce(second.address).await), (2, 1));
}

#[tokio::test]
async fn a_bad_file_changes_nothing() {
    let rig = Rig::start().await;
    let path = rig.server.folder().join("sendonce.toml");
    let good = std::fs::read_to_string(&path).unwrap();
    let no_token = format!("chains.local.tokens.USDC.address = '{}'", recipient(9));
    let other_node = Anvil::with_args(&["--chain-id", "777"]).await;
    let wrong_chain = format!("chains.local.rpc = ['{}']", other_node.url());
    let faults = [
        (wrong_chain.as_str(), "chains.local.rpc"),
        ("chains.local.confirmation = 3", "unknown field"),
        ("wallets.second.private_key_env = 'UNSET'", "wallets.second.private_key_env"),
        ("listen = '127.0.0.1:1'", "only with a restart"),
        (&no_token, "chains.local.tokens.USDC"),
        ("wallets.main.org = 'other'", "moved_from_org"),
    ];
    for (index, (change, words)) in faults.into_iter().enumerate() {
        rig.server.reconfigure(change);
        let outcome = rig.server.reload().await;
        assert!(outcome.contains("not reloaded") && outcome.contains(words), "{outcome}");
        rig.server.wait_for_state(&rig.pay(index).await, "confirmed").await;
        std::fs::write(&path, &good).unwrap();
    }
    rig.assert_paid_once(0..faults.len()).await;
    assert_eq!(rig.server.logs().matches("lane started").count(), 1);
}

#[tokio::test]
async fn payments_go_on_through_reloads_and_none_is_repeated() {
    let rig = Rig::start().await;
    let (next, is_done) = (Cell::new(0), Cell::new(false));
    let client = async || {
        let mut ids = Vec::new();
        while !is_done.get() {
            ids.push(rig.pay(next.replace(next.get() + 1)).await);
        }
        ids
    };
    let reloads = async {
        for _ in 0..4 {
            let before = next.get();
            eventually("more payments", async || next.get() >= before + 8).await;
            assert!(rig.server.reload().await.contains(RELOADED));
        }
        is_done.set(true);
    };
    let (ids, ()) = tokio::join!(join_all([client(), client()]), reloads);
    for id in ids.concat() {
        rig.server.wait_for_state(&id, "confirmed").await;
    }
    rig.assert_paid_once(0..next.get()).await;
    assert_eq!(rig.node.nonce(rig.wallet.address).await, next.get() as u64);
}

#[tokio::test]
async fn a_request_that_waits_gets_its_outcome_from_after_the_reload() {
    let rig = Rig::start().await;
    rig.server.wait_for_state(&rig.pay(0).await, "confirmed").await;
    rig.node.set_automine(false).await;
    let request = rig.server.request(Method::POST, TRANSFER).header("Idempotency-Key", key(1));
    let request = request.header("Prefer", "wait=100").json(&rig.server.transfer_body(recipient(1), AMOUNT));
    let meanwhile = async {
        eventually("it is sent", async || rig.node.pending_nonce(rig.wallet.address).await == 2).await;
        assert!(rig.server.reload().await.contains(RELOADED));
        rig.node.set_automine(true).await;
        rig.node.mine(1).await;
    };
    let (reply, ()) = tokio::join!(Reply::to(request), meanwhile);
    assert_eq!(reply.unwrap().expect_status(202)["status"], "completed");
    rig.assert_paid_once(0..2).await;
    assert_eq!(listed(&rig.server, "main").await["paused"], false);
}
