//! Requests that wait for an outcome.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use sendonce_core::{ExecutionId, State, Status, WireStatus};
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until};

use super::Service;
use crate::clock::now;

/// A status can turn `unconfirmed` with no commit, and a signal can be lost, so a waiter also reads this often.
const REREAD: Duration = Duration::from_secs(5);
/// The least time between two reads, for when another instance commits all the time.
const SHORTEST_REREAD: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(crate) struct Waiters(Mutex<HashMap<ExecutionId, Vec<oneshot::Sender<Arc<Status>>>>>);

/// Create it before reading the status, so that no change is missed in between.
pub(crate) struct Waiter<'a> {
    waiters: &'a Waiters,
    id: ExecutionId,
    news: oneshot::Receiver<Arc<Status>>,
}

impl Waiters {
    pub fn watch(&self, id: ExecutionId) -> Waiter<'_> {
        let (sender, news) = oneshot::channel();
        self.0.lock().entry(id).or_default().push(sender);
        Waiter { waiters: self, id, news }
    }

    pub fn wake(&self, status: &Arc<Status>) {
        let senders = self.0.lock().remove(&status.intent.id);
        for sender in senders.unwrap_or_default() {
            drop(sender.send(status.clone()));
        }
    }
}

impl Drop for Waiter<'_> {
    fn drop(&mut self) {
        self.news.close();
        let mut waiters = self.waiters.0.lock();
        let left = waiters.get_mut(&self.id).map(|senders| {
            senders.retain(|sender| !sender.is_closed());
            senders.len()
        });
        if left == Some(0) {
            waiters.remove(&self.id);
        }
    }
}

/// A person's approval takes longer than any request waits.
fn is_worth_waiting_for(status: &Status) -> bool {
    matches!(status.wire, WireStatus::Pending | WireStatus::Running) && status.state != State::AwaitingApproval
}

/// Young work is read again sooner, so that the delay adds little to a fast chain's reply.
fn reread_delay(status: &Status) -> Duration {
    let age = Duration::from_millis(now().saturating_sub(status.intent.created_at));
    SHORTEST_REREAD.min(age / 8)
}

impl Service {
    /// The status once a client would stop waiting, or the latest when the time is up. It never fails: the work has
    /// been accepted, and the caller must be told its id.
    pub(super) async fn outcome<'a>(
        &'a self,
        status: Status,
        mut waiter: Waiter<'a>,
        deadline: Instant,
    ) -> Arc<Status> {
        let mut status = Arc::new(status);
        let Some(lane) = self.catalog.lane(&status.intent.lane) else { return status };
        let mut elsewhere = Box::pin(lane.bells.committed_elsewhere.notified());
        while is_worth_waiting_for(&status) && Instant::now() < deadline && !self.stopping.is_cancelled() {
            tokio::select! {
                biased;
                Ok(news) = &mut waiter.news => {
                    status = news;
                    waiter = self.waiters.watch(waiter.id);
                    continue;
                }
                () = &mut elsewhere => sleep(reread_delay(&status)).await,
                () = sleep_until(deadline.min(Instant::now() + REREAD)) => {}
                () = self.stopping.cancelled() => {}
            }
            elsewhere.set(lane.bells.committed_elsewhere.notified());
            if let Ok(Some(record)) = Box::pin(self.journal.record(&status.intent.org, waiter.id)).await {
                status = Arc::new(record.status(now()));
            }
        }
        status
    }
}
