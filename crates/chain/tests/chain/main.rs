//! Providers against scripted nodes, and keystores against files.
#![allow(clippy::unwrap_used, clippy::panic, reason = "test helpers fail by panicking")]

mod keystore;
mod node;
mod provider;
mod providers;
mod replies;
