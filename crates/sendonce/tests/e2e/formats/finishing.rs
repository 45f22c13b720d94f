//! The stored journal's unfinished work, on the chains that it was begun on.

use sendonce_testkit::{U256, eventually};
use serde_json::json;

use super::world::World;
use super::*;
use crate::permissions::{assert_refused_by, decide, resolve};
use crate::rig::{AMOUNT, TRANSFER, exported};

/// Mines until every execution is as wanted.
async fn mine_until(world: &World, server: &Server, what: &str, wanted: impl Fn(&Value) -> bool) {
    eventually(what, async || {
        world.mine().await;
        list(&server.get("/api/execute?limit=100").await.expect_status(200)["executions"]).iter().all(&wanted)
    })
    .await;
}

async fn wallet(server: &Server, name: &str) -> Value {
    let wallets = server.get("/api/wallets").await.expect_status(200);
    list(&wallets["wallets"]).iter().find(|wallet| wallet["name"] == name).unwrap().clone()
}

/// Does what an operator would: records what became of each uncertain payment, and retries those that were not made.
async fn settle_uncertain_work(server: &Server) {
    for work in list(&RECORDED["work"]).iter().filter(|work| recorded_status(&work["id"])["state"] == "uncertain") {
        let id = text(&work["id"]);
        let outcome = work["resolveAs"].as_str().unwrap_or("not_executed");
        assert_eq!(server.status(id).await["state"], "uncertain", "only an operator may settle {}", work["key"]);
        resolve(server, id, outcome).await.expect_status(200);
        if outcome == "not_executed" {
            decide(server, id, "retry").await.expect_status(202);
        }
    }
}

/// The wallet made this payment outside the journal, so a client that asks for it again must not be paid again.
async fn repeat_lost_payment(world: &World, server: &Server, name: &str) {
    let recipient = text(&RECORDED["lostPayments"][name]);
    assert_eq!(wallet(server, name).await["paused"], true);
    server.cli(&["wallet", "unpause", name, "--yes"]).await.success();
    let request = json!({ "network": "local", "wallet": name, "recipientAddress": recipient, "amount": AMOUNT });
    let id = server.write_until_accepted(TRANSFER, &format!("{name}-lost"), &request).await;
    assert_eq!(server.wait_for_state(&id, "uncertain").await["reason"], "possibly_paid_before");
    resolve(server, &id, "executed").await.expect_status(200);
    world.mine().await;
    assert_eq!(world.balance("coin", recipient).await, sendonce_testkit::ether(AMOUNT));
}

#[tokio::test]
async fn all_unfinished_work_is_finished_and_nobody_is_paid_twice() {
    let world = World::replay().await;
    let server = install(&world.urls(), Database::UnderTest).await;
    server.restart().await;

    let needs_no_more_blocks = |status: &Value| status["final"] == true || status["state"] == "uncertain";
    mine_until(&world, &server, "all work that needs no operator", needs_no_more_blocks).await;
    settle_uncertain_work(&server).await;
    repeat_lost_payment(&world, &server, "paused").await;
    repeat_lost_payment(&world, &server, "unread").await;
    mine_until(&world, &server, "every outcome to be final", |status| status["final"] == true).await;

    for work in list(&RECORDED["work"]) {
        assert_eq!(server.status(text(&work["id"])).await["state"], work["ends"], "{}", work["key"]);
        let held = world.balance(text(&work["asset"]), text(&work["recipient"])).await;
        assert_eq!(held, U256::from(work["holdsAtEnd"].as_u64().unwrap()), "the recipient of {}", work["key"]);
    }
    for webhook in list(&RECORDED["webhooks"]) {
        eventually("a stored webhook", async || world.webhook(text(&webhook["id"])).is_some()).await;
        assert_eq!(world.webhook(text(&webhook["id"])).unwrap(), webhook["body"]);
    }

    let recipient = sendonce_testkit::recipient(0);
    let over_the_cap =
        json!({ "network": "local", "wallet": "main", "recipientAddress": recipient, "amount": "0.006" });
    let capped = server.with_credential(text(&RECORDED["secrets"]["capped"]));
    assert_refused_by(capped.write(TRANSFER, "over-the-cap", &over_the_cap).await, "transaction_cap");

    // The audit also compares the totals that the release stored for caps with what this build makes of the records.
    for name in ["paused", "shared", "btc-shared"] {
        server.cli(&["wallet", "unpause", name, "--dismiss-all", "--yes"]).await.success();
    }
    server.cli(&["audit"]).await.success();
}

#[tokio::test]
async fn before_the_upgrade_an_audit_and_a_backup_change_nothing_and_the_backup_can_be_restored() {
    let world = World::replay().await;
    let server = install(&world.urls(), Database::Sqlite).await;
    let report: Value = serde_json::from_str(&server.cli(&["audit", "--json"]).await.stdout).unwrap();
    assert_shows(&report, &RECORDED["audit"], "the audit");
    server.cli(&["backup", "backup.db"]).await.success();
    let journal = server.folder().join("journal.db");
    assert!(fs::read(&journal).unwrap() == fs::read(stored("journal.db")).unwrap(), "the journal was changed");

    server.delete_journal().await;
    fs::rename(server.folder().join("backup.db"), journal).unwrap();
    server.restart().await;
    let unsent = |work: &&Value| recorded_status(&work["id"])["state"] == "decided_unsent";
    for work in list(&RECORDED["work"]).iter().filter(unsent) {
        assert_eq!(server.wait_for_state(text(&work["id"]), "uncertain").await["reason"], "journal_behind_chain");
    }
    assert_eq!(wallet(&server, "main").await["paused"], true);
    assert_eq!(exported(&server).await.len(), list(&RECORDED["executions"]).len());
}
