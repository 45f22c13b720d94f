//! Creates, lists and revokes credentials.

use sendonce_client::wire::{self, CapUse, CreatedKey, KeyInfo, KeyList, NewKey};
use sendonce_core::policy::{Cap, Credential, Policy, Scope};
use sendonce_core::tally::{self, Share};
use sendonce_core::{Decimal, NATIVE};
use sendonce_journal::Journal;

use super::deadlines::MAX_WAIT_SECONDS;
use super::keyring::{admin, hash};
use super::{Caller, Service, plain_name};
use crate::catalog::DEFAULT_ORG;
use crate::clock::{self, now};
use crate::refusal::Refusal;

const MAX_NAME_CHARS: usize = 100;
const MAX_RULES: usize = 1_000;
const BLIND_SPOT: &str = "Caps cannot see what happens inside a contract that the allow-list admits. \
    Name the function and pin its arguments, as in ADDRESS:pay(address=0x…,uint256).";

async fn store(journal: &Journal, credential: &Credential) -> Result<CreatedKey, Refusal> {
    let mut secret = [0; 24];
    getrandom::fill(&mut secret)
        .map_err(|_| Refusal::unavailable("no_randomness", "The system gives no random numbers"))?;
    let key = format!("kh_{}", alloy_primitives::hex::encode(secret));
    journal.add_credential(credential, hash(&key)).await?;
    Ok(CreatedKey { id: credential.id.clone(), key, notice: None })
}

fn new_id() -> String {
    format!("key_{}", alloy_primitives::hex::encode(&uuid::Uuid::new_v4().as_bytes()[..6]))
}

/// For `init`, when no server runs yet.
pub async fn create_first_key(journal: &Journal) -> Result<CreatedKey, Refusal> {
    store(journal, &admin(new_id(), "admin")).await
}

/// The default organisation's admins look after every organisation's keys.
fn manages(caller: &Caller, org: &str) -> bool {
    caller.org == org || (caller.org == DEFAULT_ORG && caller.scope == Scope::Admin)
}

impl Service {
    pub async fn create_key(&self, caller: &Caller, new: NewKey) -> Result<CreatedKey, Refusal> {
        caller.require(caller.scope == Scope::Admin, "manage keys")?;
        let org = plain_name("org", new.org.as_deref().unwrap_or(&caller.org), MAX_NAME_CHARS)?;
        if !manages(caller, &org) {
            return Err(Refusal::forbidden(
                "organisation",
                "Refused by rule organisation: only the default organisation's admin makes keys for another",
            ));
        }
        if new.rate_limit == Some(0) {
            return Err(Refusal::invalid("rateLimit", "must be at least 1"));
        }
        if new.wait_seconds.is_some_and(|seconds| seconds > MAX_WAIT_SECONDS) {
            return Err(Refusal::invalid("waitSeconds", format!("must be at most {MAX_WAIT_SECONDS} seconds")));
        }
        let scope = Scope::parse(new.scope.as_str()).unwrap_or(Scope::Read);
        let credential = Credential {
            id: new_id(),
            name: plain_name("name", &new.name, MAX_NAME_CHARS)?,
            org,
            scope,
            policy: self.policy(&new, scope).await?,
            allow_keyless: new.allow_keyless,
            rate_limit: new.rate_limit,
            created_at: now(),
            expires_at: new.expires_at.as_deref().map(|text| clock::parse_future("expiresAt", text)).transpose()?,
            revoked_at: None,
        };
        let created = store(&self.journal, &credential).await?;
        self.keyring.refresh(&self.journal).await?;
        tracing::info!(key = credential.id, scope = %scope, by = caller.id, "key created");
        Ok(CreatedKey { notice: (!credential.policy.contracts.is_empty()).then(|| BLIND_SPOT.into()), ..created })
    }

