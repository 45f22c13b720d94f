//! Creates, changes, rotates and revokes credentials.

use sendonce_client::wire::{CreatedKey, KeyInfo, KeyList, KeyRotation, KeyUpdate, KeyWork, MAX_LIST_LIMIT, NewKey};
use sendonce_core::policy::{Credential, Policy, Scope};
use sendonce_core::rules::{SECOND, SlotKind};
use sendonce_core::{Decider, Millis, State};
use sendonce_journal::{Filter, Journal, KeyChange, KeyEvent, Record};

use super::key_settings::MAX_NAME_CHARS;
use super::keyring::{admin, hash, new_secret};
use super::{Caller, Service, plain_name};
use crate::catalog::DEFAULT_ORG;
use crate::clock::{self, now};
use crate::refusal::{Refusal, RefusalKind};

/// Some of KeeperHub's clients insist on it.
const KEY_PREFIX: &str = "kh_";
const DEFAULT_GRACE_SECONDS: u32 = 60 * 60;
const MAX_GRACE_SECONDS: u32 = 30 * 24 * 60 * 60;
/// Of the work that a revocation would give up.
const MOST_SHOWN: usize = 20;

const BLIND_SPOT: &str = "Caps cannot see what happens inside a contract that the allow-list admits. \
    Name the function and pin its arguments, as in ADDRESS:pay(address=0x…,uint256).";
const OTHER_ASSETS: &str = "This key has no caps, so it moves any asset that has no threshold with nobody's approval.";

fn new_id() -> String {
    format!("key_{}", alloy_primitives::hex::encode(&uuid::Uuid::new_v4().as_bytes()[..6]))
}

fn event(key: &Credential, change: KeyChange, by: Option<Decider>, detail: String) -> KeyEvent {
    KeyEvent { at: now(), key: key.id.clone(), change, by, detail }
}

async fn store(
    journal: &Journal,
    key: &Credential,
    by: Option<Decider>,
    detail: String,
) -> Result<CreatedKey, Refusal> {
    let secret = new_secret(KEY_PREFIX)?;
    journal.add_credential(key, hash(&secret), &event(key, KeyChange::Created, by, detail)).await?;
    Ok(CreatedKey { id: key.id.clone(), key: secret, notice: notice(&key.policy) })
}

fn notice(policy: &Policy) -> Option<String> {
    let has_only_thresholds = !policy.is_capped() && !policy.approval_thresholds.is_empty();
    let notices = [(!policy.contracts.is_empty()).then_some(BLIND_SPOT), has_only_thresholds.then_some(OTHER_ASSETS)];
    Some(notices.into_iter().flatten().collect::<Vec<_>>().join(" ")).filter(|notice| !notice.is_empty())
}

/// For `init`, when no server runs yet.
pub async fn create_first_key(journal: &Journal) -> Result<CreatedKey, Refusal> {
    store(journal, &admin(new_id(), "admin"), None, "made by `sendonce init`".into()).await
}

/// The default organisation's admins look after every organisation's keys.
pub(super) fn manages(caller: &Caller, org: &str) -> bool {
    caller.org == org || (caller.org == DEFAULT_ORG && caller.scope == Scope::Admin)
}

/// What the log says of a key.
fn phrases(key: &KeyInfo) -> Vec<String> {
    let expiry = key.expires_at.iter().map(|time| format!("expires {time}"));
    [format!("{} key {}", key.scope, key.name)].into_iter().chain(key.settings(false)).chain(expiry).collect()
}

impl Service {
    pub async fn create_key(&self, caller: &Caller, new: NewKey) -> Result<CreatedKey, Refusal> {
        caller.require(caller.scope == Scope::Admin, "manage keys")?;
        let org = plain_name("org", new.org.as_deref().unwrap_or(&caller.org), MAX_NAME_CHARS)?;
        if !manages(caller, &org) {
            let error = "Refused by rule organisation: only the default organisation's admin makes keys for another";
            return Err(Refusal::forbidden("organisation", error));
        }
        let scope = Scope::parse(new.scope.as_str()).unwrap_or(Scope::Read);
        let blank = Credential { org, scope, own_work_only: scope == Scope::Write, ..admin(new_id(), "") };
        let key = self.apply_settings(blank, &new.into_settings(), false).await?;
        let detail = phrases(&self.key_info(&key).await?).join("; ");
        let created = store(&self.journal, &key, Some(caller.deciding("")?), detail).await?;
        self.changed(&key, KeyChange::Created, caller).await?;
        Ok(created)
    }

    /// What the key has used stays counted, and so does the work that it has asked for.
    pub async fn update_key(&self, caller: &Caller, id: &str, update: &KeyUpdate) -> Result<KeyInfo, Refusal> {
        let before = self.live_key(caller, id).await?;
        let after = self.apply_settings(Credential::clone(&before), update, !before.policy.is_capped()).await?;
        let info = self.key_info(&after).await?;
        if after == *before {
            return Ok(info);
        }
        let (old, new) = (phrases(&self.key_info(&before).await?), phrases(&info));
        let added = new.iter().filter(|phrase| !old.contains(phrase)).map(|phrase| format!("now: {phrase}"));
        let removed = old.iter().filter(|phrase| !new.contains(phrase)).map(|phrase| format!("was: {phrase}"));
        let detail = added.chain(removed).collect::<Vec<_>>().join("; ");
        let event = event(&after, KeyChange::Updated, Some(caller.deciding("")?), detail);
        if !self.journal.update_credential(&before, &Credential { updated_at: Some(now()), ..after }, &event).await? {
            let error = "Someone else has just changed this key, so nothing was done. Look at it, and try again";
            return Err(Refusal::new(RefusalKind::Conflict, "key_changed", error));
        }
        self.changed(&before, KeyChange::Updated, caller).await?;
        Ok(info)
    }

