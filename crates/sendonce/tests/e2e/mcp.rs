//! The MCP endpoint, as a client with no library sees it.

use sendonce_testkit::{Api, Method, Output, Reply, U256, ether, recipient, tools};
use serde_json::{Value, json};

use crate::conditions::increment_if_zero;
use crate::rig::{AMOUNT, CHECK_AND_EXECUTE, CONTRACT_CALL, Rig, TRANSFER, call, with};

async fn post(api: &Api, headers: &[(&str, &str)], body: impl ToString) -> Reply {
    let request = api.request(Method::POST, "/mcp").body(body.to_string());
    Reply::to(headers.iter().fold(request, |request, (name, value)| request.header(*name, *value))).await.unwrap()
}

fn message(method: &str, params: Value) -> Value {
    json!({ "jsonrpc": "2.0", "id": 1, "method": method, "params": params })
}

/// The arguments go as text, so that a test decides how a number is written.
async fn tool(api: &Api, name: &str, arguments: impl ToString) -> Result<Value, Value> {
    let body = message("tools/call", json!({ "name": name, "arguments": "ARGUMENTS" })).to_string();
    let reply = post(api, &[], body.replace("\"ARGUMENTS\"", &arguments.to_string())).await.expect_status(200);
    let json = serde_json::from_str(reply["result"]["content"][0]["text"].as_str().unwrap()).unwrap();
    if reply["result"]["isError"] == true { Err(json) } else { Ok(json) }
}

fn transfer(key: &str, index: usize) -> Value {
    json!({ "chain_id": "31337", "to_address": recipient(index), "amount": AMOUNT, "idempotency_key": key })
}

#[tokio::test]
async fn old_and_new_protocol_versions_list_the_same_tools() {
    let rig = Rig::start().await;
    for (asked, agreed) in [("2024-11-05", "2024-11-05"), ("2025-06-18", "2025-06-18"), ("1999-01-01", "2025-11-25")] {
        let hello = message("initialize", json!({ "protocolVersion": asked, "capabilities": {} }));
        let reply = post(&rig.server, &[("host", "pay.example.com")], hello).await;
        assert!(reply.header("mcp-session-id").is_some() && reply.header("content-type") == Some("application/json"));
        assert_eq!(reply.expect_status(200)["result"]["protocolVersion"], agreed);
    }
    let stateless = [("mcp-protocol-version", "2026-07-28")];
    let found = post(&rig.server, &stateless, message("server/discover", json!({}))).await.expect_status(200);
    assert_eq!(
        (&found["result"]["resultType"], &found["result"]["supportedVersions"][0]),
        (&json!("complete"), &json!("2026-07-28"))
    );

    let list = message("tools/list", json!({}));
    let listed = post(&rig.server, &[("mcp-session-id", "from another instance")], &list).await;
    let tools = listed.json["result"]["tools"].as_array().unwrap();
    assert_eq!(post(&rig.server, &stateless, &list).await.json["result"]["tools"], json!(tools));
    assert!(!listed.text.contains("$ref") && !listed.text.contains("\"type\":null"), "{}", listed.text);
    let required: Vec<_> = tools.iter().map(|tool| json!([tool["name"], tool["inputSchema"]["required"]])).collect();
    let expected = json!([
        ["execute_transfer", ["to_address", "amount", "chain_id", "idempotency_key"]],
        ["execute_contract_call", ["contract_address", "chain_id", "idempotency_key"]],
        [
            "execute_check_and_execute",
            ["contract_address", "function_name", "condition", "action", "chain_id", "idempotency_key"]
        ],
        ["execute_deploy", ["bytecode", "chain_id", "idempotency_key"]],
        ["get_direct_execution_status", ["execution_id"]],
        ["get_direct_execution_by_key", ["idempotency_key"]],
        ["get_wallets", []],
        ["get_limits", []],
        ["list_executions", []],
        ["cancel_direct_execution", ["execution_id"]],
    ]);
    assert_eq!(json!(required), expected);
    for tool in &tools[..3] {
        let (about, arguments) = (tool["description"].as_str().unwrap(), &tool["inputSchema"]["properties"]);
        assert!(about.contains("names the work") && about.contains("unconfirmed"), "{about}");
        assert_eq!(arguments["requires"]["items"]["properties"]["function_args"]["type"], "string");
    }
}

