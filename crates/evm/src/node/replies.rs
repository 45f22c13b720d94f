//! The few fields of a node's replies that are used. Whatever else a chain adds is skipped, so every transaction type
//! can be read.

use std::ops::Deref;

use alloy_primitives::{Address, B256, Bytes, U64, U256};
use sendonce_chain::rpc::{RpcError, decode};
use sendonce_core::port::BlockRef;
use serde::{Deserialize, Deserializer};
use serde_json::value::RawValue;

/// Transactions that Arbitrum, Polygon and zkSync make on an account's behalf. Their `nonce` is not the account's.
const TYPES_WITHOUT_NONCE: [u64; 7] = [0x64, 0x66, 0x68, 0x69, 0x6a, 0x7f, 0xff];

/// Reads one reply of a batch.
pub fn decode_at<'a, T: Deserialize<'a>>(
    replies: &'a [Result<impl Deref<Target = RawValue>, RpcError>],
    index: usize,
) -> Result<T, RpcError> {
    replies.get(index).map_or_else(|| Err(RpcError::Garbage("the call got no reply".into())), decode)
}

fn quantity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<u64, D::Error> {
    Ok(U64::deserialize(deserializer)?.to())
}

fn optional_quantity<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<u64>, D::Error> {
    Ok(Option::<U64>::deserialize(deserializer)?.map(|number| number.to()))
}

/// A preconfirmation names no block, or one whose hash is zero.
fn block_ref(height: Option<u64>, hash: Option<B256>) -> Option<BlockRef> {
    Some(BlockRef { height: height?, hash: hash.filter(|hash| !hash.is_zero())? })
}

/// A block's header.
#[derive(Clone, Copy, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Head {
    #[serde(deserialize_with = "quantity")]
    pub number: u64,
    pub hash: B256,
    pub parent_hash: B256,
    /// In seconds.
    #[serde(deserialize_with = "quantity")]
    pub timestamp: u64,
    #[serde(default, deserialize_with = "optional_quantity")]
    pub base_fee_per_gas: Option<u64>,
    #[serde(default, deserialize_with = "optional_quantity")]
    pub gas_used: Option<u64>,
}

/// A block with its transactions.
#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Block {
    #[serde(deserialize_with = "quantity")]
    pub number: u64,
    pub hash: B256,
    pub parent_hash: B256,
    pub transactions: Vec<Transaction>,
}

#[derive(Clone, Debug, Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Receipt {
    pub transaction_hash: B256,
    #[serde(default)]
    pub block_hash: Option<B256>,
    #[serde(default, deserialize_with = "optional_quantity")]
    pub block_number: Option<u64>,
    pub from: Address,
    #[serde(default)]
    pub to: Option<Address>,
    #[serde(default)]
    pub contract_address: Option<Address>,
    /// 1 for success and 0 for a revert.
    #[serde(deserialize_with = "quantity")]
    pub status: u64,
    #[serde(deserialize_with = "quantity")]
    pub gas_used: u64,
    #[serde(default)]
    pub effective_gas_price: Option<U256>,
    /// The OP stack's charge beside the gas.
    #[serde(default)]
    pub l1_fee: Option<U256>,
    #[serde(default)]
    pub operator_fee_scalar: Option<U256>,
    #[serde(default)]
    pub operator_fee_constant: Option<U256>,
    /// Only receipts since the Jovian fork have it.
    #[serde(default)]
    pub da_footprint_gas_scalar: Option<U256>,
    pub logs: Vec<Log>,
}

impl Receipt {
    pub fn block(&self) -> Option<BlockRef> {
        block_ref(self.block_number, self.block_hash)
    }

    /// All that it cost: its gas, and on the OP stack its L1 and operator fees.
    pub fn fee(&self) -> U256 {
        let gas = U256::from(self.gas_used);
        let scaled = gas.saturating_mul(self.operator_fee_scalar.unwrap_or_default());
        let for_operator = match self.da_footprint_gas_scalar {
            Some(_) => scaled.saturating_mul(U256::from(100)),
            None => scaled / U256::from(1_000_000),
        };
        let for_gas = gas.saturating_mul(self.effective_gas_price.unwrap_or_default());
        let parts = [Some(for_gas), self.l1_fee, Some(for_operator), self.operator_fee_constant];
        parts.into_iter().flatten().fold(U256::ZERO, U256::saturating_add)
    }

    pub fn succeeded(&self) -> bool {
        self.status == 1
    }
}

#[derive(Clone, Debug, Default, Deserialize)]
pub struct Log {
    pub address: Address,
    pub topics: Vec<B256>,
    pub data: Bytes,
}

#[derive(Clone, Debug, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct Transaction {
    pub hash: B256,
    #[serde(default)]
    pub block_hash: Option<B256>,
    #[serde(default, deserialize_with = "optional_quantity")]
    pub block_number: Option<u64>,
    #[serde(default, rename = "type", deserialize_with = "optional_quantity")]
    pub kind: Option<u64>,
    pub from: Address,
    #[serde(default)]
    pub nonce: Option<U256>,
    #[serde(default)]
    pub to: Option<Address>,
    #[serde(default)]
    pub value: U256,
    #[serde(default)]
    pub input: Bytes,
    #[serde(default)]
    pub gas: U256,
    #[serde(default)]
    pub max_fee_per_gas: Option<U256>,
    #[serde(default)]
    pub max_priority_fee_per_gas: Option<U256>,
    #[serde(default)]
    pub authorization_list: Option<Vec<Authorization>>,
}

impl Transaction {
    pub fn block(&self) -> Option<BlockRef> {
        block_ref(self.block_number, self.block_hash)
    }

    /// The nonce of `account` that it spends, if `account` sent it.
    pub fn nonce_of(&self, account: Address) -> Option<u64> {
        let has_nonce = self.kind.is_none_or(|kind| !TYPES_WITHOUT_NONCE.contains(&kind));
        self.nonce.filter(|_| self.from == account && has_nonce)?.try_into().ok()
    }
}

/// An EIP-7702 authorisation. Anyone can put nonsense in one, so each field takes any number.
#[derive(Clone, Debug, Default, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Authorization {
    pub chain_id: U256,
    pub address: Address,
    pub nonce: U256,
    pub y_parity: U256,
    pub r: U256,
    pub s: U256,
}
