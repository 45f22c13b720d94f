//! Keys that are kept to their own work, wallets and idempotency keys.

use sendonce_testkit::{Anvil, Output, U256, ether, recipient};
use serde_json::json;

use super::{Door, Key, assert_refused_by, call_tool, decide, tool_text};
use crate::console::Visitor;
use crate::rig::{AMOUNT, Rig, TRANSFER, server, with};

#[tokio::test]
async fn a_key_with_a_prefix_cannot_read_cancel_or_block_the_work_of_another_by_any_route() {
    let rig = Rig::start().await;
    rig.node.set_automine(false).await;
    let payroll = with(&rig.server.transfer_body(recipient(0), "0.731"), json!({ "reference": "salary of the cook" }));
    let id = rig.server.write_until_accepted(TRANSFER, "payroll-1", &payroll).await;
    let hash = rig.server.wait_for_state(&id, "sent_unmined").await["transactionHash"].as_str().unwrap().to_owned();
    let agent = Key::create(&rig.server, json!({ "noCap": true, "keyPrefix": "agent/" })).await;
    let own = agent.pay_until_accepted("agent/1", recipient(1), AMOUNT).await;
    let visitor = Visitor::signed_in_at(&rig.server, &agent.secret).await;
    let payee = recipient(0).to_string();
    let assert_blind = |text: &str| {
        for secret in [&id[..], &payee[..8], "0.731", "of the cook", &hash[..20]] {
            assert!(!text.contains(secret), "{secret} is in {text}");
        }
    };

    for part in ["status", "history"] {
        assert_eq!(agent.get(&format!("/api/execute/{id}/{part}")).await.status, 404);
    }
    for decision in ["cancel", "bump", "retry", "close", "approve", "reject"] {
        assert_eq!(decide(&agent, &id, decision).await.status, 404);
        assert_eq!(visitor.submit(&format!("/executions/{id}/{decision}"), &[("note", "mine")]).await.status, 404);
    }
    assert_eq!(visitor.get(&format!("/executions/{id}")).await.status, 404);
    for tool in ["get_direct_execution_status", "cancel_direct_execution"] {
        assert_eq!(tool_text(&call_tool(&agent, tool, json!({ "execution_id": id })).await)["code"], "not_found");
    }
    let searches = [&id, &hash, &payee, "payroll-1", "cook"].map(|text| format!("search={text}"));
    let filters = ["", "idempotencyKey=payroll-1", "idempotencyKeyPrefix=pay", "state=sent_unmined", "wallet=main"];
    for query in searches.iter().map(String::as_str).chain(filters) {
        assert_blind(&agent.get(&format!("/api/execute?{query}")).await.expect_status(200).to_string());
        assert_blind(&agent.get(&format!("/api/report?{query}")).await.expect_status(200).to_string());
        for page in ["/executions", "/export"] {
            assert!(!visitor.sees(&format!("{page}?{query}"), "0.731").await, "{page} {query}");
        }
    }
    for path in ["/", "/wallets", "/keys"] {
        assert_blind(&visitor.get(path).await.text);
    }
    assert_blind(
        &call_tool(&agent, "get_direct_execution_by_key", json!({ "idempotency_key": "payroll-1" })).await.text,
    );
    let listed = tool_text(&call_tool(&agent, "list_executions", json!({})).await);
    assert_eq!(
        (listed["executions"].as_array().unwrap().len(), &listed["executions"][0]["executionId"]),
        (1, &json!(own))
    );
    assert_eq!(agent.get("/metrics").await.status, 403);

    for door in [Door::Http, Door::Mcp] {
        for (name, fields) in
            [("payroll-1", json!({})), ("payroll-2", json!({})), ("payroll-1", json!({ "simulate": true }))]
        {
            assert_eq!(door.write(&agent, TRANSFER, name, &with(&payroll, fields)).await["code"], "key_prefix");
        }
        let follower = with(&agent.transfer_body(recipient(2), AMOUNT), json!({ "after": id }));
        assert_eq!(door.write(&agent, TRANSFER, "agent/2", &follower).await["field"], "after");
    }
    rig.node.set_automine(true).await;
    assert_eq!(rig.server.transfer("payroll-2", recipient(3), AMOUNT).await.json["status"], "completed");
    assert_eq!(rig.node.balance(recipient(0)).await, ether("0.731"));
}

