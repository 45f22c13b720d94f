//! A lane's settings, and the deadlines that follow from them and the chain's pace.

use crate::Millis;
use crate::amount::{Decimal, U256};
use crate::port::Conditions;
use crate::states::Wait;
use crate::tags::Tagging;
use crate::token_batch::TokenBatches;

pub const SECOND: Millis = 1_000;
pub const MINUTE: Millis = 60 * SECOND;
pub const HOUR: Millis = 60 * MINUTE;
pub const DAY: Millis = 24 * HOUR;

#[derive(Clone, Debug)]
pub struct Rules {
    pub slots: SlotKind,
    /// The depth at which an outcome is reported; 1 is inclusion.
    pub confirmations: u64,
    /// The highest unit price, in the units of [`Market`](crate::port::Market).
    pub fee_cap: u64,
    pub max_in_flight: usize,
    /// How long work with no `expiresAt` may stay unsent.
    pub unsent_lifetime: Millis,
    /// How long the oldest payment waits for others to share its transaction.
    pub batch_interval: Millis,
    /// Assumed until the chain has shown its own.
    pub block_time: Millis,
    /// Replaces the time, derived from the chain's pace, after which waiting shows as `unconfirmed`.
    pub overdue_after: Option<Millis>,
    /// Replaces the time, derived from the chain's pace, after which missing evidence makes an intent uncertain.
    pub evidence_deadline: Option<Millis>,
    pub low_balance: Option<U256>,
    /// None where transactions cannot be marked.
    pub tagging: Option<Tagging>,
    /// Any outside transaction pauses the wallet, since it may mean a stolen key.
    pub pause_on_outside_transaction: bool,
    pub notation: Notation,
    pub token_batches: TokenBatches,
}

/// How people write the chain's coin and its prices.
#[derive(Clone, Debug, Default)]
pub struct Notation {
    pub symbol: String,
    pub decimals: u8,
    pub price_unit: &'static str,
    pub price_decimals: u8,
}

impl Notation {
    pub fn coin(&self, units: U256) -> String {
        format!("{} {}", Decimal::from_units(units, self.decimals), self.symbol)
    }

    pub fn price(&self, price: u64) -> String {
        format!("{} {}", Decimal::from_units(U256::from(price), self.price_decimals), self.price_unit)
    }
}

/// What makes two attempts of one intent exclude each other.
#[derive(Clone, Debug)]
pub enum SlotKind {
    /// An account's nonce.
    Sequence,
    /// A pinned outpoint.
    Coins(CoinSizes),
    /// Nothing of ours: a relay's promise to honour a key for this long.
    Relay { key_window: Millis },
}

/// Upper bounds in virtual bytes for the wallet's kind of script.
#[derive(Clone, Copy, Debug)]
pub struct CoinSizes {
    pub overhead: u64,
    pub input: u64,
    pub change: u64,
    pub max_transaction: u64,
    /// The smallest change output that nodes relay, in satoshis.
    pub dust: u64,
}

impl Rules {
    /// A cancel has to outbid an attempt that is already at the cap.
    pub fn cancel_cap(cap: u64) -> u64 {
        cap.saturating_mul(2)
    }

    /// The cap that an operator's `bump` sets if they name none.
    pub fn bumped_cap(&self) -> u64 {
        self.fee_cap.saturating_mul(2)
    }

    pub(crate) fn over_cap(&self, cap: u64, going: u64) -> Wait {
        let [cap, going] = [cap, going].map(|price| self.notation.price(price));
        Wait::FeeCap { figures: format!("the cap is {cap}, and the market is at {going}") }
    }

    pub fn pace(&self, conditions: Conditions) -> Pace {
        let block = conditions.block_time.unwrap_or(self.block_time).clamp(1, HOUR);
        let blocks = |count: u64| block.saturating_mul(count);
        Pace {
            block,
            retry: (block / 5).clamp(100, 3 * SECOND),
            // Under a rate limit, each call that is saved goes to a payment.
            fresh: match conditions.limited {
                true => blocks(5).clamp(2 * SECOND, 15 * SECOND),
                false => (block / 2).clamp(100, 3 * SECOND),
            },
            recheck: match conditions.backlogged {
                // Receipts are waiting their turn then, so a transaction that seems late has most likely been mined.
                true => blocks(10).clamp(20 * SECOND, MINUTE),
                false => (blocks(5) / 2).clamp(SECOND, 30 * SECOND),
            },
            stuck: blocks(Pace::STUCK_BLOCKS).max(Pace::STUCK_AT_LEAST),
            stale: blocks(2).max(10 * SECOND),
            overdue: self
                .overdue_after
                .unwrap_or(blocks(self.confirmations.saturating_mul(3).saturating_add(15)).max(MINUTE)),
            evidence: self.evidence_deadline.unwrap_or(blocks(self.confirmations.saturating_add(10)).max(2 * MINUTE)),
        }
    }
}

/// Durations for one chain. They decide when to act, never whether it is safe to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pace {
    pub block: Millis,
    /// The shortest wait before something is tried again.
    pub retry: Millis,
    /// Older than this, a fact is read again before it is acted on.
    pub fresh: Millis,
    /// Unmined for this long, a transaction may have been dropped.
    pub recheck: Millis,
    /// Unmined for this long, a transaction is bumped.
    pub stuck: Millis,
    /// Older than this, a simulation is repeated before signing.
    pub stale: Millis,
    pub overdue: Millis,
    pub evidence: Millis,
}

impl Pace {
    pub const STUCK_BLOCKS: u64 = 5;
    pub const STUCK_AT_LEAST: Millis = 5 * SECOND;
    /// Between readings of an idle wallet. Providers charge for each call.
    pub const IDLE: Millis = 5 * MINUTE;

    /// How long to wait before trying again what has been going on for `elapsed`.
    pub fn back_off(&self, elapsed: Millis) -> Millis {
        (elapsed / 8).clamp(self.retry, 15 * SECOND)
    }

    /// As [`Self::back_off`], for what can change only with a block.
    pub fn reread(&self, elapsed: Millis) -> Millis {
        self.back_off(elapsed).max(self.fresh)
    }
}
