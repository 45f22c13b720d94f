//! The three clocks. The wall clock dates records and decides expiry. Timers run on the monotonic one, which never jumps.
//! Caps and fee budgets go by the chain's, which nothing on this machine can set.

use crate::Millis;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Now {
    /// Since the Unix epoch.
    pub wall: Millis,
    pub instant: Instant,
    /// By the timestamps of blocks.
    pub chain: Millis,
}

/// A reading of a monotonic clock. It means nothing outside the run of the lane that it was given to.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub struct Instant(pub Millis);

impl Instant {
    #[must_use]
    pub fn plus(self, duration: Millis) -> Self {
        Self(self.0.saturating_add(duration))
    }

    pub fn since(self, earlier: Self) -> Millis {
        self.0.saturating_sub(earlier.0)
    }
}
