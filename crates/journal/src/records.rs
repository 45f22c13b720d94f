//! Executions with all that is known of them, read by one statement and so from one snapshot.

use std::collections::HashMap;
use std::sync::Arc;

use sendonce_core::{Entry, ExecutionId, Fact, Intent, Ledger, Millis, Position, Status, Summary};

use crate::db::{FromRow, Row, Value, values};
use crate::rows::{self, ENTRY, LaneKey, StoredEntry};
use crate::{Journal, Result};

#[derive(Clone, Debug)]
pub struct Record {
    pub intent: Arc<Intent>,
    /// The entries of the execution and of its slot, in the journal's order.
    pub entries: Vec<Entry>,
    /// The summary of its lane.
    pub summary: Arc<Summary>,
    ledger: Ledger,
}

impl Record {
    /// Holds this execution and its slot, but not the others of a batch.
    pub fn ledger(&self) -> &Ledger {
        &self.ledger
    }

    #[expect(clippy::expect_used, reason = "the ledger is made from this very intent")]
    pub fn status(&self, now: Millis) -> Status {
        let ledger = self.ledger();
        ledger.status(ledger.execution(self.intent.id).expect("it was just admitted"), &self.summary, now)
    }
}

#[derive(PartialEq, Eq, Hash)]
enum Subject {
    Execution(ExecutionId),
    Slot(LaneKey, Position),
}

struct PickedIntent {
    seq: i64,
    lane: LaneKey,
    slot: Option<Position>,
    intent: Arc<Intent>,
}

impl FromRow<'_> for PickedIntent {
    fn from_row(row: &Row) -> Result<Self> {
        let intent = rows::intent(row.column("body")?)?;
        Ok(Self { seq: row.column("number")?, lane: row.column("lane")?, slot: row.column("slot")?, intent })
    }
}

impl Journal {
    /// Another organisation's execution is not found, unless it came to this one with its wallet.
    pub async fn record(&self, org: &str, id: ExecutionId) -> Result<Option<Record>> {
        let found = self.records("SELECT seq FROM intents WHERE id = ?", &values![id]).await?;
        let Some((_, record)) = found.into_iter().next() else { return Ok(None) };
        let is_visible = record.intent.org == org || self.has_inherited(org, &record.intent).await?;
        Ok(is_visible.then_some(record))
    }

    /// The records of the intents whose `seq` this query gives, oldest first.
    pub(crate) async fn records(&self, chosen: &str, values: &[Value]) -> Result<Vec<(i64, Record)>> {
        let sql = format!(
            "WITH picked AS (
                SELECT i.seq, i.id, i.lane, i.body, (SELECT slot FROM bindings WHERE seq = i.seq) AS slot
                FROM ({chosen}) AS c CROSS JOIN intents AS i WHERE i.seq = c.seq
            )
            SELECT 'intent' AS part, lane, seq AS number, id AS execution, slot, 0 AS at, body,
                0 AS compared, '' AS summary FROM picked
            UNION ALL SELECT 'entry', {ENTRY}, 0, '' FROM picked AS p CROSS JOIN entries AS e WHERE e.execution = p.id
            UNION ALL SELECT 'entry', {ENTRY}, 0, ''
                FROM (SELECT DISTINCT lane, slot FROM picked) AS p CROSS JOIN entries AS e
                WHERE e.lane = p.lane AND e.slot = p.slot
            UNION ALL SELECT 'lane', id, 0, NULL, NULL, 0, NULL, compared, summary FROM lanes
                WHERE id IN (SELECT lane FROM picked)"
        );
        let mut picked: Vec<PickedIntent> = Vec::new();
        let mut entries: HashMap<Subject, Vec<StoredEntry>> = HashMap::new();
        let mut summaries: HashMap<LaneKey, Arc<Summary>> = HashMap::new();
        for row in self.store.read(&sql, values).await? {
            match row.column("part")? {
                "intent" => picked.push(row.read()?),
                "entry" => {
                    let stored: StoredEntry = row.read()?;
                    let subject = match stored.entry.fact {
                        Fact::Slot(position, _) => Subject::Slot(stored.lane, position),
                        _ => Subject::Execution(row.column("execution")?),
                    };
                    entries.entry(subject).or_default().push(stored);
                }
                _ => {
                    summaries.insert(row.column("lane")?, Arc::new(row.read()?));
                }
            }
        }
        picked.sort_by_key(|intent| intent.seq);
        let record = |PickedIntent { seq, lane, slot, intent }| {
            let mut own = entries.remove(&Subject::Execution(intent.id)).unwrap_or_default();
            own.extend(slot.and_then(|slot| entries.get(&Subject::Slot(lane, slot))).into_iter().flatten().cloned());
            let summary = summaries.get(&lane).cloned().unwrap_or_default();
            let entries = rows::in_order(own);
            let ledger = Ledger::replay([intent.clone()], &entries)?;
            Ok((seq, Record { intent, entries, summary, ledger }))
        };
        picked.into_iter().map(record).collect()
    }
}
