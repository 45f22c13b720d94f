//! Token transfers that share a transaction, each with an outcome of its own.

use std::ops::Range;
use std::time::Duration;

use futures_util::future::join_all;
use sendonce_evm::token_batch::{ADDRESS, CREATION_CODE};
use sendonce_sandbox::{GWEI, Orphans, Sandbox, TOKEN};
use sendonce_testkit::{Action, Answer, Artifact, Contract, Output, Server, U256, eventually, recipient};
use serde_json::{Value, json};

use crate::faults::stage::{NEVER_FINAL, Stage, sandbox};
use crate::incidents::with_usdc;
use crate::payouts::{pay_command, submit};
use crate::rig::{Rig, TRANSFER, exported, token_transfer};

const BATCHED: &str = "chains.local.tokens.USDC.batch = true";
/// Each row pays 0.01 of a token that has six decimals.
const UNITS: u64 = 10_000;
/// The recipients of the sheet that has a wallet set up.
const FIRST_ROWS: Range<usize> = 900..904;

fn sheet(recipients: impl Iterator<Item = usize>) -> String {
    std::iter::once("to,amount,token\n".into())
        .chain(recipients.map(|index| format!("{},0.01,USDC\n", recipient(index))))
        .collect()
}

async fn pay(server: &Server, sheet: &str) -> Output {
    let mut command = pay_command(server, "local", "january", sheet.as_bytes());
    command.arg("--allow-duplicates");
    Output::of(command).await
}

async fn set_up(server: &Server) {
    Output::of(pay_command(server, "local", "first", sheet(FIRST_ROWS).as_bytes())).await.success();
}

async fn with_batched(contract: &str) -> (Rig, Contract) {
    let rig = Rig::with(&["--slots-in-an-epoch", "1"], "").await;
    let token = rig.node.deploy(contract, &[&6]).await;
    rig.node.send(&token, "mint", &[&rig.wallet.address, &1_000_000_000u64]).await;
    rig.server.reconfigure(&format!("chains.local.tokens.USDC = {{ address = '{}', batch = true }}", token.address));
    rig.server.restart().await;
    (rig, token)
}

async fn moody() -> (Rig, Contract) {
    let (rig, token) = with_batched("MoodyToken").await;
    set_up(&rig.server).await;
    (rig, token)
}

/// Gives the rows' results. The token turns against these recipients after their rows have been checked and signed.
async fn pay_with_moods(rig: &Rig, token: &Contract, rows: usize, moods: &[(usize, u8)]) -> Vec<Value> {
    let (sent_before, sheet) = (rig.proxy.raw_transactions().len(), sheet(0..rows));
    rig.proxy.on_send(|_| Action::Answer(Answer::error("not now")));
    let spoil = async {
        eventually("it has been signed", async || rig.proxy.raw_transactions().len() > sent_before).await;
        for (index, mood) in moods {
            rig.node.send(token, "setMood", &[&recipient(*index), mood]).await;
        }
        rig.proxy.heal();
    };
    let (paid, ()) = tokio::join!(pay(&rig.server, &sheet), spoil);
    paid.json()["rows"].as_array().unwrap().clone()
}

async fn held(rig: &Rig, token: &Contract, recipients: Range<usize>) -> Vec<u64> {
    let owners: Vec<_> = recipients.map(recipient).collect();
    rig.node.token_balances(token, &owners).await.iter().map(U256::to).collect()
}

async fn ready_sandbox(chain: Sandbox) -> Stage<Sandbox> {
    let stage = with_usdc(chain, BATCHED).await;
    set_up(&stage).await;
    stage
}

#[track_caller]
fn assert_paid(stage: &Stage<Sandbox>, recipients: Range<usize>, times: u64) {
    for index in recipients {
        assert_eq!(
            stage.chain.token_balance(TOKEN, recipient(index)).unwrap(),
            U256::from(times * UNITS),
            "row {index}"
        );
    }
}

async fn submit_held(stage: &Stage<Sandbox>, sheet: &str, transactions: usize) {
    stage.chain.hold(true);
    submit(stage, "batch=january&chain=local&allowDuplicates=true", sheet).await.expect_status(202);
    eventually("its transactions in the pool", async || stage.chain.pooled().len() == transactions).await;
}

