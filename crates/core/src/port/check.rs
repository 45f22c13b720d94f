//! What a lane asks again about work before it binds it.

use std::sync::Arc;

use crate::intent::{Intent, Observed};

/// Work whose simulation, condition or on-chain permissions are to be read again.
#[derive(Clone, Debug)]
pub struct Check {
    pub intent: Arc<Intent>,
    /// It has a slot, so only its `requires` are read.
    pub requires_only: bool,
    /// A provider that has not reached this block must not answer, since it could show a revert that is not there.
    pub not_before: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Checked {
    /// Its condition and its permissions are reported here whether or not they hold.
    Simulated(Observed),
    Reverts(String),
    /// No answer, or the wallet's balance is what stands in the way.
    NotYet,
}

/// What the journal says of an execution that other work comes after.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Dependency {
    Open,
    /// Also one that the journal does not hold.
    Failed,
    /// `height` is that of its receipt, where it has one.
    Done {
        chain: String,
        height: Option<u64>,
    },
    /// The journal did not answer.
    Unread,
}
