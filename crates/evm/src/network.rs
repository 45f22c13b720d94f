//! One EVM chain: its settings with the defaults filled in, its providers, and what has been learnt about it.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::time::Duration;

use alloy_primitives::{Address, Bytes, U64, address};
use secrecy::{ExposeSecret, SecretString};
use sendonce_chain::follower::{Finality, Follower};
use sendonce_chain::rpc::{
    Call, Coalescer, HeightProbe, Identity, InvalidUrl, Priority, ProviderOptions, Providers, RpcError, Transport,
    decode,
};
use sendonce_chain::{Cached, ChainInfo, NamedToken, SettingsError};
use sendonce_client::wire;
use sendonce_core::rules::HOUR;
use sendonce_core::token_batch::TokenBatches;
use sendonce_core::{Decimal, U256};

use crate::node::{Balances, BlockReceipts, Fees, Headers, Methods, Outcomes, TRANSFER_GAS, Traffic};
use crate::request::Contracts;
use crate::settings::{Defaults, EvmSettings};
use crate::tokens;

/// The OP stack's `GasPriceOracle`.
pub const L1_FEE_ORACLE: Address = address!("420000000000000000000000000000000000000F");
const GWEI_DECIMALS: u8 = 9;
const COIN_DECIMALS: u8 = 18;

pub struct Network {
    pub info: ChainInfo,
    pub chain_id: u64,
    pub max_gas: u64,
    pub abis: BTreeMap<Address, String>,
    pub providers: Providers,
    pub follower: Follower,
    /// For the calls of new requests.
    pub coalescer: Coalescer,
    /// For the same calls about work that has been accepted, which go first.
    pub(crate) work_coalescer: Coalescer,
    pub(crate) contracts: Contracts,
    pub(crate) methods: Arc<Methods>,
    pub(crate) fees: Fees,
    pub(crate) balances: Balances,
    pub(crate) block_receipts: BlockReceipts,
    pub(crate) traffic: Traffic,
    pub(crate) outcomes: Outcomes,
    /// None leaves it to whether the chain has the oracle.
    l1_fee: Option<bool>,
    has_l1_oracle: Cached<bool>,
}

impl Network {
    /// Does no I/O.
    pub fn new(settings: EvmSettings) -> Result<Arc<Self>, SettingsError> {
        Self::with_transport(settings, None)
    }

