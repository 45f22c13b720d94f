//! How many calls may leave now.
//!
//! No second ever holds more calls than the limit, which suits token buckets and fixed windows alike. A refusal
//! pauses all calls for a second. Those that waited then leave together in small requests, so the number served
//! measures the limit. Requests may arrive in any order, so only counts are trusted, and never which call was refused.

use std::time::Duration;

use tokio::time::Instant;

use super::limit::{Limit, Reading};
use super::window::{WINDOW, Window};

/// The calls in flight to a provider of which nothing is known. Nearly every gateway takes a batch of this size.
pub const CAREFUL_CALLS: usize = 10;
/// Free plans allow up to about this many calls a second.
const FREE_PLAN_CALLS: usize = 50;
/// While a limit is measured, a second's calls are split into at least this many requests.
const REQUESTS_IN_PROBE: usize = 16;
/// A provider that has served this many calls in a second gets as many as there are.
const OPEN_NODE_CALLS: usize = 400;

#[derive(Default)]
pub struct Pace {
    configured: Option<usize>,
    limit: Option<Limit>,
    window: Window,
    /// The most calls that a second has held with no refusal.
    proven: usize,
    /// The refusals that began the current pause.
    refusals: Option<Refusals>,
    last_reading: Option<Reading>,
    paused_until: Option<Instant>,
    sent_since_pause: usize,
    /// When the window was last full.
    filled_at: Option<Instant>,
    costly_sent_at: Option<Instant>,
}

/// A request's place in its second.
#[derive(Clone, Copy)]
pub struct Ticket {
    pub sent_at: Instant,
    number: usize,
    /// The calls in the window, this request's included.
    count: usize,
    calls: usize,
    is_exact: bool,
    pause_before: Option<Instant>,
}

struct Refusals {
    /// From the end of the pause before to the first of the refused requests.
    since_pause: Duration,
    sent: usize,
    refused: usize,
    /// The fewest further calls that are known not to fit: one, or the smallest request that was refused whole.
    too_many: usize,
    is_exact: bool,
}

impl Pace {
    pub fn new(max_calls_per_second: Option<u32>) -> Self {
        Self { configured: max_calls_per_second.map(|max| max.max(1) as usize), ..Self::default() }
    }

    /// Brings the state up to `now`. The other methods rely on it.
    pub fn advance(&mut self, now: Instant) {
        self.window.advance(now);
        if let Some(until) = self.paused_until.filter(|until| *until <= now)
            && let Some(refusals) = self.refusals.take()
        {
            self.learn(&refusals, until);
        }
        if self.refusals.is_none() {
            self.limit.take_if(|limit| !limit.advance(|| self.window.is_all_answered(), now));
        }
    }

    fn learn(&mut self, refusals: &Refusals, at: Instant) {
        let served = refusals.served();
        let served_since_pause = std::mem::take(&mut self.sent_since_pause).saturating_sub(refusals.refused);
        let reading = Reading {
            served,
            refused_at: served + refusals.too_many,
            is_exact: refusals.is_exact,
            bucket_rate: (served_since_pause as u128 * 1_000 / (refusals.since_pause.as_millis() + 1_000)) as usize,
            at,
        };
        let earlier = self.last_reading.replace(reading).filter(|earlier| reading.agrees_with(earlier));
        match (&mut self.limit, earlier) {
            (Some(limit), _) if earlier.is_some() || limit.explains(&reading) => limit.correct(reading),
            (None, Some(earlier)) => self.limit.insert(Limit::suspected(earlier)).correct(reading),
            _ => self.limit = Some(Limit::suspected(reading)),
        }
    }

    /// The limit, learnt or configured.
    pub fn calls_per_second(&self) -> Option<usize> {
        let first_guess = self.refusals.as_ref().map(|refusals| refusals.served().max(1));
        self.limit.as_ref().map(Limit::rate).or(first_guess).into_iter().chain(self.configured).min()
    }

    pub fn proven(&self) -> usize {
        self.proven
    }

    /// How many calls may be unanswered while no limit has been met. It grows slowly through the range of free
    /// plans, where overshooting costs refusals, and very fast beyond it.
    pub fn ramp(&self) -> usize {
        let proven = self.proven.min(OPEN_NODE_CALLS);
        (proven.pow(2) * proven.min(FREE_PLAN_CALLS) / (40 * FREE_PLAN_CALLS)).max(CAREFUL_CALLS)
    }

    /// Whether so many more calls leave the second within a rate that is known to be served.
    pub fn surely_fits(&self, calls: impl FnOnce() -> usize) -> bool {
        self.limit.as_ref().is_some_and(|limit| limit.is_confirmed() && self.window.calls() + calls() <= limit.rate())
    }

