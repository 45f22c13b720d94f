//! What a node's error says of a call that it was asked to run.

use alloy_primitives::Bytes;
use sendonce_chain::rpc::NodeError;
use sendonce_core::port::Rejection;
use serde_json::Value;

use super::refusal::{rejection, squeezed};

/// The code that EIP-1474 gives a failed execution.
const EXECUTION_ERROR: i64 = 3;
/// The ways in which the EVM stops without a `REVERT`.
const HALTS: [&str; 20] = [
    "outofgas",
    "gasrequiredexceeds",
    "invalidopcode",
    "invalidfeopcode",
    "opcodenotfound",
    "badinstruction",
    "invalidjump",
    "badjump",
    "stackunderflow",
    "stackoverflow",
    "vmexecutionerror",
    "writeprotection",
    "returndataoutofbounds",
    "maxcalldepthexceeded",
    "maxcodesizeexceeded",
    "maxinitcodesizeexceeded",
    "createcontractsizelimit",
    "createinitcodesizelimit",
    "createcontractstartingwithef",
    "mustnotbeginwith0xef",
];

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CallFailure {
    /// The call ran and failed. Its revert data may be empty.
    Reverted(Bytes),
    LackOfFunds,
}

impl CallFailure {
    /// None if the error is about the node, and says nothing of the call.
    pub fn of(error: &NodeError) -> Option<Self> {
        let text = squeezed(&error.message);
        // A revert's own reason may speak of funds too.
        if !text.contains("revert") && (text.contains("outoffunds") || rejection(&text) == Rejection::InsufficientFunds)
        {
            return Some(Self::LackOfFunds);
        }
        let data = revert_data(error);
        // Alchemy gives the same code, without data, for a block that it does not know.
        let has_revert_code = error.code == EXECUTION_ERROR && data.is_some();
        let ran = has_revert_code || text.contains("revert") || HALTS.iter().any(|halt| text.contains(halt));
        ran.then(|| Self::Reverted(data.unwrap_or_default()))
    }
}

/// Hardhat puts it one level down, and Nethermind writes a word before it.
fn revert_data(error: &NodeError) -> Option<Bytes> {
    let data: Value = serde_json::from_str(error.data.as_ref()?.get()).ok()?;
    let text = data.get("data").unwrap_or(&data).as_str()?;
    text.trim_start_matches("Reverted ").parse().ok()
}

#[cfg(test)]
mod tests {
    use serde_json::value::RawValue;

    use super::*;

    fn failure(code: i64, message: &str, data: &str) -> Option<CallFailure> {
        CallFailure::of(&NodeError { code, message: message.into(), data: RawValue::from_string(data.into()).ok() })
    }

    #[test]
    fn revert_data_is_found_in_each_nodes_shape() {
        let reverted = Some(CallFailure::Reverted([0xab, 0xcd].into()));
        assert_eq!(failure(3, "execution reverted: insufficient funds", r#""0xabcd""#), reverted);
        assert_eq!(failure(-32603, "VM Exception: reverted with a custom error", r#"{"data":"0xabcd"}"#), reverted);
        assert_eq!(failure(-32015, "VM execution error.", r#""Reverted 0xabcd""#), reverted);
        for halt in
            ["invalid opcode: INVALID", "write protection", "return data out of bounds", "max call depth exceeded"]
        {
            assert_eq!(failure(-32000, halt, ""), Some(CallFailure::Reverted(Bytes::new())));
        }
    }

    #[test]
    fn a_nodes_own_trouble_is_no_failure_of_the_call() {
        for message in ["header not found", "missing trie node", "execution aborted (timeout = 5s)", "internal error"] {
            assert_eq!(failure(-32000, message, r#""0xabcd""#), None, "{message}");
        }
        assert_eq!(failure(3, "Unknown block", ""), None);
        for message in ["insufficient funds for transfer", "EVM error: OutOfFunds"] {
            assert_eq!(failure(-32000, message, ""), Some(CallFailure::LackOfFunds));
        }
    }
}