    /// As [`Self::new`], but a transport carries the providers' requests in place of the network.
    pub fn with_transport(
        settings: EvmSettings,
        transport: Option<Arc<dyn Transport>>,
    ) -> Result<Arc<Self>, SettingsError> {
        let chain_id = at_least("chain_id", settings.chain_id, 1)?;
        let defaults = Defaults::of(chain_id);
        let confirmations = at_least("confirmations", settings.confirmations.unwrap_or(defaults.confirmations), 1)?;
        let fee_cap = wei("max_fee_gwei", settings.max_fee_gwei.as_ref())?.unwrap_or(defaults.fee_cap);
        if fee_cap == 0 {
            return Err(SettingsError::new("max_fee_gwei", "must be above zero"));
        }
        let min_tip = wei("min_tip_gwei", settings.min_tip_gwei.as_ref())?.unwrap_or(defaults.min_tip);
        if min_tip > fee_cap {
            let key = if settings.min_tip_gwei.is_some() { "min_tip_gwei" } else { "max_fee_gwei" };
            let (tip, cap) = (gwei(min_tip), gwei(fee_cap));
            return Err(SettingsError::new(
                key,
                format!("the least tip, {tip} gwei, is above the fee cap, {cap} gwei"),
            ));
        }
        let finality = match settings.finality_depth {
            Some(depth) => Finality::Depth(at_least("finality_depth", depth, confirmations - 1)?),
            None => Finality::Tag {
                least: settings.min_finality_depth.unwrap_or(defaults.min_finality_depth),
                fallback: defaults.finality_depth.max(confirmations),
            },
        };
        let options = ProviderOptions {
            max_calls_per_second: settings.max_calls_per_second,
            transport,
            ..ProviderOptions::default()
        };
        let providers =
            providers_of(chain_id, &settings.rpc, options).map_err(|error| SettingsError::new("rpc", error))?;
        let providers = providers.with_height_probe(HeightProbe {
            call: Call::new("eth_blockNumber", ()),
            read: |reply| decode::<U64>(reply).map(|height| height.to()),
            block_at: |height| Call::new("eth_getBlockByNumber", (U64::from(height), false)),
        });
        let mut listing = listing(&settings, &defaults, confirmations)?;
        let tokens = tokens::read(&settings.tokens, chain_id, &listing.symbol)?;
        let listed = |token: &NamedToken| {
            Some(wire::NamedToken {
                name: token.name.clone(),
                address: token.address.parse::<Address>().ok()?.to_string(),
            })
        };
        listing.tokens = tokens.iter().filter_map(listed).collect();
        let max_gas = at_least("max_gas", settings.max_gas.unwrap_or(defaults.max_gas), TRANSFER_GAS)?;
        let batched = tokens.iter().filter(|token| token.batch).map(|token| token.address.clone());
        // The rest is room for the mark.
        let token_batches = TokenBatches { tokens: batched.collect(), max_units: max_gas / 4 * 3 };
        let info = ChainInfo {
            identity: chain_id.to_string(),
            listing,
            tokens,
            token_batches,
            decimals: COIN_DECIMALS,
            confirmations,
            fee_cap,
            least_price: min_tip,
            takes_fee_rate: false,
            price_decimals: GWEI_DECIMALS,
            price_unit: "gwei",
            has_contracts: true,
            block_time: defaults.block_time,
            unsent_lifetime: HOUR,
            default_fee_budget: U256::from(defaults.fee_budget),
            hash_prefix: "0x",
        };
        let coalescer = Coalescer::new(providers.with_priority(Priority::Request));
        let methods = Arc::<Methods>::default();
        let follower =
            Follower::new(providers.clone(), Box::new(Headers(methods.clone())), finality, defaults.block_time);
        Ok(Arc::new(Self {
            info,
            chain_id,
            max_gas,
            abis: settings.abis.into_iter().map(abi_entry).collect::<Result<_, _>>()?,
            contracts: Contracts::new(coalescer.clone()),
            coalescer,
            work_coalescer: Coalescer::new(providers.clone()),
            fees: Fees::new(providers.clone(), follower.clone(), min_tip, settings.legacy_fees),
            balances: Balances::new(providers.clone()),
            block_receipts: BlockReceipts::new(methods.clone()),
            traffic: Traffic::default(),
            outcomes: Outcomes::default(),
            l1_fee: settings.l1_fee.or(defaults.l1_fee),
            has_l1_oracle: Cached::default(),
            methods,
            follower,
            providers,
        }))
    }

    /// Whether there is an oracle at [`L1_FEE_ORACLE`]. Where that is not known, the first call asks a node.
    pub async fn charges_l1_fee(&self) -> Result<bool, RpcError> {
        if let Some(known) = self.l1_fee {
            return Ok(known);
        }
        let read = async || {
            let code: Bytes = self.providers.call(Call::new("eth_getCode", (L1_FEE_ORACLE, "latest"))).await?;
            Ok(!code.is_empty())
        };
        self.has_l1_oracle.get(Duration::MAX, read).await
    }
}

/// Providers that are used only once they have shown that they serve this chain.
pub(crate) fn providers_of(
    chain_id: u64,
    urls: &[SecretString],
    options: ProviderOptions,
) -> Result<Providers, InvalidUrl> {
    let identity = Identity::new(Call::new("eth_chainId", ()), move |result| {
        match serde_json::from_str::<U64>(result.get()).map(|id| id.to::<u64>()) {
            Ok(id) if id == chain_id => Ok(()),
            Ok(id) => Err(format!("serves chain {id}, not chain {chain_id}")),
            Err(_) => Err("does not give a chain id".into()),
        }
    });
    let options = ProviderOptions { identity: Some(identity), ..options };
    Providers::new(urls.iter().map(ExposeSecret::expose_secret), &options)
}

