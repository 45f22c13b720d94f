//! Payout batches: a sheet's preview, its rows' results, and their one approval.

use std::collections::BTreeMap;
use std::fmt;

use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};

/// What goes with a sheet. The sheet itself is the request's body.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(rename_all = "camelCase", deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct SheetQuery {
    /// Names this round of payments. Under another name, everybody is paid again.
    pub batch: String,
    pub chain: String,
    pub wallet: Option<String>,
    /// The asset of a sheet that names none: a token's name or address, or `native`.
    pub token: Option<String>,
    /// Which of a workbook's sheets to read.
    pub worksheet: Option<String>,
    #[param(inline)]
    pub decimal_mark: Option<DecimalMark>,
    /// Pay each of several rows that have the same recipient, amount and token.
    #[serde(default)]
    pub allow_duplicates: bool,
    /// On Bitcoin, in sat/vB.
    pub fee_rate: Option<String>,
    /// A preview's `seen`. The sheet is refused if its new rows are no longer those.
    pub seen: Option<String>,
}

/// How to read an amount such as `1,000`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum DecimalMark {
    Point,
    Comma,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, IntoParams)]
#[serde(deny_unknown_fields)]
#[into_params(parameter_in = Query)]
pub struct BatchQuery {
    pub batch: String,
    /// For a name that has been used on several chains.
    pub chain: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(deny_unknown_fields)]
pub struct BatchDecision {
    pub batch: String,
    pub chain: Option<String>,
    /// The batch's `seen`, which names the rows that were shown as awaiting approval.
    pub seen: String,
    #[serde(default)]
    pub note: String,
}

/// Something that stops the whole sheet from being paid.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
pub struct Fault {
    /// The line of the file, or the row of a workbook. `null` for a fault of the sheet as a whole.
    pub line: Option<usize>,
    pub message: String,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct Batch {
    pub batch: String,
    pub chain: String,
    pub dry_run: bool,
    pub from: Option<String>,
    /// By result.
    #[schema(value_type = BTreeMap<String, u64>)]
    pub counts: BTreeMap<RowResult, usize>,
    pub totals: Vec<BatchTotal>,
    /// For the rows that were new, in the coin.
    pub estimated_fees: String,
    pub fee_symbol: Option<String>,
    /// How many payments of the batch no row of this sheet stands for.
    pub not_in_sheet: usize,
    /// What a person should know before going on.
    pub notes: Vec<String>,
    /// Whether rows await approval, or new ones will.
    pub needs_approval: bool,
    /// The names of the keys that asked for the rows that await approval.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub asked_by: Vec<String>,
    /// Names a sheet's new rows, or a stored batch's rows that await approval.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub seen: Option<String>,
    /// The headers of the sheet's other columns.
    pub columns: Vec<String>,
    pub rows: Vec<BatchRow>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BatchTotal {
    pub token: Option<String>,
    pub symbol: Option<String>,
    pub total: String,
    pub paid: String,
    pub unsent: String,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub awaiting_approval: Option<String>,
    /// How much less than `paid` the token logged.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortfall: Option<String>,
    /// The wallet's, before the new rows.
    pub balance: Option<String>,
}

#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BatchRow {
    /// `null` for a stored row that was sent by itself.
    pub line: Option<usize>,
    pub recipient: String,
    pub amount: String,
    pub token: Option<String>,
    pub result: RowResult,
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub awaits_approval: bool,
    /// It has failed, and can no longer be retried.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub closed: bool,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub shortfall: Option<String>,
    /// Its execution, or the last retry of that.
    pub execution_id: Option<String>,
    pub transaction_hash: Option<String>,
    /// Why it is not paid in full, and what to do about that.
    pub detail: Option<String>,
    /// For a row that is new or awaits approval: the organisation has never paid this address on this chain.
    #[serde(skip_serializing_if = "std::ops::Not::not")]
    pub new_recipient: bool,
    /// For a new recipient: an address that was paid before, and begins and ends alike.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub resembles: Option<String>,
    /// One for each of the batch's `columns`.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub cells: Vec<String>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "lowercase")]
pub enum RowResult {
    Paid,
    #[default]
    Unsent,
    Pending,
    Uncertain,
    Failed,
}

/// How far a batch has come. A row that was retried counts once.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, ToSchema)]
#[serde(rename_all = "camelCase", default)]
pub struct BatchProgress {
    #[schema(value_type = BTreeMap<String, u64>)]
    pub counts: BTreeMap<RowResult, usize>,
    /// What one of the pending rows waits for.
    pub waiting_for: Option<String>,
}

impl Batch {
    /// The code of the 503 that asks for the same sheet again at once, to go on with a check that takes long.
    pub const BEING_CHECKED: &str = "sheet_being_checked";

    pub fn count(&self, result: RowResult) -> usize {
        self.counts.get(&result).copied().unwrap_or(0)
    }

    /// A row's asset, as people know it.
    pub fn asset_of<'a>(&'a self, row: &'a BatchRow) -> &'a str {
        let symbol = self.totals.iter().find(|total| total.token == row.token).and_then(|total| total.symbol.as_ref());
        symbol.or(row.token.as_ref()).map_or("", String::as_str)
    }

    /// Such as "199 paid, 1 failed".
    pub fn tally(&self) -> String {
        let parts = self.counts.iter().map(|(result, rows)| format!("{rows} {}", result.as_str()));
        let short = self.rows.iter().filter(|row| row.shortfall.is_some()).count();
        parts.chain((short > 0).then(|| format!("{short} of the paid ones short"))).collect::<Vec<_>>().join(", ")
    }
}

impl RowResult {
    pub fn as_str(self) -> &'static str {
        match self {
            Self::Paid => "paid",
            Self::Unsent => "unsent",
            Self::Pending => "pending",
            Self::Uncertain => "uncertain",
            Self::Failed => "failed",
        }
    }
}

impl Fault {
    pub fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), message: message.into() }
    }

    pub fn of_sheet(message: impl Into<String>) -> Self {
        Self { line: None, message: message.into() }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.line {
            Some(line) => write!(out, "line {line}: {}", self.message),
            None => out.write_str(&self.message),
        }
    }
}
