//! Fencing, recovery, the inbox and the outbox.

use std::time::Duration;

use futures_util::future::join_all;
use sendonce_core::decision::{Command, Order};
use sendonce_core::port::Checkpoint;
use sendonce_core::{Commit, ExecutionFact, Fact, LaneFact, Wait};
use sendonce_journal::{Cursor, Delivery, JournalError, Placement, Signal};

use crate::fixture::{Database, LONG, Writer, compared, entries, hear};
use crate::records::*;

on_both!(
    a_stale_lease_writes_and_reads_nothing,
    each_part_of_the_fence_stops_a_writer_by_itself,
    recovery_gives_the_open_work_and_no_more,
    the_inbox_misses_nothing_and_repeats_nothing,
    a_command_is_offered_to_each_run_until_it_is_answered,
    placement_follows_the_instances,
    a_delivery_is_offered_until_it_is_delivered,
);

async fn a_stale_lease_writes_and_reads_nothing(database: &Database) {
    let journal = database.open().await;
    let mut stale = Writer::start(&journal).await;
    let intent = stale.admit("first").await;
    journal.renew("a", Duration::ZERO).await.unwrap();
    let mut holders = Vec::new();
    // The same holder's earlier lease is as stale as another's.
    for _ in 0..2 {
        holders.push(journal.acquire(&lane("main"), "b", LONG).await.unwrap().unwrap());
    }
    let mut current = holders.pop().unwrap();
    assert_eq!(current.epoch(), stale.lease.epoch() + 2);

    let commit = Commit { entries: entries([bound(0, &[&intent])]), ..compared() };
    for lease in [&mut stale.lease, &mut holders[0]] {
        journal.release(lease).await.unwrap();
        assert!(journal.inbox(lease, Cursor::default()).await.unwrap_err().is_fenced());
        assert!(journal.recover(lease, None).await.unwrap_err().is_fenced());
        assert_eq!(journal.commit(lease, &commit, &[]).await, Err(JournalError::Fenced));
    }
    assert_eq!(journal.record(ORG, intent.id).await.unwrap().unwrap().entries, []);
    assert!(journal.renew("a", LONG).await.unwrap().is_empty());
    let [mut held] = journal.renew("b", LONG).await.unwrap().try_into().unwrap();
    assert_eq!((held.lane(), held.epoch(), held.mark()), (&lane("main"), current.epoch(), current.mark()));
    assert_eq!(journal.commit(&mut held, &commit, &[]).await, Err(JournalError::Fenced));
    journal.commit(&mut current, &commit, &[]).await.unwrap();
    journal.release(&current).await.unwrap();
    assert_eq!(journal.commit(&mut current, &compared(), &[]).await, Err(JournalError::Fenced));
}

/// A database that went back in time can differ from a lease in any one of these alone.
async fn each_part_of_the_fence_stops_a_writer_by_itself(database: &Database) {
    let journal = database.open().await;
    for (column, change, change_back) in [
        ("holder", "'b'", "'a'"),
        ("epoch", "epoch + 1", "epoch - 1"),
        ("token", "-token", "-token"),
        ("commits", "commits - 1", "commits + 1"),
        ("commits", "commits + 1", "commits - 1"),
    ] {
        let mut lease = Writer::start(&journal).await.lease;
        // A lease that has failed once stays of no use, even if the row comes to match it again.
        for value in [change, change_back] {
            database.sql(&format!("UPDATE lanes SET {column} = {value}")).await.unwrap();
            let outcome = journal.commit(&mut lease, &compared(), &[]).await;
            assert_eq!(outcome, Err(JournalError::Fenced), "{column} = {value}");
        }
    }
}

async fn recovery_gives_the_open_work_and_no_more(database: &Database) {
    let journal = database.open().await;
    Writer::start_on(&journal, "other").await.admit_all(vec![intent_of("other", "elsewhere")]).await;
    let mut writer = Writer::start(&journal).await;
    writer.pay("old", 0).await;
    let last = writer.pay("last", 1).await;
    let (sent, waiting, dropped) = (writer.admit("sent").await, writer.admit("waiting").await, writer.admit("x").await);
    let checkpoint = |whole, number: u32| Checkpoint { whole, body: number.into() };
    let checkpoints =
        [checkpoint(false, 1), checkpoint(true, 2), checkpoint(false, 3), checkpoint(true, 4), checkpoint(false, 5)];
    let outside = Fact::Lane(LaneFact::Outside { from: 2, to: 3, height: 7 });
    let mut open = vec![Fact::Execution(waiting.id, ExecutionFact::Waiting { wait: Wait::Coins }), outside.clone()];
    open.extend_from_slice(&paid(3, &[&sent])[..5]);
    writer.write(open.clone()).await;
    writer.write(checkpoints.clone().map(|checkpoint| Fact::Lane(LaneFact::Checkpoint { checkpoint }))).await;
    writer.write([abandoned(&dropped)]).await;
    journal.close().await;

    let journal = database.open().await;
    let lease = journal.acquire(&lane("main"), "a", LONG).await.unwrap().unwrap();
    let recovered = journal.recover(&lease, Some(writer.lease.mark())).await.unwrap();
    assert_eq!(recovered.intents.iter().map(|intent| intent.id).collect::<Vec<_>>(), [sent.id, waiting.id]);
    assert_eq!(recovered.entries, entries([paid(1, &[&last]), open].concat()));
    assert_eq!((recovered.checkpoints.as_slice(), recovered.suspect), (&checkpoints[3..], None));
    assert!(journal.inbox(&lease, recovered.cursor).await.unwrap().intents.is_empty());
    assert_eq!(journal.lane_entries(&lane("main")).await, Ok(entries([outside])));
}