#[tokio::test]
async fn the_same_request_is_a_replay_for_any_key_and_a_conflict_reveals_nothing() {
    let rig = Rig::start().await;
    let id = rig.pay(0).await;
    let [agent, reader] = [false, true].map(|read_all| json!({ "noCap": true, "readAll": read_all }));
    let (agent, reader) = (Key::create(&rig.server, agent).await, Key::create(&rig.server, reader).await);
    let conflict = agent.transfer("payment-0", recipient(0), "2").await;
    assert!(conflict.json["code"] == "idempotency_conflict" && !conflict.text.contains(&id), "{}", conflict.text);
    assert_eq!(reader.transfer("payment-0", recipient(0), "2").await.json["originalExecutionId"], id);
    assert_eq!(agent.get(&format!("/api/execute/{id}/status")).await.status, 404);

    assert_eq!(agent.transfer("payment-0", recipient(0), AMOUNT).await.id(), id);
    agent.wait_for_state(&id, "confirmed").await;
    assert_refused_by(decide(&agent, &id, "cancel").await, "insufficient_scope");
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn a_key_that_cannot_see_a_batch_does_not_pay_its_rows_again() {
    let rig = Rig::start().await;
    let agent = Key::create(&rig.server, json!({ "noCap": true })).await;
    let pay = ["pay", "sheet.csv", "--chain", "local", "--batch", "wages", "--yes"];
    let write = |amounts: &[&str]| {
        let rows: String = amounts.iter().map(|amount| format!("{},{amount}\n", recipient(0))).collect();
        std::fs::write(rig.server.folder().join("sheet.csv"), format!("recipient,amount\n{rows}")).unwrap();
    };
    write(&["0.1"]);
    rig.server.cli(&pay).await.success();
    write(&["0.2", "0.1"]);
    let mut again = rig.client(env!("CARGO_BIN_EXE_sendonce"), &agent.secret);
    again.args(pay);
    let refused = Output::of(again).await;
    assert_eq!(rig.node.balance(recipient(0)).await, ether("0.1"));
    assert!(refused.stderr.contains("Another key has begun a batch"), "{}", refused.stderr);
}

#[tokio::test]
async fn a_key_that_is_limited_to_a_wallet_sees_and_uses_no_other() {
    let node = Anvil::start().await;
    let (treasury, float) = (node.funded_wallet().await, node.funded_wallet().await);
    let server = server().evm(node.url(), &treasury).wallet("float", &float).start().await;
    let unknown = json!({ "name": "agent", "scope": "write", "noCap": true, "wallets": ["flaot"] });
    assert_eq!(server.post("/api/keys", &unknown).await.expect_status(400)["field"], "wallets[0]");
    let agent = Key::create(&server, json!({ "noCap": true, "wallets": ["float"] })).await;

    let from_treasury = with(&agent.transfer_body(recipient(0), AMOUNT), json!({ "wallet": "main" }));
    assert_refused_by(agent.write(TRANSFER, "one", &from_treasury).await, "wallet");
    assert_eq!(node.balance(recipient(0)).await, U256::ZERO);
    assert_eq!(agent.transfer("one", recipient(0), AMOUNT).await.json["status"], "completed");
    assert_eq!([node.nonce(treasury.address).await, node.nonce(float.address).await], [0, 1]);
    for text in [agent.get("/api/user").await.text, call_tool(&agent, "get_wallets", json!({})).await.text] {
        assert!(text.contains(&float.address.to_string()) && !text.contains(&treasury.address.to_string()), "{text}");
    }
}
