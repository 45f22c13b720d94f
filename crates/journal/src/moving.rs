//! Moving a SQLite journal into PostgreSQL.
//!
//! The copy is made and checked in one transaction, the file is retired, and only then does that transaction commit.
//! So at no moment can both be served, and a move that was cut short is finished by running it again.

use uuid::Uuid;

use self::Column::{Blob, Int, Serial, Text};
use crate::db::sqlite::{self, Lock};
use crate::db::{Access, Connection, Location, Row, Rows, Value, Values, postgres, schema, typed_row, values};
use crate::{Journal, JournalError, Result, audit};

const PAGE: u64 = 1024;

#[derive(Clone, Copy)]
enum Column {
    Int(&'static str),
    Text(&'static str),
    Blob(&'static str),
    /// An integer that PostgreSQL counts up for new rows.
    Serial(&'static str),
}

struct Table {
    name: &'static str,
    primary_key: &'static [Column],
    others: &'static [Column],
}

/// Bindings come before slots, which freeze them. Console sessions stay behind.
#[rustfmt::skip]
const TABLES: [Table; 19] = [
    Table::new("lanes", &[Serial("id")], &[
        Text("chain"), Text("address"), Int("epoch"), Int("token"), Int("commits"), Int("intents"), Int("entries"),
        Int("paused"), Text("suspect"), Text("summary"), Text("org"), Text("wallet_name"), Int("replaced"),
    ]),
    Table::new("inherited_keys", &[Int("heir"), Int("lane"), Int("from_org")], &[]),
    Table::new("intents", &[Serial("seq")], &[
        Int("lane"), Int("number"), Int("org"), Int("wallet"), Int("recipient"), Int("checksum"), Blob("id"),
        Blob("key"), Blob("body"),
    ]),
    Table::new("entries", &[Serial("seq")], &[
        Int("lane"), Int("number"), Int("at"), Int("kind"), Int("checksum"), Int("slot"), Blob("execution"),
        Blob("body"),
    ]),
    Table::new("executions", &[Int("seq")], &[
        Int("lane"), Int("org"), Int("state"), Int("open"), Int("at"), Int("token"), Text("token_amount"),
        Text("coin_amount"), Text("label"), Blob("retried_key"), Int("executed"), Int("sent_coin"), Text("fee"),
        Int("follow_up"), Int("unpaid"),
    ]),
    Table::new("terms", &[Int("term"), Int("seq")], &[]),
    Table::new("hours", &[Int("start"), Int("lane")], &[Int("first_seq"), Int("last_seq")]),
    Table::new("bindings", &[Int("seq")], &[Int("lane"), Int("slot")]),
    Table::new("slots", &[Int("lane"), Int("slot")], &[Int("open"), Blob("pinned")]),
    Table::new("hashes", &[Blob("hash"), Int("lane"), Int("guard"), Int("subject")], &[]),
    Table::new("tallies", &[Text("name"), Int("bucket")], &[Blob("total")]),
    Table::new("activity", &[Int("org"), Int("span"), Int("start"), Int("lane")], &[
        Int("accepted"), Int("confirmed"), Int("waited"),
    ]),
    Table::new("tenures", &[Int("token")], &[Int("commits")]),
    Table::new("commands", &[Serial("seq")], &[Int("lane"), Int("answered"), Text("refusal"), Text("body")]),
    Table::new("credentials", &[Text("id")], &[Blob("secret_hash"), Int("revoked_at"), Text("body")]),
    Table::new("retired_secrets", &[Blob("secret_hash")], &[Text("credential"), Int("ends")]),
    Table::new("key_events", &[Serial("seq")], &[Text("body")]),
    Table::new("replays", &[Text("credential"), Blob("key")], &[]),
    Table::new("deliveries", &[Serial("seq")], &[Int("due"), Int("tries"), Text("id"), Text("endpoint"), Text("body")]),
];

typed_row! {
    /// What the file says of any earlier try at the move, and the one value of its own that moves with it.
    struct FileState {
        move_id: Option<String>,
        moved_to: Option<String>,
        move_ended: bool,
        credentials_version: i64,
    }
}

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

async fn transfer(file: &mut Connection, server: &mut Connection) -> Result<()> {
    let state = file.run("SELECT move_id, moved_to, move_ended, credentials_version FROM sendonce", &[]).await?;
    let FileState { move_id, moved_to, move_ended, credentials_version } = state.one()?;
    let id = move_id.unwrap_or_else(|| Uuid::new_v4().to_string());

    server.begin("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
    server.lift_timeouts().await?;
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
    let place: String = server.run(place, &[]).await?.one()?;
    if let Some(first) = moved_to.filter(|first| move_ended || *first != place) {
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
    const fn new(name: &'static str, primary_key: &'static [Column], others: &'static [Column]) -> Self {
        Self { name, primary_key, others }
    }

    /// Each page is compared with what PostgreSQL says it stored.
    async fn copy(&self, file: &mut Connection, server: &mut Connection) -> Result<()> {
        let name = self.name;
        let all_columns = [self.primary_key, self.others].concat();
        let (key, columns) = (names(self.primary_key), names(&all_columns));
        let marks = vec!["?"; self.primary_key.len()].join(",");
        let insert = format!("INSERT INTO {name} ({columns}) {{rows}} RETURNING {columns}");
        let mut last: Vec<Value> = Vec::new();
        loop {
            let after = if last.is_empty() { String::new() } else { format!("WHERE ({key}) > ({marks})") };
            let select = format!("SELECT {columns} FROM {name} {after} ORDER BY {key} LIMIT {PAGE}");
            let page = read(&file.run(&select, &last).await?, &all_columns)?;
            let Some(end) = page.last() else { break };
            last = end.iter().take(self.primary_key.len()).cloned().collect();
            if read(&server.each(&insert, page.clone()).await?, &all_columns)? != page {
                return Err(JournalError::Damaged(format!("PostgreSQL changed a row of {name}; nothing was moved")));
            }
        }
        if let [Serial(_)] = self.primary_key {
            let count_on = format!("SELECT setval(pg_get_serial_sequence('{name}', '{key}'), max({key})) FROM {name}");
            server.script(&count_on).await?;
        }
        Ok(())
    }
}

fn names(columns: &[Column]) -> String {
    let name = |&(Int(name) | Text(name) | Blob(name) | Serial(name)): &Column| name;
    columns.iter().map(name).collect::<Vec<_>>().join(",")
}

fn read(rows: &[Row], columns: &[Column]) -> Result<Vec<Values>> {
    let value = |row: &Row, column| match column {
        Int(name) | Serial(name) => row.column(name).map(Value::Int),
        Text(name) => row.column(name).map(Value::Text),
        Blob(name) => row.column(name).map(Value::Blob),
    };
    rows.iter().map(|row| columns.iter().map(|column| value(row, *column)).collect()).collect()
}