fn listing(settings: &EvmSettings, defaults: &Defaults, confirmations: u64) -> Result<wire::Chain, SettingsError> {
    let explorer = settings.explorer_url.as_deref().or(defaults.explorer).map(|url| url.trim_end_matches('/'));
    let is_web_address = |url| reqwest::Url::parse(url).is_ok_and(|url| matches!(url.scheme(), "http" | "https"));
    if !explorer.is_none_or(is_web_address) {
        return Err(SettingsError::new("explorer_url", "must be a web address such as \"https://etherscan.io\""));
    }
    Ok(wire::Chain {
        id: settings.name.clone(),
        chain_id: Some(settings.chain_id),
        name: defaults.title.unwrap_or(&settings.name).into(),
        symbol: settings.symbol.as_deref().unwrap_or(defaults.symbol).into(),
        chain_type: "evm".into(),
        explorer_url: explorer.map(String::from),
        explorer_address_path: explorer.map(|_| "/address/".into()),
        is_testnet: defaults.testnet,
        is_enabled: true,
        confirmations: Some(confirmations),
        decimals: Some(COIN_DECIMALS),
        aliases: defaults.aliases.iter().filter(|alias| **alias != settings.name).map(|&alias| alias.into()).collect(),
        ..wire::Chain::default()
    })
}

fn abi_entry((address, abi): (String, String)) -> Result<(Address, String), SettingsError> {
    let not_an_address =
        |_| SettingsError::new("abis", format!("{address:?} is not an address: write 0x and 40 hex digits"));
    Ok((address.parse().map_err(not_an_address)?, abi))
}

fn at_least(key: &'static str, value: u64, least: u64) -> Result<u64, SettingsError> {
    if value < least { Err(SettingsError::new(key, format!("must be at least {least}"))) } else { Ok(value) }
}

fn wei(key: &'static str, gwei: Option<&Decimal>) -> Result<Option<u64>, SettingsError> {
    let Some(gwei) = gwei else { return Ok(None) };
    let wei = gwei.to_units(GWEI_DECIMALS).map_err(|error| SettingsError::new(key, error))?;
    wei.try_into().map(Some).map_err(|_| SettingsError::new(key, "is too large"))
}

fn gwei(wei: u64) -> Decimal {
    Decimal::from_units(U256::from(wei), GWEI_DECIMALS)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn settings(chain_id: u64) -> EvmSettings {
        EvmSettings {
            name: "main".into(),
            chain_id,
            rpc: vec!["http://127.0.0.1:1/secret".into()],
            ..Default::default()
        }
    }

    #[test]
    fn an_unknown_chain_is_treated_with_caution_and_a_development_chain_is_not() {
        let unknown = Network::new(settings(987_654)).unwrap();
        assert_eq!((unknown.info.confirmations, unknown.info.fee_cap), (12, 500_000_000_000));
        assert_eq!(Network::new(settings(31_337)).unwrap().info.confirmations, 1);
        let base = Network::new(settings(8_453)).unwrap();
        assert!(base.info.listing.aliases.contains(&"base".into()) && !base.info.listing.is_testnet);
    }

    #[test]
    fn a_bad_setting_is_refused_by_its_key() {
        let decimal = |text| Decimal::parse(text).ok();
        let cases = [
            ("chain_id", settings(0)),
            ("rpc", EvmSettings { rpc: vec![], ..settings(1) }),
            ("rpc", EvmSettings { rpc: vec!["ftp://127.0.0.1/secret".into()], ..settings(1) }),
            ("confirmations", EvmSettings { confirmations: Some(0), ..settings(1) }),
            ("finality_depth", EvmSettings { finality_depth: Some(1), ..settings(1) }),
            ("max_fee_gwei", EvmSettings { max_fee_gwei: decimal("0"), ..settings(1) }),
            ("max_fee_gwei", EvmSettings { max_fee_gwei: decimal("99999999999999"), ..settings(1) }),
            ("max_fee_gwei", EvmSettings { max_fee_gwei: decimal("20"), ..settings(137) }),
            ("min_tip_gwei", EvmSettings { min_tip_gwei: decimal("501"), ..settings(1) }),
            ("min_tip_gwei", EvmSettings { min_tip_gwei: decimal("0.0000000001"), ..settings(1) }),
            ("max_gas", EvmSettings { max_gas: Some(20_999), ..settings(1) }),
            ("explorer_url", EvmSettings { explorer_url: Some("javascript:void(0)".into()), ..settings(1) }),
            ("abis", EvmSettings { abis: [("0x12".into(), "[]".into())].into(), ..settings(1) }),
        ];
        for (key, settings) in cases {
            let error = Network::new(settings).err().unwrap();
            assert_eq!(error.key, key, "{error}");
            assert!(!error.message.contains("secret"));
        }
    }
}
