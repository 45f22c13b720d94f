//! Instances and the database come and go while payments flow.

use super::traffic::Traffic;
use super::{Cluster, ENDLESS_LEASE};

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn two_thousand_payments_through_a_freeze_a_kill_and_a_database_restart_are_each_made_once() {
    let cluster = Cluster::start(3, &["--block-time", "0.5"], "").await;
    let traffic = Traffic::new(2_000);
    let faults = async {
        traffic.allow(100);
        cluster.wait_until_paid(0).await;

        let frozen = cluster.holder().await;
        traffic.halfway_to(600).await;
        cluster.instances[frozen].freeze();
        let successor = cluster.holder_after(Some(frozen)).await;
        traffic.allow(700);
        cluster.wait_until_paid(699).await;
        traffic.halfway_to(900).await;
        cluster.instances[frozen].thaw();

        traffic.halfway_to(1_300).await;
        cluster.instances[successor].kill();
        cluster.holder_after(Some(successor)).await;
        cluster.instances[successor].restart().await;

        traffic.halfway_to(1_800).await;
        cluster.postgres.restart().await;
        traffic.allow(2_000);
    };
    let (ids, ()) = tokio::join!(traffic.ids(&cluster), faults);
    cluster.assert_statuses_match_the_chain(&ids).await;
}

#[tokio::test(flavor = "multi_thread", worker_threads = 2)]
async fn a_rolling_restart_loses_no_request_and_waits_for_no_lease() {
    let cluster = Cluster::start(3, &["--block-time", "0.25"], ENDLESS_LEASE).await;
    let traffic = Traffic::new(300);
    let restarts = async {
        let first = cluster.holder().await;
        for turn in 0..3 {
            let number = (first + turn) % 3;
            traffic.halfway_to(100 * (turn + 1)).await;
            assert!(cluster.instances[number].terminate().await.success());
            cluster.holder_after(Some(number)).await;
            cluster.instances[number].restart().await;
            cluster.instances[number].wait_for_readiness(200).await;
        }
    };
    let (ids, ()) = tokio::join!(traffic.ids(&cluster), restarts);
    cluster.assert_statuses_match_the_chain(&ids).await;
}
