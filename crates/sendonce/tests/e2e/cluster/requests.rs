//! Any instance takes any request.

use futures_util::future::join_all;
use sendonce_testkit::{Action, Answer, Method, Reply, U256, ether, eventually, recipient};
use serde_json::{Value, json};

use super::{Cluster, ENDLESS_LEASE, Instance};
use crate::permissions::{Key, decide};
use crate::rig::{AMOUNT, TRANSFER, key};

async fn write_key(instance: &Instance, limit: &[&str]) -> Value {
    instance.cli(&[&["key", "create", "--name", "payer", "--scope", "write", "--json"], limit].concat()).await.json()
}

#[tokio::test]
async fn a_cap_holds_across_instances() {
    let cluster = Cluster::start(3, &[], "").await;
    cluster.holder().await;
    let created = write_key(&cluster.instances[0], &["--daily-cap", "local:native=0.01"]).await;
    let race = (0..30).map(async |index| {
        let payer = cluster.instances[index % 3].with_credential(created["key"].as_str().unwrap());
        payer.transfer(&key(index), recipient(index), AMOUNT).await
    });
    let (accepted, refused): (Vec<_>, Vec<_>) = join_all(race).await.into_iter().partition(|reply| reply.status == 202);
    assert!(refused.iter().all(|reply| reply.status == 403 && reply.json["code"] == "daily_cap"), "{refused:?}");
    for reply in &accepted {
        cluster.instances[0].wait_for_state(&reply.id(), "confirmed").await;
    }
    let held = cluster.node.balances(&(0..30).map(recipient).collect::<Vec<_>>()).await;
    assert_eq!((accepted.len(), held.into_iter().sum::<U256>()), (10, ether("0.01")));
}

#[tokio::test]
async fn a_new_key_works_everywhere_at_once_and_a_revoked_one_pays_nowhere() {
    let cluster = Cluster::start(3, &[], ENDLESS_LEASE).await;
    let maker = &cluster.instances[(cluster.holder().await + 1) % 3];
    let created = write_key(maker, &["--no-cap"]).await;
    let payers: Vec<_> =
        cluster.instances.iter().map(|instance| instance.with_credential(created["key"].as_str().unwrap())).collect();
    for (index, payer) in payers.iter().enumerate() {
        let id = payer.pay_until_accepted(&key(index), recipient(index), AMOUNT).await;
        payer.wait_for_state(&id, "confirmed").await;
    }

    maker.post(&format!("/api/keys/{}/revoke", created["id"].as_str().unwrap()), &json!({})).await.expect_status(200);
    for reply in join_all(payers.iter().map(|payer| payer.transfer("revoked", recipient(3), AMOUNT))).await {
        reply.expect_status(401);
    }
    for payer in &payers {
        eventually("reads to be refused too", async || payer.get("/api/wallets").await.status == 401).await;
    }
    cluster.assert_paid_once(0..3).await;
}

#[tokio::test]
async fn a_waiting_request_wakes_when_another_instance_settles_it() {
    let cluster = Cluster::start(2, &["--no-mining"], ENDLESS_LEASE).await;
    let (_, other) = cluster.holder_and_other().await;
    let request = other.request(Method::POST, TRANSFER).header("Idempotency-Key", "waits").header("Prefer", "wait=300");
    let waiting = tokio::spawn(Reply::to(request.json(&other.transfer_body(recipient(0), AMOUNT))));
    eventually("the broadcast", async || cluster.node.pending_nonce(cluster.wallet.address).await == 1).await;
    assert!(!waiting.is_finished());

    cluster.node.mine(1).await;
    eventually("the request to be answered", async || waiting.is_finished()).await;
    assert_eq!(waiting.await.unwrap().unwrap().expect_status(202)["status"], "completed");
    assert!(other.proxy.raw_transactions().is_empty());
    cluster.assert_paid_once(0..1).await;
}

