//! Webhooks that are yet to be delivered. They are queued in the commit that they tell of.

use std::time::Duration;

use crate::db::{Row, Values, only, values};
use crate::leases::millis;
use crate::{Journal, Result};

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

impl Journal {
    /// Those that are due, oldest first. No one else is given them for `hold`.
    pub async fn claim_deliveries(&self, endpoint: &str, limit: usize, hold: Duration) -> Result<Vec<Claimed>> {
        let sql = "WITH taken AS MATERIALIZED (
                SELECT seq FROM deliveries WHERE endpoint = ? AND due <= {now} ORDER BY due, seq LIMIT ? {skip_locked}
            )
            UPDATE deliveries SET due = {now} + ?, tries = tries + 1 WHERE seq IN (SELECT seq FROM taken)
            RETURNING seq, id, body, tries - 1";
        let values = values![endpoint, i64::try_from(limit).unwrap_or(i64::MAX), millis(hold)];
        let read = |row: &Row| {
            let delivery = Delivery { id: row.get(1)?, endpoint: endpoint.into(), body: row.get(2)? };
            Ok((row.int(0)?, Claimed { delivery, tries: row.int(3)?.try_into().unwrap_or(u32::MAX) }))
        };
        let mut claimed: Vec<_> = self.store.write(sql, &values, &[]).await?.iter().map(read).collect::<Result<_>>()?;
        claimed.sort_by_key(|(seq, _)| *seq);
        Ok(claimed.into_iter().map(|(_, claimed)| claimed).collect())
    }

    pub async fn delivered(&self, ids: &[String]) -> Result<()> {
        let ids: Vec<Values> = ids.iter().map(|id| values![id]).collect();
        let mut link = self.store.begin().await?;
        link.each("DELETE FROM deliveries WHERE id IN ({rows})", ids).await?;
        link.commit().await
    }

    /// Makes it due again after `delay`.
    pub async fn defer(&self, id: &str, delay: Duration) -> Result<()> {
        let sql = "UPDATE deliveries SET due = {now} + ? WHERE id = ?";
        self.store.write(sql, &values![millis(delay), id], &[]).await.map(drop)
    }

    pub async fn pending_deliveries(&self, endpoint: &str) -> Result<u64> {
        let sql = "SELECT count(*) FROM deliveries WHERE endpoint = ?";
        only(&self.store.read(sql, &values![endpoint]).await?)?.unsigned(0)
    }
}
