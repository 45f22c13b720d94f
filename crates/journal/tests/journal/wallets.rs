//! Whose wallet a lane is, and what a move does to its keys.

use sendonce_core::Intent;
use sendonce_journal::{Admitted, ConfiguredWallet, Journal};

use crate::fixture::{Database, Writer};
use crate::formats::load_format_1;
use crate::records::*;

on_both!(
    a_lane_admits_one_organisation_and_its_keys_follow_it_through_moves,
    a_new_address_under_an_old_name_cannot_leave_the_old_keys_behind,
    harmless_changes_are_taken,
    format_1_tells_a_wallets_organisation_by_its_intents,
);

/// The wallet `main` at the address that [`lane`] makes of this word.
fn main_at(address: &str, org: &str, moved_from: Option<&str>) -> ConfiguredWallet {
    ConfiguredWallet {
        lane: lane(address),
        name: "main".into(),
        org: org.into(),
        moved_from_org: moved_from.map(Into::into),
    }
}

/// The organisation that the journal insists on, if it refuses.
async fn register(journal: &Journal, wallet: ConfiguredWallet) -> Option<String> {
    journal.register_wallets(&[wallet]).await.unwrap().err().map(|conflict| conflict.remembered_org)
}

async fn admit_as(journal: &Journal, org: &str, intent: Intent) -> Admitted {
    journal.admit(admission(Intent { org: org.into(), ..intent })).await.unwrap()
}

async fn a_lane_admits_one_organisation_and_its_keys_follow_it_through_moves(database: &Database) {
    let journal = database.open().await;
    let first = Writer::start(&journal).await.admit("invoice").await;
    let elsewhere = Writer::start_on(&journal, "spare").await.admit_all(vec![intent_of("spare", "rent")]).await;
    assert_eq!(admit_as(&journal, "b", intent("invoice")).await, Admitted::OtherOrg);
    assert_eq!(register(&journal, main_at("main", "b", None)).await.unwrap(), ORG);
    assert_eq!(register(&journal, main_at("main", "b", Some("c"))).await.unwrap(), ORG);
    assert!(journal.record("b", first.id).await.unwrap().is_none());

    assert_eq!(register(&journal, main_at("main", "b", Some(ORG))).await, None);
    assert_eq!(admit_as(&journal, ORG, intent("late")).await, Admitted::OtherOrg);
    let second = intent("second");
    assert_eq!(admit_as(&journal, "b", second.clone()).await, Admitted::New);
    assert_eq!(register(&journal, main_at("main", "c", Some("b"))).await, None);
    assert_eq!(register(&journal, main_at("main", "c", None)).await, None);
    for (key, id) in [("invoice", first.id), ("second", second.id)] {
        assert_eq!(admit_as(&journal, "c", intent(key)).await, Admitted::KeyTaken(id));
        assert_eq!(journal.find_key("c", key).await, Ok(Some(id)));
        assert!(journal.record("c", id).await.unwrap().is_some());
    }

    // Nothing is shared but the moved wallet's past, and only with those who had the wallet later.
    assert_eq!(journal.find_key("c", "rent").await, Ok(None));
    assert!(journal.record("c", elsewhere[0].id).await.unwrap().is_none());
    assert!(journal.record(ORG, second.id).await.unwrap().is_none());
}

async fn a_new_address_under_an_old_name_cannot_leave_the_old_keys_behind(database: &Database) {
    let journal = database.open().await;
    assert_eq!(register(&journal, main_at("main", ORG, None)).await, None);
    let paid = Writer::start(&journal).await.admit("invoice").await;
    assert_eq!(register(&journal, main_at("new", "b", None)).await.unwrap(), ORG);
    assert_eq!(register(&journal, main_at("new", ORG, None)).await, None);
    assert_eq!(register(&journal, main_at("new", "b", None)).await.unwrap(), ORG);

    assert_eq!(register(&journal, main_at("new", "b", Some(ORG))).await, None);
    assert_eq!(register(&journal, main_at("new", "b", None)).await, None);
    Writer::start_on(&journal, "new").await;
    assert_eq!(admit_as(&journal, "b", intent_of("new", "later")).await, Admitted::New);
    assert_eq!(register(&journal, main_at("new", "c", Some("b"))).await, None);
    assert_eq!(journal.find_key("c", "invoice").await, Ok(Some(paid.id)));
}

async fn harmless_changes_are_taken(database: &Database) {
    let journal = database.open().await;
    // Two instances' files give one name to two wallets, and one that has no work changes its organisation.
    for (address, org) in [("other", "b"), ("other", "c"), ("main", "b"), ("main", ORG)] {
        assert_eq!(register(&journal, main_at(address, org, None)).await, None);
    }
    Writer::start(&journal).await.admit("invoice").await;
    assert_eq!(register(&journal, main_at("other", "c", None)).await, None);
    let renamed = ConfiguredWallet { name: "treasury".into(), ..main_at("main", ORG, None) };
    assert_eq!(register(&journal, renamed.clone()).await, None);
    assert_eq!(register(&journal, ConfiguredWallet { org: "b".into(), ..renamed }).await.unwrap(), ORG);
}

async fn format_1_tells_a_wallets_organisation_by_its_intents(database: &Database) {
    load_format_1(database).await;
    let journal = database.open().await;
    let old = journal.scan(None, 1).await.unwrap().records.remove(0).intent;
    let as_of =
        |org: &str| ConfiguredWallet { lane: old.lane.clone(), name: old.wallet.clone(), ..main_at("", org, None) };
    assert_eq!(register(&journal, as_of("b")).await.unwrap(), old.org);
    assert_eq!(register(&journal, as_of(&old.org)).await, None);
}
