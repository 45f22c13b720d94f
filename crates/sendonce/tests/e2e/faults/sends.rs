//! A real node's answer to a send is false or lost, or a caller asks twice.

use sendonce_testkit::{Action, Address, Answer, Hardhat, Proxy, ether, eventually, recipient};
use serde_json::json;

use super::stage::{Stage, assert_says};
use crate::rig::{AMOUNT, TRANSFER, key, server, token_transfer};

#[tokio::test]
async fn a_false_error_for_a_forwarded_send_never_leads_to_the_next_nonce() {
    let stage = Stage::anvil(&[], "").await;
    for (index, error) in ["already known", "nonce too low", "transaction underpriced"].into_iter().enumerate() {
        stage.chain.proxy.on_send(|_| Action::ForwardThenAnswer(Answer::error(error)));
        stage.wait_for_state(&stage.pay(index).await, "confirmed").await;
    }
    stage.finish(0..3).await;
    assert_eq!(stage.chain.node.pending_nonce(stage.wallet.address).await, 4);
}

#[tokio::test]
async fn a_send_whose_reply_was_lost_cannot_be_written_off_or_repeated_by_hand() {
    let stage = Stage::anvil(&[], "").await;
    let (node, proxy) = (&stage.chain.node, &stage.chain.proxy);
    node.set_automine(false).await;
    proxy.on_send(|_| Action::ForwardThenDrop);
    let id = stage.pay(0).await;
    eventually("the send", async || node.pending_nonce(stage.wallet.address).await == 1).await;
    stage.restart().await;

    stage.refuse(&id, "retry", "has not failed").await;
    stage.refuse(&id, "close", "has not failed").await;
    stage.refuse(&id, "resolve not_executed", "not uncertain").await;
    assert_eq!(stage.pay(0).await, id);

    proxy.heal();
    node.set_automine(true).await;
    node.mine(1).await;
    stage.finish([0]).await;
}

#[tokio::test]
async fn dying_between_the_broadcast_and_its_answer_pays_once() {
    let stage = Stage::anvil(&[], "").await;
    let (node, proxy) = (&stage.chain.node, &stage.chain.proxy);
    proxy.on_send(|_| Action::ForwardThenHold);
    let id = stage.pay(0).await;
    eventually("the node has it", async || proxy.held() > 0).await;
    stage.kill();
    eventually("it is mined", async || node.nonce(stage.wallet.address).await == 1).await;
    proxy.heal();
    stage.restart().await;
    assert_eq!(stage.pay(0).await, id);
    stage.finish([0]).await;
}

#[tokio::test]
async fn a_cancel_that_loses_the_race_ends_as_completed() {
    let stage = Stage::anvil(&[], "").await;
    let (node, proxy) = (&stage.chain.node, &stage.chain.proxy);
    node.set_automine(false).await;
    let id = stage.pay_sent(0).await;
    proxy.on_send(|_| Action::Answer(Answer::Result(json!(null))));
    let sent = proxy.raw_transactions();
    assert_ne!(stage.allow(&id, "cancel").await["status"], "failed");
    eventually("the no-op", async || proxy.raw_transactions().iter().any(|raw| !sent.contains(raw))).await;
    node.mine(1).await;
    stage.wait_for_state(&id, "confirmed").await;

    proxy.heal();
    node.set_automine(true).await;
    stage.finish([0]).await;
}

#[tokio::test]
async fn dropped_transactions_are_sent_again_and_leave_no_gap() {
    let stage = Stage::anvil(&[], "").await;
    let node = &stage.chain.node;
    node.set_automine(false).await;
    stage.all_reach(&stage.pay_each(0..3).await, "sent_unmined").await;
    node.rpc("anvil_dropAllTransactions", json!([])).await;
    node.set_automine(true).await;
    stage.finish(0..3).await;
}

#[tokio::test]
async fn a_worker_and_a_person_who_race_to_make_one_payout_pay_once() {
    let stage = Stage::anvil(&[], "").await;
    for index in 0..3 {
        let (to, key) = (recipient(index).to_string(), key(index));
        let by_hand = ["ex", "t", "--chain", "local", "--to", &to, "--amount", AMOUNT, "--idempotency-key", &key];
        let by_hand = [by_hand.as_slice(), &["--json"]].concat();
        let (person, worker) = tokio::join!(stage.cli(&by_hand), stage.pay(index));
        assert_eq!(person.success().json()["executionId"], worker);
    }
    stage.finish(0..3).await;
}

#[tokio::test]
async fn an_amount_is_in_whole_coins_and_is_exact_or_refused() {
    let stage = Stage::anvil(&[], "").await;
    let node = &stage.chain.node;
    for (byte, amount, wei) in [(0xa1, "1", 10u64.pow(18)), (0xa2, "0.001", 10u64.pow(15))] {
        let to = Address::repeat_byte(byte);
        stage.wait_for_state(&stage.pay_until_accepted(amount, to, amount).await, "confirmed").await;
        assert_eq!(node.balance(to).await.to::<u64>(), wei);
    }
    let in_wei = stage.transfer("in wei", recipient(0), "1000000000000000").await.expect_status(400);
    assert_says(&in_wei["error"], "Insufficient");

    let token = node.deploy("Token", &[&6]).await;
    node.send(&token, "mint", &[&stage.wallet.address, &10_000_000]).await;
    let too_fine = stage.write(TRANSFER, "too fine", &token_transfer(&token, recipient(0), "1.0000001")).await;
    assert_eq!(too_fine.expect_status(400)["field"], "amount");
    assert_eq!(node.token_balance(&token, recipient(0)).await, ether("0"));
    stage.finish([]).await;
}

#[tokio::test]
async fn hardhat_takes_a_payment_and_a_fee_bump() {
    let node = Hardhat::start().await;
    let (wallet, proxy) = (node.funded_wallet().await, Proxy::start(node.url()).await);
    let stage = Stage::new(server().evm(proxy.url(), &wallet).start().await, node.url().into(), node, wallet);
    stage.wait_for_state(&stage.pay(0).await, "confirmed").await;

    stage.chain.set_automine(false).await;
    let id = stage.pay_sent(1).await;
    let first = stage.status(&id).await["transactionHash"].take();
    stage.wait_for(&id, |status| status["transactionHash"] != first).await;
    stage.chain.mine(1).await;
    assert_ne!(stage.wait_for_state(&id, "confirmed").await["transactionHash"], first);
    stage.chain.set_automine(true).await;
    stage.finish(0..2).await;
}

#[tokio::test]
async fn a_payment_that_the_pool_shows_is_not_cancelled_for_a_false_permanent_error() {
    let stage = Stage::anvil(&[], "").await;
    let (node, proxy) = (&stage.chain.node, &stage.chain.proxy);
    node.set_automine(false).await;
    proxy.on_send(|_| Action::ForwardThenAnswer(Answer::error("intrinsic gas too low")));
    let id = stage.pay(0).await;
    eventually("more refusals than end a payment", async || proxy.count("eth_sendRawTransaction") > 3).await;
    assert!(stage.count_entries(&id, "refused").await <= stage.count_entries(&id, "signed").await, "no repeats");
    proxy.heal();
    node.set_automine(true).await;
    node.mine(1).await;
    stage.finish([0]).await;
}
