//! Operators' decisions on executions.

use std::sync::Arc;
use std::sync::atomic::Ordering;
use std::time::Duration;

use sendonce_client::wire::{DecisionRequest, Execution, Literal, Resolution};
use sendonce_core::decision::{CONTRADICTED, Command, Needed, Order};
use sendonce_core::policy::Scope;
use sendonce_core::{Decider, Decimal, Decision, ExecutionId, Intent, LaneId, Status, WireStatus};
use sendonce_journal::Record;
use tokio::time::{Instant, sleep};

use super::admit::{Admission, Proposal};
use super::deadlines::{Arrival, Deadlines};
use super::look_up::execution_id;
use super::{Caller, STRANDED_NEXT_STEP, Service};
use crate::catalog::LaneSetup;
use crate::clock::now;
use crate::refusal::{Refusal, RefusalKind};

/// Longer than a lane takes to move to another instance.
const ANSWER_WITHIN: Duration = Duration::from_secs(20);

fn ruling(record: &Record, decision: Decision, executed: bool) -> Result<Needed, Refusal> {
    let ledger = record.ledger();
    let execution = ledger.execution(record.intent.id).ok_or_else(|| Refusal::not_found("Execution"))?;
    ledger.ruling(execution, decision, executed).map_err(|why| Refusal::not_allowed(decision, why))
}

fn refused_by_lane(decision: Decision, why: &str) -> Refusal {
    match why.strip_prefix(CONTRADICTED) {
        Some(evidence) => {
            let error = format!("The evidence says otherwise: {evidence}. If you are sure, confirm the decision");
            Refusal::new(RefusalKind::Conflict, "evidence_contradicts", error).at("confirm")
        }
        None => Refusal::not_allowed(decision, why),
    }
}

impl Service {
    /// Answers with the execution as it then stands. For `retry` that is the new one, which is waited for.
    pub async fn decide(
        &self,
        caller: &Caller,
        id: &str,
        decision: Decision,
        request: &DecisionRequest,
        arrival: Arrival,
    ) -> Result<Execution, Refusal> {
        let id = execution_id(id)?;
        let record = self.record(caller, id).await?;
        let own_work = record.intent.permission.credential == caller.id;
        if own_work && matches!(decision, Decision::Approve | Decision::Reject) {
            let error = format!("Refused by rule own_work: no key may {decision} the work that it asked for");
            return Err(Refusal::forbidden("own_work", error));
        }
        caller.require(caller.scope.may_decide(decision, own_work), &format!("{decision} this execution"))?;
        let by = caller.deciding(&request.note)?;
        let executed = match (decision, request.outcome) {
            (Decision::Resolve, None) => return Err(Refusal::invalid("outcome", "must be executed or not_executed")),
            (Decision::Resolve, outcome) => outcome == Some(Resolution::Executed),
            (_, None) => false,
            (_, Some(_)) => return Err(Refusal::invalid("outcome", "is only for resolve")),
        };
        let bump = self.bump_order(&record.intent, decision, request)?;
        let needed = ruling(&record, decision, executed)? == Needed::Yes;
        let order = match decision {
            Decision::Retry => {
                return self.retry(caller, record.status(now()), by, arrival.deadlines(&caller.policy)).await;
            }
            Decision::Close if needed && let Some(why) = self.objection_to_closing(&record.intent).await? => {
                return Err(Refusal::not_allowed(decision, why));
            }
            Decision::Close if needed => {
                self.journal
                    .close_execution(id, by, now())
                    .await?
                    .map_err(|_| Refusal::not_allowed(decision, "it has been retried"))?;
                return self.current(caller, id).await;
            }
            Decision::Close => None,
            Decision::Cancel if caller.scope.may_operate() => Some(Order::Cancel(id)),
            Decision::Cancel => Some(Order::Withdraw(id)),
            Decision::Bump => Some(bump),
            Decision::Approve => Some(Order::Approve(id)),
            Decision::Reject => Some(Order::Reject(id)),
            Decision::Resume => Some(Order::Resume(id)),
            Decision::Resolve if request.confirm => Some(Order::ResolveAnyway(id, executed)),
            Decision::Resolve => Some(Order::Resolve(id, executed)),
        };
        if let Some(order) = order.filter(|_| needed)
            && let Err(why) = self.command(&record.intent.lane, Command { order, by }).await?
            // The same decision by someone else may have got there first.
            && ruling(&self.record(caller, id).await?, decision, executed)? == Needed::Yes
        {
            return Err(refused_by_lane(decision, &why));
        }
        self.current(caller, id).await
    }

