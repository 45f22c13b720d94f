//! What a key may see and use: its organisation's work, or only its own, and its wallets.

use std::sync::Arc;

use sendonce_chain::Chain;
use sendonce_core::{ExecutionId, Intent, batch};
use sendonce_journal::{Filter, Record};

use super::{Caller, Service};
use crate::catalog::LaneSetup;
use crate::refusal::{Refusal, RefusalKind};

pub(super) fn batch_not_visible() -> Refusal {
    let error = "Another key has begun a batch of this name. Go on with that key, or with one that has --read-all";
    Refusal::new(RefusalKind::Conflict, "batch_not_visible", error)
}

impl Caller {
    /// The filter for all the work that its lists may hold.
    pub(super) fn view(&self) -> Filter {
        Filter { credential: self.own_work_only.then(|| self.id.clone()), ..Filter::default() }
    }

    pub(super) fn has_wallet(&self, lane: &LaneSetup) -> bool {
        lane.org == self.org && self.policy.may_use_wallet(&lane.wallet)
    }
}

impl Service {
    /// Work that the caller may not see is not found.
    pub(crate) async fn record(&self, caller: &Caller, id: ExecutionId) -> Result<Record, Refusal> {
        self.visible_record(caller, id).await?.ok_or_else(|| Refusal::not_found("Execution"))
    }

    pub(super) async fn visible_record(&self, caller: &Caller, id: ExecutionId) -> Result<Option<Record>, Refusal> {
        let Some(record) = self.journal.record(&caller.org, id).await? else { return Ok(None) };
        Ok(self.may_follow(caller, &record.intent).await?.then_some(record))
    }

    /// A key that was answered with a replay has to be able to wait for that work's outcome.
    pub(super) async fn may_follow(&self, caller: &Caller, intent: &Intent) -> Result<bool, Refusal> {
        match intent.work_key() {
            _ if caller.may_see(intent) => Ok(true),
            Some(key) => Ok(self.journal.has_replayed(&caller.id, key).await?),
            None => Ok(false),
        }
    }

    /// Work that the key has asked for stays its own when its prefix changes, or a repeat would look refused.
    pub(super) async fn check_prefix(&self, caller: &Caller, key: &str) -> Result<(), Refusal> {
        let Err(denied) = caller.policy.check_idempotency_key(key) else { return Ok(()) };
        let Some(id) = self.journal.find_key(&caller.org, key).await? else { return Err(denied.into()) };
        self.visible_record(caller, id).await?.map(drop).ok_or_else(|| denied.into())
    }

    /// A sheet's rows are numbered by those that are found, so with half a batch some of them would be paid again.
    pub(super) async fn check_batch_is_visible(&self, caller: &Caller, key_prefix: &str) -> Result<(), Refusal> {
        let batch = batch::of_prefix(key_prefix);
        let may_use = caller.policy.check_idempotency_key(key_prefix).is_ok();
        let Some(batch) = batch.filter(|_| caller.own_work_only && may_use) else { return Ok(()) };
        let count = async |filter| {
            let subtotals =
                self.journal.subtotals(&caller.org, &Filter { batch: Some(batch.clone()), ..filter }).await?;
            Ok::<u64, Refusal>(subtotals.iter().map(|subtotal| subtotal.count).sum())
        };
        if count(Filter::default()).await? <= count(caller.view()).await? {
            return Ok(());
        }
        Err(batch_not_visible())
    }

    /// The caller's lane on the chain. With several and no default, the request has to choose.
    pub(super) fn lane_for(
        &self,
        caller: &Caller,
        chain: &dyn Chain,
        wallet: Option<&str>,
    ) -> Result<&Arc<LaneSetup>, Refusal> {
        wallet.map(|name| caller.policy.check_wallet(name)).transpose()?;
        let lanes = self.catalog.lanes().iter();
        let serving = lanes.filter(|lane| caller.has_wallet(lane) && lane.id.chain == chain.info().identity);
        let mut chosen = serving.clone().filter(|lane| wallet.is_none_or(|name| lane.wallet == name));
        if let (Some(lane), None) = (chosen.next(), chosen.next()) {
            return Ok(lane);
        }
        if let Some(default) = serving.clone().find(|lane| lane.is_default && wallet.is_none()) {
            return Ok(default);
        }
        let names: Vec<&str> = serving.map(|lane| lane.wallet.as_str()).collect();
        let whose = if caller.policy.wallets.is_empty() { "organisation" } else { "key" };
        let chain = &chain.info().listing.id;
        let message = match names.is_empty() {
            true => format!("this {whose} has no wallet on {chain}"),
            false => format!("must name one of this {whose}'s wallets on {chain}: {}", names.join(", ")),
        };
        Err(Refusal::invalid("wallet", message))
    }
}
