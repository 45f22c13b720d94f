//! What a person is shown before approving a piece of work.

use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::ToSchema;

use super::ActionSummary;

/// What an approver needs beside the execution's `action`.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Approval {
    /// The name of the key that asked.
    pub asked_by: String,
    /// That key's id.
    pub asked_by_id: String,
    /// While it waits: whether the organisation has paid this recipient on this chain. A key that sees only its own
    /// work is told only of that.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub recipient_paid_before: Option<bool>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub last_payment: Option<LastPayment>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub call: Option<DecodedCall>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub simulation: Option<PassedSimulation>,
    /// The name of the key that approved it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_by: Option<String>,
    /// When that was, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub approved_at: Option<String>,
}

/// The newest confirmed payment to the same recipient.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct LastPayment {
    pub execution_id: String,
    /// When it was accepted, in RFC 3339.
    pub created_at: String,
    pub action: ActionSummary,
}

/// The call that the transaction makes.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct DecodedCall {
    /// The contract that is called. Empty for a deployment.
    pub contract: String,
    /// The function's signature. Absent for calldata that no known ABI describes.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub function: Option<String>,
    /// Its arguments in order. Integers are decimal strings.
    pub arguments: Vec<Value>,
    /// The calldata, where it could not be decoded exactly.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub data: Option<String>,
    /// The coin that goes with the call, in whole coins.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub value: Option<String>,
}

/// The simulation that the work passed when it was accepted. Absent for a step that waits for another.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct PassedSimulation {
    /// The block that it ran on.
    pub block: u64,
    /// The gas limit; on Bitcoin, the output's virtual bytes.
    pub units: u64,
    /// The fee that was set aside then, in whole coins, with room for bumps.
    pub max_fee: String,
    /// What its conditions gave, a sentence each.
    pub readings: Vec<String>,
}
