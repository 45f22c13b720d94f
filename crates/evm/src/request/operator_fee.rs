//! The fee that the operator of an OP-stack chain may charge beside the gas: a constant, and an amount for each unit.

use std::time::Duration;

use alloy_primitives::{Bytes, U256};
use alloy_sol_types::{SolCall, sol};
use sendonce_chain::Cached;
use sendonce_chain::rpc::RpcError;

use super::transaction::{Trial, number_at};
use crate::network::{L1_FEE_ORACLE, Network};
use crate::node::CallFailure;

/// It is a setting of the chain, which seldom changes.
const QUOTE_LIFE: Duration = Duration::from_hours(1);

sol! {
    function getOperatorFee(uint256 gasUsed);
}

#[derive(Default)]
pub struct OperatorFees(Cached<OperatorFee>);

#[derive(Clone, Copy, Default)]
pub struct OperatorFee {
    constant: U256,
    for_each_unit: U256,
}

impl OperatorFee {
    pub fn of(self, gas: u64) -> u64 {
        self.for_each_unit.saturating_mul(U256::from(gas)).saturating_add(self.constant).saturating_to()
    }
}

impl OperatorFees {
    pub async fn quote(&self, network: &Network) -> Result<OperatorFee, RpcError> {
        if !network.charges_l1_fee().await? {
            return Ok(OperatorFee::default());
        }
        let read = async || {
            let most = ask(network, network.max_gas).await?;
            // Most chains charge none, and one call shows that.
            let constant = if most.is_zero() { most } else { ask(network, 0).await? };
            let for_each_unit = most.saturating_sub(constant).div_ceil(U256::from(network.max_gas));
            Ok(OperatorFee { constant, for_each_unit })
        };
        self.0.get(QUOTE_LIFE, read).await
    }
}

/// An oracle from before the Isthmus fork has no such function, and its chain no such fee.
async fn ask(network: &Network, gas: u64) -> Result<U256, RpcError> {
    let trial = Trial::view(L1_FEE_ORACLE, getOperatorFeeCall { gasUsed: U256::from(gas) }.abi_encode());
    match network.providers.call::<Bytes>(trial.call()).await {
        Ok(returned) => Ok(number_at(&returned, 0).unwrap_or_default()),
        Err(RpcError::Node(error)) if CallFailure::of(&error).is_some() => Ok(U256::ZERO),
        Err(error) => Err(error),
    }
}
