//! The head and the going prices, in one round trip.

use std::ops::Deref;
use std::sync::atomic::Ordering::Relaxed;

use alloy_primitives::{U64, U256};
use sendonce_chain::rpc::{Call, Provider, RpcError};
use sendonce_core::port::Market;
use serde::Deserialize;
use serde_json::value::RawValue;

use super::{Head, TRANSFER_GAS, decode_at, lacks_method};
use crate::Network;

/// How many calls [`Network::market_calls`] makes.
pub const MARKET_CALLS: usize = 3;

/// Of the newest block alone. Unlike the block itself, it is small however many transactions there are.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct FeeHistory {
    oldest_block: U64,
    /// The last is the next block's.
    #[serde(default)]
    base_fee_per_gas: Vec<U256>,
}

fn latest_block() -> Call {
    Call::new("eth_getBlockByNumber", ("latest", false))
}

impl Network {
    pub fn market_calls(&self) -> [Call; MARKET_CALLS] {
        let head = match self.lacks_fee_history.load(Relaxed) {
            true => latest_block(),
            false => Call::new("eth_feeHistory", (U64::from(1), "latest", [0u8; 0])),
        };
        [head, Call::new("eth_maxPriorityFeePerGas", ()), Call::new("eth_gasPrice", ())]
    }

    /// The head's height and the market, from replies that begin with those to [`Self::market_calls`]. If the node
    /// would not give its fee history, the head is asked of `source`, or else of the best provider.
    pub async fn read_market(
        &self,
        replies: &[Result<impl Deref<Target = RawValue>, RpcError>],
        source: Option<&Provider>,
    ) -> Result<(u64, Market), RpcError> {
        let (height, base) = self.read_head(replies, source).await?;
        let price = |index| decode_at::<U256>(replies, index).map(|price| price.saturating_to::<u64>());
        // A base fee of zero, as on BSC, is no base fee.
        let market = if self.legacy_fees.unwrap_or(base == 0) {
            let base = price(2)?.max(base.saturating_add(self.min_tip));
            Market { base, tip: self.min_tip, one_price: true, cancel_units: TRANSFER_GAS }
        } else {
            let tip = price(1).or_else(|_| price(2).map(|price| price.saturating_sub(base)))?;
            Market { base, tip: tip.max(self.min_tip), one_price: false, cancel_units: TRANSFER_GAS }
        };
        Ok((height, market))
    }

    async fn read_head(
        &self,
        replies: &[Result<impl Deref<Target = RawValue>, RpcError>],
        source: Option<&Provider>,
    ) -> Result<(u64, u64), RpcError> {
        let of_head = |head: Head| (head.number, head.base_fee_per_gas.unwrap_or(0));
        match decode_at::<FeeHistory>(replies, 0) {
            Ok(FeeHistory { oldest_block, base_fee_per_gas }) => {
                if let Some(base) = base_fee_per_gas.last() {
                    return Ok((oldest_block.to(), base.saturating_to()));
                }
            }
            Err(RpcError::Node(error)) => _ = self.lacks_fee_history.fetch_or(lacks_method(&error), Relaxed),
            Err(RpcError::Garbage(_)) if let Ok(head) = decode_at(replies, 0) => return Ok(of_head(head)),
            Err(error) => return Err(error),
        }
        match source {
            Some(provider) => provider.call(latest_block()).await.map(of_head),
            None => self.providers.call(latest_block()).await.map(of_head),
        }
    }
}
