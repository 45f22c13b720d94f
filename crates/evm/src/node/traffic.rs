//! How many transactions the wallets of a chain have sent lately.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const REMEMBERED_FOR: Duration = Duration::from_secs(30);
/// Sends this close together are counted together.
const GRAIN: Duration = Duration::from_millis(20);
/// This many transactions in a second are a burst.
const BURST: usize = 512;
/// A burst is over once no send has been under way for this long.
const QUIET_AFTER_BURST: Duration = Duration::from_millis(200);

#[derive(Default)]
pub struct Traffic(Mutex<Sends>);

#[derive(Default)]
struct Sends {
    /// When each began, and its number of transactions.
    begun: VecDeque<(Instant, usize)>,
    under_way: usize,
    last_ended_at: Option<Instant>,
}

/// A send is under way until this is dropped.
pub struct Sending<'a>(&'a Traffic);

impl Drop for Sending<'_> {
    fn drop(&mut self) {
        let mut sends = self.0.0.lock();
        sends.under_way -= 1;
        sends.last_ended_at = Some(Instant::now());
    }
}

impl Traffic {
    #[must_use]
    pub fn begin_send(&self, transactions: usize) -> Sending<'_> {
        let mut sends = self.0.lock();
        match sends.begun.back_mut().filter(|(at, _)| at.elapsed() < GRAIN) {
            Some((_, count)) => *count += transactions,
            None => sends.begun.push_back((Instant::now(), transactions)),
        }
        while sends.begun.pop_front_if(|(at, _)| at.elapsed() > REMEMBERED_FOR).is_some() {}
        sends.under_way += 1;
        Sending(self)
    }

    pub fn sent_within(&self, span: Duration) -> usize {
        let now = Instant::now();
        let sends = self.0.lock();
        sends.begun.iter().rev().take_while(|(at, _)| now.duration_since(*at) <= span).map(|(_, count)| count).sum()
    }

    /// A busy node takes long over each send, which must not pass for a lull.
    pub fn is_bursting(&self) -> bool {
        let has_sent_many = self.sent_within(Duration::from_secs(1)) >= BURST;
        let sends = self.0.lock();
        has_sent_many && (sends.under_way > 0 || sends.last_ended_at.is_some_and(|at| at.elapsed() < QUIET_AFTER_BURST))
    }
}

#[cfg(test)]
mod tests {
    use tokio::time::sleep;

    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_burst_lasts_through_a_slow_send_and_the_gap_after_it() {
        let traffic = Traffic::default();
        let sending = traffic.begin_send(BURST - 1);
        assert!(!traffic.is_bursting());
        drop(traffic.begin_send(1));
        sleep(2 * QUIET_AFTER_BURST).await;
        assert!(traffic.is_bursting());
        drop(sending);
        assert!(traffic.is_bursting());
        sleep(QUIET_AFTER_BURST).await;
        assert!(!traffic.is_bursting());
    }
}
