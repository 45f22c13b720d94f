//! What an approver is shown, and who is told that work awaits approval.

use std::collections::BTreeMap;
use std::time::Duration;

use sendonce_chain::Problem;
use sendonce_client::wire::{Approval, DecodedCall, Execution, LastPayment, PassedSimulation};
use sendonce_core::step::Event;
use sendonce_core::{Action, Decimal, Intent, State, Status};
use sendonce_journal::{Delivery, Filter, JournalError};
use serde_json::json;
use tokio::time::timeout;

use super::admit::Proposal;
use super::{Arrival, Caller, Service};
use crate::clock::{self, now};
use crate::refusal::Refusal;

/// Approvals of a token have a recipient too, and are passed over. So many executions are looked at.
const LOOKED_AT: usize = 8;
/// Work can be approved while its chain is down.
pub(super) const FUNDS_WITHIN: Duration = Duration::from_secs(5);

impl Service {
    pub(super) fn approval(&self, Status { intent, approved, .. }: &Status) -> Option<Box<Approval>> {
        let chain = self.catalog.chain(&intent.lane.chain).filter(|_| intent.needs_approval)?;
        let coins = |units| Decimal::from_units(units, chain.info().decimals).to_string();
        let Action { to, data, value, .. } = &intent.action;
        let call = (chain.info().has_contracts && !data.is_empty()).then(|| {
            let (function, arguments) = chain.decode_call(&intent.action).unzip();
            DecodedCall {
                contract: chain.display_address(to),
                data: function.is_none().then(|| data.to_string()),
                function,
                arguments: arguments.unwrap_or_default(),
                value: (!value.is_zero()).then(|| coins(*value)),
            }
        });
        let observed = &intent.observed;
        let readings = observed.condition.as_deref().into_iter().chain(&observed.requires);
        let simulation = (!observed.deferred && !observed.unchecked).then(|| PassedSimulation {
            block: observed.block,
            units: observed.units,
            max_fee: coins(observed.fee),
            readings: readings.map(ToString::to_string).collect(),
        });
        Some(Box::new(Approval {
            asked_by: self.keyring.name_of(&intent.permission.credential),
            asked_by_id: intent.permission.credential.clone(),
            call,
            simulation,
            approved_by: approved.as_ref().map(|(_, by)| by.name.clone()),
            approved_at: approved.as_ref().map(|(at, _)| clock::show(*at)),
            ..Approval::default()
        }))
    }

    /// For work that awaits approval: the newest payment to its recipient, among the work that `view` shows.
    pub(super) async fn add_last_payment(
        &self,
        view: Filter,
        Status { intent, state, .. }: &Status,
        execution: &mut Execution,
    ) -> Result<(), JournalError> {
        let Some(approval) = execution.approval.as_mut().filter(|_| *state == State::AwaitingApproval) else {
            return Ok(());
        };
        if intent.action.is_deployment() {
            return Ok(());
        }
        let filter = Filter {
            recipient: Some(intent.action.recipient().into()),
            state: Some(State::Confirmed),
            chain: Some(intent.lane.chain.clone()),
            limit: LOOKED_AT,
            ..view
        };

        let records = self.journal.list(&intent.org, &filter).await?.records;
        let last = records.iter().find(|record| record.intent.action.is_payment());
        approval.recipient_paid_before = Some(last.is_some());
        approval.last_payment = last.map(|record| self.present(&record.status(now()))).map(|paid| LastPayment {
            execution_id: paid.execution_id,
            created_at: paid.created_at.unwrap_or_default(),
            action: paid.action.unwrap_or_default(),
        });
        Ok(())
    }

    /// Approved work counts against the balance, so work that the wallet cannot cover would keep all new work out.
    /// Any other fault is left to the lane, which simulates it again.
    pub(super) async fn lack_of_funds(&self, approver: &Caller, intent: &Intent, arrival: Arrival) -> Option<Refusal> {
        let proposal = Proposal {
            lane: self.catalog.lane(&intent.lane)?,
            credential: approver.clone(),
            key: None,
            original_key: None,
            fingerprint: intent.fingerprint,
            action: intent.action.clone(),
            expires_at: None,
            reference: None,
            metadata: BTreeMap::new(),
            after: intent.after,
            deferred: intent.observed.deferred,
            retry: None,
            outdated: None,
            deadlines: arrival.deadlines(&approver.policy),
        };
        let refusal = timeout(FUNDS_WITHIN, self.rehearse(&proposal)).await.ok()?.err()?;
        let is_shortage = [Problem::SHORT_OF_COIN, Problem::SHORT_OF_TOKEN].contains(&refusal.body.code.as_str());
        is_shortage.then_some(Refusal { simulation: None, ..refusal })
    }

    /// The webhooks for work that is about to be admitted, if it will await approval.
    pub(super) async fn ask_for_approval(&self, status: &Status) -> Result<Vec<Delivery>, JournalError> {
        if status.state != State::AwaitingApproval {
            return Ok(Vec::new());
        }
        let mut execution = self.present(status);
        self.add_last_payment(Filter::default(), status, &mut execution).await?;
        Ok(self.deliveries_of(&status.intent.org, Event::AwaitingApproval, || json!(execution)))
    }
}
