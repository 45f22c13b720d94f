//! What an execution has taken out of its wallet, for the books.

use crate::ledger::{End, Execution, Ledger};
use crate::port::{Purpose, Receipt, Verdict};
use crate::states::Reason;
use crate::tags::sheet_row;
use crate::token_batch::Place;
use crate::{Slot, U256};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Booking {
    /// Whether the work was done, once that is settled.
    pub executed: Option<bool>,
    /// Its coin has left. That can be so after a failure too, as when only a Safe's inner call failed.
    pub sent_coin: bool,
    /// Its part of all the fees that were paid for it, a cancel's included. The parts of a batch add up exactly.
    pub fee: U256,
    /// It has failed in a way that may go unnoticed, and nobody chose to give it up.
    pub is_unpaid: bool,
}

impl Ledger {
    pub fn booking(&self, execution: &Execution) -> Booking {
        let executed = self.executed(execution);
        // Short of confirmed depth, another attempt may still be the one that is paid for.
        let slot = self.slot_of(execution).filter(|slot| slot.outcome.is_some() || slot.is_final);
        let recovered = match execution.ending() {
            Some(End::Recovered { spend, .. }) => Some(spend.as_ref()),
            _ => None,
        };
        let is_in_slot = |tx| slot.and_then(Slot::spender).is_some_and(|own| own.tx == tx);
        let recovered = recovered.filter(|spend| !is_in_slot(spend.tx)).and_then(|spend| spend.receipt());

        let recovered_fee = recovered.map_or(U256::ZERO, |receipt: &Receipt| receipt.fee);
        let place = execution.matched.as_deref().and_then(|(_, with)| with.place);
        let own_fee = slot.map_or(U256::ZERO, |slot| part_of_fee(slot, execution.index));
        Booking {
            executed,
            is_unpaid: executed == Some(false) && is_left_unpaid(execution, slot),
            sent_coin: executed == Some(true) || slot.is_some_and(|slot| has_run(slot, execution.index)),
            fee: own_fee.saturating_add(place.map_or(recovered_fee, |place| place.part_of(recovered_fee))),
        }
    }
}

/// For work that has failed. A program hears of its own failures, but none waits for a sheet's row or an approval.
fn is_left_unpaid(execution: &Execution, slot: Option<&Slot>) -> bool {
    let reason = match execution.ending() {
        Some(End::Resolved { .. }) => return true,
        Some(End::Abandoned { reason, .. }) => Some(*reason),
        _ => slot.and_then(|slot| slot.cancel.as_deref()).map(|(reason, _)| *reason),
    };
    match reason {
        Some(Reason::Expired) => true,
        Some(Reason::Requested | Reason::Rejected) => false,
        _ => execution.approved.is_some() || execution.intent.work_key().and_then(sheet_row).is_some(),
    }
}

fn part_of_fee(slot: &Slot, index: usize) -> U256 {
    let Some((spend, receipt)) = slot.spender().zip(slot.receipt()) else { return U256::ZERO };
    let paid = receipt.fee.saturating_add(U256::from(slot.child_fee(spend.tx)));
    Place { index, rows: slot.intents.len() }.part_of(paid)
}

fn has_run(slot: &Slot, index: usize) -> bool {
    let is_payment = slot.spender().is_some_and(|spend| slot.purpose_of(spend.tx) == Some(Purpose::Pay));
    is_payment && slot.verdict_of(index).is_some_and(|verdict| !matches!(verdict, Verdict::Reverted(_)))
}
