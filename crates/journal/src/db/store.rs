//! One database, with its pools of connections and its transactions.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_executor::block_on;
use parking_lot::Mutex;
use sqlx::postgres::PgConnectOptions;
use tokio::time::Instant;

use super::connection::{Access, Connection};
use super::pool::{Pool, PooledConnection};
use super::row::{Row, Rows};
use super::signals::{Signal, Signals};
use super::simulated::SimulatedHost;
use super::value::{Value, Values};
use super::{postgres, schema, sqlite};
use crate::{JournalError, Result};

const READERS: u32 = 3;
/// One for the grouped commits, and others so that leases and webhooks do not queue behind them.
const POSTGRES_WRITERS: u32 = 3;
/// How long the database counts as unhealthy after a failed commit. A stopped lane tries again sooner than this.
const FAILURE_COUNTS_FOR: Duration = Duration::from_secs(5);

pub enum Location {
    File(PathBuf),
    Server(Box<PgConnectOptions>),
    /// `file` is the one that the idle connections have open.
    Simulated {
        host: Arc<dyn SimulatedHost>,
        file: Mutex<PathBuf>,
    },
}

pub struct Store {
    pub location: Location,
    pub access: Access,
    pub signals: Signals,
    readers: Pool,
    writers: Pool,
    lock: Mutex<Option<sqlite::Lock>>,
    failed_commit: Mutex<Option<(JournalError, Instant)>>,
}

impl Store {
    pub async fn open(url: &str, base_dir: &Path, access: Access) -> Result<Self> {
        let signals = Signals::default();
        let (location, lock, writers) = match url.strip_prefix("sqlite://") {
            Some(file) => {
                let (path, lock) = sqlite::open(&base_dir.join(file), access).await?;
                (Location::File(path), lock, 1)
            }
            None => {
                let options = postgres::options(url)?;
                if access == Access::Serve {
                    signals.listen(options.clone());
                }
                (Location::Server(Box::new(options)), None, POSTGRES_WRITERS)
            }
        };
        Ok(Self::new(location, access, signals, lock, writers))
    }

    pub async fn open_simulated(host: Arc<dyn SimulatedHost>) -> Result<Self> {
        let file = host.reach().await?;
        let lock = if host.is_shared() { None } else { block_on(sqlite::open(&file, Access::Serve))?.1 };
        let signals = Signals::default();
        host.listen(signals.sender());
        Ok(Self::new(Location::Simulated { host, file: Mutex::new(file) }, Access::Serve, signals, lock, 1))
    }

    fn new(location: Location, access: Access, signals: Signals, lock: Option<sqlite::Lock>, writers: u32) -> Self {
        Self {
            location,
            access,
            signals,
            readers: Pool::new(READERS),
            writers: Pool::new(writers),
            lock: Mutex::new(lock),
            failed_commit: Mutex::default(),
        }
    }

    pub fn is_shared(&self) -> bool {
        match &self.location {
            Location::Simulated { host, .. } => host.is_shared(),
            _ => self.is_postgres(),
        }
    }

    fn is_postgres(&self) -> bool {
        matches!(self.location, Location::Server(_))
    }

    /// Runs one statement, which sees one snapshot.
    pub async fn read(&self, sql: &str, values: &[Value]) -> Result<Vec<Row>> {
        self.read_once(FirstStatement::Read(sql, values)).await
    }

    pub async fn read_each(&self, sql: &str, rows: &[Values]) -> Result<Vec<Row>> {
        self.read_once(FirstStatement::ReadEach(sql, rows)).await
    }

    async fn read_once(&self, statement: FirstStatement<'_>) -> Result<Vec<Row>> {
        let (connection, rows) = self.borrow_and_run(statement).await?;
        connection.give_back();
        self.simulate_reply(&[]).await?;
        Ok(rows)
    }