#[tokio::test]
async fn every_write_route_and_tool_needs_a_key_and_acts_once_for_it() {
    let rig = Rig::start().await;
    let (first, second) = (rig.node.deploy("Counter", &[]).await, rig.node.deploy("Counter", &[]).await);
    let named = |function: &str, counter: &sendonce_testkit::Contract| json!({ "contract_address": counter.address, "function_name": function, "abi": counter.abi_json() });
    let at_least_zero = json!({ "condition": { "operator": "gte", "value": "0" } });
    let check =
        with(&with(&named("count", &second), at_least_zero.clone()), json!({ "action": named("increment", &second) }));
    let writes = [
        ("execute_transfer", transfer("", 0), TRANSFER, rig.server.transfer_body(recipient(0), AMOUNT)),
        ("execute_contract_call", named("increment", &first), CONTRACT_CALL, call(&first, "increment", json!([]))),
        ("execute_check_and_execute", check, CHECK_AND_EXECUTE, with(&increment_if_zero(&second), at_least_zero)),
    ];
    for (name, arguments, route, body) in writes {
        let keyed = |key: &str| with(&arguments, json!({ "chain_id": 31_337, "idempotency_key": key }));
        let refusal = tool(&rig.server, name, keyed(" ")).await.unwrap_err();
        assert_eq!(
            (&refusal["code"], &refusal["field"]),
            (&json!("idempotency_key_required"), &json!("idempotency_key"))
        );
        assert_eq!(rig.server.post(route, &body).await.expect_status(400)["code"], "idempotency_key_required");

        let by_tool = tool(&rig.server, name, keyed(name)).await.unwrap()["executionId"].clone();
        let by_route = json!(rig.server.write(route, route, &body).await.id());
        for (key, id) in [(name, by_tool), (route, by_route)] {
            rig.server.wait_for_state(id.as_str().unwrap(), "confirmed").await;
            let again =
                [tool(&rig.server, name, keyed(key)).await.unwrap(), rig.server.write(route, key, &body).await.json];
            assert!(
                again.iter().all(|reply| reply["executionId"] == id && reply["idempotentReplay"] == true),
                "{again:?}"
            );
        }
    }
    assert_eq!(rig.node.balance(recipient(0)).await, ether(AMOUNT) * U256::from(2));
    for counter in [first, second] {
        assert_eq!(rig.node.call_number(&counter, "count", &[]).await, U256::from(2));
    }
    let conflict = tool(&rig.server, "execute_transfer", transfer(CONTRACT_CALL, 1)).await.unwrap_err();
    assert!(conflict["code"] == "idempotency_conflict" && conflict["originalExecutionId"].is_string());
}

#[tokio::test]
async fn a_bare_number_keeps_every_digit() {
    let rig = Rig::start().await;
    let zoo = rig.node.deploy("AbiZoo", &[]).await;
    let (amount, big) = ("1.000000000000000001", "100000000000000000000000000000000000001");
    let arguments = transfer("exact", 0).to_string().replace(&format!("\"{AMOUNT}\""), amount);
    let paid = tool(&rig.server, "execute_transfer", arguments).await.unwrap();
    let (address, action) = (zoo.address, r#""function_name": "store(uint256)", "function_args""#);
    let arguments = format!(
        r#"{{"chain_id": 31337, "idempotency_key": "big", "contract_address": "{address}",
            "function_name": "unsignedValue() view returns (uint256)", "condition": {{"operator": "lt", "value": {big}}},
            "action": {{"contract_address": "{address}", {action}: [{big}]}}, "expect_events": [{{"event": "Stored(address,uint256)"}}]}}"#
    );
    let stored = tool(&rig.server, "execute_check_and_execute", arguments).await.unwrap();
    assert_eq!(stored["conditionResult"]["targetValue"], big);
    for reply in [paid, stored] {
        rig.server.wait_for_state(reply["executionId"].as_str().unwrap(), "confirmed").await;
    }
    assert_eq!(rig.node.balance(recipient(0)).await, ether(amount));
    assert_eq!(rig.node.call_number(&zoo, "unsignedValue", &[]).await.to_string(), big);
}

