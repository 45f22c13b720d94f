//! Works out what a step's entries change for those who read the journal: rows, totals, notices and the summary.
//!
//! It owns the commit that is being built, and the counts in the summary. The lane calls `before` and `push` around
//! each entry, and `finish` and `forget_closed` at the end of the step.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use super::commands::Answer;
use super::context::Context;
use super::shortages::Shortages;
use super::timers::{Timer, Timers};
use crate::entry::{Entry, Fact, LaneFact, SlotFact};
use crate::intent::{ExecutionId, NATIVE};
use crate::ledger::{Execution, LaneState, Ledger};
use crate::port::{OutsideTx, TxId};
use crate::states::{State, Wait};
use crate::step::{Commit, Event, ExecutionRow, Notice};
use crate::summary::Summary;
use crate::tally::Share;
use crate::{Booking, Millis, Position, ShortAsset};

const UNEXPLAINED_SHOWN: usize = 100;
/// A change in the counts alone waits this long for a commit to carry it.
const COUNTS_MAY_LAG: Millis = 100;

#[derive(Clone, Debug, Default)]
pub(super) struct Projection {
    commit: Commit,
    /// How each execution that this step touches stood before it.
    before: BTreeMap<ExecutionId, Snapshot>,
    slots: BTreeSet<Position>,
    counts: Counts,
    shortages: Shortages,
    /// The work that has a slot and counts against the balance.
    unmined: BTreeSet<(Position, ExecutionId)>,
    /// Kept while no entry has changed it.
    unexplained: Option<Unexplained>,
    committed: Option<Summary>,
    counts_are_due: bool,
}

/// What the other parts say of the lane.
pub(super) struct LaneCondition {
    pub compared: bool,
    pub hold: Option<Wait>,
    pub short_budgets: BTreeMap<String, String>,
    pub stall: Option<Wait>,
    pub progress_at: Millis,
    pub surveying: bool,
    pub survey_progress: Option<String>,
}

#[derive(Clone, Debug)]
struct Unexplained {
    count: usize,
    marked: usize,
    newest: Vec<OutsideTx>,
}

#[derive(Clone, Copy, Debug)]
struct Snapshot {
    state: State,
    booking: Booking,
    is_final: bool,

    share: Share,
}

#[derive(Clone, Copy, Debug, Default)]
struct Counts {
    awaiting_approval: usize,
    unsent: usize,

    in_flight: usize,
    uncertain: usize,
}

impl Snapshot {
    fn of(ledger: &Ledger, execution: &Execution) -> Self {
        Self {
            state: ledger.state(execution),
            booking: ledger.booking(execution),
            is_final: ledger.is_final(execution),
            share: ledger.share(execution),
        }
    }

    fn events_since(self, before: Self) -> impl Iterator<Item = Event> {
        let changed = self.booking.executed != before.booking.executed;
        [
            (changed && before.booking.executed.is_some(), Event::Reorged),
            (changed && self.booking.executed == Some(true), Event::Completed),
            (changed && self.booking.executed == Some(false), Event::Failed),
            (self.state == State::Uncertain && before.state != State::Uncertain, Event::Uncertain),
            (self.is_final && !before.is_final, Event::Final),
        ]
        .into_iter()
        .filter_map(|(happened, event)| happened.then_some(event))
    }
}

impl Counts {
    fn add(&mut self, snapshot: Snapshot, change: isize) {
        let count = match snapshot.state {
            State::AwaitingApproval => &mut self.awaiting_approval,
            State::DecidedUnsent => &mut self.unsent,
            State::SubmissionPrepared | State::SentUnmined => &mut self.in_flight,
            State::Uncertain => &mut self.uncertain,
            _ => return,
        };
        *count = count.saturating_add_signed(change);
    }
}

impl Projection {
    pub fn new(ledger: &Ledger) -> Self {
        let mut projection = Self::default();
        for execution in ledger.executions() {
            projection.count(execution, Snapshot::of(ledger, execution));
        }
        projection
    }

    fn count(&mut self, execution: &Execution, now: Snapshot) {
        self.counts.add(now, 1);
        self.shortages.note(execution);
        match execution.position.map(|position| (position, execution.intent.id)) {
            Some(bound) if now.share.holding => self.unmined.insert(bound),
            Some(bound) => self.unmined.remove(&bound),
            None => false,
        };
    }

    pub fn on_admitted(&mut self, ledger: &Ledger, id: ExecutionId) {
        if let Some(execution) = ledger.execution(id) {
            self.count(execution, Snapshot::of(ledger, execution));
        }
    }

    pub fn on_answer(&mut self, number: u64, answer: Answer) {
        self.commit.answers.push((number, answer));
    }

    pub fn on_timer(&mut self) {
        self.counts_are_due = true;
    }