#[tokio::test]
async fn decisions_reach_the_lane_from_an_instance_that_does_not_hold_it() {
    let cluster = Cluster::start(2, &[], ENDLESS_LEASE).await;
    let (holder, other) = cluster.holder_and_other().await;
    holder.proxy.on_send(|_| Action::Answer(Answer::error("the node is busy")));
    let id = holder.pay(0).await;
    other.wait_for_state(&id, "submission_prepared").await;
    other.cli(&["cancel", &id, "--note", "not wanted", "--yes"]).await.success();
    eventually("the cancel to be offered", async || {
        holder.proxy.raw_transactions().windows(2).any(|pair| pair[0] != pair[1])
    })
    .await;
    holder.proxy.heal();
    other.wait_for_state(&id, "cancelled").await;

    other.cli(&["wallet", "pause", "main"]).await.success();
    assert_eq!(holder.transfer(&key(1), recipient(1), AMOUNT).await.expect_status(503)["code"], "wallet_paused");
    other.cli(&["wallet", "unpause", "main", "--yes"]).await.success();
    holder.pay_and_confirm(1).await;
    assert_eq!(cluster.node.balances(&[recipient(0), recipient(1)]).await, [U256::ZERO, ether(AMOUNT)]);
}

#[tokio::test]
async fn a_fee_budget_holds_across_instances_that_each_run_a_wallet() {
    let mut cluster = Cluster::empty(&["--no-mining"]).await;
    let second = cluster.node.funded_wallet().await;
    for _ in 0..2 {
        cluster.prepare(|builder| builder.wallet("second", &second)).await;
    }
    join_all(cluster.instances.iter().map(|instance| instance.restart())).await;
    let wallets = [cluster.wallet.address, second.address];
    let is_spread = async || {
        let holders = [cluster.holder_now(&cluster.wallet).await, cluster.holder_now(&second).await];
        holders[0].zip(holders[1]).is_some_and(|(one, other)| one != other)
    };
    eventually("a wallet on each instance", is_spread).await;
    let before: U256 = cluster.node.balances(&wallets).await.into_iter().sum();
    let agent = crate::fee_limits::budgeted(&cluster.instances[0], "0.0004").await;
    let pay = async |index: usize| {
        let body = crate::rig::with(
            &agent.transfer_body(recipient(index), AMOUNT),
            json!({ "wallet": (["main", "second"][index % 2]) }),
        );
        agent.write_until_accepted(TRANSFER, &key(index), &body).await
    };
    let ids = join_all((0..60).map(pay)).await;
    cluster.node.rpc("evm_setIntervalMining", json!([1])).await;
    for id in &ids {
        let is_over = |status: &Value| {
            status["state"] == "confirmed" || status["waitingFor"].to_string().contains(" 0 ETH is reserved")
        };
        agent.wait_for(id, is_over).await;
    }
    let moved: U256 = cluster.node.balances(&(0..60).map(recipient).collect::<Vec<_>>()).await.into_iter().sum();
    let fees = before - moved - cluster.node.balances(&wallets).await.into_iter().sum::<U256>();
    assert!((ether("0.0003")..=ether("0.0004")).contains(&fees), "{fees} wei in fees");
}

#[tokio::test]
async fn work_awaits_approval_through_a_takeover_and_a_revocation_elsewhere_beats_a_later_approval() {
    let cluster = Cluster::start(2, &[], "lease = '2s'").await;
    let (holder, other) = cluster.holder_and_other().await;
    let settings = json!({ "noCap": true, "approvalAbove": [{ "chain": "local", "asset": "native", "amount": "0" }] });
    let (kept, revoked) = (Key::create(other, settings.clone()).await, Key::create(other, settings).await);
    let id = kept.pay_until_accepted(&key(0), recipient(0), AMOUNT).await;
    let lost = revoked.pay_until_accepted(&key(1), recipient(1), AMOUNT).await;
    revoked.revoke(other).await;
    assert_eq!(decide(other, &lost, "approve").await.status, 409);

    let former = cluster.holder().await;
    holder.kill();
    cluster.holder_after(Some(former)).await;
    assert_eq!(other.status(&id).await["state"], "awaiting_approval");
    assert_eq!(cluster.node.pending_nonce(cluster.wallet.address).await, 0);
    decide(other, &id, "approve").await.expect_status(200);
    other.wait_for_state(&id, "confirmed").await;
    cluster.assert_paid_once(0..1).await;
}
