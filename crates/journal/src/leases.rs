//! Who writes each lane.
//!
//! A lease lasts as long as its holder's heartbeat, so renewing takes no lane's lock. The clock decides only when a
//! lease may be taken over: the epoch is what stops a stale writer.

use std::collections::BTreeMap;
use std::time::Duration;

use sendonce_core::LaneId;
use uuid::Uuid;

use crate::db::{Json, Row, Rows, millis, values};
use crate::rows::LaneKey;
use crate::{Journal, Result, Signal, lanes};

/// How long an instance counts as live between announcing itself and its first heartbeat.
const FIRST_HEARTBEAT: Duration = Duration::from_secs(5);
/// An instance that has been silent for this long is forgotten.
const FORGOTTEN_AFTER: Duration = Duration::from_hours(7 * 24);

/// A heartbeat that lasts this much longer than our own was made before the database's clock was set back.
const FROM_THE_FUTURE: Duration = Duration::from_hours(1);

const HEARTBEAT: &str = "INSERT INTO instances (holder, expires) VALUES (?, {now} + ?)
    ON CONFLICT (holder) DO UPDATE SET expires = excluded.expires";

#[derive(Debug)]
pub struct Lease {
    pub(crate) lane: LaneId,
    pub(crate) key: LaneKey,
    pub(crate) holder: String,
    pub(crate) epoch: u64,
    pub(crate) mark: Mark,
    pub(crate) in_doubt: bool,
}

/// Tells a lease from every other, even from one that a database gave out before it went back in time.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LeaseId {
    token: i64,
    /// Voiding a lease raises the epoch and keeps the token.
    epoch: u64,
}

/// How far a writer has seen its commits acknowledged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mark {
    /// Names the lease. A database that went back in time gives out the same epoch again, but not the same token.
    pub(crate) token: i64,
    pub(crate) commits: u64,
}

