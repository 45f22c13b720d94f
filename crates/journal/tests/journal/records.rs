//! Intents and entries of the size that real ones have.

use std::sync::Arc;

use alloy_primitives::{hex, keccak256};
use sendonce_core::intent::{Observed, Permission, digest};
use sendonce_core::policy::{Credential, Policy, Scope};
use sendonce_core::port::{BlockRef, Coin, Finding, Outpoint, Price, Purpose, Receipt, Spend, Terms, TxId, Verdict};
use sendonce_core::states::Outcome;
use sendonce_core::{Action, Decider, ExecutionFact, Fact, Intent, LaneId, Millis, Position, Reason, SlotFact, U256};
use sendonce_journal::{Admission, Delivery, KeyChange, KeyEvent};
use uuid::Uuid;

pub const ORG: &str = "default";
/// On the hour.
pub const NOW: Millis = 1_800_000_000_000;
pub const CREDENTIAL: &str = "key_4f9c2a71d03b";
const HEIGHT: u64 = 21_000_000;

pub fn address(name: &str) -> String {
    hex::encode_prefixed(&keccak256(name)[..20])
}

pub fn lane(name: &str) -> LaneId {
    LaneId { chain: "31337".into(), address: address(name) }
}

/// Pays 10^15 from the wallet `main` to an address that depends on the key.
pub fn intent(key: &str) -> Intent {
    Intent {
        id: Uuid::now_v7(),
        org: ORG.into(),
        key: Some(key.into()),
        fingerprint: digest(&[key.as_bytes()]),
        wallet: "main".into(),
        lane: lane("main"),
        action: Action { to: address(key), value: amount(1), ..Action::default() },
        permission: Permission {
            credential: CREDENTIAL.into(),
            policy_version: "0badcafe".into(),
            capped: true,
            until: None,
        },
        observed: Observed {
            block: HEIGHT,
            units: 21_000,
            fee: U256::from(78_750_000_000_000_u64),
            ..Observed::default()
        },
        created_at: NOW,
        expires_at: None,
        reference: None,
        metadata: Default::default(),
        after: None,
        retry_of: None,
        original_key: None,
        needs_approval: false,
        counts_from_acceptance: false,
        line: None,
    }
}

pub fn intent_of(wallet: &str, key: &str) -> Intent {
    Intent { wallet: wallet.into(), lane: lane(wallet), ..intent(key) }
}

/// What this many intents pay.
pub fn amount(payments: u64) -> U256 {
    U256::from(payments * 1_000_000_000_000_000)
}

pub fn admission(intent: Intent) -> Admission {
    Admission { intents: vec![Arc::new(intent)], limits: Vec::new(), retried_by: None, deliveries: Vec::new() }
}

pub fn retry_of(original: &Intent) -> Admission {
    let intent = Intent { id: Uuid::now_v7(), key: None, retry_of: Some(original.id), ..original.clone() };
    let deliveries = vec![delivery(&intent.id.to_string())];
    Admission { retried_by: Some(operator()), deliveries, ..admission(intent) }
}

pub fn operator() -> Decider {
    Decider { credential: CREDENTIAL.into(), name: "on-call".into(), note: "checked".into() }
}

pub fn credential(id: &str) -> Credential {
    Credential {
        id: id.into(),
        name: "agent".into(),
        org: ORG.into(),
        scope: Scope::Write,
        policy: Policy::default(),
        allow_keyless: false,
        own_work_only: false,
        updated_at: None,
        rate_limit: None,
        created_at: NOW,
        expires_at: None,
        revoked_at: None,
    }
}

pub fn delivery(id: &str) -> Delivery {
    Delivery { id: id.into(), endpoint: "ledger".into(), body: format!("about {id}") }
}

/// The hash of the transaction that [`paid`] signs for this slot.
pub fn hash(slot: Position) -> TxId {
    keccak256(slot.to_be_bytes()).into()
}

pub fn block() -> BlockRef {
    BlockRef { height: HEIGHT + 1, hash: keccak256("block") }
}

pub fn bound(slot: Position, intents: &[&Intent]) -> Fact {
    bound_to_coins(slot, intents, &[])
}

pub fn bound_to_coins(slot: Position, intents: &[&Intent], coins: &[u32]) -> Fact {
    let coin =
        |index: &u32| Coin { outpoint: Outpoint { tx: keccak256("deposit").into(), index: *index }, value: 50_000 };
    let intents = intents.iter().map(|intent| intent.id).collect();
    Fact::Slot(slot, SlotFact::Bound { intents, inputs: coins.iter().map(coin).collect(), height: HEIGHT })
}

pub fn abandoned(intent: &Intent) -> Fact {
    Fact::Execution(intent.id, ExecutionFact::Abandoned { reason: Reason::Expired, detail: "late".into(), by: None })
}

/// The six entries of a payment that goes well.
pub fn paid(slot: Position, intents: &[&Intent]) -> Vec<Fact> {
    let price = Price { max: 3_000_000_000, tip: Some(1_000_000_000) };
    let terms = Terms { purpose: Purpose::Pay, price, units: 21_000, inputs: Vec::new(), change: Vec::new(), fee: 0 };
    let fee = U256::from(42_000_000_000_000_u64);
    let receipt = Receipt {
        verdict: Verdict::Success,
        exceptions: Vec::new(),
        units: 21_000,
        price: 2_000_000_000,
        fee,
        result: None,
        logged: Vec::new(),
    };
    let spend =
        Spend { tx: hash(slot), block: block(), provider: "127.0.0.1:8545".into(), finding: Finding::Receipt(receipt) };
    let noise = |length| (0..4).flat_map(|part| hash(!(slot * 4 + part)).to_hash().0).take(length).collect::<Vec<u8>>();
    let facts = [
        SlotFact::Signed { hash: hash(slot), bytes: noise(119).into(), terms, height: HEIGHT },
        SlotFact::Acknowledged { attempt: 0, provider: spend.provider.clone() },
        SlotFact::Mined { spend },
        SlotFact::Settled { outcome: Outcome::Confirmed },
        SlotFact::Final,
    ];
    [bound(slot, intents)].into_iter().chain(facts.map(|fact| Fact::Slot(slot, fact))).collect()
}

pub fn key_event(key: &str, change: KeyChange, at: u64) -> KeyEvent {
    KeyEvent { at, key: key.into(), change, by: Some(operator()), detail: String::new() }
}
