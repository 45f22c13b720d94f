//! JSON-RPC to nodes that may be slow, dead, throttled, on another chain or talking nonsense.
//!
//! A [`Provider`] is one node, [`Providers`] is a chain's list of them, and a [`Coalescer`] lets many callers share
//! round trips to that list. Every call ends, in bounded time and memory, in one of three ways: a result (`null` is
//! one), the node's own error ([`RpcError::Node`]), or no answer (any other [`RpcError`]). No answer says nothing about
//! whether the node acted on the call.

mod call;
mod coalescer;
mod endpoint;
mod error;
mod heads;
mod health;
pub mod http;
mod provider;
mod providers;
mod socket;
mod transport;
pub mod wire;

pub use call::{Call, Priority, Reply, SharedReply, decode};
pub use coalescer::Coalescer;
pub use endpoint::Endpoint;
pub use error::{InvalidUrl, NodeError, RpcError};
pub use health::{Health, ProviderStatus};
pub use provider::{Identity, Limits, Provider, ProviderOptions};
pub use providers::Providers;
pub use transport::{Transport, TransportReply};
