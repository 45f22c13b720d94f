//! An in-process EVM chain on revm, behind real JSON-RPC on loopback (HTTP and WebSocket, one port).
//!
//! [`Sandbox::start`] gives a handle that steers the chain: balances, mining, fees, evictions and reorgs. The pool is
//! as strict as geth's and reth's and refuses in their words ([`PoolRules`]). Each [`Endpoint`] is one provider of
//! that chain, with [`Faults`] and call counts of its own.
//!
//! The chain runs on a thread of its own, so the handle works from blocking and async code alike. Dropping it stops
//! the chain.
//!
//! Where it differs from a real node: the base fee moves only when told to, headers carry no real trie roots,
//! blocks may share a timestamp, and `pending` state is the latest state, except for nonces.

mod call;
mod chain;
mod contracts;
mod endpoint;
mod error;
mod evm;
mod faults;
mod handle;
mod options;
mod pool;
mod render;
mod rpc;
mod server;
mod state;
mod tx;

pub use alloy_primitives::{Address, B256, Bytes, U256};
pub use chain::{Orphans, Receipt};
pub use contracts::{L1_ORACLE, TOKEN, TOKEN_DECIMALS};
pub use endpoint::Endpoint;
pub use error::Error;
pub use faults::{BatchLimit, Faults, When};
pub use handle::Sandbox;
pub use options::{ETHER, GWEI, Mining, Options, PoolRules, SenderLimit};
pub use tx::{OutsideTx, address_of};