#[test]
fn the_code_that_is_deployed_is_what_the_source_compiles_to() {
    assert_eq!(Artifact::compiled("SendOnceBatch").bytecode, *CREATION_CODE);
    // Wallets have given their allowances to this address.
    assert_eq!(ADDRESS.to_string(), "0xDe014423571E812B81200Fb148E140158286B6fE");
}

#[tokio::test]
async fn one_blocklisted_recipient_of_two_hundred_fails_alone_and_its_retry_pays_only_it() {
    let (rig, token) = moody().await;
    let nonce = rig.node.nonce(rig.wallet.address).await;
    let rows = pay_with_moods(&rig, &token, 200, &[(57, 1)]).await;
    let mut expected = vec![UNITS; 200];
    expected[57] = 0;
    assert_eq!(held(&rig, &token, 0..200).await, expected);
    assert_eq!(
        rig.node.nonce(rig.wallet.address).await,
        nonce + 3,
        "the gas limit of one transaction holds about 75 rows"
    );
    let statuses = rig.server.get("/api/execute?batch=january&limit=1000").await.json["executions"].take();
    let count = |word: &str| statuses.as_array().unwrap().iter().filter(|status| status["status"] == word).count();
    assert_eq!((count("completed"), count("failed"), &rows[57]["result"]), (199, 1, &json!("failed")));

    let id = rows[57]["executionId"].as_str().unwrap();
    rig.node.send(&token, "setMood", &[&recipient(57), &0]).await;
    rig.node.mine(3).await;
    rig.server.wait_for(id, |status| status["final"] == true).await;
    rig.server.cli(&["retry", id, "--yes"]).await.success();
    assert_eq!(pay(&rig.server, &sheet(0..200)).await.success().json()["counts"], json!({ "paid": 200 }));
    assert_eq!(held(&rig, &token, 0..200).await, [UNITS; 200]);
    rig.server.cli(&["audit"]).await.success();
}

#[tokio::test]
async fn a_token_that_misbehaves_towards_one_row_harms_no_other() {
    let (rig, token) = moody().await;
    // It returns nothing, returns false, takes a fee, burns its gas, and calls the contract back.
    let rows = pay_with_moods(&rig, &token, 11, &[(1, 2), (3, 3), (5, 4), (7, 5), (9, 6)]).await;
    let mut expected = [UNITS; 11];
    (expected[3], expected[5], expected[7]) = (0, UNITS / 100 * 99, 0);
    assert_eq!(held(&rig, &token, 0..11).await, expected);
    let mut results = ["paid"; 11];
    (results[3], results[7]) = ("uncertain", "failed");
    assert_eq!(rows.iter().map(|row| row["result"].as_str().unwrap()).collect::<Vec<_>>(), results);
    assert_eq!(rows[5]["shortfall"], "0.0001");
    assert_eq!(rows[0]["transactionHash"], rows[10]["transactionHash"]);
}

#[tokio::test]
async fn a_token_with_no_transfer_from_is_paid_one_by_one() {
    let (rig, token) = with_batched("NoReturnToken").await;
    assert_eq!(pay(&rig.server, &sheet(0..6)).await.json()["counts"], json!({ "paid": 6 }));
    assert_eq!(held(&rig, &token, 0..6).await, [UNITS; 6]);
}

#[tokio::test]
async fn a_lone_payment_goes_by_itself_and_requests_that_wait_together_share_a_transaction() {
    let stage = with_usdc(sandbox(|_| {}), BATCHED).await;
    let token = Contract { address: TOKEN, abi: Artifact::compiled("Token").abi };
    let ask = async |index: usize| {
        stage
            .write_until_accepted(
                TRANSFER,
                &format!("invoice-{index}"),
                &token_transfer(&token, recipient(index), "0.01"),
            )
            .await
    };
    stage.wait_for_state(&ask(0).await, "confirmed").await;
    assert_eq!(exported(&stage).await.len(), 1, "nothing was set up for it");

    stage.raise_fees_over_the_cap().await;
    let ids = join_all((1..21).map(ask)).await;
    stage.let_fees_fall();
    stage.all_reach(&ids, "confirmed").await;
    assert_paid(&stage, 0..21, 1);
    let all = exported(&stage).await;
    // The first transaction after a start tests the nonce, and carries one payment.
    assert_eq!(all.iter().filter(|status| status["sharedWith"] == 18).count(), 19);
    let set_up =
        all.iter().filter(|status| status["reference"].as_str().is_some_and(|text| text.starts_with("Token batches")));
    assert_eq!(set_up.map(|status| &status["state"]).collect::<Vec<_>>(), ["confirmed"; 2]);
}

