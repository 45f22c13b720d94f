//! Gets bound slots mined: signs, offers, offers again, bumps and cancels, always on the same slot.
//!
//! It owns what is waiting for the signer or the nodes, each slot's [`Drive`], and the window of slots in flight.
//! `on_fact` queues new slots and cancels. `on_timer` repeats what got no answer, and has the account read when a slot
//! is late. `on_account` then decides what to bump or offer again. `flush` starts the effects, and `on_reply` journals
//! their results. No answer of a node ends anything.

mod drive;
mod funding;
mod offers;
mod remedies;
mod window;

use std::collections::{BTreeMap, BTreeSet};

use self::drive::{Drive, FOLLOWERS, Mark, Offer, PoolWatch, purpose};
use self::funding::{Funded, Funding};
use self::remedies::Remedies;
use self::window::Window;
use super::chain_view::Readiness;
use super::context::{Context, Output};
use super::strategy::{DeliveryStatus, Reply, Strategy};
use super::timers::Timer;
use crate::entry::{ExecutionFact, Fact, SlotFact};
use crate::impossible::{Impossible, pair_up, require_answers};
use crate::intent::NATIVE;
use crate::model::Standing;
use crate::port::{Answers, Draft, Journaled, Purpose, Rejection, Signed, Terms, Topic};
use crate::rules::Rules;
use crate::slot::Slot;
use crate::states::{Reason, Wait};
use crate::step::Effect;
use crate::{Position, token_batch};

const MAX_SIGNED_AT_ONCE: usize = 512;
const MAX_SENT_AT_ONCE: usize = 2_048;
/// One "permanent" refusal may be a node's passing mistake.
const REFUSALS_TO_CANCEL: u8 = 3;
/// The same for gas or a fee that new estimates do not bring inside the nodes' bounds.
const REFUSALS_WITHOUT_REMEDY: u8 = 10;
const ROW_PAID_ELSEWHERE: &str = "another payment in its transaction had been made before, so all of it was cancelled";
const RELEASES_UNREAD: &str = "It is unsent, but a later nonce has a transaction that was not read and may be its payment. \
                               A cancel lets that one be mined and read.";

#[derive(Clone, Debug)]
pub(super) struct Sender {
    drives: BTreeMap<Position, Drive>,
    to_sign: BTreeSet<Position>,
    signing: Vec<(Position, Terms)>,
    /// With the attempt to offer.
    to_send: BTreeMap<Position, usize>,
    sending: Vec<(Position, usize)>,
    remedies: Remedies,
    window: Window,
    pool: PoolWatch,
    /// When a slot was last mined.
    progress: Mark,
    status: DeliveryStatus,
}

impl Strategy for Sender {
    fn on_fact(&mut self, cx: &Context, fact: &Fact, out: &mut Output) -> Result<(), Impossible> {
        match fact {
            Fact::Slot(position, SlotFact::Bound { .. } | SlotFact::CancelWanted { .. }) => {
                self.drives.insert(*position, Drive::new(cx));
                self.remedies.take(*position);
                self.to_sign.insert(*position);
                let delay = if matches!(fact, Fact::Slot(_, SlotFact::Bound { .. })) { cx.pace().recheck } else { 0 };
                out.wake_by(Timer::Deliver, cx.after(delay));
            }
            Fact::Slot(position, SlotFact::CapRaised { .. }) => {
                self.drive(cx, *position).urgent = true;
                out.need(Topic::Account);
            }
            Fact::Slot(position, SlotFact::Mined { .. }) => {
                self.drives.remove(position);
                self.progress = Mark::now(cx);
                self.status.stall = None;
                self.status.progress_at = if cx.model.is_ordered() { cx.now.wall } else { 0 };
                if self.status.blocker.is_some() {
                    out.wake_by(Timer::Deliver, cx.now.instant);
                }
            }
            Fact::Slot(position, SlotFact::Orphaned { .. } | SlotFact::Resumed { .. }) => {
                self.drives.insert(*position, Drive::new(cx));
                out.need(Topic::Account);
                out.wake_by(Timer::Deliver, cx.now.instant);
            }
            Fact::Slot(_, SlotFact::Uncertain { .. } | SlotFact::SeenFree { .. }) => {
                out.wake_by(Timer::Deliver, cx.now.instant)
            }
            // An unspent slot that nobody wants any more has to be cancelled, or it holds up those after it.
            Fact::Execution(
                id,
                ExecutionFact::Resolved { .. } | ExecutionFact::GuardSeen { .. } | ExecutionFact::Matched { .. },
            ) => {
                let slot = cx.ledger.execution(*id).and_then(|execution| cx.ledger.slot_of(execution));
                if let Some(slot) = slot.filter(|slot| slot.spend.is_none()) {
                    out.need(Topic::Account);
                    if slot.is_token_batch() && slot.cancel.is_none() && drive::has_row_paid_elsewhere(&cx.ledger, slot)
                    {
                        let (reason, detail) = (Reason::BatchCancelled, ROW_PAID_ELSEWHERE.into());
                        out.record_slot(slot.position, SlotFact::CancelWanted { reason, detail, by: None });
                    }
                }
            }
            _ => {}
        }
        Ok(())
    }

