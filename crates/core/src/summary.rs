//! A lane's state in brief.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

use crate::amount::U256;
use crate::port::OutsideTx;
use crate::revision::Revision;
use crate::states::{PauseCause, Wait};
use crate::{Millis, Position};

/// The lane as any instance may show it. It is a cache: the lane writes it afresh whenever it starts.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, rename_all = "camelCase")]
pub struct Summary {
    /// The lane has compared its journal with the chain since it started.
    pub compared: bool,
    pub pause: Option<(PauseCause, String)>,
    /// Why no slot is being bound.
    pub hold: Option<Wait>,
    /// Why the oldest transaction is not being mined.
    pub stall: Option<Wait>,
    /// The figures of each key's fee budget that unsent work waits for.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub short_budgets: BTreeMap<String, String>,
    /// Where slots are mined in order, when one last was.
    pub progress_at: Millis,
    pub overdue_after: Millis,
    pub balance: Option<U256>,
    /// The block that the balance is from, where it is a sum of coins that only the lane knows.
    pub balance_height: Option<u64>,
    pub low_balance: bool,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub shortages: Vec<ShortAsset>,
    pub revision: Revision,
    pub awaiting_approval: usize,
    pub unsent: usize,
    pub in_flight: usize,
    /// The lowest slot whose work still counts against the balance, because the lane has not seen it mined.
    pub unmined_from: Option<Position>,
    pub uncertain: usize,
    pub surveying: bool,
    /// How far the history scan has come, and how long the rest may take.
    pub survey_progress: Option<String>,
    pub survey_gap: Option<String>,
    pub unexplained_count: usize,
    /// How many of them have our mark, and so are work that the journal has lost.
    pub marked_count: usize,
    /// The newest few of them, lowest nonce first.
    pub unexplained: Vec<OutsideTx>,
}

/// An asset that unsent work waits for. The amounts are in whole coins or tokens.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct ShortAsset {
    pub asset: String,
    pub symbol: String,
    pub held: String,
    pub needed: String,
}

impl std::fmt::Display for ShortAsset {
    fn fmt(&self, out: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let Self { symbol, held, needed, .. } = self;
        write!(out, "the wallet holds {held} {symbol}, and the work that waits needs {needed} {symbol}")
    }
}

impl Summary {
    /// What keeps the lane from moving, if that may need a person.
    pub fn blocker(&self) -> Option<&Wait> {
        let holds_up_others = self.unsent + self.in_flight > 1;
        let is_for_shared_fees = |wait: &&Wait| wait.is_for_fees() && holds_up_others;
        let stall = self.stall.as_ref();
        stall
            .filter(|wait| wait.blocks_wallet() || matches!(wait, Wait::FeeBudget { .. }) || is_for_shared_fees(wait))
            .or(self.hold.as_ref().filter(is_for_shared_fees))
    }
}

impl Default for Summary {
    fn default() -> Self {
        Self {
            compared: false,
            pause: None,
            hold: None,
            stall: None,
            short_budgets: BTreeMap::new(),
            progress_at: 0,
            overdue_after: Millis::MAX,
            balance: None,
            balance_height: None,
            low_balance: false,
            shortages: Vec::new(),
            revision: 0,
            awaiting_approval: 0,
            unsent: 0,
            in_flight: 0,
            unmined_from: None,
            uncertain: 0,
            surveying: false,
            survey_progress: None,
            survey_gap: None,
            unexplained_count: 0,
            marked_count: 0,
            unexplained: Vec::new(),
        }
    }
}
