//! Reserves what an attempt can cost against its keys' fee budgets, before it is signed.
//!
//! A [`Funding`] lasts for one round of signing, in which `fund` is called for each attempt, lowest slot first.

use std::collections::BTreeMap;

use super::drive::is_under_market;
use crate::entry::SlotFact;
use crate::lane::budgets::{self, Pass};
use crate::lane::context::{Context, Output};
use crate::model::PricingContext;
use crate::port::{Purpose, Terms};
use crate::slot::Slot;
use crate::states::{Reason, Wait};
use crate::{Position, U256};

/// The wallet pays for a key's bump up to this much gas, which covers a token transfer. Anything larger is cancelled.
const MOST_GAS_AT_THE_WALLETS_COST: u64 = 400_000;

#[derive(Default)]
pub(super) struct Funding {
    budgets: Pass,
    /// By credential: the last position at which its work would move but for the slots ahead.
    waiting_at: Option<BTreeMap<String, Position>>,
}

pub(super) enum Funded {
    Yes(Terms),
    /// A budget is being read.
    Unknown,
    No(Wait),
    /// A cancel is to be signed in its place.
    Cancelled,
}

impl Funding {
    pub fn fund(
        &mut self,
        cx: &Context,
        pricing: PricingContext,
        slot: &Slot,
        terms: Terms,
        out: &mut Output,
    ) -> Funded {
        if slot.reserved.is_empty() {
            return Funded::Yes(terms);
        }
        let (credential, room, wait) = match self.reserve(cx, slot, &terms, out) {
            Reserved::Yes => return Funded::Yes(terms),
            Reserved::Unknown => return Funded::Unknown,
            Reserved::No { .. } if slot.may_pass_budget => return Funded::Yes(terms),
            Reserved::No { credential, room, wait } => (credential, room, wait),
        };
        let max_cost = total(&slot.reserved).saturating_add(room);
        // A child is one way to pay, and only the model knows when it is the right one.
        let purpose = if terms.purpose == Purpose::Child { Purpose::Pay } else { terms.purpose };
        if let Ok(cheaper) = cx.model.terms(&PricingContext { max_cost, ..pricing }, slot, purpose)
            && (slot.attempts.is_empty() || cheaper.price.max >= pricing.market.base)
            && let Reserved::Yes = self.reserve(cx, slot, &cheaper, out)
        {
            return Funded::Yes(cheaper);
        }
        let execution = slot.intents.first().copied().unwrap_or_default();
        // Otherwise a stolen key could outlive its revocation, by offering all of its budget at once.
        if slot.cancel.as_deref().is_some_and(|(reason, _)| *reason == Reason::PermissionLost) {
            let detail = format!(
                "execution {execution} has lost its permission, and the fee budget of {credential} does not cover its \
                 cancel, so the wallet pays for that"
            );
            out.record_slot(slot.position, SlotFact::WalletPays { detail });
            return Funded::Yes(terms);
        }
        if !self.holds_up_another_key(cx, slot, &credential) {
            return Funded::No(wait);
        }
        let may_cancel = cx.model.cancels_on_expiry()
            && !slot.is_token_batch()
            && terms.purpose == Purpose::Pay
            && !slot.owed
            && slot.reported.is_none();
        let cancels = may_cancel && terms.units > MOST_GAS_AT_THE_WALLETS_COST;
        let remedy = if cancels || terms.purpose == Purpose::Cancel { "cancel" } else { "bump" };
        let detail = format!(
            "execution {execution} holds up another key's work, and the fee budget of {credential} cannot move it, so \
             the wallet pays for its {remedy}"
        );
        out.record_slot(slot.position, SlotFact::WalletPays { detail: detail.clone() });
        if cancels {
            out.record_slot(slot.position, SlotFact::CancelWanted { reason: Reason::FeeBudget, detail, by: None });
            return Funded::Cancelled;
        }
        Funded::Yes(terms)
    }

    fn reserve(&mut self, cx: &Context, slot: &Slot, terms: &Terms, out: &mut Output) -> Reserved {
        let cost = cx.model.cost(&cx.ledger, slot, terms);
        if cost <= total(&slot.reserved) {
            return Reserved::Yes;
        }
        let shares = divide(cost, &slot.reserved);
        let increases = budgets::increases(&cx.ledger, slot, &shares);
        // All are asked for at once, or each reading would be old by the time that the next had come.
        let unread = increases.keys().filter(|credential| self.budgets.get(cx, credential, out).is_none());
        if unread.count() > 0 {
            return Reserved::Unknown;
        }
        for (credential, added) in &increases {
            if let Some(budget) = self.budgets.get(cx, credential, out).filter(|budget| *added > budget.room()) {
                let wait = budgets::wait(cx, credential, budget, *added);
                return Reserved::No { credential: (*credential).into(), room: budget.room(), wait };
            }
        }
        for (credential, added) in increases {
            if let Some(budget) = self.budgets.get(cx, credential, out) {
                budget.reserved += added;
            }
        }
        out.record_slot(slot.position, SlotFact::Reserved { shares });
        Reserved::Yes
    }

    fn holds_up_another_key(&mut self, cx: &Context, slot: &Slot, credential: &str) -> bool {
        let waiting_at = self.waiting_at.get_or_insert_with(|| waiting_work(cx));
        cx.ledger.members(slot).any(|member| member.intent.permission.credential != credential)
            || waiting_at.iter().any(|(other, position)| other != credential && *position > slot.position)
    }
}

enum Reserved {
    Yes,
    Unknown,
    No { credential: String, room: U256, wait: Wait },
}

fn total(shares: &[U256]) -> U256 {
    shares.iter().copied().fold(U256::ZERO, U256::saturating_add)
}

/// In the proportions of the earlier shares. The first takes what rounding leaves.
fn divide(cost: U256, earlier: &[U256]) -> Vec<U256> {
    let whole = total(earlier);
    let part = |share: &U256| cost.saturating_mul(*share).checked_div(whole).unwrap_or_default();
    let mut shares: Vec<U256> = earlier.iter().map(part).collect();
    let rest = cost.saturating_sub(total(&shares));
    if let Some(first) = shares.first_mut() {
        *first += rest;
    }
    shares
}

fn waiting_work(cx: &Context) -> BTreeMap<String, Position> {
    let mut waiting_at = BTreeMap::new();
    for execution in cx.ledger.executions().filter(|execution| execution.end.is_none()) {
        let position = match cx.ledger.slot_of(execution) {
            None if cx.is_queue_held_up && execution.is_queued() && execution.waiting.is_none() => Position::MAX,
            Some(slot) if cx.model.is_ordered() && cx.is_free(slot) && !is_under_market(cx, slot) => slot.position,
            _ => continue,
        };
        let last = waiting_at.entry(execution.intent.permission.credential.clone()).or_default();
        *last = position.max(*last);
    }
    waiting_at
}
