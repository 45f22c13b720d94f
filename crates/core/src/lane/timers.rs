//! Every deadline of a lane, in one table, on the monotonic clock. A timer that fires early is harmless.

use std::collections::BTreeMap;

use crate::port::Topic;
use crate::time::Instant;

/// Timers that are due together fire in this order.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Timer {
    /// Work may have been paid by a journal that was lost.
    Suspects,
    /// A transaction that has an execution's tag has yet to be verified.
    Matches,
    /// The chain has yet to catch up with the journal, or to mine an outside transaction.
    Reconcile,
    /// A round of a history scan that failed may be tried again.
    HistoryScan,
    Expiry,
    /// Waiting work may have become able to go.
    Queue,
    Dependencies,
    /// A slot may need signing, offering or handing over again.
    Deliver,
    /// Evidence that was missing or disputed may be there now.
    Confirm,
    Finality,
    /// The providers may by now agree on whether a final block was replaced.
    FinalBlocks,
    /// Someone wants the wallet's state to be fresh.
    Refresh,
    Idle,
    /// The balance that is shown has yet to reflect the latest payment.
    Balance,
    /// The summary has changed, and no commit has carried it.
    Summary,
    /// The fee budgets could not be read, and are not asked for again before this.
    Budgets,
    /// A query failed or has to rest, and is not asked again before this.
    Retry(Topic),
}

#[derive(Clone, Debug, Default)]
pub(super) struct Timers(BTreeMap<Timer, Instant>);

impl Timers {
    /// The earlier of two deadlines holds.
    pub fn wake_by(&mut self, timer: Timer, at: Instant) {
        let deadline = self.0.entry(timer).or_insert(at);
        *deadline = at.min(*deadline);
    }

    pub fn cancel(&mut self, timer: &Timer) {
        self.0.remove(timer);
    }

    pub fn is_set(&self, timer: &Timer) -> bool {
        self.0.contains_key(timer)
    }

    pub fn take_due(&mut self, now: Instant) -> Vec<Timer> {
        self.0.extract_if(.., |_, at| *at <= now).map(|(timer, _)| timer).collect()
    }

    pub fn next(&self) -> Option<Instant> {
        self.0.values().min().copied()
    }
}
