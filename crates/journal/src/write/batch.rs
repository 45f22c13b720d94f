//! One transaction for many writes: lock and read, decide in memory, then write each table once.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use sendonce_core::{Entry, Intent, LaneId};

use super::known::Known;
use super::look_ups::LookUps;
use super::openings::{self, Openings};
use super::totals::Totals;
use super::work::{Admitted, Work};
use crate::activity::Rollups;
use crate::db::{Connection, Rows, Store, TableRow, Values, typed_row, values};
use crate::rows::{self, EntryRow, IntentRow, LaneKey};
use crate::{Delivery, Result, Signal, body, outbox};

typed_row! {
    /// A locked row of `lanes`.
    #[derive(Clone, PartialEq)]
    pub struct LockedLane {
        pub key: LaneKey,
        pub holder: Option<String>,
        pub epoch: u64,
        pub token: i64,
        pub commits: u64,
        pub intents: u64,
        pub entries: u64,
        pub compared: bool,
        pub paused: bool,
        pub suspect: Option<String>,
        pub org: Option<String>,
        /// A new summary to store. The stored one is not read.
        pub summary: Option<String>,
    }
}

pub struct Batch {
    pub lanes: BTreeMap<LaneId, LockedLane>,
    pub known: Known,
    pub totals: Totals,
    pub rows: NewRows,
}

#[derive(Default)]
pub struct NewRows {
    pub intents: Vec<IntentRow>,
    pub admitted: Vec<Arc<Intent>>,
    pub entries: Vec<EntryRow>,
    pub look_ups: LookUps,
    pub rollups: Rollups,
    pub answers: Vec<Values>,
    pub deliveries: Vec<Values>,
    pub signals: BTreeSet<Signal>,
}

/// `again` says that an earlier try at the same work may have been committed.
pub(super) async fn write(store: &Store, work: &[&Work], again: bool) -> Result<Vec<Result<Admitted>>> {
    let mut connection = store.begin().await?;
    let mut known = Known::originals(&mut connection, work).await?;
    let named = work.iter().filter_map(|work| match work {
        Work::Admit(admission) => admission.intents.first().map(|intent| &intent.lane),
        Work::Commit(commit) => Some(&commit.lane),
        Work::Close { .. } => None,
    });
    let named = named.chain(known.lanes_of_originals()).collect();
    let before = lock_lanes(&mut connection, named).await?;
    known.read(&mut connection, work, again).await?;
    let totals = Totals::lock(&mut connection, work).await?;

    let mut batch = Batch { lanes: before.clone(), known, totals, rows: NewRows::default() };
    let mut outcomes = Vec::with_capacity(work.len());
    for work in work {
        outcomes.push(match work {
            Work::Admit(admission) => Ok(batch.admit(admission)?),
            Work::Close { id, by, at } => Ok(batch.close(*id, by, *at)?),
            Work::Commit(commit) => batch.commit(commit, again)?,
        });
    }

    let signals: Vec<Signal> = std::mem::take(&mut batch.rows.signals).into_iter().collect();
    batch.rows.write(&mut connection).await?;
    batch.totals.write(&mut connection).await?;
    batch.lanes.retain(|id, lane| before.get(id) != Some(lane));
    store_lanes(&mut connection, batch.lanes.into_values().collect()).await?;
    store.commit(connection, &signals).await?;
    Ok(outcomes)
}

/// Everyone takes these locks in the order of the ids, and before any other.
async fn lock_lanes(connection: &mut Connection, lanes: BTreeSet<&LaneId>) -> Result<BTreeMap<LaneId, LockedLane>> {
    let sql = "SELECT chain, address, id AS key, holder, epoch, token, commits, intents, entries, compared, paused,
            suspect, org, NULL AS summary
        FROM ({rows}) AS r CROSS JOIN lanes WHERE chain = column1 AND address = column2 ORDER BY id {lock}";
    let wanted: Vec<Values> = lanes.into_iter().map(rows::lane_values).collect();
    connection.each(sql, wanted).await?.iter().map(|row| Ok((row.read()?, row.read()?))).collect()
}

async fn store_lanes(connection: &mut Connection, lanes: Vec<LockedLane>) -> Result<()> {
    let sql = "UPDATE lanes SET commits = column2, intents = column3, entries = column4, compared = column5,
        paused = column6, suspect = column7, summary = coalesce(column8, summary), org = column9
        FROM ({rows}) AS r WHERE id = column1";
    let row = |LockedLane { key, commits, intents, entries, compared, paused, suspect, summary, org, .. }| {
        values![key, commits, intents, entries, compared, paused, suspect, summary, org]
    };
    let rows: Vec<Values> = lanes.into_iter().map(row).collect();
    connection.each(sql, rows).await.map(drop)
}

impl NewRows {
    pub fn append(&mut self, lane: &mut LockedLane, entry: &Entry) -> Result<()> {
        lane.entries += 1;
        self.entries.push(EntryRow::new(lane.key, lane.entries, entry, body::pack(&entry.fact.to_json()?)));
        self.look_ups.derive(lane.key, entry);
        Ok(())
    }

    pub fn queue(&mut self, deliveries: &[Delivery]) {
        for Delivery { id, endpoint, body } in deliveries {
            self.deliveries.push(values![id, endpoint, body]);
            self.signals.insert(Signal::Deliveries);
        }
    }

    async fn write(self, connection: &mut Connection) -> Result<()> {
        let places =
            connection.each(&(insert::<IntentRow>("intents") + " RETURNING id, seq, lane"), self.intents).await?;
        Openings::of(connection, openings::locate(self.admitted, places.all()?)?).await?.write(connection).await?;
        connection.each(&insert::<EntryRow>("entries"), self.entries).await?;
        self.look_ups.write(connection).await?;
        self.rollups.write(connection).await?;
        let answer = "UPDATE commands SET answered = 1, refusal = column3 FROM ({rows}) AS r
            WHERE seq = column1 AND lane + 0 = column2 AND answered + 0 = 0";
        connection.each(answer, self.answers).await?;
        connection.each(outbox::QUEUE, self.deliveries).await.map(drop)
    }
}

fn insert<T: TableRow>(table: &str) -> String {
    format!("INSERT INTO {table} ({}) {{rows}}", T::COLUMNS.join(", "))
}
