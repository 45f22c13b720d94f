//! Carries out one fault, and ends it.

use std::time::{Duration, UNIX_EPOCH};

use alloy_consensus::Transaction;
use anyhow::Result;
use sendonce_sandbox::{
    Address, BatchLimit, Endpoint, Faults, GWEI, OutsideTx, OverLimit, Policy, RateLimit, Refill, When,
};
use sendonce_server::clock;
use tokio::time::{Instant, sleep};

use crate::chain::Signed;
use crate::dice::Dice;
use crate::fault::Fault;
use crate::machine::LEASE;
use crate::operator;
use crate::plan::{Strike, wallet_key};
use crate::world::{START, World};

/// The code `PUSH0 PUSH0 REVERT`.
const ALWAYS_REVERTS: [u8; 3] = [0x5f, 0x5f, 0xfd];
const STRANGER: Address = Address::repeat_byte(0xee);

pub async fn run(world: &World, strike: Strike) -> Result<()> {
    sleep(strike.starts).await;
    tracing::info!(strike.provider, ?strike.lasts, "{:?} begins", strike.fault);
    world.judge.struck_provider(&strike);
    let World { dice, chain, .. } = world;
    let provider = &world.network.providers[strike.provider];
    let lasting = sleep(strike.lasts);
    match strike.fault {
        Fault::Kill => world.any_machine().process().link.killed.cancel(),
        Fault::Restart => world.any_machine().process().stop.cancel(),
        Fault::ProviderRemoved => {
            world.removed.get_or_init(|| strike.provider);
            world.any_machine().process().stop.cancel();
        }
        Fault::Takeover => {
            let link = world.any_machine().process().link.clone();
            let length = LEASE + dice.millis(0..=9_000);
            link.journal.hold_until(Instant::now() + length);
            if dice.percent(30) {
                link.network.hold_until(Instant::now() + length);
            }
            sleep(length).await;
        }
        Fault::JournalErrors => {
            world.disk.set_error_percent(dice.one_of([5, 30, 100]));
            lasting.await;
            world.disk.set_error_percent(0);
            world.disk.announce_reconnection();
        }
        Fault::OperatorPause => operator::order(world, dice.index(world.plan.wallets), "pause").await,
        Fault::ClockJump => {
            let (jump, true_time) = (Duration::from_hours(25), || UNIX_EPOCH + START + world.started.elapsed());
            clock::simulate_from(if dice.percent(50) { true_time() + jump } else { true_time() - jump });
            lasting.await;
            clock::simulate_from(true_time());
        }
        Fault::Rollback => roll_back(world, strike.lasts).await?,
        Fault::Throttling => {
            throttle(provider, dice);
            lasting.await;
            provider.gateway().set_policy(Policy::default());
        }
        Fault::Reorg => {
            chain.reorg(dice)?;
            if dice.percent(30) {
                rebroadcast(world);
            }
        }
        Fault::Eviction => {
            for hash in chain.sandbox.pooled().into_iter().filter(|_| dice.percent(60)) {
                chain.sandbox.evict(hash);
            }
        }
        Fault::FeeSpike => {
            chain.sandbox.set_base_fee(dice.one_of([3, 30, 1_000]) * GWEI);
            lasting.await;
            chain.sandbox.set_base_fee(GWEI);
        }
        Fault::Congestion => {
            chain.sandbox.hold(true);
            lasting.await;
            chain.sandbox.hold(false);
        }
        Fault::Rebroadcast => {
            chain.sandbox.evict_all();
            rebroadcast(world);
        }
        Fault::OutsideTransaction => send_from_outside(world),
        Fault::PayeeReverts => {
            let payee = world.plan.works[dice.index(world.plan.works.len())].payee();
            chain.sandbox.set_code(payee, ALWAYS_REVERTS);
            lasting.await;
            chain.sandbox.set_code(payee, []);
        }
        Fault::Fork => {
            provider.mine_fork(dice.number(1..=2));
            for _ in 0..strike.lasts.as_secs() / world.plan.block_time.as_secs() {
                sleep(world.plan.block_time).await;
                provider.mine_fork(1);
            }
            provider.rejoin();
        }
        Fault::Lag if dice.percent(50) => {
            provider.freeze();
            lasting.await;
            provider.rejoin();
        }
        fault => {
            provider.faults(|faults| switch(fault, true, faults, dice));
            lasting.await;
            provider.faults(|faults| switch(fault, false, faults, dice));
        }
    }
    tracing::info!(strike.provider, "{:?} ends", strike.fault);
    Ok(())
}

