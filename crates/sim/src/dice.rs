//! The faults, and the one source of chance that decides them.

use sendonce_core::Millis;

macro_rules! faults {
    ($($name:ident,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Fault { $($name,)* }

        impl Fault {
            pub const ALL: &[Self] = &[$(Self::$name),*];
        }
    };
}

faults! {
    // The process and its journal.
    Crash, CrashAfterCommit, CommitFails, CommitFailsFalsely, Rollback, JournalDeleted, Takeover, ClockJump,
    // The network and the signer.
    Delay, LostRequest, LostReply, LateDuplicate, Outage, SignerDown, SignerStalls, SignatureDiffers,
    // Pools.
    PoolLimit, GapsRefused, PoolHidden, Eviction, SwallowedSend, FalseError, RefusedForGood, Pinning,
    // Blocks.
    FeeSpike, Congestion, Halt, BalanceDrained, Revert, EffectMissing, Reorg, ShorterChain, DepositDoubleSpent,
    // Providers.
    ProviderSilent, ProviderStuck, Fork, HashMissing, MarketMissing, NullReceipts, OrphanedReceipts, SpendersHidden,
    SlowProviders, TopicFails, TopicHangs, SearchCutShort, ConditionsChange, ProviderAway,
    // One provider that is wrong, beside honest ones.
    HeadOverstated, FinalTooEarly, OwnChain, NonceOverstated, PendingOverstated, ReceiptsWithheld, ReceiptsStale,
    // Someone else with the wallet's key.
    OutsideUnrelated, OutsideSpeedUp, OutsideCancel,
    // A relay.
    RelayRefuses, RelayGivesUp, RelaySlow,
    // The work itself.
    Revocation, Expiry, ConditionFlips, RequirementLost, SimulationReverts, GasGrows, KeyRepeated, Meddling,
}

#[derive(Clone, Debug)]
pub struct Dice {
    pub now: Millis,
    /// How often each fault has struck.
    pub struck: [u32; Fault::ALL.len()],
    /// What has happened so far, if it is being kept.
    pub trace: Option<Vec<String>>,
    rng: fastrand::Rng,
    enabled: [bool; Fault::ALL.len()],
    until: [Millis; Fault::ALL.len()],
}

impl Dice {
    /// Each run has its own few kinds of fault, since with all at once nothing gets far enough to be interesting.
    pub fn new(seed: u64, now: Millis) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let one_in = rng.u32(2..8);
        let enabled = std::array::from_fn(|_| rng.u32(..one_in) == 0);
        Self { now, struck: [0; _], trace: None, rng, enabled, until: [0; _] }
    }

    pub fn enable(&mut self, fault: Fault) {
        self.enabled[fault as usize] = true;
    }

    pub fn stop_faults(&mut self) {
        (self.enabled, self.until) = ([false; _], [0; _]);
    }

    pub fn below(&mut self, bound: u64) -> u64 {
        self.rng.u64(..bound)
    }

    pub fn one_in(&mut self, count: u64) -> bool {
        self.below(count) == 0
    }

    pub fn pick<T>(&mut self, options: impl IntoIterator<Item = T>) -> Option<T> {
        let mut options: Vec<T> = options.into_iter().collect();
        (!options.is_empty()).then(|| options.swap_remove(self.below(options.len() as u64) as usize))
    }

    /// Whether the fault is to happen now, if it can. [`Self::count`] it if it does.
    pub fn tempts(&mut self, fault: Fault, one_in: u64) -> bool {
        self.enabled[fault as usize] && self.one_in(one_in)
    }

    pub fn count(&mut self, fault: Fault) {
        self.struck[fault as usize] += 1;
        self.say(|| format!("FAULT {fault:?}"));
    }

    pub fn strikes(&mut self, fault: Fault, one_in: u64) -> bool {
        let strikes = self.tempts(fault, one_in);
        if strikes {
            self.count(fault);
        }
        strikes
    }

    /// Begins a fault that lasts.
    pub fn prolong(&mut self, fault: Fault, duration: Millis) {
        self.until[fault as usize] = self.now + duration;
        self.say(|| format!("  for {duration} ms"));
    }

    pub fn holds(&self, fault: Fault) -> bool {
        self.now < self.until[fault as usize]
    }

    /// How long a fault that lasts has left.
    pub fn time_left(&self, fault: Fault) -> Millis {
        self.until[fault as usize].saturating_sub(self.now)
    }

    pub fn any_struck(&self, faults: &[Fault]) -> bool {
        faults.iter().any(|fault| self.struck[*fault as usize] > 0)
    }

    pub fn say(&mut self, line: impl FnOnce() -> String) {
        if let Some(trace) = &mut self.trace {
            trace.push(format!("{:>8} {}", self.now, line()));
        }
    }
}
