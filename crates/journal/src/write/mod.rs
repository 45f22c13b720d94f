//! Grouped commits. One task writes whatever has gathered while its last transaction was being made durable, so a
//! lone write goes at once and many share one flush.

mod admit;
mod batch;
mod commit;
mod known;
pub mod look_ups;
pub mod openings;
pub mod totals;
mod work;

use std::sync::Arc;

use sendonce_core::{Decider, ExecutionId, Intent, Millis};
use tokio::sync::{mpsc, oneshot};

use self::work::Work;
pub use self::work::{Admission, Admitted};
use crate::db::Store;
use crate::{Journal, JournalError, Result, queue};

/// The most writes in one transaction, and the most that queue for the next.
const MAX_BATCH: usize = 512;

pub struct Job {
    work: Work,
    reply: oneshot::Sender<Result<Admitted>>,
}

impl Journal {
    /// Records the intents with their keys and their share of the totals, or says why not.
    pub async fn admit(&self, admission: Admission) -> Result<Admitted> {
        let Admission { intents, retried_by, .. } = &admission;
        let differ =
            |pair: &[Arc<Intent>]| (&pair[0].lane, &pair[0].permission) != (&pair[1].lane, &pair[1].permission);
        if intents.windows(2).any(differ) {
            return Err(JournalError::Refused(
                "intents that are admitted together share a lane and a credential".into(),
            ));
        }
        if intents.iter().any(|intent| intent.retry_of.is_some() != retried_by.is_some())
            || (retried_by.is_some() && intents.len() != 1)
        {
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
        queue::ask(&self.writes, |reply| Job { work, reply }).await
    }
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

/// A transaction that failed may have been committed all the same. The second try waits for the lanes' locks, so the
/// first has ended by then, and the second finds whatever it wrote.
async fn write_all(store: &Store, jobs: &[Job]) -> Vec<Result<Admitted>> {
    let work: Vec<&Work> = jobs.iter().map(|job| &job.work).collect();
    let mut outcome = batch::write(store, &work, false).await;
    let again = outcome.as_ref().is_err_and(JournalError::is_unavailable);
    if again {
        outcome = batch::write(store, &work, again).await;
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