    /// Called before the entry is applied.
    pub fn before(&mut self, ledger: &Ledger, entry: &Entry) {
        let (ids, position) = match &entry.fact {
            Fact::Execution(id, _) => {
                (std::slice::from_ref(id), ledger.execution(*id).and_then(|execution| execution.position))
            }
            Fact::Slot(position, SlotFact::Bound { intents, .. }) => (intents.as_slice(), Some(*position)),
            Fact::Slot(position, _) => (ledger.slot(*position).map_or(&[][..], |slot| &slot.intents), Some(*position)),
            Fact::Lane(_) => {
                self.unexplained = None;
                return;
            }
        };
        self.slots.extend(position);
        for execution in ids.iter().filter_map(|id| ledger.execution(*id)) {
            self.before.entry(execution.intent.id).or_insert_with(|| Snapshot::of(ledger, execution));
        }
    }

    pub fn push(&mut self, entry: Entry) {
        self.commit.entries.push(entry);
    }

    pub fn finish(&mut self, cx: &Context, condition: LaneCondition, timers: &mut Timers) -> Commit {
        let ledger = &cx.ledger;
        let mut commit = std::mem::take(&mut self.commit);
        let touched = std::mem::take(&mut self.before).into_iter();
        let changes: Vec<(&Execution, Snapshot, Snapshot)> = touched
            .filter_map(|(id, before)| ledger.execution(id).map(|one| (one, before, Snapshot::of(ledger, one))))
            .collect();
        for (execution, before, now) in &changes {
            self.counts.add(*before, -1);
            self.count(execution, *now);
        }
        let summary = self.summary(cx, condition);

        let mut rows = BTreeMap::new();
        let mut notices = Vec::new();
        for entry in &commit.entries {
            match &entry.fact {
                Fact::Lane(fact) => notices.append(&mut notices_of(cx, fact)),
                Fact::Slot(_, SlotFact::WalletPays { detail }) => {
                    notices.push(Notice::Wallet(Event::OverBudget, detail.clone()));
                }
                _ => {}
            }
        }
        for (execution, before, now) in changes {
            let id = execution.intent.id;
            // A slot's executions close with it, below.
            let open = execution.position.is_some() || !now.is_final;
            if now.state != before.state || now.booking != before.booking || !open {
                rows.insert(id, ExecutionRow::of(ledger, execution, open));
            }
            if now.share != before.share {
                before.share.take_from(&execution.intent, &mut commit.tallies);
                now.share.add_to(&execution.intent, &mut commit.tallies);
            }
            let mut status = None;
            for event in now.events_since(before) {
                let status = status.get_or_insert_with(|| Arc::new(ledger.status(execution, &summary, cx.now.wall)));
                notices.push(Notice::Execution(event, status.clone()));
            }
        }
        let touched = std::mem::take(&mut self.slots).into_iter().filter_map(|position| ledger.slot(position));
        for slot in touched.filter(|slot| !ledger.slot_is_open(slot)) {
            commit.closed_slots.push(slot.position);
            for execution in ledger.members(slot) {
                rows.insert(execution.intent.id, ExecutionRow::of(ledger, execution, false));
            }
        }
        commit.tallies.retain(|_, change| !change.is_zero());
        commit.executions = rows.into_values().collect();
        self.publish(summary, &mut commit, cx, timers);
        commit.notices.append(&mut notices);
        commit
    }

    pub fn forget_closed(commit: &Commit, ledger: &mut Ledger) {
        for position in &commit.closed_slots {
            ledger.forget_slot(*position);
        }
        for row in commit.executions.iter().filter(|row| !row.open) {
            ledger.forget_execution(row.id);
        }
    }

    /// Adds the summary to the commit if it has changed, with the alerts that follow from the change.
    fn publish(&mut self, summary: Summary, commit: &mut Commit, cx: &Context, timers: &mut Timers) {
        let counts_are_due = std::mem::take(&mut self.counts_are_due);
        match &self.committed {
            Some(last) if *last == summary => return,
            // Until a provider has been asked, the summary of the last run says more.
            None if commit.is_empty() && cx.chain.account.is_none() && !cx.chain.is_unreachable() => return,
            Some(last) if commit.is_empty() && !counts_are_due && differs_only_in_counts(last, &summary) => {
                return timers.wake_by(Timer::Summary, cx.after(COUNTS_MAY_LAG));
            }
            _ => timers.cancel(&Timer::Summary),
        }
        let before = self.committed.replace(summary.clone()).unwrap_or_default();
        let mut notify = |event: Event, text: String| commit.notices.push(Notice::Wallet(event, text));
        if let Some((_, detail)) = summary.pause.as_ref().filter(|_| summary.pause != before.pause) {
            notify(Event::Paused, detail.clone());
        }
        // The figures of a wait for fees move with the market, and are no news.
        let is_known = |wait: &Wait, known: &Wait| {
            wait == known || (wait.is_for_fees() && std::mem::discriminant(wait) == std::mem::discriminant(known))
        };
        if let Some(wait) =
            summary.blocker().filter(|wait| !before.blocker().is_some_and(|known| is_known(wait, known)))
        {
            notify(Event::Blocked, format!("the wallet waits for {wait}"));
        }
        let is_new = |short: &&ShortAsset| before.shortages.iter().all(|known| known.asset != short.asset);
        for short in summary.shortages.iter().filter(is_new) {
            notify(Event::LowBalance, short.to_string());
        }
        if summary.low_balance && !before.low_balance && summary.shortages.is_empty() {
            let held = summary.balance.map(|balance| format!(": it holds {}", cx.rules.notation.coin(balance)));
            notify(Event::LowBalance, format!("the wallet's balance is low{}", held.unwrap_or_default()));
        }
        commit.summary = Some(summary);
    }

