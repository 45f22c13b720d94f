//! The gas for a no-op. On Arbitrum it moves with the parent chain's prices, and a delegated account runs code.

use alloy_primitives::U64;
use sendonce_chain::rpc::Call;
use serde_json::json;

use super::observer::Observer;
use crate::node::TRANSFER_GAS;

/// For an account whose code refuses the no-op, which spends the nonce all the same, and for when no node answers.
const UNESTIMATED: u64 = 300_000;

impl Observer {
    pub async fn cancel_gas(&self) -> u64 {
        let estimate = Call::new("eth_estimateGas", [json!({ "from": self.address, "to": self.address })]);
        let units = match self.network.providers.call::<U64>(estimate).await.map(|gas| gas.to::<u64>()) {
            Ok(gas) if gas <= TRANSFER_GAS => TRANSFER_GAS,
            Ok(gas) => gas.saturating_mul(2),
            Err(_) => UNESTIMATED,
        };
        units.min(self.network.max_gas)
    }
}
