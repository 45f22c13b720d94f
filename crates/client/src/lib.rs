//! The wire types of sendonce and a client that recovers safely. It talks to KeeperHub too.
//!
//! 1. Name the work with an idempotency key, and store that key before the first request.
//! 2. [`Client::simulate`] the request, and go on only if it passes.
//! 3. [`Client::send`] it. Through refused, reset and silent connections, 5xx, 429 and `idempotency_in_progress` the
//!    client repeats the same bytes under the same key. It never makes a key.
//! 4. [`Client::wait`] for the execution, and [`classify`] it. [`Outcome::Unconfirmed`] is not a failure: keep the
//!    execution's id and look again later.
//!
//! A caller that must decide about every repeat itself uses [`Client::without_retries`], and learns from
//! [`WriteError`] whether the work may have been accepted.

mod batches;
mod classify;
mod client;
mod error;
mod host;
mod routes;
pub mod spreadsheet;
mod text;
mod transport;
mod wait;
pub mod wire;
mod write;

pub use classify::{Outcome, Proof, classify, classify_reply, is_settled};
pub use client::{Client, Prefer};
pub use error::{Error, WriteError};
pub use routes::Pages;
pub use text::{harmless, harmless_json, is_harmful};
pub use write::{WriteReply, WriteRequest};
