//! Makes the one retry that a failed execution may have.

use std::sync::Arc;

use sendonce_client::wire::Execution;
use sendonce_core::policy::Scope;
use sendonce_core::{Decider, Decision, ExecutionId, Intent, Status, WireStatus};

use super::admit::{Admission, Proposal};
use super::deadlines::Deadlines;
use super::{Caller, Service, rivals};
use crate::clock::now;
use crate::refusal::Refusal;

impl Service {
    pub(super) async fn retry(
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
        let original = match status.intent.retry_of {
            Some(id) => self.visible_record(caller, id).await?,
            None => None,
        };
        let already_decided = original.and_then(|record| Some(Box::new(rivals::made(&record, Decision::Retry)?.1)));
        Ok(Execution { idempotent_replay: Some(true), already_decided, ..*self.write_reply(&status) })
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
            metadata: intent.metadata.clone(),
            after: dependency.as_ref().map(|status| status.intent.id),
            deferred: dependency.is_some_and(|status| status.wire != WireStatus::Completed),
            retry: Some((original, by)),
            outdated: None,
            deadlines,
        })
    }

    /// A retry from format 1 does not name its work, so its originals are read.
    pub(super) async fn work_key(&self, caller: &Caller, intent: &Arc<Intent>) -> Result<Option<String>, Refusal> {
        let mut intent = intent.clone();
        while let (None, Some(original)) = (intent.work_key(), intent.retry_of) {
            intent = self.status_of_accepted(caller, original).await?.intent;
        }
        Ok(intent.work_key().map(Into::into))
    }
}
