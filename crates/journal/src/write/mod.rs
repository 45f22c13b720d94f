//! Grouped commits. One task writes whatever has gathered while its last transaction was being made durable, so a
//! lone write goes at once and many share one flush.

mod admit;
mod batch;
mod commit;
pub mod look_ups;
pub mod totals;

use std::sync::Arc;
use std::time::Duration;

use sendonce_core::tally::Limit;
use sendonce_core::{Decider, ExecutionId, Intent, Millis, U256};
use tokio::sync::{mpsc, oneshot};

use crate::db::Store;
use crate::{Delivery, Journal, JournalError, Result};

/// The most writes in one transaction, and the most that queue for the next.
const MAX_BATCH: usize = 512;
/// The longest that a caller waits for a write or a look-up, its time in the queue included.
const MAX_WAIT: Duration = Duration::from_secs(20);

#[derive(Clone, Debug)]
pub struct Admission {
    pub intent: Arc<Intent>,
    pub limits: Vec<Limit>,
    /// Given when, and only when, the intent has `retry_of`.
    pub retry: Option<Retry>,
}

#[derive(Clone, Debug)]
pub struct Retry {
    pub by: Decider,
    pub deliveries: Vec<Delivery>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admitted {
    New,
    KeyTaken(ExecutionId),
    /// `used` is the total without this intent.
    OverLimit {
        limit: Limit,
        used: U256,
    },
    Paused,
    NotCompared,
    Revoked,
    AlreadyRetried(ExecutionId),
    Closed,
}

pub struct Job {
    work: Work,
    reply: oneshot::Sender<Result<Admitted>>,
}

/// A close and a lane's commit answer [`Admitted::New`] once they are written.
enum Work {
    Admit(Admission),
    Close { id: ExecutionId, by: Decider, at: Millis },
    Commit(Box<commit::LaneCommit>),
}

impl Journal {
    /// Records the intent with its key and its share of the totals, or says why not.
    pub async fn admit(&self, admission: Admission) -> Result<Admitted> {
        if admission.retry.is_some() != admission.intent.retry_of.is_some() {
            return Err(JournalError::Refused("a retry names both its original and who asked for it".into()));
        }
        self.write(Work::Admit(admission)).await
    }

    /// Forbids a retry for good, or gives the retry that came first. The caller has checked that it failed for good.
    pub async fn close_execution(&self, id: ExecutionId, by: Decider, now: Millis) -> Result<Result<(), ExecutionId>> {
        Ok(match self.write(Work::Close { id, by, at: now }).await? {
            Admitted::AlreadyRetried(retry) => Err(retry),
            _ => Ok(()),
        })
    }

    async fn write(&self, work: Work) -> Result<Admitted> {
        ask(&self.writes, |reply| Job { work, reply }).await
    }
}

/// Queues a request for a task that serves many at once, and waits for the reply.
pub async fn ask<Request, T>(
    queue: &mpsc::Sender<Request>,
    request: impl FnOnce(oneshot::Sender<Result<T>>) -> Request,
) -> Result<T> {
    let (reply, answer) = oneshot::channel();
    let exchange = async {
        queue.send(request(reply)).await.map_err(|_| JournalError::closed())?;
        answer.await.map_err(|_| JournalError::closed())?
    };
    tokio::time::timeout(MAX_WAIT, exchange).await.map_err(|_| JournalError::timed_out())?
}

pub fn spawn(store: &Arc<Store>) -> mpsc::Sender<Job> {
    let (sender, mut queue) = mpsc::channel::<Job>(MAX_BATCH);
    let store = Arc::downgrade(store);
    tokio::spawn(async move {
        let mut jobs = Vec::new();
        while queue.recv_many(&mut jobs, MAX_BATCH).await > 0
            && let Some(store) = store.upgrade()
        {
            jobs.retain(|job| !job.reply.is_closed());
            let outcomes = write_all(&store, &jobs).await;
            drop(store);
            for (job, outcome) in jobs.drain(..).zip(outcomes) {
                let _ = job.reply.send(outcome);
            }
        }
    });
    sender
}

/// After a failure nothing is assumed. The second try waits for the lanes' locks, so the first has ended by then, and
/// it finds what the first wrote.
async fn write_all(store: &Store, jobs: &[Job]) -> Vec<Result<Admitted>> {
    let work: Vec<&Work> = jobs.iter().map(|job| &job.work).collect();
    let (mut outcome, mut again) = (batch::write(store, &work, false).await, false);
    if outcome.as_ref().is_err_and(JournalError::is_unavailable) {
        (outcome, again) = (batch::write(store, &work, true).await, true);
    }
    match outcome {
        Ok(outcomes) => outcomes,
        Err(error) if error.is_unavailable() || work.len() == 1 => vec![Err(error); work.len()],
        // One write that breaks a rule must not fail the others.
        Err(_) => {
            let mut outcomes = Vec::new();
            for work in work {
                outcomes.extend(batch::write(store, &[work], again).await.unwrap_or_else(|error| vec![Err(error)]));
            }
            outcomes
        }
    }
}
