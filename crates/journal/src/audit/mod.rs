//! Checks the journal against its checksums and the look-up tables against the journal, and rewrites those tables.

mod compare;
mod differences;
mod fold;
mod integrity;

use self::differences::Differences;
use crate::db::{Connection, schema};
use crate::write::look_ups;
use crate::write::openings::{self, Openings};
use crate::write::totals::Totals;
use crate::{Journal, JournalError, Result};

const MAX_DAMAGED_PAGES: usize = 100;

impl Journal {
    /// A sentence for each difference found, in one snapshot of the journal.
    pub async fn verify(&self) -> Result<Vec<String>> {
        let mut connection = self.store.snapshot().await?;
        connection.lift_timeouts().await?;
        let differences = differences(&mut connection).await?;
        connection.commit().await?;
        Ok(differences)
    }

    /// Rewrites the look-up tables and tallies in one transaction, during which nothing else is written. It refuses a
    /// journal whose intents or entries are damaged.
    pub async fn rebuild(&self) -> Result<()> {
        let mut connection = self.store.begin().await?;
        connection.lift_timeouts().await?;
        if connection.is_postgres() {
            connection.script("LOCK TABLE lanes IN EXCLUSIVE MODE").await?;
        }
        let mut damage = Differences::default();
        integrity::check(&mut connection, &mut damage).await?;
        if let Some(first) = damage.into_sentences().into_iter().next() {
            return Err(JournalError::Damaged(first));
        }
        schema::clear_look_ups(&mut connection).await?;
        open_all(&mut connection).await?;
        let mut fold = fold::PagedFold::default();
        while let Some(look_ups) = fold.next(&mut connection).await? {
            look_ups.write(&mut connection).await?;
        }
        let mut totals = Totals::default();
        totals.add(&fold.tallies);
        totals.write(&mut connection).await?;
        connection.commit().await
    }
}

async fn open_all(connection: &mut Connection) -> Result<()> {
    let mut after = 0;
    loop {
        let page = openings::page_after(connection, after, fold::PAGE).await?;
        let Some(last) = page.last() else { return Ok(()) };
        after = last.seq;
        Openings::of(connection, page).await?.write(connection).await?;
    }
}

/// For the migration from format 1. Damage must not keep a journal from opening: it stops only its own lane, and an
/// audit reports it.
pub async fn fill_books(connection: &mut Connection) -> Result<()> {
    let mut fold = fold::PagedFold::default();
    let mut filled = open_all(connection).await;
    let mut damaged = 0;
    while damaged < MAX_DAMAGED_PAGES {
        match filled {
            Err(JournalError::Damaged(why)) => {
                tracing::warn!(why, "some executions are left out of the books");
                damaged += 1;
            }
            other => other?,
        }
        filled = match fold.next(connection).await {
            Ok(Some(page)) => look_ups::write_states(connection, page.executions, page.follow_ups).await,
            Ok(None) => break,
            Err(error) => Err(error),
        };
    }
    Ok(())
}

pub async fn differences(connection: &mut Connection) -> Result<Vec<String>> {
    let mut found = Differences::default();
    integrity::check(connection, &mut found).await?;
    match compare::check(connection, &mut found).await {
        Err(JournalError::Damaged(why)) => found.add(format!("the look-up tables could not all be checked: {why}")),
        other => other?,
    }
    Ok(found.into_sentences())
}
