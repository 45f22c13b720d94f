//! What a write sends, and which faults it is repeated through.

use std::io::{BufRead, BufReader};
use std::time::Duration;

use sendonce_client::wire::TransferRequest;
use sendonce_client::{Client, WriteError};
use serde_json::json;

use crate::script::*;

#[test]
fn a_transfer_sends_keeperhubs_body_under_a_key() {
    let server = Server::scripted([reply(200, json!([])), reply(202, paid())]);
    server.run("ex t --chain 1 --to 0xa1 --amount 0.10 --token USDC --token-address 0xb2 --org o1").exits(0);
    let request = &server.requests()[1];
    assert_eq!(request.route, "POST /api/execute/transfer");
    assert_eq!(
        request.body,
        json!({"network": "1", "recipientAddress": "0xa1", "amount": "0.10", "tokenAddress": "0xb2"})
    );
    assert_eq!(request.headers["authorization"], "Bearer kh_secret");
    assert_eq!(request.headers["x-organization-id"], "o1");
    assert!(request.key().len() >= 32);
}

#[test]
fn a_contract_call_sends_every_flag_and_keeps_big_numbers() {
    let server = Server::scripted([reply(202, paid())]);
    std::fs::write(server.home.path().join("abi.json"), "[]").unwrap();
    let call = "ex cc --chain base --contract 0xc3 --method f --args [100000000000000000001] --abi-file abi.json";
    let ours = "--value 0.5 --wallet w --reference r --expires-at T --after e0 --guard --safe 0xd4";
    server.run(&format!("{call} {ours} --expect-event A --expect-event B()@0xe5 --idempotency-key mine")).exits(0);
    let expected = json!({
        "network": "base", "contractAddress": "0xc3", "functionName": "f", "functionArgs": "[100000000000000000001]",
        "abi": "[]", "value": "0.5", "wallet": "w", "reference": "r", "expiresAt": "T", "after": "e0", "guard": true,
        "safe": "0xd4", "expectEvents": [{"event": "A"}, {"event": "B()", "address": "0xe5"}],
    });
    assert_eq!(server.requests()[0].body, expected);
    assert_eq!(server.keys(), ["mine"]);
}

#[test]
fn a_view_function_prints_its_result() {
    let server = Server::scripted([reply(200, json!({"result": "42"}))]);
    server.run("ex cc --chain 1 --contract 0xc3 --method f --wait").exits(0).prints("Result  42");
    server.run(TRANSFER).exits(3).warns("malformed");
}

#[test]
fn a_wrong_command_line_sends_nothing() {
    let server = Server::scripted([reply(202, paid())]);
    server.run(&format!("{TRANSFER} --token=")).exits(2);
    server.run(&format!("{TRANSFER} --token-address=")).exits(2);
    server.run(&format!("{TRANSFER} --idempotency-key=")).exits(2);
    server.run(&format!("{TRANSFER} --idempotency-key k --new")).exits(2);
    server.run(&format!("{TRANSFER} --jq .[")).exits(2).warns("jq");
    server.run("ex cc --chain 1 --contract 0xc3 --method f --args [1,").exits(2).warns("--args");
    server.run("ex cc --chain 1 --contract 0xc3 --method f --abi-file none.json").exits(2).warns("none.json");
    assert!(server.requests().is_empty());
}

#[test]
fn every_temporary_fault_is_retried_with_the_same_key_and_body() {
    let faults = [
        reply(500, "oops"),
        refusal(503, "chain_unreachable"),
        refusal(409, "idempotency_in_progress"),
        refusal(429, ""),
        Reply::Drop,
    ];
    for fault in faults {
        let server = Server::scripted([fault.clone(), fault, reply(202, paid())]);
        server.run(TRANSFER).exits(0).prints("completed").warns("trying again");
        let requests = server.requests();
        assert_eq!(requests.len(), 3);
        assert!(requests.iter().all(|request| request.key() == requests[0].key() && request.body == requests[0].body));
    }
}

#[test]
fn a_silent_connection_is_given_up_and_retried_with_the_same_key() {
    let server = Server::scripted([Reply::Silence, reply(202, paid())]);
    server.run(&format!("{TRANSFER} --wait --timeout 18s")).exits(0);
    let keys = server.keys();
    assert_eq!((keys.len(), &keys[0]), (2, &keys[1]));
}

