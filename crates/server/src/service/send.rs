//! The path of a request: a known key answers from the journal; anything else is read, tried or admitted.

use std::collections::BTreeMap;

use sendonce_chain::{Chain, Parsed, Request, Work};
use sendonce_client::wire::{self, ConditionNotMet, Execution, ReadReply, SharedFields, Simulation};
use sendonce_core::intent::{Digest, Reading, digest, work_id};
use sendonce_core::rules::SlotKind;
use sendonce_core::tags::sheet_row;
use sendonce_core::{Decimal, ExecutionId, Millis, NATIVE, State, Status, U256, WireStatus};
use sendonce_journal::JournalError;
use serde_json::Value;

use super::admit::{Admission, Proposal};
use super::deadlines::{Arrival, Deadlines};
use super::explain::{Refused, explain};
use super::present::condition_result;
use super::{Caller, Service, bounded_text, plain_name};
use crate::catalog::LaneSetup;
use crate::clock::{self, now};
use crate::refusal::{Refusal, RefusalKind};

pub(super) const MAX_KEY_CHARS: usize = 255;
const MAX_METADATA_PAIRS: usize = 20;
const MAX_METADATA_NAME_CHARS: usize = 100;

#[derive(Debug, serde::Serialize)]
#[serde(untagged)]
pub enum Sent {
    /// 202. All the others are 200, and bind no key.
    Accepted(Box<Execution>),
    Read(ReadReply),
    NotExecuted(ConditionNotMet),
    Simulated(Box<Simulation>),
}

/// What is known of a write before any node is asked.
struct KeyedWrite<'a> {
    key: Option<String>,
    fingerprint: Digest,
    after: Option<ExecutionId>,
    shared: SharedFields<'a>,
}

impl Service {
    pub async fn send(
        &self,
        caller: &Caller,
        request: &Request,
        key: Option<&str>,
        arrival: Arrival,
    ) -> Result<Sent, Refusal> {
        let dry_run = request.shared().simulate;
        self.route(caller, request, key, arrival.deadlines(&caller.policy)).await.map_err(|mut refusal| {
            refusal.simulation = refusal.simulation.filter(|_| dry_run).map(|mut simulation| {
                simulation.status = "simulated".into();
                simulation.error = Some(refusal.body.error.clone());
                simulation.code.get_or_insert_with(|| refusal.body.code.clone());
                simulation
            });
            refusal
        })
    }

