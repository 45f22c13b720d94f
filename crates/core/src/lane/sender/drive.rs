//! One unmined slot: what may be sent for it, whether it is stuck, and when to offer it again.

use crate::Millis;
use crate::lane::context::Context;
use crate::ledger::{End, Execution, Ledger};
use crate::model::{PoolEdge, Standing};
use crate::port::{Purpose, Topic};
use crate::rules::{Pace, SECOND};
use crate::slot::{Phase, Slot};
use crate::states::Outcome;
use crate::time::Instant;

/// When the oldest slot is stuck, this many after it are bumped with it, and any others that are under the market.
pub(super) const FOLLOWERS: usize = 63;
/// While no block is made, a higher fee cannot help, so bumps stop at this many attempts.
const ATTEMPTS_WITHOUT_BLOCKS: usize = 3;

/// A moment, by the clock and by the chain.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Mark {
    pub at: Instant,
    height: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Offer {
    NotYet,
    Out,
    AnsweredAt(Instant),
}

#[derive(Clone, Debug)]
pub(super) struct Drive {
    /// Since when the newest attempt has been waiting for a block.
    pub since: Mark,
    pub offer: Offer,
    /// How often the newest attempt has been offered.
    pub offers: u32,
    /// How often in a row every provider has refused it for a permanent reason.
    pub refused_for_good: u8,
    /// An operator wants it bumped without the usual wait.
    pub urgent: bool,
}

/// When the wallet's run of pooled transactions last grew.
#[derive(Clone, Debug, Default)]
pub(super) struct PoolWatch {
    edge: Option<PoolEdge>,
    grew_at: Instant,
}

impl Mark {
    pub fn now(cx: &Context) -> Self {
        Self { at: cx.now.instant, height: cx.chain.head }
    }
}

impl PoolWatch {
    pub fn update(&mut self, cx: &Context) {
        let edge = cx.model.pool_edge();
        if self.edge.replace(edge).is_some_and(|old| old.position < edge.position) {
            self.grew_at = cx.now.instant;
        }
    }
}

/// What may be sent for a slot. An uncertain one gets nothing, and once a cancel is recorded, nothing but that.
pub(super) fn purpose(ledger: &Ledger, slot: &Slot) -> Option<Purpose> {
    match slot.phase() {
        Phase::Final => None,
        Phase::Bound | Phase::Sent | Phase::SeenSpent => match slot {
            // Callers were told `completed`, and a cancel would race the very transaction that made it so.
            Slot { owed: true, cancel: None, .. } => Some(Purpose::Pay),
            _ if !ledger.is_wanted(slot) => Some(Purpose::Cancel),
            Slot { doubt: Some(_), .. } => None,
            Slot { cancel: Some(_), .. } => Some(Purpose::Cancel),
            _ if slot.is_token_batch() && has_row_paid_elsewhere(ledger, slot) => Some(Purpose::Cancel),
            _ => Some(Purpose::Pay),
        },
        // A reorg may have removed the block before any provider shows its replacement. Offering a success again is
        // harmless.
        Phase::Mined | Phase::Settled => {
            let succeeded = |index| slot.outcome.is_none() || slot.outcome_of(index) == Some(Outcome::Confirmed);
            let is_driven = ledger.is_wanted(slot)
                && slot.doubt.is_none()
                && slot.cancel.is_none()
                && !(slot.is_token_batch() && has_row_paid_elsewhere(ledger, slot));
            let mined = slot.purpose_of(slot.spender()?.tx);
            mined.filter(|purpose| *purpose == Purpose::Pay && is_driven && (0..slot.intents.len()).all(succeeded))
        }
    }
}

/// A batch is sent whole, so one row that another transaction has paid, or that its retry may, rules all of it out.
pub(super) fn has_row_paid_elsewhere(ledger: &Ledger, slot: &Slot) -> bool {
    let is_denied = |member: &Execution| matches!(member.ending(), Some(End::Resolved { executed: false, .. }));
    ledger.members(slot).any(|member| member.matched.is_some() || is_denied(member))
}

pub(super) fn is_under_market(cx: &Context, slot: &Slot) -> bool {
    let going = cx.chain.market.map_or(0, |market| market.base);
    slot.rivals().all(|attempt| attempt.terms.price.max < going)
}

