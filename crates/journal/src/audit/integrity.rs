//! Finds intents and entries that were changed, removed or added behind the triggers. Each row must be what its own
//! body would be stored as, and each lane's rows must count from 1 to the number that the lane has written.

use std::collections::BTreeMap;

use sendonce_core::LaneId;

use super::differences::Differences;
use crate::Result;
use crate::db::{Connection, Row, TableRow, typed_row, values};
use crate::rows::{self, EntryRow, IntentRow, LaneKey, StoredEntry};

/// How many rows are in memory at once.
const PAGE: u64 = 512;

struct Table {
    name: &'static str,
    columns: &'static [&'static str],
    is_intact: fn(&Row) -> Result<bool>,
}

const TABLES: [Table; 2] = [
    Table { name: "intents", columns: IntentRow::COLUMNS, is_intact: intent_is_intact },
    Table { name: "entries", columns: EntryRow::COLUMNS, is_intact: entry_is_intact },
];

fn intent_is_intact(row: &Row) -> Result<bool> {
    let stored: IntentRow = row.read()?;
    let intent = rows::intent(&stored.body)?;
    Ok(IntentRow::new(stored.lane, stored.number, &intent, stored.body.clone()) == stored)
}

fn entry_is_intact(row: &Row) -> Result<bool> {
    let stored: EntryRow = row.read()?;
    let StoredEntry { entry, .. } = row.read()?;
    Ok(EntryRow::new(stored.lane, stored.number, &entry, stored.body.clone()) == stored)
}

typed_row! {
    /// Where a row of either table stands: in that table, and among the rows of its lane.
    struct RowNumbers {
        seq: i64,
        lane: LaneKey,
        number: i64,
    }
}

#[derive(Default)]
struct Lane {
    name: String,
    written: i64,
    seen: i64,
}

pub(super) async fn check(connection: &mut Connection, found: &mut Differences) -> Result<()> {
    for Table { name: table, columns, is_intact } in TABLES {
        let mut lanes: BTreeMap<LaneKey, Lane> = BTreeMap::new();
        for row in connection.run(&format!("SELECT chain, address, id, {table} FROM lanes"), &[]).await? {
            let name = row.read::<LaneId>()?.to_string();
            lanes.insert(row.column("id")?, Lane { name, written: row.column(table)?, seen: 0 });
        }
        let sql = format!("SELECT {}, seq FROM {table} WHERE seq > ? ORDER BY seq LIMIT {PAGE}", columns.join(", "));
        let mut after = i64::MIN;
        loop {
            let page = connection.run(&sql, &values![after]).await?;
            if page.is_empty() {
                break;
            }
            for row in &page {
                let RowNumbers { seq, lane, number } = row.read()?;
                after = seq;
                let lane = lanes.entry(lane).or_default();
                let Lane { name, seen, .. } = &*lane;
                if is_intact(row) != Ok(true) {
                    found.add(format!("row {seq} of {table}, of wallet {name}, has been altered"));
                }
                if seen.checked_add(1) != Some(number) {
                    found.add(format!("{table} of wallet {name} are missing: number {number} follows number {seen}"));
                }
                lane.seen = number;
            }
        }
        for Lane { name, written, seen } in lanes.values().filter(|lane| lane.written != lane.seen) {
            found.add(format!("wallet {name} has written {written} {table}, but the last one is number {seen}"));
        }
    }
    Ok(())
}