    fn on_account(&mut self, cx: &Context, out: &mut Output) {
        self.pool.update(cx);
        let mut oldest_is_stuck = false;
        let mut free = 0;
        for slot in cx.ledger.slots().filter(|slot| cx.is_free(slot)) {
            let (position, rank) = (slot.position, free);
            free += 1;
            let Some(purpose) = purpose(&cx.ledger, slot) else { continue };
            let drive = self.drives.entry(position).or_insert_with(|| Drive::new(cx));
            let Some(attempt) = slot.current(purpose) else {
                self.to_sign.insert(position);
                continue;
            };
            // Where slots are spent in order, only the oldest can be stuck on its own account.
            let is_under_market = drive::is_under_market(cx, slot);
            let is_stuck = if cx.model.places_ahead(position) > 0 {
                oldest_is_stuck && (rank <= FOLLOWERS || is_under_market) && drive.has_waited(cx, slot, None)
            } else {
                let came_to_front = (cx.model.is_ordered() && !is_under_market).then_some(self.progress);
                let is_stuck = drive.has_waited(cx, slot, came_to_front);
                oldest_is_stuck |= is_stuck;
                is_stuck
            };
            let is_urgent = std::mem::take(&mut drive.urgent);
            let wants_another = || drive::may_be_outbid(cx, slot, attempt) || drive::has_lost_an_input(slot, attempt);
            if slot.spend.is_none() && (is_urgent || (is_stuck && wants_another())) {
                self.remedies.take(position);
                self.to_sign.insert(position);
            }
            if drive.is_due_again(cx, slot, attempt, is_stuck, &self.pool) {
                self.to_send.entry(position).or_insert(attempt);
            }
        }
        if free == 0 {
            self.status.stall = None;
        }
        self.on_timer(cx, out);
    }

    fn on_timer(&mut self, cx: &Context, out: &mut Output) {
        self.find_blocker(cx);
        let is_done = |slot: &Slot| slot.is_final || (slot.spend.is_some() && !cx.is_free(slot));
        self.drives.retain(|position, _| cx.ledger.slot(*position).is_some_and(|slot| !is_done(slot)));
        let account_read_at = cx.chain.last(&Topic::Account).map(|reading| reading.answered_at).unwrap_or_default();
        let mut next = None;
        let mut wake_by = |at| next = Some(next.map_or(at, |next: crate::Instant| next.min(at)));
        let mut is_late = false;
        for (position, drive) in &self.drives {
            let Some(slot) = cx.ledger.slot(*position) else { continue };
            let Some(purpose) = purpose(&cx.ledger, slot) else { continue };
            let late_at = drive.since.at.max(account_read_at).plus(cx.pace().recheck);
            is_late |= late_at <= cx.now.instant;
            wake_by(if late_at <= cx.now.instant { cx.after(cx.pace().recheck) } else { late_at });
            if !cx.is_free(slot) {
                continue;
            }
            match slot.current(purpose) {
                None => {
                    self.to_sign.insert(*position);
                    wake_by(cx.after(cx.pace().back_off(cx.since(drive.since.at))));
                }
                Some(attempt) => match drive.repeat_at(cx, slot, attempt) {
                    Some(at) if at <= cx.now.instant => drop(self.to_send.entry(*position).or_insert(attempt)),
                    Some(at) => wake_by(at),
                    None => {}
                },
            }
        }
        if is_late && !cx.chain.is_out(&Topic::Account) {
            out.need(Topic::Account);
        }
        if let Some(at) = next {
            out.wake_by(Timer::Deliver, at.max(cx.after_rest_from_slots()));
        }
    }

