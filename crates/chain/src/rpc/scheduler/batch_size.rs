//! How many calls one request may hold: as many as the provider takes, and answers well within the timeout.

use std::collections::BTreeMap;
use std::time::Duration;

use tokio::time::Instant;

use super::pace::CAREFUL_CALLS;

pub const MAX_BATCH_CALLS: usize = 1_000;
/// How long a learnt size is kept.
const MEMORY: Duration = Duration::from_secs(3_600);
/// The same for a size that the provider used to take, whose refusal is more likely to pass.
const SHORT_MEMORY: Duration = Duration::from_secs(60);

/// The largest batch that the provider takes.
#[derive(Default)]
pub struct BatchLimit {
    stated: Option<Learnt>,
    /// From failures that gave no reason.
    inferred: Option<Learnt>,
    largest_served: usize,
    /// The size of a batch that failed with no reason, and when, until one as large is served.
    suspect: Option<(usize, Instant)>,
}

#[derive(Clone, Copy)]
struct Learnt {
    calls: usize,
    until: Instant,
}

impl BatchLimit {
    pub fn calls(&self, now: Instant) -> usize {
        let known = [self.stated, self.inferred].into_iter().flatten().filter(|learnt| now < learnt.until);
        known.map(|learnt| learnt.calls).fold(MAX_BATCH_CALLS, usize::min)
    }

    pub fn served(&mut self, calls: usize) {
        self.largest_served = self.largest_served.max(calls);
        self.suspect.take_if(|(size, _)| calls >= *size);
    }

    /// The provider said that it takes no more than about `calls`.
    pub fn refused(&mut self, calls: usize, now: Instant) {
        self.stated = Some(Learnt { calls: calls.clamp(1, self.calls(now)), until: now + MEMORY });
    }

    /// A request failed as a whole, perhaps for its size. The second such failure is believed. Returns the size to
    /// try next.
    pub fn failed(&mut self, calls: usize, sent_at: Instant, now: Instant) -> usize {
        if calls == 1 {
            // A lone call fails too, so size was not the reason.
            self.suspect = None;
            self.inferred = None;
            return 1;
        }
        let was_served = calls <= self.largest_served;
        let has_safe_size = !was_served && self.largest_served >= CAREFUL_CALLS;
        let smaller = if has_safe_size { self.largest_served } else { calls / 2 };
        if self.suspect.is_some_and(|(_, failed_at)| failed_at <= sent_at) {
            let memory = if was_served { SHORT_MEMORY } else { MEMORY };
            self.inferred = Some(Learnt { calls: smaller.min(self.calls(now)), until: now + memory });
            self.largest_served = self.largest_served.min(smaller);
        }
        self.suspect = Some((calls, now));
        smaller
    }
}

/// For each method, how many calls a node that serves a batch in series gets through in good time.
pub struct MethodSpeeds {
    /// The time that a request should take at most.
    budget: Duration,
    /// Stands for the part of each round trip that is spent on the way.
    fastest: Duration,
    calls: BTreeMap<&'static str, usize>,
}

impl MethodSpeeds {
    pub fn new(timeout: Duration) -> Self {
        Self { budget: timeout / 4, fastest: Duration::MAX, calls: BTreeMap::new() }
    }

    pub fn calls(&self, method: &str) -> usize {
        self.calls.get(method).copied().unwrap_or(CAREFUL_CALLS)
    }

    /// A request of `calls` calls, some of them of `method`, was answered after `took`.
    pub fn answered(&mut self, method: &'static str, calls: usize, took: Duration) {
        self.fastest = self.fastest.min(took);
        let shown = self.fitting(calls, took);
        // A small request says little, as most of its time is spent on the way. And a method that lags whatever the
        // size of the batch would only get slower in tiny ones.
        let possible = self.fitting(calls, took - self.fastest).max(CAREFUL_CALLS);
        self.calls.insert(method, self.calls(method).min(possible).max(shown));
    }

    pub fn timed_out(&mut self, method: &'static str, calls: usize) {
        let smaller = if calls == 1 { CAREFUL_CALLS } else { (calls / 4).max(1) };
        self.calls.insert(method, self.calls(method).min(smaller));
    }

    fn fitting(&self, calls: usize, took: Duration) -> usize {
        let fitting = calls as u128 * self.budget.as_micros() / took.as_micros().max(1);
        fitting.min(MAX_BATCH_CALLS as u128) as usize
    }
}
