//! Who has decided what, so that a decision that was made on an outdated view can be refused.

use crate::entry::{Entry, ExecutionFact, Fact, SlotFact};
use crate::ledger::{Execution, Ledger};
use crate::states::{Decider, Decision, Reason};

/// It grows whenever something happens that changes what a decision would do.
pub type Revision = u32;

/// A lane's refusal of a command whose revision is not the current one.
pub const DECIDED_SINCE: &str = "it has changed since you looked";

impl Ledger {
    /// `retry` and `close` do not count, as they go past the lane and nothing can be decided after either.
    pub fn revision(&self, execution: &Execution) -> Revision {
        // Once it is in a batch, its cancel takes the others with it.
        let of_slot =
            self.slot_of(execution).map(|slot| slot.decisions.saturating_add((slot.intents.len() > 1).into()));
        execution.decisions.saturating_add(of_slot.unwrap_or(0))
    }
}

impl ExecutionFact {
    pub(crate) fn is_revision(&self) -> bool {
        matches!(self, Self::Approved { .. } | Self::Bumped { .. } | Self::Abandoned { .. } | Self::Resolved { .. })
    }
}

impl SlotFact {
    pub(crate) fn is_revision(&self) -> bool {
        matches!(self, Self::CancelWanted { .. } | Self::CapRaised { .. } | Self::Resumed { .. })
    }
}

impl Entry {
    /// The decision that it records, if a person made one.
    pub fn decision(&self) -> Option<(Decision, &Decider)> {
        Some(match &self.fact {
            Fact::Execution(_, fact) => match fact {
                ExecutionFact::Approved { by } => (Decision::Approve, by),
                ExecutionFact::Bumped { by, .. } => (Decision::Bump, by),
                ExecutionFact::Abandoned { reason: Reason::Rejected, by, .. } => (Decision::Reject, by.as_ref()?),
                ExecutionFact::Abandoned { by, .. } => (Decision::Cancel, by.as_ref()?),
                ExecutionFact::Resolved { by, .. } => (Decision::Resolve, by),
                ExecutionFact::Retried { by, .. } => (Decision::Retry, by),
                ExecutionFact::Closed { by } => (Decision::Close, by),
                _ => return None,
            },
            Fact::Slot(_, SlotFact::CancelWanted { by, .. }) => (Decision::Cancel, by.as_ref()?),
            Fact::Slot(_, SlotFact::CapRaised { by, .. }) => (Decision::Bump, by),
            Fact::Slot(_, SlotFact::Resumed { by }) => (Decision::Resume, by),
            Fact::Slot(..) | Fact::Lane(_) => return None,
        })
    }
}
