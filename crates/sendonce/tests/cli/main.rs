//! Runs the binary against a scripted server.
#![cfg(test)]

mod administration;
mod decisions;
mod fuzz_seeds;
mod key_store;
mod output;
mod pay;
mod script;
mod waiting;
mod writing;
