//! One slot's state: a fold over its entries.

use crate::entry::SlotFact;
use crate::impossible::Impossible;
use crate::intent::{Action, ExecutionId};
use crate::port::{Coin, Finding, Outpoint, Purpose, Receipt, Rejection, Signed, Spend, Terms, TxId, Verdict};
use crate::revision::Revision;
use crate::states::{Outcome, Reason};
use crate::{Millis, Position, U256};

pub(crate) const LOST_CANCEL: &str = "it was cancelled, and the journal has lost the record of why";

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Slot {
    pub position: Position,
    pub intents: Vec<ExecutionId>,
    /// Every input that the slot has reserved. The first is the pinned outpoint.
    pub inputs: Vec<Coin>,
    pub lost_inputs: Vec<Outpoint>,
    pub bound: Moment,
    pub attempts: Vec<Attempt>,
    /// Attempts that the journal lost, and that the chain has shown.
    pub recognised: Vec<(TxId, Purpose)>,
    /// Since when a provider has shown the slot as spent by something unknown.
    pub seen_spent: Option<Moment>,
    /// That was so in a final block.
    pub seen_final: bool,
    pub spend: Option<(Millis, Spend)>,
    pub outcome: Option<(Millis, Outcome)>,
    /// The last outcome that callers were told, which stays when a reorg takes `outcome` away.
    pub reported: Option<Outcome>,
    /// The attempt whose success a reorg took back, until a newer one is signed.
    pub redrive: Option<usize>,
    /// A reorg took back the transaction that did work which an operator had resolved as executed.
    pub owed: bool,
    /// Whatever spent the slot is final.
    pub is_final: bool,
    pub doubt: Option<Box<Doubt>>,
    pub cancel: Option<Box<(Reason, String)>>,
    pub raised_cap: Option<u64>,
    /// The price that an operator has named.
    pub asked_rate: Option<u64>,
    /// Each intent's share of the most that it can cost. Empty unless it has budgeted work.
    pub reserved: Vec<U256>,
    /// The wallet pays what goes beyond that, by an operator's word or because other work is held up.
    pub may_pass_budget: bool,
    pub resumed: bool,
    pub decisions: Revision,
    pub handoff: Option<Box<Handoff>>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Moment {
    pub at: Millis,
    pub height: u64,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Attempt {
    pub signed: Signed,
    pub terms: Terms,
    pub made: Moment,
    pub acknowledged: bool,
    /// The refusals already journaled, so that a repeated one is not.
    pub refusals: Vec<(String, Rejection, String)>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Doubt {
    pub reason: Reason,
    pub evidence: Vec<String>,
}

/// What is known of work that was handed to a relay.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Handoff {
    pub key: String,
    pub calls: usize,
    pub request_id: Option<String>,
    pub hash: Option<TxId>,
    pub ended: bool,
}

/// How far a slot has come. A reorg can take it back. Uncertainty is no phase: it can stop a slot in any of them.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Phase {
    /// It has no transaction yet.
    Bound,
    /// It has a transaction, which may have left the machine.
    Sent,
    /// A provider shows it as spent, and not by what.
    SeenSpent,
    /// Its spender is known, in a block that was checked to be canonical.
    Mined,
    /// That spender is ours and at confirmed depth, so the outcome has been reported.
    Settled,
    /// Whatever spent it is final.
    Final,
}

/// Whether a transaction did an intent's work.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WorkDone {
    Yes,
    No,
    /// It is our payment and was mined with success, but its receipt does not show the effect.
    NotObserved,
    /// It is our payment, and its receipt has not been read.
    Unread,
}