    fn on_reply(&mut self, cx: &Context, reply: Reply, out: &mut Output) -> Result<(), Impossible> {
        match reply {
            Reply::Estimated(results) => {
                for position in self.remedies.on_estimates(cx, results, out)? {
                    self.sign_as_remedy(position);
                }
                Ok(())
            }
            Reply::Signed(results) => self.on_signed(cx, results, out),
            Reply::Broadcast(answers) => self.on_broadcast(cx, &answers, out),
            Reply::Relayed(..) => Err(Impossible::UnaskedReply("a relay's")),
        }
    }

    fn flush(&mut self, cx: &Context, out: &mut Output) {
        self.remedies.flush(cx, out);
        self.sign(cx, out);
        self.send(cx, out);
    }

    fn status(&self) -> &DeliveryStatus {
        &self.status
    }

    fn signing(&self) -> &[(Position, Terms)] {
        &self.signing
    }
}

impl Sender {
    pub fn new(rules: &Rules) -> Self {
        let window = Window::new(rules.max_in_flight);
        Self {
            drives: BTreeMap::new(),
            to_sign: BTreeSet::new(),
            signing: Vec::new(),
            to_send: BTreeMap::new(),
            sending: Vec::new(),
            remedies: Remedies::default(),
            status: DeliveryStatus { window: window.size(), ..DeliveryStatus::default() },
            window,
            pool: PoolWatch::default(),
            progress: Mark::default(),
        }
    }

    fn drive(&mut self, cx: &Context, position: Position) -> &mut Drive {
        self.drives.entry(position).or_insert_with(|| Drive::new(cx))
    }

    fn sign_as_remedy(&mut self, position: Position) {
        if self.to_sign.insert(position) {
            self.remedies.want(position);
        }
    }

    fn find_blocker(&mut self, cx: &Context) {
        let blocks =
            |slot: &&Slot| cx.model.is_ordered() && slot.doubt.is_some() && !slot.is_spent() && cx.is_free(slot);
        let mut held_up = cx.ledger.slots().filter(blocks).flat_map(|slot| cx.ledger.members(slot));
        self.status.blocker = held_up.find(|member| member.end.is_none()).map(|member| member.intent.id);
    }

    fn sign(&mut self, cx: &Context, out: &mut Output) {
        if self.to_sign.is_empty() || !self.signing.is_empty() {
            return;
        }
        // A first attempt needs only a price. A replacement is worth signing only if its slot is still free.
        let topics = [Topic::Fees, Topic::Balance(NATIVE.into()), Topic::Account, Topic::CancelUnits];
        let mut readiness: [Option<Readiness>; 3] = [None; 3];
        let mut drafts = Vec::new();
        let mut unready = Vec::new();
        let mut funding = Funding::default();
        while drafts.len() < MAX_SIGNED_AT_ONCE
            && let Some(position) = self.to_sign.pop_first()
        {
            let is_remedy = self.remedies.take(position);
            let Some(slot) = cx.ledger.slot(position).filter(|slot| slot.spend.is_none() && cx.is_free(slot)) else {
                continue;
            };
            let Some(purpose) = purpose(&cx.ledger, slot) else { continue };
            if would_release_unread(cx, slot, purpose) {
                let evidence = vec![RELEASES_UNREAD.into()];
                out.record_slot(position, SlotFact::Uncertain { reason: Reason::JournalBehindChain, evidence });
                continue;
            }
            if awaits_history(cx, slot, purpose) {
                unready.push((position, is_remedy));
                continue;
            }
            let extra = if purpose == Purpose::Cancel { 2 } else { usize::from(!slot.attempts.is_empty()) };
            let readiness = *readiness[extra].get_or_insert_with(|| cx.require(&topics[..2 + extra], None, out));
            let Some(pricing) = cx.pricing(&self.signing).filter(|_| readiness == Readiness::Ready) else {
                if readiness == Readiness::Failing {
                    self.stalled(cx, position, Some(Wait::Provider));
                }
                unready.push((position, is_remedy));
                continue;
            };
            let funded = match cx.model.terms(&pricing, slot, purpose) {
                Ok(terms) if is_remedy && !remedies::cures(cx, slot, &terms) => continue,
                Ok(terms) => funding.fund(cx, pricing, slot, terms, out),
                Err(_) if is_remedy => continue,
                Err(wait) => Funded::No(wait),
            };
            match funded {
                Funded::Yes(terms) => {
                    drafts.push(draft(cx, slot, terms.clone()));
                    self.signing.push((position, terms));
                }
                Funded::Unknown => unready.push((position, is_remedy)),
                Funded::No(wait) => self.stalled(cx, position, Some(wait)),
                Funded::Cancelled => {}
            }
        }
        for (position, is_remedy) in unready {
            self.to_sign.insert(position);
            if is_remedy {
                self.remedies.want(position);
            }
        }
        if !drafts.is_empty() {
            out.effects.push(Effect::Sign(drafts));
        }
    }

