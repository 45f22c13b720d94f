//! What any instance may read of a lane.

use sendonce_core::port::{Checkpoint, TxId};
use sendonce_core::tally::{self, Tallies};
use sendonce_core::{Entry, Fact, LaneFact, LaneId, Position, Summary, U256};

use crate::db::{Connection, Rows, values};
use crate::rows::{self, ENTRY, EntryKind, LaneKey, StoredEntry};
use crate::{Journal, Result, tallies};

/// The id of the lane with this chain and address.
pub const LANE: &str = "(SELECT id FROM lanes WHERE chain = ? AND address = ?)";

impl Journal {
    pub async fn summary(&self, lane: &LaneId) -> Result<Option<Summary>> {
        let sql = "SELECT summary, compared FROM lanes WHERE chain = ? AND address = ?";
        self.store.read(sql, &rows::lane_values(lane)).await?.optional()
    }

    pub async fn lanes(&self) -> Result<Vec<(LaneId, Summary)>> {
        let found = self.store.read("SELECT chain, address, summary, compared FROM lanes ORDER BY id", &[]).await?;
        found.iter().map(|row| Ok((row.read()?, row.read()?))).collect()
    }

    /// The entries about the lane itself, without checkpoints.
    pub async fn lane_entries(&self, lane: &LaneId) -> Result<Vec<Entry>> {
        Ok(self.lane_entries_from(lane, 0).await?.into_iter().map(|(_, entry)| entry).collect())
    }

    /// The same entries with their numbers, from this number on.
    pub async fn lane_entries_from(&self, lane: &LaneId, number: u64) -> Result<Vec<(u64, Entry)>> {
        let of_lane = EntryKind::of_lane(&[EntryKind::Lane]);
        let sql = format!(
            "SELECT {ENTRY} FROM entries AS e WHERE e.lane = {LANE} AND {of_lane} AND e.number >= ? ORDER BY e.number"
        );
        let found: Vec<StoredEntry> =
            self.store.read(&sql, &values![&lane.chain, &lane.address, number]).await?.all()?;
        Ok(found.into_iter().map(|stored| (stored.number, stored.entry)).collect())
    }

    /// Up to `limit` of the lane's checkpoints with their numbers, oldest first, from the number after `after`.
    pub async fn checkpoints(&self, lane: &LaneId, after: u64, limit: u64) -> Result<Vec<(u64, Checkpoint)>> {
        let select = |kind| {
            let of_kind = EntryKind::of_lane(&[kind]);
            format!(
                "SELECT * FROM (SELECT {ENTRY} FROM entries AS e WHERE e.lane = {LANE} AND {of_kind}
                    AND e.number > ? ORDER BY e.number LIMIT ?) AS m"
            )
        };
        let sql = format!(
            "{} UNION ALL {} ORDER BY 2 LIMIT ?",
            select(EntryKind::Checkpoint),
            select(EntryKind::WholeCheckpoint)
        );
        let sought = values![&lane.chain, &lane.address, after, limit];
        let mut checkpoints = Vec::new();
        for row in self.store.read(&sql, &[sought.clone(), sought, values![limit]].concat()).await? {
            let stored: StoredEntry = row.read()?;
            if let Fact::Lane(LaneFact::Checkpoint { checkpoint }) = stored.entry.fact {
                checkpoints.push((stored.number, checkpoint));
            }
        }
        Ok(checkpoints)
    }

    /// A tally's buckets, from this one on.
    pub async fn tally(&self, name: &str, since_bucket: u64) -> Result<Tallies> {
        let sql = "SELECT name, bucket, total FROM tallies WHERE name = ? AND bucket >= ?";
        tallies::read(&self.store.read(sql, &values![name, since_bucket]).await?)
    }

    /// The sum of those.
    pub async fn total(&self, name: &str, since_bucket: u64) -> Result<U256> {
        Ok(tally::sum(&self.tally(name, since_bucket).await?, name, since_bucket..=tally::PENDING))
    }

    /// Up to `limit` bound positions, in order, starting at `from`.
    pub async fn known_positions(&self, lane: &LaneId, from: Position, limit: usize) -> Result<Vec<Position>> {
        let sql = format!("SELECT slot FROM slots WHERE lane = {LANE} AND slot >= ? ORDER BY slot LIMIT ?");
        let (from, limit) = (i64::try_from(from).unwrap_or(i64::MAX), i64::try_from(limit).unwrap_or(i64::MAX));
        let found = self.store.read(&sql, &values![&lane.chain, &lane.address, from, limit]).await?;
        found.all()
    }

    /// Whether the lane signed this transaction, or recorded it as spending a slot or setting a guard.
    pub async fn knows_hash(&self, lane: &LaneId, hash: TxId) -> Result<bool> {
        let sql = format!("SELECT 1 FROM hashes WHERE hash = ? AND lane = {LANE} LIMIT 1");
        Ok(!self.store.read(&sql, &values![rows::short(&hash), &lane.chain, &lane.address]).await?.is_empty())
    }
}

/// Takes the lane's row lock, and makes the row first if need be.
pub async fn lock(connection: &mut Connection, lane: &LaneId) -> Result<LaneKey> {
    let find = "SELECT id FROM lanes WHERE chain = ? AND address = ? {lock}";
    let lane = rows::lane_values(lane);
    let mut found = connection.run(find, &lane).await?;
    if found.is_empty() {
        connection.run("INSERT INTO lanes (chain, address) VALUES (?, ?) ON CONFLICT DO NOTHING", &lane).await?;
        found = connection.run(find, &lane).await?;
    }
    found.one()
}
