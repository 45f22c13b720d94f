//! What any instance may read of a lane.

use sendonce_core::port::{Memo, TxHash};
use sendonce_core::{Entry, Fact, LaneFact, LaneId, Position, Summary, U256};

use crate::db::{Link, only, values};
use crate::rows::{self, ENTRY, LaneKey};
use crate::write::totals;
use crate::{Journal, Result};

/// The id of the lane with this chain and address.
const LANE: &str = "(SELECT id FROM lanes WHERE chain = ? AND address = ?)";

impl Journal {
    pub async fn summary(&self, lane: &LaneId) -> Result<Option<Summary>> {
        let sql = "SELECT summary, compared FROM lanes WHERE chain = ? AND address = ?";
        self.store.read(sql, &rows::lane_values(lane)).await?.first().map(|row| rows::summary(row, 0, 1)).transpose()
    }

    pub async fn lanes(&self) -> Result<Vec<(LaneId, Summary)>> {
        let found = self.store.read("SELECT chain, address, summary, compared FROM lanes ORDER BY id", &[]).await?;
        found.iter().map(|row| Ok((rows::lane_id(row)?, rows::summary(row, 2, 3)?))).collect()
    }

    /// The entries about the lane itself, without memos.
    pub async fn lane_entries(&self, lane: &LaneId) -> Result<Vec<Entry>> {
        let sql = format!("SELECT {ENTRY} FROM entries AS e WHERE e.lane = {LANE} AND e.kind > 1 AND e.kind = 2");
        let found = self.store.read(&sql, &rows::lane_values(lane)).await?;
        Ok(rows::in_order(found.iter().map(rows::entry).collect::<Result<_>>()?))
    }

    /// Up to `limit` of the lane's memos with their numbers, oldest first, from the number after `after`.
    pub async fn memos(&self, lane: &LaneId, after: u64, limit: u64) -> Result<Vec<(u64, Memo)>> {
        let of_kind = |kind| {
            format!(
                "SELECT * FROM (SELECT {ENTRY} FROM entries AS e WHERE e.lane = {LANE} AND e.kind > 1
                    AND e.kind = {kind} AND e.number > ? ORDER BY e.number LIMIT ?) AS m"
            )
        };
        let sql = format!("{} UNION ALL {} ORDER BY 2 LIMIT ?", of_kind(3), of_kind(4));
        let sought = values![&lane.chain, &lane.address, after, limit];
        let mut memos = Vec::new();
        for row in self.store.read(&sql, &[sought.clone(), sought, values![limit]].concat()).await? {
            let placed = rows::entry(&row)?;
            if let Fact::Lane(LaneFact::Memo { memo }) = placed.entry.fact {
                memos.push((placed.number, memo));
            }
        }
        Ok(memos)
    }

    /// A tally, summed from this bucket on.
    pub async fn total(&self, name: &str, since_bucket: u64) -> Result<U256> {
        let sql = "SELECT name, bucket, total FROM tallies WHERE name = ? AND bucket >= ?";
        let tallies = totals::read(&self.store.read(sql, &values![name, since_bucket]).await?)?;
        Ok(totals::sum(&tallies, name, since_bucket))
    }

    /// Up to `limit` bound positions, in order, starting at `from`.
    pub async fn known_positions(&self, lane: &LaneId, from: Position, limit: usize) -> Result<Vec<Position>> {
        let sql = format!("SELECT slot FROM slots WHERE lane = {LANE} AND slot >= ? ORDER BY slot LIMIT ?");
        let (from, limit) = (i64::try_from(from).unwrap_or(i64::MAX), i64::try_from(limit).unwrap_or(i64::MAX));
        let found = self.store.read(&sql, &values![&lane.chain, &lane.address, from, limit]).await?;
        found.iter().map(|row| row.unsigned(0)).collect()
    }

    /// Whether the lane signed this transaction, or recorded it as spending a slot or setting a guard.
    pub async fn knows_hash(&self, lane: &LaneId, hash: TxHash) -> Result<bool> {
        let sql = format!("SELECT 1 FROM hashes WHERE hash = ? AND lane = {LANE} LIMIT 1");
        Ok(!self.store.read(&sql, &values![rows::short(&hash), &lane.chain, &lane.address]).await?.is_empty())
    }
}

/// Takes the lane's row lock, and makes the row first if need be.
pub async fn lock(link: &mut Link, lane: &LaneId) -> Result<LaneKey> {
    let (find, lane) = ("SELECT id FROM lanes WHERE chain = ? AND address = ? {lock}", rows::lane_values(lane));
    let mut found = link.run(find, &lane).await?;
    if found.is_empty() {
        link.run("INSERT INTO lanes (chain, address) VALUES (?, ?) ON CONFLICT DO NOTHING", &lane).await?;
        found = link.run(find, &lane).await?;
    }
    only(&found)?.int(0)
}
