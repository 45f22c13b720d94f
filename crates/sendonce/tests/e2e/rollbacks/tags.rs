//! The journal is lost, and keys get their original payments back with nobody to resolve anything.

use std::collections::BTreeMap;
use std::time::SystemTime;

use futures_util::{StreamExt, stream};
use sendonce_sandbox::{ETHER, Profile};
use sendonce_testkit::{KnownChain, Server, Wallet};

use super::*;
use crate::rig::{TRANSFER, exported, lose_the_journal, with};

/// Has each key pay its recipient, and gives the ids in the same order.
async fn request(api: &Api, requests: &[(String, usize)]) -> Vec<String> {
    let pay = |(key, to): &(String, usize)| {
        let (key, to) = (key.clone(), recipient(*to));
        async move { api.pay_until_accepted(&key, to, AMOUNT).await }
    };
    stream::iter(requests).map(pay).buffered(32).collect().await
}

/// The hash that each completed key has, through its retry if it has one.
async fn hashes_by_key(server: &Server) -> BTreeMap<String, Value> {
    let all = exported(server).await;
    let last = |status: &Value| all.iter().find(|other| other["executionId"] == status["retriedAs"]).unwrap().clone();
    let keyed = all.iter().filter_map(|status| Some((status["idempotencyKey"].as_str()?.to_owned(), status)));
    let outcome = |(key, status): (String, &Value)| {
        let status = if status["retriedAs"].is_null() { status.clone() } else { last(status) };
        assert_eq!(
            (&status["state"], &status["receipts"][0]["verified"]),
            (&json!("confirmed"), &json!(true)),
            "{status}"
        );
        (key, status["transactionHash"].clone())
    };
    keyed.map(outcome).collect()
}

/// A third of the old payments are equal to others, and so is each new one. The first few succeed only by a retry.
async fn keys_come_back(server: &Server, chain: &Sandbox, wallet: &Wallet, old: usize, new: usize, retried: usize) {
    let payees = old * 2 / 3;
    let requests: Vec<_> = (0..old + new).map(|index| (key(index), index % payees)).collect();
    chain.hold(true);
    let to_cancel = request(server, &requests[..retried]).await;
    for id in &to_cancel {
        server.wait_for_state(id, "sent_unmined").await;
    }
    let payments_pooled = chain.pooled();
    let decide = async |id: &str, decision: &str| {
        server.post(&format!("/api/execute/{id}/{decision}"), &json!({ "note": "test" })).await.id()
    };
    join_all(to_cancel.iter().map(|id| decide(id, "cancel"))).await;
    eventually("the cancels", async || chain.pooled().iter().all(|hash| !payments_pooled.contains(hash))).await;
    chain.hold(false);
    outcomes(server, &request(server, &requests[retried..old]).await).await;
    for id in &to_cancel {
        server.wait_for(id, |status| status["state"] == "cancelled" && status["final"] == true).await;
    }
    outcomes(server, &join_all(to_cancel.iter().map(|id| decide(id, "retry"))).await).await;
    let before = hashes_by_key(server).await;

    // The fee that is set aside for each is under a tenth of the amount.
    chain.set_balance(wallet.address, new as u128 * ether(AMOUNT).to::<u128>() * 11 / 10);
    lose_the_journal(server, "main").await;
    let mut shuffled = requests.clone();
    fastrand::Rng::with_seed(1).shuffle(&mut shuffled);
    outcomes(server, &request(server, &shuffled).await).await;

    let owed = |payee| requests.iter().filter(|(_, to)| *to == payee).count() as u64;
    assert_eq!(payments(chain, payees), (0..payees).map(owed).collect::<Vec<_>>());
    let mut after = hashes_by_key(server).await;
    assert_eq!(after.len(), old + new);
    after.retain(|key, _| before.contains_key(key));
    assert_eq!(after, before);
}

#[tokio::test]
async fn a_thousand_keys_get_their_payments_back_among_two_hundred_new_and_equal_ones() {
    let stage = Stage::sandbox("").await;
    keys_come_back(&stage, &stage.chain, &stage.wallet, 1_000, 200, 10).await;
}

#[tokio::test]
async fn hosted_fifty_keys_get_their_payments_back_on_base_through_a_public_endpoint() {
    let (chain, wallet) = (KnownChain::BASE.start(), Wallet::random());
    chain.fund(wallet.address, ETHER);
    chain.gateway().set_policy(Profile::Public.policy());
    let server = server().chain(chain.chain_id(), &chain.url()).wallet("main", &wallet).start().await;
    keys_come_back(&server, &chain, &wallet, 50, 10, 0).await;
}

#[tokio::test]
async fn equal_wages_are_paid_once_for_each_month_whichever_is_asked_for_first() {
    let stage = Stage::sandbox("").await;
    let month = |name: &str| (0..5).map(|index| (format!("{name} {index}"), index)).collect::<Vec<_>>();
    outcomes(&stage, &request(&stage, &month("january")).await).await;
    lose_the_journal(&stage, "main").await;
    for name in ["february", "january"] {
        let statuses = outcomes(&stage, &request(&stage, &month(name)).await).await;
        assert_eq!(payments(&stage.chain, 5), [2; 5], "after {name}");
        assert!(statuses.iter().all(|status| status["state"] == "confirmed"), "{statuses:?}");
    }
}

