//! The journal inside a simulation.
//!
//! SQLite runs on threads of its own, and a paused clock would run on while a statement is out. So a simulated
//! connection blocks on each statement, which makes a whole transaction one step. Time passes, and faults strike, only
//! where the [`SimulatedHost`] is asked: before a transaction, and before its answer.

use std::path::PathBuf;
use std::sync::Arc;

use async_trait::async_trait;
use futures_executor::block_on;
use sendonce_core::Millis;
use sqlx::sqlite::{SqliteArguments, SqliteRow};
use sqlx::{AssertSqlSafe, Connection as _, SqliteConnection};
use tokio::sync::broadcast;

use super::signals::Signal;
use crate::{JournalError, Result};

/// Stands in for the machine that holds the database, as one instance of the server sees it.
#[async_trait]
pub trait SimulatedHost: Send + Sync {
    /// Whether instances share the journal under leases, as they do on PostgreSQL. The file must then exist already.
    fn is_shared(&self) -> bool;

    /// The database's clock.
    fn now(&self) -> Millis;

    /// Gives the host the channel on which this instance hears of other instances' commits.
    fn listen(&self, signals: broadcast::Sender<Signal>);

    /// Comes before each transaction, and names the file that now holds the journal.
    async fn reach(&self) -> Result<PathBuf>;

    /// Comes after a read or a commit. An error loses the answer, and undoes nothing.
    async fn reply(&self, committed: &[Signal]) -> Result<()>;
}

pub struct BlockingConnection {
    /// None only while it is dropped.
    driver: Option<SqliteConnection>,
    host: Arc<dyn SimulatedHost>,
}

impl BlockingConnection {
    pub fn new(driver: SqliteConnection, host: Arc<dyn SimulatedHost>) -> Self {
        Self { driver: Some(driver), host }
    }

    pub fn now(&self) -> Millis {
        self.host.now()
    }

    pub fn script(&mut self, sql: &str) -> Result<Vec<SqliteRow>> {
        Ok(block_on(sqlx::raw_sql(AssertSqlSafe(sql)).fetch_all(self.driver()?))?)
    }

    pub fn run(&mut self, sql: String, arguments: SqliteArguments) -> Result<Vec<SqliteRow>> {
        Ok(block_on(sqlx::query_with(AssertSqlSafe(sql), arguments).fetch_all(self.driver()?))?)
    }

    fn driver(&mut self) -> Result<&mut SqliteConnection> {
        self.driver.as_mut().ok_or_else(JournalError::closed)
    }
}

impl Drop for BlockingConnection {
    /// Closing rolls back and writes to the files, so it must not go on behind the simulation's back.
    fn drop(&mut self) {
        if let Some(driver) = self.driver.take() {
            let _ = block_on(driver.close());
        }
    }
}
