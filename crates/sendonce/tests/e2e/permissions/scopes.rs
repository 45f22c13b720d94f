//! Who may use which route: scopes, organisations and rate limits.

use std::collections::BTreeSet;

use sendonce_testkit::{Method, ether, eventually, recipient};

use super::*;
use crate::rig::{AMOUNT, assert_balances};

/// One character for each caller, in this order: no key, a wrong key, a reader, a writer, the writer whose execution it
/// is, an operator, an admin, and another organisation's admin. `y` is let through, `1` is 401, `3` is 403, `4` is 404,
/// and `w` is refused for having no such wallet.
const ROUTES: [(&str, &str); 44] = [
    ("GET /healthz", "yyyyyyyy"),
    ("GET /readyz", "yyyyyyyy"),
    ("GET /metrics", "y1yyyyyy"),
    ("GET /api/chains", "yyyyyyyy"),
    ("GET /api/chains/{chain}/abi", "11yyyyyy"),
    ("GET /api/user", "11yyyyyy"),
    ("GET /api/user/wallet/balances", "11yyyyy4"),
    ("GET /api/health", "yyyyyyyy"),
    ("GET /api/projects", "11yyyyyy"),
    ("GET /api/wallets", "11yyyyyy"),
    ("GET /api/wallets/{name}/coins", "11wwwww4"),
    ("GET /api/report", "11yyyyyy"),
    ("GET /api/attention", "11yyyyyy"),
    ("POST /api/batches/preview", "11yyyyyw"),
    ("POST /api/batches", "113yy3yw"),
    ("GET /api/batches", "11yyyyy4"),
    ("GET /api/batches/progress", "11yyyyy4"),
    ("POST /api/batches/approve", "11333yy4"),
    ("POST /api/batches/reject", "11333yy4"),
    ("GET /api/execute", "11yyyyyy"),
    ("GET /api/execute/{id}/status", "11yyyyy4"),
    ("GET /api/execute/{id}/history", "11yyyyy4"),
    ("POST /api/execute/transfer", "113yy3yw"),
    ("POST /api/execute/contract-call", "113yy3yw"),
    ("POST /api/execute/check-and-execute", "113yy3yw"),
    ("POST /api/execute/deploy", "113yy3yw"),
    ("POST /api/execute/{id}/cancel", "1133yyy4"),
    ("POST /api/execute/{id}/retry", "1133yyy4"),
    ("POST /api/execute/{id}/close", "1133yyy4"),
    ("POST /api/execute/{id}/bump", "11333yy4"),
    ("POST /api/execute/{id}/resume", "11333yy4"),
    ("POST /api/execute/{id}/resolve", "11333yy4"),
    ("POST /api/execute/{id}/approve", "11333yy4"),
    ("POST /api/execute/{id}/reject", "11333yy4"),
    ("POST /api/wallets/{name}/pause", "11333yy4"),
    ("POST /api/wallets/{name}/unpause", "11333yy4"),
    ("GET /api/keys", "113333yy"),
    ("POST /api/keys", "113333yy"),
    ("GET /api/limits", "11yyyyyy"),
    ("GET /api/keys/log", "113333yy"),
    ("GET /api/keys/{id}/work", "113333y4"),
    ("POST /api/keys/{id}/update", "113333y4"),
    ("POST /api/keys/{id}/rotate", "113333y4"),
    ("POST /api/keys/{id}/revoke", "113333y4"),
];

/// The same, for each tool.
const TOOLS: [(&str, &str); 10] = [
    ("execute_transfer", "113yy3yw"),
    ("execute_contract_call", "113yy3yw"),
    ("execute_check_and_execute", "113yy3yw"),
    ("execute_deploy", "113yy3yw"),
    ("get_direct_execution_status", "11yyyyy4"),
    ("get_direct_execution_by_key", "11yyyyyy"),
    ("get_wallets", "11yyyyyy"),
    ("get_limits", "11yyyyyy"),
    ("list_executions", "11yyyyyy"),
    ("cancel_direct_execution", "1133yyy4"),
];

fn verdict(reply: &Value) -> char {
    match (reply["code"].as_str(), reply["field"].as_str()) {
        // The execution that is decided on has settled, so a decision that gets as far as the rules is a 409.
        (None | Some("decision_not_allowed" | "batch_has_changed"), _) => 'y',
        (Some("unauthorized"), _) => '1',
        (Some("insufficient_scope" | "own_work"), _) => '3',
        (Some("not_found"), _) => '4',
        (_, Some("wallet" | "name" | "network" | "chainId")) => 'w',
        _ => panic!("unexpected: {reply}"),
    }
}

