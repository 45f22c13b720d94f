//! Policy, simulation and the balance, and then the one commit that makes new work an intent.

use std::sync::Arc;
use std::time::Duration;

use axum::http::StatusCode;
use sendonce_chain::{Depth, Problem, Simulated};
use sendonce_client::wire::Simulation;
use sendonce_core::intent::{Digest, Observed, Reading};
use sendonce_core::step::{Event, Notice};
use sendonce_core::tally::{Limit, LimitRule, Share, Tallies};
use sendonce_core::{
    Action, Decider, Decimal, ExecutionId, Intent, Ledger, Millis, NATIVE, Rules, Status, Summary, U256,
};
use sendonce_journal::{Admitted, Retry};
use tokio::time::{Instant, sleep};

use super::keyring::unauthorized;
use super::waiters::Waiter;
use super::{Caller, Service};
use crate::catalog::LaneSetup;
use crate::clock::now;
use crate::refusal::Refusal;

/// How long a request waits for a lane that is starting, or for a shortage that may not be one to clear up.
const PATIENCE: Duration = Duration::from_secs(10);
const FIRST_PAUSE: Duration = Duration::from_millis(20);
const LONGEST_PAUSE: Duration = Duration::from_millis(640);

/// New work, before it has been judged.
pub(super) struct Proposal<'a> {
    pub lane: &'a LaneSetup,
    /// Whose policy it falls under.
    pub credential: Caller,
    pub key: Option<String>,
    pub fingerprint: Digest,
    pub action: Action,
    pub expires_at: Option<Millis>,
    pub reference: Option<String>,
    pub after: Option<ExecutionId>,
    /// What it comes after has not succeeded yet.
    pub deferred: bool,
    /// The original, and who retries it.
    pub retry: Option<(Status, Decider)>,
}

pub(super) struct Assessed {
    intent: Arc<Intent>,
    limits: Vec<Limit>,
    pub simulated: Simulated,
    /// The balance is the lane's, which has yet to read blocks that may hold a deposit.
    balance_lags: bool,
}

impl Assessed {
    pub fn unmet_condition(&self) -> Option<&Reading> {
        self.simulated.condition.as_ref().filter(|reading| !reading.met)
    }

    /// What the intent adds to the total that a limit holds.
    fn share_of(&self, limit: &Limit) -> U256 {
        let mut tallies = Tallies::new();
        Share::opening(&self.intent).add_to(&self.intent, &mut tallies);
        tallies
            .into_iter()
            .find(|(key, _)| key.name == limit.name)
            .map_or(U256::ZERO, |(_, share)| share.unsigned_abs())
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
        surcharge: simulated.surcharge,
        fee: rules.reserve(&simulated.market, action, simulated.units, simulated.surcharge),
        deferred,
        condition: simulated.condition.clone().map(Box::new),
        requires: simulated.requires.clone(),
    }
}

impl Service {
    pub(super) async fn assess(&self, proposal: &Proposal<'_>, depth: Depth) -> Result<Assessed, Refusal> {
        let Proposal { lane, credential, action, deferred, .. } = proposal;
        let mut limits = credential.admit(&lane.id.chain, action, lane.chain.info().default_fee_budget, now())?;
        let mut simulated =
            lane.chain.simulate(&lane.id.address, action, if *deferred { Depth::Deferred } else { depth }).await?;
        if let Some((index, lost)) = simulated.requires.iter().enumerate().find(|(_, reading)| !reading.met) {
            let refusal = Refusal::new(
                StatusCode::BAD_REQUEST,
                "requirement_not_met",
                format!("A requirement does not hold: {lost}"),
            );
            return Err(refusal.at(&format!("requires[{index}]")));
        }
        let mut balance_lags = false;
        // The step before may bring the funds.
        if !deferred {
            if simulated.balances.is_empty() {
                let summary = self.compared_summary(lane).await?;
                balance_lags = summary.balance_height.is_some_and(|height| height < simulated.block);
                simulated.balances.push((NATIVE.into(), summary.balance.unwrap_or_default()));
            }
            let needed = |asset: &str| action.needs(U256::ZERO).any(|(needed, _)| needed == asset);
            let balances = simulated.balances.iter().filter(|(asset, _)| needed(asset));
            limits.extend(balances.map(|(asset, balance)| Limit::balance(&lane.id, asset, *balance)));
        }
        limits.push(Limit::queue_depth(&lane.id, lane.max_queued));
        limits.extend(Limit::queue_bytes(&lane.id, lane.max_queued, action));
        let intent = Arc::new(Intent {
            id: ExecutionId::now_v7(),
            org: lane.org.clone(),
            key: proposal.key.clone(),
            fingerprint: proposal.fingerprint,
            wallet: lane.wallet.clone(),
            lane: lane.id.clone(),
            action: action.clone(),
            permission: credential.permission(),
            observed: observed(&lane.rules, action, &simulated, *deferred),
            created_at: now(),
            expires_at: proposal.expires_at,
            reference: proposal.reference.clone(),
            after: proposal.after,
            retry_of: proposal.retry.as_ref().map(|(original, _)| original.intent.id),
        });
        Ok(Assessed { intent, limits, simulated, balance_lags })
    }

