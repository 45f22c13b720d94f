//! A PostgreSQL cluster of the test's own, from Debian's binaries.

use std::ffi::OsStr;
use std::fs;
use std::io::Write;
use std::net::SocketAddr;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::{Arc, LazyLock};

use nix::sys::signal::Signal;
use nix::unistd::{User, geteuid};
use parking_lot::Mutex;
use tempfile::TempDir;

use crate::process::{Output, Process};
use crate::{Port, eventually, tools};

const VERSIONS: &str = "/usr/lib/postgresql";

const SETTINGS: &str = "
listen_addresses = '127.0.0.1'
unix_socket_directories = ''
shared_buffers = 16MB
max_connections = 200
wal_keep_size = 256MB
";

/// The newest major version that has a server installed.
static VERSION: LazyLock<u32> = LazyLock::new(|| {
    let folders = fs::read_dir(VERSIONS).into_iter().flatten().flatten();
    let servers = folders.filter(|folder| folder.path().join("bin/postgres").exists());
    let versions = servers.filter_map(|folder| folder.file_name().to_str()?.parse().ok());
    versions.max().expect("PostgreSQL is not installed: run scripts/install-tools")
});

/// PostgreSQL refuses to run as root, so root runs it as this user.
static STAND_IN: LazyLock<Option<User>> = LazyLock::new(|| {
    geteuid().is_root().then(|| User::from_name("postgres").ok().flatten().expect("a user named postgres"))
});

pub struct Postgres {
    process: Mutex<Option<Arc<Process>>>,
    databases: AtomicU32,
    port: Port,
    folder: TempDir,
}

/// A copy of a cluster's files at one moment.
pub struct Backup(TempDir);

impl Postgres {
    /// A running cluster whose user `postgres` needs no password.
    pub async fn start() -> Self {
        let postgres = Self::copy_of(&template().await).await;
        postgres.start_again().await;
        postgres
    }

    /// A cluster that takes TLS connections only, under the self-signed [`Self::certificate`].
    pub async fn start_with_tls() -> Self {
        let postgres = Self::copy_of(&template().await).await;
        let mut openssl = as_owner("openssl");
        openssl.current_dir(postgres.data()).args(["req", "-x509", "-nodes", "-subj", "/CN=localhost"]);
        openssl.args(["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:prime256v1"]);
        openssl.args(["-addext", "subjectAltName=DNS:localhost,IP:127.0.0.1"]);
        openssl.args(["-addext", "basicConstraints=critical,CA:FALSE", "-keyout", "server.key", "-out", "server.crt"]);
        Output::of(openssl).await.success();
        append(&postgres.data().join("postgresql.conf"), "ssl = on\n");
        let access = "hostssl all all 127.0.0.1/32 trust\nhostssl replication all 127.0.0.1/32 trust\n";
        fs::write(postgres.data().join("pg_hba.conf"), access).expect("the cluster is writable");
        postgres.start_again().await;
        postgres
    }

    async fn copy_of(data: &Path) -> Self {
        let (port, folder) = (Port::reserve(), owned_folder());
        let postgres = Self { process: Mutex::default(), databases: AtomicU32::new(0), port, folder };
        copy(data, &postgres.data()).await;
        postgres
    }

    fn data(&self) -> PathBuf {
        self.folder.path().join("data")
    }

    pub fn certificate(&self) -> PathBuf {
        self.data().join("server.crt")
    }

    pub fn address(&self) -> SocketAddr {
        self.port.address()
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres@{}/{database}", self.address())
    }

    /// The URL of a new, empty database.
    pub async fn new_database(&self) -> String {
        let name = format!("test_{}_{}", self.port.number(), self.databases.fetch_add(1, Ordering::Relaxed));
        self.admin(&format!("CREATE DATABASE {name}")).await;
        self.url(&name)
    }

    /// Runs SQL that must succeed in the database at `url`. Gives a line for each row, with `|` between columns.
    pub async fn sql(url: &str, sql: &str) -> String {
        let mut psql = program("psql");
        psql.args(["--no-psqlrc", "--quiet", "--tuples-only", "--no-align", "--command", sql, url]);
        Output::of(psql).await.success().stdout.trim_end().to_owned()
    }

    /// Runs SQL in the maintenance database.
    pub async fn admin(&self, sql: &str) -> String {
        Self::sql(&self.url("postgres"), sql).await
    }

    /// Changes a setting of the whole cluster. Sessions see it a moment later.
    pub async fn set(&self, setting: &str, value: &str) {
        self.admin(&format!("ALTER SYSTEM SET {setting} = '{value}'")).await;
        self.admin("SELECT pg_reload_conf()").await;
    }

    /// Shuts down cleanly, ending all sessions.
    pub async fn stop(&self) {
        self.end(Signal::SIGINT).await;
    }

    /// Ends at once, with no checkpoint and no wait for a standby.
    pub async fn crash(&self) {
        self.end(Signal::SIGQUIT).await;
    }

    async fn end(&self, signal: Signal) {
        let process = self.process.lock().take();
        if let Some(process) = process {
            process.signal(signal);
            process.exited().await;
        }
    }

