//! Each part of the kit against the real program that it wraps, and the shipped guard on anvil.

#![allow(clippy::unwrap_used)]

mod guard;
mod hosted;
mod nodes;
mod postgres;
mod proxies;
mod regtest;
mod server;
