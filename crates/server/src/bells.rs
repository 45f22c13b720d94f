//! How requests, lanes and the supervisor wake each other. Every ring is a hint: the journal holds the facts.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use tokio::sync::Notify;

/// One lane's.
#[derive(Default)]
pub(crate) struct Bells {
    /// An intent or a command awaits the lane.
    pub inbox: Notify,
    /// A request is waiting for the lane to have read the chain.
    pub refresh: Notify,
    /// Someone is reading the wallet's state.
    pub wallet_read: Notify,
    /// Someone is reading the status of one of its executions.
    pub status_read: Notify,
    /// Another instance has committed something that a request here may be waiting for.
    pub committed_elsewhere: Notify,
    pub runs_here: AtomicBool,
    /// It has started here, and has yet to hear from a provider or give up on one.
    pub awaits_first_reading: AtomicBool,
}

impl Bells {
    pub fn is_reading_for_the_first_time(&self) -> bool {
        self.runs_here.load(Relaxed) && self.awaits_first_reading.load(Relaxed)
    }
}

#[derive(Default)]
pub(crate) struct Leases {
    /// Leases may have changed hands.
    pub changed: Notify,
    /// The database was out of reach, and may have come back without commits that a running lane relies on.
    pub reconnected: AtomicBool,
}
