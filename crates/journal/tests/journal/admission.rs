//! Keys, the gate, limits, and retry against close.

use alloy_primitives::{B256, I256};
use futures_util::future::join_all;
use sendonce_core::states::PauseCause;
use sendonce_core::tally::{self, Limit, LimitRule, TallyKey};
use sendonce_core::{Commit, Intent, NATIVE, Summary, rules};
use sendonce_journal::{Admission, Admitted, JournalError, KeyChange};

use crate::fixture::{Database, LATER, LONG, Writer, compared};
use crate::records::*;

on_both!(
    a_key_that_races_itself_gives_one_intent,
    keys_are_exact_and_belong_to_an_organisation,
    the_gate_refuses_new_keys_and_still_answers_known_ones,
    a_revoked_credential_admits_nothing_new,
    racing_payments_from_two_wallets_stop_at_the_cap,
    unmined_work_never_ages_out_and_a_failure_gives_it_back,
    a_commit_that_reserves_more_than_its_budget_has_left_writes_nothing,
    a_retry_that_races_a_close_has_one_winner,
    a_write_that_breaks_a_rule_fails_alone,
);

async fn a_key_that_races_itself_gives_one_intent(database: &Database) {
    let journal = database.open().await;
    let instances = [journal.clone(), database.beside(&journal).await];
    let _writers = (Writer::start(&journal).await, Writer::start_on(&journal, "other").await);
    let asked: Vec<_> = (0..50).map(|n| admission(intent_of(["main", "other"][n % 2], "same"))).collect();
    let outcomes = join_all(asked.iter().enumerate().map(|(n, asked)| instances[n % 2].admit(asked.clone()))).await;

    let owner = journal.find_key(ORG, "same").await.unwrap().unwrap();
    for (asked, outcome) in asked.iter().zip(outcomes) {
        assert_eq!(outcome, Ok(if asked.intents[0].id == owner { Admitted::New } else { Admitted::KeyTaken(owner) }));
    }
    assert_eq!(journal.scan(None, 100).await.unwrap().records.len(), 1);
}

async fn keys_are_exact_and_belong_to_an_organisation(database: &Database) {
    let journal = database.open().await;
    let keys = ["a", "A", "a ", "a\0", "ä", "'; --", "?{rows}"];
    let mut intents = Vec::from(keys.map(intent));
    intents.push(Intent { org: "theirs".into(), ..intent_of("theirs", "a") });
    Writer::start_on(&journal, "theirs").await;
    intents.extend([(); 2].map(|()| Intent { key: None, ..intent("keyless") }));
    let admitted = Writer::start(&journal).await.admit_all(intents).await;
    journal.close().await;
    assert!(journal.ping().await.unwrap_err().is_unavailable());

    let journal = database.open().await;
    let found = join_all(keys.map(|key| journal.find_key(ORG, key))).await;
    assert_eq!(found, admitted[..7].iter().map(|intent| Ok(Some(intent.id))).collect::<Vec<_>>());
    assert_eq!(journal.find_key("theirs", "a").await, Ok(Some(admitted[7].id)));
    assert_eq!(journal.find_key("theirs", "A").await, Ok(None));
    assert!(journal.record("theirs", admitted[0].id).await.unwrap().is_none());
}

