//! The journal is rolled back or deleted, and clients come back with their keys.

use futures_util::future::join_all;
use sendonce_sandbox::{Sandbox, When};
use sendonce_testkit::{Action, Answer, eventually, recipient};

use super::stage::{Stage, assert_says, says, unrelated};
use crate::rig::{AMOUNT, key};

#[derive(Clone, Copy, PartialEq)]
enum Loss {
    RolledBack,
    Deleted,
}

/// Keys and their recipients. Three are for the very same payment.
const REQUESTS: [(&str, usize); 7] =
    [("a", 0), ("b", 1), ("c", 2), ("twin", 3), ("twin 2", 3), ("twin 3", 3), ("d", 4)];
const IN_THE_COPY: usize = 1;
const BEFORE_THE_LOSS: usize = 5;

async fn request(stage: &Stage<Sandbox>, requests: &[(&str, usize)]) -> Vec<String> {
    join_all(requests.iter().map(|(key, to)| stage.pay_until_accepted(key, recipient(*to), AMOUNT))).await
}

async fn nobody_is_paid_twice(loss: Loss, still_pending: bool) {
    let stage = Stage::sandbox("").await;
    stage.all_reach(&request(&stage, &REQUESTS[..IN_THE_COPY]).await, "confirmed").await;
    let copy = stage.snapshot_journal().await;
    stage.chain.hold(still_pending);
    let lost = request(&stage, &REQUESTS[IN_THE_COPY..BEFORE_THE_LOSS]).await;
    stage.all_reach(&lost, if still_pending { "sent_unmined" } else { "confirmed" }).await;
    match loss {
        Loss::RolledBack => stage.restore_journal(&copy).await,
        Loss::Deleted => stage.delete_journal().await,
    }

    let operator = async {
        stage.restart().await;
        let wallet = stage.wallet_where("the pause", |wallet| wallet["paused"] == true).await;
        assert_says(&wallet["pauseReason"], "journal_behind_chain");
        assert_eq!(stage.transfer("b", recipient(1), AMOUNT).await.expect_status(503)["code"], "wallet_paused");
        stage.unpause().await;
        stage.restart().await;
    };
    let (ids, ()) = tokio::join!(request(&stage, &REQUESTS), operator);
    if still_pending {
        stage.waits_for(ids.last().unwrap(), "unexplained transactions to be mined").await;
        stage.chain.hold(false);
    }

    stage.all_reach(&ids, "confirmed").await;
    assert_eq!(request(&stage, &REQUESTS).await, ids);
    stage.finish(REQUESTS.map(|(_, to)| to)).await;
}

#[tokio::test]
async fn a_rolled_back_journal_pays_nobody_twice() {
    nobody_is_paid_twice(Loss::RolledBack, false).await;
}

#[tokio::test]
async fn a_deleted_journal_pays_nobody_twice() {
    nobody_is_paid_twice(Loss::Deleted, false).await;
}

#[tokio::test]
async fn a_rolled_back_journal_pays_nobody_twice_whose_payment_is_still_in_the_pool() {
    nobody_is_paid_twice(Loss::RolledBack, true).await;
}

#[tokio::test]
async fn a_deleted_journal_pays_nobody_twice_whose_payment_is_still_in_the_pool() {
    nobody_is_paid_twice(Loss::Deleted, true).await;
}

#[tokio::test]
async fn work_that_looks_unsent_in_an_old_journal_is_uncertain_unless_its_tag_settles_it() {
    let stage = Stage::sandbox("").await;
    let ids = stage.pay_unsent(0..2).await;
    let (paid, unpaid) = (&ids[0], &ids[1]);
    let copy = stage.snapshot_journal().await;
    stage.allow(unpaid, "cancel").await;
    stage.let_fees_fall();
    let status = stage.wait_for_state(paid, "confirmed").await;
    stage.restore_journal(&copy).await;
    stage.restart().await;

    assert_eq!(stage.wait_for_state(paid, "confirmed").await["transactionHash"], status["transactionHash"]);
    stage.uncertain(unpaid, "journal_behind_chain", "may have been paid").await;
    stage.refuse(unpaid, "cancel", "resolve it").await;
    stage.refuse(unpaid, "resolve executed", "evidence says otherwise").await;
    stage.allow(unpaid, "resolve not_executed").await;
    stage.unpause().await;
    stage.allow(unpaid, "retry").await;
    stage.finish(0..2).await;
}

#[tokio::test]
async fn a_nonce_taken_while_the_server_was_down_pauses_the_wallet_until_an_operator_has_looked() {
    let stage = Stage::sandbox("").await;
    stage.chain.faults(|faults| faults.swallow_sends = When::Always);
    let id = stage.pay_sent(0).await;
    stage.kill();
    let outside = stage.spend_from_outside(unrelated());
    stage.chain.heal();
    stage.restart().await;

    stage.uncertain(&id, "foreign_transaction", "can no longer land").await;
    let wallet = stage.wallet_where("the pause", |wallet| wallet["paused"] == true).await;
    assert_says(&wallet["pauseReason"], &outside);
    assert_says(&wallet["nextStep"], "wallet unpause main");
    assert_eq!(stage.transfer(&key(1), recipient(1), AMOUNT).await.expect_status(503)["code"], "wallet_paused");
    stage.allow(&id, "resolve not_executed").await;
    stage.unpause().await;
    stage.allow(&id, "retry").await;
    stage.finish([0]).await;
}

#[tokio::test]
async fn a_lost_payment_that_vanishes_from_the_pool_is_made_once_under_its_key() {
    let stage = Stage::sandbox("").await;
    stage.pay_held(0).await;
    stage.delete_journal().await;
    stage.restart().await;
    stage.wallet_where("the pause", |wallet| wallet["paused"] == true).await;
    stage.chain.evict_all();
    stage.chain.hold(false);
    stage.unpause().await;
    stage.pay(0).await;
    eventually("a no-op and the payment", async || stage.chain.nonce(stage.wallet.address) == 2).await;
    stage.finish([0]).await;
}

#[tokio::test]
async fn a_lost_payment_that_waits_in_the_pool_behind_a_gap_is_not_made_again() {
    let stage = Stage::anvil(&["--block-time", "0.25", "--slots-in-an-epoch", "1"], "").await;
    let (node, proxy) = (&stage.chain.node, &stage.chain.proxy);
    let first_recipient = format!("{:x}", recipient(0));
    proxy.on_send(move |call| match says(&call.params, &first_recipient) {
        true => Action::Answer(Answer::error("already known")),
        false => Action::Forward,
    });
    stage.all_reach(&stage.pay_each(0..2).await, "sent_unmined").await;
    stage.delete_journal().await;
    assert_eq!(node.pending_nonce(stage.wallet.address).await, 0);
    proxy.heal();
    stage.restart().await;

    assert_eq!(stage.transfer(&key(1), recipient(1), AMOUNT).await.expect_status(503)["code"], "wallet_paused");
    stage.unpause().await;
    stage.pay_each(0..2).await;
    stage.finish(0..2).await;
}
