//! What sendonce asks of a chain, and the JSON-RPC providers that answer.

pub mod keystore;
mod port;
pub mod rpc;
mod settings;
mod witness;

pub use port::*;
pub use settings::SettingsError;
pub use witness::{Claim, Witness};
