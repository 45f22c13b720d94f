//! Two nodes, of which one is wrong. `Rig::node` is the honest one.

use super::*;

#[tokio::test]
async fn a_node_on_a_longer_fork_settles_nothing_and_the_honest_one_is_offered_the_payment() {
    let rig = Rig::with(&[COIN, COIN], NO_BUMPS).await;
    let forked = rig.second_node().await;
    rig.use_nodes(&[forked.url(), rig.proxy.url()]);
    rig.server.restart().await;
    rig.refuse_sends();
    let id = rig.pay(0).await;
    eventually("the other node has it", async || !forked.mempool().await.is_empty()).await;
    rig.node.mine_empty().await;
    forked.mine_empty().await;
    forked.mine(8).await;

    // The refusals go on for as long as the honest node is offered the bytes.
    let offers = rig.proxy.count("sendrawtransaction");
    let is_completed = async || rig.server.status(&id).await["status"] == "completed";
    let is_offered = async || rig.proxy.count("sendrawtransaction") > offers + 1 || is_completed().await;
    eventually("it is offered to the honest node again", is_offered).await;
    assert!(!is_completed().await, "nobody has been paid");
    rig.proxy.heal();
    rig.pooled(|_| true).await;

    rig.use_nodes(&[rig.proxy.url()]);
    rig.server.restart().await;
    let status = rig.mine_until(&id, "confirmed").await;
    assert_eq!(rig.node.utxos(&script(0)).await[0].outpoint, outpoint(&status));
    rig.mine_until(&rig.pay(1).await, "confirmed").await;
    rig.assert_paid_once(0..2).await;
}

#[tokio::test]
async fn a_node_that_overstates_the_fee_rate_costs_nothing() {
    let rig = Rig::with(&[COIN], "").await;
    let greedy = Proxy::start(rig.node.url()).await;
    greedy.on_method("estimatesmartfee", |_| Action::Answer(Answer::Result(json!({ "feerate": 0.0015 }))));
    rig.use_nodes(&[greedy.url(), rig.proxy.url()]);
    rig.server.restart().await;
    rig.mine_until(&rig.pay(0).await, "confirmed").await;
    rig.assert_paid_once(0..1).await;
    let left: u64 = rig.node.utxos(&rig.wallet.script).await.iter().map(|utxo| utxo.sats).sum();
    let fee = COIN - SATS - left;
    assert!(fee < 2_000, "it paid {fee} satoshis, and the honest rate is 1 sat/vB");
}

#[tokio::test]
async fn a_node_that_overstates_its_height_leaves_nothing_wrong_in_the_journal() {
    let rig = Rig::with(&[COIN, COIN], NO_BUMPS).await;
    let liar = Proxy::start(rig.node.url()).await;
    liar.set_rule(|call| match call.method.as_str() {
        "getblockcount" => Action::Answer(Answer::Result(json!(1_000_000))),
        "getblockchaininfo" => Action::rewrite(|info| with(&info, json!({ "blocks": 1_000_000 }))),
        _ => Action::Forward,
    });
    rig.use_nodes(&[liar.url(), rig.proxy.url()]);
    rig.server.restart().await;
    let id = rig.pay(0).await;
    rig.pooled(|_| true).await;
    let history = rig.server.get(&format!("/api/execute/{id}/history")).await.expect_status(200);
    let heights = history["entries"].as_array().unwrap().iter().filter_map(|entry| entry["height"].as_u64());
    assert_eq!(heights.max(), Some(rig.node.height().await));

    rig.use_nodes(&[rig.proxy.url()]);
    rig.server.restart().await;
    rig.mine_until(&id, "confirmed").await;
    rig.mine_until(&rig.pay(1).await, "confirmed").await;
    rig.assert_paid_once(0..2).await;
}
