//! `pay`, against a server that keeps its keys and executions in memory.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use serde_json::{Value, json};

use crate::script::*;

const PAY: &str = "pay sheet.csv --chain local --batch jan --yes";
const PAGE: usize = 70;
const TOKEN: &str = "0x0000000000000000000000000000000000007777";

fn address(number: usize) -> String {
    format!("0x{number:040}")
}

#[derive(Default)]
struct Memory {
    executions: Vec<Value>,
    /// By recipient: the fields that its execution ends with, where that is not success.
    endings: HashMap<String, Value>,
    /// By recipient: the reply to its dry run, and to its write.
    dry_runs: HashMap<String, Reply>,
    writes: HashMap<String, Reply>,
    /// From this many executions on, writes are recorded but not answered.
    silent_from: Option<usize>,
}

impl Memory {
    fn answer(&mut self, request: &Request) -> Reply {
        let recipient = request.body["recipientAddress"].as_str().unwrap_or_default();
        match request.route.as_str() {
            "GET /api/chains" => {
                reply(200, json!([{"id": "local", "chainId": 31337, "symbol": "ETH", "decimals": 18}]))
            }
            "GET /api/wallets" => {
                reply(200, json!({"wallets": [{"chain": "local", "address": "0xF0", "balance": "0.0015"}]}))
            }
            "GET /api/limits" => reply(200, json!({})),
            "GET /api/execute" => self.page(request),
            "POST /api/execute/transfer" if request.body["simulate"] == true => {
                let passes = json!({
                    "success": true, "status": "simulated", "from": "0xf0", "estimatedFee": "0.001", "balance": "1000",
                });
                self.dry_runs.get(recipient).cloned().unwrap_or(reply(200, passes))
            }
            "POST /api/execute/transfer" => self.writes.get(recipient).cloned().unwrap_or_else(|| self.record(request)),
            route => {
                let is_asked_for =
                    |each: &&Value| route.contains(&format!("/{}/", each["executionId"].as_str().unwrap()));
                reply(200, self.executions.iter().find(is_asked_for).unwrap())
            }
        }
    }

    fn page(&self, request: &Request) -> Reply {
        let prefix = &request.query["idempotencyKeyPrefix"];
        let in_batch = |each: &&Value| each["idempotencyKey"].as_str().is_some_and(|key| key.starts_with(prefix));
        let start = request.query.get("cursor").map_or(0, |cursor| cursor.parse().unwrap());
        let page: Vec<&Value> = self.executions.iter().filter(in_batch).skip(start).take(PAGE).collect();
        reply(200, json!({"nextCursor": (page.len() == PAGE).then(|| (start + PAGE).to_string()), "executions": page}))
    }

    fn record(&mut self, request: &Request) -> Reply {
        assert_eq!(request.headers["prefer"], "respond-async");
        let body = &request.body;
        let action =
            json!({"to": body["recipientAddress"], "amount": body["amount"], "tokenAddress": body["tokenAddress"]});
        if let Some(known) = self.executions.iter().find(|each| each["idempotencyKey"] == request.key()) {
            return if known["action"] == action { reply(202, known) } else { refusal(409, "idempotency_conflict") };
        }
        let id = format!("e{}", self.executions.len());
        let own = json!({"executionId": id, "idempotencyKey": request.key(), "action": action});
        let ending = self.endings.get(body["recipientAddress"].as_str().unwrap()).cloned().unwrap_or(paid());
        self.executions.push(with(ending, own.clone()));
        match self.silent_from {
            Some(number) if self.executions.len() >= number => Reply::Silence,
            _ => reply(202, with(execution("pending", &[]), own)),
        }
    }
}

struct Payer {
    server: Server,
    memory: Arc<Mutex<Memory>>,
}

impl Payer {
    fn new() -> Self {
        let memory = Arc::new(Mutex::new(Memory::default()));
        let shared = memory.clone();
        Self { server: Server::answering(move |request| shared.lock().answer(request)), memory }
    }

    /// Each row is a recipient's number and the rest of its line.
    fn sheet(&self, rows: &[(usize, &str)]) -> &Server {
        let lines: String = rows.iter().map(|(number, rest)| format!("{},{rest}\n", address(*number))).collect();
        std::fs::write(self.server.home.path().join("sheet.csv"), format!("recipient,amount,token\n{lines}")).unwrap();
        &self.server
    }