#[tokio::test]
async fn every_route_and_tool_with_every_scope() {
    let rig = Rig::start().await;
    let (token, admin) = (rig.token().await, rig.server.api());
    std::fs::write(rig.server.folder().join("token.json"), token.abi_json()).unwrap();
    rig.server.reconfigure(&format!("chains.local.abis.{} = 'token.json'", token.address));
    rig.server.restart().await;
    let mut callers = vec![admin.with_credential(""), admin.with_credential("kh_wrong")];
    let writer = json!({ "noCap": true, "readAll": true });
    let scope = |scope: &str| json!({ "scope": scope });
    let outsider = json!({ "scope": "admin", "org": "other" });
    for settings in [scope("read"), writer.clone(), writer, scope("operator"), scope("admin"), outsider] {
        callers.push(Key::create(&admin, settings).await.api);
    }
    let spare = Key::create(&admin, scope("read")).await;
    let own = confirm(&callers[4], TRANSFER, "own", &admin.transfer_body(recipient(1), AMOUNT)).await;
    let id = own["executionId"].as_str().unwrap();
    let body_for = |name: &str| match name.replace('_', "-") {
        name if name.ends_with("transfer") => admin.transfer_body(recipient(0), AMOUNT),
        name if name.ends_with("contract-call") => call(&token, "transfer", json!([recipient(0), 1])),
        name if name.ends_with("check-and-execute") => conditional_call(&token, "transfer", json!([recipient(0), 1])),
        name if name.ends_with("deploy") => crate::deployments::counter(),
        name if name.contains("batches") => json!({ "batch": "january", "seen": "nothing" }),
        name if name.ends_with("resolve") => json!({ "outcome": "executed" }),
        name if name.ends_with("keys") => json!({ "name": "new", "scope": "read" }),
        name if name.ends_with("by-key") => json!({ "idempotencyKey": "own" }),
        name if name.contains("direct-execution") => json!({ "executionId": id }),
        _ => json!({}),
    };

    for (tool, expected) in TOOLS {
        let mut verdicts = String::new();
        for (index, caller) in callers.iter().enumerate() {
            let mut arguments = tool_arguments(&body_for(tool));
            if tool.starts_with("execute") {
                arguments["idempotency_key"] = format!("{tool} {index}").into();
            }
            let reply = call_tool(caller, tool, arguments).await;
            verdicts.push(verdict(&if reply.status == 401 { reply.json } else { tool_text(&reply) }));
        }
        assert_eq!(verdicts, expected, "{tool}");
    }
    let sheet_query = [("batch", "january"), ("chain", "local")];
    for (route, expected) in ROUTES {
        let (method, path) = route.split_once(' ').unwrap();
        let path = path.replace("{id}", if path.contains("keys") { &spare.id } else { id }).replace("{name}", "main");
        let path = path.replace("{chain}/abi", &format!("local/abi?address={}", token.address));
        let mut verdicts = String::new();
        for (index, caller) in callers.iter().enumerate() {
            let request = caller.request(Method::from_bytes(method.as_bytes()).unwrap(), &path);
            let request = request.header("Idempotency-Key", format!("{route} {index}"));
            let request = match route {
                "POST /api/batches" | "POST /api/batches/preview" => {
                    request.query(&sheet_query).body(format!("{} {AMOUNT}", recipient(2)))
                }
                "GET /api/batches" | "GET /api/batches/progress" => request.query(&sheet_query),
                _ if method == "POST" => request.json(&body_for(&path)),
                _ => request,
            };
            let reply = Reply::to(request).await.unwrap();
            let statuses: &[u16] = match verdict(&reply.json) {
                'y' => &[200, 202, 409],
                '1' => &[401],
                '3' => &[403],
                '4' => &[404],
                _ => &[400],
            };
            assert!(statuses.contains(&reply.status), "{route}: {reply:?}");
            verdicts.push(verdict(&reply.json));
        }
        assert_eq!(verdicts, expected, "{route}");
    }

    // Three callers may send, each by one transfer, two token calls and a deployment, as routes and as tools.
    // The sheet has one row.
    eventually("all is mined", async || rig.node.nonce(rig.wallet.address).await >= 26).await;
    assert_eq!(rig.node.balance(recipient(0)).await, ether("0.006"));
    assert_eq!(rig.node.token_balance(&token, recipient(0)).await.to::<u64>(), 12);
    assert_tables_are_whole(&admin).await;
}

