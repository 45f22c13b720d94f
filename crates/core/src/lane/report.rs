//! Works out what a step's entries change for those who read the journal: rows, totals, notices and the summary.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::Lane;
use crate::Position;
use crate::entry::{Entry, Fact, SlotFact};
use crate::intent::{ExecutionId, NATIVE};
use crate::ledger::{Execution, Ledger};
use crate::step::{Commit, Event, ExecutionRow, Notice, Summary};
use crate::tally::Share;
use crate::words::{State, Wait};

const UNEXPLAINED_SHOWN: usize = 100;

#[derive(Clone, Debug, Default)]
pub(super) struct Report {
    pub commit: Commit,
    pub summary_due: bool,
    /// The summary as last committed.
    summary: Option<Summary>,
    /// How each execution that this step touches stood before it.
    before: BTreeMap<ExecutionId, Standing>,
    slots: BTreeSet<Position>,
}

#[derive(Clone, Copy, Debug)]
struct Standing {
    state: State,
    executed: Option<bool>,
    is_final: bool,
    share: Share,
}

impl Standing {
    fn of(ledger: &Ledger, execution: &Execution) -> Self {
        Self {
            state: ledger.state(execution),
            executed: ledger.executed(execution),
            is_final: ledger.is_final(execution),
            share: ledger.share(execution),
        }
    }

    fn events_since(self, before: Self) -> impl Iterator<Item = Event> {
        let settled = self.executed != before.executed;
        [
            (settled && before.executed.is_some(), Event::Reorged),
            (settled && self.executed == Some(true), Event::Completed),
            (settled && self.executed == Some(false), Event::Failed),
            (self.state == State::Uncertain && before.state != State::Uncertain, Event::Uncertain),
            (self.is_final && !before.is_final, Event::Final),
        ]
        .into_iter()
        .filter_map(|(happened, event)| happened.then_some(event))
    }
}

impl Report {
    /// Called before the entry is applied.
    pub fn note(&mut self, ledger: &Ledger, entry: &Entry) {
        let (ids, position) = match &entry.fact {
            Fact::Execution(id, _) => {
                (std::slice::from_ref(id), ledger.execution(*id).and_then(|execution| execution.position))
            }
            Fact::Slot(position, SlotFact::Bound { intents, .. }) => (intents.as_slice(), Some(*position)),
            Fact::Slot(position, _) => (ledger.slot(*position).map_or(&[][..], |slot| &slot.intents), Some(*position)),
            Fact::Lane(_) => return,
        };
        self.slots.extend(position);
        for execution in ids.iter().filter_map(|id| ledger.execution(*id)) {
            self.before.entry(execution.intent.id).or_insert_with(|| Standing::of(ledger, execution));
        }
    }
}

impl Lane {
    pub(super) fn finish(&mut self) -> Commit {
        let mut commit = std::mem::take(&mut self.report.commit);
        if std::mem::take(&mut self.report.summary_due) {
            self.summarise(&mut commit);
        }
        let (ledger, unwritten) = (&self.ledger, Summary::default());
        let summary = self.report.summary.as_ref().unwrap_or(&unwritten);
        let mut rows = BTreeMap::new();
        for (id, before) in std::mem::take(&mut self.report.before) {
            let Some(execution) = ledger.execution(id) else { continue };
            let now = Standing::of(ledger, execution);
            // A slot's executions close with it, below.
            let open = execution.position.is_some() || !now.is_final;
            if now.state != before.state || !open {
                rows.insert(id, ExecutionRow { id, state: now.state, open });
            }
            if now.share != before.share {
                before.share.take_from(&execution.intent, &mut commit.tallies);
                now.share.add_to(&execution.intent, &mut commit.tallies);
            }
            let mut status = None;
            for event in now.events_since(before) {
                let status = status.get_or_insert_with(|| Arc::new(ledger.status(execution, summary, self.now)));
                commit.notices.push(Notice::Execution(event, status.clone()));
            }
        }
        let touched = std::mem::take(&mut self.report.slots).into_iter().filter_map(|position| ledger.slot(position));
        for slot in touched.filter(|slot| !ledger.slot_is_open(slot)) {
            commit.closed_slots.push(slot.position);
            for execution in ledger.members(slot) {
                let id = execution.intent.id;
                rows.insert(id, ExecutionRow { id, state: ledger.state(execution), open: false });
            }
        }
        commit.tallies.retain(|_, change| !change.is_zero());
        commit.executions = rows.into_values().collect();
        commit.closed_slots.iter().for_each(|position| self.forget(*position));
        for row in commit.executions.iter().filter(|row| !row.open) {
            self.ledger.executions.remove(&row.id);
        }
        commit
    }