impl Slot {
    pub(crate) fn apply(&mut self, at: Millis, fact: &SlotFact) -> Result<(), Impossible> {
        self.decisions = self.decisions.saturating_add(fact.is_revision().into());
        match fact {
            SlotFact::Bound { intents, inputs, height } => {
                self.intents.clone_from(intents);
                self.inputs.clone_from(inputs);
                self.bound = Moment { at, height: *height };
            }
            SlotFact::Signed { hash, bytes, terms, height } => {
                if terms.purpose != Purpose::Child {
                    let added: Vec<Coin> =
                        terms.inputs.iter().filter(|coin| !self.inputs.contains(coin)).copied().collect();
                    self.inputs.extend(added);
                    self.redrive = None;
                }
                // Most slots have one attempt, and thousands of slots are held at once.
                self.attempts.reserve_exact(1);
                self.attempts.push(Attempt {
                    signed: Signed { hash: *hash, bytes: bytes.clone() },
                    terms: terms.clone(),
                    made: Moment { at, height: *height },
                    acknowledged: false,
                    refusals: Vec::new(),
                });
            }
            SlotFact::Acknowledged { attempt, .. } => self.attempt_mut(*attempt)?.acknowledged = true,
            SlotFact::Refused { attempt, provider, rejection, message } => {
                self.attempt_mut(*attempt)?.refusals.push((provider.clone(), *rejection, message.clone()));
            }
            SlotFact::SeenSpent { height, .. } => self.seen_spent = Some(Moment { at, height: *height }),
            SlotFact::SeenFinal => self.seen_final = true,
            SlotFact::SeenFree { .. } => {
                self.seen_spent = None;
                self.seen_final = false;
            }
            SlotFact::Mined { spend } => {
                self.spend = Some((at, spend.clone()));
                self.seen_spent = None;
                self.seen_final = false;
            }
            SlotFact::Recognised { hash, purpose } => self.recognise(*hash, *purpose),
            SlotFact::Orphaned { .. } => self.orphan(),
            SlotFact::Settled { outcome } => {
                self.outcome = Some((at, *outcome));
                self.reported = Some(*outcome);
                self.doubt = None;
            }
            SlotFact::Final => self.is_final = true,
            SlotFact::Uncertain { reason, evidence } => {
                self.doubt = Some(Box::new(Doubt { reason: *reason, evidence: evidence.clone() }));
            }
            SlotFact::InputLost { input } => self.lost_inputs.push(*input),
            SlotFact::CancelWanted { reason, detail, by } => {
                self.cancel = Some(Box::new((*reason, detail.clone())));
                // Only an operator's cancel ends the stop that uncertainty puts on a slot.
                self.doubt.take_if(|_| by.is_some());
            }
            SlotFact::CapRaised { cap, rate, .. } => self.raise(*cap, *rate),
            SlotFact::Reserved { shares } => self.reserved.clone_from(shares),
            SlotFact::WalletPays { .. } => self.may_pass_budget = true,
            SlotFact::Resumed { .. } => {
                self.doubt = None;
                self.resumed = true;
            }
            SlotFact::RelayCalled { key } => {
                let handoff = self.handoff.get_or_insert_default();
                handoff.key.clone_from(key);
                handoff.calls += 1;
            }
            SlotFact::RelayAnswered { request_id, hash, ended } => {
                let handoff = self.handoff.get_or_insert_default();
                handoff.request_id = Some(request_id.clone());
                handoff.hash = *hash;
                handoff.ended = *ended;
            }
        }
        Ok(())
    }

    pub(crate) fn raise(&mut self, cap: u64, rate: Option<u64>) {
        self.raised_cap = self.raised_cap.max(Some(cap));
        self.asked_rate = self.asked_rate.max(rate);
        self.may_pass_budget = true;
    }

    fn attempt_mut(&mut self, attempt: usize) -> Result<&mut Attempt, Impossible> {
        self.attempts.get_mut(attempt).ok_or(Impossible::UnknownAttempt { position: self.position, attempt })
    }

    /// Its receipt has yet to be read, so whatever was concluded of a stranger's transaction is void.
    fn recognise(&mut self, hash: TxId, purpose: Purpose) {
        self.recognised.push((hash, purpose));
        if let Some((_, spend)) = self.spend.as_mut().filter(|(_, spend)| spend.tx == hash) {
            spend.finding = Finding::Unreadable;
            self.doubt = None;
            self.is_final = false;
        }
        if purpose == Purpose::Cancel && self.cancel.is_none() {
            self.cancel = Some(Box::new((Reason::Requested, LOST_CANCEL.into())));
        }
    }

    /// Callers act on what they were told. After a success the same bytes must land again; after a failure nothing
    /// but a cancel may, since they may have paid another way.
    fn orphan(&mut self) {
        self.is_final = false;
        let is_mixed = self.receipt().is_some_and(|receipt| !receipt.exceptions.is_empty());
        if let Some((doubt, (_, spend))) = self.doubt.as_mut().zip(self.spend.as_ref())
            && matches!(doubt.reason, Reason::ForeignTransaction | Reason::EffectNotObserved)
        {
            let whose = if doubt.reason == Reason::ForeignTransaction { "the other" } else { "its" };
            doubt.evidence = vec![
                format!("A reorg has removed block {}, and with it {whose} transaction.", spend.block.height),
                "The slot is unspent again, so that transaction or another attempt may still be mined.".into(),
            ];
        }
        let mined = self.spend.take().and_then(|(_, spend)| self.attempt_index(spend.tx));
        match self.outcome.take() {
            Some(_) if is_mixed => {
                let evidence = [
                    "A reorg took back a batch of which some payments were reported done and others not.",
                    "To resume sends all of it again, which may pay those that had failed. A cancel pays none of them.",
                ];
                self.doubt =
                    Some(Box::new(Doubt { reason: Reason::Reorged, evidence: evidence.map(Into::into).into() }));
            }
            Some((_, Outcome::Confirmed)) => {
                self.cancel = None;
                self.redrive = mined;
            }
            Some(_) if self.cancel.is_none() => {
                let detail = "a reorg took back its failure, which callers may have acted on";
                self.cancel = Some(Box::new((Reason::Reorged, detail.into())));
            }
            _ => {}
        }
    }

    pub fn spender(&self) -> Option<&Spend> {
        self.spend.as_ref().map(|(_, spend)| spend)
    }

    pub fn receipt(&self) -> Option<&Receipt> {
        self.spender()?.receipt()
    }

