//! What sendonce asks of a chain, the JSON-RPC providers that answer, and the follower that reads their blocks.

mod audit_reader;
mod cached;
pub mod follower;
pub mod keystore;
mod port;
pub mod rpc;
mod settings;

pub use audit_reader::{AuditReader, Claim, Recheck, Rechecked};
pub use cached::Cached;
pub use follower::Follower;
pub use port::*;
pub use settings::SettingsError;
