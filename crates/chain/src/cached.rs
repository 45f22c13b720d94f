//! One answer that many callers share: whoever needs it first reads it, and the others wait for that reading.

use std::sync::atomic::AtomicU64;
use std::sync::atomic::Ordering::SeqCst;
use std::time::Duration;

use tokio::sync::Mutex;
use tokio::time::Instant;

use crate::rpc::RpcError;

pub struct Cached<T> {
    last: Mutex<Option<Reading<T>>>,
    /// Counts the readings that have begun.
    begun: AtomicU64,
    /// Readings up to this one are not to be used again.
    outdated: AtomicU64,
}

struct Reading<T> {
    number: u64,
    answered_at: Instant,
    result: Result<T, RpcError>,
}

impl<T> Default for Cached<T> {
    fn default() -> Self {
        Self { last: Mutex::new(None), begun: AtomicU64::new(0), outdated: AtomicU64::new(0) }
    }
}

impl<T: Clone> Cached<T> {
    /// An answer that is younger than `max_age`, or that was asked for after this call began. A failure is shared only
    /// with those who waited for it.
    pub async fn get<Read>(&self, max_age: Duration, read: impl FnOnce() -> Read) -> Result<T, RpcError>
    where
        Read: Future<Output = Result<T, RpcError>>,
    {
        let (arrived_at, begun, outdated) = (Instant::now(), self.begun.load(SeqCst), self.outdated.load(SeqCst));
        let mut last = self.last.lock().await;
        let serves = |reading: &&Reading<T>| match reading.result {
            _ if reading.number > begun => true,
            Ok(_) => reading.number > outdated && reading.answered_at.elapsed() < max_age,
            Err(_) => reading.answered_at > arrived_at,
        };
        if let Some(reading) = last.as_ref().filter(serves) {
            return reading.result.clone();
        }
        let number = self.begun.fetch_add(1, SeqCst) + 1;
        let result = read().await;
        *last = Some(Reading { number, answered_at: Instant::now(), result: result.clone() });
        result
    }

    /// Something has happened that the answers so far may not show.
    pub fn outdate(&self) {
        self.outdated.store(self.begun.load(SeqCst), SeqCst);
    }
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use futures_util::future::join_all;

    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    async fn count(reads: &Cell<u32>) -> Result<u32, RpcError> {
        reads.set(reads.get() + 1);
        tokio::time::sleep(SECOND).await;
        Ok(reads.get())
    }

    #[tokio::test(start_paused = true)]
    async fn callers_share_a_reading_until_it_is_old_or_outdated() {
        let (cached, reads) = (Cached::default(), Cell::new(0));
        let get = async || cached.get(SECOND, || count(&reads)).await.unwrap();
        assert_eq!(join_all([get(), get(), get()]).await, [1, 1, 1]);
        cached.outdate();
        assert_eq!((get().await, get().await), (2, 2));
        tokio::time::sleep(SECOND).await;
        assert_eq!(get().await, 3);
    }

    #[tokio::test(start_paused = true)]
    async fn with_no_age_allowed_no_answer_is_older_than_its_question() {
        let (cached, reads) = (Cached::default(), Cell::new(0));
        let get = async || cached.get(Duration::ZERO, || count(&reads)).await.unwrap();
        assert_eq!(join_all([get(), get(), get()]).await, [1, 2, 2]);
    }
}
