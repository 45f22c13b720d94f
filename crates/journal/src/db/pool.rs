//! Connections kept for reuse. sqlx's own pool pings each one that comes back, with no time limit: that costs a round
//! trip a statement, and a server that has vanished would tie up the whole pool.

use std::ops::{Deref, DerefMut};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::connection::{ANSWER_TIMEOUT, Connection};
use crate::{JournalError, Result};

pub struct Pool {
    size: u32,
    permits: Semaphore,
    idle: Mutex<Vec<Connection>>,
}

/// A connection in use. It goes back to its pool only by [`PooledConnection::give_back`]; dropping it closes it.
pub struct PooledConnection<'a> {
    connection: Connection,
    pool: &'a Pool,
    _permit: SemaphorePermit<'a>,
}

impl Pool {
    pub fn new(size: u32) -> Self {
        Self { size, permits: Semaphore::new(size as usize), idle: Mutex::default() }
    }

    /// Also tells whether the connection has been used before, and so may have died since.
    pub async fn borrow(
        &self,
        connect: impl Future<Output = Result<Connection>>,
    ) -> Result<(PooledConnection<'_>, bool)> {
        let permit = tokio::time::timeout(ANSWER_TIMEOUT, self.permits.acquire()).await;
        let permit = permit.map_err(|_| JournalError::timed_out())?.map_err(|_| JournalError::closed())?;
        let idle = self.idle.lock().pop();
        let used = idle.is_some();
        let connection = match idle {
            Some(connection) => connection,
            None => connect.await?,
        };
        Ok((PooledConnection { connection, pool: self, _permit: permit }, used))
    }

    pub fn forget_idle(&self) {
        self.idle.lock().clear();
    }

    pub async fn close(&self) {
        let _all = self.permits.acquire_many(self.size).await;
        self.permits.close();
        let idle = std::mem::take(&mut *self.idle.lock());
        for connection in idle {
            if let Err(error) = connection.close().await {
                tracing::debug!("closing a connection: {error}");
            }
        }
    }
}

impl PooledConnection<'_> {
    pub fn give_back(self) {
        if self.connection.is_reusable() {
            self.pool.idle.lock().push(self.connection);
        }
    }

    pub async fn commit(mut self) -> Result<()> {
        self.connection.commit().await?;
        self.give_back();
        Ok(())
    }
}

impl Deref for PooledConnection<'_> {
    type Target = Connection;

    fn deref(&self) -> &Connection {
        &self.connection
    }
}

impl DerefMut for PooledConnection<'_> {
    fn deref_mut(&mut self) -> &mut Connection {
        &mut self.connection
    }
}