    async fn policy(&self, new: &NewKey, scope: Scope) -> Result<Policy, Refusal> {
        let rules = new.daily_caps.len()
            + new.tx_caps.len()
            + new.fee_budgets.len()
            + new.allow.len()
            + new.allow_recipients.len();
        match (scope, new.daily_caps.is_empty(), new.no_cap) {
            (Scope::Write, true, false) => {
                return Err(Refusal::invalid(
                    "dailyCaps",
                    "a write key states its daily caps (--daily-cap), or that it has none (--no-cap)",
                ));
            }
            (_, false, true) => return Err(Refusal::invalid("noCap", "cannot go together with daily caps")),
            (Scope::Read | Scope::Operator | Scope::Admin, ..) if rules > 0 => {
                return Err(Refusal::invalid(
                    "scope",
                    "only a write key takes caps and allow-lists: an admin could lift its own, and the others send nothing",
                ));
            }
            _ if rules > MAX_RULES => {
                return Err(Refusal::invalid(
                    "allow",
                    format!("a key may have at most {MAX_RULES} caps and rules in all"),
                ));
            }
            _ => {}
        }
        let fee_budgets = self.caps("feeBudgets", &new.fee_budgets).await?;
        if fee_budgets.iter().any(|budget| budget.asset != NATIVE) {
            return Err(Refusal::invalid("feeBudgets", "fees are paid in the asset `native`"));
        }
        let chains = self.catalog.chains();
        let contract = |text: &String| {
            let mut readings: Vec<_> = chains.iter().map(|chain| chain.contract_rule(text)).collect();
            // If no chain accepts the rule, one that has contracts gives the more useful error.
            let best = readings
                .iter()
                .position(Result::is_ok)
                .or_else(|| chains.iter().position(|chain| chain.info().has_contracts));
            let best = best.ok_or_else(|| Refusal::invalid("allow", "this server has no chain with contracts"))?;
            readings.swap_remove(best).map_err(|problem| Refusal::from(problem).at("allow"))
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
        Ok(Policy {
            daily_caps: self.caps("dailyCaps", &new.daily_caps).await?,
            transaction_caps: self.caps("txCaps", &new.tx_caps).await?,
            fee_budgets,
            contracts: new.allow.iter().map(contract).collect::<Result<_, _>>()?,
            recipients: new.allow_recipients.iter().enumerate().map(recipient).collect::<Result<_, _>>()?,
            wait_seconds: new.wait_seconds,
        })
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

    pub async fn keys(&self, caller: &Caller) -> Result<KeyList, Refusal> {
        caller.require(caller.scope == Scope::Admin, "manage keys")?;
        self.keyring.refresh(&self.journal).await?;
        let mut credentials = self.keyring.stored();
        credentials.retain(|credential| manages(caller, &credential.org));
        credentials.sort_by(|one, other| (one.created_at, &one.id).cmp(&(other.created_at, &other.id)));
        let mut keys = Vec::new();
        for credential in &credentials {
            keys.push(self.key_info(credential).await?);
        }
        Ok(KeyList { keys })
    }

    pub async fn revoke_key(&self, caller: &Caller, id: &str) -> Result<KeyInfo, Refusal> {
        caller.require(caller.scope == Scope::Admin, "manage keys")?;
        let find = || {
            self.keyring
                .stored()
                .into_iter()
                .find(|key| key.id == id && manages(caller, &key.org))
                .ok_or_else(|| Refusal::not_found("Key"))
        };
        self.keyring.refresh(&self.journal).await?;
        self.journal.revoke_credential(&find()?.id, now()).await?;
        self.keyring.refresh(&self.journal).await?;
        tracing::info!(key = id, by = caller.id, "key revoked");
        self.key_info(&*find()?).await
    }

    /// A credential's settings, and its use of each cap.
    pub(crate) async fn key_info(&self, credential: &Credential) -> Result<KeyInfo, Refusal> {
        let policy = &credential.policy;
        let chain_name = |cap: &Cap| {
            self.catalog.chain(&cap.chain).map_or(cap.chain.clone(), |chain| chain.info().listing.id.clone())
        };
        let in_use = async |cap: &Cap, tally: String| {
            let chain_time = self.catalog.chain(&cap.chain).and_then(|chain| chain.follower().known_time());
            let since_bucket = tally::day_ending(chain_time.unwrap_or_else(now));
            let used = Decimal::from_units(self.journal.total(&tally, since_bucket).await?, cap.decimals);
            Ok::<_, Refusal>(CapUse {
                chain: chain_name(cap),
                asset: cap.asset.clone(),
                amount: cap.to_string(),
                used: used.to_string(),
            })
        };
        let mut daily_caps = Vec::new();
        let mut fee_budgets = Vec::new();
        for cap in &policy.daily_caps {
            daily_caps.push(in_use(cap, tally::spent(&credential.id, &cap.chain, &cap.asset)).await?);
        }
        for chain in self.catalog.chains() {
            let info = chain.info();
            if let Some(amount) = policy.fee_budget(&info.identity, info.default_fee_budget) {
                let budget =
                    Cap { chain: info.identity.clone(), asset: NATIVE.into(), amount, decimals: info.decimals };
                fee_budgets.push(in_use(&budget, tally::fees(&credential.id, &info.identity)).await?);
            }
        }
        let as_written = |cap: &Cap| wire::Cap {
            chain: chain_name(cap).into(),
            asset: cap.asset.clone(),
            amount: cap.to_string().into(),
        };
        Ok(KeyInfo {
            id: credential.id.clone(),
            name: credential.name.clone(),
            scope: credential.scope.to_string(),
            org: credential.org.clone(),
            daily_caps,
            tx_caps: policy.transaction_caps.iter().map(as_written).collect(),
            fee_budgets,
            no_cap: credential.scope.may_pay() && !policy.is_capped(),
            allow: policy.contracts.iter().map(|rule| rule.text.clone()).collect(),
            allow_recipients: policy.recipients.clone(),
            allow_keyless: credential.allow_keyless,
            expires_at: credential.expires_at.map(clock::show),
            rate_limit: credential.rate_limit,
            wait_seconds: policy.wait_seconds,
            created_at: clock::show(credential.created_at),
            revoked_at: credential.revoked_at.map(clock::show),
        })
    }
}
