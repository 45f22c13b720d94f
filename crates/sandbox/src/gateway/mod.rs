//! What a hosted provider puts in front of its nodes: it counts calls, limits them and refuses some.
//!
//! A [`Gateway`] does no I/O of its own. It stands in front of any [`Upstream`]: each endpoint of the sandbox has one,
//! and the test kit puts one in front of a real node. A request meets the batch limit first, then the rate limit, and
//! then the rules for single calls.

mod policy;
mod rate;
mod screen;
mod usage;

use std::sync::Arc;
use std::time::Duration;

use alloy_eips::BlockId;
use parking_lot::Mutex;
pub use policy::{BatchLimit, OPTIONAL_METHODS, Policy, Profile};
use rate::Limiter;
pub use rate::{OverLimit, RateLimit, Refill};
use screen::{Refusal, screen};
use serde::Deserialize;
use serde_json::Value;
use serde_json::value::RawValue;
pub use usage::Usage;

use crate::reply::envelope;
use crate::rpc::SEND;
use crate::{Error, Reply};

/// The node behind a gateway.
pub trait Upstream: Sync {
    fn forward(&self, body: &[u8]) -> impl Future<Output = Reply> + Send;

    /// The height of a block, for the rules on old state and on ranges of logs.
    fn block_number(&self, block: BlockId) -> impl Future<Output = Option<u64>> + Send;
}

/// Its clones share one policy and one bill.
#[derive(Clone, Default)]
pub struct Gateway {
    state: Arc<Mutex<State>>,
}

#[derive(Default)]
struct State {
    policy: Policy,
    limiter: Option<Limiter>,
    usage: Usage,
}

#[derive(Default, Deserialize)]
#[serde(default)]
struct Call<'a> {
    id: Value,
    method: String,
    params: Value,
    /// The call as it came, so that Bitcoin's amounts keep their digits.
    #[serde(skip)]
    text: &'a str,
}

impl Gateway {
    pub fn new(policy: Policy) -> Self {
        let gateway = Self::default();
        gateway.set_policy(policy);
        gateway
    }

    /// Takes effect with the next request, which finds a full allowance.
    pub fn set_policy(&self, policy: Policy) {
        let mut state = self.state.lock();
        state.limiter = policy.rate_limit.map(Limiter::new);
        state.policy = policy;
    }

    pub fn usage(&self) -> Usage {
        self.state.lock().usage.clone()
    }

    /// Gives the usage so far, and starts again from zero.
    pub fn take_usage(&self) -> Usage {
        std::mem::take(&mut self.state.lock().usage)
    }

    /// Answers the body of one HTTP request.
    pub async fn answer(&self, body: &[u8], upstream: &impl Upstream) -> Reply {
        // What holds no call is the node's to refuse.
        let Some((calls, is_batch)) = split(body) else { return upstream.forward(body).await };
        let policy = self.state.lock().policy.clone();
        let within_rate = match self.admit(&calls, is_batch, &policy) {
            Ok(within_rate) => within_rate,
            Err(reply) => {
                for call in &calls {
                    self.count(call, false);
                }
                return reply;
            }
        };

        let mut passed = Vec::new();
        let mut refusals = Vec::new();
        for (index, call) in calls.iter().enumerate() {
            let refusal =
                if index < within_rate { screen(call, &policy, upstream).await } else { Some(Refusal::throttled()) };
            self.count(call, refusal.is_none());
            let Some(Refusal { status, error }) = refusal else {
                passed.push(call);
                continue;
            };
            let body = envelope(&call.id, Err(error)).to_string();
            if !is_batch {
                return refuse(status, body, &policy);
            }
            refusals.push(body);
        }

        let has_slow_sends = !policy.send_time.is_zero() && passed.iter().any(|call| call.method == SEND);
        if has_slow_sends && !is_batch {
            tokio::time::sleep(policy.send_time).await;
        }
        if !is_batch || (refusals.is_empty() && !has_slow_sends) {
            return upstream.forward(body).await;
        }
        let send_time = if has_slow_sends { policy.send_time } else { Duration::ZERO };
        match serve_batch(&passed, send_time, upstream).await {
            Ok(replies) => Reply::ok(format!("[{}]", [replies, refusals].concat().join(","))),
            Err(reply) => reply,
        }
    }

    /// How many of a request's calls are within the rate, or the reply that refuses all of it.
    fn admit(&self, calls: &[Call], is_batch: bool, policy: &Policy) -> Result<usize, Reply> {
        let batch_limit = policy.batch_limit.filter(|_| is_batch);
        if let Some(reply) = batch_limit.and_then(|limit| limit.refusal(calls.len(), &calls[0].id)) {
            return Err(reply);
        }
        let within_rate = self.state.lock().limiter.as_mut().map_or(calls.len(), |limiter| limiter.take(calls.len()));
        if within_rate == 0 && policy.rate_limit.is_some_and(|limit| limit.over_limit == OverLimit::WholeRequest) {
            let body = envelope(&Value::Null, Err(Error::new(-32005, "Too Many Requests")));
            return Err(refuse(429, body.to_string(), policy));
        }
        Ok(within_rate)
    }

    fn count(&self, call: &Call, is_served: bool) {
        self.state.lock().usage.count(&call.method, is_served);
    }
}

fn refuse(status: u16, body: String, policy: &Policy) -> Reply {
    let retry_after_secs = policy.rate_limit.filter(|_| status == 429).and_then(|limit| limit.retry_after_secs);
    Reply::Http { status, retry_after_secs, body }
}

/// The node's reply to each call, or else what it said in place of an array.
async fn serve_batch(calls: &[&Call<'_>], send_time: Duration, upstream: &impl Upstream) -> Result<Vec<String>, Reply> {
    let at_once = if send_time.is_zero() { calls.len().max(1) } else { 1 };
    let mut replies = Vec::new();
    for part in calls.chunks(at_once) {
        if !send_time.is_zero() && part[0].method == SEND {
            tokio::time::sleep(send_time).await;
        }
        let texts: Vec<&str> = part.iter().map(|call| call.text).collect();
        let reply = upstream.forward(format!("[{}]", texts.join(",")).as_bytes()).await;
        let Reply::Http { status: 200, body, .. } = &reply else { return Err(reply) };
        let Ok(items) = serde_json::from_str::<Vec<&RawValue>>(body) else { return Err(reply) };
        replies.extend(items.iter().map(ToString::to_string));
    }
    Ok(replies)
}

/// The calls of a request, of which there is at least one, and whether they came as a batch.
fn split(body: &[u8]) -> Option<(Vec<Call<'_>>, bool)> {
    let (items, is_batch) = match serde_json::from_slice::<Vec<&RawValue>>(body) {
        Ok(items) => (items, true),
        Err(_) => (vec![serde_json::from_slice::<&RawValue>(body).ok()?], false),
    };
    let calls: Vec<Call> = items
        .into_iter()
        .map(|item| Call { text: item.get(), ..serde_json::from_str(item.get()).unwrap_or_default() })
        .collect();
    (!calls.is_empty()).then_some((calls, is_batch))
}
