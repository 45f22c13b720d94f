//! The sendonce binary as a real process, which a test can kill, freeze and rob of its journal.

use std::collections::BTreeMap;
use std::fs;
use std::ops::Deref;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitStatus};
use std::sync::Arc;
use std::time::{Duration, Instant};

use nix::sys::signal::Signal;
use parking_lot::Mutex;
use reqwest::Method;
use sendonce_sandbox::{Gateway, Usage};
use tempfile::TempDir;
use toml::{Table, Value};

use crate::postgres::Backup;
use crate::process::{Output, Process, read_log};
use crate::{Api, CHAIN_ID, Port, Postgres, Reply, Wallet, tools};

/// The `SENDONCE_ADMIN_KEY` of every server.
pub const ADMIN_KEY: &str = "kh_admin_key_for_the_tests_only";

const CONFIG_FILE: &str = "sendonce.toml";
/// SQLite rebuilds the third file, the `-shm` index, from these two.
const JOURNAL_FILES: [&str; 2] = ["journal.db", "journal.db-wal"];
const LOG_LINES_SHOWN: usize = 200;

/// A server's configuration. Clone it to start several instances alike.
#[derive(Clone)]
pub struct ServerBuilder {
    binary: PathBuf,
    config: Table,
    env: BTreeMap<String, String>,
    network: Option<&'static str>,
}

impl ServerBuilder {
    /// Adds the chain `local`, with one confirmation, and the wallet `main`.
    pub fn evm(mut self, rpc_url: &str, wallet: &Wallet) -> Self {
        self.network.get_or_insert("local");
        self.env("HOT_WALLET_KEY", &wallet.private_key).config(&format!(
            "chains.local = {{ chain_id = {CHAIN_ID}, rpc = ['{rpc_url}'], confirmations = 1 }}
             wallets.main.private_key_env = 'HOT_WALLET_KEY'"
        ))
    }

    /// Adds the chain `local`, on the defaults of its id.
    pub fn chain(mut self, chain_id: u64, rpc_url: &str) -> Self {
        self.network.get_or_insert("local");
        self.config(&format!("chains.local = {{ chain_id = {chain_id}, rpc = ['{rpc_url}'] }}"))
    }

    /// Adds an EVM wallet.
    pub fn wallet(self, name: &str, wallet: &Wallet) -> Self {
        let variable = format!("KEY_OF_{}", name.to_uppercase());
        self.env(&variable, &wallet.private_key).config(&format!("wallets.{name}.private_key_env = '{variable}'"))
    }

    /// Adds the chain `btc`, with one confirmation, and the wallet `btc`.
    pub fn bitcoin(mut self, rpc_url: &str, descriptor: &str) -> Self {
        self.network.get_or_insert("btc");
        self.env("DESCRIPTOR", descriptor).config(&format!(
            "chains.btc = {{ bitcoin = 'regtest', rpc = ['{rpc_url}'], confirmations = 1 }}
             wallets.btc.descriptor_env = 'DESCRIPTOR'"
        ))
    }

    /// Merges TOML into the configuration, key by key: `config("chains.local.confirmations = 3")`.
    pub fn config(mut self, toml: &str) -> Self {
        merge(&mut self.config, toml.parse().unwrap_or_else(|error| panic!("bad TOML: {error}")));
        self
    }

    pub fn env(mut self, name: &str, value: &str) -> Self {
        self.env.insert(name.into(), value.into());
        self
    }

    /// Uses this database. Without it, a server has its own: SQLite, or PostgreSQL where `SENDONCE_TEST_DATABASE`
    /// is `postgres`.
    pub fn database(mut self, url: &str) -> Self {
        self.config.insert("database".into(), url.into());
        self
    }

    /// Uses a SQLite file of its own, whatever `SENDONCE_TEST_DATABASE` says.
    pub fn sqlite(self) -> Self {
        self.database(&sqlite_url())
    }

    /// Starts the server and waits for `/healthz`.
    pub async fn start(self) -> Server {
        let server = self.prepare().await;
        server.restart().await;
        server
    }

    /// Writes the configuration, and leaves the server to be started with [`Server::restart`].
    pub async fn prepare(mut self) -> Server {
        let mut postgres = None;
        if !self.config.contains_key("database") {
            self = match std::env::var("SENDONCE_TEST_DATABASE").as_deref() {
                Err(_) | Ok("sqlite") => self.sqlite(),
                Ok("postgres") => self.database(&postgres.insert(Postgres::start().await).new_database().await),
                Ok(other) => panic!("SENDONCE_TEST_DATABASE is `{other}`: use sqlite or postgres"),
            };
        }
        let port = Port::reserve();
        self.config.insert("listen".into(), port.address().to_string().into());
        let server = Server {
            api: Api::new(&format!("http://{}", port.address()), ADMIN_KEY, self.network.unwrap_or("local")),
            process: Mutex::default(),
            database: self.config["database"].as_str().expect("a database URL").into(),
            binary: self.binary,
            env: self.env,
            postgres,
            _port: port,
            folder: TempDir::new().expect("a temporary folder"),
        };
        server.write_config(&self.config);
        server
    }
}

