//! What an operator may say about an EVM chain, and what is assumed where they say nothing.

use std::collections::BTreeMap;

use secrecy::SecretString;
use sendonce_chain::NamedToken;
use sendonce_core::{Decimal, Millis};

pub(crate) const GWEI: u64 = 1_000_000_000;
const MILLICOIN: u128 = 1_000_000_000_000_000;
/// The most gas that a transaction may name since EIP-7825.
const MAX_TRANSACTION_GAS: u64 = 1 << 24;

/// One `[chains.NAME]` table.
#[derive(Clone, Debug, Default)]
pub struct EvmSettings {
    pub name: String,
    pub chain_id: u64,
    pub rpc: Vec<SecretString>,
    /// For each provider. Where it is not set, the limit is learnt.
    pub max_calls_per_second: Option<u32>,
    pub confirmations: Option<u64>,
    /// A block this far under the head is final, whatever the `finalized` tag says.
    pub finality_depth: Option<u64>,
    /// No block nearer than this to the head is final by the tag.
    pub min_finality_depth: Option<u64>,
    pub max_fee_gwei: Option<Decimal>,
    pub min_tip_gwei: Option<Decimal>,
    pub legacy_fees: Option<bool>,
    pub max_gas: Option<u64>,
    /// Whether the chain has the OP stack's L1 fee oracle.
    pub l1_fee: Option<bool>,
    pub explorer_url: Option<String>,
    pub symbol: Option<String>,
    /// ABI text by contract address.
    pub abis: BTreeMap<String, String>,
    /// With their addresses as they were written.
    pub tokens: Vec<NamedToken>,
}

/// Prices are in wei a gas.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Defaults {
    pub title: Option<&'static str>,
    pub aliases: &'static [&'static str],
    pub symbol: &'static str,
    pub explorer: Option<&'static str>,
    pub testnet: bool,
    pub is_for_development: bool,
    pub confirmations: u64,
    /// For nodes without the `finalized` tag.
    pub finality_depth: u64,
    /// Well under the depth at which the chain's blocks become final, so only a false tag is held back by it.
    pub min_finality_depth: u64,
    pub block_time: Millis,
    pub min_tip: u64,
    pub fee_cap: u64,
    pub max_gas: u64,
    pub l1_fee: Option<bool>,
    /// A capped credential's fees for a day, in wei.
    pub fee_budget: u128,
}

const UNKNOWN: Defaults = Defaults {
    title: None,
    aliases: &[],
    symbol: "ETH",
    explorer: None,
    testnet: false,
    is_for_development: false,
    confirmations: 12,
    finality_depth: 1_000,
    min_finality_depth: 0,
    block_time: 1_000,
    min_tip: 1,
    fee_cap: 500 * GWEI,
    max_gas: MAX_TRANSACTION_GAS,
    l1_fee: None,
    fee_budget: 100 * MILLICOIN,
};
const DEVELOPMENT: Defaults = Defaults {
    testnet: true,
    is_for_development: true,
    confirmations: 1,
    finality_depth: 64,
    fee_budget: 1_000 * MILLICOIN,
    ..UNKNOWN
};
const ETHEREUM: Defaults = Defaults {
    confirmations: 3,
    finality_depth: 128,
    min_finality_depth: 32,
    block_time: 12_000,
    min_tip: GWEI / 100,
    l1_fee: Some(false),
    ..UNKNOWN
};
const OP_STACK: Defaults = Defaults {
    confirmations: 3,
    finality_depth: 1_800,
    min_finality_depth: 192,
    block_time: 2_000,
    min_tip: GWEI / 1_000,
    fee_cap: 50 * GWEI,
    l1_fee: Some(true),
    fee_budget: 20 * MILLICOIN,
    ..UNKNOWN
};
const ARBITRUM: Defaults = Defaults {
    confirmations: 8,
    finality_depth: 14_400,
    min_finality_depth: 768,
    block_time: 250,
    min_tip: 0,
    max_gas: 32_000_000,
    l1_fee: Some(false),
    ..OP_STACK
};
const POLYGON: Defaults = Defaults {
    symbol: "POL",
    confirmations: 5,
    finality_depth: 512,
    min_finality_depth: 1,
    block_time: 2_000,
    min_tip: 30 * GWEI,
    fee_cap: 5_000 * GWEI,
    fee_budget: 100_000 * MILLICOIN,
    ..ETHEREUM
};
const BSC: Defaults = Defaults {
    symbol: "BNB",
    confirmations: 5,
    finality_depth: 512,
    min_finality_depth: 1,
    block_time: 450,
    min_tip: GWEI / 10,
    fee_cap: 50 * GWEI,
    ..ETHEREUM
};

/// The name that a well-known chain goes by.
pub fn usual_name(chain_id: u64) -> Option<&'static str> {
    Defaults::of(chain_id).aliases.first().copied()
}

impl Defaults {
    pub fn of(chain_id: u64) -> Self {
        let main =
            |family, title, explorer, aliases| Self { title: Some(title), explorer: Some(explorer), aliases, ..family };
        let test = |family, title, explorer, aliases| Self { testnet: true, ..main(family, title, explorer, aliases) };
        match chain_id {
            1 => main(
                ETHEREUM,
                "Ethereum",
                "https://etherscan.io",
                &["ethereum", "mainnet", "eth-mainnet", "ethereum-mainnet"][..],
            ),
            11_155_111 => test(
                ETHEREUM,
                "Sepolia",
                "https://sepolia.etherscan.io",
                &["sepolia", "eth-sepolia", "sepolia-testnet", "ethereum-sepolia"][..],
            ),
            560_048 => test(ETHEREUM, "Hoodi", "https://hoodi.etherscan.io", &["hoodi", "eth-hoodi", "hoodi-testnet"]),
            8_453 => main(OP_STACK, "Base", "https://basescan.org", &["base", "base-mainnet"]),
            84_532 => test(OP_STACK, "Base Sepolia", "https://sepolia.basescan.org", &["base-sepolia", "base-testnet"]),
            10 => main(OP_STACK, "OP Mainnet", "https://optimistic.etherscan.io", &["optimism", "op-mainnet"]),
            11_155_420 => test(
                OP_STACK,
                "OP Sepolia",
                "https://sepolia-optimism.etherscan.io",
                &["optimism-sepolia", "op-sepolia"],
            ),
            42_161 => main(ARBITRUM, "Arbitrum One", "https://arbiscan.io", &["arbitrum", "arbitrum-one"]),
            421_614 => test(ARBITRUM, "Arbitrum Sepolia", "https://sepolia.arbiscan.io", &["arbitrum-sepolia"]),
            137 => main(POLYGON, "Polygon", "https://polygonscan.com", &["polygon", "polygon-mainnet"]),
            80_002 => test(POLYGON, "Polygon Amoy", "https://amoy.polygonscan.com", &["polygon-amoy", "amoy"]),
            56 => main(BSC, "BNB Smart Chain", "https://bscscan.com", &["bsc", "bnb", "bsc-mainnet"]),
            97 => test(BSC, "BNB Smart Chain Testnet", "https://testnet.bscscan.com", &["bsc-testnet"]),
            // Development nodes mine only on demand, so a second confirmation might never come.
            31_337 | 1_337 => DEVELOPMENT,
            _ => UNKNOWN,
        }
    }
}
