//! Gets bound slots mined: signs, offers, offers again, bumps and cancels, always on the same slot.

use std::collections::{BTreeMap, BTreeSet};

use super::Lane;
use crate::entry::SlotFact;
use crate::intent::ExecutionId;
use crate::model::Standing;
use crate::port::{Answer, Answers, Draft, Journaled, Purpose, Rejection, Signed, Terms, View};
use crate::rules::{Pace, Rules, SECOND};
use crate::slot::{Moment, Slot};
use crate::step::Effect;
use crate::words::{Outcome, Reason, Wait};
use crate::{Millis, Position};

const MAX_SIGNED_AT_ONCE: usize = 512;
const MAX_SENT_AT_ONCE: usize = 2_048;
/// The number in flight starts here, and grows while the nodes take it all.
const FIRST_WINDOW: usize = 64;
/// When the oldest slot is stuck, this many after it are bumped with it, and any others that are under the market.
const FOLLOWERS: usize = 63;
/// While no block is made, a higher fee cannot help, so bumps stop at this many attempts.
const ATTEMPTS_WITHOUT_BLOCKS: usize = 3;
/// One "permanent" refusal may be a node's passing mistake.
const REFUSALS_TO_CANCEL: u8 = 3;

#[derive(Clone, Debug, Default)]
pub(super) struct Flight {
    pub to_sign: BTreeSet<Position>,
    pub signing: Vec<(Position, Terms)>,
    /// How many slots may be unmined at once.
    pub window: usize,
    /// When a slot was last mined.
    pub progress: Moment,
    /// Why the oldest unmined slot is not moving, if more is known than that it waits for a block.
    pub stall: Option<Wait>,
    /// The uncertain execution whose unspent slot holds up those after it.
    pub blocker: Option<ExecutionId>,
    to_send: BTreeMap<Position, usize>,
    sending: Vec<(Position, usize)>,
    pool_full_at: Option<Millis>,
    pool_changed_at: Millis,
    /// The first position that the pools lack, once a node has shown that it tells.
    pool_ends_at: Option<Position>,
}

impl Flight {
    pub fn new(rules: &Rules) -> Self {
        Self { window: FIRST_WINDOW.min(rules.max_in_flight), ..Self::default() }
    }

    pub fn progressed(&mut self, at: Millis, height: u64) {
        (self.progress, self.stall) = (Moment { at, height }, None);
    }

    pub fn note_pool(&mut self, old: Option<&View>, new: &View, now: Millis) {
        let pending = |view: &View| view.sequence.map(|sequence| sequence.pending);
        if old.is_some_and(|old| pending(old) < pending(new)) {
            self.pool_changed_at = now;
        }
        let tells = self.pool_ends_at.is_some() || new.sequence.is_some_and(|seen| seen.pending > seen.next);
        self.pool_ends_at = pending(new).filter(|_| tells);
    }
}

impl Lane {
    /// What may be sent for a slot. An uncertain one gets nothing, and once a cancel is recorded, nothing but that.
    fn purpose(&self, slot: &Slot) -> Option<Purpose> {
        match slot {
            Slot { handoff: Some(_), .. } | Slot { is_final: true, .. } => None,
            // Callers were told `completed`, and a cancel would race the very transaction that made it so.
            Slot { owed: true, spend: None, cancel: None, .. } => Some(Purpose::Pay),
            _ if !self.ledger.is_wanted(slot) => slot.spend.is_none().then_some(Purpose::Cancel),
            Slot { doubt: Some(_), .. } => None,
            Slot { spend: None, cancel, .. } => Some(if cancel.is_some() { Purpose::Cancel } else { Purpose::Pay }),
            // Its block may have gone without another yet taking its place. Offering a success again is harmless.
            Slot { cancel: None, outcome: None | Some((_, Outcome::Confirmed)), spend: Some((_, spend)), .. } => {
                slot.purpose_of(spend.tx).filter(|purpose| *purpose == Purpose::Pay)
            }
            _ => None,
        }
    }

