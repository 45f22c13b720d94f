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
use sendonce_core::step::{Event, Notice};
use sendonce_journal::{Delivery, JournalError};
use serde_json::json;
use sha2::Sha256;
use tokio::sync::Notify;
use tokio::time::{sleep, timeout};

use crate::catalog::{DEFAULT_ORG, LaneSetup};
use crate::clock::{self, now};
use crate::config::{Config, ConfigError};
use crate::service::{Service, wallet_next_step};

const TIMEOUT: Duration = Duration::from_secs(15);
/// A claim outlasts its tries, and then lapses, so that a delivery survives the death of the instance that claimed it.
const CLAIM: Duration = Duration::from_secs(20);
const AT_ONCE: usize = 32;
const POLL: Duration = Duration::from_secs(1);
const LONGEST_DELAY: Duration = Duration::from_secs(3_600);
/// While an endpoint takes nothing, it is tried at least this often.
const LONGEST_REST: Duration = Duration::from_secs(30);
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
            let (url_key, secret_key) = (["webhooks", name, "url"], ["webhooks", name, "secret_env"]);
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
        self.0.iter().for_each(|endpoint| endpoint.queued.notify_one());
    }
}

impl Service {
    pub(crate) fn deliveries(&self, lane: &LaneSetup, notices: &[Notice]) -> Vec<Delivery> {
        let mut deliveries = Vec::new();
        for endpoint in self.webhooks.0.iter().filter(|endpoint| endpoint.org == lane.org) {
            for notice in notices {
                let (Notice::Execution(event, _) | Notice::Wallet(event, _)) = notice;
                if endpoint.events.as_ref().is_some_and(|events| !events.contains(event)) {
                    continue;
                }
                let data = match notice {
                    Notice::Execution(_, status) => json!(self.present(status)),
                    Notice::Wallet(_, detail) => json!({
                        "wallet": lane.wallet,
                        "chain": lane.chain_name(),
                        "address": lane.chain.display_address(&lane.id.address),
                        "detail": detail,
                        "nextStep": wallet_next_step(*event, &lane.wallet),
                    }),
                };
                let body = json!({ "type": event, "timestamp": clock::show(now()), "data": data }).to_string();
                let id = format!("msg_{}", uuid::Uuid::now_v7().simple());
                deliveries.push(Delivery { id, endpoint: endpoint.name.clone(), body });
            }
        }
        deliveries
    }
}

impl Endpoint {
    pub async fn deliver_for_ever(self: Arc<Self>, service: Arc<Service>) {
        let mut rest = POLL;
        loop {
            match self.deliver_some(&service).await {
                Ok((0, _)) => drop(timeout(POLL, self.queued.notified()).await),
                Ok((_, 1..)) => rest = POLL,
                // Resting keeps a dead endpoint's backlog from costing the journal anything.
                Ok((_, 0)) | Err(_) => {
                    sleep(rest).await;
                    rest = (rest * 2).min(LONGEST_REST);
                }
            }
        }
    }

    /// How many were tried, and how many were taken.
    async fn deliver_some(&self, service: &Service) -> Result<(usize, usize), JournalError> {
        let claimed = service.journal.claim_deliveries(&self.name, AT_ONCE, CLAIM).await?;
        let tries = stream::iter(claimed).map(async |claim| (self.post(&claim.delivery).await, claim));
        let results: Vec<_> = tries.buffered(AT_ONCE).collect().await;
        let taken: Vec<String> =
            results.iter().filter(|(result, _)| result.is_ok()).map(|(_, claim)| claim.delivery.id.clone()).collect();
        if !taken.is_empty() {
            service.journal.delivered(&taken).await?;
        }
        if let Some(error) = results.iter().find_map(|(result, _)| result.as_ref().err()) {
            tracing::warn!(endpoint = self.name, error, "a webhook was not taken, and will be sent again");
        }
        for (_, claim) in results.iter().filter(|(result, _)| result.is_err()) {
            let delay = POLL.saturating_mul(2u32.saturating_pow(claim.tries)).min(LONGEST_DELAY);
            service.journal.defer(&claim.delivery.id, delay).await?;
        }
        Ok((results.len(), taken.len()))
    }

    async fn post(&self, delivery: &Delivery) -> Result<(), String> {
        let timestamp = (now() / 1_000).to_string();
        let mut signer = self.signer.clone();
        [&delivery.id, ".", &timestamp, ".", &delivery.body].iter().for_each(|part| signer.update(part.as_bytes()));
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
