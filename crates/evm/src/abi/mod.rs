//! ABIs, call arguments and return data, read in bounded time and memory whatever they hold.

mod arguments;
mod cache;
mod decode;
mod item;
mod standard;
#[cfg(test)]
mod tests;

use std::sync::Arc;

use alloy_primitives::B256;
pub use arguments::{ArgumentError, Calldata, WORK_ID, address, encode_call};
pub(crate) use arguments::{excerpt, hex_bytes, word};
pub use decode::{decode, decode_log, decode_result};
pub use item::{Item, Param, Sort};
use serde_json::value::RawValue;
pub(crate) use standard::{COMMON, TOKEN};

pub const MAX_ABI_BYTES: usize = 512 << 10;
pub const MAX_ARGUMENTS_BYTES: usize = 512 << 10;
/// Pools take transactions of up to 128 KiB, signature and all.
pub const MAX_CALLDATA_BYTES: usize = 127 << 10;
pub const MAX_ARRAY_ITEMS: usize = 4_096;
/// Arrays and tuples inside one another.
pub const MAX_TYPE_DEPTH: usize = 16;
pub const MAX_NAME_CHARS: usize = 256;
pub const MAX_SIGNATURE_BYTES: usize = 4 << 10;
pub const MAX_RETURN_BYTES: usize = 1 << 20;
/// In one return value, error or event. An array or a tuple counts too.
pub const MAX_DECODED_VALUES: usize = 32_768;

pub const WORD: usize = 32;

/// A contract's functions, events and errors.
#[derive(Debug, Default)]
pub struct Abi {
    items: Vec<Arc<Item>>,
}

impl Abi {
    /// Reads a JSON array of ABI entries or of signatures. The error reads well after a field's name.
    pub fn parse(json: &str) -> Result<Self, String> {
        if json.len() > MAX_ABI_BYTES {
            return Err(format!(
                "is over the limit of {MAX_ABI_BYTES} bytes: leave out the entries that are not needed"
            ));
        }
        let entries: Vec<&RawValue> = serde_json::from_str(json)
            .map_err(|error| format!("must be a JSON array of ABI entries ({})", excerpt(&error.to_string())))?;
        let mut items = Vec::new();
        for (index, entry) in entries.into_iter().enumerate() {
            let item = Item::from_entry(entry.get()).map_err(|why| format!("entry {index} {why}"))?;
            items.extend(item.map(Arc::new));
        }
        Ok(Self { items })
    }

    pub fn all(&self, sort: Sort) -> impl Iterator<Item = &Arc<Item>> {
        self.items.iter().filter(move |item| item.sort == sort)
    }

    /// The function or error that `data` begins with.
    pub fn by_selector(&self, sort: Sort, data: &[u8]) -> Option<&Arc<Item>> {
        self.all(sort).find(|item| data.starts_with(&item.selector()))
    }

    pub fn by_hash(&self, sort: Sort, hash: B256) -> Option<&Arc<Item>> {
        self.all(sort).find(|item| item.hash == hash)
    }

    /// One for each signature, as merged ABIs repeat entries.
    pub fn by_name(&self, sort: Sort, name: &str) -> Vec<&Arc<Item>> {
        let mut found: Vec<_> = self.all(sort).filter(|item| item.name == name).collect();
        found.sort_by_key(|item| &item.signature);
        found.dedup_by_key(|item| item.hash);
        found
    }
}
