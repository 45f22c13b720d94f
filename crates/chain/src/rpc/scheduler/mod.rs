//! Decides which calls leave for one provider, when, and in which requests. No I/O.
//!
//! The provider [`submit`](Scheduler::submit)s jobs, sends what [`next_request`](Scheduler::next_request) gives, and
//! [`settle`](Scheduler::settle)s each request. It asks again after each of these, and at
//! [`next_change`](Scheduler::next_change).

mod batch_size;
mod job;
mod limit;
mod pace;
mod queue;
mod settle;
mod window;

use std::time::Duration;

use tokio::time::Instant;

use self::batch_size::{BatchLimit, MethodSpeeds};
pub use self::job::{Job, JobKind};
use self::pace::{CAREFUL_CALLS, Pace, Ticket};
pub use self::queue::JobId;
use self::queue::Queue;
use super::{Call, ProviderOptions, RpcError};

/// Under the smallest limit that nodes put on a request. A larger call goes alone.
const MAX_BATCH_BYTES: usize = 1 << 20;
/// Batches stay small until the provider has served this many calls in a second. A slower one gains nothing from
/// large batches, and each that it refuses is charged for.
const CALLS_BEFORE_LARGE_BATCHES: usize = 50;
const REQUESTS_PER_JOB: usize = 4;
/// Under a rate limit, which bounds the load by itself, a second's calls must be able to leave together.
const REQUESTS_PER_JOB_IF_LIMITED: usize = 32;
/// With this many fresh requests of a method in flight, further calls of it wait to share a request.
const REQUESTS_BEFORE_MERGING: usize = 4;
/// How long a request is fresh, and so the longest that merging holds a call back.
const MERGE_WAIT: Duration = Duration::from_millis(50);
/// Throttled calls give up once the provider has served nothing for this long.
const MAX_STALL: Duration = Duration::from_secs(30);
const BACKLOG_MEMORY: Duration = Duration::from_secs(3);

pub struct Scheduler {
    queue: Queue,
    pace: Pace,
    batch_limit: BatchLimit,
    speeds: MethodSpeeds,
    max_requests: usize,
    /// A service with no identity check is not a chain's node but, say, a signer, which may not take batches.
    merges_callers: bool,
    /// The method, if there is but one, and the start of each request in flight.
    in_flight: Vec<(Option<&'static str>, Instant)>,
    last_served_at: Option<Instant>,
    /// Whether the provider has throttled a call since it last served one.
    is_stalled: bool,
    backlogged_at: Option<Instant>,
    throttled: u64,
}

/// Calls that leave together.
pub struct Request {
    pub calls: Vec<Call>,
    pub kind: JobKind,
    /// Each job that has calls in it, in order, with their positions in that job.
    parts: Vec<(JobId, Vec<usize>)>,
    method: Option<&'static str>,
    is_costly: bool,
    ticket: Ticket,
}

impl Request {
    pub fn sent_at(&self) -> Instant {
        self.ticket.sent_at
    }
}

impl Scheduler {
    pub fn new(options: &ProviderOptions, max_requests: usize) -> Self {
        Self {
            queue: Queue::default(),
            pace: Pace::new(options.max_calls_per_second),
            batch_limit: BatchLimit::default(),
            speeds: MethodSpeeds::new(options.limits.timeout),
            max_requests,
            merges_callers: options.identity.is_some(),
            in_flight: Vec::new(),
            last_served_at: None,
            is_stalled: false,
            backlogged_at: None,
            throttled: 0,
        }
    }

    /// Brings the state up to `now`. The other methods rely on it.
    pub fn advance(&mut self, now: Instant) {
        self.pace.advance(now);
    }

    pub fn submit(&mut self, job: Job) -> JobId {
        self.queue.push(job)
    }

    pub fn withdraw(&mut self, id: JobId) {
        self.queue.remove(id);
    }

