//! The console in an incident, in Chromium. `incidents.cjs` holds the browser's side.

use std::time::{Duration, SystemTime};

use sendonce_sandbox::{Mining, Orphans, OutsideTx, Sandbox, TOKEN, When};
use sendonce_testkit::{ADMIN_KEY, Server, U256, WallClock, eventually, recipient};
use serde_json::{Value, json};

use crate::console::run_scenario;
use crate::faults::stage::{NEVER_FINAL, Stage, sandbox, unrelated};
use crate::rig::{AMOUNT, TRANSFER, server, with};

const USDC: u128 = 1_000_000;

async fn operator(server: &Server, name: &str) -> Value {
    server.post("/api/keys", &json!({ "name": name, "scope": "operator" })).await.expect_status(200)["key"].take()
}

pub async fn browse(server: &Server, scenario: &str, given: Value) {
    browse_as_two(server, server, scenario, given).await;
}

/// Ann is on the first server, and Bob on the second.
pub async fn browse_as_two(first: &Server, second: &Server, scenario: &str, given: Value) {
    let (key, other_key) = (operator(first, "Ann").await, operator(second, "Bob").await);
    let places =
        json!({ "url": first.url(), "otherUrl": second.url(), "key": key, "otherKey": other_key, "admin": ADMIN_KEY });
    run_scenario("incidents.cjs", scenario, with(&given, places)).await;
}

/// The test token goes by the name USDC, and the wallet holds 100.
pub async fn with_usdc(chain: Sandbox, config: &str) -> Stage<Sandbox> {
    let stage =
        Stage::prepare(chain, server().config(&format!("chains.local.tokens.USDC.address = '{TOKEN}'")), config).await;
    stage.chain.mint(stage.wallet.address, 100 * USDC);
    stage.restart().await;
    stage
}

async fn transfer(stage: &Stage<Sandbox>, key: &str, fields: Value) -> String {
    stage.write_until_accepted(TRANSFER, key, &with(&stage.transfer_body(recipient(0), AMOUNT), fields)).await
}

/// Three rows, of which the last is cancelled.
async fn pay_a_sheet(stage: &Stage<Sandbox>) {
    let rows = format!(
        "recipient,amount,token\n{},20,usdc\n{},0.5,ETH\n{},7,USDC\n",
        recipient(1),
        recipient(2),
        recipient(3)
    );
    std::fs::write(stage.folder().join("sheet.csv"), rows).unwrap();
    let sheet = stage.folder().join("sheet.csv").display().to_string();
    stage.raise_fees_over_the_cap().await;
    stage.cli(&["pay", &sheet, "--chain", "local", "--batch", "January Payroll", "--yes", "--timeout", "1s"]).await;
    let list = async || stage.get("/api/execute?batch=january+payroll").await.json["executions"].take();
    let rows = list().await;
    let last = rows.as_array().unwrap().iter().find(|row| row["action"]["amount"] == "7").unwrap();
    stage.allow(last["executionId"].as_str().unwrap(), "cancel").await;
    stage.let_fees_fall();
    eventually("the rows", async || list().await.as_array().unwrap().iter().all(|row| row["final"] == true)).await;
}

fn time_in(seconds: i64) -> String {
    let (now, span) = (SystemTime::now(), Duration::from_secs(seconds.unsigned_abs()));
    humantime::format_rfc3339_millis(if seconds < 0 { now - span } else { now + span }).to_string()
}

fn token_payment(whole: u128) -> OutsideTx {
    let arguments = [recipient(5).into_word().0, U256::from(whole * USDC).to_be_bytes()].concat();
    OutsideTx::call(TOKEN, [&[0xa9, 0x05, 0x9c, 0xbb], arguments.as_slice()].concat())
}

/// Payments that no pool holds, so that someone else can take their nonces.
async fn swallowed(stage: &Stage<Sandbox>, count: usize) -> Vec<String> {
    stage.chain.faults(|faults| faults.swallow_sends = When::Always);
    let ids = stage.pay_each(0..count).await;
    stage.all_reach(&ids, "sent_unmined").await;
    ids
}