    /// Begins a transaction whose statements all see the same snapshot.
    pub async fn snapshot(&self) -> Result<PooledConnection<'_>> {
        let begin = if self.is_postgres() { "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY" } else { "BEGIN" };
        Ok(self.borrow_and_run(FirstStatement::Snapshot(begin)).await?.0)
    }

    /// Begins a transaction that writes. It is rolled back unless it is committed. It fails if a newer release has
    /// migrated the journal.
    pub async fn begin(&self) -> Result<PooledConnection<'_>> {
        if self.access == Access::Read {
            return Err(JournalError::Invalid("the journal was opened for reading only".into()));
        }
        let begin = if self.is_postgres() { postgres::BEGIN } else { sqlite::BEGIN };
        let (transaction, format) = self.borrow_and_run(FirstStatement::Write(begin)).await?;
        schema::require_current(format.one()?)?;
        Ok(transaction)
    }

    /// Commits, and tells this instance and the others.
    pub async fn commit(&self, mut transaction: PooledConnection<'_>, signals: &[Signal]) -> Result<()> {
        self.signals.tell_others(&mut transaction, signals).await?;
        let outcome = match transaction.commit().await {
            Ok(()) => self.simulate_reply(signals).await,
            failed => failed,
        };
        if let Err(error) = &outcome
            && error.is_unavailable()
        {
            *self.failed_commit.lock() = Some((error.clone(), Instant::now()));
        }
        // A commit that failed may have been made all the same, and on SQLite no lane polls for what it admitted.
        let is_due = |signal: &&Signal| outcome.is_ok() || matches!(signal, Signal::Inbox(_));
        self.signals.tell_self(signals.iter().filter(is_due));
        outcome
    }

    pub fn recent_commit_failure(&self) -> Option<JournalError> {
        let failure = self.failed_commit.lock().clone();
        failure.filter(|(_, at)| at.elapsed() < FAILURE_COUNTS_FOR).map(|(error, _)| error)
    }

    /// Runs one statement as a transaction.
    pub async fn write(&self, sql: &str, values: &[Value], signals: &[Signal]) -> Result<Vec<Row>> {
        let mut transaction = self.begin().await?;
        let rows = transaction.run(sql, values).await?;
        self.commit(transaction, signals).await?;
        Ok(rows)
    }

    /// The first statement on a connection changes nothing, so it can be repeated if the connection had died.
    async fn borrow_and_run(&self, statement: FirstStatement<'_>) -> Result<(PooledConnection<'_>, Vec<Row>)> {
        let writes = matches!(statement, FirstStatement::Write(_));
        let pool = if writes { &self.writers } else { &self.readers };
        self.simulate_request().await?;
        let mut may_repeat = true;
        loop {
            let (mut connection, used) = pool.borrow(async { Box::pin(self.connect(writes)).await }).await?;
            let outcome = match statement {
                FirstStatement::Read(sql, values) => connection.run(sql, values).await,
                FirstStatement::ReadEach(sql, rows) => connection.each(sql, rows.to_vec()).await,
                FirstStatement::Snapshot(begin) | FirstStatement::Write(begin) => connection.begin(begin).await,
            };
            match outcome {
                Err(error) if error.is_unavailable() && self.is_shared() => {
                    self.forget_idle();
                    if !(used && std::mem::take(&mut may_repeat)) || error == JournalError::timed_out() {
                        return Err(error);
                    }
                }
                outcome => return Ok((connection, outcome?)),
            }
        }
    }

    async fn connect(&self, writes: bool) -> Result<Connection> {
        match &self.location {
            Location::File(path) => sqlite::connect_for_pool(path, writes, self.access).await,
            Location::Server(options) => postgres::connect_for_pool(options, self.access).await,
            Location::Simulated { host, file } => {
                let file = file.lock().clone();
                Ok(block_on(sqlite::connect_for_pool(&file, writes, self.access))?.simulated(host.clone()))
            }
        }
    }

    fn forget_idle(&self) {
        self.readers.forget_idle();
        self.writers.forget_idle();
    }

    async fn simulate_request(&self) -> Result<()> {
        let Location::Simulated { host, file } = &self.location else { return Ok(()) };
        let current = host.reach().await?;
        if *file.lock() != current {
            self.forget_idle();
            *file.lock() = current;
        }
        Ok(())
    }

    async fn simulate_reply(&self, committed: &[Signal]) -> Result<()> {
        match &self.location {
            Location::Simulated { host, .. } => host.reply(committed).await,
            _ => Ok(()),
        }
    }

    pub async fn close(&self) {
        self.signals.stop();
        self.readers.close().await;
        self.writers.close().await;
        self.lock.lock().take();
    }
}

#[derive(Clone, Copy)]
enum FirstStatement<'a> {
    Read(&'a str, &'a [Value]),
    ReadEach(&'a str, &'a [Values]),
    Snapshot(&'static str),
    Write(&'static str),
}
