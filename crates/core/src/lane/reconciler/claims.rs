//! What to make of positions that providers show as used, while no transaction has been read for them.
//!
//! It owns the claim that stands, which is no fact until the providers agree on it twice. It also owns the probe: when
//! the wallet's next position is in doubt, one slot goes alone. The chain mines it only if that position was free.

use crate::lane::context::Context;
use crate::model::Claimed;
use crate::rules::{MINUTE, SECOND};
use crate::states::Wait;
use crate::time::Instant;
use crate::{Millis, Position};

/// How long the other providers get to show what one of them claims.
const TIME_TO_SPREAD: Millis = 15 * SECOND;
/// A provider whose claim a probe has refuted delays nothing again for this long.
const REFUTED_FOR: Millis = 10 * MINUTE;

#[derive(Clone, Debug, Default)]
pub(super) struct Claims {
    standing: Option<Claim>,
    /// Slots go one at a time until one of ours is mined at this position or above it.
    probe_from: Option<Position>,
    refuted_at: Option<Instant>,
}

#[derive(Clone, Copy, Debug)]
enum Claim {
    /// One reading has shown it.
    Once,
    /// The providers agree that a pool holds transactions up to this position.
    Pooled { to: Position, since: Instant },
    /// Too few of them show it.
    Minority { since: Instant },
}

impl Claims {
    /// Gives the claim once it can be believed.
    pub fn on_reading(&mut self, cx: &Context, claimed: Option<Claimed>) -> Option<Claimed> {
        let (next, now) = (cx.ledger.lane.next_position, cx.now.instant);
        let before = self.standing.take();
        let is_repeated = matches!(before, Some(Claim::Once | Claim::Pooled { .. }));
        match (claimed, before) {
            (Some(claimed), _) if claimed.pooled > next && (is_repeated || claimed.is_listed) => {
                let since = if let Some(Claim::Pooled { since, .. }) = before { since } else { now };
                self.standing = Some(Claim::Pooled { to: claimed.pooled, since });
                return Some(claimed);
            }
            (Some(claimed), _) if claimed.pooled > next => self.standing = Some(Claim::Once),
            (Some(_), Some(Claim::Minority { .. })) if self.is_probing(cx) => self.standing = before,
            (Some(_), Some(Claim::Minority { .. })) => self.refuted_at = Some(now),
            (Some(_), _) if self.refuted_at.is_some_and(|at| cx.since(at) < REFUTED_FOR) => self.refuted_at = Some(now),
            (Some(_), _) => {
                self.standing = Some(Claim::Minority { since: now });
                self.probe(next);
            }
            // It may have vanished only from the node that answered this time.
            (None, Some(Claim::Once | Claim::Pooled { .. })) => self.probe(next),
            // The probe has taken the claimed position, which hides the claim and does not yet refute it.
            (None, Some(Claim::Minority { .. }))
                if self.is_probing(cx) && cx.ledger.slots().any(|slot| super::gate::awaits_mining(cx, slot)) =>
            {
                self.standing = before;
            }
            (None, _) => {}
        }
        None
    }

    /// The journal has taken note of the positions below this one.
    pub fn settle_below(&mut self, position: Position) {
        self.standing.take_if(|claim| matches!(claim, Claim::Pooled { to, .. } if *to <= position));
    }

    pub fn probe(&mut self, from: Position) {
        self.probe_from = self.probe_from.max(Some(from));
    }

    /// After a loss, more lost transactions may wait unseen behind the next position.
    pub fn is_probing(&self, cx: &Context) -> bool {
        let lane = &cx.ledger.lane;
        let from = self.probe_from.max(Some(lane.lost_below).filter(|end| *end > 0));
        cx.model.is_ordered() && from.is_some_and(|from| lane.mined_below <= from)
    }

    pub fn awaits_second_reading(&self) -> bool {
        matches!(self.standing, Some(Claim::Once))
    }

    /// Where the pooled outside transactions end, and since when they have been there.
    pub fn pooled(&self) -> Option<(Position, Instant)> {
        if let Some(Claim::Pooled { to, since }) = self.standing { Some((to, since)) } else { None }
    }

    /// Whether a transaction may stand behind a claim, which nobody has been able to read or refute.
    pub fn is_undecided(&self, cx: &Context) -> bool {
        match self.standing {
            Some(Claim::Minority { .. }) => self.is_probing(cx),
            other => other.is_some(),
        }
    }

    /// Whether a minority's claim has stood for a while with no slot to test it, as in a wallet that has nothing to send.
    pub fn is_untested(&self, cx: &Context) -> bool {
        let is_old = matches!(self.standing, Some(Claim::Minority { since }) if cx.since(since) >= 2 * TIME_TO_SPREAD);
        is_old && self.is_probing(cx) && !cx.ledger.slots().any(|slot| super::gate::awaits_mining(cx, slot))
    }

    /// Whether the account is worth reading again, even if no work waits. A transaction can stay in a pool for days.
    pub fn is_open(&self, cx: &Context) -> bool {
        match self.standing {
            Some(Claim::Minority { since }) => cx.since(since) < TIME_TO_SPREAD,
            Some(Claim::Pooled { since, .. }) => cx.since(since) < cx.pace().overdue,
            other => other.is_some(),
        }
    }

    /// Why no slot may be bound.
    pub fn wait(&self, cx: &Context) -> Option<Wait> {
        match self.standing {
            Some(Claim::Pooled { .. }) => Some(Wait::OutsidePending { position: cx.ledger.lane.next_position }),
            _ if self.is_open(cx) => Some(Wait::Nonce),
            _ => None,
        }
    }
}
