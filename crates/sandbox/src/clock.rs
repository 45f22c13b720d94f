//! The chain's time. It runs on tokio's clock, so a paused runtime controls it.

use std::time::{Duration, SystemTime};

use tokio::time::Instant;

#[derive(Clone, Copy)]
pub(crate) struct Clock {
    started: Instant,
    unix_time_at_start: Duration,
}

impl Clock {
    pub fn starting_at(time: SystemTime) -> Self {
        let unix_time_at_start = time.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default();
        Self { started: Instant::now(), unix_time_at_start }
    }

    pub fn unix_time(&self) -> Duration {
        self.unix_time_at_start.saturating_add(self.started.elapsed())
    }

    /// When the first block of a new schedule is due. Blocks that are whole seconds apart come on the second, as real
    /// ones do, so that their timestamps say when they came.
    pub fn first_block_due(&self, interval: Duration) -> Instant {
        let past_the_second = Duration::from_nanos(self.unix_time().subsec_nanos().into());
        let wait = if interval.subsec_nanos() == 0 { interval.saturating_sub(past_the_second) } else { interval };
        Instant::now() + wait
    }
}

impl Default for Clock {
    fn default() -> Self {
        Self::starting_at(SystemTime::UNIX_EPOCH)
    }
}
