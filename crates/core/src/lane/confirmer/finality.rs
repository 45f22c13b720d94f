//! When to ask whether outcomes have become final. That takes many minutes, and providers charge for each call.
//!
//! The first check comes a few blocks after an outcome, when a reorg is likeliest. On a steady chain it also shows how
//! far finality lags, and so when to come back. Elsewhere each wait is as long as all the waits before it.
//! If someone still reads statuses a minute after the outcome, its block is checked once more.

use crate::lane::context::{Context, Output};
use crate::lane::proofs;
use crate::lane::timers::Timer;
use crate::port::ProviderTip;
use crate::rules::{MINUTE, Pace, SECOND};
use crate::slot::Slot;
use crate::time::Instant;
use crate::{Millis, quorum};

const READER_CHECK_AFTER: Millis = MINUTE;

#[derive(Clone, Debug)]
pub(super) struct FinalityWatch {
    last_outcome_at: Instant,
    /// Whether the newest outcome's block has been checked since it was reported.
    checked_for_reorg: bool,
    checked_for_reader: bool,
    due: bool,
    finalized: Option<u64>,
}

impl FinalityWatch {
    pub fn new(now: Instant) -> Self {
        Self { last_outcome_at: now, checked_for_reorg: false, checked_for_reader: false, due: false, finalized: None }
    }

    pub fn on_outcome(&mut self, cx: &Context, out: &mut Output) {
        self.last_outcome_at = cx.now.instant;
        self.checked_for_reorg = false;
        self.checked_for_reader = false;
        out.wake_by(Timer::Finality, cx.after(first_wait(cx)));
    }

    /// Says whether this check should also look for a reorg.
    pub fn begin_check(&mut self, cx: &Context) -> bool {
        self.due = true;
        !std::mem::replace(&mut self.checked_for_reorg, true) || !cx.chain.conditions.steady
    }

    /// Says whether to look for a reorg now.
    pub fn begin_check_for_reader(&mut self, cx: &Context) -> bool {
        let is_due = cx.since(self.last_outcome_at) >= READER_CHECK_AFTER.max(4 * first_wait(cx));
        is_due && !std::mem::replace(&mut self.checked_for_reader, true)
    }

    pub fn take_due(&mut self) -> bool {
        std::mem::take(&mut self.due)
    }

    /// Says whether the final block has moved since the last check.
    pub fn on_answer(&mut self, cx: &Context, tips: &[ProviderTip], out: &mut Output) -> bool {
        let finalized = quorum::median(tips.iter().filter(|tip| !tip.is_left_out()).filter_map(|tip| tip.finalized));
        let has_moved = std::mem::replace(&mut self.finalized, finalized) < finalized;
        if let Some(oldest) = oldest_awaited(cx) {
            self.schedule(cx, out);
            // An absence counts only while it is watched.
            if finalized >= Some(oldest) && tips.iter().any(|tip| tip.is_silent() || tip.absent_for > 0) {
                out.wake_by(Timer::Finality, cx.after(MINUTE));
            }
        }
        has_moved
    }

    pub fn schedule(&self, cx: &Context, out: &mut Output) {
        let quiet = cx.since(self.last_outcome_at);
        // A young chain calls its first block final, which says nothing about the lag.
        let finalized = self.finalized.filter(|height| *height > 0 && cx.chain.conditions.steady);
        let wait = match finalized.zip(oldest_awaited(cx)) {
            Some((finalized, oldest)) => {
                let expected = oldest.saturating_sub(finalized).saturating_mul(cx.pace().block);
                // Finality moves in steps on most chains, so a check that came too early is not repeated soon.
                expected.saturating_add(expected / 8).min(30 * MINUTE).max((quiet / 2).min(2 * Pace::IDLE))
            }
            None => quiet.min(Pace::IDLE),
        };
        out.wake_by(Timer::Finality, cx.after(wait.max(first_wait(cx))));
    }
}

fn first_wait(cx: &Context) -> u64 {
    if cx.chain.conditions.steady { cx.pace().block.saturating_mul(5).clamp(SECOND, MINUTE) } else { SECOND / 4 }
}

/// The block by which an uncertain slot was spent by something unknown. `resolve` waits for it to be final.
pub(super) fn spent_unread_by(slot: &Slot) -> Option<u64> {
    // The nonce was read after the head, so it may be from the next block.
    slot.seen_spent.filter(|_| slot.doubt.is_some() && !slot.seen_final).map(|seen| seen.height.saturating_add(1))
}

fn oldest_awaited(cx: &Context) -> Option<u64> {
    let spent = cx.ledger.slots().filter(|slot| !slot.is_final).filter_map(|slot| Some(slot.spender()?.block.height));
    spent
        .chain(cx.ledger.slots().filter_map(spent_unread_by))
        .chain(proofs::unfinal_blocks(&cx.ledger).map(|(_, block)| block.height))
        .min()
}