#[tokio::test]
async fn batches_outlast_a_kill_a_bump_and_a_reorg() {
    let stage = ready_sandbox(sandbox(|options| options.finality_depth = NEVER_FINAL)).await;
    let sheet = sheet(0..120);
    submit_held(&stage, &sheet, 2).await;
    let pooled = stage.chain.pooled();
    stage.kill();
    stage.chain.set_base_fee(20 * GWEI);
    stage.chain.hold(false);
    stage.restart().await;
    let first = pay(&stage, &sheet).await.success().json();
    assert!(pooled.iter().all(|hash| stage.chain.receipt(*hash).is_none()), "they were signed again at a higher fee");

    let hash_of = |row: &Value| row["transactionHash"].as_str().unwrap().parse().unwrap();
    let blocks =
        first["rows"].as_array().unwrap().iter().map(|row| stage.chain.receipt(hash_of(row)).unwrap().block_number);
    stage.chain.hold(true);
    stage.chain.reorg(stage.chain.block_number() + 1 - blocks.min().unwrap(), Orphans::Forget).unwrap();
    assert_paid(&stage, 0..120, 0);
    stage.restart().await;
    eventually("both are sent again", async || stage.chain.pooled().len() == 2).await;
    stage.chain.hold(false);
    eventually("both are mined again", async || stage.chain.pooled().is_empty()).await;
    assert_eq!(pay(&stage, &sheet).await.success().json()["counts"], json!({ "paid": 120 }));
    assert_paid(&stage, 0..120, 1);
}

#[tokio::test]
async fn after_a_deleted_journal_each_row_finds_its_own_payment() {
    let stage = ready_sandbox(sandbox(|_| {})).await;
    // Recipient 0 has two equal rows, and later a third.
    pay(&stage, &sheet((0..120).chain([0]))).await.success();
    stage.delete_journal().await;
    stage.restart().await;
    stage.unpause().await;

    let changed = pay(&stage, &format!("to,amount,token\n{},0.02,USDC", recipient(5))).await;
    assert!(changed.code == Some(1) && changed.stderr.contains("the amount changed"), "{changed:?}");
    let again = pay(&stage, &sheet((0..130).rev().chain([0, 0]))).await.success();
    assert_eq!(again.json()["counts"], json!({ "paid": 132 }));
    assert!(again.stderr.contains("payments for 121 rows"), "{}", again.stderr);
    assert_paid(&stage, 0..1, 3);
    assert_paid(&stage, 1..130, 1);
}

#[tokio::test]
async fn a_cancel_takes_the_whole_batch_and_a_lost_journal_does_not_send_it_again() {
    let stage = ready_sandbox(sandbox(|_| {})).await;
    let sheet = sheet(0..5);
    submit_held(&stage, &sheet, 1).await;
    let (pooled, batch) = (stage.chain.pooled(), stage.get("/api/batches?batch=january").await.json);
    stage.allow(batch["rows"][2]["executionId"].as_str().unwrap(), "cancel").await;
    stage.replaced(&pooled).await;
    stage.chain.hold(false);
    assert_eq!(pay(&stage, &sheet).await.json()["counts"], json!({ "failed": 5 }));

    stage.delete_journal().await;
    stage.restart().await;
    stage.unpause().await;
    assert_eq!(pay(&stage, &sheet).await.json()["counts"], json!({ "failed": 5 }));
    tokio::time::sleep(Duration::from_millis(500)).await;
    assert_paid(&stage, 0..5, 0);
}
