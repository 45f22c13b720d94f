//! The questions that a lane asks of a chain, and the answers that it takes.
//!
//! An adapter reports what providers said. It never concludes: which block is canonical, how deep it lies and what
//! that means for an intent is decided by the lane.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use alloy_primitives::{B256, Bytes};
use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::amount::{U256, units};
use crate::intent::{Digest, ExecutionId, Intent, Observed, Reading};
use crate::words::words;
use crate::{Millis, Position, is_default};

/// In the byte order that the chain's explorers show.
pub type TxHash = B256;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockRef {
    pub height: u64,
    pub hash: B256,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Outpoint {
    pub tx: TxHash,
    pub index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coin {
    pub outpoint: Outpoint,
    pub value: u64,
}

/// One look at the chain, for the whole lane.
#[derive(Clone, Debug, Default)]
pub struct Look {
    /// Slots whose spender, or whose receipt, is not known yet, lowest first.
    pub watched: Vec<Watched>,
    /// Heights whose canonical hash is wanted.
    pub heights: Vec<u64>,
    /// Tokens whose balance is wanted, beside the coin's.
    pub tokens: Vec<String>,
    /// Uncertain intents whose guard's event is wanted.
    pub guarded: Vec<Arc<Intent>>,
    /// Nothing waits to be sent, so `market`, `balances` and `sequence` may be left out.
    pub finality_only: bool,
    /// The journal has yet to be compared with the chain, so [`View::queued_to`] is wanted.
    pub comparing: bool,
}

#[derive(Clone, Debug)]
pub struct Watched {
    pub position: Position,
    pub intents: Vec<Arc<Intent>>,
    /// Every transaction of ours that could spend the slot, oldest first.
    pub attempts: Vec<(TxHash, Purpose)>,
    /// Every input that any of them spends. The first is the pinned outpoint.
    pub inputs: Vec<Outpoint>,
    /// The head when the slot was bound. A reorg can put its spender a little lower.
    pub bound_at: u64,
    /// The last head at which the slot was seen free: where to search first.
    pub free_at: u64,
}

#[derive(Clone, Debug, Default)]
pub struct View {
    /// One for each provider that answered, the one that `sequence` and `balances` come from first.
    pub sights: Vec<Sight>,
    /// The usual time between blocks, where it is known.
    pub block_time: Option<Millis>,
    pub market: Option<Market>,
    /// By asset, at the same block as `sequence`. For a wallet of coins, the sum of `coins`.
    pub balances: BTreeMap<String, U256>,
    /// Where slots are spent in order.
    pub sequence: Option<Sequence>,
    /// The position after the last transaction that a pool holds behind a gap. It is mined once the gap is filled.
    pub queued_to: Option<Position>,
    /// Where slots are coins: every output of the wallet that is in a block and that no block has spent.
    pub coins: Vec<WalletCoin>,
    /// Where slots are coins: the watched slots of which a node's pool holds an attempt, and which one.
    pub pooled: BTreeMap<Position, TxHash>,
    /// Where slots are coins: the watched slots whose pinned outpoint was spent in a block that cannot be read.
    pub spent_unread: BTreeSet<Position>,
    /// Where slots are coins: the wallet has sent something that is none of the journal's transactions.
    pub sent_outside: bool,
    /// The watched slots whose spender was found.
    pub spends: Vec<(Position, Spend)>,
    pub losses: Vec<Loss>,
    /// The guards' events that were found.
    pub guards: Vec<(ExecutionId, TxHash, BlockRef)>,
    /// The adapter's own state, if it changed. It is journaled with what the lane concludes from this view.
    pub memo: Option<Memo>,
}

/// What one provider shows of the chain.
#[derive(Clone, Debug, Default)]
pub struct Sight {
    pub provider: String,
    pub head: u64,
    /// The `finalized` block, or the configured depth under the head where the chain has no such tag.
    pub finalized: Option<u64>,
    /// Its block hashes at the heights asked for and at the heights of the view's spends and guards, read after those
    /// were found. A height that it did not answer for is left out.
    pub hashes: BTreeMap<u64, B256>,
}

impl Sight {
    /// The hash at a height above the head, where the provider is known to have had a block and dropped it.
    pub const NO_BLOCK: B256 = B256::ZERO;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Sequence {
    /// The first position that no block has spent.
    pub next: Position,
    /// The first position that is neither spent nor in a pool. The highest of what the providers say.
    pub pending: Position,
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
    /// The gas that a cancel needs.
    pub cancel_units: u64,
}

/// The transaction that spent a slot, and the block that a provider says it is in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    pub tx: TxHash,
    pub block: BlockRef,
    pub provider: String,
    pub finding: Finding,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Finding {
    /// One of the watched attempts, and its verified receipt.
    Receipt(Receipt),
    /// The block holds one of the watched attempts, but no receipt for it could be read.
    Unreadable,
    /// None of the watched attempts. Also a transaction that made the slot unspendable, with no actions.
    Foreign { actions: Vec<Digest>, to_self: bool, summary: String },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub verdict: Verdict,
    pub units: u64,
    pub price: u64,
    /// All that it cost, any L1 fee included.
    #[serde(with = "units")]
    pub fee: U256,
    /// What the caller is shown: decoded events, the amount that a token logged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Box<Value>>,
}

/// Each failure carries a sentence that says what was seen.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Verdict {
    Success,
    Reverted(String),
    SafeInnerFailure(String),
    EffectNotObserved(String),
}

/// An input of a watched slot that is gone, while the pinned outpoint is not known to be spent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub position: Position,
    pub input: Outpoint,
    /// The foreign transaction that spent it, at confirmed depth. None if a reorg removed the coin, or if its spender
    /// cannot be read.
    pub spent_by: Option<TxHash>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Memo {
    /// It replaces every earlier memo, and recovery starts from it.
    pub whole: bool,
    pub body: Value,
}

words!(Purpose {
    Pay = "pay",
    Cancel = "cancel",
    /// Spends the change of a pinned attempt to pay for it. It does not spend the slot.
    Child = "child",
});

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Price {
    pub max: u64,
    /// None where the chain has one price.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tip: Option<u64>,
}

/// All that may differ between the attempts of a slot.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Terms {
    pub purpose: Purpose,
    pub price: Price,
    /// The gas limit, or the size in virtual bytes.
    pub units: u64,
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub inputs: Vec<Coin>,
    /// Outputs back to the wallet. They follow the payments, which are in the order of the slot's intents.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub change: Vec<u64>,
    /// With inputs, what they hold beyond the outputs.
    #[serde(default, skip_serializing_if = "is_default")]
    pub fee: u64,
}

/// A transaction to build and sign. Only one with [`Purpose::Pay`] carries out the intents.
#[derive(Clone, Debug)]
pub struct Draft {
    pub position: Position,
    pub intents: Vec<Arc<Intent>>,
    pub terms: Terms,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signed {
    pub hash: TxHash,
    pub bytes: Bytes,
}

/// Signed bytes that are in the journal. Only [`Step::commit`](crate::Step::commit) hands one out.
#[derive(Clone, Debug)]
pub struct Journaled {
    pub(crate) position: Position,
    pub(crate) signed: Signed,
}

impl Journaled {
    pub fn position(&self) -> Position {
        self.position
    }

    pub fn signed(&self) -> &Signed {
        &self.signed
    }
}

words!(
    /// Why a node turned bytes away. It is one node's opinion at one moment.
    Rejection {
        SlotUsed = "slot_used",
        Gap = "gap",
        /// It does not outbid what the pool holds for this slot.
        ReplacementUnderpriced = "replacement_underpriced",
        Underpriced = "underpriced",
        InsufficientFunds = "insufficient_funds",
        PoolFull = "pool_full",
        /// No wait will help: too large, or a gas limit or fee outside the node's bounds.
        Permanent = "permanent",
        Other = "other",
    }
);

/// One provider's answer to one broadcast. "Already known" is an acceptance.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Answer {
    Accepted,
    Refused(Rejection, String),
    Unknown,
}

/// One provider's answers, in the order of the broadcast. A provider that was not reached has `Unknown` throughout.
#[derive(Clone, Debug)]
pub struct Answers {
    pub provider: String,
    pub answers: Vec<Answer>,
}

/// Work whose simulation, condition or on-chain permissions are to be looked at again.
#[derive(Clone, Debug)]
pub struct Check {
    pub intent: Arc<Intent>,
    /// It has a slot, so only its `requires` are read.
    pub requires_only: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Checked {
    Passed(Observed),
    /// No answer, or the wallet's balance is what stands in the way.
    NotYet,
    DependencyOpen,
    DependencyFailed,
    Reverts(String),
    ConditionNotMet(Reading),
    PermissionLost(Reading),
}

/// Which of the wallet's past transactions to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Survey {
    /// Where slots are spent in order: from this position up to, and without, that one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub positions: Option<(Position, Position)>,
    /// No further back than this block.
    pub since_height: u64,
}

#[derive(Clone, Debug, Default)]
pub struct Surveyed {
    pub transactions: Vec<OutsideTx>,
    /// What could not be read, as a sentence.
    pub gap: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutsideTx {
    pub tx: TxHash,
    /// None while it is only in a pool.
    pub height: Option<u64>,
    /// The [`action_digest`](crate::action_digest) of each payment that it makes.
    pub actions: Vec<Digest>,
    pub summary: String,
}

/// A call to a relay whose key is in the journal. Only [`Step::commit`](crate::Step::commit) hands one out.
#[derive(Clone, Debug)]
#[non_exhaustive]
pub struct RelayCall {
    pub position: Position,
    pub intent: Arc<Intent>,
    pub key: String,
    /// With an id, only the status is asked for. Without one, the work is handed over.
    pub request_id: Option<String>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum RelayAnswer {
    /// `ended` once the relay reports `completed` or `failed`.
    Status {
        request_id: String,
        hash: Option<TxHash>,
        ended: bool,
    },
    /// A refusal that the relay's contract defines as not sent.
    NotSent(String),
    Unknown,
}