    pub(super) async fn admit(&self, proposal: Proposal<'_>) -> Result<Admission<'_>, Refusal> {
        let refusal = match self.admit_patiently(&proposal).await {
            Err(refusal) if refusal.status == StatusCode::BAD_REQUEST => refusal,
            other => return other,
        };
        // On a paused wallet, what stands in the way may be this very payment, made from a journal that was lost.
        let pause = self.journal.summary(&proposal.lane.id).await?.and_then(|summary| summary.pause);
        Err(if pause.is_some() { paused(proposal.lane) } else { refusal })
    }

    async fn admit_patiently(&self, proposal: &Proposal<'_>) -> Result<Admission<'_>, Refusal> {
        let (lane, deadline) = (proposal.lane, Instant::now() + PATIENCE);
        let (mut pause, mut last_shortage) = (FIRST_PAUSE, None);
        loop {
            let assessed = self.assess(proposal, Depth::Decide).await?;
            if let Some(reading) = assessed.unmet_condition() {
                return Ok(Admission::ConditionNotMet(reading.clone()));
            }
            let (intent, waiter) = (assessed.intent.clone(), self.waiters.watch(assessed.intent.id));
            let retry = proposal.retry.clone().map(|(original, by)| {
                let retried = Status { retried_as: Some(intent.id), allowed: Vec::new(), ..original };
                Retry { by, deliveries: self.deliveries(lane, &[Notice::Execution(Event::Retried, Arc::new(retried))]) }
            });
            let admission =
                sendonce_journal::Admission { intent: intent.clone(), limits: assessed.limits.clone(), retry };
            let refusal = match self.journal.admit(admission).await? {
                Admitted::New => return Ok(Admission::New(Box::new(opening_status(intent)?), waiter)),
                Admitted::KeyTaken(id) | Admitted::AlreadyRetried(id) => return Ok(Admission::Taken(id)),
                Admitted::Closed => return Err(Refusal::not_allowed("retry", "it has been closed")),
                Admitted::Paused => return Err(paused(lane)),
                Admitted::Revoked => return Err(unauthorized()),
                Admitted::NotCompared => starting(lane),
                Admitted::OverLimit { limit, used } => {
                    let refusal = over_limit(proposal, &assessed, &limit, used);
                    // Work that is mined counts twice, in the balance and as unmined, until the lane has seen it. And
                    // a balance that only the lane knows may be older than a deposit.
                    let may_clear = !used.is_zero() || lane.chain.info().listing.chain_id.is_none();
                    let stands_still = last_shortage.replace((used, limit.max)) == Some((used, limit.max))
                        && pause >= LONGEST_PAUSE
                        && !assessed.balance_lags;
                    if !matches!(limit.rule, LimitRule::Balance { .. }) || !may_clear || stands_still {
                        return Err(refusal);
                    }
                    self.refresh_anywhere(lane, pause == FIRST_PAUSE).await;
                    refusal
                }
            };
            if Instant::now() >= deadline || self.stopping.is_cancelled() {
                return Err(refusal);
            }
            sleep(pause).await;
            pause = (pause * 2).min(LONGEST_PAUSE);
        }
    }

    /// For a dry run: what admission would say of the limits, without taking anything from them.
    pub(super) async fn check_limits(&self, proposal: &Proposal<'_>, assessed: &Assessed) -> Result<(), Refusal> {
        for limit in &assessed.limits {
            let used = self.journal.total(&limit.name, limit.since_bucket).await?;
            if used.saturating_add(assessed.share_of(limit)) > limit.max {
                proposal.lane.bells.refresh.notify_one();
                return Err(over_limit(proposal, assessed, limit, used));
            }
        }
        Ok(())
    }

    async fn compared_summary(&self, lane: &LaneSetup) -> Result<Summary, Refusal> {
        let deadline = Instant::now() + PATIENCE;
        loop {
            match self.journal.summary(&lane.id).await?.filter(|summary| summary.compared) {
                Some(summary) => return Ok(summary),
                None if Instant::now() >= deadline => return Err(starting(lane)),
                None => sleep(5 * FIRST_PAUSE).await,
            }
        }
    }
}

fn opening_status(intent: Arc<Intent>) -> Result<Status, Refusal> {
    let (id, at) = (intent.id, intent.created_at);
    let ledger = Ledger::replay([intent], []);
    let execution = ledger.execution(id).ok_or_else(|| Refusal::not_found("Execution"))?;
    Ok(ledger.status(execution, &Summary::default(), at))
}

fn paused(lane: &LaneSetup) -> Refusal {
    let (wallet, chain) = (&lane.wallet, lane.chain_name());
    let error = format!(
        "Wallet {wallet} is paused on {chain}. `sendonce wallet list` says why; keep the key and try again once it is unpaused"
    );
    Refusal { retry_after_seconds: Some(30), ..Refusal::unavailable("wallet_paused", error) }
}

fn starting(lane: &LaneSetup) -> Refusal {
    let error = format!(
        "Wallet {} has not yet compared its journal with {}. Try again under the same key",
        lane.wallet,
        lane.chain_name()
    );
    Refusal::unavailable("wallet_starting", error)
}

fn over_limit(proposal: &Proposal, assessed: &Assessed, limit: &Limit, used: U256) -> Refusal {
    let (lane, info, needed) = (proposal.lane, proposal.lane.chain.info(), assessed.share_of(limit));
    let (decimals, symbol) = match proposal.action.token.as_ref().filter(|_| limit.asset() != NATIVE) {
        Some(token) => (token.decimals.unwrap_or(0), token.symbol.as_deref().unwrap_or(limit.asset())),
        None => (info.decimals, info.listing.symbol.as_str()),
    };
    let [max, taken, wanted] = [limit.max, used, needed].map(|units| Decimal::from_units(units, decimals));
    let figures = format!("{max} {symbol} a day, of which {taken} is used, and this needs {wanted}");
    match limit.rule {
        LimitRule::DailyCap { .. } => Refusal::forbidden(
            "daily_cap",
            format!("Daily spending cap exceeded (rule daily_cap): this key may move {figures}"),
        ),
        LimitRule::FeeBudget => Refusal::forbidden(
            "fee_budget",
            format!("Refused by rule fee_budget: this key's fees may come to {figures}"),
        ),
        LimitRule::QueueDepth => Refusal::new(
            StatusCode::TOO_MANY_REQUESTS,
            "queue_full",
            format!("Wallet {} already holds the limit of {} unmined executions (max_queued)", lane.wallet, limit.max),
        ),
        LimitRule::QueueBytes => Refusal::new(
            StatusCode::TOO_MANY_REQUESTS,
            "queue_full",
            format!(
                "The large calls that wallet {} has yet to get mined are at the limit of {} bytes",
                lane.wallet, limit.max
            ),
        ),
        LimitRule::Balance { .. } => {
            let coin = limit.asset() == NATIVE;
            let error = format!(
                "Insufficient {symbol} balance: the wallet holds {max}, unsettled work needs {taken}, and this needs {wanted}{}. Fund {} and try again",
                if coin { " with its fee" } else { "" },
                lane.chain.display_address(&lane.id.address),
            );
            let in_wei = |amount: U256| coin.then(|| amount.to_string());
            let field = if proposal.action.route == sendonce_core::intent::Route::Transfer {
                "amount"
            } else if coin {
                "value"
            } else {
                "functionArgs"
            };
            Refusal::from(Problem::Fails(Box::new(Simulation {
                code: Some(if coin { Problem::SHORT_OF_COIN } else { Problem::SHORT_OF_TOKEN }.into()),
                field: Some(field.into()),
                failure_kind: Some("validation".into()),
                would_revert: Some(true),
                revert_reason: Some(error.clone()),
                error: Some(error),
                balance_wei: in_wei(limit.max),
                required_wei: in_wei(needed),
                shortfall_wei: in_wei(used.saturating_add(needed).saturating_sub(limit.max)),
                native_symbol: Some(info.listing.symbol.clone()),
                ..Default::default()
            })))
        }
    }
}
