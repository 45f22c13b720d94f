//! What a provider says spent a slot.

use alloy_primitives::B256;
use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::history_scan::Envelope;
use super::transaction::Outpoint;
use crate::Position;
use crate::amount::{U256, units};
use crate::intent::Digest;
use crate::states::Outcome;
use crate::tx_id::TxId;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct BlockRef {
    pub height: u64,
    pub hash: B256,
}

/// The transaction that spent a slot, and the block that a provider says it is in.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Spend {
    pub tx: TxId,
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
    /// An attempt of another of the lane's slots, which a reorg has put in this slot's way. It did none of this
    /// slot's work, and while it stands no attempt of this slot can be mined.
    Displaced,
    /// None of the watched attempts. Also a transaction that made the slot unspendable, with no actions.
    Foreign {
        actions: Vec<Digest>,
        to_self: bool,
        summary: String,
        #[serde(default, skip_serializing_if = "Option::is_none")]
        envelope: Option<Box<Envelope>>,
    },
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    /// It holds for each of the slot's intents, but for those in `exceptions`.
    pub verdict: Verdict,
    /// The intents of a batch that came out differently, by their place in it.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub exceptions: Vec<(usize, Verdict)>,
    pub units: u64,
    pub price: u64,
    /// All that it cost, any L1 fee included.
    #[serde(with = "units")]
    pub fee: U256,
    /// What the caller is shown: decoded events, the amount that a token logged.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub result: Option<Box<Value>>,
}

impl Spend {
    pub fn receipt(&self) -> Option<&Receipt> {
        if let Finding::Receipt(receipt) = &self.finding { Some(receipt) } else { None }
    }
}

impl Receipt {
    /// The field of `result` that has what a token logged, in whole tokens.
    pub const LOGGED_AMOUNT: &str = "loggedAmount";
    pub fn verdict_of(&self, index: usize) -> &Verdict {
        self.exceptions.iter().find(|(place, _)| *place == index).map_or(&self.verdict, |(_, verdict)| verdict)
    }

    /// The receipt as one intent of the slot is shown it.
    pub fn of_intent(&self, index: usize) -> Self {
        Self { verdict: self.verdict_of(index).clone(), exceptions: Vec::new(), ..self.clone() }
    }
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

impl Verdict {
    /// None where the receipt alone does not allow one.
    pub fn outcome(&self) -> Option<Outcome> {
        match self {
            Self::Success => Some(Outcome::Confirmed),
            Self::Reverted(_) | Self::SafeInnerFailure(_) => Some(Outcome::Reverted),
            Self::EffectNotObserved(_) => None,
        }
    }
}

/// An input of a watched slot that is gone, while the pinned outpoint is not known to be spent.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Loss {
    pub position: Position,
    pub input: Outpoint,
    /// The foreign transaction that spent it, at confirmed depth. None if a reorg removed the coin, or if its spender
    /// cannot be read.
    pub spent_by: Option<TxId>,
}
