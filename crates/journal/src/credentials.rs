//! Credentials, by the hashes of their secrets.

use alloy_primitives::B256;
use sendonce_core::Millis;
use sendonce_core::policy::Credential;

use crate::db::{Json, Row, Rows, Value, values};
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
        let mut connection = self.store.begin().await?;
        connection.script("UPDATE sendonce SET credentials_version = credentials_version + 1").await?;
        let found = !connection.run(sql, values).await?.is_empty();
        self.store.commit(connection, &[Signal::Credentials]).await?;
        Ok(found)
    }

    /// Every credential, revoked or not, oldest first.
    pub async fn credentials(&self) -> Result<Vec<(B256, Credential)>> {
        let read = |row: &Row| {
            let (secret_hash, revoked_at, Json(credential)) = row.read()?;
            Ok((B256::new(secret_hash), Credential { revoked_at, ..credential }))
        };
        let found = self.store.read("SELECT secret_hash, revoked_at, body FROM credentials ORDER BY id", &[]).await?;
        let mut credentials: Vec<(B256, Credential)> = found.iter().map(read).collect::<Result<_>>()?;
        credentials.sort_by_key(|(_, credential)| credential.created_at);
        Ok(credentials)
    }

    /// Changes whenever a credential is added or revoked.
    pub async fn credentials_version(&self) -> Result<u64> {
        self.store.read("SELECT credentials_version FROM sendonce", &[]).await?.one()
    }
}
