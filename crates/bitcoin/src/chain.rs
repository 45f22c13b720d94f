//! One Bitcoin network: its nodes, and what is read from them once for all of its wallets.

use std::sync::Arc;

use bdk_wallet::bitcoin::constants::genesis_block;
use bdk_wallet::bitcoin::{BlockHash, Network};
use secrecy::ExposeSecret;
use sendonce_chain::SettingsError;
use sendonce_chain::rpc::{Call, Identity, ProviderOptions, Providers, RpcError};
use serde::Deserialize;

use crate::blocks::BlockCache;
use crate::headers::Headers;
use crate::market::{Quote, Quotes};
use crate::settings::{BitcoinSettings, Config};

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
        self.quotes.current(&self.headers.follower, &self.config).await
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