    async fn route(
        &self,
        caller: &Caller,
        request: &Request,
        key: Option<&str>,
        deadlines: Deadlines,
    ) -> Result<Sent, Refusal> {
        let shared = request.shared();
        let key = key
            .filter(|key| !key.is_empty())
            .map(|key| plain_name("Idempotency-Key", key, MAX_KEY_CHARS))
            .transpose()?;
        let chain = self.catalog.chain_named(shared.chain_field, shared.chain)?;
        let work = key
            .as_deref()
            .or(shared.simulate.then_some(""))
            .filter(|_| shared.guard)
            .map(|key| work_id(&caller.org, key));
        let parsed = chain.clone().parse(request, work)?;
        let after = shared.after.map(|id| id.parse().map_err(|_| unknown_dependency())).transpose()?;
        let lane = || self.lane_for(caller, chain.as_ref(), shared.wallet);

        let Some(meaning) = parsed.meaning() else {
            // A read needs no wallet, but sees what the wallet would.
            let from =
                lane().map_or_else(|_| alloy_primitives::Address::ZERO.to_string(), |lane| lane.id.address.clone());
            return match deadlines.ask_chain(parsed.resolve(&from)).await? {
                Work::Read { result, condition } => Ok(unsent(result, condition, shared.simulate)),
                Work::Write(_) => Err(Refusal::invalid("functionName", "is not a view function")),
            };
        };
        let fingerprint = fingerprint(chain.as_ref(), meaning, after);
        if let Some(key) = &key {
            Box::pin(self.check_prefix(caller, key)).await?;
        }
        let keyed = KeyedWrite { key, fingerprint, after, shared };
        if shared.simulate {
            return Box::pin(self.dry_run(self.propose(caller, lane()?, parsed, &keyed, deadlines).await?)).await;
        }

        caller.require(caller.scope.may_pay(), "send transactions")?;
        if keyed.key.is_none() && !caller.allow_keyless {
            let error = "An Idempotency-Key is required: name the work, such as an invoice number, and repeat that key on every retry";
            return Err(Refusal::new(RefusalKind::Invalid, "idempotency_key_required", error).at("Idempotency-Key"));
        }
        if let Some(id) = self.bound_to(caller, &keyed).await? {
            return Box::pin(self.replay(caller, id, &keyed, deadlines)).await;
        }
        // The future is boxed, so that its memory is freed while the request waits for its outcome.
        let admission =
            Box::pin(async { self.admit(self.propose(caller, lane()?, parsed, &keyed, deadlines).await?).await }).await;
        let unbound = match admission {
            Ok(Admission::New(status, waiter)) => {
                return Ok(Sent::Accepted(self.write_reply(&*self.outcome(*status, waiter, deadlines.outcome).await)));
            }
            Ok(Admission::Taken(id)) => return Box::pin(self.replay(caller, id, &keyed, deadlines)).await,
            Ok(Admission::ConditionNotMet(reading)) => Ok(unsent(None, Some(reading), false)),
            Err(refusal) => Err(refusal),
        };
        // A duplicate that was accepted meanwhile may be the very reason for this answer, which would then be false.
        match self.bound_to(caller, &keyed).await? {
            Some(id) => Box::pin(self.replay(caller, id, &keyed, deadlines)).await,
            None => unbound,
        }
    }

    async fn bound_to(&self, caller: &Caller, keyed: &KeyedWrite<'_>) -> Result<Option<ExecutionId>, Refusal> {
        let Some(key) = &keyed.key else { return Ok(None) };
        Ok(self.journal.find_key(&caller.org, key).await?)
    }

    /// For an id that the journal gave a moment ago. A failover may have lost it since, and a 404 would then tell the
    /// client that work which may have been paid was refused.
    pub(super) async fn status_of_accepted(&self, caller: &Caller, id: ExecutionId) -> Result<Status, Refusal> {
        let lost = || JournalError::Unavailable(format!("execution {id} was there a moment ago"));
        Ok(self.journal.record(&caller.org, id).await?.ok_or_else(lost)?.status(now()))
    }

    async fn replay(
        &self,
        caller: &Caller,
        id: ExecutionId,
        keyed: &KeyedWrite<'_>,
        deadlines: Deadlines,
    ) -> Result<Sent, Refusal> {
        let waiter = self.waiters.watch(id);
        let status = self.status_of_accepted(caller, id).await?;
        let is_visible = self.may_follow(caller, &status.intent).await?;
        if status.intent.fingerprint != keyed.fingerprint
            || keyed.shared.wallet.is_some_and(|wallet| wallet != status.intent.wallet)
        {
            let error = "This Idempotency-Key is bound to different work. If you meant the original, read its status; do not change the key to get past this";
            let mut refusal = Refusal::new(RefusalKind::Conflict, "idempotency_conflict", error);
            refusal.body.original_execution_id = is_visible.then(|| id.to_string());
            refusal.body.retryable = Some(false);
            return Err(refusal);
        }
        if let Some(key) = keyed.key.as_ref().filter(|_| !is_visible) {
            self.journal.note_replay(&caller.id, key).await?;
        }
        let status = match self.restore_lost_retry(caller, &status, deadlines).await? {
            true => self.status_of_accepted(caller, id).await?,
            false => status,
        };
        let mut reply = self.write_reply(&*self.outcome(status, waiter, deadlines.outcome).await);
        reply.idempotent_replay = Some(true);
        self.add_retries(caller, &mut reply).await?;
        Ok(Sent::Accepted(reply))
    }

