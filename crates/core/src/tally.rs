//! Running totals that the journal keeps beside the entries, so that it can hold a limit in the commit that admits an
//! intent. Each is a sum over executions of what their state says, so each can be rebuilt.

use std::collections::BTreeMap;

use crate::Millis;
use crate::amount::{I256, U256};
use crate::intent::{Intent, LaneId, NATIVE};
use crate::rules::{DAY, MINUTE};

/// Spending is summed in spans of this length, and counts until a day after its span ends.
const BUCKET: Millis = 10 * MINUTE;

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
        Self { holding: true, spending: true, fee: intent.observed.fee }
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
            let fee = if intent.observed.deferred { U256::ZERO } else { intent.observed.fee };
            for (asset, amount) in intent.action.needs(fee) {
                count(held(&intent.lane, asset), 0, amount);
            }
        }
        if intent.permission.capped {
            let (credential, chain) = (&intent.permission.credential, &intent.lane.chain);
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

    pub fn asset(&self) -> &str {
        match &self.rule {
            LimitRule::Balance { asset } | LimitRule::DailyCap { asset } => asset,
            LimitRule::QueueDepth | LimitRule::FeeBudget => NATIVE,
        }
    }
}
