//! One caller's calls, from the queue to their replies.

use std::collections::BTreeSet;
use std::time::Duration;

use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::rpc::{Call, Priority, Reply, RpcError};

/// Rounds of throttling in a row after which optional calls give up, and others count as costly.
const FEW_REFUSALS: u32 = 3;
/// Rounds after which calls give up that are always throttled while others are served.
const MANY_REFUSALS: u32 = 30;
/// Costly calls give up at once if they are told to wait for longer.
const MAX_COSTLY_WAIT: Duration = Duration::from_secs(5);

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum JobKind {
    AnyOrder,
    /// A request leaves only when the one before is answered.
    InOrder,
    /// It goes first, and also to a provider that is not in use.
    IdentityCheck,
    /// The caller sends the call on a connection of its own, and only waits for its turn.
    TurnOnly,
}

pub struct Job {
    pub kind: JobKind,
    pub priority: Priority,
    /// The method of all its calls, if they have but one.
    pub method: Option<&'static str>,
    pub is_optional: bool,
    pub queued_at: Instant,
    pub requests_in_flight: usize,
    /// Lowered when a request fails as a whole, to find out whether its size or one of its calls is to blame.
    pub max_batch: usize,
    /// Whether the node may have acted on calls that are queued again.
    pub may_have_arrived: bool,
    /// Set when it is throttled.
    pub resume_at: Instant,
    /// How many rounds in a row it was throttled with nothing served, and since when.
    refusals: Option<(u32, Instant)>,
    calls: Vec<Call>,
    unsent: BTreeSet<usize>,
    replies: Vec<Option<Reply>>,
    caller: oneshot::Sender<Vec<Reply>>,
}

impl Job {
    pub fn new(calls: Vec<Call>, kind: JobKind, priority: Priority) -> (Self, oneshot::Receiver<Vec<Reply>>) {
        let (caller, replies) = oneshot::channel();
        let now = Instant::now();
        let job = Self {
            kind,
            priority,
            method: calls.first().map(Call::method).filter(|first| calls.iter().all(|call| call.method == *first)),
            is_optional: calls.iter().all(|call| call.is_optional),
            queued_at: now,
            requests_in_flight: 0,
            max_batch: usize::MAX,
            may_have_arrived: false,
            resume_at: now,
            refusals: None,
            unsent: (0..calls.len()).collect(),
            replies: vec![None; calls.len()],
            calls,
            caller,
        };
        (job, replies)
    }

    pub fn unsent(&self) -> usize {
        self.unsent.len()
    }

    pub fn unsent_calls(&self) -> impl Iterator<Item = &Call> {
        self.unsent.iter().map(|position| &self.calls[*position])
    }

    /// Takes the first unsent call, with its position.
    pub fn take_call(&mut self) -> Option<(usize, Call)> {
        self.unsent.pop_first().map(|position| (position, self.calls[position].clone()))
    }

    pub fn put_back(&mut self, position: usize) {
        self.unsent.insert(position);
    }

    pub fn reply(&mut self, position: usize, reply: Reply) {
        self.replies[position] = Some(reply);
        self.refusals = None;
    }

    pub fn fail_unsent(&mut self, error: &RpcError) {
        let error = match error {
            RpcError::Unavailable(why) if self.may_have_arrived => &RpcError::Transport(why.clone()),
            error => error,
        };
        while let Some(position) = self.unsent.pop_first() {
            self.reply(position, Err(error.clone()));
        }
    }

    /// Queues a throttled call again, unless it is time to give up.
    pub fn throttled(&mut self, position: usize, retry_after: Duration, is_costly: bool, now: Instant) {
        self.put_back(position);
        if now >= self.resume_at {
            self.refusals.get_or_insert((0, now)).0 += 1;
            self.resume_at = now + retry_after.max(Duration::from_secs(1));
        }
        let patience = if self.is_optional { FEW_REFUSALS } else { MANY_REFUSALS };
        let is_hopeless = self.refusals.is_some_and(|(rounds, _)| rounds >= patience) || retry_after > MAX_COSTLY_WAIT;
        if is_costly && is_hopeless {
            let refusals = self.refusals;
            self.fail_unsent(&RpcError::RateLimited { retry_after });
            // Its other requests in flight give up too.
            self.refusals = refusals;
        }
    }

    /// Whether its calls may be throttled for what they cost, and not for how many calls were made.
    pub fn is_costly(&self, last_served_at: Option<Instant>) -> bool {
        self.is_optional
            || self.refusals.is_some_and(|(rounds, since)| rounds >= FEW_REFUSALS && last_served_at > Some(since))
    }

    pub fn is_done(&self) -> bool {
        self.unsent.is_empty() && self.requests_in_flight == 0
    }

    pub fn finish(self) {
        // The caller may have gone.
        let _ = self.caller.send(self.replies.into_iter().flatten().collect());
    }
}
