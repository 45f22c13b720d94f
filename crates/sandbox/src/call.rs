//! `eth_call` and `eth_estimateGas`.

use alloy_consensus::Header;
use alloy_primitives::{Address, Bytes, U64, U128, U256};
use alloy_sol_types::{Revert, SolError};
use revm::context::TxEnv;
use revm::context::result::{ExecutionResult, HaltReason};
use serde::Deserialize;

use crate::Error;
use crate::chain::Chain;
use crate::error::{Result, refuse_if};
use crate::evm::{Checks, TX_GAS_CAP};

const CALL_STIPEND: u64 = 2300;

#[derive(Default, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) struct Call {
    from: Option<Address>,
    to: Option<Address>,
    value: Option<U256>,
    input: Option<Bytes>,
    data: Option<Bytes>,
    gas: Option<U64>,
    gas_price: Option<U128>,
    max_fee_per_gas: Option<U128>,
}

impl Call {
    pub fn new(to: Address, data: Bytes) -> Self {
        Self { to: Some(to), data: Some(data), ..Self::default() }
    }

    pub fn output(self, chain: &Chain, header: &Header) -> Result<Bytes> {
        Ok(run(chain, header, self.into_env(chain, header)?)?.into_output().unwrap_or_default())
    }

    pub fn estimate_gas(self, chain: &Chain, header: &Header) -> Result<u64> {
        let has_code = self.to.is_none_or(|to| !chain.state.accounts.get(&to, header.number).is_empty_code_hash());
        let env = self.into_env(chain, header)?;
        let gas = *run(chain, header, env.clone())?.gas();
        if !has_code {
            return Ok(gas.tx_gas_used());
        }
        let suffices = |gas_limit| run(chain, header, TxEnv { gas_limit, ..env.clone() }).is_ok();
        // geth's first guess, which nearly always holds: what was spent, plus what calls keep back.
        let mut short = (gas.total_gas_spent().max(gas.floor_gas()) + CALL_STIPEND) * 64 / 63;
        let mut enough = env.gas_limit;
        if short < enough && suffices(short) {
            return Ok(short);
        }
        while short + 1 < enough {
            let middle = short.midpoint(enough);
            if suffices(middle) { enough = middle } else { short = middle }
        }
        Ok(enough)
    }

    fn into_env(self, chain: &Chain, header: &Header) -> Result<TxEnv> {
        let (from, value) = (self.from.unwrap_or_default(), self.value.unwrap_or_default());
        let price: u128 = self.max_fee_per_gas.or(self.gas_price).unwrap_or_default().to();
        let base_fee = header.base_fee_per_gas.unwrap_or(0);
        refuse_if!(
            price > 0 && price < base_fee.into(),
            "max fee per gas less than block base fee: address {from}, maxFeePerGas: {price}, baseFee: {base_fee}"
        );
        let have = chain.state.accounts.get(&from, header.number).balance;
        let affordable = have.saturating_sub(value).checked_div(U256::from(price)).unwrap_or(U256::MAX);
        let gas_limit = self.gas.map_or(affordable.saturating_to::<u64>().max(21_000), |gas| gas.to());
        let gas_limit = gas_limit.min(TX_GAS_CAP).min(header.gas_limit);
        let want = value.saturating_add(U256::from(price) * U256::from(gas_limit));
        refuse_if!(want > have, "insufficient funds for gas * price + value: address {from} have {have} want {want}");
        Ok(TxEnv {
            caller: from,
            kind: self.to.into(),
            value,
            data: self.input.or(self.data).unwrap_or_default(),
            gas_limit,
            gas_price: price,
            chain_id: Some(chain.options.chain_id),
            ..TxEnv::default()
        })
    }
}

fn run(chain: &Chain, header: &Header, env: TxEnv) -> Result<ExecutionResult> {
    match chain.execute(header, env, Checks::Simulation)?.result {
        ExecutionResult::Revert { output, .. } if output.is_empty() => Err(Error::node("execution reverted")),
        ExecutionResult::Revert { output, .. } => {
            let reason = Revert::abi_decode(&output).map(|it| format!(": {}", it.reason)).unwrap_or_default();
            Err(Error { code: 3, message: format!("execution reverted{reason}"), data: Some(output) })
        }
        ExecutionResult::Halt { reason: HaltReason::OutOfGas(_), .. } => Err(Error::node("out of gas")),
        ExecutionResult::Halt { reason, .. } => Err(Error::node(reason)),
        success => Ok(success),
    }
}