    /// What the receipt says of the intent at this place.
    pub fn verdict_of(&self, index: usize) -> Option<&Verdict> {
        self.receipt().map(|receipt| receipt.verdict_of(index))
    }

    /// The outcome of the intent at this place, once the slot has settled. None if its effect was not observed.
    pub fn outcome_of(&self, index: usize) -> Option<Outcome> {
        match self.outcome? {
            (_, Outcome::Cancelled) => Some(Outcome::Cancelled),
            (_, outcome) => self.verdict_of(index).map_or(Some(outcome), Verdict::outcome),
        }
    }

    /// Whether this spender did the action of the intent at this place.
    pub fn work_done_by(&self, spend: &Spend, index: usize, action: &Action) -> WorkDone {
        match &spend.finding {
            // An equal payment that names other work is that work's.
            Finding::Foreign { envelope: Some(envelope), .. } if envelope.tag.is_some() => WorkDone::No,
            Finding::Foreign { actions, .. } if actions.contains(&action.digest()) => WorkDone::Yes,
            Finding::Foreign { .. } | Finding::Displaced => WorkDone::No,
            _ if self.purpose_of(spend.tx) == Some(Purpose::Cancel) => WorkDone::No,
            Finding::Unreadable => WorkDone::Unread,
            Finding::Receipt(receipt) => match receipt.verdict_of(index) {
                Verdict::Success => WorkDone::Yes,
                Verdict::EffectNotObserved(_) => WorkDone::NotObserved,
                Verdict::Reverted(_) | Verdict::SafeInnerFailure(_) => WorkDone::No,
            },
        }
    }

    pub fn phase(&self) -> Phase {
        match self {
            Self { is_final: true, .. } => Phase::Final,
            Self { outcome: Some(_), .. } => Phase::Settled,
            Self { spend: Some(_), .. } => Phase::Mined,
            Self { seen_spent: Some(_), .. } => Phase::SeenSpent,
            _ if self.candidates().next().is_some() => Phase::Sent,
            _ => Phase::Bound,
        }
    }

    pub fn is_spent(&self) -> bool {
        self.spend.is_some() || self.seen_spent.is_some()
    }

    pub(crate) fn attempt_index(&self, tx: TxId) -> Option<usize> {
        self.attempts.iter().position(|attempt| attempt.signed.hash == tx)
    }

    /// Every transaction of ours that could spend the slot.
    pub fn candidates(&self) -> impl Iterator<Item = (TxId, Purpose)> {
        let relayed = self.handoff.as_ref().and_then(|handoff| handoff.hash).map(|hash| (hash, Purpose::Pay));
        self.rivals()
            .map(|attempt| (attempt.signed.hash, attempt.terms.purpose))
            .chain(relayed)
            .chain(self.recognised.iter().copied())
    }

    /// The attempts that spend the slot, which leaves out children.
    pub fn rivals(&self) -> impl DoubleEndedIterator<Item = &Attempt> {
        self.attempts.iter().filter(|attempt| attempt.terms.purpose != Purpose::Child)
    }

    /// The most that any child of this transaction pays.
    pub(crate) fn child_fee(&self, parent: TxId) -> u64 {
        let is_child = |attempt: &&Attempt| attempt.terms.inputs.iter().any(|coin| coin.outpoint.tx == parent);
        self.attempts.iter().filter(is_child).map(|child| child.terms.fee).max().unwrap_or(0)
    }

    pub fn purpose_of(&self, tx: TxId) -> Option<Purpose> {
        self.candidates().find(|(hash, _)| *hash == tx).map(|(_, purpose)| purpose)
    }

    /// The attempt to offer to nodes for this purpose: the newest that they have not turned away for good.
    pub fn current(&self, purpose: Purpose) -> Option<usize> {
        let fitting = || (0..self.attempts.len()).rev().filter(|index| self.attempts[*index].terms.purpose == purpose);
        self.redrive
            .filter(|_| purpose == Purpose::Pay)
            .or_else(|| fitting().find(|index| !self.attempts[*index].is_hopeless()))
            .or_else(|| fitting().next())
    }
}

impl Attempt {
    fn is_hopeless(&self) -> bool {
        self.is_only_refused_as(|why| why.is_for_good() || why == Rejection::InsufficientFunds)
    }

    /// Whether its gas or its whole fee has kept it out of every pool, so that there is nothing to outbid.
    pub(crate) fn is_out_of_bounds(&self) -> bool {
        self.is_only_refused_as(Rejection::is_over_bounds)
    }

    pub(crate) fn was_refused_as(&self, rejection: Rejection) -> bool {
        self.refusals.iter().any(|(_, why, _)| *why == rejection)
    }

    pub(crate) fn was_refused_for_its_price(&self) -> bool {
        self.was_refused_as(Rejection::Underpriced) || self.was_refused_as(Rejection::ReplacementUnderpriced)
    }

    fn is_only_refused_as(&self, is_of_kind: impl Fn(Rejection) -> bool) -> bool {
        !self.acknowledged && !self.refusals.is_empty() && self.refusals.iter().all(|(_, why, _)| is_of_kind(*why))
    }
}