#[test]
fn a_refused_connection_is_retried_until_the_server_is_up() {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let _context = runtime.enter();
    // Bound but not listening: the port is ours, and refuses connections.
    let socket = tokio::net::TcpSocket::new_v4().unwrap();
    socket.bind(([127, 0, 0, 1], 0).into()).unwrap();
    let launcher = Server::scripted([Reply::Drop]);
    let mut child = launcher.start(&format!("{TRANSFER} --host {}", socket.local_addr().unwrap()));
    let mut warnings = BufReader::new(child.stderr.take().unwrap()).lines();
    assert!(warnings.next().unwrap().unwrap().contains("cannot reach"));

    let listener = socket.listen(8).unwrap().into_std().unwrap();
    listener.set_nonblocking(false).unwrap();
    let server = Server::on(listener, |_| reply(202, paid()));
    finish(child).exits(0);
    assert_eq!(server.keys().len(), 1);
}

#[test]
fn retry_after_is_honoured() {
    let server = Server::scripted([refusal(429, "").with_header("Retry-After: 1"), reply(202, paid())]);
    server.run(TRANSFER).exits(0);
    let requests = server.requests();
    assert!(requests[1].at - requests[0].at >= Duration::from_secs(1));
}

#[test]
fn in_progress_ends_at_the_timeout_without_a_new_key() {
    let server = Server::scripted([refusal(409, "idempotency_in_progress")]);
    server.run(&format!("{TRANSFER} --timeout 1s")).exits(3).warns("timeout");
    let keys = server.keys();
    assert!(keys.iter().all(|key| *key == keys[0]));
}

#[test]
fn a_conflict_fails_at_once_and_names_the_original() {
    let conflict = json!({"error": "other body", "code": "idempotency_conflict", "originalExecutionId": "e0"});
    let server = Server::scripted([reply(409, conflict), reply(202, paid())]);
    server.run(TRANSFER).exits(1).warns("idempotency_conflict").warns("e0");
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_refusal_is_not_retried_and_names_its_field() {
    for (status, code) in [(400, "invalid"), (401, ""), (403, "daily_cap"), (503, "wallet_paused")] {
        let body = json!({"error": "No", "code": code, "field": "amount", "details": "too much"});
        let server = Server::scripted([reply(status, body), reply(202, paid())]);
        server.run(TRANSFER).exits(1).warns("No: too much").warns("field amount");
        assert_eq!(server.requests().len(), 1);
    }
}

#[test]
fn a_redirect_is_not_followed() {
    let server = Server::scripted([reply(307, "").with_header("Location: /elsewhere"), reply(202, paid())]);
    server.run(TRANSFER).exits(3).warns("307");
    assert_eq!(server.requests().len(), 1);
}

#[test]
fn a_reply_that_is_failed_malformed_or_unknown_exits_non_zero_without_wait() {
    let failed = with(execution("failed", &[]), json!({"error": "out of gas"}));
    Server::scripted([reply(202, failed)]).run(TRANSFER).exits(1).prints("e1").warns("out of gas");
    for body in ["{{{", "{}", r#"{"status":"completed"}"#, r#"{"executionId":"e1","status":"success"}"#] {
        let server = Server::scripted([reply(202, body)]);
        server.run(TRANSFER).exits(3);
        assert_eq!(server.requests().len(), 1);
    }
}

#[test]
fn a_dry_run_uses_no_key_and_fails_when_the_work_would() {
    let passes = json!({"success": true, "status": "simulated", "wouldRevert": false, "gasEstimate": "21000"});
    let reverts = json!({"success": false, "status": "simulated", "wouldRevert": true, "revertReason": "Paused()"});
    let server = Server::scripted([reply(200, passes), reply(400, reverts), reply(202, paid())]);
    let command = format!("{TRANSFER} --simulate");
    server.run(&command).exits(0).prints("21000");
    server.run(&command).exits(1).warns("Paused()");
    server.run(&command).exits(3).warns("not the answer to a dry run");
    assert!(server.keys().is_empty());
    assert!(server.requests().iter().all(|request| request.body["simulate"] == true));
}

#[tokio::test]
async fn without_retries_a_write_is_one_request_whose_error_says_what_is_known() {
    let cases =
        [(refusal(403, "cap"), true), (refusal(429, ""), true), (refusal(500, ""), false), (Reply::Drop, false)];
    for (fault, is_refused) in cases {
        let server = Server::scripted([fault, reply(202, paid())]);
        let client = Client::new(&server.url, "kh_secret").unwrap().without_retries();
        match client.send(&TransferRequest::default(), "k").await {
            Err(WriteError::Refused(_)) if is_refused => {}
            Err(WriteError::OutcomeUnknown(_)) if !is_refused => {}
            other => panic!("{other:?}"),
        }
        assert_eq!(server.requests().len(), 1);
    }
}
