//! The same requests on an empty journal, and on ones that hold 200,000 and 2,000,000 settled executions.
//!
//! No node here could mine that many, so they are made by the real lane and journal against a chain that is only
//! a few lines. They are on a chain of their own, and the audit therefore checks them against the journal alone.

use std::process::Stdio;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{B256, keccak256};
use futures_util::future::join_all;
use sendonce_core::intent::{Observed, Permission, digest};
use sendonce_core::port::{
    AccountState, Answer, Answers, BlockRef, Finding, Market, Observation, ProviderTip, Query, Receipt, Sequence,
    Signed, SlotStates, Spend, Spends, Verdict,
};
use sendonce_core::rules::{DAY, HOUR, SlotKind};
use sendonce_core::{Action, Effect, ExecutionId, Input, Instant, Intent, Lane, LaneId, Now, Rules, U256};
use sendonce_journal::{Admission, Admitted, Journal};
use sendonce_testkit::{ADMIN_KEY, Anvil, Method, Reply, Server, recipient};

use crate::meter::{self, timed, typical};
use crate::server;
use crate::work::{self, TRANSFER, UNITS, audit, key, submit, until_settled};

const AT_ONCE: usize = 2_000;
const ROUNDS: usize = 51;
/// Where the indices of the made-up payments begin.
const OLD: usize = 10_000_000;
const LARGEST: usize = 2_000_000;
const EACH_DAY: usize = 20_000;

pub async fn grow() {
    let node = Anvil::start().await;
    let server = server().evm(node.url(), &node.funded_wallet().await).sqlite().prepare().await;
    let mut held = 0;
    for (round, size) in [AT_ONCE, 200_000, LARGEST].into_iter().enumerate() {
        fill(&server, held, size).await;
        held = size;
        println!(
            "  {size} settled executions, {} MiB",
            std::fs::metadata(server.folder().join("journal.db")).unwrap().len() >> 20
        );
        measure(&server, round * ROUNDS, size).await;
        audit(&node, 0..(round + 1) * ROUNDS).await;
        server.terminate().await;
    }
}

async fn measure(server: &Server, first: usize, size: usize) {
    let (start, ()) = timed(server.restart()).await;
    let accept = typical(ROUNDS, async |round| {
        drop(submit(server, TRANSFER, first + round, &work::transfer("local", first + round)).await)
    })
    .await;
    until_settled(server).await;
    let old = |round: usize| OLD + round * (size / ROUNDS);
    let found = async |query: String| {
        server.get(&format!("/api/execute?{query}")).await.json["executions"][0]["executionId"]
            .as_str()
            .unwrap()
            .to_owned()
    };
    let mut ids = Vec::new();
    let by_key =
        typical(ROUNDS, async |round| ids.push(found(format!("idempotencyKey={}", old_key(old(round)))).await)).await;
    let status = typical(ROUNDS, async |round| drop(server.status(&ids[round]).await)).await;
    let search = typical(ROUNDS, async |round| drop(found(format!("search={}", recipient(old(round)))).await)).await;
    println!(
        "    start {start:.0?}, acceptance {accept:.1?}, status {status:.1?}, by key {by_key:.1?}, search {search:.1?}"
    );

    filter(server, size).await;
    let cookie = sign_in(server).await;
    let mut pages = Vec::new();
    for path in ["/", "/executions", &format!("/executions/{}", ids[0]), "/wallets"] {
        let open = async |_| {
            assert_eq!(
                Reply::to(server.request(Method::GET, path).header("Cookie", &cookie)).await.unwrap().status,
                200,
                "{path}"
            )
        };
        pages.push(typical(ROUNDS, open).await);
    }
    println!(
        "    console: attention, list, one execution, wallets {pages:.1?}; memory {} MiB",
        meter::peak_mebibytes(server)
    );

    for command in [&["backup", "copy.db"][..], &["ex", "export", "--format", "csv"], &["audit"]] {
        let (time, peak) = timed(peak_of(server, command)).await;
        println!("    {}: {time:.1?}, {peak} MiB", command.join(" "));
    }
    std::fs::remove_file(server.folder().join("copy.db")).unwrap();
}

/// The largest journal ends yesterday.
fn first_day() -> u64 {
    let now = std::time::UNIX_EPOCH.elapsed().unwrap().as_millis() as u64;
    (now / DAY - (LARGEST / EACH_DAY) as u64 - 1) * DAY
}

/// One payment in twenty is a row of its day's batch.
fn old_key(index: usize) -> String {
    if index.is_multiple_of(20) { format!("pay:day-{}:{index:040x}:1", (index - OLD) / EACH_DAY) } else { key(index) }
}