    /// Only identity checks leave for a provider that is not in use.
    pub fn next_request(&mut self, is_in_use: bool, now: Instant) -> Option<Request> {
        let room = self.pace.room(false, now).min(self.batch_size(now));
        if room == 0 && self.calls_per_second().is_some() && self.queue.waiting().next().is_some() {
            self.backlogged_at = Some(now);
        }
        if room == 0 || self.in_flight.len() >= self.max_requests {
            return None;
        }
        let mut queue = std::mem::take(&mut self.queue);
        let turn = queue.next(|job| (is_in_use || job.kind == JobKind::IdentityCheck) && self.can_lead(job, room, now));
        self.queue = queue;
        let (lead, share) = turn?;
        let is_serial = self.queue.get(lead)?.kind == JobKind::InOrder && self.queue.waiting().nth(1).is_none();
        let is_safe = is_serial || self.pace.surely_fits(|| self.waiting_calls());
        self.fill_request(lead, self.pace.room(is_safe, now).min(self.batch_size(now)).min(share), now)
    }

    fn can_send(&self, job: &Job, now: Instant) -> bool {
        let max_requests = match job.kind {
            JobKind::InOrder => 1,
            _ if self.calls_per_second().is_some() => REQUESTS_PER_JOB_IF_LIMITED,
            _ => REQUESTS_PER_JOB,
        };
        now >= job.resume_at && job.requests_in_flight < max_requests
    }

    /// Whether a request should leave now for this job's sake.
    fn can_lead(&self, job: &Job, room: usize, now: Instant) -> bool {
        if !self.can_send(job, now) {
            return false;
        }
        let Some(method) = job.method.filter(|_| job.kind != JobKind::IdentityCheck) else { return true };
        let alike = self.in_flight.iter().filter(|(other, _)| *other == Some(method));
        let fresh = alike.clone().filter(|(_, sent_at)| now < *sent_at + MERGE_WAIT).count();
        let fills_request = job.unsent() >= room.min(self.speeds.calls(method));
        // A method that hangs must leave connections for the others.
        alike.count() < self.max_requests / 2
            && (!self.merges_callers || fills_request || fresh < REQUESTS_BEFORE_MERGING)
    }

    /// The jobs whose calls go into the next request, and how many of each.
    fn shares(&self, lead_id: JobId, lead: &Job, room: usize, now: Instant) -> Vec<(JobId, usize)> {
        let mut space = Space { calls: 0, bytes: 0, max_calls: room.min(lead.max_batch) };
        let taken = lead.unsent_calls().take_while(|call| space.add(call, &self.speeds)).count();
        let mut shares = vec![(lead_id, taken)];

        // Only calls of one method share a request, so that a slow or forbidden method costs no other its answer.
        let can_share = |job: &Job| {
            matches!(job.kind, JobKind::AnyOrder | JobKind::InOrder)
                && job.method.is_some()
                && job.method == lead.method
                && job.is_costly(self.last_served_at) == lead.is_costly(self.last_served_at)
        };
        if self.merges_callers && can_share(lead) {
            for (id, job) in self.queue.in_turn(lead.priority as usize) {
                if space.calls >= space.max_calls {
                    break;
                }
                if id != lead_id && can_share(job) && self.can_send(job, now) {
                    let mut with_job = Space { max_calls: space.max_calls.min(job.max_batch), ..space };
                    if job.unsent_calls().all(|call| with_job.add(call, &self.speeds)) {
                        space = with_job;
                        shares.push((id, job.unsent()));
                    }
                }
            }
        }

        shares
    }

    fn fill_request(&mut self, lead_id: JobId, room: usize, now: Instant) -> Option<Request> {
        let lead = self.queue.get(lead_id)?;
        let (kind, method, is_costly) = (lead.kind, lead.method, lead.is_costly(self.last_served_at));
        let shares = self.shares(lead_id, lead, room, now);
        let mut calls = Vec::new();
        let mut parts = Vec::with_capacity(shares.len());
        for (id, count) in shares {
            self.queue.update(id, |job| {
                let (positions, taken): (Vec<_>, Vec<_>) = std::iter::from_fn(|| job.take_call()).take(count).unzip();
                job.requests_in_flight += 1;
                calls.extend(taken);
                parts.push((id, positions));
            });
        }
        self.queue.end_turn(lead_id, calls.len());
        self.in_flight.push((method, now));
        let ticket = self.pace.send(calls.len(), is_costly, now);
        Some(Request { calls, kind, parts, method, is_costly, ticket })
    }

