//! Any one of two or three providers is wrong in any one way.

use sendonce_sandbox::{GWEI, Mining, Orphans, When};
use sendonce_testkit::eventually;
use tokio::time::sleep;

use super::*;
use crate::faults::stage::{BLOCKS, sandbox};

const CONFIRMATIONS: u64 = 2;
const FINALITY_DEPTH: u64 = 6;

/// The first provider goes wrong with one payment pooled, which is then mined and taken back. Others follow.
async fn is_outweighed<const N: usize>(fault: fn(&Endpoint)) {
    let chain = sandbox(|options| (options.mining, options.finality_depth) = (Mining::Manual, FINALITY_DEPTH));
    let (stage, providers) = with_providers::<N>(chain, &format!("chains.local.confirmations = {CONFIRMATIONS}")).await;
    let mut ids = vec![stage.pay_sent(0).await];
    fault(&providers[0]);
    stage.chain.mine(1);
    sleep(A_FEW_READINGS / 4).await;
    assert_eq!(stage.status(&ids[0]).await["status"], "running");
    stage.chain.reorg(1, Orphans::ReturnToPool).unwrap();
    stage.chain.set_mining(BLOCKS);
    ids.extend(stage.pay_each(1..3).await);

    let completed = async || {
        let mut completed = 0;
        for (index, id) in ids.iter().enumerate() {
            let status = stage.status(id).await;
            let is_paid_at_depth = |depth: u64| {
                let height = stage.chain.block_number().saturating_sub(depth);
                stage.chain.account_at(recipient(index), height).0 == ether(AMOUNT)
            };
            assert!(status["status"] != "failed" && status["state"] != "uncertain", "{status}");
            assert!(status["status"] != "completed" || is_paid_at_depth(CONFIRMATIONS - 1), "{status}");
            assert!(status["final"] != true || is_paid_at_depth(FINALITY_DEPTH), "{status}");
            completed += usize::from(status["final"] == true);
        }
        completed
    };
    if N > 2 {
        eventually("work goes on meanwhile", async || completed().await == ids.len()).await;
    } else {
        for _ in 0..8 {
            completed().await;
            sleep(A_FEW_READINGS / 8).await;
        }
    }
    providers[0].heal();
    eventually("everything is final", async || completed().await == ids.len()).await;
    stage.finish(0..3).await;
}

async fn is_outweighed_among_two_and_three(fault: fn(&Endpoint)) {
    tokio::join!(is_outweighed::<2>(fault), is_outweighed::<3>(fault));
}

#[tokio::test]
async fn a_head_that_is_a_little_too_high_makes_no_outcome_false() {
    is_outweighed_among_two_and_three(|wrong| wrong.faults(|faults| faults.head_ahead = 2)).await;
}

#[tokio::test]
async fn false_finality_makes_no_outcome_false() {
    is_outweighed_among_two_and_three(|wrong| wrong.faults(|faults| faults.finalizes_head = true)).await;
}

#[tokio::test]
async fn a_longer_fork_makes_no_outcome_false() {
    is_outweighed_among_two_and_three(|wrong| wrong.mine_fork(200)).await;
}

#[tokio::test]
async fn a_false_nonce_makes_no_outcome_false() {
    is_outweighed_among_two_and_three(|wrong| wrong.faults(|faults| faults.pending_nonce_ahead = 1_000)).await;
}

#[tokio::test]
async fn a_false_tip_makes_no_outcome_false() {
    is_outweighed_among_two_and_three(|wrong| wrong.faults(|faults| faults.false_tip = Some(1_000_000 * GWEI))).await;
}

#[tokio::test]
async fn missing_receipts_make_no_outcome_false() {
    is_outweighed_among_two_and_three(|wrong| wrong.faults(|faults| faults.null_receipts = When::Always)).await;
}

#[tokio::test]
async fn orphaned_receipts_make_no_outcome_false() {
    is_outweighed_among_two_and_three(|wrong| wrong.faults(|faults| faults.stale_receipts = When::Always)).await;
}
