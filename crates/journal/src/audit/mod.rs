//! Checks the journal against its checksums and the look-up tables against the journal, and rewrites those tables.

mod compare;
mod fold;
mod integrity;

use crate::db::{Link, Values, schema, values};
use crate::rows::{self, ENTRY, Placed};
use crate::write::look_ups::LookUps;
use crate::write::totals::Totals;
use crate::{Journal, JournalError, Result};

/// How many rows are in memory at once.
const PAGE: u64 = 512;
/// After this many, differences are only counted.
const MAX_LISTED: usize = 1000;

#[derive(Default)]
struct Differences {
    listed: Vec<String>,
    unlisted: u64,
}

impl Differences {
    fn add(&mut self, difference: String) {
        if self.listed.len() < MAX_LISTED {
            self.listed.push(difference);
        } else {
            self.unlisted += 1;
        }
    }
}

impl Journal {
    /// A sentence for each difference found, in one snapshot of the journal.
    pub async fn verify(&self) -> Result<Vec<String>> {
        let mut link = self.store.snapshot().await?;
        link.be_patient().await?;
        let differences = differences(&mut link).await?;
        link.commit().await?;
        Ok(differences)
    }

    /// Rewrites the look-up tables and tallies in one transaction, during which nothing else is written. It refuses a
    /// journal whose intents or entries are damaged.
    pub async fn rebuild(&self) -> Result<()> {
        let mut link = self.store.begin().await?;
        link.be_patient().await?;
        if link.is_postgres() {
            link.script("LOCK TABLE lanes IN EXCLUSIVE MODE").await?;
        }
        let mut damage = Differences::default();
        integrity::check(&mut link, &mut damage).await?;
        if let Some(first) = damage.listed.into_iter().next() {
            return Err(JournalError::Damaged(first));
        }
        schema::clear_look_ups(&mut link).await?;
        let mut walk = fold::Walk::default();
        while let Some(look_ups) = walk.next(&mut link).await? {
            let ids: Vec<Values> = look_ups.executions.keys().map(|id| values![*id]).collect();
            LookUps::open_executions(&mut link, ids).await?;
            look_ups.write(&mut link).await?;
        }
        let mut totals = Totals::default();
        totals.add(&walk.tallies);
        totals.write(&mut link).await?;
        link.commit().await
    }
}

pub async fn differences(link: &mut Link) -> Result<Vec<String>> {
    let mut found = Differences::default();
    integrity::check(link, &mut found).await?;
    match compare::check(link, &mut found).await {
        Err(JournalError::Damaged(why)) => found.add(format!("the look-up tables could not all be checked: {why}")),
        other => other?,
    }
    found.listed.extend((found.unlisted > 0).then(|| format!("and {} more", found.unlisted)));
    Ok(found.listed)
}

/// The entries of these slots, each given as its lane and position.
pub async fn slot_entries(link: &mut Link, slots: Vec<Values>) -> Result<Vec<Placed>> {
    let sql = format!(
        "SELECT {ENTRY} FROM ({{rows}}) AS r CROSS JOIN entries AS e WHERE e.lane = column1 AND e.slot = column2"
    );
    link.each(&sql, slots).await?.iter().map(rows::entry).collect()
}
