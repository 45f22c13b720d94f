//! Compares the look-up tables and tallies with the fold: each row that should be there is, and no others are.

use std::collections::BTreeSet;

use alloy_primitives::hex;
use sendonce_core::ExecutionId;
use sendonce_core::tally::Tallies;

use super::Differences;
use super::fold::Walk;
use crate::Result;
use crate::db::{Link, Value, Values, only};
use crate::write::look_ups::LookUps;
use crate::write::totals;

struct Check {
    /// Finds the match of one expected row.
    stored: &'static str,
    /// What to say of one that has none, from its first columns, which are of these `kinds`.
    complaint: fn(&[Value]) -> String,
    kinds: &'static str,
}

const EXECUTION: Check = Check {
    stored: "intents AS i CROSS JOIN executions AS x WHERE i.id = column1 AND x.seq = i.seq AND x.org + 0 = i.org
        AND x.lane + 0 = column2 AND x.state + 0 = column3 AND x.open + 0 = column4",
    complaint: |row| format!("the stored state of execution {} differs from its entries", id(row, 0)),
    kinds: "b",
};
const BINDING: Check = Check {
    stored: "intents AS i CROSS JOIN bindings AS b
        WHERE i.id = column1 AND b.seq = i.seq AND b.lane + 0 = column2 AND b.slot + 0 = column3",
    complaint: |row| format!("execution {} is not stored as bound to slot {}", id(row, 0), shown(row, 2)),
    kinds: "bii",
};
const SLOT: Check = Check {
    stored: "slots WHERE lane = column1 AND slot = column2 AND pinned IS NOT DISTINCT FROM column3
        AND open + 0 = column4",
    complaint: |row| format!("slot {} of lane {} is not stored as its entries say", shown(row, 1), shown(row, 0)),
    kinds: "ii",
};
const HASH: Check = Check {
    stored: "hashes WHERE hash = column1 AND lane = column2 AND guard = 0 AND subject = column3",
    complaint: |row| format!("transaction {}… of slot {} is not in the hash index", shown(row, 0), shown(row, 2)),
    kinds: "bii",
};
const GUARD: Check = Check {
    stored: "intents AS i CROSS JOIN hashes AS h
        WHERE i.id = column2 AND h.hash = column1 AND h.lane = i.lane AND h.guard = 1 AND h.subject = i.seq",
    complaint: |row| format!("transaction {}… of execution {} is not in the hash index", shown(row, 0), id(row, 1)),
    kinds: "bb",
};

fn shown(row: &[Value], column: usize) -> String {
    match row.get(column) {
        Some(Value::Int(Some(number))) => number.to_string(),
        Some(Value::Blob(Some(bytes))) => hex::encode(bytes),
        _ => String::new(),
    }
}

fn id(row: &[Value], column: usize) -> ExecutionId {
    shown(row, column).parse().unwrap_or_default()
}

impl Check {
    /// Gives the number of rows checked.
    async fn run(&self, link: &mut Link, rows: Vec<Values>, found: &mut Differences) -> Result<usize> {
        let sql = format!("SELECT r.* FROM ({{rows}}) AS r WHERE (SELECT 1 FROM {} LIMIT 1) IS NULL", self.stored);
        let count = rows.len();
        for row in link.each(&sql, rows).await? {
            found.add((self.complaint)(&row.values(self.kinds)?));
        }
        Ok(count)
    }
}

pub(super) async fn check(link: &mut Link, found: &mut Differences) -> Result<()> {
    let mut walk = Walk::default();
    let [mut executions, mut bindings, mut slots, mut hashes] = [0; 4];
    while let Some(page) = walk.next(link).await? {
        let LookUps { closed_slots, slots: mut with_open, .. } = page;
        for slot in &mut with_open {
            let open = !slot.get(..2).is_some_and(|key| closed_slots.contains(key));
            slot.push(open.into());
        }
        executions += EXECUTION.run(link, page.executions.into_values().collect(), found).await?;
        bindings += BINDING.run(link, page.bindings, found).await?;
        slots += SLOT.run(link, with_open, found).await?;
        hashes += HASH.run(link, page.hashes.into_iter().collect(), found).await?;
        hashes += GUARD.run(link, page.guards.into_iter().collect(), found).await?;
    }
    for (table, expected) in [("executions", executions), ("bindings", bindings), ("slots", slots), ("hashes", hashes)]
    {
        let stored = only(&link.run(&format!("SELECT count(*) FROM {table}"), &[]).await?)?.unsigned(0)?;
        if stored != expected as u64 {
            found.add(format!("the table {table} has {stored} rows, and the journal accounts for {expected}"));
        }
    }
    let stored = totals::read(&link.run("SELECT name, bucket, total FROM tallies", &[]).await?)?;
    for key in stored.keys().chain(walk.tallies.keys()).collect::<BTreeSet<_>>() {
        let total = |tallies: &Tallies| tallies.get(key).copied().unwrap_or_default();
        let (stored, folded) = (total(&stored), total(&walk.tallies));
        if stored != folded {
            found.add(format!("the total {} (bucket {}) is {stored}, and should be {folded}", key.name, key.bucket));
        }
    }
    Ok(())
}
