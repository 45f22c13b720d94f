//! Holds what clients are told against the balances on the true chain.

use std::collections::BTreeSet;
use std::sync::Arc;

use parking_lot::Mutex;
use sendonce_client::wire::Execution;
use sendonce_core::Millis;
use sendonce_sandbox::{B256, Endpoint, Showing};
use sendonce_server::clock;

use crate::chain::{Signed, TrueChain};
use crate::fault::Fault;
use crate::plan::{Plan, Strike, Work};
use crate::record::{Record, Spell};
use crate::violation::{Excuse, Kind, Violation};

pub struct Judge {
    chain: Arc<TrueChain>,
    /// With one wrong provider of three, nothing may be uncertain even for a while.
    is_outvoted: bool,
    record: Mutex<Record>,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    cases: Vec<Case>,
    struck: BTreeSet<Fault>,
    reached: BTreeSet<String>,
    /// The transactions that were announced as duplicates.
    announced: BTreeSet<B256>,
    violations: Vec<Violation>,
}

/// What the client of one work has been told.
#[derive(Default)]
struct Case {
    /// The execution that its key last gave, and when that was asked for.
    execution: Option<(String, Millis)>,
    last_heard: String,
    gave_up: Option<GaveUp>,
    /// It was told of a final failure while most of the providers that counted were wrong.
    was_misled: bool,
    /// The outcomes that have been seen as final.
    seen_final: BTreeSet<(String, Millis)>,
    is_settled: bool,
    is_finished: bool,
    broken: BTreeSet<(Kind, Option<Excuse>)>,
}

#[derive(Clone, Copy)]
struct GaveUp {
    failed_at: Millis,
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

fn time_of(text: Option<&String>) -> Millis {
    let time = text.and_then(|text| text.parse::<jiff::Timestamp>().ok());
    time.and_then(|time| time.as_millisecond().try_into().ok()).unwrap_or_else(clock::now)
}

impl Judge {
    pub fn new(chain: Arc<TrueChain>, plan: &Plan) -> Self {
        let state = State { cases: plan.works.iter().map(|_| Case::default()).collect(), ..State::default() };
        Self {
            chain,
            is_outvoted: plan.is_unattended && plan.providers > 2,
            record: Mutex::new(Record { providers: plan.providers, ..Record::default() }),
            state: Mutex::new(state),
        }
    }

    pub fn struck(&self, fault: Fault) {
        self.state.lock().struck.insert(fault);
    }

    pub fn struck_provider(&self, &Strike { fault, provider, lasts, .. }: &Strike) {
        self.struck(fault);
        let from = clock::now();
        self.record.lock().spells.push(Spell { provider, fault, from, to: from + lasts.as_millis() as Millis });
    }

    pub fn rolled_back(&self, to: Millis) {
        self.record.lock().lost.push(to..=clock::now());
    }

    /// Notes the payments that the providers do not show now.
    pub fn look_at(&self, providers: &[Endpoint]) {
        for Signed { tx, .. } in self.chain.signed().iter().filter(|signed| signed.pays.is_some()) {
            let answers: Vec<Showing> = providers.iter().filter_map(|one| one.showing(*tx.tx_hash())).collect();
            let pooled = answers.iter().filter(|answer| **answer == Showing::InPendingNonce).count();
            if !answers.contains(&Showing::InBlock) && 2 * pooled <= answers.len() {
                let excuse = if pooled == 0 { Excuse::ShownTooLate } else { Excuse::OnlyInAPendingNonce };
                self.record.lock().hidden.entry(*tx.tx_hash()).or_default().push((clock::now(), excuse));
            }
        }
    }

    pub fn announced(&self, duplicates: [B256; 2]) {
        self.state.lock().announced.extend(duplicates);
    }

