//! Counts by the minute and by the hour, so that a plot costs the same however large the journal is.

use std::collections::BTreeMap;

use sendonce_core::rules::{HOUR, MINUTE};
use sendonce_core::{Intent, Millis, Status};

use crate::db::{Connection, Row, Values, typed_row, values};
use crate::rows::{self, LaneKey};
use crate::{Journal, Result};

/// A plot reaches back at most this many minutes, or hours if its buckets are whole hours, from the latest activity.
const MAX_SPANS: u64 = 2400;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Activity {
    pub start: Millis,
    pub accepted: u64,
    pub confirmed: u64,
    /// From acceptance, over those confirmed in this bucket.
    pub mean_confirm_ms: Option<Millis>,
}

impl Journal {
    /// The buckets that had any activity, oldest first. Each starts at a multiple of `bucket_ms`, which is rounded
    /// down to whole minutes.
    pub async fn activity(&self, org: &str, since: Millis, bucket_ms: Millis) -> Result<Vec<Activity>> {
        let bucket = (bucket_ms / MINUTE).clamp(1, u32::MAX.into()) * MINUTE;
        let span = if bucket.is_multiple_of(HOUR) { HOUR } else { MINUTE };
        let sql = "SELECT start - start % ? AS bucket, CAST(sum(accepted) AS BIGINT) AS accepted,
                CAST(sum(confirmed) AS BIGINT) AS confirmed, CAST(sum(waited) AS BIGINT) AS waited
            FROM activity WHERE org = ? AND span = ? AND start >= (
                SELECT CASE WHEN start - ? > ? THEN start - ? ELSE ? END FROM activity
                WHERE org = ? AND span = ? ORDER BY start DESC LIMIT 1)
            GROUP BY 1 ORDER BY 1";
        let (org, since, reach) = (rows::name_hash(&[org]), since - since % bucket, MAX_SPANS * span);
        let values = values![bucket, org, span, reach, since, reach, since, org, span];
        let read = |row: &Row| {
            let Counts { accepted, confirmed, waited } = row.read()?;
            let mean_confirm_ms = waited.checked_div(confirmed);
            Ok(Activity { start: row.column("bucket")?, accepted, confirmed, mean_confirm_ms })
        };
        self.store.read(sql, &values).await?.iter().map(read).collect()
    }
}

typed_row! {
    #[derive(Default)]
    struct Counts {
        accepted: u64,
        confirmed: u64,
        /// The sum of the times from acceptance to confirmation.
        waited: Millis,
    }
}

/// What a batch adds to the counts, by organisation, span, start and lane.
#[derive(Default)]
pub struct Rollups(BTreeMap<(i64, Millis, Millis, LaneKey), Counts>);

impl Rollups {
    pub fn accepted(&mut self, lane: LaneKey, intent: &Intent) {
        self.add(lane, &intent.org, intent.created_at, &Counts { accepted: 1, confirmed: 0, waited: 0 });
    }

    pub fn confirmed(&mut self, lane: LaneKey, status: &Status) {
        if let Some(at) = status.settled_at {
            let waited = at.saturating_sub(status.intent.created_at).min(u32::MAX.into());
            self.add(lane, &status.intent.org, at, &Counts { accepted: 0, confirmed: 1, waited });
        }
    }

    fn add(&mut self, lane: LaneKey, org: &str, at: Millis, counts: &Counts) {
        let org = rows::name_hash(&[org]);
        for span in [MINUTE, HOUR] {
            let sums = self.0.entry((org, span, at - at % span, lane)).or_default();
            sums.accepted += counts.accepted;
            sums.confirmed += counts.confirmed;
            sums.waited += counts.waited;
        }
    }

    pub async fn write(self, connection: &mut Connection) -> Result<()> {
        let mut rows: Vec<Values> = Vec::new();
        for ((org, span, start, lane), Counts { accepted, confirmed, waited }) in self.0 {
            rows.push(values![org, span, start, lane, accepted, confirmed, waited]);
        }
        let sql = "INSERT INTO activity (org, span, start, lane, accepted, confirmed, waited) {rows}
            ON CONFLICT (org, span, start, lane) DO UPDATE SET accepted = activity.accepted + excluded.accepted,
                confirmed = activity.confirmed + excluded.confirmed, waited = activity.waited + excluded.waited";
        connection.each(sql, rows).await.map(drop)
    }
}
