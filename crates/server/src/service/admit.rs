//! Reads what [`sendonce_core::admission`] decides from, and makes the one commit that turns new work into an intent.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use sendonce_chain::{Depth, Problem, Simulated};
use sendonce_core::admission::{self, Balance, BalanceSource, Candidate, LaneBalance, Next, Retries};
use sendonce_core::intent::{Digest, Observed, Reading};
use sendonce_core::outside::Work;
use sendonce_core::rules::SlotKind;
use sendonce_core::step::{Event, Notice};
use sendonce_core::{Action, Decider, ExecutionId, Intent, Ledger, Millis, Rules, State, Status, Summary, Wait};
use sendonce_journal::{Admitted, JournalError};
use tokio::time::{Instant, sleep};

use super::deadlines::Deadlines;
use super::explain::{Refused, busy, explain, moved, stopped};
use super::waiters::Waiter;
use super::{Caller, Service};
use crate::catalog::LaneSetup;
use crate::clock::now;
use crate::refusal::Refusal;

/// New work, before it has been judged.
pub(super) struct Proposal<'a> {
    pub lane: &'a LaneSetup,
    /// Whose policy it falls under.
    pub credential: Caller,
    pub key: Option<String>,
    /// For a retry, the key of the work that it repeats.
    pub original_key: Option<String>,
    pub fingerprint: Digest,
    pub action: Action,
    pub expires_at: Option<Millis>,
    pub reference: Option<String>,
    pub metadata: BTreeMap<String, String>,
    pub after: Option<ExecutionId>,
    /// The execution that it comes after has not succeeded yet.
    pub deferred: bool,
    /// The original, and who retries it.
    pub retry: Option<(Status, Decider)>,
    /// Its expiry has passed, or the execution that it comes after is unknown. Both are so when a lost key comes back.
    pub outdated: Option<Refusal>,
    pub deadlines: Deadlines,
}

impl Proposal<'_> {
    pub fn work(&self) -> Work<'_> {
        let original = self.retry.as_ref().map(|(original, _)| original.intent.as_ref());
        let key = self.key.as_deref().or(self.original_key.as_deref());
        Work { lane: &self.lane.id, key, action: &self.action, retry_of: original.map(|intent| intent.id) }
    }

    fn intent(&self, observed: Observed) -> Intent {
        Intent {
            id: ExecutionId::now_v7(),
            org: self.lane.org.clone(),
            key: self.key.clone(),
            fingerprint: self.fingerprint,
            wallet: self.lane.wallet.clone(),
            lane: self.lane.id.clone(),
            action: self.action.clone(),
            permission: self.credential.permission(),
            observed,
            created_at: now(),
            expires_at: self.expires_at,
            reference: self.reference.clone(),
            metadata: self.metadata.clone(),
            line: None,
            after: self.after,
            retry_of: self.retry.as_ref().map(|(original, _)| original.intent.id),
            original_key: self.original_key.clone(),
            // Otherwise a rejection could be undone by waiting for the threshold to free up.
            needs_approval: self
                .retry
                .as_ref()
                .is_some_and(|(original, _)| original.intent.needs_approval && original.approved.is_none()),
            counts_from_acceptance: false,
        }
    }
}

pub(super) enum Admission<'a> {
    New(Box<Status>, Waiter<'a>),
    /// Another request got the key, or retried the original, first.
    Taken(ExecutionId),
    ConditionNotMet(Reading),
}

pub(crate) fn observed(rules: &Rules, action: &Action, simulated: &Simulated, deferred: bool) -> Observed {
    Observed {
        block: simulated.block,
        units: simulated.units,
        margin: simulated.units.saturating_sub(simulated.estimate),
        surcharge: simulated.surcharge,
        fee: rules.reserve(&simulated.market, action, simulated.units, simulated.surcharge),
        deferred,
        aged: false,
        unchecked: false,
        condition: simulated.condition.clone().map(Box::new),
        requires: simulated.requires.clone(),
    }
}

