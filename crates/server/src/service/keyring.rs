//! Who is calling. Credentials are held in memory by the hash of their secret, and follow the journal.

use std::collections::HashMap;
use std::num::NonZeroU32;
use std::sync::Arc;

use alloy_primitives::B256;
use governor::{DefaultDirectRateLimiter, Quota, RateLimiter};
use parking_lot::RwLock;
use secrecy::{ExposeSecret, SecretString};
use sendonce_core::Decider;
use sendonce_core::policy::{Credential, Policy, Scope};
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
        rate_limit: None,
        created_at: now(),
        expires_at: None,
        revoked_at: None,
    }
}

pub(crate) struct Keyring {
    from_environment: Option<(B256, Caller)>,
    stored: RwLock<HashMap<B256, Caller>>,
    version: Mutex<Option<u64>>,
    revoked: watch::Sender<Vec<String>>,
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
            revoked: watch::Sender::default(),
        })
    }

    pub async fn refresh(&self, journal: &Journal) -> Result<(), JournalError> {
        let version = Some(journal.credentials_version().await?);
        let mut known = self.version.lock().await;
        if *known == version {
            return Ok(());
        }
        let credentials = journal.credentials().await?;
        let revoked = credentials.iter().filter(|(_, credential)| credential.revoked_at.is_some());
        self.revoked.send_replace(revoked.map(|(_, credential)| credential.id.clone()).collect());
        let mut stored = self.stored.write();
        // An unchanged credential keeps its rate limiter.
        let keep = |(hash, credential): (B256, Credential)| {
            let unchanged = stored.get(&hash).filter(|caller| ***caller == credential).cloned();
            (hash, unchanged.unwrap_or_else(|| Caller::new(credential)))
        };
        *stored = credentials.into_iter().map(keep).collect();
        *known = version;
        Ok(())
    }

    /// Makes the next refresh read everything: a database that went back in time gives out the same versions again.
    pub async fn mistrust(&self) {
        *self.version.lock().await = None;
    }

    pub fn revocations(&self) -> watch::Receiver<Vec<String>> {
        self.revoked.subscribe()
    }

    fn by_hash(&self, hash: B256) -> Option<Caller> {
        let admin =
            self.from_environment.as_ref().filter(|(known, _)| *known == hash).map(|(_, caller)| caller.clone());
        admin.or_else(|| self.stored.read().get(&hash).cloned())
    }

    pub fn by_id(&self, id: &str) -> Option<Caller> {
        let stored = self.stored.read();
        stored
            .values()
            .chain(self.from_environment.iter().map(|(_, caller)| caller))
            .find(|caller| caller.id == id)
            .cloned()
    }

    pub(super) fn hash_of(&self, id: &str) -> Option<B256> {
        let stored = self.stored.read();
        let mut all = stored.iter().chain(self.from_environment.iter().map(|(hash, caller)| (hash, caller)));
        all.find(|(_, caller)| caller.id == id).map(|(hash, _)| *hash)
    }

    pub fn stored(&self) -> Vec<Caller> {
        self.stored.read().values().cloned().collect()
    }
}

impl Service {
    pub async fn authenticate(&self, secret: Option<&str>) -> Result<Caller, Refusal> {
        let hash = hash(secret.ok_or_else(Refusal::unauthenticated)?);
        let mut caller = self.keyring.by_hash(hash);
        if caller.is_none() {
            // Another instance may have made it a moment ago.
            self.keyring.refresh(&self.journal).await?;
            caller = self.keyring.by_hash(hash);
        }
        let caller = caller.filter(|caller| caller.is_valid(now())).ok_or_else(Refusal::unauthenticated)?;
        caller.0.limiter.check().map_err(|_| {
            let mut refusal = Refusal::new(RefusalKind::TooMany, "rate_limited", "Rate limit exceeded");
            let limit = caller.rate_limit.unwrap_or(DEFAULT_RATE_LIMIT);
            refusal.body.details = Some(format!("This key may make {limit} requests a second."));
            refusal
        })?;
        Ok(caller)
    }
}
