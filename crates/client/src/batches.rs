//! Payout batches. Each call is safe to repeat.

use std::time::Duration;

use reqwest::Method;

use crate::transport::Exchange;
use crate::wire::{Batch, BatchDecision, BatchProgress, BatchQuery, Decision, SheetQuery};
use crate::{Client, Error, WriteError};

/// A large sheet takes a while to send, to check and to record.
const HOLD: Duration = Duration::from_secs(300);

impl Client {
    /// Checks the sheet and sends nothing. Its faults come as a refusal that lists them.
    pub async fn preview_sheet(&self, query: &SheetQuery, sheet: &[u8]) -> Result<Batch, Error> {
        self.send_sheet(&["batches", "preview"], query, sheet).await.last?.decode()
    }

    /// Has all of the sheet's new rows accepted, or none. The reply shows the rows as they were before that.
    pub async fn submit_sheet(&self, query: &SheetQuery, sheet: &[u8]) -> Result<Batch, WriteError> {
        let Exchange { last, earlier_try_may_have_been_accepted } = self.send_sheet(&["batches"], query, sheet).await;
        last.and_then(|reply| reply.decode())
            .map_err(|error| WriteError::new(error, earlier_try_may_have_been_accepted))
    }

    async fn send_sheet(&self, path: &[&str], query: &SheetQuery, sheet: &[u8]) -> Exchange {
        let mut may_have_been_accepted = false;
        loop {
            let mut exchange = match self.request(Method::POST, path) {
                Ok(request) => self.exchange(request.query(query).body(sheet.to_vec()), HOLD).await,
                Err(error) => Exchange { last: Err(error), earlier_try_may_have_been_accepted: false },
            };
            may_have_been_accepted |= exchange.earlier_try_may_have_been_accepted;
            exchange.earlier_try_may_have_been_accepted = may_have_been_accepted;
            let refused = exchange.last.as_ref().ok().filter(|reply| reply.status == 503);
            let refusal = refused.map(|reply| Error::from_reply(reply.status, &reply.body));
            let Some(unfinished) = refusal.filter(|refusal| refusal.has_code(Batch::BEING_CHECKED)) else {
                return exchange;
            };
            if let Some(observer) = &self.on_retry {
                observer(&unfinished);
            }
        }
    }

    pub async fn batch(&self, query: &BatchQuery) -> Result<Batch, Error> {
        self.exchange(self.request(Method::GET, &["batches"])?.query(query), HOLD).await.last?.decode()
    }

    pub async fn batch_progress(&self, query: &BatchQuery) -> Result<BatchProgress, Error> {
        let request = self.request(Method::GET, &["batches", "progress"])?.query(query);
        self.exchange(request, Duration::ZERO).await.last?.decode()
    }

    /// Approves or rejects the rows that await approval.
    pub async fn decide_on_batch(&self, decision: Decision, body: &BatchDecision) -> Result<BatchProgress, Error> {
        let request = self.request(Method::POST, &["batches", decision.as_str()])?.json(body);
        self.exchange(request, HOLD).await.last?.decode()
    }
}
