//! What the wallet holds beyond what its unmined slots need. Between two readings of a balance, it only shrinks.
//!
//! A pass of the queue calls `begin_pass`, `afford` for each piece of work, and `end_pass`. Binding calls `spend`.

use std::collections::{BTreeMap, BTreeSet};

use crate::amount::U256;
use crate::funds::Funds;
use crate::intent::NATIVE;
use crate::lane::chain_view::Readiness;
use crate::lane::context::{Context, Output};
use crate::lane::timers::Timer;
use crate::ledger::Execution;
use crate::model::Standing;
use crate::port::Topic;
use crate::states::Wait;
use crate::time::Instant;

#[derive(Clone, Debug, Default)]
pub(super) struct Purse {
    left: Funds,
    /// Since when some work has seemed to lack each asset.
    short_since: BTreeMap<String, Instant>,
}

/// The purse as one pass over the queue would leave it.
pub(super) struct Pass {
    left: Funds,
    /// Whether each token's balance is fresh. It is asked once in a pass.
    tokens: BTreeMap<String, Readiness>,
    short: BTreeSet<String>,
    waiting_since: Option<Instant>,
}

pub(super) enum Afford {
    /// With the fee to set aside.
    Yes(U256),
    /// A balance is being read.
    Unknown,
    No(Wait),
}

impl Pass {
    pub fn awaits_a_balance(&self) -> bool {
        self.tokens.values().any(|readiness| *readiness == Readiness::Reading)
    }

    pub fn take(&mut self, execution: &Execution, fee: U256) {
        self.left.take(&execution.intent.action, fee);
    }
}

impl Purse {
    pub fn refill(&mut self, cx: &Context, asset: &str) {
        let mut left: Funds = cx.chain.balances.get(asset).map(|held| (asset.to_owned(), held)).into_iter().collect();
        for slot in cx.ledger.slots().filter(|slot| !slot.is_final && cx.model.standing(slot) != Standing::Spent) {
            for execution in cx.ledger.members(slot).filter(|execution| execution.end.is_none()) {
                left.take(&execution.intent.action, execution.observed().1.fee.max(reserve(cx, execution)));
            }
        }
        self.left.set(asset, left.get(asset).unwrap_or_default());
    }

    pub fn coin_left(&self) -> U256 {
        self.left.get(NATIVE).unwrap_or_default()
    }

    pub fn spend(&mut self, cx: &Context, execution: &Execution) {
        self.left.take(&execution.intent.action, reserve(cx, execution));
    }

    pub fn begin_pass(&self, waiting_since: Option<Instant>) -> Pass {
        Pass { left: self.left.clone(), tokens: BTreeMap::new(), short: BTreeSet::new(), waiting_since }
    }

    pub fn afford(
        &self,
        cx: &Context,
        execution: &Execution,
        pass: &mut Pass,
        unmined: usize,
        out: &mut Output,
    ) -> Afford {
        let (action, fee) = (&execution.intent.action, reserve(cx, execution));
        for (token, _) in action.needs(fee).filter(|(asset, _)| *asset != NATIVE) {
            let read = || cx.require(&[Topic::Balance(token.into())], pass.waiting_since, out);
            match *pass.tokens.entry(token.into()).or_insert_with(read) {
                Readiness::Ready => {}
                Readiness::Reading => return Afford::Unknown,
                Readiness::Failing => return Afford::No(Wait::Provider),
            }
        }
        let Some(shortage) = pass.left.shortage(action, fee) else { return Afford::Yes(fee) };
        // A shortage raises an alert, so it has to outlast a new reading. A slot that has been mined counts twice, in
        // the balance and as unmined, until the lane has seen that.
        let patience = if unmined == 0 { 0 } else { cx.pace().recheck };
        let reading = cx.chain.last(&cx.model.source(Topic::Balance(shortage.asset.clone())));
        let lasts = self.short_since.get(&shortage.asset).zip(reading);
        let is_certain = lasts.is_some_and(|(since, reading)| reading.asked_at >= since.plus(patience));
        pass.short.insert(shortage.asset.clone());
        if is_certain { Afford::No(Wait::Funds { asset: shortage.asset, figures: None }) } else { Afford::Unknown }
    }

    /// `saw_all` is whether the pass went over the whole queue.
    pub fn end_pass(&mut self, cx: &Context, pass: Pass, saw_all: bool, out: &mut Output) {
        if saw_all {
            self.keep_shortages(&pass.short);
        }
        for asset in pass.short {
            let since = *self.short_since.entry(asset.clone()).or_insert_with(|| {
                out.needs_afresh.push(Topic::Balance(asset));
                cx.now.instant
            });
            out.wake_by(Timer::Queue, cx.after(cx.pace().reread(cx.since(since))));
        }
    }

    pub fn keep_shortages(&mut self, assets: &BTreeSet<String>) {
        self.short_since.retain(|asset, _| assets.contains(asset));
    }

    /// A deposit may have come.
    pub fn read_again(&self, out: &mut Output) {
        out.needs.extend(self.short_since.keys().cloned().map(Topic::Balance));
    }
}

/// The fee to set aside for it at today's prices.
fn reserve(cx: &Context, execution: &Execution) -> U256 {
    let (_, observed) = execution.observed();
    // Until it has been simulated its gas is only a generous allowance, which must not keep it waiting.
    if observed.deferred {
        return U256::ZERO;
    }
    cx.chain.market.map_or(observed.fee, |market| {
        cx.model.reserve(
            &market,
            execution.fee_cap(cx.rules.fee_cap),
            &execution.intent.action,
            observed.units,
            observed.surcharge,
        )
    })
}
