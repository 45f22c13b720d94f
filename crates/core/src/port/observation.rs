//! The answers: separate facts, each tied to a block.

use std::collections::{BTreeMap, BTreeSet};

use alloy_primitives::B256;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::spend::{BlockRef, Loss, Spend};
use super::transaction::Coin;
use crate::amount::U256;
use crate::intent::ExecutionId;
use crate::rules::{MINUTE, SECOND};
use crate::tx_id::TxId;
use crate::{Millis, Position, quorum};

/// A `height` is a block that the provider had reached when it answered.
#[derive(Clone, Debug)]
pub enum Observation {
    Account(AccountState),
    NoOutsideUse,
    Fees {
        height: u64,
        market: Market,
    },
    /// The gas that a cancel needs.
    CancelUnits(u64),
    Balance {
        asset: String,
        amount: U256,
    },
    Spends(Spends),
    /// One for each configured provider, or none if none answered. So are the `tips` of the other answers.
    Blocks(Vec<ProviderTip>),
    Guards(GuardEvents),
    Matches(Spends),
    /// The adapter's own state has changed. It is journaled with what the lane concludes from the same answer.
    Checkpoint(Checkpoint),
}

impl Observation {
    pub(crate) fn tips_mut(&mut self) -> Option<&mut [ProviderTip]> {
        match self {
            Self::Blocks(tips) | Self::Spends(Spends { tips, .. }) | Self::Guards(GuardEvents { tips, .. }) => {
                Some(tips)
            }
            _ => None,
        }
    }
}

/// What the chain's follower knows of the chain's pace and its providers.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Conditions {
    /// The usual time between blocks, where it is known.
    pub block_time: Option<Millis>,
    /// Blocks come at that pace whether or not anything is sent, so it can be foreseen when one is due.
    pub steady: bool,
    /// The provider has a rate limit.
    pub limited: bool,
    /// Calls are waiting for that limit now.
    pub backlogged: bool,
}

/// What one provider shows of the chain. One that did not answer shows nothing.
#[derive(Clone, Debug, Default)]
pub struct ProviderTip {
    pub provider: String,
    /// Its newest block or, where that was not asked for, the highest that it has just shown.
    pub head: u64,
    /// The `finalized` block, or the configured depth under the head where the chain has no such tag.
    pub finalized: Option<u64>,
    /// Its block hashes at the heights asked for, and at the heights of the spends and events in the same answer. A
    /// height that it did not answer for is left out.
    pub hashes: BTreeMap<u64, B256>,
    /// For how long it has been silent, or behind the others on their chain.
    pub absent_for: Millis,
}

impl ProviderTip {
    /// The hash at a height above the head, where the provider is known to have had a block and dropped it.
    pub const NO_BLOCK: B256 = B256::ZERO;

    pub fn is_silent(&self) -> bool {
        self.head == 0 && self.hashes.is_empty()
    }

    /// Whether it has been waited for long enough.
    pub fn is_left_out(&self) -> bool {
        self.absent_for >= quorum::WAIT
    }

    pub fn shows(&self, block: BlockRef) -> bool {
        self.hashes.get(&block.height) == Some(&block.hash)
    }

    pub fn shows_another(&self, block: BlockRef) -> bool {
        self.hashes.get(&block.height).is_some_and(|hash| *hash != block.hash)
    }

    /// The lowest height at which the two show different blocks.
    pub fn parts_from(&self, other: &Self) -> Option<u64> {
        let mut blocks = self.hashes.iter().map(|(&height, &hash)| BlockRef { height, hash });
        blocks.find(|block| other.shows_another(*block)).map(|block| block.height)
    }
}

/// Providers show different blocks at this height, and neither side is a majority.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Dispute {
    pub height: u64,
    /// Each as `HOST:PORT`, which holds no secret and stays when a key is changed or the list is reordered.
    pub parties: BTreeSet<String>,
}

#[derive(Clone, Debug)]
pub struct AccountState {
    pub provider: String,
    pub height: u64,
    pub slots: SlotStates,
    /// Worked out only while the lane is [`comparing`](super::AccountQuery::comparing). Otherwise it is `Yes`.
    pub vouch: Vouch,
}

/// Whether the providers can vouch that the wallet has sent nothing beyond what they show.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Vouch {
    /// Each that answered is syncing, or its newest block is far too old.
    No,
    /// A configured provider is silent, or the newest block is a few blocks' time old.
    Unsure,
    Yes,
}

impl Vouch {
    /// By the age of the newest block, on a chain that makes blocks whether or not anything is sent.
    pub fn by_age(age: Millis, block_time: Millis) -> Self {
        if age > block_time.saturating_mul(10).max(MINUTE) {
            Self::No
        } else if age > block_time.saturating_mul(3).max(5 * SECOND) {
            Self::Unsure
        } else {
            Self::Yes
        }
    }
}

/// A variant for each kind of slot.
#[derive(Clone, Debug)]
pub enum SlotStates {
    Sequence(Sequence),
    Coins(CoinSet),
    Relay,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sequence {
    /// The first position that no block has spent, as the providers agree on it.
    pub next: Position,
    /// The first position that is neither spent nor in a pool, as the providers agree on it.
    pub pending: Position,
    /// The highest that any one provider gives for either.
    pub highest: Position,
    /// The highest that any one provider gives for `next`. The slots under it are worth a search for their spenders.
    pub highest_next: Position,
    /// The position after the last transaction that a pool holds behind a gap. It is mined once the gap is filled.
    pub queued_to: Option<Position>,
}

#[derive(Clone, Debug, Default)]
pub struct CoinSet {
    /// Every output of the wallet that is in a block and that no block has spent.
    pub coins: Vec<WalletCoin>,
    /// The watched slots of which a node's pool holds an attempt, and which one.
    pub pooled: BTreeMap<Position, TxId>,
    /// The watched slots whose pinned outpoint was spent in a block that cannot be read.
    pub spent_unread: BTreeSet<Position>,
    /// The wallet has sent something that is none of the journal's transactions. An adapter says this only once.
    pub sent_outside: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct WalletCoin {
    pub coin: Coin,
    /// At confirmed depth, mature, and spent by nothing in a pool.
    pub usable: bool,
}

/// Prices are for one unit: wei a gas on EVM, satoshis a 1,000 virtual bytes on Bitcoin.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Market {
    /// The base fee; where there is `one_price`, the going price.
    pub base: u64,
    /// The going tip, no lower than the chain's minimum. On Bitcoin, the least that a replacement must add.
    pub tip: u64,
    /// The chain has no base fee: a transaction names one price and pays all of it.
    pub one_price: bool,
    /// The least tip, or the least of the one price, that nodes take.
    pub least: u64,
    /// The most that nodes let a whole transaction offer, once they have refused one for that.
    pub max_fee: Option<u64>,
}

#[derive(Clone, Debug, Default)]
pub struct Spends {
    /// The watched slots whose spender was found.
    pub found: Vec<(Position, Spend)>,
    pub losses: Vec<Loss>,
    /// With the hashes at the heights of those spends. It may be empty if none was found.
    pub tips: Vec<ProviderTip>,
    /// The search stopped early, for lack of time or of an answer, so a slot that is not found may yet be.
    pub cut_short: bool,
}

#[derive(Clone, Debug, Default)]
pub struct GuardEvents {
    pub found: Vec<(ExecutionId, TxId, BlockRef)>,
    /// With the hashes at the heights of those events.
    pub tips: Vec<ProviderTip>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// It replaces every earlier checkpoint, and recovery starts from it.
    pub whole: bool,
    pub body: Value,
}
