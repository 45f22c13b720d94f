//! What goes into a lane, and what comes out of it.

use std::sync::Arc;

use crate::decision::Command;
use crate::entry::Entry;
use crate::impossible::Impossible;
use crate::intent::{ExecutionId, Intent};
use crate::ledger::{Execution, Ledger};
use crate::port::{
    Answers, Check, Checked, Conditions, Dependency, Draft, HistoryScan, HistoryScanRound, Journaled, Observation,
    Query, RelayAnswer, RelayCall, Signed, Topic,
};
use crate::states::{State, Wait, fixed_words};
use crate::status::Status;
use crate::summary::Summary;
use crate::tally::{Budget, Limit, Tallies};
use crate::token_batch::Preparation;
use crate::{Booking, Millis, Position};

/// Each effect must be answered by its one input, also when it fails.
#[derive(Clone, Debug)]
pub enum Effect {
    /// Answered by [`Input::Observed`].
    Ask(Query),
    /// Answered by [`Input::Checked`], in the same order.
    Check(Vec<Check>),
    /// Reads the execution that each of these comes after. Answered by [`Input::Dependencies`], in the same order.
    ReadDependencies(Vec<Arc<Intent>>),
    /// Reads the lane's highest closed slots from the journal. Answered by [`Input::ClosedSlots`].
    ReadClosedSlots,
    /// Reads the fee budgets of these credentials on the lane's chain. Answered by [`Input::Budgets`], in the same order.
    ReadBudgets(Vec<String>),
    /// Simulates work again whose gas or fee the nodes have refused. Answered by [`Input::Estimated`], in the same order.
    Estimate(Vec<Check>),
    /// Reads whether the wallet can send batches of this token. With `may_set_up`, the next step towards that is admitted
    /// as work. Answered by [`Input::Prepared`].
    PrepareBatches { token: String, may_set_up: bool },
    /// Answered by [`Input::Signed`], in the same order.
    Sign(Vec<Draft>),
    /// Answered by [`Input::Broadcast`]. Lowest position first, which is the order to send them in.
    Broadcast(Vec<Journaled>),
    /// Answered by [`Input::HistoryScanned`].
    HistoryScan(HistoryScan),
    /// Answered by [`Input::Relayed`].
    Relay(RelayCall),
}

#[derive(Clone, Debug)]
pub enum Input {
    /// The journal has admitted this intent.
    Admitted(Arc<Intent>),
    /// The number comes back in [`Commit::answers`].
    Command(u64, Command),
    /// This credential has been revoked.
    Revoked(String),
    /// This credential has been changed, and now expires at this time, if any.
    KeyChanged(String, Option<Millis>),
    /// The chain has reached [`Lane::wanted_height`](crate::Lane::wanted_height). A lower height says that blocks have
    /// been replaced, or that no provider answers.
    Head(u64),
    Conditions(Conditions),
    /// Some execution has completed or failed, in any lane.
    OutcomeChanged,
    /// A request is waiting for the lane to have read the chain.
    Refresh,
    /// Someone is reading the wallet's state.
    WalletRead,
    /// Someone is reading the status of an execution that is not final.
    StatusRead,
    /// Empty if no provider answered.
    Observed(Topic, Vec<Observation>),
    Checked(Vec<Checked>),
    Dependencies(Vec<Dependency>),
    /// None if the journal could not be read.
    ClosedSlots(Option<ClosedSlots>),
    /// None if the journal could not be read.
    Budgets(Option<Vec<Budget>>),
    Estimated(Vec<Checked>),
    Prepared(Preparation),
    Signed(Vec<Result<Signed, String>>),
    Broadcast(Vec<Answers>),
    /// None if it should be tried again.
    HistoryScanned(Option<HistoryScanRound>),
    Relayed(Position, RelayAnswer),
}

/// Some slots that the lane has finished with: their intents, and the entries of both in the journal's order.
#[derive(Clone, Debug, Default)]
pub struct ClosedSlots {
    pub intents: Vec<Arc<Intent>>,
    pub entries: Vec<Entry>,
    /// When the chain's first block was made, if a provider says. No slot that was bound earlier was on this chain.
    pub chain_began_at: Option<Millis>,
}

/// A commit, and the effects that may follow it.
#[derive(Debug)]
#[must_use]
pub struct Step {
    pub(crate) commit: Commit,
    pub(crate) effects: Vec<Effect>,
}

impl Step {
    /// The only way to a step's effects: `write` must make the whole commit durable, or fail. After a failure the lane
    /// is ahead of its journal and must be thrown away. `write` is not called when there is nothing to write.
    pub async fn commit<E, Written>(self, write: impl FnOnce(Commit) -> Written) -> Result<Vec<Effect>, E>
    where
        Written: Future<Output = Result<(), E>>,
    {
        if !self.commit.is_empty() {
            write(self.commit).await?;
        }
        Ok(self.effects)
    }
}

/// What one step writes, all or nothing. Everything beside `entries` follows from them.
#[derive(Clone, Debug, Default)]
pub struct Commit {
    pub entries: Vec<Entry>,
    /// Look-up rows that changed.
    pub executions: Vec<ExecutionRow>,
    /// Slots that the lane has finished with.
    pub closed_slots: Vec<Position>,
    /// Amounts to add to the totals.
    pub tallies: Tallies,
    /// The fee budgets that it reserves from. If another lane has taken the room, the journal refuses the commit.
    pub limits: Vec<Limit>,
    pub summary: Option<Summary>,
    /// Each command's number, and why it was refused if it was.
    pub answers: Vec<(u64, Result<(), String>)>,
    pub notices: Vec<Notice>,
}

impl Commit {
    /// Says that the lane has stopped, and closes it to new work. It is empty if the summary says so already.
    pub fn stopping(last: Summary, error: &Impossible) -> Self {
        let wait = Wait::Repair { error: error.to_string() };
        if last.stall.as_ref() == Some(&wait) {
            return Self::default();
        }
        let notices = vec![Notice::Wallet(Event::Stopped, format!("the wallet waits for {wait}"))];
        let summary = Summary { compared: false, hold: Some(wait.clone()), stall: Some(wait), ..last };
        Self { summary: Some(summary), notices, ..Self::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty() && self.answers.is_empty() && self.summary.is_none()
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct ExecutionRow {
    pub id: ExecutionId,
    pub state: State,
    /// Recovery has to load it.
    pub open: bool,
    pub booking: Booking,
}

impl ExecutionRow {
    pub fn of(ledger: &Ledger, execution: &Execution, open: bool) -> Self {
        Self { id: execution.intent.id, state: ledger.state(execution), open, booking: ledger.booking(execution) }
    }
}

fixed_words!(
    /// Something that people or programs should hear of.
    Event {
        AwaitingApproval = "execution.awaiting_approval",
        Completed = "execution.completed",
        Failed = "execution.failed",
        Final = "execution.final",
        Uncertain = "execution.uncertain",
        Reorged = "execution.reorged",
        Retried = "execution.retried",
        Paused = "wallet.paused",
        Blocked = "wallet.blocked",
        Stopped = "wallet.stopped",
        LowBalance = "wallet.low_balance",
        OutsideTransaction = "wallet.outside_transaction",
        Duplicate = "wallet.duplicate",
        OverBudget = "wallet.over_budget",
    }
);

#[derive(Clone, Debug)]
pub enum Notice {
    Execution(Event, Arc<Status>),
    Wallet(Event, String),
}
