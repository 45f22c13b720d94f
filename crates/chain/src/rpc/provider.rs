//! One node.

use std::{fmt, path::PathBuf, sync::Arc, time::Duration};

use futures_util::{StreamExt, stream::FuturesOrdered};
use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use serde_json::value::RawValue;
use tokio::{
    sync::{Notify, Semaphore},
    time::{Instant, timeout},
};

use super::{
    Call, Health, InvalidUrl, Priority, ProviderStatus, Reply, RpcError, Transport,
    call::only,
    decode,
    endpoint::Endpoint,
    health::{IdentityVerdict, State},
    http::Response,
    transport::Connection,
    wire::{self, Outcome, Received},
};

/// A timeout shrinks batches no further than this.
const SMALL_BATCH_CALLS: usize = 25;
/// Under the smallest limit that nodes put on a request. A larger call goes alone.
const MAX_BATCH_BYTES: usize = 1 << 20;
const CHUNKS_IN_FLIGHT: usize = 4;
/// How long a call waits for a provider that is down to pass its check.
const RECOVERY_WAIT: Duration = Duration::from_secs(2);

#[derive(Clone, Copy, Debug)]
pub struct Limits {
    /// For one round trip, from connecting to the last byte.
    pub timeout: Duration,
    pub max_reply_bytes: usize,
}

impl Default for Limits {
    fn default() -> Self {
        Self { timeout: Duration::from_secs(10), max_reply_bytes: 32 << 20 }
    }
}

type Verify = dyn Fn(&RawValue) -> Result<(), String> + Send + Sync;

/// How to tell that a node serves the right chain.
#[derive(Clone)]
pub struct Identity {
    call: Call,
    verify: Arc<Verify>,
}

impl Identity {
    /// `verify` gets the result of `call`. Its error is shown to the operator: "serves chain 5, not chain 1".
    pub fn new(call: Call, verify: impl Fn(&RawValue) -> Result<(), String> + Send + Sync + 'static) -> Self {
        Self { call, verify: Arc::new(verify) }
    }
}

#[derive(Clone, Default)]
pub struct ProviderOptions {
    /// Must pass before the first call, and again after each outage.
    pub identity: Option<Identity>,
    /// Bitcoin Core's `.cookie`.
    pub cookie_file: Option<PathBuf>,
    pub limits: Limits,
    /// A rate that is never exceeded. A lower one is still learnt.
    pub max_calls_per_second: Option<u32>,
    /// Carries the requests in place of the network.
    pub transport: Option<Arc<dyn Transport>>,
}

/// One node. Clones share its connections and health.
#[derive(Clone)]
pub struct Provider(Arc<Inner>, Priority);

struct Inner {
    name: String,
    endpoint: Endpoint,
    options: ProviderOptions,
    connection: Connection,
    requests: Semaphore,
    state: Mutex<State>,
    check_ended: Notify,
}

impl fmt::Debug for Provider {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.name())
    }
}

impl Provider {
    /// Does no I/O. The provider is shown as `label:host:port`.
    pub fn new(label: impl fmt::Display, url: &str, options: ProviderOptions) -> Result<Self, InvalidUrl> {
        let endpoint = Endpoint::parse(url, options.cookie_file.clone())?;
        let connection = Connection::new(&endpoint, &options);
        Ok(Self(
            Arc::new(Inner {
                name: format!("{label}:{}", endpoint.authority),
                endpoint,
                options,
                requests: Semaphore::new(connection.max_requests()),
                connection,
                state: Mutex::default(),
                check_ended: Notify::new(),
            }),
            Priority::default(),
        ))
    }

    /// A handle whose calls have this priority, and which shares everything else.
    #[must_use]
    pub fn with_priority(&self, priority: Priority) -> Self {
        Self(self.0.clone(), priority)
    }

    pub fn priority(&self) -> Priority {
        self.1
    }

    /// Whether a rate limit is known, learnt or configured.
    pub fn is_limited(&self) -> bool {
        self.0.options.max_calls_per_second.is_some() || self.health().throttled > 0
    }

