//! Tokens that the configuration names, and the metadata of a request.

use sendonce_sandbox::TOKEN;
use sendonce_testkit::{U256, eventually, recipient};
use serde_json::{Value, json};

use crate::faults::stage::{Stage, assert_says, sandbox};
use crate::incidents::with_usdc;
use crate::rig::{CONTRACT_CALL, TRANSFER, server, with};
use crate::webhooks::{Receiver, hooked};

#[tokio::test]
async fn a_name_works_wherever_the_address_does() {
    let stage = with_usdc(sandbox(|_| {}), "").await;
    let flags = [
        "key",
        "create",
        "--name",
        "agent",
        "--scope",
        "write",
        "--daily-cap",
        "local:usdc=10",
        "--allow",
        "USDC:approve",
        "--json",
    ];
    let created = stage.cli(&flags).await.success().json();
    let agent = stage.with_credential(created["key"].as_str().unwrap());
    let body = stage.transfer_body(recipient(0), "2");

    let id = agent.write_until_accepted(TRANSFER, "one", &with(&body, json!({ "token": "usdc" }))).await;
    for same in [
        json!({ "tokenAddress": TOKEN }),
        json!({ "tokenAddress": "Usdc" }),
        json!({ "token": "USDC", "tokenAddress": TOKEN }),
    ] {
        assert_eq!(agent.write(TRANSFER, "one", &with(&body, same)).await.id(), id);
    }
    for wrong in [json!({ "token": "USDT" }), json!({ "token": "" }), json!({ "token": "ETH", "tokenAddress": TOKEN })]
    {
        assert_eq!(agent.write(TRANSFER, "two", &with(&body, wrong)).await.expect_status(400)["field"], "token");
    }
    let over = with(&body, json!({ "token": "USDC", "amount": "9" }));
    assert_eq!(agent.write(TRANSFER, "two", &over).await.expect_status(403)["code"], "daily_cap");
    assert_eq!(agent.get("/api/limits").await.json["dailyCaps"][0]["asset"], "USDC");

    let to = recipient(0).to_string();
    stage
        .cli(&[
            "ex",
            "transfer",
            "--chain",
            "local",
            "--to",
            &to,
            "--amount",
            "3",
            "--token",
            "USDC",
            "--metadata",
            "a=b=c",
            "--wait",
        ])
        .await
        .success();
    let arguments = json!({ "chain_id": "local", "to_address": to, "amount": "4", "token": "USDC", "idempotency_key": "mcp", "metadata": { "order_id": "9" } });
    let call = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "execute_transfer", "arguments": arguments } });
    let paid: Value =
        serde_json::from_str(agent.post("/mcp", &call).await.json["result"]["content"][0]["text"].as_str().unwrap())
            .unwrap();
    assert_eq!(paid["metadata"], json!({ "order_id": "9" }));
    stage.wait_for_state(paid["executionId"].as_str().unwrap(), "confirmed").await;

    assert_eq!(stage.chain.token_balance(TOKEN, recipient(0)).unwrap(), U256::from(9_000_000));
    let read =
        json!({ "network": "local", "contractAddress": "USDC", "functionName": "balanceOf", "functionArgs": [to] });
    assert_eq!(stage.post(CONTRACT_CALL, &read).await.expect_status(200)["result"], "9000000");
    let tokens = json!([{ "name": "USDC", "address": TOKEN.to_string(), "balance": "91" }]);
    stage.wallet_where("the balance", |wallet| wallet["tokens"] == tokens).await;
    let listed = stage.cli(&["ex", "list", "--token", "usdc", "--json"]).await.success().json();
    assert_eq!(listed["executions"][1]["metadata"], json!({ "a": "b=c" }));
    assert_eq!(stage.get("/api/execute?token=native").await.json["executions"], json!([]));
}

#[tokio::test]
async fn metadata_is_bounded_and_is_not_compared_on_a_replay() {
    let stage = Stage::sandbox("").await;
    let with_pairs = |count: usize| {
        let pairs: serde_json::Map<_, _> = (0..count).map(|index| (index.to_string(), json!("text"))).collect();
        with(&stage.transfer_body(recipient(0), "1"), json!({ "metadata": pairs }))
    };
    assert_says(&stage.write(TRANSFER, "one", &with_pairs(21)).await.expect_status(400)["error"], "20 pairs");
    let id = stage.write_until_accepted(TRANSFER, "one", &with_pairs(20)).await;
    let replay = stage.write(TRANSFER, "one", &with_pairs(1)).await.expect_status(202);
    assert_eq!((&replay["executionId"], replay["metadata"].as_object().unwrap().len()), (&json!(id), 20));
}

#[tokio::test]
async fn a_token_that_the_chain_lacks_stops_the_start() {
    let stage =
        Stage::prepare(sandbox(|_| {}), server(), &format!("chains.local.tokens.USDC.address = '{}'", recipient(0)))
            .await;
    let refused = stage.cli(&["serve"]).await;
    assert!(
        refused.code != Some(0) && refused.stderr.contains("tokens.USDC") && refused.stderr.contains("has no code"),
        "{}",
        refused.stderr
    );
    stage.chain.faults(|faults| faults.down = true);
    stage.restart().await;
}

#[tokio::test]
async fn a_token_under_its_mark_is_announced_and_measured() {
    let receiver = Receiver::start().await;
    let config = format!("chains.local.tokens.USDC = {{ address = '{TOKEN}', low_balance = '50' }}");
    let stage = Stage::prepare(sandbox(|_| {}), hooked(server(), "people", &receiver.url, ""), &config).await;
    stage.chain.mint(stage.wallet.address, 60_000_000);
    stage.restart().await;
    let measures = async |line: &str| eventually(line, async || stage.get("/metrics").await.text.contains(line)).await;
    measures(r#"wallet_token_balance{wallet="main",chain="local",token="USDC"} 60"#).await;
    assert_eq!(receiver.of_type("wallet.low_balance"), Vec::<Value>::new());

    stage
        .write_until_accepted(
            TRANSFER,
            "one",
            &with(&stage.transfer_body(recipient(0), "15"), json!({ "token": "USDC" })),
        )
        .await;
    eventually("the alert", async || !receiver.of_type("wallet.low_balance").is_empty()).await;
    assert_says(&receiver.of_type("wallet.low_balance")[0], "holds 45 USDC, which is under its mark of 50 USDC");
    measures(r#"wallet_token_low_balance{wallet="main",chain="local",token="USDC"} 1"#).await;
}
