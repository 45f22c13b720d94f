//! A transaction that a node is asked to run without keeping, and what came of it.

use alloy_primitives::{Address, Bytes, U64, U256};
use sendonce_chain::Problem;
use sendonce_chain::rpc::{Call, NodeError, RpcError, SharedReply};
use sendonce_core::Action;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use serde_json::json;

use super::unavailable;
use crate::node::{CallFailure, Log, decode_at};

/// It names no fees, so a node asks only that the sender has the value.
#[derive(Clone, Debug, Default, Serialize)]
pub struct Trial {
    #[serde(skip_serializing_if = "Option::is_none")]
    pub from: Option<Address>,
    /// None for a deployment.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub to: Option<Address>,
    #[serde(skip_serializing_if = "U256::is_zero")]
    pub value: U256,
    #[serde(skip_serializing_if = "<[u8]>::is_empty")]
    pub data: Bytes,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gas: Option<U64>,
}

impl Trial {
    pub fn view(to: Address, data: impl Into<Bytes>) -> Self {
        Self { to: Some(to), data: data.into(), ..Self::default() }
    }

    pub fn of(action: &Action, from: Address) -> Result<Self, String> {
        Ok(Self {
            from: Some(from),
            to: destination(action)?,
            value: action.value,
            data: action.data.clone(),
            gas: None,
        })
    }

    pub fn by(self, from: Address) -> Self {
        Self { from: Some(from), ..self }
    }

    pub fn with_gas(&self, gas: u64) -> Self {
        Self { gas: Some(U64::from(gas)), ..self.clone() }
    }

    pub fn call(&self) -> Call {
        Call::new("eth_call", (self, "latest"))
    }

    pub fn estimate(&self) -> Call {
        Call::new("eth_estimateGas", (self, "latest"))
    }

    /// Shows the logs too, but not every node has it. Read the reply with [`rehearsal`].
    pub fn rehearse(&self) -> Call {
        Call::new("eth_simulateV1", (json!({ "blockStateCalls": [{ "calls": [self] }] }), "latest"))
    }
}

/// None for a deployment.
pub fn destination(action: &Action) -> Result<Option<Address>, String> {
    let parse = || action.to.parse().map_err(|_| format!("{:?} is not an address", action.to));
    (!action.is_deployment()).then(parse).transpose()
}

#[derive(Debug)]
pub struct Failed {
    pub failure: CallFailure,
    pub error: NodeError,
}

/// The result of a call that ran, or its failure. Any other error says nothing of the call, and is no refusal.
pub fn outcome<T: DeserializeOwned>(replies: &[SharedReply], index: usize) -> Result<Result<T, Failed>, Problem> {
    match decode_at(replies, index) {
        Ok(result) => Ok(Ok(result)),
        Err(RpcError::Node(error)) => match CallFailure::of(&error) {
            Some(failure) => Ok(Err(Failed { failure, error })),
            None => Err(unavailable(error)),
        },
        Err(error) => Err(unavailable(error)),
    }
}

#[derive(Deserialize)]
pub struct Rehearsal {
    status: U64,
    #[serde(default)]
    logs: Vec<Log>,
}

impl Rehearsal {
    /// None if the call failed.
    pub fn logs(&self) -> Option<&[Log]> {
        (self.status == 1).then_some(&self.logs)
    }
}

/// None if the node does not rehearse.
pub fn rehearsal(replies: &[SharedReply], index: usize) -> Result<Option<Rehearsal>, Problem> {
    #[derive(Deserialize)]
    struct Block {
        calls: [Rehearsal; 1],
    }
    match decode_at::<[Block; 1]>(replies, index) {
        Ok([Block { calls: [rehearsal] }]) => Ok(Some(rehearsal)),
        Err(RpcError::Node(_)) => Ok(None),
        Err(error) => Err(unavailable(error)),
    }
}

/// The word at `index`, as a number.
pub fn number_at(data: &[u8], index: usize) -> Option<U256> {
    data.chunks_exact(crate::abi::WORD).nth(index).map(U256::from_be_slice)
}
