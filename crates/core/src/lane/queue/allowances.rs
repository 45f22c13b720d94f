//! Whether unsent work fits its key's fee budget, and how much it reserves.
//!
//! It owns the figures of the budgets that work waits for. A pass calls `reserve` for each piece of work.

use std::collections::BTreeMap;

use crate::U256;
use crate::lane::budgets::{self, Pass};
use crate::lane::context::{Context, Output};
use crate::lane::timers::Timer;
use crate::ledger::Execution;
use crate::model::Quote;
use crate::states::Wait;
use crate::tally::Budget;

#[derive(Clone, Debug, Default)]
pub(super) struct Allowances {
    /// By credential.
    pub short: BTreeMap<String, String>,
}

pub(super) enum Allowed {
    Yes(U256),
    /// The budget is being read.
    Unknown,
    No,
}

impl Allowances {
    pub fn reserve(
        &mut self,
        cx: &Context,
        execution: &Execution,
        quote: Quote,
        pass: &mut Pass,
        out: &mut Output,
    ) -> Allowed {
        if !execution.intent.is_budgeted() {
            return Allowed::Yes(quote.wanted[0]);
        }
        let credential = &execution.intent.permission.credential;
        let Some(budget) = pass.get(cx, credential, out) else { return Allowed::Unknown };
        let by_operator = || execution.bumped.as_ref().map(|_| quote.wanted[0].min(budget.room()));
        if let Some(share) = by_operator().or_else(|| share_of(budget, quote)) {
            budget.reserved = budget.reserved.saturating_add(share);
            return Allowed::Yes(share);
        }
        if !matches!(execution.waiting.as_deref(), Some(Wait::FeeBudget { .. })) {
            out.note_wait(execution, budgets::wait(cx, credential, budget, quote.least));
        }
        if !self.short.contains_key(credential) {
            self.short.insert(credential.clone(), budgets::figures(cx, budget));
            let waited = cx.now.wall.saturating_sub(execution.ready_since());
            out.wake_by(Timer::Queue, cx.after(cx.pace().reread(waited)));
        }
        Allowed::No
    }
}

/// New work stops once half of what is unspent is reserved, so that what is in flight has room for its bumps. It waits
/// for the best price that corrections could make room for.
fn share_of(budget: &Budget, quote: Quote) -> Option<U256> {
    let unspent = budget.unspent();
    let share = quote.wanted.into_iter().find(|wanted| *wanted <= unspent).unwrap_or(unspent);
    (quote.least <= share && share <= budget.room() && budget.reserved <= unspent / U256::from(2)).then_some(share)
}
