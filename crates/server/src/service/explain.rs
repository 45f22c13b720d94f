//! Puts admission's refusals into words, with the figures and what to do next.

use sendonce_chain::Problem;
use sendonce_client::wire::Simulation;
use sendonce_core::admission::{self, OverLimit, UnmetRequirement};
use sendonce_core::intent::Route;
use sendonce_core::tally::LimitRule;
use sendonce_core::{Action, Decimal, Decision, NATIVE, U256};

use crate::catalog::LaneSetup;
use crate::refusal::{Refusal, RefusalKind};

pub(super) type Refused = admission::Refused<Refusal>;

pub(super) fn explain(refused: Refused, lane: &LaneSetup, action: &Action) -> Refusal {
    let wallet = &lane.wallet;
    let chain = lane.chain_name();
    match refused {
        Refused::FailsSimulation(refusal) | Refused::Outdated(refusal) | Refused::Unavailable(refusal) => refusal,
        Refused::Policy(denied) => denied.into(),
        Refused::Requirement(UnmetRequirement { index, reading }) => {
            let error = format!("A requirement does not hold: {reading}");
            Refusal::new(RefusalKind::Invalid, "requirement_not_met", error).at(&format!("requires[{index}]"))
        }
        Refused::OverLimit(over) => over_limit(&over, lane, action),
        Refused::Paused => {
            let error = format!(
                "Wallet {wallet} is paused on {chain}. `sendonce wallet list` says why; keep the key and try again once it is unpaused"
            );
            Refusal { retry_after_seconds: Some(30), ..Refusal::unavailable("wallet_paused", error) }
        }
        Refused::Starting => Refusal::unavailable(
            "wallet_starting",
            format!("Wallet {wallet} has not yet compared its journal with {chain}. Try again under the same key"),
        ),
        Refused::Revoked => Refusal::unauthenticated(),
        Refused::Closed => Refusal::not_allowed(Decision::Retry, "it has been closed"),
    }
}

pub(super) fn stopped(lane: &LaneSetup) -> Refusal {
    let (wallet, chain) = (&lane.wallet, lane.chain_name());
    let error = format!(
        "Wallet {wallet} has stopped on {chain} after an internal error. `sendonce wallet list` shows it; keep the key and try again once it is repaired"
    );
    Refusal { retry_after_seconds: Some(30), ..Refusal::unavailable("wallet_stopped", error) }
}

pub(super) fn busy(lane: &LaneSetup) -> Refusal {
    let (wallet, chain) = (&lane.wallet, lane.chain_name());
    let error = format!(
        "Wallet {wallet} is nearly empty on {chain}, and is still reading which of its payments have been mined. Try again under the same key"
    );
    Refusal::unavailable("wallet_busy", error)
}

pub(super) fn moved(lane: &LaneSetup) -> Refusal {
    let (wallet, chain) = (&lane.wallet, lane.chain_name());
    let error = format!(
        "The journal gives wallet {wallet} on {chain} to another organisation than this instance's configuration does. Keep the key, and try again once the wallet's `org` is corrected"
    );
    Refusal { retry_after_seconds: Some(30), ..Refusal::unavailable("wallet_moved", error) }
}

/// The decimals and the symbol of the coin, or of the token that the action moves.
pub(super) fn unit_of<'a>(asset: &'a str, lane: &'a LaneSetup, action: &'a Action) -> (u8, &'a str) {
    let info = lane.chain.info();
    match action.token.as_ref().filter(|_| asset != NATIVE) {
        Some(token) => (token.decimals.unwrap_or(0), token.symbol.as_deref().unwrap_or(asset)),
        None => (info.decimals, &info.listing.symbol),
    }
}

fn over_limit(over: &OverLimit, lane: &LaneSetup, action: &Action) -> Refusal {
    let limit = &over.limit;
    let wallet = &lane.wallet;
    let info = lane.chain.info();
    let is_coin = limit.asset() == NATIVE;
    let (decimals, symbol) = unit_of(limit.asset(), lane, action);
    let [max, used, needed] = [limit.max, over.used, over.needed].map(|units| Decimal::from_units(units, decimals));
    let figures = format!("{max} {symbol} a day, of which {used} is used, and this needs {needed}");
    let queue_full = |error: String| Refusal::new(RefusalKind::TooMany, "queue_full", error);
    let whose = if limit.name.ends_with(&lane.id.address) { "for all keys together" } else { "for one key" };
    match limit.rule {
        LimitRule::DailyCap { .. } | LimitRule::ApprovalThreshold { .. } => Refusal::forbidden(
            "daily_cap",
            format!("Daily spending cap exceeded (rule daily_cap): this key may move {figures}"),
        ),
        LimitRule::FeeBudget | LimitRule::FeeReservation => Refusal::forbidden(
            "fee_budget",
            format!("Refused by rule fee_budget: this key's fees may come to {figures}"),
        ),
        LimitRule::QueueDepth => queue_full(format!(
            "Wallet {wallet} already holds the limit of {} unmined executions {whose} (max_queued)",
            limit.max
        )),
        LimitRule::QueueBytes => queue_full(format!(
            "The large calls that wallet {wallet} has yet to get mined are at the limit of {} bytes {whose}",
            limit.max
        )),
        LimitRule::Balance { .. } => {
            let error = format!(
                "Insufficient {symbol} balance: the wallet holds {max}, unsettled work needs {used}, and this needs {needed}{}. Fund {} and try again",
                if is_coin { " with its fee" } else { "" },
                lane.chain.display_address(&lane.id.address),
            );
            shortage(over, action, &info.listing.symbol, error)
        }
    }
}

/// A shortage has the shape of a failed simulation, since KeeperHub's clients look for it there.
fn shortage(over: &OverLimit, action: &Action, coin_symbol: &str, error: String) -> Refusal {
    let is_coin = over.limit.asset() == NATIVE;
    let in_wei = |amount: U256| is_coin.then(|| amount.to_string());
    let field = match action.route {
        Route::Transfer => "amount",
        _ if is_coin => "value",
        _ => "functionArgs",
    };
    Refusal::from(Problem::Fails(Box::new(Simulation {
        code: Some(if is_coin { Problem::SHORT_OF_COIN } else { Problem::SHORT_OF_TOKEN }.into()),
        field: Some(field.into()),
        failure_kind: Some("validation".into()),
        would_revert: Some(true),
        revert_reason: Some(error.clone()),
        error: Some(error),
        balance_wei: in_wei(over.limit.max),
        required_wei: in_wei(over.needed),
        shortfall_wei: in_wei(over.shortfall()),
        native_symbol: Some(coin_symbol.into()),
        ..Default::default()
    })))
}
