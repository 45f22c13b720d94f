//! What goes into a lane, and what comes out of it.

use serde::{Deserialize, Serialize};

use crate::amount::U256;
use crate::decision::Command;
use crate::entry::Entry;
use crate::intent::{ExecutionId, Intent};
use crate::port::{
    Answers, Check, Checked, Draft, Journaled, Look, OutsideTx, RelayAnswer, RelayCall, Signed, Survey, Surveyed, View,
};
use crate::status::Status;
use crate::tally::Tallies;
use crate::words::{PauseCause, State, Wait, words};
use crate::{Millis, Position};

/// Each effect must be answered by its one input, also when it fails.
#[derive(Clone, Debug)]
pub enum Effect {
    /// Answered by [`Input::Looked`].
    Look(Look),
    /// Answered by [`Input::Checked`], in the same order.
    Check(Vec<Check>),
    /// Answered by [`Input::Signed`], in the same order.
    Sign(Vec<Draft>),
    /// Answered by [`Input::Broadcast`]. Lowest position first, which is the order to send them in.
    Broadcast(Vec<Journaled>),
    /// Answered by [`Input::Surveyed`].
    Survey(Survey),
    /// Answered by [`Input::Relayed`].
    Relay(RelayCall),
}

#[derive(Clone, Debug)]
pub enum Input {
    /// The journal has admitted this intent.
    Admitted(std::sync::Arc<Intent>),
    /// The number comes back in [`Commit::answers`].
    Command(u64, Command),
    /// This credential has been revoked.
    Revoked(String),
    /// A block has been announced.
    NewHead,
    /// Whether blocks are being announced, so that polling can slow down.
    Subscribed(bool),
    /// Someone is reading the lane's state, and would like it fresh.
    Refresh,
    /// None if no provider answered.
    Looked(Option<Box<View>>),
    Checked(Vec<Checked>),
    Signed(Vec<Result<Signed, String>>),
    Broadcast(Vec<Answers>),
    /// None if it should be tried again.
    Surveyed(Option<Surveyed>),
    Relayed(Position, RelayAnswer),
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
    pub summary: Option<Summary>,
    /// Each command's number, and why it was refused if it was.
    pub answers: Vec<(u64, Result<(), String>)>,
    pub notices: Vec<Notice>,
}

impl Commit {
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
}

/// The lane as any instance may show it. It is a cache: the lane writes it afresh whenever it starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    /// The lane has compared its journal with the chain since it started.
    pub compared: bool,
    pub pause: Option<(PauseCause, String)>,
    /// Why no slot is being bound.
    pub hold: Option<Wait>,
    /// Why the oldest transaction is not being mined.
    pub stall: Option<Wait>,
    /// Where slots are mined in order, when one last was.
    pub progress_at: Millis,
    pub overdue_after: Millis,
    pub balance: Option<U256>,
    /// The block that the balance is from, where it is a sum of coins that only the lane knows.
    pub balance_height: Option<u64>,
    pub low_balance: bool,
    pub unsent: usize,
    pub in_flight: usize,
    pub uncertain: usize,
    pub surveying: bool,
    pub survey_gap: Option<String>,
    pub unexplained_count: usize,
    /// The newest few of them.
    pub unexplained: Vec<OutsideTx>,
}

impl Default for Summary {
    fn default() -> Self {
        Self {
            compared: false,
            pause: None,
            hold: None,
            stall: None,
            progress_at: 0,
            overdue_after: Millis::MAX,
            balance: None,
            balance_height: None,
            low_balance: false,
            unsent: 0,
            in_flight: 0,
            uncertain: 0,
            surveying: false,
            survey_gap: None,
            unexplained_count: 0,
            unexplained: Vec::new(),
        }
    }
}

words!(
    /// Something that people or programs should hear of.
    Event {
        Completed = "execution.completed",
        Failed = "execution.failed",
        Final = "execution.final",
        Uncertain = "execution.uncertain",
        Reorged = "execution.reorged",
        Retried = "execution.retried",
        Paused = "wallet.paused",
        Blocked = "wallet.blocked",
        LowBalance = "wallet.low_balance",
    }
);

#[derive(Clone, Debug)]
pub enum Notice {
    Execution(Event, std::sync::Arc<Status>),
    Wallet(Event, String),
}
