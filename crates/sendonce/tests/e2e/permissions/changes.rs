//! Keys that are updated, rotated and revoked.

use futures_util::{StreamExt, stream};
use parking_lot::Mutex;
use sendonce_testkit::{eventually, recipient};
use serde_json::{Value, json};

use super::{Key, assert_refused_by, cap};
use crate::console::Visitor;
use crate::rig::{AMOUNT, Rig, exported, key};

#[tokio::test]
async fn a_key_is_rotated_during_a_thousand_payments_and_none_is_refused_or_cancelled() {
    let rig = Rig::with(&["--block-time", "0.5"], "").await;
    let agent = Key::create(&rig.server, json!({ "dailyCaps": [cap("native", "1")] })).await;
    let secret = Mutex::new(agent.secret.clone());
    let rotate = async |grace: &str| {
        let rotated = rig.server.cli(&["key", "rotate", &agent.id, "--grace", grace, "--json"]).await.success().json();
        assert_eq!(rotated["id"], agent.id);
        rotated["key"].as_str().unwrap().to_owned()
    };
    let pay = async |index: usize| {
        if index == 300 {
            let rotated = rotate("1h").await;
            *secret.lock() = rotated;
        }
        // Half of the clients never hear of the new secret.
        let secret = if index.is_multiple_of(2) { agent.secret.clone() } else { secret.lock().clone() };
        rig.server.with_credential(&secret).pay_until_accepted(&key(index), recipient(index), AMOUNT).await
    };
    let ids: Vec<String> = stream::iter(0..1_000).map(pay).buffered(32).collect().await;
    let visitor = Visitor::signed_in_at(&rig.server, &agent.secret).await;

    let newest = rig.server.with_credential(&rotate("0s").await);
    let second = secret.lock().clone();
    for old in [&agent.secret, &second] {
        assert_eq!(rig.server.with_credential(old).get("/api/limits").await.status, 401);
    }
    assert!(visitor.sees("/", "Sign in").await);
    newest.wait_for_state(ids.last().unwrap(), "confirmed").await;
    let is_done = async || exported(&rig.server).await.iter().all(|status| status["state"] == "confirmed");
    eventually("every payment", is_done).await;
    rig.assert_paid_once(0..1_000).await;
    assert_refused_by(newest.transfer("one more", recipient(0), AMOUNT).await, "daily_cap");
}

#[tokio::test]
async fn an_update_keeps_usage_and_what_it_leaves_out_and_the_log_says_who_did_what() {
    let rig = Rig::start().await;
    let settings = json!({ "dailyCaps": [cap("native", "1")], "txCaps": [cap("native", "0.8")], "keyPrefix": "a-" });
    let agent = Key::create(&rig.server, settings).await;
    let update = async |flags: &[&str]| rig.server.cli(&[&["key", "update", &agent.id], flags].concat()).await;
    let first = agent.transfer("a-1", recipient(0), "0.7").await.id();
    assert_refused_by(agent.transfer("a-2", recipient(0), "0.7").await, "daily_cap");

    update(&["--daily-cap", "local:native=1.5", "--key-prefix", "b-"]).await.success();
    assert_eq!(agent.transfer("a-1", recipient(0), "0.7").await.id(), first);
    assert_refused_by(agent.transfer("b-2", recipient(0), "0.81").await, "transaction_cap");
    assert_eq!(agent.transfer("b-2", recipient(0), "0.7").await.json["status"], "completed");
    assert_refused_by(agent.transfer("b-3", recipient(0), "0.2").await, "daily_cap");
    assert!(update(&["--clear", "daily-cap"]).await.stderr.contains("--no-cap"));
    update(&["--approval-above", "local:native=1.45"]).await.success();
    assert_eq!(agent.transfer("b-3", recipient(0), "0.1").await.json["state"], "awaiting_approval");

    let preview = rig.server.cli(&["key", "revoke", &agent.id, "--dry-run"]).await.success().stdout;
    assert!(preview.contains("gives up 1 execution") && preview.contains("0.1 ETH"), "{preview}");
    agent.get("/api/limits").await.expect_status(200);
    assert!(rig.server.cli(&["key", "revoke", &agent.id]).await.success().stdout.contains("gives up 1 execution"));
    assert!(update(&["--no-cap"]).await.stderr.contains("revoked"));
    rig.server.cli(&["wallet", "pause", "main", "--note", "a drill"]).await.success();
    rig.server.cli(&["wallet", "unpause", "main", "--yes"]).await.success();

    let log = rig.server.cli(&["key", "log", "--json"]).await.success().json();
    let entries: &Vec<Value> = log["entries"].as_array().unwrap();
    let actions: Vec<_> = entries.iter().map(|entry| entry["action"].as_str().unwrap()).collect();
    assert_eq!(actions, ["created", "updated", "updated", "revoked", "paused", "unpaused"]);
    assert!(entries.iter().all(|entry| entry["by"] == "SENDONCE_ADMIN_KEY"), "{log}");
    let detail = entries[1]["detail"].as_str().unwrap();
    assert!(detail.contains("now: local:native 1.5 a day") && detail.contains("was: local:native 1 a day"), "{detail}");
}