#[tokio::test]
async fn one_lost_payment_is_the_proof_of_only_one_of_two_equal_unsent_ones() {
    let stage = Stage::sandbox("").await;
    stage.raise_fees_over_the_cap().await;
    let ids = request(&stage, &[("unpaid".into(), 0), ("paid".into(), 0)]).await;
    let copy = stage.snapshot_journal().await;
    stage.allow(&ids[0], "cancel").await;
    stage.let_fees_fall();
    let hash = stage.wait_for_state(&ids[1], "confirmed").await["transactionHash"].clone();
    stage.restore_journal(&copy).await;
    stage.restart().await;

    stage.wait_for(&ids[1], |status| says(status, hash.as_str().unwrap())).await;
    let unpaid = stage.wait_for_state(&ids[0], "uncertain").await;
    assert!(!says(&unpaid, hash.as_str().unwrap()), "{unpaid}");
    stage.wait_for_state(&ids[1], "confirmed").await;
    assert_eq!(payments(&stage.chain, 1), [1]);
}

#[tokio::test]
async fn a_failure_whose_retry_was_lost_cannot_be_closed_and_is_not_paid_again() {
    let stage = Stage::sandbox("").await;
    let id = stage.pay_unsent(0..1).await.remove(0);
    stage.allow(&id, "cancel").await;
    stage.let_fees_fall();
    let copy = stage.snapshot_journal().await;
    let hash = stage.allow(&id, "retry").await["transactionHash"].clone();
    stage.restore_journal(&copy).await;
    stage.restart().await;
    stage.wallet_where("the reading", |wallet| wallet["markedCount"] == 1 && wallet["surveying"] == false).await;
    stage.unpause().await;

    stage.refuse(&id, "close", "did this work").await;
    let replay = stage.transfer(&key(0), recipient(0), AMOUNT).await.expect_status(202);
    assert_eq!(stage.wait_for_state(replay["retriedAs"].as_str().unwrap(), "confirmed").await["transactionHash"], hash);
    assert_eq!(stage.allow(&id, "retry").await["transactionHash"], hash);
    stage.finish([0]).await;
}

#[tokio::test]
async fn a_sheet_that_was_extended_pays_only_its_new_rows_after_a_loss() {
    let stage = Stage::sandbox("").await;
    let pay = async |rows: &[(usize, &str)]| {
        let lines: String = rows.iter().map(|(to, amount)| format!("{},{amount}\n", recipient(*to))).collect();
        std::fs::write(stage.folder().join("wages.csv"), format!("recipient,amount\n{lines}")).unwrap();
        stage.cli(&["pay", "wages.csv", "--chain", "local", "--batch", "wages", "--yes", "--allow-duplicates"]).await
    };
    // Each run numbers a payee's new rows by their amounts, so the whole sheet is numbered otherwise than its parts.
    let rows = [(0, "10"), (1, "10"), (0, "5"), (0, "7"), (1, "10"), (2, "1")];
    pay(&rows[..2]).await.success();
    pay(&rows[..3]).await.success();
    stage.chain.set_balance(stage.wallet.address, 18 * ETHER + ETHER / 100);
    lose_the_journal(&stage, "main").await;

    assert_says(&json!(pay(&[(1, "11")]).await.stderr), "the amount changed to 11");
    pay(&rows).await.success();
    let held: Vec<U256> = (0..3).map(|index| stage.chain.balance(recipient(index))).collect();
    assert_eq!(held, ["22", "20", "1"].map(ether));
}

#[tokio::test]
async fn a_tag_secret_from_the_environment_marks_transactions_and_a_change_of_it_is_noticed() {
    let builder = server().env("FIRST", &"a".repeat(32)).env("SECOND", &"b".repeat(32));
    let stage = Stage::prepare(sandbox(|_| {}), builder, "wallets.main.tag_secret_env = 'FIRST'").await;
    stage.restart().await;
    stage.wait_for_state(&stage.pay(0).await, "confirmed").await;
    lose_the_journal(&stage, "main").await;
    stage.wait_for_state(&stage.pay(0).await, "confirmed").await;

    stage.reconfigure("wallets.main.tag_secret_env = 'SECOND'");
    stage.restart().await;
    let wallet = stage.wallet_where("the pause", |wallet| wallet["paused"] == true).await;
    assert_says(&wallet["pauseReason"], "tag_secret_changed");
    stage.unpause().await;
    stage.finish([0]).await;
}

#[tokio::test]
async fn a_lost_key_comes_back_although_it_has_expired_and_what_it_came_after_is_gone() {
    let stage = Stage::sandbox("").await;
    let first = stage.pay(0).await;
    stage.wait_for_state(&first, "confirmed").await;
    let expires_at = SystemTime::now() + Duration::from_secs(5);
    let fields = json!({ "after": first, "expiresAt": humantime::format_rfc3339(expires_at).to_string() });
    let body = with(&stage.transfer_body(recipient(1), AMOUNT), fields);
    let paid = stage.write(TRANSFER, "second", &body).await.expect_status(202);
    lose_the_journal(&stage, "main").await;
    eventually("the expiry", async || SystemTime::now() > expires_at).await;

    let again = stage.write(TRANSFER, "second", &body).await.expect_status(202);
    assert_eq!((&again["status"], &again["transactionHash"]), (&json!("completed"), &paid["transactionHash"]));
    assert_eq!(stage.write(TRANSFER, "new", &body).await.expect_status(400)["field"], "expiresAt");
    assert_eq!(payments(&stage.chain, 2), [1, 1]);
}

#[tokio::test]
async fn payments_from_more_than_a_week_ago_are_found_too() {
    let chain = sandbox(|options| options.mining = Mining::Instant);
    let stage = Stage::on(chain, "").await;
    stage.wait_for_state(&stage.pay(0).await, "confirmed").await;
    // Blocks that are an hour apart make a week of 168.
    for _ in 0..200 {
        stage.chain.advance_time(Duration::from_hours(1));
        stage.chain.mine(1);
    }
    lose_the_journal(&stage, "main").await;
    stage.wait_for_state(&stage.pay(0).await, "confirmed").await;
    assert_eq!(payments(&stage.chain, 1), [1]);
}