impl Service {
    pub(super) async fn admit(&self, proposal: Proposal<'_>) -> Result<Admission<'_>, Refusal> {
        let result = self.with_retries(proposal.lane, || self.try_to_admit(&proposal)).await;
        let may_have_been_done = match &result {
            Ok(admission) => matches!(admission, Admission::ConditionNotMet(_)),
            Err(refused) => refused.yields_to_pause(),
        };
        let wait = if may_have_been_done { self.reason_to_ask_again(&proposal).await? } else { None };
        wait.map_or(result, Err).map_err(|refused| explain(refused, proposal.lane, &proposal.action))
    }

    /// The chain may turn work away only because it has been done, in a transaction that has yet to be read.
    async fn reason_to_ask_again(&self, proposal: &Proposal<'_>) -> Result<Option<Refused>, JournalError> {
        let lane = proposal.lane;
        if self.lane_state(lane, |state| state.pause.is_some()).await? {
            return Ok(Some(Refused::Paused));
        }
        let may_be_found = self.is_reading_the_past(lane).await? || self.has_precedent(lane, proposal.work()).await?;
        Ok(may_be_found.then_some(Refused::Starting))
    }

    /// For a dry run: makes admission's checks, and takes nothing from any limit.
    pub(super) async fn rehearse(&self, proposal: &Proposal<'_>) -> Result<(Candidate, Simulated), Refusal> {
        let attempt = || async {
            let (candidate, simulated) = self.assess(proposal, Depth::DryRun).await?;
            for limit in candidate.limits.iter().filter(|_| candidate.unmet_condition().is_none()) {
                let totals = self.journal.tally(&limit.name, limit.since_bucket).await.map_err(journal_failed)?;
                match candidate.check(limit, limit.used(&totals)) {
                    Ok(()) => {}
                    Err(_) if limit.is_threshold() => return Ok((candidate.for_approval(), simulated)),
                    Err(over) => return Err(Refused::OverLimit(over)),
                }
            }
            Ok((candidate, simulated))
        };
        let rehearsed = self.with_retries(proposal.lane, attempt).await;
        rehearsed.map_err(|refused| explain(refused, proposal.lane, &proposal.action))
    }

    /// Repeats `attempt` for as long as the core finds its refusal worth waiting out.
    pub(super) async fn with_retries<T, Attempt>(
        &self,
        lane: &LaneSetup,
        attempt: impl Fn() -> Attempt,
    ) -> Result<T, Refused>
    where
        Attempt: Future<Output = Result<T, Refused>>,
    {
        let started = Instant::now();
        let mut retries = Retries::default();
        let mut is_starting = false;
        loop {
            // A simulation that is sure to be followed by a refusal would only take calls from the lane.
            let refused = match is_starting || lane.bells.is_reading_for_the_first_time() {
                true => Refused::Starting,
                false => match attempt().await {
                    Ok(done) => return Ok(done),
                    Err(refused) => refused,
                },
            };
            let elapsed = started.elapsed().as_millis().try_into().unwrap_or(Millis::MAX);
            match retries.after(&refused, if self.stopping.is_cancelled() { Millis::MAX } else { elapsed }) {
                Next::Refuse => return Err(refused),
                Next::AskToRepeat => return Err(Refused::Unavailable(busy(lane))),
                Next::TryOnceStarted { delay } => {
                    sleep(Duration::from_millis(delay)).await;
                    is_starting = self.is_starting(lane).await?;
                }
                Next::TryAfterRefresh { delay, first } => {
                    self.refresh_anywhere(lane, first).await;
                    sleep(Duration::from_millis(delay)).await;
                    if retries.wants_comparison() {
                        self.compare_lane_with_chain(lane, &mut retries).await?;
                    }
                }
            }
        }
    }

    async fn compare_lane_with_chain(&self, lane: &LaneSetup, retries: &mut Retries) -> Result<(), Refused> {
        // A relay's slots are no nonces.
        let next_nonce = match lane.rules.slots {
            SlotKind::Sequence => lane.chain.next_nonce(&lane.id.address).await.map_err(simulation_failed)?,
            SlotKind::Coins(_) | SlotKind::Relay { .. } => None,
        };
        let summary = self.journal.summary(&lane.id).await.map_err(journal_failed)?;
        retries.compare(next_nonce, summary.and_then(|summary| summary.unmined_from));
        Ok(())
    }

    async fn assess(&self, proposal: &Proposal<'_>, depth: Depth) -> Result<(Candidate, Simulated), Refused> {
        let Proposal { lane, credential, action, deferred, .. } = proposal;
        if let Some(refusal) = &proposal.outdated {
            return Err(Refused::Outdated(refusal.clone()));
        }
        credential.policy.check_wallet(&lane.wallet).map_err(Refused::Policy)?;
        let default_fee_budget = lane.chain.info().default_fee_budget;
        let chain_time = match credential.policy.has_daily_limits() {
            true => proposal.deadlines.ask_chain(async { Ok(lane.chain.follower().time().await) }).await,
            false => Ok(0),
        };
        let chain_time = chain_time.map_err(simulation_failed)?;
        let key_limits =
            credential.admit(&lane.id.chain, action, default_fee_budget, chain_time).map_err(Refused::Policy)?;
        let depth = if *deferred { Depth::Deferred } else { depth };
        let simulation = lane.chain.simulate(&lane.id.address, action, depth);
        let simulated = proposal.deadlines.ask_chain(simulation).await.map_err(simulation_failed)?;
        admission::check_requirements(&simulated.requires).map_err(Refused::Requirement)?;
        let balance = match BalanceSource::of(&lane.rules, *deferred) {
            BalanceSource::NotNeeded => Balance::NotNeeded,
            BalanceSource::Simulation => Balance::Simulated(simulated.balances.iter().cloned().collect()),
            BalanceSource::Lane => {
                let balance = self.lane_balance(lane).await.map_err(journal_failed)?;
                Balance::FromLane(balance.ok_or(Refused::Starting)?)
            }
        };
        let intent = proposal.intent(observed(&lane.rules, action, &simulated, *deferred));
        let least_fee = lane.rules.least_fee(&simulated.market, action, simulated.units, simulated.surcharge);
        Ok((Candidate::new(intent, key_limits, least_fee, &balance, lane.max_queued), simulated))
    }

    async fn try_to_admit(&self, proposal: &Proposal<'_>) -> Result<Admission<'_>, Refused> {
        let mut candidate = match self.has_precedent(proposal.lane, proposal.work()).await.map_err(journal_failed)? {
            true => Candidate::unchecked(proposal.intent(Observed::default())),
            false => self.assess(proposal, Depth::Decide).await?.0,
        };
        if let Some(reading) = candidate.unmet_condition() {
            return Ok(Admission::ConditionNotMet(reading.clone()));
        }
        let waiter = self.waiters.watch(candidate.intent.id);
        let mut outcome = self.commit(proposal, &candidate).await.map_err(journal_failed)?;
        if matches!(&outcome.0, Admitted::OverLimit { limit, .. } if limit.is_threshold()) {
            candidate = candidate.for_approval();
            outcome = self.commit(proposal, &candidate).await.map_err(journal_failed)?;
        }
        let (admitted, status) = outcome;
        match admitted {
            Admitted::New => {
                if status.intent.observed.unchecked {
                    self.await_match_of_row(proposal.lane, &status.intent).await;
                }
                if status.state == State::AwaitingApproval {
                    self.announce(
                        proposal.lane,
                        &[Notice::Execution(Event::AwaitingApproval, Arc::new(*status.clone()))],
                    );
                }
                Ok(Admission::New(status, waiter))
            }
            Admitted::KeyTaken(id) | Admitted::AlreadyRetried(id) => Ok(Admission::Taken(id)),
            Admitted::OverLimit { limit, used } => Err(Refused::OverLimit(candidate.over(limit, used))),
            other => Err(refusal_of(&other, proposal.lane)),
        }
    }

    /// Also gives the status that the work has if it is admitted.
    async fn commit(
        &self,
        proposal: &Proposal<'_>,
        candidate: &Candidate,
    ) -> Result<(Admitted, Box<Status>), JournalError> {
        let intent = candidate.intent.clone();
        let status = Box::new(opening_status(intent.clone())?);
        let (original, retried_by) = proposal.retry.clone().unzip();
        let retried = original.map(|original| Status { retried_as: Some(intent.id), allowed: Vec::new(), ..original });
        let notice = retried.map(|retried| Notice::Execution(Event::Retried, Arc::new(retried)));
        let mut deliveries = self.deliveries(proposal.lane, notice.as_slice());
        deliveries.extend(Box::pin(self.ask_for_approval(&status)).await?);
        let admission = sendonce_journal::Admission {
            intents: vec![intent],
            limits: candidate.limits.clone(),
            retried_by,
            deliveries,
        };
        Ok((self.journal.admit(admission).await?, status))
    }

    /// The balance that the lane last published, from whichever instance runs it. None until the lane has started.
    pub(super) async fn lane_balance(&self, lane: &LaneSetup) -> Result<Option<LaneBalance>, JournalError> {
        let started = self.journal.summary(&lane.id).await?.filter(|summary| summary.compared);
        // A balance that has not been read counts as nothing at block 0, which is stale and so is waited for.
        Ok(started.map(|summary| LaneBalance {
            amount: summary.balance.unwrap_or_default(),
            block: summary.balance_height.unwrap_or_default(),
        }))
    }

    /// Whether the journal would still turn work away for the lane's start, and not for a pause. A lane that has
    /// stopped is not worth waiting for.
    async fn is_starting(&self, lane: &LaneSetup) -> Result<bool, Refused> {
        let Some(summary) = self.journal.summary(&lane.id).await.map_err(journal_failed)? else { return Ok(true) };
        if matches!(summary.stall, Some(Wait::Repair { .. })) {
            return Err(Refused::Unavailable(stopped(lane)));
        }
        Ok(!summary.compared && summary.pause.is_none())
    }
}

fn simulation_failed(problem: Problem) -> Refused {
    match problem {
        Problem::Unavailable(_) => Refused::Unavailable(problem.into()),
        Problem::Invalid { .. } | Problem::Fails(_) => Refused::FailsSimulation(problem.into()),
    }
}

/// For the journal's answers that do not depend on what the work is.
pub(super) fn refusal_of(admitted: &Admitted, lane: &LaneSetup) -> Refused {
    match admitted {
        Admitted::Closed => Refused::Closed,
        Admitted::Paused => Refused::Paused,
        Admitted::Revoked => Refused::Revoked,
        Admitted::OtherOrg => Refused::Unavailable(moved(lane)),
        _ => Refused::Starting,
    }
}

pub(super) fn journal_failed(error: JournalError) -> Refused {
    Refused::Unavailable(error.into())
}

pub(super) fn opening_status(intent: Arc<Intent>) -> Result<Status, JournalError> {
    let id = intent.id;
    let at = intent.created_at;
    let mut ledger = Ledger::default();
    ledger.admit(intent);
    let execution =
        ledger.execution(id).ok_or_else(|| JournalError::Unavailable(format!("execution {id} cannot be shown")))?;
    Ok(ledger.status(execution, &Summary::default(), at))
}
