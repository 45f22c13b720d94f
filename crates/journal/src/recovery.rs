//! What a lane reads: its unfinished work when it starts, and from then on whatever arrives for it.

use std::sync::Arc;

use sendonce_core::decision::Command;
use sendonce_core::port::Checkpoint;
use sendonce_core::step::ClosedSlots;
use sendonce_core::{Entry, Fact, Intent, LaneFact, LaneId, SlotFact};

use crate::db::{Connection, Json, Rows, Values, values};
use crate::rows::{self, ENTRY, EntryKind, LaneKey, StoredEntry};
use crate::{Journal, JournalError, Lease, Mark, Result, Signal};

const LOST_COMMITS: &str = "the database has lost commits that it had acknowledged";
/// Open executions are read this many at a time, which bounds the raw rows in memory.
const PAGE: u64 = 1000;
/// A lane asks a provider about the block of each, and comes back for more if the reorg goes deeper.
const CLOSED_SLOTS_AT_ONCE: u64 = 128;

/// How much of its inbox a lane has been given.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Cursor {
    intent: i64,
    command: u64,
}

#[derive(Debug)]
pub struct Recovered {
    /// The open intents, in the order of their admission.
    pub intents: Vec<Arc<Intent>>,
    /// The entries of the lane itself (without checkpoints), of open executions and slots, and of the highest closed
    /// slot.
    pub entries: Vec<Entry>,
    /// From the last whole one on.
    pub checkpoints: Vec<Checkpoint>,
    pub cursor: Cursor,
    /// Why the journal may be behind the chain. It is given at each recovery until the lane commits a pause for
    /// `journal_behind_chain`, or a summary that says `compared`.
    pub suspect: Option<String>,
}

#[derive(Debug)]
pub struct Inbox {
    pub intents: Vec<Arc<Intent>>,
    pub commands: Vec<(u64, Command)>,
    pub cursor: Cursor,
}

impl Journal {
    /// `last` is the mark of this instance's previous lease on the lane, if it had one.
    pub async fn recover(&self, lease: &Lease, last: Option<Mark>) -> Result<Recovered> {
        if let Some(last) = last
            && self.is_behind(&lease.lane, last).await?
        {
            let sql = "UPDATE lanes SET suspect = ? WHERE id = ? AND token = ? AND epoch = ?";
            self.store.write(sql, &values![LOST_COMMITS, lease.key, lease.mark.token, lease.epoch], &[]).await?;
        }
        let mut connection = self.store.snapshot().await?;
        let held = "SELECT suspect FROM lanes WHERE id = ? AND token = ? AND epoch = ? AND holder IS NOT NULL";
        let held = connection.run(held, &values![lease.key, lease.mark.token, lease.epoch]).await?;
        let suspect = held.optional()?.ok_or(JournalError::Fenced)?;
        let (intents, cursor) = open_intents(&mut connection, lease.key).await?;
        let mut stored = open_entries(&mut connection, lease.key).await?;
        stored.extend(checkpoints(&mut connection, lease.key).await?);
        connection.commit().await?;
        let (mut entries, mut checkpoints) = (Vec::new(), Vec::new());
        for entry in rows::in_order(stored) {
            match entry.fact {
                Fact::Lane(LaneFact::Checkpoint { checkpoint }) => checkpoints.push(checkpoint),
                _ => entries.push(entry),
            }
        }
        Ok(Recovered { intents, entries, checkpoints, cursor, suspect })
    }

    /// The checkpoints that a recovery would start from.
    pub async fn current_checkpoints(&self, lane: &LaneId) -> Result<Vec<Checkpoint>> {
        let mut connection = self.store.snapshot().await?;
        let key =
            connection.run("SELECT id FROM lanes WHERE chain = ? AND address = ?", &rows::lane_values(lane)).await?;
        let stored = match key.optional()? {
            Some(key) => checkpoints(&mut connection, key).await?,
            None => Vec::new(),
        };
        connection.commit().await?;
        let checkpoint = |entry: Entry| match entry.fact {
            Fact::Lane(LaneFact::Checkpoint { checkpoint }) => Some(checkpoint),
            _ => None,
        };
        Ok(rows::in_order(stored).into_iter().filter_map(checkpoint).collect())
    }

    /// The lane's highest closed slots, for a lane that has seen a final block replaced.
    pub async fn closed_slots(&self, lane: &LaneId) -> Result<ClosedSlots> {
        let mut connection = self.store.snapshot().await?;
        let slots = "SELECT lane, slot FROM slots
            WHERE lane = (SELECT id FROM lanes WHERE chain = ? AND address = ?) AND open = 0 ORDER BY slot DESC LIMIT ?";
        let slots = connection.run(slots, &values![&lane.chain, &lane.address, CLOSED_SLOTS_AT_ONCE]).await?.all()?;
        let mut stored = rows::slot_entries(&mut connection, &slots).await?;
        let members = stored.iter().flat_map(|stored| match &stored.entry.fact {
            Fact::Slot(_, SlotFact::Bound { intents, .. }) => intents.as_slice(),
            _ => &[],
        });
        let ids: Vec<Values> = members.map(|id| values![*id]).collect();
        let bodies = "SELECT body FROM ({rows}) AS r CROSS JOIN intents WHERE id = column1";
        let bodies = connection.each(bodies, ids.clone()).await?;
        let intents = bodies.all()?.into_iter().map(rows::intent).collect::<Result<_>>()?;
        let own = format!("SELECT {ENTRY} FROM ({{rows}}) AS r CROSS JOIN entries AS e WHERE e.execution = column1");
        stored.extend(connection.each(&own, ids).await?.all::<StoredEntry>()?);
        connection.commit().await?;
        Ok(ClosedSlots { intents, entries: rows::in_order(stored), chain_began_at: None })
    }