    fn on_signed(
        &mut self,
        cx: &Context,
        results: Vec<Result<Signed, String>>,
        out: &mut Output,
    ) -> Result<(), Impossible> {
        for ((position, terms), result) in pair_up("drafts", std::mem::take(&mut self.signing), results)? {
            // The slot may have been settled and closed while it was with the signer.
            let Some(slot) = cx.ledger.slot(position) else { continue };
            match result {
                Ok(_) if awaits_history(cx, slot, terms.purpose) || would_release_unread(cx, slot, terms.purpose) => {
                    self.to_sign.insert(position);
                }
                Ok(Signed { hash, bytes }) if slot.spend.is_none() && may_offer(cx, slot, terms.purpose) => {
                    out.record_slot(position, SlotFact::Signed { hash, bytes, terms, height: cx.chain.head });
                    self.to_sign.remove(&position);
                    self.remedies.take(position);
                    self.to_send.insert(position, slot.attempts.len());
                    self.drive(cx, position).restart(cx);
                }
                // It is no longer wanted. These bytes are in no journal, so they are never sent.
                Ok(_) => {}
                Err(error) => {
                    self.to_sign.remove(&position);
                    self.remedies.take(position);
                    self.stalled(cx, position, Some(Wait::Signer { error }));
                    let waited = cx.since(self.drive(cx, position).since.at);
                    out.wake_by(Timer::Deliver, cx.after(cx.pace().back_off(waited)));
                }
            }
        }
        Ok(())
    }

    fn send(&mut self, cx: &Context, out: &mut Output) {
        if !self.sending.is_empty() {
            return;
        }
        let mut transactions = Vec::new();
        while transactions.len() < MAX_SENT_AT_ONCE
            && let Some(next) = self.to_send.first_entry().filter(|next| self.window.holds(cx, *next.key()))
        {
            let (position, index) = next.remove_entry();
            let Some(slot) = cx.ledger.slot(position) else { continue };
            if let Some(attempt) = slot.attempts.get(index).filter(|one| may_offer(cx, slot, one.terms.purpose)) {
                transactions.push(Journaled { position, signed: attempt.signed.clone() });
                self.sending.push((position, index));
                self.drive(cx, position).offer = Offer::Out;
            }
        }
        if !transactions.is_empty() {
            out.effects.push(Effect::Broadcast(transactions));
        }
    }

    fn on_broadcast(&mut self, cx: &Context, providers: &[Answers], out: &mut Output) -> Result<(), Impossible> {
        let sent = std::mem::take(&mut self.sending);
        for provider in providers {
            require_answers("transactions", sent.len(), provider.answers.len())?;
        }
        let mut all_taken = true;
        let mut full_at = None;
        for (index, &(position, attempt)) in sent.iter().enumerate() {
            let Some(slot) = cx.ledger.slot(position) else { continue };
            let result = offers::weigh(slot, attempt, providers, index, out)?;
            all_taken &= result.is_taken;
            if result.refused_as(Rejection::PoolFull) {
                full_at.get_or_insert(position);
            }
            if slot.spend.is_none() {
                self.on_offered(cx, slot, attempt, &result, out);
            } else if let Some(drive) = self.drives.get_mut(&position) {
                drive.answered(cx, false);
            }
        }
        match (full_at, sent.last()) {
            (Some(position), _) => self.window.shrink_to(cx, position),
            (None, Some((last, _))) if all_taken => self.window.grow_if_filled(cx, *last),
            _ => {}
        }
        self.status.window = self.window.size();
        Ok(())
    }

