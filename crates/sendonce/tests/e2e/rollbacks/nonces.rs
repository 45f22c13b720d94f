//! Nonces that a provider claims, and that no transaction backs.

use sendonce_sandbox::Orphans;
use sendonce_testkit::{Action, Proxy};

use super::*;

#[tokio::test]
async fn one_reply_with_a_pending_nonce_that_is_far_too_high_costs_no_nonce() {
    let stage = Stage::anvil(&["--block-time", "0.25"], "").await;
    stage.wait_for_state(&stage.pay(0).await, "confirmed").await;
    let mut lies = 0..1;
    stage.chain.proxy.on_method("eth_getTransactionCount", move |call| {
        match call.params[1] == "pending" && lies.next().is_some() {
            true => Action::rewrite(|_| json!("0x3e9")),
            false => Action::Forward,
        }
    });
    stage.pay(1).await;
    stage.finish(0..2).await;
    assert_eq!(stage.chain.node.nonce(stage.wallet.address).await, 3);
}

#[tokio::test]
async fn an_operator_can_replace_an_outside_transaction_that_stays_in_the_pool() {
    let stage = Stage::sandbox("chains.local.overdue_after = '1s'").await;
    stage.wait_for_state(&stage.pay(0).await, "confirmed").await;
    let cheap = OutsideTx { max_fee: Some(1_000), tip: Some(1), ..unrelated() };
    stage.chain.send(stage.private_key(), cheap).unwrap();
    let id = stage.pay(1).await;
    assert_eq!(stage.waits_for(&id, "outside transaction with nonce 1").await["state"], "decided_unsent");
    stage.wallet_where("the alert", |wallet| says(&wallet["nextStep"], "--replace-pending")).await;
    assert_says(&json!(stage.logs()), "wallet.blocked");

    stage.post("/api/wallets/main/unpause", &json!({ "replacePending": true })).await.expect_status(200);
    stage.finish(0..2).await;
}

/// Has the first payment's nonce spent by something that no provider shows.
async fn spent_by_unknown() -> (Stage<Sandbox>, Proxy, String, u64) {
    let stage =
        Stage::on(sandbox(|options| options.finality_depth = 1_000), "chains.local.evidence_deadline = '1s'").await;
    stage.chain.faults(|faults| faults.swallow_sends = When::Always);
    let id = stage.pay_sent(0).await;
    let (height, truth) = (stage.chain.block_number(), stage.chain.url());
    let proxy = Proxy::start(&truth).await;
    proxy.set_rule(|call| match call.method.as_str() {
        "eth_getBlockByNumber" if call.params[1] == true => Action::rewrite(|_| Value::Null),
        method if method.contains("SenderAndNonce") => Action::rewrite(|_| Value::Null),
        _ => Action::Forward,
    });
    stage.reconfigure(&format!("chains.local.rpc = ['{}']", proxy.url()));
    stage.restart().await;
    stage.spend_from_outside(unrelated());
    stage.uncertain(&id, "slot_spent_by_unknown", "no provider shows by what").await;
    (stage, proxy, id, height)
}

#[tokio::test]
async fn a_spender_that_was_not_read_can_be_resolved_once_it_is_final() {
    let (stage, _proxy, id, _) = spent_by_unknown().await;
    stage.chain.configure(|options| options.finality_depth = 1);
    stage.restart().await;
    stage.wait_for(&id, |status| says(&status["allowedDecisions"], "resolve")).await;
    assert_eq!(stage.allow(&id, "resolve executed").await["state"], "resolved");
}

#[tokio::test]
async fn a_spender_that_was_not_read_cannot_be_resolved_before_it_is_final() {
    let (stage, _proxy, id, height) = spent_by_unknown().await;
    let early = stage.decide(&id, "resolve executed").await;

    stage.chain.reorg(stage.chain.block_number() - height, Orphans::Forget).unwrap();
    stage.chain.heal();
    assert_says(&early.expect_status(409)["error"], "not final");
    stage.wait_for(&id, |status| says(&status["allowedDecisions"], "resume")).await;
    stage.allow(&id, "resume").await;
    stage.finish([0]).await;
}
