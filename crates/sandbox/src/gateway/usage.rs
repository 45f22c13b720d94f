//! A provider's bill.

use std::collections::BTreeMap;

/// Calls by method. Each call of a batch counts.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Those that the gateway passed on to the node, whatever the node answered.
    pub served: BTreeMap<String, u64>,
    /// Those that the gateway refused, for any reason.
    pub refused: BTreeMap<String, u64>,
}

impl Usage {
    /// All calls, served or refused.
    pub fn calls(&self) -> u64 {
        self.served.values().sum::<u64>() + self.refusals()
    }

    pub fn refusals(&self) -> u64 {
        self.refused.values().sum()
    }

    /// One method's calls, served or refused.
    pub fn calls_of(&self, method: &str) -> u64 {
        self.served_of(method) + self.refused.get(method).unwrap_or(&0)
    }

    pub fn served_of(&self, method: &str) -> u64 {
        *self.served.get(method).unwrap_or(&0)
    }

    pub(super) fn count(&mut self, method: &str, is_served: bool) {
        let counts = if is_served { &mut self.served } else { &mut self.refused };
        *counts.entry(method.to_owned()).or_default() += 1;
    }
}
