//! Keys and wallets.

use serde_json::{Value, json};

use crate::script::*;

#[test]
fn key_create_sends_its_limits_and_prints_id_and_key() {
    let server = Server::scripted([reply(201, json!({"id": "k1", "key": "kh_new"}))]);
    let caps = "--daily-cap base:native=0.5 --tx-cap 1:0xb2=10 --fee-budget base=0.01";
    let rest =
        "--allow 0xc3:f(a,b) --allow-recipient 0xa1 --allow-keyless --expires 2030-01-01T00:00:00Z --rate-limit 5";
    let run = server.run(&format!("key create --name agent --scope write --org o {caps} {rest} --json")).exits(0);
    assert_eq!(run.json(), json!({"id": "k1", "key": "kh_new"}));
    let expected = json!({
        "name": "agent", "scope": "write", "org": "o",
        "dailyCaps": [{"chain": "base", "asset": "native", "amount": "0.5"}],
        "txCaps": [{"chain": "1", "asset": "0xb2", "amount": "10"}],
        "feeBudgets": [{"chain": "base", "asset": "native", "amount": "0.01"}],
        "allow": ["0xc3:f(a,b)"], "allowRecipients": ["0xa1"], "allowKeyless": true,
        "expiresAt": "2030-01-01T00:00:00Z", "rateLimit": 5,
    });
    assert_eq!(server.requests()[0].body, expected);
}

#[test]
fn key_create_checks_its_flags_and_is_never_repeated() {
    let server = Server::scripted([Reply::Drop]);
    server.run("key create --name a --scope write --daily-cap 0.5").exits(2).warns("CHAIN:ASSET=AMOUNT");
    server.run("key create --name a --scope root").exits(2).warns("operator");
    server.run("key create --name a --scope read --expires 99999y").exits(2).warns("too far");
    server.run("key create --name a --scope read --expires 30d").exits(3);
    assert_eq!(server.routes(), ["POST /api/keys"]);
    assert!(humantime::parse_rfc3339(server.requests()[0].body["expiresAt"].as_str().unwrap()).is_ok());
}

#[test]
fn keys_are_listed_with_their_use_and_revoked() {
    let key = json!({"id": "k1", "dailyCaps": [{"chain": "base", "asset": "native", "amount": "0.5", "used": "0.2"}]});
    let revoked = with(key.clone(), json!({"revokedAt": "today"}));
    let server = Server::scripted([reply(200, json!({"keys": [key]})), reply(200, revoked)]);
    server.run("key list").exits(0).prints("base:native 0.2 of 0.5 a day");
    server.run("key revoke k1").exits(0).prints("revoked today");
    assert_eq!(server.routes(), ["GET /api/keys", "GET /api/keys/k1/work", "POST /api/keys/k1/revoke"]);
}

fn wallets(fields: Value) -> Reply {
    reply(200, json!({"wallets": [with(json!({"name": "main", "chain": "base", "paused": true}), fields)]}))
}

fn surveyed() -> Reply {
    let unexplained = json!([{"transactionHash": HASH, "blockNumber": 9, "summary": "1 ETH to 0xa1"}]);
    wallets(json!({"unexplained": unexplained, "unexplainedCount": 1, "surveyGap": "blocks before 5"}))
}

#[test]
fn unpause_waits_for_the_history_scan_and_shows_it_before_it_asks() {
    let server = Server::scripted([wallets(json!({"surveying": true})), surveyed()]);
    server.run("wallet unpause main").exits(2).prints("1 ETH to 0xa1").prints("blocks before 5").warns("--yes");
    server.run("wallet unpause other --yes").exits(1).warns("no wallet other");
    assert_eq!(server.routes(), ["GET /api/wallets"; 3]);
}

#[test]
fn unpause_reads_back_first_and_then_dismisses() {
    let server = Server::scripted([surveyed(), surveyed(), surveyed(), wallets(json!({"paused": false}))]);
    server.run("wallet unpause main --since-block 5 --dismiss 0xfeed --note n --yes").exits(0).prints("active");
    let posts: Vec<_> = server.requests().into_iter().filter(|request| request.route.starts_with("POST")).collect();
    assert_eq!(posts[0].route, "POST /api/wallets/main/pause");
    assert_eq!(posts[0].body, json!({"note": "n", "sinceBlock": 5}));
    assert_eq!(posts[1].route, "POST /api/wallets/main/unpause");
    assert_eq!(posts[1].body, json!({"note": "n", "dismiss": [HASH], "seen": {"base": 0}}));
}

#[test]
fn a_wallet_that_stays_paused_is_a_failure() {
    Server::scripted([surveyed()]).run("wallet unpause main --yes").exits(1).warns("still paused");
}

#[test]
fn pause_and_list_show_why_a_wallet_stands_still() {
    let providers = json!([{"name": "node 1", "healthy": false, "error": "lagging"}]);
    let server = Server::scripted([wallets(json!({"pauseReason": "by an operator", "providers": providers}))]);
    server.run("wallet pause main --chain base").exits(0).prints("by an operator");
    server.run("wallet list").exits(0).prints("0 of 1 up").prints("node 1: lagging");
    assert_eq!(server.requests()[0].body, json!({"chain": "base"}));
}
