//! Compares the look-up tables and tallies with the fold: each row that should be there is, and no others are.

use std::collections::BTreeSet;

use alloy_primitives::hex;
use sendonce_core::tally::Tallies;

use super::differences::Differences;
use super::fold::{PAGE, PagedFold};
use crate::db::{Connection, Rows, TableRow, schema};
use crate::rows::{HASH_OF_GUARD, HASH_OF_SLOT};
use crate::write::look_ups::{BindingRow, FollowUpRow, GuardHashRow, SlotHashRow, SlotRow, StateRow};
use crate::write::openings::{self, OpeningRow, Openings, TermRow};
use crate::{Result, tallies};

/// A row that the fold says a look-up table must have.
trait Expected: TableRow {
    /// The tables and the condition that find its stored match. Its fields are `column1`, `column2` and so on.
    fn stored(format: u64) -> String;

    /// What to report when there is no match.
    fn complaint(&self) -> String;
}

impl Expected for StateRow {
    fn stored(format: u64) -> String {
        let books = "AND x.executed IS NOT DISTINCT FROM column5 AND x.sent_coin = column6 AND x.unpaid = column8
            AND x.fee IS NOT DISTINCT FROM column7";
        format!(
            "intents AS i CROSS JOIN executions AS x WHERE i.id = column1 AND x.seq = i.seq AND x.org + 0 = i.org
            AND x.lane + 0 = column2 AND x.state + 0 = column3 AND x.open + 0 = column4 {}",
            if format < schema::KEEPS_BOOKS { "" } else { books }
        )
    }

    fn complaint(&self) -> String {
        format!("the stored state of execution {} differs from its entries", self.execution)
    }
}

impl Expected for OpeningRow {
    fn stored(_: u64) -> String {
        let same = |(name, at)| format!(" AND x.{name} IS NOT DISTINCT FROM column{at}");
        format!(
            "executions AS x WHERE x.seq = column1{}",
            Self::COLUMNS.iter().zip(1..).skip(3).map(same).collect::<String>()
        )
    }

    fn complaint(&self) -> String {
        format!("the stored amounts or labels of intent {} differ from its record", self.seq)
    }
}

impl Expected for TermRow {
    fn stored(_: u64) -> String {
        "terms WHERE term = column1 AND seq = column2".into()
    }

    fn complaint(&self) -> String {
        format!("intent {} is missing from the index of filters", self.seq)
    }
}

impl Expected for FollowUpRow {
    fn stored(_: u64) -> String {
        "intents AS i CROSS JOIN executions AS x WHERE i.id = column1 AND x.seq = i.seq AND x.follow_up = column2"
            .into()
    }

    fn complaint(&self) -> String {
        format!("execution {} is not stored as retried or closed", self.execution)
    }
}

impl Expected for BindingRow {
    fn stored(_: u64) -> String {
        "intents AS i CROSS JOIN bindings AS b
            WHERE i.id = column1 AND b.seq = i.seq AND b.lane + 0 = column2 AND b.slot + 0 = column3"
            .into()
    }

    fn complaint(&self) -> String {
        format!("execution {} is not stored as bound to slot {}", self.execution, self.slot)
    }
}

impl Expected for SlotRow {
    fn stored(_: u64) -> String {
        "slots WHERE lane = column1 AND slot = column2 AND pinned IS NOT DISTINCT FROM column3 AND open + 0 = column4"
            .into()
    }

    fn complaint(&self) -> String {
        format!("slot {} of lane {} is not stored as its entries say", self.slot, self.lane)
    }
}

impl Expected for SlotHashRow {
    fn stored(_: u64) -> String {
        format!("hashes WHERE hash = column1 AND lane = column2 AND guard = {HASH_OF_SLOT} AND subject = column3")
    }

    fn complaint(&self) -> String {
        format!("transaction {}… of slot {} is not in the hash index", hex::encode(&self.hash), self.slot)
    }
}

impl Expected for GuardHashRow {
    fn stored(_: u64) -> String {
        format!(
            "intents AS i CROSS JOIN hashes AS h WHERE i.id = column2
                AND h.hash = column1 AND h.lane = i.lane AND h.guard = {HASH_OF_GUARD} AND h.subject = i.seq"
        )
    }

    fn complaint(&self) -> String {
        format!("transaction {}… of execution {} is not in the hash index", hex::encode(&self.hash), self.execution)
    }
}

/// Reports each of these rows that is not stored, and gives the number of rows checked.
async fn expect<T: Expected>(connection: &mut Connection, rows: Vec<T>, found: &mut Differences) -> Result<usize> {
    let fields: Vec<String> = T::COLUMNS.iter().zip(1..).map(|(name, at)| format!("column{at} AS {name}")).collect();
    let (fields, stored) = (fields.join(", "), T::stored(schema::format(connection).await?));
    let sql = format!("SELECT {fields} FROM ({{rows}}) AS r WHERE (SELECT 1 FROM {stored} LIMIT 1) IS NULL");
    let count = rows.len();
    for missing in connection.each(&sql, rows).await?.all::<T>()? {
        found.add(missing.complaint());
    }
    Ok(count)
}

pub(super) async fn check(connection: &mut Connection, found: &mut Differences) -> Result<()> {
    let has_books = schema::format(connection).await? >= schema::KEEPS_BOOKS;
    let mut fold = PagedFold::default();
    let [mut executions, mut bindings, mut slots, mut hashes] = [0; 4];
    while let Some(mut page) = fold.next(connection).await? {
        for row in &mut page.slots {
            row.open = !page.closed_slots.contains(&(row.lane, row.slot));
        }
        executions += expect(connection, page.executions.into_values().collect(), found).await?;
        if has_books {
            expect(connection, page.follow_ups, found).await?;
        }
        bindings += expect(connection, page.bindings, found).await?;
        slots += expect(connection, page.slots, found).await?;
        hashes += expect(connection, page.hashes.into_iter().collect(), found).await?;
        hashes += expect(connection, page.guards.into_iter().collect(), found).await?;
    }
    if has_books {
        check_openings(connection, found).await?;
    }
    for (table, expected) in [("executions", executions), ("bindings", bindings), ("slots", slots), ("hashes", hashes)]
    {
        let stored: u64 = connection.run(&format!("SELECT count(*) FROM {table}"), &[]).await?.one()?;
        if stored != expected as u64 {
            found.add(format!("the table {table} has {stored} rows, and the journal accounts for {expected}"));
        }
    }
    let stored = tallies::read(&connection.run("SELECT name, bucket, total FROM tallies", &[]).await?)?;
    for key in stored.keys().chain(fold.tallies.keys()).collect::<BTreeSet<_>>() {
        let total = |tallies: &Tallies| tallies.get(key).copied().unwrap_or_default();
        let (stored, folded) = (total(&stored), total(&fold.tallies));
        if stored != folded {
            found.add(format!("the total {} (bucket {}) is {stored}, and should be {folded}", key.name, key.bucket));
        }
    }
    Ok(())
}

async fn check_openings(connection: &mut Connection, found: &mut Differences) -> Result<()> {
    let mut after = 0;
    loop {
        let page = openings::page_after(connection, after, PAGE).await?;
        let Some(last) = page.last() else { return Ok(()) };
        after = last.seq;
        let Openings { executions, terms, .. } = Openings::of(connection, page).await?;
        expect(connection, executions.into_iter().map(|(row, _)| row).collect(), found).await?;
        expect(connection, terms, found).await?;
    }
}
