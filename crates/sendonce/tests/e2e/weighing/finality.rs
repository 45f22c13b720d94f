//! A provider answers `finalized` with its latest block.

use sendonce_sandbox::{Bytes, Mining, Orphans};
use sendonce_testkit::{Proxy, eventually};
use tokio::time::sleep;

use super::*;
use crate::faults::stage::{BLOCKS, sandbox};

fn slow_to_finalize() -> Sandbox {
    sandbox(|options| (options.mining, options.finality_depth) = (Mining::Manual, 8))
}

#[tokio::test]
async fn a_cancel_that_one_provider_calls_final_is_not_retried_before_a_reorg_restores_the_payment() {
    let chain = slow_to_finalize();
    let (wrong, honest) = (chain.add_endpoint().unwrap(), Proxy::start(&chain.url()).await);
    wrong.faults(|faults| faults.finalizes_head = true);
    let stage = Stage::on(chain, &format!("chains.local.rpc = {:?}", [&wrong.url(), honest.url()])).await;
    let id = stage.pay_sent(0).await;
    let (pooled, original) = (stage.chain.pooled(), honest.raw_transactions()[0].parse::<Bytes>().unwrap());
    stage.allow(&id, "cancel").await;
    stage.replaced(&pooled).await;
    stage.chain.mine(3);
    stage.wait_for_state(&id, "cancelled").await;
    sleep(A_FEW_READINGS).await;
    let retry = stage.decide(&id, "retry").await;

    stage.chain.reorg(3, Orphans::Forget).unwrap();
    stage.chain.send_raw(&original).unwrap();
    stage.chain.mine(1);
    stage.chain.set_mining(BLOCKS);
    stage.wait_for_state(&stage.pay(1).await, "confirmed").await;
    assert_eq!(times_paid(&stage, 0), 1);
    retry.expect_status(409);
    stage.wait_for_state(&id, "confirmed").await;
    stage.finish(0..2).await;
}

#[tokio::test]
async fn a_payment_that_one_provider_calls_final_is_sent_again_after_a_reorg() {
    let (stage, [wrong, _]) = with_providers(slow_to_finalize(), "").await;
    wrong.faults(|faults| faults.finalizes_head = true);
    let id = stage.pay_sent(0).await;
    stage.chain.mine(1);
    stage.wait_for_state(&id, "confirmed").await;
    sleep(A_FEW_READINGS).await;
    assert_eq!(stage.status(&id).await["final"], false);

    stage.chain.reorg(1, Orphans::Forget).unwrap();
    stage.chain.set_mining(BLOCKS);
    eventually("the payment", async || times_paid(&stage, 0) == 1).await;
    stage.wait_for(&id, |status| status["final"] == true).await;
    stage.finish([0]).await;
}

#[tokio::test]
async fn a_block_is_not_final_before_the_least_depth_whatever_the_only_provider_says() {
    let (stage, [wrong]) = with_providers(slow_to_finalize(), "chains.local.min_finality_depth = 4").await;
    wrong.faults(|faults| faults.finalizes_head = true);
    let id = stage.pay_sent(0).await;
    stage.chain.mine(4);
    stage.wait_for_state(&id, "confirmed").await;
    sleep(A_FEW_READINGS).await;
    assert_eq!(stage.status(&id).await["final"], false);
    stage.chain.mine(1);
    stage.wait_for(&id, |status| status["final"] == true).await;
    assert_eq!(times_paid(&stage, 0), 1);
}
