//! A view call whose value is compared with a target: a condition, or one of `requires`.

use std::cmp::Ordering;

use alloy_dyn_abi::DynSolType;
use alloy_primitives::{Address, B256, Bytes, I256, U256, hex};
use sendonce_chain::Problem;
use sendonce_client::wire::{Condition, Operator};
use sendonce_core::intent::{Digest, Reading, digest};
use serde::{Deserialize, Serialize};

use super::call::Encoded;
use super::transaction::{Trial, number_at};
use crate::abi;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct ViewCondition {
    pub to: Address,
    data: Bytes,
    function: String,
    kind: Scalar,
    operator: Operator,
    target: B256,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
enum Scalar {
    Unsigned,
    Signed,
    Address,
    Bool,
    Bytes(usize),
}

impl ViewCondition {
    /// `prefix` goes before the names of fields in errors.
    pub fn new(prefix: &str, call: Encoded, condition: &Condition, chain_id: u64) -> Result<Self, Problem> {
        let invalid = |field: &str, message: String| Problem::invalid(format!("{prefix}{field}"), message);
        let outputs = call.function.iter().flat_map(|function| &function.outputs);
        // A target need not be in the range of the type that it is compared with.
        let (kind, target_kind) = match outputs.map(|output| &output.kind).collect::<Vec<_>>()[..] {
            [DynSolType::Uint(_)] => (Scalar::Unsigned, DynSolType::Uint(256)),
            [DynSolType::Int(_)] => (Scalar::Signed, DynSolType::Int(256)),
            [DynSolType::Address] => (Scalar::Address, DynSolType::Address),
            [DynSolType::Bool] => (Scalar::Bool, DynSolType::Bool),
            [DynSolType::FixedBytes(size)] => (Scalar::Bytes(*size), DynSolType::FixedBytes(*size)),
            _ => {
                let message = "must return exactly one integer, address, bool or fixed-size bytes value. Give its ABI, \
                               or a signature such as count() view returns (uint256)";
                return Err(invalid("functionName", message.into()));
            }
        };
        let operator = condition.operator;
        if !matches!(kind, Scalar::Unsigned | Scalar::Signed) && !matches!(operator, Operator::Eq | Operator::Neq) {
            return Err(invalid("condition.operator", format!("must be eq or neq for a value of type {target_kind}")));
        }
        let text = match (kind, condition.value.as_str().trim()) {
            (Scalar::Bool, "1") => "true",
            (Scalar::Bool, "0") => "false",
            (_, text) => text,
        };
        let target = abi::word(&target_kind, text, chain_id).map_err(|why| invalid("condition.value", why))?;
        let function = call.function.map(|function| function.signature.clone()).unwrap_or_default();
        Ok(Self { to: call.to, data: call.data, function, kind, operator, target })
    }

    pub fn meaning(&self) -> Digest {
        let signed = [u8::from(self.kind == Scalar::Signed)];
        digest(&[self.to.as_slice(), &self.data, &signed, self.operator.as_str().as_bytes(), self.target.as_slice()])
    }

    pub fn trial(&self, from: Address) -> Trial {
        Trial::view(self.to, self.data.clone()).by(from)
    }

    /// None if the call returned no value of the declared type.
    pub fn read(&self, returned: &[u8]) -> Option<Reading> {
        let number = number_at(returned, 0).filter(|number| self.kind.holds(*number))?;
        let target = U256::from_be_bytes(self.target.0);
        let order = match self.kind {
            Scalar::Signed => I256::from_raw(number).cmp(&I256::from_raw(target)),
            _ => number.cmp(&target),
        };
        let holds: fn(Ordering) -> bool = match self.operator {
            Operator::Eq => Ordering::is_eq,
            Operator::Neq => Ordering::is_ne,
            Operator::Gt => Ordering::is_gt,
            Operator::Lt => Ordering::is_lt,
            Operator::Gte => Ordering::is_ge,
            Operator::Lte => Ordering::is_le,
        };
        Some(Reading { met: holds(order), ..self.unmet(self.kind.show(number.into())) })
    }

    pub fn unmet(&self, observed: String) -> Reading {
        let (function, operator) = (self.function.clone(), self.operator.as_str().into());
        Reading { function, observed, operator, target: self.kind.show(self.target), met: false }
    }
}

impl Scalar {
    fn holds(self, number: U256) -> bool {
        match self {
            Self::Unsigned | Self::Signed => true,
            Self::Address => number.bit_len() <= 160,
            Self::Bool => number.bit_len() <= 1,
            Self::Bytes(size) => B256::from(number).iter().skip(size).all(|byte| *byte == 0),
        }
    }

    fn show(self, word: B256) -> String {
        match self {
            Self::Unsigned => U256::from_be_bytes(word.0).to_string(),
            Self::Signed => I256::from_be_bytes(word.0).to_string(),
            Self::Address => Address::from_word(word).to_string(),
            Self::Bool => (!word.is_zero()).to_string(),
            Self::Bytes(size) => hex::encode_prefixed(word.get(..size).unwrap_or_default()),
        }
    }
}
