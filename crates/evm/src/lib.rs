//! Builds, signs, broadcasts and observes EVM transactions for sendonce.

pub mod signer;
