//! What a payment costs to store, and that work does not grow with the journal. Neither is judged by time.

use sendonce_core::State;
use sendonce_journal::{Filter, Journal, Search};
use sendonce_testkit::eventually;

use crate::fixture::{Database, Writer};
use crate::records::*;

const PAYMENTS: u64 = 2000;

#[tokio::test]
async fn a_coin_transfer_takes_two_kibibytes_of_a_file() {
    let database = Database::sqlite();
    let size = || std::fs::metadata(database.file()).unwrap().len();
    database.open().await.close().await;
    let (empty, journal) = (size(), database.open().await);
    let mut writer = Writer::start(&journal).await;
    for start in (0..PAYMENTS).step_by(500) {
        writer.pay_many(start..start + 500).await;
    }
    journal.close().await;
    let each = (size() - empty) / PAYMENTS;
    assert!(each <= 2048, "{each} bytes");
}

/// One payment, and every way of finding it.
async fn exercise(journal: &Journal, writer: &mut Writer, slot: u64) {
    let cursor = journal.recover(&writer.lease, Some(writer.lease.mark())).await.unwrap().cursor;
    let intent = writer.pay_many(slot..slot + 1).await.remove(0);
    let key = intent.key.clone().unwrap();
    journal.inbox(&writer.lease, cursor).await.unwrap();
    journal.find_key(ORG, &key).await.unwrap().unwrap();
    journal.record(ORG, intent.id).await.unwrap().unwrap();
    journal.close_execution(intent.id, operator(), NOW).await.unwrap().unwrap();
    journal.knows_hash(&intent.lane, hash(slot)).await.unwrap();
    journal.lane_entries(&intent.lane).await.unwrap();
    journal.scan(None, 1).await.unwrap();
    let any = || Filter { limit: 1, ..Filter::default() };
    let search =
        Search { id: Some(intent.id), text: key.clone(), hash: Some(hash(slot)), address: Some(address(&key)) };
    for filter in [
        any(),
        Filter { key: Some(key.clone()), ..any() },
        Filter { key_prefix: Some(key), ..any() },
        Filter { state: Some(State::Uncertain), ..any() },
        Filter { state: Some(State::Confirmed), ..any() },
        Filter { state: Some(State::Uncertain), wallet: Some("main".into()), ..any() },
        Filter { wallet: Some("other".into()), ..any() },
        Filter { search: Some(search), ..any() },
    ] {
        journal.list(ORG, &filter).await.unwrap();
    }
}

/// The planner keeps the plans that it made for small tables, with or without statistics.
#[tokio::test]
async fn postgres_reads_a_bounded_number_of_rows_for_each_payment() {
    for (first, analysed) in [(0, false), (3, true), (60, true), (600, true)] {
        let database = Database::postgres().await;
        database.server().set("autovacuum", "off").await;
        let journal = database.open().await;
        let mut writer = Writer::start(&journal).await;
        writer.pay_many(0..first).await;
        if analysed {
            database.sql("VACUUM ANALYZE").await.unwrap();
        }
        exercise(&journal, &mut writer, first).await;
        for start in (1000..1000 + PAYMENTS).step_by(100) {
            writer.pay_many(start..start + 100).await;
        }
        for slot in 5000..5030 {
            exercise(&journal, &mut writer, slot).await;
        }
        journal.close().await;

        // A session reports its counts when it ends.
        let sessions = "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'sendonce'";
        eventually("the sessions to end", || async { database.server().admin(sessions).await == "0" }).await;
        let heavy = format!(
            "SELECT indexrelname, idx_scan, idx_tup_read FROM pg_stat_user_indexes
                WHERE idx_tup_read > 20 * {PAYMENTS}
            UNION ALL SELECT relname, seq_scan, seq_tup_read FROM pg_stat_user_tables WHERE seq_tup_read > {PAYMENTS}"
        );
        assert_eq!(database.server().admin(&heavy).await, "", "with statistics from {first} payments");
    }
}
