//! How many transactions the wallets of a chain have sent lately.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::time::Instant;

const REMEMBERED_FOR: Duration = Duration::from_secs(30);
/// Sends this close together are counted together.
const GRAIN: Duration = Duration::from_millis(20);

#[derive(Default)]
pub struct Traffic(Mutex<VecDeque<(Instant, usize)>>);

impl Traffic {
    pub fn count(&self, transactions: usize) {
        let mut sends = self.0.lock();
        match sends.back_mut().filter(|(at, _)| at.elapsed() < GRAIN) {
            Some((_, count)) => *count += transactions,
            None => sends.push_back((Instant::now(), transactions)),
        }
        while sends.pop_front_if(|(at, _)| at.elapsed() > REMEMBERED_FOR).is_some() {}
    }

    pub fn sent_within(&self, span: Duration) -> usize {
        let now = Instant::now();
        self.0.lock().iter().rev().take_while(|(at, _)| now.duration_since(*at) <= span).map(|(_, count)| count).sum()
    }
}
