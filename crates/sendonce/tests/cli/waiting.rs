//! `--wait`, `--watch` and `--require-verified`.

use std::time::Duration;

use serde_json::{Value, json};

use crate::script::*;

const POST: &str = "POST /api/execute/transfer";
const STATUS: &str = "GET /api/execute/e1/status";

fn accepted() -> Reply {
    reply(202, execution("pending", &[]))
}

fn wait(server: &Server) -> Run {
    server.run(&format!("{TRANSFER} --wait"))
}

#[test]
fn wait_polls_the_same_id_through_an_early_404_and_temporary_faults() {
    let running = reply(200, execution("running", &[]));
    let replies = [accepted(), refusal(404, ""), running, refusal(429, ""), reply(502, ""), reply(200, paid())];
    let server = Server::scripted(replies);
    wait(&server).exits(0).prints(HASH);
    assert_eq!(server.routes(), [POST, STATUS, STATUS, STATUS, STATUS, STATUS]);
}

#[test]
fn a_lasting_404_or_pending_status_is_a_timeout() {
    for lasting in [refusal(404, ""), reply(200, execution("running", &[]))] {
        let server = Server::scripted([accepted(), lasting]);
        server.run(&format!("{TRANSFER} --wait --timeout 2s")).exits(3).warns("timeout");
    }
}

#[test]
fn watch_fails_at_once_on_a_404() {
    let server = Server::scripted([refusal(404, ""), reply(200, paid())]);
    server.run("ex status e1 --watch").exits(1).warns("404");
    assert_eq!(server.routes(), [STATUS]);
}

#[test]
fn wait_and_watch_stop_on_unconfirmed_and_exit_zero() {
    let unconfirmed = reply(200, execution("unconfirmed", &["not_found"]));
    let server = Server::scripted([accepted(), unconfirmed]);
    wait(&server).exits(0).prints("unconfirmed").prints(HASH).warns("Do not send it again");
    server.run("ex st e1 --watch").exits(0).prints("unconfirmed");
    assert_eq!(server.routes(), [POST, STATUS, STATUS]);
}

#[test]
fn an_unconfirmed_reply_gets_its_hash_from_the_status_if_it_can() {
    let bare = reply(202, json!({"executionId": "e1", "status": "unconfirmed"}));
    wait(&Server::scripted([bare.clone(), reply(200, execution("unconfirmed", &["timeout"]))])).exits(0).prints(HASH);
    wait(&Server::scripted([bare, reply(500, "")])).exits(0).prints("unconfirmed");
}

#[test]
fn wait_and_watch_fail_on_anything_short_of_success() {
    let cases: [(&str, &[&str], i32); 8] = [
        ("failed", &[], 1),
        ("completed", &["reverted"], 1),
        ("completed", &["success", "safe_inner_failure"], 1),
        ("completed", &["not_found"], 3),
        ("failed", &["timeout"], 3),
        ("running", &["reverted"], 3),
        ("unconfirmed", &["safe_inner_failure"], 3),
        ("queued", &[], 3),
    ];
    for (status, receipts, code) in cases {
        let server = Server::scripted([accepted(), reply(200, execution(status, receipts))]);
        wait(&server).exits(code);
        server.run("ex status e1 --watch").exits(code);
    }
    wait(&Server::scripted([accepted(), reply(200, "{{{")])).exits(3).warns("malformed");
}

#[test]
fn a_completed_reply_is_checked_against_its_receipts() {
    let completed = json!({"executionId": "e1", "status": "completed", "transactionHash": HASH});
    let server = Server::scripted([reply(202, completed), reply(200, execution("completed", &["reverted"]))]);
    wait(&server).exits(1).warns("reverted");
}

#[test]
fn require_verified_wants_receipts_that_are_all_verified_successes() {
    let unverified = json!({"receipts": [{"hash": HASH, "receiptStatus": "success", "verified": false}]});
    let cases: [(Value, i32); 5] = [
        (paid(), 0),
        (execution("completed", &[]), 1),
        (with(paid(), unverified), 1),
        (execution("unconfirmed", &["not_found"]), 3),
        (execution("running", &[]), 3),
    ];
    for (status, code) in cases {
        let server = Server::scripted([reply(200, status)]);
        server.run("ex status e1").exits(0);
        server.run("ex status e1 --require-verified").exits(code);
    }
}

#[test]
fn the_poll_hint_paces_the_wait_but_never_ends_it() {
    let hinted = |seconds: u64| {
        let running = json!({"executionId": "e1", "status": "running"});
        reply(200, running).with_header(&format!("X-Poll-Interval-Hint: {seconds}"))
    };
    let server = Server::scripted([hinted(0), hinted(3), reply(200, paid())]);
    server.run("ex status e1 --watch").exits(0).prints("completed");
    let requests = server.requests();
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(1));
    assert!(requests[2].at - requests[1].at >= Duration::from_secs(3));
}

#[test]
fn a_retry_is_followed_to_its_own_outcome() {
    let failed = with(execution("failed", &[]), json!({"retriedAs": "e2"}));
    let retry = with(paid(), json!({"executionId": "e2", "retryOf": "e1"}));
    let server = Server::answering(move |request| match request.route.as_str() {
        POST => reply(202, &failed),
        STATUS => reply(200, &failed),
        _ => reply(200, &retry),
    });
    for command in [TRANSFER, &format!("{TRANSFER} --wait"), "ex status e1 --require-verified", "ex st e1 --watch"] {
        server.run(command).exits(0).prints("completed").warns("retried as e2");
    }
}

#[test]
fn a_circle_of_retries_is_an_error() {
    let server = Server::scripted([reply(200, with(execution("failed", &[]), json!({"retriedAs": "e1"})))]);
    server.run("ex status e1").exits(3).warns("circle");
}

#[test]
fn a_failed_retry_does_not_speak_for_an_original_that_has_not_failed() {
    for (original, word) in [(paid(), "completed"), (execution("unconfirmed", &[]), "unconfirmed")] {
        let original = with(original, json!({"retriedAs": "e2"}));
        let retry = with(execution("failed", &[]), json!({"executionId": "e2", "retryOf": "e1"}));
        let server =
            Server::answering(move |request| reply(200, if request.route == STATUS { &original } else { &retry }));
        server.run("ex status e1 --watch").exits(0).prints(word);
    }
}
