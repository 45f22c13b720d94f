//! Simulates a sheet's new rows. Through a slow provider that takes several requests, each of which goes on from the last.

use std::collections::VecDeque;
use std::time::Duration;

use parking_lot::Mutex;
use sendonce_chain::{Depth, Problem, Simulated};
use sendonce_client::wire::Batch;
use sendonce_core::intent::{Digest, Observed};
use sendonce_core::{Action, Rules, U256};
use tokio::time::{Instant, timeout};

use super::Submission;
use crate::catalog::LaneSetup;
use crate::refusal::Refusal;
use crate::service::observed;

/// A request gives its answer after this long, so that no proxy in between gives up on it.
const ANSWER_AFTER: Duration = Duration::from_secs(20);
/// The lane simulates a row again if its trial is older than this when it is accepted.
const FRESH_FOR: Duration = Duration::from_secs(30);
const KEPT_FOR: Duration = Duration::from_secs(10 * 60);
const MOST_KEPT: usize = 4;
/// Rows are tried in groups, which grow while the provider keeps up. One too large would starve payments of calls.
const FIRST_GROUP: usize = 32;
const LARGEST_GROUP: usize = 2_000;
const QUICK_GROUP: Duration = Duration::from_secs(1);
const GROUP_WITHIN: Duration = Duration::from_secs(60);

pub(super) struct Passed {
    pub observed: Observed,
    pub expected_fee: U256,
    pub least_fee: U256,
}

/// A failure is given in words.
type Trial = Result<Passed, String>;

struct Check {
    /// Names the wallet and the rows.
    subject: Digest,
    trials: Vec<(Instant, Trial)>,
}

#[derive(Default)]
pub(super) struct UnfinishedChecks(Mutex<VecDeque<(Instant, Check)>>);

impl UnfinishedChecks {
    fn take(&self, subject: Digest) -> Check {
        let mut kept = self.0.lock();
        kept.retain(|(since, _)| since.elapsed() < KEPT_FOR);
        let found = kept.iter().position(|(_, check)| check.subject == subject).and_then(|index| kept.remove(index));
        found.map_or(Check { subject, trials: Vec::new() }, |(_, check)| check)
    }

    fn keep(&self, check: Check) {
        let mut kept = self.0.lock();
        kept.push_front((Instant::now(), check));
        kept.truncate(MOST_KEPT);
    }
}

impl Submission<'_> {
    /// One for each action, in order.
    pub(super) async fn try_all(
        &self,
        lane: &LaneSetup,
        subject: Digest,
        actions: &[&Action],
    ) -> Result<Vec<Trial>, Refusal> {
        let unfinished = &self.service.sheets.unfinished;
        let mut check = unfinished.take(subject);
        if let Err(refusal) = go_on(&mut check, lane, actions).await {
            unfinished.keep(check);
            return Err(refusal);
        }
        let with_age = |(at, trial): (Instant, Trial)| {
            let aged = at.elapsed() > FRESH_FOR;
            trial.map(|passed| Passed { observed: Observed { aged, ..passed.observed }, ..passed })
        };
        Ok(check.trials.into_iter().map(with_age).collect())
    }
}

async fn go_on(check: &mut Check, lane: &LaneSetup, actions: &[&Action]) -> Result<(), Refusal> {
    let began = Instant::now();
    let mut size = FIRST_GROUP;
    while let Some(group) = actions.get(check.trials.len()..).and_then(|rest| rest.chunks(size).next()) {
        if began.elapsed() > ANSWER_AFTER {
            let (done, all) = (check.trials.len(), actions.len());
            let error = format!("{done} of {all} new rows are checked. Send the same sheet again to go on");
            return Err(Refusal::unavailable(Batch::BEING_CHECKED, error));
        }
        let asked = Instant::now();
        let results = timeout(GROUP_WITHIN, lane.chain.simulate_all(&lane.id.address, group, Depth::Decide)).await;
        let results =
            results.map_err(|_| Problem::Unavailable("its providers are too slow to check a sheet".into()))?;
        for (action, result) in group.iter().zip(results) {
            let trial = match result {
                Ok(simulated) => Ok(passed(&lane.rules, action, &simulated)),
                Err(problem @ Problem::Unavailable(_)) => return Err(problem.into()),
                Err(problem) => Err(problem.to_string()),
            };
            check.trials.push((asked, trial));
        }
        size = if asked.elapsed() < QUICK_GROUP { size * 4 } else { size / 2 }.clamp(FIRST_GROUP, LARGEST_GROUP);
    }
    Ok(())
}

fn passed(rules: &Rules, action: &Action, simulated: &Simulated) -> Passed {
    let Simulated { market, estimate, units, units_in_a_batch, surcharge, .. } = simulated;
    Passed {
        observed: observed(rules, action, simulated, false),
        expected_fee: rules.expected_part_of_fee(market, action, units_in_a_batch.unwrap_or(*estimate), *surcharge),
        least_fee: rules.least_fee(market, action, *units, *surcharge),
    }
}
