//! Work that a relay signs and sends. With no slot of ours behind it, only the relay's key stops a second payment.

use super::Lane;
use crate::Position;
use crate::entry::{ExecutionFact, SlotFact};
use crate::intent::{Intent, hash_parts};
use crate::port::{Finding, RelayAnswer, RelayCall, Spend, Verdict};
use crate::rules::{MINUTE, SECOND};
use crate::slot::Slot;
use crate::step::Effect;
use crate::words::Reason;

/// It follows from the caller's own key, so that it is the same after a lost journal.
fn provider_key(intent: &Intent) -> String {
    let own = intent.key.as_ref().map_or(intent.id.as_bytes().as_slice(), |key| key.as_bytes());
    format!("sendonce-{:x}", hash_parts(&[b"relay key", intent.org.as_bytes(), own]))
}

impl Lane {
    /// Records the call, which makes it leave only after the commit.
    pub(super) fn hand_over(&mut self, position: Position) {
        if let Some(execution) = self.ledger.slot(position).and_then(|slot| self.ledger.members(slot).next()) {
            self.record_slot(position, SlotFact::RelayCalled { key: provider_key(&execution.intent) });
            self.call_relay(position);
        }
    }

    fn call_relay(&mut self, position: Position) {
        let Some(slot) = self.ledger.slot(position) else { return };
        if let (Some(handoff), Some(intent)) = (&slot.handoff, self.intents(slot).pop()) {
            let (key, request_id) = (handoff.key.clone(), handoff.request_id.clone());
            self.effects.push(Effect::Relay(RelayCall { position, intent, key, request_id }));
            self.hints(position).relaying = true;
        }
    }

    pub(super) fn drive_relay(&mut self) {
        let window = self.model.key_window().unwrap_or(0);
        for position in
            self.positions(|slot| slot.handoff.is_some() && slot.spend.is_none() && self.ledger.is_wanted(slot))
        {
            let hints = self.hints(position).clone();
            let Some((slot, handoff)) =
                self.ledger.slot(position).and_then(|slot| Some((slot, slot.handoff.as_ref()?)))
            else {
                continue;
            };
            let age = self.since(slot.bound.at);
            let rested = hints.offered_at.is_none_or(|at| self.since(at) >= (age / 8).clamp(SECOND / 4, MINUTE));
            // The margin is for the call's own way to the relay. A clock that was set back gives no window at all.
            let in_window = self.now >= slot.bound.at && age < window - (window / 4).min(MINUTE);
            let (answered, ended, certain) = (handoff.request_id.is_some(), handoff.ended, slot.doubt.is_none());
            let doubt = match &handoff.request_id {
                _ if hints.relaying => continue,
                None if in_window => None,
                None => Some(format!("The relay was called with key {} and gave no answer.", handoff.key)),
                Some(id) if ended && handoff.hash.is_none() => {
                    Some(format!("The relay ended request {id} without naming a transaction."))
                }
                Some(id) => (age >= self.pace.overdue.saturating_add(self.pace.evidence)).then(|| {
                    format!("The relay took it as request {id}, but no receipt of it shows on our providers.")
                }),
            };
            match doubt {
                Some(evidence) => self.doubt_once(position, Reason::RelayOutcomeUnknown, vec![evidence]),
                None if !answered && certain && rested => self.hand_over(position),
                None => {}
            }
            if answered && rested {
                self.call_relay(position);
            }
        }
    }

    pub(super) fn relayed(&mut self, position: Position, answer: RelayAnswer) {
        let Some((slot, handoff)) = self.ledger.slot(position).and_then(|slot| Some((slot, slot.handoff.as_ref()?)))
        else {
            return;
        };
        match answer {
            RelayAnswer::Status { request_id, hash, ended } => {
                let hash = hash.or(handoff.hash);
                if (Some(&request_id), hash, ended) != (handoff.request_id.as_ref(), handoff.hash, handoff.ended) {
                    self.record_slot(position, SlotFact::RelayAnswered { request_id, hash, ended });
                    self.looks.by(0);
                }
            }
            // A refusal of a repeated call says nothing about the first.
            RelayAnswer::NotSent(detail) if handoff.calls == 1 && handoff.request_id.is_none() => {
                if let Some(id) = slot.intents.first().copied() {
                    self.record_execution(
                        id,
                        ExecutionFact::Abandoned { reason: Reason::RelayRefused, detail, by: None },
                    );
                }
            }
            RelayAnswer::NotSent(_) | RelayAnswer::Unknown => {}
        }
        let now = self.now;
        let hints = self.hints(position);
        (hints.relaying, hints.offered_at) = (false, Some(now));
    }

    /// A relay could name another payment's transaction, or one that failed while it goes on trying.
    pub(super) fn relay_vouches(&self, slot: &Slot, spend: &Spend) -> bool {
        let Some(handoff) = &slot.handoff else { return true };
        let succeeded = matches!(&spend.finding, Finding::Receipt(receipt) if receipt.verdict == Verdict::Success);
        let claimed = |other: &Slot| {
            other.position != slot.position && other.spender().is_some_and(|theirs| theirs.tx == spend.tx)
        };
        (succeeded || (handoff.ended && handoff.hash == Some(spend.tx)))
            && spend.block.height > slot.bound.height
            && !self.ledger.slots().any(claimed)
    }
}
