//! The evidence allows no automatic step. `lost_journal` has the reasons that come from a journal behind the chain.

use sendonce_sandbox::{Mining, Orphans, OutsideTx, Sandbox, TOKEN, When};
use sendonce_testkit::{Action, Answer, U256, ether, eventually, recipient};
use serde_json::{Value, json};

use super::stage::{BLOCKS, NEVER_FINAL, Stage, assert_says, hide_receipts, sandbox, unrelated};
use crate::rig::{AMOUNT, TRANSFER, with};

/// Has `outside` spend the slot of a payment that no pool took.
pub async fn lose_slot(stage: &Stage<Sandbox>, index: usize, outside: OutsideTx) -> String {
    stage.chain.faults(|faults| faults.swallow_sends = When::Always);
    let id = stage.pay_sent(index).await;
    let hash = stage.spend_from_outside(outside);
    stage.uncertain(&id, "foreign_transaction", &hash).await;
    stage.chain.heal();
    id
}

/// An uncertain payment whose slot is unspent, since a reorg has taken the foreign transaction away.
pub async fn uncertain_on_a_free_slot(stage: &Stage<Sandbox>, index: usize) -> String {
    stage.chain.configure(|options| options.finality_depth = NEVER_FINAL);
    let before = stage.chain.block_number();
    let id = lose_slot(stage, index, unrelated()).await;
    reorg_to(&stage.chain, before, Orphans::Forget);
    stage.wallet_where("the hold-up", |wallet| wallet["blockedBy"] == id).await;
    stage.chain.configure(|options| options.finality_depth = 2);
    id
}

/// Replaces every block above this height.
pub fn reorg_to(chain: &Sandbox, height: u64, orphans: Orphans) {
    chain.set_mining(Mining::Manual);
    chain.reorg(chain.block_number() - height, orphans).unwrap();
    chain.set_mining(BLOCKS);
}

#[tokio::test]
async fn an_outside_speed_up_can_only_be_resolved_as_executed() {
    let stage = Stage::sandbox("").await;
    let speed_up = OutsideTx { tip: Some(7), ..OutsideTx::pay(recipient(0), ether(AMOUNT).to()) };
    let id = lose_slot(&stage, 0, speed_up).await;
    assert_says(&stage.uncertain(&id, "foreign_transaction", "is final").await["evidence"], "outside speed-up");
    stage.refuse(&id, "resolve not_executed", "did this very action").await;
    stage.refuse(&id, "retry", "has not failed").await;
    stage.allow(&id, "resolve executed").await;
    stage.finish([0]).await;
}

#[tokio::test]
async fn an_outside_speed_up_that_reverted_can_be_written_off() {
    const PUSH0_PUSH0_REVERT: [u8; 3] = [0x5f, 0x5f, 0xfd];
    let stage = Stage::sandbox("").await;
    stage.chain.faults(|faults| faults.swallow_sends = When::Always);
    let id = stage.pay_sent(0).await;
    stage.chain.set_code(recipient(0), PUSH0_PUSH0_REVERT);
    stage.spend_from_outside(OutsideTx { gas: Some(50_000), ..OutsideTx::pay(recipient(0), ether(AMOUNT).to()) });
    assert_says(&stage.uncertain(&id, "foreign_transaction", "is final").await["evidence"], "It reverted");
    stage.chain.heal();
    stage.allow(&id, "resolve not_executed").await;
    assert_eq!(stage.chain.balance(recipient(0)), U256::ZERO);
}

#[tokio::test]
async fn a_slot_lost_to_something_else_is_written_off_only_once_that_is_final() {
    let stage = Stage::on(sandbox(|options| options.finality_depth = NEVER_FINAL), "").await;
    let mut ids = Vec::new();
    let spenders = [(OutsideTx::pay(stage.wallet.address, 0), "outside cancel"), (unrelated(), "unrelated")];
    for (index, (outside, reading)) in spenders.into_iter().enumerate() {
        let id = lose_slot(&stage, index, outside).await;
        stage.uncertain(&id, "foreign_transaction", reading).await;
        stage.refuse(&id, "resolve not_executed", "not final yet").await;
        stage.refuse(&id, "resume", "already spent").await;
        ids.push(id);
    }
    stage.chain.configure(|options| options.finality_depth = 2);
    for id in &ids {
        stage.uncertain(id, "foreign_transaction", "can no longer land").await;
        stage.allow(id, "resolve not_executed").await;
    }
    stage.allow(&ids[1], "retry").await;
    stage.finish([1]).await;
}

