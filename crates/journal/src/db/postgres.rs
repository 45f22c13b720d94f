//! The journal on a server, which may restart, fail over or be restored under us.

use sqlx::ConnectOptions;
use sqlx::postgres::{PgConnectOptions, PgSslMode};
use url::Url;

use super::connection::{ANSWER_TIMEOUT, Access, Connection, within};
use super::row::{Rows, typed_row};
use super::schema;
use super::value::values;
use crate::format::FORMAT;
use crate::{JournalError, Result};

const OLDEST_VERSION: i64 = 15;

/// sqlx would ignore any other parameter and log its value, so a misspelling could turn TLS off or show a password.
const PARAMETERS: &str = "sslmode, sslrootcert, sslcert, sslkey, channel_binding, host, hostaddr, port, dbname, user, \
    password, application_name, options";

/// Each write also leaves a note, for whichever server comes next, of whether it waited for a standby. Even when
/// that changes no row, it locks the table against a migration, so the format that is read next holds until the commit.
pub const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    UPDATE sendonce SET waits_for_standby = 1 - waits_for_standby
        WHERE waits_for_standby <> (current_setting('synchronous_standby_names') <> '')::int;
    SELECT format FROM sendonce";

/// Whoever creates, migrates or adopts the journal holds this lock. Tallies use the locks with a single key.
pub const SETUP_LOCK: &str = "SELECT pg_advisory_xact_lock(1936027236, 1)";

/// The timeouts free the locks of an instance that froze. Every statement is written for one index, and its plan is
/// kept, so the planner must not pick a scan that suits only the empty tables that it first sees.
const SESSION: &str = "
    SELECT set_config('synchronous_commit',
        CASE current_setting('synchronous_commit') WHEN 'remote_apply' THEN 'remote_apply' ELSE 'on' END, false);
    SET idle_in_transaction_session_timeout = '3s'; SET tcp_user_timeout = '3s';
    SET lock_timeout = '5s'; SET statement_timeout = '7s'; SET client_min_messages = warning;
    SET plan_cache_mode = force_generic_plan; SET jit = off; SET max_parallel_workers_per_gather = 0;
    SET enable_seqscan = off; SET enable_bitmapscan = off; SET enable_hashjoin = off; SET enable_mergejoin = off";

/// Notes what the server says of itself, where it lets us ask: Aurora refuses the functions of the write-ahead log.
/// A server has received log records only if it was a streaming standby.
const IDENTIFY: &str = "DO $$ BEGIN
    BEGIN
        PERFORM set_config('sendonce.system', system_identifier::text, false) FROM pg_control_system();
    EXCEPTION WHEN OTHERS THEN PERFORM set_config('sendonce.system', 'unknown', false);
    END;
    BEGIN
        PERFORM set_config('sendonce.timeline', left(pg_walfile_name(pg_current_wal_lsn()), 8), false),
            set_config('sendonce.was_standby', (pg_last_wal_receive_lsn() IS NOT NULL)::text, false);
    EXCEPTION WHEN OTHERS THEN
        PERFORM set_config('sendonce.timeline', 'unknown ' || extract(epoch FROM pg_postmaster_start_time()), false),
            set_config('sendonce.was_standby', 'false', false);
    END;
END $$";

/// The cluster's name includes a table's id, because loading a dump gives tables new ids. Where the timeline is
/// unknown, every start of the server looks like a failover that may have lost commits.
const SERVER_CHECK: &str = "
    SELECT current_setting('sendonce.system') || '/' || 'entries'::regclass::oid AS cluster,
        current_setting('sendonce.timeline') AS timeline,
        extract(epoch FROM pg_postmaster_start_time())::text AS started,
        cluster AS last_cluster, timeline AS last_timeline, started AS last_started,
        (waits_for_standby = 1 AND current_setting('sendonce.was_standby')::bool)::int AS was_synchronous_standby
    FROM sendonce";

