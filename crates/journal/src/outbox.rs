//! Webhooks that are yet to be delivered. They are queued in the commit that they tell of.

use std::time::Duration;

use crate::db::{Rows, Values, millis, typed_row, values};
use crate::{Journal, Result, Signal};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Delivery {
    /// No other delivery has it, to this endpoint or any other.
    pub id: String,
    pub endpoint: String,
    pub body: String,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Claimed {
    pub delivery: Delivery,
    /// How often it was claimed before.
    pub tries: u32,
}

typed_row! {
    struct ClaimedRow {
        seq: i64,
        id: String,
        body: String,
        earlier_tries: i64,
    }
}

pub const QUEUE: &str = "INSERT INTO deliveries (id, endpoint, body, due) SELECT r.*, {now} FROM ({rows}) AS r";

impl Journal {
    /// For news that no lane's commit carries.
    pub async fn queue_deliveries(&self, deliveries: &[Delivery]) -> Result<()> {
        let rows: Vec<Values> = deliveries.iter().map(|one| values![&one.id, &one.endpoint, &one.body]).collect();
        let mut connection = self.store.begin().await?;
        connection.each(QUEUE, rows).await?;
        self.store.commit(connection, &[Signal::Deliveries]).await
    }

    /// Claims the deliveries that are due, oldest first. No other caller gets them until `hold` has passed.
    pub async fn claim_deliveries(&self, endpoint: &str, limit: usize, hold: Duration) -> Result<Vec<Claimed>> {
        let sql = "WITH taken AS MATERIALIZED (
                SELECT seq FROM deliveries WHERE endpoint = ? AND due <= {now} ORDER BY due, seq LIMIT ? {skip_locked}
            )
            UPDATE deliveries SET due = {now} + ?, tries = tries + 1 WHERE seq IN (SELECT seq FROM taken)
            RETURNING seq, id, body, tries - 1 AS earlier_tries";
        let values = values![endpoint, i64::try_from(limit).unwrap_or(i64::MAX), millis(hold)];
        let mut rows: Vec<ClaimedRow> = self.store.write(sql, &values, &[]).await?.all()?;
        rows.sort_by_key(|row| row.seq);
        let claimed = |ClaimedRow { id, body, earlier_tries, .. }| Claimed {
            delivery: Delivery { id, endpoint: endpoint.into(), body },
            tries: earlier_tries.try_into().unwrap_or(u32::MAX),
        };
        Ok(rows.into_iter().map(claimed).collect())
    }

    pub async fn delivered(&self, ids: &[String]) -> Result<()> {
        let ids: Vec<Values> = ids.iter().map(|id| values![id]).collect();
        let mut connection = self.store.begin().await?;
        connection.each("DELETE FROM deliveries WHERE id IN ({rows})", ids).await?;
        connection.commit().await
    }

    /// Makes it due again after `delay`.
    pub async fn defer(&self, id: &str, delay: Duration) -> Result<()> {
        let sql = "UPDATE deliveries SET due = {now} + ? WHERE id = ?";
        self.store.write(sql, &values![millis(delay), id], &[]).await.map(drop)
    }

    pub async fn pending_deliveries(&self, endpoint: &str) -> Result<u64> {
        let sql = "SELECT count(*) FROM deliveries WHERE endpoint = ?";
        self.store.read(sql, &values![endpoint]).await?.one()
    }
}
