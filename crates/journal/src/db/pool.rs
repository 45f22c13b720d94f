//! Connections kept for reuse. sqlx's own pool pings each one that comes back, with no time limit: that costs a round
//! trip a statement, and a server that has vanished would keep every place taken.

use std::ops::{Deref, DerefMut};

use parking_lot::Mutex;
use tokio::sync::{Semaphore, SemaphorePermit};

use super::Link;
use super::link::ANSWER_TIMEOUT;
use crate::{JournalError, Result};

pub struct Pool {
    size: u32,
    places: Semaphore,
    idle: Mutex<Vec<Link>>,
}

/// A connection in use. It goes back to its pool only by [`Borrowed::give_back`]; dropping it closes it.
pub struct Borrowed<'a> {
    link: Link,
    pool: &'a Pool,
    _place: SemaphorePermit<'a>,
}

impl Pool {
    pub fn new(size: u32) -> Self {
        Self { size, places: Semaphore::new(size as usize), idle: Mutex::default() }
    }

    /// Also tells whether the connection has been used before, and so may have died since.
    pub async fn borrow(&self, connect: impl Future<Output = Result<Link>>) -> Result<(Borrowed<'_>, bool)> {
        let place = tokio::time::timeout(ANSWER_TIMEOUT, self.places.acquire()).await;
        let place = place.map_err(|_| JournalError::timed_out())?.map_err(|_| JournalError::closed())?;
        let idle = self.idle.lock().pop();
        let used = idle.is_some();
        let link = match idle {
            Some(link) => link,
            None => connect.await?,
        };
        Ok((Borrowed { link, pool: self, _place: place }, used))
    }

    pub fn forget_idle(&self) {
        self.idle.lock().clear();
    }

    pub async fn close(&self) {
        let _all = self.places.acquire_many(self.size).await;
        self.places.close();
        let idle = std::mem::take(&mut *self.idle.lock());
        for link in idle {
            if let Err(error) = link.close().await {
                tracing::debug!("closing a connection: {error}");
            }
        }
    }
}

impl Borrowed<'_> {
    pub fn give_back(self) {
        if self.link.is_reusable() {
            self.pool.idle.lock().push(self.link);
        }
    }

    pub async fn commit(mut self) -> Result<()> {
        self.link.commit().await?;
        self.give_back();
        Ok(())
    }
}

impl Deref for Borrowed<'_> {
    type Target = Link;

    fn deref(&self) -> &Link {
        &self.link
    }
}

impl DerefMut for Borrowed<'_> {
    fn deref_mut(&mut self) -> &mut Link {
        &mut self.link
    }
}
