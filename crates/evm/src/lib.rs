//! Builds, signs, broadcasts and observes EVM transactions for sendonce.

pub mod network;
pub mod node;
pub mod settings;
pub mod signer;

pub use network::Network;
pub use settings::{EvmSettings, SettingsError};
