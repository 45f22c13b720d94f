//! Transfers of one token that share a nonce, through a contract that lets each fail alone.
//!
//! Each row's tag is in the calldata, of the batch and of its cancel. The transaction's mark covers all of them, so
//! nothing about [`digest`] or [`TAG`] may change.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use crate::intent::{self, Digest, Route};
use crate::ledger::Execution;
use crate::outside::Work;
use crate::port::{Envelope, Purpose};
use crate::tags::Tag;
use crate::{Action, ExecutionId, Ledger, Rules, Slot, U256};

pub const MAX_ROWS: usize = 100;
/// A transfer that may use more gas than this goes by itself.
pub const MAX_ROW_UNITS: u64 = 500_000;
pub const AMOUNT_BITS: usize = 96;
/// Stands for the key in the mark of a whole batch.
pub(crate) const TAG: Tag = Tag(0);
/// What a row's tag adds to the gas of a cancel, at the dearest price of calldata.
pub(crate) const CANCEL_UNITS_A_ROW: u64 = 300;
/// Stands for an API key on the work that deploys the contract or grants its allowance.
pub const SET_UP_CREDENTIAL: &str = "sendonce";

/// Which of a lane's transfers may share a transaction.
#[derive(Clone, Debug, Default)]
pub struct TokenBatches {
    /// By canonical address.
    pub tokens: BTreeSet<String>,
    /// The most gas that a batch may name.
    pub max_units: u64,
}

/// One payment of a batch, as its transaction shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Row {
    pub tag: Tag,
    /// That of the same transfer sent alone, or of a cancel.
    pub action: Digest,
    /// None if the receipt has not been read.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub reverted: Option<bool>,
}

/// Which row of a batch something is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Place {
    pub index: usize,
    pub rows: usize,
}

/// Whether a wallet can send batches of a token.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Preparation {
    Ready,
    /// This execution has been accepted, to deploy the contract or to grant its allowance.
    SettingUp(ExecutionId),
    /// Something is missing that cannot be set up now.
    Unavailable,
    Unread,
}

impl TokenBatches {
    /// The token, if the action is a plain transfer of one that is sent in batches.
    pub fn token_of<'a>(&self, action: &'a Action) -> Option<&'a str> {
        let (token, movement) = action.token_paid()?;
        let is_plain = action.route == Route::Transfer && action.detail.is_none() && action.tip.is_none();
        (is_plain && movement.amount.bit_len() <= AMOUNT_BITS && self.tokens.contains(token)).then_some(token)
    }

    /// The same for work. What may have to be cancelled goes alone, and so does what has no key to make a tag of. A retry
    /// is such work, so whatever made its row fail for being in a batch cannot do so again.
    pub(crate) fn token_for<'a>(&self, execution: &'a Execution) -> Option<&'a str> {
        let intent = &execution.intent;
        let token = self.token_of(&intent.action)?;
        let may_share = intent.key.is_some() && intent.expires_at.is_none() && execution.bumped.is_none();
        (may_share && execution.observed().1.units <= MAX_ROW_UNITS).then_some(token)
    }
}

impl Slot {
    pub fn is_token_batch(&self) -> bool {
        self.intents.len() > 1 && self.inputs.is_empty()
    }
}

impl Place {
    /// Equal parts, with one unit more for each of the first few.
    pub fn part_of(self, whole: U256) -> U256 {
        let (part, left_over) = whole.div_rem(U256::from(self.rows.max(1)));
        part + U256::from(U256::from(self.index) < left_over)
    }
}

/// What a batch's mark takes as its action.
pub fn digest(rows: &[Row]) -> Digest {
    let bytes = rows.iter().flat_map(|row| row.tag.0.to_be_bytes().into_iter().chain(row.action));
    intent::digest(&[b"batch", &bytes.collect::<Vec<u8>>()])
}

/// The rows that a slot's transaction for this purpose has. Empty unless it is a token batch.
pub(crate) fn rows(rules: &Rules, ledger: &Ledger, slot: &Slot, purpose: Purpose) -> Vec<Row> {
    let row = |member: &Execution| {
        let work = Work::of(&member.intent);
        let tag = rules.tagging.as_ref().zip(work.key).map_or(TAG, |(tagging, key)| tagging.tag(key));
        Row { tag, action: work.digest(purpose), reverted: None }
    };
    if slot.is_token_batch() { ledger.members(slot).map(row).collect() } else { Vec::new() }
}

/// Whether a transaction has the slot's own rows in their order, or neither of the two is a batch. Only then does a
/// place in the slot name the same payment in that transaction's receipt.
pub(crate) fn has_rows_of(rules: &Rules, ledger: &Ledger, slot: &Slot, envelope: &Envelope) -> bool {
    let is_for = |purpose| digest(&rows(rules, ledger, slot, purpose)) == envelope.action;
    if slot.is_token_batch() { is_for(Purpose::Pay) || is_for(Purpose::Cancel) } else { envelope.rows.is_empty() }
}
