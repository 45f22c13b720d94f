//! Credentials, and what each may send.

use alloy_primitives::{B256, FixedBytes};
use serde::{Deserialize, Serialize};

use crate::amount::{Decimal, U256, units};
use crate::intent::{Action, NATIVE, Permission, Route, digest};
use crate::states::{Decision, fixed_words};
use crate::tally::{self, Limit, LimitRule};
use crate::{Intent, Millis};

fixed_words!(Scope {
    Read = "read",
    Write = "write",
    Operator = "operator",
    Admin = "admin",
});

impl Scope {
    pub fn may_pay(self) -> bool {
        matches!(self, Self::Write | Self::Admin)
    }

    pub fn may_operate(self) -> bool {
        matches!(self, Self::Operator | Self::Admin)
    }

    pub fn may_decide(self, decision: Decision, own_work: bool) -> bool {
        match decision {
            Decision::Cancel | Decision::Retry | Decision::Close => self.may_operate() || (self.may_pay() && own_work),
            Decision::Bump | Decision::Resume | Decision::Resolve => self.may_operate(),
            Decision::Approve | Decision::Reject => self.may_operate() && !own_work,
        }
    }
}

/// An identity with its settings. Its secret and its settings can change, while its id, scope and totals stay.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Credential {
    pub id: String,
    pub name: String,
    pub org: String,
    pub scope: Scope,
    pub policy: Policy,
    pub allow_keyless: bool,
    /// It cannot see the work of other keys.
    #[serde(default)]
    pub own_work_only: bool,
    /// Requests a second.
    pub rate_limit: Option<u32>,
    pub created_at: Millis,
    #[serde(default)]
    pub updated_at: Option<Millis>,
    pub expires_at: Option<Millis>,
    pub revoked_at: Option<Millis>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Policy {
    /// With any, only the assets that have one may move, and only the contracts in `contracts` may be called.
    pub daily_caps: Vec<Cap>,
    pub transaction_caps: Vec<Cap>,
    pub fee_budgets: Vec<Cap>,
    pub contracts: Vec<ContractRule>,
    /// With any, only these may be paid or approved.
    pub recipients: Vec<String>,
    // The fields below are left out of the stored form when unset, since that form gives the policy its version.
    /// How long a write may wait for its outcome when its request does not say.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub wait_seconds: Option<u32>,
    /// What it may move in a day with nobody's approval. With any, only the contracts in `contracts` may be called.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub approval_thresholds: Vec<Cap>,
    /// With any, it may send only from the wallets of these names.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub wallets: Vec<String>,
    /// What its idempotency keys must begin with.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub key_prefix: Option<String>,
    /// It may deploy contracts, although its calls are restricted.
    #[serde(default, skip_serializing_if = "crate::is_default")]
    pub may_deploy: bool,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Cap {
    pub chain: String,
    pub asset: String,
    #[serde(with = "units")]
    pub amount: U256,
    pub decimals: u8,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ContractRule {
    /// As the operator wrote it.
    pub text: String,
    pub address: String,
    pub selector: Option<FixedBytes<4>>,
    /// Words of the arguments, by their index, that must have these values.
    pub pins: Vec<(usize, B256)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Denied {
    pub rule: &'static str,
    pub message: String,
}

impl Credential {
    pub fn is_valid(&self, now: Millis) -> bool {
        self.revoked_at.is_none() && self.expires_at.is_none_or(|expiry| now < expiry)
    }

    /// For work of its own organisation.
    pub fn may_see(&self, intent: &Intent) -> bool {
        !self.own_work_only || intent.permission.credential == self.id
    }

    pub fn permission(&self) -> Permission {
        let policy = serde_json::to_vec(&self.policy).unwrap_or_default();
        Permission {
            credential: self.id.clone(),
            policy_version: alloy_primitives::hex::encode(&digest(&[&policy])[..4]),
            capped: self.policy.has_daily_limits(),
            until: self.expires_at,
        }
    }

    /// Checks all that needs no total, and returns the limits that the journal must hold when it admits the intent.
    pub fn admit(
        &self,
        chain: &str,
        action: &Action,
        default_fee_budget: U256,
        chain_time: Millis,
    ) -> Result<Vec<Limit>, Denied> {
        let policy = &self.policy;
        policy.check_contract(chain, action)?;
        policy.check_recipients(action)?;
        let since_bucket = tally::day_ending(chain_time);
        let mut limits = Vec::new();
        for (asset, amount) in action.movements() {
            if let Some(cap) = find(&policy.transaction_caps, chain, asset).filter(|cap| amount > cap.amount) {
                return denied("transaction_cap", format!("one transaction may move at most {cap} of {asset}"));
            }
            match find(&policy.daily_caps, chain, asset) {
                Some(cap) => {
                    let name = tally::spent(&self.id, chain, asset);
                    let rule = LimitRule::DailyCap { asset: asset.into() };
                    limits.push(Limit::new(name, since_bucket, cap.amount, rule));
                }
                None if policy.is_capped() => {
                    return denied("daily_cap", format!("this key has no daily cap for {asset} on chain {chain}"));
                }
                None => {}
            }
            if let Some(threshold) = find(&policy.approval_thresholds, chain, asset) {
                let rule = LimitRule::ApprovalThreshold { asset: asset.into() };
                limits.push(Limit::new(
                    tally::unapproved(&self.id, chain, asset),
                    since_bucket,
                    threshold.amount,
                    rule,
                ));
            }
        }
        if let Some(max) = policy.fee_budget(chain, default_fee_budget) {
            limits.push(Limit::new(tally::fees(&self.id, chain), since_bucket, max, LimitRule::FeeBudget));
        }
        Ok(limits)
    }
}

impl Policy {
    pub fn is_capped(&self) -> bool {
        !self.daily_caps.is_empty()
    }

    pub fn has_daily_limits(&self) -> bool {
        self.bounds_amounts() || !self.fee_budgets.is_empty()
    }

    /// Such a key always has a fee budget, or it could burn the wallet's coin as tips.
    fn bounds_amounts(&self) -> bool {
        self.is_capped() || !self.approval_thresholds.is_empty()
    }

    pub fn may_use_wallet(&self, name: &str) -> bool {
        self.wallets.is_empty() || self.wallets.iter().any(|allowed| allowed == name)
    }

    pub fn check_wallet(&self, name: &str) -> Result<(), Denied> {
        if self.may_use_wallet(name) {
            return Ok(());
        }
        denied("wallet", format!("this key may send only from {}", self.wallets.join(", ")))
    }

    pub fn check_idempotency_key(&self, key: &str) -> Result<(), Denied> {
        match self.key_prefix.as_deref().filter(|prefix| !key.starts_with(prefix)) {
            Some(prefix) => denied("key_prefix", format!("this key's idempotency keys must begin with {prefix}")),
            None => Ok(()),
        }
    }

    pub fn fee_budget(&self, chain: &str, default: U256) -> Option<U256> {
        find(&self.fee_budgets, chain, NATIVE).map(|cap| cap.amount).or(self.bounds_amounts().then_some(default))
    }

    fn check_contract(&self, chain: &str, action: &Action) -> Result<(), Denied> {
        let restricted = self.bounds_amounts()
            || !(self.contracts.is_empty() && self.recipients.is_empty() && self.transaction_caps.is_empty());
        // A transfer needs no entry, but one that pins a token's `transfer` holds whichever route that comes by.
        let unlisted_transfer =
            action.route == Route::Transfer && !self.contracts.iter().any(|rule| rule.names(action));
        if unlisted_transfer || !restricted || (action.is_deployment() && self.may_deploy) {
            return Ok(());
        }
        if action.is_deployment() {
            return denied("allow_deploy", "this key may not deploy contracts; `--allow-deploy` lets it".into());
        }
        // A capped token may have other ways to move it, which the cap cannot see.
        let has_cap = [&self.daily_caps, &self.transaction_caps, &self.approval_thresholds]
            .iter()
            .any(|caps| find(caps, chain, &action.to).is_some());
        let must_be_named = has_cap && action.token_address() != Some(&action.to);
        if self.contracts.iter().any(|rule| rule.admits(action) && (rule.selector.is_some() || !must_be_named)) {
            return Ok(());
        }
        denied("allow", format!("this key's allow-list does not admit this call to {}", action.to))
    }

    fn check_recipients(&self, action: &Action) -> Result<(), Denied> {
        let pays = action.route == Route::Transfer || action.token.is_some();
        if pays && !self.recipients.is_empty() && !self.recipients.iter().any(|known| known == action.recipient()) {
            return denied("allow_recipient", format!("{} is not among this key's recipients", action.recipient()));
        }
        Ok(())
    }
}

impl ContractRule {
    fn names(&self, action: &Action) -> bool {
        self.address == action.to && self.selector.is_some_and(|selector| action.data.starts_with(selector.as_slice()))
    }

    fn admits(&self, action: &Action) -> bool {
        let word = |index: usize| action.data.get(4..)?.chunks_exact(32).nth(index);
        (self.names(action) || (self.address == action.to && self.selector.is_none()))
            && self.pins.iter().all(|(index, value)| word(*index) == Some(value.as_slice()))
    }
}

impl std::fmt::Display for Cap {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        Decimal::from_units(self.amount, self.decimals).fmt(out)
    }
}

fn find<'a>(caps: &'a [Cap], chain: &str, asset: &str) -> Option<&'a Cap> {
    caps.iter().find(|cap| cap.chain == chain && cap.asset == asset)
}

fn denied<T>(rule: &'static str, message: String) -> Result<T, Denied> {
    Err(Denied { rule, message })
}

#[cfg(test)]
mod tests;