#[tokio::test]
async fn a_cancelled_invoice_that_was_retried_is_found_as_paid() {
    let stage = Stage::sandbox("").await;
    stage.chain.hold(true);
    let id = transfer(&stage, "invoice-7", json!({})).await;
    stage.wait_for_state(&id, "sent_unmined").await;
    let pooled = stage.chain.pooled();
    stage.allow(&id, "cancel").await;
    stage.replaced(&pooled).await;
    stage.chain.hold(false);
    stage.wait_for(&id, |status| status["final"] == true).await;
    let retry = stage.allow(&id, "retry").await;
    stage.wait_for_state(retry["executionId"].as_str().unwrap(), "confirmed").await;

    browse(&stage, "retriedWorkIsOneStory", json!({})).await;
    assert_eq!(retry["idempotencyKey"], "invoice-7");
    assert_eq!(stage.transfer("invoice-7", recipient(0), AMOUNT).await.json["latest"]["status"], "completed");
    stage.finish([0]).await;
}

#[tokio::test]
async fn a_batch_and_a_period_have_totals_and_an_export_and_a_search_finds_references_and_batches() {
    let stage = with_usdc(sandbox(|_| {}), "").await;
    pay_a_sheet(&stage).await;
    let exported = stage.cli(&["ex", "export"]).await.success().stdout;
    let [yesterday, tomorrow] = [-86_400, 86_400].map(|seconds| time_in(seconds)[..10].to_owned());
    browse(
        &stage,
        "totalsOfABatchAndAPeriod",
        json!({ "exported": exported, "yesterday": yesterday, "tomorrow": tomorrow }),
    )
    .await;

    for reference in ["Rent for Zoë", "Parent's refund", "100 chairs"] {
        transfer(&stage, &reference[..3], json!({ "reference": reference })).await;
    }
    browse(&stage, "searchByReferenceAndBatch", json!({})).await;
}

#[tokio::test]
async fn the_list_holds_still_while_payments_arrive() {
    let stage = Stage::sandbox("").await;
    stage.pay_at_once(0..55).await;
    browse(&stage, "theListHoldsStill", json!({ "transfer": stage.transfer_body(recipient(0), AMOUNT) })).await;
}

#[tokio::test]
async fn ten_uncertain_payments_are_cleared_by_one_decision_and_are_then_listed_as_unpaid() {
    let stage = Stage::sandbox("").await;
    let ids = swallowed(&stage, 10).await;
    for id in &ids {
        stage.spend_from_outside(unrelated());
        stage.uncertain(id, "foreign_transaction", "unrelated").await;
    }
    for id in &ids {
        stage.uncertain(id, "foreign_transaction", "is final").await;
    }
    browse(&stage, "clearTenAtOnce", json!({})).await;
    stage.chain.heal();
    stage.finish([]).await;
}

#[tokio::test]
async fn attention_lists_work_that_waits_for_fees_or_for_a_node_or_has_expired() {
    let stage = Stage::sandbox("").await;
    let waiting = stage.pay_unsent(1..2).await.remove(0);

    eventually("work that expires", async || {
        let body = with(&stage.transfer_body(recipient(0), AMOUNT), json!({ "expiresAt": time_in(2) }));
        stage.write(TRANSFER, "soon", &body).await.status == 202
    })
    .await;
    let listed = stage.get("/api/execute?idempotencyKey=soon").await.json;
    let expired = listed["executions"][0]["executionId"].as_str().unwrap();
    assert_eq!(stage.wait_for_state(expired, "abandoned").await["reason"], "expired");
    let expected =
        [("#waiting", "fees to fall.*It expires at 20.*Bump it"), ("#unpaid", "expired.*It ended at 20.*Retry it")];
    browse(&stage, "attentionLists", json!({ "expected": expected })).await;

    stage.allow(expired, "close").await;
    stage.chain.faults(|faults| faults.down = true);
    stage.restart().await;
    stage.waits_for(&waiting, "a provider").await;
    browse(
        &stage,
        "attentionLists",
        json!({ "expected": [("#waiting", "a provider.*It expires at 20.*Check the chain's providers")] }),
    )
    .await;
    let listed = stage.cli(&["attention"]).await.success().stdout;
    assert!(listed.contains(&waiting) && !listed.contains(expired), "{listed}");
}

