//! How much of the design the runs have reached.

use sendonce_core::port::Purpose;
use sendonce_core::{Decision, ExecutionFact, Fact, LaneFact, Reason, SlotFact, State};

use crate::dice::Fault;
use crate::excuses::Excuse;

const RARE_PATHS: [&str; 24] = [
    "orphaned",
    "guard_seen",
    "gap_filled",
    "child_pays",
    "change_split",
    "batch",
    "token_batch",
    "row_fails_alone",
    "row_matched",
    "unpaused",
    "scan_advanced",
    "scan_waived",
    "pending_replaced",
    "outside_withdrawn",
    "disputed",
    "recovered",
    "recovery_orphaned",
    "recognised",
    "ruled_out",
    "announced",
    "read_again",
    "waits_for_budget",
    "wallet_pays",
    "bumped_unsent",
];

/// Each count is of the runs that reached it.
#[derive(Clone, Debug)]
pub struct Counts {
    pub runs: u64,
    pub steps: u64,
    pub(crate) states: [u64; State::ALL.len()],
    pub(crate) reasons: [u64; Reason::ALL.len()],
    pub(crate) faults: [u64; Fault::ALL.len()],
    pub(crate) excuses: [u64; Excuse::ALL.len()],
    decisions: [u64; Decision::ALL.len()],
    paths: [u64; RARE_PATHS.len()],
}

impl Default for Counts {
    fn default() -> Self {
        Self {
            runs: 0,
            steps: 0,
            states: [0; _],
            reasons: [0; _],
            faults: [0; _],
            excuses: [0; _],
            decisions: [0; _],
            paths: [0; _],
        }
    }
}

impl Counts {
    pub(crate) fn note(&mut self, fact: &Fact) {
        let mut decided = |decision: Decision| self.decisions[decision as usize] = 1;
        let mut took = |path: &str| {
            RARE_PATHS.iter().zip(&mut self.paths).filter(|(name, _)| **name == path).for_each(|(_, runs)| *runs = 1);
        };
        match fact {
            Fact::Execution(_, ExecutionFact::Resolved { .. }) => decided(Decision::Resolve),
            Fact::Execution(_, ExecutionFact::Approved { .. }) => decided(Decision::Approve),
            Fact::Execution(_, ExecutionFact::Abandoned { reason: Reason::Rejected, .. }) => decided(Decision::Reject),
            Fact::Execution(_, ExecutionFact::Retried { .. }) => decided(Decision::Retry),
            Fact::Execution(_, ExecutionFact::Closed { .. }) => decided(Decision::Close),
            Fact::Execution(_, ExecutionFact::GuardSeen { .. }) => took("guard_seen"),
            Fact::Slot(_, SlotFact::CancelWanted { by: Some(_), .. }) => decided(Decision::Cancel),
            Fact::Slot(_, SlotFact::CapRaised { .. }) => decided(Decision::Bump),
            Fact::Slot(_, SlotFact::Resumed { .. }) => decided(Decision::Resume),
            Fact::Slot(_, SlotFact::Orphaned { .. }) => took("orphaned"),
            Fact::Slot(_, SlotFact::Bound { intents, .. }) if intents.is_empty() => took("gap_filled"),
            Fact::Slot(_, SlotFact::Bound { intents, inputs, .. }) if intents.len() > 1 => {
                took(if inputs.is_empty() { "token_batch" } else { "batch" })
            }
            Fact::Slot(_, SlotFact::Mined { spend })
                if spend.receipt().is_some_and(|receipt| !receipt.exceptions.is_empty()) =>
            {
                took("row_fails_alone")
            }
            Fact::Lane(LaneFact::Matched { row: Some(_), .. }) => took("row_matched"),
            Fact::Slot(_, SlotFact::Signed { terms, .. }) if terms.purpose == Purpose::Child => took("child_pays"),
            Fact::Slot(_, SlotFact::Signed { terms, .. }) if terms.change.len() > 1 => took("change_split"),
            Fact::Execution(_, ExecutionFact::Waiting { wait: sendonce_core::Wait::FeeBudget { .. } }) => {
                took("waits_for_budget")
            }
            Fact::Execution(_, ExecutionFact::Bumped { .. }) => took("bumped_unsent"),
            Fact::Slot(_, SlotFact::WalletPays { .. }) => took("wallet_pays"),
            Fact::Lane(LaneFact::Unpaused { .. }) => took("unpaused"),
            Fact::Lane(LaneFact::HistoryScanAdvanced { .. }) => took("scan_advanced"),
            Fact::Lane(LaneFact::HistoryScanWaived { .. }) => took("scan_waived"),
            Fact::Lane(LaneFact::PendingReplaced { .. }) => took("pending_replaced"),
            Fact::Lane(LaneFact::OutsideWithdrawn { .. }) => took("outside_withdrawn"),
            Fact::Lane(LaneFact::Disputed { .. }) => took("disputed"),
            Fact::Lane(LaneFact::RuledOut { .. }) => took("ruled_out"),
            Fact::Lane(LaneFact::Announced { .. }) => took("announced"),
            Fact::Execution(_, ExecutionFact::Recovered { .. }) => took("recovered"),
            Fact::Execution(_, ExecutionFact::RecoveryOrphaned) => took("recovery_orphaned"),
            Fact::Slot(_, SlotFact::Recognised { .. }) => took("recognised"),
            Fact::Lane(LaneFact::OutsideChecked { is_final: false, .. }) => took("read_again"),
            _ => {}
        }
    }

    pub fn add(&mut self, other: &Self) {
        let add = |sums: &mut [u64], more: &[u64]| sums.iter_mut().zip(more).for_each(|(sum, more)| *sum += more);
        (self.runs, self.steps) = (self.runs + other.runs, self.steps + other.steps);
        add(&mut self.states, &other.states);
        add(&mut self.reasons, &other.reasons);
        add(&mut self.faults, &other.faults);
        add(&mut self.excuses, &other.excuses);
        add(&mut self.decisions, &other.decisions);
        add(&mut self.paths, &other.paths);
    }

    pub fn lines(&self) -> Vec<(String, u64)> {
        let is_modelled = |reason: &Reason| reason.next_step().is_some();
        let uncertain = Reason::ALL.iter().zip(self.reasons).filter(|(reason, _)| is_modelled(reason));
        (State::ALL.iter().zip(self.states).map(|(state, runs)| (format!("state {state}"), runs)))
            .chain(uncertain.map(|(reason, runs)| (format!("uncertain {reason}"), runs)))
            .chain(Decision::ALL.iter().zip(self.decisions).map(|(word, runs)| (format!("decision {word}"), runs)))
            .chain(RARE_PATHS.iter().zip(self.paths).map(|(path, runs)| (format!("path {path}"), runs)))
            .chain(Fault::ALL.iter().zip(self.faults).map(|(fault, runs)| (format!("fault {fault:?}"), runs)))
            .chain(Excuse::ALL.iter().zip(self.excuses).map(|(excuse, runs)| (format!("excused {excuse:?}"), runs)))
            .collect()
    }

    pub fn unreached(&self) -> Vec<String> {
        // An excuse is no goal: the fewer runs need one, the better.
        let is_missing = |(name, runs): &(String, u64)| *runs == 0 && !name.starts_with("excused");
        self.lines().into_iter().filter(is_missing).map(|(name, _)| name).collect()
    }
}