async fn the_inbox_misses_nothing_and_repeats_nothing(database: &Database) {
    let journal = database.open().await;
    let instances = [journal.clone(), database.beside(&journal).await];
    let lease = Writer::start(&journal).await.lease;
    let mut cursor = journal.recover(&lease, None).await.unwrap().cursor;
    let client = async |client: usize| {
        for number in 0..25 {
            instances[client % 2].admit(admission(intent(&format!("{client}/{number}")))).await.unwrap();
        }
    };
    let (mut seen, mut clients) = (Vec::new(), std::pin::pin!(join_all((0..8).map(client))));
    let mut read = async || {
        let inbox = journal.inbox(&lease, cursor).await.unwrap();
        cursor = inbox.cursor;
        seen.extend(inbox.intents.iter().map(|intent| intent.id));
    };
    tokio::select! { _ = &mut clients => {}, () = async { loop { read().await } } => {} }
    read().await;
    let admitted: Vec<_> = journal.scan(None, 500).await.unwrap().records.iter().map(|found| found.intent.id).collect();
    assert_eq!((seen.len(), seen), (200, admitted));
}

async fn a_command_is_offered_to_each_run_until_it_is_answered(database: &Database) {
    let journal = database.open().await;
    let (pause, main) = (Command { seen: None, order: Order::Pause, by: operator() }, lane("main"));
    let mut signals = journal.signals();
    let mut numbers = Vec::new();
    for _ in 0..4 {
        numbers.push(journal.submit(&main, &pause).await.unwrap());
    }
    let [done, refused, open, withdrawn] = numbers[..] else { panic!() };
    hear(&mut signals, Signal::Inbox(main.clone())).await;
    journal.withdraw(withdrawn).await.unwrap();

    let mut lease = Writer::start(&journal).await.lease;
    let inbox = journal.inbox(&lease, journal.recover(&lease, None).await.unwrap().cursor).await.unwrap();
    assert_eq!(inbox.commands, [done, refused, open].map(|number| (number, pause.clone())));
    assert_eq!(journal.inbox(&lease, inbox.cursor).await.unwrap().commands, []);
    let answers = Commit { answers: vec![(done, Ok(())), (refused, Err("no".into()))], ..Commit::default() };
    journal.commit(&mut lease, &answers, &[]).await.unwrap();
    journal.withdraw(done).await.unwrap();
    let answers = join_all([done, refused, open].map(|number| journal.answer(number))).await;
    assert_eq!(answers, [Ok(Some(Ok(()))), Ok(Some(Err("no".into()))), Ok(None)]);

    let newer = journal.submit(&main, &pause).await.unwrap();
    assert!(newer > withdrawn);
    let lease = Writer::start(&journal).await.lease;
    let inbox = journal.inbox(&lease, journal.recover(&lease, None).await.unwrap().cursor).await.unwrap();
    assert_eq!(inbox.commands, [open, newer].map(|number| (number, pause.clone())));
}

async fn placement_follows_the_instances(database: &Database) {
    let journal = database.open().await;
    let mut lanes = [lane("main"), lane("other")];
    lanes.sort();
    for (holder, lanes) in [("b", &lanes[..]), ("a", &lanes[..1])] {
        journal.announce(holder, lanes).await.unwrap();
        journal.renew(holder, LONG).await.unwrap();
    }
    journal.acquire(&lanes[0], "a", LONG).await.unwrap().unwrap();
    let placed = |index: usize, holder: Option<&str>, candidates: &[&str]| Placement {
        lane: lanes[index].clone(),
        holder: holder.map(Into::into),
        candidates: candidates.iter().map(ToString::to_string).collect(),
    };
    assert_eq!(journal.placement().await, Ok(vec![placed(0, Some("a"), &["a", "b"]), placed(1, None, &["b"])]));
    journal.leave("a").await.unwrap();
    assert_eq!(journal.placement().await, Ok(vec![placed(0, None, &["b"]), placed(1, None, &["b"])]));
}

async fn a_delivery_is_offered_until_it_is_delivered(database: &Database) {
    let journal = database.open().await;
    let other = database.beside(&journal).await;
    let mut lease = Writer::start(&journal).await.lease;
    let mut signals = journal.signals();
    let elsewhere = Delivery { endpoint: "chat".into(), ..delivery("x") };
    journal.commit(&mut lease, &compared(), &[delivery("c"), delivery("b"), elsewhere, delivery("a")]).await.unwrap();
    hear(&mut signals, Signal::Deliveries).await;
    let claim = async |limit| {
        let claimed = other.claim_deliveries("ledger", limit, LONG).await.unwrap();
        claimed.into_iter().map(|claimed| (claimed.delivery, claimed.tries)).collect::<Vec<_>>()
    };
    assert_eq!(claim(2).await, [(delivery("c"), 0), (delivery("b"), 0)]);
    assert_eq!((claim(2).await, claim(2).await), (vec![(delivery("a"), 0)], vec![]));
    journal.delivered(&["c".into(), "a".into()]).await.unwrap();
    for id in ["b", "c"] {
        journal.defer(id, Duration::ZERO).await.unwrap();
    }
    assert_eq!(claim(9).await, [(delivery("b"), 1)]);
    assert_eq!(join_all(["ledger", "chat"].map(|name| journal.pending_deliveries(name))).await, [Ok(1), Ok(1)]);
}