    /// Starts a stopped cluster on its old port.
    pub async fn start_again(&self) {
        let port = self.port.number().to_string();
        let mut server = program("postgres");
        server.arg("-D").arg(self.data()).args(["-p", &port]);
        // On SIGKILL, the sessions and the shared memory would be left behind.
        let process = Arc::new(Process::spawn(&mut server, &self.folder.path().join("log"), Signal::SIGQUIT));
        let is_ready = || async {
            let mut probe = program("pg_isready");
            probe.args(["--dbname", &self.url("postgres")]);
            Output::of(probe).await.code == Some(0)
        };
        process.ready(is_ready).await;
        *self.process.lock() = Some(process);
    }

    pub async fn restart(&self) {
        self.stop().await;
        self.start_again().await;
    }

    /// Copies the running cluster's files.
    pub async fn backup(&self) -> Backup {
        let backup = Backup(owned_folder());
        let mut command = program("pg_basebackup");
        command.args(["--checkpoint=fast", "--no-sync", "--no-manifest", "--dbname", &self.url("postgres")]);
        command.arg("--pgdata").arg(backup.0.path());
        Output::of(command).await.success();
        backup
    }

    /// Puts those files back, as a disk that was rolled back would, and starts on them.
    pub async fn restore(&self, backup: &Backup) {
        self.crash().await;
        fs::remove_dir_all(self.data()).expect("the cluster can be removed");
        copy(backup.0.path(), &self.data()).await;
        self.start_again().await;
    }

    /// A running standby that streams from this cluster. Commits here wait for a synchronous one.
    pub async fn standby(&self, synchronous: bool) -> Self {
        let standby = Self::copy_of(self.backup().await.0.path()).await;
        let name = format!("standby_{}", standby.port.number());
        let source = format!("primary_conninfo = '{}?application_name={name}'\n", self.url("postgres"));
        append(&standby.data().join("postgresql.auto.conf"), &format!("{source}synchronous_standby_names = ''\n"));
        fs::write(standby.data().join("standby.signal"), "").expect("the cluster is writable");
        standby.start_again().await;
        if synchronous {
            self.set("synchronous_standby_names", &name).await;
        }
        let query = format!("SELECT state, sync_state FROM pg_stat_replication WHERE application_name = '{name}'");
        let wanted = if synchronous { "streaming|sync" } else { "streaming|async" };
        eventually("the standby to stream", || async { self.admin(&query).await == wanted }).await;
        standby
    }

    /// Waits until this standby has replayed all that `primary` has committed so far.
    pub async fn catch_up_with(&self, primary: &Self) {
        let position = primary.admin("SELECT pg_current_wal_flush_lsn()").await;
        let query = format!("SELECT pg_last_wal_replay_lsn() >= '{position}'");
        eventually("the standby to catch up", || async { self.admin(&query).await == "t" }).await;
    }

    /// Stops this standby from receiving anything more.
    pub async fn cut_off_replication(&self) {
        self.set("primary_conninfo", "").await;
        let receivers = "SELECT count(*) FROM pg_stat_activity WHERE backend_type = 'walreceiver'";
        eventually("replication to stop", || async { self.admin(receivers).await == "0" }).await;
    }

    /// Makes this standby a primary.
    pub async fn promote(&self) {
        assert_eq!(self.admin("SELECT pg_promote()").await, "t", "the standby was not promoted in time");
    }
}

/// A cluster made once for all tests, since copying one is many times quicker than `initdb`.
async fn template() -> PathBuf {
    let name = format!("postgres-{}", *VERSION);
    let template = tools::shared_folder().join(&name);
    let lock = tools::lock_file(&name);
    eventually("another test to make the template cluster", || async { lock.try_lock().is_ok() }).await;
    if !template.exists() {
        let folder = owned_folder();
        let mut initdb = program("initdb");
        initdb.args(["--username=postgres", "--auth=trust", "--encoding=UTF8", "--locale=C"]);
        initdb.args(["--no-sync", "--wal-segsize=1"]).arg(folder.path());
        Output::of(initdb).await.success();
        fs::rename(folder.keep(), &template).expect("the temporary folder is writable");
    }
    template
}

/// Copies a cluster's folder, with its owner.
async fn copy(from: &Path, to: &Path) {
    let mut cp = Command::new("cp");
    cp.arg("-a").args([from, to]);
    Output::of(cp).await.success();
    fs::set_permissions(to, std::os::unix::fs::PermissionsExt::from_mode(0o700)).expect("the copy is ours");
    append(&to.join("postgresql.conf"), SETTINGS);
}

fn append(path: &Path, text: &str) {
    let appended = fs::File::options().append(true).open(path).and_then(|mut file| file.write_all(text.as_bytes()));
    appended.expect("the cluster is writable");
}

pub(crate) fn owned_folder() -> TempDir {
    let folder = TempDir::new().expect("a temporary folder");
    if let Some(user) = &*STAND_IN {
        let (owner, group) = (user.uid.as_raw(), user.gid.as_raw());
        std::os::unix::fs::chown(&folder, Some(owner), Some(group)).expect("root can give a folder away");
    }
    folder
}

fn program(name: &str) -> Command {
    as_owner(format!("{VERSIONS}/{}/bin/{name}", *VERSION))
}

pub(crate) fn as_owner(program: impl AsRef<OsStr>) -> Command {
    let mut command = Command::new(program);
    // The developer's own PG* variables must not redirect these programs.
    command.env_clear().envs(std::env::var_os("PATH").map(|path| ("PATH", path))).current_dir("/");
    if let Some(user) = &*STAND_IN {
        command.uid(user.uid.as_raw()).gid(user.gid.as_raw());
    }
    command
}
