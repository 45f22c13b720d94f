//! `/metrics`. Gauges are read at each scrape, from the journal and never from a node.

use std::collections::HashMap;
use std::fmt;
use std::net::IpAddr;
use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use axum::extract::{MatchedPath, Request};
use axum::http::uri::Authority;
use axum::http::{HeaderMap, header};
use axum::middleware::Next;
use axum::response::{IntoResponse, Response};
use prometheus_client::collector::Collector;
use prometheus_client::encoding::{DescriptorEncoder, EncodeMetric, text};
use prometheus_client::metrics::counter::ConstCounter;
use prometheus_client::metrics::gauge::ConstGauge;
use prometheus_client::registry::Registry;
use sendonce_core::step::Event;
use sendonce_core::{Decimal, LaneId, Summary, Wait};
use tokio::time::timeout;

use super::Shared;
use super::extract::bearer;
use super::openapi_parts::Refusals;
use crate::catalog::{DEFAULT_ORG, LaneSetup};
use crate::refusal::Refusal;
use crate::service::Service;

const CONTENT_TYPE: &str = "application/openmetrics-text; version=1.0.0; charset=utf-8";
/// Under Prometheus's default of ten seconds, so that a journal that hangs shows as down.
const JOURNAL_WITHIN: Duration = Duration::from_secs(5);
const PROXY_HEADERS: [&str; 4] = ["forwarded", "x-forwarded-for", "x-real-ip", "via"];

/// Whether the request can only be from a program on this machine. The host is checked because a web page can
/// point its own name at loopback.
fn is_local(service: &Service, headers: &HeaderMap) -> bool {
    let host = headers.get(header::HOST).and_then(|host| Authority::try_from(host.as_bytes()).ok());
    let names_loopback = host.is_some_and(|host| {
        let name = host.host().trim_matches(['[', ']']);
        name.eq_ignore_ascii_case("localhost") || name.parse::<IpAddr>().is_ok_and(|ip| ip.is_loopback())
    });
    service.metrics.on_loopback && names_loopback && !PROXY_HEADERS.iter().any(|name| headers.contains_key(*name))
}

/// Counts by the route's pattern, so that no id becomes a label.
pub(crate) async fn count_request(service: Shared, request: Request, next: Next) -> Response {
    let route = request.extensions().get::<MatchedPath>().cloned();
    let response = next.run(request).await;
    let route = route.as_ref().map_or("other", MatchedPath::as_str);
    let status = response.status().as_u16();
    let mut requests = service.metrics.requests.lock();
    match requests.get_mut(route) {
        Some(statuses) => *statuses.entry(status).or_default() += 1,
        None => drop(requests.insert(route.into(), [(status, 1)].into())),
    }
    response
}

/// Read the metrics, for Prometheus. A credential is needed unless the server listens on loopback.
#[utoipa::path(get, path = "/metrics", tag = "health", responses((status = 200, description = "OpenMetrics text.", body = String, content_type = "application/openmetrics-text"), Refusals))]
pub(crate) async fn scrape(service: Shared, headers: HeaderMap) -> Result<Response, Refusal> {
    let org = match bearer(&headers) {
        None if is_local(&service, &headers) => None,
        secret => {
            let caller = service.authenticate(secret).await?;
            caller.require(!caller.own_work_only, "read the metrics without --read-all")?;
            Some(caller.org.clone())
        }
    };
    let mut registry = Registry::with_prefix("sendonce");
    registry.register_collector(Box::new(Scrape::read(service.0, org).await));
    let mut body = String::new();
    text::encode(&mut body, &registry)
        .map_err(|error| Refusal::unavailable("metrics_unavailable", error.to_string()))?;
    Ok(([(header::CONTENT_TYPE, CONTENT_TYPE)], body).into_response())
}

type Labels = Vec<(&'static str, String)>;

struct Scrape {
    service: Arc<Service>,
    /// None sees every organisation.
    org: Option<String>,
    /// None while the journal cannot be read.
    stored: Option<JournalReadings>,
}

struct JournalReadings {
    summaries: HashMap<LaneId, Summary>,
    pending_webhooks: Vec<(String, u64)>,
}

impl fmt::Debug for Scrape {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        out.debug_struct("Scrape").finish_non_exhaustive()
    }
}

fn family<M: EncodeMetric>(
    encoder: &mut DescriptorEncoder,
    (name, help): (&str, &str),
    rows: impl IntoIterator<Item = (Labels, M)>,
) -> fmt::Result {
    let mut rows = rows.into_iter().peekable();
    let Some((_, first)) = rows.peek() else { return Ok(()) };
    let mut family = encoder.encode_descriptor(name, help, None, first.metric_type())?;
    rows.try_for_each(|(labels, metric)| metric.encode(family.encode_family(&labels)?))
}

