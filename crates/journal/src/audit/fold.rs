//! Folds the whole journal a page at a time: each slot together with its intents, and then the intents that have none.

use std::collections::{BTreeMap, BTreeSet};

use sendonce_core::step::ExecutionRow;
use sendonce_core::tally::Tallies;
use sendonce_core::{ExecutionId, Fact, Ledger, Position, SlotFact};

use crate::Result;
use crate::db::{Connection, Rows, Values, values};
use crate::rows::{self, ENTRY, LaneKey, StoredEntry};
use crate::write::look_ups::LookUps;

/// How many slots or intents are folded at once.
pub const PAGE: u64 = 512;

pub struct PagedFold {
    /// The last lane and slot that were folded, until all have been.
    slot: Option<(LaneKey, i64)>,
    intent: i64,
    /// The sum of all that has been folded.
    pub tallies: Tallies,
}

impl Default for PagedFold {
    fn default() -> Self {
        Self { slot: Some((i64::MIN, i64::MIN)), intent: i64::MIN, tallies: Tallies::new() }
    }
}

impl PagedFold {
    /// The look-up rows that the next page should have. Intents with no slot come last, and are found through
    /// `bindings`, which the caller has checked or rewritten by then.
    pub async fn next(&mut self, connection: &mut Connection) -> Result<Option<LookUps>> {
        if let Some((lane, slot)) = self.slot {
            let sql = "SELECT DISTINCT lane, slot FROM entries WHERE slot IS NOT NULL AND (lane, slot) > (?, ?)
                ORDER BY lane, slot LIMIT ?";
            let page = connection.run(sql, &values![lane, slot, PAGE]).await?;
            let slots: Vec<(LaneKey, Position)> = page.all()?;
            self.slot = slots.last().map(|(lane, slot)| (*lane, slot.cast_signed()));
            let stored = rows::slot_entries(connection, &slots).await?;
            let members = stored.iter().flat_map(|stored| match &stored.entry.fact {
                Fact::Slot(_, SlotFact::Bound { intents, .. }) => intents.as_slice(),
                _ => &[],
            });
            let members = members.map(|id| values![*id]).collect();
            return self.fold(connection, members, stored).await.map(Some);
        }
        let sql = "SELECT seq, id FROM intents AS i
            WHERE seq > ? AND (SELECT slot FROM bindings WHERE seq = i.seq) IS NULL ORDER BY seq LIMIT ?";
        let page: Vec<(i64, ExecutionId)> = connection.run(sql, &values![self.intent, PAGE]).await?.all()?;
        let Some((last_seq, _)) = page.last() else { return Ok(None) };
        self.intent = *last_seq;
        let ids = page.into_iter().map(|(_, id)| values![id]).collect();
        self.fold(connection, ids, Vec::new()).await.map(Some)
    }

    async fn fold(
        &mut self,
        connection: &mut Connection,
        ids: BTreeSet<Values>,
        mut stored: Vec<StoredEntry>,
    ) -> Result<LookUps> {
        let mut ledgers: BTreeMap<LaneKey, Ledger> = BTreeMap::new();
        let intents = "SELECT lane, body FROM ({rows}) AS r CROSS JOIN intents WHERE id = column1";
        for (lane, body) in connection.each(intents, ids.clone()).await?.all()? {
            ledgers.entry(lane).or_default().admit(rows::intent(body)?);
        }
        let own = format!("SELECT {ENTRY} FROM ({{rows}}) AS r CROSS JOIN entries AS e WHERE e.execution = column1");
        for row in connection.each(&own, ids).await? {
            stored.push(row.read()?);
        }
        stored.sort_by_key(|stored| stored.number);

        let mut look_ups = LookUps::default();
        for StoredEntry { lane, entry, .. } in &stored {
            ledgers.entry(*lane).or_default().apply(entry)?;
            look_ups.derive(*lane, entry);
        }
        for (lane, ledger) in ledgers {
            let mut executions = Vec::new();
            for execution in ledger.executions() {
                ledger.share(execution).add_to(&execution.intent, &mut self.tallies);
                executions.push(ExecutionRow::of(&ledger, execution, ledger.is_open(execution)));
            }
            let closed: Vec<Position> =
                ledger.slots().filter(|slot| !ledger.slot_is_open(slot)).map(|slot| slot.position).collect();
            look_ups.update(lane, &executions, &closed);
        }
        Ok(look_ups)
    }
}
