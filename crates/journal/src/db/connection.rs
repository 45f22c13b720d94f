//! One connection, and the differences between the two dialects of SQL.
//!
//! Statements are written once, with `?` for an argument and these words in braces:
//!
//! | Word | Stands for |
//! |---|---|
//! | `{rows}` | The rows given to [`Connection::each`], as a query with the columns `column1`, `column2`, … |
//! | `{now}` | The database's clock, in milliseconds. |
//! | `{lock}`, `{skip_locked}` | Row locks. SQLite has one writer, and needs none. |
//! | `{order}` | After `seq`: as the lists' indexes hold it, so that PostgreSQL does not walk the primary key. |

use std::sync::Arc;
use std::time::Duration;

use sqlx::postgres::PgArguments;
use sqlx::sqlite::SqliteArguments;
use sqlx::{Arguments, AssertSqlSafe, Connection as _, PgConnection, SqliteConnection};

use super::row::Row;
use super::simulated::{BlockingConnection, SimulatedHost};
use super::value::{Value, Values};
use super::warnings::Warnings;
use crate::{JournalError, Result};

/// How long PostgreSQL may stay silent. Its own timeouts are shorter, because their errors say more.
pub const ANSWER_TIMEOUT: Duration = Duration::from_secs(8);
/// SQLite gets rows in runs whose lengths are powers of two up to this, so that few statements are ever prepared.
const MAX_RUN: usize = 64;

const SQLITE_WORDS: [(&str, &str); 4] =
    [("{now}", "CAST(unixepoch('subsec') * 1000 AS INTEGER)"), ("{lock}", ""), ("{skip_locked}", ""), ("{order}", "")];
const POSTGRES_WORDS: [(&str, &str); 4] = [
    ("{now}", "(extract(epoch FROM statement_timestamp()) * 1000)::bigint"),
    ("{lock}", "FOR UPDATE"),
    ("{skip_locked}", "FOR UPDATE SKIP LOCKED"),
    ("{order}", "+ 0"),
];

/// Whether the journal is open for a server, or for a command that only reads it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Access {
    Serve,
    Read,
}

enum Driver {
    Sqlite(SqliteConnection),
    Postgres(PgConnection, Warnings),
    Simulated(BlockingConnection),
}

pub struct Connection {
    driver: Driver,
    /// A statement failed or was abandoned.
    broken: bool,
    in_transaction: bool,
    timeout: Duration,
}

impl Connection {
    pub fn sqlite(driver: SqliteConnection) -> Self {
        Self::new(Driver::Sqlite(driver))
    }

    pub fn postgres(driver: PgConnection) -> Self {
        Self::new(Driver::Postgres(driver, Warnings::default()))
    }

    pub fn simulated(self, host: Arc<dyn SimulatedHost>) -> Self {
        match self.driver {
            Driver::Sqlite(driver) => Self::new(Driver::Simulated(BlockingConnection::new(driver, host))),
            _ => self,
        }
    }

    fn new(driver: Driver) -> Self {
        Self { driver, broken: false, in_transaction: false, timeout: ANSWER_TIMEOUT }
    }

    pub fn is_postgres(&self) -> bool {
        matches!(self.driver, Driver::Postgres(..))
    }

    /// A connection that is not reusable is dropped, which rolls back whatever it had begun.
    pub fn is_reusable(&self) -> bool {
        !self.broken && !self.in_transaction
    }

    /// Begins a transaction with these statements, in one round trip, and gives any rows that they return.
    pub async fn begin(&mut self, statements: &str) -> Result<Vec<Row>> {
        self.in_transaction = true;
        self.query_script(statements).await
    }

    /// Lifts the time limits until the end of this transaction, for work that reads the whole journal.
    pub async fn lift_timeouts(&mut self) -> Result<()> {
        self.timeout = Duration::MAX;
        if self.is_postgres() {
            self.script("SET LOCAL statement_timeout = 0; SET LOCAL idle_in_transaction_session_timeout = 0").await?;
        }
        Ok(())
    }

    pub async fn commit(&mut self) -> Result<()> {
        match &self.driver {
            Driver::Sqlite(_) | Driver::Simulated(_) => self.script("COMMIT").await?,
            Driver::Postgres(_, warnings) => warnings.clone().refuse(self.script("COMMIT")).await?,
        }
        self.in_transaction = false;
        self.timeout = ANSWER_TIMEOUT;
        Ok(())
    }

    /// Runs statements that take no arguments, as they are written.
    pub async fn script(&mut self, sql: &str) -> Result<()> {
        self.query_script(sql).await.map(drop)
    }

    async fn query_script(&mut self, sql: &str) -> Result<Vec<Row>> {
        let script = sqlx::raw_sql(AssertSqlSafe(sql));
        self.broken = true;
        let rows = match &mut self.driver {
            Driver::Sqlite(driver) => script.fetch_all(driver).await?.into_iter().map(Row::Sqlite).collect(),
            Driver::Simulated(driver) => driver.script(sql)?.into_iter().map(Row::Sqlite).collect(),
            Driver::Postgres(driver, _) => {
                within(self.timeout, script.fetch_all(driver)).await?.into_iter().map(Row::Postgres).collect()
            }
        };
        self.broken = false;
        Ok(rows)
    }

    pub async fn run(&mut self, sql: &str, values: &[Value]) -> Result<Vec<Row>> {
        if self.is_postgres() {
            self.on_postgres(sql, bind(values.iter().cloned())?).await
        } else {
            self.on_sqlite(sql, bind(values.iter().cloned())?).await
        }
    }

