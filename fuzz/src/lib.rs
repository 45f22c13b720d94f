//! What must hold of each parser, whatever it is given. The main workspace's tests run these checks on the seeds.

pub mod amounts;
pub mod arguments;
pub mod replies;
pub mod sheets;

// By its path, since the crate that holds it would bring in the whole server.
#[path = "../../crates/sendonce/src/payout/mod.rs"]
pub mod payout;