/// Each round asks about another day.
async fn filter(server: &Server, size: usize) {
    type Query = fn(usize, &str) -> String;
    let queries: [(&str, Query); 10] = [
        ("a day", |_, day| format!("execute?{day}")),
        ("a day, a wallet and an asset", |_, day| format!("execute?{day}&token=native&wallet=old")),
        ("a day with no match", |_, day| format!("execute?{day}&state=reverted")),
        ("a batch", |index, _| format!("execute?batch=day-{}", index / EACH_DAY)),
        ("a reference", |index, _| format!("execute?reference=Invoice+{}+of+customer+{}", OLD + index, index % 5_000)),
        ("search for words", |index, _| format!("execute?search=invoice+{}", OLD + index)),
        ("search for a common word", |_, _| "execute?search=customer".into()),
        ("search with no match", |index, _| format!("execute?search=nobody-{index}")),
        ("report of a day", |_, day| format!("report?{day}")),
        ("report of a batch", |index, _| format!("report?batch=day-{}", index / EACH_DAY)),
    ];
    for (name, query) in queries {
        let mut slowest = Duration::ZERO;
        let time = typical(ROUNDS, async |round| {
            let index = round * (size / ROUNDS);
            let date = &humantime::format_rfc3339(
                std::time::UNIX_EPOCH + Duration::from_millis(first_day() + (index / EACH_DAY) as u64 * DAY),
            )
            .to_string()[..10];
            let (time, reply) =
                timed(server.get(&format!("/api/{}", query(index, &format!("since={date}&until={date}"))))).await;
            let found = reply.expect_status(200)["executions"].take();
            assert_eq!(found == serde_json::json!([]) || found == 0, name.contains("no match"), "{name}");
            slowest = slowest.max(time);
        })
        .await;
        println!("    {name}: {time:.1?}, at most {slowest:.1?}");
    }
}

pub async fn sign_in(server: &Server) -> String {
    let form = server
        .request(Method::POST, "/sign-in")
        .header("Origin", server.url())
        .header("Content-Type", "application/x-www-form-urlencoded");
    let reply = Reply::to(form.body(format!("key={ADMIN_KEY}"))).await.unwrap();
    reply.header("set-cookie").expect("a session").split(';').next().unwrap().into()
}

async fn peak_of(server: &Server, args: &[&str]) -> u64 {
    let mut child = tokio::process::Command::from(server.command(args))
        .stdout(Stdio::null())
        .stderr(Stdio::null())
        .spawn()
        .unwrap();
    let mut peak = 0;
    while child.try_wait().unwrap().is_none() {
        peak = child.id().and_then(meter::peak_of).unwrap_or(peak);
        tokio::time::sleep(Duration::from_millis(10)).await;
    }
    peak
}

async fn fill(server: &Server, from: usize, to: usize) {
    let journal = Journal::open(server.database_url(), server.folder()).await.unwrap();
    let id = LaneId { chain: "1".into(), address: format!("{:#x}", recipient(OLD - 1)) };
    let mut lease = journal.acquire(&id, "bench", Duration::from_secs(3_600)).await.unwrap().unwrap();
    let recovered = journal.recover(&lease, None).await.unwrap();
    let rules = Rules {
        slots: SlotKind::Sequence,
        confirmations: 1,
        fee_cap: u64::MAX / 4,
        max_in_flight: AT_ONCE,
        unsent_lifetime: HOUR,
        batch_interval: 0,
        block_time: 1_000,
        overdue_after: None,
        evidence_deadline: None,
        low_balance: None,
        tagging: None,
        pause_on_outside_transaction: false,
        notation: Default::default(),
        token_batches: Default::default(),
    };
    let started = first_day();
    let clock = |instant: Instant| Now { wall: started + instant.0, instant, chain: started };
    let mut now = clock(Instant::default());
    let mut lane = Lane::recover(rules, recovered.intents, &recovered.entries, None, now).unwrap();
    let mut sent = from as u64;
    // The first round admits nothing: it lets the lane compare journal and chain.
    for batch in std::iter::once(0..0).chain((from..to).step_by(AT_ONCE).map(|first| first..first + AT_ONCE)) {
        now = clock(now.instant.max(Instant(batch.start as u64 * DAY / EACH_DAY as u64)));
        let intents: Vec<_> = batch.map(|index| Arc::new(intent(&id, OLD + index, now.wall))).collect();
        let admit = |intent: &Arc<Intent>| {
            journal.admit(Admission {
                intents: vec![intent.clone()],
                limits: Vec::new(),
                retried_by: None,
                deliveries: Vec::new(),
            })
        };
        assert!(join_all(intents.iter().map(admit)).await.into_iter().all(|admitted| admitted == Ok(Admitted::New)));
        for intent in intents {
            lane.handle(Input::Admitted(intent), now).unwrap();
        }
        loop {
            let step = lane.step(now).unwrap();
            let effects = step.commit(async |commit| journal.commit(&mut lease, &commit, &[]).await).await.unwrap();
            if !effects.is_empty() {
                for effect in effects {
                    lane.handle(answer(effect, &mut sent), now).unwrap();
                }
            } else if lane.ledger().executions().next().is_none() {
                break;
            } else if lane.wanted_height().is_some_and(|height| height <= sent) {
                lane.handle(Input::Head(sent), now).unwrap();
            } else {
                now = clock(lane.wake_at().unwrap().max(now.instant));
            }
        }
    }
    journal.close().await;
}

