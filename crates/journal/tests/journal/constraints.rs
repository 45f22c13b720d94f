//! What the database itself refuses.

use sendonce_core::{Commit, ExecutionFact, Fact};
use sendonce_journal::{FORMAT, JournalError};

use crate::fixture::{Database, LATER, LONG, Writer, entries};
use crate::records::*;

on_both!(
    records_cannot_be_changed_or_removed,
    a_commit_that_would_move_an_intent_or_reuse_a_slot_writes_nothing,
    direct_inserts_cannot_reuse_a_key_or_join_a_slot,
    a_newer_format_is_refused_by_its_number,
    a_reader_cannot_write_or_create,
);

async fn records_cannot_be_changed_or_removed(database: &Database) {
    let journal = database.open().await;
    Writer::start(&journal).await.pay("first", 0).await;
    for table in ["intents", "entries", "bindings", "slots"] {
        let mut attempts = vec![format!("UPDATE {table} SET lane = 9"), format!("DELETE FROM {table}")];
        attempts.extend(database.is_postgres().then(|| format!("TRUNCATE {table}")));
        for sql in attempts {
            assert!(database.sql(&sql).await.unwrap_err().to_string().contains("append-only"), "{sql}");
        }
    }
    assert_eq!(journal.verify().await, Ok(vec![]));
}

async fn a_commit_that_would_move_an_intent_or_reuse_a_slot_writes_nothing(database: &Database) {
    let journal = database.open().await;
    let mut writer = Writer::start(&journal).await;
    let (taken, free, closed) = (writer.admit("taken").await, writer.admit("free").await, writer.admit("closed").await);
    let foreign = Writer::start_on(&journal, "other").await.admit_all(vec![intent_of("other", "foreign")]).await;
    writer.write([bound_to_coins(0, &[&taken], &[1, 2]), abandoned(&closed)]).await;
    journal.close_execution(closed.id, operator(), LATER).await.unwrap().unwrap();

    let retried = ExecutionFact::Retried { retried_as: free.id, by: operator() };
    for (what, facts) in [
        ("a second slot", vec![bound(1, &[&taken])]),
        ("two slots at once", vec![bound(1, &[&free]), bound(2, &[&free])]),
        ("joining a slot", vec![bound(0, &[&free])]),
        ("a slot bound again with nothing", vec![bound(0, &[])]),
        ("a slot bound twice at once", vec![bound(1, &[&free]), bound(1, &[])]),
        ("a pinned outpoint", vec![bound_to_coins(1, &[&free], &[1, 3])]),
        ("an unknown intent", vec![bound(1, &[&intent("unknown")])]),
        ("another lane's intent", vec![bound(1, &[&foreign[0]])]),
        ("a retry after a close", vec![Fact::Execution(closed.id, retried)]),
    ] {
        let mut lease = journal.acquire(&lane("main"), "a", LONG).await.unwrap().unwrap();
        let commit = Commit { entries: entries(facts), ..Commit::default() };
        let outcome = journal.commit(&mut lease, &commit, &[delivery(what)]).await;
        assert!(matches!(outcome, Err(JournalError::Refused(_))), "{what}: {outcome:?}");
        assert_eq!(journal.commit(&mut lease, &Commit::default(), &[]).await, Err(JournalError::Fenced));
    }
    assert_eq!(journal.known_positions(&lane("main"), 0, 10).await, Ok(vec![0]));
    assert_eq!(journal.pending_deliveries("ledger").await, Ok(0));
    assert_eq!(journal.verify().await, Ok(vec![]));
}

async fn direct_inserts_cannot_reuse_a_key_or_join_a_slot(database: &Database) {
    let journal = database.open().await;
    Writer::start(&journal).await.pay("first", 0).await;
    let same_key = "INSERT INTO intents (lane, number, org, wallet, recipient, checksum, id, key, body)
        SELECT lane, 2, org, wallet, recipient, checksum, key, key, body FROM intents";
    let refusal = database.sql(same_key).await.unwrap_err();
    assert!(refusal.as_database_error().unwrap().is_unique_violation(), "{refusal}");
    let join = "INSERT INTO bindings SELECT seq + 1, lane, slot FROM bindings";
    assert!(database.sql(join).await.unwrap_err().to_string().contains("frozen"));
}

async fn a_newer_format_is_refused_by_its_number(database: &Database) {
    database.open().await.close().await;
    database.sql("UPDATE sendonce SET format = 41").await.unwrap();
    for refusal in [database.try_open().await.unwrap_err(), database.read_only().await.unwrap_err()] {
        assert_eq!(refusal, JournalError::Newer { found: 41 });
        assert!(refusal.to_string().contains(&format!("format 41, and this release reads up to format {FORMAT}")));
    }
}

async fn a_reader_cannot_write_or_create(database: &Database) {
    assert!(database.read_only().await.is_err());
    assert!(!database.file().exists());
    let journal = database.open().await;
    let first = Writer::start(&journal).await.admit("first").await;
    let reader = database.read_only().await.unwrap();
    assert_eq!(reader.find_key(ORG, "first").await, Ok(Some(first.id)));
    assert!(matches!(reader.admit(admission(intent("second"))).await, Err(JournalError::Invalid(_))));
}
