//! Credentials, by the hashes of their secrets.

use alloy_primitives::B256;
use sendonce_core::Millis;
use sendonce_core::policy::Credential;

use crate::db::{Row, Value, only, values};
use crate::{Journal, Result, Signal};

impl Journal {
    pub async fn add_credential(&self, credential: &Credential, secret_hash: B256) -> Result<()> {
        let sql = "INSERT INTO credentials (id, secret_hash, revoked_at, body) VALUES (?, ?, ?, ?) RETURNING 1";
        let body = serde_json::to_string(credential)?;
        let values = values![&credential.id, secret_hash.as_slice(), credential.revoked_at, body];
        self.change_credentials(sql, &values).await.map(drop)
    }

    /// Whether there is such a credential. Revoking it again keeps the first time.
    pub async fn revoke_credential(&self, id: &str, now: Millis) -> Result<bool> {
        let sql = "UPDATE credentials SET revoked_at = coalesce(revoked_at, ?) WHERE id = ? RETURNING 1";
        Ok(!id.contains('\0') && self.change_credentials(sql, &values![now, id]).await?)
    }

    async fn change_credentials(&self, sql: &str, values: &[Value]) -> Result<bool> {
        let mut link = self.store.begin().await?;
        link.script("UPDATE sendonce SET credentials_version = credentials_version + 1").await?;
        let found = !link.run(sql, values).await?.is_empty();
        self.store.commit(link, &[Signal::Credentials]).await?;
        Ok(found)
    }

    /// Revoked ones too, oldest first.
    pub async fn credentials(&self) -> Result<Vec<(B256, Credential)>> {
        let read =
            |row: &Row| Ok((row.bytes(0)?.into(), Credential { revoked_at: row.maybe_unsigned(1)?, ..row.json(2)? }));
        let found = self.store.read("SELECT secret_hash, revoked_at, body FROM credentials ORDER BY id", &[]).await?;
        let mut credentials: Vec<(B256, Credential)> = found.iter().map(read).collect::<Result<_>>()?;
        credentials.sort_by_key(|(_, credential)| credential.created_at);
        Ok(credentials)
    }

    /// Changes whenever a credential is added or revoked.
    pub async fn credentials_version(&self) -> Result<u64> {
        only(&self.store.read("SELECT credentials_version FROM sendonce", &[]).await?)?.unsigned(0)
    }
}
