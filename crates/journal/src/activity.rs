//! Counts by the minute and by the hour, so that a plot costs the same however large the journal is.

use std::collections::BTreeMap;

use sendonce_core::rules::{HOUR, MINUTE};
use sendonce_core::{Intent, Millis, Status};

use crate::db::{Link, Row, Values, values};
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
        let sql = "SELECT start - start % ?, CAST(sum(accepted) AS BIGINT), CAST(sum(confirmed) AS BIGINT),
                CAST(sum(waited) AS BIGINT)
            FROM activity WHERE org = ? AND span = ? AND start >= (
                SELECT CASE WHEN start - ? > ? THEN start - ? ELSE ? END FROM activity
                WHERE org = ? AND span = ? ORDER BY start DESC LIMIT 1)
            GROUP BY 1 ORDER BY 1";
        let (org, since, reach) = (rows::tag(&[org]), since - since % bucket, MAX_SPANS * span);
        let values = values![bucket, org, span, reach, since, reach, since, org, span];
        let read = |row: &Row| {
            let (start, accepted, confirmed) = (row.unsigned(0)?, row.unsigned(1)?, row.unsigned(2)?);
            Ok(Activity { start, accepted, confirmed, mean_confirm_ms: row.unsigned(3)?.checked_div(confirmed) })
        };
        self.store.read(sql, &values).await?.iter().map(read).collect()
    }
}

/// What a batch adds: accepted, confirmed and time waited, by organisation, span, start and lane.
#[derive(Default)]
pub struct Rollups(BTreeMap<(i64, Millis, Millis, LaneKey), [u64; 3]>);

impl Rollups {
    pub fn accepted(&mut self, lane: LaneKey, intent: &Intent) {
        self.add(lane, &intent.org, intent.created_at, [1, 0, 0]);
    }

    pub fn confirmed(&mut self, lane: LaneKey, status: &Status) {
        if let Some(at) = status.settled_at {
            let waited = at.saturating_sub(status.intent.created_at).min(u32::MAX.into());
            self.add(lane, &status.intent.org, at, [0, 1, waited]);
        }
    }

    fn add(&mut self, lane: LaneKey, org: &str, at: Millis, amounts: [u64; 3]) {
        let org = rows::tag(&[org]);
        for span in [MINUTE, HOUR] {
            let sums = self.0.entry((org, span, at - at % span, lane)).or_default();
            sums.iter_mut().zip(amounts).for_each(|(sum, amount)| *sum += amount);
        }
    }

    pub async fn write(self, link: &mut Link) -> Result<()> {
        let mut rows: Vec<Values> = Vec::new();
        for ((org, span, start, lane), [accepted, confirmed, waited]) in self.0 {
            rows.push(values![org, span, start, lane, accepted, confirmed, waited]);
        }
        let sql = "INSERT INTO activity (org, span, start, lane, accepted, confirmed, waited) {rows}
            ON CONFLICT (org, span, start, lane) DO UPDATE SET accepted = activity.accepted + excluded.accepted,
                confirmed = activity.confirmed + excluded.confirmed, waited = activity.waited + excluded.waited";
        link.each(sql, rows).await.map(drop)
    }
}
