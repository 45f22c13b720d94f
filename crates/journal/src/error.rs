//! What can go wrong. No message holds a database URL, which may hold a password.

use std::path::{Path, PathBuf};

use sendonce_core::Impossible;
use sqlx::error::ErrorKind;

use crate::format::FORMAT;

pub type Result<T, E = JournalError> = std::result::Result<T, E>;

#[derive(Clone, Debug, PartialEq, Eq, thiserror::Error)]
pub enum JournalError {
    /// The database is down, busy or full. A write may or may not have happened.
    #[error("the journal is unavailable: {0}")]
    Unavailable(String),
    #[error("the lease on this wallet has been lost")]
    Fenced,
    #[error("another wallet has just taken the room in a key's fee budget")]
    BudgetTaken,
    #[error("the journal refused a write that breaks its rules: {0}")]
    Refused(String),
    #[error("the journal is damaged: {0}")]
    Damaged(String),
    #[error("the cursor is not one that a page gave; start again without it")]
    BadCursor,
    #[error("another sendonce process is using {}; stop it first, or use PostgreSQL to run several", .0.display())]
    Locked(PathBuf),
    #[error("the journal has format {found}, and this release reads up to format {FORMAT}; upgrade sendonce")]
    Newer { found: u64 },
    #[error("{0} is not a sendonce journal; check the `database` setting")]
    NotAJournal(String),
    #[error(
        "this journal has been moved to PostgreSQL; set `database` to that URL \
         (if `sendonce migrate` did not finish, run it again first)"
    )]
    Retired,
    /// The settings, or what was asked, cannot work.
    #[error("{0}")]
    Invalid(String),
}

impl JournalError {
    pub fn is_fenced(&self) -> bool {
        matches!(self, Self::Fenced)
    }

    /// Whether trying again later may help.
    pub fn is_unavailable(&self) -> bool {
        matches!(self, Self::Unavailable(_))
    }

    pub(crate) fn closed() -> Self {
        Self::Unavailable("it has been closed".into())
    }

    pub(crate) fn timed_out() -> Self {
        Self::Unavailable("the database did not answer in time".into())
    }

    pub(crate) fn file(path: &Path) -> impl FnOnce(std::io::Error) -> Self {
        move |error| Self::Invalid(format!("cannot use {}: {error}", path.display()))
    }
}

impl From<sqlx::Error> for JournalError {
    fn from(error: sqlx::Error) -> Self {
        let sqlx::Error::Database(refusal) = &error else {
            return match error {
                sqlx::Error::ColumnDecode { .. } => Self::Damaged(error.to_string()),
                _ => Self::Unavailable(error.to_string()),
            };
        };
        let message = refusal.message().to_owned();
        match refusal.code().as_deref().unwrap_or_default() {
            _ if refusal.kind() != ErrorKind::Other => Self::Refused(message),
            // One of our triggers, on SQLite and on PostgreSQL; then text that PostgreSQL cannot store or index.
            "1811" | "P0001" | "22021" | "54000" => Self::Refused(message),
            "11" => Self::Damaged(message),
            "26" => Self::NotAJournal("the file".into()),
            // A wrong role, password or database, a missing privilege, or someone else's table in the way.
            "28000" | "28P01" | "3D000" | "42501" | "42P07" => Self::Invalid(format!("PostgreSQL says: {message}")),
            _ => Self::Unavailable(message),
        }
    }
}

impl From<serde_json::Error> for JournalError {
    fn from(error: serde_json::Error) -> Self {
        Self::Damaged(format!("a stored record cannot be read: {error}"))
    }
}

impl From<Impossible> for JournalError {
    fn from(error: Impossible) -> Self {
        Self::Damaged(error.to_string())
    }
}