    /// Whether calls are waiting for the rate limit, or were in the last few seconds.
    pub fn is_backlogged(&self) -> bool {
        self.state().is_throttled()
    }

    pub(super) fn is_socket(&self) -> bool {
        self.0.connection.is_socket()
    }

    pub fn name(&self) -> &str {
        &self.0.name
    }

    pub fn health(&self) -> Health {
        Health { calls_per_second: self.0.options.max_calls_per_second, ..self.state().health(self.name()) }
    }

    /// Records the node's newest block, by which lagging providers are told.
    pub fn report_height(&self, height: u64) {
        self.state().set_height(height);
    }

    /// Rests the provider for a reply that was well formed but cannot be true.
    pub fn report_garbage(&self, why: &str) {
        self.record_failure(&RpcError::Garbage(self.endpoint().scrub(why)), 1, Instant::now());
    }

    /// One call. A result that is not a `T` is garbage.
    pub async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T, RpcError> {
        decode(&only(self.batch(&[call.expecting::<T>()]).await))
    }

    /// One reply for each call, in the order asked. The node may run them in any order.
    pub async fn batch(&self, calls: &[Call]) -> Vec<Reply> {
        self.send_chunks(calls, CHUNKS_IN_FLIGHT).await
    }

    /// As [`Self::batch`], but a chunk leaves only when the one before is answered, for nodes that refuse nonce gaps.
    pub async fn batch_in_order(&self, calls: &[Call]) -> Vec<Reply> {
        self.send_chunks(calls, 1).await
    }

    async fn send_chunks(&self, calls: &[Call], at_once: usize) -> Vec<Reply> {
        if !calls.is_empty()
            && let Err(error) = self.ready().await
        {
            return vec![Err(error); calls.len()];
        }
        let mut replies = Vec::with_capacity(calls.len());
        let mut in_flight = FuturesOrdered::new();
        let mut unsent = calls;
        loop {
            while in_flight.len() < at_once && !unsent.is_empty() {
                let chunk;
                (chunk, unsent) = self.split_chunk(unsent);
                in_flight.push_back(self.send_chunk(chunk));
            }
            match in_flight.next().await {
                Some(answered) => replies.extend(answered),
                None => return replies,
            }
        }
    }

    /// Sends `calls` in as many round trips as the node turns out to need.
    async fn send_chunk(&self, mut calls: &[Call]) -> Vec<Reply> {
        let _permit = self.0.requests.acquire().await;
        let mut replies = Vec::with_capacity(calls.len());
        while !calls.is_empty() {
            let admitted = self.state().admit();
            let (chunk, rest) = self.split_chunk(calls);
            let outcome = match admitted {
                Ok(()) => self.round_trip(chunk).await,
                Err(error) => Outcome::Failed(error),
            };
            match outcome {
                Outcome::BatchRefused(_) => continue,
                Outcome::Replies(answered) => replies.extend(answered),
                Outcome::Failed(error) => replies.extend(std::iter::repeat_n(Err(error), chunk.len())),
            }
            calls = rest;
        }
        replies
    }

