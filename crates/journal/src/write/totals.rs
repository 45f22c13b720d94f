//! The tallies that a batch reads and changes.

use std::collections::{BTreeMap, BTreeSet};

use sendonce_core::amount::I256;
use sendonce_core::tally::{Limit, Tallies, TallyKey};
use sendonce_core::{U256, tally};

use super::work::Work;
use crate::db::{Connection, Values, values};
use crate::tallies::read;
use crate::{Result, rows};

#[derive(Default)]
pub struct Totals {
    totals: Tallies,
    changed: BTreeSet<TallyKey>,
}

impl Totals {
    pub async fn lock(connection: &mut Connection, work: &[&Work]) -> Result<Self> {
        let mut touched = Tallies::new();
        let key = |limit: &Limit| (TallyKey { name: limit.name.clone(), bucket: limit.since_bucket }, I256::ZERO);
        for work in work {
            match work {
                Work::Admit(admission) => {
                    touched.extend(tally::of_new(&admission.intents));
                    touched.extend(admission.limits.iter().map(key));
                }
                Work::Commit(asked) => {
                    touched.extend(asked.commit.tallies.clone());
                    touched.extend(asked.commit.limits.iter().map(key));
                }
                Work::Close { .. } => {}
            }
        }
        let mut oldest = BTreeMap::new();
        for TallyKey { name, bucket } in touched.into_keys() {
            oldest.entry(name).or_insert(bucket);
        }
        if connection.is_postgres() {
            // A credential's totals are shared by lanes, and a total that has no row yet needs a lock too.
            let locks: BTreeSet<Values> = oldest.keys().map(|name| values![rows::name_hash(&[name])]).collect();
            connection.each("SELECT pg_advisory_xact_lock(column1) FROM ({rows}) AS r", locks).await?;
        }
        let sql = "SELECT name, bucket, total FROM ({rows}) AS r CROSS JOIN tallies
            WHERE name = column1 AND bucket >= column2";
        let wanted: Vec<Values> = oldest.into_iter().map(|(name, bucket)| values![name, bucket]).collect();
        Ok(Self { totals: read(&connection.each(sql, wanted).await?)?, changed: BTreeSet::new() })
    }

    /// The first limit that this share would exceed, and how much of that limit is used already.
    pub fn first_exceeded<'a>(&self, limits: &'a [Limit], share: &Tallies) -> Option<(&'a Limit, U256)> {
        limits.iter().find_map(|limit| {
            let used = limit.used(&self.totals);
            (used.saturating_add(limit.needed(share)) > limit.max).then_some((limit, used))
        })
    }

    pub fn add(&mut self, amounts: &Tallies) {
        for (key, amount) in amounts.iter().filter(|(_, amount)| !amount.is_zero()) {
            let total = self.totals.entry(key.clone()).or_default();
            *total = total.saturating_add(*amount);
            self.changed.insert(key.clone());
        }
    }

    pub async fn write(self, connection: &mut Connection) -> Result<()> {
        let row = |(key, total): (TallyKey, I256)| values![key.name, key.bucket, total.to_be_bytes::<32>().to_vec()];
        let rows: Vec<Values> =
            self.totals.into_iter().filter(|(key, _)| self.changed.contains(key)).map(row).collect();
        let sql = "INSERT INTO tallies (name, bucket, total) {rows}
            ON CONFLICT (name, bucket) DO UPDATE SET total = excluded.total";
        connection.each(sql, rows).await.map(drop)
    }
}