    pub fn key_answered(&self, work: &Work, execution: &Execution, asked_at: Millis) {
        let answer = (execution.execution_id.clone(), asked_at);
        let other = self.state.lock().cases[work.number].execution.replace(answer);
        // A slow answer can be from before a rollback, so the two may come in either order.
        if let Some((id, other_asked_at)) = other
            && id != execution.execution_id
            && !self.record.lock().went_back_since(asked_at.min(other_asked_at))
        {
            self.report(work, Kind::KeyReused, None);
        }
    }

    pub fn saw_failure(&self, work: &Work, failure: &impl std::fmt::Debug) {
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

        if is_uncertain(execution) && !self.explains(work, reason.as_deref()) {
            let was_misled = self.record.lock().explains_doubt(reason.as_deref(), clock::now());
            self.report(work, Kind::NeedlesslyUncertain, was_misled.then_some(Excuse::Misled));
        }
        if matches!(execution.status.as_str(), "completed" | "failed") {
            self.judge_outcome(work, execution);
        }
    }

    fn judge_outcome(&self, work: &Work, execution: &Execution) {
        let settled_at = time_of(execution.completed_at.as_ref());
        let outcome = (execution.execution_id.clone(), settled_at);
        let is_new_as_final = is_final(execution) && self.state.lock().cases[work.number].seen_final.insert(outcome);
        let was_misled = match is_final(execution) {
            true => self.record.lock().misleads_on_finality(settled_at..=clock::now()),
            false => self.record.lock().misleads_on_depth(settled_at),
        };
        if execution.status != "completed" {
            self.state.lock().cases[work.number].was_misled |= is_new_as_final && was_misled;
            return;
        }
        let chain = &self.chain;
        let is_borne_out =
            if is_final(execution) { chain.is_paid_for_good(work) } else { chain.has_been_confirmed(work) };
        if !is_borne_out {
            let kind = if chain.times_paid(work) == 0 { Kind::CompletedUnpaid } else { Kind::TooEarly };
            self.report(work, kind, was_misled.then_some(Excuse::Misled));
        }
    }

    /// The client takes this final outcome as the last word. A failure that it retries is judged by the count of payments.
    pub fn accepted_outcome(&self, work: &Work, execution: &Execution) {
        let case = &mut self.state.lock().cases[work.number];
        case.is_settled = true;
        if execution.status == "failed" {
            let left_a_trace = matches!(execution.state.as_deref(), Some("cancelled" | "reverted"));
            case.gave_up.get_or_insert(GaveUp { failed_at: time_of(execution.completed_at.as_ref()), left_a_trace });
        }
    }

    pub fn left_uncertain(&self, execution: &Execution) {
        self.state
            .lock()
            .reached
            .insert(format!("uncertain to the end, {}", execution.reason.as_deref().unwrap_or("")));
    }

    pub fn expect_all_settled(&self, works: &[Work]) {
        for work in works {
            if !self.state.lock().cases[work.number].is_settled {
                self.report(work, Kind::HeldUp, None);
            }
        }
    }

    pub fn finished(&self, work: &Work) {
        self.state.lock().cases[work.number].is_finished = true;
    }

    pub fn saw_gap(&self, gap: &str) {
        let was_misled = self.record.lock().misleads_on_finality(0..=clock::now());
        self.report_on_server(Kind::LeftUnread, gap.into(), was_misled.then_some(Excuse::Misled));
    }

    pub fn saw_excess(&self, excess: String) {
        self.report_on_server(Kind::OverLimit, excess, None);
    }

    pub fn saw_unapproved(&self, work: &Work) {
        self.report(work, Kind::Unapproved, None);
    }

    pub fn saw_two_winners(&self, work: &Work, asked_at: Millis) {
        if !self.record.lock().went_back_since(asked_at) {
            self.report(work, Kind::TwoWinners, None);
        }
    }

    pub fn crashed(&self, detail: String) {
        self.report_on_server(Kind::Crash, detail, None);
    }

