//! Executions with all that is known of them, read by one statement and so from one snapshot.

use std::collections::HashMap;
use std::sync::Arc;

use sendonce_core::{Entry, ExecutionId, Fact, Intent, Ledger, Millis, Position, Status, Summary};

use crate::db::{Value, values};
use crate::rows::{self, ENTRY, LaneKey, Placed};
use crate::{Journal, Result};

#[derive(Clone, Debug)]
pub struct Record {
    pub intent: Arc<Intent>,
    /// Its own and its slot's, in the journal's order.
    pub entries: Vec<Entry>,
    /// Its lane's.
    pub summary: Arc<Summary>,
}

impl Record {
    /// Holds this execution and its slot, but not the others of a batch.
    pub fn ledger(&self) -> Ledger {
        Ledger::replay([self.intent.clone()], &self.entries)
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

impl Journal {
    /// Another organisation's execution is not found.
    pub async fn record(&self, org: &str, id: ExecutionId) -> Result<Option<Record>> {
        let found = self.records("SELECT seq FROM intents WHERE id = ?", &values![id]).await?;
        Ok(found.into_iter().map(|(_, record)| record).find(|record| record.intent.org == org))
    }

    /// The records of the intents whose `seq` this query gives, oldest first.
    pub(crate) async fn records(&self, chosen: &str, values: &[Value]) -> Result<Vec<(i64, Record)>> {
        let sql = format!(
            "WITH picked AS (
                SELECT i.seq, i.id, i.lane, i.body, (SELECT slot FROM bindings WHERE seq = i.seq) AS slot
                FROM ({chosen}) AS c CROSS JOIN intents AS i WHERE i.seq = c.seq
            )
            SELECT lane, seq, id, slot, 0, body, 0, '' FROM picked
            UNION ALL SELECT {ENTRY}, 1, '' FROM picked AS p CROSS JOIN entries AS e WHERE e.execution = p.id
            UNION ALL SELECT {ENTRY}, 1, '' FROM (SELECT DISTINCT lane, slot FROM picked) AS p CROSS JOIN entries AS e
                WHERE e.lane = p.lane AND e.slot = p.slot
            UNION ALL SELECT id, compared, NULL, NULL, 0, NULL, 2, summary FROM lanes
                WHERE id IN (SELECT lane FROM picked)"
        );
        let (mut picked, mut summaries) = (Vec::new(), HashMap::new());
        let mut entries: HashMap<Subject, Vec<Placed>> = HashMap::new();
        for row in self.store.read(&sql, values).await? {
            let lane = row.int(0)?;
            match row.int(6)? {
                0 => picked.push((row.int(1)?, lane, row.maybe_unsigned(3)?, rows::intent(&row, 5)?)),
                1 => {
                    let placed = rows::entry(&row)?;
                    let subject = match placed.entry.fact {
                        Fact::Slot(position, _) => Subject::Slot(lane, position),
                        _ => Subject::Execution(row.id(2)?),
                    };
                    entries.entry(subject).or_default().push(placed);
                }
                _ => drop(summaries.insert(lane, Arc::new(rows::summary(&row, 7, 1)?))),
            }
        }
        picked.sort_by_key(|(seq, ..)| *seq);
        let record = |(seq, lane, slot, intent): (i64, LaneKey, Option<Position>, Arc<Intent>)| {
            let mut own = entries.remove(&Subject::Execution(intent.id)).unwrap_or_default();
            own.extend(slot.and_then(|slot| entries.get(&Subject::Slot(lane, slot))).into_iter().flatten().cloned());
            let summary = summaries.get(&lane).cloned().unwrap_or_default();
            (seq, Record { intent, entries: rows::in_order(own), summary })
        };
        Ok(picked.into_iter().map(record).collect())
    }
}
