//! A status as the wire shows it.

use sendonce_client::wire::{ActionSummary, Chain, ConditionResult, Execution, Receipt};
use sendonce_core::intent::{Reading, Route};
use sendonce_core::port::Verdict;
use sendonce_core::rules::SlotKind;
use sendonce_core::{Booking, Decimal, Reason, Rules, State, Status, Wait, WireStatus, batch};

use super::{STRANDED_NEXT_STEP, Service};
use crate::clock;

const POLL_INTERVAL_SECONDS: u64 = 2;
const RELAY_GUARANTEE: &str = "A relay signs and sends this, so that it happens at most once rests on that provider \
    and not on a nonce of ours. The receipt is verified on our own providers.";

pub(super) fn condition_result(reading: &Reading) -> ConditionResult {
    let Reading { observed, operator, target, met, .. } = reading.clone();
    ConditionResult { met, observed_value: observed, target_value: target, operator }
}

impl Service {
    /// An execution stays readable when its chain has left the configuration.
    pub(crate) fn present(&self, status: &Status) -> Execution {
        let intent = &status.intent;
        let action = &status.intent.action;
        let chain = self.catalog.chain(&intent.lane.chain);
        let listing = chain.map(|chain| &chain.info().listing);
        let address = |address: &str| chain.map_or(address.into(), |chain| chain.display_address(address));
        let hash = status.hash.map(|hash| chain.map_or(hash.to_string(), |chain| chain.display_hash(hash)));
        let link = listing.and_then(|listing| listing.explorer_url.as_deref()).zip(hash.as_deref());
        let settled = matches!(status.wire, WireStatus::Completed | WireStatus::Failed);
        let receipt = status.proof.as_ref().and_then(|(_, receipt)| receipt.as_ref());
        if let Some((chain, (block, _))) = chain.zip(status.proof.as_ref()).filter(|_| !status.is_final) {
            chain.note_outcome(&intent.lane.address, block.height);
        }
        let lane = self.catalog.lane(&intent.lane);
        let relayed = lane.is_some_and(|lane| matches!(lane.rules.slots, SlotKind::Relay { .. }));
        let amount =
            |units, decimals: Option<u8>| decimals.map(|decimals| Decimal::from_units(units, decimals).to_string());
        let summary =
            ActionSummary { to: address(action.recipient()), function: action.function.clone(), ..Default::default() };
        let summary = match &action.token {
            Some(token) => ActionSummary {
                amount: amount(token.amount, token.decimals),
                token_address: action.token_address().map(|token| address(token)),
                token: action.token_address().and_then(|token| Some(chain?.info().token_at(token)?.name.clone())),
                symbol: token.symbol.clone(),
                ..summary
            },
            None if action.value.is_zero() => summary,
            None => ActionSummary {
                amount: amount(action.value, chain.map(|chain| chain.info().decimals)),
                symbol: listing.map(|listing| listing.symbol.clone()),
                ..summary
            },
        };
        let receipts = receipt_status(status).zip(hash.clone()).map(|(word, hash)| Receipt {
            hash,
            chain_id: intent.lane.chain.parse().ok(),
            network: listing.map(|listing| listing.id.clone()),
            verified: word == "success",
            receipt_status: word.into(),
            block_number: status.proof.as_ref().map(|(block, _)| block.height),
            gas_used: receipt.map(|receipt| receipt.units.to_string()),
            verified_at: Some(clock::show(status.settled_at.unwrap_or_else(clock::now))),
        });
        let (waiting_for, next_step) = match !settled && self.is_stranded(&intent.lane) {
            true => (Some("its wallet, which no instance has in its configuration".into()), Some(STRANDED_NEXT_STEP)),
            false => (waiting_for(status, lane.map(|lane| &lane.rules)), next_step(status)),
        };
        let Booking { executed, sent_coin, fee, .. } = status.booking;
        let coins = |units| amount(units, chain.map(|chain| chain.info().decimals));
        let token_paid = action.token_paid().filter(|_| executed == Some(true));
        Execution {
            execution_id: intent.id.to_string(),
            fee: coins(fee).filter(|_| settled || !fee.is_zero()),
            coin_paid: coins(action.value).filter(|_| sent_coin && !action.value.is_zero()),
            token_paid: token_paid.and_then(|(_, token)| amount(token.amount, token.decimals.or(Some(0)))),
            status: status.wire.to_string(),
            poll_interval_hint: Some(if settled { 0 } else { POLL_INTERVAL_SECONDS }),
            kind: Some(
                match action.route {
                    Route::Transfer => "transfer",
                    Route::ContractCall => "contract-call",
                    Route::CheckAndExecute => "check-and-execute",
                    Route::Deploy => "deploy",
                }
                .into(),
            ),
            network: Some(listing.map_or_else(|| intent.lane.chain.clone(), Chain::network)),
            transaction_link: link.map(|(explorer, hash)| format!("{}/tx/{hash}", explorer.trim_end_matches('/'))),
            transaction_hash: hash,
            receipts: receipts.into_iter().collect(),
            gas_used_wei: receipt.map(|receipt| receipt.fee.to_string()),
            gas_price_wei: receipt.map(|receipt| receipt.price.to_string()),
            result: receipt.and_then(|receipt| Some(receipt.result.as_ref()?.value())),
            contract_address: receipt.and_then(|receipt| receipt.contract_address()),
            error: (status.wire == WireStatus::Failed)
                .then(|| status.detail.clone().unwrap_or_else(|| status.state.to_string())),
            created_at: Some(clock::show(intent.created_at)),
            completed_at: status.settled_at.map(clock::show),
            state: Some(status.state.to_string()),
            is_final: Some(status.is_final),
            reason: status.reason.map(|reason| reason.to_string()),
            reason_detail: status.detail.clone(),
            next_step: next_step.map(Into::into),
            evidence: status.evidence.clone(),
            waiting_for,
            retried_as: status.retried_as.map(|id| id.to_string()),
            retry_of: intent.retry_of.map(|id| id.to_string()),
            closed: status.closed,
            idempotency_key: intent.work_key().map(Into::into),
            batch: intent.work_key().and_then(batch::of_row),
            metadata: intent.metadata.clone(),
            shared_with: Some(status.shared_with as u64).filter(|others| *others > 0),
            revision: Some(status.revision),
            reference: intent.reference.clone(),
            wallet: Some(intent.wallet.clone()),
            from: Some(address(&intent.lane.address)),
            action: Some(summary),
            approval: self.approval(status),
            expires_at: lane.and_then(|lane| status.expiry(&lane.rules)).map(clock::show),
            shortfall: status.shortfall().map(|missing| missing.to_string()),
            output_index: status.output_index.and_then(|index| index.try_into().ok()),
            guarantee: (relayed || status.relayed).then(|| RELAY_GUARANTEE.into()),
            allowed_decisions: status.allowed.iter().map(ToString::to_string).collect(),
            ..Default::default()
        }
    }

