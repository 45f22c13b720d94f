//! What operators decide, and what `expiresAt` decides for them.

use std::time::{Duration, SystemTime};

use sendonce_sandbox::{Sandbox, When};
use sendonce_testkit::{eventually, recipient};
use serde_json::{Value, json};

use super::stage::{Stage, assert_says, says, unrelated};
use super::uncertain::{lose_slot, uncertain_on_a_free_slot};
use crate::rig::{AMOUNT, TRANSFER, key, with};

struct Operator {
    stage: Stage<Sandbox>,
    on_the_command_line: bool,
}

impl Operator {
    async fn decide(&self, id: &str, decision: &str) -> Result<Value, Value> {
        if !self.on_the_command_line {
            let reply = self.stage.decide(id, decision).await;
            return if reply.status < 300 { Ok(reply.json) } else { Err(reply.expect_status(409)["error"].take()) };
        }
        let words = decision.replace(' ', " --outcome ");
        let args: Vec<&str> = words.split(' ').chain([id, "--note", "looked", "--json"]).collect();
        let output = self.stage.cli(&args).await;
        if output.code == Some(0) { Ok(output.json()) } else { Err((output.stdout + &output.stderr).into()) }
    }

    /// Decides twice, and checks that the journal holds one entry, with the note.
    async fn decide_twice(&self, id: &str, decision: &str, kind: &str) -> Value {
        let first = self.decide(id, decision).await.unwrap();
        assert_eq!(self.decide(id, decision).await.unwrap()["executionId"], first["executionId"]);
        let history = self.stage.history(id).await;
        let entries: Vec<_> = history.iter().filter(|entry| entry["kind"] == kind).collect();
        assert_eq!(entries.len(), 1, "{kind} in {history:?}");
        assert_eq!(entries[0]["by"]["note"], "looked");
        first
    }

    async fn is_refused(&self, id: &str, decision: &str, why: &str) {
        assert_says(&self.decide(id, decision).await.unwrap_err(), why);
    }
}

async fn every_decision(on_the_command_line: bool) {
    let operator = Operator { stage: Stage::sandbox("").await, on_the_command_line };
    let stage = &operator.stage;

    let unsent = stage.pay_unsent(0..1).await.remove(0);

    operator.is_refused(&unsent, "close", "it has not failed").await;
    assert_eq!(operator.decide_twice(&unsent, "cancel", "abandoned").await["status"], "failed");
    assert_eq!(operator.decide_twice(&unsent, "close", "closed").await["closed"], true);
    operator.is_refused(&unsent, "retry", "it has been closed").await;
    operator.is_refused(&unsent, "bump", "settled").await;
    stage.let_fees_fall();

    let sent = stage.pay_held(1).await;
    operator.is_refused(&sent, "resume", "it is not uncertain").await;
    operator.decide_twice(&sent, "bump", "cap_raised").await;
    operator.decide_twice(&sent, "cancel", "cancel_wanted").await;
    let cancel_is_pooled = async || {
        let history = stage.history(&sent).await;
        let mut cancels = history.iter().filter(|entry| entry["terms"]["purpose"] == "cancel");
        cancels.any(|cancel| stage.chain.pooled().iter().any(|hash| cancel["hash"] == hash.to_string()))
    };
    eventually("the cancel is in the pool", cancel_is_pooled).await;
    stage.waits_for(&sent, "its cancel, or the original").await;
    stage.chain.hold(false);
    assert_eq!(stage.wait_for(&sent, |status| status["final"] == true).await["state"], "cancelled");
    let retry = operator.decide_twice(&sent, "retry", "retried").await;
    let retry = retry["executionId"].as_str().unwrap();
    assert_eq!(stage.transfer(&key(1), recipient(1), AMOUNT).await.expect_status(202)["retriedAs"], retry);
    operator.is_refused(&sent, "close", "it has been retried").await;
    stage.wait_for(retry, |status| status["final"] == true).await;
    operator.is_refused(retry, "cancel", "it has already settled").await;

    let lost = lose_slot(stage, 2, unrelated()).await;
    stage.uncertain(&lost, "foreign_transaction", "is final").await;
    assert_eq!(operator.decide_twice(&lost, "resolve not_executed", "resolved").await["status"], "failed");
    operator.is_refused(&lost, "resolve executed", "resolved the other way").await;

    let stopped = uncertain_on_a_free_slot(stage, 3).await;
    stage.chain.hold(true);
    operator.decide_twice(&stopped, "resume", "resumed").await;
    stage.chain.hold(false);
    stage.finish([1, 3]).await;
}

#[tokio::test]
async fn every_decision_over_http_is_journaled_once_or_refused_with_a_reason() {
    every_decision(false).await;
}

#[tokio::test]
async fn every_decision_on_the_command_line_is_journaled_once_or_refused_with_a_reason() {
    every_decision(true).await;
}

