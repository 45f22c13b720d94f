//! Starts the parts in order, starts them anew for a changed configuration, and stops them in reverse.

use std::net::SocketAddr;
use std::pin::pin;
use std::sync::Arc;

use axum::Router;
use futures_util::stream::{self, BoxStream};
use futures_util::{Stream, StreamExt};
use secrecy::ExposeSecret;
use sendonce_journal::{Journal, JournalError};
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::task::{JoinHandle, JoinSet};
use tokio_util::sync::CancellationToken;

use crate::check::check_providers;
use crate::config::{Config, ConfigError, Fixed, Parts};
use crate::registration::{Registration, check_removals};
use crate::service::{ADMIN_KEY_VARIABLE, Keyring, Service};
use crate::{http, lanes, routes};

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
    setup: Setup,
    fixed: Fixed,
    reloads: BoxStream<'static, Result<Config, ConfigError>>,
}

/// What one reading of the configuration comes to.
struct Setup {
    service: Arc<Service>,
    /// It is there if the journal could not be reached.
    registration: Option<Registration>,
}

/// The lanes and the background work of one [`Setup`].
struct Running {
    service: Arc<Service>,
    background: JoinSet<()>,
    stop_lanes: CancellationToken,
    lanes: JoinHandle<()>,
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

    /// Has the server change to each of these configurations as it comes. A bad one is logged, and changes nothing.
    #[must_use]
    pub fn reloading(mut self, configs: impl Stream<Item = Result<Config, ConfigError>> + Send + 'static) -> Self {
        self.instance.reloads = configs.boxed();
        self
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
        let fixed = config.fixed()?;
        let Parts { catalog, webhooks, metrics } = config.parts()?;
        let keyring = Keyring::new(config.variable(ADMIN_KEY_VARIABLE)).map_err(StartError::AdminKey)?;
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
        Ok(Self { setup: Setup { service, registration }, fixed, reloads: stream::pending().boxed() })
    }

    /// Runs until `stop` ends. `serve` brings requests to the newest router until its token is cancelled.
    pub async fn run<Serving>(
        self,
        serve: impl FnOnce(watch::Receiver<Router>, CancellationToken) -> Serving,
        stop: impl Future<Output = ()>,
    ) where
        Serving: Future<Output = ()> + Send + 'static,
    {
        let Self { setup, fixed, reloads } = self;
        let (journal, stopping) = (setup.service.journal.clone(), setup.service.stopping.clone());
        // Before any request is taken: acquiring a lane shuts its gate until it has compared journal and chain.
        let mut running = setup.start(&fixed).await;
        let router = watch::Sender::new(routes::router(running.service.clone()));
        let requests = tokio::spawn(serve(router.subscribe(), stopping.clone()));

        let mut reloads = pin!(reloads.chain(stream::pending()).take_until(stop));
        while let Some(config) = reloads.next().await {
            match Setup::succeeding(running.service.clone(), &fixed, config).await {
                Ok(next) => {
                    // Requests go on meanwhile, as on an instance whose lanes run elsewhere.
                    running.stop().await;
                    running = next.start(&fixed).await;
                    drop(router.send_replace(routes::router(running.service.clone())));
                    tracing::info!("the configuration was reloaded");
                }
                Err(error) => tracing::error!(%error, "the configuration was not reloaded, and the old one stays"),
            }
        }
        tracing::info!("stopping");
        stopping.cancel();
        drop(requests.await);
        running.stop().await;
        journal.close().await;
    }
}

impl Setup {
    async fn succeeding(
        old: Arc<Service>,
        fixed: &Fixed,
        config: Result<Config, ConfigError>,
    ) -> Result<Self, StartError> {
        let config = config?;
        config.check_unchanged(fixed)?;
        let Parts { catalog, webhooks, metrics } = config.parts()?;
        check_providers(&config, &old.catalog, &catalog).await?;
        config.check_tokens(&catalog).await?;
        check_removals(&config, &old.catalog, &catalog, &old.journal).await?;
        // This comes last, since it writes.
        let registration = Registration::begin(&config, &catalog, &old.journal).await?;
        Ok(Self { service: Arc::new(old.successor(catalog, webhooks, metrics)), registration })
    }

    async fn start(self, &Fixed { lease, .. }: &Fixed) -> Running {
        let Self { service, registration } = self;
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
        let stop_lanes = CancellationToken::new();
        let lanes = tokio::spawn(lanes::supervise(service.clone(), lease, stop_lanes.clone()).await);
        Running { service, background, stop_lanes, lanes }
    }
}

impl Running {
    async fn stop(mut self) {
        self.stop_lanes.cancel();
        drop(self.lanes.await);
        self.background.shutdown().await;
    }
}