#[tokio::test]
async fn bad_arguments_and_messages_are_named_and_send_nothing() {
    let rig = Rig::start().await;
    let good = transfer("reused", 0);
    let changed = |change: Value| with(&good, change).to_string();
    for (field, arguments) in [
        ("token_adress", changed(json!({ "token_adress": recipient(1) }))),
        ("tokenAddress", changed(json!({ "tokenAddress": recipient(1) }))),
        ("to_address", changed(json!({ "to_address": "0x12" }))),
        ("simulate", changed(json!({ "simulate": "true" }))),
        ("idempotency_key", changed(json!({ "idempotency_key": 7 }))),
        ("idempotency_key", changed(json!({ "idempotency_key": "k".repeat(256) }))),
        ("expect_events[0].name", changed(json!({ "expect_events": [{ "name": "Paid" }] }))),
        ("amount", good.to_string().replacen('{', r#"{"amount":"9","#, 1)),
        ("arguments", "[]".into()),
    ] {
        let refusal = tool(&rig.server, "execute_transfer", &arguments).await.unwrap_err();
        assert!(
            refusal["field"] == field && refusal["error"].as_str().unwrap().contains(field),
            "{arguments}: {refusal}"
        );
    }
    let too_much = tool(&rig.server, "execute_transfer", changed(json!({ "amount": "5000", "simulate": true }))).await;
    assert_eq!(too_much.unwrap_err()["code"], "insufficient_balance");
    let dry_run = tool(&rig.server, "execute_transfer", changed(json!({ "simulate": true }))).await;
    assert_eq!(dry_run.unwrap()["wouldRevert"], false);

    let pay = message("tools/call", json!({ "name": "execute_transfer", "arguments": good }));
    let api = &rig.server;
    for (reply, status, code) in [
        (post(api, &[], "{").await, 400, -32_700),
        (post(api, &[], json!([pay])).await, 400, -32_600),
        (post(api, &[], message("resources/list", json!({}))).await, 200, -32_601),
        (post(api, &[], message("tools/call", json!({ "name": "retry" }))).await, 200, -32_602),
        (post(api, &[("mcp-name", "get_direct_execution_status")], &pay).await, 400, -32_020),
        (post(api, &[("mcp-protocol-version", "1999-01-01")], &pay).await, 400, -32_022),
    ] {
        assert_eq!(reply.expect_status(status)["error"]["code"], code);
    }
    post(api, &[], with(&pay, json!({ "id": null }))).await.expect_status(202);
    post(api, &[], " ".repeat((1 << 20) + 1)).await.expect_status(413);
    post(&api.with_credential("kh_wrong"), &[], &pay).await.expect_status(401);
    let reader = rig.credential(json!({ "scope": "read" })).await;
    assert_eq!(
        tool(&api.with_credential(&reader), "execute_transfer", &good).await.unwrap_err()["code"],
        "insufficient_scope"
    );
    assert_eq!(api.get("/api/execute").await.json["executions"], json!([]));

    let slow = api.with_credential(&rig.credential(json!({ "scope": "read", "rateLimit": 1 })).await);
    let pings = futures_util::future::join_all((0..20).map(|_| post(&slow, &[], message("ping", json!({}))))).await;
    assert!(pings.iter().any(|reply| reply.status == 429 && reply.header("retry-after").is_some()));
}

#[tokio::test]
async fn an_agent_finds_its_work_by_key_and_cancels_it() {
    let rig = Rig::with(&["--no-mining"], "").await;
    let agent =
        rig.server.with_credential(&rig.credential(json!({ "scope": "write", "noCap": true, "readAll": true })).await);
    let others = rig.pay(0).await;
    let arguments = with(&transfer("order 7", 1), json!({ "after": others }));
    let send = message("tools/call", json!({ "name": "execute_transfer", "arguments": arguments }));
    post(&agent, &[("prefer", "respond-async")], send).await.expect_status(200);

    let find = async |key: &str| tool(&agent, "get_direct_execution_by_key", json!({ "idempotency_key": key })).await;
    assert_eq!(find("order 8").await.unwrap()["executions"], json!([]));
    assert_eq!(find("").await.unwrap_err()["field"], "idempotency_key");
    let id = find("order 7").await.unwrap()["executions"][0]["executionId"].as_str().unwrap().to_owned();
    let cancel = async |id: &str| tool(&agent, "cancel_direct_execution", json!({ "execution_id": id })).await;
    assert_eq!(cancel(&others).await.unwrap_err()["code"], "insufficient_scope");
    assert_eq!(cancel(&id).await.unwrap()["state"], "abandoned");
    let status = tool(&agent, "get_direct_execution_status", json!({ "execution_id": id })).await;
    assert_eq!(status, Ok(agent.status(&id).await));

    rig.server.wait_for_state(&others, "sent_unmined").await;
    rig.node.mine(1).await;
    rig.server.wait_for_state(&others, "confirmed").await;
    assert_eq!(rig.node.balances(&[recipient(0), recipient(1)]).await, [ether(AMOUNT), U256::ZERO]);
}

#[tokio::test]
async fn the_official_sdk_pays_once_over_stdio_and_http_on_old_and_new_protocols() {
    let rig = Rig::start().await;
    let caps = json!([{ "chain": "local", "asset": "native", "amount": "1" }]);
    let mut node = rig.client("node", &rig.credential(json!({ "scope": "write", "dailyCaps": caps })).await);
    let given = json!({ "binary": env!("CARGO_BIN_EXE_sendonce"), "to": recipient(0), "amount": AMOUNT });
    node.arg(tools::checkout().join("crates/sendonce/tests/e2e/programs/with_mcp_sdk.cjs")).arg(given.to_string());
    node.env("NODE_PATH", tools::node_modules());
    Output::of(node).await.success();
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn a_web_page_is_refused_even_under_a_name_that_it_points_at_the_server() {
    let rig = Rig::start().await;
    let ping = message("ping", json!({}));
    assert_eq!(post(&rig.server, &[("origin", rig.server.url())], &ping).await.status, 200);
    let rebound = [("origin", "http://pay.example.com"), ("host", "pay.example.com")];
    for headers in [&rebound[..], &[("origin", "https://example.com")], &[("origin", "null")]] {
        assert_eq!(post(&rig.server, headers, &ping).await.expect_status(403)["code"], "origin");
    }
}
