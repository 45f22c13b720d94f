//! The settings of the chain and its pool.

use std::time::{Duration, SystemTime};

pub const GWEI: u128 = 1_000_000_000;
pub const ETHER: u128 = GWEI * GWEI;

/// All but `port` and `start_time` can be changed on a running chain, with
/// [`Sandbox::configure`](crate::Sandbox::configure).
#[derive(Clone, Debug)]
pub struct Options {
    /// The first endpoint's port on 127.0.0.1; 0 picks a free one.
    pub port: u16,
    /// The time of the first block; the system's time if there is none.
    pub start_time: Option<SystemTime>,
    pub chain_id: u64,
    pub mining: Mining,
    /// The base fee of the next block. Transactions priced under it wait in the pool, on a legacy chain too.
    pub base_fee: u64,
    pub suggested_tip: u128,
    pub block_gas_limit: u64,
    /// `finalized` is this many blocks behind the head, and `safe` half as many.
    pub finality_depth: u64,
    /// A chain from before EIP-1559: blocks show no base fee, and type 2 transactions are refused.
    pub legacy_only: bool,
    /// Above zero, each signed byte costs this much on top of gas, as on the OP stack. The oracle that quotes
    /// it exists only on a chain that starts with such a fee.
    pub l1_fee_per_byte: u64,
    /// Serves `eth_getTransactionBySenderAndNonce`, as reth does and geth does not.
    pub sender_nonce_lookup: bool,
    pub pool: PoolRules,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            port: 0,
            start_time: None,
            chain_id: 31337,
            mining: Mining::Instant,
            base_fee: GWEI as u64,
            suggested_tip: GWEI,
            block_gas_limit: 60_000_000,
            finality_depth: 8,
            legacy_only: false,
            l1_fee_per_byte: 0,
            sender_nonce_lookup: false,
            pool: PoolRules::default(),
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Mining {
    /// A block as soon as a transaction can be mined, and never an empty one. The sends of a batch share a block.
    Instant,
    Interval(Duration),
    Manual,
}

#[derive(Clone, Debug)]
pub struct PoolRules {
    pub min_tip: u128,
    /// The most that the node lets one transaction offer in fees, in wei.
    pub fee_cap: u128,
    pub sender_limit: SenderLimit,
    /// Answers `nonce too high` in place of queueing, as Arbitrum and older Nethermind do.
    pub refuse_gaps: bool,
}

impl Default for PoolRules {
    fn default() -> Self {
        Self { min_tip: 1, fee_cap: ETHER, sender_limit: SenderLimit::Unlimited, refuse_gaps: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum SenderLimit {
    Unlimited,
    /// 16 a sender. Past that only the account's next nonce is taken, even as a replacement.
    Reth,
    /// One in flight and no gaps, as geth treats an EIP-7702 account.
    Delegated,
}