fn sqlite_url() -> String {
    format!("sqlite://{}", JOURNAL_FILES[0])
}

fn merge(base: &mut Table, changes: Table) {
    for (key, change) in changes {
        match (base.get_mut(&key), change) {
            (Some(Value::Table(base)), Value::Table(changes)) => merge(base, changes),
            (_, change) => drop(base.insert(key, change)),
        }
    }
}

/// A server in a folder of its own. [`Api`] gives it its HTTP methods, under the admin key.
pub struct Server {
    api: Api,
    process: Mutex<Option<Arc<Process>>>,
    database: String,
    binary: PathBuf,
    env: BTreeMap<String, String>,
    postgres: Option<Postgres>,
    _port: Port,
    folder: TempDir,
}

/// A raw copy of a journal's files.
pub struct Snapshot(Files);

enum Files {
    Sqlite(TempDir),
    Postgres(Backup),
}

impl Server {
    /// `binary` is `env!("CARGO_BIN_EXE_sendonce")`, which [`tools::binary`] may override.
    pub fn builder(binary: impl Into<PathBuf>) -> ServerBuilder {
        ServerBuilder { binary: tools::binary(binary), config: Table::new(), env: BTreeMap::new(), network: None }
    }

    /// A client to move into a task.
    pub fn api(&self) -> Api {
        self.api.clone()
    }

    /// Holds `sendonce.toml` and any SQLite journal, and is where commands run.
    pub fn folder(&self) -> &Path {
        self.folder.path()
    }

    /// The `database` of the configuration.
    pub fn database_url(&self) -> &str {
        &self.database
    }

    pub fn process_id(&self) -> u32 {
        self.running().id()
    }

    /// All that the server has printed, over all its restarts.
    pub fn logs(&self) -> String {
        read_log(&self.log_file())
    }

    fn log_file(&self) -> PathBuf {
        self.folder().join("server.log")
    }

    /// Merges TOML into the configuration, for the next restart or reload.
    pub fn reconfigure(&self, toml: &str) {
        let text = fs::read_to_string(self.folder().join(CONFIG_FILE)).expect("the configuration is readable");
        let mut config = text.parse().expect("the configuration is TOML");
        merge(&mut config, toml.parse().unwrap_or_else(|error| panic!("bad TOML: {error}")));
        self.write_config(&config);
    }

    fn write_config(&self, config: &Table) {
        fs::write(self.folder().join(CONFIG_FILE), config.to_string()).expect("the folder is writable");
    }

    /// Kills the server if it runs, starts it on the same port, and waits for `/healthz`.
    pub async fn restart(&self) {
        self.kill();
        let mut command = self.command(&["serve", "--config"]);
        command.arg(self.folder().join(CONFIG_FILE));
        let process = Arc::new(Process::spawn(&mut command, &self.log_file(), Signal::SIGKILL));
        *self.process.lock() = Some(process.clone());
        let health = || Reply::to(self.request(Method::GET, "/healthz"));
        process.ready(|| async { health().await.is_ok_and(|reply| reply.status == 200) }).await;
    }

    /// Waits until the calls of start-up have ended, or for a minute at most, and takes them off the gateway's bill.
    pub async fn settle(&self, gateway: &Gateway) -> Usage {
        const QUIET: Duration = Duration::from_millis(2_500);
        const AT_MOST: Duration = Duration::from_secs(60);
        let began = Instant::now();
        while began.elapsed() < AT_MOST {
            // Listing the wallets has them read afresh, and those calls must not count as a payment's.
            let listed = self.get("/api/wallets").await.expect_status(200);
            tokio::time::sleep(QUIET / 4).await;
            let before = gateway.usage();
            tokio::time::sleep(QUIET).await;
            let is_starting = listed["wallets"].as_array().expect("wallets").iter().any(|it| it["comparing"] == true);
            if !is_starting && gateway.usage() == before {
                break;
            }
        }
        gateway.take_usage()
    }

    /// Sends SIGKILL.
    pub fn kill(&self) {
        if let Some(process) = self.process.lock().take() {
            process.signal(Signal::SIGKILL);
        }
    }

    /// Sends SIGTERM, and waits for the server to end.
    pub async fn terminate(&self) -> ExitStatus {
        let process = self.running();
        process.signal(Signal::SIGTERM);
        process.exited().await
    }