    fn summary(&mut self, cx: &Context, condition: LaneCondition) -> Summary {
        let (lane, Counts { awaiting_approval, unsent, in_flight, uncertain }) = (&cx.ledger.lane, self.counts);
        let unexplained = self.unexplained.get_or_insert_with(|| newest_unexplained(lane)).clone();
        let is_throttled = cx.chain.conditions.backlogged && unsent + in_flight > 0;
        let stall = condition.stall.or(is_throttled.then_some(Wait::RateLimit));
        Summary {
            compared: condition.compared,
            pause: lane.pause.clone().map(|(cause, detail)| match &lane.paused_again {
                Some(again) => (cause, format!("{detail}; then {again}")),
                None => (cause, detail),
            }),
            hold: lane.pause.as_ref().map(|_| Wait::Unpause).or(condition.hold.filter(|_| unsent > 0)),
            low_balance: cx.is_balance_low() || !self.shortages.is_empty() || matches!(stall, Some(Wait::Funds { .. })),
            stall,
            shortages: self.shortages.figures(cx),
            revision: lane.revision,
            short_budgets: condition.short_budgets,
            progress_at: condition.progress_at,
            overdue_after: cx.pace().overdue,
            balance: cx.chain.balances.get(NATIVE),
            balance_height: cx.chain.account.as_ref().filter(|_| cx.finds_spenders_with_account()).map(|(_, at)| *at),
            awaiting_approval,
            unsent,
            in_flight,
            unmined_from: self.unmined.first().map(|(position, _)| *position),
            uncertain,
            surveying: condition.surveying,
            survey_progress: condition.survey_progress,
            survey_gap: lane.survey_gap.clone(),
            unexplained_count: unexplained.count,
            marked_count: unexplained.marked,
            unexplained: unexplained.newest,
        }
    }
}

fn differs_only_in_counts(last: &Summary, new: &Summary) -> bool {
    let Summary { awaiting_approval, unsent, in_flight, .. } = *last;
    *last == Summary { awaiting_approval, unsent, in_flight, ..new.clone() }
}

fn newest_unexplained(lane: &LaneState) -> Unexplained {
    let mut open: Vec<_> = lane.unexplained.open().collect();
    open.sort_by_key(|outside| outside.order());
    let brief = |outside: &&OutsideTx| OutsideTx { actions: Vec::new(), ..(*outside).clone() };
    Unexplained {
        count: open.len(),
        marked: open.iter().filter(|outside| outside.tag().is_some()).count(),
        newest: open.iter().skip(open.len().saturating_sub(UNEXPLAINED_SHOWN)).map(brief).collect(),
    }
}

/// What people are told of a fact about the lane.
fn notices_of(cx: &Context, fact: &LaneFact) -> Vec<Notice> {
    let hash = |tx: &TxId| cx.model.format_hash(tx.as_slice());
    let tell = |text| Notice::Wallet(Event::OutsideTransaction, text);
    match fact {
        LaneFact::Announced { txs, unnamed } => {
            let describe = |outside: &OutsideTx| {
                let origin = if outside.tag().is_some() { "has our mark" } else { "has no mark of ours" };
                format!("transaction {} is not in the journal, and {origin}: {}", hash(&outside.tx), outside.summary)
            };
            let named = txs.iter().filter_map(|tx| cx.ledger.lane.unexplained.get(*tx)).map(describe);
            let rest = (*unnamed > 0).then(|| format!("{unnamed} earlier transaction(s) are not in the journal"));
            rest.into_iter().chain(named).map(tell).collect()
        }
        LaneFact::Duplicate { execution, txs: [first, second] } => {
            let text = format!("execution {execution} was paid twice, by {} and by {}", hash(first), hash(second));
            vec![Notice::Wallet(Event::Duplicate, text)]
        }
        _ => Vec::new(),
    }
}
