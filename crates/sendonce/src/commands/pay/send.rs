//! Hands the new rows to the server.

use std::cell::Cell;

use futures_util::{StreamExt, stream};
use sendonce_client::{Client, Error, Prefer, WriteError, WriteReply};

use super::Run;
use super::concurrency::{ConcurrencyLimiter, MOST_REQUESTS};
use super::payment::{Payment, Progress, RowStatus};

impl Run<'_> {
    /// A row's own refusal leaves the other payees to go on. Any other fault would meet them too, and ends the sending.
    pub async fn send(&self, payees: &mut [Vec<Payment>]) {
        let client = self.client.clone().prefer(Prefer::RespondAsync);
        let is_new = |payment: &Payment| payment.status() == RowStatus::New;
        let total = payees.iter().flatten().filter(|payment| is_new(payment)).count();
        let sent = Cell::new(0);
        let stopped = Cell::new(false);
        let limiter = ConcurrencyLimiter::default();
        let send_unless_stopped = async |payment: &Payment| {
            if stopped.get() {
                return None;
            }
            Some(self.send_row(&client, payment).await.unwrap_or_else(|error| {
                stopped.set(stopped.get() || !concerns_one_row(&error));
                after(error)
            }))
        };
        let send_payee = async |payee: &mut Vec<Payment>| {
            for payment in payee.iter_mut().filter(|payment| is_new(payment)) {
                let Some(progress) = limiter.run(send_unless_stopped(payment)).await else { break };
                payment.progress = progress;
                sent.set(sent.get() + 1);
                self.terminal.progress.counting("sending", sent.get(), total);
                // Another run may hold this key, and then the payee's later keys may be for other rows too.
                if payment.execution().is_none() {
                    break;
                }
            }
        };
        stream::iter(payees).for_each_concurrent(MOST_REQUESTS, |payee| send_payee(payee)).await;
    }

    async fn send_row(&self, client: &Client, payment: &Payment) -> Result<Progress, WriteError> {
        match client.send(&self.request(payment), &payment.key).await? {
            WriteReply::Accepted(execution) => Ok(Progress::Accepted(execution)),
            _ => Err(WriteError::OutcomeUnknown(Error::Malformed("it holds no execution".into()))),
        }
    }
}

fn concerns_one_row(error: &WriteError) -> bool {
    matches!(error.cause(), Error::Http { status: 400 | 403 | 422, .. })
        || error.cause().has_code("idempotency_conflict")
}

fn after(error: WriteError) -> Progress {
    match error {
        _ if error.cause().has_code("idempotency_conflict") => {
            Progress::Refused(format!("another run has just taken this row's key, so run the sheet again: {error}"))
        }
        WriteError::OutcomeUnknown(error) => Progress::NoAnswer(error.to_string()),
        WriteError::Refused(error) | WriteError::NeverLeft(error) => Progress::Refused(error.to_string()),
    }
}
