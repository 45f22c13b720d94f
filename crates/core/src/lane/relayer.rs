//! Hands bound work to a relay, which signs and sends it. With no slot of ours behind that work, only the relay's key
//! stops a second payment.
//!
//! It owns which calls are out, and when each slot was last asked about. `on_fact` makes the first call as soon as a
//! slot is bound. `on_timer` then repeats it, polls or gives up, and `on_reply` journals what the relay said.

use std::collections::BTreeMap;

use super::context::{Context, Output};
use super::evidence;
use super::strategy::{DeliveryStatus, FIRST_WINDOW, Reply, Strategy};
use super::timers::Timer;
use crate::entry::{ExecutionFact, Fact, SlotFact};
use crate::impossible::Impossible;
use crate::intent::{Intent, hash_parts};
use crate::port::{RelayAnswer, RelayCall, Topic};
use crate::rules::{MINUTE, Rules, SECOND};
use crate::slot::{Handoff, Slot};
use crate::states::Reason;
use crate::step::Effect;
use crate::time::Instant;
use crate::{Millis, Position};

#[derive(Clone, Debug)]
pub(super) struct Relayer {
    key_window: Millis,
    calls: BTreeMap<Position, Call>,
    status: DeliveryStatus,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Call {
    Out,
    AnsweredAt(Instant),
}

impl Relayer {
    pub fn new(rules: &Rules, key_window: Millis) -> Self {
        let status = DeliveryStatus { window: FIRST_WINDOW.min(rules.max_in_flight), ..DeliveryStatus::default() };
        Self { key_window, calls: BTreeMap::new(), status }
    }

    fn call(&mut self, cx: &Context, slot: &Slot, out: &mut Output) {
        if let (Some(handoff), [intent]) = (&slot.handoff, cx.ledger.intents_of(slot).as_slice()) {
            let (key, request_id) = (handoff.key.clone(), handoff.request_id.clone());
            let call = RelayCall { position: slot.position, intent: intent.clone(), key, request_id };
            out.effects.push(Effect::Relay(call));
            self.calls.insert(slot.position, Call::Out);
        }
    }

    fn follow_up(&mut self, cx: &Context, slot: &Slot, handoff: &Handoff, out: &mut Output) {
        let age = cx.now.wall.saturating_sub(slot.bound.at);
        let due_at = match self.calls.get(&slot.position) {
            Some(Call::Out) => return,
            Some(Call::AnsweredAt(at)) => at.plus((age / 8).clamp(SECOND / 4, MINUTE)),
            None => cx.now.instant,
        };
        if let Some(evidence) = self.doubt(cx, slot, handoff, out) {
            evidence::doubt_once(cx, slot, Reason::RelayOutcomeUnknown, vec![evidence], out);
            if handoff.request_id.is_none() {
                return;
            }
        }
        match &handoff.request_id {
            None if slot.doubt.is_some() => {}
            _ if cx.now.instant < due_at => out.wake_by(Timer::Deliver, due_at),
            // The call leaves once this fact is in the ledger.
            None => out.record_slot(slot.position, SlotFact::RelayCalled { key: handoff.key.clone() }),
            Some(_) => self.call(cx, slot, out),
        }
    }

    /// Why the outcome can no longer be learnt from the relay.
    fn doubt(&self, cx: &Context, slot: &Slot, handoff: &Handoff, out: &mut Output) -> Option<String> {
        let (pace, age) = (cx.pace(), cx.now.wall.checked_sub(slot.bound.at));
        // The margin is for the call's own way to the relay. A clock that was set back gives no window at all.
        let window = self.key_window - (self.key_window / 4).min(MINUTE);
        match &handoff.request_id {
            None if age.is_some_and(|age| age < window) => None,
            None => Some(format!("The relay was called with key {} and gave no answer.", handoff.key)),
            Some(id) if handoff.ended && handoff.hash.is_none() => {
                Some(format!("The relay ended request {id} without naming a transaction."))
            }
            Some(_) if age < Some(pace.overdue.saturating_add(pace.evidence)) => None,
            // A provider that is throttled or silent has not said that there is no receipt.
            Some(_) if handoff.hash.is_some() && cx.chain.searched_at.is_none_or(|at| cx.since(at) > MINUTE) => {
                out.need(Topic::Spenders);
                None
            }
            Some(id) => {
                Some(format!("The relay took it as request {id}, but no receipt of it shows on our providers."))
            }
        }
    }
}

impl Strategy for Relayer {
    fn on_fact(&mut self, cx: &Context, fact: &Fact, out: &mut Output) -> Result<(), Impossible> {
        let Fact::Slot(position, fact) = fact else { return Ok(()) };
        let slot = cx.ledger.slot(*position).ok_or(Impossible::UnknownSlot(*position))?;
        match fact {
            SlotFact::Bound { .. } => {
                let [intent] = &cx.ledger.intents_of(slot)[..] else { return Err(Impossible::RelayBatch(*position)) };
                out.record_slot(*position, SlotFact::RelayCalled { key: provider_key(intent) });
            }
            SlotFact::RelayCalled { .. } => self.call(cx, slot, out),
            SlotFact::Orphaned { .. } => out.wake_by(Timer::Deliver, cx.now.instant),
            _ => {}
        }
        Ok(())
    }

    fn on_timer(&mut self, cx: &Context, out: &mut Output) {
        self.calls.retain(|position, call| *call == Call::Out || cx.ledger.slot(*position).is_some());
        for slot in cx.ledger.slots().filter(|slot| slot.spend.is_none() && cx.ledger.is_wanted(slot)) {
            if let Some(handoff) = &slot.handoff {
                self.follow_up(cx, slot, handoff, out);
            }
        }
    }

    fn on_reply(&mut self, cx: &Context, reply: Reply, out: &mut Output) -> Result<(), Impossible> {
        let unasked = Impossible::UnaskedReply("a relay's, a signer's or a node's");
        let Reply::Relayed(position, answer) = reply else { return Err(unasked) };
        if self.calls.insert(position, Call::AnsweredAt(cx.now.instant)) != Some(Call::Out) {
            return Err(unasked);
        }
        out.wake_by(Timer::Deliver, cx.now.instant);
        // The slot may have been settled and closed while the call was out.
        let Some(slot @ Slot { handoff: Some(handoff), .. }) = cx.ledger.slot(position) else { return Ok(()) };
        match answer {
            RelayAnswer::Status { request_id, hash, ended } => {
                let hash = hash.or(handoff.hash);
                if (Some(&request_id), hash, ended) != (handoff.request_id.as_ref(), handoff.hash, handoff.ended) {
                    out.record_slot(position, SlotFact::RelayAnswered { request_id, hash, ended });
                }
            }
            // A refusal of a repeated call says nothing about the first.
            RelayAnswer::NotSent(detail) if handoff.calls == 1 && handoff.request_id.is_none() => {
                for id in &slot.intents {
                    let detail = detail.clone();
                    out.record_execution(
                        *id,
                        ExecutionFact::Abandoned { reason: Reason::RelayRefused, detail, by: None },
                    );
                }
            }
            RelayAnswer::NotSent(_) | RelayAnswer::Unknown => {}
        }
        Ok(())
    }

    fn status(&self) -> &DeliveryStatus {
        &self.status
    }
}

/// It follows from the caller's own key, so that it is the same after a lost journal.
fn provider_key(intent: &Intent) -> String {
    let own = intent.key.as_ref().map_or(intent.id.as_bytes().as_slice(), |key| key.as_bytes());
    format!("sendonce-{:x}", hash_parts(&[b"relay key", intent.org.as_bytes(), own]))
}
