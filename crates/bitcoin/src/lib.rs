//! Bitcoin for sendonce: a descriptor wallet over Bitcoin Core's RPC, with no node wallet and no index.
//!
//! [`BitcoinChain`] turns requests into outputs, and reads heads, blocks and fees once for all of its wallets.
//! [`BitcoinWallet`] carries out a lane's effects: it
//! finds its coins in the UTXO set once, then follows blocks, and reports what spent each of them. What it has learnt
//! goes into the lane's journal as checkpoints. Which coins to spend, at what fee, and what a spend means for a payment
//! are decided by the core.

mod agreement;
mod audit_reader;
mod authorship;
mod block_reader;
mod blocks;
mod broadcast;
mod catch_up;
mod chain;
mod chain_port;
mod coin_list;
mod headers;
mod history;
mod history_scan;
mod keys;
mod market;
mod node;
mod outside;
mod pool;
mod reader;
mod report;
mod request;
mod resync;
mod saved_state;
mod settings;
mod sign;
mod state;
#[cfg(test)]
mod tests;
mod transaction;
mod wallet;

pub use chain::BitcoinChain;
pub use keys::{DescriptorError, generate_descriptor};
pub use node::Node;
pub use settings::BitcoinSettings;
pub use wallet::BitcoinWallet;