    /// Decides, for each slot that the latest view shows as free, whether to sign or to offer.
    pub(super) fn drive(&mut self) {
        let (moment, next) =
            (self.moment(), self.view.as_ref().and_then(|view| view.sequence).map(|sequence| sequence.next));
        let free = self.positions(|slot| matches!(self.standing(slot), Standing::Free { .. }));
        let doubted = |slot: &&Slot| next.is_some() && slot.doubt.is_some() && self.ledger.is_wanted(slot);
        let blocker = free.iter().filter_map(|position| self.ledger.slot(*position)).find(doubted);
        self.flight.blocker = blocker.and_then(|slot| slot.intents.first().copied());
        if free.is_empty() {
            self.flight.stall = None;
        }
        let mut oldest_is_stuck = false;
        for (rank, position) in free.into_iter().enumerate() {
            let hints = self.hints(position);
            let (driven, urgent) = (*hints.driven_since.get_or_insert(moment), std::mem::take(&mut hints.urgent));
            let Some((slot, purpose)) = self.ledger.slot(position).and_then(|slot| Some((slot, self.purpose(slot)?)))
            else {
                continue;
            };
            let Some(attempt) = slot.current(purpose) else {
                self.flight.to_sign.insert(position);
                continue;
            };
            // Where slots are spent in order, only the oldest can be stuck on its own account.
            let stuck = match next {
                Some(next) if next != position => {
                    oldest_is_stuck
                        && (rank <= FOLLOWERS || self.is_under_market(slot))
                        && self.has_waited(slot, driven, false)
                }
                _ => self.has_waited(slot, driven, next.is_some() && !self.is_under_market(slot)),
            };
            oldest_is_stuck |= stuck && next == Some(position);
            let (bump, offer) = ((stuck || urgent) && slot.spend.is_none(), self.is_due_again(slot, attempt, stuck));
            if bump {
                self.flight.to_sign.insert(position);
            }
            if offer {
                self.flight.to_send.entry(position).or_insert(attempt);
            }
        }
    }

    fn is_under_market(&self, slot: &Slot) -> bool {
        let going = self.scene().map_or(0, |scene| scene.market.base);
        slot.rivals().all(|attempt| attempt.terms.price.max < going)
    }

    /// Whether it has gone about five blocks unmined. One that has only just come to the front has not.
    fn has_waited(&self, slot: &Slot, driven: Moment, since_progress: bool) -> bool {
        let starts = slot
            .attempts
            .last()
            .map(|attempt| attempt.made)
            .into_iter()
            .chain(since_progress.then_some(self.flight.progress));
        let start = starts.fold(driven, |one, other| if other.at > one.at { other } else { one });
        let (time, blocks) = (self.since(start.at), self.moment().height.saturating_sub(start.height));
        (blocks >= Pace::STUCK_BLOCKS && time >= Pace::STUCK_AT_LEAST)
            || (time >= self.pace.stuck && (blocks > 0 || slot.attempts.len() < ATTEMPTS_WITHOUT_BLOCKS))
    }

    fn is_due_again(&self, slot: &Slot, attempt: usize, stuck: bool) -> bool {
        let acknowledged = slot.attempts.get(attempt).is_some_and(|attempt| attempt.acknowledged);
        let pooled = self.standing(slot) == Standing::Free { pooled: true };
        let hints = self.hints.get(&slot.position);
        let Some((at, offers)) = hints.and_then(|hints| Some((hints.offered_at?, hints.offers))) else {
            return !(acknowledged && pooled) || stuck;
        };
        let backed_off =
            |first: Millis| self.since(at) >= first.saturating_mul(1 << offers.min(8)).min(self.pace.stuck / 2);
        // Some nodes never show their pool, so absence counts only while nothing else is moving either.
        let settle = self.pace.block.clamp(SECOND / 2, 15 * SECOND);
        let absent = !pooled && at < self.looks.began_at;
        let missing = absent && self.since(self.flight.pool_changed_at) >= settle;
        // A pool that has grown up to a dropped transaction holds all that follow, so that one cannot wait.
        let at_gap = |end: Position| slot.position <= end.saturating_add(FOLLOWERS as u64);
        let holds_up = absent && at < self.flight.pool_changed_at && self.flight.pool_ends_at.is_some_and(at_gap);
        match acknowledged {
            _ if holds_up => true,
            false => backed_off(self.pace.poll / 2),
            true => (missing && backed_off(settle)) || (stuck && self.since(at) >= self.pace.stuck),
        }
    }

