//! The ABIs that nobody needs to supply.

use std::sync::{Arc, LazyLock};

use super::Abi;

/// ERC-20's functions.
pub static TOKEN: LazyLock<Arc<Abi>> = LazyLock::new(|| built_in(include_str!("token.json")));

/// The events and errors of Solidity, tokens, OpenZeppelin's contracts, Safe, Zodiac Roles and the guard.
pub static COMMON: LazyLock<Arc<Abi>> = LazyLock::new(|| built_in(include_str!("common.json")));

/// A test shows that both texts parse.
fn built_in(json: &str) -> Arc<Abi> {
    Arc::new(Abi::parse(json).unwrap_or_default())
}
