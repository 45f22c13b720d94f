//! A provider mines a fork of its own, which holds our payment.

use sendonce_core::quorum;
use sendonce_sandbox::Mining;
use sendonce_testkit::eventually;
use tokio::time::sleep;

use super::*;
use crate::faults::stage::{BLOCKS, sandbox};

/// Leaves the honest provider away and the true chain's pool empty, with the payment deep in a longer fork.
async fn paid_only_on_a_fork() -> (Stage<Sandbox>, [Endpoint; 2], String) {
    let (stage, [forked, honest]) = with_providers(sandbox(|options| options.mining = Mining::Manual), "").await;
    let id = stage.pay_sent(0).await;
    honest.faults(|faults| faults.down = true);
    forked.mine_fork(10);
    stage.chain.hold(true);
    stage.chain.evict_all();
    stage.chain.mine(2);
    (stage, [forked, honest], id)
}

async fn assert_unsettled_after(time: Duration, stage: &Stage<Sandbox>, id: &str) {
    sleep(time).await;
    assert_eq!((stage.status(id).await["state"].as_str(), times_paid(stage, 0)), (Some("sent_unmined"), U256::ZERO));
}

#[tokio::test]
async fn a_longer_fork_settles_nothing_while_the_honest_provider_is_away_and_the_bytes_go_to_that_one() {
    let (stage, [forked, honest], id) = paid_only_on_a_fork().await;
    assert_unsettled_after(Duration::from_secs(5), &stage, &id).await;
    honest.heal();
    eventually("the bytes in the true pool", async || !stage.chain.pooled().is_empty()).await;
    assert_unsettled_after(A_FEW_READINGS, &stage, &id).await;

    // The dispute outlasts the usual wait for a silent provider, and a restart with the list in another order.
    honest.faults(|faults| faults.down = true);
    stage.reconfigure(&rpc([&honest, &forked]));
    stage.restart().await;
    assert_unsettled_after(Duration::from_millis(quorum::WAIT) + 2 * A_FEW_READINGS, &stage, &id).await;

    honest.heal();
    stage.reconfigure(&rpc([&honest]));
    stage.restart().await;
    stage.chain.hold(false);
    stage.chain.set_mining(BLOCKS);
    stage.finish([0]).await;
}
