//! Signed transactions: who sent them, and what they cost.

use alloy_consensus::crypto::secp256k1::{recover_signer, sign_message};
use alloy_consensus::transaction::SignerRecoverable;
use alloy_consensus::{Transaction, TxEnvelope};
use alloy_eips::Decodable2718;
use alloy_primitives::{Address, B256, U256};

use crate::error::Result;
use crate::{Error, Options};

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

/// The address of a private key.
pub fn address_of(key: B256) -> Result<Address> {
    let signature = sign_message(key, B256::ZERO).map_err(Error::node)?;
    recover_signer(&signature, B256::ZERO).map_err(Error::node)
}
