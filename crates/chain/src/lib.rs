//! What sendonce asks of a chain, the JSON-RPC providers that answer, and the follower that reads their blocks.

mod cached;
pub mod follower;
pub mod keystore;
mod port;
pub mod rpc;
mod settings;
mod witness;

pub use cached::Cached;
pub use follower::Follower;
pub use port::*;
pub use settings::SettingsError;
pub use witness::{Claim, Recheck, Rechecked, Witness};
