//! How long a write waits for its outcome.

use std::time::Duration;

use sendonce_testkit::{Action, Api, Method, Reply, eventually, recipient};
use serde_json::{Value, json};
use tokio::time::sleep;

use crate::rig::{AMOUNT, Rig, TRANSFER, key};

async fn transfer(api: &Api, index: usize, prefer: Option<&str>) -> Value {
    let mut request = api.request(Method::POST, TRANSFER).header("Idempotency-Key", key(index));
    if let Some(prefer) = prefer {
        request = request.header("Prefer", prefer);
    }
    Reply::to(request.json(&api.transfer_body(recipient(index), AMOUNT))).await.unwrap().expect_status(202)
}

async fn transfer_by_mcp(api: &Api, index: usize) -> Value {
    let arguments =
        json!({ "chain_id": "31337", "to_address": recipient(index), "amount": AMOUNT, "idempotency_key": key(index) });
    let params = json!({ "name": "execute_transfer", "arguments": arguments });
    let message = json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": params });
    let reply = api.post("/mcp", &message).await.expect_status(200);
    serde_json::from_str(reply["result"]["content"][0]["text"].as_str().unwrap()).unwrap()
}

#[tokio::test]
async fn a_key_with_a_long_wait_gets_the_outcome_where_others_get_running() {
    let rig = Rig::start().await;
    let create = ["key", "create", "--name", "patient", "--scope", "write", "--no-cap", "--wait", "90s", "--json"];
    let created: Value = serde_json::from_str(&rig.server.cli(&create).await.success().stdout).unwrap();
    rig.server.restart().await;
    assert!(rig.server.cli(&["key", "list"]).await.success().stdout.contains("writes wait 90 s"));
    let patient = rig.server.with_credential(created["key"].as_str().unwrap());
    rig.node.set_automine(false).await;

    let others = async {
        eventually("two payments to be sent", async || rig.node.pending_nonce(rig.wallet.address).await == 2).await;
        assert_eq!(transfer(&patient, 2, Some("wait=3")).await["status"], "running");
        // This one came later, so the usual wait would have ended for the first two by the time that it has for this.
        assert_eq!(transfer(&rig.server, 3, None).await["status"], "running");
        rig.node.set_automine(true).await;
        rig.node.mine(1).await;
    };
    let (by_http, by_mcp, ()) = tokio::join!(transfer(&patient, 0, None), transfer_by_mcp(&patient, 1), others);
    assert_eq!([&by_http["status"], &by_mcp["status"]], ["completed"; 2]);
    rig.assert_paid_once(0..2).await;
}

#[tokio::test]
async fn the_time_that_the_checks_take_counts_towards_the_wait() {
    let rig = Rig::start().await;
    rig.server.wait_for_state(&rig.pay(0).await, "confirmed").await;
    rig.proxy.on_method("eth_estimateGas", |_| Action::ForwardThenHold);
    let slow_provider = async {
        eventually("the simulation to be held", async || rig.proxy.held() > 0).await;
        sleep(Duration::from_secs(3)).await;
        rig.proxy.heal();
    };
    let (reply, ()) = tokio::join!(transfer(&rig.server, 1, Some("wait=3")), slow_provider);
    assert_eq!(reply["state"], "decided_unsent");
    rig.server.wait_for_state(reply["executionId"].as_str().unwrap(), "confirmed").await;
    rig.assert_paid_once(0..2).await;
}

#[tokio::test]
async fn a_wait_that_cannot_be_kept_is_refused() {
    let rig = Rig::start().await;
    for wait in [json!(301), json!(-1), json!("90s")] {
        let new_key = json!({ "name": "bad", "scope": "admin", "waitSeconds": wait });
        assert_eq!(rig.server.post("/api/keys", &new_key).await.expect_status(400)["field"], "waitSeconds");
    }
    for (wait, advice) in [("90", "such as 90s"), ("1500ms", "whole seconds"), ("1h", "at most 300 seconds")] {
        let output = rig.server.cli(&["key", "create", "--name", "bad", "--scope", "admin", "--wait", wait]).await;
        assert!(output.stderr.contains(advice), "{wait}: {}", output.stderr);
    }
    assert_eq!(rig.server.get("/api/keys").await.expect_status(200)["keys"], json!([]));
}