    pub(super) fn write_reply(&self, status: &Status) -> Box<Execution> {
        let condition = status.intent.observed.condition.as_deref();
        let executed = condition.map(|_| true);
        let condition_result = condition.map(condition_result);
        Box::new(Execution { executed, condition_result, ..self.present(status) })
    }
}

/// Unsent work waits with its whole queue, whose figures have the configured cap.
fn waiting_for(status: &Status, rules: Option<&Rules>) -> Option<String> {
    let wait = status.waiting_for.as_ref()?;
    Some(match (wait, status.state, status.raised_cap.zip(rules)) {
        (Wait::FeeCap { .. }, State::DecidedUnsent, Some((cap, rules))) => {
            format!("{wait}; its own cap has been raised to {}", rules.notation.price(cap))
        }
        _ => wait.to_string(),
    })
}

fn next_step(status: &Status) -> Option<&'static str> {
    if status.booking.is_unpaid && status.retried_as.is_none() && !status.closed {
        return Some("Retry it to pay it, or close it if it is no longer owed. Both wait until its failure is final.");
    }
    status.reason.and_then(Reason::next_step).or_else(|| status.waiting_for.as_ref()?.next_step())
}

/// The receipt that decides the outcome, or the one that cannot be read.
fn receipt_status(status: &Status) -> Option<&'static str> {
    match &status.proof {
        Some((_, receipt)) => Some(match receipt.as_ref().map(|receipt| &receipt.verdict) {
            Some(Verdict::Reverted(_)) => "reverted",
            Some(Verdict::SafeInnerFailure(_)) => "safe_inner_failure",
            Some(Verdict::EffectNotObserved(_)) => return None,
            Some(Verdict::Success) | None => "success",
        }),
        // These have a receipt that was read, and no word of KeeperHub's says what is wrong with it.
        None if status.reason == Some(Reason::EffectNotObserved) || status.waiting_for == Some(Wait::Confirmations) => {
            None
        }
        None if status.wire != WireStatus::Unconfirmed => None,
        None if status.waiting_for == Some(Wait::Provider) => Some("timeout"),
        None => Some("not_found"),
    }
}
