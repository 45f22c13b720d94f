//! The append-only journal, on SQLite or PostgreSQL.
//!
//! Intents and entries are only ever added. Every other table is a look-up that follows from them, or coordinates the
//! running instances. Whatever concerns a lane is written under that lane's row lock, so its intents, entries and
//! commands are numbered in the order that they become visible.
//!
//! A write that returns `Ok` is durable. One that returns an error may have happened all the same: a client repeats
//! its key, and a lane is thrown away and recovered.

mod activity;
mod audit;
mod backup;
mod body;
mod books;
mod commands;
mod credentials;
mod db;
mod error;
mod filter;
mod format;
mod keys;
mod lanes;
mod leases;
mod list;
mod moving;
mod outbox;
mod queue;
mod recipients;
mod records;
mod recovery;
mod replays;
mod rows;
mod sessions;
mod tallies;
mod terms;
mod wallets;
mod write;

use std::path::Path;
use std::sync::Arc;

pub use activity::Activity;
pub use books::Subtotal;
pub use credentials::{KeyChange, KeyEvent};
use db::{Access, Rows, Store};
pub use db::{Signal, SimulatedHost};
pub use error::{JournalError, Result};
pub use filter::{Filter, Search};
pub use format::FORMAT;
pub use leases::{Lease, LeaseId, Mark, Placement};
pub use list::Page;
pub use outbox::{Claimed, Delivery};
pub use recipients::Acquaintance;
pub use records::Record;
pub use recovery::{Cursor, Inbox, Recovered};
use tokio::sync::{broadcast, mpsc};
pub use wallets::{ConfiguredWallet, KnownWallet, OrgConflict};
pub use write::{Admission, Admitted};

#[derive(Clone)]
pub struct Journal {
    store: Arc<Store>,
    writes: mpsc::Sender<write::Job>,
    look_ups: mpsc::Sender<keys::LookUp>,
}

impl Journal {
    /// Opens `sqlite://FILE`, relative to `base_dir`, or `postgres://…`, and creates or migrates the journal there.
    /// A PostgreSQL server that is down is no error: the journal is set up at the first contact.
    pub async fn open(url: &str, base_dir: &Path) -> Result<Self> {
        let journal = Self::start(Store::open(url, base_dir, Access::Serve).await?);
        match journal.ping().await {
            Err(error) if journal.is_shared() && error.is_unavailable() => tracing::warn!("{error}"),
            other => other?,
        }
        Ok(journal)
    }

    /// Opens a journal that exists, beside any server that runs on it.
    pub async fn open_read_only(url: &str, base_dir: &Path) -> Result<Self> {
        let journal = Self::start(Store::open(url, base_dir, Access::Read).await?);
        journal.ping().await?;
        Ok(journal)
    }

    /// False if [`Self::open`] would create it. An error if it is there and cannot be read.
    pub async fn exists(url: &str, base_dir: &Path) -> Result<bool> {
        let file = url.strip_prefix("sqlite://").map(|file| base_dir.join(file));
        let is_folder = |path: &Path| path.join(".").is_dir();
        match Self::open_read_only(url, base_dir).await {
            Ok(journal) => {
                journal.close().await;
                Ok(true)
            }
            Err(JournalError::NotAJournal(_)) if file.is_none() => Ok(false),
            Err(_) if file.is_some_and(|file| !file.exists() && file.parent().is_some_and(is_folder)) => Ok(false),
            Err(error) => Err(error),
        }
    }

    /// Opens a SQLite journal whose time and faults a simulator controls.
    pub async fn open_simulated(host: Arc<dyn SimulatedHost>) -> Result<Self> {
        Ok(Self::start(Store::open_simulated(host).await?))
    }

    fn start(store: Store) -> Self {
        let store = Arc::new(store);
        Self { writes: write::spawn(&store), look_ups: keys::spawn(&store), store }
    }

    pub async fn ping(&self) -> Result<()> {
        let format = self.store.read("SELECT format FROM sendonce", &[]).await?;
        db::schema::refuse_newer(format.one()?).map(drop)
    }

    /// As [`Self::ping`], and fails too just after a commit did, since a full disk can still be read.
    pub async fn check_health(&self) -> Result<()> {
        self.ping().await?;
        self.store.recent_commit_failure().map_or(Ok(()), Err)
    }

    /// Whether other instances may be using it too.
    pub fn is_shared(&self) -> bool {
        self.store.is_shared()
    }

    /// Hints that something has changed. They can be lost, so callers poll as well.
    pub fn signals(&self) -> broadcast::Receiver<Signal> {
        self.store.signals.subscribe()
    }

    /// Waits for the transactions under way, and lets go of the database. Later calls on any clone fail.
    pub async fn close(&self) {
        self.store.close().await;
    }
}

impl std::fmt::Debug for Journal {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        out.debug_struct("Journal").field("shared", &self.is_shared()).finish_non_exhaustive()
    }
}
