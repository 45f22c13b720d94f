//! Limits on calls a second. Each call of a batch counts, and a throttled call uses nothing up.

use std::time::Duration;

use tokio::time::Instant;

const SECOND: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct RateLimit {
    pub calls_per_second: u32,
    pub refill: Refill,
    pub over_limit: OverLimit,
    /// The `Retry-After` of a 429. Most providers send none.
    pub retry_after_secs: Option<u64>,
}

impl RateLimit {
    pub fn new(calls_per_second: u32, refill: Refill, over_limit: OverLimit) -> Self {
        Self { calls_per_second, refill, over_limit, retry_after_secs: None }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Refill {
    /// A token bucket, which fills evenly and holds one second's calls.
    Bucket,
    /// The whole allowance comes back at the start of each second.
    Window,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum OverLimit {
    /// A request that does not fit gets HTTP 429, and none of its calls is served.
    WholeRequest,
    /// The calls that fit are served, and each of the others gets error -32016.
    EachCall,
}

pub(super) struct Limiter {
    limit: RateLimit,
    /// The calls that may be made now.
    allowance: u32,
    refilled: Instant,
}

impl Limiter {
    pub fn new(limit: RateLimit) -> Self {
        Self { limit, allowance: limit.calls_per_second, refilled: Instant::now() }
    }

    /// Takes as many of a request's calls as may pass, and gives their number.
    pub fn take(&mut self, calls: usize) -> usize {
        self.refill();
        let wanted = u32::try_from(calls).unwrap_or(u32::MAX);
        let taken = match self.limit.over_limit {
            OverLimit::WholeRequest if wanted > self.allowance => 0,
            _ => wanted.min(self.allowance),
        };
        self.allowance -= taken;
        taken as usize
    }

    fn refill(&mut self) {
        let full = self.limit.calls_per_second;
        let (step, calls_per_step) = match self.limit.refill {
            Refill::Bucket => (SECOND / full.max(1), 1),
            Refill::Window => (SECOND, full),
        };
        let steps = u32::try_from(self.refilled.elapsed().as_nanos() / step.as_nanos().max(1)).unwrap_or(u32::MAX);
        self.refilled += step * steps;
        self.allowance = self.allowance.saturating_add(steps.saturating_mul(calls_per_step)).min(full);
    }
}
