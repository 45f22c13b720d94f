//! When no node takes an attempt because of its gas, its whole fee or a minimum tip, another follows without the usual wait.
//!
//! It owns the slots that want one, and the estimates that are out. The order of calls is `on_refused`, `flush`,
//! `on_estimates`, and then `take` when the slot is priced.

use std::collections::BTreeSet;

use super::offers::Offered;
use crate::entry::ExecutionFact;
use crate::impossible::{Impossible, pair_up};
use crate::lane::context::{Context, Output};
use crate::port::{Check, Checked, Purpose, Rejection, Terms, Topic};
use crate::slot::Slot;
use crate::{Effect, ExecutionId, Position, U256};

#[derive(Clone, Debug, Default)]
pub(super) struct Remedies {
    /// These are signed again only if that cures what they were refused for.
    wanted: BTreeSet<Position>,
    to_estimate: BTreeSet<Position>,
    estimating: Vec<(Position, ExecutionId)>,
}

impl Remedies {
    /// Says whether the slot is to be priced again now.
    pub fn on_refused(&mut self, position: Position, purpose: Purpose, result: &Offered, out: &mut Output) -> bool {
        let is_over_bounds = Rejection::ALL.iter().any(|why| why.is_over_bounds() && result.refused_as(*why));
        if !is_over_bounds && !result.refused_as(Rejection::Underpriced) {
            return false;
        }
        // The market then holds whatever bound the nodes have named.
        out.needs_afresh.push(Topic::Fees);
        if is_over_bounds && purpose == Purpose::Pay {
            self.to_estimate.insert(position);
            return false;
        }
        out.needs_afresh.extend(is_over_bounds.then_some(Topic::CancelUnits));
        true
    }

    pub fn want(&mut self, position: Position) {
        self.wanted.insert(position);
    }

    /// Says whether the slot was to be signed only as a remedy.
    pub fn take(&mut self, position: Position) -> bool {
        self.wanted.remove(&position)
    }

    pub fn is_under_way(&self, position: Position) -> bool {
        self.wanted.contains(&position)
            || self.to_estimate.contains(&position)
            || self.estimating.binary_search_by_key(&position, |(position, _)| *position).is_ok()
    }

    pub fn flush(&mut self, cx: &Context, out: &mut Output) {
        if !self.estimating.is_empty() {
            return;
        }
        let mut checks = Vec::new();
        for slot in std::mem::take(&mut self.to_estimate).into_iter().filter_map(|position| cx.ledger.slot(position)) {
            if let Some(member) = cx.ledger.members(slot).next() {
                self.estimating.push((slot.position, member.intent.id));
                checks.push(Check { intent: member.intent.clone(), requires_only: false, not_before: 0 });
            }
        }
        if !checks.is_empty() {
            out.effects.push(Effect::Estimate(checks));
        }
    }

    /// Gives the slots that are to be priced again.
    pub fn on_estimates(
        &mut self,
        cx: &Context,
        results: Vec<Checked>,
        out: &mut Output,
    ) -> Result<Vec<Position>, Impossible> {
        let mut positions = Vec::new();
        for ((position, id), result) in pair_up("estimates", std::mem::take(&mut self.estimating), results)? {
            let Some((_, known)) = cx.ledger.execution(id).map(|execution| execution.observed()) else { continue };
            // A condition that no longer holds leaves no estimate.
            if let Checked::Simulated(observed) = result
                && ![0, known.units].contains(&observed.units)
            {
                out.record_execution(id, ExecutionFact::Checked { observed: Box::new(observed) });
            }
            positions.push(position);
        }
        Ok(positions)
    }
}

/// Whether these terms are nearer to what the nodes take than the slot's newest attempt.
pub(super) fn cures(cx: &Context, slot: &Slot, terms: &Terms) -> bool {
    let Some(refused) = slot.rivals().rfind(|attempt| attempt.terms.purpose == terms.purpose) else { return true };
    let (old, least) = (&refused.terms, cx.chain.market.map_or(0, |market| market.least));
    let whole_fee = |terms: &Terms| U256::from(terms.units) * U256::from(terms.price.max);
    let max_fee = cx.chain.market.and_then(|market| market.max_fee).map(U256::from);
    refused.refusals.iter().any(|(_, why, _)| match why {
        Rejection::GasTooLow => terms.units > old.units,
        Rejection::GasTooHigh => terms.units < old.units,
        Rejection::FeeTooHigh => max_fee.is_some_and(|max_fee| whole_fee(old) > max_fee),
        Rejection::Underpriced => old.price.tip.unwrap_or(old.price.max) < least,
        _ => false,
    })
}
