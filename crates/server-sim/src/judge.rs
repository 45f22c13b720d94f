//! Holds what clients are told against the balances on the true chain.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use sendonce_client::wire::Execution;
use tokio::time::Instant;

use crate::api::Failure;
use crate::chain::TrueChain;
use crate::fault::Fault;
use crate::plan::Work;
use crate::violation::{Kind, Violation};

pub struct Judge {
    chain: Arc<TrueChain>,
    started: Instant,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    cases: Vec<Case>,
    struck: BTreeSet<Fault>,
    /// The stretches of time that the journal has forgotten.
    lost: Vec<(Instant, Instant)>,
    reached: BTreeSet<String>,
    violations: Vec<Violation>,
}

/// What the client of one work has been told.
#[derive(Default)]
struct Case {
    execution: Option<String>,
    last_heard: String,
    /// When it first took an outcome as the last word.
    settled_at: Option<Instant>,
    gave_up: Option<GaveUp>,
    is_finished: bool,
    broken: BTreeSet<Kind>,
}

#[derive(Clone, Copy)]
struct GaveUp {
    asked_at: Instant,
    told_at: Instant,
    /// A cancel or a revert is on the chain. Work that was given up without a slot is only in the journal.
    left_a_trace: bool,
}

pub struct Verdict {
    pub struck: BTreeSet<Fault>,
    /// The states and reasons that clients saw.
    pub reached: BTreeSet<String>,
    pub violations: Vec<Violation>,
}

pub fn is_final(execution: &Execution) -> bool {
    execution.is_final == Some(true)
}

pub fn is_uncertain(execution: &Execution) -> bool {
    execution.state.as_deref() == Some("uncertain")
}

impl Judge {
    pub fn new(chain: Arc<TrueChain>, works: &[Work]) -> Self {
        let state = State { cases: works.iter().map(|_| Case::default()).collect(), ..State::default() };
        Self { chain, started: Instant::now(), state: Mutex::new(state) }
    }

    pub fn struck(&self, fault: Fault) {
        self.state.lock().struck.insert(fault);
    }

    pub fn rolled_back(&self, to: Instant) {
        self.state.lock().lost.push((to, Instant::now()));
    }

    pub fn key_answered(&self, work: &Work, execution: &str) {
        let earlier = self.state.lock().cases[work.number].execution.replace(execution.into());
        if earlier.is_some_and(|earlier| earlier != execution) && !self.faults_of(work).contains(&Fault::Rollback) {
            self.report(work, Kind::KeyReused);
        }
    }

    pub fn saw_failure(&self, work: &Work, failure: &Failure) {
        self.hear(work, format!("{failure:?}"));
    }

    pub fn saw(&self, work: &Work, execution: &Execution) {
        let Execution { state, reason, waiting_for, .. } = execution;
        let words: Vec<&str> = [state, reason].into_iter().flatten().map(String::as_str).collect();
        let words = words.join(", ");
        let finality = if is_final(execution) { ", final" } else { "" };
        let wait = waiting_for.as_ref().map(|wait| format!(", waiting for {wait}")).unwrap_or_default();
        self.hear(work, format!("{words}{finality}{wait}"));
        self.state.lock().reached.insert(words);

        let chain = &self.chain;
        if chain.times_paid(work) > 1 {
            self.report(work, Kind::PaidTwice);
        }
        let is_borne_out =
            if is_final(execution) { chain.is_paid_for_good(work) } else { chain.has_been_confirmed(work) };
        if execution.status == "completed" && !is_borne_out {
            self.report(work, if chain.times_paid(work) == 0 { Kind::CompletedUnpaid } else { Kind::TooEarly });
        }
        if is_uncertain(execution) && !self.explains(reason.as_deref()) {
            self.report(work, Kind::NeedlesslyUncertain);
        }
    }

    /// The client takes this final outcome as the last word. A failure that it retries is judged by the count of payments.
    pub fn accepted_outcome(&self, work: &Work, execution: &Execution, asked_at: Instant) {
        let case = &mut self.state.lock().cases[work.number];
        case.settled_at.get_or_insert(Instant::now());
        if execution.status == "failed" {
            let left_a_trace = matches!(execution.state.as_deref(), Some("cancelled" | "reverted"));
            case.gave_up.get_or_insert(GaveUp { asked_at, told_at: Instant::now(), left_a_trace });
        }
    }

    pub fn finished(&self, work: &Work) {
        self.state.lock().cases[work.number].is_finished = true;
    }

    pub fn crashed(&self, detail: String) {
        let mut state = self.state.lock();
        let faults = state.struck.clone();
        state.violations.push(Violation { kind: Kind::Crash, detail, faults });
    }

    pub fn verdict(&self, works: &[Work]) -> Verdict {
        for work in works {
            if self.chain.times_paid(work) > 1 {
                self.report(work, Kind::PaidTwice);
            }
            if self.chain.times_paid(work) > 0 && self.failure_stands(work) {
                self.report(work, Kind::FailedButPaid);
            }
            if !self.state.lock().cases[work.number].is_finished {
                self.report(work, Kind::Unfinished);
            }
        }
        let State { struck, reached, violations, .. } = std::mem::take(&mut *self.state.lock());
        Verdict { struck, reached, violations }
    }

    /// No server can keep to a failure that was only in the journal, once the journal has lost it.
    fn failure_stands(&self, work: &Work) -> bool {
        let state = self.state.lock();
        state.cases[work.number].gave_up.is_some_and(|failure| {
            let was_lost = state.lost.iter().any(|(from, to)| *from <= failure.told_at && failure.asked_at <= *to);
            failure.left_a_trace || !was_lost
        })
    }

    fn explains(&self, reason: Option<&str>) -> bool {
        let struck = &self.state.lock().struck;
        match reason {
            Some("foreign_transaction" | "journal_behind_chain" | "possibly_paid_before") => {
                struck.contains(&Fault::OutsideTransaction) || struck.contains(&Fault::Rollback)
            }
            Some("slot_spent_by_unknown" | "providers_disagree") => struck.iter().any(|fault| fault.hides_evidence()),
            _ => false,
        }
    }

    /// A rollback counts against a work only if the journal may have lost something of it.
    fn faults_of(&self, work: &Work) -> BTreeSet<Fault> {
        let state = self.state.lock();
        let settled_at = state.cases[work.number].settled_at;
        let overlaps = |(from, to): &(Instant, Instant)| {
            self.started + work.starts <= *to && settled_at.is_none_or(|settled_at| *from <= settled_at)
        };
        let lost_something = state.lost.iter().any(overlaps);
        state.struck.iter().copied().filter(|fault| *fault != Fault::Rollback || lost_something).collect()
    }

    fn hear(&self, work: &Work, news: String) {
        let case = &mut self.state.lock().cases[work.number];
        if case.last_heard != news {
            tracing::info!(case.execution, "work {}: {news}", work.number);
            case.last_heard = news;
        }
    }

    fn report(&self, work: &Work, kind: Kind) {
        let faults = self.faults_of(work);
        let mut state = self.state.lock();
        let case = &mut state.cases[work.number];
        if case.broken.insert(kind) {
            let detail = format!("work {} is {}", work.number, case.last_heard);
            let violation = Violation { kind, detail, faults };
            tracing::error!("{violation}");
            state.violations.push(violation);
        }
    }
}
