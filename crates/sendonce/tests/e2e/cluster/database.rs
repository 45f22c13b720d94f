//! A database that is empty, away, too new, or behind TLS.

use sendonce_testkit::{Anvil, Postgres, ether, recipient};

use super::{Cluster, Instance};
use crate::rig::{AMOUNT, assert_balances, key, server};

#[tokio::test]
async fn instances_that_start_together_on_an_empty_database_all_serve() {
    let cluster = Cluster::start(5, &[], "").await;
    for (index, instance) in cluster.instances.iter().enumerate() {
        instance.wait_for_readiness(200).await;
        instance.pay_and_confirm(index).await;
    }
    cluster.assert_paid_once(0..5).await;
}

async fn assert_out_of_service(instance: &Instance, index: usize) {
    let sent = instance.proxy.raw_transactions();
    instance.get("/readyz").await.expect_status(503);
    instance.get("/healthz").await.expect_status(200);
    instance.get("/api/execute").await.expect_status(503);
    let refusal = instance.transfer(&key(index), recipient(index), AMOUNT).await;
    assert!(refusal.header("retry-after").is_some(), "{refusal:?}");
    assert_eq!(refusal.expect_status(503)["code"], "journal_unavailable");
    assert_eq!(instance.proxy.raw_transactions(), sent);
}

#[tokio::test]
async fn while_the_database_is_down_nothing_is_sent_and_service_returns_by_itself() {
    let mut cluster = Cluster::empty(&[]).await;
    cluster.postgres.stop().await;
    cluster.prepare(|builder| builder).await.restart().await;
    let instance = &cluster.instances[0];
    // First as it was at the start, before there was a journal; then after a crash under a running lane.
    for index in 0..2 {
        assert_out_of_service(instance, index).await;
        cluster.assert_paid_once(0..index).await;
        cluster.postgres.start_again().await;
        instance.wait_for_readiness(200).await;
        instance.pay_and_confirm(index).await;
        cluster.postgres.crash().await;
    }
    assert!(instance.terminate().await.success());
    cluster.assert_paid_once(0..2).await;
}

#[tokio::test]
async fn a_journal_of_a_newer_release_is_refused_with_its_version() {
    let cluster = Cluster::start(1, &[], "").await;
    let instance = &cluster.instances[0];
    instance.pay_and_confirm(0).await;
    assert!(instance.terminate().await.success());
    Postgres::sql(&cluster.database, "UPDATE sendonce SET format = 987").await;

    let refused = instance.cli(&["serve"]).await;
    assert!(refused.code == Some(1) && refused.stderr.contains("format 987"), "{refused:?}");
    assert_eq!(Postgres::sql(&cluster.database, "SELECT format FROM sendonce").await, "987");
}

#[tokio::test]
async fn tls_is_used_and_a_certificate_that_is_not_trusted_is_refused() {
    let (postgres, node) = tokio::join!(Postgres::start_with_tls(), Anvil::start());
    let (url, wallet) = (format!("{}?sslmode=verify-full", postgres.new_database().await), node.funded_wallet().await);
    let builder = server().evm(node.url(), &wallet);

    let wary = builder.clone().database(&url).start().await;
    wary.get("/readyz").await.expect_status(503);
    wary.transfer(&key(0), recipient(0), AMOUNT).await.expect_status(503);
    assert!(wary.logs().contains("certificate"), "the log should say why");

    let trusting = builder.database(&format!("{url}&sslrootcert={}", postgres.certificate().display())).start().await;
    trusting.wait_for_state(&trusting.pay_until_accepted(&key(0), recipient(0), AMOUNT).await, "confirmed").await;
    assert_balances(&node, 0..1, ether(AMOUNT)).await;
}