async fn assert_tables_are_whole(admin: &Api) {
    let document = admin.get("/openapi.json").await.expect_status(200);
    for (path, methods) in document["paths"].as_object().unwrap().iter().filter(|(path, _)| path.starts_with("/api")) {
        for method in methods.as_object().unwrap().keys() {
            let route = format!("{} {}", method.to_uppercase(), path.replace("{decision}", "cancel"));
            assert!(ROUTES.iter().any(|(listed, _)| *listed == route), "add {route} to the table");
        }
    }
    let list = admin.post("/mcp", &json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/list" })).await.json;
    let tools = list["result"]["tools"].as_array().unwrap().iter().map(|tool| tool["name"].as_str().unwrap());
    assert_eq!(tools.collect::<BTreeSet<_>>(), TOOLS.map(|(tool, _)| tool).into());
}

#[tokio::test]
async fn an_organisation_has_its_own_wallets_keys_and_executions() {
    let node = sendonce_testkit::Anvil::start().await;
    let (ours, theirs) = (node.funded_wallet().await, node.funded_wallet().await);
    let config = "wallets.theirs = { private_key_env = 'THEIR_KEY', org = 'other' }";
    let server = server().evm(node.url(), &ours).env("THEIR_KEY", &theirs.private_key).config(config).start().await;
    let other = Key::create(&server, json!({ "scope": "admin", "org": "other" })).await;
    let payment = |index| server.transfer_body(recipient(index), AMOUNT);

    let first = confirm(&server, TRANSFER, "same key", &payment(0)).await;
    for (field, value) in [("wallet", json!("main")), ("after", first["executionId"].clone())] {
        let refusal = other.write(TRANSFER, "same key", &with(&payment(1), json!({ field: value }))).await;
        assert_eq!(refusal.expect_status(400)["field"], field);
    }
    let second = confirm(&other, TRANSFER, "same key", &payment(1)).await;
    assert_balances(&node, 0..2, ether(AMOUNT)).await;
    assert_eq!((node.nonce(ours.address).await, node.nonce(theirs.address).await), (1, 1));

    let first_hash = first["transactionHash"].as_str().unwrap();
    for path in ["/api/execute", "/api/execute?idempotencyKey=same%20key", "/api/wallets", "/api/keys"] {
        let shown = other.get(path).await.expect_status(200).to_string().to_lowercase();
        assert!(!shown.contains(&format!("{:x}", ours.address)) && !shown.contains("default"), "{path}: {shown}");
    }
    assert_eq!(other.get(&format!("/api/execute?search={first_hash}")).await.json["executions"], json!([]));
    server.get(&format!("/api/execute/{}/status", second["executionId"].as_str().unwrap())).await.expect_status(404);
    let for_default = json!({ "name": "new", "scope": "admin", "org": "default" });
    assert_refused_by(other.post("/api/keys", &for_default).await, "organisation");
}

#[tokio::test]
async fn a_key_over_its_rate_is_told_when_to_come_back_and_slows_no_other() {
    let rig = Rig::start().await;
    let agent = Key::create(&rig.server, json!({ "noCap": true, "rateLimit": 1 })).await;
    let too_much = agent.transfer_body(recipient(0), "1000000");
    let replies = futures_util::future::join_all((0..20).map(|_| agent.write(TRANSFER, "unused", &too_much))).await;
    let limited = replies.iter().find(|reply| reply.status == 429).expect("a 429");
    assert!(limited.header("retry-after").unwrap().parse::<u64>().unwrap() >= 1);
    for _ in 0..20 {
        rig.server.get("/api/execute").await.expect_status(200);
    }
    let id = agent.pay_until_accepted("unused", recipient(0), AMOUNT).await;
    rig.server.wait_for_state(&id, "confirmed").await;
    rig.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn only_a_key_made_for_it_may_write_without_an_idempotency_key() {
    let rig = Rig::start().await;
    let settings = json!({ "dailyCaps": [cap("native", AMOUNT)] });
    let strict = Key::create(&rig.server, settings.clone()).await;
    let keyless = Key::create(&rig.server, with(&settings, json!({ "allowKeyless": true }))).await;
    let payment = strict.transfer_body(recipient(0), AMOUNT);
    assert_eq!(strict.post(TRANSFER, &payment).await.expect_status(400)["code"], "idempotency_key_required");
    rig.server.wait_for_state(&keyless.post(TRANSFER, &payment).await.id(), "confirmed").await;
    assert_refused_by(keyless.post(TRANSFER, &payment).await, "daily_cap");
    rig.assert_paid_once(0..1).await;
}
