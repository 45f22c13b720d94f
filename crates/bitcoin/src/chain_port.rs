//! What the server asks of a Bitcoin network, as it does of any chain.

use std::sync::Arc;

use alloy_primitives::B256;
use async_trait::async_trait;
use bdk_wallet::bitcoin::{Amount, ScriptBuf, TxOut};
use sendonce_chain::rpc::{Providers, RpcError};
use sendonce_chain::{Asset, AuditReader, Chain, ChainInfo, Depth, Follower, Parsed, Problem, Request, Simulated};
use sendonce_core::policy::ContractRule;
use sendonce_core::port::Market;
use sendonce_core::{Action, NATIVE};

use crate::audit_reader::BitcoinAuditReader;
use crate::chain::BitcoinChain;
use crate::request;
use crate::settings::DECIMALS;

#[async_trait]
impl Chain for BitcoinChain {
    fn info(&self) -> &ChainInfo {
        &self.config.info
    }

    fn providers(&self) -> &Providers {
        &self.providers
    }

    fn follower(&self) -> &Follower {
        &self.headers.follower
    }

    fn parse(self: Arc<Self>, request: &Request, _work_id: Option<B256>) -> Result<Box<dyn Parsed>, Problem> {
        Ok(Box::new(request::parse(&self.config, request)?))
    }

    async fn simulate(&self, _from: &str, action: &Action, _depth: Depth) -> Result<Simulated, Problem> {
        let (block, market) = self.quote().await.map_err(no_fee_rate)?;
        let output = TxOut { value: Amount::ZERO, script_pubkey: ScriptBuf::from_bytes(action.data.to_vec()) };
        let units = output.weight().to_vbytes_ceil();
        Ok(Simulated { block, market, estimate: units, units, ..Simulated::default() })
    }

    async fn market(&self) -> Result<Market, Problem> {
        Ok(self.quote().await.map_err(no_fee_rate)?.1)
    }

    async fn asset(&self, text: &str) -> Result<Asset, Problem> {
        if self.info().is_coin(text) {
            Ok(Asset { id: NATIVE.into(), decimals: DECIMALS })
        } else {
            Err(Problem::invalid("asset", "must be \"native\": Bitcoin has no tokens"))
        }
    }

    fn canonical_address(&self, text: &str) -> Option<String> {
        request::address(&self.config, text).ok().map(|address| address.to_string())
    }

    fn display_address(&self, canonical: &str) -> String {
        canonical.into()
    }

    fn contract_rule(&self, _text: &str) -> Result<ContractRule, Problem> {
        Err(Problem::invalid("allow", "names a contract, and Bitcoin has none"))
    }

    fn audit_reader(self: Arc<Self>, _address: &str, _relayed: bool) -> Result<Box<dyn AuditReader>, Problem> {
        Ok(Box::new(BitcoinAuditReader { chain: self, saved_state: Default::default() }))
    }
}

fn no_fee_rate(error: RpcError) -> Problem {
    Problem::Unavailable(format!("no Bitcoin node gave a fee rate: {error}"))
}
