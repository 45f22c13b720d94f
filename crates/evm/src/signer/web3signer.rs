//! Web3Signer's `eth_signTransaction`.

use alloy_consensus::{Transaction, TxEnvelope, TypedTransaction};
use alloy_eips::Decodable2718;
use alloy_primitives::{Address, Bytes, U64, U128, U256};
use sendonce_chain::rpc::{Call, Limits, Provider, ProviderOptions, RpcError};
use serde::Serialize;

use super::{SetupError, SignError};

/// Several times the largest transaction that nodes take, in hex.
const MAX_REPLY_BYTES: usize = 1 << 20;

pub struct Web3Signer(Provider);

#[derive(Serialize)]
#[serde(rename_all = "camelCase")]
struct Request<'a> {
    from: Address,
    #[serde(skip_serializing_if = "Option::is_none")]
    to: Option<Address>,
    gas: U64,
    nonce: U64,
    value: U256,
    data: &'a Bytes,
    /// Web3Signer ignores this and signs for the chain that it was started with.
    chain_id: Option<U64>,
    #[serde(flatten)]
    fees: Fees,
}

#[derive(Serialize)]
#[serde(untagged, rename_all_fields = "camelCase")]
enum Fees {
    Legacy { gas_price: U128 },
    Eip1559 { max_fee_per_gas: U128, max_priority_fee_per_gas: U128 },
}

impl Web3Signer {
    pub fn new(url: &str) -> Result<Self, SetupError> {
        let limits = Limits { max_reply_bytes: MAX_REPLY_BYTES, ..Limits::default() };
        let provider = Provider::new("web3signer", url, ProviderOptions { limits, ..ProviderOptions::default() });
        provider.map(Self).map_err(|error| SetupError::Invalid(format!("web3signer.url: {error}")))
    }

    /// Returns whatever was signed, for the caller to check.
    pub async fn sign(&self, from: Address, tx: &TypedTransaction) -> Result<TxEnvelope, SignError> {
        let price = U128::from(tx.max_fee_per_gas());
        let request = Request {
            from,
            to: tx.to(),
            gas: U64::from(tx.gas_limit()),
            nonce: U64::from(tx.nonce()),
            value: tx.value(),
            data: tx.input(),
            chain_id: tx.chain_id().map(U64::from),
            fees: match tx.max_priority_fee_per_gas() {
                Some(tip) => Fees::Eip1559 { max_fee_per_gas: price, max_priority_fee_per_gas: U128::from(tip) },
                None => Fees::Legacy { gas_price: price },
            },
        };
        let call = Call::new("eth_signTransaction", [request]);
        let raw: Bytes = self.0.call(call).await.map_err(|error| match error {
            RpcError::Node(refusal) => SignError::Refused(refusal.to_string()),
            error => SignError::Unavailable(error.to_string()),
        })?;
        TxEnvelope::decode_2718_exact(&raw).map_err(|_| SignError::BadReply("it is not a signed transaction".into()))
    }
}
