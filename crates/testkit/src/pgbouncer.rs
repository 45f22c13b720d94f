//! PgBouncer in front of a test's PostgreSQL, on its default settings, which pool by session.

use nix::sys::signal::Signal;
use tempfile::TempDir;
use tokio::net::TcpStream;

use crate::postgres::{as_owner, owned_folder};
use crate::process::Process;
use crate::{Port, Postgres};

pub struct PgBouncer {
    _process: Process,
    port: Port,
    _folder: TempDir,
}

impl PgBouncer {
    pub async fn start(postgres: &Postgres) -> Self {
        let (port, folder) = (Port::reserve(), owned_folder());
        let settings = format!(
            "[databases]\n* = host=127.0.0.1 port={} user=postgres\n\
             [pgbouncer]\nlisten_addr = 127.0.0.1\nlisten_port = {}\nunix_socket_dir =\nauth_type = any\n",
            postgres.address().port(),
            port.number()
        );
        let file = folder.path().join("pgbouncer.ini");
        std::fs::write(&file, settings).expect("the folder is writable");
        let process =
            Process::spawn(as_owner("/usr/sbin/pgbouncer").arg(file), &folder.path().join("log"), Signal::SIGKILL);
        process.ready(|| async { TcpStream::connect(port.address()).await.is_ok() }).await;
        Self { _process: process, port, _folder: folder }
    }

    pub fn url(&self, database: &str) -> String {
        format!("postgres://postgres@{}/{database}", self.port.address())
    }
}
