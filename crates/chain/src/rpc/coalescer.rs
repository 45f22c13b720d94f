//! Shares round trips among concurrent callers, without holding a lone one back.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use parking_lot::Mutex;
use tokio::{sync::oneshot, time::timeout};

use super::{Call, Providers, RpcError, SharedReply};

const ROUND_TRIPS_IN_FLIGHT: usize = 4;
/// A round trip takes no further group once it has this many distinct calls.
const FULL_ROUND_TRIP_CALLS: usize = 400;
/// The longest that a caller waits, its time in the queue included.
const MAX_WAIT: Duration = Duration::from_secs(30);

/// Gathers the calls that arrive while round trips are in flight into the next one. Clones share the queue.
#[derive(Clone)]
pub struct Coalescer {
    providers: Providers,
    queue: Arc<Mutex<Queue>>,
}

#[derive(Default)]
struct Queue {
    waiting: VecDeque<(Vec<Call>, Caller)>,
    senders: usize,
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
    pub async fn ask(&self, calls: Vec<Call>) -> Vec<SharedReply> {
        let count = calls.len();
        let (caller, replies) = oneshot::channel();
        {
            let mut queue = self.queue.lock();
            queue.waiting.push_back((calls, caller));
            if queue.senders < ROUND_TRIPS_IN_FLIGHT {
                queue.senders += 1;
                tokio::spawn(self.clone().send_until_empty());
            }
        }
        match timeout(MAX_WAIT, replies).await {
            Ok(Ok(replies)) => replies,
            _ => vec![Err(RpcError::Timeout); count],
        }
    }

    async fn send_until_empty(self) {
        while let Some(RoundTrip { calls, callers }) = self.next_round_trip() {
            let replies = self.providers.first_answer(&calls).await;
            let replies: Vec<SharedReply> = replies.into_iter().map(|reply| reply.map(Arc::from)).collect();
            for (positions, caller) in callers {
                // The caller may have given up.
                let _ = caller.send(positions.into_iter().filter_map(|at| replies.get(at).cloned()).collect());
            }
        }
    }

    /// Signs this sender off if nobody waits, under the same lock by which callers decide to start one.
    fn next_round_trip(&self) -> Option<RoundTrip> {
        let mut queue = self.queue.lock();
        let mut trip = RoundTrip::default();
        let mut known = HashMap::new();
        while trip.calls.len() < FULL_ROUND_TRIP_CALLS
            && let Some((calls, caller)) = queue.waiting.pop_front()
        {
            if caller.is_closed() {
                continue;
            }
            let position = |call: Call| {
                *known.entry((call.method, call.params.clone())).or_insert_with(|| {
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
