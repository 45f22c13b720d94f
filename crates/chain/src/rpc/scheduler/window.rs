//! The calls that were sent in the last second.

use std::collections::VecDeque;
use std::time::Duration;

use tokio::time::Instant;

/// A little over a second, so that jitter on the way does not squeeze two of our seconds into one of the provider's.
pub const WINDOW: Duration = Duration::from_millis(1_020);
pub const QUARTER: Duration = Duration::from_millis(255);

#[derive(Default)]
pub struct Window {
    /// Oldest first.
    requests: VecDeque<Sent>,
    calls: usize,
    /// How many requests have left the window, which is the number of the oldest that is still in it.
    expired: usize,
}

struct Sent {
    at: Instant,
    calls: usize,
    is_answered: bool,
}

impl Window {
    pub fn advance(&mut self, now: Instant) {
        while let Some(oldest) = self.requests.pop_front_if(|oldest| oldest.at + WINDOW <= now) {
            self.calls -= oldest.calls;
            self.expired += 1;
        }
    }

    /// Returns the request's number.
    pub fn record(&mut self, calls: usize, now: Instant) -> usize {
        self.requests.push_back(Sent { at: now, calls, is_answered: false });
        self.calls += calls;
        self.expired + self.requests.len() - 1
    }

    pub fn answered(&mut self, number: usize) {
        if let Some(request) = number.checked_sub(self.expired).and_then(|index| self.requests.get_mut(index)) {
            request.is_answered = true;
        }
    }

    /// Stops counting some of a request's calls.
    pub fn discount(&mut self, number: usize, calls: usize) {
        if let Some(request) = number.checked_sub(self.expired).and_then(|index| self.requests.get_mut(index)) {
            let calls = calls.min(request.calls);
            request.calls -= calls;
            self.calls -= calls;
        }
    }

    pub fn calls(&self) -> usize {
        self.calls
    }

    pub fn is_all_answered(&self) -> bool {
        self.requests.iter().all(|request| request.is_answered)
    }

    pub fn unanswered_before(&self, number: usize) -> usize {
        let earlier = self.requests.iter().take(number.saturating_sub(self.expired));
        earlier.filter(|request| !request.is_answered).map(|request| request.calls).sum()
    }

    pub fn calls_in_last_quarter(&self, now: Instant) -> usize {
        self.last_quarter(now).map(|request| request.calls).sum()
    }

    pub fn unanswered_in_last_quarter(&self, now: Instant) -> usize {
        self.last_quarter(now).filter(|request| !request.is_answered).map(|request| request.calls).sum()
    }

    /// When a request next leaves the window or its last quarter.
    pub fn next_change(&self, now: Instant) -> Option<Instant> {
        let leaves_window = self.requests.front().map(|request| request.at + WINDOW);
        let leaves_quarter = self.last_quarter(now).last().map(|request| request.at + QUARTER);
        leaves_window.into_iter().chain(leaves_quarter).min()
    }

    /// Newest first.
    fn last_quarter(&self, now: Instant) -> impl Iterator<Item = &Sent> {
        self.requests.iter().rev().take_while(move |request| now < request.at + QUARTER)
    }
}
