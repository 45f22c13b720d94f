//! What a provider says spent a slot.

use alloy_primitives::B256;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::history_scan::Envelope;
use super::transaction::Outpoint;
use crate::amount::{U256, units};
use crate::compact_json::CompactJson;
use crate::intent::Digest;
use crate::states::Outcome;
use crate::tx_id::TxId;
use crate::{Action, Decimal, Position};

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
    pub result: Option<CompactJson>,
    /// The rows of a token batch for which the token logged another amount than was asked for, with that amount.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub logged: Vec<(usize, String)>,
}

impl Spend {
    pub fn receipt(&self) -> Option<&Receipt> {
        if let Finding::Receipt(receipt) = &self.finding { Some(receipt) } else { None }
    }
}

impl Receipt {
    /// The field of `result` that has what a token logged, in whole tokens.
    pub const LOGGED_AMOUNT: &str = "loggedAmount";
    /// The field of `result` that has a deployed contract's address.
    pub const CONTRACT_ADDRESS: &str = "contractAddress";

    pub fn contract_address(&self) -> Option<String> {
        self.result.as_ref()?.text_at(Self::CONTRACT_ADDRESS)
    }

    pub fn verdict_of(&self, index: usize) -> &Verdict {
        self.exceptions.iter().find(|(place, _)| *place == index).map_or(&self.verdict, |(_, verdict)| verdict)
    }

    /// The receipt as the intent at this place, with this action, is shown it.
    pub fn of_intent(&self, index: usize, action: &Action) -> Self {
        let verdict = self.verdict_of(index).clone();
        let row_result = || {
            let (_, token) = action.token_paid().filter(|_| verdict == Verdict::Success)?;
            let asked = || Decimal::from_units(token.amount, token.decimals.unwrap_or(0)).to_string();
            let logged = self.logged.iter().find(|(place, _)| *place == index).map(|(_, amount)| amount.clone());
            Some(json!({ Self::LOGGED_AMOUNT: logged.unwrap_or_else(asked) }).into())
        };
        let result = self.result.clone().or_else(row_result);
        Self { verdict, exceptions: Vec::new(), result, logged: Vec::new(), ..*self }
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
