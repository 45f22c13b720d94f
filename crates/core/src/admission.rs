//! Decides whether new work is accepted. The service reads the chain and the journal, and asks here in this order:
//!
//! 0. [`OutsideTxs::precedent`](crate::outside::OutsideTxs::precedent): does a transaction on the chain answer for it?
//! 1. [`Credential::admit`](crate::policy::Credential::admit): does the key's policy allow it, and under which caps?
//! 2. [`check_requirements`]: does the wallet hold the on-chain permissions that the request names?
//! 3. [`BalanceSource::of`]: who knows the wallet's balance?
//! 4. [`Candidate::new`]: which limits must the journal hold in the commit that accepts the intent?
//! 5. [`Candidate::unmet_condition`]: is there anything to send?
//! 6. After a refusal, [`Retries::after`]: is it worth waiting and trying again?
//! 7. [`Refused::yields_to_pause`]: should the caller hear of the refusal, or of the wallet's pause?

use std::sync::Arc;

use crate::amount::U256;
use crate::funds::Funds;
use crate::intent::{Intent, NATIVE, Reading};
use crate::policy::Denied;
use crate::rules::{Rules, SECOND, SlotKind};
use crate::tally::{Limit, LimitRule};
use crate::{Millis, Position, tally};

mod sheet;

pub use self::sheet::SheetCandidate;

/// How long a request waits for a lane that is starting, or for a shortage that may clear up.
const RETRY_FOR: Millis = 10 * SECOND;
const FIRST_DELAY: Millis = 20;
const LONGEST_DELAY: Millis = 640;

/// Why new work is not accepted. Its key stays unused. `E` is the service's account of a failure outside the core.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Refused<E> {
    Policy(Denied),
    /// The action cannot work on the chain as it is now.
    FailsSimulation(E),
    /// It names a time that has passed, or an execution that the journal does not hold.
    Outdated(E),
    Requirement(UnmetRequirement),
    OverLimit(Box<OverLimit>),
    Paused,
    /// The lane has not yet compared its journal with the chain.
    Starting,
    Revoked,
    /// It retries an execution that has been closed.
    Closed,
    /// The chain or the journal did not answer.
    Unavailable(E),
}

impl<E> Refused<E> {
    /// Whether a paused wallet should be reported in place of this refusal. A wallet pauses when its journal may have
    /// lost work, and then the chain's state may refuse a payment only because that very payment has been made.
    pub fn yields_to_pause(&self) -> bool {
        match self {
            Self::FailsSimulation(_) | Self::Outdated(_) | Self::Requirement(_) => true,
            Self::OverLimit(over) => over.is_shortage(),
            Self::Policy(_) | Self::Paused | Self::Starting | Self::Revoked | Self::Closed | Self::Unavailable(_) => {
                false
            }
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct UnmetRequirement {
    /// Its place in the request's `requires`.
    pub index: usize,
    pub reading: Box<Reading>,
}

pub fn check_requirements(readings: &[Reading]) -> Result<(), UnmetRequirement> {
    match readings.iter().enumerate().find(|(_, reading)| !reading.met) {
        Some((index, reading)) => Err(UnmetRequirement { index, reading: Box::new(reading.clone()) }),
        None => Ok(()),
    }
}

/// Who knows what the wallet holds.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum BalanceSource {
    /// The work comes after a step that may bring the funds, so no balance limits it.
    NotNeeded,
    /// A node gives an account's balances along with the simulation.
    Simulation,
    /// The balance is a sum of coins, which only the lane keeps track of.
    Lane,
}

impl BalanceSource {
    pub fn of(rules: &Rules, deferred: bool) -> Self {
        match rules.slots {
            _ if deferred => Self::NotNeeded,
            SlotKind::Coins(_) => Self::Lane,
            SlotKind::Sequence | SlotKind::Relay { .. } => Self::Simulation,
        }
    }
}

/// The wallet's coin, as its lane last read it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct LaneBalance {
    pub amount: U256,
    /// The newest block that the lane had read by then.
    pub block: u64,
}

/// What a [`BalanceSource`] gave.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Balance {
    NotNeeded,
    Simulated(Funds),
    FromLane(LaneBalance),
}

