//! The defects that the server is known to have. Remove an entry once it is fixed: the test fails if it is not found.

use crate::fault::Fault::{self, Rollback};
use crate::violation::Kind::{self, FailedButPaid, PaidTwice};
use crate::violation::Violation;

#[derive(Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct KnownFailure {
    /// The violation by which the test must find it.
    pub kind: Kind,
    /// All of these must have struck.
    pub after: &'static [Fault],
    /// What else the same defect can lead to, too seldom for a test to count on.
    or: &'static [Kind],
}

pub const KNOWN_FAILURES: &[KnownFailure] = &[
    // The journal is compared with the chain only when a lane starts, so a payment that is not shown then is missed.
    KnownFailure { kind: PaidTwice, after: &[Rollback], or: &[FailedButPaid] },
];

impl KnownFailure {
    pub fn explains(&self, violation: &Violation) -> bool {
        (self.kind == violation.kind || self.or.contains(&violation.kind))
            && self.after.iter().all(|fault| violation.faults.contains(fault))
    }
}