    /// Runs a statement whose only arguments are `{rows}`. With no rows it is not run.
    pub async fn each(&mut self, sql: &str, rows: impl IntoIterator<Item: Into<Values>>) -> Result<Vec<Row>> {
        let rows: Vec<Values> = rows.into_iter().map(Into::into).collect();
        let Some(width) = rows.first().map(Vec::len) else { return Ok(Vec::new()) };
        let marks = vec!["?"; width].join(",");
        if self.is_postgres() {
            let names: Vec<String> = (1..=width).map(|index| format!("column{index}")).collect();
            // A limit that the planner cannot read makes it expect one row, and so look each row up by an index even
            // in a table that was tiny when it made the plan.
            let source =
                format!("SELECT * FROM unnest({marks}) AS given({}) LIMIT (SELECT NULL::int)", names.join(","));
            return self.on_postgres(&sql.replace("{rows}", &source), bind_columns(rows)?).await;
        }
        let row = format!("({marks})");
        let mut rows = rows.into_iter();
        let mut found = Vec::new();
        while let Some(power) = rows.len().min(MAX_RUN).checked_ilog2() {
            let source = format!("VALUES {}", vec![row.as_str(); 1 << power].join(","));
            let arguments = bind(rows.by_ref().take(1 << power).flatten())?;
            found.extend(self.on_sqlite(&sql.replace("{rows}", &source), arguments).await?);
        }
        Ok(found)
    }

    async fn on_sqlite(&mut self, sql: &str, arguments: SqliteArguments) -> Result<Vec<Row>> {
        self.broken = true;
        let rows = match &mut self.driver {
            Driver::Sqlite(driver) => {
                sqlx::query_with(AssertSqlSafe(expand_words(sql, SQLITE_WORDS)), arguments).fetch_all(driver).await?
            }
            Driver::Simulated(driver) => {
                let sql = sql.replace("{now}", &driver.now().to_string());
                driver.run(expand_words(&sql, SQLITE_WORDS), arguments)?
            }
            Driver::Postgres(..) => return Err(JournalError::closed()),
        };
        self.broken = false;
        Ok(rows.into_iter().map(Row::Sqlite).collect())
    }

    async fn on_postgres(&mut self, sql: &str, arguments: PgArguments) -> Result<Vec<Row>> {
        let Driver::Postgres(driver, _) = &mut self.driver else { return Err(JournalError::closed()) };
        let number = |(index, part): (usize, &str)| if index == 0 { part.into() } else { format!("${index}{part}") };
        let sql: String = expand_words(sql, POSTGRES_WORDS).split('?').enumerate().map(number).collect();
        self.broken = true;
        let rows = within(self.timeout, sqlx::query_with(AssertSqlSafe(sql), arguments).fetch_all(driver)).await?;
        self.broken = false;
        Ok(rows.into_iter().map(Row::Postgres).collect())
    }

    pub async fn close(self) -> Result<()> {
        match self.driver {
            Driver::Sqlite(driver) => Ok(driver.close().await?),
            Driver::Simulated(_) => Ok(()),
            Driver::Postgres(driver, _) => within(self.timeout, driver.close()).await,
        }
    }
}

pub async fn within<T>(limit: Duration, work: impl Future<Output = sqlx::Result<T>>) -> Result<T> {
    Ok(tokio::time::timeout(limit, work).await.map_err(|_| JournalError::timed_out())??)
}

fn expand_words(sql: &str, words: [(&str, &str); 4]) -> String {
    let replace = |sql: String, (word, meaning)| if sql.contains(word) { sql.replace(word, meaning) } else { sql };
    words.into_iter().fold(sql.to_owned(), replace)
}

fn bind<A: Arguments>(values: impl Iterator<Item = Value>) -> Result<A>
where
    Option<i64>: sqlx::Type<A::Database> + for<'a> sqlx::Encode<'a, A::Database>,
    Option<String>: sqlx::Type<A::Database> + for<'a> sqlx::Encode<'a, A::Database>,
    Option<Vec<u8>>: sqlx::Type<A::Database> + for<'a> sqlx::Encode<'a, A::Database>,
{
    let mut arguments = A::default();
    for value in values {
        let added = match value {
            Value::Int(value) => arguments.add(value),
            Value::Text(value) => arguments.add(value),
            Value::Blob(value) => arguments.add(value),
        };
        added.map_err(sqlx::Error::Encode)?;
    }
    Ok(arguments)
}

/// One array for each column, so that a statement has the same shape for any number of rows.
fn bind_columns(rows: Vec<Values>) -> Result<PgArguments> {
    let mut rows: Vec<_> = rows.into_iter().map(Vec::into_iter).collect();
    let mut arguments = PgArguments::default();
    while rows.first().is_some_and(|row| row.len() > 0) {
        let (mut ints, mut texts, mut blobs) = (Vec::new(), Vec::new(), Vec::new());
        for value in rows.iter_mut().filter_map(Iterator::next) {
            match value {
                Value::Int(value) => ints.push(value),
                Value::Text(value) => texts.push(value),
                Value::Blob(value) => blobs.push(value),
            }
        }
        let added = if !ints.is_empty() {
            arguments.add(ints)
        } else if !texts.is_empty() {
            arguments.add(texts)
        } else {
            arguments.add(blobs)
        };
        added.map_err(sqlx::Error::Encode)?;
    }
    Ok(arguments)
}
