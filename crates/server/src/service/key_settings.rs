//! Reads the settings of a new or changed key.

use sendonce_chain::Problem;
use sendonce_client::wire::{self, KeySetting, KeyUpdate};
use sendonce_core::policy::{Cap, Credential, Policy, Scope};
use sendonce_core::tally::Share;
use sendonce_core::{Decimal, NATIVE};

use super::deadlines::MAX_WAIT_SECONDS;
use super::send::MAX_KEY_CHARS;
use super::{Service, plain_name};
use crate::clock;
use crate::refusal::Refusal;

pub(super) const MAX_NAME_CHARS: usize = 100;
const MAX_RULES: usize = 1_000;

impl Service {
    /// `is_uncapped` says that the key has been stated to have no caps before.
    pub(super) async fn apply_settings(
        &self,
        mut key: Credential,
        update: &KeyUpdate,
        is_uncapped: bool,
    ) -> Result<Credential, Refusal> {
        check_ranges(key.scope, update)?;
        for setting in &update.clear {
            clear(&mut key, *setting);
        }
        if let Some(name) = &update.name {
            key.name = plain_name("name", name, MAX_NAME_CHARS)?;
        }
        let expires_at = update.expires_at.as_deref().map(|text| clock::parse_future("expiresAt", text)).transpose()?;
        key.expires_at = expires_at.or(key.expires_at);
        key.rate_limit = update.rate_limit.or(key.rate_limit);
        key.allow_keyless |= update.allow_keyless;
        key.policy.may_deploy |= update.allow_deploy;
        key.own_work_only &= !update.read_all;
        self.apply_limits(&mut key.policy, update).await?;
        self.apply_lists(&key.org, &mut key.policy, update)?;

        if key.scope == Scope::Write && !(key.policy.is_capped() || update.no_cap || is_uncapped) {
            let why = "a write key states its daily caps (--daily-cap), or that it has none (--no-cap)";
            return Err(Refusal::invalid("dailyCaps", why));
        }
        Ok(key)
    }

    async fn apply_limits(&self, policy: &mut Policy, update: &KeyUpdate) -> Result<(), Refusal> {
        if update.no_cap {
            policy.daily_caps.clear();
        }
        for (field, written, caps) in [
            ("dailyCaps", &update.daily_caps, &mut policy.daily_caps),
            ("txCaps", &update.tx_caps, &mut policy.transaction_caps),
            ("feeBudgets", &update.fee_budgets, &mut policy.fee_budgets),
            ("approvalAbove", &update.approval_above, &mut policy.approval_thresholds),
        ] {
            for cap in self.caps(field, written).await? {
                match caps.iter_mut().find(|known| (&known.chain, &known.asset) == (&cap.chain, &cap.asset)) {
                    Some(known) => *known = cap,
                    None => caps.push(cap),
                }
            }
        }
        if policy.fee_budgets.iter().any(|budget| budget.asset != NATIVE) {
            return Err(Refusal::invalid("feeBudgets", "fees are paid in the asset `native`"));
        }
        policy.wait_seconds = update.wait_seconds.or(policy.wait_seconds);
        Ok(())
    }

    fn apply_lists(&self, org: &str, policy: &mut Policy, update: &KeyUpdate) -> Result<(), Refusal> {
        let chains = self.catalog.chains();
        // A token's name stands for another address on each chain.
        let contracts = |text: &String| {
            let readings =
                chains.iter().filter(|chain| chain.info().has_contracts).map(|chain| chain.contract_rule(text));
            let (mut rules, problems): (Vec<_>, Vec<_>) = readings.partition(Result::is_ok);
            rules.dedup_by_key(|rule| rule.as_ref().ok().map(|rule| rule.address.clone()));
            if rules.is_empty() {
                let no_chain = Problem::invalid("allow", "this server has no chain with contracts");
                rules.push(problems.into_iter().next().unwrap_or(Err(no_chain)));
            }
            rules.into_iter().map(|rule| rule.map_err(|problem| Refusal::from(problem).at("allow")))
        };
        let recipient = |(index, text): (usize, &String)| {
            let known = chains.iter().find_map(|chain| chain.canonical_address(text));
            known.ok_or_else(|| {
                Refusal::invalid(
                    &format!("allowRecipients[{index}]"),
                    "is not an address of any of this server's chains",
                )
            })
        };
        let wallet = |(index, name): (usize, &String)| {
            let exists = self.catalog.lanes().iter().any(|lane| lane.org == org && lane.wallet == *name);
            let unknown =
                || Refusal::invalid(&format!("wallets[{index}]"), "is not a wallet of the key's organisation");
            exists.then(|| name.clone()).ok_or_else(unknown)
        };
        replace_if_given(&mut policy.contracts, update.allow.iter().flat_map(contracts))?;
        replace_if_given(&mut policy.recipients, update.allow_recipients.iter().enumerate().map(recipient))?;
        replace_if_given(&mut policy.wallets, update.wallets.iter().enumerate().map(wallet))?;
        if let Some(prefix) = &update.key_prefix {
            policy.key_prefix = Some(plain_name("keyPrefix", prefix, MAX_KEY_CHARS - 1)?);
        }
        Ok(())
    }

