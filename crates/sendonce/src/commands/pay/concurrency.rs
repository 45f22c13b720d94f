//! How many requests `pay` has open at once.
//!
//! Behind a slow provider, requests queue in the server, and those that wait too long are refused and must be checked
//! again. So the number follows the time that replies take, which keeps that queue a few seconds long.

use std::cell::Cell;
use std::time::{Duration, Instant};

use tokio::sync::Semaphore;

pub const MOST_REQUESTS: usize = 64;
const FEWEST_REQUESTS: usize = 4;
const FIRST_REQUESTS: usize = 8;
const FAST_REPLY: Duration = Duration::from_secs(2);
const SLOW_REPLY: Duration = Duration::from_secs(5);

pub struct ConcurrencyLimiter {
    limit: Cell<usize>,
    permits: Semaphore,
}

impl Default for ConcurrencyLimiter {
    fn default() -> Self {
        Self { limit: Cell::new(FIRST_REQUESTS), permits: Semaphore::new(FIRST_REQUESTS) }
    }
}

impl ConcurrencyLimiter {
    /// Runs the request, with all of its repeats, once its turn has come.
    pub async fn run<T>(&self, request: impl Future<Output = T>) -> T {
        // The semaphore is never closed.
        let Ok(permit) = self.permits.acquire().await else { return request.await };
        let started = Instant::now();
        let reply = request.await;
        let before = self.limit.get();
        let after = next_limit(before, started.elapsed());
        self.limit.set(after);
        if after > before {
            self.permits.add_permits(1);
        } else if after < before {
            permit.forget();
        }
        reply
    }
}

fn next_limit(limit: usize, reply_time: Duration) -> usize {
    if reply_time < FAST_REPLY {
        (limit + 1).min(MOST_REQUESTS)
    } else if reply_time > SLOW_REPLY {
        (limit - 1).max(FEWEST_REQUESTS)
    } else {
        limit
    }
}

#[cfg(test)]
mod tests {
    use std::collections::VecDeque;

    use super::*;

    /// The longest reply time and the last limit, for 300 rows and a server that takes one row every `pace`.
    fn send_sheet(first_limit: usize, pace: Duration) -> (Duration, usize) {
        let mut limit = first_limit;
        let mut open = VecDeque::new();
        let mut longest = Duration::ZERO;
        for row in 0..300 {
            open.resize(open.len().max(limit), pace * row);
            let reply_time = pace * (row + 1) - open.pop_front().unwrap();
            longest = longest.max(reply_time);
            limit = next_limit(limit, reply_time);
        }
        (longest, limit)
    }

    #[test]
    fn a_fast_server_gets_the_most_requests() {
        assert_eq!(send_sheet(FIRST_REQUESTS, Duration::from_millis(1)).1, MOST_REQUESTS);
    }

    #[test]
    fn no_row_queues_for_long_at_a_slow_server() {
        for pace in [200, 500, 1_000].map(Duration::from_millis) {
            assert!(send_sheet(FIRST_REQUESTS, pace).0 <= Duration::from_secs(10), "{pace:?}");
        }
    }

    #[test]
    fn a_server_that_slows_down_gets_fewer_requests() {
        assert_eq!(send_sheet(MOST_REQUESTS, Duration::from_secs(2)).1, FEWEST_REQUESTS);
    }
}
