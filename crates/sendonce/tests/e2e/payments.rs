//! Coin and token payments, from the request to the verified receipt.

use sendonce_testkit::{
    ADMIN_KEY, Action, Answer, Anvil, Fault, Method, Output, Reply, U256, ether, eventually, recipient,
};
use serde_json::{Value, json};

use crate::rig::{AMOUNT, Rig, TRANSFER, assert_balances, server, token_transfer, with};

#[tokio::test]
async fn curl_and_the_command_line_each_pay_coin_and_a_token() {
    let rig = Rig::start().await;
    let token = rig.token().await;
    let mut ids = Vec::new();
    for (key, body) in [
        ("coin", rig.server.transfer_body(recipient(0), "0.5")),
        ("token", token_transfer(&token, recipient(0), "1.25")),
    ] {
        let mut curl = tokio::process::Command::new("curl");
        curl.args(["-sS", "--noproxy", "*", "-d", &body.to_string(), &format!("{}{TRANSFER}", rig.server.url())]);
        curl.args(["-H", &format!("Authorization: Bearer {ADMIN_KEY}"), "-H", &format!("Idempotency-Key: {key}")]);
        ids.push(Output::of(curl).await.json());
    }
    let (to, token_address) = (recipient(1).to_string(), token.address.to_string());
    for what in [&["--amount", "0.5"][..], &["--amount", "1.25", "--token-address", &token_address]] {
        let args = [&["ex", "transfer", "--chain", "31337", "--to", &to, "--wait", "--json"], what].concat();
        ids.push(rig.server.cli(&args).await.json());
    }
    for reply in ids {
        assert_eq!(reply["status"], "completed", "{reply}");
        let id = reply["executionId"].as_str().unwrap();
        let status = rig.server.cli(&["ex", "status", id, "--require-verified", "--json"]).await.json();
        assert_eq!(
            rig.node.receipt(status["transactionHash"].as_str().unwrap().parse().unwrap()).await["status"],
            "0x1"
        );
    }
    assert_balances(&rig.node, 0..2, ether("0.5")).await;
    assert_eq!(rig.node.token_balances(&token, &[recipient(0), recipient(1)]).await, [U256::from(1_250_000); 2]);
}

