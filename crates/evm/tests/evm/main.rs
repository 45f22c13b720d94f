//! The EVM adapter against real nodes.

#![cfg(test)]

mod requests;