    fn on_offered(&mut self, cx: &Context, slot: &Slot, attempt: usize, result: &offers::Offered, out: &mut Output) {
        let never_taken = slot.attempts.iter().all(|attempt| !attempt.acknowledged) && slot.reported.is_none();
        // The errors may be false: what a pool shows counts for more than what a node says.
        let is_pooled = cx.model.standing(slot) == Standing::Free { pooled: true };
        let is_hopeless = result.is_refused_for_good && never_taken && !is_pooled;
        let is_being_mended = self.remedies.is_under_way(slot.position);
        let newest = slot.attempts.last().filter(|_| attempt + 1 == slot.attempts.len() && !is_being_mended);
        if newest.is_some_and(|newest| self.remedies.on_refused(slot.position, newest.terms.purpose, result, out)) {
            self.sign_as_remedy(slot.position);
        }
        let drive = self.drive(cx, slot.position);
        if result.is_taken && slot.attempts.get(attempt).is_some_and(|attempt| !attempt.acknowledged) {
            // Its blocks in the pool count from now.
            drive.since = Mark::now(cx);
        }
        drive.answered(cx, is_hopeless);
        let refused_for_good = drive.refused_for_good;
        if let Some(at) = drive.repeat_at(cx, slot, attempt).filter(|_| !result.is_taken) {
            out.wake_by(Timer::Deliver, at);
        }
        out.wake_by(Timer::Deliver, cx.after(cx.pace().recheck));
        if is_hopeless || result.refused_as(Rejection::SlotUsed) {
            out.need(Topic::Account);
        }
        let patience =
            if result.refused_as(Rejection::Permanent) { REFUSALS_TO_CANCEL } else { REFUSALS_WITHOUT_REMEDY };
        if refused_for_good >= patience && !is_being_mended && purpose(&cx.ledger, slot) == Some(Purpose::Pay) {
            let detail = format!("every provider refuses it: {}", result.message);
            out.record_slot(slot.position, SlotFact::CancelWanted { reason: Reason::RefusedByNodes, detail, by: None });
        }
        let stall = (!result.is_taken).then(|| Wait::Node { message: result.message.clone() });
        self.stalled(cx, slot.position, stall);
    }

    /// Keeps what holds up the oldest unmined slot, which is what holds up the lane.
    fn stalled(&mut self, cx: &Context, position: Position, stall: Option<Wait>) {
        // Offering the same bytes again says nothing about the cap or the balance.
        let is_kept =
            self.status.stall.as_ref().is_some_and(|wait| wait.is_for_fees() || matches!(wait, Wait::Funds { .. }))
                && matches!(stall, None | Some(Wait::Node { .. }))
                && self.drives.get(&position).is_some_and(|drive| drive.offers > 1);
        if cx.model.places_ahead(position) == 0 && !is_kept {
            self.status.stall = stall;
        }
    }
}

fn draft(cx: &Context, slot: &Slot, terms: Terms) -> Draft {
    let tags = token_batch::rows(&cx.rules, &cx.ledger, slot, terms.purpose).into_iter().map(|row| row.tag);
    let rows = tags.zip(cx.ledger.members(slot).map(|member| member.observed().1.units)).collect();
    Draft { position: slot.position, intents: cx.ledger.intents_of(slot), rows, terms }
}

/// A payment that has never left waits for a history scan, which may show that it was made before. Where slots are
/// ordered it cannot: the scan may need this very slot to be mined.
fn awaits_history(cx: &Context, slot: &Slot, purpose: Purpose) -> bool {
    let is_first_payment = purpose == Purpose::Pay && slot.attempts.is_empty();
    is_first_payment && !cx.model.is_ordered() && cx.ledger.lane.history_scan.is_some()
}

/// Whether a payment that has never left lies ahead of unread outside transactions, which wait in the pools or were
/// removed by a reorg. One of them may be the same payment, and it could be mined right behind this one.
fn would_release_unread(cx: &Context, slot: &Slot, purpose: Purpose) -> bool {
    let is_first_payment = purpose == Purpose::Pay && slot.attempts.is_empty() && !slot.resumed;
    let removed = cx.ledger.lane.history_scan.as_ref().and_then(|scan| scan.positions).map(|(_, end)| end);
    let pooled = || {
        cx.model.is_ordered().then(|| cx.model.pool_edge().position).filter(|end| *end > cx.ledger.lane.next_position)
    };
    is_first_payment && removed.max(pooled()).is_some_and(|end| slot.position.saturating_add(1) < end)
}

fn may_offer(cx: &Context, slot: &Slot, attempt: Purpose) -> bool {
    purpose(&cx.ledger, slot) == Some(if attempt == Purpose::Child { Purpose::Pay } else { attempt })
}
