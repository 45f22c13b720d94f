//! A hosted provider in memory, for tests on the paused clock. It echoes each call's first parameter.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use async_trait::async_trait;
use sendonce_chain::rpc::{Provider, ProviderOptions, Providers, RpcError, Transport, TransportReply};
use serde_json::Value;
use tokio::time::{Instant, sleep};

use crate::node::{calls_in, error, expecting_chain_1, result};

pub const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

pub const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

#[derive(Clone, Copy, Debug, Default)]
pub struct RateLimit {
    pub per_second: u64,
    /// A token bucket, or else fixed windows.
    pub is_bucket: bool,
    /// A request that does not fit gets a 429, or else only the calls that do not fit get an error.
    pub refuses_whole: bool,
    /// A refused request uses up what is left of the allowance.
    pub counts_refused: bool,
}

impl RateLimit {
    pub fn every_kind(per_second: u64) -> impl Iterator<Item = Self> {
        let refusals = [(false, false), (true, false), (true, true)];
        [false, true].into_iter().flat_map(move |is_bucket| {
            refusals.map(|(refuses_whole, counts_refused)| Self {
                per_second,
                is_bucket,
                refuses_whole,
                counts_refused,
            })
        })
    }
}

/// The same seed gives the same throws.
#[derive(Default)]
pub struct Dice(pub u64);

impl Dice {
    pub fn below(&mut self, bound: u64) -> u64 {
        self.0 = self.0.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        (self.0 >> 33) % bound
    }

    pub fn up_to(&mut self, longest: Duration) -> Duration {
        ms(self.below(longest.as_millis() as u64 + 1))
    }
}

/// Answers a request in the gateway's place, or lets it pass.
type Intercept = Box<dyn FnMut(&Value) -> Option<TransportReply> + Send>;

#[derive(Default)]
pub struct Setup {
    pub limit: Option<RateLimit>,
    pub max_batch: Option<usize>,
    pub round_trip: Duration,
    /// Each request takes up to so much longer to arrive, so those that leave together arrive in any order.
    pub jitter: Duration,
    pub dice: Dice,
    /// Each call of this method takes so long, and a batch is served in series.
    pub slow: Option<(&'static str, Duration)>,
    pub intercept: Option<Intercept>,
}

#[derive(Default)]
pub struct Books {
    pub setup: Setup,
    /// The time and size of each request.
    pub requests: Vec<(Duration, usize)>,
    pub served: Vec<Value>,
    /// In thousandths of a call, as of `refilled_ms`.
    used: u64,
    refilled_ms: u64,
}

#[derive(Clone)]
pub struct Gateway {
    books: Arc<Mutex<Books>>,
    started: Instant,
}

impl Gateway {
    pub fn new(setup: Setup) -> Self {
        Self { books: Arc::new(Mutex::new(Books { setup, ..Books::default() })), started: Instant::now() }
    }

    pub fn open(round_trip: Duration) -> Self {
        Self::new(Setup { round_trip, ..Setup::default() })
    }

    /// With batches of ten.
    pub fn limited(limit: RateLimit, round_trip: Duration) -> Self {
        Self::new(Setup { limit: Some(limit), max_batch: Some(10), round_trip, ..Setup::default() })
    }

    /// Fixed windows, 10 ms away.
    pub fn per_second(per_second: u64) -> Self {
        Self::limited(RateLimit { per_second, ..RateLimit::default() }, ms(10))
    }

    pub fn intercept(&self, intercept: impl FnMut(&Value) -> Option<TransportReply> + Send + 'static) {
        self.books().setup.intercept = Some(Box::new(intercept));
    }

    pub fn options(&self) -> ProviderOptions {
        ProviderOptions { transport: Some(Arc::new(self.clone())), ..expecting_chain_1() }
    }

    pub fn provider(&self) -> Provider {
        Provider::new(1, "http://localhost", self.options()).unwrap()
    }

    pub fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap()
    }

    pub fn calls(&self) -> usize {
        self.books().requests.iter().map(|(_, calls)| calls).sum()
    }

    /// For any reason.
    pub fn refused(&self) -> usize {
        self.calls() - self.books().served.len()
    }

