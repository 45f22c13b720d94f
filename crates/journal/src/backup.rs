//! A consistent copy of a live SQLite journal.

use std::fs::{self, File};
use std::path::Path;

use uuid::Uuid;

use crate::db::{Location, schema, sqlite, values};
use crate::{Journal, JournalError, Result};

const FROM_BACKUP: &str = "the journal is a backup, and lacks whatever happened after it was made";

impl Journal {
    /// The copy is whole, durable and marked as a copy before it has its name. Nothing is ever overwritten.
    pub async fn backup(&self, to: &Path) -> Result<()> {
        let Location::File(path) = &self.store.location else {
            return Err(JournalError::Invalid("back a PostgreSQL journal up with pg_basebackup or pg_dump".into()));
        };
        // A log left by another database of this name would be replayed into the copy.
        if let Some(taken) = [to.to_owned(), sqlite::beside(to, "-wal")].iter().find(|path| path.exists()) {
            return Err(JournalError::Invalid(format!("{} already exists; choose another name", taken.display())));
        }
        let partial = sqlite::beside(to, &format!(".{}.partial", Uuid::new_v4().simple()));
        let partial = std::path::absolute(partial).map_err(JournalError::file(to))?;
        sqlite::create(&partial).map_err(JournalError::file(to))?;
        let outcome = copy(path, &partial).await.and_then(|()| publish(&partial, to).map_err(JournalError::file(to)));
        let removed = fs::remove_file(&partial).map_err(JournalError::file(&partial));
        outcome.and(removed)
    }
}

async fn copy(from: &Path, to: &Path) -> Result<()> {
    let name = to.to_str().ok_or_else(|| JournalError::Invalid("the backup's path must be UTF-8".into()))?;
    let mut source = sqlite::connect(from, false).await?;
    source.run("VACUUM INTO ?", &values![name]).await?;
    source.close().await?;
    let mut copy = sqlite::connect(to, true).await?;
    copy.run("UPDATE lanes SET suspect = ?, compared = 0, holder = NULL", &values![FROM_BACKUP]).await?;
    if schema::format(&mut copy).await? == crate::FORMAT {
        // A restore must not bring back a session that has been ended since.
        copy.script("DELETE FROM sessions").await?;
    }
    copy.close().await
}

/// Gives the copy its name. Unlike a rename, a hard link fails if the name has been taken meanwhile.
fn publish(partial: &Path, to: &Path) -> std::io::Result<()> {
    File::open(partial)?.sync_all()?;
    fs::hard_link(partial, to)?;
    partial.parent().map_or(Ok(()), |folder| File::open(folder)?.sync_all())
}
