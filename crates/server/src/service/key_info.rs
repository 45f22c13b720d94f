//! A key's settings, and what is left of its limits.

use sendonce_client::wire::{self, CapUse, KeyInfo};
use sendonce_core::policy::{Cap, Credential};
use sendonce_core::{Decimal, NATIVE, tally};

use super::{Caller, Service};
use crate::clock::{self, now};
use crate::refusal::Refusal;

impl Service {
    pub async fn limits(&self, caller: &Caller) -> Result<KeyInfo, Refusal> {
        self.key_info(caller).await
    }

    pub(super) async fn key_info(&self, credential: &Credential) -> Result<KeyInfo, Refusal> {
        let (id, policy) = (&credential.id, &credential.policy);
        let budgets = self.catalog.chains().iter().map(|chain| chain.info()).filter_map(|info| {
            let amount = policy.fee_budget(&info.identity, info.default_fee_budget)?;
            Some(Cap { chain: info.identity.clone(), asset: NATIVE.into(), amount, decimals: info.decimals })
        });
        let budgets: Vec<Cap> = budgets.collect();
        let unapproved = |cap: &Cap| tally::unapproved(id, &cap.chain, &cap.asset);
        let mut allow: Vec<String> = policy.contracts.iter().map(|rule| rule.text.clone()).collect();
        allow.dedup();
        Ok(KeyInfo {
            id: id.clone(),
            name: credential.name.clone(),
            scope: credential.scope.to_string(),
            org: credential.org.clone(),
            daily_caps: self.uses(&policy.daily_caps, |cap| tally::spent(id, &cap.chain, &cap.asset)).await?,
            tx_caps: policy.transaction_caps.iter().map(|cap| self.as_written(cap)).collect(),
            fee_budgets: self.uses(&budgets, |cap| tally::fees(id, &cap.chain)).await?,
            approval_above: self.uses(&policy.approval_thresholds, unapproved).await?,
            no_cap: credential.scope.may_pay() && !policy.is_capped(),
            allow,
            allow_deploy: policy.may_deploy,
            allow_recipients: policy.recipients.clone(),
            wallets: policy.wallets.clone(),
            key_prefix: policy.key_prefix.clone(),
            read_all: !credential.own_work_only,
            allow_keyless: credential.allow_keyless,
            expires_at: credential.expires_at.map(clock::show),
            rate_limit: credential.rate_limit,
            wait_seconds: policy.wait_seconds,
            created_at: clock::show(credential.created_at),
            revoked_at: credential.revoked_at.map(clock::show),
        })
    }

    async fn uses(&self, caps: &[Cap], tally_of: impl Fn(&Cap) -> String) -> Result<Vec<CapUse>, Refusal> {
        let mut uses = Vec::new();
        for cap in caps {
            let chain_time = self.catalog.chain(&cap.chain).and_then(|chain| chain.follower().known_time());
            let used = self.journal.total(&tally_of(cap), tally::day_ending(chain_time.unwrap_or_else(now))).await?;
            let [used, remaining] = [used, cap.amount.saturating_sub(used)]
                .map(|units| Decimal::from_units(units, cap.decimals).to_string());
            let wire::Cap { chain, asset, amount } = self.as_written(cap);
            uses.push(CapUse { chain: chain.to_string(), asset, amount: amount.to_string(), used, remaining });
        }
        Ok(uses)
    }

    fn as_written(&self, cap: &Cap) -> wire::Cap {
        let info = self.catalog.chain(&cap.chain).map(|chain| chain.info());
        let chain = info.map_or(&cap.chain, |info| &info.listing.id);
        let asset = info.and_then(|info| info.token_at(&cap.asset)).map_or(&cap.asset, |token| &token.name);
        wire::Cap { chain: chain.as_str().into(), asset: asset.clone(), amount: cap.to_string().into() }
    }
}