    async fn propose<'a>(
        &'a self,
        caller: &Caller,
        lane: &'a LaneSetup,
        parsed: Box<dyn Parsed>,
        keyed: &KeyedWrite<'_>,
        deadlines: Deadlines,
    ) -> Result<Proposal<'a>, Refusal> {
        let shared = &keyed.shared;
        let texts =
            [("reference", shared.reference), ("memo", shared.memo), ("note", shared.note), ("reason", shared.reason)];
        let reference = texts.into_iter().find_map(|(field, text)| Some(bounded_text(field, text?))).transpose()?;
        let expires_at = shared.expires_at.map(|text| clock::parse("expiresAt", text)).transpose()?;
        let dependency = match keyed.after {
            Some(id) if self.visible_record(caller, id).await?.is_some() => self.latest(caller, id).await?,
            _ => None,
        };
        let expired = shared.expires_at.and_then(|text| clock::parse_future("expiresAt", text).err());
        let outdated = expired.or_else(|| (keyed.after.is_some() && dependency.is_none()).then(unknown_dependency));
        let Work::Write(action) = deadlines.ask_chain(parsed.resolve(&lane.id.address)).await? else {
            return Err(Refusal::invalid("functionName", "is a view function"));
        };
        if action.is_deployment() && matches!(lane.rules.slots, SlotKind::Relay { .. }) {
            return Err(Refusal::invalid("wallet", "sends through a relay, which cannot deploy: name one that signs"));
        }
        let mut proposal = Proposal {
            lane,
            credential: caller.clone(),
            key: keyed.key.clone(),
            original_key: None,
            fingerprint: keyed.fingerprint,
            action: *action,
            expires_at: expires_at.or_else(|| self.expiry_after(lane, dependency.as_ref()?)),
            reference,
            metadata: bounded_metadata(shared.metadata)?,
            after: dependency.as_ref().map(|status| status.intent.id),
            deferred: dependency.is_some_and(|status| status.wire != WireStatus::Completed),
            retry: None,
            outdated,
            deadlines,
        };
        if shared.wallet.is_none() {
            proposal.lane = Box::pin(self.wallet_that_answers_for(&proposal)).await?;
        }
        Ok(proposal)
    }

    /// A step has to outlast the approval that the one before it waits for, or half of the work would be done.
    fn expiry_after(&self, lane: &LaneSetup, dependency: &Status) -> Option<Millis> {
        let waits = dependency.state == State::AwaitingApproval
            || (dependency.state == State::DecidedUnsent && dependency.intent.after.is_some());
        let latest = dependency.expiry(&self.catalog.lane(&dependency.intent.lane)?.rules).filter(|_| waits)?;
        let lifetime = lane.rules.unsent_lifetime;
        (latest > now().saturating_add(lifetime)).then(|| latest.saturating_add(lifetime))
    }

    async fn dry_run(&self, proposal: Proposal<'_>) -> Result<Sent, Refusal> {
        let lane = proposal.lane;
        let action = &proposal.action;
        let chain = &lane.chain;
        let info = lane.chain.info();
        // A client finds a row's changed amount by what this says, so half an answer will not do.
        let is_row = proposal.key.as_deref().and_then(sheet_row).is_some();
        if is_row && self.lane_state(lane, |state| state.history_scan.is_some()).await? {
            return Err(explain(Refused::Starting, lane, action));
        }
        let precedents = match proposal.key {
            Some(_) => self.describe_precedents(lane, proposal.work()).await?,
            None => Simulation::default(),
        };
        let known = Simulation {
            from: Some(chain.display_address(&lane.id.address)),
            to: (!action.is_deployment()).then(|| chain.display_address(&action.to)),
            value: Some(action.value.to_string()),
            status: "simulated".into(),
            ..precedents
        };
        if known.success {
            return Ok(Sent::Simulated(Box::new(known)));
        }
        if proposal.deferred {
            return Err(Refusal::invalid("after", "has not been confirmed yet, so this step cannot be simulated"));
        }
        let (candidate, simulated) = self.rehearse(&proposal).await.map_err(|mut refusal| {
            if let Some(failure) = &mut refusal.simulation {
                failure.from = known.from.clone();
                failure.to = known.to.clone();
                failure.value = known.value.clone();
                failure.executed = action.conditional.then_some(false);
            }
            refusal
        })?;
        if let Some(reading) = candidate.unmet_condition() {
            return Ok(unsent(None, Some(reading.clone()), true));
        }
        let (asset, decimals, symbol) = match action.token_address().zip(action.token.as_ref()) {
            Some((address, token)) => (address.as_str(), token.decimals, token.symbol.clone()),
            None => (NATIVE, Some(info.decimals), Some(info.listing.symbol.clone())),
        };
        let balance = candidate.funds.get(asset);
        let fee: U256 = lane.rules.expected_fee(&simulated.market, action, simulated.estimate, simulated.surcharge);
        Ok(Sent::Simulated(Box::new(Simulation {
            success: true,
            gas_estimate: Some(simulated.estimate.to_string()),
            simulated_return_value: simulated.returned,
            would_revert: Some(false),
            needs_approval: candidate.intent.needs_approval,
            executed: simulated.condition.as_ref().map(|_| true),
            condition_result: simulated.condition.as_ref().map(condition_result),
            estimated_fee: Some(Decimal::from_units(fee, info.decimals).to_string()),
            reserved_fee: Some(Decimal::from_units(candidate.intent.observed.fee, info.decimals).to_string()),
            balance: balance
                .zip(decimals)
                .map(|(balance, decimals)| Decimal::from_units(balance, decimals).to_string()),
            decimals,
            symbol,
            ..known
        })))
    }
}

