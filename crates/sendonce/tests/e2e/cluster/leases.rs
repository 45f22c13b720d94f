//! Which instance runs a lane, and what becomes of one that has lost it.

use futures_util::future::join_all;
use sendonce_testkit::{Fault, Postgres, ether, eventually, recipient};
use serde_json::json;

use super::{Cluster, ENDLESS_LEASE};
use crate::rig::{AMOUNT, TRANSFER, assert_balances, key, with};

#[tokio::test]
async fn a_holder_whose_lease_ran_out_during_a_stalled_call_is_fenced() {
    let cluster = Cluster::start(2, &[], "").await;
    let (stale, other) = cluster.holder_and_other().await;
    let former = cluster.holder().await;
    other.pay_and_confirm(0).await;

    // Its look at the chain, on which it would choose the next nonce, hangs. So does the process, past its lease.
    stale.proxy.set_fault(Fault::Stall);
    let stalled = other.pay(1).await;
    eventually("the holder to call its node", async || stale.proxy.held() > 0).await;
    stale.freeze();
    cluster.holder_after(Some(former)).await;
    other.wait_for_state(&stalled, "confirmed").await;
    other.pay_and_confirm(2).await;

    let (sent, leases) = (stale.proxy.raw_transactions(), stale.epochs(&cluster.wallet));
    stale.proxy.heal();
    stale.thaw();
    stale.pay_and_confirm(3).await;
    assert_eq!(stale.epochs(&cluster.wallet), leases);
    // Bytes that it had committed before the freeze may still leave, and those its successor has sent too.
    let journaled = [sent, other.proxy.raw_transactions()].concat();
    assert!(stale.proxy.raw_transactions().iter().all(|raw| journaled.contains(raw)));
    cluster.assert_paid_once(0..4).await;
}

#[tokio::test]
async fn an_instance_that_loses_only_the_database_gives_up_its_lane_and_comes_back() {
    let cluster = Cluster::start(2, &[], "").await;
    let (cut_off, other) = cluster.holder_and_other().await;
    cut_off.pay_and_confirm(0).await;
    let sent = cut_off.proxy.raw_transactions();

    cut_off.line.cut();
    cut_off.wait_for_readiness(503).await;
    let refusal = cut_off.transfer(&key(1), recipient(1), AMOUNT).await.expect_status(503);
    assert_eq!(refusal["code"], "journal_unavailable");
    other.pay_and_confirm(1).await;

    cut_off.line.switch_to(cluster.postgres.address());
    cut_off.wait_for_readiness(200).await;
    cut_off.pay_and_confirm(2).await;
    assert_eq!(cut_off.proxy.raw_transactions(), sent);

    other.kill();
    cut_off.pay_and_confirm(3).await;
    cluster.assert_paid_once(0..4).await;
}

#[tokio::test]
async fn lanes_spread_over_the_instances_that_join() {
    let mut cluster = Cluster::empty(&[]).await;
    let mut wallets = vec![("main".to_owned(), cluster.wallet.clone())];
    for number in 1..6 {
        wallets.push((format!("wallet{number}"), cluster.node.funded_wallet().await));
    }
    for shares in [&[6][..], &[3, 3], &[2, 2, 2]] {
        let instance = cluster.prepare(|builder| {
            wallets.iter().fold(builder, |builder, (name, wallet)| {
                builder.env(name, &wallet.private_key).config(&format!("wallets.{name}.private_key_env = '{name}'"))
            })
        });
        instance.await.restart().await;
        eventually("the lanes to spread", async || {
            let holders = join_all(wallets.iter().map(|(_, wallet)| cluster.holder_now(wallet))).await;
            let held_by = |instance| holders.iter().filter(|holder| **holder == Some(instance)).count();
            (0..shares.len()).map(held_by).eq(shares.iter().copied())
        })
        .await;
    }

    let entry = &cluster.instances[0];
    for (index, (name, wallet)) in wallets.iter().enumerate() {
        let body = with(&entry.transfer_body(recipient(index), AMOUNT), json!({ "wallet": name }));
        entry.wait_for_state(&entry.write_until_accepted(TRANSFER, name, &body).await, "confirmed").await;
        assert_eq!(cluster.node.nonce(wallet.address).await, 1);
    }
    assert!(cluster.instances.iter().all(|instance| !instance.proxy.raw_transactions().is_empty()));
    assert_balances(&cluster.node, 0..wallets.len(), ether(AMOUNT)).await;
}

#[tokio::test]
async fn an_instance_without_the_signer_takes_requests_but_never_the_lane() {
    let mut cluster = Cluster::empty(&[]).await;
    let keyless = format!("wallets.main = {{ private_key_env = 'NOT_SET', address = '{}' }}", cluster.wallet.address);
    cluster.prepare(|builder| builder.env("HOT_WALLET_KEY", "").config(&keyless)).await.restart().await;
    cluster.prepare(|builder| builder.config(ENDLESS_LEASE)).await.restart().await;
    let (front, signer) = (&cluster.instances[0], &cluster.instances[1]);
    front.pay_and_confirm(0).await;

    // It says that it is there when it connects, and not again with each heartbeat.
    let count = "CREATE TABLE announced (); CREATE FUNCTION note() RETURNS trigger LANGUAGE plpgsql AS
            $$ BEGIN INSERT INTO announced DEFAULT VALUES; RETURN NULL; END $$;
        CREATE TRIGGER note AFTER UPDATE OF lanes ON instances FOR EACH ROW WHEN (NEW.lanes = '[]')
            EXECUTE FUNCTION note()";
    Postgres::sql(&cluster.database, count).await;
    let heartbeat = async || Postgres::sql(&cluster.database, "SELECT expires FROM instances WHERE lanes = '[]'").await;
    for _ in 0..4 {
        let last = heartbeat().await;
        eventually("a heartbeat", async || heartbeat().await != last).await;
    }
    assert_eq!(Postgres::sql(&cluster.database, "SELECT count(*) < 3 FROM announced").await, "t");

    assert!(signer.terminate().await.success());
    let waiting = front.pay(1).await;
    assert_eq!(front.status(&waiting).await["state"], "decided_unsent");
    signer.restart().await;
    front.wait_for_state(&waiting, "confirmed").await;

    assert!(front.epochs(&cluster.wallet).is_empty() && front.proxy.raw_transactions().is_empty());
    cluster.assert_paid_once(0..2).await;
}
