//! An operator's decisions.

use serde_json::{Value, json};

use crate::script::*;

/// Knows `yes1` and `yes2`, which allow a retry, and `no`, which does not.
fn server() -> Server {
    let known = |id: &str| {
        let allowed = if id == "no" { json!([]) } else { json!(["retry"]) };
        json!({"executionId": id, "status": "failed", "state": "abandoned", "allowedDecisions": allowed})
    };
    Server::answering(move |request| match request.route.split('/').collect::<Vec<_>>()[2..] {
        ["execute"] => reply(200, json!({"executions": [known("yes2"), known("no"), known("yes1")]})),
        ["execute", "typo", _] => refusal(404, "not_found"),
        ["execute", id, "status"] => reply(200, known(id)),
        ["execute", "no", _] => refusal(409, "not_allowed"),
        ["execute", id, _] => reply(200, known(id)),
        _ => Reply::Drop,
    })
}

fn decided(server: &Server) -> Vec<String> {
    let mut routes: Vec<String> = server
        .routes()
        .iter()
        .filter_map(|route| route.strip_prefix("POST /api/execute/").map(str::to_owned))
        .collect();
    routes.sort();
    routes
}

#[test]
fn one_decision_goes_straight_to_its_route_from_either_spelling() {
    let server = server();
    server.run("ex resolve yes1 --outcome not_executed --note checked").exits(0);
    server.run("bump yes1 --max-fee 800").exits(0);
    server.run("close no").exits(1).warns("not_allowed");
    assert_eq!(decided(&server), ["no/close", "yes1/bump", "yes1/resolve"]);
    let bodies: Vec<Value> = server.requests().into_iter().map(|request| request.body).collect();
    assert_eq!(
        bodies[..2],
        [json!({"note": "checked", "outcome": "not_executed"}), json!({"note": "", "maxFee": "800"})]
    );
}

#[test]
fn several_are_previewed_and_nothing_is_decided_without_a_yes() {
    let server = server();
    server.run("retry yes1 yes2").exits(2).prints("yes2").warns("--yes");
    server.run("retry --state abandoned").exits(2).prints("skip: retry is not allowed");
    server.run("retry --state abandoned --dry-run --yes").exits(0).prints("would apply to 2 executions; 1 skipped");
    server.run("retry yes1 --dry-run").exits(0);
    server.run("retry yes1 typo --yes").exits(1).warns("typo");
    assert!(decided(&server).is_empty());
}

#[test]
fn a_state_selects_those_that_allow_the_decision() {
    let server = server();
    let summary = server.run("ex retry --state abandoned --yes --json").exits(0).json();
    assert_eq!(server.requests()[0].query["state"], "abandoned");
    assert_eq!(decided(&server), ["yes1/retry", "yes2/retry"]);
    assert_eq!(summary["notAllowed"], json!(["no"]));
}

#[test]
fn a_named_execution_that_does_not_allow_it_makes_the_command_fail() {
    let server = server();
    server.run("retry yes1 no yes1 -y").exits(1).warns("not allowed for 1 execution");
    assert_eq!(decided(&server), ["yes1/retry"]);
}
