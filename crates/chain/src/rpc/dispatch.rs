//! Sends what a provider's scheduler decides, and reports back to it and to the provider's health.

use reqwest::StatusCode;
use tokio::sync::oneshot;
use tokio::time::{Instant, timeout, timeout_at};

use super::call::is_answer;
use super::http::Response;
use super::scheduler::{Job, JobId, JobKind, Request};
use super::wire::{self, Outcome, Received};
use super::{Call, Provider, ProviderStatus, Reply, RpcError};

/// Whether a provider's background tasks are running. They exist only while calls wait.
#[derive(Default)]
pub struct Tasks {
    is_dispatching: bool,
    is_awaiting_check: bool,
}

/// Withdraws a job's unsent calls when its caller stops waiting.
struct Queued<'a>(&'a Provider, JobId);

impl Drop for Queued<'_> {
    fn drop(&mut self) {
        self.0.scheduler().withdraw(self.1);
    }
}

impl Provider {
    /// Queues the calls and waits for their replies.
    pub(super) async fn schedule(&self, calls: Vec<Call>, kind: JobKind) -> Vec<Reply> {
        let count = calls.len();
        if count == 0 {
            return Vec::new();
        }
        let (job, replies) = Job::new(calls, kind, self.priority);
        let _queued = Queued(self, self.scheduler().submit(job));
        self.wake_dispatcher();
        let stopped = |_: oneshot::error::RecvError| vec![Err(RpcError::Unavailable("shutting down".into())); count];
        replies.await.unwrap_or_else(stopped)
    }

    pub(super) fn wake_dispatcher(&self) {
        let mut tasks = self.shared.tasks.lock();
        if tasks.is_dispatching {
            self.shared.queue_changed.notify_one();
        } else {
            tasks.is_dispatching = true;
            tokio::spawn(self.clone().dispatch());
        }
    }

    async fn dispatch(self) {
        while let Some(next_change) = self.send_due_requests() {
            let _ = timeout_at(next_change, self.shared.queue_changed.notified()).await;
        }
    }

    /// Returns when to look again. Signs off if no call waits, under the lock by which callers start a dispatcher.
    fn send_due_requests(&self) -> Option<Instant> {
        let mut tasks = self.shared.tasks.lock();
        let mut scheduler = self.scheduler();
        let is_in_use = self.state().status() == ProviderStatus::Healthy;
        let now = Instant::now();
        scheduler.advance(now);
        scheduler.expire(now);
        while let Some(request) = scheduler.next_request(is_in_use, now) {
            // A request that has left is seen through even if its callers go, so that a hanging node is found out.
            tokio::spawn(self.clone().send(request));
        }
        if !is_in_use && !tasks.is_awaiting_check && scheduler.has_waiting_calls() {
            tasks.is_awaiting_check = true;
            tokio::spawn(self.clone().await_check());
        }
        let next_change = scheduler.next_change(now);
        tasks.is_dispatching = next_change.is_some();
        next_change
    }

    /// Queued calls outlast a brief outage, and fail if the provider does not pass its check.
    async fn await_check(self) {
        if let Err(error) = self.ready().await {
            self.scheduler().fail_waiting(&error, |job| job.kind != JobKind::IdentityCheck);
        }
        self.shared.tasks.lock().is_awaiting_check = false;
        self.wake_dispatcher();
    }

    async fn send(self, request: Request) {
        if request.kind == JobKind::TurnOnly {
            self.scheduler().grant_turn(&request);
        } else {
            let (outcome, status) = self.exchange(&request.calls).await;
            if request.kind != JobKind::IdentityCheck {
                self.judge(&request, &outcome, status);
            }
            self.scheduler().settle(&request, outcome, Instant::now());
        }
        self.wake_dispatcher();
    }

    async fn exchange(&self, calls: &[Call]) -> (Outcome, Option<StatusCode>) {
        let first_id = self.state().count_calls(calls.len());
        let (endpoint, limits) = (self.endpoint(), self.limits());
        let sent = self.shared.connection.send(endpoint, || wire::encode(calls, first_id));
        let patience = calls.iter().filter_map(|call| call.timeout).fold(limits.timeout, Ord::max);
        let response = timeout(patience, sent).await.unwrap_or(Err(RpcError::Timeout));
        let status = response.as_ref().ok().map(|response| response.status);
        let outcome = match response {
            Ok(Response { status, retry_after, body: Some(body) }) => {
                Received { endpoint, calls, first_id, status, retry_after, body: &body }.outcome()
            }
            // If the replies are honest, fewer at once will fit.
            Ok(Response { body: None, .. }) if calls.len() > 1 => Outcome::BatchFailed,
            Ok(_) => Outcome::Failed(RpcError::Garbage(format!("it is over {} bytes long", limits.max_reply_bytes))),
            Err(RpcError::Transport(why)) => Outcome::Failed(RpcError::Transport(endpoint.scrub(&why))),
            Err(error) => Outcome::Failed(error),
        };
        // A busy nginx or Bitcoin Core answers with a bare 503. If it is an outage after all, nothing more is served,
        // and a few seconds later it counts as one.
        let is_busy = status == Some(StatusCode::SERVICE_UNAVAILABLE)
            && matches!(outcome, Outcome::BatchFailed | Outcome::Failed(RpcError::Transport(_)))
            && self.shared.options.identity.is_some()
            && self.state().has_answered_lately();
        (if is_busy { Outcome::Failed(wire::rate_limited(None)) } else { outcome }, status)
    }

    /// Records what a request shows of the provider's health. Throttling shows nothing.
    fn judge(&self, request: &Request, outcome: &Outcome, status: Option<StatusCode>) {
        let (calls, sent_at) = (request.calls.len(), request.sent_at());
        match outcome {
            Outcome::BatchRefused(_) | Outcome::BatchFailed | Outcome::Failed(RpcError::RateLimited { .. }) => {}
            Outcome::Failed(error @ RpcError::Timeout) if self.state().has_answered_since(sent_at) => {
                self.state().count_errors(error, calls);
            }
            Outcome::Forbidden(error) if self.shared.options.identity.is_some() => {
                self.state().count_errors(error, calls);
                self.check_if_in_doubt();
            }
            Outcome::Failed(error) | Outcome::Forbidden(error) => self.record_failure(error, calls, sent_at),
            Outcome::Replies(replies) => {
                let errors = replies.iter().filter_map(|reply| reply.as_ref().err());
                let mut garbage = errors.filter(|error| matches!(error, RpcError::Garbage(_)));
                if let Some(error) = garbage.next() {
                    self.record_failure(error, 1 + garbage.count(), sent_at);
                } else if status.is_some_and(wire::is_from_gateway) {
                    self.check_if_in_doubt();
                } else if replies.iter().any(is_answer) {
                    self.state().answered();
                }
            }
        }
    }
}
