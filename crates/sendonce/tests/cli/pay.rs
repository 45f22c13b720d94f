//! `pay` as a client: what it asks, when it stops, and how it exits. The sheets themselves are tested end to end.

use serde_json::{Value, json};

use crate::script::*;

const PAY: &str = "pay sheet.csv --chain local --batch jan --yes";

fn batch(result: &str, row: Value) -> Value {
    let row = with(json!({"line": 2, "recipient": "0xa1", "amount": "1.5", "result": result, "cells": ["=Ada"]}), row);
    json!({
        "batch": "jan", "chain": "local", "counts": {result: 1}, "estimatedFees": "0.002", "feeSymbol": "ETH",
        "columns": ["Name"], "rows": [row], "seen": (result == "unsent").then_some("rows"),
    })
}

/// A server that gives this reply to a submission, and then shows the one row with this result.
fn server(submitted: Reply, result: &'static str, row: Value) -> Server {
    let mut is_submitted = false;
    let server = Server::answering(move |request| match request.route.as_str() {
        "GET /api/chains" => reply(200, json!([{"id": "local", "chainId": 31337, "symbol": "ETH", "decimals": 18}])),
        "POST /api/batches" => {
            is_submitted = true;
            submitted.clone()
        }
        "GET /api/batches/progress" => reply(200, json!({"counts": {result: 1}})),
        _ if is_submitted => reply(200, batch(result, row.clone())),
        _ => reply(200, with(batch("unsent", json!({})), json!({"dryRun": true}))),
    });
    std::fs::write(server.home.path().join("sheet.csv"), "the server reads this").unwrap();
    server
}

fn accepted() -> Reply {
    reply(202, batch("unsent", json!({"newRecipient": true})))
}

fn submissions(server: &Server) -> usize {
    server.routes().iter().filter(|route| *route == "POST /api/batches").count()
}

#[test]
fn with_yes_a_sheet_is_submitted_once_and_followed_to_its_end() {
    let server = server(accepted(), "paid", json!({}));
    server.run(PAY).exits(0).prints("NEW recipient").prints("=Ada").prints("1 row: 1 paid");
    let asked = ["GET /api/chains", "POST /api/batches", "GET /api/batches/progress", "POST /api/batches/preview"];
    assert_eq!(server.routes(), asked);
}

#[test]
fn nothing_is_sent_on_a_dry_run_without_a_yes_or_with_a_wrong_flag() {
    let server = server(accepted(), "paid", json!({}));
    server.run(&format!("{PAY} --dry-run")).exits(0).prints("1.5").prints("about 0.002 ETH");
    server.run("pay sheet.csv --chain local --batch jan").exits(2).warns("--yes");
    server.run("pay sheet.csv --chain other --batch jan --yes").exits(2).warns("it has: local");
    server.run(&format!("{PAY} --out ./sheet.csv")).exits(2);
    server.run(&format!("{PAY} --out missing/out.csv")).exits(2);
    assert_eq!(submissions(&server), 0);
}

#[test]
fn every_fault_is_listed() {
    let faults = json!([{"line": null, "message": "too much"}, {"line": 3, "message": "no address"}]);
    let refused = reply(400, json!({"error": "Nothing was sent", "code": "sheet_has_faults", "faults": faults}));
    let run = server(refused, "paid", json!({})).run(&format!("{PAY} --json")).exits(1).warns("line 3: no address");
    assert_eq!(run.json()["faults"], faults);
}

#[test]
fn a_failed_row_fails_the_run_and_stays_text_in_the_results() {
    let server = server(accepted(), "failed", json!({"executionId": "e0", "detail": "=expired"}));
    server.run(&format!("{PAY} --out out.csv")).exits(1).prints("=expired");
    let results = std::fs::read_to_string(server.home.path().join("out.csv")).unwrap();
    assert!(results.contains(r#""failed","e0","","'=expired","'=Ada""#), "{results}");
}

#[test]
fn a_row_without_an_outcome_is_neither_paid_nor_failed() {
    // A row that is unsent after it was accepted has been lost with the journal.
    for result in ["uncertain", "pending", "unsent"] {
        let server = server(accepted(), result, json!({"detail": "the reason"}));
        server.run(&format!("{PAY} --timeout 1s")).exits(3).prints("the reason").warns("pay none of them another way");
        assert_eq!(submissions(&server), 1);
    }
}

#[test]
fn a_submission_without_a_clear_answer_is_not_called_unsent() {
    let paused = server(refusal(503, "wallet_paused"), "paid", json!({}));
    paused.run(&format!("{PAY} --timeout 1s")).exits(1).warns("nothing was sent");
    let unanswered = server(reply(502, "bad gateway"), "paid", json!({}));
    unanswered.run(&format!("{PAY} --timeout 1s")).exits(3).warns("may have been accepted");
}
