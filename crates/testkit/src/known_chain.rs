//! The sandbox in the guise of a well-known chain, so that a server runs on that chain's defaults.

use std::time::{Duration, SystemTime};

use sendonce_sandbox::{Mining, Options, Sandbox};

#[derive(Clone, Copy, Debug)]
pub struct KnownChain {
    pub name: &'static str,
    pub chain_id: u64,
    pub block_time: Duration,
    /// The server's default.
    pub confirmations: u64,
    /// How long a block takes to become final.
    pub finality: Duration,
    pub l1_fee_per_byte: u64,
}

impl KnownChain {
    pub const BASE: Self = Self {
        name: "Base",
        chain_id: 8_453,
        block_time: Duration::from_secs(2),
        confirmations: 3,
        finality: Duration::from_mins(20),
        l1_fee_per_byte: 1_000_000,
    };
    pub const BASE_SEPOLIA: Self = Self { name: "Base Sepolia", chain_id: 84_532, ..Self::BASE };
    pub const ARBITRUM: Self = Self {
        name: "Arbitrum",
        chain_id: 42_161,
        block_time: Duration::from_millis(250),
        confirmations: 8,
        finality: Duration::from_mins(18),
        l1_fee_per_byte: 0,
    };
    pub const ETHEREUM: Self = Self {
        name: "Ethereum",
        chain_id: 1,
        block_time: Duration::from_secs(12),
        confirmations: 3,
        finality: Duration::from_mins(13),
        l1_fee_per_byte: 0,
    };

    /// Starts it with a past, which reaches behind its final block.
    pub fn start(&self) -> Sandbox {
        self.start_with_past(self.finality_depth() + 100, |_, _| {})
    }

    /// Starts it with this many blocks, mined at its pace until now. `before_block` can put transactions into them.
    pub fn start_with_past(&self, blocks: u64, mut before_block: impl FnMut(&Sandbox, u64)) -> Sandbox {
        let age_at =
            |height: u64| Duration::from_secs((self.block_time * height.try_into().expect("a height")).as_secs());
        let mut options = Options {
            chain_id: self.chain_id,
            start_time: Some(SystemTime::now() - age_at(blocks)),
            mining: Mining::Manual,
            finality_depth: self.finality_depth(),
            l1_fee_per_byte: self.l1_fee_per_byte,
            ..Options::default()
        };
        // Arbitrum takes no tip.
        options.pool.min_tip = 0;
        let chain = Sandbox::start(options).expect("the sandbox starts");
        for height in 1..=blocks {
            before_block(&chain, height);
            chain.advance_time(age_at(height) - age_at(height - 1));
            chain.mine(1);
        }
        chain.set_mining(Mining::Interval(self.block_time));
        chain
    }

    fn finality_depth(&self) -> u64 {
        (self.finality.as_millis() / self.block_time.as_millis()).try_into().expect("a number of blocks")
    }
}
