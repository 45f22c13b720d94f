//! Operators' decisions on executions.

use sendonce_client::wire::{DecisionRequest, Execution, Literal, Resolution};
use sendonce_core::decision::{CONTRADICTED, Command, Needed, Order};
use sendonce_core::revision::DECIDED_SINCE;
use sendonce_core::{Decider, Decimal, Decision, Intent, LaneId};
use sendonce_journal::Record;

use super::deadlines::Arrival;
use super::look_up::execution_id;
use super::{Caller, Service, rivals};
use crate::catalog::LaneSetup;
use crate::clock::now;
use crate::refusal::{Refusal, RefusalKind};

fn ruling(record: &Record, decision: Decision, executed: bool) -> Result<Needed, Refusal> {
    let ledger = record.ledger();
    let execution = ledger.execution(record.intent.id).ok_or_else(|| Refusal::not_found("Execution"))?;
    ledger.ruling(execution, decision, executed).map_err(|why| not_allowed(record, decision, why))
}

/// Another operator's decision is often the cause, so the last one is named.
fn not_allowed(record: &Record, decision: Decision, why: &str) -> Refusal {
    let last = rivals::last_decision(record).map(|last| format!(". The last decision: {last}"));
    Refusal::not_allowed(decision, &format!("{why}{}", last.unwrap_or_default()))
}

fn refused_by_lane(record: &Record, decision: Decision, why: &str) -> Refusal {
    match why.strip_prefix(CONTRADICTED) {
        _ if why == DECIDED_SINCE => rivals::execution_has_changed(record),
        Some(evidence) => {
            let error = format!("The evidence says otherwise: {evidence}. If you are sure, confirm the decision");
            Refusal::new(RefusalKind::Conflict, "evidence_contradicts", error).at("confirm")
        }
        None => Refusal::not_allowed(decision, why),
    }
}

pub(super) fn refuse_own_work(caller: &Caller, intent: &Intent, decision: Decision) -> Result<(), Refusal> {
    if intent.permission.credential == caller.id && matches!(decision, Decision::Approve | Decision::Reject) {
        let error = format!("Refused by rule own_work: no key may {decision} the work that it asked for");
        return Err(Refusal::forbidden("own_work", error));
    }
    Ok(())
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
        refuse_own_work(caller, &record.intent, decision)?;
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
                if self.journal.close_execution(id, by.clone(), now()).await?.is_err() {
                    return Err(not_allowed(&self.record(caller, id).await?, decision, "it has been retried"));
                }
                None
            }
            Decision::Close => None,
            Decision::Cancel if caller.scope.may_operate() => Some(Order::Cancel(id)),
            Decision::Cancel => Some(Order::Withdraw(id)),
            Decision::Bump => Some(bump),
            Decision::Approve
                if needed
                    && let Some(shortage) = Box::pin(self.lack_of_funds(caller, &record.intent, arrival)).await =>
            {
                return Err(shortage);
            }
            Decision::Approve => Some(Order::Approve(id)),
            Decision::Reject => Some(Order::Reject(id)),
            Decision::Resume => Some(Order::Resume(id)),
            Decision::Resolve if request.confirm => Some(Order::ResolveAnyway(id, executed)),
            Decision::Resolve => Some(Order::Resolve(id, executed)),
        };
        let answer = match order.filter(|_| needed) {
            Some(order) => {
                self.command(&record.intent.lane, Command { order, by: by.clone(), seen: request.seen }).await?
            }
            None => Ok(()),
        };
        let record = self.record(caller, id).await?;
        // The same decision by someone else may have got there first.
        if let Err(why) = &answer
            && ruling(&record, decision, executed)? == Needed::Yes
        {
            return Err(refused_by_lane(&record, decision, why));
        }
        let is_earlier = |maker: &Decider| !needed || answer.is_err() || *maker != by;
        let already_decided = match rivals::made(&record, decision).filter(|(maker, _)| is_earlier(maker)) {
            // People refund after these two, so only the first may take it for a success.
            Some((maker, first))
                if maker.credential != by.credential && matches!(decision, Decision::Close | Decision::Resolve) =>
            {
                return Err(rivals::already_decided(&first));
            }
            earlier => earlier.map(|(_, first)| Box::new(first)),
        };
        Ok(Execution { already_decided, ..self.tell(caller, &record.status(now())).await? })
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

    pub(super) fn configured(&self, lane: &LaneId, decision: Decision) -> Result<&LaneSetup, Refusal> {
        let lane = self.catalog.lane(lane).map(AsRef::as_ref);
        lane.ok_or_else(|| Refusal::not_allowed(decision, "its wallet is not in this server's configuration"))
    }
}
