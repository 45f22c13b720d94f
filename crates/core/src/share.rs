//! How an execution's entries make it count against its wallet's funds and its key's limits.

use crate::U256;
use crate::ledger::{Execution, Ledger};
use crate::port::{Finding, Verdict};
use crate::slot::Slot;
use crate::tally::{self, PENDING, Share};

impl Ledger {
    pub fn share(&self, execution: &Execution) -> Share {
        let (intent, slot) = (&execution.intent, self.slot_of(execution));
        let failed_for_good = self.executed(execution) == Some(false) && self.is_final(execution);
        // Such a transaction succeeded and took its coin along, and any contract can pose as a Safe.
        let only_inside =
            matches!(slot.and_then(|slot| slot.verdict_of(execution.index)), Some(Verdict::SafeInnerFailure(_)));
        let opening = Share::opening(intent);
        let (fee, bucket) = match slot {
            _ if !intent.permission.capped => (opening.fee, opening.bucket),
            None if failed_for_good => (U256::ZERO, opening.bucket),
            _ if intent.counts_from_acceptance => {
                let paid = slot.and_then(|slot| Some(slot.receipt()?.fee / U256::from(slot.intents.len().max(1))));
                (paid.unwrap_or(opening.fee), opening.bucket)
            }
            Some(slot) if failed_for_good && slot.handoff.is_some() && slot.spend.is_none() => (U256::ZERO, PENDING),
            _ => (slot.map_or(U256::ZERO, |slot| charge(slot, execution.index)), bucket(execution, slot)),
        };
        Share {
            holding: opening.holding
                && execution.end.is_none()
                && execution.matched.is_none()
                && execution.doubt.is_none()
                && slot.is_none_or(|slot| slot.spend.is_none()),
            is_tentative: opening.is_tentative && slot.is_none(),
            awaits_approval: execution.lacks_approval(),
            spending: opening.spending && (!failed_for_good || only_inside),
            fee,
            bucket,
        }
    }
}

/// A block that is short of confirmed depth may be replaced by one in which the transaction costs more.
fn is_paid_for(slot: &Slot) -> bool {
    slot.outcome.is_some() || slot.is_final
}

/// What the intent at this place has reserved, or its part of what was paid. What the wallet paid beyond the budget counts
/// too, so that a key cannot bring that about again and again.
fn charge(slot: &Slot, index: usize) -> U256 {
    let reserved = slot.reserved.get(index).copied().unwrap_or_default();
    let Some(spend) = slot.spender().filter(|_| is_paid_for(slot)) else { return reserved };
    let paid = match &spend.finding {
        Finding::Receipt(receipt) => receipt.fee.saturating_add(U256::from(slot.child_fee(spend.tx))),
        Finding::Unreadable => return reserved,
        Finding::Foreign { .. } | Finding::Displaced => return U256::ZERO,
    };
    let all_reserved = slot.reserved.iter().copied().fold(U256::ZERO, U256::saturating_add);
    let equal_part = || paid / U256::from(slot.intents.len().max(1));
    paid.saturating_mul(reserved).checked_div(all_reserved).unwrap_or_else(equal_part)
}

fn bucket(execution: &Execution, slot: Option<&Slot>) -> u64 {
    let has_ended = |slot: &Slot| execution.end.is_some() && (slot.seen_final || slot.handoff.is_some());
    let is_over = slot.is_none_or(|slot| is_paid_for(slot) || has_ended(slot));
    execution.dated.filter(|_| is_over).map_or(PENDING, tally::bucket_at)
}