impl Balance {
    pub fn funds(&self) -> Funds {
        match self {
            Self::NotNeeded => Funds::default(),
            Self::Simulated(funds) => funds.clone(),
            Self::FromLane(balance) => Funds::from_iter([(NATIVE.into(), balance.amount)]),
        }
    }

    fn freshness(&self, simulated_at: u64) -> Freshness {
        match self {
            Self::NotNeeded | Self::Simulated(_) => Freshness::JustRead,
            Self::FromLane(balance) if balance.block < simulated_at => Freshness::Stale,
            Self::FromLane(_) => Freshness::MayBeStale,
        }
    }
}

/// Whether a balance may lack a recent deposit.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Freshness {
    JustRead,
    /// The lane has read every block that the simulation knew of, but the simulation may be a moment old itself.
    MayBeStale,
    /// The lane has yet to read blocks that the simulation knew of.
    Stale,
}

/// An intent, and the limits that it must fit within.
#[derive(Clone, Debug)]
pub struct Candidate {
    pub intent: Arc<Intent>,
    /// In the order in which a caller should hear of them: the key's, the balances and the queue's. Approval
    /// thresholds come last, so that nobody is asked about work that would be refused.
    pub limits: Vec<Limit>,
    pub funds: Funds,
    freshness: Freshness,
}

impl Candidate {
    /// `least_fee` is the smallest reservation with which it could be sent now.
    pub fn new(intent: Intent, key_limits: Vec<Limit>, least_fee: U256, balance: &Balance, max_queued: u64) -> Self {
        let funds = balance.funds();
        let (thresholds, mut limits): (Vec<_>, Vec<_>) = key_limits.into_iter().partition(Limit::is_threshold);
        limits.extend(funds.limits(&intent.lane, &intent.action));
        limits.extend(Limit::of_queue(&intent, max_queued));
        limits.extend(thresholds.into_iter().filter(|_| !intent.needs_approval));
        for limit in &mut limits {
            limit.beyond_share = match &limit.rule {
                // Its gas is only a generous allowance.
                LimitRule::FeeBudget if intent.observed.deferred => U256::ONE,
                LimitRule::FeeBudget => least_fee,
                LimitRule::Balance { asset } if asset == NATIVE && intent.is_budgeted() => intent.observed.fee,
                _ => U256::ZERO,
            };
        }
        let freshness = balance.freshness(intent.observed.block);
        Self { intent: Arc::new(intent), limits, funds, freshness }
    }

    /// Work that an outside transaction answers for. It is never sent, so no limit applies to it.
    pub fn unchecked(mut intent: Intent) -> Self {
        intent.observed.unchecked = true;
        Self { intent: Arc::new(intent), limits: Vec::new(), funds: Funds::default(), freshness: Freshness::JustRead }
    }

    /// The same work, once it has been found to pass an approval threshold and no other limit.
    pub fn for_approval(mut self) -> Self {
        Arc::make_mut(&mut self.intent).needs_approval = true;
        self.limits.retain(|limit| !limit.is_threshold() && !matches!(limit.rule, LimitRule::Balance { .. }));
        self
    }

    /// With one, nothing is sent and no limit applies. That is an answer and not a refusal.
    pub fn unmet_condition(&self) -> Option<&Reading> {
        self.intent.observed.condition.as_deref().filter(|reading| !reading.met)
    }

    /// For a dry run: what the journal would say of a limit of which this much is used.
    pub fn check(&self, limit: &Limit, used: U256) -> Result<(), Box<OverLimit>> {
        if used.saturating_add(self.share_of(limit)) > limit.max { Err(self.over(limit.clone(), used)) } else { Ok(()) }
    }

