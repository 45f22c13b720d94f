//! How records become rows, and back. All of this is part of the stored format.

use std::fmt;
use std::sync::Arc;

use sendonce_core::intent::hash_parts;
use sendonce_core::port::TxId;
use sendonce_core::{
    Entry, ExecutionFact, ExecutionId, Fact, Intent, LaneFact, LaneId, Millis, Position, SlotFact, State, Summary, U256,
};

use crate::body::Shape;
use crate::db::{Connection, FromRow, Json, Row, Rows, Values, table_row, values};
use crate::{Result, body};

/// A lane's row id.
pub type LaneKey = i64;

/// The `kind` of a row of `entries`. It exists for the partial indexes, whose conditions name these numbers.
#[derive(Clone, Copy)]
pub enum EntryKind {
    ExecutionOrSlot = 0,
    /// An execution has at most one of these.
    RetryOrClose = 1,
    Lane = 2,
    Checkpoint = 3,
    /// A checkpoint that needs none of the checkpoints before it.
    WholeCheckpoint = 4,
}

impl EntryKind {
    fn of(fact: &Fact) -> Self {
        match fact {
            Fact::Execution(_, ExecutionFact::Retried { .. } | ExecutionFact::Closed { .. }) => Self::RetryOrClose,
            Fact::Execution(..) | Fact::Slot(..) => Self::ExecutionOrSlot,
            Fact::Lane(LaneFact::Checkpoint { checkpoint }) if checkpoint.whole => Self::WholeCheckpoint,
            Fact::Lane(LaneFact::Checkpoint { .. }) => Self::Checkpoint,
            Fact::Lane(_) => Self::Lane,
        }
    }

    /// The condition for entries of the lane itself. It repeats the condition of the index `entries_of_lanes`, without
    /// which SQLite would not use that index.
    pub fn of_lane(kinds: &[Self]) -> String {
        let kinds: Vec<String> = kinds.iter().map(Self::to_string).collect();
        format!("kind > {} AND kind IN ({})", Self::RetryOrClose, kinds.join(", "))
    }
}

/// A kind goes into the text of a statement, because a planner cannot match an argument with a partial index.
impl fmt::Display for EntryKind {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        (*self as i64).fmt(out)
    }
}

/// Indexes hold 64 bits of the hash of a name, in place of the name.
pub fn name_hash(parts: &[&str]) -> i64 {
    let parts: Vec<&[u8]> = parts.iter().map(|part| part.as_bytes()).collect();
    i64::from_be_bytes(*hash_parts(&parts).first_chunk().unwrap_or(&[0; 8]))
}

/// Covers a row's place as well as its body.
fn checksum(numbers: [u64; 4], id: &[u8], body: &[u8]) -> i64 {
    let hash = hash_parts(&[numbers.map(u64::to_be_bytes).as_flattened(), id, body]);
    i32::from_be_bytes(*hash.first_chunk().unwrap_or(&[0; 4])).into()
}

table_row! {
    /// A row of `intents`. The organisation, wallet and recipient are each a [`name_hash`].
    pub struct IntentRow {
        pub lane: LaneKey,
        pub number: u64,
        pub org: i64,
        pub wallet: i64,
        pub recipient: i64,
        pub checksum: i64,
        pub id: ExecutionId,
        /// It is stored as bytes, so that no collation has a say in comparing keys.
        pub key: Option<Vec<u8>>,
        pub body: Vec<u8>,
    }
}

impl IntentRow {
    pub fn new(lane: LaneKey, number: u64, intent: &Intent, body: Vec<u8>) -> Self {
        let org = intent.org.as_str();
        Self {
            lane,
            number,
            org: name_hash(&[org]),
            wallet: name_hash(&[org, &intent.wallet]),
            recipient: name_hash(&[org, intent.action.recipient()]),
            checksum: checksum([lane.cast_unsigned(), number, 0, 0], &[], &body),
            id: intent.id,
            key: intent.key.clone().map(String::into_bytes),
            body,
        }
    }
}

table_row! {
    /// A row of `entries`.
    pub struct EntryRow {
        pub lane: LaneKey,
        pub number: u64,
        pub at: Millis,
        pub kind: i64,
        pub checksum: i64,
        pub slot: Option<Position>,
        pub execution: Option<ExecutionId>,
        pub body: Vec<u8>,
    }
}