    /// Takes as many calls as one request may hold, and at least one.
    fn split_chunk<'a>(&self, calls: &'a [Call]) -> (&'a [Call], &'a [Call]) {
        let mut bytes = 0;
        let fits = |call: &&Call| {
            bytes += call.params.len();
            bytes <= MAX_BATCH_BYTES
        };
        let limit = self.state().batch_limit();
        calls.split_at(calls.iter().take(limit).take_while(fits).count().max(1).min(calls.len()))
    }

    /// One request, with its effect on the provider's health.
    async fn round_trip(&self, calls: &[Call]) -> Outcome {
        let sent_at = Instant::now();
        let outcome = self.exchange(calls).await;
        match &outcome {
            Outcome::BatchRefused(limit) => self.state().lower_batch_limit(*limit),
            Outcome::Failed(error) => self.record_failure(error, calls.len(), sent_at),
            Outcome::Replies(replies) => {
                let mut unanswered =
                    replies.iter().filter_map(|reply| reply.as_ref().err()).filter(|e| e.is_no_answer());
                match unanswered.next() {
                    Some(error) => self.record_failure(error, 1 + unanswered.count(), sent_at),
                    None => self.state().answered(),
                }
            }
        }
        outcome
    }

    async fn exchange(&self, calls: &[Call]) -> Outcome {
        let first_id = self.state().count_calls(calls.len());
        let (endpoint, limits) = (self.endpoint(), self.limits());
        let outcome =
            match timeout(limits.timeout, self.0.connection.send(endpoint, || wire::encode(calls, first_id))).await {
                Ok(Ok(Response { status, retry_after, body: Some(body) })) => {
                    Received { endpoint, calls, first_id, status, retry_after, body: &body }.outcome()
                }
                Ok(Ok(Response { body: None, .. })) => {
                    if calls.len() > 1 {
                        // If the replies are honest, fewer at once will fit.
                        self.state().lower_batch_limit(calls.len() / 2);
                    }
                    Outcome::Failed(RpcError::Garbage(format!("it is over {} bytes long", limits.max_reply_bytes)))
                }
                Ok(Err(error)) => Outcome::Failed(error),
                Err(_) => {
                    if calls.len() > SMALL_BATCH_CALLS {
                        // If the node is only slow, fewer at once will be answered in time.
                        self.state().lower_batch_limit((calls.len() / 4).max(SMALL_BATCH_CALLS));
                    }
                    Outcome::Failed(RpcError::Timeout)
                }
            };
        match outcome {
            Outcome::Failed(RpcError::Transport(why)) => Outcome::Failed(RpcError::Transport(endpoint.scrub(&why))),
            outcome => outcome,
        }
    }

    /// Waits, for a bounded time, until the provider has passed its identity check.
    pub(super) async fn ready(&self) -> Result<(), RpcError> {
        let patience = match self.check_if_due() {
            ProviderStatus::Unchecked => self.limits().timeout,
            ProviderStatus::Down => RECOVERY_WAIT,
            _ => return self.state().admit(),
        };
        let check_ended = self.0.check_ended.notified();
        if self.state().awaits_check() {
            let _ = timeout(patience, check_ended).await;
        }
        self.state().admit()
    }

    /// Checks run in the background and only on demand, so that an idle chain costs no calls.
    pub(super) fn check_if_due(&self) -> ProviderStatus {
        let mut state = self.state();
        if state.begin_check() {
            match self.0.options.identity.clone() {
                Some(identity) => drop(tokio::spawn(self.clone().check(identity))),
                None => state.end_check(IdentityVerdict::Passed, Instant::now()),
            }
        }
        state.status()
    }

    async fn check(self, identity: Identity) {
        let sent_at = Instant::now();
        let reply = match self.exchange(&[identity.call]).await {
            Outcome::Replies(replies) => only(replies),
            Outcome::Failed(error) => Err(error),
            Outcome::BatchRefused(_) => only(Vec::new()),
        };
        let check = match reply.map(|result| (identity.verify)(&result)) {
            Ok(Ok(())) => IdentityVerdict::Passed,
            Ok(Err(why)) => IdentityVerdict::WrongChain(self.endpoint().scrub(&why)),
            Err(error) => IdentityVerdict::Failed(error),
        };
        self.update(|state| state.end_check(check, sent_at));
        self.0.check_ended.notify_waiters();
    }

    fn record_failure(&self, error: &RpcError, calls: usize, sent_at: Instant) {
        self.update(|state| state.failed(error, calls, sent_at));
    }

    /// Changes the state, and logs a change of status.
    fn update(&self, change: impl FnOnce(&mut State)) {
        let (before, Health { status, last_error, .. }) = {
            let mut state = self.state();
            let before = state.status();
            change(&mut state);
            (before, state.health(self.name()))
        };
        match status {
            _ if status == before => {}
            ProviderStatus::Healthy => tracing::info!(provider = self.name(), "provider in use"),
            _ => tracing::warn!(provider = self.name(), ?status, error = last_error, "provider not in use"),
        }
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.0.state.lock()
    }

    pub(super) fn endpoint(&self) -> &Endpoint {
        &self.0.endpoint
    }

    pub(super) fn limits(&self) -> Limits {
        self.0.options.limits
    }
}