    /// The most calls that a request may hold if it leaves now. It is safe if no request that leaves with it can
    /// overtake it and take its place under the limit.
    pub fn room(&self, is_safe: bool, now: Instant) -> usize {
        if self.pause_left(now).is_some() {
            return 0;
        }
        let used = self.window.calls();
        let learnt = match &self.limit {
            Some(limit) => {
                let (rate, excess) = (limit.rate(), limit.excess(now));
                // A probe ends in a refusal, which may take a whole request. Requests overtake each other, so it can be
                // any of them, and all are kept small. Safe ones need only be small above the rate.
                let size = match excess {
                    0 => rate,
                    _ if is_safe && used < rate => rate - used,
                    _ if is_safe => excess / 2,
                    _ => rate / REQUESTS_IN_PROBE,
                };
                (rate + excess).saturating_sub(used).min(size.max(1))
            }
            None if self.proven >= OPEN_NODE_CALLS => usize::MAX,
            None => self.ramp().saturating_sub(self.window.unanswered_in_last_quarter(now)),
        };
        let configured = self.configured.map_or(usize::MAX, |max| max.saturating_sub(used));
        learnt.min(configured).min(self.even_share(now))
    }

    /// A lasting backlog is spread over the second, so that an urgent call soon finds a turn.
    fn even_share(&self, now: Instant) -> usize {
        let is_probing = self.limit.as_ref().is_some_and(|limit| limit.excess(now) > 0);
        let is_busy = self.filled_at.is_some_and(|at| now < at + 2 * WINDOW);
        match self.calls_per_second() {
            Some(rate) if is_busy && !is_probing => {
                rate.div_ceil(4).saturating_sub(self.window.calls_in_last_quarter(now))
            }
            _ => usize::MAX,
        }
    }

    pub fn pause_left(&self, now: Instant) -> Option<Duration> {
        self.paused_until.filter(|until| now < *until).map(|until| until - now)
    }

    /// When there may be room again.
    pub fn next_change(&self, now: Instant) -> Option<Instant> {
        self.pause_left(now).map(|left| now + left).or_else(|| self.window.next_change(now))
    }

    /// A costly call may count as many, so a second that holds one is no measure of the limit.
    pub fn send(&mut self, calls: usize, is_costly: bool, now: Instant) -> Ticket {
        let number = self.window.record(calls, now);
        let count = self.window.calls();
        self.sent_since_pause = self.sent_since_pause.saturating_add(calls);
        if let Some(limit) = &mut self.limit {
            limit.sent(count, now);
        }
        if self.calls_per_second().is_some_and(|rate| count >= rate) {
            self.filled_at = Some(now);
        }
        if is_costly {
            self.costly_sent_at = Some(now);
        }
        let is_recent = |time: Option<Instant>| time.is_some_and(|time| now < time + WINDOW);
        let is_exact = is_recent(self.paused_until) && !is_recent(self.costly_sent_at);
        Ticket { sent_at: now, number, count, calls, is_exact, pause_before: self.paused_until }
    }

    pub fn served(&mut self, ticket: Ticket) {
        if self.refusals.is_none() {
            // The calls that left before this request and are unanswered may yet be refused.
            self.proven = self.proven.max(ticket.count.saturating_sub(self.window.unanswered_before(ticket.number)));
        }
    }

    /// For every request, however it ended.
    pub fn ended(&mut self, ticket: Ticket) {
        self.window.answered(ticket.number);
    }

    /// Such calls are no evidence of a limit, but a probe must not pass on them as if they had been served.
    pub fn costly_throttled(&mut self, ticket: Ticket, refused: usize) {
        if let Some(refusals) = &mut self.refusals {
            refusals.refused += refused;
        } else if let Some(limit) = self.limit.as_mut().filter(|limit| self.window.calls() > limit.rate()) {
            limit.reopen_probe();
            self.window.discount(ticket.number, refused);
        }
    }

    pub fn throttled(&mut self, ticket: Ticket, refused: usize, retry_after: Duration, now: Instant) {
        let is_late = self.refusals.is_none() && ticket.pause_before != self.paused_until;
        self.paused_until = self.paused_until.max(Some(now + retry_after.max(WINDOW)));
        if is_late {
            // Its second has been judged already.
            return;
        }
        let too_many = if refused == ticket.calls { refused } else { 1 };
        let since_pause = ticket.pause_before.map_or(Duration::ZERO, |until| ticket.sent_at - until);
        let first =
            Refusals { since_pause, sent: self.window.calls(), refused: 0, too_many, is_exact: ticket.is_exact };
        let refusals = self.refusals.get_or_insert(first);
        refusals.sent = refusals.sent.max(ticket.count);
        refusals.refused += refused;
        refusals.too_many = refusals.too_many.min(too_many);
    }
}

impl Refusals {
    fn served(&self) -> usize {
        self.sent.saturating_sub(self.refused)
    }
}
