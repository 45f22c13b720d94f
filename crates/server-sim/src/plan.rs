//! What a seed decides before its run starts: the set-up, the work, and when each fault strikes.

use std::time::Duration;

use sendonce_sandbox::{Address, B256};

use crate::dice::Dice;
use crate::fault::Fault;

/// Work comes in, and faults begin, within this many milliseconds.
const BUSY_MILLIS: u64 = 24_000;

#[derive(Debug)]
pub struct Plan {
    pub wallets: usize,
    pub providers: usize,
    /// Two instances share the journal under leases, as on PostgreSQL. One has it to itself, as on SQLite.
    pub instances: usize,
    pub block_time: Duration,
    pub confirmations: u64,
    pub finality_depth: u64,
    /// Every provider is throttled from start to end, and nothing else goes wrong.
    pub only_throttled: bool,
    pub works: Vec<Work>,
    pub strikes: Vec<Strike>,
}

/// One payment that is owed. No other has its payee, so the payee's balance says how often it was paid.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub number: usize,
    pub wallet: usize,
    pub in_token: bool,
    pub starts: Duration,
    /// How long after the start its client cancels it.
    pub cancels_after: Option<Duration>,
    pub expires_after: Option<Duration>,
    /// How many failures its client answers with a `retry`, before it gives up.
    pub retries: usize,
}

#[derive(Clone, Copy, Debug)]
pub struct Strike {
    pub fault: Fault,
    /// For a fault of a provider.
    pub provider: usize,
    pub starts: Duration,
    pub lasts: Duration,
}

pub fn wallet_key(wallet: usize) -> B256 {
    B256::repeat_byte(1 + wallet as u8)
}

pub fn wallet_name(wallet: usize) -> String {
    format!("wallet-{wallet}")
}

impl Work {
    fn draw(number: usize, wallets: usize, bursts: &[Duration], dice: &Dice) -> Self {
        Self {
            number,
            wallet: dice.index(wallets),
            in_token: dice.percent(20),
            starts: bursts[dice.index(bursts.len())] + dice.millis(0..=100),
            cancels_after: dice.percent(30).then(|| soon(dice)),
            expires_after: dice.percent(10).then(|| dice.millis(1_000..=15_000)),
            retries: dice.one_of([0, 1, 1, 2]),
        }
    }

    pub fn payee(&self) -> Address {
        Address::repeat_byte(0xa0 + self.number as u8)
    }
}

impl Plan {
    pub fn draw(dice: &Dice) -> Self {
        let wallets = dice.one_of([1, 2, 2, 3]);
        let providers = dice.one_of([1, 2, 2, 2, 3]);
        let bursts = [(); 4].map(|()| dice.millis(0..=BUSY_MILLIS));
        let works: Vec<Work> =
            (0..dice.one_of([3, 4, 6, 8])).map(|number| Work::draw(number, wallets, &bursts, dice)).collect();
        let only_throttled = dice.percent(6);
        let faults = if only_throttled { Vec::new() } else { draw_faults(providers, dice) };
        let mut strikes = Vec::new();
        for (fault, provider) in faults {
            for _ in 0..dice.one_of([1, 1, 2, 3]) {
                let provider = provider.unwrap_or_else(|| dice.index(providers));
                let (starts, lasts) = timing(fault, &works, &strikes, dice);
                strikes.push(Strike { fault, provider, starts, lasts });
            }
        }
        let is_shared = strikes.iter().any(|strike| strike.fault == Fault::Takeover);
        let confirmations = dice.number(1..=3);
        Self {
            wallets,
            providers,
            instances: if is_shared { 2 } else { 1 },
            block_time: Duration::from_secs(dice.one_of([2, 3, 4])),
            confirmations,
            finality_depth: confirmations + dice.number(1..=3),
            only_throttled,
            works,
            strikes,
        }
    }

    /// No faults, and one plain payment from each wallet.
    pub fn calm(instances: usize, wallets: usize) -> Self {
        let work = |wallet| Work { number: wallet, wallet, ..Work::default() };
        Self {
            wallets,
            providers: 1,
            instances,
            block_time: Duration::from_secs(2),
            confirmations: 2,
            finality_depth: 3,
            only_throttled: false,
            works: (0..wallets).map(work).collect(),
            strikes: Vec::new(),
        }
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.strikes.iter().any(|strike| strike.fault == fault)
    }
}

/// A run has only a few kinds of fault, so that none of them drowns the others. A way of being wrong comes with the
/// provider that has it.
fn draw_faults(providers: usize, dice: &Dice) -> Vec<(Fault, Option<usize>)> {
    let share = dice.one_of([10, 20, 30]);
    let mut faults: Vec<_> =
        Fault::GENERAL.into_iter().filter(|_| dice.percent(share)).map(|fault| (fault, None)).collect();
    let rolls_back = dice.percent(25);
    if rolls_back {
        faults.push((Fault::Rollback, None));
    }
    let mut order: Vec<usize> = (0..providers).collect();
    dice.shuffle(&mut order);
    let mut lies = Fault::LIES;
    dice.shuffle(&mut lies);
    for (nth, (provider, lie)) in order.into_iter().zip(lies).enumerate() {
        // With no honest provider, or a majority that tells the same lie, nothing could tell it from the truth.
        if nth > 0 && dice.percent(if rolls_back { 10 } else { 40 }) {
            faults.push((lie, Some(provider)));
        } else if rolls_back && dice.percent(60) {
            faults.push((dice.one_of([Fault::Lag, Fault::HiddenPool]), Some(provider)));
        } else if dice.percent(50) {
            faults.push((dice.one_of(Fault::OMISSIONS), Some(provider)));
        }
    }
    faults
}

/// When a strike starts, and how long it lasts. A rollback lasts from the copy to the restore.
fn timing(fault: Fault, works: &[Work], earlier: &[Strike], dice: &Dice) -> (Duration, Duration) {
    match earlier.iter().find(|strike| strike.fault == Fault::Rollback) {
        _ if fault == Fault::Rollback => {
            (moment(works, earlier, dice), dice.millis(0..=dice.one_of([500, 5_000, 15_000])))
        }
        // A rollback is hardest to notice while providers show too little.
        Some(rollback) if Fault::OMISSIONS.contains(&fault) && dice.percent(70) => {
            (rollback.starts, rollback.lasts + duration(dice))
        }
        _ => (moment(works, earlier, dice), duration(dice)),
    }
}

/// Most harm is done while a payment is on its way, or while another fault is at work.
fn moment(works: &[Work], earlier: &[Strike], dice: &Dice) -> Duration {
    match dice.number(1..=10) {
        1..=3 if !earlier.is_empty() => earlier[dice.index(earlier.len())].starts + dice.millis(0..=2_000),
        1..=6 => works[dice.index(works.len())].starts + soon(dice),
        7..=8 => works[dice.index(works.len())].starts.saturating_sub(dice.millis(0..=2_000)),
        _ => dice.millis(0..=BUSY_MILLIS),
    }
}

/// Within the steps of sending, within a block, or within a confirmation.
fn soon(dice: &Dice) -> Duration {
    dice.millis(0..=dice.one_of([300, 3_000, 10_000]))
}

/// A few faults outlast the server's longest deadline, which is for evidence.
fn duration(dice: &Dice) -> Duration {
    if dice.percent(1) { dice.millis(130_000..=160_000) } else { dice.millis(1_000..=25_000) }
}
