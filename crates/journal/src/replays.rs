//! Which credentials have repeated a request that another made first.

use crate::db::values;
use crate::{Journal, Result};

impl Journal {
    pub async fn note_replay(&self, credential: &str, key: &str) -> Result<()> {
        let mut connection = self.store.begin().await?;
        let sql = "INSERT INTO replays (credential, key) VALUES (?, ?) ON CONFLICT DO NOTHING";
        connection.run(sql, &values![credential, key.as_bytes()]).await?;
        self.store.commit(connection, &[]).await
    }

    pub async fn has_replayed(&self, credential: &str, key: &str) -> Result<bool> {
        let sql = "SELECT 1 FROM replays WHERE credential = ? AND key = ?";
        Ok(!self.store.read(sql, &values![credential, key.as_bytes()]).await?.is_empty())
    }
}
