//! Finding and mending differences.

use sendonce_core::{ExecutionFact, Fact};
use sendonce_journal::{Journal, JournalError};

use crate::fixture::{Database, Writer};
use crate::records::*;

on_both!(
    a_wrong_look_up_is_found_and_rebuilt,
    an_altered_or_missing_record_is_found_and_not_rebuilt_from,
    a_live_journal_raises_no_false_alarm,
);

/// A payment, a batch in flight, a guarded call, a failure and an intent that waits.
pub async fn mixed(journal: &Journal) -> Writer {
    let mut writer = Writer::start(journal).await;
    writer.pay("paid", 0).await;
    let all = writer.admit_all(["one", "two", "guarded", "dropped", "waits"].map(intent).into()).await;
    let guard = Fact::Execution(all[2].id, ExecutionFact::GuardSeen { tx: hash(99), block: block() });
    writer.write([bound_to_coins(1, &[&all[0], &all[1]], &[1]), guard, abandoned(&all[3])]).await;
    writer
}

async fn a_wrong_look_up_is_found_and_rebuilt(database: &Database) {
    let journal = database.open().await;
    mixed(&journal).await;
    assert_eq!(journal.verify().await, Ok(vec![]));
    for (tampering, complaint) in [
        ("UPDATE executions SET state = 0 WHERE seq = 1", "stored state"),
        ("UPDATE executions SET open = 0 WHERE seq = 6", "stored state"),
        ("DELETE FROM executions WHERE seq = 2", "stored state"),
        ("UPDATE slots SET open = 0", "slot 1 "),
        ("INSERT INTO slots (lane, slot, open) VALUES (1, 7, 0)", "the table slots has 3 rows"),
        ("DELETE FROM hashes WHERE guard = 0", "of slot 0 is not in the hash index"),
        ("DELETE FROM hashes WHERE guard = 1", "of execution"),
        ("INSERT INTO bindings VALUES (6, 1, 5)", "the table bindings has 4 rows"),
        ("DELETE FROM tallies WHERE name LIKE 'spent/%'", "the total spent/"),
        ("UPDATE bindings SET slot = 0 WHERE seq = 2", "bound to slot 1"),
    ] {
        if tampering.starts_with("UPDATE bindings") {
            database.drop_triggers().await;
        }
        database.sql(tampering).await.unwrap();
        let found = journal.verify().await.unwrap();
        assert!(found.iter().any(|line| line.contains(complaint)), "{tampering}: {found:?}");
        journal.rebuild().await.unwrap();
        assert_eq!(journal.verify().await, Ok(vec![]), "{tampering}");
    }
    assert!(database.sql("DELETE FROM bindings").await.is_err());
}

async fn an_altered_or_missing_record_is_found_and_not_rebuilt_from(database: &Database) {
    let journal = database.open().await;
    mixed(&journal).await;
    database.drop_triggers().await;
    for (tampering, complaint) in [
        ("UPDATE intents SET body = (SELECT body FROM intents WHERE seq = 3) WHERE seq = 1", "row 1 of intents"),
        ("UPDATE intents SET key = NULL WHERE seq = 2", "row 2 of intents"),
        ("UPDATE entries SET body = (SELECT body FROM entries WHERE seq = 6) WHERE seq = 3", "row 3 of entries"),
        ("UPDATE entries SET at = at + 1 WHERE seq = 4", "row 4 of entries"),
        ("DELETE FROM entries WHERE seq = 5", "number 6 follows number 4"),
        ("DELETE FROM entries WHERE seq = 9", "has written 9 entries"),
        ("DELETE FROM intents WHERE seq = 6", "has written 6 intents"),
        ("UPDATE entries SET body = substr(body, 1, 30) WHERE seq = 2", "row 2 of entries"),
    ] {
        let complains = async || journal.verify().await.unwrap().iter().any(|line| line.contains(complaint));
        assert!(!complains().await, "{tampering}");
        database.sql(tampering).await.unwrap();
        assert!(complains().await, "{tampering}");
        assert!(matches!(journal.rebuild().await, Err(JournalError::Damaged(_))));
    }
}

async fn a_live_journal_raises_no_false_alarm(database: &Database) {
    let journal = database.open().await;
    let mut writer = Writer::start(&journal).await;
    // More than a page.
    writer.pay_many(0..600).await;
    let auditor = database.read_only().await.unwrap();
    let paying = async {
        for slot in 600.. {
            writer.pay_many(slot..slot + 1).await;
        }
    };
    tokio::select! {
        () = paying => panic!("the payments do not end"),
        found = auditor.verify() => assert_eq!(found, Ok(vec![])),
    }
}
