//! The tallies that a batch reads and changes. They are wider than either database's integers, so they are summed here.

use std::collections::{BTreeMap, BTreeSet};

use sendonce_core::U256;
use sendonce_core::amount::I256;
use sendonce_core::tally::{Limit, Share, Tallies, TallyKey};

use super::Work;
use crate::db::{Link, Row, Values, values};
use crate::{Result, rows};

#[derive(Default)]
pub struct Totals {
    totals: Tallies,
    changed: BTreeSet<TallyKey>,
}

impl Totals {
    pub(super) async fn lock(link: &mut Link, work: &[&Work]) -> Result<Self> {
        let mut touched = Tallies::new();
        let key = |limit: &Limit| (TallyKey { name: limit.name.clone(), bucket: limit.since_bucket }, I256::ZERO);
        for work in work {
            match work {
                Work::Admit(admission) => {
                    Share::opening(&admission.intent).add_to(&admission.intent, &mut touched);
                    touched.extend(admission.limits.iter().map(key));
                }
                Work::Commit(asked) => touched.extend(asked.commit.tallies.clone()),
                Work::Close { .. } => {}
            }
        }
        let mut oldest = BTreeMap::new();
        for TallyKey { name, bucket } in touched.into_keys() {
            oldest.entry(name).or_insert(bucket);
        }
        if link.is_postgres() {
            // A credential's totals are shared by lanes, and a total that has no row yet needs a lock too.
            let locks: BTreeSet<Values> = oldest.keys().map(|name| values![rows::tag(&[name])]).collect();
            link.each("SELECT pg_advisory_xact_lock(column1) FROM ({rows}) AS r", locks).await?;
        }
        let sql = "SELECT name, bucket, total FROM ({rows}) AS r CROSS JOIN tallies
            WHERE name = column1 AND bucket >= column2";
        let wanted: Vec<Values> = oldest.into_iter().map(|(name, bucket)| values![name, bucket]).collect();
        Ok(Self { totals: read(&link.each(sql, wanted).await?)?, changed: BTreeSet::new() })
    }

    /// With how much of it is used already.
    pub fn first_exceeded<'a>(&self, limits: &'a [Limit], share: &Tallies) -> Option<(&'a Limit, U256)> {
        limits.iter().find_map(|limit| {
            let used = sum(&self.totals, &limit.name, limit.since_bucket);
            (used.saturating_add(sum(share, &limit.name, 0)) > limit.max).then_some((limit, used))
        })
    }

    pub fn add(&mut self, amounts: &Tallies) {
        for (key, amount) in amounts.iter().filter(|(_, amount)| !amount.is_zero()) {
            let total = self.totals.entry(key.clone()).or_default();
            *total = total.saturating_add(*amount);
            self.changed.insert(key.clone());
        }
    }

    pub async fn write(self, link: &mut Link) -> Result<()> {
        let row = |(key, total): (TallyKey, I256)| values![key.name, key.bucket, total.to_be_bytes::<32>().to_vec()];
        let rows: Vec<Values> =
            self.totals.into_iter().filter(|(key, _)| self.changed.contains(key)).map(row).collect();
        let sql = "INSERT INTO tallies (name, bucket, total) {rows}
            ON CONFLICT (name, bucket) DO UPDATE SET total = excluded.total";
        link.each(sql, rows).await.map(drop)
    }
}

/// Reads rows of name, bucket and total.
pub fn read(rows: &[Row]) -> Result<Tallies> {
    let read = |row: &Row| {
        Ok((TallyKey { name: row.get(0)?, bucket: row.unsigned(1)? }, I256::from_be_bytes::<32>(row.bytes(2)?)))
    };
    rows.iter().map(read).collect()
}

pub fn sum(tallies: &Tallies, name: &str, since_bucket: u64) -> U256 {
    let from = TallyKey { name: name.into(), bucket: since_bucket };
    let buckets = tallies.range(from..).take_while(|(key, _)| key.name == name);
    buckets.fold(I256::ZERO, |sum, (_, total)| sum.saturating_add(*total)).max(I256::ZERO).into_raw()
}
