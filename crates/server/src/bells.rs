//! How requests, lanes and the supervisor wake each other. Every ring is a hint: the journal holds the facts.

use std::sync::atomic::AtomicBool;

use tokio::sync::Notify;

/// One lane's.
#[derive(Default)]
pub(crate) struct Bells {
    /// An intent or a command awaits the lane.
    pub inbox: Notify,
    /// Someone is reading the wallet's state.
    pub refresh: Notify,
    /// Someone is reading the status of one of its executions.
    pub status_read: Notify,
    /// Another instance has committed something that a request here may be waiting for.
    pub committed_elsewhere: Notify,
    pub runs_here: AtomicBool,
}

#[derive(Default)]
pub(crate) struct Leases {
    /// Leases may have changed hands.
    pub changed: Notify,
    /// The database was out of reach, and may have come back without commits that a running lane relies on.
    pub reconnected: AtomicBool,
}
