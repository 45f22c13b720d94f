//! What a key pays in fees stays within its budget, whatever the market does.

use futures_util::future::join_all;
use sendonce_sandbox::GWEI;
use sendonce_testkit::{U256, Wallet, ether, eventually, recipient};
use serde_json::json;

use super::budgeted;
use crate::faults::stage::{Stage, assert_says, sandbox, says};
use crate::permissions::assert_refused_by;
use crate::rig::{AMOUNT, TRANSFER, key, server, with};

#[tokio::test]
async fn payments_accepted_at_one_gwei_and_caught_by_a_spike_stay_within_the_budget() {
    const PAYMENTS: usize = 400;
    let stage = Stage::sandbox("").await;
    let agent = budgeted(&stage, "0.1").await;
    stage.chain.hold(true);
    let ids = join_all(
        (0..PAYMENTS).map(async |index| agent.pay_until_accepted(&key(index), recipient(index), AMOUNT).await),
    )
    .await;
    eventually("a full pool", async || stage.chain.pooled().len() == PAYMENTS).await;
    stage.chain.set_base_fee(200 * GWEI);
    stage.chain.hold(false);
    let is_spent = |paid: U256| paid > ether("0.06");
    eventually("most of the budget to go", async || is_spent(stage.fees_paid(PAYMENTS))).await;
    stage.let_blocks_pass(30).await;
    assert!(stage.fees_paid(PAYMENTS) <= ether("0.1"), "{} wei in fees", stage.fees_paid(PAYMENTS));

    let unpaid = (0..PAYMENTS).find(|index| stage.chain.balance(recipient(*index)).is_zero()).unwrap();
    assert_says(&stage.waits_for(&ids[unpaid], "fee budget").await["waitingFor"], "of 0.1 ETH a day");
    assert!(stage.logs().contains("wallet.blocked"));
    stage.let_fees_fall();
    eventually("every payment", async || stage.count_paid(PAYMENTS) == PAYMENTS).await;
    assert!(stage.fees_paid(PAYMENTS) <= ether("0.1"), "{} wei in fees", stage.fees_paid(PAYMENTS));
    stage.cli(&["audit"]).await.success();
}

#[tokio::test]
async fn work_waits_for_corrections_and_is_refused_only_once_the_budget_is_spent() {
    // A payment costs 0.000042, and reserves half as much again.
    let stage = Stage::sandbox("").await;
    let agent = budgeted(&stage, "0.00022").await;
    stage.chain.hold(true);
    let mut ids = Vec::new();
    for index in 0..6 {
        ids.push(agent.pay_until_accepted(&key(index), recipient(index), AMOUNT).await);
    }
    assert_eq!(stage.waits_for(&ids[5], "fee budget").await["allowedDecisions"], json!(["cancel", "bump"]));
    stage.chain.hold(false);
    stage.all_reach(&ids[..5], "confirmed").await;
    assert_refused_by(agent.transfer(&key(6), recipient(6), AMOUNT).await, "fee_budget");
    assert!(stage.fees_paid(6) <= ether("0.00022"));
    assert_says(&stage.waits_for(&ids[5], " 0 ETH is reserved").await["waitingFor"], "0.00021");

    stage.allow(&ids[5], "bump").await;
    stage.wait_for_state(&ids[5], "confirmed").await;
    assert_eq!(stage.count_entries(&ids[5], "bumped").await, 1);
    assert_eq!(stage.count_paid(7), 6);
    stage.cli(&["audit"]).await.success();
}

#[tokio::test]
async fn wallets_that_share_a_key_share_its_budget() {
    const WALLETS: usize = 4;
    let (chain, wallets) = (sandbox(|_| {}), [(); WALLETS].map(|()| Wallet::random()));
    let mut builder = server().chain(chain.chain_id(), &chain.url());
    for (index, wallet) in wallets.iter().enumerate() {
        chain.fund(wallet.address, ether("1").to());
        builder = builder.wallet(&format!("wallet-{index}"), wallet);
    }
    let server = builder.start().await;
    let agent = budgeted(&server, "0.00043").await;
    chain.hold(true);
    let pay = async |index: usize| {
        let body = with(
            &agent.transfer_body(recipient(index), AMOUNT),
            json!({ "wallet": format!("wallet-{}", index % WALLETS) }),
        );
        agent.write_until_accepted(TRANSFER, &key(index), &body).await
    };
    let ids = join_all((0..40).map(pay)).await;
    chain.hold(false);
    let paid = || (0..40).filter(|index| !chain.balance(recipient(*index)).is_zero()).count();
    eventually("ten payments", async || paid() >= 10).await;
    for id in &ids {
        server
            .wait_for(id, |status| status["state"] == "confirmed" || says(&status["waitingFor"], " 0 ETH is reserved"))
            .await;
    }
    let left: U256 = wallets.iter().map(|wallet| chain.balance(wallet.address)).sum();
    let fees = ether("4") - left - ether(AMOUNT) * U256::from(paid());
    assert!(paid() == 10 && fees <= ether("0.00043"), "{} payments for {fees} wei", paid());
}

#[tokio::test]
async fn a_revoked_keys_payment_is_cancelled_although_it_has_reserved_the_whole_budget() {
    let stage = Stage::sandbox("").await;
    let agent = budgeted(&stage, "0.01").await;
    stage.chain.hold(true);
    let body = with(&stage.transfer_body(recipient(0), AMOUNT), json!({ "priorityFeeGwei": "450" }));
    let id = agent.write_until_accepted(TRANSFER, &key(0), &body).await;
    stage.wait_for_state(&id, "sent_unmined").await;
    stage.cli(&["key", "revoke", &agent.id]).await.success();
    eventually("the cancel", async || stage.count_entries(&id, "acknowledged").await >= 2).await;
    stage.chain.hold(false);
    stage.wait_for_state(&id, "cancelled").await;
    assert_eq!((stage.count_paid(1), stage.count_entries(&id, "wallet_pays").await), (0, 1));
}
