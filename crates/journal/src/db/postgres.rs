//! The journal on a server, which may restart, fail over or be restored under us.

use sqlx::ConnectOptions;
use sqlx::postgres::PgConnectOptions;
use url::Url;

use super::link::{ANSWER_TIMEOUT, within};
use super::{Access, Link, only, schema, values};
use crate::{JournalError, Result};

const OLDEST_VERSION: i64 = 15;

/// sqlx would ignore any other and log its value, so a misspelling could turn TLS off or show a password.
const PARAMETERS: &str =
    "sslmode, sslrootcert, sslcert, sslkey, host, hostaddr, port, dbname, user, password, application_name, options";

/// Each write also leaves a note, for whichever server comes next, of whether it waited for a standby. Even when
/// that changes no row, it locks the table against a migration, so the format that is read next holds until the commit.
pub const BEGIN: &str = "BEGIN ISOLATION LEVEL READ COMMITTED;
    UPDATE sendonce SET waits_for_standby = 1 - waits_for_standby
        WHERE waits_for_standby <> (current_setting('synchronous_standby_names') <> '')::int;
    SELECT format FROM sendonce";

/// Held by whoever creates, migrates or takes stock of the journal. Tallies use the locks with a single key.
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

/// Which server this is, beside which one last held the journal. A dump that was loaded has new table ids. Only a
/// server that was a streaming standby has received any log.
const STOCK: &str = "
    SELECT (SELECT system_identifier FROM pg_control_system()) || '/' || 'entries'::regclass::oid,
        left(pg_walfile_name(pg_current_wal_lsn()), 8), extract(epoch FROM pg_postmaster_start_time())::text,
        cluster, timeline, started, (waits_for_standby = 1 AND pg_last_wal_receive_lsn() IS NOT NULL)::int
    FROM sendonce";

pub fn options(url: &str) -> Result<PgConnectOptions> {
    let invalid = || JournalError::Invalid("the database must be sqlite://FILE or postgres://USER@HOST/NAME".into());
    // The parsers' own messages may quote the URL.
    let url =
        Url::parse(url).ok().filter(|url| matches!(url.scheme(), "postgres" | "postgresql")).ok_or_else(invalid)?;
    if !url.query_pairs().all(|(name, _)| PARAMETERS.split(", ").any(|known| known == name)) {
        return Err(JournalError::Invalid(format!("the database URL takes only these parameters: {PARAMETERS}")));
    }
    let options = PgConnectOptions::from_url(&url).map_err(|_| invalid())?;
    let name = options.get_application_name().unwrap_or("sendonce").to_owned();
    Ok(options.application_name(&name).disable_statement_logging())
}

/// A session that may be written to, whatever the database holds.
pub async fn connect(options: &PgConnectOptions, access: Access) -> Result<Link> {
    let mut link = Link::postgres(within(ANSWER_TIMEOUT, options.connect()).await?);
    let about = "SELECT current_setting('server_version_num')::int / 10000, pg_is_in_recovery()::int";
    let about = link.run(about, &[]).await?;
    let (version, standby) = (only(&about)?.int(0)?, only(&about)?.flag(1)?);
    if version < OLDEST_VERSION {
        return Err(JournalError::Invalid(format!("PostgreSQL {version} is too old; use {OLDEST_VERSION} or later")));
    }
    if standby && access == Access::Serve {
        return Err(JournalError::Unavailable("the PostgreSQL server is a standby, not the primary".into()));
    }
    link.script(SESSION).await?;
    Ok(link)
}

/// A connection for a pool. Any new one may have reached another server than the last did.
pub async fn join(options: &PgConnectOptions, access: Access) -> Result<Link> {
    let mut link = connect(options, access).await?;
    let format = schema::format(&mut link).await?;
    if access == Access::Read {
        schema::require_readable(format)?;
    } else if format < schema::FORMAT || Stock::take(&mut link).await?.has_changed() {
        link.begin("BEGIN ISOLATION LEVEL READ COMMITTED").await?;
        link.script(SETUP_LOCK).await?;
        schema::migrate(&mut link).await?;
        adopt(&mut link).await?;
        link.commit().await?;
    }
    Ok(link)
}

/// Records that this server now holds the journal. On any change of server, even a restart, which may have been from
/// older files, each lane must be compared with its chain again.
pub async fn adopt(link: &mut Link) -> Result<()> {
    let stock = Stock::take(link).await?;
    if !stock.has_changed() {
        return Ok(());
    }
    let fence = "UPDATE lanes SET epoch = epoch + 1, compared = 0, suspect = coalesce(?, suspect)
        WHERE id IN (SELECT id FROM lanes ORDER BY id {lock})";
    link.run(fence, &values![stock.loss()]).await?;
    let Server { cluster, timeline, started } = stock.present;
    let record = "UPDATE sendonce SET cluster = ?, timeline = ?, started = ?,
        waits_for_standby = (current_setting('synchronous_standby_names') <> '')::int";
    link.run(record, &values![cluster, timeline, started]).await.map(drop)
}

#[derive(PartialEq)]
struct Server {
    cluster: String,
    timeline: String,
    started: String,
}

struct Stock {
    present: Server,
    last: Server,
    was_synchronous_standby: bool,
}

impl Stock {
    async fn take(link: &mut Link) -> Result<Self> {
        let rows = link.run(STOCK, &[]).await?;
        let row = only(&rows)?;
        Ok(Self {
            present: Server { cluster: row.get(0)?, timeline: row.get(1)?, started: row.get(2)? },
            last: Server { cluster: row.get(3)?, timeline: row.get(4)?, started: row.get(5)? },
            was_synchronous_standby: row.flag(6)?,
        })
    }

    fn has_changed(&self) -> bool {
        self.present != self.last
    }

    fn loss(&self) -> Option<&'static str> {
        match () {
            () if self.last.cluster.is_empty() => None,
            () if self.present.cluster != self.last.cluster => {
                Some("the journal was loaded from a dump or into another cluster, and may lack later commits")
            }
            () if self.present.timeline != self.last.timeline && !self.was_synchronous_standby => Some(
                "PostgreSQL failed over or was restored without synchronous replication, and may have lost commits",
            ),
            () => None,
        }
    }
}
