//! The replies of the write routes that carry no execution.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::null_as_default;

/// The answer of a view function. Nothing was sent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ReadReply {
    /// The decoded return value. Integers are decimal strings.
    pub result: Value,
}

/// The answer of `check-and-execute` when it sends nothing. The idempotency key stays unused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ConditionNotMet {
    /// `false`, unless the condition was met and the action is itself a view function.
    pub executed: bool,
    pub condition_result: ConditionResult,
    /// The return value of an action that is a view function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,
}

/// How a condition came out.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ConditionResult {
    /// Whether the condition holds.
    pub met: bool,
    /// The value read from the chain.
    pub observed_value: String,
    /// The value that it was compared with.
    pub target_value: String,
    /// `eq`, `neq`, `gt`, `lt`, `gte` or `lte`.
    pub operator: String,
}

/// The outcome of a dry run: HTTP 200 if it passed, 400 if the work would fail, 503 if the chain could not be asked.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Simulation {
    /// Whether the dry run passed.
    pub success: bool,
    /// Always `simulated`.
    pub status: String,
    /// The address that would send.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<String>,
    /// The address that would be called: for a token payment, the token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<String>,
    /// The coin that would be sent, in its smallest unit.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
    /// Units of gas that the transaction would use.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gas_estimate: Option<String>,
    /// The decoded return value, if there is one.
    pub simulated_return_value: Value,
    /// Whether the transaction would fail. Absent when no call was tried.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub would_revert: Option<bool>,
    /// `true` if the work would wait for a person's approval.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub needs_approval: bool,
    /// With an idempotency key: the transactions that the journal lacks, and that made this payment already. Nothing
    /// would be sent, so nothing was simulated.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub paid_before: Vec<String>,
    /// With an idempotency key: a payment that the journal lacks, and that was made under that key.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub key_paid_by: Option<String>,
    /// `revert`, `validation` or `unavailable`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub failure_kind: Option<String>,
    /// The decoded reason for a revert.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub revert_reason: Option<String>,
    /// What is wrong, in words.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub error: Option<String>,
    /// What is wrong, as a code such as `insufficient_balance`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub code: Option<String>,
    /// The request field that is at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// What would put it right.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub remediation: Option<String>,
    /// The number of a Solidity panic, in hex.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub panic_code: Option<String>,
    /// With `insufficient_allowance`: the allowance now.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub allowance: Option<String>,
    /// With `insufficient_allowance`: the allowance that the call needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needed_allowance: Option<String>,
    /// With `insufficient_allowance`: who needs it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub spender: Option<String>,
    /// With `insufficient_balance`: the sender's balance, in wei.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balance_wei: Option<String>,
    /// With `insufficient_balance`: what the call needs, in wei.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub required_wei: Option<String>,
    /// With `insufficient_balance`: what is missing, in wei.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortfall_wei: Option<String>,
    /// The symbol of the chain's coin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub native_symbol: Option<String>,
    /// The node's own message.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original_error: Option<String>,
    /// Revert data that no known ABI explains, in hex. Pass the ABI that declares it in `errorAbis`.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub undecoded_revert_data: Option<String>,
    /// For `check-and-execute`: whether the action would have run.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub executed: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition_result: Option<ConditionResult>,
    /// The return value of a view function.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub result: Option<Value>,

    /// The fee that the transaction would cost now, in whole coins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub estimated_fee: Option<String>,
    /// What the wallet would set aside for that fee and for raising it, in whole coins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub reserved_fee: Option<String>,
    /// The decimal places of the asset moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decimals: Option<u8>,
    /// The symbol of the asset moved.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symbol: Option<String>,
    /// The wallet's balance of the asset moved, in whole coins or tokens.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balance: Option<String>,
}

/// Why a request was refused.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Refusal {
    /// What is wrong, in words.
    #[schema(required = true)]
    pub error: String,
    /// What is wrong, as a code such as `idempotency_conflict`.
    #[schema(required = true)]
    #[serde(deserialize_with = "null_as_default")]
    pub code: String,
    /// The request field that is at fault.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub field: Option<String>,
    /// More about what is wrong, or what to do.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub details: Option<String>,
    /// Whether the same request under the same key may succeed later.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub retryable: Option<bool>,
    /// With `sheet_has_faults`: all of them.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub faults: Vec<super::Fault>,
    /// With `idempotency_conflict`: the execution that the key is bound to.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub original_execution_id: Option<String>,
}
