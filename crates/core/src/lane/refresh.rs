//! When is the wallet read only for show, or because it is idle? It has no state.
//!
//! A reader leads to `for_show` or `soon`. Those set a timer, and the timer calls `now`.

use super::context::{Context, Output};
use super::timers::Timer;
use crate::Millis;
use crate::intent::NATIVE;
use crate::port::{Conditions, Topic};
use crate::rules::{MINUTE, Pace, SECOND};
use crate::slot::Phase;
use crate::time::Instant;

/// An idle wallet's balance changes only by a deposit, which matters only if the balance is low.
const IDLE_BALANCE_LIFE: Millis = 30 * MINUTE;
const LIMITED_SHOW_LIFE: Millis = 30 * SECOND;

/// Under a rate limit, an open console must not take the calls that payments need.
pub(super) fn for_show(cx: &Context, out: &mut Output) {
    let Conditions { limited, backlogged, .. } = cx.chain.conditions;
    if !limited || (is_balance_older(cx, LIMITED_SHOW_LIFE) && !backlogged) {
        soon(cx, out);
    }
}

/// However many people are reading the lane's state, it is refreshed at a bounded rate.
pub(super) fn soon(cx: &Context, out: &mut Output) {
    let rest = cx.pace().fresh.max(SECOND / 2);
    out.wake_by(Timer::Refresh, balance_read_at(cx).map_or(cx.now.instant, |at| at.plus(rest)));
}

pub(super) fn now(cx: &Context, out: &mut Output) {
    check_outside_use(cx, out);
    out.need(Topic::Balance(NATIVE.into()));
    for timer in [Timer::Queue, Timer::Confirm, Timer::Finality] {
        out.wake_by(timer, cx.now.instant);
    }
}

/// Reads a balance that is only for show, once that takes no call from a payment.
pub(super) fn balance(cx: &Context, out: &mut Output) {
    match cx.chain.conditions.backlogged {
        true => out.wake_by(Timer::Balance, cx.after(cx.pace().fresh)),
        false => out.need(Topic::Balance(NATIVE.into())),
    }
}

pub(super) fn idle_wallet(cx: &Context, out: &mut Output) {
    // A wallet whose outcome awaits finality is not idle: it has checks of its own, on a budget of a few calls.
    let awaits_finality = cx.chain.conditions.steady && cx.ledger.slots().any(|slot| slot.phase() == Phase::Settled);
    if !awaits_finality || cx.finds_spenders_with_account() {
        check_outside_use(cx, out);
    }
    if cx.is_balance_low() || is_balance_older(cx, IDLE_BALANCE_LIFE) {
        out.need(Topic::Balance(NATIVE.into()));
    }
    out.wake_by(Timer::Idle, cx.after(Pace::IDLE));
}

/// Only the whole account shows what has become of an outside transaction that was in a pool.
fn check_outside_use(cx: &Context, out: &mut Output) {
    out.need(if cx.model.outside_gap(&cx.ledger).is_some() { Topic::Account } else { Topic::OutsideUse });
    if !cx.ledger.lane.read_blocks.is_empty() {
        out.need(Topic::Blocks);
    }
}

fn is_balance_older(cx: &Context, age: Millis) -> bool {
    balance_read_at(cx).is_none_or(|at| cx.since(at) >= age)
}

fn balance_read_at(cx: &Context) -> Option<Instant> {
    Some(cx.chain.last(&cx.model.source(Topic::Balance(NATIVE.into())))?.asked_at)
}