    pub async fn rotate_key(&self, caller: &Caller, id: &str, rotation: &KeyRotation) -> Result<CreatedKey, Refusal> {
        let key = self.live_key(caller, id).await?;
        let grace = rotation.grace_seconds.unwrap_or(DEFAULT_GRACE_SECONDS);
        if grace > MAX_GRACE_SECONDS {
            return Err(Refusal::invalid("graceSeconds", format!("must be at most {MAX_GRACE_SECONDS}, or 30 days")));
        }
        let (secret, grace_ends) = (new_secret(KEY_PREFIX)?, now() + Millis::from(grace) * SECOND);
        let detail = format!("Its earlier secrets stop working at {}.", clock::show(grace_ends));
        let event = event(&key, KeyChange::Rotated, Some(caller.deciding("")?), detail.clone());
        if !self.journal.rotate_credential(hash(&secret), grace_ends, &event).await? {
            return Err(revoked());
        }
        self.changed(&key, KeyChange::Rotated, caller).await?;
        Ok(CreatedKey { id: key.id.clone(), key: secret, notice: Some(detail) })
    }

    pub async fn revoke_key(&self, caller: &Caller, id: &str) -> Result<KeyInfo, Refusal> {
        let key = self.managed_key(caller, id).await?;
        let event = event(&key, KeyChange::Revoked, Some(caller.deciding("")?), String::new());
        if self.journal.revoke_credential(&event).await? {
            self.changed(&key, KeyChange::Revoked, caller).await?;
        }
        self.key_info(&*self.managed_key(caller, id).await?).await
    }

    /// What revoking the key would give up now.
    pub async fn key_work(&self, caller: &Caller, id: &str) -> Result<KeyWork, Refusal> {
        let key = self.managed_key(caller, id).await?;
        let mut work = KeyWork::default();
        for state in [State::SentUnmined, State::SubmissionPrepared, State::DecidedUnsent, State::AwaitingApproval] {
            let (credential, limit) = (Some(key.id.clone()), MAX_LIST_LIMIT as usize);
            let filter = Filter { state: Some(state), credential, limit, ..Filter::default() };
            let page = self.journal.list(&key.org, &filter).await?;
            work.more |= page.next_cursor.is_some();
            for record in page.records.iter().rev().filter(|record| self.goes_with_its_key(record)) {
                work.count += 1;
                if key.org == caller.org && work.executions.len() < MOST_SHOWN {
                    work.executions.push(self.present(&record.status(now())));
                }
            }
        }
        Ok(work)
    }

    fn goes_with_its_key(&self, record: &Record) -> bool {
        let (ledger, lane) = (record.ledger(), self.catalog.lane(&record.intent.lane));
        let cancels_slots = lane.is_some_and(|lane| matches!(lane.rules.slots, SlotKind::Sequence));
        ledger.execution(record.intent.id).is_some_and(|execution| ledger.can_be_stopped(execution, cancels_slots))
    }

    pub async fn keys(&self, caller: &Caller) -> Result<KeyList, Refusal> {
        let mut keys = Vec::new();
        for key in &self.managed_keys(caller).await? {
            keys.push(self.key_info(key).await?);
        }
        Ok(KeyList { keys })
    }

    /// Oldest first.
    pub(super) async fn managed_keys(&self, caller: &Caller) -> Result<Vec<Caller>, Refusal> {
        caller.require(caller.scope == Scope::Admin, "manage keys")?;
        self.keyring.refresh(&self.journal).await?;
        let mut keys = self.keyring.stored();
        keys.retain(|key| manages(caller, &key.org));
        keys.sort_by(|one, other| (one.created_at, &one.id).cmp(&(other.created_at, &other.id)));
        Ok(keys)
    }

    async fn managed_key(&self, caller: &Caller, id: &str) -> Result<Caller, Refusal> {
        self.managed_keys(caller).await?.into_iter().find(|key| key.id == id).ok_or_else(|| Refusal::not_found("Key"))
    }

    async fn live_key(&self, caller: &Caller, id: &str) -> Result<Caller, Refusal> {
        Some(self.managed_key(caller, id).await?).filter(|key| key.revoked_at.is_none()).ok_or_else(revoked)
    }

    async fn changed(&self, key: &Credential, change: KeyChange, caller: &Caller) -> Result<(), Refusal> {
        tracing::info!(key = key.id, scope = %key.scope, by = caller.id, "key {}", change.as_str());
        Ok(self.keyring.refresh(&self.journal).await?)
    }
}

fn revoked() -> Refusal {
    Refusal::new(RefusalKind::Conflict, "key_revoked", "This key has been revoked, and can no longer be changed")
}