    async fn current(&self, caller: &Caller, id: ExecutionId) -> Result<Execution, Refusal> {
        self.tell(caller, &self.record(caller, id).await?.status(now())).await
    }

    /// Reads the request's prices, which are refused with any other decision.
    fn bump_order(&self, intent: &Intent, decision: Decision, request: &DecisionRequest) -> Result<Order, Refusal> {
        let price = |field: &str, text: &Option<Literal>| -> Result<Option<u64>, Refusal> {
            let Some(text) = text else { return Ok(None) };
            if decision != Decision::Bump {
                return Err(Refusal::invalid(field, "is only for bump"));
            }
            let decimals = self.configured(&intent.lane, decision)?.chain.info().price_decimals;
            let units = Decimal::parse(text.as_str()).and_then(|price| price.to_units(decimals));
            let units = units.map_err(|error| Refusal::invalid(field, error))?;
            units.try_into().map(Some).map_err(|_| Refusal::invalid(field, "is too large"))
        };
        let cap = price("maxFee", &request.max_fee)?;
        let Some(rate) = price("feeRate", &request.fee_rate)? else { return Ok(Order::Bump(intent.id, cap)) };
        let lane = self.configured(&intent.lane, decision)?;
        let info = lane.chain.info();
        if !info.takes_fee_rate {
            return Err(Refusal::invalid("feeRate", "is for Bitcoin only: on this chain, name a cap as maxFee"));
        }
        Ok(Order::BumpTo(intent.id, cap, info.check_price("feeRate", rate, cap.unwrap_or(lane.rules.bumped_cap()))?))
    }

    fn configured(&self, lane: &LaneId, decision: Decision) -> Result<&LaneSetup, Refusal> {
        let lane = self.catalog.lane(lane).map(AsRef::as_ref);
        lane.ok_or_else(|| Refusal::not_allowed(decision, "its wallet is not in this server's configuration"))
    }

    async fn retry(
        &self,
        caller: &Caller,
        original: Status,
        by: Decider,
        deadlines: Deadlines,
    ) -> Result<Execution, Refusal> {
        if let Some(id) = original.retried_as {
            return self.replay_retry(caller, id, deadlines).await;
        }
        let original_id = original.intent.id;
        let admission = async { self.admit(self.propose_retry(caller, original, by, deadlines).await?).await }.await;
        let refusal = match admission {
            Ok(Admission::New(status, waiter)) => {
                return Ok(*self.write_reply(&*self.outcome(*status, waiter, deadlines.outcome).await));
            }
            Ok(Admission::Taken(id)) => return self.replay_retry(caller, id, deadlines).await,
            Ok(Admission::ConditionNotMet(reading)) => Refusal::not_allowed(Decision::Retry, &reading.to_string()),
            Err(refusal) => refusal,
        };
        // A retry that was made meanwhile may be the very reason for the refusal, which would then be false.
        match self.record(caller, original_id).await?.status(now()).retried_as {
            Some(id) => self.replay_retry(caller, id, deadlines).await,
            None => Err(refusal),
        }
    }

    /// A failure's retry may have been paid and lost with the journal. This links a retry to it, which is given that
    /// payment and sends nothing. Says whether there was one.
    pub(super) async fn restore_lost_retry(
        &self,
        caller: &Caller,
        status: &Status,
        deadlines: Deadlines,
    ) -> Result<bool, Refusal> {
        let is_last_word = status.wire == WireStatus::Failed && status.allowed.contains(&Decision::Retry);
        if !is_last_word || !self.has_lost_payment(&status.intent).await? {
            return Ok(false);
        }
        let by = caller.deciding("the chain shows a retry that the journal has lost")?;
        let proposal = Box::pin(self.propose_retry(caller, status.clone(), by, deadlines)).await?;
        // If the payment has gone elsewhere meanwhile, nothing may be sent in its place.
        let outdated =
            Some(Refusal::unavailable("wallet_starting", "Its outcome is being read. Try again under the same key"));
        Box::pin(self.admit(Proposal { outdated, ..proposal })).await?;
        Ok(true)
    }

