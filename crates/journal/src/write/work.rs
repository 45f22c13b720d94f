//! The writes that can share a transaction, and their answers.

use std::sync::Arc;

use sendonce_core::tally::Limit;
use sendonce_core::{Commit, Decider, ExecutionId, Intent, LaneId, Millis, U256};

use crate::{Delivery, Mark};

/// A close and a lane's commit answer [`Admitted::New`] once they are written.
pub enum Work {
    Admit(Admission),
    Close { id: ExecutionId, by: Decider, at: Millis },
    Commit(Box<LaneCommit>),
}

#[derive(Clone, Debug)]
pub struct Admission {
    /// Of one lane and one credential. All are admitted, or none.
    pub intents: Vec<Arc<Intent>>,
    /// They hold for the intents together.
    pub limits: Vec<Limit>,
    /// Given when, and only when, there is one intent and it has `retry_of`.
    pub retried_by: Option<Decider>,
    /// They are queued only if the intents are admitted.
    pub deliveries: Vec<Delivery>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Admitted {
    New,
    KeyTaken(ExecutionId),
    /// `used` is the total without these intents.
    OverLimit {
        limit: Limit,
        used: U256,
    },
    Paused,
    NotCompared,
    /// The wallet belongs to another organisation.
    OtherOrg,
    Revoked,
    AlreadyRetried(ExecutionId),
    Closed,
}

pub struct LaneCommit {
    pub lane: LaneId,
    pub commit: Commit,
    pub holder: String,
    pub epoch: u64,
    pub mark: Mark,
    pub deliveries: Vec<Delivery>,
}
