//! The only provider calls its newest block final, and a reorg replaces that block all the same.

use sendonce_sandbox::{Mining, Orphans, Sandbox};
use sendonce_testkit::{Anvil, Proxy, ether, eventually, recipient};
use serde_json::json;

use crate::faults::stage::{BLOCKS, Stage, assert_says, sandbox};
use crate::rig::{AMOUNT, server};
use crate::webhooks::{Receiver, hooked};

/// `revert(0, 0)`.
const REVERTS: [u8; 3] = [0x5f, 0x5f, 0xfd];

fn hasty_chain() -> Sandbox {
    sandbox(|options| options.finality_depth = 0)
}

async fn wait_until_final(stage: &Stage<Sandbox>, id: &str) {
    stage.wait_for(id, |status| status["final"] == true).await;
}

/// Replaces every block, and mines nothing until `hold(false)`.
fn replace_all_blocks(chain: &Sandbox, orphans: Orphans) {
    chain.set_mining(Mining::Manual);
    chain.hold(true);
    chain.reorg(chain.block_number(), orphans).unwrap();
    chain.set_mining(BLOCKS);
}

async fn assert_paused(stage: &Stage<Sandbox>) {
    let wallet = stage.wallet_where("it is paused", |wallet| wallet["paused"] == true).await;
    assert_says(&wallet["pauseReason"], "final_block_replaced");
}

#[tokio::test]
async fn a_final_payment_that_a_reorg_removes_is_announced_and_its_bytes_land_again() {
    let hook = Receiver::start().await;
    let stage = Stage::prepare(hasty_chain(), hooked(server(), "all", &hook.url, ""), "").await;
    stage.restart().await;
    let id = stage.pay(0).await;
    wait_until_final(&stage, &id).await;
    let hash = stage.status(&id).await["transactionHash"].take();
    replace_all_blocks(&stage.chain, Orphans::Forget);

    assert_paused(&stage).await;
    assert_says(&hook.expect("wallet.paused", "main").await, "was final and has been replaced");
    assert_eq!(hook.expect("execution.reorged", &id).await["final"], false);
    stage.chain.hold(false);
    assert_eq!(stage.wait_for_state(&id, "confirmed").await["transactionHash"], hash);
    stage.unpause().await;
    stage.finish([0]).await;
}

#[tokio::test]
async fn a_journal_that_holds_replaced_final_blocks_is_repaired_at_the_start() {
    // That is more than the lane reads back at once.
    const PAYMENTS: usize = 140;
    let stage = Stage::on(hasty_chain(), "").await;
    let ids = stage.pay_at_once(0..PAYMENTS).await;
    for id in &ids {
        wait_until_final(&stage, id).await;
    }
    stage.kill();
    replace_all_blocks(&stage.chain, Orphans::Forget);
    stage.restart().await;
    assert_paused(&stage).await;
    // The slots stay open across another restart.
    stage.restart().await;
    for id in &ids {
        stage.wait_for(id, |status| status["reason"] == "reorged").await;
    }
    stage.chain.hold(false);
    for id in &ids {
        wait_until_final(&stage, id).await;
    }
    for index in 0..PAYMENTS {
        assert_eq!(stage.chain.balance(recipient(index)), ether(AMOUNT), "recipient {index}");
    }
    stage.cli(&["audit"]).await.success();
}

#[tokio::test]
async fn a_retry_is_not_sent_again_while_the_failure_that_it_followed_is_in_doubt() {
    let stage = Stage::on(hasty_chain(), "").await;
    let id = stage.pay_held(0).await;
    stage.chain.set_code(recipient(0), REVERTS);
    stage.chain.hold(false);
    wait_until_final(&stage, &id).await;
    stage.chain.set_code(recipient(0), []);
    let retry = stage.allow(&id, "retry").await["executionId"].as_str().unwrap().to_owned();
    wait_until_final(&stage, &retry).await;
    let retry_hash = stage.status(&retry).await["transactionHash"].as_str().unwrap().parse().unwrap();

    // On the new chain the original succeeds, so the retry's bytes would pay a second time.
    stage.kill();
    replace_all_blocks(&stage.chain, Orphans::ReturnToPool);
    assert!(stage.chain.evict(retry_hash));
    stage.chain.hold(false);
    stage.chain.mine(1);
    stage.restart().await;
    assert_paused(&stage).await;
    stage.wait_for_state(&id, "confirmed").await;
    stage.uncertain(&retry, "reorged", &id).await;

    stage.allow(&retry, "cancel").await;
    assert_eq!(stage.wait_for_state(&retry, "cancelled").await["receipts"], json!([]));
    stage.unpause().await;
    stage.finish([0]).await;
}

#[tokio::test]
async fn a_development_chain_that_was_reset_is_sent_nothing() {
    let stage = Stage::anvil(&["--slots-in-an-epoch", "0"], "").await;
    let id = stage.pay(0).await;
    stage.wait_for(&id, |status| status["final"] == true).await;
    // A block's time is in whole seconds.
    tokio::time::sleep(std::time::Duration::from_secs(1)).await;
    let reset = Anvil::start().await;
    reset.set_balance(stage.wallet.address, ether("1")).await;
    reset.mine(stage.chain.node.block_number().await + 1).await;
    let proxy = Proxy::start(reset.url()).await;
    stage.reconfigure(&format!("chains.local.rpc = ['{}']", proxy.url()));
    stage.restart().await;

    let is_paused = async || stage.get("/api/wallets").await.json["wallets"][0]["paused"] == true;
    let readings = proxy.count("eth_getTransactionCount");
    eventually("more readings", async || proxy.count("eth_getTransactionCount") > readings + 10 || is_paused().await)
        .await;
    assert!(!is_paused().await && proxy.raw_transactions().is_empty());
    assert_eq!(stage.status(&id).await["final"], true);
}