/// Turns on or off the switches of the sandbox that make up a provider's fault.
fn switch(fault: Fault, on: bool, faults: &mut Faults, dice: &Dice) {
    let often = || if on { dice.one_of([When::Never, When::Percent(30), When::Always]) } else { When::Never };
    let amount = |choices: [u64; 3]| if on { dice.one_of(choices) } else { 0 };
    match fault {
        Fault::Outage => faults.down = on,
        Fault::SlowReplies => faults.delay = Duration::from_millis(amount([500, 3_000, 12_000])),
        Fault::LostReplies => {
            let spoilt = When::Percent(amount([0, 5, 20]) as u8);
            faults.garbage = spoilt;
            faults.truncated = spoilt;
            faults.endless = spoilt;
            faults.drop_send_reply = often();
            faults.hold_send_reply = on && dice.percent(20);
        }
        Fault::FalseSendReplies => {
            let errors =
                ["nonce too low", "already known", "internal error", "intrinsic gas too low", "txpool is full"];
            faults.send_error = Some(dice.one_of(errors).into());
            faults.false_send_error = often();
            faults.refuse_sends = often();
            faults.swallow_sends = often();
        }
        Fault::Lag => faults.lag_blocks = amount([1, 3, 10]),
        Fault::HiddenPool => faults.hides_pool = on,
        Fault::MissingReceipts => {
            faults.null_receipts = often();
            faults.failing_receipts = often();
            faults.no_tx_index = on && dice.percent(50);
        }
        Fault::OrphanedReceipts => {
            faults.stale_receipts = if on { When::Always } else { When::Never };
            faults.early_receipts = often();
        }
        Fault::FalseHead => faults.head_ahead = amount([2, 20, 1_000_000]),
        Fault::FalseFinality => faults.finalizes_head = on,
        Fault::FalseNonce => faults.pending_nonce_ahead = amount([1, 3, 1_000]),
        Fault::FalseFees => faults.false_tip = on.then(|| dice.one_of([0, 1_000_000 * GWEI])),
        _ => {}
    }
}

pub fn throttle(provider: &Endpoint, dice: &Dice) {
    let rate = dice.one_of([1, 3, 6, 10, 25]);
    let over_limit = dice.one_of([OverLimit::EachCall, OverLimit::WholeRequest]);
    let batches = [BatchLimit::Geth(2), BatchLimit::Base(10), BatchLimit::Drpc(3), BatchLimit::Flashbots];
    provider.gateway().set_policy(Policy {
        rate_limit: Some(RateLimit::new(rate, dice.one_of([Refill::Bucket, Refill::Window]), over_limit)),
        batch_limit: dice.percent(70).then(|| dice.one_of(batches)),
        ..Policy::default()
    });
}

async fn roll_back(world: &World, lost: Duration) -> Result<()> {
    let dice = &world.dice;
    let deletes = dice.percent(30);
    let copied_at = if deletes { 0 } else { clock::now() };
    let image = if deletes { world.empty_journal.clone() } else { world.disk.copy()? };
    sleep(lost).await;
    let restarts = dice.percent(60);
    tracing::info!(deletes, restarts, "the journal goes back");
    world.disk.restore(&image)?;
    world.judge.rolled_back(copied_at);
    if restarts {
        for machine in &world.machines {
            machine.process().link.killed.cancel();
        }
    } else if dice.percent(50) {
        world.disk.announce_reconnection();
    }
    Ok(())
}

/// The oldest go first, so that an original can take the place of its bump or its cancel.
fn rebroadcast(world: &World) {
    for signed in world.chain.signed() {
        drop(world.chain.sandbox.send_raw(&signed.raw));
    }
}

/// Pays a stranger on a free nonce or on that of the newest payment, or speeds that payment up.
fn send_from_outside(world: &World) {
    let World { dice, chain, .. } = world;
    let newest = chain.signed().into_iter().rev().find_map(|Signed { tx, pays, .. }| Some((tx, pays?)));
    let unrelated = OutsideTx::pay(STRANGER, 1);
    let (wallet, outside, pays) = match newest.filter(|_| dice.percent(75)) {
        None => (dice.index(world.plan.wallets), unrelated, None),
        Some((tx, work)) => {
            let same = OutsideTx { to: tx.to(), value: tx.value(), data: tx.input().clone(), ..OutsideTx::default() };
            let (action, pays) = if dice.percent(40) { (same, Some(work)) } else { (unrelated, None) };
            let fee = Some(2 * tx.max_fee_per_gas());
            let outside = OutsideTx {
                nonce: Some(tx.nonce()),
                max_fee: fee,
                tip: fee,
                gas: Some(tx.gas_limit().max(100_000)),
                ..action
            };
            (work.wallet, outside, pays)
        }
    };
    tracing::info!(wallet, outside.nonce, ?outside.to, "an outsider sends");
    if let Ok(raw) = chain.sandbox.sign(wallet_key(wallet), outside)
        && chain.sandbox.send_raw(&raw).is_ok()
    {
        chain.note_signed(raw, pays);
    }
}
