//! A batch's one approval, or its rejection.

use std::collections::BTreeMap;
use std::sync::Arc;

use sendonce_client::wire::{BatchDecision, BatchProgress, BatchQuery};
use sendonce_core::admission::SheetCandidate;
use sendonce_core::decision::{Command, Order};
use sendonce_core::intent::digest;
use sendonce_core::revision::DECIDED_SINCE;
use sendonce_core::tally::LimitRule;
use sendonce_core::{Decision, ExecutionId, Intent, LaneId};
use tokio::time::timeout;

use super::accept::{Mode, over_limit};
use crate::catalog::LaneSetup;
use crate::refusal::{Refusal, RefusalKind};
use crate::service::approvals::FUNDS_WITHIN;
use crate::service::decide::refuse_own_work;
use crate::service::explain::Refused;
use crate::service::{Caller, Service, rivals};

/// The first row's id, which a repeat of the decision is known by, and a digest of them all.
pub(super) fn name_awaiting(intents: &[Arc<Intent>]) -> Option<String> {
    let mut ids: Vec<&[u8]> = intents.iter().map(|intent| intent.id.as_bytes().as_slice()).collect();
    ids.sort_unstable();
    Some(format!("{}.{:x}", intents.iter().map(|intent| intent.id).min()?, digest(&ids)))
}

impl Service {
    /// Decides on exactly the rows that the caller was shown.
    pub async fn decide_on_batch(
        &self,
        caller: &Caller,
        decision: Decision,
        request: &BatchDecision,
    ) -> Result<BatchProgress, Refusal> {
        let query = BatchQuery { batch: request.batch.clone(), chain: request.chain.clone() };
        let rows = self.held_rows(caller, &query.batch, self.chain_of_batch(caller, &query).await?).await?;
        let awaiting: Vec<_> = rows.into_iter().filter(|row| row.shown.awaits_approval).map(|row| row.intent).collect();
        awaiting.iter().try_for_each(|intent| refuse_own_work(caller, intent, decision))?;
        caller.require(caller.scope.may_decide(decision, false), &format!("{decision} a batch"))?;
        match name_awaiting(&awaiting) {
            Some(name) if name == request.seen => {
                self.order_for_rows(caller, decision, &request.note, awaiting).await?
            }
            None if self.is_repeat(caller, decision, &request.seen).await? => {}
            _ => return Err(has_changed()),
        }
        self.batch_progress(caller, &query).await
    }

    async fn is_repeat(&self, caller: &Caller, decision: Decision, seen: &str) -> Result<bool, Refusal> {
        let first = seen.split_once('.').and_then(|(id, _)| id.parse::<ExecutionId>().ok());
        let Some(first) = first else { return Ok(false) };
        let record = self.visible_record(caller, first).await?;
        let made = record.and_then(|record| rivals::made(&record, decision).map(|(maker, _)| maker.credential.clone()));
        Ok(made.is_some_and(|maker| maker == caller.id))
    }

    async fn order_for_rows(
        &self,
        caller: &Caller,
        decision: Decision,
        note: &str,
        intents: Vec<Arc<Intent>>,
    ) -> Result<(), Refusal> {
        let by = caller.deciding(note)?;
        let mut by_lane: BTreeMap<LaneId, Vec<Arc<Intent>>> = BTreeMap::new();
        for intent in intents {
            by_lane.entry(intent.lane.clone()).or_default().push(intent);
        }
        for (lane, intents) in by_lane.iter().filter(|_| decision == Decision::Approve) {
            self.check_funds(self.configured(lane, decision)?, intents).await?;
        }
        for (lane, intents) in by_lane {
            let ids = intents.iter().map(|intent| intent.id).collect();
            let order = if decision == Decision::Approve { Order::ApproveAll(ids) } else { Order::RejectAll(ids) };
            let answer = self.command(&lane, Command { order, by: by.clone(), seen: None }).await?;
            answer.map_err(
                |why| if why == DECIDED_SINCE { has_changed() } else { Refusal::not_allowed(decision, &why) },
            )?;
        }
        Ok(())
    }

    /// Approved rows count against the balance, so rows that the wallet cannot cover would keep all new work out.
    async fn check_funds(&self, lane: &LaneSetup, intents: &[Arc<Intent>]) -> Result<(), Refusal> {
        let mut approved = SheetCandidate::default();
        for intent in intents {
            approved.push(Intent { needs_approval: false, ..Intent::clone(intent) });
        }
        match timeout(FUNDS_WITHIN, self.with_retries(lane, || self.fit(lane, &approved, Mode::Preview))).await {
            Ok(Err(Refused::OverLimit(over)))
                if matches!(over.limit.rule, LimitRule::Balance { .. })
                    && let Some(fault) = over_limit(&over, lane, &approved) =>
            {
                Err(Refusal::not_allowed(Decision::Approve, &fault.message))
            }
            _ => Ok(()),
        }
    }
}

fn has_changed() -> Refusal {
    let error =
        "The rows that await approval are not those that you were shown. Nothing was decided: read the batch again";
    Refusal::new(RefusalKind::Conflict, "batch_has_changed", error)
}
