//! A client with one payment to make. It repeats its key, cancels and retries, and never uses a second key.

use std::time::Duration;

use axum::http::Request;
use futures_util::future::join;
use parking_lot::Mutex;
use sendonce_client::wire::Execution;
use sendonce_sandbox::TOKEN;
use sendonce_server::clock;
use serde_json::json;
use tokio::time::{Instant, sleep};

use crate::api::{self, Failure};
use crate::chain::CHAIN_ID;
use crate::judge::{is_final, is_uncertain};
use crate::operator;
use crate::plan::{Work, wallet_name};
use crate::world::World;

/// An execution that the operator could not settle in this long, with no fault at work, is left uncertain.
const LEFT_UNCERTAIN_AFTER: Duration = Duration::from_secs(90);

struct Client<'a> {
    world: &'a World,
    work: Work,
    /// The execution that the key is bound to, then each retry of it.
    lineage: Mutex<Vec<String>>,
}

/// Ends once the key, repeated after the last fault, leads to a final outcome or stays uncertain.
pub async fn run(world: &World, work: Work) {
    sleep(work.starts).await;
    let client = Client { world, work, lineage: Mutex::default() };
    let duplicate = async {
        if world.dice.percent(30) {
            world.dice.sleep(0..=50).await;
            drop(client.ask().await);
        }
    };
    join(client.follow(), join(duplicate, client.cancel())).await;
    world.judge.finished(&work);
}

impl Client<'_> {
    async fn follow(&self) {
        let Self { world, work, .. } = self;
        let mut retries = work.retries;
        let mut asked_in_calm = false;
        let mut uncertain_since = None;
        loop {
            let is_calm = world.calm.is_cancelled();
            if (is_calm && !asked_in_calm) || world.dice.percent(15) {
                self.lineage.lock().clear();
            }
            asked_in_calm = is_calm;
            let asked_at = Instant::now();
            let Some(execution) = self.newest().await else {
                world.dice.sleep(500..=3_000).await;
                continue;
            };
            world.judge.saw(work, &execution);
            let id = &execution.execution_id;
            let wants_retry = execution.status != "completed" && self.lineage.lock().len() <= retries;
            // An impatient client asks before it is allowed to, and counts on the server to refuse.
            if wants_retry && (execution.status == "failed" || world.dice.percent(10)) {
                if let Some(failure) = api::decide(world, &world.key_of(work), id, "retry", &json!({})).await {
                    operator::attend_refusal(world, work, &failure).await;
                }
            } else if is_final(&execution) {
                world.judge.accepted_outcome(work, &execution);
                retries = 0;
                if is_calm {
                    return;
                }
                world.calm.run_until_cancelled(world.dice.sleep(2_000..=40_000)).await;
                self.lineage.lock().clear();
                continue;
            }
            operator::attend(world, work, &execution).await;
            let may_stay_uncertain = is_calm && is_uncertain(&execution) && !world.plan.is_unattended;
            uncertain_since = may_stay_uncertain.then(|| uncertain_since.unwrap_or(asked_at));
            if uncertain_since.is_some_and(|since: Instant| since.elapsed() > LEFT_UNCERTAIN_AFTER) {
                world.judge.left_uncertain(&execution);
                return;
            }
            world.dice.sleep(2_000..=7_000).await;
        }
    }

    /// The status of the last retry, or of the original if there is none.
    async fn newest(&self) -> Option<Execution> {
        loop {
            let known = self.lineage.lock().last().cloned();
            let reply = match known {
                Some(id) => api::status(self.world, &id).await,
                None => self.ask().await,
            };
            match reply {
                Ok(Execution { retried_as: Some(retry), .. }) => self.lineage.lock().push(retry),
                Ok(execution) => return Some(execution),
                Err(failure) => {
                    self.world.judge.saw_failure(&self.work, &failure);
                    self.lineage.lock().clear();
                    operator::attend_refusal(self.world, &self.work, &failure).await;
                    return None;
                }
            }
        }
    }

    async fn ask(&self) -> Result<Execution, Failure> {
        let Self { world, work, .. } = self;
        let asked_at = clock::now();
        let execution = request_payment(world, work, world.dice.one_of([0, 0, 25])).await?;
        world.judge.key_answered(work, &execution, asked_at);
        let mut lineage = self.lineage.lock();
        if lineage.is_empty() {
            lineage.push(execution.execution_id.clone());
        }
        Ok(execution)
    }

    async fn cancel(&self) {
        let Some(delay) = self.work.cancels_after else { return };
        sleep(delay).await;
        let known = self.lineage.lock().last().cloned();
        let id = match known {
            Some(id) => Ok(id),
            None => self.ask().await.map(|execution| execution.execution_id),
        };
        if let Ok(id) = id {
            api::decide(self.world, &self.world.key_of(&self.work), &id, "cancel", &json!({})).await;
        }
    }
}

pub async fn request_payment(world: &World, work: &Work, wait_seconds: u64) -> Result<Execution, Failure> {
    let request = api::signed_in(Request::post("/api/execute/transfer"), &world.key_of(work))
        .header("idempotency-key", work.key())
        .header("prefer", format!("wait={wait_seconds}"));
    let wallet = wallet_name(work.wallet);
    let mut body = json!({"chainId": CHAIN_ID, "wallet": wallet, "recipientAddress": work.payee(), "amount": "1"});
    if work.in_token {
        body["tokenAddress"] = json!(TOKEN);
    }
    if let Some(lifetime) = work.expires_after {
        body["expiresAt"] = clock::show(clock::now() + lifetime.as_millis() as u64).into();
    }
    api::post(world, request, &body).await
}
