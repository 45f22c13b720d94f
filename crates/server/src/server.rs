//! Starts the parts in order, and stops them in reverse.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use axum::Router;
use secrecy::ExposeSecret;
use sendonce_journal::{Journal, JournalError};
use tokio::net::TcpListener;
use tokio::task::JoinSet;
use tokio_util::sync::CancellationToken;

use crate::config::{Config, ConfigError};
use crate::metrics::Metrics;
use crate::registration::Registration;
use crate::service::{ADMIN_KEY_VARIABLE, Keyring, Service};
use crate::webhooks::Webhooks;
use crate::{http, lanes, routes};

/// A lane whose instance is gone moves after this long.
const DEFAULT_LEASE: Duration = Duration::from_secs(6);
const SHORTEST_LEASE: Duration = Duration::from_secs(1);

#[derive(Debug, thiserror::Error)]
pub enum StartError {
    #[error(transparent)]
    Config(#[from] ConfigError),
    #[error(transparent)]
    Journal(#[from] JournalError),
    #[error("cannot listen on {0}: {1}")]
    Listen(SocketAddr, std::io::Error),
    #[error("{0}")]
    AdminKey(String),
}

pub struct Server {
    instance: Instance,
    listener: TcpListener,
    address: SocketAddr,
}

/// All of a server but its socket.
pub struct Instance {
    service: Arc<Service>,
    lease: Duration,
    /// It is there if the journal could not be reached at the start.
    registration: Option<Registration>,
}

impl Config {
    pub async fn open_journal(&self) -> Result<Journal, StartError> {
        Ok(Journal::open(self.database()?.expose_secret(), self.folder()).await?)
    }

    /// Opens a journal that exists, beside any server that runs on it.
    pub async fn read_journal(&self) -> Result<Journal, StartError> {
        Ok(Journal::open_read_only(self.database()?.expose_secret(), self.folder()).await?)
    }

    /// Rewrites the look-up tables of a journal that exists.
    pub async fn rebuild_journal(&self) -> Result<(), StartError> {
        self.read_journal().await?.close().await;
        let journal = self.open_journal().await?;
        let rebuilt = journal.rebuild().await;
        journal.close().await;
        Ok(rebuilt?)
    }

    /// Each wallet's address on each of its chains. It reads the wallets' secrets.
    pub fn addresses(&self) -> Result<Vec<String>, ConfigError> {
        Ok(self.catalog(true)?.lanes().iter().map(|lane| lane.chain.display_address(&lane.id.address)).collect())
    }
}

impl Server {
    /// Checks the configuration, opens the journal and takes the address. No node needs to be up.
    pub async fn start(config: Config) -> Result<Self, StartError> {
        let instance = Instance::start(&config, config.open_journal()).await?;
        let cannot_listen = |error| StartError::Listen(config.file.listen, error);
        let listener = http::bind(config.file.listen).map_err(cannot_listen)?;
        let address = listener.local_addr().map_err(cannot_listen)?;
        Ok(Self { instance, listener, address })
    }

    pub fn address(&self) -> SocketAddr {
        self.address
    }

    /// Serves until `stop` ends. Then it answers the requests in progress, sends what it can, and gives up its lanes.
    pub async fn run(self, stop: impl Future<Output = ()>) {
        let Self { instance, listener, address } = self;
        let serve = |router, stopping| {
            tracing::info!(%address, version = env!("CARGO_PKG_VERSION"), "listening");
            http::serve(listener, router, stopping)
        };
        instance.run(serve, stop).await;
    }
}

impl Instance {
    /// `journal` is awaited only once the configuration has been found good.
    pub async fn start(
        config: &Config,
        journal: impl Future<Output = Result<Journal, StartError>>,
    ) -> Result<Self, StartError> {
        let lease = config.file.lease.map_or(DEFAULT_LEASE, |lease| lease.0);
        if lease < SHORTEST_LEASE {
            return Err(config.error(&["lease"], "must be at least 1s").into());
        }
        let catalog = config.catalog(true)?;
        let webhooks = Webhooks::new(config)?;
        let keyring = Keyring::new(config.variable(ADMIN_KEY_VARIABLE)).map_err(StartError::AdminKey)?;
        let metrics = Metrics::new(&catalog, config.file.listen.ip().is_loopback());
        config.check_tokens(&catalog).await?;
        let journal = journal.await?;
        let registration = match Registration::begin(config, &catalog, &journal).await {
            Ok(registration) => registration,
            Err(error) => {
                journal.close().await;
                return Err(error);
            }
        };
        let service = Arc::new(Service::new(journal, catalog, keyring, webhooks, metrics));
        Ok(Self { service, lease, registration })
    }

    /// Runs until `stop` ends. `serve` brings requests to the router until its token is cancelled.
    pub async fn run<Serving>(
        self,
        serve: impl FnOnce(Router, CancellationToken) -> Serving,
        stop: impl Future<Output = ()>,
    ) where
        Serving: Future<Output = ()> + Send + 'static,
    {
        let Self { service, lease, registration } = self;
        let mut background = JoinSet::new();
        background.spawn(lanes::forward_signals(service.clone(), service.journal.signals()));
        let watcher = service.clone();
        background.spawn(async move {
            if let Some(registration) = registration {
                registration.finish(&watcher.journal).await;
            }
            watcher.watch_for_stranded_work(lease).await;
        });
        for lane in service.catalog.lanes().iter().filter(|lane| !lane.chain.info().tokens.is_empty()) {
            background.spawn(service.clone().watch_tokens(lane.clone()));
        }
        for endpoint in service.webhooks.endpoints() {
            background.spawn(endpoint.clone().deliver_for_ever(service.journal.clone()));
        }
        // Before any request is taken: acquiring a lane shuts its gate until it has compared journal and chain.
        let stop_lanes = CancellationToken::new();
        let lanes = tokio::spawn(lanes::supervise(service.clone(), lease, stop_lanes.clone()).await);
        let requests = tokio::spawn(serve(routes::router(service.clone()), service.stopping.clone()));

        stop.await;
        tracing::info!("stopping");
        service.stopping.cancel();
        drop(requests.await);
        stop_lanes.cancel();
        drop(lanes.await);
        background.shutdown().await;
        service.journal.close().await;
    }
}
