//! The chains that a server sends on.

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

use super::null_as_default;

/// A chain that the server sends on.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Chain {
    /// The chain's name in the configuration, which also works as `network`.
    pub id: String,
    /// The EVM chain's id. Null for Bitcoin.
    pub chain_id: Option<u64>,
    /// The name to show.
    pub name: String,
    /// The symbol of the chain's coin.
    pub symbol: String,
    /// `evm` or `bitcoin`.
    pub chain_type: String,
    /// The block explorer.
    pub explorer_url: Option<String>,
    /// What goes between `explorerUrl` and an address.
    pub explorer_address_path: Option<String>,
    /// The explorer's API.
    pub explorer_api_url: Option<String>,
    /// The family of the explorer's API.
    pub explorer_api_type: Option<String>,
    /// Whether the chain's coin is worthless.
    #[serde(deserialize_with = "null_as_default")]
    pub is_testnet: bool,
    /// Whether the chain takes work.
    #[serde(deserialize_with = "null_as_default")]
    pub is_enabled: bool,
    /// Whether the chain has a private endpoint to send through.
    #[serde(deserialize_with = "null_as_default")]
    pub use_private_mempool_rpc: bool,
    /// Always empty: sendonce sends no bundles.
    #[serde(deserialize_with = "null_as_default")]
    pub bundle_builders: Vec<String>,
    /// The highest tip that is offered unasked, in gwei.
    #[schema(value_type = Option<f64>)]
    pub tip_limit_gwei: Option<serde_json::Number>,

    /// The depth at which an outcome is reported. 1 means included.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub confirmations: Option<u64>,
    /// The decimal places of the chain's coin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub decimals: Option<u8>,
    /// For Bitcoin: `mainnet`, `testnet4`, `signet` or `regtest`. Like `chainId`, it outlives a change of name.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub bitcoin_network: Option<String>,
    /// Other names that work as `network`.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub aliases: Vec<String>,
    /// The tokens that can be paid by name.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub tokens: Vec<NamedToken>,
}

/// A token that the server's configuration names.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct NamedToken {
    /// It works wherever the address does, in any letter case.
    pub name: String,
    /// The token's contract.
    pub address: String,
}

impl Chain {
    pub fn is_evm(&self) -> bool {
        self.chain_type == "evm"
    }

    /// What a status gives as `network`: the chain's id where it has one, and otherwise its name.
    pub fn network(&self) -> String {
        self.chain_id.map_or_else(|| self.id.clone(), |id| id.to_string())
    }

    /// Whether `name` is this chain's id or one of its names, in any letter case.
    pub fn is_called(&self, name: &str) -> bool {
        self.chain_id.is_some_and(|id| name.parse() == Ok(id))
            || [&self.id, &self.name].into_iter().chain(&self.aliases).any(|known| known.eq_ignore_ascii_case(name))
    }
}

/// Whose ABI to read.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(default, deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct AbiQuery {
    /// The contract.
    #[param(required = true)]
    pub address: String,
}

/// The ABI that the configuration registers for a contract.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct RegisteredAbi {
    /// Always `true`.
    pub success: bool,
    /// Its entries, as they were written.
    pub abi: Vec<serde_json::Value>,
    /// The chain's block explorer.
    pub explorer_url: Option<String>,
}
