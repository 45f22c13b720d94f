//! The one place that runs revm.

use std::convert::Infallible;

use alloy_consensus::{Header, Transaction};
use alloy_primitives::{Address, B256, U256};
use revm::context::result::ResultAndState;
use revm::context::{BlockEnv, CfgEnv, TxEnv};
use revm::primitives::hardfork::SpecId;
use revm::state::{AccountInfo, Bytecode};
use revm::{Context, Database, ExecuteEvm, MainBuilder, MainContext};

use crate::Error;
use crate::error::Result;
use crate::state::State;
use crate::tx::Tx;

pub(crate) const SPEC: SpecId = SpecId::OSAKA;
/// EIP-7825.
pub(crate) const TX_GAS_CAP: u64 = 1 << 24;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Checks {
    Consensus,
    /// Any nonce, any price, and a sender that may be a contract.
    Simulation,
}

/// What a transaction can read of the chain.
pub(crate) struct ChainView<'a> {
    pub chain_id: u64,
    pub state: &'a State,
    pub block_hash: &'a dyn Fn(u64) -> Option<B256>,
}

pub(crate) fn execute(chain: &ChainView, header: &Header, tx: TxEnv, checks: Checks) -> Result<ResultAndState> {
    let mut cfg = CfgEnv::new_with_spec(SPEC).with_chain_id(chain.chain_id);
    let relaxed = checks == Checks::Simulation;
    (cfg.disable_nonce_check, cfg.disable_base_fee, cfg.disable_eip3607) = (relaxed, relaxed, relaxed);
    let block = BlockEnv {
        number: U256::from(header.number),
        timestamp: U256::from(header.timestamp),
        beneficiary: header.beneficiary,
        gas_limit: header.gas_limit,
        basefee: header.base_fee_per_gas.unwrap_or(0),
        ..BlockEnv::default()
    };
    let context = Context::mainnet().with_db(StateAt(chain, header.number)).with_cfg(cfg).with_block(block);
    context.build_mainnet().transact(tx).map_err(Error::node)
}

pub(crate) fn tx_env(Tx { signed, sender, .. }: &Tx) -> TxEnv {
    TxEnv {
        tx_type: signed.tx_type() as u8,
        caller: *sender,
        gas_limit: signed.gas_limit(),
        gas_price: signed.max_fee_per_gas(),
        gas_priority_fee: signed.max_priority_fee_per_gas(),
        kind: signed.kind(),
        value: signed.value(),
        data: signed.input().clone(),
        nonce: signed.nonce(),
        chain_id: signed.chain_id(),
        access_list: signed.access_list().cloned().unwrap_or_default(),
        ..TxEnv::default()
    }
}

struct StateAt<'a>(&'a ChainView<'a>, u64);

impl Database for StateAt<'_> {
    type Error = Infallible;

    fn basic(&mut self, address: Address) -> std::result::Result<Option<AccountInfo>, Infallible> {
        Ok(Some(self.0.state.accounts.get(&address, self.1)).filter(|account| !account.is_empty()))
    }

    /// An account that has code carries it, so revm asks only for the empty code.
    fn code_by_hash(&mut self, _: B256) -> std::result::Result<Bytecode, Infallible> {
        Ok(Bytecode::default())
    }

    fn storage(&mut self, address: Address, slot: U256) -> std::result::Result<U256, Infallible> {
        Ok(self.0.state.storage.get(&(address, slot), self.1))
    }

    fn block_hash(&mut self, number: u64) -> std::result::Result<B256, Infallible> {
        Ok((self.0.block_hash)(number).unwrap_or_default())
    }
}
