//! Carries out what a lane asks for, and gives its answer back as an input.

use std::sync::Arc;

use futures_util::future::join_all;
use sendonce_chain::{Account, Depth, Problem};
use sendonce_core::port::{Check, Checked, Surveyed};
use sendonce_core::{Effect, Input, Intent, WireStatus};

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
        Effect::Look(look) => Input::Looked(account.look(look).await.map(Box::new)),
        Effect::Check(checks) => {
            Input::Checked(join_all(checks.into_iter().map(|one| check(one, &service, &setup))).await)
        }
        Effect::Sign(drafts) => Input::Signed(account.sign(drafts).await),
        Effect::Broadcast(transactions) => Input::Broadcast(account.broadcast(transactions).await),
        Effect::Survey(survey) => Input::Surveyed(strangers(account.survey(survey).await, &service, &setup).await),
        Effect::Relay(call) => Input::Relayed(call.position, account.relay(call).await),
    }
}

/// A survey can reach back to transactions of ours that the lane and its account have long forgotten.
async fn strangers(surveyed: Option<Surveyed>, service: &Service, setup: &LaneSetup) -> Option<Surveyed> {
    let (Surveyed { transactions: found, gap }, mut transactions) = (surveyed?, Vec::new());
    for transaction in found {
        if !service.journal.knows_hash(&setup.id, transaction.tx).await.ok()? {
            transactions.push(transaction);
        }
    }
    Some(Surveyed { transactions, gap })
}

async fn check(Check { intent, requires_only }: Check, service: &Service, setup: &LaneSetup) -> Checked {
    let not_before = match dependency(&intent, requires_only, service).await {
        Ok(height) => height,
        Err(verdict) => return verdict,
    };
    let simulate = |depth| setup.chain.simulate(&intent.lane.address, &intent.action, depth);
    // A provider that lacks the dependency's block would show a revert that is not there.
    if not_before > 0 && !simulate(Depth::Deferred).await.is_ok_and(|seen| seen.block >= not_before) {
        return Checked::NotYet;
    }
    let simulated = match simulate(if requires_only { Depth::Requires } else { Depth::Decide }).await {
        Ok(simulated) => simulated,
        Err(problem) if problem.is_lack_of_funds() || matches!(problem, Problem::Unavailable(_)) => {
            return Checked::NotYet;
        }
        Err(problem) => return Checked::Reverts(problem.to_string()),
    };
    match (
        simulated.requires.iter().find(|reading| !reading.met),
        simulated.condition.as_ref().filter(|reading| !reading.met),
    ) {
        _ if simulated.block < not_before.max(intent.observed.block) => Checked::NotYet,
        (Some(lost), _) => Checked::PermissionLost(lost.clone()),
        (_, Some(unmet)) => Checked::ConditionNotMet(unmet.clone()),
        (None, None) => Checked::Passed(observed(&setup.rules, &intent.action, &simulated, false)),
    }
}

/// The block from which the chain shows what this intent comes after, once that has succeeded.
async fn dependency(intent: &Intent, bound: bool, service: &Service) -> Result<u64, Checked> {
    let Some(id) = intent.after.filter(|_| !bound) else { return Ok(0) };
    let record = service.journal.record(&intent.org, id).await.map_err(|_| Checked::NotYet)?;
    let status = record.ok_or(Checked::DependencyFailed)?.status(now());
    match status.wire {
        WireStatus::Completed => {
            let same_chain = status.intent.lane.chain == intent.lane.chain;
            Ok(status.proof.filter(|_| same_chain).map_or(0, |(block, _)| block.height))
        }
        WireStatus::Failed => Err(Checked::DependencyFailed),
        _ => Err(Checked::DependencyOpen),
    }
}
