//! What sendonce asks of a chain, and the JSON-RPC providers that answer.

pub mod keystore;
mod port;
pub mod rpc;

pub use port::*;