    /// Ends the waiting calls that the provider has kept waiting for too long while it served nothing.
    pub fn expire(&mut self, now: Instant) {
        if let Some(error) = self.stall(now) {
            let last_served_at = self.last_served_at;
            self.fail_waiting(&error, |job| {
                now >= job.queued_at.max(last_served_at.unwrap_or(job.queued_at)) + MAX_STALL
            });
        }
    }

    pub fn fail_waiting(&mut self, error: &RpcError, is_chosen: impl Fn(&Job) -> bool) {
        let chosen: Vec<JobId> = self.queue.waiting().filter(|(_, job)| is_chosen(job)).map(|(id, _)| id).collect();
        for id in chosen {
            self.queue.update(id, |job| job.fail_unsent(error));
        }
    }

    /// When to ask for a request again if nothing else happens, or `None` if no call waits.
    pub fn next_change(&self, now: Instant) -> Option<Instant> {
        self.queue.waiting().next()?;
        let resumes = self.queue.waiting().map(|(_, job)| job.resume_at);
        let merges_end = self.in_flight.iter().map(|(_, sent_at)| *sent_at + MERGE_WAIT);
        let changes = resumes.chain(merges_end).chain(self.pace.next_change(now)).filter(|at| *at > now);
        // Stalls and backlogs are looked at about once a second.
        Some(changes.fold(now + window::WINDOW, Instant::min))
    }

    /// The error to give if throttling is what holds calls up.
    pub fn stall(&self, now: Instant) -> Option<RpcError> {
        (self.is_stalled || self.pace.pause_left(now).is_some()).then(|| self.rate_limited(now))
    }

    pub fn rate_limited(&self, now: Instant) -> RpcError {
        RpcError::RateLimited { retry_after: self.pace.pause_left(now).unwrap_or_default().max(Duration::from_secs(1)) }
    }

    pub fn has_waiting_calls(&self) -> bool {
        self.queue.waiting().any(|(_, job)| job.kind != JobKind::IdentityCheck)
    }

    pub fn waiting_calls(&self) -> usize {
        self.queue.waiting().map(|(_, job)| job.unsent()).sum()
    }

    pub fn calls_per_second(&self) -> Option<usize> {
        self.pace.calls_per_second()
    }

    /// About as many calls as the provider is known to serve without a wait of more than half a second.
    pub fn prompt_calls(&self) -> usize {
        self.calls_per_second().map_or(self.pace.ramp(), |rate| rate.div_ceil(2))
    }

    pub fn batch_size(&self, now: Instant) -> usize {
        let is_fast = self.pace.proven() >= CALLS_BEFORE_LARGE_BATCHES;
        let calls = self.batch_limit.calls(now);
        if is_fast { calls } else { calls.min(CAREFUL_CALLS) }
    }

    pub fn is_backlogged(&self, now: Instant) -> bool {
        self.backlogged_at.is_some_and(|at| now < at + BACKLOG_MEMORY)
    }

    pub fn throttled_calls(&self) -> u64 {
        self.throttled
    }
}

/// What a request holds so far.
#[derive(Clone, Copy)]
struct Space {
    calls: usize,
    bytes: usize,
    max_calls: usize,
}

impl Space {
    /// Adds the call if it fits. The first always does.
    fn add(&mut self, call: &Call, speeds: &MethodSpeeds) -> bool {
        let max_calls = self.max_calls.min(speeds.calls(call.method));
        let bytes = self.bytes + call.params.len();
        let fits = self.calls == 0 || (self.calls < max_calls && bytes <= MAX_BATCH_BYTES);
        if fits {
            *self = Self { calls: self.calls + 1, bytes, max_calls };
        }
        fits
    }
}
