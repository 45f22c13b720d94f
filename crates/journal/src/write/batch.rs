//! One transaction for many writes: lock and read, decide in memory, then write each table once.

use std::collections::{BTreeMap, BTreeSet};

use sendonce_core::{Entry, LaneId};

use super::admit::Known;
use super::look_ups::LookUps;
use super::totals::Totals;
use super::{Admitted, Work};
use crate::activity::Rollups;
use crate::db::{Link, Store, Values, values};
use crate::rows::{self, ENTRY_COLUMNS, INTENT_COLUMNS, LaneKey};
use crate::{Delivery, Result, Signal, body};

/// A locked row of `lanes`.
#[derive(Clone, PartialEq)]
pub struct Lane {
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
    /// A new one to store.
    pub summary: Option<String>,
}

pub struct Batch {
    pub lanes: BTreeMap<LaneId, Lane>,
    pub known: Known,
    pub totals: Totals,
    pub rows: NewRows,
}

#[derive(Default)]
pub struct NewRows {
    pub intents: Vec<Values>,
    pub admitted: Vec<Values>,
    pub entries: Vec<Values>,
    pub look_ups: LookUps,
    pub rollups: Rollups,
    pub answers: Vec<Values>,
    pub deliveries: Vec<Values>,
    pub signals: BTreeSet<Signal>,
}

/// `again` says that an earlier try at the same work may have been committed.
pub(super) async fn write(store: &Store, work: &[&Work], again: bool) -> Result<Vec<Result<Admitted>>> {
    let mut link = store.begin().await?;
    let mut known = Known::originals(&mut link, work).await?;
    let named = work.iter().filter_map(|work| match work {
        Work::Admit(admission) => Some(&admission.intent.lane),
        Work::Commit(commit) => Some(&commit.lane),
        Work::Close { .. } => None,
    });
    let named = named.chain(known.lanes_of_originals()).collect();
    let before = lock_lanes(&mut link, named).await?;
    known.read(&mut link, work, again).await?;
    let totals = Totals::lock(&mut link, work).await?;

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
    batch.rows.write(&mut link).await?;
    batch.totals.write(&mut link).await?;
    batch.lanes.retain(|id, lane| before.get(id) != Some(lane));
    store_lanes(&mut link, batch.lanes.into_values().collect()).await?;
    store.commit(link, &signals).await?;
    Ok(outcomes)
}

/// Everyone takes these locks in the order of the ids, and before any other.
async fn lock_lanes(link: &mut Link, lanes: BTreeSet<&LaneId>) -> Result<BTreeMap<LaneId, Lane>> {
    let sql = "SELECT chain, address, id, holder, epoch, token, commits, intents, entries, compared, paused, suspect
        FROM ({rows}) AS r CROSS JOIN lanes WHERE chain = column1 AND address = column2 ORDER BY id {lock}";
    let wanted: Vec<Values> = lanes.into_iter().map(rows::lane_values).collect();
    let mut locked = BTreeMap::new();
    for row in link.each(sql, wanted).await? {
        let lane = Lane {
            key: row.int(2)?,
            holder: row.get(3)?,
            epoch: row.unsigned(4)?,
            token: row.int(5)?,
            commits: row.unsigned(6)?,
            intents: row.unsigned(7)?,
            entries: row.unsigned(8)?,
            compared: row.flag(9)?,
            paused: row.flag(10)?,
            suspect: row.get(11)?,
            summary: None,
        };
        locked.insert(rows::lane_id(&row)?, lane);
    }
    Ok(locked)
}

async fn store_lanes(link: &mut Link, lanes: Vec<Lane>) -> Result<()> {
    let sql = "UPDATE lanes SET commits = column2, intents = column3, entries = column4, compared = column5,
        paused = column6, suspect = column7, summary = coalesce(column8, summary)
        FROM ({rows}) AS r WHERE id = column1";
    let row = |Lane { key, commits, intents, entries, compared, paused, suspect, summary, .. }| {
        values![key, commits, intents, entries, compared, paused, suspect, summary]
    };
    let rows: Vec<Values> = lanes.into_iter().map(row).collect();
    link.each(sql, rows).await.map(drop)
}

impl NewRows {
    pub fn append(&mut self, lane: &mut Lane, entry: &Entry) -> Result<()> {
        lane.entries += 1;
        self.entries.push(rows::entry_row(lane.key, lane.entries, entry, body::pack(&entry.fact.to_json()?)));
        self.look_ups.derive(lane.key, entry);
        Ok(())
    }

    pub fn queue(&mut self, deliveries: &[Delivery]) {
        for Delivery { id, endpoint, body } in deliveries {
            self.deliveries.push(values![id, endpoint, body]);
            self.signals.insert(Signal::Deliveries);
        }
    }

    async fn write(self, link: &mut Link) -> Result<()> {
        link.each(&format!("INSERT INTO intents ({INTENT_COLUMNS}) {{rows}}"), self.intents).await?;
        LookUps::open_executions(link, self.admitted).await?;
        link.each(&format!("INSERT INTO entries ({ENTRY_COLUMNS}) {{rows}}"), self.entries).await?;
        self.look_ups.write(link).await?;
        self.rollups.write(link).await?;
        let answer = "UPDATE commands SET answered = 1, refusal = column3 FROM ({rows}) AS r
            WHERE seq = column1 AND lane + 0 = column2 AND answered + 0 = 0";
        link.each(answer, self.answers).await?;
        let queue = "INSERT INTO deliveries (id, endpoint, body, due) SELECT r.*, {now} FROM ({rows}) AS r";
        link.each(queue, self.deliveries).await.map(drop)
    }
}
