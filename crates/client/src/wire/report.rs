//! Sums over executions, and the lists of those that need a person.

use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::{Execution, WalletList};

/// Exact sums over the executions that match a filter.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Report {
    /// How many match, retries included.
    pub executions: u64,
    /// The start of the period, in RFC 3339.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub since: Option<String>,
    /// The first moment after the period.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub until: Option<String>,
    /// What has left the wallets, without fees.
    #[schema(required = true)]
    pub totals: Vec<Total>,
    /// What was paid in fees, for failures and cancels too.
    #[schema(required = true)]
    pub fees: Vec<FeeTotal>,
    /// What has failed, and has not been retried.
    pub failed: Vec<Total>,
    /// What has no outcome yet. While there is any, the other sums can still grow.
    pub unsettled: Vec<Total>,
    /// How many transactions of these wallets, from any time, the journal does not explain. No sum has them.
    pub unexplained: u64,
}

impl Report {
    /// What a reader of the sums has to know.
    pub fn warning(&self) -> Option<String> {
        let count = self.unexplained;
        (count > 0).then(|| {
            format!("The sums leave out {count} transaction(s) of these wallets that the journal does not explain.")
        })
    }
}

/// A sum of one asset on one chain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Total {
    /// The chain's name.
    pub chain: String,
    /// `native`; or a token's name in the configuration, or else its address.
    pub asset: String,
    /// The symbol of the coin or token.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub symbol: Option<String>,
    /// Absent for the chain's coin.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub token_address: Option<String>,
    /// How many executions it is the sum of.
    pub count: u64,
    /// In whole coins or tokens.
    pub amount: String,
}

impl Total {
    /// What people call the asset.
    pub fn unit(&self) -> &str {
        self.symbol.as_ref().filter(|_| self.token_address.is_none()).unwrap_or(&self.asset)
    }
}

/// The fees on one chain.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct FeeTotal {
    /// The chain's name.
    pub chain: String,
    /// The symbol of its coin.
    pub symbol: String,
    /// In whole coins.
    pub amount: String,
}

/// All that needs a person.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Attention {
    pub wallets: WalletList,
    pub awaiting_approval: Shortlist,
    pub uncertain: Shortlist,
    pub overdue: Shortlist,
    pub waiting: Shortlist,
    pub unpaid: Shortlist,
    /// The executions cannot be read from the journal, so every list is empty.
    pub is_unlisted: bool,
}

/// A few executions of one kind.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Shortlist {
    pub executions: Vec<Execution>,
    /// There are, or may be, others.
    pub cut_short: bool,
}
