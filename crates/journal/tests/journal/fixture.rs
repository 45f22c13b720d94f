//! A database of either kind, and a stand-in for a lane that keeps the same books as a real one.

use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use sendonce_core::step::{Event, ExecutionRow, Notice};
use sendonce_core::{Commit, Entry, Fact, Intent, Ledger, Millis, Summary};
use sendonce_journal::{Admitted, Journal, Lease, Result, Signal};
use sendonce_testkit::{PATIENCE, Postgres};
use sqlx::{AssertSqlSafe, Connection, PgConnection, SqliteConnection};
use tempfile::TempDir;
use tokio::sync::broadcast::Receiver;

use crate::records::{NOW, admission, intent, lane, paid};

/// A lease that no test outlives.
pub const LONG: Duration = Duration::from_secs(3600);
/// When the stand-in makes its entries.
pub const LATER: Millis = NOW + 4000;

pub struct Database {
    pub url: String,
    pub folder: TempDir,
    server: Option<Postgres>,
}

impl Database {
    pub fn sqlite() -> Self {
        Self { url: "sqlite://journal.db".into(), folder: TempDir::new().unwrap(), server: None }
    }

    pub async fn postgres() -> Self {
        Self::on(Postgres::start().await)
    }

    pub fn on(server: Postgres) -> Self {
        Self { url: server.url("postgres"), folder: TempDir::new().unwrap(), server: Some(server) }
    }

    pub fn is_postgres(&self) -> bool {
        self.server.is_some()
    }

    pub fn server(&self) -> &Postgres {
        self.server.as_ref().unwrap()
    }

    pub fn file(&self) -> PathBuf {
        self.folder.path().join("journal.db")
    }

    pub async fn try_open(&self) -> Result<Journal> {
        Journal::open(&self.url, self.folder.path()).await
    }

    pub async fn open(&self) -> Journal {
        self.try_open().await.unwrap()
    }

    pub async fn read_only(&self) -> Result<Journal> {
        Journal::open_read_only(&self.url, self.folder.path()).await
    }

    /// Another instance where there can be one, and else another handle.
    pub async fn beside(&self, journal: &Journal) -> Journal {
        if self.is_postgres() { self.open().await } else { journal.clone() }
    }

    /// Runs SQL as someone with direct access would.
    pub async fn sql(&self, sql: &str) -> sqlx::Result<()> {
        let script = sqlx::raw_sql(AssertSqlSafe(sql));
        if self.is_postgres() {
            return script.execute(&mut PgConnection::connect(&self.url).await?).await.map(drop);
        }
        let mut file = SqliteConnection::connect(&format!("sqlite://{}?mode=rwc", self.file().display())).await?;
        let outcome = script.execute(&mut file).await.map(drop);
        file.close().await?;
        outcome
    }

    pub async fn drop_triggers(&self) {
        for table in ["intents", "entries", "bindings", "slots"] {
            let sql = if self.is_postgres() {
                format!("DROP TRIGGER append_only ON {table}")
            } else {
                format!("DROP TRIGGER no_update_{table}; DROP TRIGGER no_delete_{table}")
            };
            self.sql(&sql).await.unwrap();
        }
    }
}

pub async fn open(url: &str) -> Journal {
    Journal::open(url, Path::new("/")).await.unwrap()
}

pub fn compared() -> Commit {
    Commit { summary: Some(Summary { compared: true, ..Summary::default() }), ..Commit::default() }
}

pub fn entries(facts: impl IntoIterator<Item = Fact>) -> Vec<Entry> {
    facts.into_iter().map(|fact| Entry { at: LATER, fact }).collect()
}

pub async fn hear(signals: &mut Receiver<Signal>, wanted: Signal) {
    let heard = async { while signals.recv().await.unwrap() != wanted {} };
    tokio::time::timeout(PATIENCE, heard).await.unwrap();
}

pub struct Writer {
    pub journal: Journal,
    pub lease: Lease,
    ledger: Ledger,
}

impl Writer {
    /// Takes the lane of the wallet `main`, and opens it to new keys.
    pub async fn start(journal: &Journal) -> Self {
        Self::start_on(journal, "main").await
    }

    pub async fn start_on(journal: &Journal, wallet: &str) -> Self {
        let mut lease = journal.acquire(&lane(wallet), "a", LONG).await.unwrap().unwrap();
        journal.commit(&mut lease, &compared(), &[]).await.unwrap();
        Self { journal: journal.clone(), lease, ledger: Ledger::default() }
    }

    pub async fn admit(&mut self, key: &str) -> Arc<Intent> {
        self.admit_all(vec![intent(key)]).await.remove(0)
    }

    pub async fn admit_all(&mut self, intents: Vec<Intent>) -> Vec<Arc<Intent>> {
        let admissions: Vec<_> = intents.into_iter().map(admission).collect();
        for outcome in join_all(admissions.iter().map(|admission| self.journal.admit(admission.clone()))).await {
            assert_eq!(outcome, Ok(Admitted::New));
        }
        admissions.iter().for_each(|admission| self.ledger.admit(admission.intents[0].clone()));
        admissions.into_iter().map(|admission| admission.intents[0].clone()).collect()
    }

    pub async fn pay(&mut self, key: &str, slot: u64) -> Arc<Intent> {
        let intent = self.admit(key).await;
        self.write(paid(slot, &[&intent])).await;
        intent
    }

    /// Pays one intent from each of these slots, with a commit for each stage as a busy lane makes them.
    pub async fn pay_many(&mut self, slots: std::ops::Range<u64>) -> Vec<Arc<Intent>> {
        let intents = self.admit_all(slots.clone().map(|_| intent(&uuid::Uuid::new_v4().to_string())).collect()).await;
        let lives: Vec<Vec<Fact>> = slots.zip(&intents).map(|(slot, intent)| paid(slot, &[intent])).collect();
        for stage in [0..2, 2..3, 3..5, 5..6] {
            self.write(lives.iter().flat_map(|life| life[stage.clone()].to_vec())).await;
        }
        self.ledger = Ledger::default();
        intents
    }

    pub async fn write(&mut self, facts: impl IntoIterator<Item = Fact>) {
        let mut commit = Commit { entries: entries(facts), ..Commit::default() };
        let before = self.ledger.clone();
        for entry in &commit.entries {
            self.ledger.apply(entry).unwrap();
        }
        let after = &self.ledger;
        for (old, new) in before.executions().zip(after.executions()) {
            before.share(old).take_from(&old.intent, &mut commit.tallies);
            after.share(new).add_to(&new.intent, &mut commit.tallies);
            let row = ExecutionRow::of(after, new, after.is_open(new));
            if row != ExecutionRow::of(&before, old, before.is_open(old)) {
                commit.executions.push(row);
            }
            if before.executed(old).is_none() && after.executed(new) == Some(true) {
                let status = after.status(new, &Summary::default(), LATER);
                commit.notices.push(Notice::Execution(Event::Completed, Arc::new(status)));
            }
        }
        commit.closed_slots =
            after.slots().filter(|slot| !after.slot_is_open(slot)).map(|slot| slot.position).collect();
        self.journal.commit(&mut self.lease, &commit, &[]).await.unwrap();
    }
}
