//! What a run can get wrong.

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
    /// Uncertain for no reason, or for one that no fault of the run explains.
    NeedlesslyUncertain,
    /// Neither final nor uncertain, long after the last fault.
    Unfinished,
    /// The server panicked, or could not start.
    Crash,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Violation {
    pub kind: Kind,
    pub detail: String,
    /// The faults that had struck by then.
    pub faults: BTreeSet<Fault>,
}

impl fmt::Display for Violation {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(out, "breaks \"{:?}\": {}; after {:?}", self.kind, self.detail, self.faults)
    }
}
