//! Tells an operator that another has decided first.

use sendonce_client::wire::EarlierDecision;
use sendonce_core::{Decider, Decision, Entry};
use sendonce_journal::Record;

use crate::clock::{self, now};
use crate::refusal::{Refusal, RefusalKind};

fn in_words(entry: &Entry) -> Option<EarlierDecision> {
    let (decision, by) = entry.decision()?;
    let did = match decision {
        Decision::Cancel => "cancelled",
        Decision::Bump => "bumped",
        Decision::Resume => "resumed",
        Decision::Resolve => "resolved",
        Decision::Retry => "retried",
        Decision::Close => "closed",
        Decision::Approve => "approved",
        Decision::Reject => "rejected",
    };
    Some(EarlierDecision { did: did.into(), by: by.name.clone(), at: clock::show(entry.at), note: by.note.clone() })
}

/// The newest decision of this kind, and who made it.
pub(super) fn made(record: &Record, decision: Decision) -> Option<(&Decider, EarlierDecision)> {
    record.entries.iter().rev().find_map(|entry| {
        let (_, by) = entry.decision().filter(|(made, _)| *made == decision)?;
        Some((by, in_words(entry)?))
    })
}

pub(super) fn last_decision(record: &Record) -> Option<EarlierDecision> {
    record.entries.iter().rev().find_map(in_words)
}

pub(super) fn decided_since(change: &str) -> Refusal {
    let error = format!("Nothing was done, because it has changed since you looked: {change}. Look at it again");
    Refusal::new(RefusalKind::Conflict, "decided_since", error)
}

pub(super) fn execution_has_changed(record: &Record) -> Refusal {
    let status = record.status(now());
    let changes = [
        last_decision(record).map(|decision| decision.to_string()).or(status.detail),
        (status.shared_with > 0).then(|| format!("it shares a transaction with {} other payments", status.shared_with)),
    ];
    decided_since(&changes.into_iter().flatten().collect::<Vec<_>>().join(", and "))
}

pub(super) fn already_decided(first: &EarlierDecision) -> Refusal {
    let error = format!("Someone else was first: {first}. Ask them before you refund it or pay it another way");
    Refusal::new(RefusalKind::Conflict, "already_decided", error)
}
