//! Carries out operators' decisions.

use super::Lane;
use crate::Position;
use crate::decision::{Command, Needed, Order, Ruling};
use crate::entry::{ExecutionFact, LaneFact, SlotFact};
use crate::intent::ExecutionId;
use crate::ledger::{Execution, Ledger};
use crate::port::{Survey, TxHash};
use crate::words::{Decider, PauseCause, Reason};

type Done = Result<(), &'static str>;

impl Lane {
    pub(super) fn obey(&mut self) {
        // A decision on a lane that has just started waits for its first look, which may change what is allowed.
        if !self.looks.tried {
            return;
        }
        for (number, Command { order, by }) in std::mem::take(&mut self.commands) {
            let done = match order {
                Order::Cancel(id) => self.cancel(id, by),
                Order::Withdraw(id) => self.withdraw(id, by),
                Order::Bump(id, cap) => self.raise_cap(id, cap, by),
                Order::Resume(id) => self.resume(id, by),
                Order::Resolve(id, executed) => self.resolve(id, executed, by),
                Order::Pause => self.pause(by),
                Order::Survey(since_height) => self.survey_back_to(since_height),
                Order::Refresh => Ok(()),
                Order::Unpause { dismiss, dismiss_all } => self.unpause(&dismiss, dismiss_all, by),
            };
            self.report.commit.answers.push((number, done.map_err(String::from)));
            self.report.summary_due = true;
            self.queue.reconsider();
            self.looks.refresh(self.pace);
            self.looks.by(0);
        }
    }

    /// The execution, if the decision is allowed and has not been made already.
    fn ruled(
        &self,
        id: ExecutionId,
        rule: impl Fn(&Ledger, &Execution) -> Ruling,
    ) -> Result<Option<&Execution>, &'static str> {
        let execution = self.ledger.execution(id).ok_or("it has already settled")?;
        Ok((rule(&self.ledger, execution)? == Needed::Yes).then_some(execution))
    }

    fn cancel(&mut self, id: ExecutionId, by: Decider) -> Done {
        let Some(execution) = self.ruled(id, Ledger::may_cancel)? else { return Ok(()) };
        if execution.position.is_none() && !self.trusts_journal() {
            return Err(
                "the wallet is still comparing its journal with the chain, so it may have been paid; try again",
            );
        }
        self.give_up(id, Reason::Requested, by.did("cancelled it"), Some(by));
        self.ruled(id, Ledger::may_cancel).map(drop)
    }

    fn withdraw(&mut self, id: ExecutionId, by: Decider) -> Done {
        let bound = self.ruled(id, Ledger::may_cancel)?.is_some_and(|execution| execution.position.is_some());
        if bound && !self.model.cancels_on_lapse() {
            return Err("it is part of a batch, which only an operator can cancel");
        }
        self.cancel(id, by)
    }

    fn raise_cap(&mut self, id: ExecutionId, cap: Option<u64>, by: Decider) -> Done {
        let Some(last) = self.ruled(id, Ledger::may_bump)?.and_then(|execution| execution.position) else {
            return Ok(());
        };
        if cap.is_some_and(|cap| cap <= self.rules.fee_cap) {
            return Err("maxFee must be above the chain's configured fee cap");
        }
        let cap = cap.unwrap_or(self.rules.fee_cap.saturating_mul(2));
        let raised: Vec<Position> = self.positions(|slot| {
            slot.position <= last && !slot.is_spent() && slot.doubt.is_none() && slot.raised_cap < Some(cap)
        });
        for position in raised {
            self.record_slot(position, SlotFact::CapRaised { cap, by: by.clone() });
            self.hints(position).urgent = true;
        }
        Ok(())
    }

    fn resume(&mut self, id: ExecutionId, by: Decider) -> Done {
        if let Some(position) = self.ruled(id, Ledger::may_resume)?.and_then(|execution| execution.position) {
            self.record_slot(position, SlotFact::Resumed { by });
            self.hints.remove(&position);
            self.lapses.due = true;
        }
        Ok(())
    }

    fn resolve(&mut self, id: ExecutionId, executed: bool, by: Decider) -> Done {
        if self.ruled(id, |ledger, execution| ledger.may_resolve(execution, executed))?.is_some() {
            self.record_execution(id, ExecutionFact::Resolved { executed, by });
        }
        Ok(())
    }

    fn pause(&mut self, by: Decider) -> Done {
        if self.ledger.lane.pause.is_none() {
            let detail = by.did("paused it");
            self.record_lane(LaneFact::Paused { cause: PauseCause::Operator, detail, by: Some(by) });
        }
        Ok(())
    }

    fn survey_back_to(&mut self, since_height: u64) -> Done {
        let in_order = self.view.as_ref().ok_or("no provider has answered yet; try again")?.sequence.is_some();
        // One for each run of outside positions, since our own lie between them.
        let runs = self.ledger.lane.outside.iter().map(|range| Some((range.start, range.end)));
        self.further_surveys =
            runs.chain((!in_order).then_some(None)).map(|positions| Survey { positions, since_height }).collect();
        if self.ledger.lane.survey.is_none() {
            self.want_further_survey();
        }
        Ok(())
    }

    fn unpause(&mut self, dismiss: &[TxHash], dismiss_all: bool, by: Decider) -> Done {
        if self.is_paused_behind_chain() && self.compared.is_none() {
            return Err(
                "the wallet has not yet compared its journal with the chain; try again once a provider answers",
            );
        }
        // Work admitted just before the pause must not slip through it.
        self.lapses.due = true;
        self.lapse();
        let lane = &self.ledger.lane;
        let open = lane.unexplained.values().filter(|outside| !outside.actions.is_empty()).map(|outside| outside.tx);
        let txs: Vec<TxHash> = open.filter(|tx| dismiss_all || dismiss.contains(tx)).collect();
        if !txs.is_empty() {
            self.record_lane(LaneFact::Dismissed { txs, by: by.clone() });
        }
        if self.ledger.lane.pause.is_some() {
            self.record_lane(LaneFact::Unpaused { by });
        }
        Ok(())
    }
}
