//! Reads: a status, a history, the list, the caller and the chains.

use std::collections::BTreeSet;

use sendonce_client::wire::{
    self, Execution, ExecutionList, History, ListQuery, MAX_LIST_LIMIT, Profile, RegisteredAbi,
};
use sendonce_core::{ExecutionId, State, Status, WireStatus};
use sendonce_journal::{Filter, Search};

use super::send::MAX_KEY_CHARS;
use super::{Caller, Service, plain_name};
use crate::clock::now;
use crate::refusal::Refusal;

const DEFAULT_LIST_LIMIT: u32 = 100;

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
        Ok(execution)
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

    pub async fn list(&self, caller: &Caller, query: ListQuery) -> Result<ExecutionList, Refusal> {
        let limit = query.limit.unwrap_or(DEFAULT_LIST_LIMIT);
        if !(1..=MAX_LIST_LIMIT).contains(&limit) {
            return Err(Refusal::invalid("limit", format!("must be from 1 to {MAX_LIST_LIMIT}")));
        }
        // An empty parameter is one that was left out.
        let text = |field: &str, text: Option<String>| {
            text.filter(|text| !text.is_empty()).map(|text| plain_name(field, &text, MAX_KEY_CHARS)).transpose()
        };
        let state = text("state", query.state)?.map(|word| {
            let known: Vec<&str> = State::ALL.iter().map(|state| state.as_str()).collect();
            State::parse(&word).ok_or_else(|| Refusal::invalid("state", format!("must be one of {}", known.join(", "))))
        });
        let filter = Filter {
            key: text("idempotencyKey", query.idempotency_key)?,
            key_prefix: text("idempotencyKeyPrefix", query.idempotency_key_prefix)?,
            state: state.transpose()?,
            wallet: text("wallet", query.wallet)?,
            batch: text("batch", query.batch)?,
            search: text("search", query.search)?.map(|text| self.search(text.trim())),
            cursor: text("cursor", query.cursor)?,
            limit: limit as usize,
            ..caller.view()
        };
        if let Some(prefix) = filter.key_prefix.as_ref().filter(|_| filter.cursor.is_none()) {
            self.check_batch_is_visible(caller, prefix).await?;
        }
        let page = self.journal.list(&caller.org, &filter).await?;
        let mut executions = Vec::with_capacity(page.records.len());
        for record in &page.records {
            executions.push(self.tell(caller, &record.status(now())).await?);
        }
        Ok(ExecutionList { executions, next_cursor: page.next_cursor })
    }

    fn search(&self, text: &str) -> Search {
        let address = self.catalog.chains().iter().find_map(|chain| chain.canonical_address(text));
        Search { id: text.parse().ok(), text: text.into(), hash: text.parse().ok(), address }
    }

    pub fn profile(&self, caller: &Caller) -> Profile {
        let lanes = self.catalog.lanes().iter();
        let on_evm = lanes.filter(|lane| caller.has_wallet(lane) && lane.chain.info().listing.is_evm());
        let addresses: BTreeSet<String> = on_evm.map(|lane| lane.chain.display_address(&lane.id.address)).collect();
        Profile {
            id: caller.id.clone(),
            name: caller.name.clone(),
            scope: caller.scope.to_string(),
            organization_id: caller.org.clone(),
            // Naming one of several could have funds sent to the wrong one.
            wallet_address: addresses.first().filter(|_| addresses.len() == 1).cloned(),
            wallet_addresses: addresses.into_iter().collect(),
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
