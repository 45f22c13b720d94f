//! A block is taken back, before or after its outcome was reported.

use sendonce_sandbox::{Mining, Orphans, Sandbox, When};
use sendonce_testkit::{eventually, recipient};

use super::stage::{BLOCKS, NEVER_FINAL, Stage, sandbox};
use super::uncertain::reorg_to;

/// `revert(0, 0)`.
const REVERTS: [u8; 3] = [0x5f, 0x5f, 0xfd];

async fn never_final() -> Stage<Sandbox> {
    Stage::on(sandbox(|options| options.finality_depth = NEVER_FINAL), "").await
}

#[tokio::test]
async fn a_reorg_short_of_confirmed_depth_is_never_reported_as_an_outcome() {
    let chain = sandbox(|options| (options.mining, options.finality_depth) = (Mining::Manual, NEVER_FINAL));
    let stage = Stage::on(chain, "chains.local.confirmations = 3").await;
    stage.chain.faults(|faults| faults.stale_receipts = When::Always);
    let id = stage.pay_sent(0).await;
    stage.chain.mine(2);
    assert_eq!(stage.waits_for(&id, "confirmations").await["status"], "running");
    stage.chain.hold(true);
    stage.chain.reorg(2, Orphans::Forget).unwrap();
    stage.chain.set_mining(BLOCKS);
    assert_eq!(stage.waits_for(&id, "inclusion in a block").await["status"], "running");
    stage.chain.hold(false);
    stage.finish([0]).await;
    assert_eq!((stage.count_entries(&id, "orphaned").await, stage.count_entries(&id, "settled").await), (1, 1));
}

#[tokio::test]
async fn a_reorg_after_completed_is_announced_and_the_same_bytes_land_again() {
    let stage = never_final().await;
    let id = stage.pay(0).await;
    let completed = stage.wait_for_state(&id, "confirmed").await;
    assert_eq!(completed["final"], false);
    stage.chain.set_mining(Mining::Manual);
    stage.chain.reorg(stage.chain.block_number(), Orphans::Forget).unwrap();
    assert_eq!(stage.wait_for(&id, |status| status["reason"] == "reorged").await["state"], "sent_unmined");
    eventually("it is sent again", async || !stage.chain.pooled().is_empty()).await;
    assert_eq!(stage.chain.pooled()[0].to_string(), completed["transactionHash"]);

    stage.chain.configure(|options| (options.mining, options.finality_depth) = (BLOCKS, 2));
    stage.wait_for(&id, |status| status["final"] == true).await;
    stage.finish([0]).await;
    assert!(stage.logs().contains("reorged"));
}

#[tokio::test]
async fn a_reorg_after_failed_sends_only_a_cancel_though_the_payment_would_now_succeed() {
    let stage = never_final().await;
    let id = stage.pay_held(0).await;
    stage.chain.set_code(recipient(0), REVERTS);
    stage.chain.hold(false);
    stage.wait_for_state(&id, "reverted").await;
    stage.refuse(&id, "retry", "not final yet").await;
    stage.refuse(&id, "close", "not final yet").await;

    stage.chain.set_code(recipient(0), []);
    reorg_to(&stage.chain, 0, Orphans::Forget);
    assert_eq!(stage.wait_for_state(&id, "cancelled").await["reason"], "reorged");
    stage.finish([]).await;
}

#[tokio::test]
async fn a_reorg_while_the_server_is_down_is_found_at_the_start() {
    let stage = never_final().await;
    stage.all_reach(&stage.pay_at_once(0..5).await, "confirmed").await;
    stage.kill();
    reorg_to(&stage.chain, 0, Orphans::Forget);
    stage.restart().await;
    stage.finish(0..5).await;
}
