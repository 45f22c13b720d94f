//! Builds, signs, broadcasts and observes EVM transactions for sendonce.

pub mod abi;
mod account;
pub mod network;
pub mod node;
mod request;
pub mod settings;
pub mod signer;

pub use account::{EvmWallet, Relay};
pub use network::Network;
pub use request::{EvmChain, revert_reason, verify};
pub use settings::EvmSettings;
pub mod token_batch;
pub mod tokens;
