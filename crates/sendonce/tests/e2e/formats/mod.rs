//! What the first release stored, in `testdata/format_1`. Every later build must open all of it and finish its work.
//!
//! Change these tests only where a break is meant and the changelog lists it. Never change the stored data.

mod finishing;
mod opening;
mod world;

use std::fs;
use std::path::PathBuf;
use std::sync::LazyLock;

use sendonce_testkit::{Port, Server, tools};
use serde_json::Value;
use sqlx::{AssertSqlSafe, Connection, PgConnection};

use crate::rig::server;

/// What the release answered about its journal, and how each piece of work has to end.
static RECORDED: LazyLock<Value> = LazyLock::new(|| read_json("recorded.json"));

fn stored(name: &str) -> PathBuf {
    tools::checkout().join("testdata/format_1").join(name)
}

fn read_json(name: &str) -> Value {
    serde_json::from_slice(&fs::read(stored(name)).unwrap()).unwrap()
}

fn list(value: &Value) -> &[Value] {
    value.as_array().unwrap()
}

fn text(value: &Value) -> &str {
    value.as_str().unwrap()
}

fn recorded_status(id: &Value) -> &'static Value {
    let mut statuses = list(&RECORDED["executions"]).iter().map(|execution| &execution["status"]);
    statuses.find(|status| status["executionId"] == *id).unwrap()
}

/// Where the stored configuration finds its neighbours.
struct Urls {
    evm: String,
    bitcoin: String,
    relay: String,
    webhook: String,
}

impl Urls {
    /// Nothing listens on a port that is only reserved, so the server can learn nothing new.
    fn unreachable(port: &Port) -> Self {
        let url = format!("http://{}", port.address());
        let bitcoin = format!("http://user:password@{}", port.address());
        Self { evm: url.clone(), bitcoin, relay: url.clone(), webhook: url }
    }
}

#[derive(PartialEq)]
enum Database {
    Sqlite,
    /// The one that `SENDONCE_TEST_DATABASE` names.
    UnderTest,
}

/// A server that has not started yet, with the stored configuration, keystores and journal.
async fn install(urls: &Urls, database: Database) -> Server {
    let mut builder = server().config(&fs::read_to_string(stored("sendonce.toml")).unwrap());
    for (name, value) in RECORDED["environment"].as_object().unwrap() {
        builder = builder.env(name, text(value));
    }
    builder = builder.env("EVM_RPC", &urls.evm).env("BITCOIN_RPC", &urls.bitcoin);
    builder = builder.env("RELAY_URL", &urls.relay).env("WEBHOOK_URL", &urls.webhook);
    if database == Database::Sqlite {
        builder = builder.sqlite();
    }
    let server = builder.prepare().await;
    let copy = |name| fs::copy(stored(name), server.folder().join(name)).unwrap();
    copy("keystore.json");
    copy("bitcoin-keystore.json");
    if server.database_url().starts_with("sqlite:") {
        copy("journal.db");
    } else {
        load_dump(server.database_url()).await;
    }
    server
}

/// The cluster's name is cleared, or the server would take this for a restore and not for an upgrade in place.
async fn load_dump(url: &str) {
    let dump = fs::read_to_string(stored("journal.sql")).unwrap() + "UPDATE public.sendonce SET cluster = ''";
    let mut connection = PgConnection::connect(url).await.unwrap();
    sqlx::raw_sql(AssertSqlSafe(dump)).execute(&mut connection).await.unwrap();
}

/// Advice, which a later build may word differently, and a cap's use in the last day, which has long run out. The
/// journal's own tests check the stored use.
const NOT_COMPARED: [&str; 5] = ["waitingFor", "nextStep", "allowedDecisions", "guarantee", "used"];

/// A later build may add fields, but must show each recorded one with its recorded value.
#[track_caller]
fn assert_shows(shown: &Value, recorded: &Value, place: &str) {
    match (shown, recorded) {
        (Value::Object(_), Value::Object(fields)) => {
            for (name, value) in fields.iter().filter(|(name, _)| !NOT_COMPARED.contains(&name.as_str())) {
                assert_shows(&shown[name], value, &format!("{place}.{name}"));
            }
        }
        (Value::Array(shown), Value::Array(recorded)) if shown.len() == recorded.len() => {
            for (index, (shown, recorded)) in shown.iter().zip(recorded).enumerate() {
                assert_shows(shown, recorded, &format!("{place}[{index}]"));
            }
        }
        _ => assert_eq!(shown, recorded, "{place} is not as it was recorded"),
    }
}
