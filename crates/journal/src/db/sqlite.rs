//! The journal as a file.

use std::fs::{self, File, Permissions, TryLockError};
use std::io::ErrorKind;
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use sqlx::ConnectOptions;
use sqlx::sqlite::SqliteConnectOptions;

use super::connection::{Access, Connection};
use super::row::Rows;
use super::schema;
use crate::{JournalError, Result};

pub const BEGIN: &str = "BEGIN IMMEDIATE; SELECT format FROM sendonce";
const OWNER_ONLY: u32 = 0o600;
/// Enough for every statement in every length of run.
const STATEMENTS_KEPT: usize = 192;
/// A negative cache size is in KiB.
const READER: &str = "PRAGMA cache_size = -512; PRAGMA temp_store = MEMORY";
const WRITER: &str = "PRAGMA cache_size = -3072; PRAGMA temp_store = MEMORY; PRAGMA synchronous = FULL;
    PRAGMA fullfsync = ON; PRAGMA recursive_triggers = ON; PRAGMA wal_autocheckpoint = 4000;
    PRAGMA journal_size_limit = 33554432";

/// Keeps other servers away. It is on a file of its own, because closing any descriptor of the database would drop
/// SQLite's locks on it.
pub struct Lock(File);

impl Lock {
    pub fn take(journal: &Path) -> Result<Self> {
        let path = beside(journal, ".lock");
        let file = File::options().create(true).append(true).mode(OWNER_ONLY).open(&path);
        let file = file.map_err(JournalError::file(&path))?;
        match file.try_lock() {
            Ok(()) => Ok(Self(file)),
            Err(TryLockError::WouldBlock) => Err(JournalError::Locked(journal.into())),
            Err(TryLockError::Error(error)) => Err(JournalError::file(&path)(error)),
        }
    }
}

impl Drop for Lock {
    fn drop(&mut self) {
        // Closing is not enough while a child process that is being started shares the descriptor.
        let _ = self.0.unlock();
    }
}

pub fn beside(path: &Path, suffix: &str) -> PathBuf {
    let mut name = path.as_os_str().to_owned();
    name.push(suffix);
    name.into()
}

/// SQLite gives its `-wal` and `-shm` files the mode of this one.
pub fn create(path: &Path) -> std::io::Result<()> {
    File::options().write(true).create_new(true).mode(OWNER_ONLY).open(path).map(drop)
}

/// Gives the file's canonical path, and for a server the lock on it.
pub async fn open(path: &Path, access: Access) -> Result<(PathBuf, Option<Lock>)> {
    if access == Access::Serve {
        let made = create(path).or_else(|error| (error.kind() == ErrorKind::AlreadyExists).then_some(()).ok_or(error));
        made.map_err(JournalError::file(path))?;
    }
    let path = fs::canonicalize(path).map_err(JournalError::file(path))?;
    if !path.is_file() {
        return Err(JournalError::NotAJournal(path.display().to_string()));
    }
    let lock = (access == Access::Serve).then(|| Lock::take(&path)).transpose()?;
    match prepare(&path, access).await {
        Err(JournalError::NotAJournal(_)) => Err(JournalError::NotAJournal(path.display().to_string())),
        outcome => outcome.map(|()| (path, lock)),
    }
}

async fn prepare(path: &Path, access: Access) -> Result<()> {
    let mut connection = connect(path, access == Access::Serve).await?;
    let format = schema::format(&mut connection).await?;
    if access == Access::Read {
        schema::require_readable(format)?;
        return connection.close().await;
    }
    if format == 0 && !connection.run("SELECT 1 FROM sqlite_schema", &[]).await?.is_empty() {
        return Err(JournalError::NotAJournal("the file".into()));
    }
    for file in ["", "-wal", "-shm"].map(|suffix| beside(path, suffix)).iter().filter(|file| file.exists()) {
        fs::set_permissions(file, Permissions::from_mode(OWNER_ONLY)).map_err(JournalError::file(file))?;
    }
    connection.script("PRAGMA journal_mode = WAL").await?;
    connection.begin("BEGIN IMMEDIATE").await?;
    schema::migrate(&mut connection).await?;
    refuse_retired(&mut connection).await?;
    // The lock shows that the last server has gone, and the file may have been put back since.
    connection.script("UPDATE lanes SET holder = NULL, compared = 0; DELETE FROM instances").await?;
    connection.commit().await?;
    connection.close().await
}

pub async fn connect(path: &Path, writes: bool) -> Result<Connection> {
    let options = SqliteConnectOptions::new().filename(path).read_only(!writes).row_buffer_size(256);
    let options = options.statement_cache_capacity(STATEMENTS_KEPT).disable_statement_logging();
    let mut connection = Connection::sqlite(options.connect().await?);
    connection.script(if writes { WRITER } else { READER }).await?;
    Ok(connection)
}

pub async fn connect_for_pool(path: &Path, writes: bool, access: Access) -> Result<Connection> {
    let mut connection = connect(path, writes).await?;
    if access == Access::Serve {
        refuse_retired(&mut connection).await?;
    }
    Ok(connection)
}

async fn refuse_retired(connection: &mut Connection) -> Result<()> {
    let retired: bool = connection.run("SELECT moved_to IS NOT NULL FROM sendonce", &[]).await?.one()?;
    if retired { Err(JournalError::Retired) } else { Ok(()) }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Only a power cut would show the difference.
    #[tokio::test]
    async fn a_writer_flushes_each_commit_to_the_disk() {
        const FULL: i64 = 2;
        let folder = tempfile::tempdir().unwrap();
        let (path, _lock) = open(&folder.path().join("journal.db"), Access::Serve).await.unwrap();
        let mut writer = connect_for_pool(&path, true, Access::Serve).await.unwrap();
        let setting = writer.run("PRAGMA synchronous", &[]).await.unwrap();
        assert_eq!(setting.one(), Ok(FULL));
    }
}
