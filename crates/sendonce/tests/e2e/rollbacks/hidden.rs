//! The journal is rolled back, and at first no provider shows what it has lost.

use sendonce_testkit::{Action, Answer};

use super::*;
use crate::faults::stage::NEVER_FINAL;
use crate::webhooks::{Receiver, SECRET};

const LOST: usize = 20;

/// Has `LOST` payments made, and puts back the journal from before them. Gives the height from before them too.
async fn lose_payments(stage: &Stage<Sandbox>) -> u64 {
    stage.wait_for(&stage.pay(LOST + 1).await, |status| status["final"] == true).await;
    let (copy, height) = (stage.snapshot_journal().await, stage.chain.block_number());
    stage.all_reach(&stage.pay_at_once(0..LOST).await, "confirmed").await;
    stage.restore_journal(&copy).await;
    stage.chain.set_mining(Mining::Manual);
    height
}

async fn assert_each_is_paid_once(stage: &Stage<Sandbox>, recipients: usize) {
    let statuses = with_operator(stage, async { outcomes(stage, &stage.pay_at_once(0..recipients).await).await }).await;
    assert_eq!(payments(&stage.chain, recipients), vec![1; recipients]);
    assert!(statuses.iter().all(|status| status["state"] == "confirmed"), "{statuses:?}");
}

#[tokio::test]
async fn a_provider_that_is_behind_while_the_other_is_down_hides_no_rollback() {
    let chain = sandbox(|_| {});
    let behind = chain.add_endpoint().unwrap();
    let config = format!("chains.local.rpc = {:?}", [chain.url(), behind.url()]);
    let stage = Stage::on(chain, &config).await;
    stage.wait_for(&stage.pay(LOST + 1).await, |status| status["final"] == true).await;
    let (copy, height) = (stage.snapshot_journal().await, stage.chain.block_number());
    stage.all_reach(&stage.pay_at_once(1..LOST).await, "confirmed").await;
    stage.pay_held(0).await;
    stage.restore_journal(&copy).await;

    stage.chain.set_mining(Mining::Manual);
    stage.chain.faults(|faults| faults.down = true);
    behind.faults(|faults| {
        faults.lag_blocks = stage.chain.block_number() - height;
        faults.hides_pool = true;
    });
    stage.restart().await;
    tokio::time::sleep(Duration::from_secs(3)).await;
    stage.chain.heal();
    behind.heal();
    stage.chain.set_mining(BLOCKS);
    let mine_later = async {
        tokio::time::sleep(Duration::from_secs(1)).await;
        stage.chain.hold(false);
    };
    tokio::join!(assert_each_is_paid_once(&stage, LOST), mine_later);
}

#[tokio::test]
async fn a_node_that_stays_behind_past_every_deadline_hides_no_rollback() {
    let stage = Stage::sandbox("chains.local.evidence_deadline = '1s'").await;
    let height = lose_payments(&stage).await;
    stage.chain.faults(|faults| {
        faults.lag_blocks = stage.chain.block_number() - height;
        faults.hides_pool = true;
    });
    stage.restart().await;
    stage.wallet_where("the comparison", |wallet| wallet["comparing"] == false).await;
    tokio::time::sleep(Duration::from_secs(2)).await;
    stage.chain.heal();
    stage.chain.set_mining(BLOCKS);
    assert_each_is_paid_once(&stage, LOST).await;
}

#[tokio::test]
async fn new_keys_do_not_push_lost_ones_onto_fresh_nonces_while_the_node_is_behind() {
    let stage = Stage::sandbox("").await;
    let height = lose_payments(&stage).await;
    stage.chain.faults(|faults| {
        faults.lag_blocks = stage.chain.block_number() - height;
        faults.hides_pool = true;
    });
    stage.restart().await;
    let new = stage.pay_each(2 * LOST..3 * LOST).await;
    stage.pay_each(0..LOST).await;
    stage.chain.heal();
    stage.chain.set_mining(BLOCKS);
    assert_each_is_paid_once(&stage, LOST).await;
    // Only the first had a slot, which a lost payment had spent.
    with_operator(&stage, stage.all_reach(&new[1..], "confirmed")).await;
    assert_eq!(payments(&stage.chain, LOST), [1; LOST]);
}

#[tokio::test]
async fn lost_payments_that_a_new_one_frees_from_a_hidden_pool_are_not_made_again() {
    let stage = Stage::sandbox("chains.local.evidence_deadline = '1s'").await;
    stage.chain.hold(true);
    let dropped = stage.status(&stage.pay_sent(LOST + 1).await).await;
    stage.all_reach(&stage.pay_at_once(0..LOST).await, "sent_unmined").await;
    stage.delete_journal().await;
    assert!(stage.chain.evict(stage.chain.pooled()[0]), "{dropped}");
    stage.chain.faults(|faults| faults.hides_pool = true);
    stage.chain.hold(false);
    stage.restart().await;
    stage.wallet_where("the comparison", |wallet| wallet["comparing"] == false).await;
    tokio::time::sleep(Duration::from_secs(2)).await;

    stage.wait_for_state(&stage.pay(LOST).await, "confirmed").await;
    eventually("the lost payments", async || payments(&stage.chain, LOST) == [1; LOST]).await;
    assert_each_is_paid_once(&stage, LOST + 1).await;
}

#[tokio::test]
async fn a_pool_that_is_slow_to_show_itself_is_not_taken_for_empty() {
    let stage = Stage::anvil(&["--block-time", "0.25"], "").await;
    let proxy = &stage.chain.proxy;
    let first_recipient = format!("{:x}", recipient(0));
    proxy.on_send(move |call| match says(&call.params, &first_recipient) {
        true => Action::Answer(Answer::error("already known")),
        false => Action::Forward,
    });
    stage.all_reach(&stage.pay_each(0..2).await, "sent_unmined").await;
    stage.delete_journal().await;
    let mut drops = 0..2;
    proxy.set_rule(move |call| match call.method.starts_with("txpool") && drops.next().is_some() {
        true => Action::ForwardThenDrop,
        false => Action::Forward,
    });
    stage.restart().await;
    let wallet = stage.wallet_where("the comparison", |wallet| wallet["comparing"] == false).await;
    assert_eq!(wallet["paused"], true);
    stage.unpause().await;
    stage.pay(1).await;
    stage.finish([1]).await;
}

/// No design can see this one in time: its own key frees a lost payment that no provider showed.
#[tokio::test]
async fn a_payment_that_is_repeated_beside_an_unseen_one_is_announced() {
    let receiver = Receiver::start().await;
    let config = format!("webhooks.all = {{ url = '{}', secret_env = 'HOOK' }}", receiver.url);
    let chain = sandbox(|options| options.finality_depth = NEVER_FINAL);
    let stage = Stage::prepare(chain, server().env("HOOK", SECRET), &config).await;
    stage.restart().await;
    stage.pay_held(1).await;
    stage.pay_sent(0).await;
    stage.delete_journal().await;
    assert!(stage.chain.evict(stage.chain.pooled()[0]));
    stage.chain.faults(|faults| faults.hides_pool = true);
    stage.chain.hold(false);
    stage.restart().await;

    let id = stage.pay(0).await;
    eventually("both payments", async || payments(&stage.chain, 1) == [2]).await;
    stage.wallet_where("the pause", |wallet| wallet["paused"] == true).await;
    assert_says(&receiver.expect("wallet.duplicate", "main").await["detail"], &id);
}
