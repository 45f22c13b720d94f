//! The calls that a policy refuses for what they ask.

use alloy_eips::BlockId;
use serde::Deserialize;
use serde_json::Value;

use super::{Call, Policy, Upstream};
use crate::Error;

/// The gateway's own answer to a call.
pub(super) struct Refusal {
    /// The HTTP status if the call came alone. A batch gets 200, with the error among its replies.
    pub status: u16,
    pub error: Error,
}

impl Refusal {
    pub fn throttled() -> Self {
        Self { status: 429, error: Error::new(-32016, "over rate limit") }
    }
}

pub(super) async fn screen(call: &Call<'_>, policy: &Policy, upstream: &impl Upstream) -> Option<Refusal> {
    if policy.forbidden.iter().any(|prefix| call.method.starts_with(prefix)) {
        return Some(Refusal { status: 403, error: Error::new(-32601, "rpc method is not whitelisted") });
    }
    if let Some(max_age) = policy.max_state_age
        && state_age(call, upstream).await.is_some_and(|age| age > max_age)
    {
        return Some(Refusal { status: 403, error: Error::new(-32602, "Archive requests require a personal token") });
    }
    if let Some(max_range) = policy.max_log_range
        && log_range(call, upstream).await.is_some_and(|range| range > max_range)
    {
        let message = format!("You can make eth_getLogs requests with up to a {max_range} block range.");
        return Some(Refusal { status: 400, error: Error::new(-32600, message) });
    }
    None
}

/// How many blocks behind the head the state is that a call reads.
async fn state_age(call: &Call<'_>, upstream: &impl Upstream) -> Option<u64> {
    let block = match call.method.as_str() {
        "eth_getBalance" | "eth_getCode" | "eth_getTransactionCount" | "eth_call" | "eth_estimateGas" => {
            &call.params[1]
        }
        "eth_getStorageAt" | "eth_getProof" => &call.params[2],
        _ => return None,
    };
    let block = block_id(block).filter(|block| !block.is_latest() && !block.is_pending())?;
    let number = number_of(block, upstream).await?;
    upstream.block_number(BlockId::latest()).await?.checked_sub(number)
}

/// How many blocks a call reads the logs of.
async fn log_range(call: &Call<'_>, upstream: &impl Upstream) -> Option<u64> {
    let filter = &call.params[0];
    if call.method != "eth_getLogs" || !filter["blockHash"].is_null() {
        return None;
    }
    let from = number_of(block_id(&filter["fromBlock"])?, upstream).await?;
    let to = number_of(block_id(&filter["toBlock"])?, upstream).await?;
    Some(to.checked_sub(from)?.saturating_add(1))
}

/// A block that is left out is the latest. One that cannot be read is the node's to refuse.
fn block_id(json: &Value) -> Option<BlockId> {
    Option::<BlockId>::deserialize(json).ok().map(Option::unwrap_or_default)
}

async fn number_of(block: BlockId, upstream: &impl Upstream) -> Option<u64> {
    match block.as_u64() {
        Some(number) => Some(number),
        None => upstream.block_number(block).await,
    }
}
