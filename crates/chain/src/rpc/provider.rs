//! One node.

use std::collections::VecDeque;
use std::fmt;
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join;
use parking_lot::{Mutex, MutexGuard};
use serde::de::DeserializeOwned;
use tokio::sync::Notify;
use tokio::task::AbortHandle;
use tokio::time::Instant;

use super::call::only;
use super::dispatch::Tasks;
use super::endpoint::Endpoint;
use super::health::State;
use super::scheduler::{JobKind, Scheduler};
use super::transport::Connection;
use super::{Call, Health, Identity, InvalidUrl, Priority, ProviderStatus, Reply, RpcError, Transport, decode};

/// How many tasks that nobody waits for may go on asking a provider.
const MAX_STRAGGLERS: usize = 1_024;
const MAX_STRAGGLERS_IF_BACKLOGGED: usize = 16;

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

/// One node. Clones share its connections, queue and health.
#[derive(Clone)]
pub struct Provider {
    pub(super) shared: Arc<Shared>,
    pub(super) priority: Priority,
}

/// Whoever holds two of the locks takes them in the order of the fields.
pub(super) struct Shared {
    name: String,
    endpoint: Endpoint,
    pub options: ProviderOptions,
    pub connection: Connection,
    pub tasks: Mutex<Tasks>,
    scheduler: Mutex<Scheduler>,
    state: Mutex<State>,
    stragglers: Mutex<VecDeque<AbortHandle>>,
    pub queue_changed: Notify,
    pub check_ended: Notify,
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
        let shared = Shared {
            name: format!("{label}:{}", endpoint.authority),
            scheduler: Mutex::new(Scheduler::new(&options, connection.max_requests())),
            endpoint,
            options,
            connection,
            tasks: Mutex::default(),
            state: Mutex::default(),
            stragglers: Mutex::default(),
            queue_changed: Notify::new(),
            check_ended: Notify::new(),
        };
        Ok(Self { shared: Arc::new(shared), priority: Priority::default() })
    }

    /// A handle whose calls have this priority, and which shares everything else.
    #[must_use]
    pub fn with_priority(&self, priority: Priority) -> Self {
        Self { shared: self.shared.clone(), priority }
    }

    pub fn priority(&self) -> Priority {
        self.priority
    }

    pub fn name(&self) -> &str {
        &self.shared.name
    }

    pub fn health(&self) -> Health {
        let scheduler = self.scheduler();
        Health {
            throttled: scheduler.throttled_calls(),
            calls_per_second: scheduler.calls_per_second().and_then(|rate| rate.try_into().ok()),
            batch_size: scheduler.batch_size(Instant::now()),
            waiting: scheduler.waiting_calls(),
            ..self.state().health(self.name())
        }
    }

    /// Whether a rate limit is known, learnt or configured.
    pub fn is_limited(&self) -> bool {
        self.scheduler().calls_per_second().is_some()
    }

    /// Whether calls are waiting for the rate limit, or were in the last few seconds.
    pub fn is_backlogged(&self) -> bool {
        self.scheduler().is_backlogged(Instant::now())
    }

    /// Records the node's newest block, by which lagging providers are told.
    pub fn report_height(&self, height: u64) {
        self.state().set_height(height);
    }

    /// Records whether the node is on a fork that the other providers outvote. It is then asked last, as if it lagged.
    pub fn report_outvoted(&self, is_outvoted: bool) {
        self.state().is_outvoted = is_outvoted;
    }

    /// Rests the provider for a reply that was well formed but cannot be true.
    pub fn report_garbage(&self, why: &str) {
        self.record_failure(&RpcError::Garbage(self.endpoint().scrub(why)), 1, Instant::now());
    }

    /// One call. A result that is not a `T` is garbage.
    pub async fn call<T: DeserializeOwned>(&self, call: Call) -> Result<T, RpcError> {
        decode(&only(self.batch(&[call.expecting::<T>()]).await))
    }

    /// One reply for each call, in the order asked. The node may run them in any order. Dropping the future withdraws
    /// the calls that have not left.
    pub async fn batch(&self, calls: &[Call]) -> Vec<Reply> {
        // Optional calls travel apart, so that their refusal takes no other call with it.
        let (optional, needed) = calls.iter().cloned().partition(|call| call.is_optional);
        let (needed, optional) =
            join(self.schedule(needed, JobKind::AnyOrder), self.schedule(optional, JobKind::AnyOrder)).await;
        let (mut needed, mut optional) = (needed.into_iter(), optional.into_iter());
        calls.iter().filter_map(|call| if call.is_optional { optional.next() } else { needed.next() }).collect()
    }

    /// As [`Self::batch`], but a request leaves only when the one before is answered, for nodes that refuse nonce gaps.
    pub async fn batch_in_order(&self, calls: &[Call]) -> Vec<Reply> {
        self.schedule(calls.to_vec(), JobKind::InOrder).await
    }

    /// Lets a task that nobody waits for run on, and ends the oldest such tasks if the provider cannot keep up.
    pub(super) fn adopt_straggler(&self, task: AbortHandle) {
        let max = if self.is_backlogged() { MAX_STRAGGLERS_IF_BACKLOGGED } else { MAX_STRAGGLERS };
        let mut stragglers = self.shared.stragglers.lock();
        stragglers.retain(|task| !task.is_finished());
        stragglers.push_back(task);
        let surplus = stragglers.len().saturating_sub(max);
        for oldest in stragglers.drain(..surplus) {
            oldest.abort();
        }
    }

    pub(super) fn record_failure(&self, error: &RpcError, calls: usize, sent_at: Instant) {
        self.update(|state| state.failed(error, calls, sent_at));
    }

    /// Changes the state, and logs a change of status.
    pub(super) fn update(&self, change: impl FnOnce(&mut State)) {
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

    pub(super) fn scheduler(&self) -> MutexGuard<'_, Scheduler> {
        let mut scheduler = self.shared.scheduler.lock();
        scheduler.advance(Instant::now());
        scheduler
    }

    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.shared.state.lock()
    }

    pub(super) fn is_socket(&self) -> bool {
        self.shared.connection.is_socket()
    }

    pub(super) fn endpoint(&self) -> &Endpoint {
        &self.shared.endpoint
    }

    pub(super) fn limits(&self) -> Limits {
        self.shared.options.limits
    }
}