    /// Sends SIGHUP, and gives the line of the log that says what came of it.
    pub async fn reload(&self) -> String {
        let outcomes = || -> Vec<String> {
            self.logs()
                .lines()
                .filter(|line| line.contains("reloaded") && line.ends_with('}'))
                .map(Into::into)
                .collect()
        };
        let earlier = outcomes().len();
        self.running().signal(Signal::SIGHUP);
        crate::eventually("the reload has ended", || async { outcomes().len() > earlier }).await;
        outcomes().swap_remove(earlier)
    }

    /// Sends SIGSTOP.
    pub fn freeze(&self) {
        self.running().signal(Signal::SIGSTOP);
    }

    pub fn thaw(&self) {
        self.running().signal(Signal::SIGCONT);
    }

    fn running(&self) -> Arc<Process> {
        self.process.lock().clone().expect("the server is running")
    }

    /// Copies the journal as a snapshot of the disk would, whether or not the server runs.
    pub async fn snapshot_journal(&self) -> Snapshot {
        if let Some(postgres) = &self.postgres {
            return Snapshot(Files::Postgres(postgres.backup().await));
        }
        let copy = TempDir::new().expect("a temporary folder");
        let process = self.process.lock().clone();
        process.iter().for_each(|process| process.signal(Signal::SIGSTOP));
        copy_journal(self.sqlite_folder(), copy.path());
        process.iter().for_each(|process| process.signal(Signal::SIGCONT));
        Snapshot(Files::Sqlite(copy))
    }

    /// Kills the server and rolls its journal back. [`Self::restart`] comes next.
    pub async fn restore_journal(&self, snapshot: &Snapshot) {
        self.kill();
        match &snapshot.0 {
            Files::Postgres(backup) => self.postgres.as_ref().expect("a PostgreSQL journal").restore(backup).await,
            Files::Sqlite(copy) => {
                self.delete_journal().await;
                copy_journal(copy.path(), self.folder());
            }
        }
    }

    /// Kills the server and leaves it with no journal. [`Self::restart`] comes next.
    pub async fn delete_journal(&self) {
        self.kill();
        if let Some(postgres) = &self.postgres {
            let (_, name) = self.database.rsplit_once('/').expect("a database's name");
            postgres.admin(&format!("DROP DATABASE {name} WITH (FORCE)")).await;
            postgres.admin(&format!("CREATE DATABASE {name}")).await;
            return;
        }
        for file in fs::read_dir(self.sqlite_folder()).expect("the folder is readable").flatten() {
            if file.file_name().to_string_lossy().starts_with(JOURNAL_FILES[0]) {
                fs::remove_file(file.path()).expect("the journal can be removed");
            }
        }
    }

    fn sqlite_folder(&self) -> &Path {
        assert_eq!(self.database, sqlite_url(), "only a server's own database can be copied or deleted");
        self.folder()
    }

    /// Runs the binary to its end as a client of this server.
    pub async fn cli(&self, args: &[&str]) -> Output {
        Output::of(self.command(args)).await
    }

    /// The command that [`Self::cli`] runs, for a test that changes, feeds or kills it.
    pub fn command(&self, args: &[&str]) -> Command {
        let mut command = Command::new(&self.binary);
        // The developer's own credentials and proxies must not reach the binary.
        command.env_clear().envs(std::env::vars_os().filter(|(name, _)| name == "PATH" || name == "RUST_LOG"));
        command.env("HOME", self.folder()).env("XDG_STATE_HOME", self.folder().join("state"));
        // With no credentials, AWS's chain would go on to ask the machine's metadata service.
        command.env("AWS_EC2_METADATA_DISABLED", "true");
        command.env("SENDONCE_HOST", self.url()).env("SENDONCE_API_KEY", ADMIN_KEY);
        command.env("SENDONCE_ADMIN_KEY", ADMIN_KEY).envs(&self.env).current_dir(self.folder()).args(args);
        command
    }
}

fn copy_journal(from: &Path, to: &Path) {
    for name in JOURNAL_FILES.iter().filter(|name| from.join(name).exists()) {
        fs::copy(from.join(name), to.join(name)).expect("the journal can be copied");
    }
}

impl Deref for Server {
    type Target = Api;

    fn deref(&self) -> &Api {
        &self.api
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        if std::thread::panicking() {
            let logs = self.logs();
            let lines: Vec<_> = logs.lines().collect();
            let last = lines[lines.len().saturating_sub(LOG_LINES_SHOWN)..].join("\n");
            eprintln!("---- the end of the log of {} ----\n{last}", self.url());
        }
    }
}