fn intent(lane: &LaneId, index: usize, now: u64) -> Intent {
    Intent {
        id: ExecutionId::now_v7(),
        org: "default".into(),
        key: Some(old_key(index)),
        fingerprint: digest(&[&index.to_be_bytes()]),
        wallet: "old".into(),
        lane: lane.clone(),
        action: Action { to: format!("{:#x}", recipient(index)), value: U256::from(UNITS), ..Default::default() },
        permission: Permission { credential: "admin".into(), policy_version: "00000000".into(), ..Default::default() },
        observed: Observed { units: 21_000, ..Default::default() },
        created_at: now,
        expires_at: None,
        reference: Some(format!("Invoice {index} of customer {}", index % 5_000)),
        metadata: Default::default(),
        after: None,
        retry_of: None,
        original_key: None,
        needs_approval: false,
        counts_from_acceptance: false,
        line: None,
    }
}

/// A chain that mines whatever it is sent at once, and for good.
fn answer(effect: Effect, sent: &mut u64) -> Input {
    match effect {
        Effect::Ask(query) => Input::Observed(query.topic(), vec![observe(query, *sent)]),
        Effect::Sign(drafts) => {
            let sign = |position: u64| Signed {
                hash: keccak256(position.to_be_bytes()).into(),
                bytes: vec![0xab; 116].into(),
            };
            Input::Signed(drafts.iter().map(|draft| Ok(sign(draft.position))).collect())
        }
        Effect::Broadcast(all) => {
            *sent = all.iter().map(|one| one.position() + 1).fold(*sent, u64::max);
            Input::Broadcast(vec![Answers { provider: PROVIDER.into(), answers: vec![Answer::Accepted; all.len()] }])
        }
        other => panic!("the lane asked for {other:?}"),
    }
}

const PROVIDER: &str = "1:127.0.0.1:8545";

/// Its height is the number of transactions that it has been sent.
fn observe(query: Query, sent: u64) -> Observation {
    let block = BlockRef { height: sent, hash: B256::repeat_byte(1) };
    let tips = |heights: &[u64]| {
        let hashes = heights.iter().map(|height| (*height, block.hash)).collect();
        vec![ProviderTip { provider: PROVIDER.into(), head: sent, finalized: Some(sent), hashes, absent_for: 0 }]
    };
    match query {
        Query::Account(_) => {
            let slots = SlotStates::Sequence(Sequence {
                next: sent,
                pending: sent,
                highest: sent,
                highest_next: sent,
                queued_to: None,
            });
            Observation::Account(AccountState {
                provider: PROVIDER.into(),
                height: sent,
                slots,
                vouch: sendonce_core::port::Vouch::Yes,
            })
        }
        Query::OutsideUse { .. } => Observation::NoOutsideUse,
        Query::Fees => Observation::Fees { height: sent, market: Market { base: 1, tip: 1, ..Market::default() } },
        Query::Balance { asset, .. } => Observation::Balance { asset, amount: U256::MAX },
        Query::Spenders(query) => {
            let (verdict, fee) = (Verdict::Success, U256::from(21_000));
            let receipt = Receipt {
                verdict,
                exceptions: Vec::new(),
                units: 21_000,
                price: 1,
                fee,
                result: None,
                logged: Vec::new(),
            };
            let spend = |tx| Spend { tx, block, provider: PROVIDER.into(), finding: Finding::Receipt(receipt.clone()) };
            let mined = query.watched.iter().filter(|slot| slot.position < sent);
            let found = mined.map(|slot| (slot.position, spend(slot.attempts[0].0))).collect();
            Observation::Spends(Spends { found, tips: tips(&[sent]), ..Spends::default() })
        }
        Query::Blocks(query) => Observation::Blocks(tips(&[query.heights, query.awaiting_finality].concat())),
        other => panic!("the lane asked for {other:?}"),
    }
}