impl EntryRow {
    pub fn new(lane: LaneKey, number: u64, entry: &Entry, body: Vec<u8>) -> Self {
        let (slot, execution) = match &entry.fact {
            Fact::Execution(id, _) => (None, Some(*id)),
            Fact::Slot(position, _) => (Some(*position), None),
            Fact::Lane(_) => (None, None),
        };
        let place = [lane.cast_unsigned(), number, entry.at, slot.unwrap_or_default()];
        let checksum = checksum(place, execution.unwrap_or_default().as_bytes(), &body);
        Self { lane, number, at: entry.at, kind: EntryKind::of(&entry.fact) as i64, checksum, slot, execution, body }
    }
}

/// The columns of `entries AS e` that a [`StoredEntry`] is read from.
pub const ENTRY: &str = "e.lane, e.number, e.execution, e.slot, e.at, e.body";

/// An entry, and where it stands in the journal.
#[derive(Clone)]
pub struct StoredEntry {
    pub lane: LaneKey,
    pub number: u64,
    pub entry: Entry,
}

impl FromRow<'_> for StoredEntry {
    fn from_row(row: &Row) -> Result<Self> {
        let (execution, slot) = (row.column("execution")?, row.column("slot")?);
        let shape = match (execution, slot) {
            (Some(_), _) => Shape::ExecutionFact,
            (None, Some(_)) => Shape::SlotFact,
            (None, None) => Shape::LaneFact,
        };
        let fact = Fact::from_json(execution, slot, &body::unpack(shape, row.column("body")?)?)?;
        let entry = Entry { at: row.column("at")?, fact };
        Ok(Self { lane: row.column("lane")?, number: row.column("number")?, entry })
    }
}

/// The entries of these slots.
pub async fn slot_entries(connection: &mut Connection, slots: &[(LaneKey, Position)]) -> Result<Vec<StoredEntry>> {
    let sql = format!(
        "SELECT {ENTRY} FROM ({{rows}}) AS r CROSS JOIN entries AS e WHERE e.lane = column1 AND e.slot = column2"
    );
    let slots: Vec<Values> = slots.iter().map(|(lane, slot)| values![*lane, *slot]).collect();
    connection.each(&sql, slots).await?.all()
}

/// The entries of one lane in the journal's order, each once.
pub fn in_order(mut stored: Vec<StoredEntry>) -> Vec<Entry> {
    stored.sort_by_key(|stored| stored.number);
    stored.dedup_by_key(|stored| stored.number);
    stored.into_iter().map(|stored| stored.entry).collect()
}

pub fn intent(body: &[u8]) -> Result<Arc<Intent>> {
    Ok(Arc::new(serde_json::from_str(&body::unpack(Shape::Intent, body)?)?))
}

/// `compared` has a column of its own, so that a new lease can clear it.
impl FromRow<'_> for Summary {
    fn from_row(row: &Row) -> Result<Self> {
        let Json(summary) = row.column("summary")?;
        Ok(Self { compared: row.column("compared")?, ..summary })
    }
}

impl FromRow<'_> for LaneId {
    fn from_row(row: &Row) -> Result<Self> {
        Ok(Self { chain: row.column("chain")?, address: row.column("address")? })
    }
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
        State::AwaitingApproval => 9,
    }
}

/// In the column `guard` of `hashes`: the subject is the slot that the transaction belongs to.
pub const HASH_OF_SLOT: i64 = 0;
/// In the column `guard` of `hashes`: the subject is the intent whose guard the transaction set.
pub const HASH_OF_GUARD: i64 = 1;

/// In the column `follow_up` of `executions`.
pub const RETRIED: i64 = 1;
pub const CLOSED: i64 = 2;

/// An amount as the books hold it.
pub fn digits(amount: U256) -> Option<String> {
    (!amount.is_zero()).then(|| amount.to_string())
}

/// The half of a hash that is indexed.
pub fn short(hash: &TxId) -> Vec<u8> {
    hash.as_slice()[..16].to_vec()
}

/// The transaction that a slot can be found by from now on.
pub fn indexed_hash(fact: &SlotFact) -> Option<&TxId> {
    match fact {
        SlotFact::Signed { hash, .. } => Some(hash),
        SlotFact::Mined { spend } => Some(&spend.tx),
        SlotFact::RelayAnswered { hash, .. } => hash.as_ref(),
        _ => None,
    }
}
