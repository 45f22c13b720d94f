//! The client and its settings.

use std::sync::Arc;
use std::time::Duration;

use reqwest::Url;
use reqwest::header::{AUTHORIZATION, HeaderMap, HeaderValue};
use tokio::time::Instant;

use crate::{Error, host};

const DEFAULT_PATIENCE: Duration = Duration::from_secs(300);
/// A server whose provider is slow may take 25 s to check a request. Giving up sooner would waste those checks.
const DEFAULT_SILENCE: Duration = Duration::from_secs(30);
const SERVER_DEFAULT_WAIT: Duration = Duration::from_secs(25);

type RetryObserver = dyn Fn(&Error) + Send + Sync;

/// How long the server should hold a write's reply for the outcome.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Prefer {
    /// The usual 25 s. The request states it, since a longer wait of the API key's would look like a lost reply.
    #[default]
    ServerDefault,
    /// Up to this long, in whole seconds.
    Wait(Duration),
    /// Answer as soon as the work is recorded.
    RespondAsync,
}

impl Prefer {
    pub(crate) fn header(self) -> String {
        match self {
            Self::ServerDefault | Self::Wait(_) => format!("wait={}", self.hold().as_secs()),
            Self::RespondAsync => "respond-async".into(),
        }
    }

    pub(crate) fn hold(self) -> Duration {
        match self {
            Self::ServerDefault => SERVER_DEFAULT_WAIT,
            Self::Wait(wait) => wait,
            Self::RespondAsync => Duration::ZERO,
        }
    }
}

/// A client of one server. Clones are cheap, share their connections, and may differ in their settings.
#[derive(Clone)]
pub struct Client {
    pub(crate) http: reqwest::Client,
    pub(crate) base: Arc<Url>,
    pub(crate) headers: Arc<HeaderMap>,
    pub(crate) patience: Duration,
    pub(crate) silence: Duration,
    pub(crate) deadline: Option<Instant>,
    pub(crate) prefer: Prefer,
    pub(crate) on_retry: Option<Arc<RetryObserver>>,
}

impl Client {
    /// `host` is a URL, or a bare host that is reached by `https` unless it is this machine.
    pub fn new(host: &str, api_key: &str) -> Result<Self, Error> {
        let base = host::parse(host.trim())?;
        // An error means that a provider is installed already, which serves as well.
        #[allow(deprecated, reason = "ring has no post-quantum key exchange, but builds with a C compiler alone")]
        let _ = rustls::crypto::ring::default_provider().install_default();
        let mut builder = reqwest::Client::builder()
            .user_agent(concat!("sendonce/", env!("CARGO_PKG_VERSION")))
            .redirect(reqwest::redirect::Policy::none())
            .retry(reqwest::retry::never());
        if base.scheme() == "http" {
            // Reading the system's root certificates takes longer than a whole status call.
            builder = builder.tls_certs_only([]);
        }
        if host::is_loopback(&base) {
            builder = builder.no_proxy();
        }
        let http = builder.build().map_err(|error| Error::Invalid(format!("cannot set up HTTP: {error}")))?;
        let mut authorization = header_value("the API key", &format!("Bearer {}", api_key.trim()))?;
        authorization.set_sensitive(true);
        Ok(Self {
            http,
            base: Arc::new(base),
            headers: Arc::new(HeaderMap::from_iter([(AUTHORIZATION, authorization)])),
            patience: DEFAULT_PATIENCE,
            silence: DEFAULT_SILENCE,
            deadline: None,
            prefer: Prefer::default(),
            on_retry: None,
        })
    }

    /// The server's URL.
    pub fn host(&self) -> &str {
        self.base.as_str().trim_end_matches('/')
    }

    /// Names the organisation to act for, which KeeperHub reads. A sendonce key has only one.
    pub fn organization(mut self, id: &str) -> Result<Self, Error> {
        Arc::make_mut(&mut self.headers).insert("x-organization-id", header_value("the organisation", id)?);
        Ok(self)
    }

    /// How long one call goes on repeating its request through temporary faults. Five minutes by default.
    pub fn retry_for(self, patience: Duration) -> Self {
        Self { patience, ..self }
    }

    /// Every call makes exactly one request.
    pub fn without_retries(self) -> Self {
        self.retry_for(Duration::ZERO)
    }

    /// How long a reply may take, on top of the time that the server was asked to hold it. 30 s by default.
    pub fn allow_silence(self, silence: Duration) -> Self {
        Self { silence, ..self }
    }

    /// All calls and waits end this long from now. By default a wait has no end.
    pub fn deadline_in(self, time: Duration) -> Self {
        Self { deadline: Instant::now().checked_add(time), ..self }
    }

    pub fn prefer(self, prefer: Prefer) -> Self {
        Self { prefer, ..self }
    }

    /// `observer` is told of each fault after which the client tries again.
    pub fn on_retry(self, observer: impl Fn(&Error) + Send + Sync + 'static) -> Self {
        Self { on_retry: Some(Arc::new(observer)), ..self }
    }

    pub(crate) fn time_left(&self) -> Duration {
        self.deadline.map_or(Duration::MAX, |deadline| deadline.saturating_duration_since(Instant::now()))
    }
}

pub(crate) fn header_value(what: &str, text: &str) -> Result<HeaderValue, Error> {
    let value = HeaderValue::from_str(text).ok().filter(|_| text.is_ascii());
    value.ok_or_else(|| Error::Invalid(format!("{what} may hold only printable ASCII characters")))
}
