//! Look-ups, formats and the environment.

use serde_json::{Value, json};

use crate::script::*;

#[test]
fn json_is_the_execution_and_jq_filters_it() {
    let server = Server::scripted([reply(200, with(paid(), json!({"state": "confirmed", "final": true})))]);
    let shown = server.run("ex status e1 --json").exits(0).json();
    assert_eq!((&shown["state"], &shown["final"]), (&json!("confirmed"), &json!(true)));
    assert_eq!(server.run("ex status e1 --jq .status,.receipts[0].verified").exits(0).stdout, "\"completed\"\ntrue\n");
}

#[test]
fn text_from_the_server_cannot_drive_the_terminal() {
    let nasty = "a\u{1b}[2J\u{9b}1m\r\u{202e}\nStatus  completed";
    let status = with(execution("failed", &[]), json!({"error": nasty, "reference": nasty, "waitingFor": nasty}));
    let server = Server::answering(move |request| match request.route.as_str() {
        "GET /api/execute" => reply(200, json!({"executions": [status]})),
        "GET /api/execute/e1/status" => reply(200, &status),
        "GET /api/execute/e1/history" => reply(200, json!({"intent": {nasty: nasty}, "entries": [{"kind": nasty}]})),
        _ => reply(400, json!({"error": nasty})),
    });
    for command in
        ["ex st e1", "ex st e1 --json", "ex st e1 --jq .error", "ex ls", "ex history e1", "ex export", TRANSFER]
    {
        let run = server.run(command);
        let printed = format!("{}{}", run.stdout, run.stderr);
        assert!(printed.contains("[2J"), "{run:?}");
        assert!(!printed.contains(['\u{1b}', '\u{9b}', '\r', '\u{202e}']), "{run:?}");
        assert!(!printed.contains("\nStatus  completed"), "{run:?}");
    }
    assert_eq!(server.run("ex st e1 --json").json()["reference"], nasty);
}

#[test]
fn keeperhubs_variables_count_only_when_neither_of_ours_is_set() {
    let server = Server::scripted([reply(200, paid())]);
    let mut command = server.command("ex status e1");
    command.env("KH_HOST", &server.url).env("KH_API_KEY", "kh_theirs").env_remove("SENDONCE_API_KEY");
    finish(command.spawn().unwrap()).exits(2).warns("SENDONCE_API_KEY");
    finish(command.env_remove("SENDONCE_HOST").spawn().unwrap()).exits(0);
    let sent: Vec<String> = server.requests().iter().map(|request| request.headers["authorization"].clone()).collect();
    assert_eq!(sent, ["Bearer kh_theirs"]);
}

#[test]
fn list_passes_its_filters_and_says_how_to_go_on() {
    let action = json!({"action": {"to": "0xa1", "amount": "2", "symbol": "ETH"}});
    let server = Server::scripted([reply(200, json!({"executions": [with(paid(), action)], "nextCursor": "c2"}))]);
    server.run("ex list --state confirmed --idempotency-key a&b").exits(0).prints("2 ETH to 0xa1").warns("--cursor c2");
    assert_eq!(
        json!(server.requests()[0].query),
        json!({"state": "confirmed", "idempotencyKey": "a&b", "limit": "50"})
    );
}

#[test]
fn history_shows_each_entry_with_its_time() {
    let entries = json!([{"at": 1500, "kind": "signed", "nonce": 7}, {"at": u64::MAX, "kind": "late"}]);
    let server = Server::scripted([reply(200, json!({"intent": {"wallet": "main"}, "entries": entries}))]);
    server.run("ex history e1").exits(0).prints("wallet  main").prints("1970-01-01T00:00:01.500Z  signed  nonce=7");
}

#[test]
fn export_reads_every_page_and_keeps_formulas_as_text() {
    let server = Server::answering(|request| {
        let (reference, next) =
            if request.query.contains_key("cursor") { ("b,\"c\"", None) } else { ("=1+1", Some("c2")) };
        reply(200, json!({"executions": [with(paid(), json!({"reference": reference}))], "nextCursor": next}))
    });
    let sheet = server.run("ex export --format csv").exits(0).stdout;
    let mut reader = csv::Reader::from_reader(sheet.as_bytes());
    let column = reader.headers().unwrap().iter().position(|name| name == "reference").unwrap();
    let cells: Vec<String> = reader.records().map(|record| record.unwrap()[column].to_owned()).collect();
    assert_eq!(cells, ["'=1+1", "b,\"c\""]);

    let lines = server.run("ex export --format jsonl").exits(0).stdout;
    let references: Vec<Value> =
        lines.lines().map(|line| serde_json::from_str::<Value>(line).unwrap()["reference"].clone()).collect();
    assert_eq!(references, ["=1+1", "b,\"c\""]);
}

#[test]
fn a_list_that_never_advances_is_an_error() {
    let server = Server::scripted([reply(200, json!({"executions": [], "nextCursor": "same"}))]);
    server.run("ex export").exits(3).warns("does not advance");
}

#[test]
fn version_help_and_completions_need_no_server() {
    let server = Server::scripted([Reply::Drop]);
    server.run("--version").exits(0).prints(env!("CARGO_PKG_VERSION"));
    server.run("--help").exits(0).prints("Exit codes");
    server.run("completions bash").exits(0).prints("--require-verified");
    assert!(server.requests().is_empty());
}
