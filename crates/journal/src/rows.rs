//! How records become rows, and back. All of this is part of the stored format.

use std::sync::Arc;

use sendonce_core::intent::hash_parts;
use sendonce_core::port::TxHash;
use sendonce_core::{
    Entry, ExecutionFact, ExecutionId, Fact, Intent, LaneFact, LaneId, Position, SlotFact, State, Summary,
};

use crate::body::Shape;
use crate::db::{Row, Values, values};
use crate::{Result, body};

/// A lane's row id.
pub type LaneKey = i64;

pub const INTENT_COLUMNS: &str = "lane, number, org, wallet, recipient, checksum, id, key, body";
pub const ENTRY_COLUMNS: &str = "lane, number, at, kind, checksum, slot, execution, body";

/// Stands for a name in an index.
pub fn tag(parts: &[&str]) -> i64 {
    let parts: Vec<&[u8]> = parts.iter().map(|part| part.as_bytes()).collect();
    i64::from_be_bytes(*hash_parts(&parts).first_chunk().unwrap_or(&[0; 8]))
}

/// Covers a row's place as well as its body.
fn checksum(numbers: [u64; 4], id: &[u8], body: &[u8]) -> i64 {
    let hash = hash_parts(&[numbers.map(u64::to_be_bytes).as_flattened(), id, body]);
    i32::from_be_bytes(*hash.first_chunk().unwrap_or(&[0; 4])).into()
}

/// The values of [`INTENT_COLUMNS`]. Keys are stored as bytes, so that no collation has a say in comparing them.
pub fn intent_row(lane: LaneKey, number: u64, intent: &Intent, body: Vec<u8>) -> Values {
    let org = intent.org.as_str();
    values![
        lane,
        number,
        tag(&[org]),
        tag(&[org, &intent.wallet]),
        tag(&[org, intent.action.recipient()]),
        checksum([lane.cast_unsigned(), number, 0, 0], &[], &body),
        intent.id,
        intent.key.as_deref().map(str::as_bytes),
        body,
    ]
}

/// The values of [`ENTRY_COLUMNS`].
pub fn entry_row(lane: LaneKey, number: u64, entry: &Entry, body: Vec<u8>) -> Values {
    let (kind, slot, execution): (i64, _, _) = match &entry.fact {
        Fact::Execution(id, ExecutionFact::Retried { .. } | ExecutionFact::Closed { .. }) => (1, None, Some(*id)),
        Fact::Execution(id, _) => (0, None, Some(*id)),
        Fact::Slot(position, _) => (0, Some(*position), None),
        Fact::Lane(LaneFact::Memo { memo }) => (if memo.whole { 4 } else { 3 }, None, None),
        Fact::Lane(_) => (2, None, None),
    };
    let place = [lane.cast_unsigned(), number, entry.at, slot.unwrap_or_default()];
    let checksum = checksum(place, execution.unwrap_or_default().as_bytes(), &body);
    values![lane, number, entry.at, kind, checksum, slot, execution, body]
}

/// What [`entry`] reads, of `entries AS e`.
pub const ENTRY: &str = "e.lane, e.number, e.execution, e.slot, e.at, e.body";

/// An entry, and where it stands in the journal.
#[derive(Clone)]
pub struct Placed {
    pub lane: LaneKey,
    pub number: u64,
    pub entry: Entry,
}

/// Reads an entry's body. A fact with neither an execution nor a slot is about the lane.
pub fn fact(execution: Option<ExecutionId>, slot: Option<Position>, body: &[u8]) -> Result<Fact> {
    let shape = match (execution, slot) {
        (Some(_), _) => Shape::ExecutionFact,
        (None, Some(_)) => Shape::SlotFact,
        (None, None) => Shape::LaneFact,
    };
    Ok(Fact::from_json(execution, slot, &body::unpack(shape, body)?)?)
}

pub fn entry(row: &Row) -> Result<Placed> {
    let fact = fact(row.maybe_id(2)?, row.maybe_unsigned(3)?, row.get(5)?)?;
    Ok(Placed { lane: row.int(0)?, number: row.unsigned(1)?, entry: Entry { at: row.unsigned(4)?, fact } })
}

/// The entries of one lane in the journal's order, each once.
pub fn in_order(mut placed: Vec<Placed>) -> Vec<Entry> {
    placed.sort_by_key(|placed| placed.number);
    placed.dedup_by_key(|placed| placed.number);
    placed.into_iter().map(|placed| placed.entry).collect()
}

pub fn intent(row: &Row, column: usize) -> Result<Arc<Intent>> {
    Ok(Arc::new(serde_json::from_str(&body::unpack(Shape::Intent, row.get(column)?)?)?))
}

/// `compared` has a column of its own, so that a new lease can clear it.
pub fn summary(row: &Row, body: usize, compared: usize) -> Result<Summary> {
    Ok(Summary { compared: row.flag(compared)?, ..row.json(body)? })
}

pub fn lane_id(row: &Row) -> Result<LaneId> {
    Ok(LaneId { chain: row.get(0)?, address: row.get(1)? })
}

pub fn lane_values(lane: &LaneId) -> Values {
    values![&lane.chain, &lane.address]
}

pub fn state_code(state: State) -> i64 {
    match state {
        State::DecidedUnsent => 0,
        State::Confirmed => 1,
        State::SubmissionPrepared => 2,
        State::SentUnmined => 3,
        State::Reverted => 4,
        State::Abandoned => 5,
        State::Cancelled => 6,
        State::Uncertain => 7,
        State::Resolved => 8,
    }
}

/// The half of a hash that is indexed.
pub fn short(hash: &TxHash) -> Vec<u8> {
    hash[..16].to_vec()
}

/// The transaction that a slot can be found by from now on.
pub fn indexed_hash(fact: &SlotFact) -> Option<&TxHash> {
    match fact {
        SlotFact::Signed { hash, .. } => Some(hash),
        SlotFact::Mined { spend } => Some(&spend.tx),
        SlotFact::RelayAnswered { hash, .. } => hash.as_ref(),
        _ => None,
    }
}
