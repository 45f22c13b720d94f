//! What an audit found.

use serde::Serialize;

/// After this many of a kind, findings are only counted.
const MAX_LISTED: usize = 1_000;

#[derive(Debug, Default, Serialize)]
#[serde(rename_all = "camelCase")]
pub struct Report {
    pub wallets: u64,
    pub executions: u64,
    /// Outcomes that the chain shows as the journal has them.
    pub verified: u64,
    /// Executions that got a lost journal's transaction back by its tag. They are verified like any other.
    pub recovered: u64,
    /// Executions with no outcome yet.
    pub unsettled: u64,
    /// Executions that were given up before anything was signed.
    pub abandoned: u64,
    /// Outcomes that rest on an operator's word.
    pub resolved: u64,
    pub differences: Findings,
    /// What could not be checked, and might hide a difference.
    pub unchecked: Findings,
    /// What is worth knowing, and is no difference.
    pub notes: Findings,
}

#[derive(Debug, Default, Serialize)]
pub struct Findings {
    pub count: usize,
    pub listed: Vec<String>,
}

impl Findings {
    pub(super) fn add(&mut self, sentence: String) {
        self.count += 1;
        if self.listed.len() < MAX_LISTED {
            self.listed.push(sentence);
        }
    }
}