    pub(super) fn sign(&mut self) {
        if self.flight.to_sign.is_empty()
            || !self.flight.signing.is_empty()
            || !self.looks.require_fresh(self.now, self.pace)
        {
            return;
        }
        let mut drafts = Vec::new();
        while drafts.len() < MAX_SIGNED_AT_ONCE
            && let Some(position) = self.flight.to_sign.pop_first()
        {
            let is_free = |slot: &&Slot| slot.spend.is_none() && matches!(self.standing(slot), Standing::Free { .. });
            let Some((slot, scene)) = self.ledger.slot(position).filter(is_free).zip(self.scene()) else { continue };
            match self.purpose(slot).map(|purpose| self.model.terms(&scene, slot, purpose)) {
                Some(Ok(terms)) => {
                    drafts.push(Draft { position, intents: self.intents(slot), terms: terms.clone() });
                    self.flight.signing.push((position, terms));
                }
                Some(Err(wait)) => self.stalled(position, Some(wait)),
                None => {}
            }
        }
        self.effects.extend((!drafts.is_empty()).then_some(Effect::Sign(drafts)));
    }

    pub(super) fn signed(&mut self, results: Vec<Result<Signed, String>>) {
        let height = self.moment().height;
        for ((position, terms), result) in std::mem::take(&mut self.flight.signing).into_iter().zip(results) {
            let Some(slot) = self.ledger.slot(position) else { continue };
            let (attempt, wanted) = (slot.attempts.len(), slot.spend.is_none() && self.may_offer(slot, terms.purpose));
            match result {
                Ok(Signed { hash, bytes }) if wanted => {
                    self.record_slot(position, SlotFact::Signed { hash, bytes, terms, height });
                    // A look while it was with the signer may have asked for it again.
                    self.flight.to_sign.remove(&position);
                    self.flight.to_send.insert(position, attempt);
                    self.hints(position).offers = 0;
                }
                // No longer wanted. These bytes are in no journal, so they are never sent.
                Ok(_) => {}
                Err(error) => self.stalled(position, Some(Wait::Signer { error })),
            }
        }
    }

    fn may_offer(&self, slot: &Slot, purpose: Purpose) -> bool {
        self.purpose(slot) == Some(if purpose == Purpose::Child { Purpose::Pay } else { purpose })
    }

    pub(super) fn send(&mut self) {
        if !self.flight.sending.is_empty() {
            return;
        }
        let edge = self.window_edge().unwrap_or(Position::MAX);
        let mut transactions = Vec::new();
        while transactions.len() < MAX_SENT_AT_ONCE
            && let Some(entry) = self.flight.to_send.first_entry().filter(|entry| *entry.key() < edge)
        {
            let (position, index) = entry.remove_entry();
            let Some(slot) = self.ledger.slot(position) else { continue };
            if let Some(attempt) =
                slot.attempts.get(index).filter(|attempt| self.may_offer(slot, attempt.terms.purpose))
            {
                transactions.push(Journaled { position, signed: attempt.signed.clone() });
                self.flight.sending.push((position, index));
                // Not due again while it is on its way.
                self.hints(position).offered_at = Some(Millis::MAX);
            }
        }
        self.effects.extend((!transactions.is_empty()).then_some(Effect::Broadcast(transactions)));
    }

    /// The first position that the nodes are not expected to have room for.
    fn window_edge(&self) -> Option<Position> {
        Some(self.view.as_ref()?.sequence?.next.saturating_add(self.flight.window as u64))
    }

    pub(super) fn answered(&mut self, providers: &[Answers]) {
        let sent = std::mem::take(&mut self.flight.sending);
        let (mut all_taken, mut full_at) = (true, None);
        for (index, (position, attempt)) in sent.iter().copied().enumerate() {
            let answers: Vec<(&str, &Answer)> = providers
                .iter()
                .map(|provider| (provider.provider.as_str(), provider.answers.get(index).unwrap_or(&Answer::Unknown)))
                .collect();
            let taken = self.note_answers(position, attempt, &answers);
            all_taken &= taken;
            if !taken && answers.iter().any(|(_, answer)| matches!(answer, Answer::Refused(Rejection::PoolFull, _))) {
                full_at.get_or_insert(position);
            }
        }
        self.adapt_window(sent.last().map(|(position, _)| *position).filter(|_| all_taken), full_at);
        // A chain that mines on arrival has it at once.
        if all_taken && self.ledger.slots.len() <= FIRST_WINDOW {
            self.looks.by(self.now.saturating_add(self.pace.poll / 8));
        }
    }

