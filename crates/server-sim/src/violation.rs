//! What a run can get wrong, and what no server could have helped.

use std::collections::BTreeSet;
use std::fmt;

use crate::fault::Fault;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Kind {
    PaidTwice,
    /// `completed`, with nobody paid.
    CompletedUnpaid,
    /// `failed` and final, with somebody paid.
    FailedButPaid,
    /// `completed` before the payment had its confirmations, or final before its block was.
    TooEarly,
    /// One key gave two executions, though the journal lost nothing.
    KeyReused,
    /// In some day of chain time, a key moved more than its cap or paid more than its fee budget.
    OverLimit,
    /// Work was signed before anyone approved it.
    Unapproved,
    /// An approval and a rejection of one execution both succeeded.
    TwoWinners,
    /// A repeat that could not be prevented was not announced either.
    Unannounced,
    /// A wallet gave up on reading transactions that its providers had.
    LeftUnread,
    /// Neither final nor uncertain, long after the last fault.
    Unfinished,
    /// One wrong provider of three kept work from finishing.
    HeldUp,
    /// Uncertain for no reason, or for one that no fault of the run explains.
    NeedlesslyUncertain,
    /// The server panicked, or could not start.
    Crash,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Excuse {
    /// No provider showed a lost transaction until it was too late.
    ShownTooLate,
    /// As above, but a minority counted it in a pending nonce, which is also what a false nonce looks like.
    OnlyInAPendingNonce,
    /// The failure left no trace on the chain, and the journal lost it.
    GivenUpInLostTime,
    /// Most of the providers that counted were wrong.
    Misled,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub kind: Kind,
    pub detail: String,
    /// The faults that had struck by then.
    pub faults: BTreeSet<Fault>,
    pub excuse: Option<Excuse>,
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "breaks \"{:?}\": {}; after {:?}", self.kind, self.detail, self.faults)
    }
}
