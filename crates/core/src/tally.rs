//! Running totals that the journal keeps beside the entries, so that it can hold a limit in the commit that admits an
//! intent. Each is a sum over executions of what their state says, so each can be rebuilt.

use std::collections::BTreeMap;

use crate::Millis;
use crate::amount::{I256, U256};
use crate::intent::{Action, Intent, LaneId, NATIVE};
use crate::rules::{DAY, MINUTE};

/// Spending is summed in spans of this length, and counts until a day after its span ends.
const BUCKET: Millis = 10 * MINUTE;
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

fn size_if_large(action: &Action) -> Option<u64> {
    let bytes = action.data.len() + action.detail.as_ref().map_or(0, |detail| detail.get().len());
    Some(bytes as u64).filter(|bytes| *bytes > QUEUED_BYTES_EACH)
}

pub fn spent(credential: &str, chain: &str, asset: &str) -> String {
    format!("spent/{credential}/{chain}/{asset}")
}

pub fn fees(credential: &str, chain: &str) -> String {
    format!("fees/{credential}/{chain}")
}

/// The oldest bucket of the rolling day that ends now.
pub fn day_ending(now: Millis) -> u64 {
    now.saturating_sub(DAY) / BUCKET
}

/// An intent is admitted only if the named total, from that bucket on and with the intent's share, stays within `max`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limit {
    pub name: String,
    pub since_bucket: u64,
    pub max: U256,
    pub rule: LimitRule,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum LimitRule {
    Balance { asset: String },
    QueueDepth,
    QueueBytes,
    DailyCap { asset: String },
    FeeBudget,
}

/// How one execution counts at present.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Share {
    /// It may yet take its amounts out of the wallet's balance.
    pub holding: bool,
    /// Its amounts have left the wallet, or still may.
    pub spending: bool,
    pub fee: U256,
}

impl Share {
    /// The share that an intent is admitted with.
    pub fn opening(intent: &Intent) -> Self {
        let may_be_sent = !intent.observed.unchecked;
        Self { holding: may_be_sent, spending: may_be_sent, fee: intent.observed.fee }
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
            count(queued(&intent.lane), 0, U256::from(1));
            if let Some(bytes) = size_if_large(&intent.action) {
                count(queued_bytes(&intent.lane), 0, U256::from(bytes));
            }
            let fee = if intent.observed.deferred { U256::ZERO } else { intent.observed.fee };
            for (asset, amount) in intent.action.needs(fee) {
                count(held(&intent.lane, asset), 0, amount);
            }
        }
        if intent.permission.capped {
            let credential = &intent.permission.credential;
            let chain = &intent.lane.chain;
            let bucket = intent.created_at / BUCKET;
            count(fees(credential, chain), bucket, self.fee);
            for (asset, amount) in intent.action.movements().filter(|_| self.spending) {
                count(spent(credential, chain, asset), bucket, amount);
            }
        }
    }

    /// 2^192. A cap must be below it.
    pub const MAX_AMOUNT: U256 = U256::from_limbs([0, 0, 0, 1]);
}

impl Limit {
    pub fn balance(lane: &LaneId, asset: &str, balance: U256) -> Self {
        let rule = LimitRule::Balance { asset: asset.into() };
        Self { name: held(lane, asset), since_bucket: 0, max: balance, rule }
    }

    pub fn queue_depth(lane: &LaneId, max: u64) -> Self {
        Self { name: queued(lane), since_bucket: 0, max: U256::from(max), rule: LimitRule::QueueDepth }
    }

    /// For a queue of that depth. None for a small action, which large ones never keep out.
    pub fn queue_bytes(lane: &LaneId, depth: u64, action: &Action) -> Option<Self> {
        let max = U256::from(depth.saturating_mul(QUEUED_BYTES_EACH).max(MIN_QUEUE_BYTES));
        size_if_large(action).map(|_| Self {
            name: queued_bytes(lane),
            since_bucket: 0,
            max,
            rule: LimitRule::QueueBytes,
        })
    }

    pub fn asset(&self) -> &str {
        match &self.rule {
            LimitRule::Balance { asset } | LimitRule::DailyCap { asset } => asset,
            LimitRule::QueueDepth | LimitRule::QueueBytes | LimitRule::FeeBudget => NATIVE,
        }
    }
}
