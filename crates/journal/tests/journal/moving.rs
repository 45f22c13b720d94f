//! From a file to PostgreSQL.

use alloy_primitives::B256;
use sendonce_core::decision::{Command, Order};
use sendonce_journal::{Admitted, JournalError, KeyChange, Result};

use crate::audit::mixed;
use crate::fixture::{Database, Writer, compared};
use crate::records::*;
use crate::tripwire::{COMMIT, Trip, Tripwire};

async fn move_to(file: &Database, url: &str) -> Result<()> {
    file.read_only().await?.move_to(url).await
}

async fn served_file() -> Database {
    let file = Database::sqlite();
    let journal = file.open().await;
    mixed(&journal).await;
    journal.close().await;
    file
}

#[tokio::test]
async fn a_moved_journal_carries_on_and_its_file_is_retired() {
    let (file, server) = (Database::sqlite(), Database::postgres().await);
    let journal = file.open().await;
    let mut writer = mixed(&journal).await;
    // More entries than a page.
    let paid = writer.pay_many(2..202).await;
    journal
        .add_credential(&credential("agent"), B256::repeat_byte(1), &key_event("agent", KeyChange::Created, NOW))
        .await
        .unwrap();
    journal.commit(&mut writer.lease, &compared(), &[delivery("a")]).await.unwrap();
    let pause = Command { seen: None, order: Order::Pause, by: operator() };
    let command = journal.submit(&lane("main"), &pause).await.unwrap();
    let before = journal.recover(&writer.lease, None).await.unwrap();
    let activity = journal.activity(ORG, 0, 0).await;
    assert!(matches!(move_to(&file, &server.url).await, Err(JournalError::Locked(_))));
    journal.move_to(&server.url).await.unwrap();
    assert_eq!(file.try_open().await.unwrap_err(), JournalError::Retired);

    let moved = server.open().await;
    assert_eq!(moved.activity(ORG, 0, 0).await, activity);
    assert_eq!(moved.admit(admission(intent("new"))).await, Ok(Admitted::NotCompared));
    let mut writer = Writer::start(&moved).await;
    let after = moved.recover(&writer.lease, None).await.unwrap();
    assert_eq!((after.entries, after.cursor, after.suspect), (before.entries, before.cursor, None));
    assert_eq!(moved.find_key(ORG, paid[7].key.as_ref().unwrap()).await, Ok(Some(paid[7].id)));
    assert_eq!((moved.credentials().await.unwrap().len(), moved.pending_deliveries("ledger").await), (1, Ok(1)));
    assert!(moved.submit(&lane("other"), &pause).await.unwrap() > command);
    writer.pay("new", 202).await;
    assert_eq!(moved.verify().await, Ok(vec![]));
    let again = move_to(&file, &server.server().new_database().await).await.unwrap_err();
    assert!(again.to_string().contains("already"), "{again}");
}

#[tokio::test]
async fn a_move_that_is_cut_short_never_leaves_two_journals_and_can_be_finished() {
    for (at, trip, retired, arrived) in [
        ("INSERT INTO slots", Trip::LoseRequest, false, false),
        (COMMIT, Trip::LoseRequest, true, false),
        (COMMIT, Trip::LoseAnswer, true, true),
    ] {
        let (file, server) = (served_file().await, Database::postgres().await);
        let wire = Tripwire::to(server.server().address()).await;
        wire.arm(at, trip);
        assert!(move_to(&file, &wire.url()).await.unwrap_err().is_unavailable());
        match file.try_open().await {
            Ok(journal) if !retired => journal.close().await,
            other => assert!(retired && matches!(other, Err(JournalError::Retired)), "{other:?}"),
        }
        assert_eq!(server.read_only().await.is_ok(), arrived);
        if retired {
            assert!(move_to(&file, &server.server().new_database().await).await.is_err());
        }
        move_to(&file, &server.url).await.unwrap();
        assert_eq!(server.open().await.scan(None, 99).await.unwrap().records.len(), 6);
    }
}

#[tokio::test]
async fn a_used_database_or_a_damaged_file_moves_nothing() {
    let (file, server) = (served_file().await, Database::postgres().await);
    let empty = server.server().new_database().await;
    server.open().await;
    assert!(move_to(&file, &server.url).await.unwrap_err().to_string().contains("already holds a journal"));
    file.sql("UPDATE executions SET state = 0").await.unwrap();
    assert!(matches!(move_to(&file, &empty).await, Err(JournalError::Damaged(_))));
    let journal = file.open().await;
    journal.rebuild().await.unwrap();
    journal.move_to(&empty).await.unwrap();
}
