//! A configuration that differs from what the journal remembers can neither free keys nor strand work unnoticed.

use sendonce_testkit::{Anvil, Api, Output, Postgres, Server, Wallet, ether, eventually, recipient};
use serde_json::{Value, json};

use crate::audit::{assert_lists, audit};
use crate::rig::{AMOUNT, Rig, assert_balances, key, server};
use crate::webhooks::{Receiver, hooked};

async fn client_of(server: &Server, org: &str) -> Api {
    let created = server.post("/api/keys", &json!({ "name": org, "scope": "admin", "org": org })).await;
    server.with_credential(created.expect_status(200)["key"].as_str().unwrap())
}

async fn stranded(api: &Api) -> Value {
    api.get("/api/wallets").await.expect_status(200)["stranded"].take()
}

#[tokio::test]
async fn a_wallet_changes_its_organisation_only_on_purpose_and_an_old_invoice_is_not_paid_again() {
    let rig = Rig::start().await;
    let id = rig.pay(0).await;
    let hash = rig.server.wait_for_state(&id, "confirmed").await["transactionHash"].clone();
    let payroll = client_of(&rig.server, "payroll").await;
    rig.server.terminate().await;

    rig.server.reconfigure("wallets.main.org = 'payroll'");
    let repeat_the_invoice = async {
        payroll.wait_for_state(&payroll.pay_until_accepted(&key(0), recipient(0), AMOUNT).await, "confirmed").await;
        rig.assert_paid_once(0..1).await;
    };
    let refused = tokio::select! {
        output = Output::of(rig.server.command(&["serve"])) => output,
        () = repeat_the_invoice => panic!("the server started"),
    };
    assert_eq!(refused.code, Some(1));
    assert!(refused.stderr.contains("wallets.main.org") && refused.stderr.contains("moved_from_org = 'default'"));

    rig.server.reconfigure("wallets.main.moved_from_org = 'default'");
    rig.server.restart().await;
    let replay = payroll.transfer(&key(0), recipient(0), AMOUNT).await.expect_status(202);
    assert_eq!((&replay["executionId"], &replay["transactionHash"]), (&json!(id), &hash));
    payroll.transfer(&key(0), recipient(1), AMOUNT).await.expect_status(409);
    payroll.wait_for_state(&payroll.pay_until_accepted(&key(1), recipient(1), AMOUNT).await, "confirmed").await;
    rig.assert_paid_once(0..2).await;
    audit(&rig.server, 0).await;
}

/// `change` takes the wallet's address or chain out of the configuration, and `undo` puts it back.
async fn assert_stranding_is_loud_until_undone(change: &str, undo: &str) {
    let (node, receiver) = (Anvil::start().await, Receiver::start().await);
    let wallet = node.funded_wallet().await;
    let builder =
        server().evm(node.url(), &wallet).env("NEW_KEY", &Wallet::random().private_key).config("lease = '1s'");
    let server = hooked(builder, "operations", &receiver.url, "").start().await;
    node.set_automine(false).await;
    let id = server.pay_until_accepted(&key(0), recipient(0), AMOUNT).await;
    server.wait_for_state(&id, "sent_unmined").await;
    server.terminate().await;

    server.reconfigure(change);
    let address = wallet.address.to_string();
    let names_the_work = |report: Value| assert_lists(&report["differences"], &[&id, "no configured wallet"]);
    names_the_work(server.cli(&["audit", "--json"]).await.json());
    server.restart().await;
    let announced = receiver.expect("wallet.stopped", "main").await;
    assert!(announced["address"].as_str().unwrap().eq_ignore_ascii_case(&address), "{announced}");
    eventually("the work to be listed", async || stranded(&server).await[0]["executions"] == 1).await;
    assert!(server.logs().contains("work is stranded"));
    assert!(server.get("/metrics").await.text.contains("sendonce_stranded_executions 1"));
    assert!(server.cli(&["wallet", "list"]).await.success().stdout.contains("Stranded"));
    assert!(server.status(&id).await["nextStep"].as_str().unwrap().contains("Put the wallet back"));
    server.post(&format!("/api/execute/{id}/cancel"), &json!({})).await.expect_status(409);
    let mut without_secrets = server.command(&["audit", "--json"]);
    without_secrets.env_remove("HOT_WALLET_KEY").env_remove("NEW_KEY");
    names_the_work(Output::of(without_secrets).await.json());

    server.terminate().await;
    server.reconfigure(undo);
    server.restart().await;
    assert_eq!(audit(&server, 0).await["unsettled"], 1);
    node.mine(1).await;
    server.wait_for_state(&id, "confirmed").await;
    assert_balances(&node, 0..1, ether(AMOUNT)).await;

    // Once the work has ended, the same change does no harm.
    server.terminate().await;
    server.reconfigure(change);
    server.restart().await;
    assert_eq!(server.cli(&["audit", "--json"]).await.json()["differences"]["count"], 0);
    assert_eq!(stranded(&server).await, Value::Null);
}

#[tokio::test]
async fn work_in_flight_is_reported_everywhere_when_the_wallets_key_changes() {
    let (change, undo) =
        ("wallets.main.private_key_env = 'NEW_KEY'", "wallets.main.private_key_env = 'HOT_WALLET_KEY'");
    assert_stranding_is_loud_until_undone(change, undo).await;
}

#[tokio::test]
async fn work_in_flight_is_reported_everywhere_when_the_chain_id_changes() {
    assert_stranding_is_loud_until_undone("chains.local.chain_id = 31338", "chains.local.chain_id = 31337").await;
}

#[tokio::test]
async fn an_instance_with_an_older_file_pays_nothing_from_a_wallet_that_has_moved() {
    let (node, postgres) = (Anvil::start().await, Postgres::start().await);
    let builder = server().evm(node.url(), &node.funded_wallet().await).database(&postgres.new_database().await);
    let old = builder.clone().start().await;
    old.wait_for_state(&old.pay_until_accepted(&key(0), recipient(0), AMOUNT).await, "confirmed").await;
    let moved = builder.config("wallets.main = { org = 'payroll', moved_from_org = 'default' }").start().await;
    let payroll = client_of(&moved, "payroll").await;

    assert_eq!(old.transfer(&key(1), recipient(1), AMOUNT).await.expect_status(503)["code"], "wallet_moved");
    for index in 0..2 {
        let id = payroll.pay_until_accepted(&key(index), recipient(index), AMOUNT).await;
        payroll.wait_for_state(&id, "confirmed").await;
    }
    assert_balances(&node, 0..2, ether(AMOUNT)).await;
}

#[tokio::test]
async fn work_that_another_instance_serves_is_stranded_only_once_that_instance_has_gone() {
    let (node, postgres) = (Anvil::start().await, Postgres::start().await);
    let shared = server().database(&postgres.new_database().await).config("lease = '1s'");
    let serving = shared.clone().evm(node.url(), &node.funded_wallet().await).start().await;
    node.set_automine(false).await;
    let id = serving.pay_until_accepted(&key(0), recipient(0), AMOUNT).await;
    let other = shared.evm(node.url(), &Wallet::random()).start().await;
    tokio::time::sleep(std::time::Duration::from_millis(2_500)).await;
    assert_eq!(stranded(&other).await, Value::Null);
    audit(&other, 0).await;

    serving.terminate().await;
    eventually("the work to be listed", async || stranded(&other).await[0]["executions"] == 1).await;
    serving.restart().await;
    eventually("the alarm to end", async || stranded(&other).await.is_null()).await;
    node.mine(1).await;
    other.wait_for_state(&id, "confirmed").await;
    assert_balances(&node, 0..1, ether(AMOUNT)).await;
}
