//! Who is calling. Credentials are held in memory by the hash of their secret, and follow the journal.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use alloy_primitives::B256;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretString};
use sendonce_core::policy::{Credential, Policy, Scope};
use sendonce_core::{Decider, Millis};
use sendonce_journal::{Journal, JournalError};
use sha2::{Digest, Sha256};
use tokio::sync::{Mutex, watch};

use super::{Service, bounded_text};
use crate::catalog::DEFAULT_ORG;
use crate::clock::now;
use crate::refusal::{Refusal, RefusalKind};

pub const ADMIN_KEY_VARIABLE: &str = "SENDONCE_ADMIN_KEY";
const MIN_ADMIN_KEY_CHARS: usize = 24;
/// Requests a second: more than one instance can serve, so it only stops a loop gone wild from starving others.
const DEFAULT_RATE_LIMIT: u32 = 20_000;

/// An authenticated credential.
#[derive(Clone)]
pub struct Caller(Arc<CallerState>);

struct CallerState {
    credential: Credential,
    limiter: DefaultDirectRateLimiter,
}

impl std::ops::Deref for Caller {
    type Target = Credential;

    fn deref(&self) -> &Credential {
        &self.0.credential
    }
}

impl Caller {
    /// For work that the server asks of itself. No secret leads to it.
    pub(super) fn built_in(name: &str) -> Self {
        Self::new(admin(name.into(), name))
    }

    fn new(credential: Credential) -> Self {
        let rate = NonZeroU32::new(credential.rate_limit.unwrap_or(DEFAULT_RATE_LIMIT)).unwrap_or(NonZeroU32::MIN);
        Self(Arc::new(CallerState { credential, limiter: RateLimiter::direct(Quota::per_second(rate)) }))
    }

    pub(crate) fn require(&self, allowed: bool, action: &str) -> Result<(), Refusal> {
        let refusal = || {
            Refusal::forbidden(
                "insufficient_scope",
                format!("Refused by rule scope: a {} key may not {action}", self.scope),
            )
        };
        if allowed { Ok(()) } else { Err(refusal()) }
    }

    pub(super) fn deciding(&self, note: &str) -> Result<Decider, Refusal> {
        Ok(Decider { credential: self.id.clone(), name: self.name.clone(), note: bounded_text("note", note)? })
    }
}

/// 192 random bits after the prefix.
pub(super) fn new_secret(prefix: &str) -> Result<String, Refusal> {
    let mut secret = [0; 24];
    getrandom::fill(&mut secret)
        .map_err(|_| Refusal::unavailable("no_randomness", "The system gives no random numbers"))?;
    Ok(format!("{prefix}{}", alloy_primitives::hex::encode(secret)))
}

/// Keys are long and random, so a fast hash is enough, and looking one up by its hash leaks nothing through timing.
pub(super) fn hash(secret: &str) -> B256 {
    B256::from_slice(&Sha256::digest(secret))
}

pub(super) fn admin(id: String, name: &str) -> Credential {
    Credential {
        id,
        name: name.into(),
        org: DEFAULT_ORG.into(),
        scope: Scope::Admin,
        policy: Policy::default(),
        allow_keyless: false,
        own_work_only: false,
        updated_at: None,
        rate_limit: None,
        created_at: now(),
        expires_at: None,
        revoked_at: None,
    }
}

#[derive(Default)]
struct Stored {
    by_id: HashMap<String, Caller>,
    /// Each with the time until which that secret holds.
    by_hash: HashMap<B256, (Caller, Millis)>,
}

pub(crate) struct Keyring {
    from_environment: Option<(B256, Caller)>,
    stored: RwLock<Stored>,
    version: Mutex<Option<u64>>,
    /// The credentials that have been revoked or updated.
    changed: watch::Sender<Vec<Caller>>,
}

