//! Console sessions. A token is random, and the journal holds only its hash, so a session holds on every instance.
//!
//! Resuming one ends in an ordinary authentication, so scope, expiry, rotation, revocation and the rate limit apply
//! as they do everywhere else.

use std::time::Duration;

use super::keyring::{hash, new_secret};
use super::{Caller, Service};
use crate::clock::now;
use crate::refusal::Refusal;

pub const SESSION_LIFETIME: Duration = Duration::from_secs(12 * 60 * 60);

impl Service {
    /// The token that stands for this key until the session ends.
    pub(crate) async fn start_session(&self, secret: &str) -> Result<String, Refusal> {
        self.authenticate(Some(secret)).await?;
        let token = new_secret("")?;
        let expires_at = now().saturating_add(SESSION_LIFETIME.as_secs() * 1000);
        self.journal.add_session(hash(&token), hash(secret), now(), expires_at).await?;
        Ok(token)
    }

    pub(crate) async fn resume_session(&self, token: &str) -> Result<Caller, Refusal> {
        let secret_hash = self.journal.session(hash(token), now()).await?;
        self.authenticate_hash(secret_hash.ok_or_else(Refusal::unauthenticated)?).await
    }

    pub(crate) async fn end_session(&self, token: &str) -> Result<(), Refusal> {
        // Anyone can ask for this, so only a session that exists costs a write.
        if self.journal.session(hash(token), now()).await?.is_some() {
            self.journal.end_session(hash(token)).await?;
        }
        Ok(())
    }
}
