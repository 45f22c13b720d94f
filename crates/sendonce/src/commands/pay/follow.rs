//! Reads a batch from the server by the page, never row by row.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use sendonce_client::Error;
use sendonce_client::wire::{Execution, ListQuery, MAX_LIST_LIMIT};

use super::Run;
use super::payment::{Payment, Progress, RowStatus};

const SHORTEST_PAUSE: Duration = Duration::from_millis(200);
const LONGEST_IDLE_PAUSE: Duration = Duration::from_secs(10);

impl Run<'_> {
    /// The batch's executions. One that was retried is given as its last retry.
    pub async fn executions_by_key(&self) -> Result<HashMap<String, Execution>, Error> {
        let prefix = self.batch.key_prefix();
        let query = ListQuery {
            idempotency_key_prefix: Some(prefix.to_owned()),
            limit: Some(MAX_LIST_LIMIT),
            ..ListQuery::default()
        };
        let mut by_key = HashMap::new();
        for execution in self.client.pages(query).collect().await? {
            let key = execution.idempotency_key.clone();
            if let Some(key) = key.filter(|key| key.starts_with(prefix) && execution.retry_of.is_none()) {
                by_key.insert(key, self.client.follow_retries(execution).await?);
            }
        }
        Ok(by_key)
    }

    /// Waits until no row is pending, or none has settled for too long.
    pub async fn follow(&self, payees: &mut [Vec<Payment>]) -> Result<(), Error> {
        let mut payments: Vec<&mut Payment> = payees.iter_mut().flatten().collect();
        // An accepted row of unknown status may have a retry that has not been read yet.
        payments.retain(|payment| payment.execution().is_some());
        let total = payments.len();
        payments.retain(|payment| matches!(payment.status(), RowStatus::Pending | RowStatus::Unknown));
        let mut last_progress = Instant::now();
        while !payments.is_empty() {
            let started = Instant::now();
            let open_before = payments.len();
            let mut by_key = self.executions_by_key().await?;
            for payment in &mut payments {
                if let Some(execution) = by_key.remove(&payment.key) {
                    payment.progress = Progress::Accepted(Box::new(execution));
                }
            }
            payments.retain(|payment| payment.status() == RowStatus::Pending);
            let Some(first) = payments.first() else { break };
            let waiting_for = first.detail().unwrap_or_else(|| "waiting for the chain".into());
            self.terminal.progress.counting(&waiting_for, total - payments.len(), total);

            if payments.len() < open_before {
                last_progress = Instant::now();
            }
            let Some(time_left) = self.patience.checked_sub(last_progress.elapsed()) else {
                return Err(Error::Timeout(format!(
                    "no row has settled in {}",
                    humantime::format_duration(self.patience)
                )));
            };
            // A long batch is read less often, so that reading it does not slow the server that pays it.
            let pause =
                (last_progress.elapsed() / 4).clamp(SHORTEST_PAUSE, LONGEST_IDLE_PAUSE).max(started.elapsed() * 2);
            tokio::time::sleep(pause.min(time_left)).await;
        }
        Ok(())
    }
}
