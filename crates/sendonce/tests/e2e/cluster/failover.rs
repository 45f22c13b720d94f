//! The database is replaced under instances that keep running.

use futures_util::future::join_all;
use sendonce_testkit::{Action, Answer, Postgres, ether, eventually, recipient};
use serde_json::{Value, json};

use super::traffic::Traffic;
use super::{Cluster, Instance};
use crate::rig::{AMOUNT, key};

const PAYMENTS: usize = 200;

impl Cluster {
    async fn fail_over_to(&self, standby: &Postgres) {
        self.postgres.crash().await;
        // Before the promotion, so that the instances also meet a server that is still a standby.
        self.instances.iter().for_each(|instance| instance.line.switch_to(standby.address()));
        standby.promote().await;
    }

    /// Each instance refuses a new key because of the pause, and none accepts it on the way there.
    async fn wait_for_the_pause(&self, unpaid: usize) {
        let refuses = async |instance: &Instance| {
            instance.transfer(&key(unpaid), recipient(unpaid), AMOUNT).await.expect_status(503)["code"]
                == "wallet_paused"
        };
        for instance in &self.instances {
            eventually("the wallet to pause", async || refuses(instance).await).await;
        }
    }

    async fn unpause(&self) {
        self.instances[0].cli(&["wallet", "unpause", "main", "--yes"]).await.success();
    }
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_promoted_synchronous_standby_loses_nothing_and_pauses_nothing() {
    let cluster = Cluster::start(2, &["--block-time", "0.25"], "").await;
    let (standby, traffic) = (cluster.postgres.standby(true).await, Traffic::new(PAYMENTS));
    let failover = async {
        traffic.allow(20);
        cluster.wait_until_paid(0).await;
        traffic.halfway_to(PAYMENTS).await;
        cluster.fail_over_to(&standby).await;
    };
    let (ids, ()) = tokio::join!(traffic.ids(&cluster), failover);
    cluster.assert_statuses_match_the_chain(&ids).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_promoted_lagging_standby_pauses_the_wallet_and_nobody_is_paid_twice() {
    const LOST: usize = 80;
    let cluster = Cluster::start(2, &["--block-time", "0.25"], "").await;
    let (standby, traffic) = (cluster.postgres.standby(false).await, Traffic::new(PAYMENTS));
    let failover = async {
        traffic.allow(10);
        cluster.wait_until_paid(0).await;
        standby.catch_up_with(&cluster.postgres).await;
        tokio::join!(traffic.halfway_to(LOST), standby.cut_off_replication());
        traffic.allow(LOST + 20);
        cluster.wait_until_paid(LOST).await;
        traffic.halfway_to(PAYMENTS - 20).await;
        cluster.fail_over_to(&standby).await;
        cluster.wait_for_the_pause(PAYMENTS).await;

        // Every client comes back with its key, also those that had their answer.
        traffic.allow(PAYMENTS);
        tokio::join!(traffic.ids(&cluster), cluster.unpause()).0
    };
    let (first_answers, ids) = tokio::join!(traffic.answers(&cluster), failover);
    assert_ne!(first_answers[LOST][0], ids[LOST], "the standby should have missed this one");

    let operator = &cluster.instances[1];
    let at_rest = |status: &Value| status["state"] == "confirmed" || status["state"] == "uncertain";
    let mut statuses = Vec::new();
    for id in &ids {
        statuses.push(operator.wait_for(id, at_rest).await);
    }
    assert_eq!(statuses[LOST]["state"], "confirmed", "its tag should have brought it back");
    assert_eq!(statuses[PAYMENTS - 1]["state"], "confirmed");

    // The operator settles each doubt by the chain, after which everybody has been paid.
    let held = cluster.node.balances(&(0..PAYMENTS).map(recipient).collect::<Vec<_>>()).await;
    let settle = async |((id, status), held): ((&String, &Value), _)| {
        let paid = held == ether(AMOUNT);
        if status["state"] == "confirmed" || status["reason"] == "possibly_paid_before" {
            assert!(paid, "the recipient holds {held}: {status}");
        }
        if status["state"] == "uncertain" {
            let finding =
                json!({ "note": "read the balance", "outcome": if paid { "executed" } else { "not_executed" } });
            operator.post(&format!("/api/execute/{id}/resolve"), &finding).await.expect_status(200);
        }
        if !paid {
            let retry = operator.post(&format!("/api/execute/{id}/retry"), &json!({ "note": "not paid" })).await;
            operator.wait_for_state(&retry.id(), "confirmed").await;
        }
    };
    join_all(ids.iter().zip(&statuses).zip(held).map(settle)).await;
    cluster.assert_paid_once(0..PAYMENTS).await;
}

/// The database sees only a restart, and the chain shows nothing. Only the instance that made the commits can tell.
#[tokio::test]
async fn an_instance_that_kept_running_pauses_the_wallet_when_its_commits_are_gone() {
    let cluster = Cluster::start(2, &[], "").await;
    let (holder, other) = cluster.holder_and_other().await;
    other.pay_and_confirm(0).await;
    let backup = cluster.postgres.backup().await;
    holder.proxy.on_send(|_| Action::Answer(Answer::error("the node is busy")));
    other.wait_for_state(&other.pay(1).await, "submission_prepared").await;

    // The other instance is back first, and takes the lane with no way of knowing.
    holder.line.cut();
    cluster.postgres.restore(&backup).await;
    let former = cluster.instances.iter().position(|instance| instance.url() == holder.url());
    cluster.holder_after(former).await;
    holder.line.switch_to(cluster.postgres.address());
    eventually("the wallet to pause", async || other.get("/api/wallets").await.json["wallets"][0]["paused"] == true)
        .await;
    cluster.wait_for_the_pause(1).await;

    holder.proxy.heal();
    cluster.unpause().await;
    holder.pay_and_confirm(1).await;
    cluster.assert_paid_once(0..2).await;
}
