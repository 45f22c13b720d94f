//! A lane's commit, fenced by its lease.

use sendonce_core::states::PauseCause;
use sendonce_core::step::{Event, Notice};
use sendonce_core::tally::Tallies;
use sendonce_core::{Commit, Fact, LaneFact};

use super::batch::Batch;
use super::work::{Admitted, LaneCommit, Work};
use crate::db::values;
use crate::{Delivery, Journal, JournalError, Lease, Result, Signal};

impl Journal {
    /// Writes all of it or none. After any error the lease is of no more use: acquire the lane again, and recover.
    pub async fn commit(&self, lease: &mut Lease, commit: &Commit, deliveries: &[Delivery]) -> Result<()> {
        // It stays set if this fails or is abandoned.
        if std::mem::replace(&mut lease.in_doubt, true) {
            return Err(JournalError::Fenced);
        }
        let commit = LaneCommit {
            lane: lease.lane.clone(),
            commit: commit.clone(),
            holder: lease.holder.clone(),
            epoch: lease.epoch,
            mark: lease.mark,
            deliveries: deliveries.to_vec(),
        };
        self.write(Work::Commit(Box::new(commit))).await?;
        lease.mark.commits += 1;
        lease.in_doubt = false;
        Ok(())
    }
}

impl Batch {
    /// The inner error fails this commit alone.
    pub fn commit(&mut self, asked: &LaneCommit, again: bool) -> Result<Result<Admitted>> {
        let LaneCommit { commit, mark, .. } = asked;
        let lane = self.lanes.get_mut(&asked.lane).filter(|lane| {
            lane.holder.as_ref() == Some(&asked.holder) && lane.epoch == asked.epoch && lane.token == mark.token
        });
        let lane = match lane {
            Some(lane) if lane.commits == mark.commits => lane,
            Some(lane) if again && lane.commits == mark.commits + 1 => return Ok(Ok(Admitted::New)),
            _ => return Ok(Err(JournalError::Fenced)),
        };
        if self.totals.first_exceeded(&commit.limits, &Tallies::new()).is_some() {
            return Ok(Err(JournalError::BudgetTaken));
        }
        lane.commits += 1;
        if let Some(summary) = &commit.summary {
            lane.compared = summary.compared;
            lane.paused = summary.pause.is_some();
            lane.summary = Some(serde_json::to_string(summary)?);
        }
        if answers_suspicion(commit) {
            lane.suspect = None;
        }
        for entry in &commit.entries {
            self.rows.append(lane, entry)?;
        }
        self.rows.look_ups.update(lane.key, &commit.executions, &commit.closed_slots);
        self.totals.add(&commit.tallies);
        for (number, answer) in &commit.answers {
            self.rows.answers.push(values![*number, lane.key, answer.as_ref().err()]);
        }
        for notice in &commit.notices {
            if let Notice::Execution(Event::Completed, status) = notice {
                self.rows.rollups.confirmed(lane.key, status);
            }
        }
        if !(commit.notices.is_empty() && commit.answers.is_empty()) {
            self.rows.signals.insert(Signal::Committed(asked.lane.clone()));
        }
        self.rows.queue(&asked.deliveries);
        Ok(Ok(Admitted::New))
    }
}

/// The reason why a journal may be behind stays stored, across crashes, until the lane has paused or compared.
fn answers_suspicion(commit: &Commit) -> bool {
    let pauses =
        |fact: &Fact| matches!(fact, Fact::Lane(LaneFact::Paused { cause: PauseCause::JournalBehindChain, .. }));
    commit.summary.as_ref().is_some_and(|summary| summary.compared)
        || commit.entries.iter().any(|entry| pauses(&entry.fact))
}