/// What a key is bound to.
pub(super) fn fingerprint(chain: &dyn Chain, meaning: Digest, after: Option<ExecutionId>) -> Digest {
    digest(&[chain.info().identity.as_bytes(), meaning.as_slice(), after.unwrap_or_else(ExecutionId::nil).as_bytes()])
}

fn bounded_metadata(metadata: &BTreeMap<String, String>) -> Result<BTreeMap<String, String>, Refusal> {
    if metadata.len() > MAX_METADATA_PAIRS {
        return Err(Refusal::invalid("metadata", format!("is over the limit of {MAX_METADATA_PAIRS} pairs")));
    }
    for (name, value) in metadata {
        plain_name("metadata", name, MAX_METADATA_NAME_CHARS).map_err(|_| {
            Refusal::invalid(
                "metadata",
                format!("each name must have 1 to {MAX_METADATA_NAME_CHARS} characters, and no control characters"),
            )
        })?;
        bounded_text(&format!("metadata.{name}"), value)?;
    }
    Ok(metadata.clone())
}

fn unknown_dependency() -> Refusal {
    Refusal::invalid("after", "must be the id of an execution that this key can see")
}

/// The reply where nothing is to be sent: a read, or a condition that is not met.
fn unsent(result: Option<Value>, condition: Option<Reading>, dry_run: bool) -> Sent {
    let Some(reading) = condition else { return Sent::Read(ReadReply { result: result.unwrap_or_default() }) };
    let executed = reading.met;
    let condition_result = condition_result(&reading);
    if !dry_run {
        return Sent::NotExecuted(ConditionNotMet { executed, condition_result, result });
    }
    let status = "simulated".into();
    let executed = Some(executed);
    let condition_result = Some(condition_result);
    Sent::Simulated(Box::new(wire::Simulation {
        success: true,
        status,
        executed,
        condition_result,
        result,
        ..Default::default()
    }))
}
