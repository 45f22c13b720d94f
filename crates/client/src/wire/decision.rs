//! What an operator may decide about an execution.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::Literal;

/// A decision, as it is named in its route and in `allowedDecisions`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    Cancel,
    Bump,
    Resume,
    Resolve,
    Retry,
    Close,
    Approve,
    Reject,
}

impl Decision {
    pub const ALL: [Self; 8] =
        [Self::Cancel, Self::Bump, Self::Resume, Self::Resolve, Self::Retry, Self::Close, Self::Approve, Self::Reject];

    pub fn as_str(self) -> &'static str {
        match self {
            Self::Cancel => "cancel",
            Self::Bump => "bump",
            Self::Resume => "resume",
            Self::Resolve => "resolve",
            Self::Retry => "retry",
            Self::Close => "close",
            Self::Approve => "approve",
            Self::Reject => "reject",
        }
    }
}

/// An operator's decision about an execution. The reply is the execution; for `retry`, the new one.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
pub struct DecisionRequest {
    /// Why, for the journal.
    #[serde(default)]
    pub note: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub outcome: Option<Resolution>,
    /// For `bump`: the new fee cap, in gwei, or on Bitcoin in sat/vB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub max_fee: Option<Literal>,
    /// For `bump` on Bitcoin: the fee rate to offer next, in sat/vB.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub fee_rate: Option<Literal>,
    /// For `resolve`: record the outcome although the evidence contradicts it.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub confirm: bool,
    /// The execution's `revision` when you looked at it. If that has changed, the decision is refused.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen: Option<u32>,
}

/// On the reply to a decision that had been made before: who made it. This request changed nothing.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct EarlierDecision {
    /// What was done, such as `closed`.
    pub did: String,
    /// The name of the key that did it.
    pub by: String,
    /// When, in RFC 3339.
    pub at: String,
    /// Why, if they said.
    pub note: String,
}

impl std::fmt::Display for EarlierDecision {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { did, by, at, note } = self;
        write!(out, "{by} {did} it at {at}")?;
        if note.is_empty() { Ok(()) } else { write!(out, ", with the note \"{note}\"") }
    }
}

/// For `resolve`: whether the work was done.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum Resolution {
    Executed,
    NotExecuted,
}
