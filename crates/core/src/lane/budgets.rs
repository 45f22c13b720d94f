//! What is left of each key's fee budget, for the parts that reserve from it. Only the lane changes it.
//!
//! Other lanes reserve from the same budgets, so a reading is only a guide. The commit carries each budget as a limit,
//! and the journal holds it. A part takes from a [`Pass`] and records `Reserved`, which the lane passes to
//! `note_reserved`. The lane ends each step with `ask` and `take_limits`.

use std::collections::{BTreeMap, BTreeSet};

use super::context::{Context, Output};
use crate::entry::{ExecutionFact, Fact, SlotFact};
use crate::impossible::{Impossible, pair_up};
use crate::ledger::{Execution, Ledger};
use crate::slot::Slot;
use crate::states::Wait;
use crate::tally::{self, Budget, Limit, LimitRule};
use crate::time::Instant;
use crate::{Effect, Millis, U256};

/// The journal is near, and the younger a reading is, the less likely another lane has taken its room.
const READING_LIFE: Millis = 250;

#[derive(Clone, Debug, Default)]
pub(super) struct Budgets {
    /// By credential, with when it was answered unless it is outdated.
    read: BTreeMap<String, (Budget, Option<Instant>)>,
    needed: BTreeSet<String>,
    /// The credentials that are being read, with what has been reserved since, which the answer may lack.
    out: BTreeMap<String, U256>,
    limits: BTreeMap<String, Limit>,
}

impl Budgets {
    pub fn need(&mut self, credential: String) {
        if !self.out.contains_key(&credential) {
            self.needed.insert(credential);
        }
    }

    pub fn ask(&mut self) -> Option<Effect> {
        if !self.out.is_empty() || self.needed.is_empty() {
            return None;
        }
        self.out = std::mem::take(&mut self.needed).into_iter().map(|credential| (credential, U256::ZERO)).collect();
        Some(Effect::ReadBudgets(self.out.keys().cloned().collect()))
    }

    pub fn answered(&mut self, budgets: Option<Vec<Budget>>, now: Instant) -> Result<(), Impossible> {
        let asked: Vec<_> = std::mem::take(&mut self.out).into_iter().collect();
        let Some(budgets) = budgets else { return Ok(()) };
        for ((credential, since), budget) in pair_up("budgets", asked, budgets)? {
            let budget = Budget { reserved: budget.reserved.saturating_add(since), ..budget };
            self.read.insert(credential, (budget, Some(now)));
        }
        Ok(())
    }

    /// Called before these shares replace the slot's own.
    pub fn note_reserved(&mut self, ledger: &Ledger, slot: &Slot, shares: &[U256]) -> Result<(), Impossible> {
        let Some(chain) = ledger.members(slot).next().map(|member| &member.intent.lane.chain) else { return Ok(()) };
        for (credential, added) in increases(ledger, slot, shares).into_iter().filter(|(_, added)| !added.is_zero()) {
            let over_budget = || Impossible::OverBudget(slot.position);
            let (budget, _) = self.read.get_mut(credential).ok_or_else(over_budget)?;
            if added > budget.room() {
                return Err(over_budget());
            }
            budget.reserved += added;
            if let Some(since) = self.out.get_mut(credential) {
                *since = since.saturating_add(added);
            }
            let name = tally::fees(credential, chain);
            let limit = || Limit::new(name, budget.since_bucket, budget.max, LimitRule::FeeReservation);
            self.limits.entry(credential.into()).or_insert_with(limit).beyond_share += added;
        }
        Ok(())
    }

    /// A reservation of this credential has been corrected.
    pub fn outdate(&mut self, credential: &str) {
        if let Some((_, read_at)) = self.read.get_mut(credential) {
            *read_at = None;
        }
    }

    pub fn take_limits(&mut self) -> Vec<Limit> {
        std::mem::take(&mut self.limits).into_values().collect()
    }
}

/// The budgets as one pass over some work would leave them.
#[derive(Debug, Default)]
pub(super) struct Pass(BTreeMap<String, Option<Budget>>);

impl Pass {
    /// None while it is being read.
    pub fn get(&mut self, cx: &Context, credential: &str, out: &mut Output) -> Option<&mut Budget> {
        if !self.0.contains_key(credential) {
            let is_fresh = |(_, at): &&(Budget, Option<Instant>)| at.is_some_and(|at| cx.since(at) <= READING_LIFE);
            let budget = cx.budgets.read.get(credential).filter(is_fresh).map(|(budget, _)| *budget);
            if budget.is_none() {
                out.budget_needs.push(credential.into());
            }
            self.0.insert(credential.into(), budget);
        }
        self.0.get_mut(credential)?.as_mut()
    }

    pub fn awaits_a_reading(&self) -> bool {
        self.0.values().any(Option::is_none)
    }
}

/// How much more each key would reserve if the slot had these shares.
pub(super) fn increases<'a>(ledger: &'a Ledger, slot: &'a Slot, shares: &[U256]) -> BTreeMap<&'a str, U256> {
    let mut totals: BTreeMap<&str, (U256, U256)> = BTreeMap::new();
    for member in ledger.members(slot).filter(|member| member.intent.is_budgeted()) {
        let share = |shares: &[U256]| shares.get(member.index).copied().unwrap_or_default();
        let (before, after) = totals.entry(&member.intent.permission.credential).or_default();
        *before = before.saturating_add(share(&slot.reserved));
        *after = after.saturating_add(share(shares));
    }
    totals.into_iter().map(|(credential, (before, after))| (credential, after.saturating_sub(before))).collect()
}

pub(super) fn figures(cx: &Context, budget: &Budget) -> String {
    let [max, spent, reserved] = [budget.max, budget.spent, budget.reserved].map(|units| cx.rules.notation.coin(units));
    format!("of {max} a day, {spent} is spent and {reserved} is reserved")
}

pub(super) fn wait(cx: &Context, credential: &str, budget: &Budget, needed: U256) -> Wait {
    Wait::FeeBudget { key: credential.into(), needed: cx.rules.notation.coin(needed), figures: figures(cx, budget) }
}

/// Dates budgeted work that has been mined or has ended, so that it begins to age out of its key's limits.
pub(super) fn on_fact(cx: &Context, fact: &Fact, out: &mut Output) {
    let mut date = |execution: &Execution| {
        if execution.intent.is_budgeted() {
            out.record_execution(execution.intent.id, ExecutionFact::Dated { chain_time: cx.now.chain });
        }
    };
    match fact {
        Fact::Slot(position, fact @ (SlotFact::Settled { .. } | SlotFact::Final)) => {
            let is_news =
                |slot: &&Slot| !slot.reserved.is_empty() && (*fact != SlotFact::Final || slot.outcome.is_none());
            cx.ledger
                .slot(*position)
                .filter(is_news)
                .into_iter()
                .flat_map(|slot| cx.ledger.members(slot))
                .for_each(date);
        }
        Fact::Execution(
            id,
            ExecutionFact::Resolved { .. } | ExecutionFact::GuardSeen { .. } | ExecutionFact::Recovered { .. },
        ) if let Some(execution) = cx.ledger.execution(*id) => date(execution),
        _ => {}
    }
}