#[tokio::test]
async fn an_outcome_is_reported_at_depth_and_then_as_final() {
    let rig = Rig::with(&["--slots-in-an-epoch", "3"], "chains.local.confirmations = 3").await;
    let id = rig.pay(0).await;
    rig.server.wait_for(&id, |status| status["waitingFor"] == "confirmations").await;
    rig.node.mine(1).await;
    let height = rig.node.block_number().await;
    eventually("the lane has seen the second block", async || {
        rig.server.get("/api/wallets").await.json["wallets"][0]["providers"][0]["height"] == height
    })
    .await;
    assert_eq!(rig.server.status(&id).await["status"], "running");

    rig.node.mine(1).await;
    assert_eq!(rig.server.wait_for_state(&id, "confirmed").await["final"], false);
    rig.node.mine(6).await;
    rig.server.wait_for(&id, |status| status["final"] == true).await;

    let history = rig.server.get(&format!("/api/execute/{id}/history")).await;
    let kinds: Vec<&Value> = history.json["entries"].as_array().unwrap().iter().map(|entry| &entry["kind"]).collect();
    assert_eq!((kinds[0], kinds[1], kinds[kinds.len() - 1]), (&json!("bound"), &json!("signed"), &json!("final")));
    assert!(!history.text.contains(&rig.proxy.raw_transactions()[0][2..]), "signed bytes are never served");
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn a_chain_without_a_base_fee_is_paid_with_a_legacy_transaction() {
    let rig = Rig::with(&["--hardfork", "berlin"], "").await;
    let status = rig.server.transfer("legacy", recipient(0), AMOUNT).await.expect_status(202);
    assert_eq!(rig.node.rpc("eth_getTransactionByHash", json!([status["transactionHash"]])).await["type"], "0x0");
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn bad_input_names_its_field_sends_nothing_and_leaves_the_key_unused() {
    let rig = Rig::start().await;
    let (token, good) = (rig.token().await, rig.server.transfer_body(recipient(0), AMOUNT));
    for (field, change) in [
        ("tokenAdress", json!({ "tokenAdress": token.address })),
        ("simulate", json!({ "simulate": "true" })),
        ("network", json!({ "network": "elsewhere" })),
        ("wallet", json!({ "wallet": "other" })),
        ("expiresAt", json!({ "expiresAt": "2001-01-01T00:00:00Z" })),
        ("recipientAddress", json!({ "recipientAddress": "0x1234" })),
        ("recipientAddress", json!({ "recipientAddress": "0x5aAeb6053F3E94C9b9A09f33669435E7Ef1BeAeD" })),
        ("amount", json!({ "amount": "-1" })),
        ("amount", json!({ "amount": "0.000" })),
        ("amount", json!({ "amount": "0.0000000000000000001" })),
        ("amount", json!({ "amount": "1000000000000000" })),
        ("amount", json!({ "amount": "0.0000001", "tokenAddress": token.address })),
        ("amount", json!({ "amount": "1000.000001", "tokenAddress": token.address })),
        ("tokenAddress", json!({ "tokenAddress": recipient(9) })),
    ] {
        let refusal = rig.server.write(TRANSFER, "reused", &with(&good, change.clone())).await.expect_status(400);
        assert_eq!(refusal["field"], field, "{change}: {refusal}");
    }
    for (path, body) in [
        (TRANSFER.into(), "{".into()),
        (TRANSFER.into(), "[]".into()),
        (format!("{TRANSFER}?simulate=true"), good.to_string()),
    ] {
        let request = rig.server.request(Method::POST, &path).header("Idempotency-Key", "reused").body::<String>(body);
        Reply::to(request).await.unwrap().expect_status(400);
    }
    assert_eq!(rig.server.post(TRANSFER, &good).await.expect_status(400)["code"], "idempotency_key_required");
    rig.server.with_credential("kh_wrong").write(TRANSFER, "reused", &good).await.expect_status(401);
    let dry_run = rig.server.write(TRANSFER, "reused", &with(&good, json!({ "simulate": true, "amount": "2" }))).await;
    assert_eq!(dry_run.expect_status(200)["gasEstimate"], "21000");
    assert!(rig.proxy.raw_transactions().is_empty());

    assert_eq!(rig.server.write(TRANSFER, "reused", &good).await.expect_status(202)["status"], "completed");
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn unsettled_work_counts_against_the_balance() {
    let rig = Rig::with(&["--no-mining"], "").await;
    rig.node.set_balance(rig.wallet.address, ether("1")).await;
    let first = rig.server.pay_until_accepted("first", recipient(0), "0.6").await;
    let refusal = rig.server.transfer("second", recipient(1), "0.6").await.expect_status(400);
    assert_eq!((&refusal["code"], &refusal["field"]), (&json!("insufficient_balance"), &json!("amount")));

    rig.server.wait_for_state(&first, "sent_unmined").await;
    rig.node.mine(1).await;
    rig.server.pay_until_accepted("second", recipient(1), "0.39").await;
}

#[tokio::test]
async fn a_dead_node_stops_neither_the_start_nor_replays_nor_statuses() {
    let rig = Rig::start().await;
    let paid = rig.server.transfer("before", recipient(0), AMOUNT).await.expect_status(202);
    rig.proxy.set_fault(Fault::Down);
    rig.server.restart().await;

    let replay = rig.server.transfer("before", recipient(0), AMOUNT).await.expect_status(202);
    assert_eq!((&replay["transactionHash"], &replay["status"]), (&paid["transactionHash"], &json!("completed")));
    assert_eq!(rig.server.status(paid["executionId"].as_str().unwrap()).await["status"], "completed");
    let refusal = rig.server.transfer(&crate::rig::key(1), recipient(1), AMOUNT).await;
    assert!(refusal.status == 503 && refusal.header("retry-after").is_some(), "{refusal:?}");

    rig.proxy.heal();
    rig.server.wait_for_state(&rig.pay(1).await, "confirmed").await;
    rig.assert_paid_once(0..2).await;
}

#[tokio::test]
async fn a_provider_of_another_chain_is_never_used() {
    let rig = Rig::start().await;
    let other = Anvil::with_args(&["--chain-id", "5"]).await;
    let stranger = sendonce_testkit::Proxy::start(other.url()).await;
    rig.server.reconfigure(&format!("chains.local.rpc = ['{}', '{}']", stranger.url(), rig.proxy.url()));
    rig.server.restart().await;
    rig.server.wait_for_state(&rig.pay(0).await, "confirmed").await;
    assert_eq!(stranger.counts().into_keys().collect::<Vec<_>>(), ["eth_chainId"]);
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn a_wallet_that_has_sent_before_starts_paused_until_it_is_unpaused() {
    let node = Anvil::start().await;
    let wallet = node.funded_wallet().await;
    node.impersonate(wallet.address).await;
    node.transact(json!({ "from": wallet.address, "to": recipient(7), "value": "0x1" })).await;
    let server = server().evm(node.url(), &wallet).start().await;

    assert_eq!(server.transfer("first", recipient(0), AMOUNT).await.expect_status(503)["code"], "wallet_paused");
    eventually("the log says how to go on", async || server.logs().contains("wallet unpause main")).await;
    server.cli(&["wallet", "unpause", "main", "--yes", "--json"]).await.json();
    assert_eq!(server.transfer("first", recipient(0), AMOUNT).await.expect_status(202)["status"], "completed");
    assert_balances(&node, 0..1, ether(AMOUNT)).await;
}

#[tokio::test]
async fn sigterm_answers_waiting_requests_and_the_work_goes_on_after_a_restart() {
    let rig = Rig::start().await;
    rig.proxy.on_send(|_| Action::Answer(Answer::error("the node is busy")));
    let api = rig.server.api();
    let waiting = tokio::spawn(async move { api.transfer("drained", recipient(0), AMOUNT).await });
    eventually("it has been offered", async || !rig.proxy.raw_transactions().is_empty()).await;
    assert!(rig.server.terminate().await.success());
    let reply = waiting.await.unwrap();
    assert_eq!((reply.status, &reply.json["status"]), (202, &json!("running")));

    rig.proxy.heal();
    rig.server.restart().await;
    rig.server.wait_for_state(&reply.id(), "confirmed").await;
    rig.assert_paid_once(0..1).await;
}