    /// Journals what is new in the answers, and says whether any node took the bytes. No answer ends anything.
    fn note_answers(&mut self, position: Position, attempt: usize, answers: &[(&str, &Answer)]) -> bool {
        let Some(slot) = self.ledger.slot(position) else { return true };
        let Some(known) = slot.attempts.get(attempt) else { return true };
        let taker = answers.iter().find(|(_, answer)| **answer == Answer::Accepted).map(|(provider, _)| *provider);
        let mut facts = Vec::new();
        let mut stall = taker.is_none().then(|| Wait::Node { message: "no node has answered".into() });
        for (provider, answer) in answers {
            let Answer::Refused(rejection, message) = answer else { continue };
            stall = stall.map(|_| Wait::Node { message: message.clone() });
            if !known.refusals.iter().any(|(who, why, _)| who == provider && why == rejection) {
                facts.push(SlotFact::Refused {
                    attempt,
                    provider: (*provider).into(),
                    rejection: *rejection,
                    message: message.clone(),
                });
            }
        }
        facts.extend(
            taker
                .filter(|_| !known.acknowledged)
                .map(|provider| SlotFact::Acknowledged { attempt, provider: provider.into() }),
        );

        let permanent = |(_, answer): &(&str, &Answer)| matches!(answer, Answer::Refused(Rejection::Permanent, _));
        let never_taken = slot.attempts.iter().all(|attempt| !attempt.acknowledged) && slot.reported.is_none();
        // The errors may be false: what a pool shows counts for more than what a node says.
        let pooled = self.standing(slot) == Standing::Free { pooled: true };
        let hopeless = never_taken && !pooled && !answers.is_empty() && answers.iter().all(permanent);
        let to_cancel =
            slot.intents.first().copied().filter(|_| slot.spend.is_none() && self.purpose(slot) == Some(Purpose::Pay));
        facts.into_iter().for_each(|fact| self.record_slot(position, fact));

        let now = self.now;
        let hints = self.hints(position);
        (hints.offered_at, hints.offers) = (Some(now), hints.offers.saturating_add(1));
        hints.refused_for_good = if hopeless { hints.refused_for_good.saturating_add(1) } else { 0 };
        if let (true, Some(id), Some(Wait::Node { message })) =
            (hints.refused_for_good >= REFUSALS_TO_CANCEL, to_cancel, &stall)
        {
            self.give_up(id, Reason::RefusedByNodes, format!("every provider refuses it: {message}"), None);
        }
        self.stalled(position, stall);
        taker.is_some()
    }

    fn adapt_window(&mut self, all_taken_to: Option<Position>, full_at: Option<Position>) {
        let Some(edge) = self.window_edge() else { return };
        let (now, flight) = (self.now, &mut self.flight);
        if let Some(position) = full_at {
            let beyond = usize::try_from(edge.saturating_sub(position)).unwrap_or(usize::MAX);
            (flight.window, flight.pool_full_at) = (flight.window.saturating_sub(beyond).max(1), Some(now));
        } else if all_taken_to.is_some_and(|position| position.saturating_add(1) >= edge) {
            let factor = match flight.pool_full_at {
                None => 8,
                Some(at) if now.saturating_sub(at) >= self.pace.stuck => 2,
                Some(_) => 1,
            };
            flight.window = flight.window.saturating_mul(factor).min(self.rules.max_in_flight);
        }
    }

    /// Keeps what holds up the oldest unmined slot, which is what holds up the lane.
    fn stalled(&mut self, position: Position, stall: Option<Wait>) {
        let next = self.view.as_ref().and_then(|view| view.sequence).map(|sequence| sequence.next);
        let is_oldest = next
            .is_none_or(|next| self.ledger.slots.range(next..).next().is_some_and(|(oldest, _)| *oldest == position));
        // Offering the same bytes again says nothing about the cap or the balance.
        let keeps = matches!(self.flight.stall, Some(Wait::FeeCap | Wait::Funds { .. }))
            && matches!(stall, None | Some(Wait::Node { .. }))
            && self.hints.get(&position).is_some_and(|hints| hints.offers > 1);
        if is_oldest && !keeps && stall != self.flight.stall {
            (self.flight.stall, self.report.summary_due) = (stall, true);
        }
    }
}