    /// The recipient's number and the amount of each execution, sorted.
    fn asked(&self) -> Vec<(usize, String)> {
        let describe = |each: &Value| {
            let field = |name: &str| each["action"][name].as_str().unwrap().to_owned();
            (field("to")[2..].parse().unwrap(), field("amount"))
        };
        let mut asked: Vec<_> = self.memory.lock().executions.iter().map(describe).collect();
        asked.sort();
        asked
    }
}

#[test]
fn a_sorted_and_extended_sheet_pays_only_what_is_new() {
    let payer = Payer::new();
    payer.sheet(&[(1, "0.5"), (2, "2"), (2, "3")]).run(PAY).exits(0).prints("3 rows: 3 paid");
    let server = payer.sheet(&[(3, "1"), (2, "3.0"), (2, "1"), (2, "2"), (1, "5E-01")]);
    let report = server.run("pay sheet.csv --chain 31337 --batch JAN --yes --json").exits(0).json();
    assert_eq!((&report["counts"], &report["totals"][0]["paid"]), (&json!({"paid": 5}), &json!("7.5")));
    let once_each = [(1, "0.5"), (2, "1"), (2, "2"), (2, "3"), (3, "1")].map(|(to, amount)| (to, amount.to_owned()));
    assert_eq!(payer.asked(), once_each);
    assert_eq!(server.keys().len(), 5);
    assert!(!server.routes().iter().any(|route| route.ends_with("/status")));
}

#[test]
fn rows_that_a_slow_provider_turns_away_are_repeated_after_the_pause_that_was_asked_for() {
    let memory = Arc::new(Mutex::new(Memory::default()));
    let shared = memory.clone();
    let mut refused_at = HashMap::new();
    let server = Server::answering(move |request| {
        if request.route != "POST /api/execute/transfer" {
            return shared.lock().answer(request);
        }
        let first_try = *refused_at.entry(request.body.to_string()).or_insert(request.at);
        if request.at - first_try < Duration::from_secs(1) {
            return refusal(503, "chain_unavailable").with_header("Retry-After: 1");
        }
        shared.lock().answer(request)
    });
    let payer = Payer { server, memory };
    let rows: Vec<(usize, &str)> = (1..=12).map(|number| (number, "1")).collect();
    payer.sheet(&rows).run(PAY).exits(0).prints("12 rows: 12 paid");
    assert_eq!(payer.asked(), (1..=12).map(|number| (number, "1".to_owned())).collect::<Vec<_>>());
    // Each row has two tries of its dry run and two of its write.
    assert_eq!(payer.server.routes().iter().filter(|route| route.starts_with("POST")).count(), 12 * 4);
}

#[test]
fn a_run_killed_halfway_is_finished_by_the_next() {
    let payer = Payer::new();
    payer.memory.lock().silent_from = Some(100);
    let rows: Vec<(usize, &str)> = (1..=300).map(|number| (number, "1")).collect();
    let mut child = payer.sheet(&rows).start(PAY);
    payer.server.await_requests(2 + 300 + 120);
    child.kill().unwrap();
    child.wait().unwrap();
    payer.memory.lock().silent_from = None;
    payer.server.run(PAY).exits(0).prints("300 rows: 300 paid");
    assert_eq!(payer.asked(), (1..=300).map(|number| (number, "1".to_owned())).collect::<Vec<_>>());
}

#[test]
fn every_kind_of_fault_is_listed_and_nobody_is_paid() {
    let payer = Payer::new();
    payer.sheet(&[(1, "1")]).run(PAY).exits(0);
    let reverts = json!({"success": false, "status": "simulated", "error": "it takes no coin"});
    payer.memory.lock().dry_runs.extend([(address(4), reply(400, reverts)), (address(5), refusal(403, "recipient"))]);
    let server = payer.sheet(&[(1, "2"), (2, "abc"), (3, "1"), (3, "1"), (4, "1"), (5, "1"), (6, "1")]);
    let run = server.run(&format!("{PAY} --json")).exits(1).warns("line 2: the amount changed").warns("takes no coin");
    let lines: Vec<Value> =
        run.json()["faults"].as_array().unwrap().iter().map(|fault| fault["line"].clone()).collect();
    assert_eq!(lines, [2, 3, 5, 6, 7]);
    assert_eq!(server.keys().len(), 1);
}

