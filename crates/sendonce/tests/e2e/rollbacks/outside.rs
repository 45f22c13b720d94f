//! Transactions with no mark: someone else's, or those of a wallet that has no room for one.

use sendonce_sandbox::{Orphans, TOKEN};
use sendonce_testkit::Proxy;

use super::*;
use crate::faults::stage::NEVER_FINAL;
use crate::webhooks::{Receiver, SECRET};

fn token_payment(to: usize, units: u128) -> OutsideTx {
    let data = format!("a9059cbb{:0>64}{units:064x}", format!("{:x}", recipient(to)));
    OutsideTx::call(TOKEN, data.parse::<sendonce_sandbox::Bytes>().unwrap())
}

#[tokio::test]
async fn transactions_from_another_tool_are_announced_in_words_and_in_nonce_order() {
    let receiver = Receiver::start().await;
    let config = format!("webhooks.all = {{ url = '{}', secret_env = 'HOOK' }}", receiver.url);
    let stage = Stage::prepare(sandbox(|_| {}), server().env("HOOK", SECRET), &config).await;
    stage.chain.mint(stage.wallet.address, 2_000_000_000_000);
    stage.restart().await;
    stage.wait_for_state(&stage.pay(0).await, "confirmed").await;
    stage.spend_from_outside(token_payment(100, 1_000_000_000_000));
    stage.spend_from_outside(unrelated());

    // Reading the wallet makes the check that an idle one makes every five minutes.
    let wallet = stage.wallet_where("both", |wallet| wallet["unexplainedCount"] == 2).await;
    assert_eq!(wallet["paused"], false);
    eventually("two webhooks", async || receiver.of_type("wallet.outside_transaction").len() == 2).await;
    let told = receiver.of_type("wallet.outside_transaction");
    assert_says(&told[0]["detail"], "nonce 1 sends 1000000 ");
    assert_says(&told[0]["detail"], &format!(" to {}", recipient(100)));
    assert_says(&told[1]["detail"], "nonce 2 sends");
    assert_says(&json!(stage.logs()), "nonce 1 sends 1000000 ");
    stage.finish([0]).await;
}

#[tokio::test]
async fn a_wallet_can_be_set_to_pause_on_any_outside_transaction() {
    let stage = Stage::sandbox("wallets.main.pause_on_outside_transaction = true").await;
    stage.wait_for_state(&stage.pay(0).await, "confirmed").await;
    let hash = stage.spend_from_outside(unrelated());
    assert_says(&stage.wallet_where("the pause", |wallet| wallet["paused"] == true).await["pauseReason"], &hash);
    stage.unpause().await;
    stage.finish([0]).await;
}

#[tokio::test]
async fn an_unmarked_payment_holds_every_equal_request_until_it_is_given_to_one() {
    let stage = Stage::on(sandbox(|options| options.legacy_only = true), "chains.local.legacy_fees = true").await;
    stage.wait_for_state(&stage.pay_until_accepted("january", recipient(0), AMOUNT).await, "confirmed").await;
    stage.delete_journal().await;
    stage.restart().await;
    stage.wallet_where("the pause", |wallet| wallet["paused"] == true).await;
    stage.unpause().await;

    let february = stage.pay_until_accepted("february", recipient(0), AMOUNT).await;
    let january = stage.pay_until_accepted("january", recipient(0), AMOUNT).await;
    for id in [&february, &january] {
        stage.uncertain(id, "possibly_paid_before", "did the same action").await;
    }
    stage.allow(&january, "resolve executed").await;
    stage.uncertain(&february, "possibly_paid_before", "None of the wallet's transactions").await;
    assert_eq!(stage.decide(&february, "resolve executed").await.expect_status(409)["code"], "evidence_contradicts");
    stage.allow(&february, "resolve not_executed").await;
    stage.allow(&february, "retry").await;
    stage.finish([0, 0]).await;
}

/// Two servers with a journal each, on one wallet, get different invoices for one action at the same moment.
async fn two_journals_do_not_both_take_one_payment(chain: Sandbox, config: &str) {
    let stage = Stage::on(chain, config).await;
    let other = server().evm(&stage.chain.url(), &stage.wallet).config(config).start().await;
    // Neither sees the other's transaction before it has signed its own.
    stage.chain.faults(|faults| faults.hides_pool = true);
    stage.chain.hold(true);
    let mut ids = Vec::new();
    for (api, key) in [(stage.api(), "one"), (other.api(), "two")] {
        let id = api.pay_until_accepted(key, recipient(0), AMOUNT).await;
        api.wait_for(&id, |status| status["state"] != "decided_unsent").await;
        ids.push((api, id));
    }
    eventually("both to be offered", async || stage.chain.sends().values().sum::<u64>() >= 2).await;
    stage.chain.hold(false);
    let mut completed = 0;
    for (api, id) in ids {
        completed += u64::from(outcomes(&api, &[id]).await[0]["status"] == "completed");
    }
    assert_eq!(payments(&stage.chain, 1), [completed]);
}

#[tokio::test]
async fn two_journals_on_one_wallet_do_not_both_report_one_payment() {
    two_journals_do_not_both_take_one_payment(sandbox(|_| {}), "").await;
}

#[tokio::test]
async fn two_journals_on_one_wallet_do_not_both_report_one_unmarked_payment() {
    let chain = sandbox(|options| options.legacy_only = true);
    two_journals_do_not_both_take_one_payment(chain, "chains.local.legacy_fees = true").await;
}

#[tokio::test]
async fn a_reorg_that_puts_a_lost_payment_in_the_place_of_an_outside_transaction_is_noticed() {
    let chain = sandbox(|options| options.finality_depth = NEVER_FINAL);
    let proxy = Proxy::start(&chain.url()).await;
    let stage = Stage::on(chain, &format!("chains.local.rpc = ['{}']", proxy.url())).await;
    stage.pay_held(0).await;
    stage.delete_journal().await;
    let before = stage.chain.block_number();
    stage.spend_from_outside(unrelated());
    stage.restart().await;
    stage.wallet_where("the reading", |wallet| wallet["unexplainedCount"] == 1 && wallet["surveying"] == false).await;
    stage.unpause().await;

    stage.freeze();
    stage.chain.reorg(stage.chain.block_number() - before, Orphans::Forget).unwrap();
    stage.chain.send_raw(&proxy.raw_transactions()[0].parse::<sendonce_sandbox::Bytes>().unwrap()).unwrap();
    stage.chain.hold(false);
    eventually("the lost payment", async || payments(&stage.chain, 1) == [1]).await;
    stage.thaw();
    let status = with_operator(&stage, async { outcomes(&stage, &[stage.pay(0).await]).await }).await.remove(0);
    assert_eq!((payments(&stage.chain, 1), &status["state"]), (vec![1], &json!("confirmed")));
}
