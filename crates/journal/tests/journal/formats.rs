//! Upgrading the format, and what that does to instances of another release that are still running.

use std::fs;
use std::path::PathBuf;

use sendonce_core::{LaneId, U256, tally};
use sendonce_journal::{FORMAT, Journal, JournalError};
use sendonce_testkit::{Postgres, eventually, tools};
use sqlx::{Connection, PgConnection};

use crate::fixture::{Database, LONG, Writer, compared};
use crate::records::*;

on_both!(
    a_reader_takes_format_1_as_it_is_and_a_server_keeps_its_records_and_totals,
    a_running_instance_writes_nothing_once_the_format_has_risen,
);

/// How the release that wrote format 1 begins each write on PostgreSQL: admissions, commits, leases and all others.
const FORMAT_1_BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED; UPDATE sendonce SET synchronous = 1 - synchronous
    WHERE synchronous <> (current_setting('synchronous_standby_names') <> '')::int";
/// How that release takes its lanes, and renews its hold on them.
const FORMAT_1_LEASE: &str = "UPDATE lanes SET holder = 'old', epoch = epoch + 1;
    INSERT INTO instances (holder, expires) VALUES ('old', 9000000000000)
        ON CONFLICT (holder) DO UPDATE SET expires = excluded.expires";

fn stored(name: &str) -> PathBuf {
    tools::checkout().join("testdata/format_1").join(name)
}

pub async fn load_format_1(database: &Database) {
    if database.is_postgres() {
        database.sql(&fs::read_to_string(stored("journal.sql")).unwrap()).await.unwrap();
        // Otherwise it would count as a restore, which voids the leases by itself.
        let this_server = "UPDATE sendonce SET timeline = left(pg_walfile_name(pg_current_wal_lsn()), 8),
            cluster = (SELECT system_identifier FROM pg_control_system()) || '/' || 'entries'::regclass::oid,
            started = extract(epoch FROM pg_postmaster_start_time())::text";
        database.sql(this_server).await.unwrap();
    } else {
        fs::copy(stored("journal.db"), database.file()).unwrap();
    }
}

/// The usage is older than a day, so no reply of the server shows it any more.
async fn assert_cap_usage(journal: &Journal) {
    let credentials = journal.credentials().await.unwrap();
    let (_, capped) = credentials.iter().find(|(_, credential)| credential.name == "capped").unwrap();
    let mut used = Vec::new();
    for cap in &capped.policy.daily_caps {
        used.push(journal.total(&tally::spent(&capped.id, &cap.chain, &cap.asset), 0).await.unwrap());
    }
    // 0.001 each of the coin, the token and bitcoin.
    assert_eq!(used, [1_000_000_000_000_000_u64, 1_000, 100_000].map(U256::from));
}

async fn a_reader_takes_format_1_as_it_is_and_a_server_keeps_its_records_and_totals(database: &Database) {
    load_format_1(database).await;
    let reader = database.read_only().await.unwrap();
    assert_eq!(reader.verify().await, Ok(vec![]));
    assert_cap_usage(&reader).await;
    let before = reader.scan(None, 100).await.unwrap().records;
    reader.close().await;
    database.sql("SELECT synchronous FROM sendonce").await.expect("a reader does not migrate");

    let journal = database.open().await;
    let after = journal.scan(None, 100).await.unwrap().records;
    assert!(before.iter().map(|record| &record.entries).eq(after.iter().map(|record| &record.entries)));
    assert_cap_usage(&journal).await;
    Writer::start(&journal).await.pay("in the new format", 0).await;
    journal.rebuild().await.unwrap();
    assert_cap_usage(&journal).await;
    assert_eq!(journal.verify().await, Ok(vec![]));
}

#[tokio::test]
async fn a_migration_waits_for_a_write_of_format_1_and_then_allows_no_other() {
    let database = Database::postgres().await;
    load_format_1(&database).await;
    let mut old = PgConnection::connect(&database.url).await.unwrap();
    sqlx::raw_sql(FORMAT_1_BEGIN).execute(&mut old).await.unwrap();

    let finish_the_write = async {
        let waiting = "SELECT count(*) FROM pg_locks WHERE NOT granted";
        eventually("the migration to wait", async || Postgres::sql(&database.url, waiting).await == "1").await;
        sqlx::raw_sql(FORMAT_1_LEASE).execute(&mut old).await.unwrap();
        sqlx::raw_sql("COMMIT").execute(&mut old).await.unwrap();
    };
    let (journal, ()) = tokio::join!(database.open(), finish_the_write);

    let refusal = sqlx::raw_sql(FORMAT_1_BEGIN).execute(&mut old).await.unwrap_err();
    assert!(refusal.to_string().contains(r#"column "synchronous" does not exist"#), "{refusal}");
    let lanes: Vec<LaneId> = journal.lanes().await.unwrap().into_iter().map(|(lane, _)| lane).collect();
    assert_eq!(lanes.len(), 8);
    for lane in lanes {
        assert!(journal.acquire(&lane, "new", LONG).await.unwrap().is_some(), "the old instance still holds {lane}");
    }
}

async fn a_running_instance_writes_nothing_once_the_format_has_risen(database: &Database) {
    let journal = database.open().await;
    let mut writer = Writer::start(&journal).await;
    let newer = JournalError::Newer { found: FORMAT + 1 };
    // A refusal closes its connection, and a new one checks the format too. Each write here gets one that is in use.
    let raise = async || {
        database.sql(&format!("UPDATE sendonce SET format = {FORMAT}")).await.unwrap();
        journal.announce("a", &[]).await.unwrap();
        database.sql("UPDATE sendonce SET format = format + 1").await.unwrap();
    };
    raise().await;
    assert_eq!(journal.admit(admission(intent("late"))).await.unwrap_err(), newer);
    raise().await;
    assert_eq!(journal.commit(&mut writer.lease, &compared(), &[]).await.unwrap_err(), newer);
    raise().await;
    assert_eq!(journal.acquire(&lane("main"), "a", LONG).await.unwrap_err(), newer);
    raise().await;
    assert_eq!(journal.check_health().await.unwrap_err(), newer);
    if database.is_postgres() {
        assert_eq!(journal.renew("a", LONG).await.unwrap_err(), newer);
    }
}

#[tokio::test]
async fn a_move_that_fails_leaves_the_file_in_its_old_format() {
    let (file, server) = (Database::sqlite(), Database::postgres().await);
    load_format_1(&file).await;
    server.open().await;
    let refusal = file.read_only().await.unwrap().move_to(&server.url).await.unwrap_err();
    assert!(refusal.to_string().contains("already holds a journal"), "{refusal}");
    assert!(fs::read(file.file()).unwrap() == fs::read(stored("journal.db")).unwrap());
}
