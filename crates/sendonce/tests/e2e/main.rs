//! The real binary against real nodes. Every payment is judged by the chain's balances.
//!
//! `SENDONCE_TEST_DATABASE=postgres` runs the same tests on PostgreSQL, and `SENDONCE_TEST_BINARY=PATH` on another
//! build of the server.

// A helper that cannot do its job fails the test that called it.
#![allow(clippy::expect_used, clippy::panic, clippy::unwrap_used)]

mod adoption;
mod audit;
mod batches;
mod bitcoin;
mod checking;
mod clients;
mod cluster;
mod conditions;
mod console;
mod contracts;
mod crashes;
mod deployments;
mod faults;
mod fee_limits;
mod finality;
mod fixtures;
mod formats;
mod guides;
mod hosted;
mod hosted_services;
mod idempotency;
mod incidents;
mod libraries;
mod limits;
mod mcp;
mod metrics;
mod openapi;
mod operations;
mod outside_use;
mod packages;
mod payments;
mod payouts;
mod permissions;
mod reconfiguring;
mod reloading;
mod rig;
mod rollbacks;
mod token_batches;
mod tokens;
mod waiting;
mod wallet_changes;
mod webhooks;
mod weighing;
