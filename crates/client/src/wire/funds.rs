//! What a wallet holds beside its balance of the coin, and what it lacks.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

/// A wallet's balance of one token.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct TokenBalance {
    /// Its name in the configuration. Absent if it has none.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub name: Option<String>,
    /// The token's contract.
    pub address: String,
    /// In whole tokens. Absent until the chain has been read.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub balance: Option<String>,
}

/// One wallet's balances, in KeeperHub's shape.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct WalletBalances {
    pub wallet_address: String,
    /// One for each chain that has been read.
    pub balances: Vec<ChainBalances>,
}

/// A wallet's balances on one EVM chain, in whole coins and tokens.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct ChainBalances {
    pub chain_id: u64,
    pub chain_name: String,
    pub native_balance: String,
    pub tokens: Vec<SymbolBalance>,
}

/// A token's balance, under its name in the configuration or else its address.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(default)]
pub struct SymbolBalance {
    pub symbol: String,
    pub balance: String,
}

/// An asset of which a wallet holds too little. The amounts are in whole coins or tokens.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Shortage {
    /// The coin's symbol, or the token's name or symbol.
    pub symbol: String,
    /// Absent for the chain's coin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_address: Option<String>,
    /// What the wallet holds.
    pub held: String,
    /// What the work that waits for it needs.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub needed: Option<String>,
    /// The configured `low_balance`, if the wallet is under it.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub mark: Option<String>,
}

impl std::fmt::Display for Shortage {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { symbol, held, .. } = self;
        write!(out, "the wallet holds {held} {symbol}")?;
        match (&self.needed, &self.mark) {
            (Some(needed), _) => write!(out, ", and the work that waits needs {needed} {symbol}"),
            (None, Some(mark)) => write!(out, ", which is under its mark of {mark} {symbol}"),
            (None, None) => Ok(()),
        }
    }
}

/// A Bitcoin wallet's coins.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct CoinList {
    /// The newest first.
    pub coins: Vec<Coin>,
    /// False if part of the mempool, or of the newest blocks, has yet to be read. Ask again for more.
    pub complete: bool,
}

/// An output that pays the wallet, and that no block has spent.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Coin {
    /// The transaction that made it.
    pub transaction_hash: String,
    /// Its place among that transaction's outputs.
    pub output_index: u32,
    /// The wallet's address that holds it.
    pub address: String,
    /// In whole bitcoin.
    pub amount: String,
    /// 0 while it is in the mempool.
    pub confirmations: u64,
    pub state: CoinState,
}

/// Whether a coin can pay. A transaction in the mempool spends one that is `in_use`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "snake_case")]
pub enum CoinState {
    #[default]
    Spendable,
    Confirming,
    InUse,
    PendingDeposit,
    PendingChange,
}

impl CoinState {
    pub fn in_words(self) -> &'static str {
        match self {
            Self::Spendable => "spendable",
            Self::Confirming => "confirming",
            Self::InUse => "in use",
            Self::PendingDeposit => "pending deposit",
            Self::PendingChange => "pending change",
        }
    }
}
