//! What an intent keeps, beside its transaction, to be simulated and verified later.

use std::collections::HashSet;
use std::sync::Arc;

use alloy_primitives::{Address, B256};
use sendonce_core::Action;
use serde::{Deserialize, Serialize};
use serde_json::value::{RawValue, to_raw_value};

use super::condition::ViewCondition;
use crate::abi::{self, Abi, Item};

const VERSION: u32 = 1;
/// Entries past this are not kept, so their errors and events stay undecoded.
const MAX_KEPT_ABI_BYTES: usize = 16 << 10;

#[derive(Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase", default)]
pub struct Detail {
    pub version: u32,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub condition: Option<ViewCondition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub requires: Vec<ViewCondition>,
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub events: Vec<Expected>,
    #[serde(skip_serializing_if = "Option::is_none")]
    pub safe: Option<Address>,
    /// `gasLimitMultiplier`, in millionths.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub gas_millionths: Option<u64>,
    /// The called function, and the errors and events that are not built in.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub abi: Option<Box<RawValue>>,
}

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Expected {
    pub address: Address,
    pub topic: B256,
    pub event: String,
}

impl Detail {
    pub fn of(action: &Action) -> Result<Self, String> {
        let Some(json) = &action.detail else { return Ok(Self::default()) };
        match serde_json::from_str::<Self>(json.get()) {
            Ok(detail) if detail.version <= VERSION => Ok(detail),
            _ => Err("the intent was recorded by a newer version of sendonce".into()),
        }
    }

    /// None if there is nothing to keep, as for a plain transfer.
    pub fn store(self) -> Option<Box<RawValue>> {
        let has_checks = self.condition.is_some() || !self.requires.is_empty() || !self.events.is_empty();
        let has_options = self.safe.is_some() || self.gas_millionths.is_some() || self.abi.is_some();
        (has_checks || has_options).then(|| to_raw_value(&Self { version: VERSION, ..self }).ok())?
    }

    /// `items` come most wanted first.
    pub fn keep<'a>(&mut self, items: impl Iterator<Item = &'a Arc<Item>>) {
        let (mut json, mut seen) = (String::new(), HashSet::new());
        for item in items {
            let mut built_in = abi::TOKEN.all(item.sort).chain(abi::COMMON.all(item.sort));
            let is_new = !built_in.any(|known| known.entry == item.entry) && seen.insert(&item.entry);
            if is_new && json.len() + item.entry.len() < MAX_KEPT_ABI_BYTES {
                json.push(if json.is_empty() { '[' } else { ',' });
                json.push_str(&item.entry);
            }
        }
        self.abi = (!json.is_empty()).then(|| RawValue::from_string(json + "]").ok()).flatten();
    }

    /// The ABIs to decode with, in order.
    pub fn abis(&self) -> Vec<Arc<Abi>> {
        let kept = self.abi.as_ref().and_then(|json| Abi::cached(json.get()).ok());
        kept.into_iter().chain([abi::TOKEN.clone(), abi::COMMON.clone()]).collect()
    }
}