#[tokio::test]
async fn an_uncertain_payment_on_a_free_slot_is_not_sent_and_holds_up_the_wallet() {
    let stage = Stage::sandbox("").await;
    let id = uncertain_on_a_free_slot(&stage, 0).await;
    let sends = stage.chain.sends();
    let behind = stage.pay(1).await;
    assert_eq!(stage.waits_for(&behind, &id).await["state"], "decided_unsent");
    stage.refuse(&id, "resolve executed", "its slot is unspent").await;
    stage.refuse(&id, "bump", "resume it first").await;
    assert_eq!(stage.chain.sends(), sends);
    stage.allow(&id, "cancel").await;
    stage.finish([1]).await;
}

#[tokio::test]
async fn a_foreign_spend_settles_by_itself_when_a_reorg_puts_our_transaction_in_its_place() {
    let stage = Stage::anvil(&[], "").await;
    let (node, proxy) = (&stage.chain.node, &stage.chain.proxy);
    proxy.on_send(|_| Action::Answer(Answer::error("already known")));
    let id = stage.pay_sent(0).await;
    node.impersonate(stage.wallet.address).await;
    node.transact(json!({ "from": stage.wallet.address, "to": node.account(1) })).await;
    stage.uncertain(&id, "foreign_transaction", "unrelated").await;
    node.rpc("anvil_reorg", json!([1, [[proxy.raw_transactions()[0], 0]]])).await;
    stage.wait_for_state(&id, "confirmed").await;
    proxy.heal();
    stage.finish([0]).await;
}

#[tokio::test]
async fn a_slot_spent_by_nothing_that_can_be_read_settles_by_itself_once_it_can() {
    let stage = Stage::anvil(&[], "chains.local.evidence_deadline = '1s'").await;
    stage.chain.proxy.set_rule(|call| {
        let lists_transactions = call.method.starts_with("eth_getBlockBy") && call.params[1] == true;
        let hidden = lists_transactions || call.method.contains("getTransactionBy");
        if hidden { Action::Answer(Answer::Result(Value::Null)) } else { hide_receipts(call) }
    });
    let id = stage.pay(0).await;
    stage.uncertain(&id, "slot_spent_by_unknown", "no provider shows by what").await;
    stage.refuse(&id, "resolve not_executed", "may be its own").await;
    stage.refuse(&id, "cancel", "already spent").await;
    stage.chain.proxy.heal();
    stage.wait_for_state(&id, "confirmed").await;
    stage.finish([0]).await;
}

#[tokio::test]
async fn providers_on_different_forks_make_it_uncertain_until_they_agree() {
    let chain = sandbox(|options| (options.mining, options.finality_depth) = (Mining::Manual, NEVER_FINAL));
    let forked = chain.add_endpoint().unwrap();
    let rpc = [forked.url(), chain.url()];
    let config = format!("[chains.local]\nrpc = {rpc:?}\nconfirmations = 2\nevidence_deadline = '1s'");
    let stage = Stage::on(chain, &config).await;
    let id = stage.pay_sent(0).await;
    stage.chain.mine(1);
    stage.waits_for(&id, "confirmations").await;
    forked.freeze();
    reorg_to(&stage.chain, 0, Orphans::ReturnToPool);

    let status = stage.uncertain(&id, "providers_disagree", "at height 1").await;
    assert_eq!(status["evidence"].as_array().unwrap().len(), 3, "the claim, and what each provider shows");
    forked.heal();
    stage.wait_for_state(&id, "confirmed").await;
    stage.finish([0]).await;
}

#[tokio::test]
async fn a_token_that_returns_false_is_not_counted_as_paid() {
    let stage = Stage::sandbox("").await;
    let held = || stage.chain.token_balance(TOKEN, recipient(0)).unwrap();
    stage.chain.mint(stage.wallet.address, 10_000_000);
    stage.chain.hold(true);
    let body = with(&stage.transfer_body(recipient(0), "1"), json!({ "tokenAddress": TOKEN }));
    let id = stage.write_until_accepted(TRANSFER, "token", &body).await;
    stage.wait_for_state(&id, "sent_unmined").await;
    stage.chain.set_token_returns_false(true).unwrap();
    stage.chain.hold(false);

    let status = stage.uncertain(&id, "effect_not_observed", "mined with success").await;
    assert_eq!((&status["receipts"], held()), (&json!([]), U256::ZERO));
    let write_off = async || stage.decide(&id, "resolve not_executed").await.status == 200;
    eventually("its block is final", write_off).await;
    stage.chain.set_token_returns_false(false).unwrap();
    stage.allow(&id, "retry").await;
    stage.finish([]).await;
    assert_eq!(held(), U256::from(1_000_000));
}
