//! Waiting for something without guessing how long it takes.

use std::time::{Duration, Instant};

/// How long any wait lasts before the test fails. Generous, because only a failing test waits it out.
pub const PATIENCE: Duration = Duration::from_secs(120);

const FIRST_PAUSE: Duration = Duration::from_millis(5);
const LONGEST_PAUSE: Duration = Duration::from_millis(200);

/// Repeats `check` until it is true: `eventually("the payment", async || node.nonce(wallet).await == 1).await`.
pub async fn eventually<F: Future<Output = bool>>(what: &str, mut check: impl FnMut() -> F) {
    let mut wait = Wait::new();
    while !check().await {
        wait.pause(what).await;
    }
}

/// The pauses of one polling loop.
pub(crate) struct Wait {
    began: Instant,
    pause: Duration,
}

impl Wait {
    pub(crate) fn new() -> Self {
        Self { began: Instant::now(), pause: FIRST_PAUSE }
    }

    /// Sleeps a little longer each time, and fails the test once [`PATIENCE`] has run out.
    pub(crate) async fn pause(&mut self, what: &str) {
        assert!(self.began.elapsed() < PATIENCE, "waited {PATIENCE:?} in vain for {what}");
        tokio::time::sleep(self.pause).await;
        self.pause = (self.pause * 2).min(LONGEST_PAUSE);
    }
}
