//! What the end of a request means for its calls, and what it teaches.

use std::collections::BTreeSet;
use std::time::Duration;

use serde_json::value::RawValue;
use tokio::time::Instant;

use super::{Job, Request, Scheduler};
use crate::rpc::call::is_answer;
use crate::rpc::wire::Outcome;
use crate::rpc::{Call, Reply, RpcError};

impl Scheduler {
    /// Ends a request that only stood for its caller's turn, and so teaches nothing.
    pub fn grant_turn(&mut self, request: &Request) {
        self.release(request);
        self.end_parts(request, |job, positions| {
            for position in positions {
                job.reply(*position, Ok(RawValue::NULL.to_owned()));
            }
        });
    }

    pub fn settle(&mut self, request: &Request, outcome: Outcome, now: Instant) {
        self.release(request);
        // Throttling sets this again. Any other end shows that the rate limit is not what holds calls up.
        self.is_stalled &= request.is_costly;
        let size = request.calls.len();
        match outcome {
            Outcome::Replies(replies) => self.deliver(request, replies, now),
            Outcome::Failed(error @ RpcError::RateLimited { .. }) => self.deliver(request, vec![Err(error); size], now),
            Outcome::BatchRefused(limit) => {
                self.batch_limit.refused(limit, now);
                self.repeat(request, usize::MAX);
            }
            Outcome::BatchFailed => {
                let smaller = self.batch_limit.failed(size, request.sent_at(), now);
                self.repeat(request, smaller);
            }
            Outcome::Forbidden(error) => {
                self.batch_limit.failed(size, request.sent_at(), now);
                self.end_parts(request, |job, positions| fail(job, positions, &error));
            }
            Outcome::Failed(error) => {
                if matches!(error, RpcError::Timeout) {
                    for method in methods(request) {
                        self.speeds.timed_out(method, size);
                    }
                } else {
                    self.batch_limit.failed(size, request.sent_at(), now);
                }
                self.end_parts(request, |job, positions| {
                    fail(job, positions, &error);
                    // Otherwise a long batch could wait out one failure after another.
                    job.fail_unsent(&RpcError::Unavailable(error.to_string()));
                });
            }
        }
    }

    fn release(&mut self, request: &Request) {
        if let Some(index) = self.in_flight.iter().position(|entry| *entry == (request.method, request.sent_at())) {
            self.in_flight.swap_remove(index);
        }
        self.pace.ended(request.ticket);
    }

    /// Hands over the replies, and queues the throttled calls again.
    fn deliver(&mut self, request: &Request, replies: Vec<Reply>, now: Instant) {
        let served = replies.iter().filter(|reply| is_answer(reply)).count();
        if served > 0 {
            self.last_served_at = Some(now);
            self.is_stalled = false;
            self.batch_limit.served(replies.len());
            for method in methods(request) {
                self.speeds.answered(method, served, now - request.sent_at());
            }
        }
        let refused = replies.iter().filter_map(retry_after).count();
        self.throttled += refused as u64;
        match replies.iter().filter_map(retry_after).max() {
            None => self.pace.served(request.ticket),
            Some(_) if request.is_costly => self.pace.costly_throttled(request.ticket, refused),
            Some(wait) => {
                self.pace.throttled(request.ticket, refused, wait, now);
                self.is_stalled = true;
                self.backlogged_at = Some(now);
            }
        }
        let mut replies = replies.into_iter();
        for (id, positions) in &request.parts {
            let own: Vec<Reply> = replies.by_ref().take(positions.len()).collect();
            self.queue.update(*id, |job| {
                job.requests_in_flight -= 1;
                job.max_batch = job.max_batch.saturating_mul(2);
                for (position, reply) in positions.iter().zip(own) {
                    match retry_after(&reply) {
                        Some(wait) => job.throttled(*position, wait, request.is_costly, now),
                        None => job.reply(*position, reply),
                    }
                }
            });
        }
    }

    fn repeat(&mut self, request: &Request, max_batch: usize) {
        self.end_parts(request, |job, positions| {
            job.max_batch = job.max_batch.min(max_batch);
            job.may_have_arrived = true;
            for position in positions {
                job.put_back(*position);
            }
        });
    }

    fn end_parts(&mut self, request: &Request, end: impl Fn(&mut Job, &[usize])) {
        for (id, positions) in &request.parts {
            self.queue.update(*id, |job| {
                job.requests_in_flight -= 1;
                end(job, positions);
            });
        }
    }
}

fn fail(job: &mut Job, positions: &[usize], error: &RpcError) {
    for position in positions {
        job.reply(*position, Err(error.clone()));
    }
}

fn methods(request: &Request) -> BTreeSet<&'static str> {
    request.calls.iter().map(Call::method).collect()
}

fn retry_after(reply: &Reply) -> Option<Duration> {
    match reply {
        Err(RpcError::RateLimited { retry_after }) => Some(*retry_after),
        _ => None,
    }
}
