//! Running totals that the journal keeps beside the entries, so that it can hold a limit in the commit that admits an
//! intent or reserves a fee. Each is a sum over executions of what their state says, so each can be rebuilt.

use std::collections::BTreeMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::Millis;
use crate::amount::{I256, U256};
use crate::intent::{Action, Intent, LaneId, NATIVE};
use crate::rules::{DAY, MINUTE};

/// Spending is summed in spans of this much chain time, and counts until a day after its span ends.
const BUCKET: Millis = 10 * MINUTE;
/// The bucket of work that has yet to be mined. It is after every other, so it never ages.
pub const PENDING: u64 = i64::MAX.unsigned_abs();
/// A wallet's queue holds this many times what one key may put in it.
const KEYS_TO_FILL_A_QUEUE: u64 = 2;
/// What a queue allows for each execution. An action that is no larger is bounded by the queue's depth alone.
const QUEUED_BYTES_EACH: u64 = 1 << 10;
/// However short a queue is, it takes the largest action.
const MIN_QUEUE_BYTES: u64 = 4 << 20;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct TallyKey {
    pub name: String,
    /// 0 for a total that does not age.
    pub bucket: u64,
}

pub type Tallies = BTreeMap<TallyKey, I256>;

/// What the lane's unmined work needs of an asset.
pub fn held(lane: &LaneId, asset: &str) -> String {
    format!("held/{lane}/{asset}")
}

/// How many of the lane's executions are unmined.
pub fn queued(lane: &LaneId) -> String {
    format!("queued/{lane}")
}

/// How many bytes the lane's large unmined actions take.
fn queued_bytes(lane: &LaneId) -> String {
    format!("queued-bytes/{lane}")
}

/// One credential's part of a lane's total.
fn of_credential(total: &str, intent: &Intent) -> String {
    format!("{total}/{}", intent.permission.credential)
}

fn size_if_large(action: &Action) -> Option<u64> {
    let bytes = action.data.len() + action.detail.as_ref().map_or(0, |detail| detail.get().len());
    Some(bytes as u64).filter(|bytes| *bytes > QUEUED_BYTES_EACH)
}

pub fn spent(credential: &str, chain: &str, asset: &str) -> String {
    format!("spent/{credential}/{chain}/{asset}")
}

/// The part of [`spent`] that needed nobody's approval.
pub fn unapproved(credential: &str, chain: &str, asset: &str) -> String {
    format!("unapproved/{credential}/{chain}/{asset}")
}

pub fn fees(credential: &str, chain: &str) -> String {
    format!("fees/{credential}/{chain}")
}

/// The oldest bucket of the rolling day that ends at this chain time.
pub fn day_ending(now: Millis) -> u64 {
    bucket_at(now.saturating_sub(DAY))
}

pub(crate) fn bucket_at(time: Millis) -> u64 {
    time / BUCKET
}

/// What these intents add to the totals as they are admitted.
pub fn of_new(intents: &[Arc<Intent>]) -> Tallies {
    let mut tallies = Tallies::new();
    for intent in intents {
        Share::opening(intent).add_to(intent, &mut tallies);
    }
    tallies
}

pub fn sum(tallies: &Tallies, name: &str, buckets: RangeInclusive<u64>) -> U256 {
    let from = TallyKey { name: name.into(), bucket: *buckets.start() };
    let totals = tallies.range(from..).take_while(|(key, _)| key.name == name && buckets.contains(&key.bucket));
    totals.fold(I256::ZERO, |sum, (_, total)| sum.saturating_add(*total)).max(I256::ZERO).into_raw()
}

/// A write is made only if the named total, from that bucket on and with what the write needs, stays within `max`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    pub name: String,
    pub since_bucket: u64,
    pub max: U256,
    pub rule: LimitRule,
    /// What has to fit beside an intent's share of the total.
    pub beyond_share: U256,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LimitRule {
    Balance {
        asset: String,
    },
    QueueDepth,
    QueueBytes,
    DailyCap {
        asset: String,
    },
    /// Work that does not fit is not refused, but needs approval.
    ApprovalThreshold {
        asset: String,
    },
    /// For admission. Reservations do not count, since work can wait for them to be corrected.
    FeeBudget,
    /// For a lane's commit.
    FeeReservation,
}

/// How one execution counts at present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// It may yet take its amounts out of the wallet's balance.
    pub holding: bool,
    /// It may wait for long, so part of what it needs is not yet kept from other work.
    pub is_tentative: bool,
    /// It may wait for days, so it keeps none of the balance from other work.
    pub awaits_approval: bool,
    /// Its amounts have left the wallet, or still may.
    pub spending: bool,
    /// What is reserved against its key's fee budget, or what it has paid.
    pub fee: U256,
    pub bucket: u64,
}

impl Share {
    /// 2^192. A cap must be below it.
    pub const MAX_AMOUNT: U256 = U256::from_limbs([0, 0, 0, 1]);

    /// The share that an intent is admitted with.
    pub fn opening(intent: &Intent) -> Self {
        let may_be_sent = !intent.observed.unchecked;
        let is_tentative = !intent.counts_from_acceptance && (intent.observed.deferred || intent.permission.capped);
        let (fee, bucket) = match intent.counts_from_acceptance {
            true => (intent.observed.fee, bucket_at(intent.created_at)),
            false => (U256::ZERO, PENDING),
        };
        Self {
            holding: may_be_sent,
            is_tentative,
            awaits_approval: intent.needs_approval,
            spending: may_be_sent,
            fee,
            bucket,
        }
    }

