//! Transactions that an outside party signs, as its wallet would.

use alloy_consensus::crypto::secp256k1::sign_message;
use alloy_consensus::{SignableTransaction, TxEip1559, TxEnvelope, TxLegacy};
use alloy_eips::Encodable2718;
use alloy_primitives::{Address, B256, Bytes, U256};

use crate::chain::Chain;
use crate::error::Result;
use crate::evm::TX_GAS_CAP;
use crate::{Error, Options};

/// A transaction for the handle to sign. What is left out is filled in as a wallet would.
#[derive(Clone, Debug, Default)]
pub struct OutsideTx {
    /// `None` creates a contract.
    pub to: Option<Address>,
    pub value: U256,
    pub data: Bytes,
    pub nonce: Option<u64>,
    pub gas: Option<u64>,
    pub max_fee: Option<u128>,
    pub tip: Option<u128>,
}

impl OutsideTx {
    pub fn pay(to: Address, wei: u128) -> Self {
        Self { to: Some(to), value: U256::from(wei), ..Self::default() }
    }

    pub fn call(to: Address, data: impl Into<Bytes>) -> Self {
        Self { to: Some(to), data: data.into(), ..Self::default() }
    }

    pub(crate) fn sign(self, key: B256, default_nonce: u64, chain: &Chain) -> Result<Bytes> {
        let Options { chain_id, base_fee, suggested_tip, block_gas_limit, legacy_only, .. } = chain.options;
        let is_plain = self.data.is_empty() && self.to.is_some_and(|to| chain.account(to).is_empty_code_hash());
        // Not an estimate, so that a transaction that will revert can be sent too.
        let ample_gas = if self.to.is_some() { 1_000_000 } else { TX_GAS_CAP };
        let gas_limit = self.gas.unwrap_or(if is_plain { 21_000 } else { ample_gas.min(block_gas_limit) });
        let tip = self.tip.unwrap_or(suggested_tip);
        let max_fee = self.max_fee.unwrap_or(tip.saturating_add(2 * u128::from(base_fee)));
        let (nonce, to, value, input) = (self.nonce.unwrap_or(default_nonce), self.to.into(), self.value, self.data);
        let signature = |hash| sign_message(key, hash).map_err(Error::node);
        let signed: TxEnvelope = if legacy_only {
            let tx = TxLegacy { chain_id: Some(chain_id), nonce, gas_price: max_fee, gas_limit, to, value, input };
            let signature = signature(tx.signature_hash())?;
            tx.into_signed(signature).into()
        } else {
            let fees = TxEip1559 { max_fee_per_gas: max_fee, max_priority_fee_per_gas: tip, ..TxEip1559::default() };
            let tx = TxEip1559 { chain_id, nonce, gas_limit, to, value, input, ..fees };
            let signature = signature(tx.signature_hash())?;
            tx.into_signed(signature).into()
        };
        Ok(signed.encoded_2718().into())
    }
}
