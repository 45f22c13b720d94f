//! An in-process EVM chain on revm, behind real JSON-RPC on loopback (HTTP and WebSocket, one port).
//!
//! [`Sandbox::start`] gives a handle that steers the chain: balances, mining, fees, evictions and reorgs. The pool is
//! as strict as geth's and reth's and refuses in their words ([`PoolRules`]). Each [`Endpoint`] is one provider of
//! that chain, with [`Faults`] of its own, behind a [`Gateway`] that can limit it as a hosted provider would.
//!
//! The chain runs on a thread of its own, so the handle works from blocking and async code alike. Dropping it stops
//! the chain. [`Sandbox::in_process`] uses no thread and no socket: callers go through [`Endpoint::answer`], and all
//! time is tokio's, so under a paused clock the same calls give the same replies.
//!
//! Where it differs from a real node: the base fee moves only when told to, headers carry no real trie roots,
//! blocks of one second share a timestamp (as on Arbitrum), and `pending` state is the latest state, except for nonces.

mod call;
mod chain;
mod clock;
mod contracts;
mod endpoint;
mod error;
mod evm;
mod faults;
mod gateway;
mod handle;
mod options;
mod outside;
mod pool;
mod render;
mod reply;
mod rpc;
mod server;
mod state;
mod tx;

pub use alloy_eips::BlockId;
pub use alloy_primitives::{Address, B256, Bytes, U256};
pub use chain::{Orphans, Receipt};
pub use contracts::{L1_ORACLE, TOKEN, TOKEN_DECIMALS};
pub use endpoint::Endpoint;
pub use error::Error;
pub use faults::{Faults, When};
pub use gateway::{
    BatchLimit, Gateway, OPTIONAL_METHODS, OverLimit, Policy, Profile, RateLimit, Refill, Upstream, Usage,
};
pub use handle::Sandbox;
pub use options::{ETHER, GWEI, Mining, Options, PoolRules, SenderLimit};
pub use outside::OutsideTx;
pub use reply::Reply;
pub use rpc::Showing;
pub use tx::address_of;
