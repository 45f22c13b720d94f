//! A transaction on its way out: drafted, signed, journaled, and answered by nodes.

use std::sync::Arc;

use alloy_primitives::Bytes;
use serde::{Deserialize, Serialize};

use crate::intent::Intent;
use crate::states::fixed_words;
use crate::tags::Tag;
use crate::tx_id::TxId;
use crate::{Position, is_default};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub struct Outpoint {
    pub tx: TxId,
    pub index: u32,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Coin {
    pub outpoint: Outpoint,
    pub value: u64,
}

fixed_words!(Purpose {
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
    /// For a token batch, each intent's tag and the gas limit that it would have alone.
    pub rows: Vec<(Tag, u64)>,
    pub terms: Terms,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Signed {
    pub hash: TxId,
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

fixed_words!(
    /// Why a node turned bytes away. It is one node's opinion at one moment.
    Rejection {
        SlotUsed = "slot_used",
        Gap = "gap",
        /// It does not outbid what the pool holds for this slot.
        ReplacementUnderpriced = "replacement_underpriced",
        Underpriced = "underpriced",
        InsufficientFunds = "insufficient_funds",
        PoolFull = "pool_full",
        GasTooLow = "gas_too_low",
        GasTooHigh = "gas_too_high",
        /// The gas limit times the fee cap is more than the node lets a transaction offer.
        FeeTooHigh = "fee_too_high",
        /// No wait and no other attempt will help, as when it is too large.
        Permanent = "permanent",
        Other = "other",
    }
);

impl Rejection {
    /// Whether another attempt, with other gas or another fee cap, may be taken.
    pub fn is_over_bounds(self) -> bool {
        matches!(self, Self::GasTooLow | Self::GasTooHigh | Self::FeeTooHigh)
    }

    /// Whether offering the same bytes again is unlikely to help.
    pub fn is_for_good(self) -> bool {
        self.is_over_bounds() || self == Self::Permanent
    }
}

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
