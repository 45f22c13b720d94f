//! A chain's configuration, and the defaults of each network.

use std::path::PathBuf;

use bdk_wallet::bitcoin::Network;
use secrecy::SecretString;
use sendonce_chain::{ChainInfo, SettingsError};
use sendonce_client::wire;
use sendonce_core::rules::{DAY, MINUTE, SECOND};
use sendonce_core::{Decimal, U256};

pub const DECIMALS: u8 = 8;
/// People write satoshis a virtual byte; the lane counts satoshis a thousand.
const PRICE_DECIMALS: u8 = 3;
const DEFAULT_FINALITY_DEPTH: u64 = 6;
const DEFAULT_MAX_FEE_SAT_KVB: u64 = 200_000;
const DEFAULT_MIN_FEE_SAT_KVB: u64 = 1_000;
const DEFAULT_CONFIRMATION_TARGET: u64 = 3;
const DEFAULT_FEE_BUDGET_SATS: u64 = 1_000_000;
/// A week: the furthest that Bitcoin Core estimates for.
const MAX_BLOCKS: u64 = 1_008;

#[derive(Clone, Debug, Default)]
pub struct BitcoinSettings {
    /// The chain's name in the configuration.
    pub name: String,
    /// `mainnet`, `testnet4`, `signet` or `regtest`.
    pub network: String,
    pub rpc: Vec<SecretString>,
    /// For each provider. Where it is not set, the limit is learnt.
    pub max_calls_per_second: Option<u32>,
    pub cookie_file: Option<PathBuf>,
    pub confirmations: Option<u64>,
    /// The number of confirmations at which a block is final.
    pub finality_depth: Option<u64>,
    pub max_fee_sat_vb: Option<Decimal>,
    pub min_fee_sat_vb: Option<Decimal>,
    pub confirmation_target: Option<u64>,
    pub explorer_url: Option<String>,
}

/// Settings that have been checked, with their defaults filled in.
pub struct Config {
    pub info: ChainInfo,
    pub network: Network,
    pub network_name: String,
    pub finality_depth: u64,
    pub fee_floor: u64,
    pub confirmation_target: u64,
}

pub fn network(name: &str) -> Result<Network, SettingsError> {
    match name {
        "mainnet" => Ok(Network::Bitcoin),
        "testnet4" => Ok(Network::Testnet4),
        "signet" => Ok(Network::Signet),
        "regtest" => Ok(Network::Regtest),
        _ => Err(SettingsError::new("bitcoin", "must be \"mainnet\", \"testnet4\", \"signet\" or \"regtest\"")),
    }
}

impl Config {
    pub fn new(settings: &BitcoinSettings) -> Result<Self, SettingsError> {
        let network = network(&settings.network)?;
        let (usual_confirmations, block_time) =
            if network == Network::Regtest { (1, SECOND) } else { (3, 10 * MINUTE) };
        let confirmations = blocks("confirmations", settings.confirmations, usual_confirmations)?;
        let finality_depth = blocks("finality_depth", settings.finality_depth, DEFAULT_FINALITY_DEPTH)?;
        let fee_cap = price("max_fee_sat_vb", settings.max_fee_sat_vb.as_ref(), DEFAULT_MAX_FEE_SAT_KVB)?;
        let fee_floor = price("min_fee_sat_vb", settings.min_fee_sat_vb.as_ref(), DEFAULT_MIN_FEE_SAT_KVB)?;
        if fee_cap < fee_floor {
            let floor = Decimal::from_units(U256::from(fee_floor), PRICE_DECIMALS);
            return Err(SettingsError::new("max_fee_sat_vb", format!("must be at least min_fee_sat_vb ({floor})")));
        }
        Ok(Self {
            info: ChainInfo {
                identity: format!("bitcoin:{}", settings.network),
                listing: listing(settings, network, confirmations),
                decimals: DECIMALS,
                confirmations,
                fee_cap,
                least_price: fee_floor,
                takes_fee_rate: true,
                price_decimals: PRICE_DECIMALS,
                price_unit: "sat/vB",
                has_contracts: false,
                block_time,
                unsent_lifetime: DAY,
                default_fee_budget: U256::from(DEFAULT_FEE_BUDGET_SATS),
                hash_prefix: "",
                tokens: Vec::new(),
                token_batches: Default::default(),
            },
            network,
            network_name: settings.network.clone(),
            finality_depth: finality_depth.max(confirmations),
            fee_floor,
            confirmation_target: blocks(
                "confirmation_target",
                settings.confirmation_target,
                DEFAULT_CONFIRMATION_TARGET,
            )?,
        })
    }
}

fn blocks(key: &'static str, given: Option<u64>, default: u64) -> Result<u64, SettingsError> {
    Some(given.unwrap_or(default))
        .filter(|count| (1..=MAX_BLOCKS).contains(count))
        .ok_or_else(|| SettingsError::new(key, format!("must be from 1 to {MAX_BLOCKS} blocks")))
}

fn price(key: &'static str, given: Option<&Decimal>, default: u64) -> Result<u64, SettingsError> {
    let Some(given) = given else { return Ok(default) };
    let units = given.to_units(PRICE_DECIMALS).map_err(|error| SettingsError::new(key, error))?;
    match u32::try_from(units) {
        Ok(0) => Err(SettingsError::new(key, "must be above zero")),
        Ok(units) => Ok(units.into()),
        Err(_) => Err(SettingsError::new(key, "is too large: it is in satoshis a virtual byte")),
    }
}

fn listing(settings: &BitcoinSettings, network: Network, confirmations: u64) -> wire::Chain {
    let (name, explorer) = match network {
        Network::Bitcoin => ("Bitcoin".into(), Some("https://mempool.space".into())),
        Network::Regtest => ("Bitcoin regtest".into(), None),
        _ => (format!("Bitcoin {}", settings.network), Some(format!("https://mempool.space/{}", settings.network))),
    };
    let explorer_url = settings.explorer_url.as_ref().map(|url| url.trim_end_matches('/').to_owned()).or(explorer);
    wire::Chain {
        id: settings.name.clone(),
        name,
        symbol: "BTC".into(),
        chain_type: "bitcoin".into(),
        explorer_address_path: explorer_url.as_ref().map(|_| "/address/".into()),
        explorer_url,
        is_testnet: network != Network::Bitcoin,
        is_enabled: true,
        confirmations: Some(confirmations),
        decimals: Some(DECIMALS),
        bitcoin_network: Some(settings.network.clone()),
        ..wire::Chain::default()
    }
}
