//! Whose turn it is.

use std::collections::{BTreeMap, VecDeque};

use super::job::{Job, JobKind};

/// A waiting priority is owed one call for this many that go ahead of it.
const CALLS_AHEAD: [usize; 3] = [usize::MAX, 4, 9];

pub type JobId = u64;

#[derive(Default)]
pub struct Queue {
    jobs: BTreeMap<JobId, Job>,
    last_id: JobId,
    /// For each priority, its jobs in the order of their turns. Jobs that have ended are cleared out lazily.
    turns: [VecDeque<JobId>; 3],
    /// For each priority, the calls that have gone ahead of it while it waited.
    passed_by: [usize; 3],
}

impl Queue {
    pub fn push(&mut self, job: Job) -> JobId {
        self.last_id += 1;
        let turns = &mut self.turns[job.priority as usize];
        if turns.len() > 2 * self.jobs.len() {
            turns.retain(|id| self.jobs.contains_key(id));
        }
        match job.kind {
            JobKind::IdentityCheck => turns.push_front(self.last_id),
            _ => turns.push_back(self.last_id),
        }
        self.jobs.insert(self.last_id, job);
        self.last_id
    }

    pub fn remove(&mut self, id: JobId) {
        self.jobs.remove(&id);
    }

    pub fn get(&self, id: JobId) -> Option<&Job> {
        self.jobs.get(&id)
    }

    /// Changes a job, if its caller still waits, and hands over its replies once it has them all.
    pub fn update(&mut self, id: JobId, change: impl FnOnce(&mut Job)) {
        let Some(job) = self.jobs.get_mut(&id) else { return };
        change(job);
        if job.is_done()
            && let Some(job) = self.jobs.remove(&id)
        {
            job.finish();
        }
    }

    /// The jobs that have unsent calls, oldest first.
    pub fn waiting(&self) -> impl Iterator<Item = (JobId, &Job)> {
        self.jobs.iter().map(|(id, job)| (*id, job)).filter(|(_, job)| job.unsent() > 0)
    }

    /// The jobs of one priority that have unsent calls, in the order of their turns.
    pub fn in_turn(&self, priority: usize) -> impl Iterator<Item = (JobId, &Job)> {
        self.turns[priority].iter().filter_map(|id| Some((*id, self.get(*id)?))).filter(|(_, job)| job.unsent() > 0)
    }

    /// The job to serve next, and the most calls that its turn may take.
    pub fn next(&mut self, can_send: impl Fn(&Job) -> bool) -> Option<(JobId, usize)> {
        let first = [0, 1, 2].map(|priority| self.in_turn(priority).find(|(_, job)| can_send(job)).map(|(id, _)| id));
        for (priority, id) in first.iter().enumerate() {
            let owed = self.passed_by[priority] / CALLS_AHEAD[priority];
            match id {
                None => self.passed_by[priority] = 0,
                Some(id) if owed > 0 && first[..priority].iter().any(Option::is_some) => return Some((*id, owed)),
                Some(_) => {}
            }
        }
        first.into_iter().flatten().next().map(|id| (id, usize::MAX))
    }

    /// Sends a job to the back, after a turn that took `calls` calls.
    pub fn end_turn(&mut self, id: JobId, calls: usize) {
        let Some(priority) = self.get(id).map(|job| job.priority as usize) else { return };
        self.turns[priority].retain(|other| *other != id);
        self.turns[priority].push_back(id);
        self.passed_by[priority] = self.passed_by[priority].saturating_sub(calls.saturating_mul(CALLS_AHEAD[priority]));
        for passed_by in &mut self.passed_by[priority + 1..] {
            *passed_by += calls;
        }
    }
}