impl Mark {
    /// Whether it lacks commits that were acknowledged under the same lease.
    pub fn is_short_of(self, seen: Self) -> bool {
        self.token == seen.token && self.commits < seen.commits
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Placement {
    pub lane: LaneId,
    /// None once the lease has expired.
    pub holder: Option<String>,
    /// The live instances that can run it, sorted.
    pub candidates: Vec<String>,
}

impl Placement {
    fn unheld(lane: &LaneId) -> Self {
        Self { lane: lane.clone(), holder: None, candidates: Vec::new() }
    }
}

impl Lease {
    pub fn lane(&self) -> &LaneId {
        &self.lane
    }

    pub fn id(&self) -> LeaseId {
        LeaseId { token: self.mark.token, epoch: self.epoch }
    }

    pub fn epoch(&self) -> u64 {
        self.epoch
    }

    pub fn mark(&self) -> Mark {
        self.mark
    }
}

impl Journal {
    /// None while another live instance holds the lane. A holder may take its own lane again, which fences its old
    /// lease. New keys are refused until the new lease commits a summary that says `compared`.
    pub async fn acquire(&self, lane: &LaneId, holder: &str, ttl: Duration) -> Result<Option<Lease>> {
        let mut connection = self.store.begin().await?;
        let key = lanes::lock(&mut connection, lane).await?;
        let rival = "SELECT 1 FROM lanes AS l JOIN instances AS i ON i.holder = l.holder
            WHERE l.id = ? AND l.holder <> ? AND i.expires > {now}";
        if self.is_shared() && !connection.run(rival, &values![key, holder]).await?.is_empty() {
            return connection.commit().await.map(|()| None);
        }
        let token = Uuid::new_v4().as_u64_pair().1.cast_signed();
        let end_last =
            "INSERT INTO tenures (token, commits) SELECT token, commits FROM lanes WHERE id = ? AND token <> 0";
        connection.run(end_last, &values![key]).await?;
        let take = "UPDATE lanes SET holder = ?, token = ?, epoch = epoch + 1, compared = 0 WHERE id = ?
            RETURNING epoch, commits";
        let (epoch, commits) = connection.run(take, &values![holder, token, key]).await?.one()?;
        let mark = Mark { token, commits };
        connection.run(HEARTBEAT, &values![holder, millis(ttl)]).await?;
        self.store.commit(connection, &[Signal::Leases]).await?;
        Ok(Some(Lease { lane: lane.clone(), key, holder: holder.into(), epoch, mark, in_doubt: false }))
    }

    /// The instance's heartbeat. Gives its leases as the journal has them, and any other is lost. They can be
    /// released, but not written under.
    pub async fn renew(&self, holder: &str, ttl: Duration) -> Result<Vec<Lease>> {
        // Nothing expires while the lock on a file is held, so an idle server does not write.
        if self.is_shared() {
            self.store.write(HEARTBEAT, &values![holder, millis(ttl)], &[]).await?;
            let cut_short = "UPDATE instances SET expires = {now} + ? WHERE expires > {now} + ?";
            self.store.write(cut_short, &values![millis(ttl), millis(ttl + FROM_THE_FUTURE)], &[]).await?;
        }
        let held = "SELECT chain, address, id, epoch, token, commits FROM lanes WHERE holder = ? ORDER BY id";
        let held = self.store.read(held, &values![holder]).await?;
        let lease = |row: &Row| {
            Ok(Lease {
                lane: row.read()?,
                key: row.column("id")?,
                holder: holder.into(),
                epoch: row.column("epoch")?,
                mark: Mark { token: row.column("token")?, commits: row.column("commits")? },
                in_doubt: true,
            })
        };
        held.iter().map(lease).collect()
    }

    /// Does nothing if the lane has been acquired since.
    pub async fn release(&self, lease: &Lease) -> Result<()> {
        let sql = "UPDATE lanes SET holder = NULL WHERE id = ? AND token = ?";
        self.store.write(sql, &values![lease.key, lease.mark.token], &[Signal::Leases]).await.map(drop)
    }

    /// Says which lanes this instance can sign for.
    pub async fn announce(&self, holder: &str, lanes: &[LaneId]) -> Result<()> {
        let mut connection = self.store.begin().await?;
        connection.run("DELETE FROM instances WHERE expires < {now} - ?", &values![millis(FORGOTTEN_AFTER)]).await?;
        let sql = "INSERT INTO instances (holder, expires, lanes) VALUES (?, {now} + ?, ?)
            ON CONFLICT (holder) DO UPDATE SET lanes = excluded.lanes";
        connection.run(sql, &values![holder, millis(FIRST_HEARTBEAT), serde_json::to_string(lanes)?]).await?;
        self.store.commit(connection, &[Signal::Leases]).await
    }

    /// Every lane that the journal or a live instance knows, sorted.
    pub async fn placement(&self) -> Result<Vec<Placement>> {
        let sql = "WITH live AS (SELECT holder, lanes FROM instances WHERE expires > {now} OR ? = 0)
            SELECT chain, address, live.holder AS holder, NULL AS can_run
            FROM lanes AS l LEFT JOIN live ON live.holder = l.holder
            UNION ALL SELECT NULL, NULL, holder, lanes FROM live";
        let mut placements: BTreeMap<LaneId, Placement> = BTreeMap::new();
        for row in self.store.read(sql, &values![self.is_shared()]).await? {
            if let Some(Json(lanes)) = row.column::<Option<Json<Vec<LaneId>>>>("can_run")? {
                for lane in lanes {
                    placements.entry(lane).or_insert_with_key(Placement::unheld).candidates.push(row.column("holder")?);
                }
            } else {
                placements.entry(row.read()?).or_insert_with_key(Placement::unheld).holder = row.column("holder")?;
            }
        }
        for placement in placements.values_mut() {
            placement.candidates.sort();
        }
        Ok(placements.into_values().collect())
    }

    /// Releases all of an instance's lanes, and forgets it.
    pub async fn leave(&self, holder: &str) -> Result<()> {
        let mut connection = self.store.begin().await?;
        let release =
            "UPDATE lanes SET holder = NULL WHERE id IN (SELECT id FROM lanes WHERE holder = ? ORDER BY id {lock})";
        connection.run(release, &values![holder]).await?;
        connection.run("DELETE FROM instances WHERE holder = ?", &values![holder]).await?;
        self.store.commit(connection, &[Signal::Leases]).await
    }
}
