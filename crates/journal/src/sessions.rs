//! Console sessions, by the hashes of their tokens.

use alloy_primitives::B256;
use sendonce_core::Millis;

use crate::db::{Rows, values};
use crate::{Journal, Result};

/// Signing in once more than this ends the oldest session of that secret.
const MAX_SESSIONS_OF_A_SECRET: u64 = 100;

impl Journal {
    /// The session stands for the secret with this hash, and so ends with it.
    pub async fn add_session(&self, token_hash: B256, secret_hash: B256, now: Millis, expires: Millis) -> Result<()> {
        let mut connection = self.store.begin().await?;
        let prune = "DELETE FROM sessions WHERE expires <= ? OR (secret_hash = ? AND token_hash NOT IN
            (SELECT token_hash FROM sessions WHERE secret_hash = ? ORDER BY expires DESC LIMIT ?))";
        let secret_hash = secret_hash.as_slice();
        connection.run(prune, &values![now, secret_hash, secret_hash, MAX_SESSIONS_OF_A_SECRET - 1]).await?;
        let insert = "INSERT INTO sessions (token_hash, secret_hash, expires) VALUES (?, ?, ?)";
        connection.run(insert, &values![token_hash.as_slice(), secret_hash, expires]).await?;
        self.store.commit(connection, &[]).await
    }

    /// The hash of the secret that signed in.
    pub async fn session(&self, token_hash: B256, now: Millis) -> Result<Option<B256>> {
        let sql = "SELECT secret_hash, expires FROM sessions WHERE token_hash = ?";
        let found = self.store.read(sql, &values![token_hash.as_slice()]).await?.optional::<([u8; 32], Millis)>()?;
        Ok(found.filter(|(_, expires)| now < *expires).map(|(secret_hash, _)| B256::new(secret_hash)))
    }

    pub async fn end_session(&self, token_hash: B256) -> Result<()> {
        let mut connection = self.store.begin().await?;
        connection.run("DELETE FROM sessions WHERE token_hash = ?", &values![token_hash.as_slice()]).await?;
        self.store.commit(connection, &[]).await
    }
}