    /// Describes a limit that the intent does not fit within.
    pub fn over(&self, limit: Limit, used: U256) -> Box<OverLimit> {
        Box::new(OverLimit { needed: self.share_of(&limit), limit, used, freshness: self.freshness })
    }

    fn share_of(&self, limit: &Limit) -> U256 {
        limit.needed(&tally::of_new(std::slice::from_ref(&self.intent)))
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct OverLimit {
    pub limit: Limit,
    /// What other work takes of the limit.
    pub used: U256,
    /// What this work would add.
    pub needed: U256,
    freshness: Freshness,
}

impl OverLimit {
    pub fn shortfall(&self) -> U256 {
        self.used.saturating_add(self.needed).saturating_sub(self.limit.max)
    }

    fn is_shortage(&self) -> bool {
        matches!(self.limit.rule, LimitRule::Balance { .. })
    }

    /// Mined work counts twice, in the balance and as unsettled, until the lane has seen it. And a balance from the
    /// lane may be older than a deposit.
    fn may_clear_up(&self) -> bool {
        self.is_shortage() && (!self.used.is_zero() || self.freshness != Freshness::JustRead)
    }
}

/// What follows a refusal.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Next {
    Refuse,
    /// The time is up, and nobody knows yet whether the wallet is short.
    AskToRepeat,
    /// Wait for the lane to start. Simulating again before it has would only use up the provider's calls.
    TryOnceStarted {
        delay: Millis,
    },
    /// Ask the lane to read the chain, then wait. `first` marks the first such try of a request.
    TryAfterRefresh {
        delay: Millis,
        first: bool,
    },
}

/// One request's tries at being accepted.
#[derive(Clone, Debug)]
pub struct Retries {
    delay: Millis,
    /// What was used and what was held at the last shortage.
    last_shortage: Option<(U256, U256)>,
    /// Since that shortage, the lane has been seen to know of all its mined work.
    lane_caught_up: bool,
}

impl Default for Retries {
    fn default() -> Self {
        Self { delay: FIRST_DELAY, last_shortage: None, lane_caught_up: false }
    }
}

impl Retries {
    /// `elapsed` is counted from the start of the first try.
    pub fn after<E>(&mut self, refused: &Refused<E>, elapsed: Millis) -> Next {
        let (delay, has_time) = (self.delay, elapsed < RETRY_FOR);
        self.delay = (delay * 2).min(LONGEST_DELAY);
        match refused {
            Refused::Starting if has_time => Next::TryOnceStarted { delay },
            Refused::OverLimit(over) if over.may_clear_up() => {
                let figures = (over.used, over.limit.max);
                let earlier = self.last_shortage.replace(figures);
                // The figures were the same before and after a moment at which no work counted twice.
                let is_exact = std::mem::take(&mut self.lane_caught_up) && earlier == Some(figures);
                match over.freshness {
                    Freshness::JustRead | Freshness::MayBeStale if is_exact => Next::Refuse,
                    _ if has_time => Next::TryAfterRefresh { delay, first: earlier.is_none() },
                    Freshness::JustRead => Next::AskToRepeat,
                    Freshness::MayBeStale | Freshness::Stale => Next::Refuse,
                }
            }
            _ => Next::Refuse,
        }
    }

    /// Whether [`Self::compare`] is worth its call to a node. A lane mostly catches up within the first short waits.
    pub fn wants_comparison(&self) -> bool {
        self.delay == LONGEST_DELAY
    }

    /// Takes the chain's next unspent slot, where slots are spent in order, and the lane's lowest unmined one.
    pub fn compare(&mut self, next_on_chain: Option<Position>, unmined_from: Option<Position>) {
        self.lane_caught_up = next_on_chain.zip(unmined_from).is_none_or(|(next, unmined)| next <= unmined);
    }
}

#[cfg(test)]
mod tests;
