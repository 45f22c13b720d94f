//! What a provider's refusals say of its rate limit, and when to try for more.

use std::time::Duration;

use tokio::time::Instant;

use super::window::WINDOW;

/// How long the rate is left alone after each probe in a row that failed. The first may have failed by chance.
const HOLDS: [Duration; 3] = [Duration::ZERO, Duration::from_secs(30), Duration::from_secs(60)];
/// The same after the rate has been eased.
const EASED_HOLD: Duration = Duration::from_secs(15);
/// A refusal this soon after another is likely to have the same cause.
const SOON: Duration = Duration::from_secs(6);
/// How long a refusal that nothing has confirmed is believed.
const SUSPICION: Duration = Duration::from_secs(10);

/// What was seen in a second in which calls were throttled.
#[derive(Clone, Copy)]
pub struct Reading {
    pub served: usize,
    /// The lowest count that is known to be too high. It is well above `served` if a batch was refused whole.
    pub refused_at: usize,
    /// Whether the second followed a pause, so that no earlier call can have counted against it.
    pub is_exact: bool,
    /// The refill rate of a token bucket that was full after the last pause, and is empty now.
    pub bucket_rate: usize,
    pub at: Instant,
}

impl Reading {
    /// A real limit refuses at about the same count each time, and a stray refusal does not.
    pub fn agrees_with(&self, earlier: &Self) -> bool {
        self.at < earlier.at + SUSPICION
            && 3 * self.served >= 2 * earlier.served
            && self.served <= 2 * earlier.refused_at
    }
}

pub struct Limit {
    /// Calls a second that are thought to be safe.
    rate: usize,
    /// How many more a probe tries.
    step: usize,
    probe_from: Instant,
    /// When the probe under way had sent all of its calls.
    probe_sent_at: Option<Instant>,
    failed_probes: usize,
    /// Refusals under the rate, each soon after another refusal, that could not be measured.
    misses: usize,
    /// If this many calls are served in a second, the limit is gone, or never was.
    disproved_by: usize,
    last: Reading,
}

impl Limit {
    /// A limit that one refusal suggests. It is dropped as soon as the count that was refused is served.
    pub fn suspected(reading: Reading) -> Self {
        let rate = reading.served.max(1);
        Self {
            rate,
            step: first_step(rate, &reading),
            probe_from: reading.at,
            probe_sent_at: None,
            failed_probes: 0,
            misses: 0,
            disproved_by: reading.refused_at,
            last: reading,
        }
    }

    pub fn rate(&self) -> usize {
        self.rate
    }

    /// The calls that may be sent in a second on top of the rate.
    pub fn excess(&self, now: Instant) -> usize {
        if now >= self.probe_from { self.step } else { 0 }
    }

    pub fn is_confirmed(&self) -> bool {
        self.failed_probes > 0 || self.misses > 0
    }

    /// Whether `reading` is more evidence of this limit, and not of another.
    pub fn explains(&self, reading: &Reading) -> bool {
        self.is_confirmed() && !(reading.is_exact && reading.served < self.rate / 2)
    }

    pub fn correct(&mut self, reading: Reading) {
        let is_soon = reading.at < self.last.at + SOON;
        if !is_soon {
            self.misses = 0;
        }
        self.probe_from = reading.at;
        if reading.served >= self.rate && reading.refused_at <= self.rate + precision(self.rate) {
            self.probe_from += HOLDS[self.failed_probes.min(HOLDS.len() - 1)];
            self.failed_probes += 1;
        } else if reading.is_exact || (is_soon && reading.served > self.rate) {
            self.rate = reading.served.max(1);
        } else if is_soon {
            self.misses += 1;
            // A bucket hides a rate that is a little too high for some seconds, so no single second can measure it.
            if self.misses.is_multiple_of(2) {
                self.rate = reading.bucket_rate.clamp(self.rate - self.rate / 4, self.rate);
                self.probe_from += EASED_HOLD;
            }
        }
        self.step = first_step(self.rate, &reading);
        self.probe_sent_at = None;
        // A full bucket serves twice its rate for a second.
        self.disproved_by = 2 * self.rate + 2;
        self.last = reading;
    }

    /// Notes how many calls the last second holds, now that more have been sent.
    pub fn sent(&mut self, calls_in_window: usize, now: Instant) {
        if calls_in_window >= self.rate + self.step {
            self.probe_sent_at.get_or_insert(now);
        }
    }

    /// The probe under way has not sent all of its calls after all.
    pub fn reopen_probe(&mut self) {
        self.probe_sent_at = None;
    }

    /// Raises the rate if a probe has gone a second with no refusal. Returns whether the limit still stands.
    pub fn advance(&mut self, is_all_answered: impl Fn() -> bool, now: Instant) -> bool {
        if let Some(sent_at) = self.probe_sent_at {
            let has_passed = now >= sent_at + WINDOW;
            if self.rate + self.step >= self.disproved_by && (has_passed || is_all_answered()) {
                return false;
            }
            if has_passed {
                self.rate += self.step;
                let known_gap = self.last.refused_at.saturating_sub(self.rate);
                self.step = if known_gap > 0 { known_gap } else { 2 * self.step };
                self.probe_sent_at = None;
            }
        }
        self.is_confirmed() || now < self.last.at + SUSPICION
    }
}

/// The smallest rise that is worth a probe.
fn precision(rate: usize) -> usize {
    (rate / 32).max(1)
}

/// Half of the way to the count that was refused.
fn first_step(rate: usize, reading: &Reading) -> usize {
    (reading.refused_at.saturating_sub(rate.max(reading.served)) / 2).max(precision(rate))
}
