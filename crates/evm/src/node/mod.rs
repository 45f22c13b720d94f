//! What is asked of a node, and how its replies and errors are read.

mod failure;
mod market;
mod refusal;
mod replies;

use std::ops::Deref;

pub use failure::CallFailure;
pub use market::MARKET_CALLS;
pub use refusal::{lacks_method, send_answer};
pub use replies::{Authorization, Block, Head, Log, Receipt, Transaction};
use sendonce_chain::rpc::{RpcError, decode};
use serde::Deserialize;
use serde_json::value::RawValue;

/// The gas of a plain transfer, and the least that any transaction uses.
pub const TRANSFER_GAS: u64 = 21_000;

/// Reads one reply of a batch.
pub fn decode_at<'a, T: Deserialize<'a>>(
    replies: &'a [Result<impl Deref<Target = RawValue>, RpcError>],
    index: usize,
) -> Result<T, RpcError> {
    replies.get(index).map_or_else(|| Err(RpcError::Garbage("the call got no reply".into())), decode)
}
