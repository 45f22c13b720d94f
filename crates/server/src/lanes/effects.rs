//! Carries out what a lane asks for, and gives its answer back as an input.

use std::collections::BTreeMap;
use std::sync::Arc;

use futures_util::future::join_all;
use sendonce_chain::{Account, Depth, Problem, Simulated};
use sendonce_core::port::{Check, Checked, Dependency, HistoryScanRound};
use sendonce_core::step::ClosedSlots;
use sendonce_core::tally::{self, Budget};
use sendonce_core::{Action, Effect, Input, Intent, U256};

use crate::catalog::LaneSetup;
use crate::clock::now;
use crate::service::{Service, observed};

pub(super) async fn perform(
    effect: Effect,
    service: Arc<Service>,
    setup: Arc<LaneSetup>,
    account: Arc<dyn Account>,
) -> Input {
    match effect {
        Effect::Ask(query) => Input::Observed(query.topic(), account.ask(query).await),
        Effect::ReadDependencies(intents) => {
            let mut dependencies = Vec::new();
            for intent in intents {
                dependencies.push(dependency(&intent, &service).await);
            }
            Input::Dependencies(dependencies)
        }
        Effect::ReadClosedSlots => Input::ClosedSlots(closed_slots(&service, &setup).await),
        Effect::Check(checks) => Input::Checked(check(&checks, &setup).await),
        Effect::ReadBudgets(credentials) => Input::Budgets(budgets(&credentials, &service, &setup).await),
        Effect::Estimate(checks) => Input::Estimated(check(&checks, &setup).await),
        Effect::PrepareBatches { token, may_set_up } => {
            Input::Prepared(service.prepare_batches(&setup, &token, may_set_up).await)
        }
        Effect::Sign(drafts) => Input::Signed(account.sign(drafts).await),
        Effect::Broadcast(transactions) => Input::Broadcast(account.broadcast(transactions).await),
        Effect::HistoryScan(history_scan) => {
            Input::HistoryScanned(strangers(account.history_scan(history_scan).await, &service, &setup).await)
        }
        Effect::Relay(call) => Input::Relayed(call.position, account.relay(call).await),
    }
}

/// A history scan can reach back to transactions of ours that the lane and its account have long forgotten.
async fn strangers(
    scanned: Option<HistoryScanRound>,
    service: &Service,
    setup: &LaneSetup,
) -> Option<HistoryScanRound> {
    let (HistoryScanRound { transactions: found, end }, mut transactions) = (scanned?, Vec::new());
    for transaction in found {
        if !service.journal.knows_hash(&setup.id, transaction.tx).await.ok()? {
            transactions.push(transaction);
        }
    }
    Some(HistoryScanRound { transactions, end })
}

async fn closed_slots(service: &Service, setup: &LaneSetup) -> Option<ClosedSlots> {
    let closed = service.journal.closed_slots(&setup.id).await.ok()?;
    Some(ClosedSlots { chain_began_at: setup.chain.follower().began_at().await, ..closed })
}

async fn budgets(credentials: &[String], service: &Service, setup: &LaneSetup) -> Option<Vec<Budget>> {
    let (info, mut budgets) = (setup.chain.info(), Vec::new());
    let follower = setup.chain.follower().clone();
    let since_bucket = tally::day_ending(follower.known_time().unwrap_or(0));
    // Nothing else reads heads while all work waits for its budget. The next reading will have the newer time.
    tokio::spawn(async move { follower.time().await });
    for id in credentials {
        // Another instance may have made the key a moment ago.
        if service.keyring.by_id(id).is_none() {
            service.keyring.refresh(&service.journal).await.ok()?;
        }
        let max = service.keyring.by_id(id)?.policy.fee_budget(&info.identity, info.default_fee_budget);
        let name = tally::fees(id, &info.identity);
        let totals = service.journal.tally(&name, since_bucket).await.ok()?;
        budgets.push(Budget::read(&totals, &name, since_bucket, max.unwrap_or(U256::MAX)));
    }
    Some(budgets)
}

async fn check(checks: &[Check], setup: &LaneSetup) -> Vec<Checked> {
    // Those that a chain may try in one call ask it for the same block.
    let is_batched = |check: &Check| setup.rules.token_batches.token_of(&check.intent.action).is_some();
    let highest = checks.iter().filter(|check| is_batched(check)).map(|check| check.not_before).max();
    let mut groups: BTreeMap<(bool, u64), Vec<(usize, &Action)>> = BTreeMap::new();
    for (index, check) in checks.iter().enumerate() {
        let not_before = highest.filter(|_| is_batched(check)).unwrap_or(check.not_before);
        groups.entry((check.requires_only, not_before)).or_default().push((index, &check.intent.action));
    }
    let simulate = async |((requires_only, not_before), group): ((bool, u64), Vec<(usize, &Action)>)| {
        let depth = if requires_only { Depth::Requires { not_before } } else { Depth::Repeat { not_before } };
        let actions: Vec<&Action> = group.iter().map(|(_, action)| *action).collect();
        let results = setup.chain.simulate_all(&setup.id.address, &actions, depth).await;
        let judged =
            group.into_iter().zip(results).map(|((index, action), result)| (index, judge(setup, action, result)));
        judged.collect::<Vec<_>>()
    };
    let checked: BTreeMap<usize, Checked> =
        join_all(groups.into_iter().map(simulate)).await.into_iter().flatten().collect();
    checked.into_values().collect()
}

fn judge(setup: &LaneSetup, action: &Action, result: Result<Simulated, Problem>) -> Checked {
    match result {
        Ok(simulated) => Checked::Simulated(observed(&setup.rules, action, &simulated, false)),
        Err(problem) if problem.is_lack_of_funds() || matches!(problem, Problem::Unavailable(_)) => Checked::NotYet,
        Err(problem) => Checked::Reverts(problem.to_string()),
    }
}

/// Reads the execution that this intent comes after.
async fn dependency(intent: &Intent, service: &Service) -> Dependency {
    match service.journal.record(&intent.org, intent.after.unwrap_or_default()).await {
        Ok(record) => Dependency::of(record.map(|record| record.status(now())).as_ref()),
        Err(_) => Dependency::Unread,
    }
}
