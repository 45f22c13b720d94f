//! Runs the lanes that this instance holds: the I/O around the core's decisions.

mod driver;
mod effects;
mod placement;
mod supervisor;

use std::sync::atomic::AtomicBool;

use tokio::sync::Notify;

pub(crate) use self::supervisor::{Leases, forward_signals, supervise};

/// How requests and a lane wake each other. Every ring is a hint: the journal holds the facts.
#[derive(Default)]
pub(crate) struct Bells {
    /// An intent or a command awaits the lane.
    pub inbox: Notify,
    /// Someone is reading the lane's state.
    pub refresh: Notify,
    /// Another instance has committed something that a request here may be waiting for.
    pub committed_elsewhere: Notify,
    pub runs_here: AtomicBool,
}
