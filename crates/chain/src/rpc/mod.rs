//! JSON-RPC to nodes that may be slow, dead, throttled, on another chain or talking nonsense.
//!
//! A [`Provider`] is one node, [`Providers`] is a chain's list of them, and a [`Coalescer`] lets many callers share
//! round trips to that list. Every call ends, in bounded time and memory, in one of three ways: a result (`null` is
//! one), the node's own error ([`RpcError::Node`]), or no answer (any other [`RpcError`]). No answer says nothing about
//! whether the node acted on the call.
//!
//! # The scheduler
//!
//! Every call to a provider waits in that provider's one queue, and needs no setting:
//!
//! - **Turns.** [`Priority::Work`] goes first, but waiting requests get about a fifth of the calls and history a
//!   tenth. Callers of one priority take turns, so a small call does not wait out a long batch.
//! - **Rate.** Calls start ten at a time, and reach full speed on an open node in a few round trips. A refusal for
//!   rate pauses the provider for a second, or for its `Retry-After`, and the count that was served becomes the limit.
//!   Probes, at most a minute apart, find a higher one. A refusal that does not repeat is forgotten.
//! - **Repeats.** Only calls that were throttled, or whose batch was refused, are sent again. A throttled call waits
//!   until the provider has served nothing for 30 s. An [optional](Call::optional) one gives up after three tries.
//! - **Batches.** They shrink when they are refused in any way, and are sized by the time that their method takes.
//!   Concurrent callers share a request only if all of their calls have the same method.
//! - **Health.** Throttling is not a fault. Nor is a method that is forbidden or hangs while others are answered.
//!   After any other failure, calls wait until the provider has passed its [`Identity`] check again.
//!
//! The module reads only tokio's clock and uses no randomness, so it runs the same way each time on a paused clock
//! with an in-memory [`Transport`].

mod call;
mod coalescer;
mod dispatch;
mod endpoint;
mod error;
mod heads;
mod health;
pub mod http;
mod identity;
mod provider;
mod providers;
mod scheduler;
mod socket;
mod transport;
pub mod wire;

pub use call::{Call, Priority, Reply, SharedReply, decode};
pub use coalescer::Coalescer;
pub use endpoint::Endpoint;
pub use error::{InvalidUrl, NodeError, RpcError};
pub use health::{Health, ProviderStatus};
pub use identity::Identity;
pub use provider::{Limits, Provider, ProviderOptions};
pub(crate) use providers::MAX_LAG_BLOCKS;
pub use providers::{HeightProbe, Providers};
pub use transport::{Transport, TransportReply};
