//! Finds intents and entries that were changed, removed or added behind the triggers. Each row must be what its own
//! body would be stored as, and each lane's rows must count from 1 to the number that the lane has written.

use std::collections::BTreeMap;

use sendonce_core::Entry;

use super::{Differences, PAGE};
use crate::Result;
use crate::db::{Link, Row, values};
use crate::rows::{self, ENTRY_COLUMNS, INTENT_COLUMNS, LaneKey};

struct Table {
    name: &'static str,
    /// The first two are the lane and the number.
    columns: &'static str,
    is_intact: fn(&Row) -> Result<bool>,
}

const TABLES: [Table; 2] = [
    Table { name: "intents", columns: INTENT_COLUMNS, is_intact: intent_is_intact },
    Table { name: "entries", columns: ENTRY_COLUMNS, is_intact: entry_is_intact },
];

fn intent_is_intact(row: &Row) -> Result<bool> {
    let intent = rows::intent(row, 8)?;
    Ok(rows::intent_row(row.int(0)?, row.unsigned(1)?, &intent, row.get(8)?) == row.values("iiiiiibbb")?)
}

fn entry_is_intact(row: &Row) -> Result<bool> {
    let fact = rows::fact(row.maybe_id(6)?, row.maybe_unsigned(5)?, row.get(7)?)?;
    let entry = Entry { at: row.unsigned(2)?, fact };
    Ok(rows::entry_row(row.int(0)?, row.unsigned(1)?, &entry, row.get(7)?) == row.values("iiiiiibb")?)
}

#[derive(Default)]
struct Lane {
    name: String,
    written: i64,
    seen: i64,
}

pub(super) async fn check(link: &mut Link, found: &mut Differences) -> Result<()> {
    for Table { name: table, columns, is_intact } in TABLES {
        let mut lanes: BTreeMap<LaneKey, Lane> = BTreeMap::new();
        for row in link.run(&format!("SELECT chain, address, id, {table} FROM lanes"), &[]).await? {
            lanes.insert(row.int(2)?, Lane { name: rows::lane_id(&row)?.to_string(), written: row.int(3)?, seen: 0 });
        }
        let sql = format!("SELECT {columns}, seq FROM {table} WHERE seq > ? ORDER BY seq LIMIT {PAGE}");
        let (mut after, seq) = (i64::MIN, columns.split(',').count());
        loop {
            let page = link.run(&sql, &values![after]).await?;
            let Some(last) = page.last() else { break };
            after = last.int(seq)?;
            for row in &page {
                let (lane, number, seq) = (lanes.entry(row.int(0)?).or_default(), row.int(1)?, row.int(seq)?);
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
