//! Several instances on one PostgreSQL server, and the connections between them.

use std::path::Path;
use std::time::Duration;

use futures_util::future::join_all;
use sendonce_core::{Commit, Intent};
use sendonce_journal::{Admitted, Journal, KeyChange, Signal};
use sendonce_testkit::{Postgres, eventually};

use crate::fixture::{Database, LATER, LONG, Writer, compared, entries, hear, open};
use crate::records::*;
use crate::tripwire::{COMMIT, Trip, Tripwire};

#[tokio::test]
async fn instances_that_start_together_migrate_once_and_one_gets_the_lane() {
    let database = Database::postgres().await;
    let instances = join_all([(); 6].map(|()| database.open())).await;
    let acquire = async |(n, journal): (usize, &Journal)| journal.acquire(&lane("main"), &n.to_string(), LONG).await;
    let leases = join_all(instances.iter().enumerate().map(acquire)).await;
    let winners: Vec<usize> = (0..6).filter(|n| leases[*n].as_ref().unwrap().is_some()).collect();
    assert_eq!(winners.len(), 1);

    let journal = &instances[0];
    assert!(journal.acquire(&lane("main"), "late", LONG).await.unwrap().is_none());
    journal.renew(&winners[0].to_string(), Duration::ZERO).await.unwrap();
    assert_eq!(journal.placement().await.unwrap()[0].holder, None);
    assert!(journal.acquire(&lane("main"), "late", LONG).await.unwrap().is_some());
}

#[tokio::test]
async fn a_commit_whose_answer_is_lost_is_looked_up() {
    let database = Database::postgres().await;
    let wire = Tripwire::to(database.server().address()).await;
    let journal = open(&wire.url()).await;
    let mut writer = Writer::start(&journal).await;
    for (slot, trip) in [(0, Trip::LoseAnswer), (1, Trip::LoseRequest)] {
        wire.arm(COMMIT, trip);
        let keyless = Intent { key: None, ..intent("keyless") };
        let admitted = writer.admit_all(vec![intent(&slot.to_string()), keyless]).await;
        assert!(wire.has_tripped());

        wire.arm(COMMIT, trip);
        writer.write([paid(slot, &[&admitted[0]]), vec![abandoned(&admitted[1])]].concat()).await;
        assert!(wire.has_tripped());
        assert_eq!(journal.record(ORG, admitted[0].id).await.unwrap().unwrap().entries.len(), 6);

        wire.arm(COMMIT, trip);
        assert_eq!(journal.admit(retry_of(&admitted[1])).await, Ok(Admitted::New));
        assert!(wire.has_tripped());
    }
    assert_eq!(journal.scan(None, 99).await.unwrap().records.len(), 6);
    assert_eq!(journal.pending_deliveries("ledger").await, Ok(2));
    assert_eq!(journal.verify().await, Ok(vec![]));
}

#[tokio::test]
async fn an_instance_that_freezes_in_a_transaction_loses_its_locks_and_its_lane() {
    let database = Database::postgres().await;
    let wire = Tripwire::to(database.server().address()).await;
    let (frozen, other) = (open(&wire.url()).await, database.open().await);
    let mut writer = Writer::start(&frozen).await;
    let intent = writer.admit("first").await;
    frozen.renew("a", Duration::ZERO).await.unwrap();

    wire.arm(COMMIT, Trip::Freeze);
    let commit = Commit { entries: entries([bound(0, &[&intent])]), ..Commit::default() };
    let mut stalled = std::pin::pin!(frozen.commit(&mut writer.lease, &commit, &[]));
    tokio::select! {
        outcome = &mut stalled => panic!("{outcome:?}"),
        () = eventually("the freeze", || async { wire.has_tripped() }) => {}
    }
    let taken = || async { matches!(other.acquire(&lane("main"), "b", LONG).await, Ok(Some(_))) };
    eventually("the lane to be taken over", taken).await;
    let outcome = stalled.await;
    // On a starved machine the stalled instance may get its second try in first.
    let entries = other.record(ORG, intent.id).await.unwrap().unwrap().entries;
    assert_eq!(entries.len(), usize::from(outcome.is_ok()), "{outcome:?}");
}

#[tokio::test]
async fn signals_reach_other_instances_also_after_a_restart() {
    let database = Database::postgres().await;
    let journal = database.open().await;
    let listener = database.open().await;
    let mut signals = listener.signals();
    database.server().restart().await;
    let listening =
        "SELECT count(*) FROM pg_stat_activity WHERE query LIKE 'LISTEN%' AND state = 'idle' OR query = 'SELECT 1'";
    eventually("both to listen", || async { database.server().admin(listening).await == "2" }).await;
    hear(&mut signals, Signal::Missed).await;

    let mut writer = Writer::start(&journal).await;
    writer.pay("first", 0).await;
    journal.revoke_credential(&key_event("unknown", KeyChange::Revoked, LATER)).await.unwrap();
    journal.commit(&mut writer.lease, &compared(), &[delivery("a")]).await.unwrap();
    let main = lane("main");
    for signal in [Signal::Leases, Signal::Inbox(main.clone()), Signal::Committed(main), Signal::Credentials] {
        hear(&mut signals, signal).await;
    }
    hear(&mut signals, Signal::Deliveries).await;
}

#[tokio::test]
async fn a_server_that_is_down_at_the_start_is_set_up_at_the_first_contact() {
    let database = Database::postgres().await;
    database.server().stop().await;
    let journal = open(&database.url.replace("postgres@", "postgres:hunter2@")).await;
    let failure = journal.admit(admission(intent("first"))).await.unwrap_err();
    assert!(failure.is_unavailable() && !format!("{failure:?} {journal:?}").contains("hunter2"));
    assert!(journal.ping().await.unwrap_err().is_unavailable());
    database.server().start_again().await;
    Writer::start(&journal).await.admit("first").await;
}

#[tokio::test]
async fn commits_are_durable_whatever_the_default_is() {
    let database = Database::postgres().await;
    let careless = "ALTER DATABASE postgres SET synchronous_commit = off;
        ALTER DATABASE postgres SET default_transaction_isolation = serializable";
    database.sql(careless).await.unwrap();
    let journal = database.open().await;
    database.sql("ALTER TABLE intents ADD CHECK (current_setting('synchronous_commit') = 'on')").await.unwrap();
    let first = Writer::start(&journal).await.admit("first").await;
    database.server().crash().await;
    database.server().start_again().await;
    assert_eq!(journal.find_key(ORG, "first").await, Ok(Some(first.id)));
}

#[tokio::test]
async fn tls_is_verified_when_asked() {
    let database = Database::on(Postgres::start_with_tls().await);
    let verified = format!("{}?sslmode=verify-full", database.url);
    let stranger = Journal::open_read_only(&verified, Path::new("/")).await.unwrap_err();
    assert!(stranger.to_string().contains("certificate"), "{stranger}");
    let journal = open(&format!("{verified}&sslrootcert={}", database.server().certificate().display())).await;
    Writer::start(&journal).await.admit("first").await;
}
