//! The one source of chance in a run.

use std::ops::RangeInclusive;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;

/// Clones draw from the same sequence.
#[derive(Clone)]
pub struct Dice(Arc<Mutex<fastrand::Rng>>);

impl Dice {
    pub fn new(seed: u64) -> Self {
        Self(Arc::new(Mutex::new(fastrand::Rng::with_seed(seed))))
    }

    pub fn number(&self, range: RangeInclusive<u64>) -> u64 {
        self.0.lock().u64(range)
    }

    /// A position in a list of this length, which must not be zero.
    pub fn index(&self, length: usize) -> usize {
        self.0.lock().usize(..length)
    }

    pub fn percent(&self, percent: u64) -> bool {
        self.number(1..=100) <= percent
    }

    pub fn millis(&self, range: RangeInclusive<u64>) -> Duration {
        Duration::from_millis(self.number(range))
    }

    pub fn one_of<T: Copy, const N: usize>(&self, choices: [T; N]) -> T {
        choices[self.index(N)]
    }

    pub fn shuffle<T>(&self, items: &mut [T]) {
        self.0.lock().shuffle(items);
    }

    pub async fn sleep(&self, millis: RangeInclusive<u64>) {
        tokio::time::sleep(self.millis(millis)).await;
    }
}
