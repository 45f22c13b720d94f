//! How long a request may take. Every limit counts from its arrival, as the client's own timeout does.

use std::time::Duration;

use sendonce_chain::Problem;
use sendonce_core::policy::Policy;
use tokio::time::{Instant, timeout_at};

/// How long a write waits for its outcome, unless its key or its request says otherwise. Some of KeeperHub's clients
/// give up at 30 s.
const DEFAULT_WAIT: Duration = Duration::from_secs(25);
pub(super) const MAX_WAIT_SECONDS: u32 = 300;

/// When a request came in, and how long it asks to wait for its outcome.
#[derive(Clone, Copy, Debug)]
pub struct Arrival {
    at: Instant,
    preferred_wait: Option<Duration>,
}

#[derive(Clone, Copy, Debug)]
pub(super) struct Deadlines {
    /// A request that the chain has not been able to check by now gets a refusal, and its key stays unused.
    checks: Instant,
    /// An accepted write is answered by now, with the status so far.
    pub outcome: Instant,
}

impl Arrival {
    pub fn now(preferred_wait: Option<Duration>) -> Self {
        Self { at: Instant::now(), preferred_wait }
    }

    pub(super) fn deadlines(self, policy: &Policy) -> Deadlines {
        let seconds = |seconds: u32| Duration::from_secs(seconds.into());
        let wait = self.preferred_wait.or(policy.wait_seconds.map(seconds)).unwrap_or(DEFAULT_WAIT);
        let wait = wait.min(seconds(MAX_WAIT_SECONDS));
        // A caller who does not wait for the outcome still waits for the checks.
        Deadlines { checks: self.at + wait.max(DEFAULT_WAIT), outcome: self.at + wait }
    }
}

impl Deadlines {
    /// Only for questions to the chain, which can be dropped at any point. A commit must always run to its end.
    pub async fn ask_chain<T>(self, question: impl Future<Output = Result<T, Problem>>) -> Result<T, Problem> {
        let too_slow = |_| {
            Err(Problem::Unavailable(
                "its providers are too slow or too throttled to check this request in time".into(),
            ))
        };
        timeout_at(self.checks, question).await.unwrap_or_else(too_slow)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The seconds from arrival to each deadline.
    fn seconds(preferred: Option<u64>, of_key: Option<u32>) -> [u64; 2] {
        let arrival = Arrival::now(preferred.map(Duration::from_secs));
        let deadlines = arrival.deadlines(&Policy { wait_seconds: of_key, ..Policy::default() });
        [deadlines.checks, deadlines.outcome].map(|deadline| (deadline - arrival.at).as_secs())
    }

    #[test]
    fn the_request_overrides_the_key_and_the_key_the_default() {
        assert_eq!(seconds(None, None), [25, 25]);
        assert_eq!(seconds(None, Some(90)), [90, 90]);
        assert_eq!(seconds(Some(0), Some(90)), [25, 0]);
        assert_eq!(seconds(Some(u64::MAX), Some(90)), [300, 300]);
    }

    #[tokio::test]
    async fn a_chain_that_does_not_answer_in_time_is_unavailable() {
        let passed = Deadlines { checks: Instant::now(), outcome: Instant::now() };
        let answer = passed.ask_chain::<()>(std::future::pending()).await;
        assert!(matches!(answer, Err(Problem::Unavailable(_))));
    }
}
