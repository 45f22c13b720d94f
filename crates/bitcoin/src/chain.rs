//! One Bitcoin network, as requests see it.

use std::sync::Arc;

use alloy_primitives::B256;
use async_trait::async_trait;
use bdk_wallet::bitcoin::constants::genesis_block;
use bdk_wallet::bitcoin::{Amount, BlockHash, Network, ScriptBuf, TxOut};
use secrecy::ExposeSecret;
use sendonce_chain::rpc::{Call, Identity, ProviderOptions, Providers, RpcError};
use sendonce_chain::{
    Asset, AuditReader, Chain, ChainInfo, Depth, Follower, Parsed, Problem, Request, SettingsError, Simulated,
};
use sendonce_core::policy::ContractRule;
use sendonce_core::{Action, NATIVE};
use serde::Deserialize;

use crate::audit_reader::BitcoinAuditReader;
use crate::blocks::BlockCache;
use crate::headers::Headers;
use crate::market::{Quote, Quotes};
use crate::request;
use crate::settings::{BitcoinSettings, Config, DECIMALS};

pub struct BitcoinChain {
    pub(crate) config: Config,
    pub(crate) providers: Providers,
    pub(crate) headers: Headers,
    pub(crate) blocks: BlockCache,
    /// Held during a scan of the UTXO set, since a node runs one at a time.
    pub(crate) scanning: tokio::sync::Mutex<()>,
    quotes: Quotes,
}

impl BitcoinChain {
    pub(crate) async fn quote(&self) -> Result<Quote, RpcError> {
        self.quotes.current(&self.providers, &self.config, self.headers.follower.shelf_life()).await
    }

    /// Does no I/O.
    pub fn new(settings: BitcoinSettings) -> Result<Arc<Self>, SettingsError> {
        let config = Config::new(&settings)?;
        let options = ProviderOptions {
            identity: Some(identity(&config)),
            cookie_file: settings.cookie_file.clone(),
            max_calls_per_second: settings.max_calls_per_second,
            ..ProviderOptions::default()
        };
        let providers = Providers::new(settings.rpc.iter().map(ExposeSecret::expose_secret), &options)
            .map_err(|error| SettingsError::new("rpc", error))?;
        Ok(Arc::new(Self {
            headers: Headers::new(&providers, &config),
            config,
            providers,
            blocks: BlockCache::default(),
            scanning: Default::default(),
            quotes: Quotes::default(),
        }))
    }
}

/// A public network is told by its genesis block, since other coins' nodes call theirs `main` too. Any regtest will do.
fn identity(config: &Config) -> Identity {
    #[derive(Deserialize)]
    struct Named {
        chain: String,
    }
    let complaint = format!("is not on Bitcoin {}", config.network_name);
    let verdict = move |right: bool| if right { Ok(()) } else { Err(complaint.clone()) };
    if config.network == Network::Regtest {
        return Identity::new(Call::new("getblockchaininfo", ()), move |result| {
            verdict(serde_json::from_str(result.get()).is_ok_and(|named: Named| named.chain == "regtest"))
        });
    }
    let genesis = genesis_block(config.network).block_hash();
    Identity::new(Call::new("getblockhash", [0]), move |result| {
        verdict(serde_json::from_str(result.get()).is_ok_and(|hash: BlockHash| hash == genesis))
    })
}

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
        let (block, market) = self
            .quote()
            .await
            .map_err(|error| Problem::Unavailable(format!("no Bitcoin node gave a fee rate: {error}")))?;
        let output = TxOut { value: Amount::ZERO, script_pubkey: ScriptBuf::from_bytes(action.data.to_vec()) };
        let units = output.weight().to_vbytes_ceil();
        Ok(Simulated { block, market, estimate: units, units, ..Simulated::default() })
    }

    async fn asset(&self, text: &str) -> Result<Asset, Problem> {
        if text.eq_ignore_ascii_case(NATIVE) {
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