#[tokio::test]
async fn many_executions_are_decided_at_once_after_a_preview() {
    let stage = Stage::sandbox("").await;
    let ids = stage.pay_unsent(0..6).await;
    let preview = stage.cli(&["cancel", "--state", "decided_unsent", "--dry-run"]).await.success();
    assert!(ids.iter().all(|id| preview.stdout.contains(id) || preview.stderr.contains(id)), "{preview:?}");
    assert_ne!(stage.cli(&["cancel", "--state", "decided_unsent"]).await.code, Some(0), "nobody confirmed it");
    assert_eq!(stage.status(&ids[0]).await["state"], "decided_unsent");

    stage.cli(&["cancel", "--state", "decided_unsent", "--yes"]).await.success();
    stage.let_fees_fall();
    stage.cli(&["close", &ids[0], &ids[1], "--yes"]).await.success();
    for retried in [4, 0] {
        let summary = stage.cli(&["retry", "--state", "abandoned", "--yes", "--json"]).await.success().json();
        assert_eq!(summary["executions"].as_array().unwrap().len(), retried, "{summary}");
    }
    stage.finish(2..6).await;
}

#[tokio::test]
async fn a_retry_that_races_a_close_has_one_winner() {
    let stage = Stage::sandbox("").await;
    let ids = stage.pay_unsent(0..12).await;
    stage.cli(&["cancel", "--state", "decided_unsent", "--yes"]).await.success();
    stage.let_fees_fall();
    let mut paid = Vec::new();
    for (index, id) in ids.iter().enumerate() {
        let close = async {
            // A retry is simulated first, so the close is held back by more and more.
            tokio::time::sleep(Duration::from_millis(3 * index as u64)).await;
            stage.decide(id, "close").await
        };
        let (retry, close) = tokio::join!(stage.decide(id, "retry"), close);
        assert!(matches!((retry.status, close.status), (202, 409) | (409, 200)), "{retry:?} {close:?}");
        paid.extend((retry.status == 202).then_some(index));
    }
    stage.finish(paid).await;
}

async fn pay_expiring(stage: &Stage<Sandbox>) -> String {
    let expires_at = humantime::format_rfc3339_millis(SystemTime::now() + Duration::from_secs(5)).to_string();
    let body = with(&stage.transfer_body(recipient(0), AMOUNT), json!({ "expiresAt": expires_at }));
    stage.write_until_accepted(TRANSFER, &key(0), &body).await
}

#[tokio::test]
async fn unsent_work_that_expires_is_abandoned_and_takes_no_nonce() {
    let stage = Stage::sandbox("").await;
    stage.pay_unsent(1..2).await;
    let id = pay_expiring(&stage).await;
    assert_eq!(stage.wait_for_state(&id, "abandoned").await["reason"], "expired");
    stage.let_fees_fall();
    stage.finish([1]).await;
    assert_eq!(stage.chain.nonce(stage.wallet.address), 2);
}

#[tokio::test]
async fn sent_work_that_expires_is_cancelled_so_that_the_lane_moves_on() {
    let stage = Stage::sandbox("").await;
    stage.wait_for_state(&stage.pay(1).await, "confirmed").await;
    stage.chain.faults(|faults| faults.swallow_sends = When::Always);
    let id = pay_expiring(&stage).await;
    assert_eq!(stage.waits_for(&id, "its cancel").await["reason"], "expired");
    eventually("the no-op", async || says(&stage.history(&id).await.into(), "\"cancel\"")).await;
    stage.chain.heal();
    assert_eq!(stage.wait_for_state(&id, "cancelled").await["reason"], "expired");
    stage.finish([1]).await;
}

#[tokio::test]
async fn a_paused_wallet_finishes_what_has_a_slot_and_starts_nothing_even_after_a_restart() {
    let stage = Stage::sandbox("").await;
    let sent = stage.pay_held(0).await;
    let unsent = stage.pay_unsent(1..2).await.remove(0);
    stage.cli(&["wallet", "pause", "main", "--note", "audit"]).await.success();
    stage.post("/api/wallets/main/pause", &json!({})).await.expect_status(200);
    stage.let_fees_fall();
    stage.chain.hold(false);
    stage.restart().await;

    stage.wait_for_state(&sent, "confirmed").await;
    assert_eq!(stage.waits_for(&unsent, "to be unpaused").await["state"], "decided_unsent");
    assert_eq!(stage.transfer(&key(2), recipient(2), AMOUNT).await.expect_status(503)["code"], "wallet_paused");
    assert_eq!(stage.pay(0).await, sent);
    assert_says(&stage.wallet_where("the pause", |wallet| wallet["paused"] == true).await["pauseReason"], "audit");
    stage.post("/api/wallets/main/unpause", &json!({})).await.expect_status(200);
    stage.pay(2).await;
    stage.finish(0..3).await;
}