    fn summarise(&mut self, commit: &mut Commit) {
        let summary = self.summary();
        if self.report.summary.as_ref() == Some(&summary) {
            return;
        }
        let before = self.report.summary.replace(summary.clone()).unwrap_or_default();
        let mut notify = |event: Event, text: String| commit.notices.push(Notice::Wallet(event, text));
        if let Some((_, detail)) = summary.pause.as_ref().filter(|_| summary.pause != before.pause) {
            notify(Event::Paused, detail.clone());
        }
        if let Some(wait @ Wait::Operator { .. }) = summary.stall.as_ref().filter(|_| summary.stall != before.stall) {
            notify(Event::Blocked, format!("the wallet waits for {wait}"));
        }
        if summary.low_balance && !before.low_balance {
            notify(Event::LowBalance, "the wallet's balance is low".into());
        }
        commit.summary = Some(summary);
    }

    fn summary(&self) -> Summary {
        let (ledger, lane) = (&self.ledger, &self.ledger.lane);
        let (mut unsent, mut in_flight, mut uncertain, mut short) = (0, 0, 0, false);
        for execution in ledger.executions() {
            match ledger.state(execution) {
                State::DecidedUnsent => {
                    unsent += 1;
                    short |= matches!(execution.waiting.as_deref(), Some(Wait::Funds { .. }));
                }
                State::SubmissionPrepared | State::SentUnmined => in_flight += 1,
                State::Uncertain => uncertain += 1,
                _ => {}
            }
        }
        let stall = match (self.flight.blocker, self.outside_gap()) {
            (Some(execution), _) => Some(Wait::Operator { execution }),
            _ if self.looks.failed => Some(Wait::Provider),
            _ if self.is_ahead_of_chain() || (self.view.is_some() && self.compared.is_none()) => {
                Some(Wait::ChainBehindJournal)
            }
            (_, Some(position)) => Some(Wait::Gap { position }),
            _ => self.flight.stall.clone(),
        };
        let balance = self.view.as_ref().and_then(|view| view.balances.get(NATIVE).copied());
        let under_mark = balance.zip(self.rules.low_balance).is_some_and(|(balance, mark)| balance < mark);
        let in_order = self.view.as_ref().is_some_and(|view| view.sequence.is_some());
        let unexplained = lane.unexplained.values().filter(|outside| !outside.actions.is_empty());
        let summary = self.report.summary.as_ref().filter(|last| last.unexplained_count == unexplained.clone().count());
        let shown = summary.map(|last| last.unexplained.clone()).unwrap_or_else(|| {
            let mut newest: Vec<_> = unexplained.clone().collect();
            newest.sort_by_key(|outside| std::cmp::Reverse(outside.height.unwrap_or(u64::MAX)));
            let brief =
                |outside: &crate::port::OutsideTx| crate::port::OutsideTx { actions: Vec::new(), ..outside.clone() };
            newest.into_iter().take(UNEXPLAINED_SHOWN).map(brief).collect()
        });
        Summary {
            compared: self.compared.is_some(),
            pause: lane.pause.clone(),
            hold: lane.pause.as_ref().map(|_| Wait::Unpause).or(self.queue.hold.clone().filter(|_| unsent > 0)),
            low_balance: under_mark || short || matches!(stall, Some(Wait::Funds { .. })),
            stall,
            progress_at: if in_order { self.flight.progress.at } else { 0 },
            overdue_after: self.pace.overdue,
            balance,
            balance_height: self.view.as_ref().filter(|_| !in_order).map(|view| view.head()),
            unsent,
            in_flight,
            uncertain,
            surveying: self.runnable_survey().is_some(),
            survey_gap: lane.survey_gap.clone(),
            unexplained_count: unexplained.count(),
            unexplained: shown,
        }
    }
}
