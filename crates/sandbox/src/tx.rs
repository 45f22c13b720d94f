//! Signed transactions: reading them, and making them for an outside party.

use alloy_consensus::{
    SignableTransaction, Transaction, TxEip1559, TxEnvelope, TxLegacy,
    crypto::secp256k1::{recover_signer, sign_message},
    transaction::SignerRecoverable,
};
use alloy_eips::{Decodable2718, Encodable2718};
use alloy_primitives::{Address, B256, Bytes, U256};

use crate::{Error, Options, chain::Chain, error::Result, evm::TX_GAS_CAP};

pub(crate) struct Tx {
    pub signed: TxEnvelope,
    pub hash: B256,
    pub sender: Address,
    pub size: usize,
}

impl Tx {
    pub fn decode(raw: &[u8]) -> Result<Self> {
        let signed = TxEnvelope::decode_2718_exact(raw).map_err(|error| Error::node(format!("rlp: {error}")))?;
        let sender =
            signed.recover_signer().map_err(|_| Error::node("invalid sender: invalid transaction v, r, s values"))?;
        Ok(Self { hash: *signed.tx_hash(), sender, size: raw.len(), signed })
    }

    pub fn nonce(&self) -> u64 {
        self.signed.nonce()
    }

    pub fn max_fee(&self) -> u128 {
        self.signed.max_fee_per_gas()
    }

    pub fn tip(&self) -> u128 {
        self.signed.priority_fee_or_price()
    }

    pub fn max_gas_cost(&self) -> U256 {
        U256::from(self.max_fee()) * U256::from(self.signed.gas_limit())
    }

    pub fn l1_fee(&self, options: &Options) -> U256 {
        U256::from(self.size) * U256::from(options.l1_fee_per_byte)
    }

    /// What the sender must hold for this transaction to be pooled or mined.
    pub fn cost(&self, options: &Options) -> U256 {
        self.signed.value().saturating_add(self.max_gas_cost() + self.l1_fee(options))
    }
}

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

/// The address of a private key.
pub fn address_of(key: B256) -> Result<Address> {
    let signature = sign_message(key, B256::ZERO).map_err(Error::node)?;
    recover_signer(&signature, B256::ZERO).map_err(Error::node)
}