fn gauge(encoder: &mut DescriptorEncoder, (name, help): (&str, &str), value: usize) -> fmt::Result {
    let gauge = ConstGauge::new(value);
    gauge.encode(encoder.encode_descriptor(name, help, None, gauge.metric_type())?)
}

fn flag(on: bool) -> ConstGauge<usize> {
    ConstGauge::new(on.into())
}

impl Scrape {
    async fn read(service: Arc<Service>, org: Option<String>) -> Self {
        let mut scrape = Self { service, org, stored: None };
        scrape.stored = timeout(JOURNAL_WITHIN, scrape.read_journal()).await.ok().flatten();
        scrape
    }

    async fn read_journal(&self) -> Option<JournalReadings> {
        let journal = &self.service.journal;
        let mut pending_webhooks = Vec::new();
        for endpoint in self.service.webhooks.endpoints() {
            if self.sees(&endpoint.org) {
                pending_webhooks.push((endpoint.name.clone(), journal.pending_deliveries(&endpoint.name).await.ok()?));
            }
        }
        Some(JournalReadings { summaries: journal.lanes().await.ok()?.into_iter().collect(), pending_webhooks })
    }

    fn sees(&self, org: &str) -> bool {
        self.org.as_deref().is_none_or(|own| own == org)
    }

    fn lanes(&self) -> impl Iterator<Item = (Labels, &LaneSetup)> {
        let seen = self.service.catalog.lanes().iter().filter(|lane| self.sees(&lane.org));
        seen.map(|lane| (vec![("wallet", lane.wallet.clone()), ("chain", lane.chain_name().into())], lane.as_ref()))
    }

    fn wallets(&self, encoder: &mut DescriptorEncoder, stored: &JournalReadings) -> fmt::Result {
        type Reading = fn(&Summary) -> usize;
        let gauges: [(&str, &str, Reading); 10] = [
            ("wallet_awaiting_approval", "Executions that wait for a person's approval.", |lane| {
                lane.awaiting_approval
            }),
            ("wallet_queued", "Executions that are accepted and not signed.", |lane| lane.unsent),
            ("wallet_in_flight", "Executions that have a slot and no outcome.", |lane| lane.in_flight),
            ("wallet_uncertain", "Executions that need an operator.", |lane| lane.uncertain),
            ("wallet_paused", "Whether the wallet refuses new work.", |lane| lane.pause.is_some().into()),
            (
                "wallet_blocked",
                "Whether a fee limit, an uncertain execution or an outside transaction holds it up.",
                |lane| lane.blocker().is_some().into(),
            ),
            ("wallet_stopped", "Whether an internal error has stopped the wallet.", |lane| {
                matches!(lane.stall, Some(Wait::Repair { .. })).into()
            }),
            ("wallet_low_balance", "Whether it is under low_balance, or work waits for funds.", |lane| {
                lane.low_balance.into()
            }),
            ("wallet_unexplained", "Outside payments that are neither matched nor dismissed.", |lane| {
                lane.unexplained_count
            }),
            ("wallet_unexplained_marked", "Those that have our mark, and so are lost work.", |lane| lane.marked_count),
        ];
        let summaries =
            || self.lanes().filter_map(|(labels, lane)| Some((labels, lane, stored.summaries.get(&lane.id)?)));
        for (name, help, read) in gauges {
            let rows = summaries().map(|(labels, _, summary)| (labels, ConstGauge::new(read(summary))));
            family(encoder, (name, help), rows)?;
        }
        let stranded: u64 = self.service.stranded_work(self.org.as_deref()).iter().map(|work| work.executions).sum();
        let about = ("stranded_executions", "Executions with no outcome whose wallet no instance has.");
        gauge(encoder, about, stranded.try_into().unwrap_or(usize::MAX))?;
        // Prometheus has only floats, so the exact decimal is rounded once, on its way out.
        let balances = summaries().filter_map(|(labels, lane, summary)| {
            let coins = Decimal::from_units(summary.balance?, lane.chain.info().decimals).to_string();
            Some((labels, ConstGauge::<f64>::new(coins.parse().ok()?)))
        });
        family(encoder, ("wallet_balance", "The balance in whole coins, as last read."), balances)
    }

    /// Only the instance that runs a wallet keeps reading its tokens.
    fn tokens(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let (mut balances, mut low) = (Vec::new(), Vec::new());
        for (labels, lane) in self.lanes().filter(|(_, lane)| lane.bells.runs_here.load(Ordering::Relaxed)) {
            for token in &lane.chain.info().tokens {
                let Some(balance) = lane.last_balance(token).and_then(|whole| whole.parse().ok()) else { continue };
                let labels = [labels.clone(), vec![("token", token.name.clone())]].concat();
                balances.push((labels.clone(), ConstGauge::<f64>::new(balance)));
                low.push((labels, flag(lane.under_mark(token).is_some())));
            }
        }
        family(encoder, ("wallet_token_balance", "The balance in whole tokens, as last read."), balances)?;
        family(encoder, ("wallet_token_low_balance", "Whether the token is under its low_balance."), low)
    }

