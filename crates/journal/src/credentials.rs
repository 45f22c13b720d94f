//! Credentials by the hashes of their secrets, and the log of their changes.

use alloy_primitives::B256;
use sendonce_core::policy::Credential;
use sendonce_core::{Decider, Millis};
use serde::{Deserialize, Serialize};

use crate::db::{Json, PooledConnection, Row, Rows, Signal, values};
use crate::{Journal, Result};

/// Its JSON is part of the stored format.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct KeyEvent {
    pub at: Millis,
    pub key: String,
    pub change: KeyChange,
    /// None where it is not known, as for the first key.
    pub by: Option<Decider>,
    /// The settings that it gave the key, in words.
    pub detail: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum KeyChange {
    Created,
    Updated,
    Rotated,
    Revoked,
}

impl KeyChange {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Created => "created",
            Self::Updated => "updated",
            Self::Rotated => "rotated",
            Self::Revoked => "revoked",
        }
    }
}

impl Journal {
    pub async fn add_credential(&self, credential: &Credential, secret_hash: B256, event: &KeyEvent) -> Result<()> {
        let mut connection = self.begin_key_change().await?;
        let sql = "INSERT INTO credentials (id, secret_hash, revoked_at, body) VALUES (?, ?, ?, ?)";
        let body = serde_json::to_string(credential)?;
        connection.run(sql, &values![&credential.id, secret_hash.as_slice(), credential.revoked_at, body]).await?;
        self.end_key_change(connection, Some(event)).await.map(drop)
    }

    /// Changes nothing, and says so, if the stored credential is no longer `before`.
    pub async fn update_credential(&self, before: &Credential, after: &Credential, event: &KeyEvent) -> Result<bool> {
        let mut connection = self.begin_key_change().await?;
        let found = connection.run(&format!("{CREDENTIALS} WHERE id = ?"), &values![&before.id]).await?;
        let is_current = found.first().map(read).transpose()?.is_some_and(|(_, stored)| stored == *before);
        if is_current {
            let values = values![serde_json::to_string(after)?, &before.id];
            connection.run("UPDATE credentials SET body = ? WHERE id = ?", &values).await?;
        }
        self.end_key_change(connection, is_current.then_some(event)).await
    }

    /// No earlier secret of the event's key holds past `grace_ends`. False if the key is revoked.
    pub async fn rotate_credential(&self, secret_hash: B256, grace_ends: Millis, event: &KeyEvent) -> Result<bool> {
        let mut connection = self.begin_key_change().await?;
        let retire = "INSERT INTO retired_secrets (secret_hash, credential, ends)
            SELECT secret_hash, id, ? FROM credentials WHERE id = ? AND revoked_at IS NULL RETURNING 1";
        let is_live = !connection.run(retire, &values![grace_ends, &event.key]).await?.is_empty();
        if is_live {
            let shorten = "UPDATE retired_secrets SET ends = ? WHERE credential = ? AND ends > ?";
            connection.run(shorten, &values![grace_ends, &event.key, grace_ends]).await?;
            connection.run("DELETE FROM retired_secrets WHERE ends <= ?", &values![event.at]).await?;
            let replace = "UPDATE credentials SET secret_hash = ? WHERE id = ?";
            connection.run(replace, &values![secret_hash.as_slice(), &event.key]).await?;
        }
        self.end_key_change(connection, is_live.then_some(event)).await
    }

    /// Says whether this revoked the event's key. Revoking it again keeps the first time.
    pub async fn revoke_credential(&self, event: &KeyEvent) -> Result<bool> {
        let mut connection = self.begin_key_change().await?;
        let sql = "UPDATE credentials SET revoked_at = ? WHERE id = ? AND revoked_at IS NULL RETURNING 1";
        let was_live = !connection.run(sql, &values![event.at, &event.key]).await?.is_empty();
        self.end_key_change(connection, was_live.then_some(event)).await
    }

    /// The version's row lock puts all changes of keys in one order.
    async fn begin_key_change(&self) -> Result<PooledConnection<'_>> {
        let mut connection = self.store.begin().await?;
        connection.script("UPDATE sendonce SET credentials_version = credentials_version + 1").await?;
        Ok(connection)
    }

    async fn end_key_change(&self, mut connection: PooledConnection<'_>, event: Option<&KeyEvent>) -> Result<bool> {
        if let Some(event) = event {
            connection.run("INSERT INTO key_events (body) VALUES (?)", &values![serde_json::to_string(event)?]).await?;
        }
        self.store.commit(connection, &[Signal::Credentials]).await?;
        Ok(event.is_some())
    }

    /// Every credential, revoked or not, oldest first.
    pub async fn credentials(&self) -> Result<Vec<(B256, Credential)>> {
        let found = self.store.read(&format!("{CREDENTIALS} ORDER BY id"), &[]).await?;
        let mut credentials: Vec<(B256, Credential)> = found.iter().map(read).collect::<Result<_>>()?;
        credentials.sort_by_key(|(_, credential)| credential.created_at);
        Ok(credentials)
    }

    /// The earlier secrets of rotated credentials: the credential's id, the hash, and the end of its grace.
    pub async fn retired_secrets(&self) -> Result<Vec<(String, B256, Millis)>> {
        let found = self.store.read("SELECT credential, secret_hash, ends FROM retired_secrets", &[]).await?;
        Ok(found.all()?.into_iter().map(|(id, hash, ends)| (id, B256::new(hash), ends)).collect())
    }

    /// Changes whenever a credential does.
    pub async fn credentials_version(&self) -> Result<u64> {
        self.store.read("SELECT credentials_version FROM sendonce", &[]).await?.one()
    }

    /// Oldest first.
    pub async fn key_events(&self) -> Result<Vec<KeyEvent>> {
        let found = self.store.read("SELECT body FROM key_events ORDER BY seq", &[]).await?;
        found.iter().map(|row| row.column(0).map(|Json(event)| event)).collect()
    }
}

const CREDENTIALS: &str = "SELECT secret_hash, revoked_at, body FROM credentials";

fn read(row: &Row) -> Result<(B256, Credential)> {
    let (secret_hash, revoked_at, Json(credential)) = row.read()?;
    Ok((B256::new(secret_hash), Credential { revoked_at, ..credential }))
}
