//! Deploys the batch contract and grants its allowance, as work like any other.

use std::collections::BTreeMap;

use sendonce_chain::Problem;
use sendonce_core::intent::digest;
use sendonce_core::token_batch::{Preparation, SET_UP_CREDENTIAL};
use sendonce_core::{Action, ExecutionId};

use super::admit::{Admission, Proposal};
use super::{Arrival, Caller, Service};
use crate::catalog::LaneSetup;
use crate::refusal::{Refusal, RefusalKind};

impl Service {
    /// See [`Effect::PrepareBatches`](sendonce_core::Effect).
    pub(crate) async fn prepare_batches(&self, lane: &LaneSetup, token: &str, may_set_up: bool) -> Preparation {
        let prepared = match lane.chain.next_batch_set_up(&lane.id.address, token).await {
            Ok(None) => Ok(Preparation::Ready),
            Ok(Some(action)) if may_set_up => self.set_up(lane, action).await.map(Preparation::SettingUp),
            Ok(Some(_)) => Err(Problem::invalid("batch", "its set-up has failed, or is uncertain").into()),
            Err(problem) => Err(problem.into()),
        };
        prepared.unwrap_or_else(|why: Refusal| {
            tracing::warn!(wallet = lane.wallet, chain = lane.chain_name(), token, %why, "this token is sent without batches for now");
            if why.kind == RefusalKind::Unavailable { Preparation::Unread } else { Preparation::Unavailable }
        })
    }

    async fn set_up(&self, lane: &LaneSetup, action: Action) -> Result<ExecutionId, Refusal> {
        let credential = Caller::built_in(SET_UP_CREDENTIAL);
        let step = if action.token.is_some() { "allow the contract to send this token" } else { "deploy the contract" };
        let proposal = Proposal {
            lane,
            deadlines: Arrival::now(None).deadlines(&credential.policy),
            credential,
            key: None,
            original_key: None,
            fingerprint: digest(&[action.digest().as_slice()]),
            action,
            expires_at: None,
            reference: Some(format!("Token batches: {step}")),
            metadata: BTreeMap::new(),
            after: None,
            deferred: false,
            retry: None,
            outdated: None,
        };
        match self.admit(proposal).await? {
            Admission::New(status, _) => Ok(status.intent.id),
            Admission::Taken(_) | Admission::ConditionNotMet(_) => {
                Err(Refusal::invalid("batch", "its set-up was not accepted"))
            }
        }
    }
}
