//! Reads that gather what an operator wants to see at once.

use sendonce_client::wire::{Execution, ExecutionList, KeyInfo, ListQuery, MAX_LIST_LIMIT, Resolution};
use sendonce_core::decision::Needed;
use sendonce_core::policy::Scope;
use sendonce_core::rules::{HOUR, MINUTE};
use sendonce_core::{Decision, Millis, State, Status};
use sendonce_journal::{Activity, Record};
use tokio::time::timeout;

use super::balances::NODE_WITHIN;
use super::look_up::execution_id;
use super::{Caller, Service};
use crate::clock::now;
use crate::refusal::Refusal;

/// All that is known of one execution, from one snapshot.
pub struct ExecutionDetails {
    pub execution: Execution,
    pub status: Status,
    pub record: Record,
    /// The name of the key that asked for it.
    pub asked_by: String,
    /// The decisions that both its state and the caller's scope allow now.
    pub choices: Vec<Choice>,
    /// Why it cannot be resolved as not executed, if that is so.
    pub only_executed: Option<&'static str>,
    /// Why it cannot be resolved either way, though it is uncertain.
    pub unresolvable: Option<&'static str>,
    /// For work that can be bumped.
    pub fees: Option<FeeAdvice>,
    /// The payments that share its transaction, itself included, if a cancel can still take them.
    pub sent_with: ExecutionList,
}

/// Prices of one unit.
pub struct FeeAdvice {
    pub cap: u64,
    /// None if no provider answers.
    pub market: Option<u64>,
    pub suggested_cap: u64,
}

pub type Choice = (Decision, Option<Resolution>);

impl Service {
    pub(crate) async fn details(&self, caller: &Caller, id: &str) -> Result<ExecutionDetails, Refusal> {
        let record = self.record(caller, execution_id(id)?).await?;
        let status = record.status(now());
        let ledger = record.ledger();
        self.request_refresh(&status);
        let asker = &record.intent.permission.credential;
        let permitted = |decision: &Decision| caller.scope.may_decide(*decision, *asker == caller.id);
        let mut choices = Vec::new();
        let mut only_executed = None;
        for decision in status.allowed.iter().copied().filter(permitted) {
            if decision != Decision::Resolve {
                choices.push((decision, None));
                continue;
            }
            choices.push((decision, Some(Resolution::Executed)));
            match ledger.execution(record.intent.id).map(|execution| ledger.may_resolve(execution, false)) {
                Some(Ok(Needed::Yes)) => choices.push((decision, Some(Resolution::NotExecuted))),
                ruling => only_executed = ruling.and_then(Result::err),
            }
        }
        let uncertain = ledger.execution(record.intent.id).filter(|_| status.state == State::Uncertain);
        let unresolvable = uncertain.and_then(|execution| ledger.may_resolve(execution, true).err());
        let asked_by = self.keyring.name_of(asker);
        let may = |decision| choices.iter().any(|(offered, _)| *offered == decision);
        let fees = if may(Decision::Bump) { self.fee_advice(&status).await } else { None };
        let mut sent_with = ExecutionList::default();
        if status.shared_with > 0 && may(Decision::Cancel) {
            let query = ListQuery { sent_with: Some(id.into()), limit: Some(MAX_LIST_LIMIT), ..ListQuery::default() };
            sent_with = self.list(caller, query).await?;
        }
        Ok(ExecutionDetails {
            fees,
            sent_with,
            execution: self.tell(caller, &status).await?,
            status,
            record,
            asked_by,
            choices,
            only_executed,
            unresolvable,
        })
    }

    async fn fee_advice(&self, status: &Status) -> Option<FeeAdvice> {
        let lane = self.catalog.lane(&status.intent.lane)?;
        let cap = lane.rules.fee_cap.max(status.raised_cap.unwrap_or(0));
        let market = timeout(NODE_WITHIN, lane.chain.market()).await.ok().and_then(Result::ok);
        let market =
            market.map(|market| if market.one_price { market.base } else { market.base.saturating_add(market.tip) });
        // The market can double within a few blocks.
        Some(FeeAdvice { cap, market, suggested_cap: cap.max(market.unwrap_or(0)).saturating_mul(2) })
    }

    /// The last `count` buckets, oldest first, empty ones included. The journal counts by the minute and the hour, so
    /// the first bucket begins up to one of those early, and the last is that much longer.
    pub(crate) async fn activity(&self, caller: &Caller, bucket: Millis, count: u64) -> Result<Vec<Activity>, Refusal> {
        let grain = if bucket.is_multiple_of(HOUR) { HOUR } else { MINUTE };
        let since = now().saturating_sub(bucket * count) / grain * grain;
        let counted = self.journal.activity(&caller.org, since, grain).await?;
        let sum = |index: u64| {
            let parts =
                || counted.iter().filter(|part| (part.start.saturating_sub(since) / bucket).min(count - 1) == index);
            let confirmed: u64 = parts().map(|part| part.confirmed).sum();
            let waited: u64 =
                parts().map(|part| part.mean_confirm_ms.unwrap_or(0).saturating_mul(part.confirmed)).sum();
            let accepted = parts().map(|part| part.accepted).sum();
            Activity {
                start: since + index * bucket,
                accepted,
                confirmed,
                mean_confirm_ms: waited.checked_div(confirmed),
            }
        };
        Ok((0..count).map(sum).collect())
    }

    /// The keys that an admin manages. Anyone else sees their own.
    pub(crate) async fn visible_keys(&self, caller: &Caller) -> Result<Vec<KeyInfo>, Refusal> {
        match caller.scope {
            Scope::Admin => Ok(self.keys(caller).await?.keys),
            _ => Ok(vec![self.limits(caller).await?]),
        }
    }
}