    /// For an instance that is back in touch with the database, whoever holds the lane now. If the commits up to its
    /// `last` mark are gone, this voids the lease so that the lane recovers and pauses, and returns true.
    pub async fn report_if_behind(&self, lane: &LaneId, last: Mark) -> Result<bool> {
        let behind = self.is_behind(lane, last).await?;
        if behind {
            let sql = "UPDATE lanes SET suspect = ?, compared = 0, epoch = epoch + 1 WHERE chain = ? AND address = ?";
            self.store.write(sql, &values![LOST_COMMITS, &lane.chain, &lane.address], &[Signal::Leases]).await?;
        }
        Ok(behind)
    }

    /// The lane's own count proves nothing, as another instance may have raised it since the loss.
    async fn is_behind(&self, lane: &LaneId, last: Mark) -> Result<bool> {
        let reached = "SELECT commits FROM tenures WHERE token = ?
            UNION ALL SELECT commits FROM lanes WHERE chain = ? AND address = ? AND token = ?";
        let reached = self.store.read(reached, &values![last.token, &lane.chain, &lane.address, last.token]).await?;
        Ok(reached.optional::<u64>()? < Some(last.commits))
    }

    /// What was admitted or submitted since the cursor, in order. Fails once the lease is lost.
    pub async fn inbox(&self, lease: &Lease, cursor: Cursor) -> Result<Inbox> {
        // An intent stays open at least until its lane has seen it.
        let sql = "SELECT 'lease' AS part, id AS seq, NULL AS intent, '' AS command FROM lanes
                WHERE id = ? AND token = ? AND epoch = ? AND holder IS NOT NULL
            UNION ALL SELECT 'intent', x.seq, (SELECT body FROM intents WHERE seq = x.seq), '' FROM executions AS x
                WHERE x.lane = ? AND x.open = 1 AND x.seq > ?
            UNION ALL SELECT 'command', seq, NULL, body FROM commands WHERE lane = ? AND answered = 0 AND seq > ?
            ORDER BY part, seq";
        let key = lease.key;
        let values = values![key, lease.mark.token, lease.epoch, key, cursor.intent, key, cursor.command];
        let mut inbox = Inbox { intents: Vec::new(), commands: Vec::new(), cursor };
        let mut held = false;
        for row in self.store.read(sql, &values).await? {
            match row.column("part")? {
                "lease" => held = true,
                "intent" => {
                    inbox.cursor.intent = row.column("seq")?;
                    inbox.intents.push(rows::intent(row.column("intent")?)?);
                }
                _ => {
                    let Json(command) = row.column("command")?;
                    inbox.cursor.command = row.column("seq")?;
                    inbox.commands.push((inbox.cursor.command, command));
                }
            }
        }
        if held { Ok(inbox) } else { Err(JournalError::Fenced) }
    }
}

async fn open_intents(connection: &mut Connection, lane: LaneKey) -> Result<(Vec<Arc<Intent>>, Cursor)> {
    let sql = "SELECT x.seq, (SELECT body FROM intents WHERE seq = x.seq) FROM executions AS x
        WHERE x.lane = ? AND x.open = 1 AND x.seq > ? ORDER BY x.seq LIMIT ?";
    let (mut intents, mut cursor) = (Vec::new(), Cursor::default());
    loop {
        let page = connection.run(sql, &values![lane, cursor.intent, PAGE]).await?;
        if page.is_empty() {
            return Ok((intents, cursor));
        }
        for (seq, body) in page.all()? {
            cursor.intent = seq;
            intents.push(rows::intent(body)?);
        }
    }
}

async fn open_entries(connection: &mut Connection, lane: LaneKey) -> Result<Vec<StoredEntry>> {
    let of_lane = EntryKind::of_lane(&[EntryKind::Lane]);
    let others = format!(
        "SELECT {ENTRY} FROM entries AS e WHERE e.lane = ? AND {of_lane}
        UNION ALL SELECT {ENTRY} FROM executions AS x CROSS JOIN entries AS e
            WHERE x.lane = ? AND x.open = 1 AND e.execution = (SELECT id FROM intents WHERE seq = x.seq)"
    );
    let mut stored: Vec<StoredEntry> = connection.run(&others, &values![lane, lane]).await?.all()?;
    let slots = "SELECT lane, slot FROM slots WHERE lane = ? AND open = 1
        UNION ALL
        SELECT * FROM (SELECT lane, slot FROM slots WHERE lane = ? AND open = 0 ORDER BY slot DESC LIMIT 1) AS s";
    let slots = connection.run(slots, &values![lane, lane]).await?.all()?;
    for page in slots.chunks(PAGE as usize) {
        stored.extend(rows::slot_entries(connection, page).await?);
    }
    Ok(stored)
}

async fn checkpoints(connection: &mut Connection, lane: LaneKey) -> Result<Vec<StoredEntry>> {
    let any_checkpoint = EntryKind::of_lane(&[EntryKind::Checkpoint, EntryKind::WholeCheckpoint]);
    let whole_checkpoint = EntryKind::of_lane(&[EntryKind::WholeCheckpoint]);
    let sql = format!(
        "SELECT {ENTRY} FROM entries AS e WHERE e.lane = ? AND {any_checkpoint} AND e.number >= coalesce(
            (SELECT number FROM entries WHERE lane = ? AND {whole_checkpoint} ORDER BY number DESC LIMIT 1), 0)"
    );
    connection.run(&sql, &values![lane, lane]).await?.all()
}
