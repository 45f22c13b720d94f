//! Shares round trips among concurrent callers, without holding a lone one back.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures_util::future::join_all;
use parking_lot::Mutex;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout};

use super::{Call, Providers, RpcError, SharedReply};

const ROUND_TRIPS_IN_FLIGHT: usize = 4;
/// Each takes half a second's calls, so two use the whole rate.
const ROUND_TRIPS_IF_LIMITED: usize = 2;
/// A round trip takes no further caller once it has this many distinct calls.
const FULL_ROUND_TRIP_CALLS: usize = 400;
/// The longest that a caller waits for its calls to leave.
const MAX_QUEUE_WAIT: Duration = Duration::from_secs(20);

/// Gathers the calls that arrive while round trips are in flight into the next one, first come first served. Clones
/// share the queue.
#[derive(Clone)]
pub struct Coalescer {
    providers: Providers,
    queue: Arc<Mutex<Queue>>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<Question>,
    last_number: u64,
    senders: usize,
}

struct Question {
    number: u64,
    calls: Vec<Call>,
    caller: Caller,
}

type Caller = oneshot::Sender<Vec<SharedReply>>;

#[derive(Default)]
struct RoundTrip {
    calls: Vec<Call>,
    /// Each with the positions of its calls.
    callers: Vec<(Vec<usize>, Caller)>,
}

impl Coalescer {
    pub fn new(providers: Providers) -> Self {
        Self { providers, queue: Arc::default() }
    }

    /// As [`Providers::first_answer`]. A caller never joins a round trip that has left, so no reply is older than
    /// its question. Only for reads: identical calls in a round trip are sent once.
    ///
    /// Calls that have not left after 20 s are never sent. They end as [`RpcError::RateLimited`] if the provider's
    /// limit is the reason, and otherwise as [`RpcError::Timeout`].
    pub async fn ask(&self, calls: Vec<Call>) -> Vec<SharedReply> {
        let count = calls.len();
        let (caller, mut replies) = oneshot::channel();
        let number = self.enqueue(calls, caller);
        let replies = match timeout(MAX_QUEUE_WAIT, &mut replies).await {
            Ok(replies) => replies,
            Err(_) if self.withdraw(number) => return vec![Err(self.reason_for_delay()); count],
            Err(_) => replies.await,
        };
        replies.unwrap_or_else(|_| vec![Err(RpcError::Timeout); count])
    }

    fn enqueue(&self, calls: Vec<Call>, caller: Caller) -> u64 {
        let max_senders = self.max_senders();
        let mut queue = self.queue.lock();
        queue.last_number += 1;
        let number = queue.last_number;
        queue.waiting.push_back(Question { number, calls, caller });
        if queue.senders < max_senders {
            queue.senders += 1;
            tokio::spawn(self.clone().send_until_empty());
        }
        number
    }

    /// Returns whether the question was still waiting.
    fn withdraw(&self, number: u64) -> bool {
        let mut queue = self.queue.lock();
        // Older questions are past their time too, so those whose callers have gone are cleared out here.
        while queue.waiting.pop_front_if(|question| question.caller.is_closed()).is_some() {}
        let index = queue.waiting.binary_search_by_key(&number, |question| question.number);
        index.is_ok_and(|index| queue.waiting.remove(index).is_some())
    }

    fn reason_for_delay(&self) -> RpcError {
        match self.providers.leader().filter(|provider| provider.is_backlogged()) {
            Some(provider) => provider.scheduler().rate_limited(Instant::now()),
            None => RpcError::Timeout,
        }
    }

    fn max_senders(&self) -> usize {
        let is_short_of_calls = self.providers.leader().is_some_and(|provider| {
            let scheduler = provider.scheduler();
            let is_ramping_up = scheduler.prompt_calls() < FULL_ROUND_TRIP_CALLS && scheduler.has_waiting_calls();
            is_ramping_up || scheduler.calls_per_second().is_some()
        });
        if is_short_of_calls { ROUND_TRIPS_IF_LIMITED } else { ROUND_TRIPS_IN_FLIGHT }
    }

    async fn send_until_empty(self) {
        while let Some(RoundTrip { calls, mut callers }) = self.next_round_trip() {
            let replies = tokio::select! {
                biased;
                replies = self.providers.first_answer(&calls) => replies,
                _ = join_all(callers.iter_mut().map(|(_, caller)| caller.closed())) => continue,
            };
            let replies: Vec<SharedReply> = replies.into_iter().map(|reply| reply.map(Arc::from)).collect();
            for (positions, caller) in callers {
                // The caller may have given up.
                let _ = caller.send(positions.into_iter().filter_map(|at| replies.get(at).cloned()).collect());
            }
        }
    }

    /// Signs this sender off if it is not needed, under the same lock by which callers decide to start one.
    fn next_round_trip(&self) -> Option<RoundTrip> {
        let prompt_calls = self.providers.leader().map_or(1, |provider| provider.scheduler().prompt_calls());
        let full = prompt_calls.min(FULL_ROUND_TRIP_CALLS);
        let max_senders = self.max_senders();
        let mut queue = self.queue.lock();
        let mut trip = RoundTrip::default();
        let mut known = BTreeMap::new();
        let key = |call: &Call| (call.method, call.params.clone(), call.is_optional);
        while queue.senders <= max_senders
            && let Some(Question { calls, caller, .. }) = queue.waiting.pop_front_if(|next| {
                trip.calls.len() < full || next.calls.iter().all(|call| known.contains_key(&key(call)))
            })
        {
            if caller.is_closed() {
                continue;
            }
            let position = |call: Call| {
                *known.entry(key(&call)).or_insert_with(|| {
                    trip.calls.push(call);
                    trip.calls.len() - 1
                })
            };
            let positions = calls.into_iter().map(position).collect();
            trip.callers.push((positions, caller));
        }
        if trip.callers.is_empty() {
            queue.senders -= 1;
            return None;
        }
        Some(trip)
    }
}