    pub fn verdict(&self, works: &[Work]) -> Verdict {
        for work in works {
            self.judge_payments(work);
            if !self.state.lock().cases[work.number].is_finished {
                self.report(work, Kind::Unfinished, None);
            }
        }
        let State { struck, mut reached, violations, .. } = std::mem::take(&mut *self.state.lock());
        reached.extend(self.chain.has_mined_a_batch().then(|| "a token batch".into()));
        Verdict { struck, reached, violations }
    }

    fn judge_payments(&self, work: &Work) {
        let mut payments = self.chain.payments(work);
        payments.sort_by_key(|payment| self.chain.first_sent_at(payment));
        let (gave_up, misled) = {
            let case = &self.state.lock().cases[work.number];
            (case.gave_up, case.was_misled.then_some(Excuse::Misled))
        };
        if self.chain.times_paid(work) > payments.len() as u64 {
            self.report(work, Kind::PaidTwice, None);
        }
        for (nth, repeat) in payments.iter().enumerate() {
            let signed_at = self.chain.first_sent_at(repeat);
            for earlier in &payments[..nth] {
                let hidden = self.why_unseen(earlier, signed_at).filter(|_| !self.chain.steps_over(repeat, earlier));
                self.report(work, Kind::PaidTwice, hidden.or(misled));
                let is_announced = self.state.lock().announced.contains(repeat.tx.tx_hash());
                let can_know = earlier.is_marked && !self.record.lock().went_back_since(signed_at);
                if hidden.is_some() && can_know && !is_announced {
                    self.report(work, Kind::Unannounced, None);
                }
            }
        }
        if let Some((GaveUp { failed_at, left_a_trace }, payment)) = gave_up.zip(payments.first()) {
            let was_lost = !left_a_trace && self.record.lock().has_lost(failed_at);
            let is_later = self.chain.first_sent_at(payment) > failed_at;
            let forgotten = (was_lost && is_later).then_some(Excuse::GivenUpInLostTime);
            self.report(work, Kind::FailedButPaid, forgotten.or(self.why_unseen(payment, failed_at)).or(misled));
        }
    }

    fn why_unseen(&self, payment: &Signed, moment: Millis) -> Option<Excuse> {
        self.record.lock().hides(*payment.tx.tx_hash(), payment.sent_at, moment)
    }

    fn explains(&self, work: &Work, reason: Option<&str>) -> bool {
        let struck = &self.state.lock().struck;
        match reason {
            // Until it is refuted, a false nonce may be the very payment that its client wants to cancel.
            Some("possibly_paid_before") if work.cancels_after.is_some() && struck.contains(&Fault::FalseNonce) => true,
            _ if self.is_outvoted => false,
            Some("foreign_transaction" | "journal_behind_chain" | "possibly_paid_before") => {
                struck.contains(&Fault::OutsideTransaction) || struck.contains(&Fault::Rollback)
            }
            Some("slot_spent_by_unknown" | "providers_disagree") => struck.iter().any(|fault| fault.hides_evidence()),
            _ => false,
        }
    }

    fn hear(&self, work: &Work, news: String) {
        let case = &mut self.state.lock().cases[work.number];
        if case.last_heard != news {
            tracing::info!(execution = case.execution.as_ref().map(|(id, _)| id), "work {}: {news}", work.number);
            case.last_heard = news;
        }
    }

    fn report_on_server(&self, kind: Kind, detail: String, excuse: Option<Excuse>) {
        let mut state = self.state.lock();
        let violation = Violation { kind, detail, faults: state.struck.clone(), excuse };
        tracing::error!(?excuse, "{violation}");
        state.violations.push(violation);
    }

    fn report(&self, work: &Work, kind: Kind, excuse: Option<Excuse>) {
        let mut state = self.state.lock();
        let faults = state.struck.clone();
        let case = &mut state.cases[work.number];
        if case.broken.insert((kind, excuse)) {
            let detail = format!("work {} is {}", work.number, case.last_heard);
            let violation = Violation { kind, detail, faults, excuse };
            tracing::error!(?excuse, "{violation}");
            state.violations.push(violation);
        }
    }
}
