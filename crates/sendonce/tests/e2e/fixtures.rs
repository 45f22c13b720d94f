//! The golden status replies under `testdata/`. `SENDONCE_UPDATE_FIXTURES=1` writes the observed ones anew.

#[path = "../../../client/examples/classify.rs"]
mod classify;

use std::collections::BTreeMap;
use std::fs;
use std::path::PathBuf;

use sendonce_testkit::{Action, Answer, Reply, Safe, U256, eventually, recipient};
use serde_json::{Value, json};

use crate::rig::{AMOUNT, CONTRACT_CALL, Rig, TRANSFER, call, with};

const ID: &str = "01940000-0000-7000-8000-000000000001";
const FIRST_ID: &str = "01940000-0000-7000-8000-000000000000";
/// With this, a mined transaction is final at once.
const FINAL: [&str; 2] = ["--slots-in-an-epoch", "0"];

fn folder() -> PathBuf {
    sendonce_testkit::tools::checkout().join("testdata/execution_recovery_v1")
}

/// Replaces what differs from run to run. A value that is missing, null or of another type stays as it is.
fn steady(name: &str, value: &Value) -> Value {
    match (name, value) {
        (_, Value::Object(fields)) => fields.iter().map(|(name, value)| (name, steady(name, value))).collect(),
        (_, Value::Array(items)) => items.iter().map(|item| steady(name, item)).collect(),
        ("executionId", Value::String(_)) => ID.into(),
        ("transactionHash" | "hash", Value::String(_)) => format!("0x{}", "ab".repeat(32)).into(),
        ("from", Value::String(_)) => format!("0x{}", "11".repeat(20)).into(),
        ("createdAt" | "completedAt" | "verifiedAt" | "expiresAt", Value::String(time)) if time.ends_with('Z') => {
            "2027-01-01T00:00:00Z".into()
        }
        ("gasUsed", Value::String(_)) => "21000".into(),
        ("gasPriceWei", Value::String(_)) => "1000000000".into(),
        ("gasUsedWei", Value::String(_)) => "21000000000000".into(),
        ("fee", Value::String(fee)) if fee != "0" => "0.000021".into(),
        ("blockNumber", Value::Number(_)) => 1.into(),
        _ => value.clone(),
    }
}

fn sample(http_status: u16, expect: &str, response: &Value) -> Value {
    let proof = expect == "success";
    json!({ "httpStatus": http_status, "expect": expect, "requireChainEvidence": proof, "response": steady("", response) })
}

fn fixture(rule: &str, fields: Value) -> Value {
    with(&fields, json!({ "version": 1, "kind": "observed", "rule": rule }))
}

async fn ordinary_waiting() -> Vec<(&'static str, Value)> {
    let rig = Rig::with(&[&FINAL[..], &["--no-mining"]].concat(), "chains.local.overdue_after = '1h'").await;
    let first = rig.pay(0).await;
    let running = rig.server.wait_for_state(&first, "sent_unmined").await;
    let body = with(&rig.server.transfer_body(recipient(1), AMOUNT), json!({ "after": first }));
    let second = rig.server.write_until_accepted(TRANSFER, "payment-1", &body).await;
    let pending = rig.server.wait_for(&second, |status| status["waitingFor"].to_string().contains(&first)).await;
    let pending = serde_json::from_str(&pending.to_string().replace(&first, FIRST_ID)).unwrap();
    rig.server
        .post(&format!("/api/execute/{second}/cancel"), &json!({ "note": "not needed" }))
        .await
        .expect_status(200);
    let abandoned = rig.server.status(&second).await;
    rig.node.mine(1).await;
    let completed = rig.server.wait_for(&first, |status| status["final"] == true).await;

    let path = format!("/api/execute/{ID}/status");
    let not_found = rig.server.get(&path).await;
    let slow = rig.server.with_credential(&rig.credential(json!({ "scope": "read", "rateLimit": 1 })).await);
    let replies: Vec<Reply> = futures_util::future::join_all((0..20).map(|_| slow.get(&path))).await;
    let limited = replies.iter().find(|reply| reply.status != not_found.status).expect("one is over the limit");
    vec![
        ("pending", fixture("R1", sample(200, "pending", &pending))),
        ("running", fixture("R1", sample(200, "pending", &running))),
        ("failed", fixture("R4", sample(200, "failure", &abandoned))),
        ("completed_with_tx", fixture("R2", sample(200, "success", &completed))),
        ("not_found", fixture("R6", sample(not_found.status, "pending", &not_found.json))),
        ("rate_limited", fixture("R5", sample(limited.status, "rate_limited", &limited.json))),
    ]
}