    /// Answers with the retry that an earlier request made.
    async fn replay_retry(&self, caller: &Caller, id: ExecutionId, deadlines: Deadlines) -> Result<Execution, Refusal> {
        let waiter = self.waiters.watch(id);
        let status = self.outcome(self.status_of_accepted(caller, id).await?, waiter, deadlines.outcome).await;
        Ok(Execution { idempotent_replay: Some(true), ..*self.write_reply(&status) })
    }

    async fn propose_retry(
        &self,
        caller: &Caller,
        original: Status,
        by: Decider,
        deadlines: Deadlines,
    ) -> Result<Proposal<'_>, Refusal> {
        let intent = original.intent.clone();
        let lane = self.configured(&intent.lane, Decision::Retry)?;
        if lane.org != caller.org {
            return Err(Refusal::not_allowed(Decision::Retry, "its wallet now belongs to another organisation"));
        }
        // An operator makes no payments of their own, so a retry counts against whoever asked for the work.
        self.keyring.refresh(&self.journal).await?;
        let asker = self.keyring.by_id(&intent.permission.credential).filter(|asker| asker.is_valid(now()));
        let credential = asker.or_else(|| (caller.scope == Scope::Admin).then(|| caller.clone())).ok_or_else(|| {
            Refusal::forbidden("credential", "Refused by rule credential: the key that asked for this work no longer holds, so only an admin may retry it")
        })?;
        let dependency = match intent.after {
            Some(id) => self.latest(caller, id).await?,
            None => None,
        };
        if dependency.as_ref().is_some_and(|status| status.wire == WireStatus::Failed) {
            return Err(Refusal::not_allowed(
                Decision::Retry,
                "the execution that it comes after has failed; retry that first",
            ));
        }
        Ok(Proposal {
            lane,
            credential,
            key: None,
            original_key: self.work_key(caller, &intent).await?,
            fingerprint: intent.fingerprint,
            action: intent.action.clone(),
            expires_at: None,
            reference: intent.reference.clone(),
            after: dependency.as_ref().map(|status| status.intent.id),
            deferred: dependency.is_some_and(|status| status.wire != WireStatus::Completed),
            retry: Some((original, by)),
            outdated: None,
            deadlines,
        })
    }

    /// A retry from format 1 does not name its work, so its originals are read.
    async fn work_key(&self, caller: &Caller, intent: &Arc<Intent>) -> Result<Option<String>, Refusal> {
        let mut intent = intent.clone();
        while let (None, Some(original)) = (intent.work_key(), intent.retry_of) {
            intent = self.record(caller, original).await?.intent;
        }
        Ok(intent.work_key().map(Into::into))
    }

    /// Hands a command to the lane, on whichever instance it runs, and waits for its answer.
    pub(super) async fn command(&self, lane: &LaneId, command: Command) -> Result<Result<(), String>, Refusal> {
        if self.is_stranded(lane) {
            return Ok(Err(format!("no instance has its wallet any more. {STRANDED_NEXT_STEP}")));
        }
        let number = self.journal.submit(lane, &command).await?;
        let deadline = Instant::now() + ANSWER_WITHIN;
        let mut pause = Duration::from_millis(2);
        while Instant::now() < deadline && !self.stopping.is_cancelled() {
            sleep(pause).await;
            if let Some(answer) = self.journal.answer(number).await? {
                return Ok(answer);
            }
            pause = (pause * 2).min(Duration::from_millis(200));
        }
        self.journal.withdraw(number).await?;
        Err(Refusal::unavailable(
            "wallet_not_running",
            "No instance answered for this wallet. The decision is safe to repeat",
        ))
    }

    /// Asks a lane to read its chain. Reaching a lane on another instance costs a commit, so that needs `may_commit`.
    pub(super) async fn refresh_anywhere(&self, lane: &LaneSetup, may_commit: bool) {
        if lane.bells.runs_here.load(Ordering::Relaxed) {
            lane.bells.refresh.notify_one();
        } else if may_commit {
            drop(self.journal.submit(&lane.id, &Command { order: Order::Refresh, by: Decider::default() }).await);
        }
    }
}
