//! Parsed ABIs by the hash of their text, since a stream of calls carries the same one.

use std::sync::{Arc, LazyLock};

use alloy_primitives::{B256, keccak256};
use hashlink::LruCache;
use parking_lot::Mutex;

use super::Abi;

const MAX_CACHED_ABIS: usize = 256;
/// Of their texts.
const MAX_CACHED_BYTES: usize = 2 << 20;

/// Each ABI with the length of its text.
type Cache = LruCache<B256, (Arc<Abi>, usize)>;

static CACHE: LazyLock<Mutex<Cache>> = LazyLock::new(|| Mutex::new(LruCache::new(MAX_CACHED_ABIS)));

impl Abi {
    /// As [`Abi::parse`], but done once for a text that keeps coming.
    pub fn cached(json: &str) -> Result<Arc<Self>, String> {
        let hash = keccak256(json);
        if let Some((abi, _)) = CACHE.lock().get(&hash) {
            return Ok(abi.clone());
        }
        let abi = Arc::new(Self::parse(json)?);
        let mut cache = CACHE.lock();
        cache.insert(hash, (abi.clone(), json.len()));
        while cache.iter().map(|(_, (_, bytes))| bytes).sum::<usize>() > MAX_CACHED_BYTES {
            cache.remove_lru();
        }
        Ok(abi)
    }
}