async fn failures_in_a_block() -> Vec<(&'static str, Value)> {
    let rig = Rig::with(&FINAL, "").await;
    let (safe, counter) = (Safe::deploy(&rig.node, rig.wallet.address).await, rig.node.deploy("Counter", &[]).await);
    rig.proxy.on_send(|_| Action::Answer(Answer::error("not now")));
    let direct =
        rig.server.write_until_accepted(CONTRACT_CALL, "direct", &call(&counter, "increment", json!([]))).await;
    eventually("it has been signed", async || !rig.proxy.raw_transactions().is_empty()).await;
    rig.node.send(&counter, "setReverts", &[&true]).await;
    rig.proxy.heal();
    let reverted = rig.server.wait_for(&direct, |status| status["final"] == true).await;

    let arguments = safe.exec_args(counter.address, U256::ZERO, &counter.calldata("increment", &[]), 100_000);
    let body = call(&safe.contract, "execTransaction", json!(arguments));
    let by_safe = rig.server.write_until_accepted(CONTRACT_CALL, "by-safe", &body).await;
    let inner_failure = rig.server.wait_for(&by_safe, |status| status["final"] == true).await;
    vec![
        ("reverted", fixture("R2", sample(200, "failure", &reverted))),
        ("safe_inner_failure", fixture("R2", sample(200, "failure", &inner_failure))),
    ]
}

/// An unreadable receipt is `unconfirmed`, never `failed`, and is reconciled under the same id.
async fn an_unreadable_receipt() -> Vec<(&'static str, Value)> {
    let rig = Rig::with(&FINAL, "chains.local.overdue_after = '1s'").await;
    rig.proxy.set_rule(|call| match call.method.contains("Receipt") {
        true => Action::Answer(Answer::Result(Value::Null)),
        false => Action::Forward,
    });
    let id = rig.pay(0).await;
    let unread = |status: &Value| status["status"] == "unconfirmed" && status["waitingFor"] == "a readable receipt";
    let unconfirmed = rig.server.wait_for(&id, unread).await;
    rig.assert_paid_once(0..1).await;
    let waited = rig.server.cli(&["ex", "status", &id, "--watch"]).await.success();
    assert!(waited.stdout.contains(unconfirmed["transactionHash"].as_str().unwrap()), "{waited:?}");

    rig.proxy.heal();
    let completed = rig.server.wait_for(&id, |status| status["final"] == true).await;
    assert_eq!(completed["transactionHash"], unconfirmed["transactionHash"]);
    rig.assert_paid_once(0..1).await;
    let steps = [sample(200, "unconfirmed", &unconfirmed), sample(200, "success", &completed)];
    vec![
        ("unconfirmed", fixture("R1", steps[0].clone())),
        ("reconciled.sequence", fixture("R1", json!({ "name": "reconciled", "steps": steps }))),
    ]
}

#[tokio::test]
async fn the_observed_fixtures_are_what_the_server_says_and_the_classifier_agrees_with_all() {
    let (waiting, failures, unreadable) =
        tokio::join!(ordinary_waiting(), failures_in_a_block(), an_unreadable_receipt());
    let observed = [waiting, failures, unreadable].into_iter().flatten();
    let observed: BTreeMap<PathBuf, Value> =
        observed.map(|(name, fixture)| (folder().join(format!("{name}.json")), fixture)).collect();
    if std::env::var_os("SENDONCE_UPDATE_FIXTURES").is_some() {
        observed.iter().for_each(|(path, fixture)| fs::write(path, format!("{fixture:#}\n")).unwrap());
    }

    let paths = fs::read_dir(folder()).unwrap().map(|entry| entry.unwrap().path());
    let mut stored: BTreeMap<PathBuf, Value> = paths
        .filter(|path| path.extension().is_some_and(|extension| extension == "json"))
        .map(|path| (path.clone(), serde_json::from_slice(&fs::read(path).unwrap()).unwrap()))
        .collect();
    for (path, fixture) in &observed {
        assert_eq!(stored.remove(path).as_ref(), Some(fixture), "{} has drifted", path.display());
    }
    for (path, fixture) in stored {
        assert!(
            fixture["kind"] == "defensive" || fixture["kind"] == "classifier",
            "{} was not observed",
            path.display()
        );
    }
    classify::check(&folder()).unwrap();
}
