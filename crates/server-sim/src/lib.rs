//! Runs the shipped server against the sandbox chain, on one thread and on simulated time.
//!
//! A seed draws a [`plan`]: wallets, providers, work and faults. [`play`] then runs the real [`server`] on each
//! [`machine`], with its providers behind the [`network`] and its SQLite journal on the [`disk`]. A [`client`] for each
//! piece of work and an [`operator`] use the HTTP API, while [`strike`] carries out the faults. The [`judge`] compares
//! what they are told with the balances on the true [`chain`], and excuses only what the [`record`] shows that
//! no server could see. In a [`Scenario`], a test takes the place of the plan, the clients and the judge.

#![allow(rustdoc::private_intra_doc_links, reason = "this page is for those who change the simulator")]

mod api;
mod approvals;
mod chain;
mod client;
mod dice;
mod disk;
mod fault;
mod judge;
mod limits;
mod link;
mod machine;
mod network;
mod operator;
mod plan;
mod play;
mod record;
mod run;
mod scenario;
mod server;
mod strike;
mod summary;
mod violation;
mod world;

pub use api::Failure;
pub use fault::Fault;
pub use run::Simulator;
pub use scenario::Scenario;
pub use summary::{Run, Summary};
pub use violation::{Excuse, Kind, Violation};
pub use world::START;
