//! Providers and the follower against scripted nodes, and keystores against files.
#![allow(clippy::unwrap_used, clippy::panic, reason = "test helpers fail by panicking")]

mod batches;
mod follower;
mod gateway;
mod keystore;
mod node;
mod provider;
mod providers;
mod rates;
mod replies;
mod traffic;
mod turns;
