//! Reads the stored totals. They are wider than either database's integers, so they are summed here.

use sendonce_core::U256;
use sendonce_core::amount::I256;
use sendonce_core::tally::{Tallies, TallyKey};

use crate::Result;
use crate::db::Row;

/// Reads rows of name, bucket and total.
pub fn read(rows: &[Row]) -> Result<Tallies> {
    let read = |row: &Row| {
        let (name, bucket, total) = row.read()?;
        Ok((TallyKey { name, bucket }, I256::from_be_bytes::<32>(total)))
    };
    rows.iter().map(read).collect()
}

pub fn sum(tallies: &Tallies, name: &str, since_bucket: u64) -> U256 {
    let from = TallyKey { name: name.into(), bucket: since_bucket };
    let buckets = tallies.range(from..).take_while(|(key, _)| key.name == name);
    buckets.fold(I256::ZERO, |sum, (_, total)| sum.saturating_add(*total)).max(I256::ZERO).into_raw()
}
