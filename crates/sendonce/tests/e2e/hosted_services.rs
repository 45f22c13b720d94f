//! The journal and the signer as hosting companies run them.

use std::time::{Duration, SystemTime};

use sendonce_testkit::signers::{AWS_ACCESS_KEY_ID, AWS_SECRET_ACCESS_KEY, AWS_SESSION_TOKEN};
use sendonce_testkit::{Anvil, CHAIN_ID, PgBouncer, Postgres, Proxy, eventually};
use serde_json::json;

use crate::permissions::signers::Kind;
use crate::rig::{Rig, listed, server};

async fn rig_on(database: &str) -> Rig {
    let node = Anvil::start().await;
    let (wallet, proxy) = (node.funded_wallet().await, Proxy::start(node.url()).await);
    Rig { server: server().evm(proxy.url(), &wallet).database(database).start().await, proxy, node, wallet }
}

async fn pay(rig: &Rig, index: usize) {
    rig.server.wait_for_state(&rig.pay(index).await, "confirmed").await;
    rig.assert_paid_once(0..index + 1).await;
}

#[tokio::test]
async fn the_journal_works_behind_stock_pgbouncer() {
    let postgres = Postgres::start().await;
    let bouncer = PgBouncer::start(&postgres).await;
    let rig = rig_on(&bouncer.url("postgres")).await;
    pay(&rig, 0).await;
    // The new process is given connections that the old one has used.
    rig.server.terminate().await;
    rig.server.restart().await;
    pay(&rig, 0).await;
    pay(&rig, 1).await;
}

#[tokio::test]
async fn a_url_that_requires_channel_binding_opens_only_with_a_trusted_certificate() {
    let postgres = Postgres::start_with_tls().await;
    let url = format!("{}?sslmode=require&channel_binding=require", postgres.url("postgres"));
    let rig = rig_on(&format!("{url}&sslrootcert={}", postgres.certificate().display())).await;
    pay(&rig, 0).await;
    rig.server.reconfigure(&format!("database = '{url}'"));
    let checked = rig.server.cli(&["check"]).await;
    assert!(checked.code == Some(1) && checked.stdout.contains("certificate"), "{checked:?}");
}

#[tokio::test]
async fn where_wal_functions_are_refused_each_restart_of_the_database_pauses_the_wallet() {
    let postgres = Postgres::start().await;
    postgres.admin("CREATE ROLE app LOGIN; GRANT ALL ON SCHEMA public TO app").await;
    postgres
        .admin("REVOKE ALL ON FUNCTION pg_current_wal_lsn, pg_last_wal_receive_lsn, pg_control_system FROM PUBLIC")
        .await;
    let rig = rig_on(&postgres.url("postgres").replace("postgres@", "app@")).await;
    pay(&rig, 0).await;
    postgres.restart().await;
    let is_paused = async || rig.server.get("/api/wallets").await.json["wallets"][0]["paused"] == true;
    eventually("the pause", is_paused).await;
    assert!(listed(&rig.server, "main").await["pauseReason"].to_string().contains("whether it failed over"));
    rig.server.cli(&["wallet", "unpause", "main", "--yes"]).await.success();
    pay(&rig, 1).await;
}

#[tokio::test]
async fn kms_takes_credentials_from_a_profile_and_reads_them_again_as_they_expire() {
    let node = Anvil::start().await;
    let (wallet, proxy) = (node.funded_wallet().await, Proxy::start(node.url()).await);
    let (_signer, setting) = Kind::Kms.start(&wallet).await;
    let builder = server().chain(CHAIN_ID, proxy.url()).env("AWS_CONFIG_FILE", "aws.ini");
    let builder = builder.config(&format!("chains.local.confirmations = 1\nwallets.main.{setting}"));
    let rig = Rig { server: builder.prepare().await, proxy, node, wallet };
    let folder = rig.server.folder();
    let without = rig.server.cli(&["check"]).await;
    assert!(without.code == Some(1) && without.stdout.contains("credential chain"), "{without:?}");

    let issue = |secret: &str, lifetime: u64| {
        let expiry = humantime::format_rfc3339_seconds(SystemTime::now() + Duration::from_secs(lifetime));
        let credentials = json!({
            "Version": 1, "AccessKeyId": AWS_ACCESS_KEY_ID, "SecretAccessKey": secret,
            "SessionToken": AWS_SESSION_TOKEN, "Expiration": expiry.to_string(),
        });
        std::fs::write(folder.join("credentials.json"), credentials.to_string()).unwrap();
    };
    std::fs::write(folder.join("aws.ini"), "[default]\ncredential_process = cat credentials.json\n").unwrap();
    issue("no-longer-honoured", 30);
    rig.server.restart().await;
    let id = rig.pay(0).await;
    rig.server.wait_for(&id, |status| status["waitingFor"].to_string().contains("signer")).await;
    issue(AWS_SECRET_ACCESS_KEY, 3_600);
    pay(&rig, 0).await;

    // These are good for an hour, so their source is not asked again.
    std::fs::remove_file(folder.join("credentials.json")).unwrap();
    pay(&rig, 1).await;
    assert!(!rig.server.logs().contains(AWS_SECRET_ACCESS_KEY));
}