async fn the_gate_refuses_new_keys_and_still_answers_known_ones(database: &Database) {
    let journal = database.open().await;
    let admit = |key| journal.admit(admission(intent(key)));
    assert_eq!(admit("new").await, Ok(Admitted::NotCompared));
    let mut writer = Writer::start(&journal).await;
    let known = writer.admit("known").await.id;

    let summary = Summary { compared: true, pause: Some((PauseCause::Operator, "look".into())), ..Summary::default() };
    let pause = Commit { summary: Some(summary.clone()), ..Commit::default() };
    journal.commit(&mut writer.lease, &pause, &[]).await.unwrap();
    assert_eq!(journal.lanes().await, Ok(vec![(lane("main"), summary)]));
    assert_eq!((admit("new").await, admit("known").await), (Ok(Admitted::Paused), Ok(Admitted::KeyTaken(known))));

    journal.commit(&mut writer.lease, &compared(), &[]).await.unwrap();
    let mut lease = journal.acquire(&lane("main"), "a", LONG).await.unwrap().unwrap();
    assert_eq!(journal.summary(&lane("main")).await, Ok(Some(Summary::default())));
    assert_eq!((admit("new").await, admit("known").await), (Ok(Admitted::NotCompared), Ok(Admitted::KeyTaken(known))));
    journal.commit(&mut lease, &compared(), &[]).await.unwrap();
    assert_eq!(admit("new").await, Ok(Admitted::New));
}

async fn a_revoked_credential_admits_nothing_new(database: &Database) {
    let journal = database.open().await;
    let other = database.beside(&journal).await;
    let mut versions = vec![journal.credentials_version().await.unwrap()];
    other
        .add_credential(&credential(CREDENTIAL), B256::repeat_byte(1), &key_event(CREDENTIAL, KeyChange::Created, NOW))
        .await
        .unwrap();
    versions.push(journal.credentials_version().await.unwrap());
    let known = Writer::start(&journal).await.admit("known").await.id;
    assert_eq!(other.revoke_credential(&key_event(CREDENTIAL, KeyChange::Revoked, NOW)).await, Ok(true));
    versions.push(journal.credentials_version().await.unwrap());
    assert!(versions[0] < versions[1] && versions[1] < versions[2]);

    assert_eq!(journal.admit(admission(intent("new"))).await, Ok(Admitted::Revoked));
    assert_eq!(journal.admit(admission(intent("known"))).await, Ok(Admitted::KeyTaken(known)));
    assert_eq!(other.revoke_credential(&key_event(CREDENTIAL, KeyChange::Revoked, LATER)).await, Ok(false));
    assert_eq!(other.revoke_credential(&key_event("unknown", KeyChange::Revoked, LATER)).await, Ok(false));
    let stored = journal.credentials().await.unwrap();
    assert_eq!((stored.len(), stored[0].0, stored[0].1.revoked_at), (1, B256::repeat_byte(1), Some(NOW)));
}

fn capped(intent: Intent, payments: u64) -> Admission {
    let (name, rule) = (tally::spent(CREDENTIAL, "31337", NATIVE), LimitRule::DailyCap { asset: NATIVE.into() });
    let limit = Limit::new(name, tally::day_ending(intent.created_at), amount(payments), rule);
    Admission { limits: [vec![limit], Limit::of_queue(&intent, 1000)].concat(), ..admission(intent) }
}

async fn racing_payments_from_two_wallets_stop_at_the_cap(database: &Database) {
    let journal = database.open().await;
    let instances = [journal.clone(), database.beside(&journal).await];
    let _writers = (Writer::start(&journal).await, Writer::start_on(&journal, "other").await);
    for round in 1..=10 {
        let ask = |n: usize| capped(intent_of(["main", "other"][n % 2], &format!("{round}/{n}")), 5 * round);
        let outcomes = join_all((0..40).map(|n| instances[n % 2].admit(ask(n)))).await;
        let over = Ok(Admitted::OverLimit { limit: ask(0).limits.remove(0), used: amount(5 * round) });
        let count = |wanted| outcomes.iter().filter(|outcome| **outcome == wanted).count();
        assert_eq!((count(Ok(Admitted::New)), count(over)), (5, 35));
    }
    assert_eq!(journal.total(&tally::spent(CREDENTIAL, "31337", NATIVE), 0).await, Ok(amount(50)));
    assert_eq!(journal.verify().await, Ok(vec![]));
}

