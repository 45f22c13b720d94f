//! Reading a wallet's past transactions.

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::spend::BlockRef;
use super::transaction::Price;
use crate::intent::Digest;
use crate::tags::Tag;
use crate::token_batch::{Place, Row};
use crate::tx_id::TxId;
use crate::{Position, is_default};

/// Which of the wallet's past transactions to read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryScan {
    /// Where slots are spent in order: from this position up to, and without, that one.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub positions: Option<(Position, Position)>,
    /// No further back than this block.
    pub since_height: u64,
    /// Only under this block, since an earlier history scan has read the rest.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub below_height: Option<u64>,
    /// No operator has been told of these transactions yet, so what they turn out to be may pause the wallet.
    #[serde(default, skip_serializing_if = "is_default")]
    pub is_news: bool,
    /// How far earlier rounds have come.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub progress: Option<Box<HistoryScanProgress>>,
}

impl HistoryScan {
    pub fn new(positions: Option<(Position, Position)>, since_height: u64) -> Self {
        Self { positions, since_height, below_height: None, is_news: false, progress: None }
    }
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct HistoryScanProgress {
    /// All that the adapter needs to go on from here, also after a restart.
    pub cursor: Value,
    /// What has been read and what is left, for people.
    pub note: String,
    /// The most work that is left, in a unit of the adapter's choice. The time that is left is worked out from it.
    pub steps_left: u64,
}

/// One round of a history scan, which takes a few seconds.
#[derive(Clone, Debug)]
pub struct HistoryScanRound {
    /// Those that this round found.
    pub transactions: Vec<OutsideTx>,
    pub end: HistoryScanEnd,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum HistoryScanEnd {
    /// `gap` is a sentence on what could not be read.
    Finished {
        gap: Option<String>,
    },
    Unfinished(HistoryScanProgress),
}

#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct OutsideTx {
    pub tx: TxId,
    /// None while it is only in a pool.
    pub height: Option<u64>,
    /// The [`action_digest`](crate::action_digest) of each payment that it makes.
    pub actions: Vec<Digest>,
    pub summary: String,
    /// None where slots are not spent in order.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub envelope: Option<Box<Envelope>>,
}

/// The parts of an account's transaction by which a lane can tell its own.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Envelope {
    pub position: Position,
    pub price: Price,
    pub units: u64,
    /// What it asked for, whether or not that was done.
    pub action: Digest,
    /// None if its receipt has not been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reverted: Option<bool>,
    /// The block that it was read in.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub block: Option<BlockRef>,
    /// The lane fills this in if the transaction has its mark.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub tag: Option<Tag>,
    /// The payments of a token batch, or of its cancel. `action` is then their [`digest`](crate::token_batch::digest).
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub rows: Vec<Row>,
    /// Set where this stands for one of those rows, with that row's action, tag and fate.
    #[serde(skip)]
    pub place: Option<Place>,
}