    pub fn served(&self, method: &str) -> Vec<u64> {
        let books = self.books();
        let calls = books.served.iter().filter(|call| call["method"] == method);
        calls.map(|call| call["params"][0].as_u64().unwrap()).collect()
    }

    /// The reply, and how long it takes to work out.
    fn answer(&self, request: &Value) -> (TransportReply, Duration) {
        let (calls, now) = (calls_in(request), self.started.elapsed());
        let mut books = self.books();
        books.requests.push((now, calls.len()));
        if let Some(reply) = books.setup.intercept.as_mut().and_then(|intercept| intercept(request)) {
            return (reply, Duration::ZERO);
        }
        if let Some(max) = books.setup.max_batch.filter(|max| calls.len() > *max) {
            let refusal = error(&Value::Null, -32014, &format!("maximum {max} calls in 1 batch"));
            return (reply(200, refusal), Duration::ZERO);
        }
        let Some(passed) = books.admit(calls.len() as u64, now.as_millis() as u64) else {
            return (TransportReply { retry_after: Some(secs(1)), ..reply(429, "") }, Duration::ZERO);
        };
        let (served, throttled) = calls.split_at(passed as usize);
        books.served.extend_from_slice(served);
        let work = served.iter().filter_map(|call| books.setup.slow.filter(|(method, _)| call["method"] == *method));
        let value = |call: &Value| if call["method"] == "chain" { 1.into() } else { call["params"][0].clone() };
        let results = served.iter().map(|call| result(call, value(call)));
        let mut replies: Vec<_> =
            results.chain(throttled.iter().map(|call| error(call, -32016, "over rate limit"))).collect();
        let body = if request.is_array() { replies.into() } else { replies.remove(0) };
        (reply(200, body), work.map(|(_, time)| time).sum())
    }
}

impl Books {
    /// How many of the calls pass, or `None` if the request is refused whole.
    fn admit(&mut self, calls: u64, now_ms: u64) -> Option<u64> {
        let Some(limit) = self.setup.limit else { return Some(calls) };
        if limit.is_bucket {
            self.used = self.used.saturating_sub((now_ms - self.refilled_ms) * limit.per_second);
        } else if now_ms / 1_000 != self.refilled_ms / 1_000 {
            self.used = 0;
        }
        self.refilled_ms = now_ms;
        let passed = calls.min(limit.per_second.saturating_sub(self.used.div_ceil(1_000)));
        let is_refused = limit.refuses_whole && passed < calls;
        if !is_refused || limit.counts_refused {
            self.used += passed * 1_000;
        }
        (!is_refused).then_some(passed)
    }
}

#[async_trait]
impl Transport for Gateway {
    async fn post(&self, _: &str, body: String) -> Result<TransportReply, RpcError> {
        let one_way = self.books().setup.round_trip / 2;
        let jitter = self.books().setup.jitter;
        let delay = self.books().setup.dice.up_to(jitter);
        sleep(one_way + delay).await;
        let (reply, work) = self.answer(&serde_json::from_str(&body).unwrap());
        sleep(work + one_way).await;
        Ok(reply)
    }
}

pub fn reply(status: u16, body: impl ToString) -> TransportReply {
    TransportReply { status, retry_after: None, body: body.to_string().into_bytes() }
}

/// One provider for each gateway.
pub fn providers(gateways: &[&Gateway]) -> Providers {
    struct ByPath(Vec<Gateway>);

    #[async_trait]
    impl Transport for ByPath {
        async fn post(&self, url: &str, body: String) -> Result<TransportReply, RpcError> {
            let index: usize = url.rsplit('/').next().unwrap().parse().unwrap();
            self.0[index].post(url, body).await
        }
    }

    let transport = Arc::new(ByPath(gateways.iter().copied().cloned().collect()));
    let urls = (0..gateways.len()).map(|index| format!("http://localhost/{index}"));
    Providers::new(urls, &ProviderOptions { transport: Some(transport), ..expecting_chain_1() }).unwrap()
}

/// The future's output, and how long it took.
pub async fn timed<T>(future: impl Future<Output = T>) -> (T, Duration) {
    let start = Instant::now();
    (tokio::time::timeout(secs(3_600), future).await.unwrap(), start.elapsed())
}
