//! Real nodes, databases and server processes for async tests, with the means to make them fail.
//!
//! Everything listens on loopback and is stopped when its value is dropped. Of the product's crates it uses only the
//! sandbox's gateway, so what it reads from a chain is an independent judge of what the product reports.

// A helper that cannot do its job fails the test that called it.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod api;
pub mod contracts;
mod forwarder;
mod hosted;
mod http;
mod known_chain;
mod lossy;
mod node;
mod pgbouncer;
mod port;
mod postgres;
mod process;
mod proxy;
mod regtest;
mod rpc;
mod server;
pub mod signers;
pub mod tools;
mod wait;
mod wall_clock;
mod workbook;

pub use alloy_primitives::{Address, B256, Bytes, U256};
pub use api::{Api, Reply};
pub use contracts::{Artifact, Contract, Safe};
pub use forwarder::Forwarder;
pub use hosted::Hosted;
pub use known_chain::KnownChain;
pub use lossy::LossyHttp;
pub use node::{Anvil, CHAIN_ID, Hardhat, Node, Wallet, ether, recipient};
pub use pgbouncer::PgBouncer;
pub use port::Port;
pub use postgres::{Backup, Postgres};
pub use process::Output;
pub use proxy::{Action, Answer, Call, Fault, Proxy};
pub use regtest::{BitcoinWallet, Regtest, Utxo, bitcoin_recipient};
pub use reqwest::Method;
pub use rpc::Rpc;
pub use server::{ADMIN_KEY, Server, ServerBuilder, Snapshot};
pub use wait::{PATIENCE, eventually};
pub use wall_clock::WallClock;
pub use workbook::{workbook, zipped};