async fn unmined_work_never_ages_out_and_a_failure_gives_it_back(database: &Database) {
    let journal = database.open().await;
    let mut writer = Writer::start(&journal).await;
    let first = writer.admit("first").await;
    let admit = |key, after| journal.admit(capped(Intent { created_at: NOW + after, ..intent(key) }, 1));
    assert!(matches!(admit("second", rules::DAY).await, Ok(Admitted::OverLimit { .. })));
    writer.write([abandoned(&first)]).await;
    assert_eq!(admit("second", 0).await, Ok(Admitted::New));
    assert!(matches!(admit("third", 9 * rules::DAY).await, Ok(Admitted::OverLimit { .. })));
}

async fn a_commit_that_reserves_more_than_its_budget_has_left_writes_nothing(database: &Database) {
    let journal = database.open().await;
    let mut writers = [Writer::start(&journal).await, Writer::start_on(&journal, "other").await];
    let name = tally::fees(CREDENTIAL, "31337");
    let budget = Limit::new(name.clone(), 0, amount(3), LimitRule::FeeReservation);
    let reserve = Commit {
        limits: vec![Limit { beyond_share: amount(2), ..budget }],
        tallies: [(TallyKey { name, bucket: tally::PENDING }, I256::from_raw(amount(2)))].into(),
        ..Commit::default()
    };
    let outcomes = join_all(writers.iter_mut().map(|writer| journal.commit(&mut writer.lease, &reserve, &[]))).await;
    assert_eq!(outcomes.iter().filter(|outcome| outcome.is_ok()).count(), 1);
    assert!(outcomes.contains(&Err(JournalError::BudgetTaken)), "{outcomes:?}");
}

async fn a_retry_that_races_a_close_has_one_winner(database: &Database) {
    let journal = database.open().await;
    let other = database.beside(&journal).await;
    let mut writer = Writer::start(&journal).await;
    let mut retries = 0;
    for round in 0..12 {
        let original = writer.admit(&round.to_string()).await;
        writer.write([abandoned(&original)]).await;
        let asked = retry_of(&original);
        let (retry, close) = (journal.admit(asked.clone()), || other.close_execution(original.id, operator(), LATER));
        let (retried, closed) = match round % 4 {
            0 => (retry.await, close().await),
            1 => tokio::join!(retry, close()),
            2 => swapped((close().await, retry.await)),
            _ => swapped(tokio::join!(close(), retry)),
        };
        let status = journal.record(ORG, original.id).await.unwrap().unwrap().status(LATER);
        let second = other.admit(retry_of(&original)).await.unwrap();
        if retried == Ok(Admitted::New) {
            let id = asked.intents[0].id;
            assert_eq!((&closed, second), (&Ok(Err(id)), Admitted::AlreadyRetried(id)));
            assert_eq!((status.retried_as, status.closed), (Some(id), false));
            retries += 1;
        } else {
            assert_eq!((retried, &closed, second), (Ok(Admitted::Closed), &Ok(Ok(())), Admitted::Closed));
            assert_eq!((status.retried_as, status.closed), (None, true));
        }
        assert_eq!(close().await, closed);
    }
    assert!((3..=9).contains(&retries));
    assert_eq!(journal.pending_deliveries("ledger").await, Ok(retries));
    assert_eq!(journal.verify().await, Ok(vec![]));
}

fn swapped<A, B>((a, b): (A, B)) -> (B, A) {
    (b, a)
}

async fn a_write_that_breaks_a_rule_fails_alone(database: &Database) {
    let journal = database.open().await;
    let first = Writer::start(&journal).await.admit("first").await;
    let same_id = admission(Intent { id: first.id, ..intent("same id") });
    let asked = [admission(intent("before")), same_id, retry_of(&intent("never admitted")), admission(intent("after"))];
    let outcomes = join_all(asked.map(|asked| journal.admit(asked))).await;
    let refused = |n: usize| matches!(outcomes[n], Err(JournalError::Refused(_)));
    assert!(refused(1) && refused(2), "{outcomes:?}");
    assert_eq!([&outcomes[0], &outcomes[3]], [&Ok(Admitted::New); 2]);
    assert_eq!(journal.verify().await, Ok(vec![]));
}
