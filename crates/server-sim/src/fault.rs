//! The kinds of fault. [`crate::strike`] carries them out.

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, clap::ValueEnum)]
pub enum Fault {
    Kill,
    Restart,
    /// An instance is cut off from the journal for longer than its lease, and another takes its lanes.
    Takeover,
    /// Reads and commits fail, some of them after they were made.
    JournalErrors,
    OperatorPause,
    /// The wall clock is more than a day ahead or behind, for a while.
    ClockJump,
    /// The journal is replaced by an older copy or an empty one, with or without a restart.
    Rollback,

    /// Limits on the rate of calls and the size of batches.
    Throttling,
    Outage,
    SlowReplies,
    LostReplies,
    /// Sends are refused, swallowed, or taken with an error.
    FalseSendReplies,

    Reorg,
    Eviction,
    FeeSpike,
    /// Blocks take nothing from the pool.
    Congestion,
    /// Someone who kept old signed bytes offers them again.
    Rebroadcast,
    /// Someone else signs with a wallet's key.
    OutsideTransaction,
    PayeeReverts,

    Lag,
    HiddenPool,
    MissingReceipts,
    OrphanedReceipts,

    FalseHead,
    FalseFinality,
    Fork,
    FalseNonce,
    FalseFees,

    /// A provider leaves the configuration, and the server is restarted.
    ProviderRemoved,
}

impl Fault {
    /// Faults of the server, the network and the chain. They can strike any provider.
    pub const GENERAL: [Self; 17] = [
        Self::Kill,
        Self::Restart,
        Self::Takeover,
        Self::JournalErrors,
        Self::OperatorPause,
        Self::Throttling,
        Self::Outage,
        Self::SlowReplies,
        Self::LostReplies,
        Self::FalseSendReplies,
        Self::Reorg,
        Self::Eviction,
        Self::FeeSpike,
        Self::Congestion,
        Self::Rebroadcast,
        Self::OutsideTransaction,
        Self::PayeeReverts,
    ];
    /// Ways for a provider to be wrong by showing too little, or what is no longer so.
    pub const OMISSIONS: [Self; 4] = [Self::Lag, Self::HiddenPool, Self::MissingReceipts, Self::OrphanedReceipts];
    /// Ways for a provider to be wrong that only another provider can expose.
    pub const LIES: [Self; 5] = [Self::FalseHead, Self::FalseFinality, Self::Fork, Self::FalseNonce, Self::FalseFees];

    pub fn all() -> impl Iterator<Item = Self> {
        Self::GENERAL
            .into_iter()
            .chain([Self::Rollback, Self::ProviderRemoved, Self::ClockJump])
            .chain(Self::OMISSIONS)
            .chain(Self::LIES)
    }

    pub fn misstates_the_chain(self) -> bool {
        matches!(self, Self::FalseHead | Self::FalseFinality | Self::Fork)
    }

    /// Whether it can make a provider silent or behind.
    pub fn keeps_away(self) -> bool {
        matches!(self, Self::Outage | Self::SlowReplies | Self::LostReplies | Self::Lag)
    }

    /// Whether it can keep a provider from showing what spent a nonce. Throttling cannot: it only slows things down.
    pub fn hides_evidence(self) -> bool {
        matches!(self, Self::Outage | Self::SlowReplies | Self::LostReplies)
            || Self::OMISSIONS.contains(&self)
            || Self::LIES.contains(&self)
    }
}