impl Keyring {
    pub fn new(admin_key: Option<SecretString>) -> Result<Self, String> {
        let admin_key = admin_key.as_ref().map(|key| key.expose_secret().trim());
        if admin_key.is_some_and(|key| key.chars().count() < MIN_ADMIN_KEY_CHARS) {
            return Err(format!("{ADMIN_KEY_VARIABLE} must have at least {MIN_ADMIN_KEY_CHARS} characters"));
        }
        let from_environment = admin_key.map(|key| (hash(key), Caller::new(admin("admin".into(), ADMIN_KEY_VARIABLE))));
        Ok(Self {
            from_environment,
            stored: RwLock::default(),
            version: Mutex::default(),
            changed: watch::Sender::default(),
        })
    }

    pub async fn refresh(&self, journal: &Journal) -> Result<(), JournalError> {
        let version = Some(journal.credentials_version().await?);
        let mut known = self.version.lock().await;
        if *known == version {
            return Ok(());
        }
        let mut fresh = Stored::default();
        for (secret_hash, credential) in journal.credentials().await? {
            // An unchanged credential keeps its rate limiter.
            let unchanged = self.by_id(&credential.id).filter(|caller| **caller == credential);
            let caller = unchanged.unwrap_or_else(|| Caller::new(credential));
            fresh.by_hash.insert(secret_hash, (caller.clone(), Millis::MAX));
            fresh.by_id.insert(caller.id.clone(), caller);
        }
        // These are read second, so that a secret which is retired in between is in both lists and not in neither.
        for (id, secret_hash, ends) in journal.retired_secrets().await? {
            fresh.by_hash.extend(fresh.by_id.get(&id).map(|caller| (secret_hash, (caller.clone(), ends))));
        }
        let changed = fresh.by_id.values().filter(|caller| caller.revoked_at.or(caller.updated_at).is_some());
        self.changed.send_replace(changed.cloned().collect());
        *self.stored.write() = fresh;
        *known = version;
        Ok(())
    }

    /// Makes the next refresh read everything: a database that went back in time gives out the same versions again.
    pub async fn mistrust(&self) {
        *self.version.lock().await = None;
    }

    pub fn changes(&self) -> watch::Receiver<Vec<Caller>> {
        self.changed.subscribe()
    }

    fn by_hash(&self, hash: B256) -> Option<(Caller, Millis)> {
        match &self.from_environment {
            Some((known, admin)) if *known == hash => Some((admin.clone(), Millis::MAX)),
            _ => self.stored.read().by_hash.get(&hash).cloned(),
        }
    }

    pub fn by_id(&self, id: &str) -> Option<Caller> {
        match &self.from_environment {
            Some((_, admin)) if admin.id == id => Some(admin.clone()),
            _ => self.stored.read().by_id.get(id).cloned(),
        }
    }

    /// The id itself, for a key that is not known here.
    pub fn name_of(&self, id: &str) -> String {
        self.by_id(id).map_or_else(|| id.into(), |caller| caller.name.clone())
    }

    pub fn stored(&self) -> Vec<Caller> {
        self.stored.read().by_id.values().cloned().collect()
    }
}

impl Service {
    pub async fn authenticate(&self, secret: Option<&str>) -> Result<Caller, Refusal> {
        self.authenticate_hash(hash(secret.ok_or_else(Refusal::unauthenticated)?)).await
    }

    pub(super) async fn authenticate_hash(&self, hash: B256) -> Result<Caller, Refusal> {
        let mut found = self.keyring.by_hash(hash);
        if found.is_none() {
            // Another instance may have made it a moment ago.
            self.keyring.refresh(&self.journal).await?;
            found = self.keyring.by_hash(hash);
        }
        let holds = |(caller, until): &(Caller, Millis)| caller.is_valid(now()) && now() < *until;
        let (caller, _) = found.filter(holds).ok_or_else(Refusal::unauthenticated)?;
        caller.0.limiter.check().map_err(|_| {
            let mut refusal = Refusal::new(RefusalKind::TooMany, "rate_limited", "Rate limit exceeded");
            let limit = caller.rate_limit.unwrap_or(DEFAULT_RATE_LIMIT);
            refusal.body.details = Some(format!("This key may make {limit} requests a second."));
            refusal
        })?;
        Ok(caller)
    }
}