    fn work(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let held = self.lanes().map(|(labels, lane)| (labels, flag(lane.bells.runs_here.load(Ordering::Relaxed))));
        family(encoder, ("lane_held", "Whether this instance runs the wallet on this chain."), held)?;
        let meters =
            || self.lanes().filter_map(|(labels, lane)| Some((labels, self.service.metrics.lanes.get(&lane.id)?)));
        let events = meters().flat_map(|(labels, meters)| {
            let labelled = move |event: &Event| [labels.clone(), vec![("event", event.to_string())]].concat();
            meters.events.iter().map(move |(event, count)| (labelled(event), count.clone()))
        });
        family(encoder, ("events", "Outcomes and other events, by the names that webhooks have."), events)?;
        let waits = meters().map(|(labels, meters)| (labels, meters.confirm_seconds.clone()));
        family(encoder, ("confirm_seconds", "The time from acceptance to confirmation."), waits)
    }

    fn providers(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let mut providers = Vec::new();
        for chain in self.service.catalog.chains() {
            if self.lanes().any(|(_, lane)| lane.id.chain == chain.info().identity) {
                let labels =
                    |name: &String| vec![("chain", chain.info().listing.id.clone()), ("provider", name.clone())];
                providers.extend(chain.providers().health().into_iter().map(|health| (labels(&health.name), health)));
            }
        }
        for (labels, lane) in self.lanes() {
            let labelled = |name: &String| [labels.clone(), vec![("provider", name.clone())]].concat();
            providers.extend(lane.private_health().into_iter().map(|health| (labelled(&health.name), health)));
        }
        let each = || providers.iter().map(|(labels, health)| (labels.clone(), health));
        let up = each().map(|(labels, health)| (labels, flag(health.is_healthy())));
        family(encoder, ("provider_up", "Whether the provider answers and keeps up."), up)?;
        let calls = each().map(|(labels, health)| (labels, ConstCounter::new(health.calls)));
        family(encoder, ("provider_calls", "Calls sent, each call of a batch counted."), calls)?;
        let throttled = each().map(|(labels, health)| (labels, ConstCounter::new(health.throttled)));
        family(encoder, ("provider_throttled_calls", "Calls that it refused for its rate limit."), throttled)?;
        let rates = each().filter_map(|(labels, health)| Some((labels, ConstGauge::new(health.calls_per_second?))));
        family(encoder, ("provider_calls_per_second", "Its rate limit, learnt or configured."), rates)?;
        let sizes = each().map(|(labels, health)| (labels, ConstGauge::new(health.batch_size)));
        family(encoder, ("provider_batch_size", "The most calls that are sent in one request."), sizes)?;
        let waiting = each().map(|(labels, health)| (labels, ConstGauge::new(health.waiting)));
        family(encoder, ("provider_waiting_calls", "Calls that are waiting for their turn."), waiting)?;
        let errors = each().map(|(labels, health)| (labels, ConstCounter::new(health.errors)));
        family(encoder, ("provider_errors", "Calls that got no answer."), errors)
    }

    /// These metrics reveal every organisation's use, so only the default organisation sees them.
    fn instance(&self, encoder: &mut DescriptorEncoder) -> fmt::Result {
        let requests = self.service.metrics.requests.lock().clone();
        let requests = requests.iter().flat_map(|(route, statuses)| {
            let labels = move |status: &u16| vec![("route", route.clone()), ("status", status.to_string())];
            statuses.iter().map(move |(status, count)| (labels(status), ConstCounter::new(*count)))
        });
        family(encoder, ("http_requests", "Requests answered."), requests)?;
        let tasks = tokio::runtime::Handle::current().metrics().num_alive_tasks();
        gauge(encoder, ("tasks", "Tasks alive in this process."), tasks)
    }
}

impl Collector for Scrape {
    fn encode(&self, mut encoder: DescriptorEncoder) -> fmt::Result {
        let encoder = &mut encoder;
        gauge(encoder, ("journal_up", "Whether the journal can be read."), self.stored.is_some().into())?;
        if let Some(stored) = &self.stored {
            self.wallets(encoder, stored)?;
            let pending = stored.pending_webhooks.iter();
            let pending = pending.map(|(name, count)| (vec![("endpoint", name.clone())], ConstGauge::new(*count)));
            family(encoder, ("webhooks_pending", "Deliveries that the endpoint has not yet taken."), pending)?;
        }
        self.tokens(encoder)?;
        self.work(encoder)?;
        self.providers(encoder)?;
        if self.sees(DEFAULT_ORG) { self.instance(encoder) } else { Ok(()) }
    }
}
