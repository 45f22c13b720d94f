//! The look-up rows that follow from entries, for live commits and for a rebuild alike.

use std::collections::{BTreeMap, BTreeSet};

use sendonce_core::port::Coin;
use sendonce_core::step::ExecutionRow;
use sendonce_core::{Entry, ExecutionFact, ExecutionId, Fact, Position, SlotFact};

use crate::db::{Link, Values, values};
use crate::rows::{self, LaneKey};
use crate::{JournalError, Result};

/// An intent is named by its id here, and by its `seq` in the tables.
#[derive(Default)]
pub struct LookUps {
    /// Intent, lane, slot.
    pub bindings: Vec<Values>,
    /// Lane, slot, pinned outpoint.
    pub slots: Vec<Values>,
    /// Hash, lane, slot.
    pub hashes: BTreeSet<Values>,
    /// Hash, intent.
    pub guards: BTreeSet<Values>,
    /// Intent, lane, state, open.
    pub executions: BTreeMap<ExecutionId, Values>,
    /// Lane, slot.
    pub closed_slots: BTreeSet<Values>,
}

impl LookUps {
    pub fn derive(&mut self, lane: LaneKey, entry: &Entry) {
        match &entry.fact {
            Fact::Slot(slot, SlotFact::Bound { intents, inputs, .. }) => {
                self.bindings.extend(intents.iter().map(|id| values![*id, lane, *slot]));
                self.slots.push(values![lane, *slot, inputs.first().map(pinned)]);
            }
            Fact::Slot(slot, fact) => {
                self.hashes.extend(rows::indexed_hash(fact).map(|hash| values![rows::short(hash), lane, *slot]));
            }
            Fact::Execution(id, ExecutionFact::GuardSeen { tx, .. }) => {
                self.guards.insert(values![rows::short(tx), *id]);
            }
            _ => {}
        }
    }

    pub fn update(&mut self, lane: LaneKey, executions: &[ExecutionRow], closed_slots: &[Position]) {
        for row in executions {
            self.executions.insert(row.id, values![row.id, lane, rows::state_code(row.state), row.open]);
        }
        self.closed_slots.extend(closed_slots.iter().map(|slot| values![lane, *slot]));
    }

    /// Gives each of these intents the row that it starts with.
    pub async fn open_executions(link: &mut Link, ids: Vec<Values>) -> Result<()> {
        let sql = "INSERT INTO executions (seq, lane, org, state, open)
            SELECT seq, lane, org, 0, 1 FROM ({rows}) AS r CROSS JOIN intents WHERE id = column1";
        link.each(sql, ids).await.map(drop)
    }

    pub async fn write(self, link: &mut Link) -> Result<()> {
        // The slot is left null, which the table refuses, for an intent that this lane does not have.
        let bind = "INSERT INTO bindings (seq, lane, slot)
            SELECT i.seq, column2, CASE WHEN i.lane = column2 THEN column3 END
            FROM ({rows}) AS r LEFT JOIN intents AS i ON i.id = column1";
        link.each(bind, self.bindings).await.map_err(|error| match error {
            JournalError::Refused(why) => {
                JournalError::Refused(format!("an intent is bound once, to a new slot of its own lane ({why})"))
            }
            other => other,
        })?;
        link.each("INSERT INTO slots (lane, slot, pinned, open) SELECT r.*, 1 FROM ({rows}) AS r", self.slots).await?;
        let hashes = "INSERT INTO hashes (hash, lane, subject, guard)
            SELECT r.*, 0 FROM ({rows}) AS r WHERE true ON CONFLICT DO NOTHING";
        link.each(hashes, self.hashes).await?;
        let guards = "INSERT INTO hashes (hash, lane, subject, guard)
            SELECT column1, lane, seq, 1 FROM ({rows}) AS r CROSS JOIN intents WHERE id = column2
            ON CONFLICT DO NOTHING";
        link.each(guards, self.guards).await?;
        let states = "UPDATE executions SET state = column3, open = column4 FROM ({rows}) AS r
            WHERE seq = (SELECT i.seq FROM intents AS i WHERE i.id = column1 AND i.lane = column2)";
        link.each(states, self.executions.into_values()).await?;
        let close = "UPDATE slots SET open = 0 FROM ({rows}) AS r WHERE lane = column1 AND slot = column2";
        link.each(close, self.closed_slots).await.map(drop)
    }
}

fn pinned(coin: &Coin) -> Vec<u8> {
    [coin.outpoint.tx.as_slice(), &coin.outpoint.index.to_be_bytes()].concat()
}
