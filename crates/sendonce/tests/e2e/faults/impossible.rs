//! A journal whose entries cannot be true stops its wallet, and no other.

use sendonce_sandbox::{ETHER, Mining, Options, Sandbox};
use sendonce_testkit::{ADMIN_KEY, U256, Wallet, ether, eventually, recipient};
use serde_json::json;
use sqlx::{Connection, SqliteConnection};

use crate::console::Visitor;
use crate::rig::{AMOUNT, TRANSFER, key, server, with};
use crate::webhooks::{Receiver, hooked};

/// The first entry of a slot is the one that binds it.
const BIND_AGAIN: &str = "INSERT INTO entries (lane, number, at, kind, checksum, slot, execution, body)
    SELECT lane, number + 100, at, kind, checksum, slot, execution, body FROM entries
    WHERE slot = 0 ORDER BY seq LIMIT 1";
const LOSE_THE_BINDING: &str =
    "DROP TRIGGER no_delete_entries; DELETE FROM entries WHERE seq = (SELECT min(seq) FROM entries WHERE slot = 0)";

async fn assert_it_stops_only_its_wallet(damage: &'static str, error: &str) {
    let chain = Sandbox::start(Options { mining: Mining::Manual, ..Options::default() }).unwrap();
    let (damaged, sound, receiver) = (Wallet::random(), Wallet::random(), Receiver::start().await);
    chain.fund(damaged.address, ETHER);
    chain.fund(sound.address, ETHER);
    let builder = server().chain(chain.chain_id(), &chain.url()).wallet("damaged", &damaged).wallet("sound", &sound);
    let server = hooked(builder, "hook", &receiver.url, "").sqlite().start().await;
    let payment = |wallet, index| with(&server.transfer_body(recipient(index), AMOUNT), json!({ "wallet": wallet }));
    let id = server.write_until_accepted(TRANSFER, &key(0), &payment("damaged", 0)).await;
    server.wait_for_state(&id, "sent_unmined").await;
    server.terminate().await;
    // A lane that ran would now offer its transaction again.
    chain.evict_all();
    chain.set_mining(Mining::Instant);
    let sends_before = chain.sends();
    let url = format!("sqlite://{}", server.folder().join("journal.db").display());
    sqlx::raw_sql(damage).execute(&mut SqliteConnection::connect(&url).await.unwrap()).await.unwrap();
    server.restart().await;

    let stopped = receiver.expect("wallet.stopped", "damaged").await;
    assert!(stopped["detail"].as_str().unwrap().contains(error), "{stopped}");
    let is_logged = |line: &str| ["lane stopped", "damaged", error].iter().all(|words| line.contains(words));
    eventually("the log line", async || server.logs().lines().any(is_logged)).await;
    let list = server.cli(&["wallet", "list"]).await.success().stdout;
    let row = |name| list.lines().find(|line| line.starts_with(name)).unwrap();
    assert!(row("damaged").contains("stopped") && row("sound").contains("active"), "{list}");
    assert!(list.contains(error) && list.contains("sendonce audit"), "{list}");
    let page = Visitor::signed_in_at(&server, ADMIN_KEY).await.get("/").await.text;
    assert!(["Needs attention", "Stopped", error].iter().all(|words| page.contains(words)), "{page}");
    let metrics = server.get("/metrics").await.text;
    for (wallet, value) in [("damaged", 1), ("sound", 0)] {
        let series = format!(r#"sendonce_wallet_stopped{{wallet="{wallet}",chain="local"}} {value}"#);
        assert!(metrics.contains(&series), "{metrics}");
    }

    let (refused_key, refused_payment) = (key(1), payment("damaged", 1));
    let refused = server.write(TRANSFER, &refused_key, &refused_payment).await.expect_status(503);
    assert_eq!(refused["code"], "wallet_stopped");
    let other = server.write_until_accepted(TRANSFER, &key(2), &payment("sound", 2)).await;
    server.wait_for_state(&other, "confirmed").await;
    assert_eq!([0, 1, 2].map(|index| chain.balance(recipient(index))), [U256::ZERO, U256::ZERO, ether(AMOUNT)]);
    let sends = chain.sends();
    assert!(sends.len() == 2 && sends_before.iter().all(|(hash, count)| sends[hash] == *count), "{sends:?}");
}

#[tokio::test]
async fn a_slot_that_is_bound_twice_stops_its_wallet() {
    assert_it_stops_only_its_wallet(BIND_AGAIN, "slot 0 is bound a second time").await;
}

#[tokio::test]
async fn an_entry_for_a_missing_slot_stops_its_wallet() {
    assert_it_stops_only_its_wallet(LOSE_THE_BINDING, "slot 0, which is not bound").await;
}
