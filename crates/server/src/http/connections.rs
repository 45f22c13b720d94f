//! Limits connections and the memory of request bodies, so that slow or surplus clients cannot starve the rest.
//!
//! A connection is idle whenever it is the client's turn: to send headers, to send a body, or to read a reply.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use parking_lot::Mutex;
use tokio::sync::{Notify, OwnedSemaphorePermit, Semaphore};
use tokio::time::Instant;

/// A body up to this size is always taken, so that large ones never keep an ordinary payment out.
pub const SMALL_BODY_BYTES: usize = 16 << 10;
/// What all larger bodies may take beyond that, from their first byte until their requests are answered.
pub const BODY_BUDGET_BYTES: usize = 64 << 20;

/// Since when a connection has been idle, and its number.
type IdleKey = (Instant, u64);

pub struct ConnectionLimiter {
    permits: Arc<Semaphore>,
    body_budget: Arc<Semaphore>,
    /// The idle connections, oldest first, each with the signal that closes it.
    idle: Mutex<BTreeMap<IdleKey, Arc<Notify>>>,
}

impl ConnectionLimiter {
    pub fn new(connections: usize) -> Arc<Self> {
        let [permits, body_budget] = [connections, BODY_BUDGET_BYTES].map(|size| Arc::new(Semaphore::new(size)));
        Arc::new(Self { permits, body_budget, idle: Mutex::default() })
    }

    /// At the limit, this closes the connection that has been idle longest. None if no connection is idle.
    pub async fn admit(self: &Arc<Self>, number: u64) -> Option<Arc<Connection>> {
        let permit = match self.permits.clone().try_acquire_owned() {
            Ok(permit) => permit,
            Err(_) => {
                self.idle.lock().pop_first()?.1.notify_one();
                self.permits.clone().acquire_owned().await.ok()?
            }
        };
        let connection = Connection {
            limiter: self.clone(),
            number,
            closing: Arc::default(),
            state: Mutex::default(),
            _permit: permit,
        };
        connection.mark_idle();
        Some(Arc::new(connection))
    }

    pub fn close_idle_for(&self, limit: Duration) {
        let mut idle = self.idle.lock();
        while let Some(oldest) = idle.first_entry().filter(|oldest| oldest.key().0.elapsed() >= limit) {
            oldest.remove().notify_one();
        }
    }
}

/// One connection's share of the limits. Each request carries it as an extension.
pub struct Connection {
    limiter: Arc<ConnectionLimiter>,
    number: u64,
    closing: Arc<Notify>,
    state: Mutex<State>,
    _permit: OwnedSemaphorePermit,
}

#[derive(Default)]
struct State {
    idle_since: Option<Instant>,
    /// The latest request has had its answer, which may still be on its way.
    is_answered: bool,
    body: Option<OwnedSemaphorePermit>,
}

impl Connection {
    pub fn mark_idle(&self) {
        let mut state = self.state.lock();
        let now = Instant::now();
        if state.idle_since.is_none() {
            state.idle_since = Some(now);
            self.limiter.idle.lock().insert((now, self.number), self.closing.clone());
        }
    }

    pub fn mark_busy(&self) {
        let mut state = self.state.lock();
        state.is_answered = false;
        if let Some(since) = state.idle_since.take() {
            self.limiter.idle.lock().remove(&(since, self.number));
        }
    }

    /// Whether it waits for the rest of a request, of which nothing has been carried out.
    pub fn awaits_request(&self) -> bool {
        let state = self.state.lock();
        state.idle_since.is_some() && !state.is_answered
    }

    /// Whether the budget covers a body that has grown to this size. If not, the body's whole share is given back.
    pub fn hold_body(&self, bytes: usize) -> bool {
        let held = &mut self.state.lock().body;
        let covered = SMALL_BODY_BYTES + held.as_ref().map_or(0, OwnedSemaphorePermit::num_permits);
        if bytes <= covered {
            return true;
        }
        let wanted = u32::try_from(bytes - covered).unwrap_or(u32::MAX);
        let earlier = held.take();
        let Ok(mut share) = self.limiter.body_budget.clone().try_acquire_many_owned(wanted) else { return false };
        if let Some(earlier) = earlier {
            share.merge(earlier);
        }
        *held = Some(share);
        true
    }

    pub fn mark_answered(&self) {
        {
            let mut state = self.state.lock();
            state.body = None;
            state.is_answered = true;
        }
        self.mark_idle();
    }

    /// Returns when the limiter closes this connection.
    pub async fn closing(&self) {
        self.closing.notified().await;
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        // A closed connection must not stay in the list of idle ones.
        self.mark_busy();
    }
}
