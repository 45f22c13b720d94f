//! Joins the transfers of a token that wait together into batches, once the wallet is known to be set up for that.
//!
//! It owns what is known of each token's set-up, and the one question that is out. A pass of the queue asks `share_of`
//! for each piece of work. Binding calls `hold_back` and `join`, and each step ends with `flush`.

use std::collections::{BTreeMap, BTreeSet};

use crate::impossible::Impossible;
use crate::lane::context::{Context, Output};
use crate::lane::timers::Timer;
use crate::ledger::Execution;
use crate::model::{Binding, PricingContext};
use crate::rules::MINUTE;
use crate::time::Instant;
use crate::token_batch::{MAX_ROWS, Preparation, SET_UP_CREDENTIAL};
use crate::{Effect, ExecutionId, Millis, State, fees};

/// An allowance can be taken back, so it is read again after this long.
const READING_LIFE: Millis = MINUTE;
/// A set-up that has failed is not tried again sooner.
const REST: Millis = 10 * MINUTE;
/// A deployment, an allowance and one more try. A token that reverts them must not drain the wallet.
const MAX_SET_UPS: u8 = 3;
/// What most nodes let one transaction offer in fees, in wei.
const USUAL_MAX_FEE: u64 = 1_000_000_000_000_000_000;
/// A batch leaves room under that for its price to grow this many times.
const PRICE_GROWTH: u64 = 3;

#[derive(Clone, Debug, Default)]
pub(super) struct Batches {
    tokens: BTreeMap<String, Token>,
    /// The token that is being asked about.
    out: Option<String>,
    /// The set-up work that the ledger holds, and any that is still on its way there.
    set_ups: BTreeSet<ExecutionId>,
    awaited: Option<ExecutionId>,
}

#[derive(Clone, Copy, Debug, Default)]
struct Token {
    readiness: Readiness,
    set_ups: u8,
}

#[derive(Clone, Copy, Debug, Default)]
enum Readiness {
    #[default]
    Unknown,
    /// Its transfers wait for the set-up, until then at the most.
    Preparing(Instant),
    ReadyUntil(Instant),
    AloneUntil(Instant),
}

impl Batches {
    pub fn on_pushed(&mut self, execution: &Execution) {
        let intent = &execution.intent;
        if intent.permission.credential == SET_UP_CREDENTIAL {
            self.set_ups.insert(intent.id);
            self.awaited.take_if(|awaited| *awaited == intent.id);
        }
    }

    fn readiness(&self, cx: &Context, token: &str) -> Readiness {
        match self.tokens.get(token).map(|token| token.readiness).unwrap_or_default() {
            Readiness::ReadyUntil(until) | Readiness::AloneUntil(until) if until <= cx.now.instant => {
                Readiness::Unknown
            }
            readiness => readiness,
        }
    }

    /// How many of a slot's [`MAX_ROWS`] places it would take. None while it waits for its token's set-up.
    pub fn share_of(&self, cx: &Context, execution: &Execution) -> Option<usize> {
        match cx.rules.token_batches.token_for(execution).map(|token| self.readiness(cx, token)) {
            Some(Readiness::Preparing(_)) => None,
            Some(Readiness::Unknown | Readiness::ReadyUntil(_)) => Some(1),
            Some(Readiness::AloneUntil(_)) | None => Some(MAX_ROWS),
        }
    }

    /// Takes out the transfers that could share a transaction if their token were known to be ready. A lone one stays.
    pub fn hold_back(&mut self, cx: &Context, ready: &mut Vec<&Execution>) {
        let (mut seen, mut shared) = (BTreeSet::new(), BTreeSet::new());
        for token in ready.iter().filter_map(|execution| cx.rules.token_batches.token_for(execution)) {
            if !seen.insert(token) && matches!(self.readiness(cx, token), Readiness::Unknown) {
                shared.insert(token.to_owned());
            }
        }
        for token in shared {
            self.tokens.entry(token).or_default().readiness = Readiness::Preparing(cx.after(cx.pace().overdue));
        }
        ready.retain(|execution| self.share_of(cx, execution).is_some());
    }