/// An attempt that no node has taken, or refused for its price, is late for another reason than its fee.
pub(super) fn may_be_outbid(cx: &Context, slot: &Slot, attempt: usize) -> bool {
    // A pool shows only that it holds some attempt.
    let is_pooled = slot.attempts.len() == 1 && cx.model.standing(slot) == Standing::Free { pooled: true };
    is_pooled || slot.attempts.get(attempt).is_some_and(|one| one.acknowledged || one.was_refused_for_its_price())
}

/// No node can take it, so another must be signed whatever the nodes have said of its price.
pub(super) fn has_lost_an_input(slot: &Slot, attempt: usize) -> bool {
    let mut inputs = slot.attempts.get(attempt).into_iter().flat_map(|attempt| &attempt.terms.inputs);
    inputs.any(|coin| slot.lost_inputs.contains(&coin.outpoint))
}

impl Drive {
    pub fn new(cx: &Context) -> Self {
        Self { since: Mark::now(cx), offer: Offer::NotYet, offers: 0, refused_for_good: 0, urgent: false }
    }

    /// A new attempt has been signed.
    pub fn restart(&mut self, cx: &Context) {
        self.since = Mark::now(cx);
        self.offers = 0;
        self.refused_for_good = 0;
    }

    pub fn answered(&mut self, cx: &Context, is_hopeless: bool) {
        // The time that it spent waiting for a provider's rate limit does not count as time in the pool.
        if self.offers == 0 {
            self.since = Mark::now(cx);
        }
        self.offer = Offer::AnsweredAt(cx.now.instant);
        self.offers = self.offers.saturating_add(1);
        self.refused_for_good = if is_hopeless { self.refused_for_good.saturating_add(1) } else { 0 };
    }

    /// Whether it has gone about five blocks unmined. One that has only just come to the front has not.
    pub fn has_waited(&self, cx: &Context, slot: &Slot, came_to_front: Option<Mark>) -> bool {
        let start = came_to_front.filter(|mark| mark.at > self.since.at).unwrap_or(self.since);
        let (time, blocks) = (cx.since(start.at), cx.chain.head.saturating_sub(start.height));
        let by_blocks = blocks >= Pace::STUCK_BLOCKS && time >= Pace::STUCK_AT_LEAST;
        let by_time = time >= cx.pace().stuck && (blocks > 0 || slot.attempts.len() < ATTEMPTS_WITHOUT_BLOCKS);
        (by_blocks || by_time) && (self.offer != Offer::Out || self.offers > 0)
    }

    /// When to repeat an offer that no node has taken. That needs no reading of the chain.
    pub fn repeat_at(&self, cx: &Context, slot: &Slot, attempt: usize) -> Option<Instant> {
        let Offer::AnsweredAt(at) = self.offer else { return None };
        (!is_acknowledged(slot, attempt)).then(|| at.plus(self.back_off(cx, cx.pace().retry / 2)))
    }

    /// Whether a fresh reading of the account calls for another offer.
    pub fn is_due_again(&self, cx: &Context, slot: &Slot, attempt: usize, is_stuck: bool, pool: &PoolWatch) -> bool {
        let is_pooled = cx.model.standing(slot) == Standing::Free { pooled: true };
        let offered_at = match self.offer {
            Offer::NotYet => return is_stuck || !(is_acknowledged(slot, attempt) && is_pooled),
            Offer::Out => return false,
            Offer::AnsweredAt(at) => at,
        };
        let is_absent = !is_pooled && cx.chain.last(&Topic::Account).is_some_and(|read| offered_at < read.asked_at);
        // A pool that has grown up to a dropped transaction holds all that follow, so that one cannot wait.
        let is_at_edge =
            |edge: PoolEdge| edge.pool_is_shown && slot.position <= edge.position.saturating_add(FOLLOWERS as u64);
        let holds_up_others = is_absent && offered_at < pool.grew_at && pool.edge.is_some_and(is_at_edge);
        // Some nodes never show their pool, so absence counts only while nothing else is moving either.
        let settle = cx.pace().block.clamp(SECOND / 2, 15 * SECOND);
        let is_missing = is_absent && cx.since(pool.grew_at) >= settle;
        let rested = cx.since(offered_at);
        holds_up_others
            || (is_missing && rested >= self.back_off(cx, settle))
            || (is_stuck && rested >= cx.pace().stuck)
    }

    fn back_off(&self, cx: &Context, first: Millis) -> Millis {
        first.saturating_mul(1 << self.offers.min(8)).min(cx.pace().stuck / 2)
    }
}

fn is_acknowledged(slot: &Slot, attempt: usize) -> bool {
    slot.attempts.get(attempt).is_some_and(|attempt| attempt.acknowledged)
}