pub fn options(url: &str) -> Result<PgConnectOptions> {
    let invalid = || JournalError::Invalid("the database must be sqlite://FILE or postgres://USER@HOST/NAME".into());
    // The parsers' own messages may quote the URL.
    let url =
        Url::parse(url).ok().filter(|url| matches!(url.scheme(), "postgres" | "postgresql")).ok_or_else(invalid)?;
    if !url.query_pairs().all(|(name, _)| PARAMETERS.split(", ").any(|known| known == name)) {
        return Err(JournalError::Invalid(format!("the database URL takes only these parameters: {PARAMETERS}")));
    }
    let mut options = PgConnectOptions::from_url(&url).map_err(|_| invalid())?;
    // sqlx has no channel binding. Checking the server's certificate keeps out a man in the middle as well.
    if url.query_pairs().any(|(name, value)| name == "channel_binding" && value == "require") {
        options = options.ssl_mode(PgSslMode::VerifyFull);
    }
    let name = options.get_application_name().unwrap_or("sendonce").to_owned();
    // PgBouncer refuses a client that sets extra_float_digits.
    Ok(options.application_name(&name).extra_float_digits(None).disable_statement_logging())
}

/// Opens a session without looking at what the database holds.
pub async fn connect(options: &PgConnectOptions, access: Access) -> Result<Connection> {
    let mut connection = Connection::postgres(within(ANSWER_TIMEOUT, options.connect()).await?);
    let about = "SELECT current_setting('server_version_num')::int / 10000, pg_is_in_recovery()::int";
    let (version, standby): (i64, bool) = connection.run(about, &[]).await?.one()?;
    if version < OLDEST_VERSION {
        return Err(JournalError::Invalid(format!("PostgreSQL {version} is too old; use {OLDEST_VERSION} or later")));
    }
    if standby && access == Access::Serve {
        return Err(JournalError::Unavailable("the PostgreSQL server is a standby, not the primary".into()));
    }
    connection.script(SESSION).await?;
    connection.script(IDENTIFY).await?;
    Ok(connection)
}

/// Any new connection may have reached a different server, so each one checks the journal that it finds.
pub async fn connect_for_pool(options: &PgConnectOptions, access: Access) -> Result<Connection> {
    let mut connection = connect(options, access).await?;
    let format = schema::format(&mut connection).await?;
    if access == Access::Read {
        schema::require_readable(format)?;
    } else if format < FORMAT || ServerCheck::run(&mut connection).await?.has_changed() {
        connection.begin("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
        connection.script(SETUP_LOCK).await?;
        schema::migrate(&mut connection).await?;
        adopt(&mut connection).await?;
        connection.commit().await?;
    }
    Ok(connection)
}

/// Records that this server now holds the journal. On any change of server, even a restart, which may have been from
/// older files, each lane must be compared with its chain again.
pub async fn adopt(connection: &mut Connection) -> Result<()> {
    let server = ServerCheck::run(connection).await?;
    if !server.has_changed() {
        return Ok(());
    }
    let fence = "UPDATE lanes SET epoch = epoch + 1, compared = 0, suspect = coalesce(?, suspect)
        WHERE id IN (SELECT id FROM lanes ORDER BY id {lock})";
    connection.run(fence, &values![server.possible_loss()]).await?;
    let record = "UPDATE sendonce SET cluster = ?, timeline = ?, started = ?,
        waits_for_standby = (current_setting('synchronous_standby_names') <> '')::int";
    connection.run(record, &values![server.cluster, server.timeline, server.started]).await.map(drop)
}

typed_row! {
    /// The server that this connection has reached, and the one that last held the journal.
    struct ServerCheck {
        cluster: String,
        timeline: String,
        started: String,
        last_cluster: String,
        last_timeline: String,
        last_started: String,
        was_synchronous_standby: bool,
    }
}

impl ServerCheck {
    async fn run(connection: &mut Connection) -> Result<Self> {
        connection.run(SERVER_CHECK, &[]).await?.one()
    }

    fn has_changed(&self) -> bool {
        self.cluster != self.last_cluster || self.timeline != self.last_timeline || self.started != self.last_started
    }

    /// Why the journal may have lost commits, if it may have.
    fn possible_loss(&self) -> Option<&'static str> {
        if self.last_cluster.is_empty() {
            None
        } else if self.cluster != self.last_cluster {
            Some("the journal was loaded from a dump or into another cluster, and may lack later commits")
        } else if self.timeline != self.last_timeline && self.timeline.starts_with("unknown") {
            Some("PostgreSQL started again and does not show whether it failed over, so it may have lost commits")
        } else if self.timeline != self.last_timeline && !self.was_synchronous_standby {
            Some("PostgreSQL failed over or was restored without synchronous replication, and may have lost commits")
        } else {
            None
        }
    }
}
