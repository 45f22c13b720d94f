//! What a seed decides before its run starts: the set-up, the work, and when each fault strikes.

use std::time::Duration;

use sendonce_sandbox::{Address, B256};

use crate::dice::Dice;
use crate::fault::Fault;
use crate::limits::Limits;

/// Work comes in, and faults begin, within this many milliseconds.
const BUSY_MILLIS: u64 = 24_000;
/// Every payment and its retries become final in this time, unless something holds them up.
const TIME_TO_SETTLE: Duration = Duration::from_secs(120);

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
    /// One provider of several is wrong in one way, and no operator helps.
    pub is_unattended: bool,
    /// Most payments are of the token, which is sent in batches.
    pub has_batches: bool,
    /// Those of the key that some of the works use.
    pub limits: Option<Limits>,
    pub works: Vec<Work>,
    pub strikes: Vec<Strike>,
}

/// One payment that is owed, under a key of its own.
#[derive(Clone, Copy, Debug, Default)]
pub struct Work {
    pub number: usize,
    pub wallet: usize,
    pub in_token: bool,
    pub is_capped: bool,
    pub needs_approval: bool,
    /// Works that share a payee are equal in all but their keys.
    pub payee_number: usize,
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
            in_token: false,
            is_capped: false,
            needs_approval: false,
            payee_number: number,
            starts: bursts[dice.index(bursts.len())] + dice.millis(0..=100),
            cancels_after: dice.percent(30).then(|| soon(dice)),
            expires_after: dice.percent(10).then(|| dice.millis(1_000..=15_000)),
            retries: dice.one_of([0, 1, 1, 2]),
        }
    }

    pub fn payee(&self) -> Address {
        Address::repeat_byte(0xa0 + self.payee_number as u8)
    }

    pub fn key(&self) -> String {
        format!("invoice-{}", self.number)
    }
}

impl Plan {
    pub fn draw(dice: &Dice) -> Self {
        let wallets = dice.one_of([1, 2, 2, 3]);
        let is_unattended = dice.percent(10);
        let providers = if is_unattended { dice.one_of([2, 3]) } else { dice.one_of([1, 2, 2, 2, 3]) };
        let bursts = [(); 4].map(|()| dice.millis(0..=BUSY_MILLIS));
        let has_batches = dice.percent(25);
        let mut works = match has_batches {
            true => draw_works(1, &bursts[..2], 90, dice),
            false => draw_works(wallets, &bursts, 20, dice),
        };
        let only_throttled = !is_unattended && dice.percent(6);
        let limits =
            (!is_unattended && !only_throttled && !has_batches && dice.percent(16)).then(|| Limits::draw(dice));
        for work in works.iter_mut().filter(|_| limits.is_some()) {
            work.is_capped = dice.percent(80);
        }
        if limits.is_none() && !is_unattended && !only_throttled && dice.percent(20) {
            works.iter_mut().for_each(|work| work.needs_approval = dice.percent(60));
        }
        let strikes = match () {
            () if limits.is_some() => schedule(faults_for_limits(dice), providers, &works, dice),
            () if is_unattended => one_wrong_provider(providers, &works, dice),
            () if only_throttled => Vec::new(),
            () => schedule(draw_faults(providers, dice), providers, &works, dice),
        };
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
            is_unattended,
            has_batches,
            limits,
            works,
            strikes,
        }
    }

    /// No faults, and one plain payment from each wallet.
    pub fn calm(instances: usize, wallets: usize) -> Self {
        let work = |wallet| Work { number: wallet, wallet, payee_number: wallet, ..Work::default() };
        Self {
            wallets,
            providers: 1,
            instances,
            block_time: Duration::from_secs(2),
            confirmations: 2,
            finality_depth: 3,
            only_throttled: false,
            is_unattended: false,
            has_batches: false,
            limits: None,
            works: (0..wallets).map(work).collect(),
            strikes: Vec::new(),
        }
    }

    pub fn has(&self, fault: Fault) -> bool {
        self.strikes.iter().any(|strike| strike.fault == fault)
    }
}

fn draw_works(wallets: usize, bursts: &[Duration], percent_in_token: u64, dice: &Dice) -> Vec<Work> {
    let share_of_equals = dice.one_of([0, 0, 40]);
    let mut works: Vec<Work> = Vec::new();
    for number in 0..dice.one_of([3, 4, 6, 8]) {
        let mut work = Work { in_token: dice.percent(percent_in_token), ..Work::draw(number, wallets, bursts, dice) };
        if number > 0 && dice.percent(share_of_equals) {
            let Work { wallet, in_token, payee_number, .. } = works[dice.index(number)];
            work = Work { wallet, in_token, payee_number, ..work };
        }
        works.push(work);
    }
    works
}

/// Of three providers, it stays wrong for longer than the work should take. Then it is mended or removed.
fn one_wrong_provider(providers: usize, works: &[Work], dice: &Dice) -> Vec<Strike> {
    let ways = [&Fault::LIES[..], &Fault::OMISSIONS].concat();
    let (fault, provider) = (ways[dice.index(ways.len())], dice.index(providers));
    let starts = if dice.percent(30) { Duration::ZERO } else { moment(works, &[], dice) };
    let lasts = if providers > 2 { TIME_TO_SETTLE } else { dice.millis(5_000..=dice.one_of([30_000, 180_000])) };
    let mut strikes = vec![Strike { fault, provider, starts, lasts }];
    let at_once = |fault, starts| Strike { fault, provider, starts, lasts: Duration::ZERO };
    if fault == Fault::OrphanedReceipts || dice.percent(30) {
        strikes.push(at_once(Fault::Reorg, moment(works, &[], dice)));
    }
    if dice.percent(40) {
        strikes.push(at_once(Fault::ProviderRemoved, starts + lasts - Duration::from_millis(1)));
    }
    strikes
}

/// A rollback would take the key and its totals with it, and an outsider spends what no key is charged for.
fn faults_for_limits(dice: &Dice) -> Vec<(Fault, Option<usize>)> {
    let aimed = [Fault::FeeSpike, Fault::Congestion, Fault::ClockJump].into_iter().filter(|_| dice.percent(60));
    let others = Fault::GENERAL.into_iter().filter(|fault| *fault != Fault::OutsideTransaction && dice.percent(12));
    aimed.chain(others).map(|fault| (fault, None)).collect()
}

fn schedule(faults: Vec<(Fault, Option<usize>)>, providers: usize, works: &[Work], dice: &Dice) -> Vec<Strike> {
    let mut strikes = Vec::new();
    for (fault, provider) in faults {
        for _ in 0..dice.one_of([1, 1, 2, 3]) {
            let provider = provider.unwrap_or_else(|| dice.index(providers));
            let (starts, lasts) = timing(fault, works, &strikes, dice);
            strikes.push(Strike { fault, provider, starts, lasts });
        }
    }
    strikes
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
        // The first seldom lies, since the judge has to excuse much when no provider is honest.
        if dice.percent(if rolls_back || nth == 0 { 10 } else { 40 }) {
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
