//! Records, lists and the plot.

use sendonce_core::rules::MINUTE;
use sendonce_core::{ExecutionFact, Fact, Intent, State, Wait};
use sendonce_journal::{Activity, Filter, Journal, JournalError, Search};

use crate::fixture::{Database, LATER, Writer, entries};
use crate::records::*;

on_both!(
    a_record_holds_its_own_entries_and_its_slots,
    lists_filter_and_page_newest_first,
    activity_is_summed_by_bucket
);

async fn a_record_holds_its_own_entries_and_its_slots(database: &Database) {
    let journal = database.open().await;
    let mut writer = Writer::start(&journal).await;
    let (first, second) = (writer.admit("first").await, writer.admit("second").await);
    let waiting = |intent: &Intent| Fact::Execution(intent.id, ExecutionFact::Waiting { wait: Wait::Batch });
    writer.write([waiting(&first), waiting(&second)]).await;
    writer.write(paid(0, &[&first, &second])).await;
    let mut elsewhere = Writer::start_on(&journal, "other").await;
    elsewhere.write([bound(0, &[])]).await;

    let record = journal.record(ORG, second.id).await.unwrap().unwrap();
    assert_eq!(record.entries, entries([vec![waiting(&second)], paid(0, &[&first, &second])].concat()));
    let status = record.status(LATER);
    assert_eq!((status.state, status.hash, status.is_final), (State::Confirmed, Some(hash(0)), true));
    assert!(record.summary.compared);
    let listed = journal.list(ORG, &Filter { limit: 9, ..Filter::default() }).await.unwrap().records;
    assert_eq!((&listed[0].entries, listed[1].entries.len()), (&record.entries, 7));
    assert_eq!(journal.knows_hash(&lane("main"), hash(0)).await, Ok(true));
    assert_eq!(journal.knows_hash(&lane("main"), hash(1)).await, Ok(false));
    assert_eq!(journal.knows_hash(&lane("other"), hash(0)).await, Ok(false));
}

/// The keys on all pages, two to a page.
async fn keys(journal: &Journal, filter: Filter) -> String {
    let (mut filter, mut keys) = (Filter { limit: 2, ..filter }, Vec::new());
    loop {
        let page = journal.list(ORG, &filter).await.unwrap();
        assert!(page.records.len() == 2 || page.next_cursor.is_none());
        keys.extend(page.records.iter().map(|record| record.intent.key.clone().unwrap()));
        let Some(cursor) = page.next_cursor else { return keys.join(" ") };
        filter.cursor = Some(cursor);
    }
}

async fn lists_filter_and_page_newest_first(database: &Database) {
    let journal = database.open().await;
    let (mut writer, mut other) = (Writer::start(&journal).await, Writer::start_on(&journal, "other").await);
    let first = writer.pay("may/2", 0).await;
    writer.pay("may/1", 1).await;
    other.admit_all(vec![intent_of("other", "may/é")]).await;
    let guarded = writer.admit("may_3").await;
    writer.write([Fact::Execution(guarded.id, ExecutionFact::GuardSeen { tx: hash(99), block: block() })]).await;
    writer.admit_all(vec![Intent { key: Some("june".into()), ..intent("may/2") }]).await;
    let mut their_writer = Writer::start_on(&journal, "theirs").await;
    let theirs = Intent { org: "theirs".into(), lane: lane("theirs"), ..intent("may/2") };
    let theirs = their_writer.admit_all(vec![theirs]).await.remove(0);
    their_writer.write(paid(2, &[&theirs])).await;

    let (any, none) = (Filter::default, || Search { text: "no such text".into(), ..Search::default() });
    let search = |search| Filter { search: Some(search), ..any() };
    let (confirmed, unsent) = (Some(State::Confirmed), Some(State::DecidedUnsent));
    let wide =
        Search { text: "may/é".into(), hash: Some(hash(0)), address: Some(address("may/2")), id: Some(guarded.id) };
    for (filter, expected) in [
        (any(), "june may_3 may/é may/1 may/2"),
        (Filter { key: Some("may/1".into()), ..any() }, "may/1"),
        (Filter { key: Some("may/1".into()), state: unsent, ..any() }, ""),
        (Filter { key_prefix: Some("may/".into()), ..any() }, "may/é may/1 may/2"),
        (Filter { key_prefix: Some("may_".into()), ..any() }, "may_3"),
        (Filter { key_prefix: Some("may".into()), wallet: Some("other".into()), ..any() }, "may/é"),
        (Filter { state: confirmed, ..any() }, "may_3 may/1 may/2"),
        (Filter { wallet: Some("main".into()), ..any() }, "june may_3 may/1 may/2"),
        (Filter { wallet: Some("main".into()), state: unsent, ..any() }, "june"),
        (Filter { wallet: Some("other".into()), state: confirmed, ..any() }, ""),
        (search(Search { id: Some(first.id), ..none() }), "may/2"),
        (search(Search { id: Some(theirs.id), hash: Some(hash(2)), ..none() }), ""),
        (search(Search { hash: Some(hash(1)), ..none() }), "may/1"),
        (search(Search { hash: Some(hash(99)), ..none() }), "may_3"),
        (search(wide.clone()), "june may_3 may/é may/2"),
        (Filter { state: unsent, ..search(wide) }, "june may/é"),
    ] {
        assert_eq!(keys(&journal, filter.clone()).await, expected, "{filter:?}");
    }
    let bad = journal.list(ORG, &Filter { cursor: Some("soon".into()), ..any() }).await;
    assert_eq!(bad.unwrap_err(), JournalError::BadCursor);

    let start = journal.scan(None, 4).await.unwrap();
    let rest = journal.scan(start.next_cursor, 4).await.unwrap();
    assert_eq!((start.records[0].intent.id, rest.records[1].intent.id, rest.next_cursor), (first.id, theirs.id, None));
    assert_eq!(journal.known_positions(&lane("main"), 1, 1).await, Ok(vec![1]));
}

async fn activity_is_summed_by_bucket(database: &Database) {
    let journal = database.open().await;
    let mut writer = Writer::start(&journal).await;
    writer.pay("quick", 0).await;
    let slow = writer.admit_all(vec![Intent { created_at: NOW - 2000, ..intent("slow") }]).await;
    writer.write(paid(1, &[&slow[0]])).await;
    let late = Intent { created_at: NOW + 7 * MINUTE, ..intent("late") };
    writer.admit_all(vec![late]).await;
    let theirs = Intent { org: "theirs".into(), ..intent_of("theirs", "theirs") };
    Writer::start_on(&journal, "theirs").await.admit_all(vec![theirs]).await;

    let accepted = |start, accepted| Activity { start, accepted, confirmed: 0, mean_confirm_ms: None };
    let busy = |count| Activity { confirmed: 2, mean_confirm_ms: Some(5000), ..accepted(NOW, count) };
    assert_eq!(journal.activity(ORG, NOW, 5 * MINUTE).await, Ok(vec![busy(1), accepted(NOW + 5 * MINUTE, 1)]));
    assert_eq!(journal.activity(ORG, 0, 60 * MINUTE).await, Ok(vec![accepted(NOW - 60 * MINUTE, 1), busy(2)]));
    assert_eq!(journal.activity("nobody", 0, 0).await, Ok(vec![]));
}
