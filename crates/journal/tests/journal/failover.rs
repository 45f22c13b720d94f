//! Restarts, restores and promoted standbys, all real.

use sendonce_journal::{Admitted, Journal, Mark};
use sendonce_testkit::{Postgres, eventually};

use crate::fixture::{Database, LONG, Writer, compared, open};
use crate::records::*;
use crate::tripwire::Tripwire;

async fn suspicion(journal: &Journal, last: Option<Mark>) -> Option<String> {
    let lease = journal.acquire(&lane("main"), "a", LONG).await.unwrap().unwrap();
    journal.recover(&lease, last).await.unwrap().suspect
}

#[tokio::test]
async fn a_restart_makes_lanes_compare_again_without_suspicion() {
    let database = Database::postgres().await;
    let journal = database.open().await;
    let mut writer = Writer::start(&journal).await;
    writer.pay("first", 0).await;
    database.server().restart().await;
    assert_eq!(journal.admit(admission(intent("second"))).await, Ok(Admitted::NotCompared));
    assert!(journal.commit(&mut writer.lease, &compared(), &[]).await.unwrap_err().is_fenced());
    assert_eq!(suspicion(&journal, Some(writer.lease.mark())).await, None);
}

#[tokio::test]
async fn a_promoted_synchronous_standby_loses_nothing_and_is_not_suspect() {
    let primary = Postgres::start().await;
    let wire = Tripwire::to(primary.address()).await;
    let journal = open(&wire.url()).await;
    let standby = primary.standby(true).await;
    let mut writer = Writer::start(&journal).await;
    let last = writer.pay("last", 0).await;
    primary.crash().await;
    wire.point_at(standby.address());
    assert!(journal.ping().await.unwrap_err().to_string().contains("standby"));
    assert!(journal.admit(admission(intent("early"))).await.unwrap_err().is_unavailable());

    standby.promote().await;
    assert_eq!(journal.record(ORG, last.id).await.unwrap().unwrap().entries.len(), 6);
    assert_eq!(suspicion(&journal, Some(writer.lease.mark())).await, None);
}

#[tokio::test]
async fn a_promoted_lagging_standby_is_suspect_to_every_instance() {
    let primary = Postgres::start().await;
    let wire = Tripwire::to(primary.address()).await;
    let journal = open(&wire.url()).await;
    let mut writer = Writer::start(&journal).await;
    let standby = primary.standby(false).await;
    standby.cut_off_replication().await;
    // Only an admission is lost, so the lane's own count gives nothing away.
    writer.admit("lost").await;
    primary.crash().await;
    standby.promote().await;
    wire.point_at(standby.address());

    assert_eq!(journal.admit(admission(intent("lost"))).await, Ok(Admitted::NotCompared));
    assert!(journal.commit(&mut writer.lease, &compared(), &[]).await.unwrap_err().is_fenced());
    let newcomer = open(&standby.url("postgres")).await;
    assert!(suspicion(&newcomer, None).await.unwrap().contains("failed over"));
}

#[tokio::test]
async fn files_that_were_put_back_are_suspect_to_an_instance_that_saw_more() {
    let database = Database::postgres().await;
    let journal = database.open().await;
    let mut writer = Writer::start(&journal).await;
    let backup = database.server().backup().await;
    writer.pay("lost", 0).await;
    database.server().restore(&backup).await;

    // Another run gets further than the lost one did.
    let mut rival = Writer::start(&database.open().await).await;
    for slot in 1..4 {
        rival.pay(&slot.to_string(), slot).await;
    }
    assert!(suspicion(&journal, Some(writer.lease.mark())).await.unwrap().contains("lost commits"));
    assert!(suspicion(&journal, None).await.is_some());
}

#[tokio::test]
async fn a_journal_that_turns_up_in_another_cluster_is_suspect() {
    let database = Database::postgres().await;
    let journal = database.open().await;
    Writer::start(&journal).await;
    journal.close().await;
    database.sql("UPDATE sendonce SET cluster = '7000000000000000000/16400'").await.unwrap();
    assert!(suspicion(&database.open().await, None).await.unwrap().contains("dump"));
}

#[tokio::test]
async fn a_commit_whose_wait_for_its_standby_is_cancelled_is_not_acknowledged() {
    let database = Database::postgres().await;
    let (primary, journal) = (database.server(), database.open().await);
    let standby = primary.standby(true).await;
    Writer::start(&journal).await;
    standby.stop().await;

    let cancel = "SELECT pg_cancel_backend(pid) FROM pg_stat_activity WHERE wait_event = 'SyncRep'";
    let cancelling = eventually("the admission to fail", || async { primary.admin(cancel).await == "never" });
    tokio::select! {
        outcome = journal.admit(admission(intent("first"))) => assert!(outcome.unwrap_err().is_unavailable()),
        () = cancelling => panic!("cancelling does not end"),
    }
}
