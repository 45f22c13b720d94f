//! Following an execution to the point where there is something to report.

use std::time::Duration;

use tokio::time::sleep;

use crate::transport::Backoff;
use crate::wire::Execution;
use crate::{Client, Error, Outcome, Proof, classify};

const DEFAULT_POLL_SECONDS: u64 = 2;
/// The server's hint is kept in this range, so that the client neither stalls nor polls without a pause.
const POLL_SECONDS: std::ops::RangeInclusive<u64> = 1..=30;
/// A longer line of retries is taken for a loop.
const MAX_RETRIES_FOLLOWED: usize = 100;

impl Client {
    /// The status of the execution, or of the last of its retries if it has been retried.
    pub async fn latest(&self, id: &str) -> Result<Execution, Error> {
        self.follow_retries(self.status(id).await?).await
    }

    /// The execution itself, or the last of its retries if it has been retried. Guarded work can be retried without
    /// having failed, and its retry fails if the original lands, so the work has failed only if every try has.
    pub async fn follow_retries(&self, mut execution: Execution) -> Result<Execution, Error> {
        let mut still_open = None;
        for _ in 0..MAX_RETRIES_FOLLOWED {
            let outcome = classify(&execution, Proof::Status);
            let failed = matches!(outcome, Outcome::Failure(_));
            let Some(retry) = execution.retried_as.as_ref().filter(|_| outcome != Outcome::Success) else {
                return Ok(still_open.filter(|_| failed).unwrap_or(execution));
            };
            let next = self.status(retry).await?;
            still_open = still_open.or((!failed).then_some(execution));
            execution = next;
        }
        Err(Error::Malformed("its retriedAs leads in a circle".into()))
    }

    /// Polls until the execution, or the last of its retries, is no longer pending. `observe` sees each status on the
    /// way. An id that the server does not know is an error at once.
    pub async fn watch(&self, id: &str, observe: impl FnMut(&Execution)) -> Result<Execution, Error> {
        self.poll(id, self.latest(id).await?, observe).await
    }

    /// Like [`Client::watch`], for the reply to a write: it puts up with 404 at first, and fetches the receipts that
    /// a `completed` reply left out.
    pub async fn wait(&self, reply: Execution, mut observe: impl FnMut(&Execution)) -> Result<Execution, Error> {
        let id = reply.execution_id.clone();
        let first = match classify(&reply, Proof::Status) {
            Outcome::Success if reply.receipts.is_empty() => self.first_status(&id).await?,
            Outcome::Pending => {
                observe(&reply);
                self.first_status(&id).await?
            }
            // KeeperHub leaves the hash out of such a reply. Failing to get it must not look like a failed payment.
            Outcome::Unconfirmed if reply.transaction_hash.is_none() => {
                let status = self.clone().without_retries().status(&id).await;
                status.ok().filter(|status| classify(status, Proof::Status) != Outcome::Pending).unwrap_or(reply)
            }
            _ => reply,
        };
        self.poll(&id, self.follow_retries(first).await?, observe).await
    }

    async fn first_status(&self, id: &str) -> Result<Execution, Error> {
        let started = tokio::time::Instant::now();
        let mut backoff = Backoff::new();
        loop {
            match self.status(id).await {
                Err(error) if error.is_not_found() => {}
                other => return other,
            }
            let time_left = self.time_left().min(self.patience.saturating_sub(started.elapsed()));
            if time_left.is_zero() {
                return Err(Error::Timeout(format!("execution {id} was not found")));
            }
            sleep(backoff.next_pause().min(time_left)).await;
        }
    }

    async fn poll(
        &self,
        id: &str,
        mut execution: Execution,
        mut observe: impl FnMut(&Execution),
    ) -> Result<Execution, Error> {
        // The status decides when to stop, never the hint: a hint of 0 on pending work is not a success.
        while classify(&execution, Proof::Status) == Outcome::Pending {
            observe(&execution);
            if self.time_left().is_zero() {
                let id = if execution.retry_of.is_some() { &execution.execution_id } else { id };
                return Err(Error::Timeout(format!("execution {id} is still {}", execution.status)));
            }
            let hint = execution.poll_interval_hint.unwrap_or(DEFAULT_POLL_SECONDS);
            let pause = Duration::from_secs(hint.clamp(*POLL_SECONDS.start(), *POLL_SECONDS.end()));
            sleep(pause.min(self.time_left())).await;
            execution = self.latest(id).await?;
        }
        Ok(execution)
    }
}