    async fn caps(&self, field: &str, written: &[wire::Cap]) -> Result<Vec<Cap>, Refusal> {
        let mut caps: Vec<Cap> = Vec::new();
        for (index, cap) in written.iter().enumerate() {
            let at = |part: &str| format!("{field}[{index}].{part}");
            let chain = self.catalog.chain_named(&at("chain"), Some(cap.chain.as_str()))?;
            let asset = chain.asset(&cap.asset).await.map_err(|problem| Refusal::from(problem).at(&at("asset")))?;
            let amount = Decimal::parse(cap.amount.as_str()).and_then(|amount| amount.to_units(asset.decimals));
            let amount = amount.map_err(|error| Refusal::invalid(&at("amount"), error))?;
            let chain = chain.info().identity.clone();
            if amount >= Share::MAX_AMOUNT {
                return Err(Refusal::invalid(&at("amount"), "is too large"));
            }
            if caps.iter().any(|other| (&other.chain, &other.asset) == (&chain, &asset.id)) {
                return Err(Refusal::invalid(&at("asset"), "is named twice for this chain"));
            }
            caps.push(Cap { chain, asset: asset.id, amount, decimals: asset.decimals });
        }
        Ok(caps)
    }
}

fn check_ranges(scope: Scope, update: &KeyUpdate) -> Result<(), Refusal> {
    let limits = [&update.daily_caps, &update.tx_caps, &update.fee_budgets, &update.approval_above].map(Vec::len);
    let lists = [&update.allow, &update.allow_recipients, &update.wallets].map(Vec::len);
    let flags = [update.key_prefix.is_some(), update.allow_deploy].map(usize::from);
    let rules: usize = limits.into_iter().chain(lists).chain(flags).sum();
    let (field, why) = match () {
        () if update.rate_limit == Some(0) => ("rateLimit", "must be at least 1".into()),
        () if update.wait_seconds > Some(MAX_WAIT_SECONDS) => {
            ("waitSeconds", format!("must be at most {MAX_WAIT_SECONDS} seconds"))
        }
        () if update.no_cap && !update.daily_caps.is_empty() => ("noCap", "cannot go together with daily caps".into()),
        () if scope != Scope::Write && (rules > 0 || update.clear.contains(&KeySetting::ReadAll)) => {
            let why =
                "only a write key takes caps and allow-lists: an admin could lift its own, and the others send nothing";
            ("scope", why.into())
        }
        () if rules > MAX_RULES => ("allow", format!("a key may have at most {MAX_RULES} caps and rules in all")),
        () => return Ok(()),
    };
    Err(Refusal::invalid(field, why))
}

fn clear(key: &mut Credential, setting: KeySetting) {
    let policy = &mut key.policy;
    match setting {
        KeySetting::DailyCaps => policy.daily_caps.clear(),
        KeySetting::TxCaps => policy.transaction_caps.clear(),
        KeySetting::FeeBudgets => policy.fee_budgets.clear(),
        KeySetting::ApprovalAbove => policy.approval_thresholds.clear(),
        KeySetting::Allow => policy.contracts.clear(),
        KeySetting::AllowDeploy => policy.may_deploy = false,
        KeySetting::AllowRecipients => policy.recipients.clear(),
        KeySetting::Wallets => policy.wallets.clear(),
        KeySetting::KeyPrefix => policy.key_prefix = None,
        KeySetting::WaitSeconds => policy.wait_seconds = None,
        KeySetting::ReadAll => key.own_work_only = true,
        KeySetting::AllowKeyless => key.allow_keyless = false,
        KeySetting::ExpiresAt => key.expires_at = None,
        KeySetting::RateLimit => key.rate_limit = None,
    }
}

fn replace_if_given<T>(list: &mut Vec<T>, given: impl Iterator<Item = Result<T, Refusal>>) -> Result<(), Refusal> {
    let given: Vec<T> = given.collect::<Result<_, _>>()?;
    if !given.is_empty() {
        *list = given;
    }
    Ok(())
}