#[tokio::test]
async fn a_wallet_that_runs_out_of_a_token_says_which_and_how_much() {
    let stage = with_usdc(sandbox(|_| {}), "").await;
    stage.raise_fees_over_the_cap().await;
    let id = transfer(&stage, "rent", json!({ "token": "USDC", "amount": "80" })).await;
    // The token's issuer takes most of them away.
    stage.waits_for(&id, "fees to fall").await;
    stage.kill();
    stage.chain.set_token_balance(stage.wallet.address, 30 * USDC);
    stage.let_fees_fall();
    stage.restart().await;
    let figures = "holds 30 USDC, and the work that waits needs 80 USDC";
    stage.wallet_where("the shortage", |wallet| wallet["shortages"][0]["held"] == "30").await;
    browse(
        &stage,
        "attentionLists",
        json!({ "expected": [("#wallets", figures), ("#waiting", "funds.*Fund the wallet")] }),
    )
    .await;

    stage.chain.mint(stage.wallet.address, 50 * USDC);
    stage.wait_for_state(&id, "confirmed").await;
    stage.wallet_where("the end of the shortage", |wallet| wallet["lowBalance"] == false).await;
}

#[tokio::test]
async fn the_fee_form_has_figures_and_a_refusal_keeps_what_was_typed() {
    let stage = Stage::sandbox("").await;
    let id = stage.pay_unsent(0..1).await.remove(0);
    let figures = r"Cap now\s+500 gwei\s+Market price\s+60[\d.]+ gwei\s+Suggested cap\s+120[\d.]+ gwei";
    browse(&stage, "theFeeForm", json!({ "id": id, "figures": figures })).await;
    browse(&stage, "aRefusalKeepsTheNote", json!({ "id": id })).await;
    stage.let_fees_fall();
    stage.finish([0]).await;
}

#[tokio::test]
async fn outside_transactions_are_told_with_amount_token_and_recipient() {
    let stage = with_usdc(sandbox(|_| {}), "").await;
    let id = swallowed(&stage, 1).await.remove(0);
    stage.spend_from_outside(token_payment(25));
    stage.uncertain(&id, "foreign_transaction", "is final").await;
    stage.wallet_where("the mined one", |wallet| wallet["unexplainedCount"] == 1).await;
    stage.chain.hold(true);
    stage.chain.send(stage.private_key(), token_payment(40)).unwrap();
    stage.pay(1).await;
    stage.wallet_where("the pooled one", |wallet| wallet["pendingOutside"].is_array()).await;
    browse(&stage, "outsideTransactionsInWords", json!({ "id": id, "to": recipient(5).to_string() })).await;
}

#[tokio::test]
async fn the_evidence_says_when_a_reorg_has_removed_the_other_transaction() {
    let stage = Stage::on(sandbox(|options| options.finality_depth = NEVER_FINAL), "").await;
    let id = swallowed(&stage, 1).await.remove(0);
    let before = stage.chain.block_number();
    stage.spend_from_outside(unrelated());
    stage.uncertain(&id, "foreign_transaction", "spent the slot").await;
    stage.chain.set_mining(Mining::Manual);
    stage.chain.reorg(stage.chain.block_number() - before, Orphans::Forget).unwrap();
    stage.chain.set_mining(crate::faults::stage::BLOCKS);
    stage.uncertain(&id, "foreign_transaction", "A reorg").await;
    browse(&stage, "evidenceAfterAReorg", json!({ "id": id })).await;
    stage.chain.heal();
    stage.allow(&id, "resume").await;
    stage.finish([0]).await;
}

#[tokio::test]
async fn every_address_is_a_page_and_the_chart_covers_the_whole_day() {
    let (clock, builder) = WallClock::of(server());
    let stage = Stage::prepare(sandbox(|_| {}), builder, "").await;
    stage.restart().await;
    browse(&stage, "everyAddressIsAPage", json!({})).await;
    stage.wait_for_state(&stage.pay(0).await, "confirmed").await;
    clock.set_minutes_ahead(24 * 60 - 5);
    browse(&stage, "theChartCoversADay", json!({})).await;
}
