//! Look-up by idempotency key. Every request makes one, so those that come together share a query.

use std::collections::HashMap;
use std::sync::Arc;

use sendonce_core::ExecutionId;
use tokio::sync::{mpsc, oneshot};

use crate::db::{Row, Rows, Store, Values, values};
use crate::{Journal, Result, queue, rows};

const MAX_BATCH: usize = 512;

/// Finds each key among its organisation's own intents, or else among those that came to it with a wallet. The
/// subqueries leave a planner nothing but look-ups by the whole key.
pub const OWNERS: &str = "SELECT column1, column2, coalesce(
        (SELECT id FROM intents WHERE org = column1 AND key = column2),
        (SELECT (SELECT id FROM intents AS i WHERE i.org = k.from_org AND key = column2 AND i.lane + 0 = k.lane) AS id
            FROM inherited_keys AS k WHERE heir = column1 ORDER BY id NULLS LAST LIMIT 1)
    ) FROM ({rows}) AS r";

#[derive(PartialEq, Eq, Hash)]
pub struct Key {
    org: i64,
    key: Vec<u8>,
}

impl Key {
    pub fn new(org: &str, key: &str) -> Self {
        Self { org: rows::name_hash(&[org]), key: key.into() }
    }

    pub fn values(&self) -> Values {
        values![self.org, self.key.as_slice()]
    }
}

/// Reads the answer to [`OWNERS`].
pub fn owners(rows: &[Row]) -> Result<HashMap<Key, ExecutionId>> {
    let found: Vec<(i64, Vec<u8>, Option<ExecutionId>)> = rows.all()?;
    Ok(found.into_iter().filter_map(|(org, key, id)| Some((Key { org, key }, id?))).collect())
}

pub struct LookUp {
    key: Key,
    reply: oneshot::Sender<Result<Option<ExecutionId>>>,
}

impl Journal {
    pub async fn find_key(&self, org: &str, key: &str) -> Result<Option<ExecutionId>> {
        queue::ask(&self.look_ups, |reply| LookUp { key: Key::new(org, key), reply }).await
    }

    /// One answer for each key, in order.
    pub async fn find_keys(&self, org: &str, keys: &[&str]) -> Result<Vec<Option<ExecutionId>>> {
        let asked: Vec<Values> = keys.iter().map(|key| Key::new(org, key).values()).collect();
        let owners = owners(&self.store.read_each(OWNERS, &asked).await?)?;
        Ok(keys.iter().map(|key| owners.get(&Key::new(org, key)).copied()).collect())
    }
}

pub fn spawn(store: &Arc<Store>) -> mpsc::Sender<LookUp> {
    let (sender, mut queue) = mpsc::channel::<LookUp>(MAX_BATCH);
    let store = Arc::downgrade(store);
    tokio::spawn(async move {
        let mut asked = Vec::new();
        while queue.recv_many(&mut asked, MAX_BATCH).await > 0
            && let Some(store) = store.upgrade()
        {
            let keys: Vec<Values> = asked.iter().map(|look_up| look_up.key.values()).collect();
            let found = store.read_each(OWNERS, &keys).await.and_then(|rows| owners(&rows));
            drop(store);
            for LookUp { key, reply } in asked.drain(..) {
                let _ = reply.send(found.as_ref().map(|owners| owners.get(&key).copied()).map_err(Clone::clone));
            }
        }
    });
    sender
}