    pub fn add_to(self, intent: &Intent, tallies: &mut Tallies) {
        self.count(intent, tallies, I256::saturating_add);
    }

    pub fn take_from(self, intent: &Intent, tallies: &mut Tallies) {
        self.count(intent, tallies, I256::saturating_sub);
    }

    fn count(self, intent: &Intent, tallies: &mut Tallies, combine: fn(I256, I256) -> I256) {
        let mut count = |name: String, bucket: u64, amount: U256| {
            let total = tallies.entry(TallyKey { name, bucket }).or_default();
            // Clamped far above any real amount, so that sums never saturate and can be undone exactly.
            *total = combine(*total, I256::from_raw(amount.min(Self::MAX_AMOUNT)));
        };
        if self.holding {
            let bytes = size_if_large(&intent.action).map(|bytes| (queued_bytes(&intent.lane), bytes));
            for (total, amount) in [(queued(&intent.lane), 1)].into_iter().chain(bytes) {
                if !intent.counts_from_acceptance {
                    count(of_credential(&total, intent), 0, U256::from(amount));
                }
                // A sheet may be longer than a queue, and must not keep other keys' work out.
                if intent.line.is_none() {
                    count(total, 0, U256::from(amount));
                }
            }
            // Nothing has bounded a deferred step's amount, nor the fees of a capped key's unsent work.
            let deferred = intent.observed.deferred;
            let fee = if deferred || self.is_tentative { U256::ZERO } else { intent.observed.fee };
            let holds_funds = !(self.awaits_approval || (deferred && self.is_tentative));
            for (asset, amount) in intent.action.needs(fee).filter(|_| holds_funds) {
                count(held(&intent.lane, asset), 0, amount);
            }
        }
        if intent.permission.capped {
            let (credential, chain) = (&intent.permission.credential, &intent.lane.chain);
            count(fees(credential, chain), self.bucket, self.fee);
            for (asset, amount) in intent.action.movements().filter(|_| self.spending) {
                count(spent(credential, chain, asset), self.bucket, amount);
                if !(intent.needs_approval || intent.counts_from_acceptance) {
                    count(unapproved(credential, chain, asset), self.bucket, amount);
                }
            }
        }
    }
}

impl Limit {
    pub fn new(name: String, since_bucket: u64, max: U256, rule: LimitRule) -> Self {
        Self { name, since_bucket, max, rule, beyond_share: U256::ZERO }
    }

    pub fn balance(lane: &LaneId, asset: &str, balance: U256) -> Self {
        Self::new(held(lane, asset), 0, balance, LimitRule::Balance { asset: asset.into() })
    }

    /// For a queue in which each key may have this many executions. Large actions never keep a small one out.
    pub fn of_queue(intent: &Intent, depth: u64) -> Vec<Self> {
        let max_bytes = depth.saturating_mul(QUEUED_BYTES_EACH).max(MIN_QUEUE_BYTES);
        let bytes =
            size_if_large(&intent.action).map(|_| (queued_bytes(&intent.lane), max_bytes, LimitRule::QueueBytes));
        let for_key_and_wallet = |(total, max, rule): (String, u64, LimitRule)| {
            let own = Self::new(of_credential(&total, intent), 0, U256::from(max), rule.clone());
            [own, Self::new(total, 0, U256::from(max.saturating_mul(KEYS_TO_FILL_A_QUEUE)), rule)]
        };
        let totals = [(queued(&intent.lane), depth, LimitRule::QueueDepth)].into_iter().chain(bytes);
        totals.flat_map(for_key_and_wallet).collect()
    }

    pub fn of_keys_queue(intent: &Intent, depth: u64) -> Self {
        Self::new(of_credential(&queued(&intent.lane), intent), 0, U256::from(depth), LimitRule::QueueDepth)
    }

    pub fn is_threshold(&self) -> bool {
        matches!(self.rule, LimitRule::ApprovalThreshold { .. })
    }

    /// How much of it these totals take.
    pub fn used(&self, tallies: &Tallies) -> U256 {
        let last = if self.rule == LimitRule::FeeBudget { PENDING - 1 } else { PENDING };
        sum(tallies, &self.name, self.since_bucket..=last)
    }

    /// How much of it a write with this share needs.
    pub fn needed(&self, share: &Tallies) -> U256 {
        sum(share, &self.name, 0..=PENDING).saturating_add(self.beyond_share)
    }

    pub fn asset(&self) -> &str {
        match &self.rule {
            LimitRule::Balance { asset } | LimitRule::DailyCap { asset } | LimitRule::ApprovalThreshold { asset } => {
                asset
            }
            LimitRule::QueueDepth | LimitRule::QueueBytes | LimitRule::FeeBudget | LimitRule::FeeReservation => NATIVE,
        }
    }
}

/// A key's fee budget on one chain, as the journal's totals show it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Budget {
    pub max: U256,
    pub since_bucket: u64,
    pub spent: U256,
    pub reserved: U256,
}

impl Budget {
    /// `name` is that of the key's total of [`fees`].
    pub fn read(tallies: &Tallies, name: &str, since_bucket: u64, max: U256) -> Self {
        let (spent, reserved) = (sum(tallies, name, since_bucket..=PENDING - 1), sum(tallies, name, PENDING..=PENDING));
        Self { max, since_bucket, spent, reserved }
    }

    /// What there would be if no reservation came to anything.
    pub fn unspent(&self) -> U256 {
        self.max.saturating_sub(self.spent)
    }

    pub fn room(&self) -> U256 {
        self.unspent().saturating_sub(self.reserved)
    }
}
