//! Reads the stored totals. They are wider than either database's integers, so they are summed here.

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
