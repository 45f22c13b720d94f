//! Reads: a status, a history, the caller and the chains.

use std::collections::BTreeSet;
use std::sync::Arc;

use sendonce_client::wire::{self, Execution, History, Latest, Profile, RegisteredAbi};
use sendonce_core::{ExecutionId, Status, WireStatus, batch};

use super::{Caller, Service};
use crate::catalog::LaneSetup;
use crate::clock::now;
use crate::refusal::Refusal;

pub(super) fn execution_id(text: &str) -> Result<ExecutionId, Refusal> {
    text.parse().map_err(|_| Refusal::not_found("Execution"))
}

impl Service {
    /// The execution, or the newest of its retries. Guarded work can complete although it has been retried.
    pub(super) async fn latest(&self, caller: &Caller, mut id: ExecutionId) -> Result<Option<Status>, Refusal> {
        loop {
            let status = self.journal.record(&caller.org, id).await?.map(|record| record.status(now()));
            match status
                .as_ref()
                .filter(|status| status.wire != WireStatus::Completed)
                .and_then(|status| status.retried_as)
            {
                Some(retry) => id = retry,
                None => return Ok(status),
            }
        }
    }

    pub async fn status(&self, caller: &Caller, id: &str) -> Result<Execution, Refusal> {
        let status = self.record(caller, execution_id(id)?).await?.status(now());
        self.request_refresh(&status);
        self.tell(caller, &status).await
    }

    /// A status with all that takes more reading of the journal.
    pub(super) async fn tell(&self, caller: &Caller, status: &Status) -> Result<Execution, Refusal> {
        let mut execution = self.present(status);
        self.add_last_payment(caller.view(), status, &mut execution).await?;
        self.add_retries(caller, &mut execution).await?;
        if execution.idempotency_key.is_none() && status.intent.counts_from_acceptance {
            execution.idempotency_key = self.work_key(caller, &status.intent).await?;
            execution.batch = execution.idempotency_key.as_deref().and_then(batch::of_row);
        }
        Ok(execution)
    }

    pub(super) async fn add_retries(&self, caller: &Caller, execution: &mut Execution) -> Result<(), Refusal> {
        if let Some(retry) =
            execution.retried_as.as_ref().filter(|_| execution.status != WireStatus::Completed.as_str())
        {
            let Some(Status { intent, wire, state, .. }) = self.latest(caller, execution_id(retry)?).await? else {
                return Ok(());
            };
            execution.latest = Some(Box::new(Latest {
                execution_id: intent.id.to_string(),
                status: wire.to_string(),
                state: state.to_string(),
            }));
        }
        Ok(())
    }

    /// Someone is reading this, so its lane should look at the chain soon.
    pub(super) fn request_refresh(&self, status: &Status) {
        if let Some(lane) = self.catalog.lane(&status.intent.lane).filter(|_| !status.is_final) {
            lane.bells.status_read.notify_one();
        }
    }

    pub async fn history(&self, caller: &Caller, id: &str) -> Result<History, Refusal> {
        let record = self.record(caller, execution_id(id)?).await?;
        let entries: Result<_, _> = record.entries.iter().map(|entry| entry.to_public()).collect();
        let history =
            entries.and_then(|entries| Ok(History { intent: serde_json::to_value(&record.intent)?, entries }));
        history.map_err(|error| {
            Refusal::unavailable("journal_unavailable", format!("The history cannot be shown: {error}"))
        })
    }

    pub fn profile(&self, caller: &Caller) -> Profile {
        let lanes = self.catalog.lanes().iter();
        let on_evm = lanes.filter(|lane| caller.has_wallet(lane) && lane.chain.info().listing.is_evm());
        let address = |lane: &Arc<LaneSetup>| lane.chain.display_address(&lane.id.address);
        let addresses: BTreeSet<String> = on_evm.clone().map(address).collect();
        let defaults: BTreeSet<String> = on_evm.filter(|lane| lane.is_default).map(address).collect();
        Profile {
            id: caller.id.clone(),
            name: caller.name.clone(),
            scope: caller.scope.to_string(),
            organization_id: caller.org.clone(),
            // Naming one of several could have funds sent to the wrong one.
            wallet_address: [&addresses, &defaults]
                .into_iter()
                .find(|set| set.len() == 1)
                .and_then(BTreeSet::first)
                .cloned(),
            wallet_addresses: addresses.iter().cloned().collect(),
        }
    }

    pub fn registered_abi(&self, chain: &str, address: &str) -> Result<RegisteredAbi, Refusal> {
        let chain = self.catalog.chain_named("chain", Some(chain))?;
        let address = chain.canonical_address(address);
        let address = address.ok_or_else(|| Refusal::invalid("address", "is not an address of this chain"))?;
        let abi = chain.registered_abi(&address).ok_or_else(|| {
            let mut refusal = Refusal::not_found("ABI");
            refusal.body.details = Some(
                "No block explorer is asked. Register the ABI in the chain's `abis`, pass `abi` with the call, or name \
                 the function by its full signature."
                    .into(),
            );
            refusal
        })?;
        Ok(RegisteredAbi { success: true, abi, explorer_url: chain.info().listing.explorer_url.clone() })
    }

    pub fn chains(&self) -> Vec<wire::Chain> {
        self.catalog.chains().iter().map(|chain| chain.info().listing.clone()).collect()
    }
}
