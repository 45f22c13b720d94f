//! A batch on the server: accepted whole, approved once, and shown with its names.

use futures_util::future::join_all;
use sendonce_sandbox::{TOKEN, U256};
use sendonce_testkit::{Address, Method, Output, Reply, recipient, workbook};
use serde_json::{Value, json};

use crate::faults::stage::{assert_says, sandbox};
use crate::incidents::{browse, with_usdc};
use crate::payouts::{coin_sheet, pay_command, submit};
use crate::rig::{AMOUNT, Rig, exported};

const JANUARY: &str = "batch=january&chain=local";

async fn preview(rig: &Rig, query: &str, sheet: String) -> Value {
    let request = rig.server.request(Method::POST, &format!("/api/batches/preview?{query}")).body(sheet);
    Reply::to(request).await.unwrap().expect_status(200)
}

#[tokio::test]
async fn a_workbook_is_uploaded_approved_by_another_key_and_paid_once() {
    let stage = with_usdc(sandbox(|_| {}), "chains.local.tokens.USDC.batch = true").await;
    let settings = json!({
        "name": "Clerk", "scope": "write", "noCap": true,
        "approvalAbove": [{ "chain": "local", "asset": "USDC", "amount": "10" }],
    });
    let clerk = stage.post("/api/keys", &settings).await.expect_status(200)["key"].take();
    let [a, b, c] = [0, 1, 2].map(recipient);
    let rows = format!(
        "January payroll\n\nName|Wallet|Amount|Currency\nZoë|{a}|#12.5|USDC\n<b>Bo</b>|{b}|=2*4=8|USDC\n@Cy|{c}|#1|usdc"
    );
    let (file, faulty) = (stage.folder().join("january.xlsx"), stage.folder().join("faulty.xlsx"));
    std::fs::write(&file, workbook(&[("Notes", "From finance"), ("January", &rows)])).unwrap();
    std::fs::write(&faulty, workbook(&[("January", &rows.replace("=2*4=8", "=2*4"))])).unwrap();

    browse(&stage, "aWorkbookIsPaid", json!({ "clerk": clerk, "file": file, "faulty": faulty })).await;
    let held = [a, b, c].map(|payee| stage.chain.token_balance(TOKEN, payee).unwrap());
    assert_eq!(held, [12_500_000, 8_000_000, 1_000_000].map(U256::from));
}

#[tokio::test]
async fn sheets_that_race_for_one_batch_pay_each_row_once() {
    let rig = Rig::start().await;
    let sheets = [0..30, 0..30, 10..40, 20..50].map(coin_sheet);
    let runs = sheets.iter().map(|sheet| Output::of(pay_command(&rig.server, "local", "january", sheet.as_bytes())));
    for run in join_all(runs).await {
        assert_eq!(run.success().json()["counts"], json!({ "paid": 30 }));
    }
    rig.assert_paid_once(0..50).await;
    assert_eq!(exported(&rig.server).await.len(), 50);
}

#[tokio::test]
async fn a_sheet_that_the_balance_or_the_fee_budget_does_not_cover_is_refused_whole() {
    let rig = Rig::start().await;
    let budget = json!([{ "chain": "local", "asset": "native", "amount": "0.0005" }]);
    let key = rig.credential(json!({ "scope": "write", "noCap": true, "feeBudgets": budget })).await;
    let over_budget = submit(&rig.server.with_credential(&key), JANUARY, &coin_sheet(0..100)).await;
    assert_says(&over_budget.expect_status(400)["faults"], "fee budget");

    rig.node.set_balance(rig.wallet.address, sendonce_testkit::ether("0.1")).await;
    assert_says(&submit(&rig.server, JANUARY, &coin_sheet(0..100)).await.expect_status(400)["faults"], "with fees");
    assert!(exported(&rig.server).await.is_empty());
}

#[tokio::test]
async fn a_decision_holds_only_for_the_rows_that_were_shown() {
    let rig = Rig::start().await;
    let threshold = json!([{ "chain": "local", "asset": "native", "amount": "0.0015" }]);
    let key = rig.credential(json!({ "scope": "write", "noCap": true, "approvalAbove": threshold })).await;
    let clerk = rig.server.with_credential(&key);
    let seen = preview(&rig, JANUARY, coin_sheet(0..2)).await["seen"].take();
    let as_previewed = format!("{JANUARY}&seen={}", seen.as_str().unwrap());
    assert_eq!(submit(&clerk, &as_previewed, &coin_sheet(0..3)).await.expect_status(409)["code"], "sheet_has_changed");
    assert_eq!(submit(&clerk, &as_previewed, &coin_sheet(0..2)).await.expect_status(202)["needsApproval"], true);

    let shown =
        async || json!({ "batch": "January", "seen": rig.server.get("/api/batches?batch=january").await.json["seen"] });
    let two_rows = shown().await;
    submit(&clerk, JANUARY, &coin_sheet(0..4)).await.expect_status(202);
    assert_eq!(
        rig.server.post("/api/batches/approve", &two_rows).await.expect_status(409)["code"],
        "batch_has_changed"
    );
    let four_rows = shown().await;
    assert_eq!(clerk.post("/api/batches/approve", &four_rows).await.expect_status(403)["code"], "own_work");
    assert_eq!(rig.node.pending_nonce(rig.wallet.address).await, 0);

    for _ in 0..2 {
        rig.server.post("/api/batches/approve", &four_rows).await.expect_status(200);
    }
    rig.server.post("/api/batches/reject", &four_rows).await.expect_status(409);
    Output::of(pay_command(&rig.server, "local", "january", coin_sheet(0..4).as_bytes())).await.success();
    rig.assert_paid_once(0..4).await;
}

#[tokio::test]
async fn a_preview_points_out_new_recipients_and_addresses_that_resemble_a_paid_one() {
    let rig = Rig::start().await;
    let paid = Address::repeat_byte(0x5a);
    let mut alike = paid;
    alike[10] = 0;
    let id = rig.server.pay_until_accepted("invoice", paid, AMOUNT).await;
    rig.server.wait_for_state(&id, "confirmed").await;

    let shown = preview(&rig, JANUARY, format!("{paid} 1\n{alike} 1\n{} 1", recipient(0))).await;
    let marks = |row: &Value| (row["newRecipient"] == true, row["resembles"].as_str().map(String::from));
    let marks: Vec<_> = shown["rows"].as_array().unwrap().iter().map(marks).collect();
    assert_eq!(marks, [(false, None), (true, Some(paid.to_string())), (true, None)]);
    assert_says(&shown["notes"], "Check every digit");
}
