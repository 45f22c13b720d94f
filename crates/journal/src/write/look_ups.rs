//! The look-up rows that follow from entries, for live commits and for a rebuild alike.

use std::collections::{BTreeMap, BTreeSet};

use sendonce_core::port::Coin;
use sendonce_core::step::ExecutionRow;
use sendonce_core::{Booking, Entry, ExecutionFact, ExecutionId, Fact, Position, SlotFact};

use crate::db::{Connection, Values, table_row, values};
use crate::rows::{self, HASH_OF_GUARD, HASH_OF_SLOT, LaneKey};
use crate::{JournalError, Result};

/// An intent is named by its id here, and by its `seq` in the tables.
#[derive(Default)]
pub struct LookUps {
    pub bindings: Vec<BindingRow>,
    pub slots: Vec<SlotRow>,
    pub hashes: BTreeSet<SlotHashRow>,
    pub guards: BTreeSet<GuardHashRow>,
    pub executions: BTreeMap<ExecutionId, StateRow>,
    pub follow_ups: Vec<FollowUpRow>,
    pub closed_slots: BTreeSet<(LaneKey, Position)>,
    /// A reorg opens a slot again if it had been final. One that is in `closed_slots` as well has closed since.
    orphaned_slots: BTreeSet<Values>,
}

table_row! {
    pub struct BindingRow {
        pub execution: ExecutionId,
        pub lane: LaneKey,
        pub slot: Position,
    }
}

table_row! {
    pub struct SlotRow {
        pub lane: LaneKey,
        pub slot: Position,
        pub pinned: Option<Vec<u8>>,
        pub open: bool,
    }
}

table_row! {
    pub struct SlotHashRow {
        pub hash: Vec<u8>,
        pub lane: LaneKey,
        pub slot: Position,
    }
}

table_row! {
    pub struct GuardHashRow {
        pub hash: Vec<u8>,
        pub execution: ExecutionId,
    }
}

table_row! {
    pub struct StateRow {
        pub execution: ExecutionId,
        pub lane: LaneKey,
        pub state: i64,
        pub open: bool,
        pub executed: Option<bool>,
        pub sent_coin: bool,
        pub fee: Option<String>,
 pub unpaid: bool,
    }
}

table_row! {
    pub struct FollowUpRow {
        pub execution: ExecutionId,
        pub follow_up: i64,
    }
}

impl LookUps {
    pub fn derive(&mut self, lane: LaneKey, entry: &Entry) {
        match &entry.fact {
            Fact::Slot(slot, SlotFact::Bound { intents, inputs, .. }) => {
                self.bindings.extend(intents.iter().map(|id| BindingRow { execution: *id, lane, slot: *slot }));
                self.slots.push(SlotRow { lane, slot: *slot, pinned: inputs.first().map(pinned), open: true });
            }
            Fact::Slot(slot, SlotFact::Orphaned { .. }) => drop(self.orphaned_slots.insert(values![lane, *slot])),
            Fact::Slot(slot, fact) => {
                if let Some(hash) = rows::indexed_hash(fact) {
                    self.hashes.insert(SlotHashRow { hash: rows::short(hash), lane, slot: *slot });
                }
            }
            Fact::Execution(id, ExecutionFact::GuardSeen { tx, .. }) => {
                self.guards.insert(GuardHashRow { hash: rows::short(tx), execution: *id });
            }
            Fact::Execution(id, ExecutionFact::Retried { .. }) => {
                self.follow_ups.push(FollowUpRow { execution: *id, follow_up: rows::RETRIED });
            }
            Fact::Execution(id, ExecutionFact::Closed { .. }) => {
                self.follow_ups.push(FollowUpRow { execution: *id, follow_up: rows::CLOSED });
            }
            _ => {}
        }
    }

    pub fn update(&mut self, lane: LaneKey, executions: &[ExecutionRow], closed_slots: &[Position]) {
        for &ExecutionRow { id, state, open, booking: Booking { executed, sent_coin, fee, is_unpaid: unpaid } } in
            executions
        {
            let (state, fee) = (rows::state_code(state), rows::digits(fee));
            self.executions.insert(id, StateRow { execution: id, lane, state, open, executed, sent_coin, fee, unpaid });
        }
        self.closed_slots.extend(closed_slots.iter().map(|slot| (lane, *slot)));
    }

    pub async fn write(self, connection: &mut Connection) -> Result<()> {
        // The slot is left null, which the table refuses, for an intent that this lane does not have.
        let bind = "INSERT INTO bindings (seq, lane, slot)
            SELECT i.seq, column2, CASE WHEN i.lane = column2 THEN column3 END
            FROM ({rows}) AS r LEFT JOIN intents AS i ON i.id = column1";
        connection.each(bind, self.bindings).await.map_err(|error| match error {
            JournalError::Refused(why) => {
                JournalError::Refused(format!("an intent is bound once, to a new slot of its own lane ({why})"))
            }
            other => other,
        })?;
        connection.each("INSERT INTO slots (lane, slot, pinned, open) {rows}", self.slots).await?;
        let hashes = format!(
            "INSERT INTO hashes (hash, lane, subject, guard)
                SELECT r.*, {HASH_OF_SLOT} FROM ({{rows}}) AS r WHERE true ON CONFLICT DO NOTHING"
        );
        connection.each(&hashes, self.hashes).await?;
        let guards = format!(
            "INSERT INTO hashes (hash, lane, subject, guard)
                SELECT column1, lane, seq, {HASH_OF_GUARD} FROM ({{rows}}) AS r CROSS JOIN intents WHERE id = column2
                ON CONFLICT DO NOTHING"
        );
        connection.each(&guards, self.guards).await?;
        let reopen_executions = "UPDATE executions SET open = 1 WHERE seq IN
            (SELECT b.seq FROM ({rows}) AS r CROSS JOIN bindings AS b WHERE b.lane = column1 AND b.slot = column2)";
        connection.each(reopen_executions, self.orphaned_slots.clone()).await?;
        let reopen_slots = "UPDATE slots SET open = 1 FROM ({rows}) AS r WHERE lane = column1 AND slot = column2";
        connection.each(reopen_slots, self.orphaned_slots).await?;
        write_states(connection, self.executions, self.follow_ups).await?;
        let close = "UPDATE slots SET open = 0 FROM ({rows}) AS r WHERE lane = column1 AND slot = column2";
        let closed: Vec<Values> = self.closed_slots.into_iter().map(|(lane, slot)| values![lane, slot]).collect();
        connection.each(close, closed).await.map(drop)
    }
}

pub async fn write_states(
    connection: &mut Connection,
    executions: BTreeMap<ExecutionId, StateRow>,
    follow_ups: Vec<FollowUpRow>,
) -> Result<()> {
    let states = "UPDATE executions
        SET state = column3, open = column4, executed = column5, sent_coin = column6, fee = column7,
            unpaid = column8 FROM ({rows}) AS r
        WHERE seq = (SELECT i.seq FROM intents AS i WHERE i.id = column1 AND i.lane = column2)";
    connection.each(states, executions.into_values()).await?;
    let followed = "UPDATE executions SET follow_up = column2 FROM ({rows}) AS r
        WHERE seq = (SELECT i.seq FROM intents AS i WHERE i.id = column1)";
    connection.each(followed, follow_ups).await.map(drop)
}

fn pinned(coin: &Coin) -> Vec<u8> {
    [coin.outpoint.tx.as_slice(), &coin.outpoint.index.to_be_bytes()].concat()
}