#[test]
fn the_totals_and_their_fees_must_be_covered() {
    let payer = Payer::new();
    let token = |amount: &str| format!("{amount},{TOKEN}");
    payer.sheet(&[(1, "600"), (2, "400")]).run(PAY).exits(1).warns("need 1000.002 ETH with fees");
    payer
        .sheet(&[(1, &token("600")), (2, &token("401"))])
        .run(PAY)
        .exits(1)
        .warns("need 1001 0x")
        .warns("need 0.002 ETH");
    assert_eq!(payer.asked(), []);
    payer.sheet(&[(1, &token("1000"))]).run(PAY).exits(0);
    assert_eq!(payer.memory.lock().executions[0]["action"]["tokenAddress"], TOKEN);
}

#[test]
fn nothing_is_sent_on_a_dry_run_without_a_yes_or_with_a_wrong_flag() {
    let payer = Payer::new();
    let server = payer.sheet(&[(1, "1.5"), (2, "2")]);
    server.run(&format!("{PAY} --dry-run")).exits(0).prints("3.5").prints("about 0.002 ETH");
    server.run("pay sheet.csv --chain local --batch jan").exits(2).warns("--yes");
    server.run("pay sheet.csv --chain other --batch jan --yes").exits(2).warns("it has: local");
    server.run(&format!("{PAY} --out ./sheet.csv")).exits(2);
    server.run(&format!("{PAY} --out missing/out.csv")).exits(2);
    assert!(server.keys().is_empty());
}

#[test]
fn a_failed_row_is_paid_only_by_its_retry() {
    let payer = Payer::new();
    payer.memory.lock().endings.insert(address(1), with(execution("failed", &[]), json!({"error": "=expired"})));
    let server = payer.sheet(&[(1, "1")]);
    server.run(PAY).exits(1).prints("sendonce retry e0");
    server.run(&format!("{PAY} --out out.csv")).exits(1);
    let results = std::fs::read_to_string(server.home.path().join("out.csv")).unwrap();
    assert!(results.contains(r#""failed","e0","0xfeed","'=expired"#), "{results}");

    let mut memory = payer.memory.lock();
    memory.executions[0]["retriedAs"] = json!("r0");
    memory.executions.push(with(paid(), json!({"executionId": "r0", "retryOf": "e0", "action": {"amount": "1"}})));
    drop(memory);
    assert_eq!(server.run(&format!("{PAY} --json")).exits(0).json()["rows"][0]["executionId"], "r0");
    assert_eq!(server.keys().len(), 1);
}

#[test]
fn a_row_without_an_outcome_is_neither_paid_nor_sent_again() {
    let uncertain =
        with(execution("unconfirmed", &[]), json!({"state": "uncertain", "reason": "possibly_paid_before"}));
    let overdue = with(execution("unconfirmed", &[]), json!({"state": "sent_unmined", "waitingFor": "a lower fee"}));
    let unproven = execution("completed", &["not_found"]);
    for (ending, says) in [(uncertain, "possibly_paid_before"), (overdue, "a lower fee"), (unproven, "1 unknown")] {
        let payer = Payer::new();
        payer.memory.lock().endings.insert(address(2), ending);
        for _ in 0..2 {
            payer
                .sheet(&[(1, "1"), (2, "1")])
                .run(&format!("{PAY} --timeout 1s"))
                .exits(3)
                .prints(says)
                .prints("1 paid");
        }
        assert_eq!(payer.server.keys().len(), 2);
    }
}

#[test]
fn a_key_taken_by_another_run_stops_that_payee_and_no_other() {
    let payer = Payer::new();
    payer.memory.lock().writes.insert(address(1), refusal(409, "idempotency_conflict"));
    let server = payer.sheet(&[(1, "1"), (1, "2"), (2, "1")]);
    let report = server.run(&format!("{PAY} --json")).exits(1).json();
    assert_eq!(report["counts"], json!({"paid": 1, "refused": 1, "unsent": 1}));
    assert_eq!(server.keys().len(), 2);
}

#[test]
fn a_paused_wallet_ends_the_sending() {
    let payer = Payer::new();
    payer.memory.lock().writes.extend((1..=200).map(|number| (address(number), refusal(503, "wallet_paused"))));
    let rows: Vec<(usize, &str)> = (1..=200).map(|number| (number, "1")).collect();
    payer.sheet(&rows).run(PAY).exits(1).prints("wallet_paused");
    assert!(payer.server.keys().len() < 100);
}