    /// Each batch takes the place of its first row.
    pub fn join(&self, cx: &Context, pricing: &PricingContext, bindings: Vec<Binding>) -> Vec<Binding> {
        let market = &pricing.market;
        let price = fees::opening(market, None, cx.rules.fee_cap).max.saturating_mul(PRICE_GROWTH).max(1);
        let max_units = cx.rules.token_batches.max_units.min(market.max_fee.unwrap_or(USUAL_MAX_FEE) / price);
        let mut joined: Vec<Binding> = Vec::new();
        // By token: the batch that has room, and its gas so far.
        let mut open: BTreeMap<&str, (usize, u64)> = BTreeMap::new();
        for binding in bindings {
            let execution = binding.intents.first().and_then(|id| cx.ledger.execution(*id));
            let row = execution.and_then(|one| Some((cx.rules.token_batches.token_for(one)?, one.observed().1.units)));
            let Some((token, units)) =
                row.filter(|(token, _)| matches!(self.readiness(cx, token), Readiness::ReadyUntil(_)))
            else {
                joined.push(binding);
                continue;
            };
            match open.get_mut(token).and_then(|(index, so_far)| Some((joined.get_mut(*index)?, so_far))) {
                Some((batch, so_far)) if batch.intents.len() < MAX_ROWS && *so_far + units <= max_units => {
                    *so_far += units;
                    add_row(cx, pricing, batch, binding);
                }
                _ => {
                    open.insert(token, (joined.len(), units));
                    joined.push(binding);
                }
            }
        }
        joined
    }

    pub fn on_prepared(&mut self, cx: &Context, preparation: Preparation) -> Result<(), Impossible> {
        let asked = self.out.take().ok_or(Impossible::UnaskedReply("a token's set-up"))?;
        let token = self.tokens.entry(asked).or_default();
        match preparation {
            Preparation::Ready => {
                *token = Token { readiness: Readiness::ReadyUntil(cx.after(READING_LIFE)), set_ups: 0 }
            }
            Preparation::SettingUp(id) => {
                token.set_ups += 1;
                self.awaited = Some(id).filter(|id| !self.set_ups.contains(id));
            }
            Preparation::Unavailable => token.readiness = Readiness::AloneUntil(cx.after(REST)),
            Preparation::Unread => token.readiness = Readiness::AloneUntil(cx.after(cx.pace().stuck)),
        }
        Ok(())
    }

    /// Asks for the next step of a set-up once the one before it has settled.
    pub fn flush(&mut self, cx: &Context, out: &mut Output) {
        self.set_ups.retain(|id| cx.ledger.execution(*id).is_some() || self.out.is_some());
        let set_ups = || self.set_ups.iter().filter_map(|id| cx.ledger.execution(*id)).map(|one| cx.ledger.state(one));
        let is_under_way = set_ups().any(|state| state != State::Uncertain && State::UNSETTLED.contains(&state));
        let is_in_doubt = set_ups().any(|state| state == State::Uncertain);
        for (address, token) in &mut self.tokens {
            let Readiness::Preparing(until) = token.readiness else { continue };
            out.wake_by(Timer::Queue, until);
            if until <= cx.now.instant {
                token.readiness = Readiness::AloneUntil(cx.after(REST));
                self.awaited = None;
            } else if self.out.is_none() && self.awaited.is_none() && !is_under_way {
                self.out = Some(address.clone());
                let may_set_up = !is_in_doubt && token.set_ups < MAX_SET_UPS;
                out.effects.push(Effect::PrepareBatches { token: address.clone(), may_set_up });
            }
        }
    }
}

/// Once one row has a budget, every row needs a share, since the fee is charged in their proportions.
fn add_row(cx: &Context, pricing: &PricingContext, batch: &mut Binding, mut row: Binding) {
    if !batch.shares.is_empty() || !row.shares.is_empty() {
        for binding in [&mut *batch, &mut row].into_iter().filter(|binding| binding.shares.is_empty()) {
            let executions = binding.intents.iter().filter_map(|id| cx.ledger.execution(*id));
            binding.shares = executions.map(|execution| cx.model.quote(pricing, execution).wanted[0]).collect();
        }
    }
    batch.intents.append(&mut row.intents);
    batch.shares.append(&mut row.shares);
}
