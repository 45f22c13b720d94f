//! Webhooks, signed as Standard Webhooks. A delivery is queued in the commit that it tells of, and leaves the queue
//! only when its endpoint has answered 2xx.

use std::sync::Arc;
use std::time::Duration;

use axum::http::{HeaderMap, HeaderValue};
use base64::Engine;
use base64::engine::general_purpose::STANDARD;
use futures_util::{StreamExt, stream};
use hmac::{Hmac, Mac};
use secrecy::ExposeSecret;
use sendonce_chain::rpc::http::Poster;
use sendonce_core::step::Event;
use sendonce_journal::{Delivery, Journal, JournalError};
use sha2::Sha256;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::catalog::DEFAULT_ORG;
use crate::clock::now;
use crate::config::{Config, ConfigError};

const TIMEOUT: Duration = Duration::from_secs(15);
/// A claim lasts longer than a try and then expires, so another instance takes over if this one dies.
const CLAIM: Duration = Duration::from_secs(20);
const CONCURRENT_DELIVERIES: usize = 32;
const POLL: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(3_600);
/// While an endpoint takes nothing, it is tried at least this often.
const LONGEST_BACKOFF: Duration = Duration::from_secs(30);
const MIN_SECRET_BYTES: usize = 24;

pub(crate) struct Webhooks(Vec<Arc<Endpoint>>);

pub(crate) struct Endpoint {
    pub name: String,
    pub org: String,
    events: Option<Vec<Event>>,
    poster: Poster,
    signer: Hmac<Sha256>,
    queued: Notify,
}

impl Webhooks {
    pub fn new(config: &Config) -> Result<Self, ConfigError> {
        let mut endpoints = Vec::new();
        for (name, table) in &config.file.webhooks {
            let url_key = ["webhooks", name, "url"];
            let secret_key = ["webhooks", name, "secret_env"];
            let url = config.url(&url_key, &table.url)?.expose_secret().parse::<reqwest::Url>().ok();
            let url = url.filter(|url| matches!(url.scheme(), "http" | "https"));
            let secret = config.required_variable(&secret_key, &table.secret_env)?;
            let secret = STANDARD
                .decode(secret.expose_secret().trim().trim_start_matches("whsec_"))
                .map(zeroize::Zeroizing::new)
                .ok();
            let signer = secret
                .filter(|secret| secret.len() >= MIN_SECRET_BYTES)
                .and_then(|secret| Hmac::new_from_slice(&secret).ok());
            let hint = format!(
                "the secret must be whsec_ and then at least {MIN_SECRET_BYTES} bytes in base64, as `openssl rand -base64 32` prints"
            );
            endpoints.push(Arc::new(Endpoint {
                name: name.clone(),
                org: table.org.as_deref().unwrap_or(DEFAULT_ORG).into(),
                events: table.events.clone(),
                poster: Poster::new(url.ok_or_else(|| config.error(&url_key, "must be an http or https URL"))?, 0),
                signer: signer.ok_or_else(|| config.error(&secret_key, hint))?,
                queued: Notify::new(),
            }));
        }
        Ok(Self(endpoints))
    }

    pub fn endpoints(&self) -> &[Arc<Endpoint>] {
        &self.0
    }

    pub fn wake(&self) {
        for endpoint in &self.0 {
            endpoint.queued.notify_one();
        }
    }
}

impl Endpoint {
    pub fn wants(&self, event: Event) -> bool {
        self.events.as_ref().is_none_or(|events| events.contains(&event))
    }

    pub async fn deliver_for_ever(self: Arc<Self>, journal: Journal) {
        let mut backoff = POLL;
        loop {
            match self.deliver_some(&journal).await {
                Ok((0, _)) => drop(timeout(POLL, self.queued.notified()).await),
                Ok((_, 1..)) => backoff = POLL,
                // Backing off keeps a dead endpoint's backlog from loading the journal.
                Ok((_, 0)) | Err(_) => {
                    sleep(backoff).await;
                    backoff = (backoff * 2).min(LONGEST_BACKOFF);
                }
            }
        }
    }

    /// How many were tried, and how many were taken.
    async fn deliver_some(&self, journal: &Journal) -> Result<(usize, usize), JournalError> {
        let claimed = journal.claim_deliveries(&self.name, CONCURRENT_DELIVERIES, CLAIM).await?;
        let tries = stream::iter(claimed).map(async |claim| (self.post(&claim.delivery).await, claim));
        let results: Vec<_> = tries.buffered(CONCURRENT_DELIVERIES).collect().await;
        let taken: Vec<String> =
            results.iter().filter(|(result, _)| result.is_ok()).map(|(_, claim)| claim.delivery.id.clone()).collect();
        if !taken.is_empty() {
            journal.delivered(&taken).await?;
        }
        if let Some(error) = results.iter().find_map(|(result, _)| result.as_ref().err()) {
            tracing::warn!(endpoint = self.name, error, "a webhook was not taken, and will be sent again");
        }
        for (_, claim) in results.iter().filter(|(result, _)| result.is_err()) {
            let delay = POLL.saturating_mul(2u32.saturating_pow(claim.tries)).min(LONGEST_DELAY);
            journal.defer(&claim.delivery.id, delay).await?;
        }
        Ok((results.len(), taken.len()))
    }

    async fn post(&self, delivery: &Delivery) -> Result<(), String> {
        let timestamp = (now() / 1_000).to_string();
        let mut signer = self.signer.clone();
        for part in [&delivery.id, ".", &timestamp, ".", &delivery.body] {
            signer.update(part.as_bytes());
        }
        let signature = format!("v1,{}", STANDARD.encode(signer.finalize().into_bytes()));
        let mut headers = HeaderMap::new();
        for (name, value) in [
            ("content-type", "application/json"),
            ("webhook-id", &delivery.id),
            ("webhook-timestamp", &timestamp),
            ("webhook-signature", &signature),
        ] {
            headers.insert(name, HeaderValue::from_str(value).map_err(|error| error.to_string())?);
        }
        match timeout(TIMEOUT, self.poster.post(headers, delivery.body.clone())).await {
            Ok(Ok(response)) if response.status.is_success() => Ok(()),
            Ok(Ok(response)) => Err(format!("it answered {}", response.status)),
            Ok(Err(error)) => Err(error.to_string()),
            Err(_) => Err("it did not answer in time".into()),
        }
    }
}
