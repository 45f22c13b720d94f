//! Moving a SQLite journal into PostgreSQL.
//!
//! The copy is made and checked in one transaction, the file is retired, and only then does that transaction commit.
//! So at no moment can both be served, and a move that was cut short is finished by running it again.

use uuid::Uuid;

use crate::db::sqlite::{self, Lock};
use crate::db::{Access, Link, Location, Value, Values, only, postgres, schema, values};
use crate::{Journal, JournalError, Result, audit};

const PAGE: u64 = 1024;

struct Table {
    name: &'static str,
    /// The first `key` of them are the primary key.
    columns: &'static str,
    kinds: &'static str,
    key: usize,
    /// PostgreSQL numbers its new rows.
    serial: bool,
}

const fn table(name: &'static str, columns: &'static str, kinds: &'static str, key: usize, serial: bool) -> Table {
    Table { name, columns, kinds, key, serial }
}

/// Bindings come before slots, which freeze them.
const TABLES: [Table; 13] = [
    table(
        "lanes",
        "id,chain,address,epoch,token,commits,intents,entries,paused,suspect,summary",
        "ittiiiiiitt",
        1,
        true,
    ),
    table("intents", "seq,lane,number,org,wallet,recipient,checksum,id,key,body", "iiiiiiibbb", 1, true),
    table("entries", "seq,lane,number,at,kind,checksum,slot,execution,body", "iiiiiiibb", 1, true),
    table("executions", "seq,lane,org,state,open", "iiiii", 1, false),
    table("bindings", "seq,lane,slot", "iii", 1, false),
    table("slots", "lane,slot,open,pinned", "iiib", 2, false),
    table("hashes", "hash,lane,guard,subject", "biii", 4, false),
    table("tallies", "name,bucket,total", "tib", 2, false),
    table("activity", "org,span,start,lane,accepted,confirmed,waited", "iiiiiii", 4, false),
    table("tenures", "token,commits", "ii", 1, false),
    table("commands", "seq,lane,answered,refusal,body", "iiitt", 1, true),
    table("credentials", "id,secret_hash,revoked_at,body", "tbit", 1, false),
    table("deliveries", "seq,due,tries,id,endpoint,body", "iiittt", 1, true),
];

impl Journal {
    /// Needs an empty database, and no server on the file. It closes this journal. Open the file with
    /// [`Journal::open_read_only`], which works on one that an unfinished move has retired.
    pub async fn move_to(&self, postgres_url: &str) -> Result<()> {
        let Location::File(path) = &self.store.location else {
            return Err(JournalError::Invalid("the journal is in PostgreSQL already".into()));
        };
        let options = postgres::options(postgres_url)?;
        self.close().await;
        let _lock = Lock::take(path)?;
        let mut file = sqlite::connect(path, true).await?;
        let mut server = postgres::connect(&options, Access::Serve).await?;
        // An older file is migrated in the transaction that retires it, so a move that fails leaves it as it was.
        file.begin(sqlite::BEGIN).await?;
        schema::migrate(&mut file).await?;
        Box::pin(transfer(&mut file, &mut server)).await?;
        file.script("UPDATE sendonce SET move_ended = 1").await?;
        file.close().await
    }
}

async fn transfer(file: &mut Link, server: &mut Link) -> Result<()> {
    let state = file.run("SELECT move_id, moved_to, move_ended, credentials_version FROM sendonce", &[]).await?;
    let state = only(&state)?;
    let id = state.get::<Option<String>>(0)?.unwrap_or_else(|| Uuid::new_v4().to_string());
    let (moved_to, ended, credentials_version) = (state.get::<Option<String>>(1)?, state.flag(2)?, state.int(3)?);

    server.begin("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
    server.be_patient().await?;
    server.script(postgres::SETUP_LOCK).await?;
    if schema::format(server).await? > 0 {
        // A write, so that the commit waits for any standby that the first one did not.
        let ours = "UPDATE sendonce SET move_id = move_id WHERE move_id = ? RETURNING 1";
        if server.run(ours, &values![id]).await?.is_empty() {
            return Err(JournalError::Invalid("that database already holds a journal; give an empty one".into()));
        }
        file.commit().await?;
        return server.commit().await;
    }
    let place = "SELECT current_database() || ' in cluster ' || system_identifier FROM pg_control_system()";
    let place: String = only(&server.run(place, &[]).await?)?.get(0)?;
    if let Some(first) = moved_to.filter(|first| ended || *first != place) {
        return Err(JournalError::Invalid(format!("this journal has been moved to the database {first} already")));
    }

    schema::migrate(server).await?;
    postgres::adopt(server).await?;
    for table in &TABLES {
        table.copy(file, server).await?;
    }
    server.run("UPDATE sendonce SET move_id = ?, credentials_version = ?", &values![&id, credentials_version]).await?;
    if let Some(first) = audit::differences(server).await?.first() {
        return Err(JournalError::Damaged(format!("{first}; nothing was moved, and `sendonce audit` lists the rest")));
    }
    file.run("UPDATE sendonce SET move_id = ?, moved_to = ?", &values![id, place]).await?;
    file.commit().await?;
    server.commit().await
}

impl Table {
    /// Each page is compared with what PostgreSQL says it stored.
    async fn copy(&self, file: &mut Link, server: &mut Link) -> Result<()> {
        let Self { name, columns, kinds, .. } = self;
        let key: Vec<&str> = columns.split(',').take(self.key).collect();
        let (marks, key) = (vec!["?"; key.len()].join(","), key.join(","));
        let insert = format!("INSERT INTO {name} ({columns}) {{rows}} RETURNING {columns}");
        let mut last: Vec<Value> = Vec::new();
        loop {
            let after = if last.is_empty() { String::new() } else { format!("WHERE ({key}) > ({marks})") };
            let read =
                file.run(&format!("SELECT {columns} FROM {name} {after} ORDER BY {key} LIMIT {PAGE}"), &last).await?;
            let page: Vec<Values> = read.iter().map(|row| row.values(kinds)).collect::<Result<_>>()?;
            let Some(end) = page.last() else { break };
            last = end.iter().take(self.key).cloned().collect();
            let stored = server.each(&insert, page.clone()).await?;
            if stored.iter().map(|row| row.values(kinds)).collect::<Result<Vec<_>>>()? != page {
                return Err(JournalError::Damaged(format!("PostgreSQL changed a row of {name}; nothing was moved")));
            }
        }
        if self.serial {
            server
                .script(&format!("SELECT setval(pg_get_serial_sequence('{name}', '{key}'), max({key})) FROM {name}"))
                .await?;
        }
        Ok(())
    }
}
